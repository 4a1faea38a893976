"""Constraints on a tool: stay upright, and leave and arrive along straight lines."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_number, finite_vector, positive_number
from abreast.geometry.pose import Pose
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import Hold
from abreast.plan.failure_reasons import listed
from abreast.plan.ik.solver import IK, Found, target_row
from abreast.plan.trajopt.curves import Curve, braking_together, continuing, stopping_at_each, without_stopping

OFF_THE_LINE, TURN_ON_THE_LINE = 1e-3, 1e-2  # the most, in metres and radians
_SPACING = 0.015  # between a line's waypoints, in metres
_LONGEST = 10.0
_BESIDE_THE_LINE = 5e-3  # A measured or solved state may be this far from the line that it was meant to be on.
_DURATIONS = np.geomspace(0.02, 20, 100)  # that are tried for a moving start, in seconds
_SAMPLES_PER_PIECE = 12
_DEGREES = (1, 2, 3, 5, 8, 12, 20)  # of the polynomials that are tried along a line


class Line(NamedTuple):
    """From an end of the motion, inward."""

    path: np.ndarray  # Without a line, the end alone.
    pose: Pose  # of the tool at that end
    offset: np.ndarray


def _stroke(name: str, given: Any) -> Any:
    """A length along the tool's z axis, a displacement in the world, or None."""
    if given is None:
        return None
    stroke = finite_number(name, given) if isinstance(given, numbers.Real) else np.array(finite_vector(name, given, 3))
    return stroke if np.linalg.norm(stroke) > OFF_THE_LINE else None


def _shares(offset: np.ndarray) -> np.ndarray:
    return np.linspace(0, 1, int(np.linalg.norm(offset) / _SPACING) + 2)[:, None]


