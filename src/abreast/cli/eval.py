"""abreast eval"""

import argparse
import json as json_format
import math
import os
from pathlib import Path
from typing import Any, Literal

from abreast.cli.flags import Switch, run_command, subject_of
from abreast.learn.evaluate import evaluate
from abreast.learn.runs.run import Run
from abreast.settings import updated
from abreast.tasks import catalogue


def score(
    run: Path,
    /,
    engine: Literal["abreast", "mujoco", "gymnasium"] = "abreast",
    json: Switch = False,
    episodes: int = 256,
    seed: int = 1_000_000,
    threads: int | None = None,
    task: str | None = None,
    config: Any = None,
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
    scores = evaluate(run, engine=engine, episodes=episodes, seed=seed, threads=threads, task=task, config=config)
    if json:  # It has no NaN.
        print(json_format.dumps({name: value if math.isfinite(value) else None for name, value in scores.items()}))
    else:
        print("\n".join(f"{name:18} {value:.4g}" for name, value in scores.items()))


def _settings_of_the_run(arguments: list[str]) -> Any:
    """They become flags, to score where the policy was not trained."""
    folder = subject_of(arguments, lambda word: os.path.isfile(os.path.join(word, "run.json")))
    if folder is None:
        return None
    parser = argparse.ArgumentParser(prog="abreast eval", add_help=False, allow_abbrev=False)
    parser.add_argument("--task")
    run, given = Run.open(folder), parser.parse_known_args(arguments)[0].task
    # The run's own word for its task must never name a file to import.
    if not catalogue.is_file(given) and (run.task_origin != "abreast" or run.task_name not in catalogue.names()):
        return None
    config = catalogue.entry(given if catalogue.is_file(given) else run.task_name).config
    return config and updated(config, run.task_config)


def main(arguments: list[str]) -> None:
    run_command(score, "eval", arguments, config=_settings_of_the_run(arguments))
