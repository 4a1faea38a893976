"""Keeps the best policy so far, as a run of its own in the folder `best`."""

import dataclasses
import math
import statistics
import warnings
from typing import TYPE_CHECKING

from abreast.errors import AbreastError, AbreastWarning
from abreast.learn.runs.checkpoints import Checkpoint, History
from abreast.learn.runs.run import Run

if TYPE_CHECKING:
    from torch import Tensor

    from abreast.learn.networks.policy import Policy

Merit = tuple[float, float]  # the curriculum's stage, and then the return
_UNKNOWN: Merit = (-math.inf, -math.inf)
_WINDOW_SHARE = 0.05  # of the iterations, over which the return in training is averaged
_MOST_WINDOW = 20


def training_merit(history: History, iterations: int, settling: int) -> Merit:
    """Judge the last iteration by the episodes that ended in the latest few.

    In the first `settling` iterations, episodes are cut short to stagger the worlds, so their returns say little. A
    curriculum lowers the return as it advances, so a later tenth of it always counts as better.
    """
    window = min(math.ceil(_WINDOW_SHARE * iterations), _MOST_WINDOW)
    returns = [record["episode/return"] for record in history[settling:][-window:] if "episode/return" in record]
    if len(history) < settling + window or not returns:
        return _UNKNOWN
    return round(history[-1].get("curriculum", 0.0), 1), statistics.fmean(returns)


def evaluated_merit(history: History) -> Merit:
    """Judge the last iteration by its evaluation, if it had one."""
    value = history[-1].get("eval/return", math.nan)
    return _UNKNOWN if math.isnan(value) else (0.0, value)


class BestPolicy:
    """Holds the best policy in memory until `save`. Of two that are equally good, it keeps the later."""

    def __init__(self, run: Run, policy: "Policy", settling: int, evaluated: bool) -> None:
        self._run = dataclasses.replace(run, folder=run.folder / "best")
        self._policy = policy
        self._earlier_weights = self._weights()
        self._settling = settling
        self._evaluated = evaluated
        self._unsaved: Checkpoint | None = None
        try:
            saved = self._run.latest()
        except AbreastError as error:
            warnings.warn(f"The best policy so far is lost. {error}", AbreastWarning, stacklevel=2)
            saved = None
        self._merit = self._merit_of(saved.history) if saved else _UNKNOWN

    def consider(self, history: History) -> None:
        """Keep the policy that the last record describes, if it is the best so far."""
        merit = self._merit_of(history)
        weights = self._weights()
        if merit >= self._merit:
            self._merit = merit
            # An iteration's episodes were run before its update, which may have ruined the policy.
            is_judged_before_update = not self._evaluated and merit != _UNKNOWN
            self._unsaved = Checkpoint(self._earlier_weights if is_judged_before_update else weights, list(history))
        self._earlier_weights = weights

    def save(self) -> None:
        if self._unsaved is None:
            return
        self._run.remove_partial_files()
        self._run.write_settings()
        self._run.save(self._unsaved, alone=True)
        self._unsaved = None

    def _weights(self) -> dict[str, "Tensor"]:
        return {f"policy.{name}": tensor.clone() for name, tensor in self._policy.state_dict().items()}

    def _merit_of(self, history: History) -> Merit:
        if self._evaluated:
            return evaluated_merit(history)
        return training_merit(history, self._run.settings.iterations, self._settling)
