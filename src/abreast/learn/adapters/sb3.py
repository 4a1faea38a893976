"""An environment of `ab.make` for the learners of Stable-Baselines3."""

from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import VecEnv

from abreast.errors import AbreastError
from abreast.learn.adapters.checks import require_plain_env


class Sb3Env(VecEnv):
    """A Stable-Baselines3 `VecEnv`. Wrap it in `VecMonitor` for the statistics of episodes.

    All the worlds are one object, so they share its attributes.
    """

    def __init__(self, env: Any) -> None:
        self.env = require_plain_env(env)
        self._started = False
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> np.ndarray:
        """Start new episodes. Only the first call starts the curriculum, since SB3 resets at each `learn`."""
        if not all(data_equivalence(options, self._options[0]) for options in self._options):
            raise AbreastError("The worlds are one object, so they take the same options. Give set_options one dict.")
        options = {"curriculum": "keep" if self._started else True} | self._options[0]
        observations, _ = self.env.reset(seed=self._seeds[0], options=options)
        self._started = True
        self._reset_seeds()
        self._reset_options()
        return self._copy(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, _, truncated, info = self.env.step(self._actions)
        ended, truncated, finals = map(self._copy, (info["_final_obs"], truncated, info["final_obs"]))
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for world in np.flatnonzero(ended):
            infos[world] = {"terminal_observation": finals[world], "TimeLimit.truncated": bool(truncated[world])}
        return self._copy(observations), self._copy(rewards), ended, infos

    def _copy(self, array: Any) -> np.ndarray:
        """Return a NumPy copy, since SB3 keeps it across the next step."""
        return np.array(self.env.device.to_numpy(array), order="C")

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._require_all(indices)
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        self._require_all(indices)
        return [getattr(self.env, method_name)(*arguments, **options)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _require_all(self, indices: Any) -> None:
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise AbreastError("The worlds are one object, so this would change them all. Leave indices= out.")
