"""How a block of rows turns its residuals into forces, and the convex cost whose gradient that is.

A row with Jacobian J and reference acceleration r has the residual x = J·qacc − r. Costs here leave out the weight.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar


class Block(NamedTuple):
    """Rows that share a weight. It is zero in the lanes where they do not exist."""

    weight: Scalar
    bound: Any  # for dry friction, that of the residual; for a cone, its slope; else None
    references: list[Scalar]
    jacobian: Any  # in the form that its set understands


class Friction(NamedTuple):
    """Directions in a block's forces, whose amounts lie within a ball."""

    directions: list[list[float]]
    bound: Scalar


class Law(ABC):
    @abstractmethod
    def forces(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]: ...

    @abstractmethod
    def curvatures(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]:
        """The cost's second derivatives, with the weight."""

    @abstractmethod
    def cost_between(self, block: Block, x0: Sequence[Scalar], x1: Sequence[Scalar]) -> Scalar:
        """The cost at `x1` minus that at `x0`."""

    @abstractmethod
    def along(self, block: Block, start: Sequence[Scalar], rates: Sequence[Scalar], step: Scalar) -> list[Scalar]:
        """The slope and the curvature after `step`, and a surprise that is zero if the cost was one parabola."""

    def frictions(self, block: Block, forces: Sequence[Scalar]) -> list[Friction]:
        return []


class Holding(Law):
    """The force is −weight × x, clamped as a subclass says."""

    def clamped(self, block: Block, x: Scalar) -> Scalar:
        return x

    def is_quadratic(self, block: Block, x: Scalar) -> K.Condition:
        return True

    def forces(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]:
        return [-(block.weight * self.clamped(block, own)) for own in x]

    def curvatures(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]:
        return [K.where(self.is_quadratic(block, own), block.weight, 0.0) for own in x]

    def cost_between(self, block: Block, x0: Sequence[Scalar], x1: Sequence[Scalar]) -> Scalar:
        """Row by row, since the costs themselves would cancel in float32."""
        change: Scalar = 0.0
        for a, b in zip(x0, x1, strict=True):
            y0, y1 = self.clamped(block, a), self.clamped(block, b)
            change += (y1 - y0) * (0.5 * (y1 + y0))
            if block.bound is not None:
                change += y1 * (b - y1) - y0 * (a - y0)
        return change

    def along(self, block: Block, start: Sequence[Scalar], rates: Sequence[Scalar], step: Scalar) -> list[Scalar]:
        slope: Scalar = 0.0
        curvature: Scalar = 0.0
        surprise: Scalar = 0.0
        for first, rate in zip(start, rates, strict=True):
            x = first + step * rate
            slope += self.clamped(block, x) * rate
            curvature = K.where(self.is_quadratic(block, x), curvature + rate * rate, curvature)
            expected = K.where(self.is_quadratic(block, first), x, self.clamped(block, first))
            surprise += abs(self.clamped(block, x) - expected)
        return [slope, curvature, surprise]


class Pushing(Holding):
    """Limits, and the edges of a friction pyramid."""

    def clamped(self, block: Block, x: Scalar) -> Scalar:
        return K.clip(x, high=0.0)

    def is_quadratic(self, block: Block, x: Scalar) -> K.Condition:
        return x < 0.0

    def frictions(self, block: Block, forces: Sequence[Scalar]) -> list[Friction]:
        edges = range(len(forces))
        return [
            Friction([[0.5 * (j == k) - 0.5 * (j == k + 1) for j in edges]], forces[k] + forces[k + 1])
            for k in edges[:-1:2]
        ]


class Bounded(Holding):
    """Dry friction."""

    def clamped(self, block: Block, x: Scalar) -> Scalar:
        return K.clip(x, -block.bound, block.bound)

    def is_quadratic(self, block: Block, x: Scalar) -> K.Condition:
        return abs(x) < block.bound

    def frictions(self, block: Block, forces: Sequence[Scalar]) -> list[Friction]:
        return [Friction([[1.0]], block.weight * block.bound)]


class _Place(NamedTuple):
    sticks: K.Condition
    slides: K.Condition
    inverse_length: Scalar  # of the tangential part
    excess: Scalar  # x₀ − μ × that length, where it slides; else zero
    share: Scalar  # 1 / (1 + μ²)


class Cone(Law):
    """An elliptic cone, in coordinates that make it round: half the squared distance from x₀ ≥ μ |x₁…|."""

    def _place(self, block: Block, x: Sequence[Scalar]) -> _Place:
        mu, length = block.bound, K.sqrt(dot(x[1:], x[1:], 1e-30))
        excess, sticks = x[0] - mu * length, mu * x[0] + length <= 0.0
        slides = (excess < 0.0) & K.logical_not(sticks)
        return _Place(sticks, slides, 1.0 / length, K.where(slides, excess, 0.0), 1.0 / (1.0 + mu * mu))

    def _gradient(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]:
        place = self._place(block, x)
        normal = place.excess * place.share
        scale = K.where(place.sticks, 1.0, -(normal * block.bound * place.inverse_length))
        return [K.where(place.sticks, x[0], normal), *(scale * own for own in x[1:])]

    def forces(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]:
        return [-(block.weight * own) for own in self._gradient(block, x)]

    def curvatures(self, block: Block, x: Sequence[Scalar]) -> list[Scalar]:
        """p, q, r, c and a unit vector u, of the matrix [[p, q uᵀ], [q u, c I + r u uᵀ]]."""
        mu, place = block.bound, self._place(block, x)
        sliding, stuck = (
            K.where(place.slides, block.weight * place.share, 0.0),
            K.where(place.sticks, block.weight, 0.0),
        )
        across = -(sliding * mu * place.excess * place.inverse_length)
        unit = [own * place.inverse_length for own in x[1:]]
        return [sliding + stuck, -(sliding * mu), sliding * mu * mu - across, across + stuck, *unit]

    def cost_between(self, block: Block, x0: Sequence[Scalar], x1: Sequence[Scalar]) -> Scalar:
        pairs = zip(self._gradient(block, x0), self._gradient(block, x1), strict=True)
        return sum((b - a) * (0.5 * (b + a)) for a, b in pairs)

    def along(self, block: Block, start: Sequence[Scalar], rates: Sequence[Scalar], step: Scalar) -> list[Scalar]:
        x = [first + step * rate for first, rate in zip(start, rates, strict=True)]
        mu, place, before = block.bound, self._place(block, x), self._place(block, start)
        along, square = dot(x[1:], rates[1:]), dot(rates[1:], rates[1:])
        lengthening = along * place.inverse_length
        rate = rates[0] - mu * lengthening
        bend = place.excess * mu * place.inverse_length * K.clip(square - lengthening * lengthening, 0.0)
        slope = K.where(place.sticks, along + x[0] * rates[0], place.share * place.excess * rate)
        sliding = K.where(place.slides, place.share * (rate * rate - bend), 0.0)
        curvature = K.where(place.sticks, square + rates[0] * rates[0], sliding)
        return [slope, curvature, K.where(place.slides | before.slides | (place.sticks ^ before.sticks), 1.0, 0.0)]

    def frictions(self, block: Block, forces: Sequence[Scalar]) -> list[Friction]:
        rows = range(len(forces))
        return [Friction([[float(j == k) for j in rows] for k in rows[1:]], forces[0] * block.bound)]