def _cut_short(offset: np.ndarray, points: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(offset)
    along, aside = points @ offset / length, np.linalg.norm(np.cross(points, offset), axis=1) / length
    return offset * along[(aside <= _BESIDE_THE_LINE) & (along > _BESIDE_THE_LINE)].min(initial=length) / length


class Guidance:
    """For one query."""

    def __init__(
        self,
        solver: IK,
        kinematics: Kinematics,
        hold: Hold,
        start: np.ndarray,
        upright: Any,
        retreat: Any,
        approach: Any,
    ) -> None:
        self._solver, self._kinematics, self._hold, (self.tool,) = solver, kinematics, hold, solver.links
        self.tilt = 0.0 if upright is None else positive_number("upright", upright)
        self._strokes = _stroke("retreat", retreat), _stroke("approach", approach)
        self.up = self._poses(start).matrix()[2, :3]

    def _poses(self, q: np.ndarray) -> Pose:
        return self._kinematics.pose(q, self.tool)

    def tilts(self, q: np.ndarray) -> np.ndarray:
        return np.arccos((self._poses(q).matrix()[..., 2, :3] @ self.up).clip(-1, 1))

    def has_stroke(self, end: int) -> bool:
        return self._strokes[end] is not None

    def _offset(self, pose: Pose, end: int) -> np.ndarray | None:
        """Of the stroke at the start (0) or the goal (1), from that end inward."""
        if (stroke := self._strokes[end]) is None:
            return None
        return -stroke * pose.matrix()[:3, 2] if isinstance(stroke, float) else stroke * (1 - 2 * end)

    def direction(self, q: np.ndarray, end: int) -> np.ndarray | None:
        offset = self._offset(self._poses(q), end)
        return None if offset is None else offset / np.linalg.norm(offset)

    def line(self, q: np.ndarray, end: int, outer: np.ndarray, others: np.ndarray) -> Line | str:
        """Or why the arm cannot follow it. The stroke counts from `outer`, from which the tool was lifted to `q`.

        It stops short where it passes one of `others`, the states at the motion's other end.
        """
        pose, first = self._poses(q), self._poses(outer)
        offset, lift = self._offset(first, end), pose.position - first.position
        if offset is not None and not self.has_stroke(1 - end):
            offset = _cut_short(offset, self._poses(others).position - first.position)
        if offset is None or np.linalg.norm(offset) - np.linalg.norm(lift) <= OFF_THE_LINE:
            return Line(q[None], pose, np.zeros(3))
        if np.linalg.norm(offset := offset - lift) > _LONGEST:
            return f"it is over {_LONGEST:g} m long."
        shares = _shares(offset)[1:]
        targets = Pose(pose.position + shares * offset, pose.wxyz)
        found = self._reached(targets, q)
        line = Line(np.r_[q[None], found.q], pose, offset)
        if found.solved.all() and self._is_followed(line):
            return line
        # Solving each waypoint from the last keeps to one branch where the arm's posture changes much.
        for k, share in enumerate(shares[:, 0]):
            found = self._reached(Pose(targets.position[k], pose.wxyz), line.path[k])
            line.path[k + 1] = found.q
            if not found.solved or not self._is_followed(Line(line.path[: k + 2], pose, share * offset)):
                change = abs(found.q - line.path[k])
                jump = f"{self._solver.joint_names[change.argmax()]!r} would have to jump by {change.max():.2f}"
                fault = f"{jump}, at a limit or a singularity" if found.solved else "it is out of the arm's reach"
                return f"{self.place(line, share, end)}, {fault}."
        return line

    def place(self, line: Line, share: float, end: int) -> str:
        distance, position = share * np.linalg.norm(line.offset), line.pose.position + share * line.offset
        return f"{distance:.3f} m from the {('start', 'goal')[end]}, at {listed(position)}"

    def _reached(self, targets: Pose, near: np.ndarray) -> Found:
        return self._solver.solve(targets, near=near, hold=self._hold, tolerance=(2e-4, 2e-3), thorough=False)

    def _is_followed(self, line: Line) -> bool:
        return self._follows(np.r_[(line.path[1:] + line.path[:-1]) / 2, line.path[-1:]], line)

    def _is_along(self, first: Pose, last: Pose, ends: Iterable[int]) -> bool:
        """Whether going straight from one pose to the other keeps to the strokes at those ends, if they have any."""
        travel = last.position - first.position
        offsets = [(self._offset((first, last)[end], end), 1 - 2 * end) for end in ends]
        strokes = [sign * offset for offset, sign in offsets if offset is not None]
        if not strokes or not 0.1 * OFF_THE_LINE < np.linalg.norm(travel) <= _LONGEST:
            return False
        for stroke in strokes:
            aside = np.linalg.norm(np.cross(travel, stroke)) / max(np.linalg.norm(travel), np.linalg.norm(stroke))
            if travel @ stroke <= 0 or aside > OFF_THE_LINE:
                return False
        return bool(2 * np.arccos(min(abs(first.wxyz @ last.wxyz), 1.0)) <= TURN_ON_THE_LINE)

    def goal_on_line(self, start: np.ndarray, goal: Any) -> Any:
        """A bare position that lies along the strokes is reached without turning."""
        if not isinstance(goal, Mapping) or list(goal) != [self.tool] or isinstance(goal[self.tool], Pose):
            return goal
        first, position = self._poses(start), target_row(goal[self.tool])[..., :3]
        along = position.ndim == 1 and self._is_along(first, Pose(position, first.wxyz), (0, 1))
        return {self.tool: Pose(position, first.wxyz)} if along else goal

    def joining(self, first: np.ndarray, last: np.ndarray, ends: Iterable[int]) -> Line | None:
        """The line between two configurations, if it runs along the strokes at those ends and the arm can follow it."""
        a, b = self._poses(first), self._poses(last)
        if not self._is_along(a, b, ends):
            return None
        shares = _shares(offset := b.position - a.position)
        path = first + shares * (last - first)
        if len(inner := shares[1:-1]):
            wxyz = (1 - inner) * a.wxyz + inner * np.copysign(1.0, a.wxyz @ b.wxyz) * b.wxyz
            path[1:-1] = self._reached(Pose(a.position + inner * offset, wxyz), path[1:-1]).q
        return line if self._is_followed(line := Line(path, a, offset)) else None

    def reversed(self, line: Line) -> Line:
        return Line(line.path[::-1], self._poses(line.path[-1]), -line.offset)

    def timed(self, line: Line, end: int, rates: np.ndarray) -> Curve:
        """From rest to rest, in the direction of travel. It stops on the way only if no smooth curve keeps to it."""
        path = line.path[::-1] if end else line.path
        for degree in (own for own in _DEGREES if own < len(path)):
            curve = without_stopping(path, degree, rates)
            q = curve.at(curve.times(_SAMPLES_PER_PIECE))
            if self._follows(q[::-1] if end else q, line, 0.3):
                return curve
        return stopping_at_each(path, rates)

    def continued(self, line: Line, rates: np.ndarray, limits: np.ndarray) -> Iterator[Curve]:
        """Curves that keep a moving start on the line: to its far end, the quickest first, and then braking hard.

        `rates` is the joints' velocity and acceleration.
        """
        times, length = np.array([[-1e-3], [0.0], [1e-3]]), np.linalg.norm(line.offset)
        near = self._poses(line.path[0] + times * rates[0] + times**2 / 2 * rates[1]).position
        shares = near @ line.offset / length**2
        pace = np.array([(shares[2] - shares[0]) / 2e-3, np.diff(shares, 2)[0] / 1e-6])
        shortest = (abs(line.path[-1] - line.path[0]) / limits[0]).max()
        smooth = (continuing(line.path, rates, pace, time) for time in _DURATIONS if time > shortest)
        for curve in itertools.chain(smooth, [braking_together(line.path[0], rates, limits)]):
            if (curve.extremes()[2] <= limits * (1 + 1e-6)).all():
                q = curve.at(curve.times(_SAMPLES_PER_PIECE))
                along = (self._poses(q).position - line.pose.position) @ line.offset / length
                back = (np.maximum.accumulate(along) - along).max()
                if back <= 0.1 * OFF_THE_LINE and self._follows(
                    q, line._replace(offset=line.offset * along[-1] / length)
                ):
                    yield curve

    def has_arrived(self, q: np.ndarray, goal: np.ndarray) -> bool:
        """Whether the tool is too near the goal for the rest of the way to leave any line."""
        states = q + np.linspace(0, 1, _SAMPLES_PER_PIECE)[:, None] * (goal - q)
        return bool(np.ptp(self._poses(states).position, axis=0).max() <= OFF_THE_LINE / 2)

    def _follows(self, q: np.ndarray, line: Line, share: float = 1.0) -> bool:
        """Whether those states keep to the line, within that share of the tolerance, until one is at its far end."""
        if not (length := np.linalg.norm(line.offset)):
            return True
        poses, way = self._poses(q), line.offset / length
        offsets = poses.position - line.pose.position
        along = offsets @ way
        aside = np.linalg.norm(offsets - along.clip(0)[:, None] * way, axis=1)
        turns = 2 * np.arccos(abs(poses.wxyz @ line.pose.wxyz).clip(max=1))
        there = np.flatnonzero(along >= length - OFF_THE_LINE)
        kept = (aside <= share * OFF_THE_LINE) & (turns <= TURN_ON_THE_LINE)
        return bool(len(there)) and bool(kept[: there[0]].all())

    def allows(self, curve: Curve, retreat: Line, approach: Line) -> bool:
        q = curve.at(curve.times(_SAMPLES_PER_PIECE))
        level = not self.tilt or self.tilts(q).max() <= 0.99 * self.tilt
        return bool(level) and self._follows(q, retreat) and self._follows(q[::-1], approach)
