"""This module turns each kind of motion that `ab.Replay` takes into segments that can be sampled at any time."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicHermiteSpline

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.model.model import Model
from abreast.plan.scene import Scene, hold_in
from abreast.plan.tamp.schedule import Schedule
from abreast.plan.trajopt.move import Move

Replayable = Move | Schedule | Sequence[ArrayLike]  # The sequence is a pair of times and rows of qpos.


class ReplaySegment(NamedTuple):
    """This is a part of a motion during which no object is picked up or put down."""

    duration: float  # in seconds
    qpos: np.ndarray  # (points, nq), the motion's given points
    scene: Scene
    qpos_at: Callable[[float], np.ndarray]  # It interpolates, given seconds from the start of the segment.


def split_into_segments(model: Model, motion: Replayable, scene: Scene, hold: Hold) -> list[ReplaySegment]:
    """Return a segment for each step of a schedule, or one segment for any other motion."""
    if isinstance(motion, (Move, Schedule)) and not (motion.solved and motion.duration):
        raise AbreastError(f"There is no motion to play. {motion.reason}")
    if isinstance(motion, Schedule):
        return [_segment_of_move(model, step.move, step.scene, step.hold) for step in motion.steps]
    if isinstance(motion, Move):
        return [_segment_of_move(model, motion, scene, hold)]
    if isinstance(motion, (tuple, list)) and len(motion) == 2:
        times = finite_array("The times", motion[0])
        qpos = finite_array("qpos", motion[1])
        if times.ndim == 1 and len(times) and qpos.shape == (len(times), model.nq) and (np.diff(times) >= 0).all():
            times = times - times[0]
            return [ReplaySegment(times[-1], qpos, scene, functools.partial(_interpolate_rows, model, times, qpos))]
    raise AbreastError(f"Replay takes a Move, a Schedule, or rising times and as many rows of {model.nq} positions.")


def _segment_of_move(model: Model, move: Move, scene: Scene, hold: Hold) -> ReplaySegment:
    """Return a segment that follows the cubic Hermite spline through the move's positions and velocities."""
    joints = JointSet(model, move.joint_names)
    held_values = joints.held_values(hold_in(scene, hold, joints))
    spline = CubicHermiteSpline(move.t, move.q, move.qd)

    def qpos_at(seconds: float) -> np.ndarray:
        return np.array(joints.qpos(spline(seconds).tolist(), held_values), float)

    columns = joints.qpos(list(move.q.T), held_values)  # A held joint's column is a single number.
    return ReplaySegment(
        move.duration, np.stack(np.broadcast_arrays(*map(np.asarray, columns)), axis=1), scene, qpos_at
    )


def _interpolate_rows(model: Model, times: np.ndarray, rows: np.ndarray, seconds: float) -> np.ndarray:
    """Interpolate between rows of qpos: linearly, and by slerp along the shorter arc for quaternions."""
    after = int(np.searchsorted(times, seconds, side="right"))
    before = after - 1
    if after == len(times) or seconds == times[before]:
        return rows[before]
    fraction = (seconds - times[before]) / (times[after] - times[before])
    qpos = rows[before] + fraction * (rows[after] - rows[before])
    for placed in model.tree.joints:
        if placed.joint.nq >= 4:  # The coordinates of a ball or free joint end with a quaternion.
            columns = slice(placed.positions.stop - 4, placed.positions.stop)
            start, end = (Quat(*rows[row, columns].tolist()).normalised() for row in (before, after))
            qpos[columns] = start @ Quat.exp((start.inverse() @ end).log() * fraction)
    return qpos
