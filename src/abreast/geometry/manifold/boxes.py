"""Contact manifolds of a box with a capsule or another box, in closed form."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import abreast.kernel as K
from abreast.geometry.intervals import intersection, slab_interval
from abreast.geometry.manifold.primitives import (
    NO_CONTACT,
    ContactPoint,
    PlacedPrimitive,
    any_tangent,
    negligible,
    sphere_box,
)
from abreast.geometry.sdf import offset_from_box
from abreast.geometry.vector import Mat3, Vec3, X, Y, Z, choose, chosen, dot
from abreast.kernel import Condition, Integer, Scalar

MAX_BOX_CONTACTS = 8
# As in MuJoCo, if two edges' normal is nearly a face's, the edges must overlap clearly less to be preferred.
_NEARLY_A_FACE = 0.99  # the cosine between the normals
_EDGE_BIAS = 0.05  # as a fraction of the face's overlap
# Soft contacts tilt a ruler on a rail, and a long overhang then makes the faces overlap clearly more than the edges.
# MuJoCo takes the one point where the edges cross, on which the ruler rattles. Here, a slender box keeps its patch.
_FLUSH = math.cos(0.03)
_SLENDER = 4.0  # the ratio of the longest side to the next


def boxes_within(a: PlacedPrimitive, b: PlacedPrimitive, distance: Scalar) -> Condition:
    """Returns False only if a face normal of one box shows that the two are more than `distance` apart."""
    offset = b.centre - a.centre
    R_a_b = a.axes.T @ b.axes
    near: Condition = True
    for box, rows, other in ((a, R_a_b.T, b), (b, R_a_b, a)):
        for axis, half, row in zip(box.axes, box.size, rows, strict=True):
            near = near & (K.absolute(axis.dot(offset)) <= dot(map(K.absolute, row), other.size, half + distance))
    return near


def _argmin(scores: Sequence[Scalar], options: Sequence[Any]) -> tuple[Scalar, Any]:
    """Returns the least score and its option. Among equal scores, the first wins."""
    least = scores[0]
    best = options[0]
    for score, option in zip(scores[1:], options[1:], strict=True):
        best = chosen(score < least, option, best)
        least = K.where(score < least, score, least)
    return least, best


def capsule_box(capsule: PlacedPrimitive, box: PlacedPrimitive) -> list[ContactPoint]:
    """Returns the contacts of two balls on the capsule's axis.

    The first is at the axis's nearest point to the box. The second is as far from that as possible over the same face.
    """
    start = box.axes.apply_transposed(capsule.centre - box.centre)
    direction = box.axes.apply_transposed(capsule.axes.z)
    half_length = capsule.size.y

    def outside(t: Scalar) -> Vec3:
        return offset_from_box(start + direction * t, box.size)

    # The slope of the squared distance along the axis rises, and is linear between the slabs' ends.
    slabs = [slab_interval(*parts) for parts in zip(start, direction, box.size, strict=True)]
    low = (-half_length, outside(-half_length).dot(direction))
    high = (half_length, outside(half_length).dot(direction))
    for t in (K.clip(end, -half_length, half_length) for interval in slabs for end in interval):
        slope = outside(t).dot(direction)
        low = chosen((slope < 0) & (t > low[0]), (t, slope), low)
        high = chosen((slope >= 0) & (t < high[0]), (t, slope), high)
    nearest = low[0] + (high[0] - low[0]) * K.clip(-low[1] / K.clip(high[1] - low[1], 1e-30), 0.0, 1.0)
    enters, leaves = intersection([(-half_length, half_length), *slabs])
    pierces = enters <= leaves
    # An axis that ends inside the box is deepest near that end.
    inner = K.where(
        leaves == half_length, half_length, K.where(enters == -half_length, -half_length, 0.5 * (enters + leaves))
    )
    nearest = K.where(pierces, inner, nearest)

    def ball(t: Scalar) -> ContactPoint:
        return sphere_box(capsule._replace(centre=capsule.centre + capsule.axes.z * t), box)[0]

    first = ball(nearest)
    facing = [K.absolute(x) for x in box.axes.apply_transposed(first.normal)]
    best_alignment = functools.reduce(K.maximum, facing)
    over = [
        chosen(alignment == best_alignment, (-half_length, half_length), interval)
        for alignment, interval in zip(facing, slabs, strict=True)
    ]
    near_end, far_end = intersection([(-half_length, half_length), *over])
    other = K.where(far_end - nearest > nearest - near_end, far_end, near_end)
    second = ball(other)
    exists = (near_end < far_end) & (K.absolute(other - nearest) > 0.1 * capsule.size.x)
    second = chosen(exists, second, first._replace(distance=math.inf))
    return [first, second]


def box_box(a: PlacedPrimitive, b: PlacedPrimitive, margin: Scalar) -> list[ContactPoint]:
    """Returns the contacts within `margin`, by the separating-axis test.

    The axis of least overlap decides: either one box's face clips the other's, or two edges cross.
    """
    # The overlaps are computed in a's frame.
    offset = a.axes.apply_transposed(b.centre - a.centre)
    R_a_b = a.axes.T @ b.axes
    units = (X, Y, Z)
    abs_columns = [Vec3(*map(K.absolute, column)) for column in R_a_b]
    overlaps = [dot([column[i] for column in abs_columns], b.size, a.size[i]) - K.absolute(offset[i]) for i in range(3)]
    overlaps += [dot(abs_columns[j], a.size, b.size[j]) - K.absolute(R_a_b[j].dot(offset)) for j in range(3)]
    # Among equals the first wins, so that rounding does not flip between the two boxes' faces.
    slack = negligible() * (a.size.x + b.size.x)
    overlap, (face, face_normal) = _argmin(
        [face_overlap + slack * (k >= 3) for k, face_overlap in enumerate(overlaps)], list(enumerate((*units, *R_a_b)))
    )
    scores = []
    options = []
    for i, j in itertools.product(range(3), repeat=2):
        axis = units[i].cross(R_a_b[j])
        i1, i2 = (i + 1) % 3, (i + 2) % 3
        j1, j2 = (j + 1) % 3, (j + 2) % 3
        extent = a.size[i1] * abs_columns[j][i2] + a.size[i2] * abs_columns[j][i1]
        extent = extent + b.size[j1] * abs_columns[j2][i] + b.size[j2] * abs_columns[j1][i]
        sine = axis.norm()
        scores.append(K.where(sine > 1e-3, (extent - K.absolute(axis.dot(offset))) / K.clip(sine, 1e-3), math.inf))
        options.append(3 * i + j)
    edge_overlap, edges = _argmin(scores, options)

    contacts = K.Var([NO_CONTACT] * MAX_BOX_CONTACTS)
    near = K.minimum(overlap, edge_overlap) >= -margin
    with K.when(near):
        crossing = K.Var(False)
        along_normal = face_normal * K.copysign(1.0, face_normal.dot(offset))
        with K.when(edge_overlap + slack < overlap):
            contact = _crossed_edges(a.size, PlacedPrimitive(offset, R_a_b, b.size), edges, -edge_overlap)
            clearly: Condition = edge_overlap + slack < overlap - _EDGE_BIAS * K.absolute(overlap)
            are_flush = _is_along_axis(along_normal) & _is_along_axis(R_a_b.apply_transposed(along_normal))
            clearly = clearly & K.logical_not(are_flush & (_is_slender(a.size) | _is_slender(b.size)))
            crossing.value = clearly | (contact.normal.dot(along_normal) < _NEARLY_A_FACE)
            normal = a.axes.apply(contact.normal)
            contact = ContactPoint(contact.distance, a.axes.apply(contact.point, a.centre), normal, any_tangent(normal))
            contacts.value = [contact, *[NO_CONTACT] * (MAX_BOX_CONTACTS - 1)]
        with K.when(K.logical_not(crossing.value)):
            normal = a.axes.apply(along_normal)
            base, other = chosen(face < 3, (a, b), (b, a))
            outward = choose(face < 3, normal, -normal)
            points = _clipped_face(_with_z_axis(base, K.where(face < 3, face, face - 3), outward), other, margin)
            contacts.value = [ContactPoint(distance, point, normal, any_tangent(normal)) for distance, point in points]
    return contacts.value


def _is_along_axis(direction: Vec3) -> Condition:
    """Returns whether a unit vector is nearly along x, y or z."""
    return functools.reduce(K.maximum, map(K.absolute, direction)) > _FLUSH


def _is_slender(size: Vec3) -> Condition:
    x, y, z = size
    middle = K.maximum(K.minimum(x, y), K.minimum(K.maximum(x, y), z))
    return functools.reduce(K.maximum, size) > _SLENDER * middle


def _crossed_edges(half: Vec3, b: PlacedPrimitive, edges: Integer, distance: Scalar) -> ContactPoint:
    """Returns the contact of two edges, in the first box's frame.

    `edges` is 3 × the first edge's axis + the second's.
    """
    on_a = [(edges >= 3 * k) & (edges < 3 * k + 3) for k in range(3)]
    on_b = [(edges == k) | (edges == k + 3) | (edges == k + 6) for k in range(3)]
    u = Vec3(*(K.where(is_axis, 1.0, 0.0) for is_axis in on_a))
    v = b.axes.apply(Vec3(*(K.where(is_axis, 1.0, 0.0) for is_axis in on_b)))
    across = u.cross(v)
    normal = across.unit(Z) * K.copysign(1.0, across.dot(b.centre))

    def middle(sizes: Vec3, toward: Vec3, along: Sequence[Condition]) -> Vec3:
        """Returns the midpoint of the edge along the marked axis that is furthest toward a direction."""
        return Vec3(*(K.where(along[k], 0.0, K.copysign(sizes[k], toward[k])) for k in range(3)))

    start = middle(half, normal, on_a)
    end = b.axes.apply(middle(b.size, b.axes.apply_transposed(-normal), on_b), b.centre)
    along = K.clip((end - start).cross(v).dot(across) / K.clip(across.dot(across), 1e-30), -u.dot(half), u.dot(half))
    return ContactPoint(distance, start + u * along + normal * (0.5 * distance), normal, u)


def _with_z_axis(box: PlacedPrimitive, axis: Integer, toward: Vec3) -> PlacedPrimitive:
    """Returns the same box with its axes relabelled, so that the given one is z and points along `toward`."""
    x, y, z = box.axes
    a, b, c = box.size
    turned = [(Mat3(y, z, x), Vec3(b, c, a)), (Mat3(z, x, y), Vec3(c, a, b)), (box.axes, box.size)]
    axes, size = chosen(axis == 0, turned[0], chosen(axis == 1, turned[1], turned[2]))
    return PlacedPrimitive(box.centre, axes._replace(z=axes.z * K.copysign(1.0, axes.z.dot(toward))), size)


def _clipped_face(base: PlacedPrimitive, other: PlacedPrimitive, margin: Scalar) -> list[tuple[Scalar, Vec3]]:
    """Clips the facing side of `other` to the top of `base`, and returns each corner's distance and position."""
    down = -base.axes.z
    other = _with_z_axis(other, _argmin([-K.absolute(axis.dot(down)) for axis in other.axes], range(3))[1], down)
    u, v, normal = base.axes.T @ other.axes
    middle = base.axes.apply_transposed(other.centre - base.centre) + normal * other.size.z - Z * base.size.z
    corners = [
        middle + u * (i * other.size.x) + v * (j * other.size.y) for i, j in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    ]
    # A point's z is its distance. The overlap's corners are ends of the clipped edges, or corners of the base.
    points = []
    smaller, larger = (
        extreme(base.size.x + base.size.y, other.size.x + other.size.y) for extreme in (K.minimum, K.maximum)
    )
    slack = negligible() * (10 * smaller + 0.25 * larger)
    for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
        direction = end - start
        low, high = intersection(
            [(0.0, 1.0), *(slab_interval(start[k], direction[k], base.size[k] + slack) for k in (0, 1))]
        )
        points += [(start + direction * low, low < high), (start + direction * high, (low < high) & (high < 1.0))]
    for i, j in itertools.product((1, -1), repeat=2):
        x, y = i * base.size.x, j * base.size.y
        point = Vec3(x, y, middle.z - ((x - middle.x) * normal.x + (y - middle.y) * normal.y) / normal.z)
        within_u = K.absolute(u.dot(point - middle)) < other.size.x - slack
        within_v = K.absolute(v.dot(point - middle)) < other.size.y - slack
        points.append((point, within_u & within_v))
    # Each lane moves its valid points to the front, so that the group's list stays short.
    packed = [K.Scratch(MAX_BOX_CONTACTS, fill=first) for first in (0.0, 0.0, math.inf)]
    count = K.Var(0.0)
    for point, valid in K.Table([(point, valid & (point.z <= margin)) for point, valid in points]):
        with K.when(valid):
            for k in range(MAX_BOX_CONTACTS):
                for column, value in zip(packed, point, strict=True):
                    column[k] = K.where(count.value == k, value, column[k])
            count.value += 1.0
    points_by_slot = ([column[k] for column in packed] for k in range(MAX_BOX_CONTACTS))
    return [
        (z, base.axes.apply(Vec3(x, y, base.size.z + 0.5 * K.clip(z, high=margin)), base.centre))
        for x, y, z in points_by_slot
    ]
