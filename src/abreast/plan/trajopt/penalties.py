"""The terms of a trajectory's cost, traced. Each adds to a linear system, and foretells its value after a step."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.plan.trajopt.banded_ldl import Banded
from abreast.plan.trajopt.bspline import FIXED, MAX_SPANS, Basis

STEPS = (0.0, 0.125, 0.3, 0.6, 1.0, 1.7, 3.0)  # that the line search tries at once
MAX_SQUARINGS = 5
_BEFORE, _AFTER = 1, 2  # spare control points, so that no band or window runs off an array


class Vectors:
    """Makes and reads arrays with a number for each control point and joint."""

    def __init__(self, basis: Basis, joints: int) -> None:
        self.basis, self.joints, self.points = basis, joints, basis.drifts.shape[0]
        self.length = (MAX_SPANS + 3 + _BEFORE + _AFTER + 1) * joints
        self.first, self.end = self.base(FIXED), self.base(self.points - FIXED)

    def new(self) -> K.Scratch:
        return K.Scratch(self.length, fill=0.0)

    def matrix(self) -> Banded:
        return Banded(self.length, 4 * self.joints, self.first, self.end)

    def base(self, point: Scalar) -> Scalar:
        return (point + _BEFORE) * self.joints

    def free(self) -> Iterator[Scalar]:
        return K.loop(self.first, self.end)

    def dot(self, a: Any, b: Any) -> Scalar:
        totals = K.Var([0.0] * self.joints)
        for base in K.loop(self.first, self.end, self.joints):
            totals.value = [total + a[base + j] * b[base + j] for j, total in enumerate(totals.value)]
        return sum(totals.value)

    def window(self, x: K.Scratch, point: Scalar) -> list[list[Scalar]]:
        """By joint: four control points, from that one."""
        base = self.base(point)
        return [[x[base + (k * self.joints + j)] for k in range(4)] for j in range(self.joints)]

    def weights(self, sample: Scalar, order: int) -> list[Scalar]:
        return [self.basis.weights[sample, order, k] for k in range(4)]

    def at(self, x: K.Scratch, sample: Scalar, orders: int) -> list[list[Scalar]]:
        """The spline's value and first derivatives."""
        window = self.window(x, self.basis.spans[sample])
        return [[dot(own, weights) for own in window] for weights in (self.weights(sample, k) for k in range(orders))]


class System(NamedTuple):
    hessian: Banded
    gradient: K.Scratch


class Norm(NamedTuple):
    """The duration is the greatest of some ratios. Its smooth stand-in is their norm, of order 2^squarings."""

    squarings: Scalar
    scale: Scalar = 1.0  # from their sum of powers, to the logarithm of the duration

    @property
    def order(self) -> Scalar:
        return (1 << self.squarings).astype(K.real())

    def power(self, ratio: Scalar) -> Scalar:
        """The floor keeps the powers from being subnormal, which is slow."""
        power = ratio * ratio
        for k in range(1, MAX_SQUARINGS):
            power = K.clip(power, 1e-9, 1e9)
            power = power * K.where(k < self.squarings, power, 1.0)
        return power

    def slopes(self, ratio: Scalar, weight: Scalar) -> tuple[Scalar, Scalar]:
        """The first and second derivatives by one ratio."""
        curvature = self.power(ratio) * (weight * self.scale) / (ratio * ratio + 0.01)
        return curvature * ratio, curvature * (self.order - 1.0)


class Row(NamedTuple):
    """A number at one sample, linearised. Its cost is half the weight, times its squared distance from a range."""

    sample: Scalar
    value: Scalar
    gradient: list[list[Scalar]]  # by the spline's value, and perhaps its derivatives
    weight: Scalar
    low: Scalar = 0.0
    high: Scalar = 0.0

    def excess(self, change: Scalar = 0.0) -> Scalar:
        return (self.value + change) - K.clip(self.value + change, self.low, self.high)


class Rows:
    """Rows of one shape. Those that find no room are left out, which only the optimiser will notice.

    Args:
        ratios: they are ratios to limits, and count in the norm instead.
    """

    def __init__(self, vectors: Vectors, capacity: int, ratios: bool = False) -> None:
        self._vectors, self._ratios = vectors, ratios
        self._rows: K.Records[Row] = K.Records(capacity)

    def append(self, row: Row) -> None:
        with K.when(self._rows.length < self._rows.capacity):
            self._rows.append(row)

    def total(self, norm: Norm) -> Scalar:
        total = K.Var(0.0)
        for row in self._rows:
            total.value += self._cost(row, 0.0, norm)
        return total.value

    def _cost(self, row: Row, change: Scalar, norm: Norm) -> Scalar:
        return row.weight * (norm.power(row.value + change) if self._ratios else 0.5 * row.excess(change) ** 2)

    def add_to(self, system: System, norm: Norm) -> None:
        vectors = self._vectors
        for row in self._rows:
            stiffness = K.where((row.excess() != 0) | (row.low == row.high), row.weight, 0.0)
            slope, curvature = (
                norm.slopes(row.value, row.weight) if self._ratios else (stiffness * row.excess(), stiffness)
            )
            with K.when(K.any_lane(curvature > 0)):
                weights = list(zip(*(vectors.weights(row.sample, k) for k in range(len(row.gradient))), strict=True))
                spread = [dot(own, point) for point in weights for own in zip(*row.gradient, strict=True)]
                base = vectors.base(vectors.basis.spans[row.sample])
                for i, entry in enumerate(spread):
                    system.gradient[base + i] += slope * entry
                    for j in range(i + 1):
                        system.hessian.add(base, i, j, (curvature * entry) * spread[j])

    def along(self, step: K.Scratch, lengths: Sequence[Scalar], norm: Norm) -> list[Scalar]:
        """The total after each of those multiples of a step."""
        totals = K.Var([0.0] * len(lengths))
        for row in self._rows:
            changes = self._vectors.at(step, row.sample, len(row.gradient))
            slope = sum(dot(*own) for own in zip(row.gradient, changes, strict=True))
            totals.value = [
                own + self._cost(row, slope * x, norm) for own, x in zip(totals.value, lengths, strict=True)
            ]
        return totals.value


