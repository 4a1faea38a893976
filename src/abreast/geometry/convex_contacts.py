"""Where any two convex shapes touch, from their support functions alone.

Everything is a distance between shapes that are apart, by GJK, which suits lanes because it keeps no polytope.
Shapes that overlap are first eroded, which gives a rough normal. Then they are lifted apart along the normal, and their
nearest points give a better one: the depth falls at each such round. Tilting one of them finds a patch's corners.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.gjk import Gap, Support, nearest_points
from abreast.geometry.hull import Hull, Store
from abreast.geometry.primitive_contacts import ContactPoint, Primitive, any_tangent
from abreast.geometry.rotation import rotation_about
from abreast.geometry.vector import Mat3, Vec3, Z, choose, chosen
from abreast.kernel import Scalar

BOX, CYLINDER, ELLIPSOID, HULL = range(4)
_EROSIONS = 0.0, 0.12, 0.4, 0.97  # as shares of a shape's least half extent
_LIFT, _TILT = 0.03, 0.02  # as a share of the smaller shape's radius; in radians
_SAME_POINT = 0.1  # as a share of that radius
_ODD_ANGLE = 0.7  # keeps the tilts off the edges of aligned shapes
TILTS = [(math.cos(_ODD_ANGLE + k * math.pi / 2), math.sin(_ODD_ANGLE + k * math.pi / 2)) for k in range(4)]


class Convex(NamedTuple):
    """A unit form stretched by `half`, and then swept by a ball. A sphere's or a capsule's form is a flattened box."""

    centre: Vec3
    axes: Mat3
    half: Vec3
    ball: Scalar
    radius: Scalar  # of a sphere around it
    form: Scalar  # uniform
    smooth: Scalar  # whether it has no flat or straight part
    hull: Hull
    store: Store
    forms: frozenset[int]  # those that `form` can be

    def support(self, direction: Vec3) -> Vec3:
        """Of the core, without the ball."""
        own = Vec3(*(x * half for x, half in zip(self.axes.apply_transposed(direction), self.half, strict=True)))
        unit = K.Var(Vec3(*(K.copysign(1.0, x) for x in own)))
        for form in sorted(self.forms - {BOX}):
            with K.when(self.form == form):
                if form == HULL:
                    unit.value = self.hull.furthest(self.store, own)
                else:
                    flat = own._replace(z=0.0) if form == CYLINDER else own
                    outward = flat / K.sqrt(flat.dot(flat) + 1e-36)
                    unit.value = outward._replace(z=unit.value.z) if form == CYLINDER else outward
        return self.axes.apply(Vec3(*(x * half for x, half in zip(unit.value, self.half, strict=True))), self.centre)

    def eroded(self, share: Scalar) -> "Convex":
        depth = share * functools.reduce(K.minimum, self.half)
        return self._replace(half=Vec3(*(half - depth for half in self.half)))


class Depth(NamedTuple):
    """Between two cores."""

    distance: Scalar
    on_a: Vec3
    normal: Vec3

    def touch(self, a_ball: Scalar, b_ball: Scalar, exists: Scalar) -> ContactPoint:
        distance = self.distance - a_ball - b_ball
        point = self.on_a + self.normal * (a_ball + 0.5 * distance)
        return ContactPoint(K.where(exists, distance, math.inf), point, self.normal, any_tangent(self.normal))


def descend(a: Support, b: Support, normal: Vec3, size: Scalar) -> Depth:
    """From a rough normal to the nearest one along which the depth is least. `size` is the smaller shape's radius."""
    single = K.real() is K.float32
    found, going = K.Var(Depth(0.0, Vec3(), normal)), K.Var(True)
    for _ in K.while_any(lambda: going.value, limit=6 if single else 24):
        old = found.value.normal
        point = a(old)
        apart = b(-old) - point
        lift = old * K.clip(_LIFT * size - apart.dot(old), 0.0)
        gap, _ = nearest_points(a, lambda direction: b(direction) + lift, Gap(point, apart + lift), size)
        new = gap.a_to_b.unit(old)
        found.value = Depth((gap.a_to_b - lift).dot(new), gap.on_a, new)
        going.value = (new - old).norm() * lift.norm() > size * (3e-5 if single else 1e-10)
    return found.value


def convex_convex(a: Convex, b: Convex, reach: Scalar, patches: bool) -> list[ContactPoint]:
    """`a` is best at the origin, where rounding is least."""
    size, far = K.minimum(a.radius, b.radius), a.ball + b.ball + reach
    found, near, overlapping = K.Var(Depth(0.0, a.centre, Z)), K.Var(True), K.Var(True)
    erosions, exact = K.Table(_EROSIONS), K.Var(False)
    for k in K.while_any(lambda: overlapping.value, limit=len(_EROSIONS)):
        first, second = (shape.eroded(erosions[k]).support for shape in (a, b))
        gap, beyond = nearest_points(
            first, second, Gap(a.centre, b.centre - a.centre), size, K.where(k == 0, far, math.inf)
        )
        distance = gap.a_to_b.norm()
        near.value, overlapping.value = ~beyond, ~beyond & (distance < 1e-3 * size)
        normal = choose(overlapping.value, b.centre - a.centre, gap.a_to_b).unit(Z)
        found.value, exact.value = Depth(distance, gap.on_a, normal), (k == 0) & (distance > _LIFT * size)
    with K.when(near.value & ~exact.value):
        found.value = descend(a.support, b.support, found.value.normal, size)
    deepest, near.value = found.value, near.value & (found.value.distance <= far)
    if not patches:
        return [deepest.touch(a.ball, b.ball, near.value)]
    corners = _Corners(deepest)
    with K.when(near.value & K.logical_not(a.smooth | b.smooth)):
        for k, axis in sideways(deepest.normal, a, b):
            corners[k] = _tilted(a, b, deepest, deepest.normal.cross(axis), size)
    return corners.touches(a.ball, b.ball, size, near.value)


