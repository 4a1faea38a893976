"""Shortening and smoothing a path, traced. Every new motion gets the same check as in the search."""

import os
from typing import Any

from abreast import kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.joint_set import JointSet
from abreast.plan.edges import Edges
from abreast.plan.space import BUDGET, LENGTH, MAX_WAYPOINTS, SOLVED, STATUS, Space
from abreast.plan.tables import Tables

P = lambda name, default: float(os.environ.get(name, default))


def _distance(a: list[Scalar], b: list[Scalar]) -> Scalar:
    change = [y - x for x, y in zip(a, b, strict=True)]
    return K.sqrt(dot(change, change))


def _between(a: list[Scalar], b: list[Scalar], share: Scalar) -> list[Scalar]:
    return [x + share * (y - x) for x, y in zip(a, b, strict=True)]


def simplify(joints: JointSet, tables: Tables, space: Space, resolution: Scalar | None) -> None:
    """Skip what waypoints can be skipped. Then cut the corners, and skip again, while that gains enough."""
    slot, axes, work = K.group(), range(joints.size), K.Var(0, uniform=True)
    edges = Edges(joints, tables, resolution, work)
    count = K.Var(K.where(space.control[slot, STATUS] == SOLVED, space.control[slot, LENGTH], 0), uniform=True)
    old = [K.Scratch(MAX_WAYPOINTS, uniform=True) for _ in axes]

    def waypoint(k: Scalar) -> list[Scalar]:
        return [column[k] for column in old]

    def keep(q: list[Scalar]) -> None:
        for axis, x in enumerate(q):
            space.path[slot, count.value, axis] = x
        count.value += 1
        last.value = q

    def affordable(gain: Scalar) -> Any:
        return K.when((gain > 0) & (work.value < space.control[slot, BUDGET]))

    last = K.Var([0.0] * len(axes), uniform=True)
    gaining = K.Var(True, uniform=True)
    for number in K.while_any(lambda: (count.value > 2) & gaining.value, limit=2 * int(P("ROUNDS", 4)) + 1):
        size, total = count.value, K.Var(0.0, uniform=True)
        for k in K.loop(size):
            for axis in axes:
                old[axis][k] = space.path[slot, k, axis]
            total.value += _distance(waypoint(K.maximum(k - 1, 0)), waypoint(k))
        count.value = 0
        keep(waypoint(0))
        with K.when(number % 2 == 0):
            here = K.Var(0, uniform=True)
            for _ in K.while_any(lambda: here.value < size - 1):
                # The first time, try the furthest waypoint first. Later, only near ones can have come into view.
                there, free = (
                    K.Var(K.where(number == 0, size, K.minimum(here.value + 3, size)), uniform=True),
                    K.Var(False, uniform=True),
                )
                for _ in K.while_any(lambda: ~free.value):
                    there.value -= 1
                    free.value = there.value == here.value + 1
                    with affordable(K.where(free.value, 0.0, 1.0)):
                        free.value = edges.is_free(waypoint(here.value), waypoint(there.value))
                here.value = there.value
                keep(waypoint(here.value))
        with K.when(number % 2 == 1):
            gaining.value = False
            for k in K.loop(1, size - 1):
                before, corner, after = last.value, waypoint(k), waypoint(k + 1)
                share, free = K.Var(P("SHARE", 0.5), uniform=True), K.Var(False, uniform=True)
                detour = _distance(before, corner) + _distance(corner, after) - _distance(before, after)
                room = count.value + size - k < MAX_WAYPOINTS - 1
                for _ in K.while_any(
                    lambda: ~free.value & room & (share.value * detour > P("GAIN", 0.004) * total.value)
                ):
                    a, b = _between(corner, before, share.value), _between(corner, after, share.value)
                    with affordable(1.0):
                        free.value = edges.is_free(a, b)
                    with K.when(free.value):
                        keep(a)
                        keep(b)
                        gaining.value = True
                    share.value *= 0.5
                with K.when(~free.value):
                    keep(corner)
            keep(waypoint(size - 1))
        space.control[slot, LENGTH] = count.value
