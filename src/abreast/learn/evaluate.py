"""`ab.evaluate`: the score of a trained policy."""

import itertools
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.env.adapters.gymnasium_task import GymnasiumTask
from abreast.errors import AbreastError, AbreastWarning, unknown_name, whole_number
from abreast.learn.environments import worlds_of
from abreast.learn.runs.run import Run

ENGINES = ("abreast", "mujoco", "gymnasium")
_MOST_FOREIGN_STEPS = 10_000  # Such an environment may have no time limit.


def evaluate(
    run: Run | str | os.PathLike[str],
    *,
    engine: str = "abreast",
    episodes: int = 256,
    seed: int = 1_000_000,
    task: Any = None,
    config: Any = None,
    threads: int | None = None,
) -> dict[str, float]:
    """Run whole episodes without exploration noise, with the task's randomisation and pushes.

    Returns the mean `return` and `episode_seconds`, each measure's mean over all steps, each outcome's mean over the
    episodes, and for each termination the share of episodes that it ended, as `<name>_rate`. A team's are means over
    its agents. If the task has a scripted policy, its return and outcomes in the same episodes are `scripted_<name>`.

    Args:
        engine: "abreast" or "mujoco", which get the same episodes; or "gymnasium", for a task that copies one.
        task: the task to score on, or its Python file. It is needed if the run was trained on your own.
        config: a dict of the task's settings to change, to score where it was not trained.
    """
    run, episodes = Run.given(run, task), whole_number("episodes", episodes, 1)
    if engine not in ENGINES:
        raise unknown_name("engine", engine, ENGINES)
    network, built = run.network(), run.task(config)
    from abreast.learn.networks.modules import Actor

    policy = Actor(network)
    if isinstance(built, GymnasiumTask):
        worlds = episodes if isinstance(built.source, str) else built.source.num_envs
        return score(worlds_of(built, worlds, K.Cpu(1), engine), policy, seed)
    if engine == "gymnasium":
        if built.gymnasium is None:
            raise AbreastError(f'{built.name!r} is none of Gymnasium\'s environments. Try engine="mujoco".')
        twin = worlds_of(GymnasiumTask(built.gymnasium), episodes, K.Cpu(1))
        return score(twin, lambda seen: policy(seen) / built.action_limit, seed)
    env = worlds_of(built, episodes, K.Cpu(threads), engine)
    scores, script = score(env, policy, seed), built.scripted
    if script is not None:
        layout = env.observation_layout.items()
        theirs = score(env, lambda seen: script({name: seen[..., columns] for name, columns in layout}), seed)
        scores |= {f"scripted_{name}": theirs[name] for name in ("return", *built.outcomes)}
    return scores


def score(env: Any, policy: Callable[[Any], Any], seed: int) -> dict[str, float]:
    """Of one episode in each world."""
    episodes, agents, steps = env.num_envs, env.task.team_size, 0
    total, measures, endings = 0.0, defaultdict[str, float](float), defaultdict[str, float](float)
    for running, ended, rewards, info in _first_episodes(env, policy, seed):
        steps, total = steps + int(running.sum()), total + rewards[running].sum(dtype=float) / agents
        for name, values in info.get("measures", {}).items():
            measures[name] += values[running].sum(dtype=float) / agents
        for name, values in info.get("outcomes", {}).items():
            endings[name] += values[running & ended].sum(dtype=float) / agents
        for name, values in info.get("terminations", {}).items():
            endings[f"{name}_rate"] += values[running].sum()
        if "failed" in info:
            endings["non_finite_rate"] += info["failed"][running].sum()
    scores = {
        "return": float(total / episodes),
        **{name: float(value / steps) for name, value in measures.items()},
        **{name: float(count / episodes) for name, count in endings.items()},
    }
    if isinstance(env.task, GymnasiumTask):  # It has no clock.
        return scores | {"episode_steps": steps / episodes}
    return scores | {"episode_seconds": steps * env.task.dt / episodes}


def _first_episodes(env: Any, policy: Callable[[Any], Any], seed: int) -> Iterator[tuple[Any, Any, Any, Any]]:
    """For each step: which worlds are still in their first episode, which it ends, the rewards and the info."""
    observations, running = env.reset(seed=seed)[0], np.ones(env.num_envs, bool)
    for _ in range(_MOST_FOREIGN_STEPS) if isinstance(env.task, GymnasiumTask) else itertools.count():
        observations, rewards, terminated, truncated, info = env.step(policy(observations))
        yield running, (ended := terminated | truncated), rewards, info
        if not (running := running & ~ended).any():
            return
    message = f"{running.sum()} episodes had not ended after {_MOST_FOREIGN_STEPS:,} steps, and were cut short there."
    warnings.warn(message, AbreastWarning, stacklevel=4)
