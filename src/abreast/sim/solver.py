"""Newton's method on MuJoCo's convex problem: the acceleration that minimises

    ½ (qacc − free)ᵀ M (qacc − free) + the rows' costs,

where `free` is the acceleration without constraints (MuJoCo's documentation, Computation: constraint solver).
"""

from collections.abc import Sequence
from typing import NamedTuple

from abreast import kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.sim.dense import DenseMatrix
from abreast.sim.line_search import Line, Moving, search
from abreast.sim.matrix import TreeMatrix, rounding
from abreast.sim.mechanism import Mechanism
from abreast.sim.rows import Loads, Places, Rates, RowSet

Residuals = list[K.Records[list[Scalar]]]  # by set, block and row

# A solver that may run to convergence gains little from exact line searches: this share of the slope may remain.
_ROUGH_SEARCH = 0.15


class Solution(NamedTuple):
    qacc: list[Scalar]
    residuals: Residuals
    imbalance: list[Scalar]  # M·qacc minus all forces: what an unfinished solve leaves


class Problem(NamedTuple):
    mass: TreeMatrix
    forces: list[Scalar]  # all but the constraints'
    places: Places
    sets: list[RowSet]

    def residuals(self, qacc: Sequence[Scalar]) -> Residuals:
        rates = Rates(self.places, qacc)
        return [rows.measure_all(rates, less_references=True) for rows in self.sets]

    def unbalanced(self, qacc: Sequence[Scalar]) -> list[Scalar]:
        """M·qacc − forces: what the constraints would have to supply."""
        return self.mass.times(qacc, [-force for force in self.forces])

    def cost_of_rows(self, residuals: Residuals) -> Scalar:
        total = K.Var(0.0)
        for rows, own in zip(self.sets, residuals, strict=True):
            for k in own.indices():
                block = rows.blocks[k]
                total.value += block.weight * sum(block.clamped(x) * (x - 0.5 * block.clamped(x)) for x in own[k])
        return total.value

    def loads(self, residuals: Residuals) -> Loads:
        loads = Loads(self.places, self.sets)
        for rows, own in zip(self.sets, residuals, strict=True):
            for k in own.indices():
                block, x = rows.blocks[k], own[k]
                rows.push(block, block.forces(x), loads)
                if not rows.coupled:
                    rows.stiffen(block, block.curvatures(x), loads)
        return loads


def solve(mechanism: Mechanism, problem: Problem, warm_start: Sequence[Scalar]) -> Solution:
    options = mechanism.mujoco.opt
    balanced = [0.0] * len(warm_start)
    if not problem.sets:
        return Solution(problem.mass.factor().solve(problem.forces), [], balanced)
    start, unbalanced_at_start, residuals = _start(mechanism, problem, warm_start)
    qacc, unbalanced, unfinished = K.Var(start), K.Var(unbalanced_at_start), K.Var(True)
    least_gain = options.tolerance * problem.mass.trace()

    for _ in K.while_any(lambda: unfinished.value, limit=options.iterations):
        loads = problem.loads(residuals)
        downhill = [force - needed for force, needed in zip(loads.forces(), unbalanced.value, strict=True)]
        direction = _newton_direction(problem, residuals, loads.stiffened(problem.mass), downhill)
        rates, momentum = Rates(problem.places, direction), problem.mass.times(direction)
        moving = [Moving(rows, own, rows.measure_all(rates)) for rows, own in zip(problem.sets, residuals, strict=True)]
        line = Line(dot(unbalanced.value, direction), dot(momentum, direction), moving)
        slope = -dot(downhill, direction)
        noise = (
            16 * rounding() * sum(abs(force * rate) for force, rate in zip(unbalanced.value, direction, strict=True))
        )
        flat = K.maximum(
            options.ls_tolerance * least_gain * K.sqrt(dot(direction, direction)),
            noise - slope * (_ROUGH_SEARCH if mechanism.converges else 64 * rounding()),
        )
        step, exact = search(line, flat + 1e-30, options.ls_iterations)

        qacc.value = [a + step * rate for a, rate in zip(qacc.value, direction, strict=True)]
        unbalanced.value = [force + step * rate for force, rate in zip(unbalanced.value, momentum, strict=True)]
        for _rows, own, own_rates in moving:
            for k in own.indices():
                own[k] = [x + step * rate for x, rate in zip(own[k], own_rates[k], strict=True)]
        unfinished.value = ~exact & (step > 0) & (-slope > noise + (0.0 if mechanism.converges else least_gain))

    if mechanism.converges:
        return Solution(qacc.value, residuals, balanced)
    supplied = problem.loads(residuals).forces()
    return Solution(qacc.value, residuals, [a - b for a, b in zip(unbalanced.value, supplied, strict=True)])


def _start(
    mechanism: Mechanism, problem: Problem, warm: Sequence[Scalar]
) -> tuple[list[Scalar], list[Scalar], Residuals]:
    """The warm start or the free acceleration, whichever costs less, with its `unbalanced` and residuals."""
    if mechanism.converges and mechanism.enabled("warmstart"):
        # The comparison would cost more than the iterations that it saves.
        return list(warm), problem.unbalanced(warm), problem.residuals(warm)
    free = problem.mass.factor().solve(problem.forces)
    residuals = problem.residuals(free)
    if not mechanism.enabled("warmstart"):
        return free, [0.0] * len(free), residuals
    unbalanced, warm_residuals = problem.unbalanced(warm), problem.residuals(warm)
    warm_cost = 0.5 * dot(unbalanced, [a - b for a, b in zip(warm, free, strict=True)]) + problem.cost_of_rows(
        warm_residuals
    )
    better = warm_cost <= problem.cost_of_rows(residuals)
    for own, warm_own in zip(residuals, warm_residuals, strict=True):
        for k in own.indices():
            own[k] = [K.where(better, a, b) for a, b in zip(warm_own[k], own[k], strict=True)]
    start = [K.where(better, a, b) for a, b in zip(warm, free, strict=True)]
    return start, [K.where(better, force, 0.0) for force in unbalanced], residuals


def _newton_direction(
    problem: Problem, residuals: Residuals, hessian: TreeMatrix, downhill: list[Scalar]
) -> list[Scalar]:
    """`hessian` lacks the contacts between moving links. Only the lanes where one of these pushes need more."""
    direction = K.Var(hessian.factor().solve(downhill))
    coupled = [(rows, own) for rows, own in zip(problem.sets, residuals, strict=True) if rows.coupled]
    coupling = K.Var(0.0)
    for rows, own in coupled:
        for k in own.indices():
            coupling.value += sum(rows.blocks[k].curvatures(own[k]))
    if coupled:
        with K.when(coupling.value > 0):
            dense = DenseMatrix(problem.places.frames, hessian)
            for rows, own in coupled:
                for k in own.indices():
                    block = rows.blocks[k]
                    rows.stiffen(block, block.curvatures(own[k]), dense)
            direction.value = dense.solve(downhill)
    return direction.value
