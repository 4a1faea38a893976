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
from abreast.model.robots.extensions import FlywheelConstants, OrbitConstants, SwitchConstants, add_extension
from abreast.model.robots.validation import checked_inertia, set_frozen_fields, tuple_of, unit_vector
from abreast.model.robots.vehicle import Vehicle, add_shape

_EARTH_MU = 3.986004418e14  # This is the gravitational parameter, in m³/s².
_EARTH_RADIUS = 6_378_137.0


@dataclass(frozen=True)
class Thruster:
    """A thruster, whose control runs from 0 to 1.

    Attributes:
        position, direction: Where it is and which way it pushes the body, in the body's frame.
        force: Its greatest force, in N.
        on_off: Whether it gives its whole force above a control of one half, and none below.
        lag: Its time constant in seconds, or 0 for none.
    """

    position: Sequence[float]
    direction: Sequence[float]
    force: float
    on_off: bool = False
    lag: float = 0.0

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            position=finite_vector("position", self.position, 3),
            force=positive_number("force", self.force),
            direction=unit_vector("direction", self.direction),
            lag=finite_number("lag", self.lag, 0),
        )


@dataclass(frozen=True)
class ReactionWheel:
    """A disc at the centre of mass. Its control is the torque on it, in N m, and the body gets the opposite."""

    axis: Sequence[float]
    inertia: float
    max_torque: float
    max_speed: float
    mass: float = 0.1

    def __post_init__(self) -> None:
        set_frozen_fields(self, axis=unit_vector("axis", self.axis))
        for name in ("inertia", "max_torque", "max_speed", "mass"):
            positive_number(name, getattr(self, name))


@dataclass(frozen=True)
class Spacecraft(Vehicle):
    """A weightless box with thrusters and reaction wheels. Its mass and inertia leave out those of the wheels.

    Attributes:
        size: The lengths of its edges, in metres.
        planar: Whether it moves only along x and y and about z, like a platform on air bearings.
        mean_motion: The rate in rad/s of a circular orbit whose frame the world is, with x outward, y ahead and z
            along the orbit's normal.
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
        set_frozen_fields(
            self,
            mass=positive_number("mass", self.mass),
            inertia=checked_inertia(self.inertia),
            size=finite_vector("size", self.size, 3, 1e-6),
            thrusters=tuple_of("thrusters", self.thrusters, Thruster),
            wheels=tuple_of("wheels", self.wheels, ReactionWheel),
        )
        if finite_number("mean_motion", self.mean_motion, 0) > 1:
            raise AbreastError(f"mean_motion is in rad/s, not {self.mean_motion}. See Spacecraft.mean_motion_at().")

    @staticmethod
    def mean_motion_at(altitude: float) -> float:
        """Return the mean motion, in rad/s, of a circular orbit so many metres above the Earth's equator."""
        return math.sqrt(_EARTH_MU / (_EARTH_RADIUS + finite_number("altitude", altitude, 0)) ** 3)

    def spec(self, floor: bool) -> mujoco.MjSpec:
        half = np.array(self.size) / 2
        spec, body = self._new_spec_with_base(0.02, self.mass, self.inertia, 1.01 * half[2] if floor else 0.0)
        spec.option.gravity = [0, 0, 0]
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_RK4
        if self.planar:
            vehicle.add_planar_joints(body)
        else:
            body.add_freejoint(name="root")
        add_shape(body, "box", half, name="hull")
        add_shape(body, "box", half, (0.85, 0.7, 0.3, 1))
        add_shape(body, "box", half * [0.02, 0.5, 0.5], (0.2, 0.3, 0.7, 1), pos=[half[0], 0, 0])
        add_imu(spec, body, vehicle.COLLISION_GROUP)
        for k, thruster in enumerate(self.thrusters):
            _add_thruster(spec, body, f"thruster{k}", thruster, nozzle_size=0.12 * half.min())
        for k, wheel in enumerate(self.wheels):
            _add_reaction_wheel(spec, body, f"wheel{k}", wheel)
        if self.mean_motion:
            add_extension(spec, "base", OrbitConstants(self.mean_motion))
        return spec


def _add_thruster(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, thruster: Thruster, nozzle_size: float) -> None:
    axis = np.array(thruster.direction)
    wxyz = vehicle.quat_from_z_axis(axis)
    body.add_site(name=name, pos=thruster.position, quat=wxyz, group=vehicle.COLLISION_GROUP)
    nozzle_position = thruster.position - nozzle_size * axis
    add_shape(body, "cylinder", [nozzle_size / 2, nozzle_size], (0.2, 0.2, 0.2, 1), pos=nozzle_position, quat=wxyz)
    actuator = vehicle.add_actuator(spec, name, name, "site", 0.0, 1.0, thruster.lag)
    actuator.gear = [0, 0, 1, 0, 0, 0]
    actuator.gainprm[0] = thruster.force
    if thruster.on_off:
        add_extension(spec, name, SwitchConstants(0.5))


def _add_reaction_wheel(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, wheel: ReactionWheel) -> None:
    disc = body.add_body(name=name, quat=vehicle.quat_from_z_axis(wheel.axis))
    vehicle.set_inertia(disc, wheel.mass, wheel.inertia * np.array([0.5, 0.5, 1.0]))
    disc.add_joint(name=name, axis=[0, 0, 1])
    vehicle.add_actuator(spec, name, name, "joint", -wheel.max_torque, wheel.max_torque)
    add_extension(spec, name, FlywheelConstants(wheel.max_speed))
