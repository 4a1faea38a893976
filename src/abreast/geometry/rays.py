"""Where a line passes through a primitive shape. All is in the shape's frame, and sizes are MuJoCo's."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Vec3, Z, choose, chosen
from abreast.kernel import Scalar


class Span(NamedTuple):
    """Of t, for the points start + t·way. It is empty if it leaves before it enters."""

    enters: Scalar
    leaves: Scalar


def slab(start: Scalar, rate: Scalar, half: Scalar) -> Span:
    """Where start + t·rate is within ±half."""
    inverse = 1.0 / K.copysign(abs(rate) + 1e-20, rate)
    first, second = (-half - start) * inverse, (half - start) * inverse
    return Span(K.where(first < second, first, second), K.where(first < second, second, first))


def common(spans: Iterable[tuple[Scalar, Scalar]]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return Span(functools.reduce(K.clip, lows), functools.reduce(lambda a, b: K.clip(a, high=b), highs))


def _ball(start: Vec3, way: Vec3, radius: Scalar) -> Span:
    square = way.dot(way) + 1e-30
    middle = -start.dot(way) / square
    nearest = start + way * middle
    room = radius * radius - nearest.dot(nearest)
    half = K.where(room >= 0, K.sqrt(abs(room) / square), -math.inf)
    return Span(middle - half, middle + half)


def span_of(shape: str, size: Vec3, start: Vec3, way: Vec3) -> Span:
    if shape == "box":
        return common(map(slab, start, way, size))
    if shape == "sphere":
        return _ball(start, way, size.x)
    if shape == "ellipsoid":
        start, way = (Vec3(*(x / half for x, half in zip(own, size, strict=True))) for own in (start, way))
        return _ball(start, way, 1.0)
    tube = common([_ball(start._replace(z=0.0), way._replace(z=0.0), size.x), slab(start.z, way.z, size.y)])
    if shape == "cylinder":
        return tube
    solid = tube.enters <= tube.leaves
    parts = [_ball(start + Z * (sign * size.y), way, size.x) for sign in (1.0, -1.0)]
    lows, highs = zip(
        (K.where(solid, tube.enters, math.inf), K.where(solid, tube.leaves, -math.inf)), *parts, strict=True
    )
    return Span(functools.reduce(K.minimum, lows), functools.reduce(K.maximum, highs))


def outward(shape: str, size: Vec3, point: Vec3) -> Vec3:
    """The normal, of any length, at a point of the surface."""
    if shape == "box":
        x, y, z = (abs(own) / half for own, half in zip(point, size, strict=True))
        on_x, on_y = (x >= y) & (x >= z), (y > x) & (y >= z)
        return Vec3(K.where(on_x, point.x, 0.0), K.where(on_y, point.y, 0.0), K.where(on_x | on_y, 0.0, point.z))
    if shape == "ellipsoid":
        return Vec3(*(own / (half * half) for own, half in zip(point, size, strict=True)))
    if shape == "capsule":
        return point._replace(z=point.z - K.clip(point.z, -size.y, size.y))
    if shape == "cylinder":
        side = point._replace(z=0.0)
        return choose(abs(point.z) * size.x > side.norm() * size.y, Vec3(z=point.z), side)
    return point


class Ray(NamedTuple):
    """The points start + t·way, for t between `near` and `far`."""

    start: Vec3
    way: Vec3
    near: Scalar
    far: Scalar


class Hit(NamedTuple):
    distance: Scalar  # t, which is the ray's `far` if it meets nothing
    normal: Vec3  # of any length


def hit_on_primitive(shape: str, size: Vec3, ray: Ray) -> Hit:
    """As in MuJoCo, a ray from inside meets the far side, and a plane is one-sided and ends at any size it has."""
    start, way, near, far = ray
    if shape == "plane":
        distance = -start.z / way.z
        within = [
            (half <= 0) | (abs(x) <= half) for x, half in zip((start + way * distance)[:2], size[:2], strict=True)
        ]
        return Hit(
            K.where((way.z < 0) & within[0] & within[1] & (distance >= near) & (distance < far), distance, far), Z
        )
    enters, leaves = span_of(shape, size, start, way)
    distance = K.where(enters >= near, enters, leaves)
    met = (enters <= leaves) & (distance >= near) & (distance < far)
    return Hit(K.where(met, distance, far), outward(shape, size, start + way * distance))


def hit_on_triangle(corner: Vec3, first: Vec3, second: Vec3, ray: Ray, best: Hit) -> Hit:
    """The nearer of `best` and either side of the triangle with those edges (Möller and Trumbore 1997)."""
    normal, offset = first.cross(second), ray.start - corner
    scale, twist = -1.0 / ray.way.dot(normal), offset.cross(ray.way)
    u, v, distance = second.dot(twist) * scale, -first.dot(twist) * scale, offset.dot(normal) * scale
    seam = 1e-4 if K.real() is K.float32 else 1e-11  # against rays that rounding would let slip between two triangles
    met = (u >= -seam) & (v >= -seam) & (u + v <= 1.0 + seam) & (distance >= ray.near) & (distance < best.distance)
    return chosen(met, Hit(distance, normal), best)
