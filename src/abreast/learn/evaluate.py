"""`ab.evaluate`: the score of a trained policy."""

import os
from collections import defaultdict
from typing import Any

import numpy as np

from abreast.errors import whole_number
from abreast.learn.run import Run
from abreast.tasks.registry import make
from abreast.tasks.task import Task


def evaluate(
    run: Run | str | os.PathLike[str],
    *,
    engine: str = "abreast",
    episodes: int = 256,
    seed: int = 1_000_000,
    task: Task | str | None = None,
    threads: int | None = None,
) -> dict[str, float]:
    """Run whole episodes without exploration noise, with the task's randomisation and pushes.

    Returns the mean `return` and `episode_seconds`, each measure's mean over all steps, and for each termination
    the share of episodes that it ended, as `<name>_rate`.

    Args:
        engine: "abreast" or "mujoco". Both get the same episodes.
        task: the task to score on, or its Python file. It is needed if the run was trained on your own.
    """
    run = Run.given(run, task)
    policy = run.policy()
    env = make(run.task(), whole_number("episodes", episodes, 1), engine=engine, threads=threads, copy=False)
    observations, _ = env.reset(seed=seed)
    running, steps, total = np.ones(episodes, bool), 0, 0.0
    measures: dict[str, Any] = defaultdict(float)
    endings: dict[str, Any] = defaultdict(float)
    while running.any():
        observations, rewards, terminated, truncated, info = env.step(policy(observations))
        steps, total = steps + int(running.sum()), total + rewards[running].sum(dtype=float)
        for name, values in info["measures"].items():
            measures[name] += values[running].sum(dtype=float)
        for name, values in {**info["terminations"], "non_finite": info["failed"]}.items():
            endings[f"{name}_rate"] += values[running].sum()
        running &= ~(terminated | truncated)
    return {
        "return": float(total / episodes),
        **{name: float(value / steps) for name, value in measures.items()},
        **{name: float(count / episodes) for name, count in endings.items()},
        "episode_seconds": steps * env.task.dt / episodes,
    }
