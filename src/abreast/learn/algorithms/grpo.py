"""Group relative policy optimisation (Shao and others 2024): PPO's update, with no critic.

Each group of worlds starts from one state. An episode's advantage is how its return compares with the group's.
"""

import warnings

import numpy as np
import torch
from torch import Tensor

from abreast.errors import AbreastWarning
from abreast.learn.algorithms.ppo import PPO, ActorSamples, log_probabilities_of

_NO_SIGNAL = (
    "In every group all episodes earned the same, so GRPO learns nothing from them. Unless the task is solved, "
    "use a dense reward, or --start from a policy that sometimes succeeds."
)


def group_advantages(returns: Tensor, group: int) -> Tensor:
    """Zero in a group whose episodes all did alike."""
    grouped = returns.view(-1, group)
    return ((grouped - grouped.mean(1, keepdim=True)) / (grouped.std(1, keepdim=True) + 1e-6)).flatten()


class GRPO(PPO):
    """An iteration is one episode in every world."""

    _had_signal = False

    def iterate(self, progress: float) -> dict[str, float]:
        config, policy = self.config, self.policy
        self._begin_groups()
        rollout = self.collect(policy)
        ended = rollout.ended
        first_episode = ended.cumsum(0) == ended
        advantages = group_advantages((rollout.rewards * first_episode).sum(0), config.group)
        if not self.ranks.any(bool(advantages.any()))[0]:
            if not self._had_signal:  # Later on, it is what a solved task looks like.
                warnings.warn(_NO_SIGNAL, AbreastWarning, stacklevel=2)
            return self.checked({"policy/informative": 0.0}, rollout)
        self._had_signal = True
        used = first_episode & (advantages != 0)
        if not used.any():  # Every rank must take the same number of steps.
            used = first_episode
        observations = rollout.observations[:-1, :, : self.seen]
        with torch.no_grad():
            inputs, actions, means = policy.normaliser(observations[used]), rollout.actions[used], rollout.means[used]
            chances, gains = log_probabilities_of(actions, means, policy.log_std), advantages.expand_as(used)[used]
            if not self.started:
                policy.normaliser.update(observations.flatten(0, 1), self.ranks)
        parts = [  # If there are too few samples for the minibatches, some are taken twice.
            ActorSamples(inputs[rows], actions[rows], means[rows], chances[rows], gains[rows], ended, rollout.memories)
            for rows in (own % len(inputs) for own in self._shuffled(max(len(inputs), 2 * config.minibatches)))
        ]
        statistics = self.update_actor(parts, self.scale(progress))
        return self.checked(statistics | {"policy/informative": (advantages != 0).float().mean().item()}, rollout)

    def _begin_groups(self) -> None:
        self.env.reset()
        self.collector.episodes.drop_unfinished()
        leaders = np.arange(self.env.num_envs) // self.config.group * self.config.group
        self.env.set_state({name: own[leaders] for name, own in self.env.get_state().items()})
        self.collector.look(self.env.observe()[1])
