"""RRT-Connect (Kuffner and LaValle 2000), traced: the whole search, for one group or several on shared trees.

It stops when its budget of work is spent, and a later launch goes on from there.
"""

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.checker import CollisionCheck
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.results import NO_COLLISION, PerStateResult
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.sampling.buffers import (
    BAD_ENDS,
    BEYOND_LIMITS,
    BUDGET,
    ENDS,
    FRESH,
    FURTHEST,
    LIMIT_TOLERANCE,
    SEARCHING,
    SEED,
    STATUS,
    TURNS_APART,
    Space,
)
from abreast.plan.sampling.steering import Manner, steer
from abreast.plan.sampling.trees import Forest

_MEETING_STEP = 4.0  # in joint space
_MORE_SLIDES = 2  # in the same direction, after one that was free
_LARGER_TREES_TURN = 64  # one in so many. The smaller tree is the one that is hemmed in.
_FULL_TURN = 6.3
_LEAST_DETOUR = 6.0  # metres


class Search:
    def __init__(
        self, joints: JointSet, tables: CollisionTables, space: Space, resolution: Scalar, slot: Scalar
    ) -> None:
        self._joints, self._tables, self._space, self._slot = joints, tables, space, slot
        self._member = K.group() - slot  # of the groups that share this search
        self._edges = MotionValidator(joints, tables, resolution, K.Var(0, uniform=True))
        self._forest = Forest(space, slot, self._edges)
        self._limits = [placed.joint.limits for placed in joints.joints]

    def run(self) -> None:
        """A fresh search must be begun by one group alone."""
        fresh = self._space.control.atomic_load((self._slot, STATUS)) == FRESH
        with K.when(fresh):
            self._check_ends()
            self._plant()
        self._grow(fresh)

    def _end(self, number: Scalar) -> list[Scalar]:
        return [self._space.ends[self._slot, number, k] for k in range(self._joints.size)]

    def _check_ends(self) -> None:
        space, slot, count = self._space, self._slot, self._space.control[self._slot, ENDS]
        for first in K.loop(0, count, K.lanes()):
            end, wanted = K.minimum(first + K.lane(), count - 1), first + K.lane() < count
            q, inside = self._end(end), True
            for x, (low, high) in zip(q, self._limits, strict=True):
                inside = (
                    inside & (x >= max(low, -FURTHEST) - LIMIT_TOLERANCE) & (x <= min(high, FURTHEST) + LIMIT_TOLERANCE)
                )
            verdict = PerStateResult(inside & wanted)
            CollisionCheck(
                self._joints, self._tables, [K.where(inside, x, 0.0) for x in q], verdict, work=self._edges.work
            )
            with K.when(wanted):
                part, other = verdict.colliding_pair.value
                space.faults[slot, end, 0], space.faults[slot, end, 1] = K.where(inside, part, BEYOND_LIMITS), other
        K.fence()

    def _plant(self) -> None:
        space, slot, forest = self._space, self._slot, self._forest
        forest.clear()
        space.control[slot, STATUS] = SEARCHING
        for member in K.loop(0, space.turns.shape[1], TURNS_APART):
            space.turns[slot, member] = 0
        for end in K.loop(space.control[slot, ENDS]):
            with K.when(space.faults[slot, end, 0] == NO_COLLISION):
                forest.add(K.minimum(end, 1), self._end(end), -1 - end)
        with K.when((forest.size(0) == 0) | (forest.size(1) == 0)):
            space.control[slot, STATUS] = BAD_ENDS

    def _draw(self, turn: Scalar) -> tuple[list[Scalar], Manner]:
        """A sample, and a manner of stepping toward it.

        An endless hinge ranges a turn either way from the start, and an endless slide around the start and a goal.
        """
        count, sample = self._joints.size + len(Manner._fields), []
        random = K.Random(self._space.control[self._slot, SEED], self._member * K.lanes() + K.lane(), turn)
        vectors = random.uniforms(-(-count // K.lanes()))
        shares = [K.from_lane(vectors[k // K.lanes()], k) for k in range(count)]
        way = [
            b - a
            for a, b, own in zip(self._end(0), self._end(1), self._joints.joints, strict=True)
            if own.joint.kind == "slide"
        ]
        room = K.sqrt(sum(x * x for x in way) + _LEAST_DETOUR**2)
        for placed, share, start, goal in zip(self._joints.joints, shares, self._end(0), self._end(1), strict=False):
            low, high = placed.joint.limits
            if high - low > FURTHEST and placed.joint.kind == "hinge":
                low, high = start - _FULL_TURN, start + _FULL_TURN
            elif high - low > FURTHEST:
                low, high = K.minimum(start, goal) - room, K.maximum(start, goal) + room
            sample.append(low + (high - low) * share)
        return sample, Manner(*shares[self._joints.size :])

    def _grow(self, fresh: Scalar) -> None:
        """Each pass tries one step from `source` toward `target`. A tree explores; after a free step it heads for
        `mate`, the other tree's nearest node, until it is there or blocked. A fresh search first tries a leap."""
        space, slot, forest = self._space, self._slot, self._forest
        turn, leap = K.Var(space.turns[slot, TURNS_APART * self._member], uniform=True), K.Var(fresh, uniform=True)
        tree, source, mate = (K.Var(first, uniform=True) for first in (0, K.where(fresh, 0, -1), -1))
        target, manner = K.Var(self._end(0), uniform=True), K.Var(Manner(*[0.0] * 6), uniform=True)
        slides_left, slid_to = K.Var(0, uniform=True), K.Var(0, uniform=True)

        def going() -> Scalar:
            may_stop = (
                (self._edges.work.value >= space.control[slot, BUDGET]) & (source.value < 0) & (slides_left.value == 0)
            )
            return (space.control.atomic_load((slot, STATUS)) == SEARCHING) & ~may_stop

        for _ in K.while_any(going):
            exploring = source.value < 0
            slides_on = exploring & (slides_left.value > 0)
            with K.when(exploring):
                turn.value += 1
                target.value, drawn = self._draw(turn.value)
                source.value = slid_to.value
                with K.when(~slides_on):
                    smaller = (forest.size(0) >= forest.size(1)).astype(K.int32)
                    tree.value, manner.value = (
                        K.where(turn.value % _LARGER_TREES_TURN == 0, 1 - smaller, smaller),
                        drawn,
                    )
            with K.when((mate.value < 0) & ~slides_on):
                near = forest.nearest(K.where(exploring, tree.value, 1 - tree.value), target.value)
                source.value = K.where(exploring, near, source.value)
                with K.when(~exploring):
                    mate.value, target.value = near, forest.configuration(near)
            start = forest.configuration(source.value)
            change = K.Var([b - a for a, b in zip(start, target.value, strict=True)], uniform=True)
            with K.when(exploring):
                change.value = steer(self._joints, self._tables, start, change.value, manner.value)
            distance, longest = (
                K.sqrt(dot(change.value, change.value)),
                K.where(exploring, manner.value.longest, _MEETING_STEP),
            )
            whole = leap.value | (distance <= longest)
            share, meets = K.where(whole, 1.0, longest / distance), whole & ~exploring
            steps = zip(start, change.value, self._limits, target.value, strict=True)
            end = [K.where(meets, there, K.clip(x + share * step, *limits)) for x, step, limits, there in steps]
            free, leap.value = self._edges.looks_free(start, end) & K.isfinite(distance), False
            with K.when(exploring):
                slides_left.value = K.where(
                    free & manner.value.slides, K.where(slides_on, slides_left.value - 1, _MORE_SLIDES), 0
                )
            with K.when(free & meets):
                forest.join(source.value, mate.value)
            with K.when(free & ~meets):
                source.value = forest.add(tree.value, end, source.value)
                with K.when(exploring):
                    target.value, slid_to.value = end, source.value
            with K.when(~free | meets):
                source.value, mate.value = -1, -1
        space.turns[slot, TURNS_APART * self._member] = turn.value
