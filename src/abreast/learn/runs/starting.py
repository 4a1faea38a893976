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
from abreast.learn.registry import Algorithm, algorithm_names, find_algorithm
from abreast.learn.runs.columns import critic_frames, policy_frames, repeated_present
from abreast.learn.runs.inheritance import inherited_config, inherited_history, inherited_settings, require_fit
from abreast.learn.runs.inputs import PolicyInputs
from abreast.learn.runs.interface import require_same_interface
from abreast.learn.runs.run import LOCK_FILE, Run
from abreast.settings import as_stored, updated
from abreast.tasks import catalogue


class TrainRequest(NamedTuple):
    """The arguments of `ab.train` that define a run. None stands for one that was left out."""

    task: Any
    out: Path
    seed: int | None
    algo: str | None
    config: Any
    settings_by_group: dict[str, Any]  # `ppo`, `sac`, `bc` and `distil`
    settings: Any
    start: Any
    history: int | None = None
    privileged: bool = False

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
    return {group: find_algorithm(group).default_settings(recipe) for group in SETTINGS}


def new_run(request: TrainRequest) -> tuple[Run, EnvFactory]:
    """Return the run that the request describes, and its task's factory. Nothing is written, or read from `out`."""
    task = request.task
    if catalogue.is_file(task):  # The file may register the algorithm, even while it builds the task.
        catalogue.entry(task)
        if request.algo not in (None, *algorithm_names()):
            catalogue.build_any(task, request.config)
    algorithm = find_algorithm(request.algo or "ppo")
    changes = request.changes_for(algorithm)
    start = _starting_run(request.start, algorithm) if request.start else None
    start_policy = start.policy_record if start else None
    teacher = Run.open(folder) if (folder := algorithm.teacher(changes)) else None
    factory, inputs = _built_task(request, start, teacher)
    seed = whole_number("seed", 0 if request.seed is None else request.seed, 0)

    defaults = algorithm.default_settings(factory.recipe)
    if factory.fixed_worlds:  # Under torchrun, each rank has made an environment of that size.
        defaults = updated(defaults, {"worlds": factory.fixed_worlds * int(os.environ.get("WORLD_SIZE", 1))})
    if start:
        defaults = inherited_settings(start, algorithm, defaults, factory)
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
        inputs=inputs,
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
        "history": request.history in (None, run.interface.get("history")),
        "privileged terms": run.inputs.privileged or not request.privileged,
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


def _starting_run(start: Any, algorithm: Algorithm) -> Run:
    """Return the run to start from, once its policy is known to suit the algorithm."""
    run = Run.given(start, None)
    if not algorithm.can_start_from_run or not run.policy_record or "squashed" in run.policy_record.distribution:
        raise AbreastError("Only ppo, appo and grpo can start from another run, and not from one of sac.")
    return run


def _built_task(request: TrainRequest, start: Run | None, teacher: Run | None) -> tuple[EnvFactory, PolicyInputs]:
    """Build the task with what it inherits from a starting run or a teacher, and check that their policy fits it."""
    source = start or teacher
    config = inherited_config(source, request.task, request.config) if source else request.config
    task = catalogue.build_any(request.task, config)
    inputs = PolicyInputs(request.history, bool(request.privileged or (start and start.inputs.privileged)))
    if start and inputs.history is None:
        inputs = inputs._replace(history=inherited_history(start, inputs.applied_to(task), request.config))
    factory = factory_of(inputs.applied_to(task))
    if teacher:
        available = repeated_present(critic_frames(factory), teacher.interface.get("history", 1))
        require_fit(teacher, factory, available, f"The teacher in {teacher.folder}")
    if start:
        subject = f"The policy in {start.folder}"
        if start.interface["own_network"] or factory.recipe.network:  # Nothing is known of that module's first layer.
            require_same_interface(factory, start.interface, start.task_config, subject)
        require_fit(start, factory, policy_frames(factory.interface()), subject)
    return factory, inputs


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
