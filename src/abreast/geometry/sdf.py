"""Signed distances from a point to a box, in the box's frame. A signed distance is negative inside."""

import abreast.kernel as K
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar

SignedDistance = tuple[Scalar, Vec3]  # a distance, and the unit direction in which it grows


def offset_from_box(point: Vec3, half: Vec3) -> Vec3:
    """Returns the vector to a point from the nearest point of a box, which is zero inside the box."""
    return Vec3(*(x - K.clip(x, -limit, limit) for x, limit in zip(point, half, strict=True)))


def excess_over_box(point: Vec3, half: Vec3) -> Vec3:
    """Returns the absolute values of `offset_from_box`, which take fewer operations."""
    return Vec3(*(K.clip(K.absolute(x) - limit, 0.0) for x, limit in zip(point, half, strict=True)))


def is_within(offset: Vec3, distance: Scalar) -> Condition:
    """Tests |offset| ≤ distance without a square root."""
    return offset.dot(offset) <= distance * distance


def rounded_box_distance(point: Vec3, half: Vec3, disc: Scalar, ball: Scalar) -> SignedDistance:
    """Returns the signed distance to the `RoundedBox` with these sizes, and its gradient."""

    def distance(p: Vec3) -> Scalar:
        in_plane = _quadrant_distance(K.absolute(p.x) - (half.x - disc), K.absolute(p.y) - (half.y - disc)) - disc
        return _quadrant_distance(in_plane, K.absolute(p.z) - half.z) - ball

    return K.gradient(distance, point)


def _quadrant_distance(a: Scalar, b: Scalar) -> Scalar:
    """Returns the signed distance from the point (a, b) to the quadrant in which both coordinates are negative."""
    greater = K.where(a > b, a, b)
    x, y = K.clip(a, 0.0), K.clip(b, 0.0)
    return K.where(greater > 0, K.sqrt(x * x + y * y), greater)
