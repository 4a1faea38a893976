"""`ab.DifferentialDrive`, a robot on two driven wheels."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco

from abreast.arrays import finite_vector, positive_number
from abreast.model.robots import vehicle
from abreast.model.robots.extensions import DriveConstants, add_extension
from abreast.model.robots.vehicle import Vehicle, add_shape


@dataclass(frozen=True)
class DifferentialDrive(Vehicle):
    """A round robot on level ground, centred between two wheels. Its controls are their speeds in rad/s: left, right.

    Attributes:
        track: The distance between the wheels, in metres.
        max_speed: The greatest speed of a wheel's rim, in m/s.
        lag: The time constant of the wheels' speed control, in seconds.
        friction: The tyres' coefficient of friction, which bounds the forces along and across them.
    """

    mass: float
    radius: float
    wheel_radius: float
    track: float
    max_speed: float
    lag: float = 0.04
    friction: float = 0.8
    rgba: Sequence[float] = (0.25, 0.55, 0.85, 1.0)
    name: str = "wheeled"

    def __post_init__(self) -> None:
        for name in ("mass", "radius", "wheel_radius", "track", "max_speed", "lag", "friction"):
            positive_number(name, getattr(self, name))

    def spec(self, floor: bool) -> mujoco.MjSpec:
        radius = self.radius
        moment = self.mass * self.radius**2
        spec, body = self._new_spec_with_base(0.02, self.mass, [moment / 3, moment / 3, moment / 2])
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        vehicle.add_planar_joints(body)
        # In the plane a sphere collides as a disc would, at a fraction of the cost.
        add_shape(body, "sphere", [radius], name="hull", pos=[0, 0, 1.02 * radius]).condim = 1
        add_shape(
            body,
            "cylinder",
            [radius, 0.4 * radius],
            finite_vector("rgba", self.rgba, 4, 0),
            pos=[0, 0, 0.7 * radius],
        )
        add_shape(
            body,
            "box",
            [0.4 * radius, 0.12 * radius, 0.03 * radius],
            (1, 1, 1, 1),
            pos=[0.55 * radius, 0, 1.1 * radius],
        )
        # Each wheel is a velocity servo on a site. Together they give the body a first-order lag.
        gain = self.mass / (2 * self.lag)
        max_traction = self.friction * self.mass * 9.81 / 2
        max_wheel_speed = self.max_speed / self.wheel_radius
        for name, side in (("left", self.track / 2), ("right", -self.track / 2)):
            body.add_site(name=name, pos=[0, side, 0], group=vehicle.COLLISION_GROUP)
            pose = {"pos": [0, side, self.wheel_radius], "quat": [1, 1, 0, 0]}
            add_shape(body, "cylinder", [self.wheel_radius, 0.06 * radius], (0.1, 0.1, 0.1, 1), **pose)
            wheel = vehicle.add_actuator(spec, name, name, "site", -max_wheel_speed, max_wheel_speed)
            wheel.biastype = mujoco.mjtBias.mjBIAS_AFFINE
            wheel.gainprm[0] = gain * self.wheel_radius
            wheel.biasprm[2] = -gain
            wheel.forcerange = [-max_traction, max_traction]
            wheel.forcelimited = True
        add_extension(spec, "base", DriveConstants(radius, self.wheel_radius, self.track, self.friction, self.lag))
        return spec
