"""A closed linkage's passive joints as cubic splines of its one driver, traced or on plain numbers."""

import math
import weakref
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.kernel import Scalar
from abreast.model.linkages import Linkage

_CELLS, _ROUNDS = 128, 6
_SPARE = 0.04  # of the driver's range, on each side: a simulated joint passes its limits a little
_ROUGH = 1e-3  # a fourth difference at which a spline no longer follows, as it nears a dead centre
_LIMIT_TOLERANCE = 2e-3

_couplings: weakref.WeakKeyDictionary[Linkage, dict[str, "Coupling | None"]] = weakref.WeakKeyDictionary()


def coupling_of(linkage: Linkage, driver: str) -> "Coupling | None":
    """None if the loops do not stay closed as the driver moves."""
    own = _couplings.setdefault(linkage, {})
    if driver not in own:
        joint = linkage.joints[linkage.names.index(driver)].joint
        turn = joint.reference - math.pi, joint.reference + math.pi
        samples = _sampled(linkage, driver, *(joint.limits if math.isfinite(joint.limits[1]) else turn))
        own[driver] = samples and Coupling(linkage, driver, *samples)
    return own[driver]


class Coupling:
    """Attributes:
    followers: the passive joints, by name.
    limits: the part of the driver's range in which the loops close and the followers keep within their ranges.
    """

    def __init__(self, linkage: Linkage, driver: str, knots: np.ndarray, rows: np.ndarray) -> None:
        from scipy.interpolate import CubicSpline

        self.driver = driver
        self.followers = {name: own.joint for name, own in zip(linkage.names, linkage.joints, strict=True)}
        joint = self.followers.pop(driver)
        self._reference, (low, high) = linkage.rest(driver), joint.limits
        self._spline = spline = CubicSpline(knots, rows)
        self._first, self._last, self._spacing = float(knots[0]), float(knots[-1]), float(knots[1] - knots[0])
        self._cubics = spline.c.transpose(1, 2, 0).tolist()  # (cells, positions, 4)
        # A crank that goes all the way round brings each follower back, perhaps with whole turns of its own.
        self._per_turn, ends = None, (joint.reference - math.pi, joint.reference + math.pi)
        if joint.kind == "hinge" and math.isinf(high) and knots[0] <= ends[0] and ends[1] <= knots[-1]:
            change = spline(ends[1]) - spline(ends[0])
            turns = 2 * np.pi * np.round(change / (2 * np.pi))
            self._per_turn = turns.tolist() if abs(change - turns).max() < 1e-3 else None
        states = np.linspace(max(low, self._first), min(high, self._last), 16 * _CELLS + 1)
        self.limits = self._allowed(states, spline(states), joint.limits)
        self.peaks = [[1.02 * float(abs(own).max()) for own in self.rates(states, order)] for order in (1, 2)]

    def _allowed(self, states: np.ndarray, rows: np.ndarray, whole: tuple[float, float]) -> tuple[float, float]:
        inside = np.ones(len(states), bool)
        for joint, (column, *_) in zip(self.followers.values(), self._by_joint(list(rows.T)), strict=True):
            if joint.nq == 1:
                inside &= abs(column - column.clip(*joint.limits)) <= _LIMIT_TOLERANCE
        if inside.all() or not inside.any():
            return whole if self._per_turn else (float(states[0]), float(states[-1]))
        runs = np.cumsum(~inside)
        kept = states[inside & (runs == runs[np.where(inside, abs(states - self._reference), np.inf).argmin()])]
        return float(kept[0]), float(kept[-1])

    def _by_joint(self, values: list[Any]) -> list[list[Any]]:
        rest = iter(values)
        return [[next(rest) for _ in range(joint.nq)] for joint in self.followers.values()]

    def _at(self, x: Scalar, order: int) -> list[list[Scalar]]:
        """By follower. Beyond the last knots, where the loops may not close, the followers stop."""
        rint: Any = K.rint if isinstance(x, K.Value) else np.rint
        turns = rint((x - self._reference) / (2 * math.pi)) if self._per_turn else 0.0
        x = x - 2 * math.pi * turns
        if isinstance(x, K.Value):
            x = K.clip(x, self._first, self._last) - self._first
            cell = K.floor(x / self._spacing)
            cell = K.where(cell >= 0, K.minimum(cell, len(self._cubics) - 1.0), 0.0)  # A NaN takes the first.
            t, cubics = x - cell * self._spacing, K.Table(self._cubics)[cell.astype(K.int32)]
            values = [
                (d + t * (c + t * (b + t * a)), c + t * (2.0 * b + 3.0 * a * t), 2.0 * b + 6.0 * a * t)[order]
                for a, b, c, d in cubics
            ]
        else:
            found = self._spline(np.clip(x, self._first, self._last), order)
            values = found.tolist() if found.ndim == 1 else list(found.T)
        if self._per_turn and not order:
            values = [own + turns * more if more else own for own, more in zip(values, self._per_turn, strict=True)]
        return self._by_joint(values)

    def positions(self, x: Scalar) -> dict[str, list[Scalar]]:
        return dict(zip(self.followers, self._at(x, 0), strict=True))

    def rates(self, x: Scalar, order: int) -> list[Scalar]:
        """For each of the followers' degrees of freedom: its first or second derivative by the driver."""
        rates: list[Scalar] = []
        for position, rate in zip(self._at(x, 0), self._at(x, order), strict=True):
            rates += rate if len(rate) == 1 else [2.0 * own for own in (Quat(*position).inverse() @ Quat(*rate))[1:]]
        return rates


def _sampled(linkage: Linkage, driver: str, low: float, high: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Even knots over as much of the range as the driver can reach from rest, and the followers' positions there."""
    start, spare = linkage.rest(driver), max(_SPARE * (high - low), 1e-4)
    wanted = low, high = low - spare, high + spare
    for _ in range(_ROUNDS):
        spacing = (high - low) / _CELLS
        counts = math.ceil((start - low) / spacing), math.ceil((high - start) / spacing)
        down, up = (
            list(linkage.walk([driver], start + sign * spacing * np.arange(count + 1)[:, None]))
            for sign, count in zip((-1, 1), counts, strict=True)
        )
        knots, rows = start + spacing * np.arange(1 - len(down), len(up)), np.array(down[:0:-1] + up)
        if not up or len(knots) > 0.8 * _CELLS:
            break
        low, high = max(low, knots[0] - spacing), min(high, knots[-1] + spacing)
    if len(knots) < 16:
        return None
    smooth = np.flatnonzero(abs(np.diff(rows, 4, axis=0)).max(1) < _ROUGH)
    first = smooth[0] if len(smooth) and knots[0] > wanted[0] else 0
    last = smooth[-1] + 5 if len(smooth) and knots[-1] < wanted[1] else len(knots)
    knots, rows = knots[first:last], rows[first:last]
    return (knots, rows) if knots[0] < wanted[1] - spare and knots[-1] > wanted[0] + spare else None
