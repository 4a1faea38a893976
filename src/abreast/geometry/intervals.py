"""Intervals of the parameter t of a line, origin + t·direction, within which it is inside a slab or a ball."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar


class LineInterval(NamedTuple):
    """The values of t at which a line enters and leaves a convex set. If enters > leaves, the line misses the set."""

    enters: Scalar
    leaves: Scalar


def slab_interval(origin: Scalar, rate: Scalar, half: Scalar) -> LineInterval:
    """Returns the interval in which |origin + t·rate| ≤ half."""
    inverse = 1.0 / K.copysign(K.absolute(rate) + 1e-20, rate)
    first = (-half - origin) * inverse
    second = (half - origin) * inverse
    return LineInterval(K.where(first < second, first, second), K.where(first < second, second, first))


def ball_interval(origin: Vec3, direction: Vec3, radius: Scalar) -> LineInterval:
    """Returns the interval in which |origin + t·direction| ≤ radius."""
    speed_squared = direction.dot(direction) + 1e-30
    middle = -origin.dot(direction) / speed_squared
    nearest = origin + direction * middle
    half_chord_squared = radius * radius - nearest.dot(nearest)
    half = K.where(half_chord_squared >= 0, K.sqrt(K.absolute(half_chord_squared) / speed_squared), -math.inf)
    return LineInterval(middle - half, middle + half)


def intersection(intervals: Iterable[tuple[Scalar, Scalar]]) -> LineInterval:
    """Returns the part that all the intervals have in common."""
    lows, highs = zip(*intervals, strict=True)
    return LineInterval(functools.reduce(K.clip, lows), functools.reduce(lambda a, b: K.clip(a, high=b), highs))
