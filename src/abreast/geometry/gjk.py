"""The distance algorithm of Gilbert, Johnson and Keerthi (1988), whose step has no branch."""

from collections.abc import Callable
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Scalar

Simplex = tuple[Vec3, Vec3, Vec3]  # The corners may coincide.
Support = Callable[[Vec3], Vec3]  # the furthest point along a direction of any length


class Face(NamedTuple):
    """Of a tetrahedron, the face nearest the origin."""

    nearest: Vec3  # its nearest point, or zero if the origin is inside
    better: tuple[Scalar, Scalar]  # whether the second face beat the first, and the third both
    shares: tuple[Scalar, Scalar]  # of its two old corners, in the nearest point

    def corners(self, old: Simplex, new: Vec3) -> Simplex:
        """Also picks from any points that go with the tetrahedron's corners."""
        second, third = self.better
        a, b = (choose(third, old[(k + 2) % 3], choose(second, old[(k + 1) % 3], old[k])) for k in (0, 1))
        return new, a, b

    def blend(self, corners: Simplex) -> Vec3:
        new, a, b = corners
        return new + (a - new) * self.shares[0] + (b - new) * self.shares[1]


def nearest_face(simplex: Simplex, new: Vec3) -> Face:
    """That face has the new corner in it. All three such faces and edges are tried."""
    edges = [corner - new for corner in simplex]
    toward, squares = [-edge.dot(new) for edge in edges], [edge.dot(edge) for edge in edges]
    candidates, heights, normal = [], [], Vec3()
    for i, j in ((0, 1), (1, 2), (2, 0)):
        along = K.clip(toward[i] / (squares[i] + 1e-30), 0.0, 1.0)
        normal, across = edges[i].cross(edges[j]), edges[i].dot(edges[j])
        area, height = normal.dot(normal), normal.dot(new)
        u, v = toward[i] * squares[j] - toward[j] * across, toward[j] * squares[i] - toward[i] * across
        inside = (u > 0) & (v > 0) & (u + v < area) & (area > 1e-10 * squares[i] * squares[j] + 1e-36)
        # From the normal, the point's direction stays accurate however near the origin it is.
        inverse = 1.0 / (area + 1e-36)
        point = choose(inside, normal * (height * inverse), new + edges[i] * along)
        shares = K.where(inside, u * inverse, along), K.where(inside, v * inverse, 0.0)
        candidates.append((point.dot(point), *point, *shares))
        heights.append(height)
    best, better = candidates[0], []
    for candidate in candidates[1:]:
        better.append(candidate[0] < best[0])
        best = tuple(K.where(better[-1], new_value, old) for new_value, old in zip(candidate, best, strict=True))
    volume = normal.dot(edges[1])
    parts = [-height * volume for height in heights]
    encloses = (parts[0] > 0) & (parts[1] > 0) & (parts[2] > 0) & (sum(parts) < volume * volume)
    solid = volume * volume > 1e-10 * squares[0] * squares[1] * squares[2]
    return Face(choose(encloses & solid, Vec3(), Vec3(*best[1:4])), (better[0], better[1]), (best[4], best[5]))


class Gap(NamedTuple):
    on_a: Vec3
    a_to_b: Vec3


def nearest_points(a: Support, b: Support, start: Gap, size: Scalar, far: Scalar = None) -> tuple[Gap, Scalar]:
    """The nearest points, and whether the search stopped early because they are further apart than `far`."""
    single = K.real() is K.float32
    tolerance = size * (2e-6 if single else 1e-15)
    gap, going, beyond = K.Var(start), K.Var(True), K.Var(False)
    corners, on_a = K.Var((start.a_to_b,) * 3), K.Var((start.on_a,) * 3)
    for _ in K.while_any(lambda: going.value, limit=32 if single else 200):
        v = gap.value.a_to_b
        point = a(v)
        new, square = b(-v) - point, v.dot(v)
        length, least = K.sqrt(square), new.dot(v)
        if far is not None:
            beyond.value = least > far * length
        going.value = ~beyond.value & (square - least > tolerance * length)
        with K.when(going.value):
            face = nearest_face(corners.value, new)
            corners.value, on_a.value = face.corners(corners.value, new), face.corners(on_a.value, point)
            nearer = face.nearest.dot(face.nearest)
            # Near the end, a step that corrects the direction may gain less than rounding.
            going.value = nearer <= square * (1.0 + (1e-6 if single else 2e-15))
            with K.when(going.value):
                gap.value = Gap(face.blend(on_a.value), face.nearest)
            going.value = going.value & ((face.nearest - v).norm() > 0.1 * tolerance)
    return gap.value, beyond.value
