"""For rsl_rl."""

from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from abreast.learn.devices import as_tensor, for_env, torch_device
from abreast.learn.environments import require_plain


class RslRlEnv(VecEnv):
    """Its observation groups are "actor" and "critic". `device` is the learner's: by default, the physics'."""

    def __init__(self, env: Any, device: str | None = None, seed: int = 0) -> None:
        self.env, self.device = require_plain(env), torch_device(device or env.device.name)
        self.num_envs, self.num_actions = env.num_envs, env.task.actions
        self.max_episode_length, self.cfg = env.task.episode_steps, {"task": env.task.name}
        env.take_final_obs_before_events()
        observations, info = env.reset(seed=seed, options={"curriculum": True})
        self._observations = self._groups(observations, info["critic_obs"])

    @property
    def episode_length_buf(self) -> torch.Tensor:
        return self._own(self.env.episode_steps).long()

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        self.env.episode_steps[...] = for_env(steps.int(), self.env)

    def get_observations(self) -> TensorDict:
        return self._observations

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        observations, rewards, _, truncated, info = self.env.step(for_env(actions.detach(), self.env))
        self._observations, sections = self._groups(observations, info["critic_obs"]), ("reward_terms", "measures")
        extras = {
            "time_outs": self._own(truncated),
            "final_obs": self._groups(info["final_obs"], info["final_critic_obs"]),
            "log": {f"/{key}/{name}": self._own(own).mean() for key in sections for name, own in info[key].items()},
        }
        return self._observations, self._own(rewards), self._own(info["_final_obs"]).long(), extras

    def _own(self, array: Any) -> torch.Tensor:
        """A copy, since rsl_rl keeps it across the next step."""
        return as_tensor(array, self.device).clone(memory_format=torch.contiguous_format)

    def _groups(self, seen: Any, privileged: Any) -> TensorDict:
        return TensorDict({"actor": self._own(seen), "critic": self._own(privileged)}, batch_size=[self.num_envs])
