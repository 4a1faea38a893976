"""The cubic B-splines that trajectories are made of, over a time from 0 to 1."""

import functools
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.plan.trajopt.curves import Curve

MAX_SPANS, SAMPLES_PER_SPAN = 64, 2
FIXED = 3  # control points at each end, which its position, velocity and acceleration decide
_SETTLED = 0.4  # the time by which a moving start no longer bears on the control points


class Basis(NamedTuple):
    """A spline's tables, for kernels."""

    spans: Any  # (samples,): the first of the four control points that bear on each
    samples: Any  # (samples, 2): its time, and the share of the whole that it stands for
    weights: Any  # (samples, 3, 4): of those points in the position and its first two derivatives
    differences: Any  # (points, 3, 4): of a point and the next three, in a control point of each derivative
    shares: Any  # (points, 3): of the whole time, for those
    drifts: Any  # (points, 2): how each moves with the start's velocity and acceleration


class Spline:
    """Spans double in length from each end, `halvings` times. Most of the jerk is there."""

    def __init__(self, spans: int, halvings: int, device: K.Device) -> None:
        from scipy.interpolate import BSpline

        lengths = 0.5 ** (halvings - np.minimum(np.arange(spans), np.arange(spans)[::-1])).clip(0)
        self.breaks, self.points = np.r_[0, np.cumsum(lengths)] / lengths.sum(), spans + 3
        knots = np.r_[0, 0, 0, self.breaks, 1, 1, 1]
        each = BSpline(knots, np.eye(self.points), 3)
        self._pieces = np.stack([each(self.breaks[:-1], k) / [1, 1, 2, 6][k] for k in (3, 2, 1, 0)])
        a, b, c = knots[1:-3], knots[2:-2], knots[3:-1]
        self.abscissae = (a + b + c) / 3  # the time at which each control point bears most
        late = ((self.abscissae - self.abscissae[2]) / (_SETTLED - self.abscissae[2])).clip(0, 1)
        fading = 1 - late**3 * (10 - 15 * late + 6 * late**2)
        self.drifts = np.c_[self.abscissae, (a * b + b * c + c * a) / 6] * fading[:, None]
        owners = np.repeat(np.arange(spans), SAMPLES_PER_SPAN)[1:]
        edges = np.interp(np.arange(len(owners) + 2) / SAMPLES_PER_SPAN, np.arange(spans + 1), self.breaks)
        self.times, window = edges[1:-1], np.arange(4)
        weights = [np.take_along_axis(each(self.times, k), owners[:, None] + window, 1) for k in range(3)]
        differences, shares, operator = (
            np.zeros((self.points, 3, 4)),
            np.zeros((self.points, 3)),
            np.eye(self.points, self.points + 3),
        )
        for k in range(3):
            widths = knots[4 : self.points + 3 - k] - knots[k + 1 : self.points]
            operator = np.diff(operator, axis=0) * ((3 - k) / widths)[:, None]
            differences[: len(widths), k] = np.take_along_axis(operator, np.arange(len(widths))[:, None] + window, 1)
            shares[2 - k : len(widths), k] = widths[2 - k :] / (3 - k)  # The start decides the first ones.
        tables = np.c_[self.times, (edges[2:] - edges[:-2]) / 2], np.stack(weights, 1), differences, shares, self.drifts
        self.basis = Basis(
            device.asarray(owners.astype(np.int32)), *(device.asarray(own.astype(np.float32)) for own in tables)
        )

    def begin(self, points: np.ndarray, duration: Any, velocity: np.ndarray, acceleration: np.ndarray) -> None:
        """Set the second and third of (..., points, joints) from the first and its derivatives."""
        scale, (first, second) = np.reshape(duration, (*np.shape(duration), 1, 1)), self.drifts[1:FIXED].T[..., None]
        points[..., 1:FIXED, :] = points[..., :1, :] + scale * (first * velocity + scale * second * acceleration)

    def curve(self, points: np.ndarray, duration: float) -> Curve:
        coefficients = self._pieces @ (points - points[0]) / duration ** np.arange(3, -1, -1)[:, None, None]
        coefficients[3] += points[0]
        return Curve(coefficients, self.breaks * duration)


@functools.lru_cache(64)
def _cached(spans: int, halvings: int, device: str) -> Spline:
    return Spline(spans, halvings, K.get_device(device))


def spline_for(spans: int, ramp_share: float, device: K.Device) -> Spline:
    """With a first span about as long as the ramp to full acceleration."""
    halvings = int(np.clip(np.round(-np.log2(ramp_share * spans + 1e-9)), 0, 3))
    return _cached(min(spans + halvings, MAX_SPANS), halvings, device.name)
