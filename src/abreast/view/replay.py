"""`ab.Replay`: a motion that is already known, played in a loop in the browser."""

import colorsys
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from abreast.arrays import finite_array, finite_number
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.model.joint_set import Hold, JointSet
from abreast.model.model import Model, require_model
from abreast.plan.scene import Scene, checked_scene
from abreast.plan.tamp.schedule import Schedule
from abreast.plan.trajopt.move import Move
from abreast.rendering.figure import Figure
from abreast.view.scenery import OBSTACLE, draw_obstacle, draw_traces
from abreast.view.viewer import Viewer

_PAUSE_SECONDS = 1.0
_MOST_TRACED = 2000


class _Clip(NamedTuple):
    t: np.ndarray
    qpos: np.ndarray
    scene: Scene
    at: Callable[[float], Any]  # the qpos at any time within it


class Replay(Viewer):
    """A viewer that plays a motion in a loop, with a slider for the time.

    Args:
        motion: a `Move`, a `Schedule`, or a pair of times and rows of `qpos`.
        scene, hold: as they were for a `Move`. A schedule has its own.
        trace: a link whose path is drawn.
    """

    def __init__(
        self,
        model: Model,
        motion: Any,
        scene: Scene | None = None,
        hold: Hold = None,
        trace: str | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
    ) -> None:
        self._clips = clips = _clips(require_model("Replay", model), motion, checked_scene(scene), hold)
        self._ends = np.cumsum([clip.t[-1] for clip in clips])
        whole, site = np.concatenate([clip.qpos for clip in clips]), model.tree.frame(trace or "world")
        poses = Figure.of(model).poses(whole[:: 1 + len(whole) // _MOST_TRACED])
        super().__init__(model, host=host, port=port, sliders=False)
        places = [shape.pose.position for name, shape in clips[0].scene.items() if name not in clips[0].scene.attached]
        size = self.frame(np.vstack([poses.position[:, 1:].reshape(-1, 3), *places]))
        if (lowest := min((z for _, _, z in places), default=0.0)) < 0:  # A table's top would flicker in the grid.
            self._floor.position = 0.0, 0.0, 2 * lowest
        if trace is not None:
            draw_traces(self.server.scene, (poses[:, [site.link]] @ site.pose).position, size / 300)
        carried = list(dict.fromkeys(name.split("/")[0] for clip in clips for name in clip.scene.attached))
        self._shapes = {}
        for k, (name, shape) in enumerate(clips[0].scene.items()):
            looks: tuple[Any, Any] = OBSTACLE, 0.55
            if (item := name.split("/")[0]) in carried:
                looks = colorsys.hsv_to_rgb(0.08 + carried.index(item) / len(carried), 0.7, 0.95), None
            self._shapes[name] = draw_obstacle(self.server.scene, f"/obstacles/{k}", shape, *looks)
        with self.server.gui.add_folder("Motion", order=-1):
            self._playing = self.server.gui.add_checkbox("Play", True)
            self._seconds = self.server.gui.add_slider(
                "Seconds", 0.0, round(self._ends[-1] + 0.005, 2) or 0.01, 0.01, 0.0, marks=()
            )
        self._clock = 0.0
        self._show(self._clock)
        self._animate(self._advance)

    def seek(self, seconds: float) -> None:
        """Stop playing, and show that moment."""
        with self.lock:
            self._clock = min(max(finite_number("seconds", seconds), 0.0), self._seconds.max)
            self._playing.value, self._seconds.value = False, self._clock
            self._show(self._clock)

    def _show(self, seconds: float) -> None:
        number = min(int(np.searchsorted(self._ends, seconds)), len(self._clips) - 1)
        t, _, scene, at = self._clips[number]
        qpos = np.array(at(float(np.clip(seconds - self._ends[number] + t[-1], 0.0, t[-1]))), float)
        links, holders = self.figure.poses(qpos), scene.attached
        with self.lock, self.server.atomic():
            self.update(qpos)
            for name, shape in scene.items():
                pose: Pose = shape.pose
                if name in holders:
                    site = self.model.tree.frame(holders[name])
                    pose = links[site.link] @ site.pose @ pose
                self._shapes[name].position, self._shapes[name].wxyz = pose.position, pose.wxyz

    def _advance(self, seconds: float) -> None:
        if self._playing.value:
            self._clock = (self._clock + seconds) % (self._ends[-1] + _PAUSE_SECONDS)
            self._seconds.value = min(round(self._clock, 2), self._seconds.max)
            self._show(self._clock)
        elif self._clock != self._seconds.value:  # The slider was dragged.
            self._clock = self._seconds.value
            self._show(self._clock)


def _clips(model: Model, motion: Any, scene: Scene, hold: Hold) -> list[_Clip]:
    if isinstance(motion, (Move, Schedule)) and not (motion.solved and motion.duration):
        raise AbreastError(f"There is no motion to play. {motion.reason}")
    if isinstance(motion, Schedule):
        return [clip for step in motion.steps for clip in _clips(model, step.move, step.scene, step.hold)]
    if isinstance(motion, Move):
        joints = JointSet(model, motion.joint_names)
        held, curve = joints.held_values(hold), CubicHermiteSpline(motion.t, motion.q, motion.qd)
        rows = np.stack(np.broadcast_arrays(*joints.qpos(list(motion.q.T), held)), axis=1)
        return [_Clip(motion.t, rows, scene, lambda seconds: joints.qpos(curve(seconds).tolist(), held))]
    if isinstance(motion, (tuple, list)) and len(motion) == 2:
        t, qpos = finite_array("The times", motion[0]), finite_array("qpos", motion[1])
        if t.ndim == 1 and len(t) and qpos.shape == (len(t), model.nq) and (np.diff(t) >= 0).all():
            return [_Clip(t - t[0], qpos, scene, functools.partial(_between_rows, model, t - t[0], qpos))]
    raise AbreastError(f"Replay takes a Move, a Schedule, or rising times and as many rows of {model.nq} positions.")


def _between_rows(model: Model, t: np.ndarray, rows: np.ndarray, seconds: float) -> np.ndarray:
    """Along a line, and for a quaternion along the shorter arc."""
    after = int(np.searchsorted(t, seconds, side="right"))
    if after == len(t) or seconds == t[after - 1]:
        return rows[after - 1]
    start, end, share = rows[after - 1], rows[after], (seconds - t[after - 1]) / (t[after] - t[after - 1])
    qpos = start + share * (end - start)
    for placed in model.tree.joints:
        if placed.joint.nq >= 4:
            columns = slice(placed.positions.stop - 4, placed.positions.stop)
            a, b = (Quat(*row[columns].tolist()).normalised() for row in (start, end))
            qpos[columns] = a @ Quat.exp((a.inverse() @ b).log() * share)
    return qpos
