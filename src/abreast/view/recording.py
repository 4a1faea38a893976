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
from abreast.rendering.camera import Camera
from abreast.rendering.video import write_video
from abreast.rendering.visual_model import VisualModel
from abreast.view.picture import MAX_PICTURE_SIZE, render
from abreast.view.policy_runner import PolicyRunner
from abreast.view.tracking import RobotTracker

_FRAME_SECONDS = 0.04
_MAX_SECONDS = 3600
_MIN_VIEW_OF_FLIER = 1.4  # metres across. A small drone that filled the picture would dart out of it.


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
        tracker = RobotTracker(runner.model, runner.env.qpos, _MIN_VIEW_OF_FLIER)
        given = camera or Camera()
        framed = given.framing(tracker.bounds, width / height)
        steps = 0
        for frame in range(max(1, round(seconds / _FRAME_SECONDS))):
            while (steps + 0.5) * runner.task.dt < frame * _FRAME_SECONDS:  # A frame shows the nearest control step.
                runner.step()
                steps += 1
            if given.target is None:
                tracker.advance(VisualModel.of(runner.model).link_poses(runner.env.qpos).position)
                framed = dataclasses.replace(framed, target=tuple(tracker.targets[0]))
            yield render(runner.env, width=width, height=height, camera=framed)

    write_video(Path(out), frames(), 1 / _FRAME_SECONDS)
