"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (2016)."""

import functools
import math
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from abreast import kernel as K
from abreast.errors import AbreastError
from abreast.learn.adam import Adam
from abreast.learn.config import PPOConfig
from abreast.learn.devices import as_tensor, for_env
from abreast.learn.episodes import EpisodeLog
from abreast.learn.networks import Critic, Policy, section

_RATE_BOUNDS = (1e-5, 1e-2)


class ActorSamples(NamedTuple):
    inputs: Tensor  # normalised observations
    actions: Tensor
    means: Tensor
    log_probabilities: Tensor
    advantages: Tensor


class CriticSamples(NamedTuple):
    inputs: Tensor
    returns: Tensor


Samples = TypeVar("Samples", ActorSamples, CriticSamples)


def advantages_of(rewards: Tensor, values: Tensor, ended: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """`rewards` and `ended` are (steps, worlds). `values` has one more step."""
    carries = discount * ~ended
    advantages = rewards + carries * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += gae_lambda * carries[step] * advantages[step + 1]
    return advantages


class PPO:
    """Learns on a vector environment that resets in the same step, and gives `critic_obs` and `final_critic_obs`."""

    def __init__(self, env: Any, config: PPOConfig, seed: int, device: torch.device, cpu: K.Cpu) -> None:
        self.env, self.config, self.device = env, config, device
        self.cpu, self.half_cpu = cpu, K.Cpu(max(1, cpu.threads // 2))
        self.generator = torch.Generator(device).manual_seed(seed)
        (seen,), (privileged,) = env.single_observation_space.shape, env.single_critic_space.shape
        with device:
            widths = [seen, *config.hidden, *env.single_action_space.shape]
            self.policy = Policy(widths, config.initial_noise, self.generator)
            self.critic = Critic([privileged, *config.hidden, 1], self.generator)
            self.actor_rate = torch.tensor(config.learning_rate)
            self.episodes = EpisodeLog(env.num_envs)
        self.actor_optimiser, self.critic_optimiser = Adam(self.policy), Adam(self.critic)
        observations, info = env.reset(seed=seed, options={"stagger": True})
        self.observations = as_tensor(observations, device).clone()
        self.critic_observations = as_tensor(info["critic_obs"], device).clone()

    def iterate(self, progress: float) -> dict[str, float]:
        """Collect a batch and learn from it. `progress` runs from 0 to 1 over the training."""
        scale = min(1.0, 1.0 + (2.0 * progress - 1.0) * (self.config.final_scale - 1.0))
        actor_samples, critic_samples = self.collect()
        shuffled = torch.randperm(len(critic_samples.returns), generator=self.generator, device=self.device)
        minibatches = shuffled.tensor_split(self.config.minibatches)
        update_critic = functools.partial(self.update_critic, _split(critic_samples, minibatches), scale)
        with ThreadPoolExecutor(1) as executor:
            if self.device.type == "cpu" and self.cpu.threads > 1:
                # The two share nothing. With half of the cores each, neither waits on the other's small operations.
                update_critic = executor.submit(update_critic).result  # type: ignore[assignment]
            actor_statistics = self.update_actor(_split(actor_samples, minibatches), scale)
            statistics = self.episodes.summary() | actor_statistics | update_critic()
        if not math.isfinite(statistics["loss/actor"] + statistics["loss/critic"]):
            raise AbreastError("PPO's loss is not finite. Scale the rewards down, or lower learning_rate.")
        return statistics

    @torch.no_grad()
    def collect(self) -> tuple[ActorSamples, CriticSamples]:
        config, policy, critic = self.config, self.policy, self.critic
        steps, worlds, std = config.steps, self.env.num_envs, policy.log_std.exp()
        observations = std.new_empty(steps + 1, *self.observations.shape)
        critic_observations = std.new_empty(steps + 1, *self.critic_observations.shape)
        observations[0], critic_observations[0] = self.observations, self.critic_observations
        finals = std.new_empty(steps, *self.critic_observations.T.shape).mT  # as the environment lays them out
        noise = torch.randn(steps, worlds, len(std), generator=self.generator, device=self.device)
        means, actions, rewards = torch.empty_like(noise), torch.empty_like(noise), std.new_empty(steps, worlds)
        failed, timed_out = std.new_empty(2, steps, worlds, dtype=torch.bool)

        for step in range(steps):
            means[step] = policy(observations[step], self.cpu)
            torch.addcmul(means[step], noise[step], std, out=actions[step])
            *results, info = self.env.step(for_env(actions[step], self.env))
            results += info["critic_obs"], info["final_critic_obs"]
            records = observations[1:], rewards, failed, timed_out, critic_observations[1:], finals
            for record, result in zip(records, results, strict=True):
                record[step] = as_tensor(result, self.device)
            self.episodes.add_outcomes(info.get("outcomes", {}), failed[step], timed_out[step])
        ended = failed | timed_out
        self.episodes.record(rewards, ended, info)
        self.observations, self.critic_observations = observations[-1].clone(), critic_observations[-1].clone()

        # The actor learns on inputs scaled as they were when it acted. The critic's have no such tie.
        critic.normaliser.update(critic_observations[1:].flatten(0, 1))
        critic_inputs = critic.normaliser(critic_observations.flatten(0, 1))
        inputs = policy.normaliser(observations[:-1].flatten(0, 1))
        policy.normaliser.update(observations[1:].flatten(0, 1))

        values = critic.network(critic_inputs, self.cpu).view(steps + 1, worlds)
        # A time-out is no failure: the episode would have gone on, and its worth is what the critic expects.
        rewards[timed_out] += config.discount * critic(finals[timed_out])
        advantages = advantages_of(rewards, values, ended, config.discount, config.gae_lambda)
        returns = advantages + values[:-1]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probabilities = -0.5 * noise.square().sum(-1) - policy.log_std.sum()
        by_sample = (part.flatten(0, 1) for part in (actions, means, log_probabilities, advantages))
        return ActorSamples(inputs, *by_sample), CriticSamples(critic_inputs[: steps * worlds], returns.flatten())

    def update_actor(self, minibatches: Iterable[ActorSamples], scale: float) -> dict[str, float]:
        config, log_std = self.config, self.policy.log_std
        old_log_std, losses, divergences = log_std.detach().clone(), [], []
        for part in list(minibatches) * config.epochs:
            means, precision = self.policy.network(part.inputs, self.half_cpu), (-2.0 * log_std).exp()
            errors = part.actions - means
            log_probabilities = -0.5 * ((errors * errors) @ precision) - log_std.sum()
            ratios = (log_probabilities - part.log_probabilities).exp()
            clipped = ratios.clamp(1.0 - config.clip, 1.0 + config.clip)
            loss = -torch.minimum(ratios * part.advantages, clipped * part.advantages).mean()
            with torch.no_grad():
                widening = log_std - old_log_std
                shift = ((means - part.means).square_() @ precision).mean()
                kl = 0.5 * shift + (widening + 0.5 * (-2.0 * widening).expm1()).sum()
                excess = kl / (config.target_kl * scale)
                self.actor_rate *= 1.5 ** ((excess < 0.5).float() - (excess > 2.0).float())
                self.actor_rate.clamp_(*_RATE_BOUNDS)
            self.actor_optimiser.step(loss - config.entropy * log_std.sum(), self.actor_rate, config.max_grad_norm)
            losses.append(loss.detach())
            divergences.append(kl)
        return {
            "loss/actor": torch.stack(losses).mean().item(),
            "policy/kl": torch.stack(divergences).mean().item(),
            "policy/noise": log_std.detach().exp().mean().item(),
            "policy/learning_rate": self.actor_rate.item(),
        }

    def update_critic(self, minibatches: Iterable[CriticSamples], scale: float) -> dict[str, float]:
        config, losses = self.config, []
        for part in list(minibatches) * config.epochs:
            loss = torch.nn.functional.mse_loss(
                self.critic.network(part.inputs, self.half_cpu).squeeze(1), part.returns
            )
            self.critic_optimiser.step(loss, config.learning_rate * scale, config.max_grad_norm)
            losses.append(loss.detach())
        return {"loss/critic": torch.stack(losses).mean().item()}

    def get_state(self) -> dict[str, Tensor]:
        """All that `set_state` needs to go on as if there had been no break."""
        env = {f"env.{name}": torch.from_numpy(array) for name, array in self.env.get_state().items()}
        return self._tensors() | env | {"generator": self.generator.get_state()}

    def set_state(self, state: dict[str, Tensor]) -> None:
        self.env.set_state({name: value.numpy() for name, value in section(state, "env").items()})
        if len(state["generator"]) == len(self.generator.get_state()):
            self.generator.set_state(state["generator"])
        else:  # The run was saved on another kind of device, whose generator is another algorithm.
            self.generator.manual_seed(zlib.crc32(state["generator"].numpy().tobytes()))
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name].view(tensor.shape))

    def _tensors(self) -> dict[str, Tensor]:
        own = {name: getattr(self, name) for name in ("actor_rate", "observations", "critic_observations")}
        for part in ("policy", "critic", "actor_optimiser", "critic_optimiser", "episodes"):
            own |= {f"{part}.{name}": tensor for name, tensor in getattr(self, part).state_dict().items()}
        return own


def _split(samples: Samples, minibatches: Iterable[Tensor]) -> Iterator[Samples]:
    for chosen in minibatches:
        yield type(samples)(*(values.index_select(0, chosen) for values in samples))
