"""One planning query, as the parts of the planner pass it to each other."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from abreast.model.kinematics.joint_set import Hold
from abreast.plan.constraints import Constraint
from abreast.plan.goals import Goal
from abreast.plan.scene import Scene


class PlanningQuery(NamedTuple):
    """The arguments that `Planner.plan` and `Planner.move` share. The start has not been checked yet."""

    start: ArrayLike
    goal: Goal
    scene: Scene | None
    hold: Hold
    simplify: bool
    timeout: float  # in seconds
    seed: int
    constraints: tuple[Constraint, ...] = ()
