"""Any task as the one kind of environment that the learners take."""

from typing import Any

from gymnasium.vector import AutoresetMode

import abreast.kernel as K
from abreast.env.adapters.gymnasium_task import ForeignWorlds, GymnasiumTask
from abreast.env.task import Task
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError


def worlds_of(task: Task | GymnasiumTask, worlds: int, device: K.Device, engine: str = "abreast") -> Any:
    if isinstance(task, Task):
        return TaskEnv(task, worlds, device, engine, copy=False)
    if device.name != "cpu" or engine == "mujoco":
        raise AbreastError(f"{task.name} does its own physics. Leave the device and the engine out.")
    return ForeignWorlds(task, worlds)


def require_plain(env: Any) -> TaskEnv:
    if not isinstance(env, TaskEnv) or env.task.agents or env.metadata["autoreset_mode"] is not AutoresetMode.SAME_STEP:
        raise AbreastError("This takes what ab.make() returns, with its usual autoreset mode, for a task with no team.")
    return env
