"""`ab.play`: a trained policy at work, in the viewer or in a video."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array, positive_number
from abreast.env.task import Task
from abreast.env.world import World
from abreast.errors import AbreastError, whole_number
from abreast.learn.runs.run import Run
from abreast.model.robots.extensions import extended_kinds
from abreast.rendering.camera import Camera
from abreast.rendering.figure import Figure
from abreast.rendering.video import write_video
from abreast.tasks.catalogue import make
from abreast.view.picture import render
from abreast.view.viewer import FRAME_SECONDS, Viewer

_PUSH_SPEED = 1.0  # m/s of a floating base, or of each joint's own unit


class Performance:
    """Worlds that follow a policy, with a command that can be held."""

    def __init__(self, run: Run, worlds: int, command: Any, seed: int) -> None:
        self.task, self._policy = run.task(), run.policy()
        if not isinstance(self.task, Task):
            raise AbreastError(f"{self.task.name} has no model to show. Use its own render_mode, with run.policy().")
        self._restarted: Any = True
        self.env = make(_steerable(self.task), worlds, copy=False)
        self.command = None if command is None else finite_array("command", command)
        if self.command is not None and self.command.shape != (len(self.task.commands),):
            raise AbreastError(
                f"This task's command has {len(self.task.commands)} numbers: {', '.join(self.task.commands)}."
            )
        self._observations, _ = self.env.reset(seed=seed)
        self._rng = np.random.default_rng(seed)
        self.rewards = dict.fromkeys(["total", *self.task.rewards], 0.0)  # smoothed means over the worlds

    def step(self) -> None:
        if self.task.commands:
            self.env.memory["held_command"] = 0.0 if self.command is None else [1.0, *self.command]
        self._observations, total, _, _, info = self.env.step(self._policy(self._observations, self._restarted))
        self._restarted = info["_final_obs"].copy()
        for name, values in (info["reward_terms"] | {"total": total}).items():
            self.rewards[name] += 0.1 * (float(values.mean()) - self.rewards[name])

    def reset(self) -> None:
        (self._observations, _), self._restarted = self.env.reset(), True

    def push(self) -> None:
        floating = self.task.model.tree.joints[0].joint.kind == "free"
        kicks = self._rng.normal(size=(self.env.num_envs, 2 if floating else self.task.model.nv))
        self.env.qvel[:, : kicks.shape[1]] += _PUSH_SPEED * kicks / np.linalg.norm(kicks, axis=1, keepdims=True)


def _steerable(task: Task) -> Task:
    def hold(world: World) -> None:
        held, *command = world.memory["held_command"]
        with K.when(held > 0):
            world.memory["command"] = command

    if not task.commands:
        return task
    return task.with_terms(memory={"held_command": 1 + len(task.commands)}, events={"held_command": hold})


class Player(Viewer):
    """A viewer whose worlds run by themselves, in real time, until it is closed."""

    def __init__(self, performance: Performance, **options: Any) -> None:
        super().__init__(performance.env, worlds=performance.env.num_envs, **options)
        self.performance, gui = performance, self.server.gui
        with gui.add_folder("Play", order=-2):
            self._paused = gui.add_checkbox("Pause", False)
            gui.add_button("Reset").on_click(lambda _: self._do(performance.reset))
            gui.add_button("Push").on_click(lambda _: self._do(performance.push))
            self._speed = gui.add_number("Speed, × real time", 1.0, step=0.01, disabled=True)
        if performance.task.commands:
            self._add_command_sliders()
        with gui.add_folder("Reward per step", order=100):
            self._rewards = {name: gui.add_number(name, 0.0, step=0.001, disabled=True) for name in performance.rewards}
        self._owed = 0.0  # seconds that are still to be simulated
        self._animate(self._advance)

    def _add_command_sliders(self) -> None:
        gui, performance, ranges = self.server.gui, self.performance, self.performance.task.commands
        first = (
            [min(max(0.0, low), high) for low, high in ranges.values()]
            if performance.command is None
            else performance.command
        )
        with gui.add_folder("Command", order=-1):
            random = gui.add_checkbox("Random", performance.command is None)
            sliders = [
                gui.add_slider(name, min(low, float(x)), max(high, float(x), low + 0.01), 0.01, float(x), marks=())
                for (name, (low, high)), x in zip(ranges.items(), first, strict=True)
            ]

        def steer(event: Any) -> None:
            if event.target is not random:
                random.value = False
            performance.command = None if random.value else np.array([slider.value for slider in sliders])

        for control in (random, *sliders):
            control.on_update(steer)

    def _do(self, action: Any) -> None:
        with self.lock:
            action()
            self.update()

    def _advance(self, seconds: float) -> None:
        if self._paused.value:
            return
        # A machine that cannot keep up runs slowly.
        steps, self._owed = divmod(self._owed + min(seconds, 0.1), self.performance.task.dt)
        for _ in range(int(steps)):
            self.performance.step()
        self.update()
        self._speed.value = round(0.9 * self._speed.value + 0.1 * min(0.1 / seconds, 1.0), 3)
        for name, value in self.performance.rewards.items():
            self._rewards[name].value = round(value, 3)


def play(
    run: Run | str | os.PathLike[str],
    *,
    task: Task | str | None = None,
    worlds: int = 16,
    command: Any = None,
    seed: int = 0,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> Player:
    """Serve a field of robots that run a trained policy in the background. `wait()` blocks, and `close()` ends it.

    Args:
        task: the `Task`, or its Python file, if the run was trained on one of your own.
        command: hold the task's command at these values. By default, it is random as in training.
    """
    return Player(Performance(Run.given(run, task), worlds, command, seed), host=host, port=port)


def record(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    task: Task | str | None = None,
    seconds: float = 6.0,
    width: int = 640,
    height: int = 360,
    camera: Camera | None = None,
    command: Any = None,
    seed: int = 0,
) -> None:
    """Write a GIF or an MP4 of one robot that runs a trained policy, with the camera following it."""
    if positive_number("seconds", seconds) > 3600:
        raise AbreastError(f"A video lasts at most 3,600 seconds, not {seconds!r}.")
    width, height = whole_number("width", width, 2, 4096), whole_number("height", height, 2, 4096)

    def frames() -> Iterator[np.ndarray]:
        performance = Performance(Run.given(run, task), 1, command, seed)
        env, figure, steps = performance.env, Figure.of(performance.task.model), 0
        bounds = figure.bounds(env.qpos[0], scenery=False)
        mj = env.task.model.source.compiled
        if flying := "airframe" in extended_kinds(mj) or not mj.opt.gravity.any():
            bounds = bounds + max(0.0, 0.7 - np.ptp(bounds, axis=0).max() / 2) * np.array([[-1], [1]])
        framed, followed = (camera or Camera()).framing(bounds, width / height), 3 if flying or mj.nhfield else 2
        target = np.array(framed.target)
        for frame in range(max(1, round(seconds / FRAME_SECONDS))):
            while (steps + 0.5) * env.task.dt < frame * FRAME_SECONDS:
                performance.step()
                steps += 1
            if camera is None or camera.target is None:
                target[:followed] += (
                    0.3 * (figure.poses(env.qpos[0]).position[figure.moving].mean(0) - target)[:followed]
                )
            yield render(env, width=width, height=height, camera=dataclasses.replace(framed, target=tuple(target)))

    write_video(Path(out), frames(), 1 / FRAME_SECONDS)
