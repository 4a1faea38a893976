"""The shortest string from one point to another, around a sphere or an endless cylinder, or through it."""

import math
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.primitive_contacts import any_tangent
from abreast.geometry.vector import Mat3, Vec3, X, Y, Z, choose, chosen
from abreast.kernel import Scalar


class Wrap(NamedTuple):
    """Where the string meets the shape and leaves it. If it does not, both are the middle of the straight string."""

    meets: Vec3
    leaves: Vec3
    arc: Scalar


def wrap(start: Vec3, end: Vec3, side: Vec3, has_side: Scalar, radius: Scalar, sphere: Scalar) -> Wrap:
    """In the shape's frame. The string goes round on the side of `side`, or through the shape if that is inside."""
    first = start.unit(X)
    normal = first.cross(end.unit(X)).unit(any_tangent(first), 1e-7)
    plane = chosen(sphere, Mat3(first, normal.cross(first), normal), Mat3())
    (*a, a_height), (*b, b_height), (*s, _) = (plane.apply_transposed(point) for point in (start, end, side))
    from_point, to_point = Vec3(*a), Vec3(*b)
    outside = (from_point.norm() > radius) & (to_point.norm() > radius)
    meets, leaves, arc = _around(from_point, to_point, Vec3(*s), has_side, radius)
    found, wraps = K.Var((meets, leaves, arc)), K.Var(outside & (arc > 0))
    with K.when(has_side & (side.norm() < radius)):
        way = to_point - from_point
        nearest = from_point + way * K.clip(-way.dot(from_point) / K.clip(way.dot(way), 1e-30), 0.0, 1.0)
        point = _through(from_point, to_point, radius)
        found.value, wraps.value = (point, point, 0.0), nearest.norm() > radius
    meets, leaves, arc = found.value
    before, after = (meets - from_point).norm(), (to_point - leaves).norm()
    climb = (b_height - a_height) / K.clip(before + arc + after, 1e-30)
    ends = meets + Z * (a_height + climb * before), leaves + Z * (b_height - climb * after)
    middle = (start + end) * 0.5
    meets, leaves = (choose(wraps.value, plane.apply(point), middle) for point in ends)
    return Wrap(meets, leaves, K.where(wraps.value, arc * K.sqrt(1.0 + climb * climb), 0.0))


def _angle(a: Vec3, b: Vec3) -> Scalar:
    return K.atan2(a.cross(b).z, a.dot(b))


def _around(a: Vec3, b: Vec3, side: Vec3, has_side: Scalar, radius: Scalar) -> tuple[Vec3, Vec3, Scalar]:
    """The two tangent points, and the length of the arc between them, which is negative if the string is clear."""
    winding = K.where(has_side, _angle(a, side) + _angle(side, b), _angle(a, b))
    points, arc = [], abs(winding)
    for point, sign in ((a, K.copysign(1.0, winding)), (b, -K.copysign(1.0, winding))):
        square = K.clip(point.dot(point), 1e-30)
        free = K.sqrt(K.clip(square - radius * radius, 0.0))
        points.append((point * radius + Vec3(-point.y, point.x) * (sign * free)) * (radius / square))
        arc = arc - K.atan2(free, radius)
    return points[0], points[1], arc * radius


def _through(a: Vec3, b: Vec3, radius: Scalar) -> Vec3:
    """The point of the circle with the least sum of distances to the two, by bisection."""
    bracket = K.Var((a.unit(X), b.unit(Y)))
    for _ in K.loop(round(-math.log2(1e-7 if K.real() is K.float32 else 1e-15))):
        low, high = bracket.value
        middle = (low + high).unit(low)
        pull = (a - middle * radius).unit(middle) + (b - middle * radius).unit(middle)
        bracket.value = chosen(middle.cross(pull).z * a.cross(b).z > 0, (middle, high), (low, middle))
    return bracket.value[0] * radius
