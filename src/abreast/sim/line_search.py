"""The minimum of the cost along a Newton step.

When a file allows the solver only an iteration or two, the answer depends on where this search stops. So it
visits the points that MuJoCo's does, and counts them alike: Newton steps on the slope until the minimum is
passed, then rounds that shrink the bracket with its midpoint and a Newton step from each end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.geometry.vector import TINY
from abreast.kernel import Scalar
from abreast.sim.rows import RowSet


class Point(NamedTuple):
    step: Scalar
    slope: Scalar
    curvature: Scalar

    @property
    def newton_step(self) -> Scalar:
        return self.step - self.slope / K.clip(self.curvature, TINY * TINY)

    def replaced_if(self, condition: Scalar, other: "Point") -> "Point":
        return Point(*(K.where(condition, new, old) for new, old in zip(other, self, strict=True)))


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

    def _blocks(self) -> Any:
        for rows, residuals, rates in self.sets:
            for k in residuals.indices():
                yield rows.blocks[k], list(zip(residuals[k], rates[k], strict=True))

    def points(self, steps: Sequence[Scalar], crossed: K.Var[Scalar] | None = None) -> list[Point]:
        """Several in one pass over the rows. `crossed` grows if a row has left the piece where it started."""
        sums = [
            K.Var((self.inertial_slope + step * self.inertial_curvature, self.inertial_curvature)) for step in steps
        ]
        for block, rows in self._blocks():
            for step, total in zip(steps, sums, strict=True):
                slope = curvature = error = 0.0
                for start, rate in rows:
                    x = start + step * rate
                    slope += block.clamped(x) * rate
                    curvature = K.where(block.is_quadratic(x), curvature + rate * rate, curvature)
                    expected = K.where(block.is_quadratic(start), x, block.clamped(start))
                    error += abs(block.clamped(x) - expected)
                total.value = total.value[0] + block.weight * slope, total.value[1] + block.weight * curvature
                if crossed is not None:
                    crossed.value += block.weight * error
        return [Point(step, *total.value) for step, total in zip(steps, sums, strict=True)]

    def cost_changes(self, steps: Sequence[Scalar]) -> list[Scalar]:
        """From the start of the line, row by row, since the costs themselves would cancel in float32."""
        totals = [K.Var(step * (self.inertial_slope + 0.5 * step * self.inertial_curvature)) for step in steps]
        for block, rows in self._blocks():
            for step, total in zip(steps, totals, strict=True):
                change = 0.0
                for start, rate in rows:
                    x = start + step * rate
                    y, y0 = block.clamped(x), block.clamped(start)
                    change += (y - y0) * (0.5 * (y + y0))
                    if block.bound is not None:
                        change += y * (x - y) - y0 * (start - y0)
                total.value += block.weight * change
        return [total.value for total in totals]


def search(line: Line, start_slope: Scalar, tolerance: Scalar, budget: int) -> tuple[Scalar, Scalar]:
    """The step to take, and whether it ends at the minimum over all directions.

    It does if the full Newton step leaves every row on its piece, for there the cost is the quadratic that the
    step minimises. `tolerance` is on the slope, and `budget` on the number of points.
    """
    crossed = K.Var(0.0)
    (full,) = line.points([1.0], crossed)
    latest, previous, spent = K.Var(full), K.Var(Point(0.0, start_slope, -start_slope)), K.Var(2)
    onward = K.where(full.slope < 0, -1.0, 1.0)
    for _ in K.while_any(lambda: (latest.value.slope * onward >= tolerance) & (spent.value < budget)):
        previous.value = latest.value
        latest.value = line.points([latest.value.newton_step])[0]
        spent.value += 1
    step = K.Var(latest.value.step)
    with K.when((abs(latest.value.slope) >= tolerance) & (spent.value < budget)):
        step.value = _within_bracket(line, latest.value, previous.value, tolerance, budget - spent.value)
    return step.value, crossed.value == 0.0


def _within_bracket(line: Line, a: Point, b: Point, tolerance: Scalar, budget: Scalar) -> Scalar:
    ends, trials = K.Var([a, b]), K.Var([a.newton_step, a.step])
    step, searching, spent = K.Var(0.0), K.Var(True), K.Var(1)
    for _ in K.while_any(lambda: searching.value & (spent.value < budget)):
        candidates = line.points([*trials.value, 0.5 * (ends.value[0].step + ends.value[1].step)])
        tightened = [_tightened(end, candidates) for end in ends.value]
        moved = [new.slope != old.slope for new, old in zip(tightened, ends.value, strict=True)]
        trials.value = [
            K.where(*choice) for choice in zip(moved, [end.newton_step for end in tightened], trials.value, strict=True)
        ]
        ends.value = tightened
        spent.value += 1 + moved[0] + moved[1]
        flattest = candidates[2]
        for candidate in candidates[:2]:
            flattest = flattest.replaced_if(abs(candidate.slope) < abs(flattest.slope), candidate)
        found = abs(flattest.slope) < tolerance
        step.value = K.where(found, flattest.step, candidates[2].step)
        searching.value = ~found & (moved[0] | moved[1])
    with K.when(searching.value):
        first, second = (end.step for end in ends.value)
        first_change, second_change = line.cost_changes([first, second])
        better = K.where(first_change <= second_change, first, second)
        step.value = K.where((first_change < 0) | (second_change < 0), better, 0.0)
    return step.value


def _tightened(end: Point, candidates: list[Point]) -> Point:
    """The candidate on this end's side of the minimum that is nearest to it, if any is nearer than the end."""
    for candidate in candidates:
        same_side = K.where(end.slope < 0, -candidate.slope, candidate.slope) > 0
        end = end.replaced_if(same_side & (abs(candidate.slope) < abs(end.slope)), candidate)
    return end
