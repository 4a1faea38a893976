"""The optimiser's first guesses: each route as a spline, run at a trapezoidal speed with its corners ignored."""

from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.plan.limits import JointBounds
from abreast.plan.trajopt.bspline import FIXED_POINTS, Spline, spline_for
from abreast.plan.trajopt.cost_terms import LINE_COLUMNS
from abreast.plan.trajopt.routes import InitialState, Route

_SPANS = 16
_SPANS_PER_LINE = 4
_SPANS_PER_ATTEMPT = 6
_MOST_TIME_ON_LINES = 0.9  # as a share of the duration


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
    to_full_speed = float(np.median(max_velocity / max_acceleration))
    to_full_acceleration = float(np.median(max_acceleration / max_jerk))
    paths = [route.path for route in routes]
    # Distance along a path is measured in the seconds that it takes at full speed.
    segments = [(abs(path[1:] - path[:-1]) / max_velocity).max(1) + 1e-9 for path in paths]
    distances = [np.concatenate([[0.0], seconds]).cumsum() for seconds in segments]
    lengths = np.array([distance[-1] for distance in distances])
    rise_times = np.minimum(to_full_speed, np.sqrt(lengths * to_full_speed))
    trapezoid_times = lengths * to_full_speed / rise_times + rise_times
    durations = trapezoid_times + 2 * to_full_acceleration + (initial.braking.duration if initial.braking else 0.0)

    line_count = sum(not line.is_empty for line in routes[0].lines)
    spans = _SPANS + _SPANS_PER_LINE * line_count + _SPANS_PER_ATTEMPT * min(attempt, 4)
    spline = spline_for(spans, max(to_full_acceleration, to_full_speed / 4) / durations.min(), device)

    # Times here are shares of the duration. Integrating each trapezoid over a grid of them gives its progress.
    grid = np.linspace(0, 1, 65)
    speeds = np.minimum(np.minimum(grid, 1 - grid) / (rise_times / trapezoid_times)[:, None], 1)
    progress = np.cumsum(speeds, axis=1)
    point_times = ((spline.abscissae - spline.abscissae[2]) / (1 - 2 * spline.abscissae[2])).clip(0, 1)
    points = np.empty((len(routes), spline.points, len(max_velocity)))
    lines = np.zeros((len(routes), 2, LINE_COLUMNS))
    for k, (route, path, distance) in enumerate(zip(routes, paths, distances, strict=True)):
        covered = progress[k] * (distance[-1] / progress[k, -1])
        indices = np.interp(np.interp(point_times, grid, covered), distance, np.arange(len(path)))
        before = np.minimum(indices.astype(int), len(path) - 2)
        points[k] = path[before] + (indices - before)[:, None] * (path[before + 1] - path[before])
        points[k, :FIXED_POINTS] = path[0]
        points[k, -FIXED_POINTS:] = path[-1]
        if initial.braking:
            points[k] += initial.braking.at(spline.abscissae * durations[k]) - path[0]
        inner_ends = distance[len(route.retreat.path) - 1], distance[-len(route.approach.path)]
        times_on_lines = abs(np.interp(inner_ends, covered, grid) - [0, 1]) + to_full_acceleration / durations[k]
        _write_lines(lines[k], route, times_on_lines, spline)
    points[:, 0] = initial.q
    points[:, -FIXED_POINTS:] = [path[-1:] for path in paths]
    spline.set_initial_rates(points, durations, initial.velocity, initial.acceleration)
    return SplineSeeds(spline, points, durations, lines)


def _write_lines(rows: np.ndarray, route: Route, times: np.ndarray, spline: Spline) -> None:
    """Fills in a route's two rows of lines, with the time on each rounded up to one of the spline's samples."""
    times = times * [not line.is_empty for line in route.lines]
    times *= _MOST_TIME_ON_LINES / max(times.sum(), _MOST_TIME_ON_LINES)
    for row, line, time in zip(rows, route.lines, times, strict=True):
        if not line.is_empty:
            sample_time = spline.times[np.searchsorted(spline.times, time).clip(3)]
            row[:] = *line.pose.position, *line.pose.wxyz, *line.offset, sample_time + 1e-4
