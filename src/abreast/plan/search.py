"""RRT-Connect (Kuffner and LaValle 2000), traced: the whole search, for one group or several on shared trees.

A search has a slot in every array. It stops when its budget of work is spent, and a later launch goes on from there.
"""

import os
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.joint_set import JointSet
from abreast.plan.checker import Check
from abreast.plan.edges import Edges
from abreast.plan.neighbours import Neighbours
from abreast.plan.tables import Tables
from abreast.plan.verdict import NOTHING, EachState

# The columns of `control`. Those that every thread writes have a cache line of their own.
STATUS, ENDS, SEED, BUDGET, LENGTH, GOAL, NODES, SIZES, CONTROL_WIDTH = 0, 1, 2, 3, 4, 5, 16, 17, 32
FRESH, SEARCHING, SOLVED, BAD_ENDS, FULL = range(5)
BEYOND_LIMITS = -2  # as a culprit
LIMIT_TOLERANCE = 1e-4
MAX_WAYPOINTS = 1024

P = lambda name, default: float(os.environ.get(name, default))


class Space(NamedTuple):
    """The arrays of a number of searches."""

    control: Any  # (slots, CONTROL_WIDTH)
    ends: Any  # (slots, most ends, joints): the start, then the goals
    faults: Any  # (slots, most ends, 2): each end's culprit
    path: Any  # (slots, MAX_WAYPOINTS, joints)
    nodes: Any  # (slots, most nodes, joints + 1): a configuration, and the length of the next step from it
    parents: Any  # (slots, most nodes): a root has −1 − the number of its end
    neighbours: Neighbours  # two sets to a slot
    turns: Any  # (slots, 16 × groups): how many samples each group has drawn


