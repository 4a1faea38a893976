"""Whether a motion in joint space is free, with the lanes spread along it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.joint_set import JointSet
from abreast.plan.collision.checker import Check, Segment
from abreast.plan.collision.results import CheckResult
from abreast.plan.collision.tables import Tables

_STRETCHES, _CROWD = 1024, 128  # waiting at a time; and so many that the shortest go first, which bounds their number
_SHORTEST = 1e-6  # of a stretch, in joint space
# For one motion: some milliseconds if it grazes something, and otherwise some seconds.
_MOST_WORK_GRAZING, _MOST_WORK = 100_000, 30_000_000


class MotionValidator(NamedTuple):
    joints: JointSet
    tables: Tables
    resolution: Scalar  # None certifies every state of a motion.
    work: K.Var[Any]

    def looks_free(self, start: Sequence[Scalar], end: Sequence[Scalar]) -> Scalar:
        """By one pass of states spread over the motion, which finds most collisions. `start` must be free."""
        verdict, t = CheckResult(), (K.lane() + 1) * (1.0 / K.lanes())
        q = [a + t * (b - a) for a, b in zip(start, end, strict=True)]
        Check(self.joints, self.tables, q, verdict, work=self.work, whole=False)
        return verdict.going.value

    def is_free(self, start: Sequence[Scalar], end: Sequence[Scalar]) -> Scalar:
        """Of a motion that looks free."""
        change = [b - a for a, b in zip(start, end, strict=True)]
        length = K.sqrt(dot(change, change))
        if self.resolution is not None:
            return self._sampled(start, change, length)

        def along(t: Scalar, half: Scalar) -> tuple[list[Scalar], Segment]:
            return [a + t * rate for a, rate in zip(start, change, strict=True)], Segment(
                change, half, [0.0] * len(start)
            )

        return self._certified(along, length)

    def cubic_is_free(self, polynomials: Sequence[Sequence[Scalar]]) -> Scalar:
        """Certifies a + b t + c t² + d t³ for each joint, from t = 0 to 1."""

        def along(t: Scalar, half: Scalar) -> tuple[list[Scalar], Segment]:
            rates = [b + t * (2.0 * c + 3.0 * d * t) for _, b, c, d in polynomials]
            swerves = [abs(2.0 * c + 6.0 * d * t) + abs(6.0 * d) * half for _, _, c, d in polynomials]
            return [a + t * (b + t * (c + t * d)) for a, b, c, d in polynomials], Segment(rates, half, swerves)

        return self._certified(along, sum(abs(x) for own in polynomials for x in own[1:]))

    def _sampled(self, start: Sequence[Scalar], change: list[Scalar], length: Scalar) -> Scalar:
        """The states between those that were looked at. Neighbouring states come near few things, so go together."""
        between = -K.floor(-length / (self.resolution * K.lanes())) - 1.0
        verdict, spacing, per_gap = CheckResult(), 1.0 / ((between + 1.0) * K.lanes()), 1.0 / between
        for number in verdict.loop(0, between.astype(K.int32)):
            k = (number * K.lanes() + K.lane()).astype(K.float32)
            t = (k + K.floor((k + 0.5) * per_gap) + 1.0) * spacing
            q = [a + t * rate for a, rate in zip(start, change, strict=True)]
            Check(self.joints, self.tables, q, verdict, work=self.work, whole=False)
        return verdict.going.value

    def _certified(self, along: Callable[[Scalar, Scalar], tuple[list[Scalar], Segment]], length: Scalar) -> Scalar:
        """Each lane clears a stretch, or has it cut up for a later pass. Giving up counts as a collision."""
        lanes, lane = K.lanes(), K.lane()
        middles, halves = (K.Scratch(_STRETCHES, uniform=True) for _ in range(2))  # a ring, the longest first
        head, tail, free = K.Var(0, uniform=True), K.Var(lanes, uniform=True), K.Var(True, uniform=True)
        for k in range(lanes):
            middles[k], halves[k] = (k + 0.5) / lanes, 0.5 / lanes
        work_before, grazed = self.work.value, K.Var(False, uniform=True)
        for _ in K.while_any(lambda: free.value & (head.value < tail.value)):
            taken = K.minimum(tail.value - head.value, lanes)
            crowded = tail.value - head.value > _CROWD
            place = (K.where(crowded, tail.value - taken, head.value) + K.minimum(lane, taken - 1)) % _STRETCHES
            t, half, verdict = middles[place], halves[place], CheckResult(lane < taken)
            head.value += K.where(crowded, 0, taken)
            tail.value -= K.where(crowded, taken, 0)
            q, stretch = along(t, half)
            check = Check(self.joints, self.tables, q, verdict, work=self.work, whole=False, stretch=stretch)
            unsure = check.unsure.value
            count, waiting = K.count_lanes(unsure), tail.value - head.value
            pieces = K.maximum((lanes - waiting) // K.maximum(count, 1), 3)  # enough to fill the lanes
            hopeless = K.any_lane(unsure & (half * length < _SHORTEST)) | (waiting + count * pieces > _STRETCHES)
            grazed.value |= K.any_lane(verdict.grazing.value)
            in_time = self.work.value - work_before < K.where(grazed.value, _MOST_WORK_GRAZING, _MOST_WORK)
            free.value = verdict.going.value & ~hopeless & in_time
            for source in K.each_lane(unsure & free.value):
                old = K.from_lane(half, source)
                low, new = K.from_lane(t, source) - old, old / pieces
                for k in K.loop(pieces):
                    middles[(tail.value + k) % _STRETCHES], halves[(tail.value + k) % _STRETCHES] = (
                        low + (2 * k + 1) * new,
                        new,
                    )
                tail.value += pieces
        return free.value
