"""Any of Gymnasium's vector environments as a `LearnerEnv`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

import abreast.kernel as K
from abreast.env.spec import EnvSpec, flatten_batch
from abreast.errors import AbreastError


class GymnasiumWorlds:
    """Hides the differences between Gymnasium's three autoreset modes, and refuses numbers that are not finite.

    In the "NextStep" mode, a world spends a step on its reset, which `info["idle"]` marks.
    """

    def __init__(self, env: VectorEnv, env_spec: EnvSpec) -> None:
        self.env_spec = env_spec
        self.num_envs = env.num_envs
        self.device: K.Device = K.Cpu(1)
        self._env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._ended = np.zeros(self.num_envs, bool)
        self._observations: Any = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._ended[:] = False
        self._observations, _ = self._env.reset(seed=seed)
        return self.observe()

    def observe(self) -> tuple[Any, dict[str, Any]]:
        return self._observations, {"critic_obs": self._flattened(self._observations)}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._observations, rewards, terminated, truncated, their_info = self._env.step(actions)
        terminated = np.array(terminated, bool)
        truncated = np.array(truncated, bool)
        idle = self._ended & (self._mode is AutoresetMode.NEXT_STEP)
        self._ended = terminated | truncated

        rows = final_rows = self._flattened(self._observations)
        if self._ended.any() and self._mode is AutoresetMode.SAME_STEP:
            last_observations = [their_info["final_obs"][world] for world in np.flatnonzero(self._ended)]
            final_rows = rows.copy()
            final_rows[self._ended] = flatten_batch(self.env_spec.observation_space, last_observations)
            _require_finite("observation", final_rows)
        elif self._ended.any() and self._mode is AutoresetMode.DISABLED:
            final_rows = rows.copy()  # The reset may overwrite the environment's own array.
            self._observations, _ = self._env.reset(options={"reset_mask": self._ended})
            rows = self._flattened(self._observations)

        rewards = np.asarray(rewards, np.float32)
        _require_finite("reward", rewards)
        info = {"critic_obs": rows, "final_critic_obs": final_rows, "idle": idle}
        return self._observations, rewards, terminated, truncated & ~terminated, info

    def get_state(self) -> dict[str, np.ndarray]:
        """Return nothing, since Gymnasium has no way to save an environment."""
        return {}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        raise AbreastError("The state of one of Gymnasium's environments cannot be restored. Call reset().")

    def _flattened(self, observations: Any) -> np.ndarray:
        rows = flatten_batch(self.env_spec.observation_space, observations)
        _require_finite("observation", rows)
        return rows


def _require_finite(what: str, values: np.ndarray) -> None:
    if not math.isfinite(values.sum(dtype=float)):
        world, *column = np.argwhere(~np.isfinite(values))[0].tolist()
        place = f", in column {column[0]}" if column else ""
        raise AbreastError(f"The environment gave world {world} a non-finite {what}{place}. Mend that, and resume.")
