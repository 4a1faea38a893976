"""Learning tasks: small traced terms, fused with the physics into one kernel. See docs/tasks.md."""

from abreast.env.adapters.gymnasium_task import GymnasiumTask
from abreast.env.adapters.petting_zoo import parallel_env
from abreast.env.task import Reward, Task
from abreast.env.vector_env import TaskEnv
from abreast.env.world import World
from abreast.tasks.catalogue import build, make, names
from abreast.tasks.gymnasium_ids import register as _register
from abreast.tasks.legged.walk_config import WalkConfig

__all__ = [
    "GymnasiumTask",
    "Reward",
    "Task",
    "TaskEnv",
    "WalkConfig",
    "World",
    "build",
    "make",
    "names",
    "parallel_env",
]

_register()
