# lazy_loader imports only from inside this package, so the classes of `abreast.env` come through modules that use them.
from . import arms as arms, terms as terms, transfer as transfer
from .actuator_networks import with_actuator_network as with_actuator_network
from .catalogue import (
    GymnasiumTask as GymnasiumTask,
    Task as Task,
    TaskEnv as TaskEnv,
    build as build,
    make as make,
    names as names,
)
from .legged.walk_config import WalkConfig as WalkConfig
from .petting_zoo import parallel_env as parallel_env
from .terms import Reward as Reward, World as World
