"""The kernel that makes splines quick and clear of obstacles, with one seed in each lane.

The duration is not an unknown: it is always the least that the limits allow. The control points descend on a smooth
stand-in for its logarithm, plus penalties. The steps are those of L-BFGS, whose initial Hessian is a banded
Gauss-Newton matrix.
"""

from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.proximity import SphereApproximation
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.trajopt.bspline import FIXED_POINTS, SplineBasis
from abreast.plan.trajopt.cost_terms import ConstraintData, CostTerms, Objectives, ObstacleTerms, in_seconds
from abreast.plan.trajopt.lbfgs import Lbfgs
from abreast.plan.trajopt.penalties import NormalEquations, PointLayout, RateRatios, SmoothMaximum

_STEP_LENGTHS = (0.0, 0.125, 0.3, 0.6, 1.0, 1.7, 3.0)  # that the line search tries at once
_FINAL_FITS = 10  # of the duration to a moving start, which changes the spline, and so needs iterating
# The rows of `joint_table` that follow the limits on velocity, acceleration and jerk.
_TORQUE, _LOW, _HIGH, _INITIAL_VELOCITY, _INITIAL_ACCELERATION = range(3, 8)


class OptimiserSettings(NamedTuple):
    """Run-time settings. Those with a first and a last value go geometrically from one to the other."""

    iterations: int = 24
    smoothness: Scalar = 0.01  # the weight on the squares of all ratios to limits
    damping: Scalar = 0.05
    first_max_step: Scalar = 0.3  # the most that a control point moves in one step, in radians
    last_max_step: Scalar = 0.02
    horizon: Scalar = 0.04  # in metres. The line search does not predict obstacles that are further away.
    first_obstacle_weight: Scalar = 30.0  # on a squared depth
    last_obstacle_weight: Scalar = 300.0
    first_squarings: Scalar = 2.5  # see `SmoothMaximum`
    last_squarings: Scalar = 5.5
    first_reuse: Scalar = 2.0  # how many iterations one measurement of the obstacles serves, rounded down
    last_reuse: Scalar = 4.5
    history: Integer = 2  # the number of L-BFGS pairs
    early_weight: Scalar = 1.0  # see `RateRatios`. It is above 1 exactly if the start is moving.


class SeedArrays(NamedTuple):
    """The kernel's inputs and outputs. It overwrites `points` and `durations` with its results."""

    points: Any  # (seeds, control points, joints)
    durations: Any  # (seeds,)
    costs: Any  # (seeds,): receives the mean of the user's costs
    clearances: Any  # (seeds,): how many metres each seed keeps from obstacles
    joint_table: Any  # (8, joints)


def _annealed(first: Scalar, last: Scalar, progress: Scalar) -> Scalar:
    return first * K.power(last / first, progress)


