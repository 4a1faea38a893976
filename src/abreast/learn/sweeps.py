"""`ab.sweep`: one run for each seed and each combination of some settings, with a table and a plot of them all."""

import dataclasses
import itertools
import json
import logging
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from abreast.errors import AbreastError, AbreastWarning, unknown_name, whole_number
from abreast.learn.config import SETTINGS
from abreast.learn.evaluate import evaluate
from abreast.learn.monitors.monitor import MonitorSettings
from abreast.learn.registry import find_algorithm
from abreast.learn.runs.run import Run
from abreast.learn.runs.starting import TrainRequest, new_run, refuse_existing
from abreast.learn.runs.sweep_report import Sweep, Trial, described
from abreast.learn.train import train
from abreast.settings import merged

_MOST_RUNS = 1000
_TABLES = ("config", "settings", *SETTINGS)
_SINGLE = ("algo", "history", "privileged", "start")
_MONITORS = ("evaluations", "videos", "record", "wandb")
_PASSED_ON = ("device", "learner_device", "threads", "progress", *_MONITORS)


def sweep(
    task: Any,
    out: str | os.PathLike[str],
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    episodes: int = 256,
    **arguments: Any,
) -> Sweep:
    """Train and score a policy for each seed and each combination of values, one after another.

    The runs, runs.csv, summary.csv and sweep.png go into the folder `out`. A second call keeps the finished runs and
    resumes the others, so it can also add seeds or values. A run that fails is reported, and the rest go on.

    Args:
        vary: the values to try, as in {"ppo.learning_rate": [1e-3, 3e-3], "config.weights.tilt": [-1, -5]}. "algo",
            "history", "privileged" and "start" can be varied too.
        episodes: how many episodes score each run's last policy, as in `ab.evaluate`.
        arguments: those of `ab.train` that all the runs share.
    """
    for name in arguments.keys() - {*_TABLES, *_SINGLE, *_PASSED_ON}:
        raise unknown_name("argument of sweep", name, ("vary", "seeds", "episodes", *_TABLES, *_SINGLE, *_PASSED_ON))
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise AbreastError("A sweep runs in one process. Start it without torchrun.")
    whole_number("episodes", episodes, 1)
    seed_list = list(dict.fromkeys(whole_number("A seed", seed, 0) for seed in _values("seeds", seeds)))
    variants = _variants({} if vary is None else vary, arguments, len(seed_list))
    folder = Path(out)
    if (folder / "run.json").exists():
        raise AbreastError(f"{folder} holds a run. Give a sweep a folder of its own.")

    # A mistake in the last variant must not wait for the others to train.
    planned = [_planned(task, folder, values, own, seed_list) for values, own in variants]
    trials: list[Trial] = []
    # Every variant gets its first seed before any gets a second, so that a sweep that is cut short still compares.
    for number, seed in enumerate(seed_list):
        for (values, own), runs in zip(variants, planned, strict=True):
            count = len(variants) * len(seed_list)
            logging.getLogger("abreast").info(f"Run {len(trials) + 1} of {count}: {described(values)}, seed {seed}")
            trials.append(_trial(task, runs[number], values, own, episodes))
            Sweep(folder, tuple(trials)).write()
    return Sweep(folder, tuple(trials))


def _values(name: str, values: Any) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, (str, Mapping))
    listed = list(itertools.islice(values, _MOST_RUNS + 1)) if is_list else []
    if not listed:
        raise AbreastError(f"{name} needs a list of values, not {values!r:.80}.")
    return listed


