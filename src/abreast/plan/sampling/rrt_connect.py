"""The kernel of RRT-Connect (Kuffner and LaValle 2000), for one group or for several that share the trees.

A launch stops when its budget of work is spent, and a later launch goes on from there.
"""

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.checker import CollisionCheck
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.results import NO_COLLISION, PerStateResult
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.sampling.buffers import (
    BEYOND_LIMITS,
    BUDGET,
    COUNTER_STRIDE,
    END_COUNT,
    FRESH,
    INVALID_ENDS,
    LIMIT_TOLERANCE,
    MAX_JOINT_VALUE,
    SEARCHING,
    SEED,
    STATUS,
    SearchBuffers,
)
from abreast.plan.sampling.steering import SteeringDraws, steer
from abreast.plan.sampling.trees import TreePair

_CONNECT_STEP = 4.0  # the longest step toward the other tree, in joint space
_REPEATED_SLIDES = 2  # how many more slides in the same direction follow one that was free
# The smaller tree is the one that is hemmed in, so the larger one is extended only once in this many samples.
_LARGER_TREE_PERIOD = 64
_WARY_SAMPLES = 2000  # A longer search may need the motions that a wary check rejects.
_FULL_TURN = 6.3
_LEAST_DETOUR = 6.0  # how many metres beyond the ends a slide without limits is sampled, at least
_NO_NODE = -1


