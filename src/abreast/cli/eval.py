"""abreast eval"""

import json as json_format
import math
from pathlib import Path
from typing import Literal

from abreast.cli import run_command
from abreast.learn.evaluate import evaluate


def score(
    run: Path,
    /,
    engine: Literal["abreast", "mujoco", "gymnasium"] = "abreast",
    json: bool = False,
    episodes: int = 256,
    seed: int = 1_000_000,
    threads: int | None = None,
    task: str | None = None,
) -> None:
    """Score a run's latest policy over whole episodes, without exploration noise.

    Args:
        run: The folder that `abreast train` wrote.
        engine: What does the physics. The first two get the same episodes. The last is Gymnasium's own environment.
        json: Print one JSON object.
        episodes: How many to run.
        seed: Picks the episodes.
        threads: By default, every core.
        task: The Python file of your own task, if the run was trained on one.
    """
    scores = evaluate(run, engine=engine, episodes=episodes, seed=seed, threads=threads, task=task)
    as_json = {name: value if math.isfinite(value) else None for name, value in scores.items()}  # JSON has no NaN.
    print(json_format.dumps(as_json) if json else "\n".join(f"{name:18} {value:.4g}" for name, value in scores.items()))


def main(arguments: list[str]) -> None:
    run_command(score, "eval", arguments)
