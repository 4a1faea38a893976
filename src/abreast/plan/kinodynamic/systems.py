"""Systems that are ready to plan for. `room` is the lowest and the highest corner that the position may reach."""

import math
from typing import Any

import numpy as np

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


def _sides(room: Any) -> list[Any]:
    if (corners := finite_array("room", room)).shape != (2, 3):
        raise AbreastError(f"room is the lowest and the highest corner, each of three numbers, not {room!r}.")
    return corners.T.tolist()


def _either_way(name: str, most: float, count: int = 1) -> list[tuple[float, float]]:
    return [(-positive_number(name, most), most)] * count


def double_integrator(room: Any, radius: float = 0.15, speed: float = 2.0, acceleration: float = 2.0) -> System:
    """The state is a position and a velocity. The control is the acceleration. The limits are along each axis."""
    limits = _sides(room) + _either_way("speed", speed, 3), _either_way("acceleration", acceleration, 3)
    return System(lambda state, control: [*state[3:], *control], *limits, radius)


def dubins_aeroplane(
    room: Any,
    radius: float = 0.15,
    speeds: tuple[float, float] = (0.5, 1.5),
    turn_rate: float = 1.0,
    climb: float = 0.8,
) -> System:
    """The state is a position, heading, angle of climb and speed. The controls are the rates of those three."""

    def dynamics(state: list[Scalar], control: list[Scalar]) -> list[Scalar]:
        (north, east), (up, level), speed = K.sincos(state[3]), K.sincos(state[4]), state[5]
        return [speed * level * east, speed * level * north, speed * up, *control]

    states = [*_sides(room), (-math.inf, math.inf), *_either_way("climb", climb), speeds]
    return System(dynamics, states, [*_either_way("turn_rate", turn_rate, 2), (-0.5, 0.5)], radius, angles=[3])


def quadrotor(room: Any, robot: Multirotor | str = "racing_quadrotor", speed: float = 2.0, tilt: float = 0.5) -> System:
    """A multirotor's rigid body and drag, without its motors' lag.

    The state is a position; roll, pitch and yaw; the velocity in the world; and the body rates. The controls are the
    thrust and three torques, within what the rotors can give together.
    """
    craft = vehicle(robot) if isinstance(robot, str) else robot
    if not isinstance(craft, Multirotor) or positive_number("tilt", tilt) > 1.3:
        raise AbreastError("quadrotor() takes an ab.Multirotor or its name, and a tilt below 1.3 rad.")
    matrix, hover = np.array(craft.inertia, float), craft.hover_speeds().tolist()
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    inertia, inverse = (Mat3(*(Vec3(*row) for row in own.tolist())) for own in (matrix, np.linalg.inv(matrix)))
    rotor_drag = (np.abs(hover) @ np.array([own.drag for own in craft.rotors])).tolist()

    def dynamics(state: list[Scalar], control: list[Scalar]) -> list[Scalar]:
        (sr, cr), (sp, cp), (sy, cy) = map(K.sincos, state[3:6])
        velocity, spin = Vec3(*state[6:9]), Vec3(*state[9:])
        forward, left, above = Vec3(cy * cp, sy * cp, -sp), Vec3(-sy, cy, 0.0), Vec3(cy * sp, sy * sp, cp)
        axes = Mat3(forward, left * cr + above * sr, above * cr - left * sr)
        air = axes.apply_transposed(velocity)
        drag = Vec3(*((a + b * air.norm()) * x for a, b, x in zip(rotor_drag, craft.drag, air, strict=True)))
        yaw_rate = (spin.y * sr + spin.z * cr) / cp
        return [
            *velocity,
            *(spin.x + yaw_rate * sp, spin.y * cr - spin.z * sr, yaw_rate),
            *axes.apply((Vec3(z=control[0]) - drag) / craft.mass, Vec3(z=-_GRAVITY)),
            *inverse.apply(Vec3(*control[1:]) - spin.cross(inertia.apply(spin))),
        ]

    gentle = np.r_[0.25 * craft.mass * _GRAVITY, np.diag(matrix) * [3.0, 3.0, 0.5]]
    thrusts = np.array(
        [
            [own.thrust(x) for x in (own.min_speed, now, own.max_speed)]
            for own, now in zip(craft.rotors, hover, strict=True)
        ]
    )
    shares = np.linalg.pinv(wrench_matrix(rotor_wrenches(craft.rotors, [own or 1.0 for own in hover]))[[5, 0, 1, 2]])
    spans = gentle * min(1.0, (np.diff(thrusts).min(1) / (abs(shares) @ gentle)).min())
    controls = np.outer(spans, [-1, 1]) + np.c_[[craft.mass * _GRAVITY, 0, 0, 0]]
    states = [
        *_sides(room),
        *_either_way("tilt", tilt, 2),
        (-math.inf, math.inf),
        *_either_way("speed", speed, 3),
        *[(-2.0, 2.0)] * 3,
    ]
    radius = max(math.hypot(*own.position) + own.radius for own in craft.rotors)
    return System(dynamics, states, controls, radius, angles=[5], timestep=0.05)