class Search:
    def __init__(self, joints: JointSet, tables: Tables, space: Space, resolution: Scalar | None, slot: Scalar) -> None:
        self._joints, self._tables, self._space = joints, tables, space
        self._slot = slot
        self._work = K.Var(0, uniform=True)
        self._edges = Edges(joints, tables, resolution, self._work)
        self._axes = range(joints.size)

    def run(self) -> None:
        """A fresh search must be begun by one group alone."""
        fresh = self._space.control.atomic_load((self._slot, STATUS)) == FRESH
        with K.when(fresh):
            self._begin()
        self._grow(fresh)

    def _begin(self) -> None:
        """Check the ends, and make roots of those that are sound."""
        space, slot, count = self._space, self._slot, self._space.control[self._slot, ENDS]
        for first in K.loop(0, count, K.lanes()):
            end = K.minimum(first + K.lane(), count - 1)
            q, inside = [space.ends[slot, end, k] for k in self._axes], True
            for x, placed in zip(q, self._joints.joints, strict=True):
                low, high = K.clip(placed.joint.limits[0], -1e4), K.clip(placed.joint.limits[1], high=1e4)
                inside = inside & (x >= low - LIMIT_TOLERANCE) & (x <= high + LIMIT_TOLERANCE)
            verdict = EachState(inside & (first + K.lane() < count))
            Check(self._joints, self._tables, [K.where(inside, x, 0.0) for x in q], verdict, work=self._work)
            with K.when(first + K.lane() < count):
                part, other = verdict.culprit.value
                space.faults[slot, end, 0], space.faults[slot, end, 1] = K.where(inside, part, BEYOND_LIMITS), other
        for tree in K.loop(2):
            space.neighbours.clear(2 * slot + tree)
            space.control[slot, SIZES + tree] = 0
        space.control[slot, NODES], space.control[slot, STATUS] = 0, SEARCHING
        for group in K.loop(space.turns.shape[1] // 16):
            space.turns[slot, 16 * group] = 0
        for end in K.loop(count):
            with K.when(space.faults[slot, end, 0] == NOTHING):
                self._add(K.minimum(end, 1), [space.ends[slot, end, k] for k in self._axes], -1 - end, P("FIRST", 1.0))
        with K.when(
            (space.control.atomic_load((slot, SIZES)) == 0) | (space.control.atomic_load((slot, SIZES + 1)) == 0)
        ):
            space.control[slot, STATUS] = BAD_ENDS

    def _add(self, tree: Scalar, q: list[Scalar], parent: Scalar, step: Scalar) -> Scalar:
        space, slot = self._space, self._slot
        node, fits = space.control.atomic_add((slot, NODES), 1), K.Var(False, uniform=True)
        with K.when(node < space.nodes.shape[1]):
            for k, x in enumerate([*q, step]):
                space.nodes[slot, node, k] = x
            space.parents[slot, node] = parent
            fits.value = space.neighbours.add(2 * slot + tree, q, node)
            space.control.atomic_add((slot, SIZES + tree), 1)
        with K.when(~fits.value):
            space.control.atomic_compare_exchange((slot, STATUS), SEARCHING, FULL)
        return node

    def _configuration(self, node: Scalar) -> list[Scalar]:
        return [self._space.nodes.atomic_load((self._slot, node, k)) for k in self._axes]

    def _sample(self, random: K.Random) -> list[Scalar]:
        """A hinge without limits ranges a full turn either way from the start."""
        draws = random.uniforms(-(-len(self._axes) // K.lanes()))
        sample = []
        for k, placed in enumerate(self._joints.joints):
            low, high = placed.joint.limits
            share = K.from_lane(draws[k // K.lanes()], k)
            endless = high - low > 1e4
            sample.append(
                self._space.ends[self._slot, 0, k] + (2 * share - 1) * 6.3 if endless else low + (high - low) * share
            )
        return sample

    def _grow(self, fresh: Scalar) -> None:
        space, slot, control = self._space, self._slot, self._space.control
        member = K.group() - slot
        turn = K.Var(space.turns[slot, 16 * member], uniform=True)
        # A step goes from `source` toward `target`. While the trees try to meet, `mate` is the other one's node there.
        tree, source, mate = (K.Var(first, uniform=True) for first in (0, K.where(fresh, 0, -1), -1))
        target, leap = K.Var([space.ends[slot, 0, k] for k in self._axes], uniform=True), K.Var(fresh, uniform=True)
        sizes = lambda: [control.atomic_load((slot, SIZES + k)) for k in (0, 1)]

        def going() -> Scalar:
            searching = control.atomic_load((slot, STATUS)) == SEARCHING
            return searching & ((self._work.value < control[slot, BUDGET]) | (source.value >= 0))

        for _ in K.while_any(going):
            exploring = source.value < 0
            with K.when(exploring):
                turn.value += 1
                random = K.Random(control[slot, SEED], member * K.lanes() + K.lane(), turn.value)
                a, b = sizes()
                tree.value = K.where(turn.value % int(P("ALT", 8)) == 0, a < b, a >= b).astype(K.int32)
                target.value = self._sample(random)
            with K.when(mate.value < 0):
                near, _ = space.neighbours.nearest(
                    2 * slot + K.where(exploring, tree.value, 1 - tree.value), target.value
                )
                with K.when(exploring):
                    source.value = near
                with K.when(~exploring):
                    mate.value, target.value = near, self._configuration(near)
            start, step = (
                self._configuration(source.value),
                space.nodes.atomic_load((slot, source.value, len(self._axes))),
            )
            change = [b - a for a, b in zip(start, target.value, strict=True)]
            distance = K.sqrt(dot(change, change))
            length = K.where(exploring, step, P("CONNECT", 1.0))
            arrives = leap.value | (distance <= length)
            end = [
                K.where(arrives, b, a + x * (length / distance))
                for a, b, x in zip(start, target.value, change, strict=True)
            ]
            free = self._edges.is_free(start, end)
            leap.value = False
            with K.when(free & arrives & ~exploring):
                self._finish(
                    K.where(tree.value == 0, source.value, mate.value),
                    K.where(tree.value == 0, mate.value, source.value),
                )
            with K.when(free & (exploring | ~arrives)):
                source.value = self._add(
                    tree.value, end, source.value, K.clip(step * P("GROW", 1.0), high=P("RANGE", 1.0))
                )
                with K.when(exploring):
                    target.value = end
            with K.when(~free):
                with K.when(exploring):
                    space.nodes[slot, source.value, len(self._axes)] = K.clip(step * P("SHRINK", 1.0), P("LEAST", 0.05))
                source.value, mate.value = -1, -1
        space.turns[slot, 16 * member] = turn.value

    def _finish(self, from_start: Scalar, from_goal: Scalar) -> None:
        """The first group to join the trees writes the path."""
        space, slot = self._space, self._slot

        def branch(first: Scalar) -> Any:
            node = K.Var(first, uniform=True)
            for depth in K.while_any(lambda: node.value >= 0):
                yield depth, node.value
                node.value = space.parents.atomic_load((slot, node.value))
            space.control[slot, GOAL] = -1 - node.value

        with K.when(space.control.atomic_compare_exchange((slot, STATUS), SEARCHING, SOLVED) == SEARCHING):
            count, length = K.Var(0, uniform=True), K.Var(0, uniform=True)
            for depth, _ in branch(from_start):
                count.value = depth + 1
            for side in K.loop(2):
                for depth, node in branch(K.where(side == 0, from_start, from_goal)):
                    place = K.where(side == 0, count.value - 1 - depth, count.value + depth)
                    length.value = place + 1
                    for k, x in enumerate(self._configuration(node)):
                        space.path[slot, K.minimum(place, MAX_WAYPOINTS - 1), k] = x
            space.control[slot, LENGTH] = length.value
            with K.when(length.value > MAX_WAYPOINTS):
                space.control[slot, STATUS] = FULL
