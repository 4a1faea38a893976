"""Motions as cubics in time, and the jerk-limited ones that need no search: from stop to stop, and braking."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

_LINE_DEGREE, _CONTINUING_PIECES = 5, 24


class Curve(NamedTuple):
    """Laid out as SciPy's `PPoly`."""

    coefficients: np.ndarray  # (4, pieces, joints), the cube's first
    breaks: np.ndarray

    @property
    def duration(self) -> float:
        return float(self.breaks[-1])

    def at(self, times: np.ndarray, order: int = 0) -> np.ndarray:
        """After its end it stays there."""
        from scipy.interpolate import PPoly

        return PPoly.construct_fast(np.ascontiguousarray(self.coefficients), self.breaks)(
            np.minimum(times, self.duration), order
        )

    def times(self, per_piece: int) -> np.ndarray:
        """Evenly spread within each piece, with both ends."""
        places = np.arange((len(self.breaks) - 1) * per_piece + 1) / per_piece
        return np.interp(places, np.arange(len(self.breaks)), self.breaks)

    def slowed(self, factor: float) -> "Curve":
        return Curve(self.coefficients / factor ** np.arange(3, -1, -1)[:, None, None], self.breaks * factor)

    def then(self, other: "Curve") -> "Curve":
        breaks = np.r_[self.breaks, self.duration + other.breaks[1:]]
        return Curve(np.concatenate([self.coefficients, other.coefficients], axis=1), breaks)

    def unit_pieces(self) -> np.ndarray:
        """(pieces, joints, 4): each over a time from 0 to 1, with the constant first."""
        return self.coefficients[::-1].transpose(1, 2, 0) * np.diff(self.breaks)[:, None, None] ** np.arange(4)

    def extremes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each joint's least and greatest position, and its greatest speed, acceleration and jerk. They are exact."""
        (d, c, b, a), length = self.coefficients, np.diff(self.breaks)[:, None]
        with np.errstate(all="ignore"):
            root = -(c + np.copysign(np.sqrt(c * c - 3 * d * b), c))
            times = np.stack([0 * a, 0 * a + length, root / (3 * d), b / root, -c / (3 * d)])
        t = np.minimum(np.fmax(times, 0), length)
        positions = a + t * (b + t * (c + t * d))
        rates = b + t * (2 * c + 3 * d * t), 2 * c + 6 * d * t[:2], 6 * d[None]
        return positions.min((0, 1)), positions.max((0, 1)), np.array([abs(own).max((0, 1)) for own in rates])


def _integrated(state: Sequence[np.ndarray], lengths: Sequence[float], jerks: Sequence[np.ndarray]) -> Curve:
    (q, v, a), pieces = state, []
    kept = [own for own in zip(lengths, jerks, strict=True) if own[0] > 1e-9] or [(1e-9, 0 * q)]
    for t, j in kept:
        pieces.append((j / 6, a / 2, v, q))
        q, v, a = q + t * (v + t * (a / 2 + t * j / 6)), v + t * (a + t * j / 2), a + t * j
    return Curve(np.array(pieces).transpose(1, 0, 2), np.cumsum([0.0, *(t for t, _ in kept)]))


def stopping_at_each(path: np.ndarray, limits: np.ndarray) -> Curve:
    """The fastest motion along straight lines that stops at every waypoint. `limits` has a row for each derivative."""
    lengths, jerks = [], []
    for change in np.diff(path, axis=0):
        if abs(change).max() > 1e-12:
            speed, acceleration, jerk = 1 / (abs(change) / limits).max(1)
            knee = acceleration**2 / jerk  # the least speed at which it reaches full acceleration
            unbounded = (np.sqrt(knee**2 + 4 * acceleration) - knee) / 2
            speed = min(speed, unbounded if unbounded > knee else (jerk / 4) ** (1 / 3))
            ramp = min(acceleration / jerk, np.sqrt(speed / jerk))
            rise = [ramp, speed / (jerk * ramp) - ramp, ramp]
            lengths += [*rise, 1 / speed - sum(rise), *rise]
            jerks += [sign * jerk * change for sign in (1, 0, -1, 0, -1, 0, 1)]
    return _integrated((path[0], 0 * path[0], 0 * path[0]), lengths, jerks)


def without_stopping(path: np.ndarray, degree: int, limits: np.ndarray) -> Curve:
    """From rest to rest, along a polynomial that joins the path's ends and passes near its evenly spaced waypoints.

    The pace allows for the path's slopes and not for its bends, so the caller must still fit the duration.
    """
    # In x = 2 s − 1, the polynomial is the chord plus (1 − x²) times a Chebyshev series, so it keeps both ends.
    x, change = np.linspace(-1, 1, len(path)), path[-1] - path[0]
    basis = np.zeros((degree + 1, degree - 1))
    for k in range(degree - 1):
        basis[: k + 3, k] = chebyshev.chebmul([0.5, 0.0, -0.5], np.eye(k + 1)[k])
    off_chord = path - path[0] - (x[:, None] + 1) / 2 * change
    series = basis @ np.linalg.lstsq(chebyshev.chebvander(x, degree) @ basis, off_chord)[0]
    series[:2] += change / 2
    slopes = abs(np.diff(path, axis=0)).max(0) * (len(path) - 1)
    pace = stopping_at_each(np.array([[0.0], [1.0]]), 1 / (slopes / limits).max(1, keepdims=True))
    counts = np.ceil(2 * len(path) * np.diff(pace.at(pace.breaks)[:, 0]) + 1e-9).astype(int)
    spans = zip(pace.breaks, pace.breaks[1:], counts, strict=False)
    breaks = np.concatenate([*(np.linspace(*own, endpoint=False) for own in spans), pace.breaks[-1:]])
    s, speed, acceleration = (pace.at(np.pad(breaks, 1, "edge"), order) for order in range(3))
    q, slope, bend = (chebyshev.chebval(2 * s[:, 0] - 1, chebyshev.chebder(series, k, scl=2)).T for k in range(3))
    points = _control_points(breaks, q, slope * speed, slope * acceleration + bend * speed**2)
    points[:3], points[-3:] = 0.0, change
    return _spline(breaks, points, path[0])


