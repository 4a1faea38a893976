"""`ab.Flight`: a multirotor's cascaded controller, from a position down to the rotors' speeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.arrays import positive_number
from abreast.control.allocation import Allocator
from abreast.control.body_state import BodyState
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Mat3, Vec3, Z
from abreast.kernel import Scalar
from abreast.model.robots.rotors import ThrustCurve, rotor_wrenches, wrench_matrix

# For each level: the columns of its command, and those that a fully actuated airframe adds.
LEVELS = {
    "rates": ("thrust roll_rate pitch_rate yaw_rate", "force_x force_y"),
    "attitude": ("thrust roll pitch yaw", "force_x force_y"),
    "velocity": ("vx vy vz yaw", "roll pitch"),
    "position": ("x y z yaw vx vy vz ax ay az jx jy jz", "roll pitch"),
}
_STANDARD_GRAVITY = 9.81


@dataclass(frozen=True)
class Flight:
    """A controller for every multirotor in a model. Gains are in 1/s, so they suit any mass and inertia.

    Attributes:
        level: "rates", "attitude", "velocity" or "position".
        rate_gains, attitude_gains: each is a gain for tilt and a gain for yaw.
        response: motors that are slower than this, in seconds, are overdriven to match it where they have room.
        max_speed: the greatest speed that an error in position may ask for, in m/s.
        max_tilt: the greatest tilt that an error in velocity may ask for, in radians.
        fully_actuated: whether to push sideways without tilting. By default, if the rotors can.
    """

    level: str = "position"
    rate_gains: tuple[float, float] = (20.0, 8.0)
    attitude_gains: tuple[float, float] = (8.0, 3.0)
    velocity_gain: float = 4.0
    position_gain: float = 1.8
    response: float = 0.025
    max_speed: float = 4.0
    max_tilt: float = 0.8
    fully_actuated: bool | None = None

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise unknown_name("control level", self.level, LEVELS)
        for name in ("velocity_gain", "position_gain", "response", "max_speed", "max_tilt"):
            positive_number(name, getattr(self, name))
        for name in ("rate_gains", "attitude_gains"):
            if np.shape(gains := getattr(self, name)) != (2,):
                raise AbreastError(f"{name} are two numbers, for tilt and for yaw, not {gains!r}.")
            for gain in gains:
                positive_number(name, gain)
        if self.max_tilt >= math.pi / 2:
            raise AbreastError(f"max_tilt is in radians, and below π/2, not {self.max_tilt}.")


class ControlledRotor(NamedTuple):
    """What the controller knows of one rotor. Vectors are in the body's axes."""

    position: Vec3  # from the centre of mass
    axis: Vec3
    spin: float  # +1 or −1
    thrust: ThrustCurve
    torque: ThrustCurve
    drag: Vec3  # the force for each m/s of airspeed and each rad/s of the rotor's speed
    speed_range: Sequence[float]
    lag: float  # the motor's time constant, in seconds


class ControlledAirframe(NamedTuple):
    """What the controller knows of a multirotor: the model's constants, and not what varies by world."""

    mass: float
    inertia: Mat3  # about the centre of mass
    drag: Vec3  # the force for each (m/s)² of airspeed, along each of the body's axes
    rotors: Sequence[ControlledRotor]
    gravity: Vec3


