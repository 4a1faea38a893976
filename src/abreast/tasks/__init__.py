"""Learning tasks: small traced terms, fused with the physics into one kernel. See docs/tasks.md."""

from abreast.tasks.env import TaskEnv
from abreast.tasks.foreign import GymnasiumTask
from abreast.tasks.parallel import parallel_env
from abreast.tasks.registration import register as _register
from abreast.tasks.registry import build, make, names
from abreast.tasks.task import Reward, Task
from abreast.tasks.walk_config import WalkConfig
from abreast.tasks.world import World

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
