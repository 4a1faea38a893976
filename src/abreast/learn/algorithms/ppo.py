"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (Schulman et al. 2016)."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, LearnerSetup, mean_statistics, require_finite
from abreast.learn.algorithms.loss_gradient import LossGradient, SampleData, is_worth_fusing
from abreast.learn.algorithms.mirroring import Mirroring
from abreast.learn.config import PPOConfig
from abreast.learn.data.rollouts import RolloutBatch
from abreast.learn.networks.distributions import DiagonalGaussian
from abreast.learn.networks.ops import LossOps, Operand
from abreast.learn.networks.policy import DistributionConfig, Policy
from abreast.learn.networks.widening import load_widened

_LEARNING_RATE_BOUNDS = (1e-5, 1e-2)
_PRETRAINED_LEARNING_RATE = 3e-5  # the actor's first, when it starts from another run's policy
_CRITIC_WARM_UP = 0.05  # A new critic's advantages would spoil such a policy, so for this share it learns alone.


class ActorSamples(NamedTuple):
    """What the actor learns from. The leading axes are (steps, worlds), or those two flattened."""

    inputs: Tensor  # the normalised observations
    actions: Tensor
    outputs: Tensor  # of the policy before the update
    log_probs: Tensor  # of the actions under that policy, up to a constant
    advantages: Tensor


class ActorMinibatch(NamedTuple):
    samples: ActorSamples
    recurrence: tuple[Tensor, Tensor] | None = None  # for a recurrent actor: its first memory, and the episodes' ends


class CriticSamples(NamedTuple):
    inputs: Tensor
    returns: Tensor


def generalised_advantages(
    rewards: Tensor, values: Tensor, ended: Tensor, discount: float, gae_lambda: float, weights: Tensor | None = None
) -> Tensor:
    """Return GAE's advantages. The tensors have the shape (steps, worlds), but `values` has one more step.

    With importance `weights`, which are at most 1, the result is V-trace's (Espeholt et al. 2018).
    """
    if weights is None:
        weights = torch.ones_like(rewards)
    discounts = discount * ~ended
    advantages = weights * (rewards + discounts * values[1:] - values[:-1])
    traces = gae_lambda * discounts * weights
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += traces[step] * advantages[step + 1]
    return advantages


def actor_loss(
    kind: DistributionConfig, ops: LossOps, outputs: Operand, parameters: Sequence[Operand], data: Sequence[Operand]
) -> tuple[Operand, Operand, Operand]:
    """Return the loss, the clipped surrogate in it, and the KL divergence that the change in the outputs makes."""
    actions, old_outputs, old_log_probs, advantages, clip, entropy_weight = data
    distribution = kind.build(outputs, parameters[0] if parameters else None, ops)
    ratios = ops.exp(distribution.unnormalised_log_prob(actions) - old_log_probs)
    surrogate = -ops.minimum(ratios * advantages, ops.clip(ratios, 1.0 - clip, 1.0 + clip) * advantages)
    return surrogate - entropy_weight * distribution.entropy(), surrogate, distribution.kl_from(old_outputs)


def symmetric_actor_loss(
    kind: DistributionConfig, ops: LossOps, outputs: Operand, parameters: Sequence[Operand], data: Sequence[Operand]
) -> tuple[Operand, Operand, Operand]:
    """Return what `actor_loss` does, with the mirror loss of Yu, Turk and Liu (2018) added to the first."""
    *plain_data, partner_outputs, weight = data
    loss, surrogate, kl = actor_loss(kind, ops, outputs, parameters, plain_data)
    asymmetry = outputs - partner_outputs
    return loss + weight * (asymmetry * asymmetry).sum(-1), surrogate, kl


def critic_loss(
    ops: LossOps, values: Operand, parameters: Sequence[Operand], data: Sequence[Operand]
) -> tuple[Operand, Operand]:
    """Return the squared error, both as the loss and as its statistic."""
    (returns,) = data
    squared_error = (values.sum(-1) - returns) ** 2
    return squared_error, squared_error


