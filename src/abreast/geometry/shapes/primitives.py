"""The primitive shapes. Each class holds all that contacts, rays, planning and drawing know of one kind.

A shape is centred on the origin of its frame, with its axis along z. Its `size` is MuJoCo's: radii and half lengths in
metres, which may be plain or traced. Robot files and obstacles give full lengths, which `from_lengths` converts.
To add a kind, subclass `PrimitiveShape` and list the class in `PRIMITIVES`.
"""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

import abreast.kernel as K
from abreast.geometry.intervals import LineInterval, ball_interval, intersection, slab_interval
from abreast.geometry.sdf import SignedDistance, rounded_box_distance
from abreast.geometry.shapes.rounded_box import RoundedBox
from abreast.geometry.vector import Vec3, Z, choose
from abreast.kernel import Scalar

# The core of a convex shape is one of these unit forms, scaled along each axis. Kernels branch on the number.
BOX, CYLINDER, ELLIPSOID, HULL = range(4)

_SEGMENTS = 24  # around a drawn cylinder or capsule

Triangles = tuple[np.ndarray, np.ndarray]  # vertices (n, 3), and faces (m, 3) that wind outward


class PrimitiveShape:
    """A convex shape with a closed form. It is a core, which fills the box `bounds().half`, swept by a ball."""

    __slots__ = ("size",)

    kind: ClassVar[str]  # the name in MJCF and URDF
    length_factors: ClassVar[tuple[int, ...]]  # for each entry of the size, 1 if a radius and 2 if a half length
    form: ClassVar[int] = BOX  # the unit form of the core
    smooth: ClassVar[bool] = False  # True if the surface has no flat or straight part, so that a contact is one point
    is_rounded_box: ClassVar[bool] = True  # True if `bounds()` is the shape itself

    def __init__(self, size: Vec3) -> None:
        self.size = size

    @classmethod
    def from_lengths(cls, lengths: Sequence[float]) -> Self:
        """Makes the shape from the sizes that users give, which are radii and full lengths."""
        return cls(Vec3(*(length / factor for length, factor in zip(lengths, cls.length_factors, strict=True))))

    def lengths(self) -> tuple[float, ...]:
        """Returns the radii and full lengths that `from_lengths` takes. The size must be plain."""
        return tuple(float(entry) * factor for entry, factor in zip(self.size, self.length_factors, strict=False))

    def bounds(self) -> RoundedBox:
        """Returns the least rounded box that contains the shape."""
        raise NotImplementedError

    def bounding_radius(self) -> Scalar:
        """Returns the distance from the origin to the furthest point."""
        raise NotImplementedError

    @staticmethod
    def unit_support(direction: Vec3, corner: Vec3) -> Vec3:
        """Returns the unit form's furthest point along a direction, given `corner`, the unit box's furthest point."""
        return corner

    def support(self, direction: Vec3) -> Vec3:
        """Returns the shape's furthest point along a direction of any length."""
        half, _, ball = self.bounds()
        scaled = direction.times(half)
        return self.unit_support(scaled, unit_box_support(scaled)).times(half) + direction.unit(Z) * ball

    def signed_distance(self, point: Vec3) -> SignedDistance:
        """Returns the signed distance and its gradient, in a kernel. It is a lower bound unless `is_rounded_box`."""
        return rounded_box_distance(point, *self.bounds())

    def ray_interval(self, origin: Vec3, direction: Vec3) -> LineInterval:
        """Returns the interval of t in which origin + t·direction is inside the shape."""
        raise NotImplementedError

    def normal(self, point: Vec3) -> Vec3:
        """Returns an outward normal, of any length, at a point of the surface."""
        raise NotImplementedError

    def triangles(self) -> Triangles:
        """Returns a mesh whose vertices lie on the surface. The size must be plain."""
        raise NotImplementedError

    def enclosing_triangles(self) -> Triangles:
        """Returns a convex mesh that contains the shape. The planner uses it unless `is_rounded_box`."""
        raise NotImplementedError


def unit_box_support(direction: Vec3) -> Vec3:
    """Returns the corner of the cube from −1 to 1 that is furthest along a direction."""
    return Vec3(*(K.copysign(1.0, x) for x in direction))


class BoxShape(PrimitiveShape):
    """A box, whose size is its three half edges."""

    kind = "box"
    length_factors = (2, 2, 2)

    def bounds(self) -> RoundedBox:
        return RoundedBox(self.size, 0.0, 0.0)

    def bounding_radius(self) -> Scalar:
        return self.size.norm()

    def ray_interval(self, origin: Vec3, direction: Vec3) -> LineInterval:
        return intersection(map(slab_interval, origin, direction, self.size))

    def normal(self, point: Vec3) -> Vec3:
        x, y, z = (K.absolute(coordinate) / half for coordinate, half in zip(point, self.size, strict=True))
        on_x = (x >= y) & (x >= z)
        on_y = (y > x) & (y >= z)
        return Vec3(K.where(on_x, point.x, 0.0), K.where(on_y, point.y, 0.0), K.where(on_x | on_y, 0.0, point.z))

    def triangles(self) -> Triangles:
        from trimesh import creation

        mesh = creation.box(2 * np.array(self.size))
        return np.array(mesh.vertices), mesh.faces


