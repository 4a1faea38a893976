"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (2016)."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import abreast.kernel as K
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, summary
from abreast.learn.algorithms.objective import Objective
from abreast.learn.config import PPOConfig
from abreast.learn.data.rollouts import Rollout
from abreast.learn.networks.modules import Network, Policy
from abreast.learn.ranks import Ranks

_RATE_BOUNDS, _FIRST_RATE_OF_A_TRAINED_POLICY = (1e-5, 1e-2), 3e-5
_CRITIC_ALONE = 0.05  # of the training, at first: a new critic's advantages would spoil a trained policy


class ActorSamples(NamedTuple):
    """By step, and then by world."""

    inputs: Tensor  # normalised observations
    actions: Tensor
    means: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    ended: Tensor
    memories: Tensor


class CriticSamples(NamedTuple):
    inputs: Tensor
    returns: Tensor


def advantages_of(
    rewards: Tensor, values: Tensor, ended: Tensor, discount: float, gae_lambda: float, weights: Tensor | None = None
) -> Tensor:
    """All are (steps, worlds), and `values` has one more step. With importance `weights` up to 1, it is V-trace."""
    carries, weights = discount * ~ended, torch.ones_like(rewards) if weights is None else weights
    advantages, traces = weights * (rewards + carries * values[1:] - values[:-1]), gae_lambda * carries * weights
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += traces[step] * advantages[step + 1]
    return advantages


def log_probabilities_of(actions: Any, means: Any, log_std: Any, maths: Any = torch) -> Any:
    """Up to a constant."""
    return -_distances(actions, means, log_std, maths) - log_std.sum()


def _distances(a: Any, b: Any, log_std: Any, maths: Any) -> Any:
    errors = a - b
    return 0.5 * ((errors * errors) @ maths.exp(-2.0 * log_std))


def actor_loss(maths: Any, means: Any, log_std: Any, *given: Any) -> tuple[Any, Any, Any]:
    """Its statistics are the clipped surrogate, and the divergence that the means' shift makes."""
    actions, old_means, old_log_probabilities, advantages, clip, entropy = given
    ratios = maths.exp(log_probabilities_of(actions, means, log_std, maths) - old_log_probabilities)
    surrogate = -maths.minimum(ratios * advantages, maths.clip(ratios, 1.0 - clip, 1.0 + clip) * advantages)
    return surrogate - entropy * log_std.sum(), surrogate, _distances(means, old_means, log_std, maths)


def critic_loss(maths: Any, values: Any, returns: Any) -> tuple[Any, Any]:
    return ((values.sum(-1) - returns) ** 2,) * 2


