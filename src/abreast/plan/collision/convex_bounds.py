"""The convex bounds of the trees, as GJK sees them.

Only GJK's lower bound, the gap along one direction, ever shows that two shapes are apart. That holds for any direction,
so rounding in the search can cost time or tightness, but not safety.
"""

import functools
import math
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.primitive_contacts import outside_box
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Scalar


class Bound(NamedTuple):
    node: Any  # a row of NODE
    vertices: K.Array
    first_vertex_row: Scalar  # of its tree

    def vertex(self, row: Scalar, k: int) -> Vec3:
        return Vec3(*(self.vertices[row, 3 * k + axis] for axis in range(3)))

    def support(self, direction: Vec3, wanted: Scalar = True) -> Vec3:
        """The core's furthest point along a direction. It is unspecified in lanes that are not `wanted`."""
        node, furthest = self.node, K.Var(direction)
        rows = node.vertex_rows
        with K.when(rows == 0):
            axes, half, disc = node.axes, node.half, node.disc
            own = axes.apply_transposed(direction)
            outward = disc / K.sqrt(own.x * own.x + own.y * own.y + 1e-30)
            x, y = (K.copysign(half[k] - disc, own[k]) + outward * own[k] for k in (0, 1))
            furthest.value = axes.apply(Vec3(x, y, K.copysign(half.z, own.z)), node.centre)
        with K.when(rows > 0):
            first = self.first_vertex_row + node.vertex
            # Choosing among points costs as much as their heights, so the best rows are found first.
            best, top_row, left = K.Var(-1e30), K.Var(first), K.Var(wanted)
            for row in K.loop(first, K.where(rows > 1, first + rows, first)):
                height = functools.reduce(K.clip, (self.vertex(row, k).dot(direction) for k in range(4)))
                top_row.value, best.value = K.where(height > best.value, row, top_row.value), K.clip(best.value, height)
            for _ in K.while_any(lambda: K.any_lane(left.value)):
                row = K.from_lane(top_row.value, K.first_lane(left.value))
                left.value &= top_row.value != row
                least = K.where(top_row.value == row, -1e30, math.inf)
                for k in range(4):
                    vertex = self.vertex(row, k)
                    height = vertex.dot(direction)
                    furthest.value, least = choose(height > least, vertex, furthest.value), K.clip(least, height)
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
