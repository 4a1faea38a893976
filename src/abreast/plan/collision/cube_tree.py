"""A cube tree in a kernel: a depth-first search with all lanes together, and the signed distance from a point."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.sdf import SignedDistance, excess_over_box, offset_from_box
from abreast.geometry.vector import Vec3, Z, chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.plan.collision.bounds.cloud_bounds import CUBE_NODE, CUBES_IN_A_ROW, IS_CUBE_TREE
from abreast.plan.collision.tables import TracedRow

_STACK = 160  # seven siblings for each of the 22 octal digits of a key


def is_cube_tree(root: TracedRow) -> Condition:
    """Returns whether an obstacle's first row of NODE stands for a cube tree."""
    return root.children == IS_CUBE_TREE


class CubeTreeBox(NamedTuple):
    """A box along the axes of a cube tree's frame."""

    centre: Vec3
    half: Vec3

    def support(self, direction: Vec3) -> Vec3:
        """Returns the furthest corner along a direction."""
        return self.centre + Vec3(*map(K.copysign, self.half, direction))


class CubeTree(NamedTuple):
    """The cube tree whose root is in that row of the table of vertices."""

    table: K.Array
    root: Integer

    def cube(self, number: Integer) -> CubeTreeBox:
        self.table.require_length(1, CUBE_NODE.width)
        row = number // CUBES_IN_A_ROW
        column = 4 * (number % CUBES_IN_A_ROW)
        x, y, z, half = (self.table[self.root + row, column + k] for k in range(4))
        return CubeTreeBox(Vec3(x, y, z), Vec3(half, half, half))

    def search(
        self, wants: Callable[[TracedRow], Condition], on_meeting: Callable[[TracedRow], None] = lambda _: None
    ) -> Iterator[Integer]:
        """Is a traced loop over the numbers of the cubes in the leaves that any lane wants, in increasing order.

        `on_meeting` is told of each node before any of its siblings is entered. `wants` is asked then, and again
        just before the node is entered, since the answer may have changed.
        """
        stack = K.Scratch(_STACK, K.int32, uniform=True)
        depth: K.Var[Integer] = K.Var(1, uniform=True)
        stack[0] = self.root
        for _ in K.while_any(lambda: depth.value > 0):
            depth.value -= 1
            node = CUBE_NODE.at(self.table, stack[depth.value])
            with K.when(K.any_lane(wants(node))):
                children = node.children
                last = self.root + node.child + children - 1
                for k in K.loop(children):
                    child = CUBE_NODE.at(self.table, last - k)
                    on_meeting(child)
                    stack[depth.value] = last - k  # A branch here would often be mispredicted.
                    depth.value += K.astype(K.any_lane(wants(child)), K.int32)
                yield from K.loop(node.first, K.where(children == 0, node.end, 0))

    def offset_from_nearest(self, point: Vec3, limit: Scalar) -> tuple[Scalar, Vec3]:
        """Returns the distance to the nearest cube, up to `limit`, and the vector from that cube to the point."""
        best = K.Var((limit * limit, Z))

        def consider(number: Integer) -> None:
            centre, half = self.cube(number)
            offset = offset_from_box(point - centre, half)
            square = offset.dot(offset)
            best.value = chosen(square < best.value[0], (square, offset), best.value)

        def wants(node: TracedRow) -> Condition:
            excess = excess_over_box(point - node.centre, node.half)
            return excess.dot(excess) < best.value[0]

        for number in self.search(wants, lambda node: consider(node.middle)):
            consider(number)
        return K.sqrt(best.value[0]), best.value[1]


def cube_tree_distance(table: K.Array, row: Integer, root: TracedRow, point: Vec3, limit: Scalar) -> SignedDistance:
    """Returns the signed distance from a point to an obstacle's cubes, which may be cut to `limit`, and its gradient.

    `root` is the obstacle's row of NODE, and `row` is where its tree starts in `table`.
    """
    # Rounding can leave a crack between neighbouring cubes, so a point this near to one may be deep inside.
    crack = 1e-6 + 2e-7 * root.reach
    found = K.Var((limit, Z))
    reach = K.Var(K.clip(limit + root.ball, 2 * crack))
    for side in K.loop(K.where(root.child > 0, 2, 1)):
        distance, offset = CubeTree(table, row + side * root.child).offset_from_nearest(point, reach.value)
        sign = K.where(side == 0, 1.0, -1.0)
        is_answer = (side == 0) | (distance > 0)
        found.value = chosen(is_answer, (sign * distance - root.ball, offset.unit(Z) * sign), found.value)
        reach.value = K.where(distance < crack, math.inf, 0.0)
    return found.value
