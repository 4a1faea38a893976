"""Shortening and smoothing a path, traced. Every new motion gets the same check as in the search.

Rounds of three kinds go along the path in turn. All their trials meet in one loop, since each check is a copy of the
whole collision code.
"""

import functools
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.sampling.buffers import BUDGET, LENGTH, MAX_WAYPOINTS, SOLVED, STATUS, Space

_SKIP, _STRAIGHTEN, _CUT = range(3)  # leave waypoints out; take one joint's detour out of a corner; cut a corner off
_ROUNDS = 7
_WORTH_TRYING = 0.01  # the least gain, as a share of the path's length

Configuration = list[Scalar]


class _Trial(NamedTuple):
    """The motions a → b → c, of which the first `motions` are to be checked. With none, nothing is left to try."""

    a: Configuration
    b: Configuration
    c: Configuration
    motions: Scalar


def _distance(a: Configuration, b: Configuration) -> Scalar:
    change = [y - x for x, y in zip(a, b, strict=True)]
    return K.sqrt(dot(change, change))


def _between(a: Configuration, b: Configuration, share: Scalar) -> Configuration:
    return [x + share * (y - x) for x, y in zip(a, b, strict=True)]


def _chosen(condition: Scalar, a: Configuration, b: Configuration) -> Configuration:
    return [K.where(condition, x, y) for x, y in zip(a, b, strict=True)]


class Simplifier:
    """A round reads the old path from scratch space, and writes the new one in its place in the slot."""

    def __init__(self, joints: JointSet, tables: CollisionTables, space: Space, resolution: Scalar) -> None:
        self._space, self._slot, self._axes = space, K.group(), range(joints.size)
        self._edges = MotionValidator(joints, tables, resolution, K.Var(0, uniform=True))
        self._old = [K.Scratch(MAX_WAYPOINTS, uniform=True) for _ in self._axes]
        solved = space.control[self._slot, STATUS] == SOLVED
        self._count = K.Var(K.where(solved, space.control[self._slot, LENGTH], 0), uniform=True)
        self._last = K.Var([0.0] * joints.size, uniform=True)

    def run(self) -> None:
        for number in K.while_any(lambda: self._count.value > 2, limit=_ROUNDS):
            size, length = self._count.value, K.Var(0.0, uniform=True)
            for k in K.loop(size):
                for axis in self._axes:
                    self._old[axis][k] = self._space.path[self._slot, k, axis]
                length.value += _distance(self._waypoint(K.maximum(k - 1, 0)), self._waypoint(k))
            self._count.value, place = 0, K.Var(1, uniform=True)
            self._keep(self._waypoint(0))
            for _ in K.while_any(lambda: place.value < size - 1):
                place.value = self._improve(number, place.value, size, _WORTH_TRYING * length.value) + 1
            with K.when(place.value < size):
                self._keep(self._waypoint(size - 1))
            self._space.control[self._slot, LENGTH] = self._count.value

    def _waypoint(self, k: Scalar) -> Configuration:
        return [column[k] for column in self._old]

    def _keep(self, q: Configuration) -> None:
        for axis, x in enumerate(q):
            self._space.path[self._slot, self._count.value, axis] = x
        self._count.value, self._last.value = self._count.value + 1, q

    def _improve(self, number: Scalar, place: Scalar, size: Scalar, worth: Scalar) -> Scalar:
        """Keep the waypoint at `place`, or something better. Returns the place of the last one that is dealt with."""
        kind, before, after = number % 3, self._last.value, self._waypoint(place + 1)
        corner, reached = K.Var(self._waypoint(place), uniform=True), K.Var(place, uniform=True)
        # At first, any waypoint may be in view. Later, only near ones can have come into it.
        furthest = K.where(number == 0, size - 1, K.minimum(place + 2, size - 1))
        to_corner, from_corner = _distance(before, corner.value), _distance(corner.value, after)
        straight = _between(before, after, to_corner / (to_corner + from_corner + 1e-30))
        untried = K.Var([abs(x - y) for x, y in zip(corner.value, straight, strict=True)], uniform=True)
        trial, trying = K.Var(_Trial(before, before, before, 0), uniform=True), K.Var(True, uniform=True)
        for attempt in K.while_any(lambda: trying.value):
            way = _distance(before, corner.value) + _distance(corner.value, after)
            with K.when(kind == _SKIP):
                there = self._waypoint(K.maximum(furthest - attempt, 0))
                trial.value = _Trial(before, there, there, furthest - attempt > place)
            with K.when(kind == _STRAIGHTEN):
                most = functools.reduce(K.maximum, untried.value)
                moved = [
                    K.where(own == most, y, x) for own, x, y in zip(untried.value, corner.value, straight, strict=True)
                ]
                untried.value = [K.where(own == most, 0.0, own) for own in untried.value]
                gain = way - _distance(before, moved) - _distance(moved, after)
                trial.value = _Trial(before, moved, after, K.where((most > 0) & (gain > worth), 2, 0))
            with K.when(kind == _CUT):
                share = 0.5 / (1 << attempt)
                a, b = _between(corner.value, before, share), _between(corner.value, after, share)
                room = self._count.value + size - place < MAX_WAYPOINTS - 1
                trial.value = _Trial(a, b, b, room & (share * (way - _distance(before, after)) > worth))
            tried = trial.value
            possible = (tried.motions > 0) & (self._edges.work.value < self._space.control[self._slot, BUDGET])
            passed = self._passes(tried, possible)
            with K.when(passed):
                with K.when(kind == _CUT):
                    self._keep(tried.a)
                corner.value, reached.value = tried.b, K.where(kind == _SKIP, furthest - attempt, place)
            trying.value = possible & (~passed | (kind == _STRAIGHTEN))
        self._keep(corner.value)
        return reached.value

    def _passes(self, trial: _Trial, possible: Scalar) -> Scalar:
        free = K.Var(possible, uniform=True)
        for check in (self._edges.looks_free, self._edges.is_free):
            for k in K.while_any(lambda: free.value, limit=trial.motions):
                free.value = check(_chosen(k == 0, trial.a, trial.b), _chosen(k == 0, trial.b, trial.c))
        return free.value
