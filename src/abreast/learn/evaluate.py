"""`ab.evaluate`: the score of a trained policy."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.errors import whole_number
from abreast.learn.run import Run
from abreast.tasks.env import TaskEnv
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

    Returns the mean `return` and `episode_seconds`, each measure's mean over all steps, each outcome's mean over the
    episodes, and for each termination the share of episodes that it ended, as `<name>_rate`. A team's are means over
    its agents. If the task has a scripted policy, its return and outcomes in the same episodes are `scripted_<name>`.

    Args:
        engine: "abreast" or "mujoco". Both get the same episodes.
        task: the task to score on, or its Python file. It is needed if the run was trained on your own.
    """
    run = Run.given(run, task)
    policy, built = run.policy(), run.task()
    env = make(built, whole_number("episodes", episodes, 1), engine=engine, threads=threads, copy=False)
    scores, script = score(env, policy, seed), built.scripted
    if script is not None:
        layout = env.observation_layout.items()
        theirs = score(env, lambda seen: script({name: seen[..., columns] for name, columns in layout}), seed)
        scores |= {f"scripted_{name}": theirs[name] for name in ("return", *built.outcomes)}
    return scores


def score(env: TaskEnv, policy: Callable[[Any], Any], seed: int) -> dict[str, float]:
    """Of one episode in each world."""
    observations, _ = env.reset(seed=seed)
    episodes, agents = env.num_envs, env.task.team_size
    running, steps, total = np.ones(episodes, bool), 0, 0.0
    measures: dict[str, Any] = defaultdict(float)
    endings: dict[str, Any] = defaultdict(float)
    while running.any():
        observations, rewards, terminated, truncated, info = env.step(policy(observations))
        steps, total = steps + int(running.sum()), total + rewards[running].sum(dtype=float) / agents
        for name, values in info["measures"].items():
            measures[name] += values[running].sum(dtype=float) / agents
        for name, values in info["outcomes"].items():
            endings[name] += values[running & (terminated | truncated)].sum(dtype=float) / agents
        for name, values in {**info["terminations"], "non_finite": info["failed"]}.items():
            endings[f"{name}_rate"] += values[running].sum()
        running &= ~(terminated | truncated)
    return {
        "return": float(total / episodes),
        **{name: float(value / steps) for name, value in measures.items()},
        **{name: float(count / episodes) for name, count in endings.items()},
        "episode_seconds": steps * env.task.dt / episodes,
    }
