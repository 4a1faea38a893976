"""Soft actor-critic (Haarnoja et al. 2018) for many worlds, after Parallel Q-Learning (Li et al. 2023) and FastSAC.

Collection, the critics' updates and the policy's updates each work with frozen copies of what the others change, so
they can run at the same time. The critics learn quantiles (Dabney et al. 2018), which need no bounds on the return.
"""

import copy
import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from abreast.errors import AbreastWarning
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, LearnerSetup, mean_statistics, require_finite
from abreast.learn.algorithms.loss_gradient import LossGradient
from abreast.learn.config import SACConfig
from abreast.learn.data.replay_buffer import ReplayBuffer, Transitions, n_step_transitions
from abreast.learn.data.rollouts import RolloutBatch
from abreast.learn.networks.distributions import SquashedGaussian
from abreast.learn.networks.normaliser import Normaliser
from abreast.learn.networks.ops import LossOps, Operand
from abreast.learn.networks.policy import Policy

_INITIAL_TEMPERATURE = 0.02
_TEMPERATURE_RATE = 0.01  # the most that the temperature's logarithm changes in an update
_MOST_FUSED_QUANTILES = 24  # The traced loss is unrolled over the pairs of quantiles.
_LOG_TEMPERATURE_BOUNDS = (-12.0, 6.0)


def quantile_loss(
    ops: LossOps, quantiles: Operand, parameters: Sequence[Operand], data: Sequence[Operand]
) -> tuple[Operand, Operand]:
    """Return the quantile Huber loss, and the squared error of the mean. `data` has draws of the return, and levels."""
    targets, levels = data
    errors = targets[..., None, :] - quantiles[..., :, None]

    def huber(low: float) -> Operand:
        clipped = ops.clip(errors, low, 1.0)
        return (clipped * (errors - 0.5 * clipped)).sum(-1)

    # An error above zero has the weight of its quantile's level, and one below zero has 1 − that level.
    loss = ((1.0 - levels) * huber(-1.0) + (2.0 * levels - 1.0) * huber(0.0)).sum(-1)
    mean_error = targets.sum(-1) / targets.shape[-1] - quantiles.sum(-1) / quantiles.shape[-1]
    return loss / (targets.shape[-1] * quantiles.shape[-1]), mean_error * mean_error


