"""Registers the built-in tasks with Gymnasium."""

import gymnasium

from abreast.tasks.locations import TASK_LOCATIONS


def register_gymnasium_ids() -> None:
    """Register each task as abreast/NAME-v0. Gymnasium imports the entry points only when it makes an environment."""
    for name in TASK_LOCATIONS:
        gymnasium.register(
            f"abreast/{name}-v0",
            entry_point="abreast.tasks.gymnasium_envs:SingleWorldEnv",
            vector_entry_point="abreast.tasks.gymnasium_envs:make_vector_env",
            kwargs={"task": name},
        )
