"""Making splines quick and clear, traced, with a seed in each lane.

The duration is no unknown: it is always the least that the limits allow. The control points descend on a smooth
stand-in for its logarithm, plus penalties. Steps are L-BFGS's, from a banded Gauss-Newton guess at the Hessian.
"""

from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import chosen
from abreast.kernel import Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.proximity import SphereApproximation
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.trajopt.bspline import FIXED, Basis
from abreast.plan.trajopt.cost_terms import Aims, Guides, Wishes, in_seconds
from abreast.plan.trajopt.lbfgs import Secants
from abreast.plan.trajopt.penalties import STEPS, Norm, Rates, System, Vectors

_LAST_FITS = 10


class Tuning(NamedTuple):
    iterations: Any = 24
    calm: Any = 0.01  # the weight on the squares of all ratios
    damping: Any = 0.05
    first_stride: Any = 0.3  # the most that a control point moves in a step, in radians
    last_stride: Any = 0.02
    reach: Any = 0.04  # in metres: what is further away is not foreseen
    first_firmness: Any = 30.0  # the weight on a squared depth
    last_firmness: Any = 300.0
    first_squarings: Any = 2.5
    last_squarings: Any = 5.5
    secants: Any = 2
    early_weight: Any = 1.0


class Job(NamedTuple):
    points: Any  # (seeds, points, joints): the seeds, and then the answers
    durations: Any  # (seeds,): likewise
    costs: Any  # (seeds,): the user's
    gaps: Any  # (seeds,): how far each keeps from obstacles
    limits: Any  # (8, joints): velocity, acceleration, jerk, torque, low, high; the start's velocity and acceleration


