"""Explains in words why a state or a straight motion is not valid."""

import numpy as np

from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.lift_off import MAX_RESTING_DEPTH
from abreast.plan.sampling.buffers import BEYOND_LIMITS, MAX_ENDS, MAX_JOINT_VALUE
from abreast.plan.sampling.launch import SearchLauncher

TIME_RAN_OUT = "Time ran out"


class FailureReasons:
    """Explains failures in the scene that `collisions` has loaded. A fault is a colliding pair, or BEYOND_LIMITS."""

    def __init__(self, collisions: CollisionWorld, searches: SearchLauncher) -> None:
        self._collisions = collisions
        self._searches = searches

    def of_ends(self, ends: np.ndarray, faults: np.ndarray) -> str:
        """Explains why the start, or else every goal, is not valid. `ends` holds the start and then the goals."""
        end = 0 if faults[0, 0] != NO_COLLISION else 1
        goal = "The goal" if len(ends) == 2 else "Every goal is invalid. The first"
        subject = "The start" if end == 0 else goal
        state = "beyond a limit" if faults[end, 0] == BEYOND_LIMITS else "in collision"
        return f"{subject} is {state}: {self.fault(ends[end], *faults[end])} {self._remedy(*faults[end])}".strip()

    def fault(self, q: np.ndarray, part: int, other: int) -> str:
        """Names the joint that is beyond its limit at `q`, or the two things that collide."""
        collisions = self._collisions
        if part == BEYOND_LIMITS:
            low, high = np.clip(
                [placed.joint.limits for placed in collisions.joints.joints], -MAX_JOINT_VALUE, MAX_JOINT_VALUE
            ).T
            k = int(np.maximum(low - q, q - high).argmax())
            return f"{collisions.joints.names[k]!r} is at {q[k]:.5g}, and ranges from {low[k]:.5g} to {high[k]:.5g}."
        first, second = collisions.names(part, other) or ("", "")
        margin = f", or is within the margin of {collisions.margin:g} m" if collisions.margin and other >= 0 else ""
        return f"{first!r} touches {second!r}{margin}."

    def _remedy(self, part: int, other: int) -> str:
        """Returns advice for a colliding pair, or an empty string if there is none to give."""
        if part == BEYOND_LIMITS:
            return ""
        collisions = self._collisions
        first, second = collisions.names(part, other) or ("", "")
        robot_part = collisions.robot.parts[part]
        joints = collisions.joints
        if other >= 0 and joints.moved_dofs().isdisjoint(joints.tree.chains[robot_part.link]):
            return f"If it stands there, call scene.allow({second!r}, [{first!r}])."
        if collisions.resting(part, other):
            return (
                f"A held object may rest {1000 * MAX_RESTING_DEPTH:g} mm deep at most, "
                "and a stroke there must lead away from all that it touches."
            )
        if other >= 0 and robot_part.visual:
            return f"{first!r} has no collision shape, so its visual shapes count."
        if other < 0 and frozenset((first, second)) in collisions.excusable and not robot_part.attached:
            return f"If their shapes are only too coarse, pass ignore=[({first!r}, {second!r})]."
        return ""

    def along(self, path: np.ndarray) -> tuple[float, np.ndarray, str] | None:
        """Returns the first fault along a path: the fraction of the way, the state and a sentence."""
        fractions = np.linspace(0, 1, 4 * (MAX_ENDS - 1))
        waypoint_fractions = np.linspace(0, 1, len(path))
        states = np.array([np.interp(fractions, waypoint_fractions, column) for column in path.T]).T
        faults = self._searches.faults_of(states)
        invalid = np.flatnonzero(faults[:, 0] != NO_COLLISION)
        if not len(invalid):
            return None
        k = invalid[0]
        return float(fractions[k]), states[k], self.fault(states[k], *faults[k])

    def time_ran_out(self, ends: np.ndarray, timeout: float) -> str:
        """Explains a timeout, and says what blocks the straight motion to the first valid goal."""
        valid = ends[1:][self._searches.faults_of(ends[1:])[:, 0] == NO_COLLISION]
        blocked = self.along(np.r_[ends[:1], valid[:1]])
        where = ""
        if blocked:
            where = (
                f" The straight way is blocked {blocked[0]:.0%} along, at {format_numbers(blocked[1])}: {blocked[2]}"
            )
        return (
            f"{TIME_RAN_OUT} after {timeout:g} s.{where} There may be no path: allow more time, or move the obstacles."
        )


def format_numbers(values: np.ndarray) -> str:
    """Formats numbers to three decimals, without negative zeros."""
    return str((np.round(values, 3) + 0.0).tolist())
