"""Contacts of a shape with the ridges of a height field. Positions are measured from the shape's centre.

A ridge touches only along the normals from which the ground falls away on all sides. Any other normal belongs to a
point of the ground that is not the deepest in its neighbourhood, and would be a bump to a shape that rolls or slides.
"""

import functools
import math
from collections.abc import Iterator

import abreast.kernel as K
from abreast.geometry.gjk import Separation, Support, nearest_points
from abreast.geometry.manifold.convex import CoreContact, PlacedConvex, rounding
from abreast.geometry.manifold.terrain_features import Ridge, TerrainFeature
from abreast.geometry.shapes.height_field import HeightField
from abreast.geometry.store import Store
from abreast.geometry.vector import Vec3, Z, choose, chosen
from abreast.kernel import Condition, Scalar

_ANGLE_ERROR = 2e-3  # radians. It exceeds the error of GJK's normal in float32.
_MAX_TILT = 0.2  # radians. Under a flat part of the shape, the ground may rise from a contact by this much.
_MAX_DETOUR = 1.5  # The way out straight up counts if it is at most this many times as deep as the best guess.
_MAX_GIVE = 0.02  # radians. The give of soft contacts tilts a resting shape by less than this.
_NEIGHBOURS = (1, 0), (1, 1), (0, 1), (-1, 0), (-1, -1), (0, -1)  # the steps along the edges that leave a vertex


class _Surroundings:
    """The directions in which the ground leaves a ridge: across its two faces, and along the edges at its ends."""

    def __init__(self, terrain: HeightField, store: Store, feature: TerrainFeature, ridge: Ridge) -> None:
        self._ridge = ridge
        self._edges: K.Records[Vec3] = K.Records(2 * len(_NEIGHBOURS))
        for column, row in K.Table([feature.first, feature.last]):
            end = terrain.vertex(store, column, row)
            for i, j in K.Table(_NEIGHBOURS):
                self._edges.append((terrain.vertex(store, column + i, row + j) - end).unit(Vec3()))

    def corners(self) -> Iterator[tuple[Vec3, Vec3]]:
        """Is a traced loop over the corners of the triangles that meet at the ends, as pairs of directions."""
        count = len(_NEIGHBOURS)
        for k in K.loop(2 * count):
            yield self._edges[k], self._edges[k - k % count + (k + 1) % count]

    def steepest(self, normal: Vec3) -> Vec3:
        """Returns the direction in which the ground rises most from the plane that touches the ridge with a normal."""
        _, direction, _, left, right = self._ridge
        leans_left = normal.dot((left + right).cross(direction)) > 0
        uphill = K.Var(choose(leans_left, left, -right).cross(direction))
        along = normal.dot(direction)
        with K.when(K.absolute(along) > _ANGLE_ERROR):  # The plane touches only an end.
            uphill.value = -normal
            for k in K.loop(len(_NEIGHBOURS)):
                edge = choose(along > 0, self._edges[k + len(_NEIGHBOURS)], self._edges[k])
                uphill.value = choose(normal.dot(edge - uphill.value) > 0, edge, uphill.value)
        return uphill.value


def sphere_on_ridge(
    terrain: HeightField, store: Store, feature: TerrainFeature, ridge: Ridge, reach: Scalar
) -> CoreContact:
    """Returns the contact with a sphere's centre, at an infinite distance if there is none within `reach`."""
    nearest = ridge.nearest(0.0)
    normal = (-nearest).unit(-Z)
    distance = K.Var(math.inf)
    with K.when(nearest.norm() <= reach):
        rise = normal.dot(_Surroundings(terrain, store, feature, ridge).steepest(normal))
        distance.value = K.where(rise <= _ANGLE_ERROR, nearest.norm(), math.inf)
    return CoreContact(distance.value, nearest, normal)


def convex_on_ridge(
    terrain: HeightField, shape: PlacedConvex, feature: TerrainFeature, ridge: Ridge, reach: Scalar
) -> CoreContact:
    """Returns the deepest contact with the shape's core, at an infinite distance if there is none within `reach`."""
    centred = shape._replace(centre=Vec3())
    start, end = near_part(ridge, shape, reach)

    def support(direction: Vec3) -> Vec3:
        return choose(direction.dot(ridge.direction) > 0, end, start)

    surroundings = _Surroundings(terrain, shape.store, feature, ridge)
    gap, guess = _best_axis(ridge, surroundings, support, centred)
    contact = K.Var(CoreContact(math.inf, start, guess))
    searching = K.Var(gap <= reach)
    # In a saddle, the shortest way off each ridge may lead into the next one. Straight up there is always a way out.
    for attempt in K.while_any(lambda: searching.value, limit=2):
        upward = attempt == 1
        found = _descend(support, centred, guess, upward)
        # The guess is exact if it is right, whereas the descent is only as good as its tolerance.
        is_exact: Condition = K.absolute(gap - found.distance) <= rounding(4.0 * shape.radius)
        is_exact = is_exact & K.logical_not(shape.smooth)
        found = chosen(is_exact, CoreContact(gap, found.on_a, guess), found)
        touches = K.Var(False)
        with K.when((found.distance <= reach) & (K.logical_not(upward) | (found.distance > _MAX_DETOUR * gap))):
            touches.value = _is_outward(centred, found, surroundings.steepest(found.normal))
        with K.when(touches.value & (found.distance < 0)):
            # A contact whose far end is hardly in the ground may reach through a spike to a shape on its other side.
            x, y, z = shape.centre + found.on_a + found.normal * found.distance
            with K.when(z - terrain.height(shape.store, x, y) > 0.6 * found.distance):
                touches.value = K.logical_not(_is_behind(centred, surroundings, support, -found.distance))
        # A rod across a plateau, tilted only by the give of its contacts, would roll on any normal but the face's.
        face_normal = choose(found.normal.dot(ridge.left - ridge.right) > 0, ridge.left, ridge.right)
        give = K.minimum(10.0 * (reach - found.distance) / shape.radius, _MAX_GIVE)
        normal = choose(is_exact & ((face_normal - found.normal).norm() < give), face_normal, found.normal)
        contact.value = chosen(touches.value, found._replace(normal=normal), contact.value)
        searching.value = K.logical_not(touches.value) & (gap < 0) & (found.distance < -3.0 * gap)
    return contact.value