def continuing(path: np.ndarray, rates: np.ndarray, pace: np.ndarray, duration: float) -> Curve:
    """From a moving start to rest, along a path of evenly spaced waypoints.

    `rates` is the joints' velocity and acceleration at the start, and `pace` is those of the share of the way.
    """
    from scipy.interpolate import BPoly

    series = chebyshev.chebfit(np.linspace(-1, 1, len(path)), path - path[0], min(len(path) - 1, _LINE_DEGREE))
    breaks = np.linspace(0, duration, _CONTINUING_PIECES + 1)
    times, progress = np.pad(breaks, 1, "edge"), BPoly.from_derivatives([0, duration], [[0, *pace], [1, 0, 0]])
    s, speed, acceleration = (progress(times, order)[:, None] for order in range(3))
    q, slope, bend = (chebyshev.chebval(2 * s[:, 0] - 1, chebyshev.chebder(series, k, scl=2)).T for k in range(3))
    along = np.array([q, slope * speed, slope * acceleration + bend * speed**2])
    # What the start has besides, such as a swing of the elbow, fades out.
    first, last = np.r_[0 * q[:1], rates] - along[:, 0], np.zeros_like(along[:, 0])
    last[0] = path[-1] - path[0] - q[-1]
    rest = BPoly.from_derivatives([0, duration], [first, last])
    points, step = _control_points(breaks, *(along[k] + rest(times, k) for k in range(3))), breaks[1]
    points[2], points[-3:] = rates[0] * step + rates[1] * step**2 / 3, points[-1]  # These make both ends exact.
    return _spline(breaks, points, path[0])


def _control_points(breaks: np.ndarray, q: np.ndarray, qd: np.ndarray, qdd: np.ndarray) -> np.ndarray:
    """From a motion's states at the breaks, with both ends twice.

    A control point is the motion's blossom at three knots, which its derivatives at the middle one decide.
    """
    knots = np.pad(breaks, 3, "edge")
    before, after = ((own - knots[2:-2])[:, None] for own in (knots[1:-3], knots[3:-1]))
    return q + qd * (before + after) / 3 + qdd * before * after / 6


def _spline(breaks: np.ndarray, points: np.ndarray, origin: np.ndarray) -> Curve:
    from scipy.interpolate import BSpline

    spline = BSpline(np.pad(breaks, 3, "edge"), points, 3)
    coefficients = np.stack([spline(breaks[:-1], k) / [1, 1, 2, 6][k] for k in (3, 2, 1, 0)])
    coefficients[3] += origin
    return Curve(coefficients, breaks)


def straight(path: np.ndarray) -> Curve:
    """A second for each motion."""
    return Curve(
        np.stack([0 * path[1:], 0 * path[1:], np.diff(path, axis=0), path[:-1]]), np.arange(len(path), dtype=float)
    )


def braking(q: np.ndarray, velocity: np.ndarray, acceleration: np.ndarray, limits: np.ndarray) -> Curve:
    """Each joint stops as soon as it can."""
    _, most, jerk = limits
    way = np.where(velocity + acceleration * abs(acceleration) / (2 * jerk) > 0, 1.0, -1.0)
    v, a = way * velocity, way * acceleration
    peak = np.minimum(most, np.sqrt((jerk * v + a * a / 2).clip(0)))
    level = (v + (a * a / 2 - peak * peak) / jerk) / peak.clip(1e-30)
    switches = np.cumsum(np.clip([(a + peak) / jerk, np.where(peak < most, 0, level), peak / jerk], 0, None), axis=0)
    times = np.unique(np.r_[0, switches.ravel()])
    phases = [(switches < (early + late) / 2).sum(0) for early, late in itertools.pairwise(times)]
    jerks = [way * jerk * np.array([-1, 0, 1, 0])[own] for own in phases]
    return _integrated((q, velocity, acceleration), np.diff(times).tolist(), jerks)


def braking_together(q: np.ndarray, rates: np.ndarray, limits: np.ndarray) -> Curve:
    """The joint that takes longest stops as soon as it can, and the others stop with it, so the way bends little."""
    alone = [braking(q[[k]], rates[0, [k]], rates[1, [k]], limits[:, [k]]) for k in range(len(q))]
    k = int(np.argmax([own.duration for own in alone]))
    lengths = np.repeat(np.diff(alone[k].breaks) / 2, 2)
    own = 6 * np.repeat(alone[k].coefficients[0], 2, axis=0)
    jerks, left = own * rates[0] / (rates[0, k] or np.inf), np.r_[np.cumsum(lengths[::-1])[::-1], 0.0]
    jerks[:, k] = own[:, 0]
    effects = -np.diff([left**2 / 2, left])  # of each piece's jerk on the final velocity and acceleration
    misses = np.array([rates[0] + left[0] * rates[1], rates[1]]) + effects @ jerks
    jerks -= np.linalg.lstsq(effects / np.sqrt(lengths), misses)[0] / np.sqrt(lengths)[:, None]
    return _integrated((q, *rates), lengths.tolist(), list(jerks))
