"""What the adapters require of an environment."""

from gymnasium.vector import AutoresetMode

from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError


def require_plain_env(env: object) -> TaskEnv:
    """Return `env` if it came from `ab.make`, has no team, and resets a world in the step that ends its episode."""
    if not isinstance(env, TaskEnv) or env.task.agents or env.metadata["autoreset_mode"] is not AutoresetMode.SAME_STEP:
        raise AbreastError("This takes what ab.make() returns, with its usual autoreset mode, for a task with no team.")
    return env
