"""A sensor with its own memory: a noisy altimeter that also keeps the greatest height since its reset."""

from dataclasses import dataclass

import mujoco
import numpy as np

import abreast as ab
from abreast import kernel as K

BALL = """<mujoco><option timestep="0.002" integrator="RK4"/><worldbody>
<body name="ball"><freejoint/><geom size="0.1"/></body></worldbody></mujoco>"""


@dataclass(frozen=True)
class Altimeter(ab.LinkSensor):
    noise: float = 0.0

    @property
    def fields(self):
        return {"height": ab.Field(), "apogee": ab.Field(initial=-np.inf)}

    def sample(self, world, reading):
        height = world.pose(self.link).position.z
        reading.height = reading.random.normal(height, self.noise)
        reading.apogee = K.maximum(reading.apogee, height)


model = ab.load(mujoco.MjModel.from_xml_string(BALL))
sim = ab.Sim(model, worlds=2000, sensors={"altimeter": Altimeter("ball", noise=0.05, rate=100)})
sim.qvel[:, 2] = 4.0
for _ in range(100):
    sim.step(5)
    reading = sim.read("altimeter")

# After a second, the ball has been as high as v² / 2g, and is at v t − g t² / 2.
np.testing.assert_allclose(reading.apogee, 4.0**2 / (2 * 9.81), atol=1e-3)
np.testing.assert_allclose([reading.height.mean(), reading.height.std()], [4.0 - 9.81 / 2, 0.05], atol=0.005)
print(f"apogee {reading.apogee[0]:.3f} m")

sim.reset()
assert (sim.read("altimeter").apogee == 0).all()
