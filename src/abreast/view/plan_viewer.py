"""This module defines `ab.PlanViewer`, which plans again whenever its goal or its scene changes."""

import functools
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.plan.goals import ConstrainedGoal, JointGoal, PoseGoal, alternatives, as_goal, target_row
from abreast.plan.plan import Plan
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene, checked_scene, hold_in
from abreast.rendering.visual_model import box_around
from abreast.view.layers.planning_scene import (
    OBSTACLE_COLOUR,
    ObstacleLayer,
    Rgba,
    draw_traces,
    snapshot,
    tolerating_changes,
)
from abreast.view.object_handle import HANDLE_PIXELS, ObjectHandle
from abreast.view.page import MOTION_AZIMUTH, aim_camera, set_value
from abreast.view.timeline import Timeline
from abreast.view.viewer import FRAME_SECONDS, Viewer

if TYPE_CHECKING:
    import viser

_PLAYBACK_SPEED = 1.5  # the distance in joint space that is played in a second
_PAUSE_SECONDS = 0.6  # at the end of the path
_ATTACHED_COLOUR = (0.94, 0.67, 0.24)


class PlanViewer(Viewer):
    """This viewer plays `planner.plan(start, goal, scene, hold)` in a loop, and plans again when something is dragged.

    The goal has a handle to drag it by. Clicking an object gives it one too, and dragging that changes `scene`.
    A change to `scene` from Python is drawn and planned for as well.

    Args:
        plan: an answer that you already have. It is shown, solved or not, until something changes.

    Attributes:
        plan: the latest answer.
    """

    def __init__(
        self,
        planner: Planner,
        start: ArrayLike,
        goal: Any,
        scene: Scene | None = None,
        hold: Hold = None,
        timeout: float = 1.0,
        *,
        plan: Plan | None = None,
        host: str = "127.0.0.1",
        port: int = 8080,
    ) -> None:
        if not isinstance(planner, Planner):
            raise AbreastError(f"PlanViewer takes an ab.Planner, not {type(planner).__name__}.")
        if plan is not None and not (isinstance(plan, Plan) and plan.joint_names == planner.joint_names):
            raise AbreastError("plan= takes what this planner's plan() returned.")
        self._scene = Scene() if scene is None else checked_scene(scene)
        self._shown_scene = snapshot(self._scene)
        self._fingerprint = self._shown_scene.fingerprint
        self._start = np.array(start, float)
        self._goal = goal
        self._hold = hold
        self._plan_to = functools.partial(planner.plan, start, hold=hold, timeout=timeout)
        self.plan = self._plan_to(goal, self._shown_scene) if plan is None else plan
        self._needs_replanning = threading.Event()
        self._joints = JointSet(planner.model, planner.joint_names)
        held = hold_in(self._scene, hold, self._joints)
        self._kinematics = Kinematics(planner.model, planner.joint_names, threads=1, hold=held)
        super().__init__(planner.model, host=host, port=port, sliders=False)

        gui = self.server.gui
        self._obstacles = ObstacleLayer(self.server.scene, self.model, _colour_of, clickable=True)
        with gui.add_folder("Plan", order=-1):
            self._status = gui.add_text("Result", "", multiline=True, disabled=True)
            self._timeline = Timeline(gui, "Along the path", 1.0, decimals=3)
            self._handle = ObjectHandle(self.server, self._scene, self._obstacles, self.lock)
            shows_goal = gui.add_checkbox("Goal handle", True)

        targets = self._tool_targets(goal)
        self._goal_gizmos = {tool: self._add_goal_gizmo(index, targets[tool]) for index, tool in enumerate(targets)}
        self._tools_with_orientation = {tool for tool, target in targets.items() if isinstance(target, Pose)}
        shows_goal.on_update(lambda _: self._show_goal_gizmos(shows_goal.value))

        self._show_plan()
        self._show_moment()
        self._aim_camera()
        self._animate(self._advance)

    def choose(self, name: str | None) -> None:
        """Give an object the handle to drag it by, as a click on it does. None puts the handle away."""
        with self.lock:
            self._read_scene()
            self._show_moment()
            self._handle.choose(name)

    def _tool_targets(self, goal: Any) -> Mapping[str, Pose | ArrayLike]:
        """Return a pose or a position for each tool. A goal in joint space gives the poses of the limbs' ends."""
        goal = as_goal(goal)
        first = alternatives(goal.goal if isinstance(goal, ConstrainedGoal) else goal)[0]
        if isinstance(first, PoseGoal):
            rows = {tool: target_row(target).reshape(-1, 7)[0] for tool, target in first.poses.items()}
            return {tool: Pose(row[:3], row[3:]) if row[3:].any() else row[:3] for tool, row in rows.items()}
        assert isinstance(first, JointGoal)
        first_goal = np.reshape(first.q, (-1, len(self._start)))[0]
        tools = [self.model.link_names[link] for link in self._joints.limb_ends()]
        return {tool: self._kinematics.pose(first_goal, tool) for tool in tools}

    def _add_goal_gizmo(self, index: int, target: Pose | ArrayLike) -> "viser.TransformControlsHandle":
        """Add a gizmo for one tool's target. If the target is only a position, the gizmo cannot be rotated."""
        pose = target if isinstance(target, Pose) else Pose(target)
        gizmo = self.server.scene.add_transform_controls(
            f"/goal/{index}",
            scale=HANDLE_PIXELS,
            fixed=True,
            depth_test=False,
            disable_rotations=not isinstance(target, Pose),
            position=pose.position,
            wxyz=pose.wxyz,
        )
        gizmo.on_update(self._on_goal_dragged)
        return gizmo

    def _aim_camera(self) -> None:
        """Frame the motion, the goal and the obstacles near them. The rest of a large scene would dwarf the robot."""
        goals = (gizmo.position for gizmo in self._goal_gizmos.values())
        motion = box_around(np.vstack([self._swept_box(self._qpos), *goals]))
        reach = np.linalg.norm(motion[1] - motion[0])
        centres = self._obstacles.centres(self._shown_scene)
        nearby = [centre for centre in centres if np.linalg.norm(centre - motion.mean(axis=0)) < reach]
        aim_camera(self.server, box_around(np.vstack([motion, *nearby])), MOTION_AZIMUTH)

    def _show_goal_gizmos(self, visible: bool) -> None:
        for gizmo in self._goal_gizmos.values():
            gizmo.visible = visible

    def _on_goal_dragged(self, event: "viser.TransformControlsEvent") -> None:
        if event.phase != "update":  # A mere click must not replace the goal that was given.
            return
        poses = {
            tool: Pose(gizmo.position, gizmo.wxyz) if tool in self._tools_with_orientation else gizmo.position
            for tool, gizmo in self._goal_gizmos.items()
        }
        is_constrained = isinstance(self._goal, ConstrainedGoal)
        self._goal = ConstrainedGoal(PoseGoal(poses), self._goal.constraints) if is_constrained else poses
        self._needs_replanning.set()

    def _show_plan(self, planning_seconds: float | None = None) -> None:
        """Show the plan's summary and the tools' paths, and sample the states to play."""
        plan = self.plan
        if plan.solved:
            timing = "" if planning_seconds is None else f", in {1000 * planning_seconds:.1f} ms"
            set_value(self._status, f"{len(plan.path)} waypoints, {plan.length:.2f} long{timing}")
            states = plan.interpolated(_PLAYBACK_SPEED * FRAME_SECONDS / 2)
        else:
            set_value(self._status, f"Not solved. {plan.reason}")
            states = self._start[None]
        held_values = self._joints.held_values(hold_in(self._shown_scene, self._hold, self._joints))
        self._qpos = np.array([self._joints.qpos(q, held_values) for q in states], float)
        draw_traces(self.server.scene, self._kinematics.pose(states, list(self._goal_gizmos)).position)

    def _read_scene(self) -> None:
        """Take a copy of the scene to draw and to plan in, if it has changed."""
        scene = snapshot(self._scene)
        fingerprint = scene.fingerprint
        if fingerprint != self._fingerprint:
            self._shown_scene = scene
            self._fingerprint = fingerprint
            self._needs_replanning.set()

    def _show_moment(self) -> None:
        """Show the robot and the obstacles at the timeline's position."""
        qpos = self._qpos[round(self._timeline.position * (len(self._qpos) - 1))]
        with self.server.atomic():
            self.update(qpos)
            self._obstacles.draw(self._shown_scene, self._visual_model.link_poses(qpos))
        self._handle.update(self._shown_scene)

    def _advance(self, seconds: float) -> None:
        self._read_scene()
        duration = max(self.plan.length / _PLAYBACK_SPEED, FRAME_SECONDS)
        self._timeline.advance(seconds / duration, _PAUSE_SECONDS / duration)
        try:
            with tolerating_changes(self._shown_scene):
                self._show_moment()
                # A drag sends many events, so planning waits for the next frame and answers only the latest.
                if self._needs_replanning.is_set():
                    self._needs_replanning.clear()
                    began = time.perf_counter()
                    self.plan = self._plan_to(self._goal, self._shown_scene)
                    self._show_plan(time.perf_counter() - began)
        except AbreastError as error:  # The next change to the scene may well put it right.
            self.plan = Plan(False, np.zeros((0, len(self._start))), str(error), self.plan.joint_names, None)
            self._show_plan()


def _colour_of(_name: str, is_attached: bool) -> Rgba:
    return *(_ATTACHED_COLOUR if is_attached else OBSTACLE_COLOUR), 0.8
