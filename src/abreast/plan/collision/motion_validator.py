"""Decides whether a motion in joint space is free of collisions, with the lanes spread along the motion."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.checker import CollisionCheck
from abreast.plan.collision.motion_bounds import MotionSegment
from abreast.plan.collision.results import CheckResult
from abreast.plan.collision.tables import CollisionTables

_MAX_SEGMENTS = 1024  # the most segments that can wait at one time
_CROWDED = 128  # With more waiting, the shortest go first, which bounds their number.
_SHORTEST_SEGMENT = 1e-6  # the least half length of a segment, in joint space
# The work for one motion is limited to some milliseconds if it grazes something, and otherwise to some seconds.
_MAX_WORK_GRAZING = 100_000
_MAX_WORK = 30_000_000


class MotionValidator(NamedTuple):
    """Checks motions in a kernel. All lanes work on one motion, and the answers are uniform."""

    joints: JointSet
    tables: CollisionTables
    resolution: Scalar | None  # the greatest step between checked states. None certifies every state of a motion.
    work: K.Var[Integer]  # counts the work of all checks

    def looks_free(self, start: Sequence[Scalar], end: Sequence[Scalar], wary: Condition = False) -> Condition:
        """Checks one state in each lane, spread over a straight motion, which finds most collisions.

        `start` must be free. A `wary` check also rejects some motions in which two links almost touch.
        """
        result = CheckResult()
        t = (K.lane() + 1) * (1.0 / K.lanes())
        q = [a + t * (b - a) for a, b in zip(start, end, strict=True)]
        CollisionCheck(self.joints, self.tables, q, result, work=self.work, whole=False, wary=wary)
        return result.searching.value

    def is_free(self, start: Sequence[Scalar], end: Sequence[Scalar]) -> Condition:
        """Finishes the check of a straight motion that `looks_free` has passed."""
        change = [b - a for a, b in zip(start, end, strict=True)]
        length = K.sqrt(dot(change, change))
        if self.resolution is not None:
            return self._sampled(start, change, length)

        def along(t: Scalar, half: Scalar) -> tuple[list[Scalar], MotionSegment]:
            q = [a + t * rate for a, rate in zip(start, change, strict=True)]
            return q, MotionSegment(change, half, [0.0] * len(start))

        return self._certified(along, length)

    def cubic_is_free(self, polynomials: Sequence[Sequence[Scalar]]) -> Condition:
        """Certifies a + b t + c t² + d t³ for each joint, from t = 0 to 1."""
        length = sum(K.absolute(x) for coefficients in polynomials for x in coefficients[1:])
        return self._certified(lambda t, half: _on_cubic(polynomials, t, half), length)

    def cubics_are_free(self, cubic: Callable[[Integer], Sequence[Sequence[Scalar]]]) -> Condition:
        """Certifies a run of short cubics, one in each lane. `cubic(k)` loads the coefficients of the k-th."""
        lanes = K.lanes()

        def along(t: Scalar, half: Scalar) -> tuple[list[Scalar], MotionSegment]:
            # The first segments are the cubics themselves, so no later one spans two of them.
            piece = K.minimum(K.floor(t * lanes), lanes - 1.0)
            return _on_cubic(cubic(K.astype(piece, K.int32)), t * lanes - piece, half * lanes)

        length = sum(K.absolute(x) for coefficients in cubic(K.lane()) for x in coefficients[1:])
        return self._certified(along, lanes * K.lane_max(length))

    def _sampled(self, start: Sequence[Scalar], change: list[Scalar], length: Scalar) -> Condition:
        """Checks the states between those that `looks_free` checked.

        Neighbouring states share a pass, because they are near the same obstacles.
        """
        assert self.resolution is not None
        states_per_gap = -K.floor(-length / (self.resolution * K.lanes())) - 1.0
        result = CheckResult()
        spacing = 1.0 / ((states_per_gap + 1.0) * K.lanes())
        per_gap = 1.0 / states_per_gap
        for number in result.loop(0, K.astype(states_per_gap, K.int32)):
            k = K.astype(number * K.lanes() + K.lane(), K.float32)
            t = (k + K.floor((k + 0.5) * per_gap) + 1.0) * spacing
            q = [a + t * rate for a, rate in zip(start, change, strict=True)]
            CollisionCheck(self.joints, self.tables, q, result, work=self.work, whole=False)
        return result.searching.value

    def _certified(
        self, along: Callable[[Scalar, Scalar], tuple[list[Scalar], MotionSegment]], length: Scalar
    ) -> Condition:
        """Certifies a motion from t = 0 to 1. `along(t, half)` gives the state and the segment around t.

        Each lane clears one segment, or has it subdivided for a later pass. Giving up counts as a collision.
        """
        lanes = K.lanes()
        lane = K.lane()
        middles, halves = (K.Scratch(_MAX_SEGMENTS, uniform=True) for _ in range(2))  # a ring buffer, longest first
        head = K.Var(0, uniform=True)
        tail = K.Var(lanes, uniform=True)
        free = K.Var(True, uniform=True)
        for k in range(lanes):
            middles[k] = (k + 0.5) / lanes
            halves[k] = 0.5 / lanes
        work_before = self.work.value
        grazed = K.Var(False, uniform=True)
        for _ in K.while_any(lambda: free.value & (head.value < tail.value)):
            taken = K.minimum(tail.value - head.value, lanes)
            crowded = tail.value - head.value > _CROWDED
            slot = (K.where(crowded, tail.value - taken, head.value) + K.minimum(lane, taken - 1)) % _MAX_SEGMENTS
            t = middles[slot]
            half = halves[slot]
            result = CheckResult(lane < taken)
            head.value += K.where(crowded, 0, taken)
            tail.value -= K.where(crowded, taken, 0)
            q, segment = along(t, half)
            check = CollisionCheck(self.joints, self.tables, q, result, work=self.work, whole=False, segment=segment)
            unresolved = check.unresolved.value
            count = K.count_lanes(unresolved)
            waiting = tail.value - head.value
            pieces = K.maximum((lanes - waiting) // K.maximum(count, 1), 3)  # enough to fill the lanes
            too_short = K.any_lane(unresolved & (half * length < _SHORTEST_SEGMENT))
            must_give_up = too_short | (waiting + count * pieces > _MAX_SEGMENTS)
            grazed.value |= K.any_lane(result.grazing.value)
            in_time = self.work.value - work_before < K.where(grazed.value, _MAX_WORK_GRAZING, _MAX_WORK)
            free.value = result.searching.value & ~must_give_up & in_time
            for source in K.each_lane(unresolved & free.value):
                old_half = K.from_lane(half, source)
                low = K.from_lane(t, source) - old_half
                new_half = old_half / pieces
                for piece in K.loop(pieces):
                    middle = low + (2 * piece + 1) * new_half
                    middles[(tail.value + piece) % _MAX_SEGMENTS] = middle
                    halves[(tail.value + piece) % _MAX_SEGMENTS] = new_half
                tail.value += pieces
        return free.value


def _on_cubic(polynomials: Sequence[Sequence[Scalar]], t: Scalar, half: Scalar) -> tuple[list[Scalar], MotionSegment]:
    """Returns the state of a + b t + c t² + d t³ for each joint, and the segment around it."""
    rates = [b + t * (2.0 * c + 3.0 * d * t) for _, b, c, d in polynomials]
    accelerations = [K.absolute(2.0 * c + 6.0 * d * t) + K.absolute(6.0 * d) * half for _, _, c, d in polynomials]
    q = [a + t * (b + t * (c + t * d)) for a, b, c, d in polynomials]
    return q, MotionSegment(rates, half, accelerations)
