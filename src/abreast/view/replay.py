"""This module defines `ab.Replay`, which plays a known motion in a loop in the browser."""

import colorsys

import numpy as np

from abreast.arrays import finite_number
from abreast.model.kinematics.joint_set import Hold
from abreast.model.model import Model, require_model
from abreast.plan.scene import Scene, checked_scene
from abreast.rendering.visual_model import box_around
from abreast.view.layers.planning_scene import (
    OBSTACLE_COLOUR,
    ObstacleLayer,
    Rgba,
    draw_traces,
    object_name,
    snapshot,
    tolerating_changes,
)
from abreast.view.motion_segments import Replayable, split_into_segments
from abreast.view.page import MOTION_AZIMUTH, aim_camera
from abreast.view.timeline import Timeline
from abreast.view.viewer import Viewer

_PAUSE_SECONDS = 1.0  # at the end of the motion
_MAX_TRACE_POINTS = 2000


class Replay(Viewer):
    """This viewer plays a motion in a loop, with a slider for the time.

    Args:
        motion: a `Move`, a `Schedule`, or a pair of times in seconds and rows of `qpos`.
        scene: the obstacles to show. The page follows later changes to it. A schedule carries its scenes with it.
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
        for link in {link for segment in self._segments for link in segment.scene.attached.values()}:
            model.tree.frame(link)
        super().__init__(model, host=host, port=port, sliders=False)

        attached = (name for segment in self._segments for name in segment.scene.attached)
        self._carried_objects = list(dict.fromkeys(map(object_name, attached)))
        self._obstacles = ObstacleLayer(self.server.scene, model, self._colour_of)
        with self.server.gui.add_folder("Motion", order=-1):
            self._timeline = Timeline(self.server.gui, "Seconds", float(self._end_times[-1]), decimals=2)
        self._show_moment()

        centres = self._obstacles.centres(self._segments[0].scene)
        aim_camera(self.server, box_around(np.vstack([self._swept_box(qpos), *centres])), MOTION_AZIMUTH)
        lowest_centre = min((z for _, _, z in centres), default=0.0)
        if self._floor and lowest_centre < 0:  # A table whose top is at z = 0 would flicker against the grid.
            self._floor.height = 2 * lowest_centre
        if trace is not None:
            link_poses = self._visual_model.link_poses(qpos[:: 1 + len(qpos) // _MAX_TRACE_POINTS])
            draw_traces(self.server.scene, (link_poses[:, [traced_frame.link]] @ traced_frame.pose).position)
        self._animate(self._advance)

    def seek(self, seconds: float) -> None:
        """Stop playing, and show the moment that many seconds from the start."""
        with self.lock:
            self._timeline.seek(finite_number("seconds", seconds))
            self._show_moment()

    def _colour_of(self, name: str, _is_attached: bool) -> Rgba:
        """Each object that the robot ever carries gets a hue, and the rest are translucent."""
        if object_name(name) not in self._carried_objects:
            return *OBSTACLE_COLOUR, 0.55
        hue = 0.08 + self._carried_objects.index(object_name(name)) / len(self._carried_objects)
        return *colorsys.hsv_to_rgb(hue, 0.7, 0.95), 1.0

    def _show_moment(self) -> None:
        """Show the robot and the obstacles at the timeline's position."""
        seconds = self._timeline.position
        index = min(int(np.searchsorted(self._end_times, seconds)), len(self._segments) - 1)
        segment = self._segments[index]
        seconds_in_segment = seconds - self._end_times[index] + segment.duration
        qpos = segment.qpos_at(float(np.clip(seconds_in_segment, 0.0, segment.duration)))
        scene = snapshot(segment.scene)
        with self.server.atomic(), tolerating_changes(scene):
            self.update(qpos)
            self._obstacles.draw(scene, self._visual_model.link_poses(qpos))

    def _advance(self, seconds: float) -> None:
        self._timeline.advance(seconds, _PAUSE_SECONDS)
        self._show_moment()
