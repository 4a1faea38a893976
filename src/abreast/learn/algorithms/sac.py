"""Soft actor-critic (Haarnoja et al. 2018) for many worlds, after Parallel Q-Learning (Li et al. 2023) and FastSAC.

Collection, the value updates and the policy updates each work with copies of what the others change. So they can run at
the same time. The critics learn quantiles (Dabney et al. 2018), which need no bounds on the return.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

import abreast.kernel as K
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, summary
from abreast.learn.config import SACConfig
from abreast.learn.data.replay_buffer import ReplayBuffer, transitions_of
from abreast.learn.data.rollouts import Rollout
from abreast.learn.networks.modules import Network, Normaliser, Policy
from abreast.learn.ranks import Ranks

_LOG_STDS, _FIRST_TEMPERATURE, _TEMPERATURE_RATE = (-5.0, 1.0), 0.02, 0.01


def quantile_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Of (batch, n) against (batch, m) draws of the return."""
    levels = (torch.arange(quantiles.shape[1], device=quantiles.device) + 0.5) / quantiles.shape[1]
    with torch.no_grad():  # Its slope by each quantile is all that is needed, which spares a graph of n × m terms.
        errors = (quantiles[:, :, None] - targets[:, None, :]).clamp_(-1.0, 1.0)
        slopes = errors.clamp(min=0.0).mean(2) * (1.0 - 2.0 * levels) + errors.mean(2) * levels
        size = (quantiles.mean(1) - targets.mean(1)).abs().mean()
    return size + ((quantiles - quantiles.detach()) * slopes).mean()


class SAC(Learner):
    config: SACConfig
    shared = ("policy", "critics", "targets", "normaliser", "log_temperature", "actor_optimiser", "critic_optimiser")

    def __init__(
        self, env: Any, config: SACConfig, seed: int, device: torch.device, cpu: K.Cpu, ranks: Ranks | None = None
    ) -> None:
        super().__init__(env, config, seed, device, cpu, ranks)
        count, limit = self.ranks.count, float(env.single_action_space.high.max())
        with device:
            self.policy = Policy(self.design(self.seen, self.actions), self.first_weights, limit=limit)
            design = self.design(self.privileged + self.actions, config.quantiles)
            self.critics = nn.ModuleList(Network(design, self.first_weights) for _ in range(2))
            self.normaliser, self.log_temperature = (
                Normaliser(self.privileged),
                torch.tensor(math.log(_FIRST_TEMPERATURE)),
            )
            self._spreads = torch.linspace(*config.exploration, env.num_envs)[:, None]
        self.targets, self._held_critics = (copy.deepcopy(self.critics).requires_grad_(False) for _ in range(2))
        self._held_policy = copy.deepcopy(self.policy).requires_grad_(False)
        self._replay = ReplayBuffer(config.replay * env.task.team_size // count)
        self._batch, self._collected = max(1, config.batch // count), 0
        self._value_draws, self._policy_draws = self.new_generator(), self.new_generator()
        self._policy_ranks = self.ranks.another()
        self.actor_optimiser = Adam(self.policy, self._policy_ranks)
        self.critic_optimiser = Adam(self.critics, self.ranks)

    def iterate(self, progress: float) -> dict[str, float]:
        config, temperature = self.config, self.log_temperature.exp()
        self._held_policy.load_state_dict(self.policy.state_dict())
        self._held_critics.load_state_dict(self.critics.state_dict())
        if self._collected < config.warm_up:
            rollout, values, policy = self.collect(), {}, {}
        else:
            jobs = [self.collect, lambda: self.update_values(temperature), self.update_policy]
            rollout, values, policy = self.together(jobs, config.concurrent)
        self._collected += 1
        self._replay.add(
            transitions_of(
                rollout._replace(rewards=config.reward_scale * rollout.rewards), config.n_step, config.discount
            )
        )
        self.normaliser.update(rollout.observations[1:].flatten(0, 1), self.ranks)
        self.policy.normaliser.follow(self.normaliser)
        return self.checked(values | policy, rollout)

    def collect(self) -> Rollout:
        policy = self._held_policy

        def act(observations: Tensor, memories: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            actions, _ = self._draw(policy, policy.normaliser(observations), self._spreads * self.collector.noise())
            return policy.limit * actions, actions, memories

        return self.collector.collect(act, self.config.steps)

    def _draw(self, policy: Policy, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions within ±1, and their log probabilities."""
        (low, high), (means, raw) = _LOG_STDS, policy.outputs(inputs[:, : self.seen], self.half_cpu).chunk(2, 1)
        log_std = low + (high - low) * (raw + 1.0).sigmoid()
        actions = torch.addcmul(means, noise, log_std.exp()).tanh()
        densities = -0.5 * (noise.square() + math.log(math.tau)) - log_std - (1.000001 - actions.square()).log()
        return actions, densities.sum(1)

    def _quantiles(self, critics: nn.ModuleList, inputs: Tensor, actions: Tensor) -> Tensor:
        joined = torch.cat([inputs, actions], 1)
        return torch.stack([critic.outputs(joined, self.half_cpu) for critic in critics])  # type: ignore[operator]

    def _noise(self, generator: torch.Generator) -> Tensor:
        return torch.randn(self._batch, self.actions, generator=generator, device=self.device)

    def update_values(self, temperature: Tensor) -> dict[str, float]:
        config, losses, values = self.config, [], []
        for _ in range(config.value_updates):
            batch = self._replay.sample(self._batch, self._value_draws)
            with torch.no_grad():
                finals = self.normaliser(batch.finals)
                actions, log_probabilities = self._draw(self._held_policy, finals, self._noise(self._value_draws))
                one, other = self._quantiles(self.targets, finals, actions)
                lesser = torch.where(one.sum(1, keepdim=True) < other.sum(1, keepdim=True), one, other)
                targets = batch.returns[:, None] + batch.discounts[:, None] * (
                    lesser - temperature * log_probabilities[:, None]
                )
            quantiles = self._quantiles(
                self.critics, self.normaliser(batch.observations), batch.actions / self.policy.limit
            )
            loss = quantile_loss(quantiles.flatten(0, 1), targets.repeat(2, 1))
            self.critic_optimiser.step(loss, config.learning_rate, config.max_grad_norm)
            with torch.no_grad():
                for target, parameter in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                    target.lerp_(parameter, config.target_rate)
            losses.append(loss.detach())
            values.append(targets.mean())
        return summary(loss_critic=losses, critic_value=values)

    def update_policy(self) -> dict[str, float]:
        config, losses, entropies = self.config, [], []
        for _ in range(config.policy_updates):
            inputs = self.normaliser(self._replay.sample(self._batch, self._policy_draws).observations)
            actions, log_probabilities = self._draw(self.policy, inputs, self._noise(self._policy_draws))
            values = self._quantiles(self._held_critics, inputs, actions).mean(2).amin(0)
            loss = (self.log_temperature.exp() * log_probabilities - values).mean()
            self.actor_optimiser.step(loss, config.learning_rate, config.max_grad_norm)
            entropy = self._policy_ranks.mean(-log_probabilities.detach().mean()) / self.actions
            self.log_temperature.add_((config.entropy - entropy).clamp(-1.0, 1.0), alpha=_TEMPERATURE_RATE).clamp_(
                -12.0, 6.0
            )
            losses.append(loss.detach())
            entropies.append(entropy)
        return summary(loss_actor=losses, policy_entropy=entropies, policy_temperature=[self.log_temperature.exp()])
