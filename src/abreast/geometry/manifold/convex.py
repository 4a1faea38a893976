"""Contact manifolds of any two convex shapes, from their support functions alone.

Every step is a GJK distance between shapes that are apart, which suits lanes because, unlike EPA, it keeps no polytope.
Shapes that overlap are first eroded, which gives a rough normal. They are then lifted apart along the normal, and their
nearest points give a better one. The depth falls in each such round. Tilting one shape in four directions finds the
corners of a flat contact patch.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.gjk import Separation, Support, nearest_points
from abreast.geometry.manifold.primitives import ContactPoint, PlacedPrimitive, any_tangent
from abreast.geometry.rotation import rotation_about
from abreast.geometry.shapes.hull import Hull
from abreast.geometry.shapes.primitives import BOX, CYLINDER, HULL, UNIT_SUPPORTS, unit_box_support
from abreast.geometry.store import Store
from abreast.geometry.vector import Mat3, Vec3, Z, choose, chosen
from abreast.kernel import Condition, Integer, Scalar

_EROSIONS = 0.0, 0.12, 0.4, 0.97  # as fractions of a shape's least half extent
_LIFT = 0.03  # as a fraction of the smaller shape's radius
_TILT = 0.02  # radians
_SAME_POINT = 0.1  # Contacts within this fraction of the smaller shape's radius are merged.
_ODD_ANGLE = 0.7  # keeps the tilts off the edges of aligned shapes
TILTS = [(math.cos(_ODD_ANGLE + k * math.pi / 2), math.sin(_ODD_ANGLE + k * math.pi / 2)) for k in range(4)]


class PlacedConvex(NamedTuple):
    """A placed convex shape whose kind is run-time data.

    Its core is a unit form scaled by `half`, and a ball sweeps that.

    The core of a sphere or a capsule is a box with edges of zero length.
    """

    centre: Vec3
    axes: Mat3
    half: Vec3
    ball: Scalar
    radius: Scalar  # of the bounding sphere
    form: Integer  # which unit form, the same in every lane
    smooth: Condition  # The surface has no flat or straight part.
    hull: Hull
    store: Store
    forms: frozenset[int]  # the values that `form` can have, each of which is compiled in

    def support(self, direction: Vec3) -> Vec3:
        """Returns the furthest point along a direction of the core, which is the shape without its ball."""
        scaled = self.axes.apply_transposed(direction).times(self.half)
        unit = K.Var(unit_box_support(scaled))
        for form in sorted(self.forms - {BOX}):
            with K.when(self.form == form):
                if form == HULL:
                    unit.value = self.hull.furthest(self.store, scaled)
                else:
                    unit.value = UNIT_SUPPORTS[form](scaled, unit.value)
        return self.axes.apply(unit.value.times(self.half), self.centre)

    def eroded(self, fraction: Scalar) -> "PlacedConvex":
        """Returns the shape with its core shrunk all round by a fraction of its least half extent."""
        depth = fraction * functools.reduce(K.minimum, self.half)
        return self._replace(half=Vec3(*(half - depth for half in self.half)))


class CoreContact(NamedTuple):
    """The signed distance between two cores along a normal, measured from the point `on_a` of the first."""

    distance: Scalar
    on_a: Vec3
    normal: Vec3

    def contact(self, a_ball: Scalar, b_ball: Scalar, exists: Condition) -> ContactPoint:
        """Returns the contact of the whole shapes, whose balls have these radii."""
        distance = self.distance - a_ball - b_ball
        point = self.on_a + self.normal * (a_ball + 0.5 * distance)
        return ContactPoint(K.where(exists, distance, math.inf), point, self.normal, any_tangent(self.normal))


def refine_normal(a: Support, b: Support, normal: Vec3, size: Scalar) -> CoreContact:
    """Descends from a rough normal to the nearest local minimum of the depth. `size` is the smaller shape's radius."""
    single = K.real() is K.float32
    best = K.Var(CoreContact(0.0, Vec3(), normal))
    improving = K.Var(True)
    for _ in K.while_any(lambda: improving.value, limit=6 if single else 24):
        old = best.value.normal
        point = a(old)
        offset = b(-old) - point
        lift = old * K.clip(_LIFT * size - offset.dot(old), 0.0)
        separation, _ = nearest_points(a, lambda direction: b(direction) + lift, Separation(point, offset + lift), size)
        new = separation.a_to_b.unit(old)
        best.value = CoreContact((separation.a_to_b - lift).dot(new), separation.on_a, new)
        improving.value = (new - old).norm() * lift.norm() > size * (3e-5 if single else 1e-10)
    return best.value


def convex_convex(a: PlacedConvex, b: PlacedConvex, margin: Scalar, patches: bool) -> list[ContactPoint]:
    """Returns the deepest contact within `margin`, or with `patches` the four corners of the contact patch.

    Rounding is least if `a` is at the origin.
    """
    size = K.minimum(a.radius, b.radius)
    far = a.ball + b.ball + margin
    best = K.Var(CoreContact(0.0, a.centre, Z))
    near = K.Var(True)
    overlapping = K.Var(True)
    erosions = K.Table(_EROSIONS)
    exact = K.Var(False)
    for k in K.while_any(lambda: overlapping.value, limit=len(_EROSIONS)):
        first, second = (shape.eroded(erosions[k]).support for shape in (a, b))
        separation, is_far = nearest_points(
            first, second, Separation(a.centre, b.centre - a.centre), size, K.where(k == 0, far, math.inf)
        )
        distance = separation.a_to_b.norm()
        is_near = K.logical_not(is_far)
        near.value, overlapping.value = is_near, is_near & (distance < 1e-3 * size)
        normal = choose(overlapping.value, b.centre - a.centre, separation.a_to_b).unit(Z)
        best.value, exact.value = CoreContact(distance, separation.on_a, normal), (k == 0) & (distance > _LIFT * size)
    with K.when(near.value & K.logical_not(exact.value)):
        best.value = refine_normal(a.support, b.support, best.value.normal, size)
    deepest = best.value
    near.value = near.value & (deepest.distance <= far)
    if not patches:
        return [deepest.contact(a.ball, b.ball, near.value)]
    corners = _PatchCorners(deepest)
    with K.when(near.value & K.logical_not(a.smooth | b.smooth)):
        for corner, axis in tangent_directions(deepest.normal, a, b):
            corners[corner] = _tilted_contact(a, b, deepest, deepest.normal.cross(axis), size)
    return corners.contacts(a.ball, b.ball, size, near.value)


