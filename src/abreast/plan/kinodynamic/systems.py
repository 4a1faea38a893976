"""Example systems to plan for. An argument `room` is the lowest and the highest corner that the position may reach."""

import math

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array, positive_number
from abreast.errors import AbreastError
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.model.robots.multirotor import Multirotor
from abreast.model.robots.named_vehicles import vehicle
from abreast.model.robots.rotors import rotor_wrenches, wrench_matrix
from abreast.plan.kinodynamic.system import System

_GRAVITY = 9.81


def _position_limits(room: ArrayLike) -> list[list[float]]:
    if (corners := finite_array("room", room)).shape != (2, 3):
        raise AbreastError(f"room is the lowest and the highest corner, each of three numbers, not {room!r}.")
    return corners.T.tolist()


def _symmetric_limits(name: str, limit: float, count: int = 1) -> list[tuple[float, float]]:
    return [(-positive_number(name, limit), limit)] * count


def double_integrator(room: ArrayLike, radius: float = 0.15, speed: float = 2.0, acceleration: float = 2.0) -> System:
    """Returns a point mass whose state is a position and a velocity, and whose control is the acceleration.

    The limits on speed and acceleration are along each axis.
    """
    states = [*_position_limits(room), *_symmetric_limits("speed", speed, 3)]
    controls = _symmetric_limits("acceleration", acceleration, 3)
    return System(lambda state, control: [*state[3:], *control], states, controls, radius)


def dubins_aeroplane(
    room: ArrayLike,
    radius: float = 0.15,
    speeds: tuple[float, float] = (0.5, 1.5),
    turn_rate: float = 1.0,
    climb: float = 0.8,
) -> System:
    """Returns an aeroplane whose state is a position, heading, angle of climb and speed. It controls their rates."""

    def dynamics(state: list[Scalar], control: list[Scalar]) -> list[Scalar]:
        north, east = K.sincos(state[3])
        up, level = K.sincos(state[4])
        speed = state[5]
        return [speed * level * east, speed * level * north, speed * up, *control]

    states = [*_position_limits(room), (-math.inf, math.inf), *_symmetric_limits("climb", climb), speeds]
    return System(dynamics, states, [*_symmetric_limits("turn_rate", turn_rate, 2), (-0.5, 0.5)], radius, angles=[3])


def quadrotor(
    room: ArrayLike, robot: Multirotor | str = "racing_quadrotor", speed: float = 2.0, tilt: float = 0.5
) -> System:
    """Returns a multirotor's rigid body and drag, without its motors' lag.

    The state is a position; roll, pitch and yaw; the velocity in the world; and the body rates. The controls are the
    thrust and three torques, within what the rotors can give together.
    """
    craft = vehicle(robot) if isinstance(robot, str) else robot
    if not isinstance(craft, Multirotor) or positive_number("tilt", tilt) > 1.3:
        raise AbreastError("quadrotor() takes an ab.Multirotor or its name, and a tilt below 1.3 rad.")
    inertia_matrix = np.array(craft.inertia, float)
    if inertia_matrix.ndim == 1:
        inertia_matrix = np.diag(inertia_matrix)
    inertia = Mat3(*(Vec3(*row) for row in inertia_matrix.tolist()))
    inverse_inertia = Mat3(*(Vec3(*row) for row in np.linalg.inv(inertia_matrix).tolist()))
    rotor_drag = (np.abs(craft.hover_speeds()) @ np.array([rotor.drag for rotor in craft.rotors])).tolist()

    def dynamics(state: list[Scalar], control: list[Scalar]) -> list[Scalar]:
        (sr, cr), (sp, cp), (sy, cy) = map(K.sincos, state[3:6])
        velocity = Vec3(*state[6:9])
        spin = Vec3(*state[9:])
        # These are the body's axes after its yaw and pitch, and before its roll.
        forward, left, above = Vec3(cy * cp, sy * cp, -sp), Vec3(-sy, cy, 0.0), Vec3(cy * sp, sy * sp, cp)
        R_world_body = Mat3(forward, left * cr + above * sr, above * cr - left * sr)
        airspeed = R_world_body.apply_transposed(velocity)
        drag = Vec3(*((a + b * airspeed.norm()) * x for a, b, x in zip(rotor_drag, craft.drag, airspeed, strict=True)))
        yaw_rate = (spin.y * sr + spin.z * cr) / cp
        return [
            *velocity,
            *(spin.x + yaw_rate * sp, spin.y * cr - spin.z * sr, yaw_rate),
            *R_world_body.apply((Vec3(z=control[0]) - drag) / craft.mass, Vec3(z=-_GRAVITY)),
            *inverse_inertia.apply(Vec3(*control[1:]) - spin.cross(inertia.apply(spin))),
        ]

    states = [
        *_position_limits(room),
        *_symmetric_limits("tilt", tilt, 2),
        (-math.inf, math.inf),
        *_symmetric_limits("speed", speed, 3),
        *[(-2.0, 2.0)] * 3,
    ]
    radius = max(math.hypot(*rotor.position) + rotor.radius for rotor in craft.rotors)
    return System(dynamics, states, _wrench_limits(craft, inertia_matrix), radius, angles=[5], timestep=0.05)


def _wrench_limits(craft: Multirotor, inertia: np.ndarray) -> np.ndarray:
    """Returns gentle ranges of thrust and torques around hovering, shrunk until the rotors can give all at once."""
    hover_speeds = craft.hover_speeds().tolist()
    gentle = np.r_[0.25 * craft.mass * _GRAVITY, np.diag(inertia) * [3.0, 3.0, 0.5]]
    thrusts = [
        [rotor.thrust(speed) for speed in (rotor.min_speed, hover_speed, rotor.max_speed)]
        for rotor, hover_speed in zip(craft.rotors, hover_speeds, strict=True)
    ]
    headroom = np.diff(thrusts).min(1)
    wrenches = wrench_matrix(rotor_wrenches(craft.rotors, [speed or 1.0 for speed in hover_speeds]))
    allocation = np.linalg.pinv(wrenches[[5, 0, 1, 2]])  # from thrust and torques to each rotor's thrust
    half_ranges = gentle * min(1.0, (headroom / (abs(allocation) @ gentle)).min())
    return np.outer(half_ranges, [-1, 1]) + np.c_[[craft.mass * _GRAVITY, 0, 0, 0]]