class SplineOptimiser:
    """Traces the optimisation of one group of seeds."""

    def __init__(
        self,
        joints: JointSet,
        objectives: Objectives,
        tables: CollisionTables,
        spheres: SphereApproximation,
        basis: SplineBasis,
        constraint_data: ConstraintData,
        settings: OptimiserSettings,
        seeds: SeedArrays,
    ) -> None:
        self._joints = joints
        self._objectives = objectives
        self._tables = tables
        self._spheres = spheres
        self._constraint_data = constraint_data
        self._settings = settings
        self._seeds = seeds
        self._layout = layout = PointLayout(basis, joints.size)
        self._x = layout.new_vector()  # the control points
        self._step = layout.new_vector()
        self._measured_at = layout.new_vector()  # the control points for which the obstacles' residuals hold
        self._duration = K.Var(seeds.durations[K.index()])
        self._equations = NormalEquations(layout.new_matrix(), layout.new_vector())
        self._lbfgs = Lbfgs(layout)
        self._rates = RateRatios(layout, seeds.joint_table, settings.early_weight)
        self._starts_moving = settings.early_weight > 1
        self._damping = K.Var(settings.damping)

    def run(self) -> None:
        seeds = self._seeds
        layout = self._layout
        seed = K.index()
        last = self._settings.iterations
        for point in K.loop(layout.points):
            for j in K.loop(layout.joints):
                self._x[layout.offset(point) + j] = seeds.points[seed, point, j]
        done = K.Var(0, uniform=True)
        for _ in K.while_any(lambda: done.value <= last):
            first = done.value
            reuse = _annealed(self._settings.first_reuse, self._settings.last_reuse, first / (last - 1))
            end = K.minimum(first + K.maximum(K.astype(reuse, K.int32), 1), last)
            done.value = K.where(end == last, last + 1, end)  # One more pass fits the final duration.
            obstacles = self._measure_obstacles(first / (last - 1))
            for iteration in K.loop(first, done.value):
                for _ in K.loop(K.where(self._starts_moving, K.where(iteration == last, _FINAL_FITS, 2), 1)):
                    self._fit_duration(iteration == last)
                with K.when(iteration < last):
                    with K.when((iteration > first) | self._starts_moving):
                        self._advance(obstacles)
                    self._iterate(iteration / (last - 1), obstacles)
        seeds.durations[seed] = self._duration.value
        for point in K.loop(layout.points):
            for j in K.loop(layout.joints):
                seeds.points[seed, point, j] = self._x[layout.offset(point) + j]

    def _torque_limits(self) -> list[Scalar]:
        return [self._seeds.joint_table[_TORQUE, j] for j in range(self._joints.size)]

    def _fit_duration(self, is_final: Condition) -> None:
        """Sets the duration to the least that the limits allow. With a moving start it takes one bounded step."""
        layout = self._layout
        table = self._seeds.joint_table
        x = self._x
        old = self._duration.value
        velocity, acceleration, jerk = self._rates.peaks(x, old, is_final | K.logical_not(self._starts_moving))
        second_order = K.Var(acceleration)  # the greatest of the ratios that fall with the square of the duration
        if (torques := self._objectives.torques) is not None:
            for sample in K.loop(layout.basis.spans.shape[0]):
                state = in_seconds(layout.evaluate(x, sample, 3), old)
                held = self._tables.held_values(self._joints)
                for ratio in torques.ratios(state, held, self._torque_limits(), self._constraint_data.payload):
                    second_order.value = K.maximum(second_order.value, ratio)
        factor = K.clip(K.maximum(K.maximum(velocity, K.sqrt(second_order.value)), K.power(jerk, 1 / 3)), 1e-3)
        bounded_factor = K.where(is_final, K.clip(factor * 1.002, 1.0, 1.03), K.clip(factor, 0.9, 1.05))
        new = self._duration.value = old * K.where(self._starts_moving, bounded_factor, factor)
        with K.when(self._starts_moving):  # The early control points must move, to keep the initial rates.
            for point in K.loop(layout.points):
                first, second = (layout.basis.initial_gains[point, k - 1] * (new**k - old**k) for k in (1, 2))
                for j in K.loop(layout.joints):
                    x[layout.offset(point) + j] += (
                        first * table[_INITIAL_VELOCITY, j] + second * table[_INITIAL_ACCELERATION, j]
                    )

    def _measure_obstacles(self, progress: Scalar) -> ObstacleTerms:
        settings = self._settings
        layout = self._layout
        lines = self._constraint_data.lines if self._objectives.tool else None
        obstacles = ObstacleTerms(self._joints, self._tables, layout, lines)
        weight = _annealed(settings.first_obstacle_weight, settings.last_obstacle_weight, progress)
        clearance = self._seeds.clearances[K.index()]
        for sample in K.loop(layout.basis.spans.shape[0]):
            state = layout.evaluate(self._x, sample, 2)
            obstacles.add(sample, state, self._spheres, settings.horizon, clearance, weight)
        for k in K.loop(layout.offset(layout.points)):
            self._measured_at[k] = self._x[k]
        return obstacles

    def _advance(self, obstacles: ObstacleTerms) -> None:
        """Brings the obstacles' residuals up to date with the control points, to first order."""
        layout = self._layout
        for k in K.loop(layout.offset(layout.points)):
            self._measured_at[k] = self._x[k] - self._measured_at[k]
        obstacles.residuals.advance(self._measured_at)
        for k in K.loop(layout.offset(layout.points)):
            self._measured_at[k] = self._x[k]

    def _iterate(self, progress: Scalar, obstacles: ObstacleTerms) -> None:
        """Takes one step. `progress` runs from 0 in the first iteration to 1 in the last."""
        settings = self._settings
        layout = self._layout
        duration = self._duration.value

        def annealed(first: Scalar, last: Scalar) -> Scalar:
            return _annealed(first, last, progress)

        terms = CostTerms(self._joints, self._objectives, self._tables, layout, self._constraint_data, obstacles)
        weight = annealed(settings.first_obstacle_weight, settings.last_obstacle_weight)
        clearance = self._seeds.clearances[K.index()]
        for sample in K.loop(layout.basis.spans.shape[0]):
            state = layout.evaluate(self._x, sample, 3)
            terms.add_tool(sample, state)
            terms.add_constraints(sample, state, clearance, weight)
            terms.add_user_costs(sample, state, duration)
            terms.add_torques(sample, state, duration, self._torque_limits())
        norm = SmoothMaximum(K.astype(annealed(settings.first_squarings, settings.last_squarings), K.int32))
        totals = self._rates.totals(self._x, duration, norm)
        totals[1] += sum(residuals.total(norm) for residuals in terms.ratios)
        # The ratios of the kth derivative fall with the kth power of the duration.
        norm = norm._replace(scale=1.0 / (totals[0] + 2.0 * totals[1] + 3.0 * totals[2] + 1e-9))
        self._seeds.costs[K.index()] = terms.user_cost.value
        self._assemble(terms, norm)
        self._lbfgs.direction(self._equations, self._step, settings.history, norm.squarings)
        self._line_search(terms, norm, sum(totals), annealed(settings.first_max_step, settings.last_max_step))

    def _assemble(self, terms: CostTerms, norm: SmoothMaximum) -> None:
        """Builds the gradient and the Gauss-Newton matrix, and factors that."""
        layout = self._layout
        equations = self._equations
        table = self._seeds.joint_table
        x = self._x
        equations.hessian.clear()
        for k in K.loop(layout.offset(layout.points)):
            equations.gradient[k] = 0.0
        self._rates.add_to(equations, x, self._duration.value, norm, self._settings.smoothness, self._damping.value)
        for residuals in (*terms.penalties, *terms.ratios):
            residuals.add_to(equations, norm)
        # A large diagonal entry freezes a control point that presses against a position limit.
        for point in K.loop(FIXED_POINTS, layout.points - FIXED_POINTS):
            for j in K.loop(layout.joints):
                k = layout.offset(point) + j
                partial = equations.gradient[k]
                at_limit = ((x[k] <= table[_LOW, j]) & (partial > 0)) | ((x[k] >= table[_HIGH, j]) & (partial < 0))
                equations.hessian.add(k, 0, 0, K.where(at_limit, 1e6, 1e-4))
        equations.hessian.factor()

    def _line_search(self, terms: CostTerms, norm: SmoothMaximum, total_power: Scalar, max_step: Scalar) -> None:
        """Takes the best of several step lengths, all tried in one pass: the rates exactly, the rest linearised."""
        layout = self._layout
        table = self._seeds.joint_table
        x = self._x
        step = self._step
        largest_entry = K.Var(1e-9)
        for k in layout.unknowns():
            largest_entry.value = K.maximum(largest_entry.value, abs(step[k]))
        max_length = max_step / largest_entry.value
        lengths = [K.minimum(length * K.clip(max_length, None, 1.0), max_length) for length in _STEP_LENGTHS]
        powers, squares = self._rates.predicted(x, step, lengths, self._duration.value, norm)
        for residuals in terms.ratios:
            powers = [a + b for a, b in zip(powers, residuals.predicted(step, lengths, norm), strict=True)]
        penalties = zip(*(residuals.predicted(step, lengths, norm) for residuals in terms.penalties), strict=True)
        costs = [
            K.log(power) * (total_power * norm.scale / norm.order) + self._settings.smoothness * square + sum(penalty)
            for power, square, penalty in zip(powers, squares, penalties, strict=True)
        ]
        best = costs[0], lengths[0]
        for trial in zip(costs[1:], lengths[1:], strict=True):
            best = chosen(trial[0] < best[0], trial, best)
        length = best[1]
        # As in Levenberg-Marquardt, a short step raises the damping, and a full one lowers it.
        self._damping.value = K.clip(
            self._damping.value * K.where(length < 0.5, 2.5, K.where(length < 0.9, 1.0, 0.5)), 1e-3, 1e2
        )
        for point in K.loop(FIXED_POINTS, layout.points - FIXED_POINTS):
            for j in K.loop(layout.joints):
                k = layout.offset(point) + j
                # The select keeps a step that is not finite from spoiling the points when its length is zero.
                moved = K.clip(K.where(length > 0, x[k] + length * step[k], x[k]), table[_LOW, j], table[_HIGH, j])
                step[k] = moved - x[k]
                x[k] = moved
