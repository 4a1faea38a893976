"""Stepping the worlds with a policy, and keeping what happened."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from abreast.env.spec import LearnerEnv, flatten_batch, is_flat
from abreast.learn.data.episodes import EpisodeStatistics
from abreast.learn.tensors import as_tensor, env_actions

# From flat observations and memories to flat actions, the network's outputs, and the next memories.
ActFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class RolloutBatch(NamedTuple):
    """What happened in some steps of all the worlds. Each tensor has the leading axes (steps, worlds).

    Attributes:
        observations: what the critic saw before each step, and after the last. The first columns are the policy's.
        final_observations: what the critic would have seen after each step, without any reset.
        actions, outputs: the flat actions, and the outputs of the network that they were drawn from.
        rewards, terminated, truncated: as Gymnasium defines them.
        idle: whether the world spent this step on a reset, so that there is nothing to learn from it.
        memories: the policy's memory before the first step only.
    """

    observations: Tensor
    final_observations: Tensor
    actions: Tensor
    outputs: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    idle: Tensor
    memories: Tensor

    @property
    def ended(self) -> Tensor:
        """Whether the next step does not continue from this one."""
        return self.terminated | self.truncated | self.idle

    @property
    def in_first_episode(self) -> Tensor:
        """Whether no earlier step of the rollout has ended an episode in this world."""
        ended = self.ended
        return ended.cumsum(0) == ended

    def to(self, device: torch.device) -> "RolloutBatch":
        """Return the rollout on another device."""
        return RolloutBatch(*(tensor.to(device) for tensor in self))


class RolloutCollector:
    """Steps an environment, and carries its observations and a policy's memories from one rollout to the next."""

    def __init__(self, env: LearnerEnv, seed: int, device: torch.device) -> None:
        self._env = env
        self._device = device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.episodes = EpisodeStatistics(env.num_envs, device)
        self.memories = torch.zeros(env.num_envs, 0, device=device)
        env.reset(seed=seed, options={"stagger": True, "curriculum": True})
        self.refresh_observations()

    def allocate_memories(self, width: int) -> None:
        """Give each world a cleared memory, for a recurrent policy."""
        self.memories = torch.zeros(self._env.num_envs, width, device=self._device)

    def refresh_observations(self) -> None:
        """Read the observations again, after the worlds have been changed from outside."""
        self._observations = self._flat(self._env.observe()[1]["critic_obs"]).to(torch.float32, copy=True)

    def restart(self) -> None:
        """Start a new episode in every world, and drop the unfinished ones from the statistics."""
        self._env.reset()
        self.episodes.running.zero_()
        self.memories = torch.zeros_like(self.memories)
        self.refresh_observations()

    @torch.no_grad()
    def collect(self, act: ActFunction, steps: int, output_size: int) -> RolloutBatch:
        """Step every world `steps` times, with a network that has `output_size` outputs."""
        rollout = self._new_rollout(steps, output_size)
        rollout.observations[0] = self._observations
        policy_columns = self._env.env_spec.observation_size
        for step in range(steps):
            actions, outputs, self.memories = act(rollout.observations[step, :, :policy_columns], self.memories)
            rollout.actions[step] = actions
            rollout.outputs[step] = outputs
            _, rewards, terminated, truncated, info = self._env.step(env_actions(rollout.actions[step], self._env))
            rollout.rewards[step] = as_tensor(rewards, self._device)
            rollout.terminated[step] = as_tensor(terminated, self._device)
            rollout.truncated[step] = as_tensor(truncated, self._device)
            rollout.observations[step + 1] = self._flat(info["critic_obs"])
            rollout.final_observations[step] = self._flat(info["final_critic_obs"])
            if "idle" in info:
                rollout.idle[step] = as_tensor(info["idle"], self._device)
            self.episodes.add_outcomes(info.get("outcomes", {}), rollout.terminated[step], rollout.truncated[step])
            if self.memories.numel():
                ended = rollout.terminated[step] | rollout.truncated[step] | rollout.idle[step]
                self.memories = self.memories * ~ended[:, None]
        self.episodes.add_rollout(rollout.rewards, rollout.terminated | rollout.truncated, rollout.idle, info)
        self._observations = rollout.observations[-1].clone()
        return rollout

    def _new_rollout(self, steps: int, output_size: int) -> RolloutBatch:
        worlds, columns = self._observations.shape
        empty = self._observations.new_empty
        terminated, truncated, idle = self._observations.new_zeros(3, steps, worlds, dtype=torch.bool)
        return RolloutBatch(
            observations=empty(steps + 1, worlds, columns),
            # Few of these are ever read, so they keep the environment's layout, which is the quickest to copy.
            final_observations=empty(steps, columns, worlds).mT,
            actions=empty(steps, worlds, self._env.env_spec.action_size),
            outputs=empty(steps, worlds, output_size),
            rewards=empty(steps, worlds),
            terminated=terminated,
            truncated=truncated,
            idle=idle,
            memories=self.memories[None],
        )

    def _flat(self, critic_observations: Any) -> Tensor:
        space = self._env.env_spec.critic_space
        rows = critic_observations if is_flat(space) else flatten_batch(space, critic_observations)
        return as_tensor(rows, self._device)
