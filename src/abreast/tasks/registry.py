"""The tasks that come with abreast, by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.settings import updated
from abreast.tasks.env import TaskEnv
from abreast.tasks.task import Task
from abreast.tasks.walk import WalkConfig, walk


class Entry(NamedTuple):
    summary: str
    config: Any
    build: Callable[[str, Any], Task]


_TASKS = {
    "go1-walk": Entry("A Unitree Go1 trots at the commanded velocity on flat ground.", WalkConfig(), walk),
}


def names() -> list[str]:
    return list(_TASKS)


def entry(name: str) -> Entry:
    if not isinstance(name, str) or name not in _TASKS:
        raise unknown_name("task", name, _TASKS)
    return _TASKS[name]


def build(task: str | Task, config: Any = None) -> Task:
    """The task of that name. `config` is its settings, or a dict of those to change."""
    if not isinstance(task, Task):
        return entry(task).build(task, updated(entry(task).config, config))
    if config is not None:
        raise AbreastError("config= goes with a task's name. A Task object is already built from its settings.")
    return task


def make(
    task: str | Task,
    worlds: int = 1024,
    device: str | K.Device = "cpu",
    config: Any = None,
    *,
    threads: int | None = None,
    engine: str = "abreast",
    copy: bool = True,
) -> TaskEnv:
    """A `gymnasium.vector.VectorEnv` of a task.

    Args:
        engine: "mujoco" has MuJoCo do the physics, with the same terms and random draws.
        copy: False returns views that the next step overwrites.
    """
    return TaskEnv(build(task, config), worlds, K.get_device(device, threads), engine, copy)
