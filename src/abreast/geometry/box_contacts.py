"""Where boxes touch capsules and each other, in closed form."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import abreast.kernel as K
from abreast.geometry.primitive_contacts import (
    NO_CONTACT,
    ContactPoint,
    Primitive,
    any_tangent,
    negligible,
    outside_box,
    sphere_box,
)
from abreast.geometry.rays import common, slab
from abreast.geometry.vector import Mat3, Vec3, X, Y, Z, choose, chosen, dot
from abreast.kernel import Scalar

MAX_BOX_CONTACTS = 8
# As in MuJoCo, edges whose normal is nearly a face's must overlap so much less than the face, to be preferred.
_NEARLY_A_FACE, _EDGE_BIAS = 0.99, 0.05


def boxes_within(a: Primitive, b: Primitive, distance: Scalar) -> Scalar:
    """False only if a face of one shows that the two are further apart."""
    offset, turn = b.centre - a.centre, a.axes.T @ b.axes
    near = True
    for own, rows, other in ((a, turn.T, b), (b, turn, a)):
        for axis, half, row in zip(own.axes, own.size, rows, strict=True):
            near = near & (abs(axis.dot(offset)) <= dot(map(abs, row), other.size, half + distance))
    return near


def _least(scores: Sequence[Scalar], options: Sequence[Any]) -> tuple[Scalar, Any]:
    least, best = scores[0], options[0]
    for score, option in zip(scores[1:], options[1:], strict=True):
        best, least = chosen(score < least, option, best), K.where(score < least, score, least)
    return least, best


def capsule_box(capsule: Primitive, box: Primitive) -> list[ContactPoint]:
    """A ball at the axis's nearest point, and another where the axis is furthest from that over the same face."""
    start, way = box.axes.apply_transposed(capsule.centre - box.centre), box.axes.apply_transposed(capsule.axes.z)
    reach = capsule.size.y

    def outside(t: Scalar) -> Vec3:
        return outside_box(start + way * t, box.size)

    # The slope of the squared distance along the axis rises, and is linear between the slabs' ends.
    slabs = [slab(*parts) for parts in zip(start, way, box.size, strict=True)]
    low, high = (-reach, outside(-reach).dot(way)), (reach, outside(reach).dot(way))
    for t in (K.clip(end, -reach, reach) for span in slabs for end in span):
        slope = outside(t).dot(way)
        low = chosen((slope < 0) & (t > low[0]), (t, slope), low)
        high = chosen((slope >= 0) & (t < high[0]), (t, slope), high)
    nearest = low[0] + (high[0] - low[0]) * K.clip(-low[1] / K.clip(high[1] - low[1], 1e-30), 0.0, 1.0)
    enters, leaves = common([(-reach, reach), *slabs])
    pierces = enters <= leaves
    # An axis that ends inside the box is deepest near that end.
    inner = K.where(leaves == reach, reach, K.where(enters == -reach, -reach, 0.5 * (enters + leaves)))
    nearest = K.where(pierces, inner, nearest)

    def ball(t: Scalar) -> ContactPoint:
        return sphere_box(capsule._replace(centre=capsule.centre + capsule.axes.z * t), box)[0]

    first = ball(nearest)
    facing = [abs(x) for x in box.axes.apply_transposed(first.normal)]
    most = functools.reduce(K.maximum, facing)
    over = [chosen(own == most, (-reach, reach), span) for own, span in zip(facing, slabs, strict=True)]
    near_end, far_end = common([(-reach, reach), *over])
    other = K.where(far_end - nearest > nearest - near_end, far_end, near_end)
    second, exists = ball(other), (near_end < far_end) & (abs(other - nearest) > 0.1 * capsule.size.x)
    second = chosen(exists, second, first._replace(distance=math.inf))
    return [first, second]


def box_box(a: Primitive, b: Primitive, reach: Scalar) -> list[ContactPoint]:
    """The axis of least overlap decides: one box's face clips the other's, or two edges cross."""
    offset, turn = a.axes.apply_transposed(b.centre - a.centre), a.axes.T @ b.axes  # in a's frame
    units, spans = (X, Y, Z), [Vec3(*map(abs, column)) for column in turn]
    overlaps = [dot([span[i] for span in spans], b.size, a.size[i]) - abs(offset[i]) for i in range(3)]
    overlaps += [dot(spans[j], a.size, b.size[j]) - abs(turn[j].dot(offset)) for j in range(3)]
    # Among equals the first wins, so that rounding does not flip between the two boxes' faces.
    slack = negligible() * (a.size.x + b.size.x)
    overlap, (face, face_normal) = _least(
        [own + slack * (k >= 3) for k, own in enumerate(overlaps)], list(enumerate((*units, *turn)))
    )
    scores, options = [], []
    for i, j in ((i, j) for i in range(3) for j in range(3)):
        axis, (i1, i2), (j1, j2) = units[i].cross(turn[j]), ((i + 1) % 3, (i + 2) % 3), ((j + 1) % 3, (j + 2) % 3)
        extent = a.size[i1] * spans[j][i2] + a.size[i2] * spans[j][i1]
        extent = extent + b.size[j1] * spans[j2][i] + b.size[j2] * spans[j1][i]
        sine = axis.norm()
        scores.append(K.where(sine > 1e-3, (extent - abs(axis.dot(offset))) / K.clip(sine, 1e-3), math.inf))
        options.append(3 * i + j)
    edge_overlap, edges = _least(scores, options)

    touches, near = K.Var([NO_CONTACT] * MAX_BOX_CONTACTS), K.minimum(overlap, edge_overlap) >= -reach
    with K.when(near):
        crossing, along_normal = K.Var(False), face_normal * K.copysign(1.0, face_normal.dot(offset))
        with K.when(edge_overlap + slack < overlap):
            touch = _crossed_edges(a.size, Primitive(offset, turn, b.size), edges, -edge_overlap)
            clearly = edge_overlap + slack < overlap - _EDGE_BIAS * abs(overlap)
            crossing.value = clearly | (touch.normal.dot(along_normal) < _NEARLY_A_FACE)
            normal = a.axes.apply(touch.normal)
            touch = ContactPoint(touch.distance, a.axes.apply(touch.point, a.centre), normal, any_tangent(normal))
            touches.value = [touch, *[NO_CONTACT] * (MAX_BOX_CONTACTS - 1)]
        with K.when(~crossing.value):
            normal = a.axes.apply(along_normal)
            (base, other), outward = chosen(face < 3, (a, b), (b, a)), choose(face < 3, normal, -normal)
            points = _clipped_face(_with_z(base, K.where(face < 3, face, face - 3), outward), other, reach)
            touches.value = [ContactPoint(distance, point, normal, any_tangent(normal)) for distance, point in points]
    return touches.value


