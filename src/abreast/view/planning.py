"""`ab.PlanViewer`: a plan in the browser, made anew whenever its goal or an obstacle is dragged."""

import functools
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.model.joint_set import Hold, JointSet
from abreast.model.kinematics import Kinematics
from abreast.plan.obstacles import PointCloud
from abreast.plan.plan import Plan
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene
from abreast.view.scenery import HELD, OBSTACLE, draw_obstacle, draw_traces
from abreast.view.viewer import FRAME_SECONDS, Viewer

_SPEED, _PAUSE_SECONDS = 1.5, 0.6  # The speed is in joint space.


class PlanViewer(Viewer):
    """Plays `planner.plan(start, goal, scene, hold)` in a loop. Click an obstacle to drag it, which changes `scene`.

    Args:
        plan: an answer that you already have. It is shown, solved or not, until something is dragged.

    Attributes:
        plan: the latest.
    """

    def __init__(
        self,
        planner: Planner,
        start: Any,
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
        self._scene, self._start, self._goal = Scene() if scene is None else scene, np.array(start, float), goal
        self._plan = functools.partial(planner.plan, start, scene=self._scene, hold=hold, timeout=timeout)
        self.plan, self._stale = self._plan(goal) if plan is None else plan, threading.Event()
        self._joints, self._hold = JointSet(planner.model, planner.joint_names), hold
        self._kinematics = Kinematics(planner.model, planner.joint_names, threads=1, hold=hold)
        super().__init__(planner.model, host=host, port=port, sliders=False)
        with self.server.gui.add_folder("Plan", order=-1):
            self._status = self.server.gui.add_text("Result", "", multiline=True, disabled=True)
            self._playing = self.server.gui.add_checkbox("Play", True)
            self._progress = self.server.gui.add_slider("Along the path", 0.0, 1.0, 0.001, 0.0, marks=())
        self._obstacles = {name: self._add_obstacle(k, name) for k, name in enumerate(self._scene)}
        self._chosen: str | None = None
        self._handle = self.server.scene.add_transform_controls("/chosen", scale=0.25, depth_test=False, visible=False)
        self._handle.on_update(self._drag_obstacle)
        tools = goal if isinstance(goal, Mapping) else self._tool_poses(np.reshape(goal, (-1, len(self._start)))[0])
        self._targets = {tool: self._add_target(k, pose) for k, (tool, pose) in enumerate(tools.items())}
        self._turned = {tool for tool, pose in tools.items() if isinstance(pose, Pose)}
        self._frame_the_motion()
        self._states, self._clock = self._show_plan(), 0.0
        self._animate(self._advance)

    def _frame_the_motion(self) -> None:
        states = self.plan.interpolated(0.2) if self.plan.solved else self._start[None]
        points = self._kinematics.pose(states, list(self.model.link_names)).position.reshape(-1, 3)
        points = np.vstack([points, *(handle.position for handle in self._targets.values())])
        self.frame(points)

    def _tool_poses(self, q: np.ndarray) -> dict[str, Pose]:
        names = [self.model.link_names[link] for link in self._joints.limb_ends()]
        return {name: self._kinematics.pose(q, name) for name in names}

    def _add_obstacle(self, number: int, name: str) -> Any:
        held = name in self._scene.attached
        drawn = draw_obstacle(self.server.scene, f"/obstacles/{number}", self._scene[name], HELD if held else OBSTACLE)
        if not held and not isinstance(self._scene[name], PointCloud):
            drawn.on_click(lambda _: self.choose(name))
        return drawn

    def _add_target(self, number: int, pose: Any) -> Any:
        full = isinstance(pose, Pose)
        pose = pose if full else Pose(pose)
        handle = self.server.scene.add_transform_controls(
            f"/goal/{number}", 0.2, depth_test=False, disable_rotations=not full, position=pose.position, wxyz=pose.wxyz
        )
        handle.on_update(self._drag_goal)
        return handle

    def choose(self, name: str) -> None:
        """Put the handle on that obstacle."""
        pose, self._chosen = self._scene[name].pose, None
        self._handle.position, self._handle.wxyz, self._handle.visible = pose.position, pose.wxyz, True
        self._chosen = name

    def _drag_obstacle(self, _: Any) -> None:
        if (name := self._chosen) is not None:
            self._obstacles[name].position, self._obstacles[name].wxyz = self._handle.position, self._handle.wxyz
            with self.lock:
                self._scene.move(name, Pose(self._handle.position, self._handle.wxyz))
            self._stale.set()

    def _drag_goal(self, _: Any) -> None:
        self._goal = {
            tool: Pose(own.position, own.wxyz) if tool in self._turned else own.position
            for tool, own in self._targets.items()
        }
        self._stale.set()

    def _replan(self) -> np.ndarray:
        self._stale.clear()
        began = time.perf_counter()
        self.plan = self._plan(self._goal)
        return self._show_plan(f", in {1000 * (time.perf_counter() - began):.1f} ms")

    def _show_plan(self, took: str = "") -> np.ndarray:
        """Returns the states to play."""
        plan = self.plan
        summary = f"{len(plan.path)} waypoints, {plan.length:.2f} long{took}"
        self._status.value = summary if plan.solved else f"Not solved. {plan.reason}"
        states = plan.interpolated(_SPEED * FRAME_SECONDS / 2) if plan.solved else self._start[None]
        draw_traces(self.server.scene, self._kinematics.pose(states, list(self._targets)).position)
        return states

    def _advance(self, seconds: float) -> None:
        if self._stale.is_set():
            self._states = self._replan()
        if self._playing.value:
            duration = max(self.plan.length / _SPEED, FRAME_SECONDS)
            self._clock = (self._clock + seconds) % (duration + _PAUSE_SECONDS)
            self._progress.value = round(min(self._clock / duration, 1.0), 3)
        q = self._states[round(self._progress.value * (len(self._states) - 1))]
        self.update(self._joints.qpos(q, self._joints.held_values(self._hold)))
        for name, link in self._scene.attached.items():
            pose = self._kinematics.pose(q, link) @ self._scene[name].pose
            self._obstacles[name].position, self._obstacles[name].wxyz = pose.position, pose.wxyz
