"""Answering path queries that have state constraints."""

import functools
import time
from collections.abc import Sequence

import numpy as np

from abreast.plan.collision.world import CollisionWorld
from abreast.plan.constraints import ConstraintFunction, StateConstraint, state_constraints
from abreast.plan.failure_reasons import TIME_RAN_OUT, format_numbers
from abreast.plan.goals import JointGoal
from abreast.plan.lift_off import LiftedEnds
from abreast.plan.limits import JointBounds
from abreast.plan.plan import Plan
from abreast.plan.query import PlanningQuery
from abreast.plan.sampling.constrained.launch import ConstrainedLauncher
from abreast.plan.sampling.path_finder import Queries

_LAUNCHERS_KEPT = 8


class ConstrainedPaths:
    """Finds paths that keep to a query's state constraints. The caller loads the scene and holds the lock."""

    def __init__(self, paths: Queries, collisions: CollisionWorld, resolution: float | None) -> None:
        self._paths = paths
        self._collisions = collisions
        self._resolution = resolution
        self._joints = collisions.joints
        self._evaluator = paths.goals.evaluator
        self._ranges = np.array([placed.joint.limits for placed in self._joints.joints]).T
        self._launchers = functools.lru_cache(_LAUNCHERS_KEPT)(self._new_launcher)

    def _new_launcher(self, functions: tuple[ConstraintFunction, ...], shape: tuple[int, ...]) -> ConstrainedLauncher:
        return ConstrainedLauncher(self._collisions, self._resolution, functions, shape)

    def prepare(self, constraints: Sequence[StateConstraint]) -> tuple[ConstrainedLauncher, np.ndarray]:
        """Compiles the kernels for those constraints, and returns their launcher and their table of bounds."""
        bounds = self._evaluator.bounds(constraints)
        launcher = self._launchers(tuple(constraint.function for constraint in constraints), bounds.shape)
        launcher.prepare(simplify=True)
        return launcher, bounds

    def plan(self, query: PlanningQuery, ends: LiftedEnds, limits: JointBounds | None) -> Plan:
        """Returns the whole plan of a query, with any lifting of a held object."""
        paths = self._paths
        if reason := paths.why_invalid(ends.lifted):
            return paths.failed(reason)
        rows = np.r_[ends.lifted[:1], ends.lifted[1:][paths.valid(ends.lifted[1:])]]
        in_range = rows if limits is None else limits.ends_within(rows, paths.single.is_continuous, self._joints.names)
        if isinstance(in_range, str):
            return paths.failed(in_range)
        constraints = state_constraints(query.constraints)
        self.prepare(constraints)
        plan = self.search(query, in_range, limits, time.perf_counter() + query.timeout)
        if not plan.solved:
            return plan
        for lift in ends.lift_paths(plan.path[0], plan.path[-1]):
            line = np.stack([lift[0], lift[-1] - lift[0], 0 * lift[0], 0 * lift[0]], axis=1)[None]
            held = self._joints.held_values(query.hold)
            if len(lift) > 1 and (q := self._evaluator.first_unproved(constraints, line, held)) is not None:
                where = f"beyond {format_numbers(q)}, that violates {_names(constraints)}"
                return paths.failed(f"The held object cannot be lifted or put down: {where}.")
        return ends.completed(plan)

    def search(self, query: PlanningQuery, ends: np.ndarray, limits: JointBounds | None, deadline: float) -> Plan:
        """Searches between ends that touch nothing and are within the limits, until the deadline."""
        paths = self._paths
        constraints = state_constraints(query.constraints)
        held = self._joints.held_values(query.hold)
        if violation := self._evaluator.violation(constraints, ends[:1], held):
            return paths.failed(f"At the start, {violation[1]}")
        ranges = self._ranges if limits is None else np.array([limits.low, limits.high])
        stages = [(ends, deadline)]
        if paths.single.is_continuous.any():  # The short way round has the first quarter of the time to itself.
            now = time.perf_counter()
            long_ways = paths.with_long_ways_round(ends)
            in_range = ((long_ways >= ranges[0]) & (long_ways <= ranges[1]) | ~paths.single.is_continuous).all(1)
            stages = [(ends, now + 0.25 * (deadline - now)), (np.r_[ends[:1], long_ways[1:][in_range[1:]]], deadline)]
        launcher, bounds = self.prepare(constraints)
        searched = False
        for rows, stage_deadline in stages:
            met = self._evaluator.satisfied(constraints, rows, held)
            if met[1:].any():
                searched = True
                path = launcher.find_path(rows[met], bounds, ranges, query.seed, query.simplify, stage_deadline)
                if path is not None:
                    return Plan(True, path, "", self._joints.names)
        if not searched and (violation := self._evaluator.violation(constraints, ends[1:2], held)):
            return paths.failed(f"At the goal, {violation[1]}")
        remedy = "move the obstacles"
        if isinstance(query.goal, JointGoal):
            remedy = "give the goal as a pose, so that it can be reached in other postures"
        return paths.failed(
            f"{TIME_RAN_OUT} after {query.timeout:g} s. There may be no path that keeps to {_names(constraints)}: "
            f"allow more time, loosen that, or {remedy}."
        )


def _names(constraints: Sequence[StateConstraint]) -> str:
    return " and ".join(map(str, constraints))
