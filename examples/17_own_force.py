"""A force with its own state: LuGre friction, whose bristles deflect before they slide."""

import mujoco
import numpy as np

import abreast as ab
from abreast import kernel as K

# The slider is so heavy that its speed stays constant.
SLIDER = """<mujoco><option timestep="0.001"/><worldbody>
<body><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="1e6"/></body></worldbody></mujoco>"""


class LuGre(ab.Force):
    """The force is −σ z, where dz/dt = v − σ |v| z / g(v), and g falls from static to Coulomb friction with speed."""

    def __init__(self, joint):
        self.joint = joint
        self.fields = {"deflection": ab.Field()}
        self.parameters = {"stiffness": 1000.0, "coulomb": 1.0, "static": 1.5, "stribeck_speed": 0.01}

    def apply(self, view, loads):
        loads.add_joint_force(self.joint, -view.param("stiffness") * view.state.deflection)

    def update(self, view):
        _, speed = view.joint(self.joint)
        stribeck = K.exp(-((speed / view.param("stribeck_speed")) ** 2))
        level = view.param("coulomb") + (view.param("static") - view.param("coulomb")) * stribeck
        relaxation = view.param("stiffness") * abs(speed) / level
        # Backward Euler is stable at any speed.
        view.state.deflection = (view.state.deflection + view.timestep * speed) / (1 + view.timestep * relaxation)


model = ab.load(mujoco.MjModel.from_xml_string(SLIDER))
sim = ab.Sim(model, worlds=3, dtype="float64", components={"friction": LuGre("rail")}, vary=["friction/coulomb"])
speeds, coulomb = np.array([0.005, 0.01, 0.02]), np.array([1.0, 0.5, 0.8])
sim.qvel[:, 0] = speeds
sim.params["friction/coulomb"] = coulomb
sim.step(200)

# At a constant speed, the force rises as g (1 − exp(−σ v t / g)).
level = coulomb + (1.5 - coulomb) * np.exp(-((speeds / 0.01) ** 2))
force = 1000.0 * sim.arrays["friction/deflection"]
np.testing.assert_allclose(force, level * -np.expm1(-1000.0 * speeds * 0.2 / level), rtol=0.005)

# The slider has lost the momentum that this force takes.
impulse = level * 0.2 - level**2 / (1000.0 * speeds) * -np.expm1(-1000.0 * speeds * 0.2 / level)
np.testing.assert_allclose(1e6 * (speeds - sim.qvel[:, 0]), impulse, rtol=0.02)
print("friction after 0.2 s, in newtons:", force.round(3))

sim.reset()
assert not sim.arrays["friction/deflection"].any()
