"""The result of task planning: a schedule of moves, picks and places."""

from typing import Any, NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.plan.scene import Scene
from abreast.plan.trajopt.move import Move


class Step(NamedTuple):
    """A move, and what the gripper does at its end."""

    action: str  # "pick" or "place"; "withdraw" before the fingers change their opening; "return" to the start
    item: str | None
    move: Move
    hold: dict[str, Any]  # the other joints during the move, the fingers among them
    scene: Scene  # during the move, with every item's shapes. Those that are carried are attached.
    pose: Pose | None  # where the item rests


class Schedule(NamedTuple):
    """The result of `TaskPlanner.solve`: the steps to carry out, in order."""

    solved: bool
    steps: tuple[Step, ...]
    poses: dict[str, Pose]  # of every item, at the end
    reason: str  # why it is not solved

    def __bool__(self) -> bool:
        return self.solved

    @property
    def duration(self) -> float:
        return sum(step.move.duration for step in self.steps)


def joined(first: Move, second: Move) -> Move:
    """Returns one move followed by another, which starts where the first ends and has the same `dt`."""
    q = np.r_[first.q, second.q[1:]]
    qd = np.r_[first.qd, second.qd[1:]]
    qdd = np.r_[first.qdd, second.qdd[1:]]
    return second._replace(t=second.t[1] * np.arange(len(q)), q=q, qd=qd, qdd=qdd)
