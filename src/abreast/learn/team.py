"""One policy for a whole team, with a central critic (Yu et al. 2022)."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from abreast.learn.devices import as_tensor, for_env


class SharedTeam:
    """Shows a learner each agent as a world of its own. Its critic sees that agent's inputs, and then the others'."""

    def __init__(self, env: Any, device: torch.device) -> None:
        self._env, self._device, (agents, privileged) = env, device, env.single_critic_space.shape
        self.num_envs, self.device = agents * env.num_envs, env.device
        self.task, self.observe = env.task, lambda: self._first(*env.observe())
        self.get_state, self.set_state = env.get_state, env.set_state
        self.single_observation_space = Box(-np.inf, np.inf, env.single_observation_space.shape[1:])
        self.single_action_space = Box(env.single_action_space.low[0], env.single_action_space.high[0])
        self.single_critic_space = Box(-np.inf, np.inf, (agents * privileged,))
        self._turns = (torch.arange(agents)[:, None] + torch.arange(agents)).to(device) % agents

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self._first(*self._env.reset(**options))

    def _first(self, observations: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return self._flat(observations), {"critic_obs": self._central(info["critic_obs"])}

    def step(self, actions: Any) -> tuple[Any, ...]:
        by_world = as_tensor(actions, self._device).unflatten(0, (len(self._turns), -1)).transpose(0, 1)
        observations, rewards, *endings, info = self._env.step(for_env(by_world, self._env))
        own: dict[str, Any] = {key: self._central(info[key]) for key in ("critic_obs", "final_critic_obs")}
        own["outcomes"] = {name: self._flat(values) for name, values in info["outcomes"].items()}
        endings = [as_tensor(flags, self._device).repeat(len(self._turns)) for flags in endings]
        return self._flat(observations), self._flat(rewards), *endings, info | own

    def _flat(self, values: Any) -> torch.Tensor:
        return as_tensor(values, self._device).transpose(0, 1).flatten(0, 1)

    def _central(self, values: Any) -> torch.Tensor:
        # The worlds are the innermost axis in memory, and copying is fastest if they stay so.
        turned = as_tensor(values, self._device).permute(1, 2, 0)[self._turns]
        return turned.permute(0, 2, 1, 3).flatten(2).flatten(0, 1).T
