"""The expanding polytope algorithm (van den Bergen 2001), arranged for lanes.

A polytope grows inside the Minkowski difference of two overlapping shapes, always at its face nearest to the origin.
That face bounds the depth from below, and the overlap along its normal bounds the depth from above.

All lanes read and write the same slot at once, so nothing is gathered. A face names its corners by the bits of one
integer, and no face knows its neighbours. The rim of the faces that a new vertex sees is traced by exclusive or, in
which the edges between two such faces cancel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import abreast.kernel as K
from abreast.geometry.manifold.ascent import Axis
from abreast.geometry.manifold.primitives import any_tangent
from abreast.geometry.vector import Vec3, X, choose, chosen
from abreast.kernel import Condition, Integer, Scalar

MAX_VERTICES = 32  # the bits of an integer
_FREE = -math.inf  # the gap of a slot that holds no face
_NO_FACE = Axis(_FREE, Vec3())


class Polytope:
    """A convex polytope in a Minkowski difference. Each face is held as an `Axis`, with the inward normal.

    Attributes:
        nearest: the face with the greatest gap, which is the nearest to the origin if the origin is inside.
    """

    def __init__(self, tetrahedron: Sequence[Vec3], rounding: Scalar) -> None:
        self._rounding = rounding
        self._inside = sum(tetrahedron[1:], tetrahedron[0]) * 0.25
        self._vertices = [K.Scratch(MAX_VERTICES) for _ in range(3)]
        self._planes = [K.Scratch(2 * MAX_VERTICES) for _ in range(4)]
        self._corners = K.Scratch(2 * MAX_VERTICES, K.int32)
        self.nearest = K.Var(_NO_FACE)
        for number, vertex in enumerate(tetrahedron):
            self._set_vertex(number, vertex)
        for k in K.loop(4):
            face = self._face_through(*(self._vertex((k + step) & 3) for step in (1, 2, 3)))
            self._set_face(k, face, 15 ^ (1 << k))
            self._consider(face)

    def expand(self, number: Integer, vertex: Vec3) -> None:
        """Adds a vertex, whose number is uniform and counts from 4. It replaces the faces that it sees."""
        self._set_vertex(number, vertex)
        slots = 2 * number - 2  # by Euler's formula
        for slot in (slots - 2, slots - 1):
            self._set_face(slot, _NO_FACE, 0)
        removed, rim = self._remove_faces_seen_from(vertex, slots)
        start = _lowest_bit(rim)
        previous, current = K.Var(0), K.Var(start)
        position = K.Var(self._vertex_with_bit(start, number))
        is_open = K.Var(start != 0)
        for _ in K.while_any(lambda: is_open.value, limit=number):
            following = _lowest_bit(_neighbours_on_rim(current.value, removed) & ~previous.value)
            next_position = self._vertex_with_bit(following, number)
            face = chosen(following != 0, self._face_through(vertex, position.value, next_position), _NO_FACE)
            self._place(face, (1 << number) | current.value | following, slots)
            self._consider(face)
            previous.value = current.value
            current.value = following
            position.value = next_position
            is_open.value = (following != start) & (following != 0)

    def _remove_faces_seen_from(self, vertex: Vec3, slots: Integer) -> tuple[K.Records[Integer], Integer]:
        """Frees the faces that the vertex is outside of. Returns their corners, and the vertices on their rim."""
        removed: K.Records[Integer] = K.Records(2 * MAX_VERTICES)
        self.nearest.value = _NO_FACE
        of_removed, of_kept = K.Var(0), K.Var(0)
        for slot in K.loop(slots):
            face = self._face(slot)
            is_seen = face.normal.dot(vertex) < face.gap - self._rounding
            face = face._replace(gap=K.where(is_seen, _FREE, face.gap))
            with K.when(K.any_lane(is_seen)):
                corners = K.where(is_seen, self._corners[slot], 0)
                removed.append(corners)
                of_removed.value |= corners
                self._planes[0][slot] = face.gap
            of_kept.value |= K.where(face.gap > _FREE, self._corners[slot], 0)
            self._consider(face)
        return removed, of_removed.value & of_kept.value

    def _place(self, face: Axis, corners: Integer, slots: Integer) -> None:
        """Puts a face in each lane's first free slot."""
        is_waiting: K.Var[Condition] = K.Var(True)
        for slot in K.while_any(lambda: is_waiting.value, limit=slots):
            with K.when(self._planes[0][slot] == _FREE):
                self._set_face(slot, face, corners)
                is_waiting.value = False

    def _face_through(self, a: Vec3, b: Vec3, c: Vec3) -> Axis:
        # The product of two long edges of a slender triangle would lose the normal to rounding.
        second = choose((c - b).dot(c - b) < (c - a).dot(c - a), c - b, c - a)
        across = (b - a).cross(second)
        normal = across * K.copysign(1.0 / (across.norm() + 1e-30), across.dot(self._inside - a))
        return Axis(K.where(normal.dot(normal) > 0.5, normal.dot(a), _FREE), normal)

    def _consider(self, face: Axis) -> None:
        self.nearest.value = chosen(face.gap > self.nearest.value.gap, face, self.nearest.value)

    def _vertex(self, number: Integer) -> Vec3:
        return Vec3(*(column[number] for column in self._vertices))

    def _vertex_with_bit(self, bit: Integer, count: Integer) -> Vec3:
        vertex = K.Var(Vec3())
        for number in K.loop(count):
            vertex.value = choose(bit == 1 << number, self._vertex(number), vertex.value)
        return vertex.value

    def _set_vertex(self, number: Integer, vertex: Vec3) -> None:
        for column, x in zip(self._vertices, vertex, strict=True):
            column[number] = x

    def _face(self, slot: Integer) -> Axis:
        gap, *normal = (column[slot] for column in self._planes)
        return Axis(gap, Vec3(*normal))

    def _set_face(self, slot: Integer, face: Axis, corners: Integer) -> None:
        for column, x in zip(self._planes, (face.gap, *face.normal), strict=True):
            column[slot] = x
        self._corners[slot] = corners


