"""Statistics of the episodes in training."""

from typing import Any

import torch
from torch import Tensor

from abreast.learn.tensors import as_tensor


class EpisodeStatistics:
    """Follows each world's episode across rollouts.

    Attributes:
        running: each world's return and length so far, as two rows.
        means: the figures of the latest rollout, by their names in the logs.
    """

    def __init__(self, worlds: int, device: torch.device) -> None:
        self.running = torch.zeros(2, worlds, device=device)
        self.means: dict[str, float] = {}
        self._outcome_sums: dict[str, Tensor] = {}  # over the episodes that have ended in this rollout

    def add_outcomes(self, outcomes: dict[str, Any], terminated: Tensor, truncated: Tensor) -> None:
        """Count one step's outcomes, in the worlds whose episodes it ended."""
        for name, values in outcomes.items():
            total = as_tensor(values, terminated.device) @ (terminated | truncated).float()
            self._outcome_sums[name] = total + self._outcome_sums.get(name, 0.0)

    def add_rollout(self, rewards: Tensor, ended: Tensor, idle: Tensor, last_info: dict[str, Any]) -> None:
        """Update `means` from arrays of shape (steps, worlds). The terms' means are from the last step alone."""
        increments = torch.stack([rewards, (~idle).float()], 1)
        finished = torch.zeros_like(self.running)
        for increment, end in zip(increments, ended.float(), strict=True):
            self.running += increment
            finished.addcmul_(self.running, end)
            self.running *= 1.0 - end

        self.means = {"reward": rewards.mean().item()}
        if episodes := ended.sum().item():
            self.means["episode/return"], self.means["episode/length"] = (finished.sum(1) / episodes).tolist()
            self.means |= {f"measure/{name}": total.item() / episodes for name, total in self._outcome_sums.items()}
        self._outcome_sums = {}
        for prefix, section in (("reward/", "reward_terms"), ("measure/", "measures")):
            for name, values in last_info.get(section, {}).items():
                self.means[prefix + name] = as_tensor(values, rewards.device).mean().item()
