"""This module defines `ab.Replay`, which plays a known motion in a loop in the browser."""

import colorsys
from typing import TYPE_CHECKING

import numpy as np

from abreast.arrays import finite_number
from abreast.model.kinematics.joint_set import Hold
from abreast.model.model import Model, require_model
from abreast.plan.scene import Scene, checked_scene
from abreast.rendering.visual_model import VisualModel
from abreast.view.motion_segments import Replayable, split_into_segments
from abreast.view.planning_scene import OBSTACLE_COLOUR, draw_obstacle, draw_traces, set_pose
from abreast.view.viewer import Viewer, set_value

if TYPE_CHECKING:
    import viser

_PAUSE_SECONDS = 1.0  # at the end of the motion
_MAX_TRACE_POINTS = 2000


class Replay(Viewer):
    """This viewer plays a motion in a loop, with a slider for the time.

    Args:
        motion: a `Move`, a `Schedule`, or a pair of times in seconds and rows of `qpos`.
        scene: the obstacles to show. A schedule carries its scenes with it.
        hold: the positions of the joints that a `Move` does not move, as they were given to the planner.
        trace: the name of a link whose path is drawn.
    """

    def __init__(
        self,
        model: Model,
        motion: Replayable,
        scene: Scene | None = None,
        hold: Hold = None,
        trace: str | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
    ) -> None:
        # Everything that can refuse an argument comes before the server starts.
        self._segments = split_into_segments(require_model("Replay", model), motion, checked_scene(scene), hold)
        self._end_times = np.cumsum([segment.duration for segment in self._segments])
        traced_frame = model.tree.frame(trace or "world")
        qpos = np.concatenate([segment.qpos for segment in self._segments])
        link_poses = VisualModel.of(model).link_poses(qpos[:: 1 + len(qpos) // _MAX_TRACE_POINTS])
        super().__init__(model, host=host, port=port, sliders=False)

        first_scene = self._segments[0].scene
        centres = [obstacle.pose.position for name, obstacle in first_scene.items() if name not in first_scene.attached]
        scene_size = self._aim_camera(np.vstack([link_poses.position[:, 1:].reshape(-1, 3), *centres]))
        lowest_centre = min((z for _, _, z in centres), default=0.0)
        if lowest_centre < 0:  # A table whose top is at z = 0 would flicker against the grid.
            self._floor.position = 0.0, 0.0, 2 * lowest_centre
        if trace is not None:
            T_world_traced = link_poses[:, [traced_frame.link]] @ traced_frame.pose
            draw_traces(self.server.scene, T_world_traced.position, scene_size / 300)
        self._obstacle_nodes = self._add_obstacles(first_scene)

        with self.server.gui.add_folder("Motion", order=-1):
            self._playing = self.server.gui.add_checkbox("Play", True)
            slider_end = round(self._end_times[-1] + 0.005, 2) or 0.01
            self._time_slider = self.server.gui.add_slider("Seconds", 0.0, slider_end, 0.01, 0.0, marks=())
        self._show_moment(0.0)
        self._animate(self._advance)

    def seek(self, seconds: float) -> None:
        """Stop playing, and show the moment that many seconds from the start."""
        seconds = min(max(finite_number("seconds", seconds), 0.0), self._time_slider.max)
        with self.lock:
            set_value(self._playing, False)
            set_value(self._time_slider, seconds)
            self._show_moment(seconds)

    def _add_obstacles(self, scene: Scene) -> "dict[str, viser.SceneNodeHandle]":
        """Draw the obstacles. Each item that the robot ever carries gets a hue, and the rest are translucent."""
        attached = (name for segment in self._segments for name in segment.scene.attached)
        carried_items = list(dict.fromkeys(map(_item_name, attached)))
        nodes: dict[str, viser.SceneNodeHandle] = {}
        for index, (name, obstacle) in enumerate(scene.items()):
            if _item_name(name) in carried_items:
                hue = 0.08 + carried_items.index(_item_name(name)) / len(carried_items)
                colour = colorsys.hsv_to_rgb(hue, 0.7, 0.95)
                nodes[name] = draw_obstacle(self.server.scene, index, obstacle, colour, opacity=None)
            else:
                nodes[name] = draw_obstacle(self.server.scene, index, obstacle, OBSTACLE_COLOUR, opacity=0.55)
        return nodes

    def _show_moment(self, seconds: float) -> None:
        """Show the robot and the obstacles at a time from the start. Times after the end show the end."""
        self._shown_seconds = seconds
        index = min(int(np.searchsorted(self._end_times, seconds)), len(self._segments) - 1)
        segment = self._segments[index]
        seconds_in_segment = seconds - self._end_times[index] + segment.duration
        qpos = segment.qpos_at(float(np.clip(seconds_in_segment, 0.0, segment.duration)))
        T_world_links = self._visual_model.link_poses(qpos)
        attached = segment.scene.attached
        with self.lock, self.server.atomic():
            self.update(qpos)
            for name, obstacle in segment.scene.items():
                pose = obstacle.pose
                if name in attached:  # Its pose is relative to the frame that it is attached to.
                    frame = self.model.tree.frame(attached[name])
                    pose = T_world_links[frame.link] @ frame.pose @ pose
                set_pose(self._obstacle_nodes[name], pose)

    def _advance(self, seconds: float) -> None:
        if self._playing.value:
            moment = (self._shown_seconds + seconds) % (self._end_times[-1] + _PAUSE_SECONDS)
            set_value(self._time_slider, min(round(moment, 2), self._time_slider.max))
            self._show_moment(moment)
        elif self._time_slider.value != self._shown_seconds:  # The slider was dragged.
            self._show_moment(self._time_slider.value)


def _item_name(obstacle_name: str) -> str:
    """Return the item that an obstacle belongs to. A schedule puts the item's name before a slash."""
    return obstacle_name.partition("/")[0]
