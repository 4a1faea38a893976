"""`ab.Spacecraft`, with its thrusters and reaction wheels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from abreast.arrays import finite_number, finite_vector, positive_number
from abreast.errors import AbreastError
from abreast.model.io.mjcf import add_imu
from abreast.model.robots import vehicle
from abreast.model.robots.extensions import FlywheelConstants, OrbitConstants, SwitchConstants, extend
from abreast.model.robots.vehicle import Vehicle, add_shape, settle

_EARTH_MU, _EARTH_RADIUS = 3.986004418e14, 6_378_137.0


@dataclass(frozen=True)
class Thruster:
    """Its control runs from 0 to 1.

    Attributes:
        direction: of its push on the body, in the body's frame.
        on_off: it gives its whole `force` above a control of one half, and otherwise none.
        lag: its time constant in seconds, or 0.
    """

    position: Sequence[float]
    direction: Sequence[float]
    force: float
    on_off: bool = False
    lag: float = 0.0

    def __post_init__(self) -> None:
        settle(self, position=finite_vector("position", self.position, 3), force=positive_number("force", self.force))
        settle(self, direction=vehicle.direction("direction", self.direction), lag=finite_number("lag", self.lag, 0))


@dataclass(frozen=True)
class ReactionWheel:
    """A disc at the centre of mass. Its control is the torque on it, in N m, and the body gets the opposite."""

    axis: Sequence[float]
    inertia: float
    max_torque: float
    max_speed: float
    mass: float = 0.1

    def __post_init__(self) -> None:
        settle(self, axis=vehicle.direction("axis", self.axis))
        for name in ("inertia", "max_torque", "max_speed", "mass"):
            positive_number(name, getattr(self, name))


@dataclass(frozen=True)
class Spacecraft(Vehicle):
    """A weightless box. Its mass and inertia leave out the wheels'.

    Attributes:
        size: its edges.
        planar: it moves only along x and y and about z, like a platform on air bearings.
        mean_motion: in rad/s, of a circular orbit whose frame the world is: x outward, y ahead, z along its normal.
    """

    mass: float
    inertia: Any
    size: Sequence[float]
    thrusters: Sequence[Thruster] = ()
    wheels: Sequence[ReactionWheel] = ()
    planar: bool = False
    mean_motion: float = 0.0
    name: str = "spacecraft"
    on_floor = False

    def __post_init__(self) -> None:
        settle(self, mass=positive_number("mass", self.mass), inertia=vehicle.checked_inertia(self.inertia))
        settle(self, size=finite_vector("size", self.size, 3, 1e-6))
        settle(self, thrusters=vehicle.parts("thrusters", self.thrusters, Thruster))
        settle(self, wheels=vehicle.parts("wheels", self.wheels, ReactionWheel))
        if finite_number("mean_motion", self.mean_motion, 0) > 1:
            raise AbreastError(f"mean_motion is in rad/s, not {self.mean_motion}. See Spacecraft.mean_motion_at().")

    @staticmethod
    def mean_motion_at(altitude: float) -> float:
        """Of a circular orbit so many metres above the Earth's equator."""
        return math.sqrt(_EARTH_MU / (_EARTH_RADIUS + finite_number("altitude", altitude, 0)) ** 3)

    def spec(self, floor: bool) -> Any:
        half = np.array(self.size) / 2
        spec, body = self._new_body(0.02, self.mass, self.inertia, 1.01 * half[2] * floor)
        spec.option.gravity, spec.option.integrator = [0, 0, 0], mujoco.mjtIntegrator.mjINT_RK4
        if self.planar:
            vehicle.add_planar_joints(body)
        else:
            body.add_freejoint(name="root")
        add_shape(body, "box", half, name="hull")
        add_shape(body, "box", half, (0.85, 0.7, 0.3, 1))
        add_shape(body, "box", half * [0.02, 0.5, 0.5], (0.2, 0.3, 0.7, 1), pos=[half[0], 0, 0])
        add_imu(spec, body, vehicle.SOLID)
        for k, thruster in enumerate(self.thrusters):
            name, nozzle, axis = f"thruster{k}", 0.12 * half.min(), np.array(thruster.direction)
            body.add_site(name=name, pos=thruster.position, quat=(turn := vehicle.turned_to(axis)), group=vehicle.SOLID)
            add_shape(
                body,
                "cylinder",
                [nozzle / 2, nozzle],
                (0.2, 0.2, 0.2, 1),
                pos=thruster.position - nozzle * axis,
                quat=turn,
            )
            actuator = vehicle.add_actuator(spec, name, name, "site", 0.0, 1.0, thruster.lag)
            actuator.gear, actuator.gainprm[0] = [0, 0, 1, 0, 0, 0], thruster.force
            if thruster.on_off:
                extend(spec, name, SwitchConstants(0.5))
        for k, wheel in enumerate(self.wheels):
            disc = body.add_body(name=(name := f"wheel{k}"), quat=vehicle.turned_to(wheel.axis))
            vehicle.set_inertia(disc, wheel.mass, wheel.inertia * np.array([0.5, 0.5, 1.0]))
            disc.add_joint(name=name, axis=[0, 0, 1])
            vehicle.add_actuator(spec, name, name, "joint", -wheel.max_torque, wheel.max_torque)
            extend(spec, name, FlywheelConstants(wheel.max_speed))
        if self.mean_motion:
            extend(spec, "base", OrbitConstants(self.mean_motion))
        return spec
