"""Finds and builds tasks by name: the built-in ones, those in a user's Python file, and Gymnasium's environments."""

import pkgutil
from typing import Any

from gymnasium.vector import AutoresetMode

import abreast.kernel as K
from abreast.env.adapters.gymnasium_task import PREFIX, GymnasiumTask
from abreast.env.task import Task
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, unknown_name
from abreast.settings import updated
from abreast.tasks.definition import TaskDefinition
from abreast.tasks.locations import TASK_LOCATIONS
from abreast.tasks.task_files import definition_in_file

_NO_SETTINGS = "This task takes no config=: it has no settings, or is a Task that is already built."


def names() -> list[str]:
    """Return the names of the built-in tasks."""
    return list(TASK_LOCATIONS)


def is_known(name: object) -> bool:
    """Return whether a task can be built from this name alone, without any code of the user's."""
    return isinstance(name, str) and (name in TASK_LOCATIONS or name.startswith(PREFIX))


def is_file(name: object) -> bool:
    """Return whether the name has the form FILE.py or FILE.py:NAME."""
    return isinstance(name, str) and (name.endswith(".py") or name.rpartition(":")[0].endswith(".py"))


def entry(name: str) -> TaskDefinition:
    """Return the definition of a built-in task, or of a task in a file. This imports the module that defines it."""
    if is_file(name):
        return definition_in_file(name)
    if not isinstance(name, str) or name not in TASK_LOCATIONS:
        error = unknown_name("task", name, TASK_LOCATIONS)
        raise AbreastError(f"{error} Or give your own Python file, or gymnasium:ID.")
    return pkgutil.resolve_name(f"abreast.tasks.{TASK_LOCATIONS[name]}")


def build(task: str | Task, config: Any = None) -> Task:
    """Return the task of that name, or in that Python file. `config` is its settings, or a dict of those to change."""
    if isinstance(task, Task):
        if config is not None:
            raise AbreastError(_NO_SETTINGS)
        return task
    definition = entry(task)
    if definition.config is not None:
        config = updated(definition.config, config)
    elif config is not None:
        raise AbreastError(_NO_SETTINGS)
    return definition.build(task, config)


def build_any(task: Any, config: Any = None) -> Task | GymnasiumTask:
    """Like `build`, but this also takes "gymnasium:ID", a `GymnasiumTask`, or any vector environment."""
    if isinstance(task, TaskEnv):
        task = task.task
    if isinstance(task, Task) or (isinstance(task, str) and not task.startswith(PREFIX)):
        return build(task, config)
    if config is not None:
        raise AbreastError("Gymnasium's environments take no config=. Make one with its own options, and give that.")
    if isinstance(task, GymnasiumTask):
        return task
    return GymnasiumTask(task.removeprefix(PREFIX) if isinstance(task, str) else task)


def make(
    task: str | Task,
    worlds: int = 1024,
    device: str | K.Device = "cpu",
    config: Any = None,
    *,
    threads: int | None = None,
    engine: str = "abreast",
    copy: bool = True,
    autoreset_mode: AutoresetMode | str = "SameStep",
    debug: bool = False,
) -> TaskEnv:
    """Return a `gymnasium.vector.VectorEnv` that runs a task in many worlds at once.

    Args:
        task: a name from `ab.tasks.names()`, a Python file, or a `Task`.
        config: the task's settings, or a dict of those to change.
        engine: "mujoco" has MuJoCo do the physics, with the same terms and random draws.
        copy: False returns views that the next step overwrites.
        autoreset_mode: a `gymnasium.vector.AutoresetMode`, or "SameStep", "NextStep" or "Disabled".
        debug: True runs the terms in Python at every step, so that `print` and a debugger see numbers.
    """
    built = build(task, config)
    if not isinstance(built, Task):  # A user's file may hold a GymnasiumTask.
        raise AbreastError(f"{built.name} does its own physics. Use gymnasium.make_vec().")
    return TaskEnv(built, worlds, K.get_device(device, threads), engine, copy, autoreset_mode, debug)
