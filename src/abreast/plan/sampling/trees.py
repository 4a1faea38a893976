"""A search's two trees, traced. Several groups may grow them at once.

Tree 0 grows from the start, and tree 1 from the goals. An edge is added when it looks free, and is checked in full only
once it is on a path. If it then fails, all that hangs from it is cut off.
"""

from collections.abc import Iterator

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.sampling.buffers import (
    FULL,
    GOAL,
    LENGTH,
    MAX_WAYPOINTS,
    NODES,
    SEARCHING,
    SIZES,
    SOLVED,
    STATUS,
    Space,
)

# A root's parent is −1 − the number of its end. The edge is the one to the parent. The place is among the neighbours.
_PARENT, _EDGE, _TREE, _PLACE = range(4)
# An edge is marked free only after all those above it are.
_LOOKS_FREE, _FREE, _CUT = range(3)


class Forest:
    def __init__(self, space: Space, slot: Scalar, edges: MotionValidator) -> None:
        self._space, self._slot, self._edges = space, slot, edges

    def clear(self) -> None:
        for tree in K.loop(2):
            self._space.neighbours.clear(2 * self._slot + tree, self._edges.joints.size)
            self._space.control[self._slot, SIZES + tree] = 0
        self._space.control[self._slot, NODES] = 0

    def size(self, tree: int) -> Scalar:
        return self._space.control.atomic_load((self._slot, SIZES + tree))

    def configuration(self, node: Scalar) -> list[Scalar]:
        return [self._space.nodes.atomic_load((self._slot, node, k)) for k in range(self._edges.joints.size)]

    def nearest(self, tree: Scalar, q: list[Scalar]) -> Scalar:
        return self._space.neighbours.nearest(2 * self._slot + tree, q)

    def _tie(self, node: Scalar, field: int) -> Scalar:
        return self._space.ties.atomic_load((self._slot, node, field))

    def add(self, tree: Scalar, q: list[Scalar], parent: Scalar) -> Scalar:
        """Returns the new node. Without room for it, the search's status becomes FULL."""
        space, slot = self._space, self._slot
        node, place = space.control.atomic_add((slot, NODES), 1), K.Var(-1, uniform=True)
        with K.when(node < space.nodes.shape[1]):
            for k, x in enumerate(q):
                space.nodes[slot, node, k] = x
            for k, x in enumerate((parent, K.where(parent < 0, _FREE, _LOOKS_FREE), tree)):
                space.ties[slot, node, k] = x
            space.ties[slot, node, _PLACE] = place.value = space.neighbours.add(2 * slot + tree, q, node)
            space.control.atomic_add((slot, SIZES + tree), 1)
        with K.when(place.value < 0):
            space.control.atomic_compare_exchange((slot, STATUS), SEARCHING, FULL)
        return node

    def join(self, source: Scalar, mate: Scalar) -> None:
        """The edge from a node of one tree to one of the other looks free. If the whole path is, it is the answer."""
        forward = self._tie(source, _TREE) == 0
        ends = K.where(forward, source, mate), K.where(forward, mate, source)
        with K.when(self._holds(source, mate, ends)):
            won = self._space.control.atomic_compare_exchange((self._slot, STATUS), SEARCHING, SOLVED) == SEARCHING
            with K.when(won):
                self._write_path(ends)

    def _holds(self, source: Scalar, mate: Scalar, ends: tuple[Scalar, Scalar]) -> Scalar:
        """Each branch is checked from its root outward, the goal's first: there an edge is likeliest to fail."""
        waiting, count = K.Scratch(MAX_WAYPOINTS, K.int32, uniform=True), K.Var(1, uniform=True)
        waiting[0] = mate
        for side in K.loop(2):
            node = K.Var(K.where(side == 0, *ends), uniform=True)
            for _ in K.while_any(lambda: (self._tie(node.value, _EDGE) != _FREE) & (count.value < MAX_WAYPOINTS)):
                waiting[count.value], count.value, node.value = (
                    node.value,
                    count.value + 1,
                    self._tie(node.value, _PARENT),
                )
        holds = K.Var(count.value < MAX_WAYPOINTS, uniform=True)
        for _ in K.while_any(lambda: holds.value & (count.value > 0)):
            count.value -= 1
            child, bridge = waiting[count.value], count.value == 0
            state = K.where(bridge, _LOOKS_FREE, self._tie(child, _EDGE))  # Another group may have been here since.
            holds.value = state != _CUT
            with K.when(state == _LOOKS_FREE):
                parent = K.where(bridge, source, self._tie(child, _PARENT))
                holds.value = self._edges.is_free(self.configuration(parent), self.configuration(child))
            with K.when(holds.value & ~bridge):
                self._space.ties[self._slot, child, _EDGE] = _FREE
            with K.when(~holds.value & ~bridge):
                self._cut(child)
        return holds.value

    def _cut(self, top: Scalar) -> None:
        """A node comes after its parent, so one pass finds all below `top`. One added meanwhile is cut in its turn."""
        space, slot = self._space, self._slot
        last = K.minimum(space.control.atomic_load((slot, NODES)), space.nodes.shape[1])
        self._edges.work.value += (last - top) // 32
        for node in K.loop(top, last):
            place, parent = self._tie(node, _PLACE), K.clip(self._tie(node, _PARENT), 0)
            with K.when((place >= 0) & ((node == top) | (self._tie(parent, _EDGE) == _CUT))):
                tree = self._tie(node, _TREE)
                space.ties[slot, node, _EDGE], space.ties[slot, node, _PLACE] = _CUT, -1
                space.neighbours.remove(2 * slot + tree, place, self._edges.joints.size)
                space.control.atomic_add((slot, SIZES + tree), -1)

    def _branch(self, first: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
        """A traced loop from a node to its root. It notes which end that is."""
        node = K.Var(first, uniform=True)
        for depth in K.while_any(lambda: node.value >= 0):
            yield depth, node.value
            node.value = self._tie(node.value, _PARENT)
        self._space.control[self._slot, GOAL] = -1 - node.value

    def _write_path(self, ends: tuple[Scalar, Scalar]) -> None:
        space, slot = self._space, self._slot
        count, length = K.Var(0, uniform=True), K.Var(0, uniform=True)
        for depth, _ in self._branch(ends[0]):
            count.value = depth + 1
        for side in K.loop(2):
            for depth, node in self._branch(K.where(side == 0, *ends)):
                place = K.where(side == 0, count.value - 1 - depth, count.value + depth)
                length.value = place + 1
                for k, x in enumerate(self.configuration(node)):
                    space.path[slot, K.minimum(place, MAX_WAYPOINTS - 1), k] = x
        space.control[slot, LENGTH] = length.value
        with K.when(length.value > MAX_WAYPOINTS):
            space.control[slot, STATUS] = FULL
