"""The optimiser's first guesses: each route as a spline, run at a trapezoidal speed with its corners ignored."""

import itertools
import statistics
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.plan.limits import JointBounds
from abreast.plan.trajopt.bspline import FIXED_POINTS, Spline, spline_for
from abreast.plan.trajopt.cost_terms import LINE_COLUMNS
from abreast.plan.trajopt.routes import InitialState, Route

_SPANS = 17
_SPANS_PER_LINE = 4
_SPANS_PER_ATTEMPT = 6
_MOST_TIME_ON_LINES = 0.9  # as a share of the duration
_GRID = np.linspace(0, 1, 65)
_FROM_NEARER_END = np.minimum(_GRID, 1 - _GRID)


class SplineSeeds(NamedTuple):
    """A spline for each route, all with the same knots."""

    spline: Spline
    points: np.ndarray  # (routes, control points, joints)
    durations: np.ndarray  # (routes,)
    lines: np.ndarray  # (routes, 2, LINE_COLUMNS): the retreat and the approach, as `ConstraintData` has them


def spline_seeds(
    initial: InitialState, routes: list[Route], bounds: JointBounds, attempt: int, device: K.Device
) -> SplineSeeds:
    """Returns a timed spline along each route. The braking of a moving start is added to the start of each."""
    max_velocity, max_acceleration, max_jerk = bounds.rates
    to_full_speed = statistics.median((max_velocity / max_acceleration).tolist())
    to_full_acceleration = statistics.median((max_acceleration / max_jerk).tolist())
    # The paths are joined end to end, so that NumPy handles them all at once.
    paths = [route.path for route in routes]
    waypoints = np.concatenate(paths)
    starts = np.array([0, *itertools.accumulate(map(len, paths))])
    firsts = starts[:-1]
    lasts = starts[1:] - 1
    # Distance along a path is measured in the seconds that it takes at full speed.
    distances = np.zeros(len(waypoints))
    distances[1:] = ((abs(waypoints[1:] - waypoints[:-1]) / max_velocity).max(1) + 1e-9).cumsum()
    lengths = distances[lasts] - distances[firsts]
    rise_times = np.minimum(to_full_speed, np.sqrt(lengths * to_full_speed))
    trapezoid_times = lengths * to_full_speed / rise_times + rise_times
    durations = trapezoid_times + 2 * to_full_acceleration + (initial.braking.duration if initial.braking else 0.0)

    line_count = sum(not line.is_empty for line in routes[0].lines)
    spans = _SPANS + _SPANS_PER_LINE * line_count + _SPANS_PER_ATTEMPT * min(attempt, 4)
    spline = spline_for(spans, max(to_full_acceleration, to_full_speed / 4) / durations.min(), device)

    # Times here are shares of the duration. Integrating each trapezoid over a grid of them gives its progress.
    speeds = np.minimum(_FROM_NEARER_END / (rise_times / trapezoid_times)[:, None], 1)
    progress = speeds.cumsum(1)
    covered = distances[firsts, None] + progress * (lengths / progress[:, -1])[:, None]
    point_distances = _at_indices(covered.T, spline.point_times * (len(_GRID) - 1)).T
    points = _at_indices(waypoints, np.interp(point_distances, distances, np.arange(len(waypoints))))
    points[:, :FIXED_POINTS] = initial.q
    if initial.braking:
        stopping = initial.braking.at(spline.abscissae[FIXED_POINTS:] * durations[:, None])
        points[:, FIXED_POINTS:] += stopping - waypoints[firsts, None]
        spline.set_initial_rates(points, durations, initial.velocity, initial.acceleration)
    points[:, -FIXED_POINTS:] = waypoints[lasts, None]

    lines = np.zeros((len(routes), 2, LINE_COLUMNS))
    for k, route in enumerate(routes):
        if not (route.retreat.is_empty and route.approach.is_empty):
            inner_ends = distances[[firsts[k] + len(route.retreat.path) - 1, lasts[k] + 1 - len(route.approach.path)]]
            times_on_lines = abs(np.interp(inner_ends, covered[k], _GRID) - [0, 1])
            _write_lines(lines[k], route, times_on_lines + to_full_acceleration / durations[k], spline)
    return SplineSeeds(spline, points, durations, lines)


def _at_indices(rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Interpolates linearly between the rows of a matrix, at indices that have fractions."""
    before = np.minimum(indices.astype(int), len(rows) - 2)
    return rows[before] + (indices - before)[..., None] * (rows[before + 1] - rows[before])


def _write_lines(rows: np.ndarray, route: Route, times: np.ndarray, spline: Spline) -> None:
    """Fills in a route's two rows of lines, with the time on each rounded up to one of the spline's samples."""
    times = times * [not line.is_empty for line in route.lines]
    times *= _MOST_TIME_ON_LINES / max(times.sum(), _MOST_TIME_ON_LINES)
    for row, line, time in zip(rows, route.lines, times, strict=True):
        if not line.is_empty:
            sample_time = spline.times[np.searchsorted(spline.times, time).clip(3)]
            row[:] = *line.pose.position, *line.pose.wxyz, *line.offset, sample_time + 1e-4
