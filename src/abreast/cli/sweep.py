"""`abreast sweep` trains over seeds and settings, and compares the results."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import tyro

from abreast.cli.flags import Changes, Switch
from abreast.cli.progress import progress_display
from abreast.cli.terminal import printable
from abreast.cli.train import recorder, run_training_command, setting_changes
from abreast.errors import AbreastError
from abreast.learn.sweeps import sweep


def sweep_command(
    task: str,
    /,
    out: Path,
    vary: Annotated[list[str], tyro.conf.UseAppendAction] = [],  # noqa: B006  tyro appends to a copy.
    seeds: tuple[int, ...] = (0, 1, 2),
    episodes: int = 256,
    algo: str | None = None,
    start: Path | None = None,
    history: int | None = None,
    privileged: Switch = False,
    device: str = "cpu",
    learner_device: str | None = None,
    threads: int | None = None,
    settings: Path | None = None,
    evaluations: int = 0,
    videos: int = 0,
    video_seconds: float = 4.0,
    wandb: str | None = None,
    **flag_changes: Changes | None,
) -> None:
    """Train a policy for each seed and each combination of values. The other flags are those of `abreast train`.

    Args:
        task: A name from `abreast tasks`, gymnasium:ID, or your own FILE.py.
        out: The sweep's folder. Run the command again to finish a sweep, or to add seeds or values to it.
        vary: NAME=VALUE,VALUE, such as ppo.epochs=2,4 or "ppo.hidden=[64],[64,64]". Repeat the flag for each setting.
        seeds: The seeds with which each combination is trained.
        episodes: How many episodes score each run.
    """
    values: dict[str, list[Any]] = {}
    for name, listed in map(_parse_values, vary):
        values.setdefault(name, []).extend(listed)
    with progress_display(f"Sweeping {task} into {out}") as progress:
        result = sweep(
            task,
            out,
            vary=values,
            seeds=seeds,
            episodes=episodes,
            algo=algo,
            start=start,
            history=history,
            privileged=privileged,
            device=device,
            learner_device=learner_device,
            threads=threads,
            progress=progress,
            evaluations=evaluations,
            videos=videos,
            record=recorder(videos, video_seconds),
            wandb=wandb,
            **setting_changes(task, settings, flag_changes),
        )
    print("", *map(printable, str(result).splitlines()), sep="\n")
    print(f"\nWrote runs.csv, summary.csv and sweep.png in {printable(out)}")
    if failed := sum(bool(trial.error) for trial in result.trials):
        raise AbreastError(f"{failed} of {len(result.trials)} runs failed. runs.csv has the reasons.")


def _parse_values(text: str) -> tuple[str, list[Any]]:
    """Parse NAME=VALUE,VALUE. The values are TOML's, but words need no quotes."""
    name, _, values = text.partition("=")
    if not values:
        raise AbreastError(f"--vary takes NAME=VALUE,VALUE, such as ppo.epochs=2,4, not {text!r}.")
    listed = _toml_values(values) or [(_toml_values(word) or [word.strip()])[0] for word in values.split(",")]
    return name.replace("-", "_"), listed


def _toml_values(text: str) -> list[Any]:
    """Return the values in a list that lacks its brackets, or none if it is not TOML."""
    try:
        return tomllib.loads(f"values = [{text}]")["values"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return []


def main(arguments: list[str]) -> None:
    run_training_command(sweep_command, "sweep", arguments)
