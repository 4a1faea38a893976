"""`ab.IK`: configurations that bring tools to poses."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import Hold, JointSelection, JointSet
from abreast.model.model import Model, require_model
from abreast.plan.collision.self_collision import exemptions_of
from abreast.plan.collision.world import CollisionWorld, require_plannable
from abreast.plan.constraints import (
    Constraint,
    JointPositions,
    StateConstraint,
    require_honoured,
    state_constraints,
)
from abreast.plan.goals import Goal, GoalSet, PoseGoal, ToolTarget, target_rows
from abreast.plan.ik.damped_least_squares import METRES_PER_RADIAN
from abreast.plan.ik.launch import ACCURACY, ANGLE, DISTANCE, IS_SOLVED, IkLauncher, IkProblem
from abreast.plan.limits import LimitsLike, untimed_bounds
from abreast.plan.pose_constraints import AnchoredConstraint, with_state_constraints
from abreast.plan.scene import Scene, hold_in

_RANGE_TOLERANCE = 2e-6  # of position limits that are narrower than the robot's


class IkResult(NamedTuple):
    """The answers for n targets. Where a target is not solved, `q` is the nearest miss."""

    q: np.ndarray  # (n, joints)
    solved: np.ndarray  # (n,)
    error: np.ndarray  # (n, 2): metres and radians, the greatest over the tools
    goal_index: np.ndarray  # (n,): which pose of a set `q` is for, or zero where there is no set


class IK:
    """Solves inverse kinematics for many targets at once, each from many seeds.

    Args:
        link: the tool: a link or site, or a list of them.
        joints: those to solve for, as in `Kinematics`.
    """

    def __init__(
        self,
        model: Model,
        link: str | Sequence[str],
        joints: JointSelection = None,
        device: str | K.Device = "cpu",
        threads: int | None = None,
        *,
        _collisions: CollisionWorld | None = None,
    ) -> None:
        self.model = require_model("IK", model)
        self.device = K.get_device(device, threads)
        self.links = tuple(link) if isinstance(link, (list, tuple)) else (link,)
        if not self.links:
            raise AbreastError("IK needs at least one link.")
        self._joints = require_plannable(JointSet(model, joints))
        self.joint_names = self._joints.names
        self._ranges = np.array([placed.joint.limits for placed in self._joints.joints]).T
        self._collisions = _collisions
        self.launcher = IkLauncher(self._joints, self.links, self.device, self._collision_world)

    def solve(
        self,
        pose: PoseGoal | GoalSet | Mapping[str, ToolTarget] | ToolTarget,
        scene: Scene | None = None,
        seed: int = 0,
        *,
        near: ArrayLike | None = None,
        hold: Hold = None,
        tolerance: tuple[float, float] = ACCURACY,
        thorough: bool = True,
        constraints: Sequence[Constraint] = (),
        limits: LimitsLike = None,
        start: ArrayLike | None = None,
    ) -> IkResult:
        """Returns a configuration within the joint limits for each pose. One pose gives a result with no first axis.

        Args:
            pose: a `Pose`, or an array (n, 3) of positions alone. Several tools take a dict by link, or a `PoseGoal`.
                A `GoalSet` is one target, of whose poses any will do. Poses of shape (n, k) are n such sets.
            scene: answers must touch neither it nor the robot itself. `ab.Scene()` asks for only the latter.
            near: a posture, or one for each target. Of the answers that are found, the nearest to it is returned.
            tolerance: in metres and radians. Answers are mostly ten times as accurate.
            thorough: with `near`, go on to try other seeds after the first has found an answer.
            constraints: a list of `StateConstraint`, `Stance`, `OnPlane` and the like, which the answers must meet.
            limits: a `Limits`, whose position limits the answers keep within.
            start: the configuration from which constraints take what they keep. It and `near` default to each other.
        """
        hold = hold_in(scene, hold, self._joints)
        goals = [self._as_goal(goal) for goal in (pose.goals if isinstance(pose, GoalSet) else [pose])]
        targets = [target_rows(goal, self.links) for goal in goals]
        # The rows are `count` sets, each of `choices` targets.
        shape = () if isinstance(pose, GoalSet) else targets[0].shape[:-1][:1]
        count = math.prod(shape)
        sizes = [math.prod(each.shape[:-1]) for each in targets]
        choices = sum(sizes) // count if count else 1
        if not choices:
            raise AbreastError("The set of poses is empty. Give it at least one.")
        accuracy = finite_array("tolerance", tolerance)
        if accuracy.shape != (2,) or min(accuracy.tolist()) < 1e-6:
            raise AbreastError(f"tolerance is metres and radians, each 1e-6 or more, not {tolerance!r}.")
        seed = whole_number("seed", seed, 0)
        remedy = "It has no start and no motion. Call Planner.move()."
        constraints = require_honoured(constraints, (StateConstraint, AnchoredConstraint), "IK.solve()", remedy)
        near = start if near is None else near
        start_pose = functools.partial(self._start_pose, near if start is None else start, hold)
        constraints = state_constraints(with_state_constraints(constraints, start_pose, scene))
        low, high = self._ranges
        if limits is not None and (bounds := untimed_bounds(limits, self._joints, "IK.solve()")):
            # The kernel has the robot's own ranges compiled in, so narrower ones are passed as a constraint.
            low, high = bounds.low, bounds.high
            positions = JointPositions(tuple(range(len(low))))
            constraints += (StateConstraint(positions, low, high, _RANGE_TOLERANCE),)
        postures = self._postures(near, count).clip(low, high)
        problem = IkProblem(scene, hold, seed, constraints, near is not None, thorough, tuple(accuracy.tolist()))
        parts = [
            self.launcher.solve(
                goal, rows.reshape(-1, rows.shape[-1]), postures.repeat(size // max(count, 1), 0), problem
            )
            for goal, rows, size in zip(goals, targets, sizes, strict=True)
        ]
        results = np.concatenate(parts)
        winners = np.zeros(count, int)
        if choices > 1:
            winners = _best_of_each_set(results.reshape(count, choices, -1), None if near is None else postures)
            results = results[choices * np.arange(count) + winners]
        best = results.reshape(*shape, results.shape[-1])
        q = best[..., :DISTANCE].clip(low, high)
        return IkResult(q, best[..., IS_SOLVED] > 0, best[..., DISTANCE:IS_SOLVED], winners.reshape(shape))

    @functools.cached_property
    def _kinematics(self) -> Kinematics:
        return Kinematics(self.model, self.joint_names, threads=1, dtype="float64")

    def _start_pose(self, start: ArrayLike | None, hold: Hold, link: str) -> Pose:
        if start is None or np.ndim(start) != 1:
            raise AbreastError(
                f"IK.solve() has no start to take the pose of {link!r} from. "
                "Give it one configuration as start=, or give the constraint its target."
            )
        return self._kinematics.holding(hold).pose(start, link)

    def _as_goal(self, pose: Goal | Mapping[str, ToolTarget] | ToolTarget) -> PoseGoal:
        if isinstance(pose, Goal) and not isinstance(pose, PoseGoal):
            raise AbreastError(f"IK.solve() cannot take a {type(pose).__name__}. Give it poses, or an ab.PoseGoal.")
        if not isinstance(pose, PoseGoal):
            pose = PoseGoal(pose if isinstance(pose, Mapping) else {self.links[0]: pose})
        if unknown := [name for name in pose.poses if name not in self.links]:
            raise unknown_name("tool", unknown[0], map(str, self.links))
        if len(pose.poses) != len(self.links):
            raise AbreastError(f"This IK needs a dict with a pose for each of {list(self.links)}.")
        return pose

    def _postures(self, near: ArrayLike | None, count: int) -> np.ndarray:
        size = self._joints.size
        postures = np.zeros(size) if near is None else finite_array("near", near)
        if postures.shape not in ((size,), (count, size)):
            raise AbreastError(
                f"near needs {self._joints.describe()}, or a row for each pose, not shape {postures.shape}."
            )
        return postures if postures.ndim == 2 else postures[None].repeat(count, 0)

    def _collision_world(self) -> CollisionWorld:
        """Returns the collision model, which is built when a scene is first given."""
        if self._collisions is None:
            exemptions = exemptions_of(self.model, self._joints)
            self._collisions = CollisionWorld(self.model, self._joints, self.device, exemptions)
        return self._collisions


def _best_of_each_set(results: np.ndarray, postures: np.ndarray | None) -> np.ndarray:
    """Returns the index of each set's solution nearest to its posture, or else its first, or else its nearest miss."""
    solved = results[..., IS_SOLVED] > 0
    distances = 0.0 if postures is None else np.linalg.norm(results[..., :DISTANCE] - postures[:, None], axis=-1)
    misses = results[..., DISTANCE] + METRES_PER_RADIAN * results[..., ANGLE]
    return np.where(solved.any(1, keepdims=True), np.where(solved, distances, np.inf), misses).argmin(1)