class FlightController:
    """Controls one multirotor. Each stage is a traced method that feeds the next. `columns` name its command."""

    def __init__(self, airframe: ControlledAirframe, flight: Flight, timestep: float) -> None:
        self._airframe = airframe
        self._flight = flight
        rotors = airframe.rotors
        weight = airframe.mass * _STANDARD_GRAVITY
        self._overdrives = [max(rotor.lag / max(flight.response, 2 * timestep), 1.0) for rotor in rotors]
        hover_speeds: list[Any] = [rotor.thrust.inverse(weight / len(rotors)) for rotor in rotors]
        self._wrench_matrix = wrench_matrix(rotor_wrenches(rotors, hover_speeds))
        least, greatest = np.array([[rotor.thrust(speed) for speed in rotor.speed_range] for rotor in rotors]).T
        self._allocator = Allocator(self._wrench_matrix, least, greatest, flight.fully_actuated)
        common_columns, extra_columns = LEVELS[flight.level]
        self.columns = common_columns.split()
        self._max_force_angle = 0.0
        if self._allocator.fully_actuated:
            self.columns += extra_columns.split()
            self._max_force_angle = self._allocator.max_force_angle(weight)

    def holding_command(self, body: BodyState, speeds: Sequence[float]) -> list[float]:
        """Return the command that keeps a pose, and the thrust that the rotors give at those speeds."""
        thrusts = [rotor.thrust(speed) for rotor, speed in zip(self._airframe.rotors, speeds, strict=True)]
        force = self._wrench_matrix[3:] @ np.array(thrusts)
        x_axis, y_axis, z_axis = np.array(body.axes, float)
        roll = math.atan2(y_axis[2], z_axis[2])
        pitch = -math.asin(min(max(x_axis[2], -1), 1))
        yaw = math.atan2(x_axis[1], x_axis[0])
        names = "x", "y", "z", "roll", "pitch", "yaw", "force_x", "force_y", "thrust"
        values = dict(zip(names, (*np.array(body.position).tolist(), roll, pitch, yaw, *force.tolist()), strict=True))
        return [values.get(name, 0.0) for name in self.columns]

    def rotor_commands(self, command: Sequence[Scalar], body: BodyState, speeds: Sequence[Scalar]) -> list[Scalar]:
        """Return the speed to ask of each rotor, in rad/s. `speeds` are the rotors' present speeds."""
        given = dict(zip(self.columns, command, strict=True))
        level = self._flight.level

        def vector(names: str) -> Vec3:
            return Vec3(*(given.get(name, 0.0) for name in names.split()))

        force = vector("force_x force_y thrust")
        rates = vector("roll_rate pitch_rate yaw_rate")
        if level == "attitude":
            rates = self._attitude_rates(body.axes.T @ Quat.from_rpy(*vector("roll pitch yaw")).matrix())
        elif level != "rates":
            velocity = vector("vx vy vz")
            if level == "position":
                velocity += self._approach_velocity(vector("x y z") - body.position)
            world_force = self._tracking_force(velocity - body.velocity, vector("ax ay az")) + self._drag(body, speeds)
            force = body.axes.apply_transposed(world_force)
            if self._allocator.fully_actuated:
                attitude = self._reachable_attitude(Quat.from_rpy(*vector("roll pitch yaw")).matrix(), world_force)
            else:
                force_rate = vector("jx jy jz") * self._airframe.mass
                attitude, rates = self._attitude_along(world_force, given["yaw"], force_rate)
                axis = self._allocator.thrust_axis  # It is z, unless the rotors are all canted one way.
                attitude = attitude @ Quat(1.0 + axis.z, *axis.cross(Z)).normalised().matrix().tidied()
                force = axis * axis.dot(force)
            rates = self._attitude_rates(body.axes.T @ attitude) + body.axes.apply_transposed(rates)
        thrusts = self._allocator.thrusts(Spatial(self._torque(rates, body.angular_velocity), force))
        return self._speed_commands(thrusts, speeds)

    def _approach_velocity(self, position_error: Vec3) -> Vec3:
        """Return the velocity that corrects an error in position."""
        flight = self._flight
        return position_error * K.clip(flight.max_speed / (position_error.norm() + 1e-20), high=flight.position_gain)

    def _tracking_force(self, velocity_error: Vec3, acceleration: Vec3) -> Vec3:
        """Return the force, in the world's axes, that gives an acceleration and corrects an error in velocity."""
        gravity = self._airframe.gravity
        feedback = velocity_error * self._flight.velocity_gain
        feedforward = acceleration - gravity
        if self._max_force_angle < math.pi / 2:
            upward = K.clip(feedback.z, -0.7 * gravity.norm())
            max_sideways = math.tan(self._flight.max_tilt) * (upward + gravity.norm())
            scale = K.clip(max_sideways / (feedback._replace(z=0.0).norm() + 1e-20), high=1.0)
            feedback = (feedback * scale)._replace(z=upward)
        return (feedback + feedforward) * self._airframe.mass

    def _drag(self, body: BodyState, speeds: Sequence[Scalar]) -> Vec3:
        """Return the force, in the world's axes, that cancels the drag of still air."""
        airspeed = body.axes.apply_transposed(body.velocity)
        coefficients = self._airframe.drag * airspeed.norm()
        for rotor, speed in zip(self._airframe.rotors, speeds, strict=True):
            coefficients += rotor.drag * K.absolute(speed)
        return body.axes.apply(Vec3(*(c * v for c, v in zip(coefficients, airspeed, strict=True))))

    def _attitude_along(self, force: Vec3, yaw: Scalar, force_rate: Vec3) -> tuple[Mat3, Vec3]:
        """Return the attitude whose z is along `force`, and its angular velocity (Lee, Leok and McClamroch 2010)."""
        sine, cosine = K.sincos(yaw)
        z = force.unit(Z, 1e-9)
        x = Vec3(-sine, cosine).cross(z).unit(-Z, 1e-6)
        return Mat3(x, z.cross(x), z), z.cross(force_rate) / K.clip(force.norm(), self._airframe.mass)

    def _reachable_attitude(self, wanted: Mat3, force: Vec3) -> Mat3:
        """Return the attitude nearest to `wanted` from which tilted rotors can give that force."""
        if self._max_force_angle >= math.pi:
            return wanted
        axis = wanted.z.cross(force)
        excess = K.clip(K.atan2(axis.norm(), wanted.z.dot(force)) - self._max_force_angle, 0.0)
        return Quat.about(axis.unit(wanted.x, 1e-9), excess).matrix() @ wanted

    def _attitude_rates(self, error: Mat3) -> Vec3:
        """Return the body rates that correct an attitude. Tilt and yaw are separate, so yaw does not slow the tilt."""
        tilt_gain, yaw_gain = self._flight.attitude_gains
        rates = Z.cross(error.z) * (tilt_gain * K.sqrt(2.0 / K.clip(1.0 + error.z.z, 1e-6)))
        return rates._replace(z=yaw_gain * K.atan2(error.x.y - error.y.x, error.x.x + error.y.y))

    def _torque(self, rates: Vec3, angular_velocity: Vec3) -> Vec3:
        """Return the torque that corrects the body rates, by Euler's equation."""
        tilt_gain, yaw_gain = self._flight.rate_gains
        inertia = self._airframe.inertia
        error = rates - angular_velocity
        torque = inertia.apply(Vec3(tilt_gain * error.x, tilt_gain * error.y, yaw_gain * error.z))
        return torque.plus_cross(angular_velocity, inertia.apply(angular_velocity))

    def _speed_commands(self, thrusts: Sequence[Scalar], speeds: Sequence[Scalar]) -> list[Scalar]:
        """Return commands that overdrive slow motors toward the speeds for those thrusts.

        If the commands do not fit their ranges, all are shifted together. That gives up thrust and keeps the torque.
        """
        rotors = self._airframe.rotors
        commands = [
            speed + overdrive * (rotor.thrust.inverse(thrust) - speed)
            for rotor, thrust, speed, overdrive in zip(rotors, thrusts, speeds, self._overdrives, strict=True)
        ]
        if max(self._overdrives) == 1 or self._allocator.fully_actuated:
            return commands
        over: Scalar = 0.0
        under: Scalar = 0.0
        for command, rotor in zip(commands, rotors, strict=True):
            over = K.clip(over, command - rotor.speed_range[1])
            under = K.clip(under, rotor.speed_range[0] - command)
        shift = (under - over) * K.where((over > 0) & (under > 0), 0.5, 1.0)
        return [command + shift for command in commands]
