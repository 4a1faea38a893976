"""Statistics of training episodes."""

from typing import Any

import torch
from torch import Tensor

from abreast.learn.devices import as_tensor


class EpisodeLog:
    def __init__(self, worlds: int) -> None:
        self._running = torch.zeros(2, worlds)  # each world's return and length so far
        self._means: dict[str, float] = {}
        self._outcomes: dict[str, Tensor] = {}  # summed over this iteration's episodes

    def add_outcomes(self, outcomes: dict[str, Any], failed: Tensor, timed_out: Tensor) -> None:
        for name, values in outcomes.items():
            total = as_tensor(values, failed.device) @ (failed | timed_out).float()
            self._outcomes[name] = total + self._outcomes.get(name, 0.0)

    def record(self, rewards: Tensor, ended: Tensor, idle: Tensor, info: dict[str, Any]) -> None:
        """Take in an iteration's (steps, worlds) arrays. The terms' means are from its last step alone."""
        gains, finished = torch.stack([rewards, (~idle).float()], 1), torch.zeros_like(self._running)
        for gain, end in zip(gains, ended.float(), strict=True):
            self._running += gain
            finished.addcmul_(self._running, end)
            self._running *= 1.0 - end
        self._means = {"reward": rewards.mean().item()}
        if count := ended.sum().item():
            self._means["episode/return"], self._means["episode/length"] = (finished.sum(1) / count).tolist()
            self._means |= {f"measure/{name}": total.item() / count for name, total in self._outcomes.items()}
        self._outcomes = {}
        for prefix, key in (("reward/", "reward_terms"), ("measure/", "measures")):
            self._means |= {
                prefix + name: as_tensor(values, rewards.device).mean().item()
                for name, values in info.get(key, {}).items()
            }

    def drop_unfinished(self) -> None:
        self._running.zero_()

    def summary(self) -> dict[str, float]:
        return self._means

    def state_dict(self) -> dict[str, Tensor]:
        return {"running": self._running}
