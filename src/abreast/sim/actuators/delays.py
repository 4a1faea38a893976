"""Delayed controls. Each such actuator keeps its last controls, the newest first, one for each step."""

import itertools
import math
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar


def history_columns(model: Any) -> dict[int, range]:
    counts = {k: int(model.actuator_history[k, 0]) for k in np.flatnonzero(model.actuator_delay > 0).tolist()}
    ends = itertools.accumulate(counts.values())
    return {k: range(end - count, end) for (k, count), end in zip(counts.items(), ends, strict=True)}


def felt_controls(model: Any, ctrl: list[Scalar], history: K.Array, ahead: Scalar) -> list[Scalar]:
    """Those that act at `ahead` steps into this one, which is 0, ½ or 1."""
    felt = list(ctrl)
    for k, columns in history_columns(model).items():
        samples = [history[K.index(), column] for column in columns]
        ago, order = model.actuator_delay[k] / model.opt.timestep - 1.0, int(model.actuator_history[k, 1])
        start, middle, end = (dot(_weights(len(samples), ago - own, order), samples) for own in (0.0, 0.5, 1.0))
        felt[k] = K.where(ahead == 0.0, start, K.where(ahead == 0.5, middle, end))
    return felt


def _weights(count: int, place: float, order: int) -> list[float]:
    """Of the samples, for a zero-order hold, a line, or a Catmull-Rom spline that is level at the ends."""
    place, samples = min(max(round(place, 9), 0.0), count - 1.0), np.eye(count)
    newer, older, t = math.floor(place), math.ceil(place), place % 1
    if order == 0 or t == 0:
        return samples[older].tolist()
    if order == 1:
        return ((1 - t) * samples[newer] + t * samples[older]).tolist()
    a, b = ((samples[k + 1] - samples[k - 1]) / 2 if 0 < k < count - 1 else 0.0 for k in (newer, older))
    blend = t * t * (3 - 2 * t)
    return ((1 - blend) * samples[newer] + blend * samples[older] + t * (1 - t) * ((1 - t) * a - t * b)).tolist()


def record_controls(model: Any, ctrl: K.Array, history: K.Array) -> None:
    i = K.index()
    for k, columns in history_columns(model).items():
        for column in K.loop(columns[-1], columns[0], -1):
            history[i, column] = history[i, column - 1]
        history[i, columns[0]] = ctrl[i, k]
