"""`Planner.move`: find routes, refine them, and take the best trajectory that passes every check."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.plan.failure_reasons import listed
from abreast.plan.lift_off import Ends
from abreast.plan.plan import Plan
from abreast.plan.trajopt.cost_terms import Wishes
from abreast.plan.trajopt.curves import Curve, braking, stopping_at_each, straight
from abreast.plan.trajopt.launch import Outset, Refiner, Route
from abreast.plan.trajopt.limits import Limits
from abreast.plan.trajopt.tool_constraints import Guidance, Line
from abreast.plan.trajopt.torques import USABLE

_ROUNDS = 3  # before the slower trajectory is taken
_GOALS = 6  # the nearest that seeds head for
_STRAIGHT_SEEDS, _SPARE_ROUTES = 1, 64
_ROUNDING, _ARRIVED = 1e-9, 1e-7
_SAMPLES_PER_PIECE = 32
_NO_SEEDS = "With seeds=0, it stops at each waypoint."
_NOT_OPTIMISED = "No optimised trajectory passed the checks in time, so this one stops at each waypoint."


class Paths(NamedTuple):
    """What the planner offers. Ends are a start and its goals, as rows."""

    one: Callable[[np.ndarray], Plan]
    many: Callable[[list[np.ndarray], int], list[np.ndarray | None]]  # with little effort each, by the round
    fault: Callable[[np.ndarray], str]  # why the start, or every goal, is not valid
    valid: Callable[[np.ndarray], np.ndarray]
    blocked: Callable[[np.ndarray], tuple[float, np.ndarray, str] | None]  # where along a path, and by what


class Unsolved(Exception):
    pass


def _no_line(q: np.ndarray) -> Line:
    return Line(q[None], Pose(), np.zeros(3))


class Mover:
    """For one query."""

    def __init__(
        self,
        refiner: Refiner,
        paths: Paths,
        names: tuple[str, ...],
        limits: Limits,
        wishes: Wishes,
        guidance: Guidance | None,
        held: list[float],
    ) -> None:
        self._refiner, self._paths, self._names, self._limits = refiner, paths, names, limits
        self._wishes, self._guidance, self._held = wishes, guidance, held

    def solve(
        self, ends: Ends, velocity: np.ndarray, acceleration: np.ndarray, seeds: int, deadline: float
    ) -> tuple[Curve, np.ndarray, str]:
        """The curve, its goal, and why it is not optimised."""
        curve, end, reason = self._between(ends, velocity, acceleration, seeds, deadline)
        before, after = ends.outer(ends.lifted[0], end)
        curve = self._lifting(before).then(curve) if len(before) > 1 else curve
        return curve.then(self._lifting(after)) if len(after) > 1 else curve, after[-1], reason

    def _lifting(self, path: np.ndarray) -> Curve:
        """Of a held object from what it rests on, or back."""
        curve = stopping_at_each(path, self._limits.rates)
        if np.isinf(factor := self._slowing(curve)):
            raise Unsolved(f"The held object cannot be lifted or put down: {self._excess(curve)}")
        return curve.slowed(factor * (1 + _ROUNDING))

    def _between(
        self, ends: Ends, velocity: np.ndarray, acceleration: np.ndarray, seeds: int, deadline: float
    ) -> tuple[Curve, np.ndarray, str]:
        """Between the lifted ends."""
        if fault := self._paths.fault(ends.lifted):
            raise Unsolved(fault)
        outset, goals = self._outset(ends.lifted[0], velocity, acceleration), self._goals(ends.lifted)
        self._bearable(outset.q[None], "start")
        goals = self._bearable(goals, "goal")
        if outset.brake and (found := self._along_approach(outset, goals)):
            brake, goal = found
            if abs((stop := brake.at(np.array(np.inf))) - goal).max() < _ARRIVED:
                return brake, goal, ""
            if self._guidance and self._guidance.has_arrived(stop, goal):
                whole = brake.then(stopping_at_each(np.array([stop, goal]), self._limits.rates))
                if self._slowing(whole) <= 1 + 1e-6 and self._refiner.is_free(whole):
                    return whole, goal, ""
            outset = outset._replace(brake=brake)
        stop = outset.brake.at(np.array(np.inf)) if outset.brake else outset.q
        can_stop = not outset.brake or self._will_do(outset.brake)
        if not can_stop:  # It may yet swerve.
            stop = outset.q
        retreat = self._line(stop, 0, stop if outset.brake else ends.asked[0], goals)
        line_to = functools.cache(lambda k: self._line(goals[k], 1, ends.outer(goals[k], goals[k])[1][-1], stop[None]))
        for route in self._strokes_alone(stop, retreat, goals, line_to) if can_stop else ():
            if (curve := self._stopping(outset, route)) and self._refiner.is_free(curve):
                return curve, route.path[-1], ""
        lines = (line for line in map(line_to, range(len(goals))) if isinstance(line, Line))
        if isinstance(retreat, str) or not (approaches := list(itertools.islice(lines, _GOALS))):
            which, why = ("retreat", retreat) if isinstance(retreat, str) else ("approach", line_to(0))
            raise Unsolved(f"The tool cannot {which} along that line: {why}")
        inner = np.array([line.path[-1] for line in (retreat, *approaches)])
        if not (plan := self._paths.one(inner)).solved:
            raise Unsolved(plan.reason)
        first = self._route(retreat, plan.path, approaches)
        if not self._within_limits(straight(first.path)):  # The search knows only the robot's own position limits.
            others = self._more_routes(retreat, approaches, _SPARE_ROUTES, 1)
            first = next((own for own in others if self._will_do(straight(own.path))), first)
        safe = self._stopping(outset, first) if can_stop else None
        if safe and self._is_unbeatable(safe, first, goals[0]) and self._refiner.is_free(safe):
            return safe, first.path[-1], ""
        for round_ in itertools.count() if seeds else ():
            routes = [first, *self._more_routes(retreat, approaches, seeds - 1, round_)]
            for curve, route in self._refiner.refined(
                outset, routes, self._limits, self._wishes, self._guidance, round_
            ):
                if safe and not self._wishes.costs and safe.duration <= curve.duration:
                    if self._refiner.is_free(safe):
                        return safe, first.path[-1], ""
                    safe = None
                if passed := self._checked(curve, route, outset):
                    return passed, route.approach.path[0], ""
            if time.perf_counter() > deadline or (safe and round_ + 1 == _ROUNDS):
                break
        if safe and self._refiner.is_free(safe):
            return safe, first.path[-1], _NOT_OPTIMISED if seeds else _NO_SEEDS
        raise Unsolved(self._why_not(outset, first, seeds))

    def _along_approach(self, outset: Outset, goals: np.ndarray) -> tuple[Curve, np.ndarray] | None:
        """A start that moves along the approach keeps to it, up to a goal or to a stop before that goal."""
        if not (guidance := self._guidance):
            return None
        for goal in goals[:_GOALS] if guidance.has_stroke(1) else ():
            if (brake := outset.brake) and guidance.has_arrived(outset.q, goal) and self._will_do(brake):
                return brake, goal
            if line := guidance.joining(outset.q, goal, (1,)):
                for curve in guidance.continued(line, np.array(outset[1:3]), self._limits.rates):
                    if self._slowing(curve) <= 1 + 1e-6 and not self._excess(curve) and self._refiner.is_free(curve):
                        return curve, goal
                return None
        return None

    def _is_unbeatable(self, curve: Curve, route: Route, nearest_goal: np.ndarray) -> bool:
        """It is straight, and takes no longer than one joint would by itself."""
        if len(route.path) > 2 or self._wishes.costs:
            return False
        ends, rates = np.array([route.path[0], nearest_goal]), self._limits.rates
        k = (np.ptp(ends, axis=0) / rates[0]).argmax()
        return curve.duration <= 1.001 * stopping_at_each(ends[:, [k]], rates[:, [k]]).duration + 1e-6

    def _strokes_alone(
        self, start: np.ndarray, retreat: Line | str, goals: np.ndarray, line_to: Callable[[int], Line | str]
    ) -> Iterator[Route]:
        """Routes that never leave the strokes' lines: straight along both, or along one until it meets the other."""
        if not (guidance := self._guidance) or not (guidance.has_stroke(0) or guidance.has_stroke(1)):
            return
        for goal in goals[:_GOALS]:
            if line := guidance.joining(start, goal, (0, 1)):
                yield Route(line, goal[None], _no_line(goal))
        for k, goal in enumerate(goals[:_GOALS]):
            first, last = retreat, line_to(k)
            if isinstance(first, Line) and len(first.path) > 1:
                corner = first.path[-1]
                if line := guidance.joining(corner, goal, (1,)):
                    yield Route(first, corner[None], guidance.reversed(line))
                if not guidance.has_stroke(1) and (line := guidance.joining(goal, corner, (0,))):  # out, and back
                    yield Route(first, corner[None], line)
            if isinstance(last, Line) and len(last.path) > 1:
                corner = last.path[-1]
                if line := guidance.joining(start, corner, (0,)):
                    yield Route(line, corner[None], last)
                if not guidance.has_stroke(0) and (line := guidance.joining(corner, start, (1,))):
                    yield Route(guidance.reversed(line), corner[None], last)

    def _bearable(self, states: np.ndarray, name: str) -> np.ndarray:
        """Those in which the joints can hold the robot against gravity."""
        if not self._wishes.torques or self._limits.torque is None:
            return states
        faults = [self._wishes.torques.shortfall(q[None], self._held, self._limits.torque) for q in states]
        if all(faults) and faults[0]:
            raise Unsolved(f"At the {name}, {faults[0][1]}")
        return states[[fault is None for fault in faults]]

    def _fault(self, curve: Curve) -> str:
        """What is wrong with a curve, however slowly it is run."""
        blocked = self._paths.blocked(curve.at(curve.times(_SAMPLES_PER_PIECE)))
        return f"at {listed(blocked[1])}, {blocked[2]}" if blocked else self._excess(curve)

    def _excess(self, curve: Curve) -> str:
        states, limits, guidance = curve.at(curve.times(_SAMPLES_PER_PIECE)), self._limits, self._guidance
        for row, k in np.argwhere(~limits.hold(states)):
            return f"at {listed(states[row])}, {self._names[k]!r} leaves {limits.low[k]:.4g} to {limits.high[k]:.4g}."
        torques = self._wishes.torques
        if torques and limits.torque is not None and (short := torques.shortfall(states, self._held, limits.torque)):
            return f"at {listed(states[short[0]])}, {short[1]}"
        if guidance and guidance.tilt and (tilts := guidance.tilts(states)).max() > 0.99 * guidance.tilt:
            place = listed(states[tilts.argmax()])
            return f"at {place}, the tool tilts by {tilts.max():.3f} rad, and upright= allows {guidance.tilt:g}."
        return ""

    def _why_not(self, outset: Outset, route: Route, seeds: int) -> str:
        if outset.brake and (fault := self._fault(outset.brake)):
            return f"No swerve was found, and braking would hit something or pass a limit: {fault}"
        remedy = "Allow more time" if seeds else "Raise seeds"
        if fault := self._fault(straight(route.path)):
            return f"No trajectory was found. On the first path, {fault} {remedy}, or loosen that."
        if outset.brake and self._slowing(outset.brake) > 1 + 1e-6:
            return "No swerve was found, and braking from that start needs more than max_torque."
        return f"There is a path, but no trajectory along it passed the checks. {remedy}, or leave more room."

    def _outset(self, q: np.ndarray, velocity: np.ndarray, acceleration: np.ndarray) -> Outset:
        if not (velocity.any() or acceleration.any()):
            return Outset(q, velocity, acceleration, None)
        speed, most, jerk = self._limits.rates * (1 + 1e-6)
        soon = velocity + acceleration * abs(acceleration) / (2 * jerk)
        for k in np.flatnonzero((np.maximum(abs(velocity), abs(soon)) > speed) | (abs(acceleration) > most)):
            raise Unsolved(
                f"The start is beyond a limit, or soon must be: {self._names[k]!r} moves at {velocity[k]:.4g} "
                f"of {speed[k]:.4g}, and accelerates at {acceleration[k]:.4g} of {most[k]:.4g}."
            )
        return Outset(q, velocity, acceleration, braking(q, velocity, acceleration, self._limits.rates))

    def _goals(self, ends: np.ndarray) -> np.ndarray:
        """Those that will do, the nearest in time first."""
        goals = ends[1:][self._paths.valid(ends[1:])] if len(ends) > 2 else ends[1:]
        # A joint that the robot's file lets turn for ever has been taken the short way, which limits= may forbid.
        beyond = (goals < self._limits.low).astype(float) - (goals > self._limits.high)
        goals = goals + 2 * np.pi * beyond * self._refiner.winding
        inside = self._limits.hold(np.r_[ends[:1], goals])
        if not inside[0].all() or not inside[1:].all(1).any():
            end = int(inside[0].all())
            joint = self._names[inside[end].argmin()]
            raise Unsolved(f"The {('start', 'goal')[end]} has {joint!r} beyond its position limits in limits=.")
        goals = goals[inside[1:].all(1)]
        if self._guidance and self._guidance.tilt:
            tilts = self._guidance.tilts(goals)
            if not len(goals := goals[tilts < self._guidance.tilt]):
                raise Unsolved(
                    f"The goal tilts the tool by {tilts.min():.3f} rad from the start, more than upright= allows."
                )
        return goals[np.argsort((abs(goals - ends[0]) / self._limits.rates[0]).max(1), kind="stable")]

    def _line(self, q: np.ndarray, end: int, outer: np.ndarray, others: np.ndarray) -> Line | str:
        """Or why the tool cannot follow it."""
        if not self._guidance:
            return _no_line(q)
        line = self._guidance.line(q, end, outer, others)
        if isinstance(line, str) or len(line.path) == 1 or self._refiner.is_free(straight(line.path)):
            return line
        if blocked := self._paths.blocked(line.path):
            return f"{self._guidance.place(line, blocked[0], end)}, {blocked[2]}"
        return "the robot grazes something on it."

    def _route(self, retreat: Line, middle: np.ndarray, approaches: list[Line]) -> Route:
        """A search may have gone whole turns round a joint with no limits."""
        misses = [np.cos(line.path[-1] - middle[-1]).sum() for line in approaches]
        approach = approaches[int(np.argmax(misses))]
        return Route(retreat, middle, approach._replace(path=approach.path + (middle[-1] - approach.path[-1])))

    def _more_routes(self, retreat: Line, approaches: list[Line], count: int, round_: int) -> Iterable[Route]:
        """Straight to the nearest goals, whatever is in the way, and by new searches."""
        direct = min(count // 4, max(_STRAIGHT_SEEDS, len(approaches) // 2))
        targets = [approaches[k % len(approaches)] for k in (*range(direct), *range(count - direct))]
        ends = [np.array([retreat.path[-1], own.path[-1]]) for own in targets]
        paths = [*ends[:direct], *self._paths.many(ends[direct:], round_)]
        return (Route(retreat, path, own) for path, own in zip(paths, targets, strict=True) if path is not None)

    def _stopping(self, outset: Outset, route: Route) -> Curve | None:
        """Along the strokes, and between them from one waypoint to the next."""
        rates = self._limits.rates * (1 - _ROUNDING)
        curve = stopping_at_each(route.middle, rates)
        for end, line in enumerate(route[::2]):
            if self._guidance and len(line.path) > 1:
                stroke = self._guidance.timed(line, end, rates)
                if np.isinf(factor := self._slowing(stroke)):
                    return None
                stroke = stroke.slowed(factor)
                curve = curve.then(stroke) if end else stroke.then(curve)
        if not (curve := self._fitted(curve, route)):  # type: ignore[assignment]
            return None
        whole = outset.brake.then(curve) if outset.brake else curve
        return self._fitted(whole, route, moving=True) if outset.brake else whole

    def _will_do(self, curve: Curve) -> bool:
        return self._within_limits(curve) and self._refiner.is_free(curve)

    def _within_limits(self, curve: Curve) -> bool:
        return bool(self._limits.hold(np.array(curve.extremes()[:2])).all())

    def _slowing(self, curve: Curve) -> float:
        """The factor on the duration that just meets the limits."""
        low, high, peaks = curve.extremes()
        if not self._limits.hold(np.array([low, high])).all():
            return np.inf
        factor = float(((peaks / self._limits.rates).max(1) ** (1 / np.arange(1, 4))).max())
        if self._wishes.torques and self._limits.torque is not None:
            factor = max(
                factor,
                self._wishes.torques.slowing(curve, self._held, USABLE * self._limits.torque) / self._limits.scale,
            )
        return factor

    def _fitted(self, curve: Curve, route: Route, moving: bool = False) -> Curve | None:
        """At full speed, if it keeps to the limits and guides the tool. A moving start fixes its pace."""
        factor, miss = self._slowing(curve), abs(curve.at(np.array(np.inf)) - route.approach.path[0]).max()
        if not (factor <= (1 + 1e-6 if moving else 1e6) and miss < _ARRIVED):
            return None
        curve = curve if moving or not factor else curve.slowed(factor * (1 + _ROUNDING))
        return curve if not self._guidance or self._guidance.allows(curve, route.retreat, route.approach) else None

    def _checked(self, curve: Curve, route: Route, outset: Outset) -> Curve | None:
        return self._fitted(curve, route, bool(outset.brake)) if self._refiner.is_free(curve) else None
