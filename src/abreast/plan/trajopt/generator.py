"""The steps of `Planner.move`: find routes, optimise them, and take the best trajectory that passes every check."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from abreast.plan.constraints import state_constraints
from abreast.plan.lift_off import AT_GOAL, AT_START, LiftedEnds
from abreast.plan.limits import JointBounds
from abreast.plan.plan import Plan
from abreast.plan.query import PlanningQuery
from abreast.plan.sampling.constrained.path_finder import ConstrainedPaths
from abreast.plan.sampling.path_finder import Queries
from abreast.plan.trajopt.cost_terms import CostFunction
from abreast.plan.trajopt.curves import Curve, braking, stopping_at_each, stopping_duration, straight
from abreast.plan.trajopt.launch import OptimiserLauncher, TrajectoryProblem
from abreast.plan.trajopt.moving_approach import MovingApproach
from abreast.plan.trajopt.routes import InitialState, Route, ToolLine
from abreast.plan.trajopt.runs import in_smooth_runs
from abreast.plan.trajopt.tool_constraints import ToolGuide
from abreast.plan.trajopt.verifier import ARRIVED, ROUNDING, CurveVerifier

_ATTEMPTS = 3  # at optimising, before the trajectory that stops at each waypoint is taken
_NEAREST_GOALS = 6  # that the seeds head for
_CONSTRAINED_GOALS = 24  # Constraints can cut the nearest goals off from the start.
_ENOUGH_ROUTES = 8  # More than these seldom find a quicker way round the obstacles.
_SPARE_ROUTES = 64  # that are tried if the first path leaves the position limits
_CONSTRAINED_ROUTES = 3  # that are added to the first, in each attempt
_TIME_FOR_ROUTES = 0.25
_IN_RUNS = "No optimised trajectory was found, so this one stops at the corners of its path."
_NO_SEEDS = "With seeds=0, it stops at each waypoint."
_NOT_OPTIMISED = "No optimised trajectory passed the checks in time, so this one stops at each waypoint."


class MoveOptions(NamedTuple):
    """What a trajectory needs besides the query for a path."""

    bounds: JointBounds
    costs: tuple[CostFunction, ...]
    seeds: int  # how many first guesses are optimised


class TimedSolution(NamedTuple):
    curve: Curve
    goal: np.ndarray  # the configuration that the curve ends in, without rounding
    reason: str = ""  # why it is not optimised


class NoTrajectory(Exception):
    """Ends a query that has no trajectory. The message is the reason."""


class _Fallback:
    """The trajectory that stops at each waypoint. Most queries never need it, so it is made and checked on demand."""

    def __init__(self, make: Callable[[], Curve | None], least_duration: float, verifier: CurveVerifier) -> None:
        self._curve = functools.cache(make)
        self._least_duration = least_duration
        self._verifier = verifier
        self._is_free: bool | None = None

    def free_within(self, seconds: float) -> Curve | None:
        """Returns the trajectory, if there is one that takes no longer than that and touches nothing."""
        curve = self._curve() if self._least_duration <= seconds else None
        if curve is None or curve.duration > seconds:
            return None
        if self._is_free is None:
            self._is_free = self._verifier.is_free(curve)
        return curve if self._is_free else None


class TrajectoryGenerator:
    """Finds the trajectory of one query. Constructing it compiles the kernels, so that no timeout is spent on that."""

    def __init__(
        self,
        paths: Queries,
        constrained: ConstrainedPaths,
        optimiser: OptimiserLauncher,
        query: PlanningQuery,
        options: MoveOptions,
        guide: ToolGuide | None,
    ) -> None:
        self._paths = paths
        self._constrained = constrained
        self._optimiser = optimiser
        self._query = query
        self._options = options
        self._bounds = options.bounds
        self._guide = guide
        self._verifier = CurveVerifier(optimiser, paths.reasons, query, options.bounds, guide)
        self._problem = TrajectoryProblem(options.bounds, guide, options.costs, state_constraints(query.constraints))
        paths.single.prepare(query.simplify)
        self._search_constraints = self._problem.constraints  # those that the search for routes keeps to
        if self._search_constraints:
            constrained.prepare(self._search_constraints)
        else:
            paths.seed_searches.prepare(simplify=True)
        optimiser.prepare(self._problem)

    def solve(self, ends: LiftedEnds, initial: InitialState) -> TimedSolution:
        """Returns the trajectory between the requested ends, or raises `NoTrajectory`."""
        deadline = time.perf_counter() + self._query.timeout
        curve, goal, reason = self._between_lifted_ends(ends, initial._replace(q=ends.lifted[0]), deadline)
        if ends.lifted is ends.requested:  # Nothing is held.
            return TimedSolution(curve, goal, reason)
        before, after = ends.lift_paths(ends.lifted[0], goal)
        if len(before) > 1:
            curve = self._lift(before).then(curve)
        if len(after) > 1:
            curve = curve.then(self._lift(after))
        return TimedSolution(curve, after[-1], reason)

    def _lift(self, path: np.ndarray) -> Curve:
        """Times the motion that lifts a held object off its support, or puts it down."""
        curve = stopping_at_each(path, self._bounds.rates)
        factor = self._verifier.time_scale(curve)
        if np.isinf(factor) or self._verifier.constraint_fault(curve):
            fault = self._verifier.fault_besides_collision(curve)
            raise NoTrajectory(f"The held object cannot be lifted or put down: {fault}")
        return curve.slowed(factor * (1 + ROUNDING))

    def _between_lifted_ends(self, ends: LiftedEnds, initial: InitialState, deadline: float) -> TimedSolution:
        if reason := self._paths.why_invalid(ends.lifted):
            raise NoTrajectory(reason)
        initial = self._with_braking(initial)
        goals = self._usable_goals(ends.lifted)
        if solution := self._continue_approach(initial, goals):
            return solution

        # Routes begin where braking ends. If braking hits something, the optimiser may yet find a swerve.
        can_stop = not initial.braking or self._verifier.is_free_and_in_range(initial.braking)
        start = initial.braking.end if initial.braking and can_stop else initial.q
        retreat = self._stroke(start, AT_START, start if initial.braking else ends.requested[0], goals)

        @functools.cache
        def approach_to(k: int) -> ToolLine | str:
            requested = goals[k] if ends.lifted is ends.requested else ends.lift_paths(goals[k], goals[k])[1][-1]
            return self._stroke(goals[k], AT_GOAL, requested, start[None])

        if can_stop:
            for route in self._routes_along_strokes(start, retreat, goals, approach_to):
                curve = self._stopping_at_waypoints(initial, route)
                if curve and self._verifier.is_free(curve):
                    return TimedSolution(curve, route.path[-1])

        if isinstance(retreat, str):
            raise NoTrajectory(f"The tool cannot retreat along that line: {retreat}")
        lines = (line for line in map(approach_to, range(len(goals))) if isinstance(line, ToolLine))
        approaches = list(itertools.islice(lines, _CONSTRAINED_GOALS if self._search_constraints else _NEAREST_GOALS))
        if not approaches:
            raise NoTrajectory(f"The tool cannot approach along that line: {approach_to(0)}")
        while True:
            first = self._first_route(retreat, approaches, deadline)
            fallback = _Fallback(
                functools.partial(self._stopping_at_waypoints, initial, first) if can_stop else lambda: None,
                stopping_duration(first.middle, self._bounds.rates),
                self._verifier,
            )
            may_be_optimal = len(first.path) <= 2 and not self._options.costs
            if may_be_optimal and (curve := fallback.free_within(self._least_duration(first.path[0], goals[0]))):
                return TimedSolution(curve, first.path[-1])
            if solution := self._optimised(initial, first, approaches, fallback, deadline):
                return solution
            if not self._may_search_upright:
                raise NoTrajectory(self._why_unsolved(initial, first))
            deadline += self._search_upright(initial.q)

    @property
    def _may_search_upright(self) -> bool:
        """Whether the tool must stay upright, and the search does not yet know. Mostly the optimiser can see to it."""
        return bool(self._guide and self._guide.max_tilt) and self._search_constraints is self._problem.constraints

    def _search_upright(self, start: np.ndarray) -> float:
        """Makes the search keep the tool upright from now on, and returns the seconds that compiling took."""
        assert self._guide is not None
        began = time.perf_counter()
        self._search_constraints += (self._guide.upright_constraint(start),)
        self._constrained.prepare(self._search_constraints)
        return time.perf_counter() - began

    def _optimised(
        self, initial: InitialState, first: Route, approaches: list[ToolLine], fallback: _Fallback, deadline: float
    ) -> TimedSolution | None:
        """Optimises batches of routes until one passes the checks."""
        verifier = self._verifier
        seeds = self._options.seeds
        attempt = 0
        while seeds:
            if self._search_constraints:
                others = self._constrained_routes(first.retreat, approaches, seeds - 1, attempt, deadline)
            else:
                others = self._seed_routes(first.retreat, approaches, self._route_count(attempt) - 1, attempt)
            routes = [first, *others]
            for curve, route in self._optimiser.optimised(self._problem, initial, routes, seeds, attempt):
                if not self._options.costs and (quicker := fallback.free_within(curve.duration)):
                    return TimedSolution(quicker, first.path[-1])
                if verifier.is_free(curve) and (fitted := verifier.fitted(curve, route, initial.is_moving)):
                    return TimedSolution(fitted, route.goal)
            attempt += 1
            if time.perf_counter() > deadline:
                break
            if attempt == _ATTEMPTS and (self._may_search_upright or fallback.free_within(math.inf)):
                break
        stopping = fallback.free_within(math.inf)
        if not stopping:
            return None
        if self._search_constraints:  # Such a path has too many waypoints to stop at each.
            in_runs = self._stopping_at_waypoints(initial, first, in_runs=True)
            if in_runs and in_runs.duration < stopping.duration and verifier.is_free(in_runs):
                return TimedSolution(in_runs, first.path[-1], _IN_RUNS)
        return TimedSolution(stopping, first.path[-1], _NOT_OPTIMISED if seeds else _NO_SEEDS)

    def _route_count(self, attempt: int) -> int:
        """Returns how many routes to search for. One costs more than a seed, so at first it serves two seeds."""
        seeds = self._options.seeds
        return seeds if attempt or self._options.costs else max(seeds // 2, min(seeds, _ENOUGH_ROUTES))

    def _why_unsolved(self, initial: InitialState, route: Route) -> str:
        if initial.braking and (fault := self._verifier.fault(initial.braking)):
            return f"No swerve was found, and braking would hit something or pass a limit: {fault}"
        remedy = "Allow more time" if self._options.seeds else "Raise seeds"
        if fault := self._verifier.fault(straight(route.path)):
            return f"No trajectory was found. On the first path, {fault} {remedy}, or loosen that."
        if initial.braking and not self._verifier.is_within_limits(initial.braking):
            return "No swerve was found, and braking from that start needs more than max_torque."
        return f"There is a path, but no trajectory along it passed the checks. {remedy}, or leave more room."

    def _with_braking(self, initial: InitialState) -> InitialState:
        """Adds the quickest stop to a moving start, which must be able to keep within the limits."""
        if not initial.is_moving:
            return initial
        q, velocity, acceleration, _ = initial
        max_velocity, max_acceleration, max_jerk = self._bounds.rates * (1 + 1e-6)
        # This is the velocity by the time that the acceleration can have been ramped to zero.
        inevitable = velocity + acceleration * abs(acceleration) / (2 * max_jerk)
        beyond = (np.maximum(abs(velocity), abs(inevitable)) > max_velocity) | (abs(acceleration) > max_acceleration)
        if beyond.any():
            k = int(beyond.argmax())
            raise NoTrajectory(
                f"The start is beyond a limit, or soon must be: {self._optimiser.joints.names[k]!r} moves at "
                f"{velocity[k]:.4g} of {max_velocity[k]:.4g}, "
                f"and accelerates at {acceleration[k]:.4g} of {max_acceleration[k]:.4g}."
            )
        return initial._replace(braking=braking(q, velocity, acceleration, self._bounds.rates))

    def _usable_goals(self, ends: np.ndarray) -> np.ndarray:
        """Returns the goals that meet the limits and constraints, the nearest in time first, and checks the start."""
        if len(ends) > 2:
            ends = np.r_[ends[:1], ends[1:][self._paths.valid(ends[1:])]]
        in_range = self._bounds.ends_within(ends, self._paths.single.is_continuous, self._optimiser.joints.names)
        if isinstance(in_range, str):
            raise NoTrajectory(in_range)
        start, goals = in_range[0], in_range[1:]
        if self._guide and self._guide.max_tilt:
            tilts = self._guide.tilts(goals)
            goals = goals[tilts < self._guide.max_tilt]
            if not len(goals):
                raise NoTrajectory(
                    f"The goal tilts the tool by {tilts.min():.3f} rad from the start, more than upright= allows."
                )
        if len(goals) > 1:
            goals = goals[np.argsort((abs(goals - start) / self._bounds.rates[0]).max(1), kind="stable")]
        if fault := self._verifier.state_fault(start):
            raise NoTrajectory(f"At the start, {fault}")
        faults = [self._verifier.state_fault(goal) for goal in goals]
        if all(faults):
            raise NoTrajectory(f"At the goal, {faults[0]}")
        return goals[[not fault for fault in faults]]

    def _continue_approach(self, initial: InitialState, goals: np.ndarray) -> TimedSolution | None:
        """Keeps a start that is moving on the approach's line on that line, all the way to a goal.

        Returns None if the start is not on the line. If it is moving along the stroke itself and cannot stay there,
        there is no trajectory: leaving the line and coming round again would not be an approach.
        """
        guide = self._guide
        if not guide or not guide.has_stroke(AT_GOAL) or not initial.braking:
            return None
        refusal = ""
        for goal in goals[:_NEAREST_GOALS]:
            braking_suffices = guide.has_arrived(initial.q, goal)
            if braking_suffices and (curve := self._finished_on_line(initial, initial.braking, goal)):
                return TimedSolution(curve, goal)
            approach = MovingApproach.find(guide, initial, goal, self._bounds)
            if approach is None:
                continue
            fault = ""
            for candidate in approach.curves():
                if curve := self._finished_on_line(initial, candidate, goal):
                    return TimedSolution(curve, goal)
                if abs(candidate.end - goal).max() < ARRIVED and (fault := self._verifier.fault(candidate)):
                    break  # Slower curves along the same line would meet the same fault.
            if approach.is_under_way:
                refusal = f"The tool cannot approach along that line: {fault}" if fault else approach.why_it_cannot_stop
            break  # The other goals are other branches of inverse kinematics, which the line does not lead to.
        if refusal:
            raise NoTrajectory(refusal)
        return None

    def _finished_on_line(self, initial: InitialState, curve: Curve, goal: np.ndarray) -> Curve | None:
        """Extends a curve that stops on the approach's line to the goal. Returns None if the whole fails a check."""
        assert self._guide is not None
        verifier = self._verifier
        stop = curve.end
        if abs(stop - goal).max() < ARRIVED:
            whole: Curve | None = curve
        elif self._guide.has_arrived(stop, goal):
            whole = curve.then(stopping_at_each(np.array([stop, goal]), self._bounds.rates))
        elif line := self._guide.line_along_strokes(stop, goal, (AT_GOAL,)):
            rest = self._stopping_at_waypoints(
                initial._replace(braking=None), Route(line, goal[None], ToolLine.empty(goal))
            )
            whole = curve.then(rest) if rest else None
        else:
            return None
        if whole and verifier.is_within_limits(whole) and not verifier.fault_besides_collision(whole):
            return whole if verifier.is_free(whole) else None
        return None

    def _least_duration(self, start: np.ndarray, goal: np.ndarray) -> float:
        """Returns a little more than the slowest joint would take by itself. A curve within that is time-optimal."""
        ends = np.array([start, goal])
        rates = self._bounds.rates
        slowest = (np.ptp(ends, axis=0) / rates[0]).argmax()
        return 1.001 * stopping_duration(ends[:, [slowest]], rates[:, [slowest]]) + 1e-6

    def _stroke(self, q: np.ndarray, end: int, requested: np.ndarray, other_ends: np.ndarray) -> ToolLine | str:
        """Returns the tool's line at one end of the motion, or why the tool cannot follow it."""
        if not self._guide:
            return ToolLine.empty(q)
        line = self._guide.stroke_line(q, end, requested, other_ends)
        if isinstance(line, str) or line.is_empty or self._verifier.is_free(straight(line.path)):
            return line
        if blocked := self._paths.reasons.along(line.path):
            share, _, cause = blocked
            return f"{self._guide.describe_point(line, share, end)}, {cause}"
        return "the robot grazes something on it."

    def _routes_along_strokes(
        self,
        start: np.ndarray,
        retreat: ToolLine | str,
        goals: np.ndarray,
        approach_to: Callable[[int], ToolLine | str],
    ) -> Iterator[Route]:
        """Yields routes that never leave the strokes' lines: straight along both, or along one up to the other."""
        guide = self._guide
        if not guide or not (guide.has_stroke(AT_START) or guide.has_stroke(AT_GOAL)):
            return
        for goal in goals[:_NEAREST_GOALS]:
            if line := guide.line_along_strokes(start, goal, (AT_START, AT_GOAL)):
                yield Route(line, goal[None], ToolLine.empty(goal))
        for k, goal in enumerate(goals[:_NEAREST_GOALS]):
            approach = approach_to(k)
            if isinstance(retreat, ToolLine) and not retreat.is_empty:
                corner = retreat.path[-1]
                if line := guide.line_along_strokes(corner, goal, (AT_GOAL,)):
                    yield Route(retreat, corner[None], guide.reversed(line))
                if not guide.has_stroke(AT_GOAL) and (line := guide.line_along_strokes(goal, corner, (AT_START,))):
                    yield Route(retreat, corner[None], line)  # It goes out along the retreat, and comes back.
            if isinstance(approach, ToolLine) and not approach.is_empty:
                corner = approach.path[-1]
                if line := guide.line_along_strokes(start, corner, (AT_START,)):
                    yield Route(line, corner[None], approach)
                if not guide.has_stroke(AT_START) and (line := guide.line_along_strokes(corner, start, (AT_GOAL,))):
                    yield Route(guide.reversed(line), corner[None], approach)

    def _first_route(self, retreat: ToolLine, approaches: list[ToolLine], deadline: float) -> Route:
        """Returns a route whose middle is a certified path from the retreat to one of the approaches."""
        route = self._searched_route(retreat, approaches, self._query, deadline)
        if isinstance(route, Plan):
            raise NoTrajectory(route.reason)
        if self._bounds.contain(route.path).all():
            return route
        # The search knows only the robot's own position limits.
        spares = self._seed_routes(retreat, approaches, _SPARE_ROUTES, attempt=1)
        return next((spare for spare in spares if self._verifier.is_free_and_in_range(straight(spare.path))), route)

    def _searched_route(
        self, retreat: ToolLine, approaches: list[ToolLine], query: PlanningQuery, deadline: float
    ) -> Route | Plan:
        """Searches from the retreat to any of the approaches, and returns the route or else the failed plan."""
        inner_ends = np.array([line.path[-1] for line in (retreat, *approaches)])
        if self._search_constraints:
            query = query._replace(constraints=self._search_constraints)
            plan = self._constrained.search(query, inner_ends, self._bounds, deadline)
        else:
            plan = self._paths.search(query, inner_ends, deadline)
        if not plan.solved:
            return plan
        # The search may have gone whole turns round a continuous joint, so the approach is matched by its cosines.
        reached = approaches[int(np.cos(inner_ends[1:] - plan.path[-1]).sum(1).argmax())]
        return Route(retreat, plan.path, reached._replace(path=reached.path + (plan.path[-1] - reached.path[-1])))

    def _constrained_routes(
        self, retreat: ToolLine, approaches: list[ToolLine], count: int, attempt: int, deadline: float
    ) -> list[Route]:
        """Returns a few more routes that keep to the constraints. They may take a share of the time that is left."""
        now = time.perf_counter()
        deadline = now + _TIME_FOR_ROUTES * (deadline - now)
        routes = []
        seeds = np.random.default_rng([self._query.seed, attempt]).integers(2**31, size=min(count, _CONSTRAINED_ROUTES))
        for seed in seeds.tolist():
            route = self._searched_route(retreat, approaches, self._query._replace(seed=seed, simplify=True), deadline)
            if isinstance(route, Plan):
                break
            routes.append(route)
        return routes

    def _checked_run(self, curve: Curve) -> Curve | None:
        """Returns a curve from rest to rest at the greatest speed that the limits allow, if it passes the checks."""
        verifier = self._verifier
        if verifier.fault_besides_collision(curve) or not verifier.is_free(curve):
            return None
        factor = verifier.time_scale(curve)
        return curve.slowed(factor * (1 + ROUNDING)) if 0 < factor < np.inf else None

    def _seed_routes(self, retreat: ToolLine, approaches: list[ToolLine], count: int, attempt: int) -> list[Route]:
        """Returns up to `count` routes: a few straight to the nearest goals through any obstacle, and new searches."""
        direct = min(count // 4, max(1, len(approaches) // 2))
        numbers = [k % len(approaches) for k in (*range(direct), *range(count - direct))]
        ends_by_approach = [np.array([retreat.path[-1], approach.path[-1]]) for approach in approaches]
        targets = [approaches[k] for k in numbers]
        ends = [ends_by_approach[k] for k in numbers]
        paths = [*ends[:direct], *self._paths.seed_paths(ends[direct:], self._query.seed, attempt)]
        return [Route(retreat, path, target) for path, target in zip(paths, targets, strict=True) if path is not None]

    def _stopping_at_waypoints(self, initial: InitialState, route: Route, in_runs: bool = False) -> Curve | None:
        """Times a route without optimising: it brakes, follows each stroke, and stops at each waypoint between.

        With `in_runs`, it stops only at those waypoints that it cannot pass smoothly.
        """
        rates = self._bounds.rates * (1 - ROUNDING)
        curve = (
            in_smooth_runs(route.middle, rates, self._checked_run) if in_runs else stopping_at_each(route.middle, rates)
        )
        for end, line in enumerate(route.lines):
            if self._guide and not line.is_empty:
                stroke = self._guide.timed(line, end, rates)
                factor = self._verifier.time_scale(stroke)
                if np.isinf(factor):
                    return None
                stroke = stroke.slowed(factor)
                curve = curve.then(stroke) if end == AT_GOAL else stroke.then(curve)
        fitted = self._verifier.fitted(curve, route)
        if fitted and initial.braking:
            return self._verifier.fitted(initial.braking.then(fitted), route, moving=True)
        return fitted
