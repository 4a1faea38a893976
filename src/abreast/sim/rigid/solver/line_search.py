"""The minimum of the cost along a Newton direction: Newton's method on the slope, kept in a bracket by bisection.

When a file allows the solver only an iteration or two, the answer depends on where this search stops. So the search
counts its points as MuJoCo does, and like MuJoCo it ends on the cheaper side of the bracket when they run out.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.costs import ConstraintCost, LineDerivatives, RowBlock
from abreast.sim.rigid.constraints.rows import RowSet, RowValues

_Bracket = tuple[Scalar, Scalar]  # a step at which the slope is negative, and a longer one at which it is not


class RowsAlongLine(NamedTuple):
    """A set of rows whose residuals along the line are `residuals + step × jac_direction`."""

    rows: RowSet
    residuals: RowValues
    jac_direction: RowValues


class CostAlongLine(NamedTuple):
    """The cost as a function of the step: a parabola for the Gauss term, plus the cost of every block of rows."""

    gauss_slope: Scalar  # at the step 0
    gauss_curvature: Scalar
    row_sets: list[RowsAlongLine]

    def _blocks(self) -> Iterator[tuple[ConstraintCost, RowBlock, list[Scalar], list[Scalar]]]:
        """Loop, traced, over the blocks. Yield each with its cost, its residuals and their change for a unit step."""
        for rows, residuals, jac_direction in self.row_sets:
            for k in residuals.indices():
                yield rows.cost, rows.blocks[k], residuals[k], jac_direction[k]

    def derivatives(self, step: Scalar) -> tuple[Scalar, Scalar, K.Condition]:
        """Return the slope, the curvature, and whether every row is still on the quadratic piece where it started."""
        totals = K.Var(LineDerivatives(self.gauss_slope + step * self.gauss_curvature, self.gauss_curvature, 0.0))
        for cost, block, start, direction in self._blocks():
            terms = zip(cost.along_line(block, start, direction, step), totals.value, strict=True)
            totals.value = LineDerivatives(*(total + block.weight * term for term, total in terms))
        slope, curvature, deviation = totals.value
        return slope, curvature, deviation == 0.0

    def difference(self, low: Scalar, high: Scalar) -> Scalar:
        """Return the cost at the step `high` minus that at the step `low`."""
        total = K.Var((high - low) * (self.gauss_slope + 0.5 * (high + low) * self.gauss_curvature))
        for cost, block, start, direction in self._blocks():
            ends = ([x + step * dx for x, dx in zip(start, direction, strict=True)] for step in (low, high))
            total.value += block.weight * cost.difference(block, *ends)
        return total.value


def line_search(line: CostAlongLine, slope_tolerance: Scalar, max_points: int) -> tuple[Scalar, K.Condition]:
    """Return the step to take, and whether it reaches the minimum over all directions.

    It does if the full Newton step leaves every row on its quadratic piece, because the cost is then the quadratic
    that the step minimises. The line's start counts as the first of `max_points`, and the full step as the second.
    """
    slope, curvature, is_minimum = line.derivatives(1.0)
    latest: K.Var[tuple[Scalar, Scalar, Scalar]] = K.Var((1.0, slope, curvature))
    bracket = K.Var(_narrowed((0.0, math.inf), 1.0, slope))
    searching = K.Var(K.absolute(slope) >= slope_tolerance)
    for _ in K.while_any(lambda: searching.value, limit=max_points - 2):
        step, slope, curvature = latest.value
        low, high = bracket.value
        newton = step - slope / curvature
        midpoint = 0.5 * (low + high)
        trial = K.where((low < newton) & (newton < high), newton, K.where(high < math.inf, midpoint, low))
        slope, curvature, _ = line.derivatives(trial)
        narrowed = _narrowed((low, high), trial, slope)
        latest.value = trial, slope, curvature
        bracket.value = narrowed
        # A trial at an end of the bracket means that rounding allows no further progress.
        searching.value = (K.absolute(slope) >= slope_tolerance) & (low < trial) & (trial < high)
    best = K.Var(latest.value[0])
    low, high = bracket.value
    with K.when(searching.value & (high < math.inf)):
        best.value = K.where(line.difference(low, high) < 0, high, low)
    return best.value, is_minimum


def _narrowed(bracket: _Bracket, step: Scalar, slope: Scalar) -> _Bracket:
    """Return the bracket with one end moved to `step`, according to the slope there."""
    low, high = bracket
    return K.where(slope < 0, step, low), K.where(slope < 0, high, step)
