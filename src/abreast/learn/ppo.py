"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (2016)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from abreast import kernel as K
from abreast.errors import AbreastError
from abreast.learn.config import PPOConfig
from abreast.learn.episodes import EpisodeLog
from abreast.learn.networks import Critic, Policy, section

_RATE_BOUNDS = (1e-5, 1e-2)


class Batch(NamedTuple):
    """One iteration's samples."""

    observations: Tensor  # normalised
    critic_observations: Tensor  # normalised
    actions: Tensor
    means: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor


def advantages_of(rewards: Tensor, values: Tensor, ended: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """`rewards` and `ended` are (steps, worlds). `values` has one more step."""
    carries = discount * ~ended
    advantages = rewards + carries * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += gae_lambda * carries[step] * advantages[step + 1]
    return advantages


class PPO:
    """Learns on a vector environment that resets in the same step, and gives `critic_obs` and `final_critic_obs`."""

    def __init__(self, env: Any, config: PPOConfig, seed: int, cpu: K.Device) -> None:
        self.env, self.config = env, config
        self.generator = torch.Generator().manual_seed(seed)
        (seen,), (privileged,) = env.single_observation_space.shape, env.single_critic_space.shape
        self.policy = Policy([seen, *config.hidden, *env.single_action_space.shape], config.initial_noise, self.generator, cpu)
        self.critic = Critic([privileged, *config.hidden, 1], self.generator, cpu)
        self.actor_rate = torch.tensor(config.learning_rate)
        groups = [{"params": list(network.parameters())} for network in (self.policy, self.critic)]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.episodes = EpisodeLog(env.num_envs)
        observations, info = env.reset(seed=seed, options={"stagger": True})
        self.observations = torch.as_tensor(observations).clone()
        self.critic_observations = torch.as_tensor(info["critic_obs"]).clone()

    def iterate(self, progress: float) -> dict[str, float]:
        """Collect a batch and learn from it. `progress` runs from 0 to 1 over the training."""
        scale = min(1.0, 1.0 + (2.0 * progress - 1.0) * (self.config.final_scale - 1.0))
        statistics = self.update(self.collect(), scale)
        return self.episodes.summary() | statistics

    @torch.no_grad()
    def collect(self) -> Batch:
        config, policy, critic = self.config, self.policy, self.critic
        steps, worlds, std = config.steps, self.env.num_envs, policy.log_std.exp()
        observations = torch.empty(steps + 1, *self.observations.shape)
        critic_observations = torch.empty(steps + 1, *self.critic_observations.shape)
        observations[0], critic_observations[0] = self.observations, self.critic_observations
        noise = torch.randn(steps, worlds, len(std), generator=self.generator)
        means, actions = torch.empty_like(noise), torch.empty_like(noise)
        rewards, ended, timed_out = torch.empty(steps, worlds), *torch.empty(2, steps, worlds, dtype=torch.bool)
        final_observations = torch.empty_like(critic_observations[1:])

        for step in range(steps):
            means[step] = policy(observations[step])
            torch.addcmul(means[step], noise[step], std, out=actions[step])
            seen, reward, terminated, truncated, info = self.env.step(actions[step])
            observations[step + 1] = torch.as_tensor(seen)
            critic_observations[step + 1] = torch.as_tensor(info["critic_obs"])
            final_observations[step] = torch.as_tensor(info["final_critic_obs"])
            rewards[step], timed_out[step] = torch.as_tensor(reward), torch.as_tensor(truncated)
            ended[step] = torch.as_tensor(terminated) | timed_out[step]
            self.episodes.add(rewards[step], ended[step], info)
        self.observations, self.critic_observations = observations[-1].clone(), critic_observations[-1].clone()

        # The actor learns on inputs scaled as they were when it acted. The critic's have no such tie.
        critic.normaliser.update(critic_observations[1:].flatten(0, 1))
        critic_inputs = critic.normaliser(critic_observations.flatten(0, 1))
        inputs = policy.normaliser(observations[:-1].flatten(0, 1))
        policy.normaliser.update(observations[1:].flatten(0, 1))

        values = critic.network(critic_inputs).view(steps + 1, worlds)
        # A time-out is no failure: the episode would have gone on, and its worth is what the critic expects.
        rewards[timed_out] += config.discount * critic(final_observations[timed_out])
        advantages = advantages_of(rewards, values, ended, config.discount, config.gae_lambda)
        returns = advantages + values[:-1]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probabilities = -0.5 * noise.square().sum(-1) - policy.log_std.sum()
        by_sample = (part.flatten(0, 1) for part in (actions, means, log_probabilities, advantages, returns))
        return Batch(inputs, critic_inputs[: steps * worlds], *by_sample)

    def update(self, batch: Batch, scale: float) -> dict[str, float]:
        config, policy = self.config, self.policy
        old_log_std, totals = policy.log_std.detach().clone(), torch.zeros(3)
        actor_group, critic_group = self.optimiser.param_groups
        actor_group["lr"], critic_group["lr"] = self.actor_rate, config.learning_rate * scale

        for _ in range(config.epochs):
            for chosen in torch.randperm(len(batch.returns), generator=self.generator).tensor_split(config.minibatches):
                part = Batch(*(values.index_select(0, chosen) for values in batch))
                means, precision = policy.network(part.observations), (-2.0 * policy.log_std).exp()
                log_probabilities = -0.5 * ((part.actions - means).square() @ precision) - policy.log_std.sum()
                ratios = (log_probabilities - part.log_probabilities).exp()
                clipped = ratios.clamp(1.0 - config.clip, 1.0 + config.clip)
                actor_loss = -torch.minimum(ratios * part.advantages, clipped * part.advantages).mean()
                critic_loss = torch.nn.functional.mse_loss(self.critic.network(part.critic_observations)[:, 0], part.returns)

                self.optimiser.zero_grad()
                (actor_loss + critic_loss - config.entropy * policy.log_std.sum()).backward()
                with torch.no_grad():
                    widening = policy.log_std - old_log_std
                    moved = (means - part.means).square_().mean(0) @ precision
                    kl = 0.5 * moved + (widening + 0.5 * (-2.0 * widening).expm1()).sum()
                    self._steer(kl, config.target_kl * scale)
                    totals += torch.stack([actor_loss, critic_loss, kl])
                for group in self.optimiser.param_groups:
                    torch.nn.utils.clip_grad_norm_(group["params"], config.max_grad_norm, foreach=True)
                self.optimiser.step()

        if not totals.isfinite().all():
            raise AbreastError("PPO's loss is not finite. Scale the rewards down, or lower learning_rate.")
        actor_mean, critic_mean, kl_mean = (totals / (config.epochs * config.minibatches)).tolist()
        return {
            "loss/actor": actor_mean,
            "loss/critic": critic_mean,
            "policy/kl": kl_mean,
            "policy/noise": policy.log_std.detach().exp().mean().item(),
            "policy/learning_rate": self.actor_rate.item(),
        }

    def _steer(self, kl: Tensor, target: float) -> None:
        change = torch.where(kl > 2.0 * target, 1 / 1.5, torch.where(kl < 0.5 * target, 1.5, 1.0))
        self.actor_rate.mul_(change).clamp_(*_RATE_BOUNDS)

    def get_state(self) -> dict[str, Tensor]:
        """All that `set_state` needs to go on as if there had been no break."""
        sections = {
            "policy": self.policy.state_dict(),
            "critic": self.critic.state_dict(),
            "adam": {f"{k}.{name}": value for k, own in self.optimiser.state_dict()["state"].items() for name, value in own.items()},
            "env": {name: torch.as_tensor(array) for name, array in self.env.get_state().items()},
            "ppo": self._own_tensors() | {"generator": self.generator.get_state()},
        }
        return {f"{section}.{name}": value for section, values in sections.items() for name, value in values.items()}

    def set_state(self, state: dict[str, Tensor]) -> None:
        self.policy.load_state_dict(section(state, "policy"))
        self.critic.load_state_dict(section(state, "critic"))
        saved = self.optimiser.state_dict()
        saved["state"] = {k: section(state, f"adam.{k}") for group in saved["param_groups"] for k in group["params"]}
        self.optimiser.load_state_dict(saved)
        self.env.set_state({name: value.numpy() for name, value in section(state, "env").items()})
        self.generator.set_state(state["ppo.generator"])
        for name, tensor in self._own_tensors().items():
            tensor.copy_(state[f"ppo.{name}"])

    def _own_tensors(self) -> dict[str, Tensor]:
        names = "actor_rate", "observations", "critic_observations"
        return {name: getattr(self, name) for name in names} | {"running": self.episodes.running}
