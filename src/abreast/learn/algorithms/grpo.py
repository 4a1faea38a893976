"""Group relative policy optimisation (Shao et al. 2024): PPO's update, with no critic.

Each group of worlds starts from one state. An episode's advantage is how its return compares with the group's.
"""

import warnings

import numpy as np
import torch
from torch import Tensor

from abreast.errors import AbreastWarning
from abreast.learn.algorithms.ppo import PPO, ActorMinibatch, ActorSamples
from abreast.learn.data.rollouts import RolloutBatch

_NO_SIGNAL = (
    "In every group all episodes earned the same, so GRPO learns nothing from them. Unless the task is solved, "
    "use a dense reward, or --start from a policy that sometimes succeeds."
)


def group_advantages(returns: Tensor, group: int) -> Tensor:
    """Return (return − mean) / deviation within each `group` consecutive worlds. It is zero where all did alike."""
    grouped = returns.view(-1, group)
    return ((grouped - grouped.mean(1, keepdim=True)) / (grouped.std(1, keepdim=True) + 1e-6)).flatten()


class GRPO(PPO):
    """An iteration runs one episode in every world, and updates the actor on those."""

    _had_signal = False

    def iterate(self, progress: float) -> dict[str, float]:
        self._restart_groups()
        rollout = self.collect(self.policy, self.config.steps)
        advantages = group_advantages((rollout.rewards * rollout.in_first_episode).sum(0), self.config.group)
        (has_signal,) = self.ranks.any(bool(advantages.any()))
        statistics = {}
        if has_signal:
            self._had_signal = True
            statistics = self._update_actor(self._minibatches(rollout, advantages), progress)
        elif not self._had_signal:  # Later on, equal returns are what a solved task looks like.
            warnings.warn(_NO_SIGNAL, AbreastWarning, stacklevel=2)
        return self._checked(statistics | {"policy/informative": (advantages != 0).float().mean().item()}, rollout)

    def _restart_groups(self) -> None:
        """Start new episodes, and copy the first world of each group to the others."""
        self.restart_episodes()
        first_of_group = np.arange(self.env.num_envs) // self.config.group * self.config.group
        self.env.set_state({name: values[first_of_group] for name, values in self.env.get_state().items()})
        self._collector.refresh_observations()

    @torch.no_grad()
    def _minibatches(self, rollout: RolloutBatch, advantages: Tensor) -> list[ActorMinibatch]:
        """Shuffle the steps of the episodes that have an advantage, and then update the normaliser."""
        policy = self.policy
        used = rollout.in_first_episode & (advantages != 0)
        if not used.any():  # Another rank has a signal, and every rank must take the same number of steps.
            used = rollout.in_first_episode
        observations = rollout.observations[:-1, :, : self.env_spec.observation_size]
        actions = rollout.actions[used]
        outputs = rollout.outputs[used]
        samples = ActorSamples(
            inputs=policy.normaliser(observations[used]),
            actions=actions,
            outputs=outputs,
            log_probs=policy.distribution(outputs).unnormalised_log_prob(actions),
            advantages=advantages.expand_as(used)[used],
        )
        if self._pretrained:  # GRPO has no other use for the critic, whose normaliser gives the new inputs' moments.
            self.critic.normaliser.update(rollout.observations[:-1].flatten(0, 1), self.ranks)
            policy.normaliser.copy_from(self.critic.normaliser, self._new_inputs)
        else:
            policy.normaliser.update(observations.flatten(0, 1), self.ranks)
        # If there are too few samples for the minibatches, some are taken twice.
        count = len(actions)
        row_sets = [rows % count for rows in self._shuffled_minibatches(max(count, 2 * self.config.minibatches))]
        return [ActorMinibatch(ActorSamples(*(values[rows] for values in samples))) for rows in row_sets]
