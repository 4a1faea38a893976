"""The minimum of the cost along a Newton step: Newton's method on the slope, kept within a bracket by bisection.

When a file allows the solver only an iteration or two, the answer depends on where this search stops. So it
counts its points as MuJoCo does, and like MuJoCo ends on the cheaper side of the bracket when they run out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.costs import Block, Law
from abreast.sim.rigid.constraints.rows import RowSet


class Moving(NamedTuple):
    """A set's residuals at the start of the line, and their rates along it."""

    rows: RowSet
    residuals: K.Records[list[Scalar]]
    rates: K.Records[list[Scalar]]


@dataclass
class Line:
    """The cost along the line: a parabola for the inertia, and a piecewise one for each row."""

    inertial_slope: Scalar
    inertial_curvature: Scalar
    sets: list[Moving]

    def _blocks(self) -> Iterator[tuple[Law, Block, list[Scalar], list[Scalar]]]:
        for rows, residuals, rates in self.sets:
            for k in residuals.indices():
                yield rows.law, rows.blocks[k], residuals[k], rates[k]

    def at(self, step: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """The slope, the curvature, and whether every row is still on the parabola where it started."""
        sums = K.Var([self.inertial_slope + step * self.inertial_curvature, self.inertial_curvature, 0.0])
        for law, block, start, rates in self._blocks():
            parts = law.along(block, start, rates, step)
            sums.value = [total + block.weight * part for total, part in zip(sums.value, parts, strict=True)]
        slope, curvature, surprise = sums.value
        return slope, curvature, surprise == 0.0

    def cost_between(self, low: Scalar, high: Scalar) -> Scalar:
        """The cost at `high` minus that at `low`."""
        total = K.Var((high - low) * (self.inertial_slope + 0.5 * (high + low) * self.inertial_curvature))
        for law, block, start, rates in self._blocks():
            ends = ([x + step * rate for x, rate in zip(start, rates, strict=True)] for step in (low, high))
            total.value += block.weight * law.cost_between(block, *ends)
        return total.value


def search(line: Line, tolerance: Scalar, budget: int) -> tuple[Scalar, Scalar]:
    """The step to take, and whether it ends at the minimum over all directions.

    It does if the full Newton step leaves every row on its piece, for there the cost is the quadratic that the
    step minimises. `tolerance` is on the slope. `budget` counts points, of which the line's start is the first.
    """
    slope, curvature, exact = line.at(1.0)
    latest, bracket = K.Var((1.0, slope, curvature)), K.Var(_narrowed((0.0, math.inf), 1.0, slope))
    searching = K.Var(abs(slope) >= tolerance)
    for _ in K.while_any(lambda: searching.value, limit=budget - 2):
        (step, slope, curvature), (low, high) = latest.value, bracket.value
        newton, middle = step - slope / curvature, 0.5 * (low + high)
        trial = K.where((low < newton) & (newton < high), newton, K.where(high < math.inf, middle, low))
        slope, curvature, _ = line.at(trial)
        latest.value, bracket.value = (trial, slope, curvature), _narrowed((low, high), trial, slope)
        searching.value = (abs(slope) >= tolerance) & (low < trial) & (trial < high)
    result, (low, high) = K.Var(latest.value[0]), bracket.value
    with K.when(searching.value & (high < math.inf)):
        result.value = K.where(line.cost_between(low, high) < 0, high, low)
    return result.value, exact


def _narrowed(bracket: tuple[Scalar, Scalar], step: Scalar, slope: Scalar) -> tuple[Scalar, Scalar]:
    return K.where(slope < 0, step, bracket[0]), K.where(slope < 0, bracket[1], step)