def _variants(vary: Any, shared: dict[str, Any], seeds: int) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Return the varied values of each combination, and its arguments for `ab.train`."""
    if not isinstance(vary, Mapping):
        raise AbreastError(f'vary= is a dict such as {{"ppo.epochs": [2, 4]}}, not {vary!r:.80}.')
    lists = {}
    for name, values in vary.items():
        table, _, setting = str(name).partition(".")
        if table not in (_TABLES if setting else _SINGLE):
            raise unknown_name("setting to vary", name, (*_SINGLE, *(f"{table}.NAME" for table in _TABLES)))
        lists[name] = _values(name, values)
    combinations = list(itertools.islice(itertools.product(*lists.values()), _MOST_RUNS + 1))
    if len(combinations) * seeds > _MOST_RUNS:
        raise AbreastError(f"A sweep has at most {_MOST_RUNS:,} runs. Give fewer values or seeds.")

    variants = {}
    for combination in combinations:
        values = dict(zip(lists, combination, strict=True))
        arguments = dict(shared)
        if "algo" in values:  # Each algorithm takes only its own settings.
            others = SETTINGS.keys() - {find_algorithm(values["algo"]).settings_group}
            values = {name: value for name, value in values.items() if name.partition(".")[0] not in others}
            arguments = {name: value for name, value in arguments.items() if name not in others}
        for name, value in values.items():
            for key in reversed(name.split(".")):
                value = {key: value}
            arguments = merged(arguments, value)
        variants[described(values)] = values, arguments
    for name in lists.keys() - {name for values, _ in variants.values() for name in values}:
        raise AbreastError(f"None of the sweep's algorithms has the setting {name}. Leave it out.")
    return list(variants.values())


def _planned(task: Any, out: Path, values: dict[str, Any], arguments: dict[str, Any], seeds: list[int]) -> list[Run]:
    """Return a variant's run for each seed, once its settings are known to be sound and to match what is there."""
    get = arguments.get
    groups = {group: get(group) for group in SETTINGS}
    request = TrainRequest(task, out, None, get("algo"), get("config"), groups, get("settings"), get("start"))
    try:
        run, factory = new_run(request._replace(history=get("history"), privileged=get("privileged", False)))
    except AbreastError as error:
        raise AbreastError(f"With {described(values)}: {error}") from None
    MonitorSettings(**{name: arguments[name] for name in _MONITORS if name in arguments}).check(factory)
    runs = [dataclasses.replace(run, folder=out / _folder_name(values) / f"seed-{seed}", seed=seed) for seed in seeds]
    for wanted in runs:
        if not (wanted.folder / "run.json").exists():
            refuse_existing(wanted.folder)
        elif _identity(Run.open(wanted.folder)) != _identity(wanted):
            raise AbreastError(f"{wanted.folder} holds a run with other settings. Choose another folder for the sweep.")
    return runs


def _identity(run: Run) -> str:
    """Return all that must be the same for a run to be resumed."""
    settings = dataclasses.asdict(run.settings) if dataclasses.is_dataclass(run.settings) else dict(run.settings)  # type: ignore[arg-type]
    del settings["samples"]
    return json.dumps([run.task_name, run.task_config, run.algo, run.seed, run.start, run.inputs, settings])


def _folder_name(values: dict[str, Any]) -> str:
    """Return a name that every file system takes. If that loses anything, a checksum keeps the variants apart."""
    text = described(values).replace(", ", ",")
    name = re.sub(r"[^a-z0-9_.,=-]+", "_", text.lower())[:80].rstrip(".")
    return name if name == text else f"{name}-{zlib.crc32(text.encode()):08x}"


def _trial(task: Any, run: Run, values: dict[str, Any], arguments: dict[str, Any], episodes: int) -> Trial:
    """Train what remains of a run, and score it."""
    options = {name: value for name, value in arguments.items() if name not in (*SETTINGS, "settings")}
    try:
        checkpoint = run.latest()
        if checkpoint is None or len(checkpoint.history) != run.settings.iterations:
            resume = (run.folder / "run.json").exists()
            train(task, run.folder, seed=run.seed, settings=run.settings, resume=resume, **options)
            checkpoint = run.latest()
        assert checkpoint
        scores = evaluate(run.folder, task=run.given_task, episodes=episodes, threads=arguments.get("threads"))
    except AbreastError as error:
        warnings.warn(f"The run in {run.folder} failed: {error}", AbreastWarning, stacklevel=3)
        return Trial(values, run.seed, run.folder, {}, [], str(error))
    return Trial(
        values, run.seed, run.folder, scores | {"seconds": checkpoint.history[-1]["seconds"]}, checkpoint.history
    )