class SAC(Learner):
    """SAC with two quantile critics, which see actions divided by their limit.

    Its actions are always continuous. In a discrete space it gives a number for each option, and the greatest wins.
    """

    config: SACConfig
    checkpointed = (
        "policy",
        "critics",
        "targets",
        "normaliser",
        "log_temperature",
        "actor_optimiser",
        "critic_optimiser",
    )

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        config = self.config
        spec = self.env_spec
        self.policy = self.new_policy(config.hidden, distribution="squashed_gaussian")
        critic_inputs = spec.critic_size + spec.action_size
        critics = [self.new_network(critic_inputs, config.quantiles, config.hidden) for _ in range(2)]
        self.critics = nn.ModuleList(critics)
        with self.device:
            self.normaliser = Normaliser(spec.critic_size)
            self.log_temperature = torch.tensor(math.log(_INITIAL_TEMPERATURE))
            self._noise_scales = torch.linspace(*config.exploration, self.env.num_envs)[:, None]
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self._frozen_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self._frozen_policy = copy.deepcopy(self.policy).requires_grad_(False)
        self._action_limit = spec.action_limit
        self._replay = ReplayBuffer(config.replay * spec.team_size // self.ranks.count)
        self._batch = max(1, config.batch // self.ranks.count)
        self._rollouts_stored = 0
        self._critic_generator = self.new_generator()
        self._policy_generator = self.new_generator()
        self._policy_ranks = self.ranks.new_group()
        self.actor_optimiser = Adam(self.policy, self._policy_ranks)
        self.critic_optimiser = Adam(self.critics, self.ranks)
        fuse = config.quantiles <= _MOST_FUSED_QUANTILES
        self._gradients = [LossGradient(critic, quantile_loss, statistics=1, fuse=fuse) for critic in critics]
        levels = (torch.arange(config.quantiles, device=self.device) + 0.5) / config.quantiles
        self._levels = levels[:, None].repeat(1, self._batch).mT

    def check_budget(self, iterations: int) -> None:
        if 0 < iterations <= self.config.warm_up:
            message = "All of these iterations are SAC's warm-up, so nothing will be learnt. Ask for more samples."
            warnings.warn(message, AbreastWarning, stacklevel=4)

    def iterate(self, progress: float) -> dict[str, float]:
        config = self.config
        temperature = self.log_temperature.exp()
        self._frozen_policy.load_state_dict(self.policy.state_dict())
        self._frozen_critics.load_state_dict(self.critics.state_dict())
        if self._rollouts_stored < config.warm_up:
            rollout = self._explore()
            statistics = {}
        else:
            jobs = [self._explore, lambda: self._update_critics(temperature), self._update_policy]
            rollout, critic_statistics, policy_statistics = self._run_jobs(jobs, config.concurrent)
            statistics = critic_statistics | policy_statistics

        scaled = rollout._replace(rewards=config.reward_scale * rollout.rewards)
        self._replay.add(n_step_transitions(scaled, config.n_step, config.discount))
        self._rollouts_stored += 1
        self.normaliser.update(rollout.observations[1:].flatten(0, 1), self.ranks)
        self.policy.normaliser.copy_from(self.normaliser)
        require_finite(statistics, rollout, critic=self.critic_optimiser, actor=self.actor_optimiser)
        return statistics

    def _explore(self) -> RolloutBatch:
        """Collect a rollout in which each world scales the policy's noise by its own factor."""
        policy = self._frozen_policy

        def act(observations: Tensor, memories: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            outputs, memories = policy(observations, memories, self._half_cpu)
            noise = self._noise_scales * self._noise(len(outputs), self._collector.generator)
            unit_actions, _ = SquashedGaussian(outputs).reparameterised(noise)
            return self._action_limit * unit_actions, outputs, memories

        return self._collector.collect(act, self.config.steps, policy.config.outputs)

    def _update_critics(self, temperature: Tensor) -> dict[str, float]:
        config = self.config
        # The target networks move once in an iteration, so that all of its targets can be computed in one pass.
        batch = self._replay.sample(config.value_updates * self._batch, self._critic_generator)
        targets = self._soft_targets(batch, temperature)
        inputs = torch.cat([self.normaliser(batch.observations), batch.actions / self._action_limit], 1)
        errors: list[Tensor] = []
        for own_inputs, own_targets in zip(inputs.split(self._batch), targets.split(self._batch), strict=True):
            data = [own_targets.mT.contiguous().mT, self._levels]  # The fused loss reads by column.
            gradients, own_errors = zip(*(of(own_inputs, data, self._half_cpu) for of in self._gradients), strict=True)
            self.critic_optimiser.apply_gradient(0.5 * torch.cat(gradients), config.learning_rate, config.max_grad_norm)
            errors += own_errors
        with torch.no_grad():
            for target, parameter in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                target.lerp_(parameter, 1 - (1 - config.target_rate) ** config.value_updates)
        return mean_statistics({"loss/critic": errors, "critic/value": [targets]})

    @torch.no_grad()
    def _soft_targets(self, batch: Transitions, temperature: Tensor) -> Tensor:
        """Return draws of the soft return, from whichever target network expects less."""
        inputs = self.normaliser(batch.final_observations)
        actions, log_probs = self._draw(self._frozen_policy, inputs, self._critic_generator)
        first, second = self._quantiles(self.targets, inputs, actions)
        lesser = torch.where(first.sum(1, keepdim=True) < second.sum(1, keepdim=True), first, second)
        return batch.returns[:, None] + batch.discounts[:, None] * (lesser - temperature * log_probs[:, None])

    def _update_policy(self) -> dict[str, float]:
        config = self.config
        losses = []
        entropies = []
        batch = self._replay.sample(config.policy_updates * self._batch, self._policy_generator)
        for inputs in self.normaliser(batch.observations).split(self._batch):
            actions, log_probs = self._draw(self.policy, inputs, self._policy_generator)
            values = self._quantiles(self._frozen_critics, inputs, actions).mean(2).amin(0)
            loss = (self.log_temperature.exp() * log_probs - values).mean()
            self.actor_optimiser.step(loss, config.learning_rate, config.max_grad_norm)
            entropy = self._policy_ranks.mean(-log_probs.detach().mean()) / self.env_spec.action_size
            self.log_temperature.add_((config.entropy - entropy).clamp(-1.0, 1.0), alpha=_TEMPERATURE_RATE)
            self.log_temperature.clamp_(*_LOG_TEMPERATURE_BOUNDS)
            losses.append(loss.detach())
            entropies.append(entropy)
        temperature = self.log_temperature.exp()
        return mean_statistics({"loss/actor": losses, "policy/entropy": entropies, "policy/temperature": [temperature]})

    def _draw(self, policy: Policy, critic_inputs: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return actions within ±1 and their log densities, both of which are differentiable by the policy."""
        outputs = policy.outputs(critic_inputs[:, : self.env_spec.observation_size], self._half_cpu)
        return SquashedGaussian(outputs).reparameterised(self._noise(len(outputs), generator))

    def _quantiles(self, critics: nn.ModuleList, inputs: Tensor, unit_actions: Tensor) -> Tensor:
        """Return both critics' quantiles, with the shape (2, batch, quantiles)."""
        joined = torch.cat([inputs, unit_actions], 1)
        # A ModuleList does not keep the type of its members.
        return torch.stack([critic.outputs(joined, self._half_cpu) for critic in critics])  # type: ignore[operator]

    def _noise(self, rows: int, generator: torch.Generator) -> Tensor:
        return torch.randn(rows, self.env_spec.action_size, generator=generator, device=self.device)
