"""Constraints on a tool: stay upright, and leave and arrive along straight lines."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_number, finite_vector, positive_number
from abreast.geometry.pose import Pose
from abreast.model.joint_set import Hold
from abreast.model.kinematics import Kinematics
from abreast.plan.ik import IK
from abreast.plan.timing.curves import Curve

OFF_THE_LINE, TURN_ON_THE_LINE = 1e-3, 1e-2  # the most, in metres and radians
_SPACING = 0.015  # between a line's waypoints, in metres
_SAMPLES_PER_PIECE = 12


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

    def line(self, q: np.ndarray, end: int) -> Line | None:
        """None if the arm cannot follow it."""
        pose, stroke = self._poses(q), self._strokes[end]
        if stroke is None:
            return Line(q[None], pose, np.zeros(3))
        offset = -stroke * pose.matrix()[:3, 2] if isinstance(stroke, float) else stroke * (1 - 2 * end)
        if (length := np.linalg.norm(offset)) > 10:
            return None
        shares = np.linspace(0, 1, int(length / _SPACING) + 2)[1:, None]
        targets = Pose(pose.position + shares * offset, pose.wxyz)
        found = self._solver.solve(targets, near=q, hold=self._hold, tolerance=(2e-4, 2e-3), thorough=False)
        line = Line(np.r_[q[None], found.q], pose, offset)
        middles = (line.path[1:] + line.path[:-1]) / 2
        return line if found.solved.all() and self._follows(np.r_[middles, found.q[-1:]], line) else None

    def _follows(self, q: np.ndarray, line: Line) -> bool:
        """Whether those states keep to the line until one has come to its far end."""
        if not (length := np.linalg.norm(line.offset)):
            return True
        poses, way = self._poses(q), line.offset / length
        offsets = poses.position - line.pose.position
        along = offsets @ way
        aside = np.linalg.norm(offsets - along.clip(0)[:, None] * way, axis=1)
        turns = 2 * np.arccos(abs(poses.wxyz @ line.pose.wxyz).clip(max=1))
        there = np.flatnonzero(along >= length - OFF_THE_LINE)
        return bool(len(there)) and bool(((aside <= OFF_THE_LINE) & (turns <= TURN_ON_THE_LINE))[: there[0]].all())

    def allows(self, curve: Curve, retreat: Line, approach: Line) -> bool:
        q = curve.at(curve.times(_SAMPLES_PER_PIECE))
        level = not self.tilt or self.tilts(q).max() <= 0.99 * self.tilt
        return bool(level) and self._follows(q, retreat) and self._follows(q[::-1], approach)
