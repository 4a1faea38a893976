"""Asynchronous PPO (Petrenko et al. 2020). The worlds step while the learner updates on the batch before.

That batch is from a policy one update old, which V-trace corrects for (Espeholt et al. 2018). The lag is fixed, so a
run is repeatable.
"""

import copy
from typing import Any

import torch
from torch import Tensor

import abreast.kernel as K
from abreast.learn.algorithms.ppo import PPO, log_probabilities_of
from abreast.learn.config import PPOConfig
from abreast.learn.data.rollouts import Rollout
from abreast.learn.ranks import Ranks


class AsynchronousPPO(PPO):
    """A copy of the policy acts where the physics is, so a CPU's worlds never wait for a GPU."""

    def __init__(
        self, env: Any, config: PPOConfig, seed: int, device: torch.device, cpu: K.Cpu, ranks: Ranks | None = None
    ) -> None:
        acting = torch.device("cpu") if env.device.name == "cpu" else device
        super().__init__(env, config, seed, device, cpu, ranks, acting)
        self._acting, self._waiting = copy.deepcopy(self.policy).to(acting), list[Rollout]()
        self._acted_log_std = self.policy.log_std.detach().clone()

    def iterate(self, progress: float) -> dict[str, float]:
        self._acting.load_state_dict(self.policy.state_dict())
        log_std = self.policy.log_std.detach().clone()
        if not self._waiting:
            self._waiting, self._acted_log_std = [self.collect(self._acting)], log_std
        old = self._waiting.pop().to(self.device)
        statistics, new = self.together([lambda: self.learn(old, progress), lambda: self.collect(self._acting)])
        self._waiting, self._acted_log_std = [new], log_std
        return self.checked(statistics, old)

    def means_and_weights(self, rollout: Rollout, inputs: Tensor) -> tuple[Tensor, Tensor]:
        means = self.means(inputs, rollout.memories, rollout.ended, self.cpu)
        now = log_probabilities_of(rollout.actions, means, self.policy.log_std)
        return means, (now - log_probabilities_of(rollout.actions, rollout.means, self._acted_log_std)).clamp_(
            max=0.0
        ).exp_()
