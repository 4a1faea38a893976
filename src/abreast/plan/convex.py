"""The distance between two convex bounds, by the algorithm of Gilbert, Johnson and Keerthi (1988), on every lane.

Only its lower bound, the gap along one direction, ever shows that two shapes are apart. That holds for any direction,
so rounding in the search can cost time or tightness, but not safety.
"""

from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Scalar


class Convex(NamedTuple):
    node: Any  # a row of NODE
    vertices: K.Array
    first_vertex_row: Scalar  # of its tree

    def vertex(self, row: Scalar, k: int) -> Vec3:
        return Vec3(*(self.vertices[row, 3 * k + axis] for axis in range(3)))

    def support(self, direction: Vec3) -> Vec3:
        """The core's furthest point along a unit direction."""
        node, furthest = self.node, K.Var(direction)
        rows = node.vertex_rows
        with K.when(rows == 0):
            axes, half, disc = node.axes, node.half, node.disc
            own = axes.apply_transposed(direction)
            outward = disc / K.sqrt(own.x * own.x + own.y * own.y + 1e-30)
            x, y = (K.copysign(half[k] - disc, own[k]) + outward * own[k] for k in (0, 1))
            furthest.value = axes.apply(Vec3(x, y, K.copysign(half.z, own.z)), node.centre)
        with K.when(rows > 0):
            first, best = self.first_vertex_row + node.vertex, K.Var(-1e30)
            for row in K.loop(first, first + rows):
                for k in range(4):
                    vertex = self.vertex(row, k)
                    height = vertex.dot(direction)
                    furthest.value = choose(height > best.value, vertex, furthest.value)
                    best.value = K.where(height > best.value, height, best.value)
        return furthest.value

    def any_point(self) -> Vec3:
        """One that is in the core."""
        point = K.Var(self.node.centre)
        with K.when(self.node.vertex_rows > 0):
            point.value = self.vertex(self.first_vertex_row + self.node.vertex, 0)
        return point.value

    def from_box(self, point: Vec3) -> Vec3:
        """To `point`, from the nearest point of the core's box."""
        axes, half = self.node.axes, self.node.half
        own = axes.apply_transposed(point - self.node.centre)
        return axes.apply(Vec3(*(x - K.clip(x, -limit, limit) for x, limit in zip(own, half, strict=True))))


Simplex = tuple[Vec3, Vec3, Vec3]  # The corners may coincide.


def nearer_simplex(simplex: Simplex, new: Vec3) -> tuple[Simplex, Vec3]:
    """Of the tetrahedron with the new corner: the face nearest the origin, and its nearest point, or zero if inside.

    That face has the new corner in it. All three such faces and edges are tried, as no lane may branch by itself.
    """
    edges = [corner - new for corner in simplex]
    toward, squares = [-edge.dot(new) for edge in edges], [edge.dot(edge) for edge in edges]
    candidates, heights, normal = [], [], Vec3()
    for i, j in ((0, 1), (1, 2), (2, 0)):
        on_edge = new + edges[i] * K.clip(toward[i] / (squares[i] + 1e-30), 0.0, 1.0)
        normal, across = edges[i].cross(edges[j]), edges[i].dot(edges[j])
        area, height = normal.dot(normal), normal.dot(new)
        u, v = toward[i] * squares[j] - toward[j] * across, toward[j] * squares[i] - toward[i] * across
        inside = (u > 0) & (v > 0) & (u + v < area) & (area > 1e-10 * squares[i] * squares[j] + 1e-36)
        # From the normal, the point's direction stays accurate however near the origin it is.
        point = choose(inside, normal * (height / (area + 1e-36)), on_edge)
        candidates.append((point.dot(point), point, simplex[i], simplex[j]))
        heights.append(height)
    least, nearest, a, b = candidates[0]
    for square, point, own_a, own_b in candidates[1:]:
        better = square < least
        least, nearest = K.where(better, square, least), choose(better, point, nearest)
        a, b = choose(better, own_a, a), choose(better, own_b, b)
    volume = normal.dot(edges[1])
    shares = [-height * volume for height in heights]
    encloses = (shares[0] > 0) & (shares[1] > 0) & (shares[2] > 0) & (sum(shares) < volume * volume)
    solid = volume * volume > 1e-10 * squares[0] * squares[1] * squares[2]
    return (new, a, b), choose(encloses & solid, Vec3(), nearest)
