"""abreast train"""

import argparse
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Any, Literal

from abreast.cli import run_command, with_config
from abreast.cli.progress import progress_display
from abreast.errors import AbreastError, unknown_name
from abreast.learn.config import ALGORITHMS, SETTINGS, BCConfig, PPOConfig, SACConfig
from abreast.learn.run import Run
from abreast.learn.starting import defaults_of, is_unused
from abreast.learn.train import Saved, train
from abreast.settings import updated
from abreast.tasks import registry
from abreast.tasks.foreign import PREFIX


def main(arguments: list[str]) -> None:
    arguments = [re.sub(r"^--robot(?==|$)", "--config.robot", word) for word in arguments]
    task_defaults, learners, named = _defaults(arguments)

    def command(
        task: str,
        /,
        out: Path | None = None,
        seed: int | None = None,
        algo: Literal["ppo", "appo", "grpo", "sac", "bc"] | None = None,
        start: Path | None = None,
        resume: bool = False,
        device: str = "cpu",
        learner_device: str | None = None,
        threads: int | None = None,
        settings: Path | None = None,
        config: Any = task_defaults,
        ppo: PPOConfig = learners["ppo"],
        sac: SACConfig = learners["sac"],
        bc: BCConfig = learners["bc"],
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
        if out is None and "TORCHELASTIC_RUN_ID" in os.environ:
            raise AbreastError("Under torchrun, give --out: a folder that every rank can read.")
        folder = out or _free_folder(Path(task.rpartition(".py")[0] or task).name.rpartition(":")[2])
        quoted, own = shlex.quote(str(folder)), f" --task {shlex.quote(task)}" * registry.is_file(task)
        try:
            with progress_display(f"Training {task} into {folder}") as show:
                train(
                    task,
                    folder,
                    seed=seed,
                    algo=algo,
                    resume=resume,
                    config=config,
                    ppo=_changes(ppo, named["ppo"]),
                    sac=_changes(sac, named["sac"]),
                    bc=_changes(bc, named["bc"]),
                    start=start,
                    device=device,
                    learner_device=learner_device,
                    threads=threads,
                    progress=show,
                )
        except KeyboardInterrupt as stop:
            if not int(os.environ.get("RANK", 0)):
                how = "and saved" if isinstance(stop, Saved) else "without saving"
                print(f"Stopped {how}. To go on: abreast train {task} --out {quoted} --resume", file=sys.stderr)
            raise
        if int(os.environ.get("RANK", 0)):
            return
        print(f"Done. The learning curve is {folder / 'learning_curve.png'}.")
        print(f"Next: abreast eval {quoted}{own}. The same goes for play and export.")

    run_command(with_config(command, task_defaults), "train", arguments)


def _changes(settings: Any, named: set[str]) -> dict[str, Any] | None:
    """Even those that equal their defaults, since other flags may change the defaults."""
    return {name: value for name, value in vars(settings).items() if name in named} or None


def _named(kind: str, arguments: list[str], table: Any) -> set[str]:
    flags = (re.match(rf"--{kind}\.(?:no_)?(\w+)", word[:2] + word[2:].replace("-", "_")) for word in arguments)
    return {flag[1] for flag in flags if flag} | set(table or ())


def _defaults(arguments: list[str]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Which flags exist depends on the task, and their defaults on a resumed run or a file of settings.

    Returns the task's settings, the learners', and the names of those that the user gave.
    """
    parser = argparse.ArgumentParser(prog="abreast train", add_help=False, allow_abbrev=False)
    parser.add_argument("--out")
    parser.add_argument("--settings")
    parser.add_argument("--resume", action="store_true")
    known, rest = parser.parse_known_args(arguments)
    name = (
        rest[0]
        if rest and not rest[0].startswith("-")
        else next((word for word in rest if registry.is_known(word) or registry.is_file(word)), None)
    )
    if name is None:
        return None, defaults_of(None), {kind: _named(kind, arguments, None) for kind in SETTINGS}
    entry = None if name.startswith(PREFIX) else registry.entry(name)
    config = entry and entry.config
    if known.resume and known.out is None:
        raise AbreastError("--resume needs --out, the folder of the run to continue.")
    try:
        plain = defaults_of(None if entry and entry.quick else registry.build_any(name))
    except AbreastError:  # It may need flags to be built. If not, training will give this error again.
        plain = defaults_of(None)
    if known.resume and not is_unused(Path(known.out)):
        run = Run.open(known.out)
        fits = run.task_name == name or (registry.is_file(name) and run.task_origin != "abreast")
        config = config and updated(config, run.task_config if fits else None)
        plain[ALGORITHMS[run.algo]] = run.settings
    tables = _read_settings(Path(known.settings)) if known.settings else {}
    if config is None and "config" in tables:
        raise AbreastError(f"{known.settings} has a [config] table, but the task in {name} takes no settings.")
    changed = {name: updated(own, tables.get(name), f"{name}.") for name, own in plain.items()}
    named = {kind: _named(kind, arguments, tables.get(kind)) for kind in SETTINGS}
    return config and updated(config, tables.get("config"), "config."), changed, named


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AbreastError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    for name in set(tables) - {"config", *SETTINGS}:
        raise AbreastError(f"{path}: {unknown_name('table', name, ['config', *SETTINGS])}")
    return tables


def _free_folder(task: str) -> Path:
    folder, number = Path("runs", task), 1
    while folder.exists():
        number += 1
        folder = Path("runs", f"{task}-{number}")
    return folder
