"""The two trees of RRT-Connect, with lazy collision checking. Several groups may grow them at once.

Tree 0 grows from the start, and tree 1 from the goals. An edge is added when one coarse pass finds it free, and is
checked in full only once it is on a path. If it then fails, the whole subtree below it is pruned.
"""

from collections.abc import Iterator

import abreast.kernel as K
from abreast.kernel import Condition, Integer, Scalar
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.sampling.buffers import (
    FULL,
    MAX_WAYPOINTS,
    NODE_COUNT,
    PATH_LENGTH,
    REACHED_GOAL,
    SEARCHING,
    SOLVED,
    STATUS,
    TREE_SIZES,
    SearchBuffers,
)

# The columns of `node_links`.
_PARENT = 0  # For a root, this is −1 minus its row among the ends.
_EDGE = 1  # the state of the edge to the parent
_TREE = 2
_ADDRESS = 3  # in the index of nearest neighbours

# The states of an edge. An edge is marked free only after all edges between it and the root are.
_LOOKS_FREE, _FREE, _PRUNED = range(3)


class TreePair:
    """Traces the operations on the trees of one slot."""

    def __init__(self, buffers: SearchBuffers, slot: Integer, validator: MotionValidator) -> None:
        self._buffers = buffers
        self._slot = slot
        self._validator = validator
        self._dimensions = validator.joints.size

    def clear(self) -> None:
        for tree in K.loop(2):
            self._buffers.neighbours.clear(2 * self._slot + tree, self._dimensions)
            self._buffers.control[self._slot, TREE_SIZES + tree] = 0
        self._buffers.control[self._slot, NODE_COUNT] = 0

    def size(self, tree: int) -> Integer:
        return self._buffers.control.atomic_load((self._slot, TREE_SIZES + tree))

    def configuration(self, node: Integer) -> list[Scalar]:
        return [self._buffers.nodes.atomic_load((self._slot, node, k)) for k in range(self._dimensions)]

    def nearest(self, tree: Integer, q: list[Scalar]) -> Integer:
        return self._buffers.neighbours.nearest(2 * self._slot + tree, q)

    def _link(self, node: Integer, column: int) -> Integer:
        return self._buffers.node_links.atomic_load((self._slot, node, column))

    def add(self, tree: Integer, q: list[Scalar], parent: Integer) -> Integer:
        """Adds a node and returns its number. If there is no room for it, the search's status becomes FULL."""
        buffers = self._buffers
        slot = self._slot
        node = buffers.control.atomic_add((slot, NODE_COUNT), 1)
        address = K.Var(-1, uniform=True)
        with K.when(node < buffers.nodes.shape[1]):
            for k, x in enumerate(q):
                buffers.nodes[slot, node, k] = x
            edge = K.where(parent < 0, _FREE, _LOOKS_FREE)
            buffers.node_links[slot, node, _PARENT] = parent
            buffers.node_links[slot, node, _EDGE] = edge
            buffers.node_links[slot, node, _TREE] = tree
            buffers.node_links[slot, node, _ADDRESS] = address.value = buffers.neighbours.add(2 * slot + tree, q, node)
            buffers.control.atomic_add((slot, TREE_SIZES + tree), 1)
        with K.when(address.value < 0):
            buffers.control.atomic_compare_exchange((slot, STATUS), SEARCHING, FULL)
        return node

    def connect(self, source: Integer, other_node: Integer) -> None:
        """Joins the trees by a bridge that looks free. If the whole path through it is free, it solves the search."""
        from_start = self._link(source, _TREE) == 0
        # These are the bridge's nodes in tree 0 and in tree 1.
        bridge = K.where(from_start, source, other_node), K.where(from_start, other_node, source)
        with K.when(self._path_is_free(source, other_node, bridge)):
            old_status = self._buffers.control.atomic_compare_exchange((self._slot, STATUS), SEARCHING, SOLVED)
            with K.when(old_status == SEARCHING):  # No other group was first.
                self._write_path(bridge)

    def _path_is_free(self, source: Integer, other_node: Integer, bridge: tuple[Integer, Integer]) -> Condition:
        """Checks the path's unchecked edges in full, and prunes the first that fails.

        Each branch is checked from its root outward. The goal's branch comes first, since it is likeliest to fail.
        """
        stack = K.Scratch(MAX_WAYPOINTS, K.int32, uniform=True)  # of nodes whose edges are to be checked
        count = K.Var(1, uniform=True)
        stack[0] = other_node  # The bottom entry stands for the bridge.
        for tree in K.loop(2):
            node = K.Var(K.where(tree == 0, *bridge), uniform=True)
            for _ in K.while_any(lambda: (self._link(node.value, _EDGE) != _FREE) & (count.value < MAX_WAYPOINTS)):
                child = node.value
                new_count = count.value + 1
                parent = self._link(node.value, _PARENT)
                stack[count.value] = child
                count.value = new_count
                node.value = parent
        free = K.Var(count.value < MAX_WAYPOINTS, uniform=True)
        for _ in K.while_any(lambda: free.value & (count.value > 0)):
            count.value -= 1
            child = stack[count.value]
            is_bridge = count.value == 0
            edge = K.where(is_bridge, _LOOKS_FREE, self._link(child, _EDGE))  # Another group may have checked it since.
            free.value = edge != _PRUNED
            with K.when(edge == _LOOKS_FREE):
                parent = K.where(is_bridge, source, self._link(child, _PARENT))
                free.value = self._validator.is_free(self.configuration(parent), self.configuration(child))
            with K.when(free.value & K.logical_not(is_bridge)):
                self._buffers.node_links[self._slot, child, _EDGE] = _FREE
            with K.when(K.logical_not(free.value) & K.logical_not(is_bridge)):
                self._prune(child)
        return free.value

    def _prune(self, top: Integer) -> None:
        """Removes a node and its subtree.

        A node is numbered after its parent, so one pass finds them all. A node that another group adds to the subtree
        meanwhile is pruned when a path first runs through it.
        """
        buffers = self._buffers
        slot = self._slot
        count = K.minimum(buffers.control.atomic_load((slot, NODE_COUNT)), buffers.nodes.shape[1])
        self._validator.work.value += (count - top) // 32
        for node in K.loop(top, count):
            address = self._link(node, _ADDRESS)
            parent = K.clip(self._link(node, _PARENT), 0)
            with K.when((address >= 0) & ((node == top) | (self._link(parent, _EDGE) == _PRUNED))):
                tree = self._link(node, _TREE)
                buffers.node_links[slot, node, _EDGE] = _PRUNED
                buffers.node_links[slot, node, _ADDRESS] = -1
                buffers.neighbours.remove(2 * slot + tree, address, self._dimensions)
                buffers.control.atomic_add((slot, TREE_SIZES + tree), -1)

    def _to_root(self, first: Integer) -> Iterator[tuple[Integer, Integer]]:
        """Traces a loop over the steps and nodes from `first` to its root, and notes that root as the goal reached."""
        node = K.Var(first, uniform=True)
        for step in K.while_any(lambda: node.value >= 0):
            yield step, node.value
            node.value = self._link(node.value, _PARENT)
        self._buffers.control[self._slot, REACHED_GOAL] = -1 - node.value

    def _write_path(self, bridge: tuple[Integer, Integer]) -> None:
        buffers = self._buffers
        slot = self._slot
        start_side = K.Var(0, uniform=True)  # the number of waypoints in tree 0
        length = K.Var(0, uniform=True)
        for step, _ in self._to_root(bridge[0]):
            start_side.value = step + 1
        for tree in K.loop(2):
            for step, node in self._to_root(K.where(tree == 0, *bridge)):
                row = K.where(tree == 0, start_side.value - 1 - step, start_side.value + step)
                length.value = row + 1
                for k, x in enumerate(self.configuration(node)):
                    buffers.path[slot, K.minimum(row, MAX_WAYPOINTS - 1), k] = x
        buffers.control[slot, PATH_LENGTH] = length.value
        with K.when(length.value > MAX_WAYPOINTS):
            buffers.control[slot, STATUS] = FULL