class Optimiser:
    def __init__(
        self,
        joints: JointSet,
        wishes: Wishes,
        tables: CollisionTables,
        covers: SphereApproximation,
        basis: Basis,
        guides: Guides,
        tuning: Tuning,
        job: Job,
    ) -> None:
        self._joints, self._wishes, self._tables, self._covers = joints, wishes, tables, covers
        self._guides, self._tuning, self._job = guides, tuning, job
        self._vectors = vectors = Vectors(basis, joints.size)
        self._x, self._step, self._duration = vectors.new(), vectors.new(), K.Var(job.durations[K.index()])
        self._system, self._secants = System(vectors.matrix(), vectors.new()), Secants(vectors)
        self._rates, self._moving = Rates(vectors, job.limits, tuning.early_weight), tuning.early_weight > 1
        self._damping = K.Var(tuning.damping)

    def run(self) -> None:
        job, vectors, seed, last = self._job, self._vectors, K.index(), self._tuning.iterations
        for point in K.loop(vectors.points):
            for j in K.loop(vectors.joints):
                self._x[vectors.base(point) + j] = job.points[seed, point, j]
        for iteration in K.loop(last + 1):
            for _ in K.loop(K.where(self._moving, K.where(iteration == last, _LAST_FITS, 2), 1)):
                self._fit_duration(iteration == last)
            with K.when(iteration < last):
                self._improve(iteration / (last - 1))
        job.durations[seed] = self._duration.value
        for point in K.loop(vectors.points):
            for j in K.loop(vectors.joints):
                job.points[seed, point, j] = self._x[vectors.base(point) + j]

    def _torque_limits(self) -> list[Scalar]:
        return [self._job.limits[3, j] for j in range(self._joints.size)]

    def _fit_duration(self, last: Scalar) -> None:
        vectors, x, old = self._vectors, self._x, self._duration.value
        speed, acceleration, jerk = self._rates.peaks(x, old, last | ~self._moving)
        squared = K.Var(acceleration)
        if (torques := self._wishes.torques) is not None:
            for sample in K.loop(vectors.basis.spans.shape[0]):
                state = in_seconds(vectors.at(x, sample, 3), old)
                for share in torques.shares(state, self._tables.held_values(self._joints), self._torque_limits()):
                    squared.value = K.maximum(squared.value, share)
        factor = K.clip(K.maximum(K.maximum(speed, K.sqrt(squared.value)), K.power(jerk, 1 / 3)), 1e-3)
        factor = K.where(
            self._moving, K.where(last, K.clip(factor * 1.002, 1.0, 1.03), K.clip(factor, 0.9, 1.05)), factor
        )
        new = self._duration.value = old * factor
        with K.when(self._moving):
            for point in K.loop(vectors.points):
                first, second = (vectors.basis.drifts[point, k - 1] * (new**k - old**k) for k in (1, 2))
                for j in K.loop(vectors.joints):
                    x[vectors.base(point) + j] += first * self._job.limits[6, j] + second * self._job.limits[7, j]

    def _improve(self, progress: Scalar) -> None:
        tuning, vectors, duration = self._tuning, self._vectors, self._duration.value

        def between(first: Scalar, last: Scalar) -> Scalar:
            return first * K.power(last / first, progress)

        aims = Aims(self._joints, self._wishes, self._tables, vectors)
        firmness, gap = between(tuning.first_firmness, tuning.last_firmness), self._job.gaps[K.index()]
        for sample in K.loop(vectors.basis.spans.shape[0]):
            state = vectors.at(self._x, sample, 3)
            aims.keep_clear(sample, state, self._covers, self._guides, tuning.reach, gap, firmness)
            aims.please(sample, state, duration)
            aims.spare_motors(sample, state, duration, self._torque_limits())
        norm = Norm(between(tuning.first_squarings, tuning.last_squarings).astype(K.int32))
        totals = self._rates.totals(self._x, duration, norm)
        totals[1] += sum(rows.total(norm) for rows in aims.ratios)
        norm = norm._replace(scale=1.0 / (totals[0] + 2.0 * totals[1] + 3.0 * totals[2] + 1e-9))
        self._job.costs[K.index()] = aims.cost.value
        self._assemble(aims, norm)
        self._secants.direction(self._system, self._step, tuning.secants, norm.squarings)
        self._search_line(aims, norm, sum(totals), between(tuning.first_stride, tuning.last_stride))

    def _assemble(self, aims: Aims, norm: Norm) -> None:
        vectors, system, x, limits = self._vectors, self._system, self._x, self._job.limits
        system.hessian.clear()
        for k in K.loop(vectors.base(vectors.points)):
            system.gradient[k] = 0.0
        self._rates.add_to(system, x, self._duration.value, norm, self._tuning.calm, self._damping.value)
        for rows in (*aims.penalties, *aims.ratios):
            rows.add_to(system, norm)
        for point in K.loop(FIXED, vectors.points - FIXED):
            for j in K.loop(vectors.joints):
                k = vectors.base(point) + j
                slope = system.gradient[k]
                stuck = ((x[k] <= limits[4, j]) & (slope > 0)) | ((x[k] >= limits[5, j]) & (slope < 0))
                system.hessian.add(k, 0, 0, K.where(stuck, 1e6, 1e-4))
        system.hessian.factor()

    def _search_line(self, aims: Aims, norm: Norm, total: Scalar, stride: Scalar) -> None:
        """Every length is tried in one pass: the limits exactly, and the rows by their slopes."""
        vectors, x, step, longest = self._vectors, self._x, self._step, K.Var(1e-9)
        for k in vectors.free():
            longest.value = K.maximum(longest.value, abs(step[k]))
        most = stride / longest.value
        lengths = [K.minimum(own * K.clip(most, None, 1.0), most) for own in STEPS]
        powers, squares = self._rates.along(x, step, lengths, self._duration.value, norm)
        for rows in aims.ratios:
            powers = [a + b for a, b in zip(powers, rows.along(step, lengths, norm), strict=True)]
        penalties = zip(*(rows.along(step, lengths, norm) for rows in aims.penalties), strict=True)
        costs = [
            K.log(power) * (total * norm.scale / norm.order) + self._tuning.calm * square + sum(others)
            for power, square, others in zip(powers, squares, penalties, strict=True)
        ]
        best = costs[0], lengths[0]
        for tried in zip(costs[1:], lengths[1:], strict=True):
            best = chosen(tried[0] < best[0], tried, best)
        length = best[1]
        self._damping.value = K.clip(
            self._damping.value * K.where(length < 0.5, 2.5, K.where(length < 0.9, 1.0, 0.5)), 1e-3, 1e2
        )
        for point in K.loop(FIXED, vectors.points - FIXED):
            for j in K.loop(vectors.joints):
                k = vectors.base(point) + j
                moved = K.clip(
                    K.where(length > 0, x[k] + length * step[k], x[k]), self._job.limits[4, j], self._job.limits[5, j]
                )
                step[k], x[k] = moved - x[k], moved
