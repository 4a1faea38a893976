"""From what the caller gave to a new run, or to one that is resumed."""

import dataclasses
import os
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from abreast.errors import AbreastError, AbreastWarning, unknown_name, whole_number
from abreast.learn.config import ALGORITHMS, SETTINGS, BCConfig, PPOConfig
from abreast.learn.runs.interface import digest_of, interface_of, require_same_interface
from abreast.learn.runs.run import LOCK_FILE, Run
from abreast.settings import as_stored, updated
from abreast.tasks import catalogue
from abreast.env.adapters.gymnasium_task import GymnasiumTask
from abreast.env.task import Task

Built = Task | GymnasiumTask

_REFINING = {"initial_noise": 0.25, "learning_rate": 1e-3, "entropy": 0.0}  # for a policy that already does well


def defaults_of(task: Built | None) -> dict[str, Any]:
    """Each kind of settings."""
    return {name: updated(kind(), getattr(task, name, {}), f"{name}.") for name, kind in SETTINGS.items()}


def new_run(
    task: Any, out: Path, seed: int | None, algo: str | None, config: Any, changes: dict[str, Any], start: Any
) -> tuple[Run, Built]:
    refuse_existing(out)
    if (algo := algo or "ppo") not in ALGORITHMS:
        raise unknown_name("algorithm", algo, ALGORITHMS)
    built, seed = catalogue.build_any(task, config), whole_number("seed", 0 if seed is None else seed, 0)
    given = None if catalogue.is_known(task) else task
    origin = "abreast" if given is None else os.path.abspath(task) if isinstance(task, str) else "object"
    stored = as_stored(built.config) if isinstance(task, str) else None
    defaults, start = defaults_of(built)[ALGORITHMS[algo]], start and _starting_run(start, algo, built)
    if start:
        defaults = updated(
            defaults, _REFINING | {"hidden": start.settings.hidden, "memory": getattr(start.settings, "memory", 0)}
        )
    settings = _settings(algo, defaults, changes, built)
    _warn_of_ignored(algo, changes["ppo"], bool(start))
    if start and (settings.hidden, settings.memory) != (defaults.hidden, defaults.memory):
        raise AbreastError(f"The networks are those of {start.folder}. Leave hidden and memory out.")
    return Run(
        out,
        built.name,
        stored,
        seed,
        algo,
        settings,
        origin,
        digest_of(built),
        interface_of(built),
        given,
        os.path.abspath(start.folder) if start else None,
    ), built


def resumed_run(
    task: Any, out: Path, seed: int | None, algo: str | None, config: Any, changes: dict[str, Any], start: Any
) -> tuple[Run, Built]:
    if _is_unused(out):  # It may have been killed before it wrote anything.
        warnings.warn(f"{out} holds no run to resume, so a new one starts there.", AbreastWarning, stacklevel=3)
        return new_run(task, out, seed, algo, config, changes, start)
    run = Run.open(out, None if catalogue.is_known(task) else task)
    if run.given_task is not None and run.task_origin == "abreast":
        raise AbreastError(f"The run in {out} was started on the task {run.task_name!r}. Give that name to resume it.")
    built = run.task()
    wanted = _settings(run.algo, run.settings, changes, built)
    same = {
        "task": (task if run.given_task is None else built.name) == run.task_name,
        "seed": seed in (None, run.seed),
        "start": start is None or os.path.abspath(getattr(start, "folder", start)) == run.start,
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


def _settings(algo: str, defaults: Any, changes: dict[str, Any], task: Built) -> Any:
    """With the caller's changes, and fitted to what the algorithm needs."""
    name = ALGORITHMS[algo]
    for unused in (other for other, own in changes.items() if other != name and own is not None):
        raise AbreastError(
            f"The algorithm is {algo}, so it takes {name} settings, not {unused} settings. Or give --algo {unused}."
        )
    own = _with_absolute_path(changes[name]) if algo == "bc" else changes[name]
    if algo == "grpo" and isinstance(task, Task):  # The other settings are checked against the real number of steps.
        defaults = dataclasses.replace(defaults, steps=task.episode_steps)
    settings = updated(defaults, own, f"{name}.")
    if algo == "bc" and not settings.demonstrations:
        raise AbreastError("Cloning needs --bc.demonstrations: a file from abreast demonstrate.")
    return _in_whole_episodes(settings, task) if algo == "grpo" else settings


def _with_absolute_path(changes: Any) -> Any:
    """So that the run can be resumed from any folder."""
    own = dataclasses.asdict(changes) if isinstance(changes, BCConfig) else changes
    if isinstance(own, Mapping) and isinstance(file := own.get("demonstrations"), (str, os.PathLike)) and file:
        return {**own, "demonstrations": os.path.abspath(os.path.expanduser(file))}
    return own


def _in_whole_episodes(settings: PPOConfig, task: Built) -> PPOConfig:
    """An iteration of GRPO is one episode in every world, from starts that a group shares."""
    if not isinstance(task, Task) or task.agents or settings.memory:
        raise AbreastError("GRPO takes one of abreast's own tasks, with no team and no recurrent policy. Use ppo.")
    if settings.group < 2 or settings.worlds % settings.group:
        raise AbreastError(
            f"GRPO needs groups of 2 or more that divide the worlds, not {settings.group} and {settings.worlds}."
        )
    return dataclasses.replace(settings, steps=task.episode_steps)


def _warn_of_ignored(algo: str, given: Any, started: bool) -> None:
    unread = ["steps", "discount", "gae_lambda", "reward_scale", *["learning_rate"] * started]
    if isinstance(given, Mapping) and (ignored := set(given) & set(unread if algo == "grpo" else ["group"])):
        message = f"These ppo settings have no effect on this run of {algo}: {', '.join(sorted(ignored))}."
        warnings.warn(message, AbreastWarning, stacklevel=4)


def _starting_run(start: Any, algo: str, task: Built) -> Run:
    run = Run.given(start, None)
    if ALGORITHMS[algo] != "ppo" or run.algo == "sac":
        raise AbreastError("Only ppo, appo and grpo can start from another run, and not from one of sac.")
    require_same_interface(task, run.interface, run.task_config, f"The policy in {run.folder}")
    own = interface_of(task)
    if differing := [key for key, value in run.interface.items() if key != "task" and own.get(key) != value]:
        warnings.warn(
            f"The policy in {run.folder} was trained with another {', '.join(differing)}, so it may act differently "
            "here. --start takes no task settings from it: give the same --config flags.",
            AbreastWarning,
            stacklevel=4,
        )
    return run


def _same_settings(task: Any, built: Built, config: Any) -> bool:
    if not isinstance(task, str) or built.config is None:
        return False
    wanted = updated(built.config, config)
    # Building fills in what is derived, and makes paths absolute.
    return wanted == built.config or catalogue.build(task, wanted).config == built.config


def check_shares(settings: Any, ranks: int, algo: str) -> None:
    if settings.worlds % (ranks * (settings.group if algo == "grpo" else 1)):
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


def _is_unused(out: Path) -> bool:
    """The lock does not count, nor does half of a file that a kill left."""
    if not out.is_dir():
        return not out.exists()
    return all(path.name == LOCK_FILE or path.match(".run.json.*.partial") for path in out.iterdir())


def refuse_existing(out: Path) -> None:
    if (out / "run.json").exists():
        raise AbreastError(
            f"{out} already holds a run. Continue it with --resume (resume=True), or choose another folder."
        )
    if not _is_unused(out):
        raise AbreastError(f"{out} exists and is not an empty folder. Choose another.")