def sideways(normal: Vec3, *shapes: Convex) -> Iterator[tuple[Scalar, Vec3]]:
    """A traced loop over four directions across `normal`, which turn with the first shape."""
    axes = shapes[0].axes
    first, on_a_line = axes.apply(any_tangent(axes.apply_transposed(normal))), False
    # A cylinder on its side touches along a line. Corners beside that line would make it roll.
    for shape in (shape for shape in shapes if CYLINDER in shape.forms):
        rise = shape.axes.z.dot(normal)
        lying = (shape.form == CYLINDER) & (abs(rise) < 0.1)
        first, on_a_line = choose(lying, (shape.axes.z - normal * rise).unit(first), first), on_a_line | lying
    second = normal.cross(first)
    for k, cosine, sine in K.Table([(k, *tilt) for k, tilt in enumerate(TILTS)]):
        yield k, choose(on_a_line, first * K.copysign(1.0, cosine), first * cosine + second * sine)


def _tilted(a: Convex, b: Convex, deepest: Depth, axis: Vec3, size: Scalar) -> Depth:
    """Turned about the deepest point and lifted clear, `b` is nearest to `a` at the rim of their overlap."""
    distance, on_a, normal = deepest
    turn, pivot = rotation_about(axis, _TILT), on_a + normal * distance
    lifted = on_a + normal * (2.2 * _TILT * size)
    moved = b._replace(centre=turn.apply(b.centre - pivot, lifted), axes=turn @ b.axes)
    gap, _ = nearest_points(a.support, moved.support, Gap(on_a, lifted - on_a), size)
    on_b = pivot + turn.apply_transposed(gap.on_a + gap.a_to_b - lifted)
    return Depth((on_b - gap.on_a).dot(normal), gap.on_a, normal)


class _Corners:
    """Of a patch. Each is the deepest point until it is set."""

    def __init__(self, deepest: Depth) -> None:
        self._deepest = deepest
        self._columns = [K.Scratch(len(TILTS), fill=x) for x in (deepest.distance, *deepest.on_a)]

    def __setitem__(self, k: Scalar, corner: Depth) -> None:
        for column, value in zip(self._columns, (corner.distance, *corner.on_a), strict=True):
            column[k] = value

    def touches(self, a_ball: Scalar, b_ball: Scalar, size: Scalar, exists: Scalar) -> list[ContactPoint]:
        """The deepest point replaces the corners that are close to it, or the nearest if none is as deep."""
        deepest, touches = self._deepest, []
        distances, *points = ([column[k] for k in range(len(TILTS))] for column in self._columns)
        places = [Vec3(*point) for point in zip(*points, strict=True)]
        offsets = [(place - deepest.on_a).norm() for place in places]
        missed = functools.reduce(K.minimum, distances) > deepest.distance + 1e-4 * size
        close = K.maximum(_SAME_POINT * size, K.where(missed, functools.reduce(K.minimum, offsets), 0.0))
        for distance, place, offset in zip(distances, places, offsets, strict=True):
            corner = chosen(offset <= close, deepest, Depth(distance, place, deepest.normal))
            touches.append(corner.touch(a_ball, b_ball, exists))
        return distinct(touches, size)


def distinct(touches: list[ContactPoint], size: Scalar) -> list[ContactPoint]:
    """Of touches that are close together, only the first exists."""
    kept: list[ContactPoint] = []
    for touch in touches:
        distance = touch.distance
        for earlier in kept:
            offset = touch.point - earlier.point
            same = (offset.dot(offset) < (_SAME_POINT * size) ** 2) & (earlier.distance < math.inf)
            distance = K.where(same, math.inf, distance)
        kept.append(touch._replace(distance=distance))
    return kept


def plane_convex(plane: Primitive, shape: Convex, reach: Scalar, patches: bool) -> list[ContactPoint]:
    normal = plane.axes.z

    def lowest(direction: Vec3) -> Depth:
        point = shape.support(direction)
        distance = normal.dot(point - plane.centre)
        return Depth(distance, point - normal * distance, normal)

    deepest = lowest(-normal)
    if not patches:
        return [deepest.touch(0.0, shape.ball, True)]
    corners = _Corners(deepest)
    with K.when((deepest.distance <= reach + shape.ball) & K.logical_not(shape.smooth)):
        tilt = 0.5 * _TILT + K.clip((reach - deepest.distance) / shape.radius, 0.0, 0.2)
        for k, direction in sideways(normal, shape):
            corners[k] = lowest(direction * tilt - normal)
    return corners.touches(0.0, shape.ball, shape.radius, True)
