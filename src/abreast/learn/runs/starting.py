"""Turns the arguments of `ab.train` into a new run, or checks them against the run that is resumed."""

import dataclasses
import os
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from abreast.env.adapters.factories import factory_of
from abreast.env.adapters.factory import EnvFactory
from abreast.env.recipe import Recipe
from abreast.errors import AbreastError, AbreastWarning, whole_number
from abreast.learn.config import SETTINGS
from abreast.learn.registry import Algorithm, find_algorithm
from abreast.learn.runs.interface import require_same_interface
from abreast.learn.runs.run import LOCK_FILE, Run
from abreast.settings import as_stored, updated
from abreast.tasks import catalogue

_FINE_TUNING = {"initial_noise": 0.25, "learning_rate": 1e-3, "entropy": 0.0}  # for a policy that already does well


class TrainRequest(NamedTuple):
    """The arguments of `ab.train` that define a run. None stands for one that was left out."""

    task: Any
    out: Path
    seed: int | None
    algo: str | None
    config: Any
    settings_by_group: dict[str, Any]  # `ppo`, `sac` and `bc`
    settings: Any
    start: Any

    def changes_for(self, algorithm: Algorithm) -> Any:
        """Return what the caller gave for that algorithm's settings, and refuse settings for any other."""
        group = algorithm.settings_group
        given = {name: changes for name, changes in self.settings_by_group.items() if changes is not None}
        if others := [name for name in given if name != group]:
            raise AbreastError(
                f"The algorithm is {algorithm.name}, so it takes {group} settings, not {others[0]} settings. "
                f"Or give --algo {others[0]}."
            )
        if given and self.settings is not None:
            raise AbreastError(f"{group}= and settings= are the same settings. Give only one of them.")
        return given.get(group, self.settings)


def defaults_of(task: Any) -> dict[str, Any]:
    """Return the built-in algorithms' default settings by group, for a task that is built, or for None."""
    recipe = Recipe() if task is None else factory_of(task).recipe
    return {group: _default_settings(find_algorithm(group), recipe) for group in SETTINGS}


def _default_settings(algorithm: Algorithm, recipe: Recipe) -> Any:
    group = algorithm.settings_group
    return updated(algorithm.settings_class(), recipe.settings.get(group), f"{group}.")


def new_run(request: TrainRequest) -> tuple[Run, EnvFactory]:
    """Return the run that the request describes, and its task's factory. Nothing is written yet."""
    refuse_existing(request.out)
    task = request.task
    factory = factory_of(catalogue.build_any(task, request.config))
    algorithm = find_algorithm(request.algo or "ppo")  # This comes second, since a task's file may register it.
    seed = whole_number("seed", 0 if request.seed is None else request.seed, 0)
    start = _starting_run(request.start, algorithm, factory) if request.start else None
    start_policy = start.policy_record if start else None

    defaults = _default_settings(algorithm, factory.recipe)
    if factory.fixed_worlds:  # Under torchrun, each rank has made an environment of that size.
        defaults = updated(defaults, {"worlds": factory.fixed_worlds * int(os.environ.get("WORLD_SIZE", 1))})
    if start_policy:
        defaults = updated(defaults, _FINE_TUNING | {"hidden": start_policy.hidden, "memory": start_policy.memory})
    changes = request.changes_for(algorithm)
    settings = algorithm.resolve_settings(defaults, changes, factory.env_spec)
    algorithm.warn_of_ignored(changes, start is not None)
    if start and (settings.hidden, settings.memory) != (defaults.hidden, defaults.memory):
        raise AbreastError(f"The networks are those of {start.folder}. Leave hidden and memory out.")

    run = Run(
        folder=request.out,
        task_name=factory.name,
        task_config=as_stored(factory.config) if isinstance(task, str) else None,
        seed=seed,
        algo=algorithm.name,
        settings=settings,
        task_origin=_origin_of(task),
        robot_digest=factory.robot_digest(),
        interface=factory.interface(),
        given_task=None if catalogue.is_known(task) else task,
        start=os.path.abspath(start.folder) if start else None,
        policy_record=start_policy,
    )
    return run, factory


