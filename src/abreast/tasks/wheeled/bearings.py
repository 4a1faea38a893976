"""How a wheeled robot sees a point, and how it steers toward one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar


class Bearing(NamedTuple):
    """A point as a robot sees it: a horizontal unit vector in the robot's axes, and a distance in metres."""

    ahead: Scalar
    left: Scalar
    distance: Scalar


def bearing_to(T_world_robot: Transform, point_world: Vec3) -> Bearing:
    """Return the bearing of a point from a robot, leaving out any difference in height."""
    position, rotation = T_world_robot
    offset = rotation.apply_transposed(point_world - position)._replace(z=0.0)
    direction = offset / (offset.norm() + 1e-6)
    return Bearing(direction.x, direction.y, offset.norm())


def select_bearing(condition: Condition, if_true: Bearing, if_false: Bearing) -> Bearing:
    return Bearing(*(K.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)))


def nearest_first(bearings: Sequence[Bearing]) -> list[Bearing]:
    """Return the bearings sorted by distance. This is a bubble sort in traced loops, so its code does not grow."""
    count = len(bearings)
    records: K.Records[Bearing] = K.Records(count)
    for bearing in bearings:
        records.append(bearing)
    for sweep in K.loop(count - 1):
        for k in K.loop(count - 1 - sweep):
            nearer, farther = _in_order(records[k], records[k + 1])
            records[k] = nearer
            records[k + 1] = farther
    return [records[k] for k in range(count)]


def nearest_two(bearings: Sequence[Bearing]) -> tuple[Bearing, Bearing]:
    """Return the nearest of two or more bearings, and the next nearest."""
    nearest, second = _in_order(bearings[0], bearings[1])
    for bearing in bearings[2:]:
        second, _ = _in_order(second, bearing)
        nearest, second = _in_order(nearest, second)
    return nearest, second


def _in_order(first: Bearing, second: Bearing) -> tuple[Bearing, Bearing]:
    swap = first.distance > second.distance
    return select_bearing(swap, second, first), select_bearing(swap, first, second)


def steer(ahead: Any, left: Any) -> tuple[Any, Any]:
    """Return the action that leads along a unit vector in the robot's axes: a speed and a turn rate, each within ±1.

    The robot turns on the spot while the direction is behind it. This takes traced values and arrays alike.
    """
    speed = 0.5 * (ahead + abs(ahead))  # max(ahead, 0)
    return speed, left / (abs(left) + speed * 0.6 + 1e-3)
