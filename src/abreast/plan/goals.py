"""Goals: where a motion should end. Inverse kinematics, paths and trajectories all take these values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import at_most_pi, finite_array, finite_number
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.plan.constraints import StateConstraint
from abreast.plan.pose_regions import Axis, unit_axis

ToolTarget = Pose | Sequence[Pose] | ArrayLike  # A bare position leaves the tool's orientation free.


class Goal:
    """The base class of `JointGoal`, `PoseGoal` and `GoalSet`."""


@dataclass(eq=False)
class JointGoal(Goal):
    """A configuration to end in.

    Attributes:
        q: a position for each planned joint, or several rows of them, of which any one will do.
        tolerance: how far each joint may end from `q`, if `q` itself is not valid. It is one number, one for each
            joint, or two such rows, for below and above.
    """

    q: ArrayLike
    tolerance: ArrayLike | None = None


@dataclass(eq=False)
class PoseGoal(Goal):
    """A pose for each of one or more tools, which are all to be reached at once.

    Attributes:
        poses: by link or site, a `Pose` in the world, or a position in metres if any orientation will do.
            With a leading axis, or in a list, each pose is a goal of its own, and a plan reaches any one of them.
        position_tolerance: how many metres a tool may end from its position, if it cannot reach that exactly.
        rotation_tolerance: likewise, by how many radians it may be turned, or its free axis tilted.
        free_axis: an axis of the tool, as "x", "y", "z" or a direction, about which any rotation is as good.
    """

    poses: Mapping[str, ToolTarget]
    position_tolerance: float = 0.0
    rotation_tolerance: float = 0.0
    free_axis: Axis | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.poses, Mapping) or not self.poses:
            raise AbreastError(f'A pose goal needs at least one link, as in {{"tool0": pose}}, not {self.poses!r:.80}.')
        for name in ("position_tolerance", "rotation_tolerance"):
            if type(value := getattr(self, name)) is not float or value:
                setattr(self, name, finite_number(name, value, 0))
        at_most_pi("rotation_tolerance", self.rotation_tolerance)
        self.poses = {link: _as_target(link, target) for link, target in self.poses.items()}
        if self.free_axis is not None:
            unit_axis("free_axis", self.free_axis)


def _as_target(link: str, target: ToolTarget) -> ToolTarget:
    """Joins a list of poses into one with a leading axis, and refuses a joint's position."""
    if isinstance(target, (float, int, np.number)):
        raise AbreastError(
            f"A dict of goals gives each link a pose, but {link!r} has the number {target:g}. "
            "Give joint positions as a list, in the order of the planner's joint_names."
        )
    if isinstance(target, (list, tuple)) and target and all(isinstance(pose, Pose) for pose in target):
        rows = np.vstack([target_row(pose).reshape(-1, 7) for pose in target])
        return Pose(rows[:, :3], rows[:, 3:])
    return target


@dataclass(eq=False)
class RegionGoal(PoseGoal):
    """A goal that is reached wherever some constraints hold, as MoveIt's goals are.

    Attributes:
        is_centred: whether `poses`, to within the tolerances, are inside the regions. They are then tried first.
    """

    regions: tuple[StateConstraint, ...] = ()
    is_centred: bool = False


@dataclass(eq=False)
class GoalSet(Goal):
    """Several goals, of which any one will do. Those that cannot be reached are passed over.

    A result's `goal_index` counts through the members in order, with one number for each row of a member that has rows.
    """

    goals: Sequence[JointGoal | PoseGoal]

    def __post_init__(self) -> None:
        is_list = isinstance(self.goals, (list, tuple)) and len(self.goals) > 0
        if not is_list or not all(isinstance(goal, (JointGoal, PoseGoal)) for goal in self.goals):
            raise AbreastError(f"A GoalSet takes a list of ab.JointGoal and ab.PoseGoal, not {str(self.goals)[:80]}.")


@dataclass(eq=False)
class ConstrainedGoal(Goal):
    """A goal with constraints on the way to it. Since they travel together, no caller can forget the constraints."""

    goal: Goal
    constraints: tuple[StateConstraint, ...]


GoalLike = Goal | Mapping[str, ToolTarget] | ArrayLike


def as_goal(goal: GoalLike) -> Goal:
    """Returns the `Goal` that a planner's argument stands for: a dict gives poses, and numbers give joints."""
    if type(goal) is list or type(goal) is np.ndarray:  # This comes first, since a whole plan may take only 30 µs.
        if type(goal) is list and goal and isinstance(goal[0], (Goal, dict)):
            raise AbreastError("To reach any one of several goals, pass ab.GoalSet([ab.PoseGoal(...), ...]).")
        return JointGoal(goal)
    if isinstance(goal, (JointGoal, PoseGoal, GoalSet, ConstrainedGoal)):
        return goal
    if isinstance(goal, Mapping):
        return PoseGoal(goal)
    if goal is None or isinstance(goal, (Pose, Goal)):
        raise AbreastError(
            'A goal is a configuration, several of them, a pose for a link as in {"tool0": pose}, '
            f"or an ab.JointGoal, ab.PoseGoal or ab.GoalSet, not {type(goal).__name__}."
        )
    return JointGoal(goal)


def alternatives(goal: Goal) -> Sequence[Goal]:
    """Returns the members of a set of goals, or else the one goal."""
    return goal.goals if isinstance(goal, GoalSet) else [goal]


def posed_links(goal: Goal) -> set[str]:
    """Returns the links and sites for which a goal gives a pose or a position."""
    return {link for member in alternatives(goal) if isinstance(member, PoseGoal) for link in member.poses}


def target_row(target: ToolTarget) -> np.ndarray:
    """Returns the position and the quaternion, with shape (..., 7). A bare position gets a quaternion of zeros."""
    position = finite_array("A target's position", target.position if isinstance(target, Pose) else target)
    if position.shape[-1:] != (3,) or position.ndim > 3:
        raise AbreastError(
            f"A target is an ab.Pose or a position, or a row of them, not an array of shape {position.shape}."
        )
    if isinstance(target, Pose):
        wxyz = finite_array("A target's wxyz", target.wxyz)
    else:
        wxyz = np.zeros((*position.shape[:-1], 4))
    return np.concatenate([position, wxyz], axis=-1)


def target_rows(goal: PoseGoal, links: Sequence[str]) -> np.ndarray:
    """Returns the targets of those links side by side, with shape (..., 7 × links)."""
    rows = [target_row(goal.poses[link]) for link in links]
    if len(rows) == 1:
        return rows[0]
    try:
        return np.concatenate(np.broadcast_arrays(*rows), axis=-1)
    except ValueError:
        raise AbreastError(f"The tools have different numbers of poses: {[row.shape[:-1] for row in rows]}.") from None