def resumed_run(request: TrainRequest) -> tuple[Run, EnvFactory]:
    """Return the run in the request's folder, with the number of samples that it now asks for, and its factory."""
    task = request.task
    out = request.out
    if _is_unused(out):  # The trainer may have been killed before it wrote anything.
        warnings.warn(f"{out} holds no run to resume, so a new one starts there.", AbreastWarning, stacklevel=3)
        return new_run(request)
    run = Run.open(out, None if catalogue.is_known(task) else task)
    if run.given_task is not None and run.task_origin == "abreast":
        raise AbreastError(f"The run in {out} was started on the task {run.task_name!r}. Give that name to resume it.")
    factory = factory_of(run.task())
    algorithm = find_algorithm(run.algo)
    stored = updated(algorithm.settings_class(), run.settings)  # They are a dict if the task's file registered it.
    wanted: Any = algorithm.resolve_settings(stored, request.changes_for(algorithm), factory.env_spec)
    start = request.start
    agreements = {
        "task": (task if run.given_task is None else factory.name) == run.task_name,
        "seed": request.seed in (None, run.seed),
        "start": start is None or os.path.abspath(getattr(start, "folder", start)) == run.start,
        "algorithm": request.algo in (None, run.algo),
        "task settings": request.config is None or _same_task_settings(task, factory.config, request.config),
        "learner settings": dataclasses.replace(wanted, samples=stored.samples) == stored,
    }
    if differing := [name for name, agrees in agreements.items() if not agrees]:
        raise AbreastError(
            f"The run in {out} was started with other {' and '.join(differing)} (see its run.json). "
            "On resuming, only the number of samples may change. For anything else, start a new run."
        )
    return dataclasses.replace(run, settings=wanted), factory


def _origin_of(task: Any) -> str:
    if catalogue.is_known(task):
        return "abreast"
    return os.path.abspath(task) if isinstance(task, str) else "object"


def _starting_run(start: Any, algorithm: Algorithm, factory: EnvFactory) -> Run:
    """Return the run to start from, once its policy is known to fit the algorithm and the task."""
    run = Run.given(start, None)
    if not algorithm.can_start_from_run or not run.policy_record or "squashed" in run.policy_record.distribution:
        raise AbreastError("Only ppo, appo and grpo can start from another run, and not from one of sac.")
    require_same_interface(factory, run.interface, run.task_config, f"The policy in {run.folder}")
    present = factory.interface()
    if differing := [key for key, value in run.interface.items() if key != "task" and present.get(key) != value]:
        warnings.warn(
            f"The policy in {run.folder} was trained with another {', '.join(differing)}, so it may act differently "
            "here. --start takes no task settings from it: give the same --config flags.",
            AbreastWarning,
            stacklevel=4,
        )
    return run


def _same_task_settings(task: Any, present: Any, changes: Any) -> bool:
    """Return whether `changes` would leave the task's `present` settings as they are."""
    if not isinstance(task, str) or present is None:
        return False
    wanted = updated(present, changes)
    # Building fills in what is derived, and makes paths absolute.
    return wanted == present or catalogue.build(task, wanted).config == present


def check_shares(run: Run, ranks: int) -> None:
    """Check that the run's worlds can be shared evenly among the ranks, and that its settings suit one share."""
    settings = run.settings
    if settings.worlds % (ranks * find_algorithm(run.algo).indivisible_worlds(settings)):
        raise AbreastError(f"{ranks} ranks cannot share {settings.worlds} worlds evenly. Change one of the two.")
    try:
        dataclasses.replace(settings, worlds=settings.worlds // ranks)
    except AbreastError as error:
        raise AbreastError(f"Each of {ranks} ranks has {settings.worlds // ranks} worlds. {error}") from None


def restart_mark(out: Path) -> Path | None:
    """Return the path of the file which marks that this `torchrun` job began the run in `out`.

    A restart of the job resumes only a run with that mark. The file lies in the job's folder, in which torchrun gives
    each attempt of each rank a subfolder. Outside torchrun, the result is None.
    """
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    if not error_file.match("attempt_*/*/error.json"):
        return None
    return error_file.parents[2] / f"began-{zlib.crc32(os.fsencode(out.absolute()))}"


def _is_unused(out: Path) -> bool:
    """Return whether a folder is absent or empty, apart from the lock and a half-written run.json."""
    if not out.is_dir():
        return not out.exists()
    return all(path.name == LOCK_FILE or path.match(".run.json.*.partial") for path in out.iterdir())


def refuse_existing(out: Path) -> None:
    """Raise an error unless a new run can start in `out` without overwriting anything."""
    if (out / "run.json").exists():
        raise AbreastError(
            f"{out} already holds a run. Continue it with --resume (resume=True), or choose another folder."
        )
    if not _is_unused(out):
        raise AbreastError(f"{out} exists and is not an empty folder. Choose another.")
