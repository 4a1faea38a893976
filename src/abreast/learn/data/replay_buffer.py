"""The transitions that an off-policy learner draws from."""

from typing import NamedTuple

import torch
from torch import Tensor

from abreast.errors import AbreastError
from abreast.learn.data.rollouts import RolloutBatch


class Transitions(NamedTuple):
    """A batch of n-step transitions."""

    observations: Tensor
    actions: Tensor
    returns: Tensor  # the discounted sum of the steps' rewards
    discounts: Tensor  # the factor on the value of `final_observations`, which is zero after a termination
    final_observations: Tensor


def n_step_transitions(rollout: RolloutBatch, n_step: int, discount: float) -> Transitions:
    """Return a transition from each step. It spans `n_step` steps, or fewer where an episode or the rollout ends."""
    steps, worlds = rollout.rewards.shape
    device = rollout.rewards.device
    step_discounts = discount * ~rollout.terminated
    continues = ~rollout.ended
    returns = rollout.rewards.clone()
    discounts = step_discounts.clone()
    step_numbers = torch.arange(steps, device=device)[:, None]
    last_steps = step_numbers.repeat(1, worlds)
    for ahead in range(1, min(n_step, steps)):
        # A transition grows by a step if it has grown every time so far, and its last step ended no episode.
        grows = (last_steps[:-ahead] == step_numbers[ahead - 1 : -1]) & continues[ahead - 1 : -1]
        returns[:-ahead] += grows * discounts[:-ahead] * rollout.rewards[ahead:]
        discounts[:-ahead] *= torch.where(grows, step_discounts[ahead:], 1.0)
        last_steps[:-ahead] += grows
    final_observations = rollout.final_observations[last_steps, torch.arange(worlds, device=device)]
    by_step = Transitions(rollout.observations[:-1], rollout.actions, returns, discounts, final_observations)
    return Transitions(*(values[~rollout.idle] for values in by_step))


class ReplayBuffer:
    """A ring of the latest transitions, on the device that they came from."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._added = 0
        self._storage: list[Tensor] = []  # It is allocated by the first `add`, which brings the shapes.

    def add(self, transitions: Transitions) -> None:
        """Store transitions in place of the oldest ones."""
        if not self._storage:
            try:
                self._storage = [values.new_empty(self._capacity, *values.shape[1:]) for values in transitions]
            except RuntimeError:
                raise AbreastError(
                    f"There is no room for {self._capacity:,} transitions. Start a run with a lower sac.replay."
                ) from None
        count = len(transitions.returns)
        rows = torch.arange(self._added, self._added + count, device=self._storage[0].device) % self._capacity
        for stored, new in zip(self._storage, transitions, strict=True):
            stored.index_copy_(0, rows, new)
        self._added += count

    def sample(self, count: int, generator: torch.Generator) -> Transitions:
        """Draw transitions uniformly, with replacement."""
        rows = torch.randint(min(self._added, self._capacity), (count,), generator=generator, device=generator.device)
        return Transitions(*(stored.index_select(0, rows) for stored in self._storage))