def tangent_directions(normal: Vec3, *shapes: PlacedConvex) -> Iterator[tuple[Integer, Vec3]]:
    """Is a traced loop over four numbered directions perpendicular to `normal`, which rotate with the first shape."""
    axes = shapes[0].axes
    first = axes.apply(any_tangent(axes.apply_transposed(normal)))
    on_a_line: Condition = False
    # A cylinder on its side touches along a line. Corners beside that line would make it roll.
    for shape in shapes:
        if CYLINDER not in shape.forms:
            continue
        rise = shape.axes.z.dot(normal)
        lying = (shape.form == CYLINDER) & (K.absolute(rise) < 0.1)
        first = choose(lying, (shape.axes.z - normal * rise).unit(first), first)
        on_a_line = on_a_line | lying
    second = normal.cross(first)
    for k, cosine, sine in K.Table([(k, *tilt) for k, tilt in enumerate(TILTS)]):
        yield k, choose(on_a_line, first * K.copysign(1.0, cosine), first * cosine + second * sine)


def _tilted_contact(a: PlacedConvex, b: PlacedConvex, deepest: CoreContact, axis: Vec3, size: Scalar) -> CoreContact:
    """Returns a corner of the patch. Tilted about `axis` and lifted clear, `b` is nearest to `a` at the patch's rim."""
    distance, on_a, normal = deepest
    rotation = rotation_about(axis, _TILT)
    pivot = on_a + normal * distance
    lifted = on_a + normal * (2.2 * _TILT * size)
    moved = b._replace(centre=rotation.apply(b.centre - pivot, lifted), axes=rotation @ b.axes)
    separation, _ = nearest_points(a.support, moved.support, Separation(on_a, lifted - on_a), size)
    on_b = pivot + rotation.apply_transposed(separation.on_a + separation.a_to_b - lifted)
    return CoreContact((on_b - separation.on_a).dot(normal), separation.on_a, normal)


class _PatchCorners:
    """Holds the corners of a contact patch. Each is the deepest point until it is set."""

    def __init__(self, deepest: CoreContact) -> None:
        self._deepest = deepest
        self._columns = [K.Scratch(len(TILTS), fill=x) for x in (deepest.distance, *deepest.on_a)]

    def __setitem__(self, k: Integer, corner: CoreContact) -> None:
        for column, value in zip(self._columns, (corner.distance, *corner.on_a), strict=True):
            column[k] = value

    def contacts(self, a_ball: Scalar, b_ball: Scalar, size: Scalar, exists: Condition) -> list[ContactPoint]:
        """Returns the contacts.

        The deepest point replaces the corners near it, or the nearest one if none is as deep.
        """
        deepest = self._deepest
        contacts = []
        distances, *points = ([column[k] for k in range(len(TILTS))] for column in self._columns)
        positions = [Vec3(*point) for point in zip(*points, strict=True)]
        offsets = [(position - deepest.on_a).norm() for position in positions]
        missed = functools.reduce(K.minimum, distances) > deepest.distance + 1e-4 * size
        close = K.maximum(_SAME_POINT * size, K.where(missed, functools.reduce(K.minimum, offsets), 0.0))
        for distance, position, offset in zip(distances, positions, offsets, strict=True):
            corner = chosen(offset <= close, deepest, CoreContact(distance, position, deepest.normal))
            contacts.append(corner.contact(a_ball, b_ball, exists))
        return without_duplicates(contacts, size)


def without_duplicates(contacts: list[ContactPoint], size: Scalar) -> list[ContactPoint]:
    """Returns the contacts, with an infinite distance for each that is close to an earlier one."""
    kept: list[ContactPoint] = []
    for contact in contacts:
        distance = contact.distance
        for earlier in kept:
            offset = contact.point - earlier.point
            same = (offset.dot(offset) < (_SAME_POINT * size) ** 2) & (earlier.distance < math.inf)
            distance = K.where(same, math.inf, distance)
        kept.append(contact._replace(distance=distance))
    return kept


def plane_convex(plane: PlacedPrimitive, shape: PlacedConvex, margin: Scalar, patches: bool) -> list[ContactPoint]:
    """Returns the shape's lowest point over a plane, or with `patches` the lowest along four tilted directions."""
    normal = plane.axes.z

    def lowest(direction: Vec3) -> CoreContact:
        point = shape.support(direction)
        distance = normal.dot(point - plane.centre)
        return CoreContact(distance, point - normal * distance, normal)

    deepest = lowest(-normal)
    if not patches:
        return [deepest.contact(0.0, shape.ball, True)]
    corners = _PatchCorners(deepest)
    with K.when((deepest.distance <= margin + shape.ball) & K.logical_not(shape.smooth)):
        tilt = 0.5 * _TILT + K.clip((margin - deepest.distance) / shape.radius, 0.0, 0.2)
        for k, direction in tangent_directions(normal, shape):
            corners[k] = lowest(direction * tilt - normal)
    return corners.contacts(0.0, shape.ball, shape.radius, True)
