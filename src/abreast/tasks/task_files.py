"""Loads a task from a user's Python file, which is named as FILE.py or FILE.py:NAME."""

import contextlib
import dataclasses
import functools
import inspect
import sys
import typing
import uuid
from collections.abc import Callable, Iterator
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from abreast.env.adapters.gymnasium_task import GymnasiumTask
from abreast.env.task import Task
from abreast.errors import AbreastError
from abreast.kernel.lang.mistakes import users_line
from abreast.tasks.definition import TaskDefinition


def definition_in_file(name: str) -> TaskDefinition:
    """Return the definition of the task in a file: its attribute NAME, which is `task` by default.

    The attribute is a task, or a function that returns one. The function may take a dataclass of settings.
    """
    if name.endswith(".py"):
        file, attribute = name, "task"
    else:
        file, _, attribute = name.rpartition(":")
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise AbreastError(f"{path} does not exist.")
    source: Any = getattr(_run_file(path, path.read_bytes()), attribute, None)
    not_a_task = (
        f"{file} needs `{attribute}`: a Task, or a function that returns one. To use another name, give {file}:NAME."
    )

    def build(_name: str, config: Any) -> Task:
        if isinstance(source, (Task, GymnasiumTask)):
            return typing.cast(Task, source)  # The callers that cannot take a GymnasiumTask check for one.
        with _naming_the_line():
            task = source() if config is None else source(config)
        if not isinstance(task, Task):
            raise AbreastError(not_a_task)
        # A run stores the task's settings, so they are attached here if the function has not done so.
        return task if type(task.config) is type(config) else task.with_arguments(config=config)

    if isinstance(source, (Task, GymnasiumTask)):
        return TaskDefinition("", None, build)
    if not inspect.isfunction(source):
        raise AbreastError(not_a_task)
    return TaskDefinition("", _default_config(source, f"{attribute}() in {file}"), build)


@functools.cache
def _run_file(path: Path, contents: bytes) -> ModuleType:
    """Run a file as a new module, once for each version of its contents. It may import the files beside it."""
    spec = spec_from_file_location(f"abreast_task_{uuid.uuid4().hex}", path)
    assert spec is not None  # Python has a loader for every path that ends in .py.
    module = module_from_spec(spec)
    sys.modules[spec.name] = module
    sys.path.insert(0, str(path.parent))
    try:
        # The loader's cached bytecode would miss an edit made within a second of the last run.
        with _naming_the_line():
            exec(compile(contents, path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module


@contextlib.contextmanager
def _naming_the_line() -> Iterator[None]:
    """Add the line of the user's file to an error's message, since the command line shows no traceback."""
    try:
        yield
    except AbreastError as error:
        error.args = (f"{error}{users_line(error)}",)
        raise


def _default_config(function: Callable[..., Any], description: str) -> Any:
    """Return the defaults of the dataclass that the function takes, or None if it takes no arguments."""
    parameters = inspect.signature(function).parameters
    if not parameters:
        return None
    hints = typing.get_type_hints(function)
    annotations = [hints.get(name) for name in parameters]
    try:
        (config,) = (kind() for kind in annotations if isinstance(kind, type) and dataclasses.is_dataclass(kind))
    except (TypeError, ValueError):
        raise AbreastError(f"{description} may take one argument: a dataclass with a default in every field.") from None
    return config
