"""Where primitive shapes touch. The choice of points is MuJoCo's, so that contact forces agree with it.

Sizes are MuJoCo's: radii and half lengths. A plane is the z = 0 plane of its frame, solid below.
"""

import math
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Mat3, Vec3, X, Y, Z, choose
from abreast.kernel import Scalar


class Primitive(NamedTuple):
    centre: Vec3
    axes: Mat3
    size: Vec3


class ContactPoint(NamedTuple):
    """A place where two shapes are, or come, nearest."""

    distance: Scalar  # negative when they overlap; infinite when the place does not exist
    point: Vec3  # midway between the surfaces
    normal: Vec3  # from the first shape to the second
    tangent: Vec3  # The friction pyramid is aligned with it.


NO_CONTACT = ContactPoint(math.inf, Vec3(), Z, Y)


def negligible() -> float:
    """A sine below this is rounding."""
    return 1e-6 if K.real() is K.float32 else 1e-14


def any_tangent(normal: Vec3) -> Vec3:
    guess = choose(abs(normal.y) < 0.5, Y, Z)
    across = guess - normal * normal.dot(guess)
    return across / across.norm()


def outside_box(point: Vec3, half: Vec3) -> Vec3:
    """To a point in a box's frame, from the box's nearest."""
    return Vec3(*(x - K.clip(x, -limit, limit) for x, limit in zip(point, half, strict=True)))


def ball_on_plane(plane: Primitive, centre: Vec3, radius: Scalar, tangent: Vec3 | None = None) -> ContactPoint:
    normal = plane.axes.z
    distance = normal.dot(centre - plane.centre) - radius
    return ContactPoint(distance, centre - normal * (radius + 0.5 * distance), normal, tangent or any_tangent(normal))


def plane_sphere(plane: Primitive, sphere: Primitive) -> list[ContactPoint]:
    return [ball_on_plane(plane, sphere.centre, sphere.size.x)]


def plane_capsule(plane: Primitive, capsule: Primitive) -> list[ContactPoint]:
    normal, axis = plane.axes.z, capsule.axes.z
    tangent = (axis - normal * normal.dot(axis)).unit(any_tangent(normal), negligible())
    ends = capsule.centre + axis * capsule.size.y, capsule.centre - axis * capsule.size.y
    return [ball_on_plane(plane, end, capsule.size.x, tangent) for end in ends]


def plane_box(plane: Primitive, box: Primitive) -> list[ContactPoint]:
    """The lower corner of each of the four long diagonals."""
    x, y, z = (axis * half for axis, half in zip(box.axes, box.size, strict=True))
    diagonals = z + x + y, z + x - y, z - x + y, z - x - y
    corners = [box.centre + choose(plane.axes.z.dot(d) > 0, -d, d) for d in diagonals]
    return [ball_on_plane(plane, corner, 0.0) for corner in corners]


def plane_cylinder(plane: Primitive, cylinder: Primitive) -> list[ContactPoint]:
    """The lowest point of each rim, and two more on the lower rim that make an equilateral triangle."""
    radius, half_length, _ = cylinder.size
    down = cylinder.axes.apply_transposed(-plane.axes.z)
    outward = cylinder.axes.apply(Vec3(down.x, down.y, 0.0).unit(X, negligible())) * radius
    axis = choose(down.z < 0, -cylinder.axes.z, cylinder.axes.z)
    lower, upper = cylinder.centre + axis * half_length, cylinder.centre - axis * half_length
    back, sideways = lower - outward * 0.5, outward.cross(axis) * (math.sqrt(3) / 2)
    return [ball_on_plane(plane, p, 0.0) for p in (lower + outward, upper + outward, back + sideways, back - sideways)]


def _balls(a: Primitive, centre_a: Vec3, b: Primitive, centre_b: Vec3) -> ContactPoint:
    """Between balls of the two shapes' radii."""
    apart = centre_b - centre_a
    normal = apart.unit(a.axes.z.cross(b.axes.z).unit(X))
    distance = apart.norm() - a.size.x - b.size.x
    return ContactPoint(distance, centre_a + normal * (a.size.x + 0.5 * distance), normal, any_tangent(normal))


def _nearest_on_axis(capsule: Primitive, point: Vec3) -> Vec3:
    along = K.clip(capsule.axes.z.dot(point - capsule.centre), -capsule.size.y, capsule.size.y)
    return capsule.centre + capsule.axes.z * along


def sphere_sphere(a: Primitive, b: Primitive) -> list[ContactPoint]:
    return [_balls(a, a.centre, b, b.centre)]


def sphere_capsule(sphere: Primitive, capsule: Primitive) -> list[ContactPoint]:
    return [_balls(sphere, sphere.centre, capsule, _nearest_on_axis(capsule, sphere.centre))]


def capsule_capsule(a: Primitive, b: Primitive) -> list[ContactPoint]:
    """The nearest points of the two axes; if these are parallel, both ends of their overlap."""
    u, v, apart, reach = a.axes.z, b.axes.z, b.centre - a.centre, a.size.y
    across = u.cross(v)
    sine_squared = across.dot(across)
    parallel = sine_squared < negligible() ** 2
    crossing = apart.cross(v).dot(across) / K.where(parallel, 1.0, sine_squared)

    def nearest_pair(along: Scalar) -> tuple[Vec3, Vec3]:
        on_b = _nearest_on_axis(b, a.centre + u * K.clip(along, -reach, reach))
        return _nearest_on_axis(a, on_b), on_b

    on_a, on_b = nearest_pair(K.where(parallel, reach, crossing))
    other_a, other_b = nearest_pair(-reach)
    second = _balls(a, other_a, b, other_b)
    return [_balls(a, on_a, b, on_b), second._replace(distance=K.where(parallel, second.distance, math.inf))]


def _ball_and_solid(
    sphere: Primitive, solid: Primitive, outside: Vec3, depth: Scalar, way_out: Vec3
) -> list[ContactPoint]:
    """In the solid's frame: the offset of the ball's centre from it, or how deep that is and which way is out."""
    normal = -solid.axes.apply(outside.unit(way_out))
    distance = outside.norm() - K.clip(depth, 0.0) - sphere.size.x
    return [
        ContactPoint(distance, sphere.centre + normal * (sphere.size.x + 0.5 * distance), normal, any_tangent(normal))
    ]


def sphere_box(sphere: Primitive, box: Primitive) -> list[ContactPoint]:
    own = box.axes.apply_transposed(sphere.centre - box.centre)
    outside = outside_box(own, box.size)
    depth, way_out = math.inf, Z
    for x, half, axis in zip(own, box.size, (X, Y, Z), strict=True):
        nearer = half - abs(x) < depth
        depth, way_out = K.where(nearer, half - abs(x), depth), choose(nearer, axis * K.copysign(1.0, x), way_out)
    return _ball_and_solid(sphere, box, outside, depth, way_out)


def sphere_cylinder(sphere: Primitive, cylinder: Primitive) -> list[ContactPoint]:
    x, y, z = cylinder.axes.apply_transposed(sphere.centre - cylinder.centre)
    outward, endward = Vec3(x, y, 0.0).unit(X), Z * K.copysign(1.0, z)
    side, cap = Vec3(x, y, 0.0).norm() - cylinder.size.x, abs(z) - cylinder.size.y
    outside = outward * K.clip(side, 0.0) + endward * K.clip(cap, 0.0)
    return _ball_and_solid(sphere, cylinder, outside, -K.maximum(side, cap), choose(side > cap, outward, endward))