class SphereShape(PrimitiveShape):
    """A sphere, whose size is its radius. Its core is a point."""

    kind = "sphere"
    length_factors = (1,)
    smooth = True

    def bounds(self) -> RoundedBox:
        return RoundedBox(Vec3(), 0.0, self.size.x)

    def bounding_radius(self) -> Scalar:
        return self.size.x

    def ray_interval(self, origin: Vec3, direction: Vec3) -> LineInterval:
        return ball_interval(origin, direction, self.size.x)

    def normal(self, point: Vec3) -> Vec3:
        return point

    def triangles(self) -> Triangles:
        radius = self.size.x
        return EllipsoidShape(Vec3(radius, radius, radius)).triangles()


class EllipsoidShape(PrimitiveShape):
    """An ellipsoid, whose size is its three radii."""

    kind = "ellipsoid"
    length_factors = (1, 1, 1)
    form = ELLIPSOID
    smooth = True
    is_rounded_box = False

    def bounds(self) -> RoundedBox:
        return RoundedBox(self.size, 0.0, 0.0)

    def bounding_radius(self) -> Scalar:
        return functools.reduce(K.maximum, self.size)

    @staticmethod
    def unit_support(direction: Vec3, corner: Vec3) -> Vec3:
        return direction / K.sqrt(direction.dot(direction) + 1e-36)

    def ray_interval(self, origin: Vec3, direction: Vec3) -> LineInterval:
        def unscaled(vector: Vec3) -> Vec3:
            return Vec3(*(x / radius for x, radius in zip(vector, self.size, strict=True)))

        return ball_interval(unscaled(origin), unscaled(direction), 1.0)

    def normal(self, point: Vec3) -> Vec3:
        return Vec3(*(x / (radius * radius) for x, radius in zip(point, self.size, strict=True)))

    def triangles(self) -> Triangles:
        from trimesh import creation

        mesh = creation.icosphere(2)
        return mesh.vertices * np.array(self.size), mesh.faces

    def enclosing_triangles(self) -> Triangles:
        vertices, faces = self.triangles()
        return vertices * 1.02, faces  # The icosphere's faces lie less than 2% inside the sphere.


class CylinderShape(PrimitiveShape):
    """A cylinder with flat ends, whose size is its radius and half its length."""

    kind = "cylinder"
    length_factors = (1, 2)
    form = CYLINDER

    def bounds(self) -> RoundedBox:
        radius, half_length, _ = self.size
        return RoundedBox(Vec3(radius, radius, half_length), radius, 0.0)

    def bounding_radius(self) -> Scalar:
        return Vec3(0.0, self.size.x, self.size.y).norm()

    @staticmethod
    def unit_support(direction: Vec3, corner: Vec3) -> Vec3:
        return EllipsoidShape.unit_support(direction._replace(z=0.0), corner)._replace(z=corner.z)

    def ray_interval(self, origin: Vec3, direction: Vec3) -> LineInterval:
        radius, half_length, _ = self.size
        tube = ball_interval(origin._replace(z=0.0), direction._replace(z=0.0), radius)
        return intersection([tube, slab_interval(origin.z, direction.z, half_length)])

    def normal(self, point: Vec3) -> Vec3:
        radius, half_length, _ = self.size
        radial = point._replace(z=0.0)
        return choose(K.absolute(point.z) * radius > radial.norm() * half_length, Vec3(z=point.z), radial)

    def triangles(self) -> Triangles:
        from trimesh import creation

        radius, half_length, _ = self.size
        mesh = creation.cylinder(1.0, 1.0, sections=_SEGMENTS)
        return mesh.vertices * [radius, radius, 2 * half_length], mesh.faces


class CapsuleShape(PrimitiveShape):
    """A capsule, whose size is its radius and half its length without the caps. Its core is a segment."""

    kind = "capsule"
    length_factors = (1, 2)

    def bounds(self) -> RoundedBox:
        return RoundedBox(Vec3(0.0, 0.0, self.size.y), 0.0, self.size.x)

    def bounding_radius(self) -> Scalar:
        return self.size.y + self.size.x

    def ray_interval(self, origin: Vec3, direction: Vec3) -> LineInterval:
        radius, half_length, _ = self.size
        cylinder = CylinderShape(self.size).ray_interval(origin, direction)
        meets_cylinder = cylinder.enters <= cylinder.leaves
        caps = [ball_interval(origin + Z * (sign * half_length), direction, radius) for sign in (1.0, -1.0)]
        # The three intervals are joined, so an empty one must run from ∞ to −∞, as a ball's does.
        middle = K.where(meets_cylinder, cylinder.enters, math.inf), K.where(meets_cylinder, cylinder.leaves, -math.inf)
        lows, highs = zip(middle, *caps, strict=True)
        return LineInterval(functools.reduce(K.minimum, lows), functools.reduce(K.maximum, highs))

    def normal(self, point: Vec3) -> Vec3:
        return point._replace(z=point.z - K.clip(point.z, -self.size.y, self.size.y))

    def triangles(self) -> Triangles:
        from trimesh import creation

        radius, half_length, _ = self.size
        mesh = creation.capsule(2.0, 1.0, count=[_SEGMENTS // 2, _SEGMENTS])
        cap_centres = np.sign(mesh.vertices[:, 2:]) * [0, 0, 1]
        return (mesh.vertices - cap_centres) * radius + cap_centres * half_length, mesh.faces


PRIMITIVES: dict[str, type[PrimitiveShape]] = {
    shape.kind: shape for shape in (BoxShape, SphereShape, EllipsoidShape, CylinderShape, CapsuleShape)
}
UNIT_SUPPORTS = {shape.form: shape.unit_support for shape in PRIMITIVES.values()}
