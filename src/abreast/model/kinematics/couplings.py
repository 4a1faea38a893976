"""A closed linkage's passive joints as cubic splines of its one driver, on traced values or on plain numbers."""

import math
import weakref
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.kernel import Scalar
from abreast.model.kinematics.linkages import Linkage
from abreast.model.kinematics.tree import Joint

_CELLS = 128
_MAX_SAMPLING_ROUNDS = 6
_RANGE_MARGIN = 0.04  # The spline covers this share more on each side, since a simulated joint passes its limits.
_MAX_FOURTH_DIFFERENCE = 1e-3  # Beyond this, near a dead centre, a cubic spline no longer follows the samples.
_LIMIT_TOLERANCE = 2e-3

_couplings: weakref.WeakKeyDictionary[Linkage, dict[str, "Coupling | None"]] = weakref.WeakKeyDictionary()


def coupling_of(linkage: Linkage, driver: str) -> "Coupling | None":
    """Return the cached coupling of a linkage to a driver, or None if the loops do not stay closed as that moves."""
    by_driver = _couplings.setdefault(linkage, {})
    if driver not in by_driver:
        joint = linkage.joints[linkage.names.index(driver)].joint
        low, high = joint.limits if math.isfinite(joint.limits[1]) else _full_turn(joint)
        samples = _sample(linkage, driver, low, high)
        by_driver[driver] = None if samples is None else Coupling(linkage, driver, *samples)
    return by_driver[driver]


def _full_turn(joint: Joint) -> tuple[float, float]:
    return joint.reference - math.pi, joint.reference + math.pi


class Coupling:
    """The positions of a linkage's passive joints as a function of its driver's position.

    Args:
        knots: Evenly spaced positions of the driver.
        rows: The concatenated positions of the passive joints at each knot.

    Attributes:
        followers: The passive joints, by name.
        limits: The part of the driver's range in which the loops close and the followers keep within their ranges.
        max_first_derivatives, max_second_derivatives: Bounds on the magnitudes of `derivatives` over the range.
    """

    def __init__(self, linkage: Linkage, driver: str, knots: np.ndarray, rows: np.ndarray) -> None:
        from scipy.interpolate import CubicSpline

        self.driver = driver
        self.followers = {name: indexed.joint for name, indexed in zip(linkage.names, linkage.joints, strict=True)}
        joint = self.followers.pop(driver)
        self._rest = linkage.rest_position(driver)
        self._spline = CubicSpline(knots, rows)
        self._first_knot = float(knots[0])
        self._last_knot = float(knots[-1])
        self._spacing = float(knots[1] - knots[0])
        self._cubics = self._spline.c.transpose(1, 2, 0).tolist()  # The shape is (cells, positions, 4).
        self._change_per_turn = self._find_change_per_turn(joint)
        low, high = joint.limits
        samples = np.linspace(max(low, self._first_knot), min(high, self._last_knot), 16 * _CELLS + 1)
        self.limits = self._feasible_range(samples, joint.limits)
        self.max_first_derivatives = self._derivative_bounds(samples, 1)
        self.max_second_derivatives = self._derivative_bounds(samples, 2)

    def _find_change_per_turn(self, driver: Joint) -> list[float] | None:
        """Return each follower's whole turns, in radians, per turn of the driver, or None unless that is a crank."""
        start, end = _full_turn(driver)
        is_sampled = self._first_knot <= start and end <= self._last_knot
        if driver.kind != "hinge" or math.isfinite(driver.limits[1]) or not is_sampled:
            return None
        change = self._spline(end) - self._spline(start)
        whole_turns = 2 * np.pi * np.round(change / (2 * np.pi))
        return whole_turns.tolist() if abs(change - whole_turns).max() < 1e-3 else None

    def _feasible_range(self, samples: np.ndarray, driver_limits: tuple[float, float]) -> tuple[float, float]:
        """Return the interval of the driver's samples, nearest to rest, in which the followers keep to their limits."""
        feasible = np.ones(len(samples), bool)
        columns = self._by_joint(list(self._spline(samples).T))
        for joint, (column, *_) in zip(self.followers.values(), columns, strict=True):
            if joint.nq == 1:
                feasible &= abs(column - column.clip(*joint.limits)) <= _LIMIT_TOLERANCE
        if feasible.all() or not feasible.any():
            return driver_limits if self._change_per_turn else (float(samples[0]), float(samples[-1]))
        interval_ids = np.cumsum(~feasible)
        nearest = np.where(feasible, abs(samples - self._rest), np.inf).argmin()
        interval = samples[feasible & (interval_ids == interval_ids[nearest])]
        return float(interval[0]), float(interval[-1])

    def _derivative_bounds(self, samples: np.ndarray, order: int) -> list[float]:
        """Return the greatest magnitude of each derivative, with 2% to spare for what lies between the samples."""
        return [1.02 * float(np.abs(values).max()) for values in self.derivatives(samples, order)]

    def _by_joint(self, values: list[Any]) -> list[list[Any]]:
        """Split the followers' concatenated positions into a list for each follower."""
        remaining = iter(values)
        return [[next(remaining) for _ in range(joint.nq)] for joint in self.followers.values()]

    def _evaluate(self, x: Any, order: int) -> list[list[Any]]:
        """Return each follower's position, or a derivative of it, at an x that is traced, plain or an array.

        Beyond the outermost knots, where the loops may not close, the followers stop.
        """
        rint: Any = K.rint if isinstance(x, K.Value) else np.rint
        turns = rint((x - self._rest) / (2 * math.pi)) if self._change_per_turn else 0.0
        x = x - 2 * math.pi * turns
        if isinstance(x, K.Value):
            x = K.clip(x, self._first_knot, self._last_knot) - self._first_knot
            cell = K.floor(x / self._spacing)
            cell = K.where(cell >= 0, K.minimum(cell, len(self._cubics) - 1.0), 0.0)  # A NaN takes the first.
            t = x - cell * self._spacing
            cubics = K.Table(self._cubics)[cell.astype(K.int32)]
            values = [
                (d + t * (c + t * (b + t * a)), c + t * (2.0 * b + 3.0 * a * t), 2.0 * b + 6.0 * a * t)[order]
                for a, b, c, d in cubics
            ]
        else:
            result = self._spline(np.clip(x, self._first_knot, self._last_knot), order)
            values = result.tolist() if result.ndim == 1 else list(result.T)
        if self._change_per_turn and order == 0:
            values = [
                value + turns * change if change else value
                for value, change in zip(values, self._change_per_turn, strict=True)
            ]
        return self._by_joint(values)

    def positions(self, x: Scalar) -> dict[str, list[Scalar]]:
        """Return each follower's qpos, by name, when the driver is at x."""
        return dict(zip(self.followers, self._evaluate(x, 0), strict=True))

    def derivatives(self, x: Scalar | np.ndarray, order: int) -> list[Any]:
        """Return the first or second derivative, by the driver's position x, of each follower's degrees of freedom."""
        derivatives = []
        for position, derivative in zip(self._evaluate(x, 0), self._evaluate(x, order), strict=True):
            if len(derivative) == 1:
                derivatives += derivative
            else:  # A ball joint's angular velocity is the vector part of 2 q⁻¹ q̇.
                derivatives += [2.0 * entry for entry in (Quat(*position).inverse() @ Quat(*derivative))[1:]]
        return derivatives


