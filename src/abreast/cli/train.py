"""abreast train"""

import contextlib
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any, Literal

from abreast.cli.flags import Switch, run_command, subject_of, wants_help
from abreast.cli.progress import progress_display
from abreast.env.adapters.gymnasium_task import PREFIX
from abreast.errors import AbreastError, unknown_name
from abreast.learn.config import SETTINGS
from abreast.learn.runs.starting import defaults_of
from abreast.learn.train import Saved, train
from abreast.tasks import catalogue

_TABLES = ("config", *SETTINGS)


def learn(
    task: str,
    /,
    out: Path | None = None,
    seed: int | None = None,
    algo: Literal["ppo", "appo", "grpo", "sac", "bc"] | None = None,
    start: Path | None = None,
    resume: Switch = False,
    device: str = "cpu",
    learner_device: str | None = None,
    threads: int | None = None,
    settings: Path | None = None,
    config: Any = None,
    ppo: Any = None,
    sac: Any = None,
    bc: Any = None,
) -> None:
    """Train a policy. Ctrl-C saves it.

    Args:
        task: A name from `abreast tasks`, gymnasium:ID, or your own FILE.py. Give it before --help.
        out: The run's folder. By default, the first of runs/TASK, runs/TASK-2 and so on that is free.
        seed: By default, 0.
        algo: By default, ppo. appo and grpo take the same settings. bc clones demonstrations.
        start: A run whose policy to begin with, such as a clone.
        resume: Continue the run in --out, with its settings. Only the samples may change.
        device: Where the physics runs: cpu or cuda.
        learner_device: Any PyTorch device, such as cuda or mps. By default, the same as the physics.
        threads: By default, every core.
        settings: A TOML file with [config], [ppo], [sac] and [bc] tables. Flags override it.
    """
    if out is None and resume:
        raise AbreastError("--resume needs --out, the folder of the run to continue.")
    if out is None and "TORCHELASTIC_RUN_ID" in os.environ:
        raise AbreastError("Under torchrun, give --out: a folder that every rank can read.")
    tables = _read_settings(settings) if settings else {}
    if "config" in tables and _config_of(task) is None:
        raise AbreastError(f"{settings} has a [config] table, but the task {task} takes no settings.")
    flags = {"config": config, "ppo": ppo, "sac": sac, "bc": bc}
    changes: Any = {name: _merged(tables.get(name, {}), own or {}) or None for name, own in flags.items()}
    folder = out or _free_folder(Path(task.rpartition(".py")[0] or task).name.rpartition(":")[2])
    quoted, own = _quoted(str(folder)), f" --task {_quoted(task)}" * catalogue.is_file(task)
    first_rank = not int(os.environ.get("RANK", 0))
    try:
        with progress_display(f"Training {task} into {folder}") as show:
            train(
                task,
                folder,
                seed=seed,
                algo=algo,
                resume=resume,
                start=start,
                device=device,
                learner_device=learner_device,
                threads=threads,
                progress=show,
                **changes,
            )
    except KeyboardInterrupt as stop:
        if first_rank:
            how, again = "and saved" if isinstance(stop, Saved) else "without saving", _quoted(task)
            print(f"Stopped {how}. To go on: abreast train {again} --out {quoted} --resume", file=sys.stderr)
        raise
    if first_rank:
        print(f"Done. The learning curve is {folder / 'learning_curve.png'}.")
        print(f"Next: abreast eval {quoted}{own}. The same goes for play and export.")


def _quoted(word: str) -> str:
    """For the user's shell. Windows' command prompt knows no single quotes."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def _config_of(task: str | None) -> Any:
    return None if task is None or task.startswith(PREFIX) else catalogue.entry(task).config


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AbreastError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    for name, table in tables.items():
        if name not in _TABLES:
            raise AbreastError(f"{path}: {unknown_name('table', name, _TABLES)}")
        if not isinstance(table, dict):
            raise AbreastError(f"{path}: {name} must be a table, under the heading [{name}].")
    return tables


def _merged(table: Any, flags: Any) -> Any:
    if not (isinstance(table, dict) and isinstance(flags, dict)):
        return flags
    return table | {name: _merged(table.get(name), value) for name, value in flags.items()}


def _free_folder(task: str) -> Path:
    folder, number = Path("runs", task), 1
    while folder.exists():
        number += 1
        folder = Path("runs", f"{task}-{number}")
    return folder


def main(arguments: list[str]) -> None:
    name, built = subject_of(arguments, lambda word: catalogue.is_known(word) or catalogue.is_file(word)), None
    if name and wants_help(arguments):  # A task has defaults of its own for the learners.
        with contextlib.suppress(AbreastError):  # It may need flags to be built.
            built = catalogue.build_any(name)
    run_command(learn, "train", arguments, config=_config_of(name), **defaults_of(built))
