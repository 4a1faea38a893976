"""Oracles for trajectories: finite differences, and Ruckig."""

import itertools

import numpy as np


def shares_of_limits(move, *limits):
    """The greatest velocity, acceleration and jerk, each over its limit, by differences of the positions alone."""
    return [(abs(np.diff(move.q, k, axis=0)) / move.t[1] ** k / limit).max() for k, limit in enumerate(limits, 1)]


def ruckig_seconds(path, velocity, acceleration, jerk):
    """Stopping at each waypoint."""
    import ruckig

    size, total = len(path[0]), 0.0
    query, found = ruckig.InputParameter(size), ruckig.Trajectory(size)
    limits = (np.broadcast_to(own, size).tolist() for own in (velocity, acceleration, jerk))
    query.max_velocity, query.max_acceleration, query.max_jerk = limits
    for here, there in itertools.pairwise(path):
        query.current_position, query.target_position = list(here), list(there)
        assert ruckig.Ruckig(size).calculate(query, found) == ruckig.Result.Working
        total += found.duration
    return total


def as_path(move):
    import abreast as ab

    return ab.Plan(True, move.q, "", move.joint_names)