def _sample(linkage: Linkage, driver: str, low: float, high: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return even knots over the part of the range that is reached from rest, and the followers' positions there."""
    start = linkage.rest_position(driver)
    margin = max(_RANGE_MARGIN * (high - low), 1e-4)
    low = wanted_low = low - margin
    high = wanted_high = high + margin

    def walk(step: float, end: float) -> list[np.ndarray]:
        count = math.ceil((end - start) / step)
        return list(linkage.walk([driver], start + step * np.arange(count + 1)[:, None]))

    # If the loops open early, the range is narrowed to where they closed, and sampled more finely.
    for _ in range(_MAX_SAMPLING_ROUNDS):
        spacing = (high - low) / _CELLS
        down = walk(-spacing, low)
        up = walk(spacing, high)
        knots = start + spacing * np.arange(1 - len(down), len(up))
        rows = np.array(down[:0:-1] + up)
        if not up or len(knots) > 0.8 * _CELLS:
            break
        low = max(low, knots[0] - spacing)
        high = min(high, knots[-1] + spacing)
    if len(knots) < 16:
        return None
    smooth = np.flatnonzero(abs(np.diff(rows, 4, axis=0)).max(1) < _MAX_FOURTH_DIFFERENCE)
    first = smooth[0] if len(smooth) and knots[0] > wanted_low else 0
    last = smooth[-1] + 5 if len(smooth) and knots[-1] < wanted_high else len(knots)
    knots, rows = knots[first:last], rows[first:last]
    return (knots, rows) if knots[0] < wanted_high - margin and knots[-1] > wanted_low + margin else None
