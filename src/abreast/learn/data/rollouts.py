"""Stepping the worlds with a policy, and keeping what happened."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from abreast.learn.data.episodes import EpisodeLog
from abreast.learn.devices import as_tensor, for_env

# From observations and memories to actions, the means that they were drawn around, and the next memories.
Act = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class Rollout(NamedTuple):
    """By step, and then by world. Observations are the critic's, whose first columns are the policy's."""

    observations: Tensor  # It has one more step.
    finals: Tensor  # the next observations, before any reset
    actions: Tensor
    means: Tensor
    rewards: Tensor
    failed: Tensor
    timed_out: Tensor
    idle: Tensor  # The environment spent this step on a reset, so there is nothing to learn from it.
    memories: Tensor  # of the first step alone

    @property
    def ended(self) -> Tensor:
        return self.failed | self.timed_out | self.idle

    def to(self, device: torch.device) -> "Rollout":
        return Rollout(*(own.to(device) for own in self))


class Collector:
    def __init__(self, env: Any, seed: int, device: torch.device, memory: int = 0) -> None:
        self.env, self.device, self.generator = env, device, torch.Generator(device).manual_seed(seed)
        (self._seen,), (self._actions,) = env.single_observation_space.shape, env.single_action_space.shape
        with device:
            self.episodes, self.memories = EpisodeLog(env.num_envs), torch.zeros(env.num_envs, memory)
        self.look(env.reset(seed=seed, options={"stagger": True, "curriculum": True})[1])

    def look(self, info: dict[str, Any]) -> None:
        self._observations = as_tensor(info["critic_obs"], self.device).clone()

    def noise(self) -> Tensor:
        return torch.randn(self.env.num_envs, self._actions, generator=self.generator, device=self.device)

    @torch.no_grad()
    def collect(self, act: Act, steps: int) -> Rollout:
        now, worlds = self._observations, self.env.num_envs
        observations, finals = now.new_empty(steps + 1, *now.shape), now.new_empty(steps, *now.T.shape).mT
        (actions, means), rewards = now.new_empty(2, steps, worlds, self._actions), now.new_empty(steps, worlds)
        failed, timed_out, idle = now.new_zeros(3, steps, worlds, dtype=torch.bool)
        rollout = Rollout(observations, finals, actions, means, rewards, failed, timed_out, idle, self.memories[None])
        observations[0] = now
        for step in range(steps):
            actions[step], means[step], self.memories = act(observations[step, :, : self._seen], self.memories)
            _, *results, info = self.env.step(for_env(actions[step], self.env))
            results += info["critic_obs"], info["final_critic_obs"], *([info["idle"]] if "idle" in info else [])
            for record, result in zip(
                (rewards, failed, timed_out, observations[1:], finals, idle), results, strict=False
            ):
                record[step] = as_tensor(result, self.device)
            self.episodes.add_outcomes(info.get("outcomes", {}), failed[step], timed_out[step])
            if self.memories.numel():
                self.memories = self.memories * ~(failed[step] | timed_out[step] | idle[step])[:, None]
        self.episodes.record(rewards, failed | timed_out, idle, info)
        self._observations = observations[-1].clone()
        return rollout
