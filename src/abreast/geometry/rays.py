"""Where a line passes through a primitive shape. All is in the shape's frame, and sizes are MuJoCo's."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from abreast import kernel as K
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar


class Span(NamedTuple):
    """Of t, for the points start + t·way. It is empty if it leaves before it enters."""

    enters: Scalar
    leaves: Scalar


def slab(start: Scalar, rate: Scalar, half: Scalar) -> Span:
    """Where start + t·rate is within ±half."""
    inverse = 1.0 / K.copysign(abs(rate) + 1e-20, rate)
    first, second = (-half - start) * inverse, (half - start) * inverse
    return Span(K.where(first < second, first, second), K.where(first < second, second, first))


def common(spans: Iterable[tuple[Scalar, Scalar]]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return Span(functools.reduce(K.clip, lows), functools.reduce(lambda a, b: K.clip(a, high=b), highs))


def _ball(start: Vec3, way: Vec3, radius: Scalar) -> Span:
    square = way.dot(way) + 1e-30
    middle = -start.dot(way) / square
    nearest = start + way * middle
    room = radius * radius - nearest.dot(nearest)
    half = K.where(room >= 0, K.sqrt(abs(room) / square), -math.inf)
    return Span(middle - half, middle + half)


def span_of(shape: str, size: Vec3, start: Vec3, way: Vec3) -> Span:
    if shape == "box":
        return common(map(slab, start, way, size))
    if shape == "sphere":
        return _ball(start, way, size.x)
    if shape == "ellipsoid":
        start, way = (Vec3(*(x / half for x, half in zip(own, size, strict=True))) for own in (start, way))
        return _ball(start, way, 1.0)
    tube = common([_ball(start._replace(z=0.0), way._replace(z=0.0), size.x), slab(start.z, way.z, size.y)])
    if shape == "cylinder":
        return tube
    solid = tube.enters <= tube.leaves
    parts = [_ball(start + Z * (sign * size.y), way, size.x) for sign in (1.0, -1.0)]
    lows, highs = zip(
        (K.where(solid, tube.enters, math.inf), K.where(solid, tube.leaves, -math.inf)), *parts, strict=True
    )
    return Span(functools.reduce(K.minimum, lows), functools.reduce(K.maximum, highs))