class Rates:
    """The ratios of velocity, acceleration and jerk to their limits. A spline lies within its control points' range.

    Args:
        early_weight: on those so near a moving start that a longer duration hardly lowers them.
    """

    _EARLY = 0.15

    def __init__(self, vectors: Vectors, limits: K.Array, early_weight: Scalar) -> None:
        self._vectors, self._limits, self._early_weight = vectors, limits, early_weight

    def _each(self, duration: Scalar) -> Iterator[tuple[Scalar, int, list[tuple[list[Scalar], Scalar, Scalar]]]]:
        """A loop over the control points and joints. It gives each order's weights, scale and share of the time."""
        vectors, basis = self._vectors, self._vectors.basis
        scales = [[1.0 / (self._limits[k, j] * duration ** (k + 1)) for k in range(3)] for j in range(vectors.joints)]
        table = K.Table(scales)
        for point in K.loop(vectors.points - 1):
            weight = K.where(self._is_early(point), self._early_weight, 1.0)
            orders = [
                ([basis.differences[point, k, m] for m in range(k + 2)], basis.shares[point, k] * weight)
                for k in range(3)
            ]
            for j in K.loop(vectors.joints):
                yield (
                    point,
                    vectors.base(point) + j,
                    [(own, scale, share) for (own, share), scale in zip(orders, table[j], strict=True)],
                )

    def _is_early(self, point: Scalar) -> Scalar:
        return (self._vectors.basis.drifts[point, 0] < self._EARLY) & (2 * point < self._vectors.points // 2 + 2)

    def _ratio(self, x: K.Scratch, base: Scalar, weights: list[Scalar], scale: Scalar) -> Scalar:
        # The weights add up to zero. Taking differences first keeps float32's digits.
        return dot([x[base + m * self._vectors.joints] - x[base] for m in range(1, len(weights))], weights[1:]) * scale

    def peaks(self, x: K.Scratch, duration: Scalar, with_early: Scalar) -> list[Scalar]:
        peaks = K.Var([0.0] * 3)
        for point, base, orders in self._each(duration):
            counts = with_early | ~self._is_early(point)
            ratios = [
                K.where(counts & (share > 0), abs(self._ratio(x, base, own, scale)), 0.0)
                for own, scale, share in orders
            ]
            peaks.value = [K.where(new > old, new, old) for new, old in zip(ratios, peaks.value, strict=True)]
        return peaks.value

    def totals(self, x: K.Scratch, duration: Scalar, norm: Norm) -> list[Scalar]:
        """Each order's sum of powers."""
        totals = K.Var([0.0] * 3)
        for _, base, orders in self._each(duration):
            powers = [share * norm.power(self._ratio(x, base, own, scale)) for own, scale, share in orders]
            totals.value = [a + b for a, b in zip(totals.value, powers, strict=True)]
        return totals.value

    def add_to(self, system: System, x: K.Scratch, duration: Scalar, norm: Norm, calm: Scalar, damping: Scalar) -> None:
        """`calm` weighs their squares, which keeps the joints that have time to spare from wandering."""
        joints = self._vectors.joints
        for _, base, orders in self._each(duration):
            slopes, curvatures = [0.0] * 4, dict.fromkeys(((m, n) for m in range(4) for n in range(m + 1)), 0.0)
            for weights, scale, share in orders:
                ratio = self._ratio(x, base, weights, scale)
                slope, curvature = norm.slopes(ratio, share)
                slope, curvature = (
                    (slope + calm * share * ratio) * scale,
                    (curvature + (calm + damping) * share) * scale**2,
                )
                for m, weight in enumerate(weights):
                    slopes[m] += slope * weight
                    for n in range(m + 1):
                        curvatures[m, n] += curvature * (weight * weights[n])
            for (m, n), curvature in curvatures.items():
                system.hessian.add(base, m * joints, n * joints, curvature)
            for m, slope in enumerate(slopes):
                system.gradient[base + m * joints] += slope

    def along(
        self, x: K.Scratch, step: K.Scratch, lengths: Sequence[Scalar], duration: Scalar, norm: Norm
    ) -> tuple[list[Scalar], list[Scalar]]:
        """After each of those multiples of a step: the sum of powers, and the change in half the sum of squares."""
        powers, squares = K.Var([0.0] * len(lengths)), K.Var((0.0, 0.0))
        for _, base, orders in self._each(duration):
            for weights, scale, share in orders:
                ratio, slope = (self._ratio(own, base, weights, scale) for own in (x, step))
                powers.value = [
                    own + share * norm.power(ratio + slope * t) for own, t in zip(powers.value, lengths, strict=True)
                ]
                squares.value = squares.value[0] + share * ratio * slope, squares.value[1] + share * slope * slope
        return powers.value, [t * (squares.value[0] + 0.5 * t * squares.value[1]) for t in lengths]
