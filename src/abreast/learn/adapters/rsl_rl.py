"""An environment of `ab.make` for the learners of rsl_rl."""

from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from abreast.errors import AbreastError
from abreast.learn.adapters.checks import require_plain_env
from abreast.learn.tensors import as_tensor, on_env_device, torch_device


class RslRlEnv(VecEnv):
    """An rsl_rl `VecEnv`, with the observation groups "actor" and "critic".

    `device` is the learner's. By default, it is the one that the physics runs on.
    """

    def __init__(self, env: Any, device: str | None = None, seed: int = 0) -> None:
        self.env = require_plain_env(env)
        spec = self.env.env_spec
        if spec.is_discrete:
            raise AbreastError(f"rsl_rl takes continuous actions, not {spec.action_space}. Use ab.train().")
        self.device = torch_device(device or env.device.name)
        self.num_envs = env.num_envs
        self.num_actions = spec.action_size
        self.max_episode_length = env.task.episode_steps
        self.cfg = {"task": env.task.name}
        env.take_final_obs_before_events()
        observations, info = env.reset(seed=seed, options={"curriculum": True})
        self._observations = self._groups(observations, info["critic_obs"])

    @property
    def episode_length_buf(self) -> torch.Tensor:
        return self._copy(self.env.episode_steps).long()

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        self.env.episode_steps[...] = on_env_device(steps.int(), self.env)

    def get_observations(self) -> TensorDict:
        return self._observations

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        observations, rewards, _, truncated, info = self.env.step(on_env_device(actions.detach(), self.env))
        self._observations = self._groups(observations, info["critic_obs"])
        log = {
            f"/{section}/{name}": self._copy(values).mean()
            for section in ("reward_terms", "measures")
            for name, values in info[section].items()
        }
        extras = {
            "time_outs": self._copy(truncated),
            "final_obs": self._groups(info["final_obs"], info["final_critic_obs"]),
            "log": log,
        }
        return self._observations, self._copy(rewards), self._copy(info["_final_obs"]).long(), extras

    def _copy(self, array: Any) -> torch.Tensor:
        """Return a copy on the learner's device, since rsl_rl keeps it across the next step."""
        return as_tensor(array, self.device).clone(memory_format=torch.contiguous_format)

    def _groups(self, actor: Any, critic: Any) -> TensorDict:
        return TensorDict({"actor": self._copy(actor), "critic": self._copy(critic)}, batch_size=[self.num_envs])
