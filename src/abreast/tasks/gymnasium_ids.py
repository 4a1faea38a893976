"""The tasks under Gymnasium's own `make` and `make_vec`, as abreast/NAME-v0."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np

from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, whole_number
from abreast.tasks import catalogue


class OneWorld(gymnasium.Env[Any, Any]):
    """It takes `ab.make`'s options. One world uses one lane, so `make_vec` is many times faster."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, task: Any, render_mode: None = None, **options: Any) -> None:
        self.worlds = catalogue.make(task, 1, autoreset_mode="Disabled", **options)
        if self.worlds.task.agents:
            raise AbreastError("A team has a reward for each agent. Use make_vec, or abreast.tasks.parallel_env.")
        self.observation_space = self.worlds.single_observation_space
        self.action_space = self.worlds.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, _ = self.worlds.reset(
            seed=int(self.np_random.integers(2**63)) if seed is None else seed, options=options
        )
        return observations[0].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.worlds.step(np.asarray(action)[None])
        terms = {name: float(own[0]) for name, own in (info["measures"] | info["outcomes"]).items()}
        return observations[0].copy(), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), terms


def many_worlds(
    task: Any, num_envs: int = 1, render_mode: None = None, max_episode_steps: int | None = None, **options: Any
) -> TaskEnv:
    """As is usual in Gymnasium, a world is reset in the step after its episode ends, and −1 steps is no limit."""
    if max_episode_steps is not None:
        steps = 2**31 - 1 if max_episode_steps == -1 else whole_number("max_episode_steps", max_episode_steps, 1)
        task = catalogue.build(task, options.pop("config", None))
        task = dataclasses.replace(task, episode_seconds=steps * task.dt)
    options.setdefault("autoreset_mode", "NextStep")
    return catalogue.make(task, num_envs, **options)


def register() -> None:
    for name in catalogue.names():
        gymnasium.register(
            f"abreast/{name}-v0",
            f"{__name__}:OneWorld",
            vector_entry_point=f"{__name__}:many_worlds",
            kwargs={"task": name},
        )
