"""Asynchronous PPO (Petrenko et al. 2020), in which the worlds step while the learner updates on the rollout before.

That rollout is from a policy that is one update old, which V-trace corrects for (Espeholt et al. 2018). The lag is
fixed, so a run is repeatable.
"""

import copy

import torch
from torch import Tensor

from abreast.learn.algorithms.learner import LearnerSetup
from abreast.learn.algorithms.ppo import PPO
from abreast.learn.data.rollouts import RolloutBatch


class AsynchronousPPO(PPO):
    """A copy of the policy acts on the device of the physics, so that a CPU's worlds never wait for a GPU."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self._acting_policy = copy.deepcopy(self.policy).to(self._acting_device())
        self._pending: RolloutBatch | None = None  # the rollout that the next update learns from
        self._pending_log_std: Tensor | None = None  # of the Gaussian policy that collected it

    def iterate(self, progress: float) -> dict[str, float]:
        self._acting_policy.load_state_dict(self.policy.state_dict())
        log_std = None if self.policy.log_std is None else self.policy.log_std.detach().clone()
        if self._pending is None:
            self._pending = self._collect_next()
            self._pending_log_std = log_std
        rollout = self._pending.to(self.device)
        statistics, self._pending = self._run_jobs([lambda: self.learn(rollout, progress), self._collect_next])
        self._pending_log_std = log_std
        return self._checked(statistics, rollout)

    def _collect_next(self) -> RolloutBatch:
        return self.collect(self._acting_policy, self.config.steps)

    def _acting_device(self) -> torch.device:
        return torch.device("cpu") if self.env.device.name == "cpu" else self.device

    def _outputs_and_importance(self, rollout: RolloutBatch, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.policy.unroll(inputs, rollout.memories[0], rollout.ended, self.cpu)
        present = self.policy.distribution(outputs)
        behaviour = self.policy.distribution_config.build(rollout.outputs, self._pending_log_std)
        log_ratios = present.unnormalised_log_prob(rollout.actions) - behaviour.unnormalised_log_prob(rollout.actions)
        return outputs, log_ratios.clamp_(max=0.0).exp_()
