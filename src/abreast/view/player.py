"""This module defines `ab.play`, which shows a trained policy at work in the browser."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from abreast.env.task import Task
from abreast.learn.runs.run import Run
from abreast.view.page import set_value
from abreast.view.policy_runner import PolicyRunner
from abreast.view.viewer import Viewer

if TYPE_CHECKING:
    import viser

_MAX_SECONDS_PER_FRAME = 0.1  # A machine that cannot keep up plays in slow motion, and never falls further behind.


def play(
    run: Run | str | os.PathLike[str],
    *,
    task: Task | str | None = None,
    worlds: int = 16,
    command: ArrayLike | None = None,
    seed: int = 0,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> "Player":
    """Return a viewer whose robots run a trained policy in the background. `wait()` blocks, and `close()` ends it.

    Args:
        run: a `Run`, or its folder.
        task: the `Task`, or its Python file, if the run was trained on a task of your own.
        command: the values at which to hold the task's command. By default, the command is random as in training.
    """
    return Player(PolicyRunner(Run.given(run, task), worlds, command, seed), host, port)


class Player(Viewer):
    """This viewer steps its worlds under a policy, in real time, until it is closed."""

    _follows_at_first = True

    def __init__(self, runner: PolicyRunner, host: str, port: int) -> None:
        super().__init__(runner.env, worlds=runner.env.num_envs, host=host, port=port)
        self.runner = runner
        gui = self.server.gui
        with gui.add_folder("Play", order=-2):
            self._paused = gui.add_checkbox("Pause", False)
            self._add_button("Reset", runner.reset)
            self._add_button("Push", runner.push)
            self._real_time_factor = gui.add_number("Speed, × real time", 1.0, step=0.01, disabled=True)
        if runner.task.commands:
            self._add_command_sliders()
        with gui.add_folder("Reward per step", order=100):
            self._rewards = {name: gui.add_number(name, 0.0, step=0.001, disabled=True) for name in runner.rewards}
        self._unsimulated_seconds = 0.0  # Frames leave this remainder, which is less than one control step.
        self._animate(self._advance)

    def _add_button(self, label: str, action: Callable[[], None]) -> None:
        def on_click(_: object) -> None:
            with self.lock:
                action()
                self.update()

        self.server.gui.add_button(label).on_click(on_click)

    def _add_command_sliders(self) -> None:
        """Add a slider for each of the task's commands, and a checkbox that leaves them random."""
        gui = self.server.gui
        held_command = self.runner.command
        sliders = []
        with gui.add_folder("Command", order=-1):
            is_random = gui.add_checkbox("Random", held_command is None)
            for index, (name, (low, high)) in enumerate(self.runner.task.commands.items()):
                value = float(np.clip(0.0, low, high) if held_command is None else held_command[index])
                # viser needs a range that is not empty and that holds the value.
                sliders.append(
                    gui.add_slider(name, min(low, value), max(high, value, low + 0.01), 0.01, value, marks=())
                )

        def on_update(event: "viser.GuiEvent") -> None:
            if event.target is not is_random:  # Moving a slider takes control.
                set_value(is_random, False)
            self.runner.command = None if is_random.value else np.array([slider.value for slider in sliders])

        is_random.on_update(on_update)
        for slider in sliders:
            slider.on_update(on_update)

    def _advance(self, seconds: float) -> None:
        if self._paused.value:
            return
        simulated = min(seconds, _MAX_SECONDS_PER_FRAME)
        steps, self._unsimulated_seconds = divmod(self._unsimulated_seconds + simulated, self.runner.task.dt)
        for _ in range(int(steps)):
            self.runner.step()
        self.update()
        set_value(self._real_time_factor, round(0.9 * self._real_time_factor.value + 0.1 * simulated / seconds, 3))
        for name, value in self.runner.rewards.items():
            set_value(self._rewards[name], round(value, 3))
