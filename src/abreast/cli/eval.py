"""abreast eval"""

import json as json_format
import math
import os
from pathlib import Path
from typing import Any, Literal

from abreast.cli import run_command, with_config
from abreast.learn.evaluate import evaluate
from abreast.learn.run import Run
from abreast.settings import updated
from abreast.tasks import registry


def main(arguments: list[str]) -> None:
    defaults = _settings_of_the_run(arguments)

    def score(
        run: Path,
        /,
        engine: Literal["abreast", "mujoco", "gymnasium"] = "abreast",
        json: bool = False,
        episodes: int = 256,
        seed: int = 1_000_000,
        threads: int | None = None,
        task: str | None = None,
        config: Any = defaults,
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
        scores = evaluate(
            run,
            engine=engine,
            episodes=episodes,
            seed=seed,
            threads=threads,
            task=task,
            config=None if config == defaults else config,
        )
        as_json = {name: value if math.isfinite(value) else None for name, value in scores.items()}  # JSON has no NaN.
        print(
            json_format.dumps(as_json)
            if json
            else "\n".join(f"{name:18} {value:.4g}" for name, value in scores.items())
        )

    run_command(with_config(score, defaults), "eval", arguments)


def _settings_of_the_run(arguments: list[str]) -> Any:
    """They become flags, to score where the policy was not trained."""
    folder = next((word for word in arguments if os.path.isfile(os.path.join(word, "run.json"))), None)
    if folder is None or not any(word.startswith(("--config", "--help", "-h")) for word in arguments):
        return None
    run = Run.open(folder)
    name = next((word.removeprefix("--task=") for word in arguments if registry.is_file(word)), run.task_name)
    config = (name in registry.names() or (name != run.task_name)) and registry.entry(name).config
    return updated(config, run.task_config) if config else None
