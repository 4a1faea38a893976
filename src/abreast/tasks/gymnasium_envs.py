"""The environments that `gymnasium.make` and `gymnasium.make_vec` return for the ids abreast/NAME-v0."""

from typing import Any

import gymnasium
import numpy as np

from abreast.env.task import Task
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, whole_number
from abreast.tasks.catalogue import build, make

_NO_STEP_LIMIT = 2**31 - 1  # Steps are counted in an int32.


class SingleWorldEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """One world of a task, which takes the options of `ab.make`.

    One world fills only one SIMD lane, so `gymnasium.make_vec` is many times faster.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, task: str | Task, render_mode: None = None, **options: Any) -> None:
        self.worlds = make(task, 1, autoreset_mode="Disabled", **options)
        if self.worlds.task.agents:
            raise AbreastError("A team has a reward for each agent. Use make_vec, or abreast.tasks.parallel_env.")
        self.observation_space = self.worlds.single_observation_space
        self.action_space = self.worlds.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. Without a seed, the episode's seed is drawn from `np_random`, as Gymnasium expects."""
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**63))
        observations, _ = self.worlds.reset(seed=seed, options=options)
        return observations[0].copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Take one control step. The info holds the task's measures and outcomes by name."""
        observations, rewards, terminated, truncated, info = self.worlds.step(np.asarray(action)[None])
        measures = {name: float(values[0]) for name, values in (info["measures"] | info["outcomes"]).items()}
        return observations[0].copy(), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), measures


def make_vector_env(
    task: str | Task, num_envs: int = 1, render_mode: None = None, max_episode_steps: int | None = None, **options: Any
) -> TaskEnv:
    """Return `ab.make`'s environment with Gymnasium's conventions.

    By default a world is reset in the step after its episode ends, and `max_episode_steps=-1` means no limit.
    """
    if max_episode_steps is not None:
        steps = _NO_STEP_LIMIT if max_episode_steps == -1 else whole_number("max_episode_steps", max_episode_steps, 1)
        task = build(task, options.pop("config", None))
        task = task.with_arguments(episode_seconds=steps * task.dt)
    options.setdefault("autoreset_mode", "NextStep")
    return make(task, num_envs, **options)
