"""This module defines `ab.record`, which writes a video of a trained policy."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import positive_number
from abreast.env.task import Task
from abreast.errors import AbreastError, whole_number
from abreast.learn.runs.run import Run
from abreast.model.model import Model
from abreast.model.robots.extensions import extended_kinds
from abreast.rendering.camera import Camera
from abreast.rendering.video import write_video
from abreast.rendering.visual_model import VisualModel
from abreast.view.picture import MAX_PICTURE_SIZE, render
from abreast.view.policy_runner import PolicyRunner

_FRAME_SECONDS = 0.04
_MAX_SECONDS = 3600
_MIN_VIEW_OF_FLIER = 1.4  # metres across. A small drone that filled the picture would dart out of it.
_FOLLOW_GAIN = 0.3  # the share of the way to the robot that the camera's target moves in each frame


def record(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    task: Task | str | None = None,
    seconds: float = 6.0,
    width: int = 640,
    height: int = 360,
    camera: Camera | None = None,
    command: ArrayLike | None = None,
    seed: int = 0,
) -> None:
    """Write a GIF or an MP4 of one robot that runs a trained policy, at 25 frames a second.

    Args:
        run: a `Run`, or its folder.
        task: the `Task`, or its Python file, if the run was trained on a task of your own.
        camera: the viewpoint. Unless it has a target, it follows the robot.
        command: the values at which to hold the task's command. By default, the command is random as in training.
    """
    if positive_number("seconds", seconds) > _MAX_SECONDS:
        raise AbreastError(f"A video lasts at most {_MAX_SECONDS:,} seconds, not {seconds!r}.")
    width = whole_number("width", width, 2, MAX_PICTURE_SIZE)
    height = whole_number("height", height, 2, MAX_PICTURE_SIZE)

    def frames() -> Iterator[np.ndarray]:
        # This runs only once `write_video` has checked the path, so a mistyped path costs no compiling.
        runner = PolicyRunner(Run.given(run, task), 1, command, seed)
        tracker = _TrackingCamera(runner.model, runner.env.qpos[0], camera or Camera(), width / height)
        steps = 0
        for frame in range(max(1, round(seconds / _FRAME_SECONDS))):
            while (steps + 0.5) * runner.task.dt < frame * _FRAME_SECONDS:  # A frame shows the nearest control step.
                runner.step()
                steps += 1
            yield render(runner.env, width=width, height=height, camera=tracker.follow(runner.env.qpos[0]))

    write_video(Path(out), frames(), 1 / _FRAME_SECONDS)


class _TrackingCamera:
    """This camera frames the robot at its first `qpos`, and then follows it smoothly at a fixed distance."""

    def __init__(self, model: Model, qpos: np.ndarray, camera: Camera, aspect: float) -> None:
        self._visual_model = VisualModel.of(model)
        mj_model = model.source.compiled
        flies = "airframe" in extended_kinds(mj_model) or not mj_model.opt.gravity.any()
        bounds = self._visual_model.bounding_box(qpos, moving_only=True)
        if flies:
            padding = max(0.0, (_MIN_VIEW_OF_FLIER - np.ptp(bounds, axis=0).max()) / 2)
            bounds = bounds + np.array([[-padding], [padding]])
        self._camera = camera.framing(bounds, aspect)
        self._target = np.array(self._camera.target, float)
        if camera.target is not None:
            self._followed_axes = []
        elif flies or mj_model.nhfield:
            self._followed_axes = [0, 1, 2]
        else:
            self._followed_axes = [0, 1]  # On flat ground, following z would make the picture bob with the gait.

    def follow(self, qpos: np.ndarray) -> Camera:
        """Move toward the robot at `qpos`, and return the camera for this frame."""
        centre = self._visual_model.link_poses(qpos).position[self._visual_model.moving_links].mean(axis=0)
        axes = self._followed_axes
        self._target[axes] += _FOLLOW_GAIN * (centre - self._target)[axes]
        return dataclasses.replace(self._camera, target=tuple(self._target))
