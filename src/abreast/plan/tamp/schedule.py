"""A task planner's answer."""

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
    solved: bool
    steps: tuple[Step, ...]
    poses: dict[str, Pose]  # every item's, at the end
    reason: str  # why it is not solved

    def __bool__(self) -> bool:
        return self.solved

    @property
    def duration(self) -> float:
        return sum(step.move.duration for step in self.steps)


def joined(first: Move, second: Move) -> Move:
    q, qd, qdd = (np.r_[a, b[1:]] for a, b in zip(first[2:5], second[2:5], strict=True))
    return second._replace(t=second.t[1] * np.arange(len(q)), q=q, qd=qd, qdd=qdd)
