"""The transitions that an off-policy learner draws from."""

from typing import NamedTuple

import torch
from torch import Tensor

from abreast.errors import AbreastError
from abreast.learn.data.rollouts import Rollout


class Transitions(NamedTuple):
    observations: Tensor
    actions: Tensor
    returns: Tensor  # the discounted rewards of several steps
    discounts: Tensor  # of the value at `finals`: zero after a failure
    finals: Tensor


def transitions_of(rollout: Rollout, n_step: int, discount: float) -> Transitions:
    """Each spans `n_step` steps, or fewer where an episode or the rollout ends."""
    steps, worlds = rollout.rewards.shape
    carries, going = discount * ~rollout.failed, ~rollout.ended
    returns, discounts = rollout.rewards.clone(), carries.clone()
    lasts = torch.arange(steps, device=returns.device)[:, None].repeat(1, worlds)
    for ahead in range(1, min(n_step, steps)):
        longer = (lasts[:-ahead] == lasts.new_tensor(range(ahead - 1, steps - 1))[:, None]) & going[ahead - 1 : -1]
        returns[:-ahead] += longer * discounts[:-ahead] * rollout.rewards[ahead:]
        discounts[:-ahead] *= torch.where(longer, carries[ahead:], 1.0)
        lasts[:-ahead] += longer
    finals = rollout.finals[lasts, torch.arange(worlds, device=returns.device)]
    whole = rollout.observations[:-1], rollout.actions, returns, discounts, finals
    return Transitions(*(own[~rollout.idle] for own in whole))


class ReplayBuffer:
    """A ring on the transitions' device."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added, self._held = capacity, 0, list[Tensor]()

    def add(self, transitions: Transitions) -> None:
        try:
            self._held = self._held or [own.new_empty(self._capacity, *own.shape[1:]) for own in transitions]
        except RuntimeError:
            raise AbreastError(
                f"There is no room for {self._capacity:,} transitions. Start a run with a lower sac.replay."
            ) from None
        count = len(transitions.returns)
        places = torch.arange(self._added, self._added + count, device=self._held[0].device) % self._capacity
        for held, new in zip(self._held, transitions, strict=True):
            held.index_copy_(0, places, new)
        self._added += count

    def sample(self, count: int, generator: torch.Generator) -> Transitions:
        places = torch.randint(min(self._added, self._capacity), (count,), generator=generator, device=generator.device)
        return Transitions(*(held.index_select(0, places) for held in self._held))