def _crossed_edges(half: Vec3, b: Primitive, edges: Scalar, distance: Scalar) -> ContactPoint:
    """The first box is at the origin. `edges` is 3 × its edge's axis + the second's."""
    on_a = [(edges >= 3 * k) & (edges < 3 * k + 3) for k in range(3)]
    on_b = [(edges == k) | (edges == k + 3) | (edges == k + 6) for k in range(3)]
    u, v = Vec3(*(K.where(own, 1.0, 0.0) for own in on_a)), b.axes.apply(Vec3(*(K.where(x, 1.0, 0.0) for x in on_b)))
    across = u.cross(v)
    normal = across.unit(Z) * K.copysign(1.0, across.dot(b.centre))

    def middle(sizes: Vec3, toward: Vec3, along: list[Scalar]) -> Vec3:
        return Vec3(*(K.where(own, 0.0, K.copysign(s, x)) for s, x, own in zip(sizes, toward, along, strict=True)))

    start = middle(half, normal, on_a)
    end = b.axes.apply(middle(b.size, b.axes.apply_transposed(-normal), on_b), b.centre)
    along = K.clip((end - start).cross(v).dot(across) / K.clip(across.dot(across), 1e-30), -u.dot(half), u.dot(half))
    return ContactPoint(distance, start + u * along + normal * (0.5 * distance), normal, u)


def _with_z(box: Primitive, axis: Scalar, toward: Vec3) -> Primitive:
    """The same box, with that axis as its z, on the side of `toward`."""
    (x, y, z), (a, b, c) = box.axes, box.size
    turned = [(Mat3(y, z, x), Vec3(b, c, a)), (Mat3(z, x, y), Vec3(c, a, b)), (box.axes, box.size)]
    axes, size = chosen(axis == 0, turned[0], chosen(axis == 1, turned[1], turned[2]))
    return Primitive(box.centre, axes._replace(z=axes.z * K.copysign(1.0, axes.z.dot(toward))), size)


def _clipped_face(base: Primitive, other: Primitive, reach: Scalar) -> list[tuple[Scalar, Vec3]]:
    """Distances and points, where the face of `other` that looks down is over the top of `base`."""
    down = -base.axes.z
    other = _with_z(other, _least([-abs(axis.dot(down)) for axis in other.axes], range(3))[1], down)
    u, v, normal = base.axes.T @ other.axes
    middle = base.axes.apply_transposed(other.centre - base.centre) + normal * other.size.z - Z * base.size.z
    corners = [
        middle + u * (i * other.size.x) + v * (j * other.size.y) for i, j in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    ]
    # A point's z is its distance. The overlap's corners are ends of the clipped edges, or the base's own.
    points, slack = [], 10 * negligible() * (base.size.x + base.size.y)
    for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
        way = end - start
        low, high = common([(0.0, 1.0), *(slab(start[k], way[k], base.size[k] + slack) for k in (0, 1))])
        points += [(start + way * low, low < high), (start + way * high, (low < high) & (high < 1.0))]
    for x, y in ((i * base.size.x, j * base.size.y) for i in (1, -1) for j in (1, -1)):
        point = Vec3(x, y, middle.z - ((x - middle.x) * normal.x + (y - middle.y) * normal.y) / normal.z)
        inside = (abs(u.dot(point - middle)) < other.size.x - slack) & (
            abs(v.dot(point - middle)) < other.size.y - slack
        )
        points.append((point, inside))
    # Each lane packs its own, so that the group's list stays short.
    packed, count = [K.Scratch(MAX_BOX_CONTACTS, fill=first) for first in (0.0, 0.0, math.inf)], K.Var(0.0)
    for point, valid in K.Table([(point, valid & (point.z <= reach)) for point, valid in points]):
        with K.when(valid):
            for k in range(MAX_BOX_CONTACTS):
                for column, value in zip(packed, point, strict=True):
                    column[k] = K.where(count.value == k, value, column[k])
            count.value += 1.0
    found = ([column[k] for column in packed] for k in range(MAX_BOX_CONTACTS))
    return [
        (z, base.axes.apply(Vec3(x, y, base.size.z + 0.5 * K.clip(z, high=reach)), base.centre)) for x, y, z in found
    ]
