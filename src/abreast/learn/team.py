"""One policy for a whole team, with a central critic, as in MAPPO (Yu et al. 2022)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast.env.spec import LearnerEnv, flat_space
from abreast.learn.tensors import as_tensor, on_env_device


class SharedTeam:
    """A `LearnerEnv` that shows each agent of a team as a world of its own: first agent 0 of every world, and so on.

    An agent's critic sees that agent's inputs, followed by those of the others in cyclic order.
    """

    def __init__(self, env: LearnerEnv, device: torch.device) -> None:
        self.unshared = env
        self._torch_device = device
        self._agents = env.env_spec.team_size
        central_space = flat_space(self._agents * env.env_spec.critic_size)
        self.env_spec = dataclasses.replace(env.env_spec, critic_space=central_space)
        self.num_envs = self._agents * env.num_envs
        self.device = env.device
        agents = torch.arange(self._agents, device=device)
        self._cyclic_orders = (agents[:, None] + agents) % self._agents

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.unshared.reset(seed=seed, options=options)
        return self.observe()

    def observe(self) -> tuple[Any, dict[str, Any]]:
        observations, info = self.unshared.observe()
        return self._as_worlds(observations), {"critic_obs": self._central(info["critic_obs"])}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        by_world = as_tensor(actions, self._torch_device).unflatten(0, (self._agents, -1)).transpose(0, 1)
        observations, rewards, terminated, truncated, info = self.unshared.step(on_env_device(by_world, self.unshared))
        info = info | {key: self._central(info[key]) for key in ("critic_obs", "final_critic_obs")}
        info["outcomes"] = {name: self._as_worlds(values) for name, values in info.get("outcomes", {}).items()}
        terminated = as_tensor(terminated, self._torch_device).repeat(self._agents)
        truncated = as_tensor(truncated, self._torch_device).repeat(self._agents)
        return self._as_worlds(observations), self._as_worlds(rewards), terminated, truncated, info

    def get_state(self) -> dict[str, np.ndarray]:
        return self.unshared.get_state()

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.unshared.set_state(state)

    def _as_worlds(self, values: Any) -> Tensor:
        """Turn (worlds, agents, ...) into (agents × worlds, ...)."""
        return as_tensor(values, self._torch_device).transpose(0, 1).flatten(0, 1)

    def _central(self, values: Any) -> Tensor:
        """Turn (worlds, agents, n) into (agents × worlds, agents × n)."""
        # The worlds are the innermost axis in memory, and copying is fastest if they stay so.
        cycled = as_tensor(values, self._torch_device).permute(1, 2, 0)[self._cyclic_orders]
        return cycled.permute(0, 2, 1, 3).flatten(2).flatten(0, 1).T
