"""What a new run takes from an earlier one, which it starts from or has as its teacher."""

import dataclasses
import logging
import os
import warnings
from collections.abc import Mapping
from typing import Any

from abreast.env.adapters.factory import EnvFactory
from abreast.errors import AbreastError, AbreastWarning
from abreast.learn.registry import Algorithm, algorithm_names, find_algorithm
from abreast.learn.runs.columns import Frames, find_columns, policy_frames
from abreast.learn.runs.run import Run
from abreast.settings import completed, updated
from abreast.tasks import catalogue

_FINE_TUNING = {"learning_rate": 1e-3, "entropy": 0.0}  # for a policy that already does well
_FINE_TUNING_NOISE = 0.25
# These parts of an interface may differ, or are checked by the names of the terms.
_FREE_KEYS = ("task", "observations", "observation_size", "history", "image_shape", "sensors", "own_network")


def inherited_config(source: Run, task: Any, changes: Any) -> Any:
    """Return the settings for `task`: the source's with the caller's changes, if its task and robot are the same."""
    if not isinstance(source.task_config, dict) or not isinstance(task, str) or dataclasses.is_dataclass(changes):
        return changes
    is_same_file = catalogue.is_file(task) and os.path.abspath(task) == source.task_origin
    defaults = catalogue.entry(task).config if is_same_file or task == source.task_name in catalogue.names() else None
    if defaults is not None:
        stored = updated(defaults, completed(defaults, source.task_config))
        wanted = updated(stored, changes)
        # Building derives some settings from the robot, and stores them. They would not suit another robot.
        robots = [str(getattr(settings, "robot", "")) for settings in (stored, wanted)]
        if os.path.abspath(robots[0]) == os.path.abspath(robots[1]):
            return wanted
    logging.getLogger("abreast").info(f"{source.folder} had another task or robot, so its task settings are not used.")
    return changes


def inherited_history(start: Run, task: Any, config_changes: Any) -> int | None:
    """Return the history of `start` if the task keeps less, or if that run chose it. The caller's choice wins."""
    if isinstance(config_changes, Mapping) and "history" in config_changes:
        return None
    history = start.interface.get("history", 1)
    was_chosen = start.inputs.history and start.task_name == task.name
    return history if was_chosen or history > getattr(task, "history", history) else None


def inherited_settings(start: Run, algorithm: Algorithm, defaults: Any, factory: EnvFactory) -> Any:
    """Return the default settings of a run that starts from `start`. `defaults` are those of the task."""
    assert start.policy_record
    chosen = {}
    earlier = find_algorithm(start.algo) if start.algo in algorithm_names() else None
    if earlier and earlier.settings_group == algorithm.settings_group and start.task_name == factory.name:
        skipped = earlier.ignored_settings(start.start is not None) | ({"worlds"} if factory.fixed_worlds else set())
        if policy_frames(start.interface).keys() != policy_frames(factory.interface()).keys():
            skipped |= {"symmetry"}  # A new term may have no mirror.
        values = dataclasses.asdict(start.settings).items()
        chosen = {name: value for name, value in values if name not in skipped and value != getattr(defaults, name)}
    network = {"hidden": start.policy_record.hidden, "memory": start.policy_record.memory}
    return updated(defaults, _FINE_TUNING | chosen | network | {"initial_noise": _FINE_TUNING_NOISE})


def require_fit(source: Run, factory: EnvFactory, available: Frames, subject: str) -> None:
    """Check that the source's policy finds its inputs among the `available` ones, and has the task's actions."""
    present = factory.interface()
    earlier = source.interface
    for key in ("action_size", "action_space"):
        if present.get(key) != earlier.get(key):
            raise AbreastError(
                f"{subject} does not fit this task: its {key} is {earlier.get(key)!s:.80}, not "
                f"{present.get(key)!s:.80}."
            )
    if earlier["image_shape"] and list(earlier["image_shape"][1:]) != list(present["image_shape"][1:]):
        raise AbreastError(
            f"{subject} does not fit this task: its pictures have the shape {earlier['image_shape']}, not "
            f"{present['image_shape']}."
        )
    find_columns(policy_frames(earlier), available, subject)
    differing = [key for key, value in earlier.items() if key not in _FREE_KEYS and present.get(key) != value]
    sensors = present.get("sensors", {})
    differing += [name for name, sensor in earlier.get("sensors", {}).items() if sensors.get(name, sensor) != sensor]
    if differing:
        message = f"{subject} was trained with another {', '.join(differing)}, so it may act differently here."
        warnings.warn(message, AbreastWarning, stacklevel=5)
