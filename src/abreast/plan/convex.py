"""The convex bounds of the trees, as GJK sees them.

Only GJK's lower bound, the gap along one direction, ever shows that two shapes are apart. That holds for any direction,
so rounding in the search can cost time or tightness, but not safety.
"""

from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.geometry.touch import outside_box
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Scalar


class Bound(NamedTuple):
    node: Any  # a row of NODE
    vertices: K.Array
    first_vertex_row: Scalar  # of its tree

    def vertex(self, row: Scalar, k: int) -> Vec3:
        return Vec3(*(self.vertices[row, 3 * k + axis] for axis in range(3)))

    def support(self, direction: Vec3) -> Vec3:
        """The core's furthest point along a direction."""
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
        return axes.apply(outside_box(own, half))
