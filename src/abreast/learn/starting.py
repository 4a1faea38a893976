"""From what the caller gave to a new run, or to one that is resumed."""

import dataclasses
import json
import os
import warnings
import zlib
from pathlib import Path
from typing import Any

from abreast.errors import AbreastError, AbreastWarning, unknown_name, whole_number
from abreast.learn.config import PPOConfig, SACConfig
from abreast.learn.run import ALGORITHMS, Run, digest_of, interface_of
from abreast.settings import updated
from abreast.tasks import registry
from abreast.tasks.foreign import GymnasiumTask
from abreast.tasks.task import Task

Built = Task | GymnasiumTask


def defaults_of(task: Built | None) -> tuple[PPOConfig, SACConfig]:
    ppo, sac = (task.ppo, task.sac) if task else ({}, {})
    return updated(PPOConfig(), ppo, "ppo."), updated(SACConfig(), sac, "sac.")


def new_run(
    task: Any, out: Path, seed: int | None, algo: str | None, config: Any, ppo: Any, sac: Any
) -> tuple[Run, Built]:
    refuse_existing(out)
    if (algo := algo or "ppo") not in ALGORITHMS:
        raise unknown_name("algorithm", algo, ALGORITHMS)
    built, seed = registry.build_any(task, config), whole_number("seed", 0 if seed is None else seed, 0)
    given = None if registry.is_known(task) else task
    origin = "abreast" if given is None else os.path.abspath(task) if isinstance(task, str) else "object"
    stored = (
        None
        if built.config is None or not isinstance(task, str)
        else json.loads(json.dumps(dataclasses.asdict(built.config)))
    )
    settings = _settings(algo, defaults_of(built)[algo == "sac"], ppo, sac)
    return Run(
        out, built.name, stored, seed, algo, settings, origin, digest_of(built), interface_of(built), given
    ), built


def resumed_run(
    task: Any, out: Path, seed: int | None, algo: str | None, config: Any, ppo: Any, sac: Any
) -> tuple[Run, Built]:
    if is_unused(out):  # It may have been killed before it wrote anything.
        warnings.warn(f"{out} holds no run to resume, so a new one starts there.", AbreastWarning, stacklevel=3)
        return new_run(task, out, seed, algo, config, ppo, sac)
    run = Run.open(out, None if registry.is_known(task) else task)
    if run.given_task is not None and run.task_origin == "abreast":
        raise AbreastError(f"The run in {out} was started on the task {run.task_name!r}. Give that name to resume it.")
    built, wanted = run.task(), _settings(run.algo, run.settings, ppo, sac)
    same = {
        "task": (task if run.given_task is None else built.name) == run.task_name,
        "seed": seed in (None, run.seed),
        "algorithm": algo in (None, run.algo),
        "task settings": config is None or _same_settings(task, built, config),
        "learner settings": dataclasses.replace(wanted, samples=run.settings.samples) == run.settings,
    }
    if differing := [name for name, agrees in same.items() if not agrees]:
        raise AbreastError(
            f"The run in {out} was started with other {' and '.join(differing)} (see its run.json). "
            "On resuming, only the number of samples may change. For anything else, start a new run."
        )
    return dataclasses.replace(run, settings=wanted), built


def _settings(algo: str, defaults: Any, ppo: Any, sac: Any) -> Any:
    (name, own), (unused, other) = [("ppo", ppo), ("sac", sac)][:: -1 if algo == "sac" else 1]
    if other is not None:
        raise AbreastError(f"The algorithm is {algo}, so it takes {name} settings, not {unused} settings.")
    return updated(defaults, own, f"{name}.")


def _same_settings(task: Any, built: Built, config: Any) -> bool:
    if not isinstance(task, str) or built.config is None:
        return False
    # Building fills in what is derived, and makes paths absolute.
    return (wanted := updated(built.config, config)) == built.config or registry.build(
        task, wanted
    ).config == built.config


def check_shares(settings: Any, ranks: int) -> None:
    if settings.worlds % ranks:
        raise AbreastError(f"{ranks} ranks cannot share {settings.worlds} worlds evenly. Change one of the two.")
    try:
        dataclasses.replace(settings, worlds=settings.worlds // ranks)
    except AbreastError as error:
        raise AbreastError(f"Each of {ranks} ranks has {settings.worlds // ranks} worlds. {error}") from None


def restart_mark(out: Path) -> Path | None:
    """A file that says that this `torchrun` job began that run, so that its restarts resume no other.

    torchrun gives each attempt of each rank a folder, within one for the job.
    """
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    if not error_file.match("attempt_*/*/error.json"):
        return None
    return error_file.parents[2] / f"began-{zlib.crc32(os.fsencode(out.absolute()))}"


def is_unused(out: Path) -> bool:
    """Half of a file, left by a kill, does not count."""
    return not out.exists() or (out.is_dir() and all(path.match(".run.json.*.partial") for path in out.iterdir()))


def refuse_existing(out: Path) -> None:
    if (out / "run.json").exists():
        raise AbreastError(
            f"{out} already holds a run. Continue it with --resume (resume=True), or choose another folder."
        )
    if not is_unused(out):
        raise AbreastError(f"{out} exists and is not an empty folder. Choose another.")