class RrtConnect:
    """Traces one group's part in the search of one slot."""

    def __init__(
        self,
        joints: JointSet,
        tables: CollisionTables,
        buffers: SearchBuffers,
        resolution: Scalar | None,
        slot: Integer,
    ) -> None:
        self._joints = joints
        self._tables = tables
        self._buffers = buffers
        self._slot = slot
        self._rank = K.group() - slot  # among the groups that share this search
        self._validator = MotionValidator(joints, tables, resolution, K.Var(0, uniform=True))
        self._trees = TreePair(buffers, slot, self._validator)
        self._limits = [placed.joint.limits for placed in joints.joints]

    def run(self) -> None:
        """Begins or continues the search. A fresh search must be launched with one group alone."""
        fresh = self._buffers.control.atomic_load((self._slot, STATUS)) == FRESH
        with K.when(fresh):
            self._check_ends()
            self._add_roots()
        self._grow(fresh)

    def _end(self, row: Integer) -> list[Scalar]:
        return [self._buffers.ends[self._slot, row, k] for k in range(self._joints.size)]

    def _check_ends(self) -> None:
        """Writes the fault of the start and of each goal, with one of them in each lane."""
        buffers = self._buffers
        slot = self._slot
        count = buffers.control[slot, END_COUNT]
        for first in K.loop(0, count, K.lanes()):
            row = K.minimum(first + K.lane(), count - 1)
            in_use = first + K.lane() < count
            q = self._end(row)
            in_range: Condition = True
            for x, (low, high) in zip(q, self._limits, strict=True):
                in_range &= x >= max(low, -MAX_JOINT_VALUE) - LIMIT_TOLERANCE
                in_range &= x <= min(high, MAX_JOINT_VALUE) + LIMIT_TOLERANCE
            result = PerStateResult(in_range & in_use)
            finite_q = [K.where(in_range, x, 0.0) for x in q]
            CollisionCheck(self._joints, self._tables, finite_q, result, work=self._validator.work)
            with K.when(in_use):
                part, other = result.colliding_pair.value
                buffers.faults[slot, row, 0] = K.where(in_range, part, BEYOND_LIMITS)
                buffers.faults[slot, row, 1] = other
        K.fence()

    def _add_roots(self) -> None:
        """Makes the start the root of tree 0, and every valid goal a root of tree 1."""
        buffers = self._buffers
        slot = self._slot
        trees = self._trees
        trees.clear()
        buffers.control[slot, STATUS] = SEARCHING
        for counter in K.loop(0, buffers.sample_counts.shape[1], COUNTER_STRIDE):
            buffers.sample_counts[slot, counter] = 0
        for row in K.loop(buffers.control[slot, END_COUNT]):
            with K.when(buffers.faults[slot, row, 0] == NO_COLLISION):
                trees.add(K.minimum(row, 1), self._end(row), -1 - row)
        with K.when((trees.size(0) == 0) | (trees.size(1) == 0)):
            buffers.control[slot, STATUS] = INVALID_ENDS

    def _sample(self, number: Integer) -> tuple[list[Scalar], SteeringDraws]:
        """Returns a random configuration, and the draws that decide how to step toward it.

        A continuous joint is sampled within a turn of the start, and an unlimited slide around the start and a goal.
        """
        joints = self._joints
        count = joints.size + len(SteeringDraws._fields)
        random = K.Random(self._buffers.control[self._slot, SEED], self._rank * K.lanes() + K.lane(), number)
        # Each lane draws another of the numbers, which all lanes then share.
        vectors = random.uniforms(-(-count // K.lanes()))
        shares = [K.from_lane(vectors[k // K.lanes()], k) for k in range(count)]
        slide_travel = [
            goal - start
            for start, goal, placed in zip(self._end(0), self._end(1), joints.joints, strict=True)
            if placed.joint.kind == "slide"
        ]
        detour = K.sqrt(sum(x * x for x in slide_travel) + _LEAST_DETOUR**2)
        sample: list[Scalar] = []
        for placed, share, start, goal in zip(joints.joints, shares, self._end(0), self._end(1), strict=False):
            limits = placed.joint.limits
            low: Scalar = limits[0]
            high: Scalar = limits[1]
            if limits[1] - limits[0] > MAX_JOINT_VALUE:
                if placed.joint.kind == "hinge":
                    low, high = start - _FULL_TURN, start + _FULL_TURN
                else:
                    low, high = K.minimum(start, goal) - detour, K.maximum(start, goal) + detour
            sample.append(low + (high - low) * share)
        return sample, SteeringDraws(*shares[joints.size :])

    def _grow(self, fresh: Condition) -> None:
        """Runs the paper's EXTEND and CONNECT as one loop, since each motion check is a copy of the collision code.

        Each pass tries one step from the node `source` toward `target`. With no source, a tree extends toward a new
        sample. After a free step it connects: it heads for `other_node`, the nearest node of the other tree, until it
        arrives or is blocked. A fresh search first tries the direct motion from the start to the nearest goal.
        """
        buffers = self._buffers
        slot = self._slot
        trees = self._trees
        sample_count = K.Var(buffers.sample_counts[slot, COUNTER_STRIDE * self._rank], uniform=True)
        direct = K.Var(fresh, uniform=True)
        first_source = K.where(fresh, 0, _NO_NODE)
        tree = K.Var(0, uniform=True)
        source = K.Var(first_source, uniform=True)
        other_node = K.Var(_NO_NODE, uniform=True)
        target = K.Var(self._end(0), uniform=True)
        draws = K.Var(SteeringDraws(*[0.0] * 6), uniform=True)
        slides_left = K.Var(0, uniform=True)
        last_extended = K.Var(0, uniform=True)

        def searching() -> Condition:
            out_of_work = self._validator.work.value >= buffers.control[slot, BUDGET]
            may_pause = out_of_work & (source.value < 0) & (slides_left.value == 0)
            return (buffers.control.atomic_load((slot, STATUS)) == SEARCHING) & K.logical_not(may_pause)

        for _ in K.while_any(searching):
            # Choose the source and the target.
            extending = source.value < 0
            repeats_slide = extending & (slides_left.value > 0)
            with K.when(extending):
                sample_count.value += 1
                target.value, new_draws = self._sample(sample_count.value)
                source.value = last_extended.value
                with K.when(K.logical_not(repeats_slide)):
                    smaller = K.astype(trees.size(0) >= trees.size(1), K.int32)
                    tree.value = K.where(sample_count.value % _LARGER_TREE_PERIOD == 0, 1 - smaller, smaller)
                    draws.value = new_draws
            with K.when((other_node.value < 0) & K.logical_not(repeats_slide)):
                nearest = trees.nearest(K.where(extending, tree.value, 1 - tree.value), target.value)
                source.value = K.where(extending, nearest, source.value)
                with K.when(K.logical_not(extending)):
                    nearest_q = trees.configuration(nearest)
                    other_node.value = nearest
                    target.value = nearest_q

            # Take one step, and check it.
            start = trees.configuration(source.value)
            change = K.Var([b - a for a, b in zip(start, target.value, strict=True)], uniform=True)
            with K.when(extending):
                change.value = steer(self._joints, self._tables, start, change.value, draws.value)
            distance = K.sqrt(dot(change.value, change.value))
            longest = K.where(extending, draws.value.longest_step, _CONNECT_STEP)
            arrives = direct.value | (distance <= longest)
            share = K.where(arrives, 1.0, longest / distance)
            connects = arrives & K.logical_not(extending)
            end = [
                K.where(connects, x_target, K.clip(x + share * dx, *limits))
                for x, dx, limits, x_target in zip(start, change.value, self._limits, target.value, strict=True)
            ]
            wary = ~direct.value & (sample_count.value < _WARY_SAMPLES)
            free = self._validator.looks_free(start, end, wary) & K.isfinite(distance)
            direct.value = False

            # Record the outcome.
            with K.when(extending):
                slides_left.value = K.where(
                    free & draws.value.slides, K.where(repeats_slide, slides_left.value - 1, _REPEATED_SLIDES), 0
                )
            with K.when(free & connects):
                trees.connect(source.value, other_node.value)
            with K.when(free & K.logical_not(connects)):
                source.value = trees.add(tree.value, end, source.value)
                with K.when(extending):
                    new_node = source.value
                    target.value = end
                    last_extended.value = new_node
            with K.when(K.logical_not(free) | connects):
                source.value = _NO_NODE
                other_node.value = _NO_NODE
        buffers.sample_counts[slot, COUNTER_STRIDE * self._rank] = sample_count.value
