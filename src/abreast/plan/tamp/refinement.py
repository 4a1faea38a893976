"""Turning a candidate from the optimiser into a schedule: exact configurations first, and then the moves between."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.kinematics.joint_set import Hold
from abreast.plan.ik.solver import IK
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene
from abreast.plan.tamp.fingers import Fingers
from abreast.plan.tamp.layout import FINGER_GAP, BoxedItem, level_pose
from abreast.plan.tamp.problem import Gripper, Item, Surface
from abreast.plan.tamp.schedule import Schedule, Step, joined
from abreast.plan.tamp.skeletons import Skeleton
from abreast.plan.trajopt.move import Move

_HOVER = 0.002  # An item is carried from this many metres above its support, and let go there.
_MOVE_SECONDS = 0.3


class PickAndPlaceProblem(NamedTuple):
    """The checked arguments of `TaskPlanner.solve`."""

    start: np.ndarray
    items: list[BoxedItem]
    surfaces: Sequence[Surface]
    scene: Scene  # without the items
    hold: dict[str, Any]
    stroke: float
    seed: int
    move_options: dict[str, Any]

    @property
    def initial_poses(self) -> dict[str, Pose]:
        return {boxed.item.name: boxed.item.pose for boxed in self.items}


class _Transfer(NamedTuple):
    """One action, with exact poses and configurations."""

    item: Item
    T_item_tool: Pose
    hold_open: dict[str, Any]
    hold_closed: dict[str, Any]
    q_grasp: np.ndarray
    q_hover: np.ndarray  # just above the grasp
    q_release: np.ndarray
    q_withdrawn: np.ndarray  # a stroke back from the release
    pose_before: Pose
    pose_after: Pose
    scene_before: Scene
    scene_after: Scene


class ScheduleBuilder:
    """Checks the candidates of one problem against the true shapes, and plans their moves."""

    def __init__(
        self, planner: Planner, gripper: Gripper, fingers: Fingers, ik: IK, problem: PickAndPlaceProblem
    ) -> None:
        self._planner = planner
        self._gripper = gripper
        self._fingers = fingers
        self._ik = ik
        self._problem = problem

    def why_start_is_invalid(self) -> str:
        """Returns why no move can leave the start, or else an empty string."""
        problem = self._problem
        move = self._move(problem.start, problem.start, self._scene_with(problem.initial_poses), problem.hold)
        return "" if move.solved else move.reason

    def schedule(self, skeleton: Skeleton, placements: np.ndarray, guesses: np.ndarray) -> Schedule | str:
        """Returns the schedule for one row of `Candidates.placements` and `Candidates.q`, or why it has none."""
        transfers = self._transfers(skeleton, placements, guesses)
        return transfers if isinstance(transfers, str) else self._connected(transfers)

    def _scene_with(self, poses: dict[str, Pose]) -> Scene:
        """Returns a copy of the problem's scene, with the items that `poses` names."""
        scene = copy.copy(self._problem.scene)
        for boxed in self._problem.items:
            if boxed.item.name in poses:
                for shape in boxed.item.shapes_at(poses[boxed.item.name]):
                    scene.add(shape)
        return scene

    def _move(self, start: np.ndarray, goal: np.ndarray, scene: Scene, hold: Hold, **options: Any) -> Move:
        options = self._problem.move_options | options
        return self._planner.move(
            start, goal, scene, hold, timeout=_MOVE_SECONDS, seed=self._problem.seed, tool=self._gripper.tool, **options
        )

    def _hold_at(self, width: float) -> dict[str, Any]:
        return self._problem.hold | {self._gripper.joint: self._fingers.position(width)}

    def _transfers(self, skeleton: Skeleton, placements: np.ndarray, guesses: np.ndarray) -> list[_Transfer] | str:
        """Solves each action's configurations exactly, or says why the true shapes do not allow them."""
        problem = self._problem
        poses = problem.initial_poses
        hover = Pose((0, 0, _HOVER + problem.scene.margin))
        scene = self._scene_with(poses)
        transfers = []
        for k, (item_number, surface_number) in enumerate(skeleton):
            x, y, yaw, slide, grasp_number = placements[k].tolist()
            boxed = problem.items[item_number]
            name = boxed.item.name
            grasp = boxed.grasps[int(grasp_number)]
            T_item_tool = boxed.T_base_item.inverse() @ Pose(np.multiply(slide, grasp.slide)) @ grasp.pose
            pose_before = poses[name]
            pose_after = level_pose((x, y, problem.surfaces[surface_number].pose.position[2]), yaw) @ boxed.T_base_item

            targets = [pose @ T_item_tool for pose in (pose_before, hover @ pose_before, hover @ pose_after)]
            targets.append(targets[-1] @ Pose((0, 0, -problem.stroke)))
            result = self._ik.solve(
                Pose([target.position for target in targets], [target.wxyz for target in targets]),
                near=guesses[[2 * k, 2 * k, 2 * k + 1, 2 * k + 1]],
                hold=problem.hold,
                tolerance=(1e-4, 5e-4),
                thorough=False,
            )
            q_grasp, q_hover, q_release, q_withdrawn = result.q
            if not result.solved.all() or abs(q_grasp - q_hover).max() > 0.1:
                return f"The arm could not reach {name!r} exactly."

            poses[name] = pose_after
            scene_before = scene
            scene = self._scene_with(poses)
            hold_open = self._hold_at(grasp.width + 2 * FINGER_GAP)
            for q, scene_then in ((q_grasp, scene_before), (q_release, scene)):
                if touching := self._planner.touching(q, scene_then, hold_open):
                    return f"To move {name!r}, {touching[0]!r} would touch {touching[1]!r}."
            holds = hold_open, self._hold_at(grasp.width)
            states = q_grasp, q_hover, q_release, q_withdrawn
            transfers.append(
                _Transfer(boxed.item, T_item_tool, *holds, *states, pose_before, pose_after, scene_before, scene)
            )
        return transfers

    def _connected(self, transfers: list[_Transfer]) -> Schedule | str:
        """Plans the moves of each transfer and those between, or says which fails."""
        problem = self._problem
        joint = self._gripper.joint
        poses = problem.initial_poses
        steps: list[Step] = []
        for transfer, following in itertools.zip_longest(transfers, transfers[1:]):
            name = transfer.item.name
            q = steps[-1].move.q[-1] if steps else problem.start
            # After a place, the next move begins by backing away from the item, unless a withdrawal has done that.
            retreat = problem.stroke if steps and steps[-1].action == "place" else None
            scene, hold = transfer.scene_before, transfer.hold_open
            pick = self._move(q, transfer.q_grasp, scene, hold, retreat=retreat, approach=problem.stroke)
            steps.append(Step("pick", name, pick, hold, scene, transfer.pose_before))
            if pick.solved:
                steps.append(self._place(transfer, pick.q[-1], poses))
            if steps[-1].move.solved:
                poses[name] = transfer.pose_after
                q = steps[-1].move.q[-1]
                scene = transfer.scene_after
                if following is None:
                    home = self._move(q, problem.start, scene, hold, retreat=problem.stroke)
                    steps.append(Step("return", None, home, hold, scene, None))
                elif abs(following.hold_open[joint] - hold[joint]) > 1e-9:
                    steps.append(
                        Step("withdraw", None, self._move(q, transfer.q_withdrawn, scene, hold), hold, scene, None)
                    )
            if not steps[-1].move.solved:
                return f"To move {name!r}: {steps[-1].move.reason}"
        return Schedule(True, tuple(steps), poses, "")

    def _place(self, transfer: _Transfer, q: np.ndarray, poses: dict[str, Pose]) -> Step:
        """Plans the step that carries a grasped item to its release. Its move may be unsolved."""
        item = transfer.item
        hold = transfer.hold_closed
        scene = self._scene_with({name: pose for name, pose in poses.items() if name != item.name})
        # The item touches its support at first, so the rise is planned without the item.
        move = self._move(q, transfer.q_hover, scene, hold, seeds=0)
        if move.solved:
            for shape, inertia in zip(item.shapes_at(transfer.T_item_tool.inverse()), item.inertias, strict=True):
                scene.attach(shape, self._gripper.tool, touching=self._fingers.links, mass=float(inertia.mass))
            up = np.array([0, 0, self._problem.stroke])
            carry = self._move(move.q[-1], transfer.q_release, scene, hold, retreat=up, approach=-up)
            move = joined(move, carry) if carry.solved else carry
        return Step("place", item.name, move, hold, scene, transfer.pose_after)