class PPO(Learner):
    """PPO with separate networks for the actor and the critic. The KL divergence steers the actor's learning rate."""

    config: PPOConfig
    checkpointed = ("actor_rate", "policy", "critic", "actor_optimiser", "critic_optimiser")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        config = self.config
        self.policy = self.new_policy(config.hidden, memory=config.memory, initial_noise=config.initial_noise)
        self.critic = self.new_network(self.env_spec.critic_size, 1, config.hidden)
        self.actor_rate = torch.tensor(config.learning_rate, device=self.device)
        self.actor_optimiser = Adam(self.policy, self.ranks)
        self.critic_optimiser = Adam(self.critic, self.ranks.new_group())
        self._shuffler = self.new_generator()
        self._pretrained = False
        self._new_inputs = torch.ones(self.env_spec.observation_size, dtype=torch.bool, device=self.device)
        kind = self.policy.distribution_config
        self._augments = config.symmetry in ("augment", "both")
        self._has_mirror_loss = config.symmetry in ("loss", "both")
        self._mirroring = None
        if config.symmetry != "none":
            assert setup.factory
            self._mirroring = Mirroring(setup.factory, self.env.num_envs, self.device)
        # What the actor would remember, had it seen each world in a mirror.
        self._image_memories = torch.zeros(self.env.num_envs, config.memory, device=self.device)
        loss = functools.partial(symmetric_actor_loss if self._has_mirror_loss else actor_loss, kind)
        self._actor_gradient = LossGradient(self.policy, loss, statistics=2, fuse=is_worth_fusing(self.env_spec))
        self._critic_gradient = LossGradient(self.critic, critic_loss, statistics=1)

    @torch.no_grad()
    def start_from(self, policy: Policy | None, columns: np.ndarray | None = None) -> None:
        """Take another policy's weights but not its noise. The scaling of the inputs that it had is never changed."""
        self._pretrained = True
        if policy is not None:
            places = torch.arange(policy.config.inputs) if columns is None else torch.from_numpy(columns)
            load_widened(self.policy, policy, places)
            self._new_inputs[places] = False
            self.actor_rate.fill_(_PRETRAINED_LEARNING_RATE)

    def set_state(self, state: dict[str, Tensor]) -> None:
        super().set_state({"new_inputs": torch.zeros_like(self._new_inputs)} | state)  # Format 1 has no such tensor.

    def _replicated_tensors(self) -> dict[str, Tensor]:
        return super()._replicated_tensors() | ({"new_inputs": self._new_inputs} if self._pretrained else {})

    def iterate(self, progress: float) -> dict[str, float]:
        rollout = self.collect(self.policy, self.config.steps)
        return self._checked(self.learn(rollout, progress), rollout)

    def learn(self, rollout: RolloutBatch, progress: float) -> dict[str, float]:
        """Update both networks on a rollout, and return their statistics."""
        first_memories = rollout.memories[0]
        ended = rollout.ended
        if self._mirroring:
            first_memories = torch.cat([first_memories, self._image_memories])
            ended = ended.repeat(1, 2)
        actor_samples, critic_samples = self.samples(rollout, progress)
        steps, worlds = rollout.rewards.shape
        row_sets = self._shuffled_minibatches(steps * worlds)
        if self.config.memory:  # A recurrent actor learns from each world's steps in their order.
            actor_minibatches = [
                ActorMinibatch(
                    ActorSamples(*(values[:, chosen] for values in actor_samples)),
                    (first_memories[chosen], ended[:, chosen]),
                )
                for chosen in self._with_images(self._shuffled_minibatches(worlds))
            ]
        else:
            selections = (_select(actor_samples, rows) for rows in self._with_images(row_sets))
            actor_minibatches = [ActorMinibatch(ActorSamples(*selection)) for selection in selections]
        if self._augments:
            row_sets = self._with_images(row_sets)
        # These are gathered lazily, so that the critic's thread does that work.
        critic_minibatches = (CriticSamples(*_select(critic_samples, rows)) for rows in row_sets)

        update_actor = functools.partial(self._update_actor, actor_minibatches, progress)
        update_critic = functools.partial(self._update_critic, critic_minibatches, progress)
        if self._pretrained and progress < _CRITIC_WARM_UP:
            return update_critic()
        # With half of the cores each, neither network waits on the other's small operations.
        concurrently = self.device.type == "cpu" and self.cpu.threads > 1
        actor_statistics, critic_statistics = self._run_jobs([update_actor, update_critic], concurrently)
        if self._mirroring:
            asymmetry = actor_samples.outputs - self._mirroring.partner_outputs(actor_samples.outputs)
            actor_statistics["policy/asymmetry"] = asymmetry.square().mean().sqrt().item()
        return actor_statistics | critic_statistics

    @torch.no_grad()
    def samples(self, rollout: RolloutBatch, progress: float = 0.0) -> tuple[ActorSamples, CriticSamples]:
        """Update the normalisers, and return each step's inputs, normalised advantage and return.

        With symmetry, the actor's samples are doubled as `Mirroring` says. With augmentation, so are the critic's.
        """
        config = self.config
        policy = self.policy
        critic = self.critic
        observations = rollout.observations

        # The actor must learn on inputs that are scaled as they were when it acted, so its normaliser is updated last.
        critic.normaliser.update(observations[1:].flatten(0, 1), self.ranks)
        policy_columns = slice(self.env_spec.observation_size)
        inputs = policy.normaliser(observations[:-1, :, policy_columns])
        if self._mirroring:
            images = self._mirroring.observations(observations)
            critic.normaliser.update(images[1:].flatten(0, 1), self.ranks)
            image_inputs = policy.normaliser(images[:-1, :, policy_columns])
        critic_inputs = critic.normaliser(observations)
        policy.normaliser.copy_from(critic.normaliser, self._new_inputs)

        values = critic.outputs(critic_inputs.flatten(0, 1), self.cpu).view(observations.shape[:2])
        # An idle step earns its own value, which makes its advantage zero.
        rewards = torch.where(rollout.idle, values[:-1], config.reward_scale * rollout.rewards)
        # A truncated episode would have gone on, so it is credited with what the critic expects of the rest.
        final_inputs = critic.normaliser(rollout.final_observations[rollout.truncated])
        discount = 1 - (1 - config.discount) / config.final_horizon**progress
        rewards[rollout.truncated] += discount * critic.outputs(final_inputs)[:, 0]

        outputs, weights = self._outputs_and_importance(rollout, inputs)
        advantages = generalised_advantages(rewards, values, rollout.ended, discount, config.gae_lambda, weights)
        returns = advantages + values[:-1]
        advantages = advantages - self.ranks.mean(advantages.mean())
        advantages /= self.ranks.mean(advantages.square().mean()).sqrt() + 1e-8
        log_probs = policy.distribution(outputs).unnormalised_log_prob(rollout.actions)
        actor_samples = ActorSamples(inputs, rollout.actions, outputs, log_probs, advantages)
        critic_samples = CriticSamples(critic_inputs[:-1], returns)
        if self._mirroring:
            actor_samples = self._doubled(actor_samples, image_inputs, rollout.ended)
        if self._augments:
            both_inputs = torch.cat([critic_samples.inputs, critic.normaliser(images[:-1])], 1)
            critic_samples = CriticSamples(both_inputs, returns.repeat(1, 2))
        return actor_samples, critic_samples

    def _doubled(self, samples: ActorSamples, image_inputs: Tensor, ended: Tensor) -> ActorSamples:
        """Return the samples beside their mirror images.

        An image keeps its original's probability, since that is how likely it was to be drawn (Mittal et al. 2024).
        Its outputs are the policy's own, so that the KL divergence measures the update and not the asymmetry.
        """
        assert self._mirroring
        image_outputs = []
        for inputs, ends in zip(image_inputs, ended, strict=True):
            outputs, memories = self.policy.step(inputs, self._image_memories, self.cpu)
            self._image_memories = memories * ~ends[:, None]
            image_outputs.append(outputs)
        images = samples._replace(
            inputs=image_inputs, actions=self._mirroring.actions(samples.actions), outputs=torch.stack(image_outputs)
        )
        if not self._augments:
            # The images then serve only the mirror loss, and the originals carry all of the surrogate's weight.
            samples = samples._replace(advantages=2.0 * samples.advantages)
            own_log_probs = self.policy.distribution(images.outputs).unnormalised_log_prob(images.actions)
            images = images._replace(advantages=torch.zeros_like(samples.advantages), log_probs=own_log_probs)
        return ActorSamples(*(torch.cat(pair, 1) for pair in zip(samples, images, strict=True)))

    def _with_images(self, row_sets: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """With symmetry, put each sample's mirror image in its minibatch."""
        return tuple(map(self._mirroring.paired, row_sets)) if self._mirroring else row_sets

    def _per_world_tensors(self) -> dict[str, Tensor]:
        own = {"image_memories": self._image_memories} if self._mirroring else {}
        return super()._per_world_tensors() | own

    def _outputs_and_importance(self, rollout: RolloutBatch, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the present policy's outputs, and the samples' importance weights if an older policy acted."""
        return rollout.outputs, None

    def _update_actor(self, minibatches: list[ActorMinibatch], progress: float) -> dict[str, float]:
        config = self.config
        target_kl = config.target_kl * _annealing(progress, config.final_scale)
        entropy_weight = config.entropy * _annealing(progress, config.final_entropy)
        log_std = None if self.policy.log_std is None else self.policy.log_std.detach()  # a view, which is updated
        old_log_std = None if log_std is None else log_std.clone()
        losses = []
        divergences = []
        for samples, recurrence in [_with_samples_innermost(minibatch) for minibatch in minibatches] * config.epochs:
            inputs = samples.inputs
            data: SampleData = [*samples[1:], float(config.clip), float(entropy_weight)]
            if recurrence is None:
                if self._has_mirror_loss:
                    with torch.no_grad():
                        data = [*data, *self._mirror_loss_data(self.policy.outputs(inputs, self._half_cpu))]
                gradient, (loss, kl) = self._actor_gradient(inputs, data, self._half_cpu)
            else:
                outputs = self.policy.unroll(inputs, *recurrence, self._half_cpu)
                if self._has_mirror_loss:
                    data = [*data, *self._mirror_loss_data(outputs.detach())]
                gradient, (loss, kl) = self._actor_gradient.from_outputs(outputs, data)
            if log_std is not None and old_log_std is not None:
                kl = kl + DiagonalGaussian.kl_of_rescaling(log_std, old_log_std)
            kl = self.ranks.mean(kl)
            self._steer_actor_rate(kl / target_kl)
            self.actor_optimiser.apply_gradient(gradient, self.actor_rate, config.max_grad_norm)
            losses.append(loss)
            divergences.append(kl)

        series = {"loss/actor": losses, "policy/kl": divergences}
        if log_std is None:
            series["policy/entropy"] = [self.policy.distribution(minibatches[0].samples.outputs).entropy()]
        else:
            series["policy/noise"] = [log_std.exp()]
        return mean_statistics(series | {"policy/learning_rate": [self.actor_rate]})

    def _mirror_loss_data(self, outputs: Tensor) -> SampleData:
        """Return the outputs that each row is drawn toward, and the weight.

        The targets are constants, but both rows of a pair have one. Twice the weight then gives the exact gradient.
        """
        assert self._mirroring
        by_column = self._mirroring.partner_outputs(outputs).mT.contiguous().mT
        return [by_column, 2.0 * self.config.symmetry_weight / outputs.shape[-1]]

    def _steer_actor_rate(self, kl_over_target: Tensor) -> None:
        """Raise the rate below half of the target, and lower it above twice that. No `if` waits for a GPU here."""
        self.actor_rate *= 1.5 ** ((kl_over_target < 0.5).float() - (kl_over_target > 2.0).float())
        self.actor_rate.clamp_(*_LEARNING_RATE_BOUNDS)

    def _update_critic(self, minibatches: Iterable[CriticSamples], progress: float) -> dict[str, float]:
        config = self.config
        learning_rate = config.learning_rate * _annealing(progress, config.final_scale)
        losses = []
        for inputs, returns in list(minibatches) * config.epochs:
            gradient, loss = self._critic_gradient(inputs, [returns], self._half_cpu)
            self.critic_optimiser.apply_gradient(gradient, learning_rate, config.max_grad_norm)
            losses.append(loss)
        return mean_statistics({"loss/critic": losses})

    def _shuffled_minibatches(self, count: int) -> tuple[Tensor, ...]:
        """Deal the indices below `count` into minibatches at random."""
        return torch.randperm(count, generator=self._shuffler, device=self.device).tensor_split(self.config.minibatches)

    def _checked(self, statistics: dict[str, float], rollout: RolloutBatch) -> dict[str, float]:
        require_finite(statistics, rollout, critic=self.critic_optimiser, actor=self.actor_optimiser)
        return statistics


def _annealing(progress: float, final: float) -> float:
    """Return a factor that is 1 for the first half of the training, and then falls linearly to `final`."""
    return min(1.0, 1.0 + (2.0 * progress - 1.0) * (final - 1.0))


def _with_samples_innermost(minibatch: ActorMinibatch) -> ActorMinibatch:
    """Store the actions and outputs by column, since the fused loss reads them with a sample in each lane."""
    samples = minibatch.samples
    by_column = samples._replace(actions=samples.actions.mT.contiguous().mT, outputs=samples.outputs.mT.contiguous().mT)
    return minibatch._replace(samples=by_column)


def _select(samples: Iterable[Tensor], rows: Tensor) -> list[Tensor]:
    """Return some rows of tensors whose leading axes (steps, worlds) are taken as one."""
    return [values.flatten(0, 1).index_select(0, rows) for values in samples]
