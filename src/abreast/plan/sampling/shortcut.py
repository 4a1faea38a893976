"""The kernel that shortens and smooths a path. Every new motion gets the same check as in the search.

Passes of three kinds go along the path in turn. All of their trials meet in one loop, since each motion check is a
copy of the whole collision code.
"""

import functools
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.sampling.buffers import BUDGET, MAX_WAYPOINTS, PATH_LENGTH, SOLVED, STATUS, SearchBuffers

# The kinds of pass.
_SKIP = 0  # leaves waypoints out
_STRAIGHTEN = 1  # takes one joint's detour out of a corner
_CUT_CORNER = 2  # replaces a corner with two waypoints on its sides
PASSES = 7
_LEAST_GAIN = 0.01  # that is worth a check, as a share of the path's length

Configuration = list[Scalar]


class _Shortcut(NamedTuple):
    """The motions a → b → c, of which the first `motions` are to be checked. With none, nothing is left to try."""

    a: Configuration
    b: Configuration
    c: Configuration
    motions: Integer


def _distance(a: Configuration, b: Configuration) -> Scalar:
    change = [y - x for x, y in zip(a, b, strict=True)]
    return K.sqrt(dot(change, change))


def _interpolate(a: Configuration, b: Configuration, share: Scalar) -> Configuration:
    return [x + share * (y - x) for x, y in zip(a, b, strict=True)]


def _select(condition: Condition, a: Configuration, b: Configuration) -> Configuration:
    return [K.where(condition, x, y) for x, y in zip(a, b, strict=True)]


class PathSimplifier:
    """Traces one group's work on one slot. Each pass copies the path to scratch space, and writes a new one over it."""

    def __init__(
        self, joints: JointSet, tables: CollisionTables, buffers: SearchBuffers, resolution: Scalar | None
    ) -> None:
        self._buffers = buffers
        self._slot = K.group()
        self._validator = MotionValidator(joints, tables, resolution, K.Var(0, uniform=True))
        self._old_path = [K.Scratch(MAX_WAYPOINTS, uniform=True) for _ in range(joints.size)]
        solved = buffers.control[self._slot, STATUS] == SOLVED
        self._new_count = K.Var(K.where(solved, buffers.control[self._slot, PATH_LENGTH], 0), uniform=True)
        self._last_written = K.Var[Configuration]([0.0] * joints.size, uniform=True)

    def run(self, passes: Integer) -> None:
        for pass_number in K.while_any(lambda: self._new_count.value > 2, limit=passes):
            count = self._new_count.value
            length = K.Var(0.0, uniform=True)
            for k in K.loop(count):
                for axis, column in enumerate(self._old_path):
                    column[k] = self._buffers.path[self._slot, k, axis]
                length.value += _distance(self._waypoint(K.maximum(k - 1, 0)), self._waypoint(k))
            index = K.Var(1, uniform=True)
            self._new_count.value = 0
            self._write(self._waypoint(0))
            for _ in K.while_any(lambda: index.value < count - 1):
                index.value = self._improve(pass_number, index.value, count, _LEAST_GAIN * length.value) + 1
            with K.when(index.value < count):
                self._write(self._waypoint(count - 1))
            self._buffers.control[self._slot, PATH_LENGTH] = self._new_count.value

    def _waypoint(self, k: Integer) -> Configuration:
        return [column[k] for column in self._old_path]

    def _write(self, q: Configuration) -> None:
        """Appends a waypoint to the new path."""
        for axis, x in enumerate(q):
            self._buffers.path[self._slot, self._new_count.value, axis] = x
        self._new_count.value += 1
        self._last_written.value = q

    def _improve(self, pass_number: Integer, index: Integer, count: Integer, least_gain: Scalar) -> Integer:
        """Writes the old waypoint at `index`, or something better, and returns the last old waypoint dealt with."""
        kind = pass_number % 3
        before = self._last_written.value
        after = self._waypoint(index + 1)
        corner = K.Var(self._waypoint(index), uniform=True)
        reached = K.Var(index, uniform=True)
        # In the first pass, any waypoint may be in view. Later, only near ones can have come into view.
        furthest = K.where(pass_number == 0, count - 1, K.minimum(index + 2, count - 1))
        to_corner = _distance(before, corner.value)
        from_corner = _distance(corner.value, after)
        on_chord = _interpolate(before, after, to_corner / (to_corner + from_corner + 1e-30))
        untried_detours = K.Var[list[Scalar]](
            [K.absolute(x - y) for x, y in zip(corner.value, on_chord, strict=True)], uniform=True
        )
        shortcut = K.Var(_Shortcut(before, before, before, 0), uniform=True)
        trying = K.Var(True, uniform=True)
        for attempt in K.while_any(lambda: trying.value):
            via_corner = _distance(before, corner.value) + _distance(corner.value, after)
            with K.when(kind == _SKIP):
                ahead = self._waypoint(K.maximum(furthest - attempt, 0))
                shortcut.value = _Shortcut(before, ahead, ahead, furthest - attempt > index)
            with K.when(kind == _STRAIGHTEN):
                greatest = functools.reduce(K.maximum, untried_detours.value)
                moved = [
                    K.where(detour == greatest, straight, x)
                    for detour, x, straight in zip(untried_detours.value, corner.value, on_chord, strict=True)
                ]
                untried_detours.value = [K.where(detour == greatest, 0.0, detour) for detour in untried_detours.value]
                gain = via_corner - _distance(before, moved) - _distance(moved, after)
                shortcut.value = _Shortcut(before, moved, after, K.where((greatest > 0) & (gain > least_gain), 2, 0))
            with K.when(kind == _CUT_CORNER):
                share = 0.5 / (1 << attempt)
                a = _interpolate(corner.value, before, share)
                b = _interpolate(corner.value, after, share)
                has_room = self._new_count.value + count - index < MAX_WAYPOINTS - 1
                gain = share * (via_corner - _distance(before, after))
                shortcut.value = _Shortcut(a, b, b, has_room & (gain > least_gain))
            trial = shortcut.value
            wanted = (trial.motions > 0) & (self._validator.work.value < self._buffers.control[self._slot, BUDGET])
            free = self._is_free(trial, wanted)
            with K.when(free):
                with K.when(kind == _CUT_CORNER):
                    self._write(trial.a)
                last_skipped = K.where(kind == _SKIP, furthest - attempt, index)
                corner.value = trial.b
                reached.value = last_skipped
            trying.value = wanted & (~free | (kind == _STRAIGHTEN))
        self._write(corner.value)
        return reached.value

    def _is_free(self, trial: _Shortcut, wanted: Condition) -> Condition:
        """Checks all of a shortcut's motions coarsely, and then all of them in full."""
        free = K.Var(wanted, uniform=True)
        for check in (functools.partial(self._validator.looks_free, wary=True), self._validator.is_free):
            for k in K.while_any(lambda: free.value, limit=trial.motions):
                free.value = check(_select(k == 0, trial.a, trial.b), _select(k == 0, trial.b, trial.c))
        return free.value
