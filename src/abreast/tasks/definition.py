"""What the catalogue knows of a task before it is built."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from abreast.env.task import Task


class TaskDefinition(NamedTuple):
    """A task's description, its default settings, and the function that builds it.

    Attributes:
        summary: the line that `abreast tasks` prints.
        config: the default settings, as a frozen dataclass, or None if the task has no settings.
        build: returns the task, given its name and its settings.
    """

    summary: str
    config: Any
    build: Callable[[str, Any], Task]


def define_task(
    function: Callable[..., Task],
    config: Any = None,
    ppo: Mapping[str, Any] | None = None,
    summary: str | None = None,
) -> TaskDefinition:
    """Return the definition of a built-in task.

    Args:
        function: builds the task. It takes the task's name, and then the settings if there are any.
        config: the default settings.
        ppo: PPO's settings for this task. Each replaces the one of that name that `function` gives.
        summary: by default, the first line of the function's docstring.
    """

    def build(name: str, settings: Any) -> Task:
        task = function(name) if config is None else function(name, settings)
        return task if ppo is None else task.with_arguments(ppo={**task.ppo, **ppo})

    first_line = (inspect.getdoc(function) or "").partition("\n")[0]
    return TaskDefinition(summary or first_line, config, build)
