"""Where a ray first meets a primitive, a plane or a triangle. Everything is in the shape's frame."""

from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.shapes.primitives import PRIMITIVES
from abreast.geometry.vector import Vec3, Z, chosen
from abreast.kernel import Scalar


class Ray(NamedTuple):
    """The points origin + t·direction, for t from `near` to `far`. The direction may have any length."""

    origin: Vec3
    direction: Vec3
    near: Scalar
    far: Scalar


class Hit(NamedTuple):
    """The first point at which a ray meets a surface."""

    distance: Scalar  # the ray's t there, or its `far` if it meets nothing
    normal: Vec3  # of any length


def hit_on_primitive(kind: str, size: Vec3, ray: Ray) -> Hit:
    """Returns the hit on a primitive or a plane. As in MuJoCo, a ray that starts inside meets the far side."""
    if kind == "plane":
        return _hit_on_plane(size, ray)
    shape = PRIMITIVES[kind](size)
    enters, leaves = shape.ray_interval(ray.origin, ray.direction)
    distance = K.where(enters >= ray.near, enters, leaves)
    hits = (enters <= leaves) & (distance >= ray.near) & (distance < ray.far)
    return Hit(K.where(hits, distance, ray.far), shape.normal(ray.origin + ray.direction * distance))


def _hit_on_plane(size: Vec3, ray: Ray) -> Hit:
    """As in MuJoCo, the plane z = 0 is seen only from above, and ends at each half size that is positive."""
    distance = -ray.origin.z / ray.direction.z
    point = ray.origin + ray.direction * distance
    within_x, within_y = ((size[k] <= 0) | (K.absolute(point[k]) <= size[k]) for k in (0, 1))
    hits = (ray.direction.z < 0) & within_x & within_y & (distance >= ray.near) & (distance < ray.far)
    return Hit(K.where(hits, distance, ray.far), Z)


def hit_on_triangle(corner: Vec3, first: Vec3, second: Vec3, ray: Ray, best: Hit) -> Hit:
    """Returns the nearer of `best` and the hit on either side of a triangle (Möller and Trumbore 1997).

    `first` and `second` are the triangle's edges from `corner`.
    """
    normal = first.cross(second)
    offset = ray.origin - corner
    scale = -1.0 / ray.direction.dot(normal)
    moment = offset.cross(ray.direction)
    u = second.dot(moment) * scale
    v = -first.dot(moment) * scale
    distance = offset.dot(normal) * scale
    overlap = 1e-4 if K.real() is K.float32 else 1e-11  # Otherwise rounding lets rays slip between two triangles.
    inside = (u >= -overlap) & (v >= -overlap) & (u + v <= 1.0 + overlap)
    return chosen(inside & (distance >= ray.near) & (distance < best.distance), Hit(distance, normal), best)