def _neighbours_on_rim(bit: Integer, faces: K.Records[Integer]) -> Integer:
    neighbours = K.Var(0)
    for corners in faces:
        neighbours.value ^= K.where((corners & bit) != 0, corners, 0)
    return neighbours.value & ~bit


def _lowest_bit(bits: Integer) -> Integer:
    return bits & -bits


def with_volume(
    tetrahedron: Sequence[Vec3], lowest: Callable[[Vec3], Vec3], inside: Vec3, rounding: Scalar
) -> list[Vec3]:
    """Returns the tetrahedron or, if it is flat, another that shares its first vertex.

    `lowest` returns the Minkowski difference's lowest vertex along a direction, and `inside` is a point inside it.
    """
    first = tetrahedron[0]
    edges: K.Var[Any] = K.Var([vertex - first for vertex in tetrahedron[1:]])
    a, b, c = edges.value
    surface = a.cross(b).norm() + b.cross(c).norm() + c.cross(a).norm()
    longest = K.sqrt(a.dot(a) + b.dot(b) + c.dot(c))
    with K.when(K.absolute(a.cross(b).dot(c)) <= 20.0 * rounding * (surface + 1e-3 * longest * longest)):
        for k in K.loop(3):
            newest, older, _ = edges.value
            across = choose(k == 1, any_tangent(newest.unit(X)), newest.cross(older))
            direction = choose(k == 0, inside - first, across)
            # There is always more of the difference on the side of a point inside it.
            direction = direction * K.copysign(1.0, direction.dot(first - inside))
            edges.value = [lowest(direction) - first, newest, older]
    return [first, *(first + edge for edge in edges.value)]