def _is_outward(shape: PlacedConvex, contact: CoreContact, uphill: Vec3) -> Condition:
    """Returns whether a contact's normal leads away from the ground, which rises most in the direction `uphill`."""
    rise = contact.normal.dot(uphill)
    is_outward = K.Var(rise <= _ANGLE_ERROR)
    # A plank on a plateau needs both of its rims, though one is always a little deeper. Where the shape is curved,
    # turning the normal by an angle moves its support point by at most that angle times the shape's radius.
    with K.when((rise > _ANGLE_ERROR) & (rise < _MAX_TILT) & K.logical_not(shape.smooth)):
        moved = shape.support(uphill * (2.0 * rise) - contact.normal) - contact.on_a
        is_outward.value = uphill.dot(moved) > 2.5 * rise * shape.radius
    return is_outward.value


def near_part(ridge: Ridge, shape: PlacedConvex, reach: Scalar) -> tuple[Vec3, Vec3]:
    """Returns the ends of the part of a ridge that is beside the shape, so that a long ridge costs no precision."""
    half_length = 1.5 * (shape.radius + reach)
    return ridge.nearest(-half_length), ridge.nearest(half_length)


def _best_axis(ridge: Ridge, surroundings: _Surroundings, support: Support, shape: PlacedConvex) -> tuple[Scalar, Vec3]:
    """Returns the greatest gap along the likely normals that lead away from the ground, and that normal."""
    outward = choose((ridge.left.z > 0) & (ridge.right.z > 0), Z, ridge.left + ridge.right)
    to_centre = ridge.direction.cross(ridge.direction.cross(ridge.start))
    axes = [ridge.left, ridge.right, Z, to_centre, *shape.axes, *(ridge.direction.cross(axis) for axis in shape.axes)]
    best: K.Var[tuple[Scalar, Vec3]] = K.Var((-math.inf, ridge.left))
    for axis in K.Table(axes):
        normal = (axis * K.copysign(1.0, axis.dot(outward))).unit(ridge.left, 1e-4)
        gap = normal.dot(shape.support(-normal) - support(normal))
        with K.when(gap > best.value[0]):
            best.value = chosen(normal.dot(surroundings.steepest(normal)) < _MAX_TILT, (gap, normal), best.value)
    return best.value


def _is_behind(shape: PlacedConvex, surroundings: _Surroundings, support: Support, depth: Scalar) -> Condition:
    """Returns whether the shape can leave the peak at an end of the ridge by a way that is less than half as deep."""
    is_behind = K.Var(False)
    for edge, next_edge in surroundings.corners():
        for other in K.Table([next_edge, *shape.axes]):
            across = edge.cross(other).unit(Z, 1e-4)
            normal = choose(across.z < -_ANGLE_ERROR, -across, across)
            with K.when(normal.dot(shape.support(-normal) - support(normal)) > -0.5 * depth):
                is_behind.value = is_behind.value | (normal.dot(surroundings.steepest(normal)) < _MAX_TILT)
    return is_behind.value


def _descend(ridge: Support, shape: PlacedConvex, normal: Vec3, upward: Condition) -> CoreContact:
    """Descends from a normal to the nearest local minimum of the depth.

    The global minimum will not do, since a ridge is only a segment, which could leave a thin shape by its far side.
    Each round lifts the shape clear along the normal, and takes the next normal from the nearest points. With
    `upward` it lifts along z, and so finds the contact that would be the last to part as the shape rose.
    """
    single = K.real() is K.float32
    size = shape.radius
    # A small clearance converges quickly on a thin shape, and a large one keeps rounding out of the normal.
    clearance = K.clip(0.1 * functools.reduce(K.minimum, shape.half), 0.002 * size, 0.03 * size)
    best = K.Var(CoreContact(0.0, Vec3(), normal))
    improving = K.Var(True)
    for _ in K.while_any(lambda: improving.value, limit=6 if single else 24):
        old = best.value.normal
        point = ridge(old)
        offset = shape.support(-old) - point
        lift = choose(upward, Z / K.clip(old.z, 0.01), old) * K.clip(clearance - offset.dot(old), 0.0)
        separation, _ = nearest_points(
            ridge, shape._replace(centre=lift).support, Separation(point, offset + lift), size
        )
        new = separation.a_to_b.unit(old)
        to_shape = separation.a_to_b - lift
        distance = to_shape.dot(new)
        # The contact is placed by its point on the shape, which is real even if the normal has not settled.
        best.value = CoreContact(distance, separation.on_a + to_shape - new * distance, new)
        improving.value = (new - old).norm() * lift.norm() > size * (3e-5 if single else 1e-10)
    return best.value