class PPO(Learner):
    config: PPOConfig
    shared = ("actor_rate", "policy", "critic", "actor_optimiser", "critic_optimiser")

    def __init__(
        self,
        env: Any,
        config: PPOConfig,
        seed: int,
        device: torch.device,
        cpu: K.Cpu,
        ranks: Ranks | None = None,
        acting: torch.device | None = None,
    ) -> None:
        super().__init__(env, config, seed, device, cpu, ranks, acting)
        with device:
            design = self.design(self.seen, self.actions)._replace(memory=config.memory)
            self.policy = Policy(design, self.first_weights, config.initial_noise)
            self.critic = Network(self.design(self.privileged, 1), self.first_weights)
            self.actor_rate = torch.tensor(config.learning_rate)
        self._shuffler, self.started = self.new_generator(), False
        self.actor_optimiser, self.critic_optimiser = (
            Adam(self.policy, self.ranks),
            Adam(self.critic, self.ranks.another()),
        )
        self._actor_objective = Objective(self.policy, actor_loss, statistics=2)
        self._critic_objective = Objective(self.critic, critic_loss, statistics=1)

    @torch.no_grad()
    def start_from(self, policy: Policy | None) -> None:
        """Take another's weights, unless a checkpoint will bring them. The inputs' scaling then stays as it is."""
        self.started = True
        if policy is not None:
            self.policy.load_state_dict(policy.state_dict() | {"log_std": self.policy.log_std})
            self.actor_rate.fill_(_FIRST_RATE_OF_A_TRAINED_POLICY)

    def scale(self, progress: float) -> float:
        return min(1.0, 1.0 + (2.0 * progress - 1.0) * (self.config.final_scale - 1.0))

    def iterate(self, progress: float) -> dict[str, float]:
        rollout = self.collect(self.policy)
        return self.checked(self.learn(rollout, progress), rollout)

    def collect(self, policy: Policy) -> Rollout:
        std = policy.log_std.detach().exp()

        def act(observations: Tensor, memories: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            means, memories = policy(observations, memories, self.cpu)
            return torch.addcmul(means, self.collector.noise(), std), means, memories

        return self.collector.collect(act, self.config.steps)

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        config, (actor_samples, critic_samples) = self.config, self.samples(rollout)
        scale = self.scale(progress)
        rows = self._shuffled(rollout.rewards.numel())
        if config.memory:  # A recurrent actor learns from each world's steps in their order.
            parts = [[own[:, worlds] for own in actor_samples] for worlds in self._shuffled(rollout.rewards.shape[1])]
        else:
            parts = [[*_rows(actor_samples[:5], chosen), *actor_samples[5:]] for chosen in rows]
        jobs = [
            functools.partial(self.update_actor, [ActorSamples(*part) for part in parts], scale),
            functools.partial(self.update_critic, (CriticSamples(*_rows(critic_samples, own)) for own in rows), scale),
        ]
        if self.started and progress < _CRITIC_ALONE:
            return jobs[1]()
        # With half of the cores each, neither waits on the other's small operations.
        actor, critic = self.together(jobs, self.device.type == "cpu" and self.cpu.threads > 1)
        return actor | critic

    def _shuffled(self, count: int) -> tuple[Tensor, ...]:
        return torch.randperm(count, generator=self._shuffler, device=self.device).tensor_split(self.config.minibatches)

    @torch.no_grad()
    def samples(self, rollout: Rollout) -> tuple[ActorSamples, CriticSamples]:
        config, policy, critic, ranks = self.config, self.policy, self.critic, self.ranks
        observations, ended, timed_out = rollout.observations, rollout.ended, rollout.timed_out

        # The actor learns on inputs scaled as they were when it acted. The critic's have no such tie.
        critic.normaliser.update(observations[1:].flatten(0, 1), ranks)
        inputs, critic_inputs = policy.normaliser(observations[:-1, :, : self.seen]), critic.normaliser(observations)
        if not self.started:
            policy.normaliser.follow(critic.normaliser)

        values = critic.outputs(critic_inputs.flatten(0, 1), self.cpu).view(observations.shape[:2])
        rewards = torch.where(rollout.idle, values[:-1], config.reward_scale * rollout.rewards)
        # A time-out is no failure: the episode would have gone on, and its worth is what the critic expects.
        rewards[timed_out] += config.discount * critic.outputs(critic.normaliser(rollout.finals[timed_out]))[:, 0]
        means, weights = self.means_and_weights(rollout, inputs)
        advantages = advantages_of(rewards, values, ended, config.discount, config.gae_lambda, weights)
        returns = advantages + values[:-1]
        advantages = advantages - ranks.mean(advantages.mean())
        advantages /= ranks.mean(advantages.square().mean()).sqrt() + 1e-8
        log_probabilities = log_probabilities_of(rollout.actions, means, policy.log_std)
        actor = ActorSamples(inputs, rollout.actions, means, log_probabilities, advantages, ended, rollout.memories)
        return actor, CriticSamples(critic_inputs[:-1], returns)

    def means_and_weights(self, rollout: Rollout, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The present policy's means, and the samples' importance if it is not the one that acted."""
        return rollout.means, None

    def means(self, inputs: Tensor, memories: Tensor, ended: Tensor, cpu: K.Cpu) -> Tensor:
        if self.config.memory:
            return self.policy.replay(inputs, memories[0], ended, cpu).view(*ended.shape, -1)
        return self.policy.outputs(inputs.flatten(0, 1), cpu).view(*ended.shape, -1)

    def update_actor(self, minibatches: list[ActorSamples], scale: float) -> dict[str, float]:
        config, log_std = self.config, self.policy.log_std.detach()
        old_log_std, losses, divergences = log_std.clone(), [], []
        # The loss reads these with a sample in each lane.
        minibatches = [
            own._replace(actions=_by_column(own.actions), means=_by_column(own.means)) for own in minibatches
        ]
        for part in minibatches * config.epochs:
            given = *part[1:5], float(config.clip), float(config.entropy)
            if config.memory:
                means = self.means(part.inputs, part.memories, part.ended, self.half_cpu)
                gradient, (loss, shift) = self._actor_objective.of_outputs(means, given)
            else:
                gradient, (loss, shift) = self._actor_objective(part.inputs, given, self.half_cpu)
            widening = log_std - old_log_std
            kl = self.ranks.mean(shift + (widening + 0.5 * (-2.0 * widening).expm1()).sum())
            excess = kl / (config.target_kl * scale)
            self.actor_rate *= 1.5 ** ((excess < 0.5).float() - (excess > 2.0).float())
            self.actor_rate.clamp_(*_RATE_BOUNDS)
            self.actor_optimiser.descend(gradient, self.actor_rate, config.max_grad_norm)
            losses.append(loss)
            divergences.append(kl)
        return summary(
            loss_actor=losses,
            policy_kl=divergences,
            policy_noise=[log_std.exp()],
            policy_learning_rate=[self.actor_rate],
        )

    def update_critic(self, minibatches: Iterable[CriticSamples], scale: float) -> dict[str, float]:
        config, losses = self.config, []
        for part in list(minibatches) * config.epochs:
            gradient, loss = self._critic_objective(part.inputs, [part.returns], self.half_cpu)
            self.critic_optimiser.descend(gradient, config.learning_rate * scale, config.max_grad_norm)
            losses.append(loss)
        return summary(loss_critic=losses)


def _by_column(values: Tensor) -> Tensor:
    return values.mT.contiguous().mT


def _rows(samples: Iterable[Tensor], chosen: Tensor) -> list[Tensor]:
    return [values.flatten(0, 1).index_select(0, chosen) for values in samples]
