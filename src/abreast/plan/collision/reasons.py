"""Why a state or a straight motion is not valid, in words."""

import numpy as np

from abreast.plan.collision.collisions import Collisions
from abreast.plan.collision.results import NOTHING
from abreast.plan.lift_off import DEEPEST
from abreast.plan.sampling.buffers import BEYOND_LIMITS, FURTHEST, MAX_ENDS
from abreast.plan.sampling.launch import Searches

TIME_RAN_OUT = "Time ran out"


class Reasons:
    """About the scene that `collisions` has loaded."""

    def __init__(self, collisions: Collisions, searches: Searches) -> None:
        self._collisions, self._searches = collisions, searches

    def of_ends(self, ends: np.ndarray, faults: np.ndarray) -> str:
        """Why the start, or else every goal, is not valid."""
        end = 0 if faults[0, 0] != NOTHING else 1
        subject = "The start" if end == 0 else "The goal" if len(ends) == 2 else "Every goal is invalid. The first"
        state = "beyond a limit" if faults[end, 0] == BEYOND_LIMITS else "in collision"
        return f"{subject} is {state}: {self.fault(ends[end], *faults[end])} {self._remedy(*faults[end])}".strip()

    def fault(self, q: np.ndarray, part: int, other: int) -> str:
        collisions = self._collisions
        if part == BEYOND_LIMITS:
            low, high = np.clip([own.joint.limits for own in collisions.joints.joints], -FURTHEST, FURTHEST).T
            k = int(np.maximum(low - q, q - high).argmax())
            return f"{collisions.joints.names[k]!r} is at {q[k]:.5g}, and ranges from {low[k]:.5g} to {high[k]:.5g}."
        first, second = collisions.names(part, other) or ("", "")
        margin = f", or is within the margin of {collisions.margin:g} m" if collisions.margin and other >= 0 else ""
        return f"{first!r} touches {second!r}{margin}."

    def _remedy(self, part: int, other: int) -> str:
        if part == BEYOND_LIMITS:
            return ""
        collisions = self._collisions
        first, second = collisions.names(part, other) or ("", "")
        own, joints = collisions.robot.parts[part], collisions.joints
        if other >= 0 and joints.moved_dofs().isdisjoint(joints.tree.chains[own.link]):
            return f"If it stands there, call scene.allow({second!r}, [{first!r}])."
        if collisions.resting(part, other):
            return (
                f"A held object may rest {1000 * DEEPEST:g} mm deep at most, "
                "and a stroke there must lead away from all that it touches."
            )
        if other >= 0 and own.visual:
            return f"{first!r} has no collision shape, so its visual shapes count."
        if other < 0 and frozenset((first, second)) in collisions.excusable and not own.attached:
            return f"If their shapes are only too coarse, pass ignore=[({first!r}, {second!r})]."
        return ""

    def along(self, path: np.ndarray) -> tuple[float, np.ndarray, str] | None:
        """The first fault among states spread over a path: the share of the way, the state, and what it is."""
        shares, marks = np.linspace(0, 1, 4 * (MAX_ENDS - 1)), np.linspace(0, 1, len(path))
        states = np.array([np.interp(shares, marks, column) for column in path.T]).T
        faults = self._searches.faults_of(states)
        for k in np.flatnonzero(faults[:, 0] != NOTHING):
            return float(shares[k]), states[k], self.fault(states[k], *faults[k])
        return None

    def time_ran_out(self, ends: np.ndarray, timeout: float) -> str:
        valid = ends[1:][self._searches.faults_of(ends[1:])[:, 0] == NOTHING]
        blocked, where = self.along(np.r_[ends[:1], valid[:1]]), ""
        if blocked:
            where = f" The straight way is blocked {blocked[0]:.0%} along, at {listed(blocked[1])}: {blocked[2]}"
        return (
            f"{TIME_RAN_OUT} after {timeout:g} s.{where} There may be no path: allow more time, or move the obstacles."
        )


def listed(values: np.ndarray) -> str:
    return str((np.round(values, 3) + 0.0).tolist())
