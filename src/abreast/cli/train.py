"""`abreast train` trains a policy, with settings from flags and from a TOML file."""

import contextlib
import functools
import os
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from abreast.arrays import positive_number
from abreast.cli.flags import Changes, Switch, preview, run_command
from abreast.cli.progress import progress_display
from abreast.env.adapters.gymnasium_task import PREFIX
from abreast.errors import AbreastError, unknown_name
from abreast.learn.monitors.monitor import Recorder
from abreast.learn.runs.starting import defaults_of
from abreast.learn.train import Saved, train
from abreast.settings import merged
from abreast.tasks import catalogue


def train_command(
    task: str,
    /,
    out: Path | None = None,
    seed: int | None = None,
    algo: str | None = None,
    start: Path | None = None,
    resume: Switch = False,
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
    """Train a policy. Ctrl-C saves it and stops.

    Args:
        task: A name from `abreast tasks`, gymnasium:ID, or your own FILE.py. With --help, the task's settings are
            listed too.
        out: The run's folder. By default, it is the first of runs/TASK, runs/TASK-2 and so on that does not exist.
        seed: The seed of the worlds and the networks, which is 0 by default.
        algo: The algorithm: ppo, which is the default, appo, grpo, sac, bc or distil. appo and grpo take ppo's
            settings, bc clones demonstrations, and distil imitates another run.
        start: Begin with the policy and the settings of this run. Observations or history may be added.
        resume: Continue the run in --out, with its settings. Only the number of samples may change.
        history: How many steps of each observation the policy sees. By default, the task says.
        privileged: Train a teacher for distil. It sees the present value of every term, even a privileged one, and no
            images.
        device: Where the physics runs: cpu or cuda.
        learner_device: Where the networks run: any PyTorch device, such as cuda or mps. By default, it is --device.
        threads: How many threads to use. By default, every core has one.
        settings: A TOML file with [config], [ppo], [sac], [bc] and [distil] tables. Flags override it.
        evaluations: How many times to score the policy during the run. The scores then choose the one in OUT/best.
        videos: How many videos to write into OUT/videos during the run.
        video_seconds: The length of each video.
        wandb: Also log to this project of Weights & Biases, as PROJECT or ENTITY/PROJECT.
    """
    if out is None and resume:
        raise AbreastError("--resume needs --out, the folder of the run to continue.")
    if out is None and "TORCHELASTIC_RUN_ID" in os.environ:
        raise AbreastError("Under torchrun, give --out: a folder that every rank can read.")
    changes = setting_changes(task, settings, flag_changes)

    folder = out or _unused_folder(task)
    is_first_rank = int(os.environ.get("RANK", 0)) == 0
    try:
        with progress_display(f"Training {task} into {folder}") as progress:
            train(
                task,
                folder,
                seed=seed,
                algo=algo,
                resume=resume,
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
                **changes,
            )
    except KeyboardInterrupt as interrupt:
        if is_first_rank:
            outcome = "Stopped and saved." if isinstance(interrupt, Saved) else "Stopped without saving."
            print(f"{outcome} To go on: abreast train {_quote(task)} --out {_quote(folder)} --resume", file=sys.stderr)
        raise
    if is_first_rank:
        task_flag = f" --task {_quote(task)}" if catalogue.is_file(task) else ""
        print(f"Done. The learning curve is {folder / 'learning_curve.png'}. The best policy is in {folder / 'best'}.")
        print(f"Next: abreast eval {_quote(folder)}{task_flag}. The same goes for play and export.")


def setting_changes(task: str, file: Path | None, flag_changes: dict[str, Changes | None]) -> dict[str, Any]:
    """Return the changes to each group of settings, from a TOML file and then from the flags."""
    tables = _read_tables(file, flag_changes.keys()) if file else {}
    if "config" in tables and _default_config(task) is None:
        raise AbreastError(f"{file} has a [config] table, but the task {task} takes no settings.")
    return {name: merged(tables.get(name, {}), flags or {}) or None for name, flags in flag_changes.items()}


def recorder(videos: int, seconds: float) -> Recorder | None:
    """Return `ab.record` if there are videos to write. Otherwise the renderer is not imported."""
    if not videos:
        return None
    from abreast.view.recording import record

    # Training waits while a video is drawn, so the picture is small.
    return functools.partial(record, seconds=positive_number("--video-seconds", seconds), width=480, height=270)


def _quote(word: str | Path) -> str:
    """Quote a word for the user's shell. Windows' command prompt does not understand single quotes."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(str(word))


def _default_config(task: str | None) -> object:
    """Return the task's default settings, or None if it has none. Gymnasium's environments never have any."""
    if task is None or task.startswith(PREFIX):
        return None
    return catalogue.entry(task).config


def _read_tables(path: Path, table_names: Collection[str]) -> dict[str, Changes]:
    """Read a TOML file that holds only tables with the given names."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AbreastError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    for name, table in tables.items():
        if name not in table_names:
            raise AbreastError(f"{path}: {unknown_name('table', name, table_names)}")
        if not isinstance(table, dict):
            raise AbreastError(f"{path}: {name} must be a table, under the heading [{name}].")
    return tables


def _unused_folder(task: str) -> Path:
    """Return the first of runs/NAME, runs/NAME-2 and so on that does not exist.

    NAME is the task's name, the ID of "gymnasium:ID", or the stem of the task's file.
    """
    without_suffix = task.rpartition(".py")[0] or task
    name = Path(without_suffix).name.rpartition(":")[2]
    folder = Path("runs", name)
    number = 1
    while folder.exists():
        number += 1
        folder = Path("runs", f"{name}-{number}")
    return folder


def run_training_command(function: Callable[..., None], name: str, arguments: list[str]) -> None:
    """Run a command that takes a task, with flags for the task's settings and the learners'."""
    learner_defaults = defaults_of(None)
    task, _, wants_help = preview(function, name, arguments, **learner_defaults)
    if task is not None and wants_help:
        # The help shows the learner settings that this task prefers, unless the task needs flags to be built.
        with contextlib.suppress(AbreastError):
            learner_defaults = defaults_of(catalogue.build_any(task))
    config = _default_config(task)
    run_command(function, name, arguments, show_defaults=wants_help, config=config, **learner_defaults)


def main(arguments: list[str]) -> None:
    run_training_command(train_command, "train", arguments)
