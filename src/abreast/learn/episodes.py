"""Statistics of training episodes."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor


class EpisodeLog:
    def __init__(self, worlds: int) -> None:
        self.running = torch.zeros(2, worlds)  # each world's return and length so far
        self._clear()

    def _clear(self) -> None:
        self._finished, self._steps = torch.zeros(3), 0
        self._sums: dict[str, Any] = defaultdict(float)

    def add(self, rewards: Tensor, ended: Tensor, info: dict[str, Any]) -> None:
        self.running[0] += rewards
        self.running[1] += 1
        self._finished[:2] += (self.running * ended).sum(1)
        self._finished[2] += ended.sum()
        self.running *= ~ended
        self._steps += 1
        self._sums["reward"] += rewards
        for prefix, key in (("reward/", "reward_terms"), ("measure/", "measures")):
            for name, values in info.get(key, {}).items():
                self._sums[prefix + name] += torch.as_tensor(values)

    def summary(self) -> dict[str, float]:
        """Means per step since the last summary, and per episode if any has ended."""
        means = {name: total.mean().item() / self._steps for name, total in self._sums.items()}
        returns, lengths, count = self._finished.tolist()
        self._clear()
        return means | ({"episode/return": returns / count, "episode/length": lengths / count} if count else {})
