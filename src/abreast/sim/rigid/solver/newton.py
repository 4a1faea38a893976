"""Newton's method on MuJoCo's convex problem: the acceleration that minimises

    ½ (qacc − free)ᵀ M (qacc − free) + the rows' costs,

where `free` is the acceleration without constraints (MuJoCo's documentation, Computation: constraint solver).
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactRows
from abreast.sim.rigid.constraints.costs import Cone
from abreast.sim.rigid.constraints.rows import Loads, Places, Rates, RowSet
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.solver.line_search import Line, Moving, search
from abreast.sim.rigid.solver.tiled_cholesky import TiledMatrix
from abreast.sim.rigid.tree_matrix import TreeMatrix, rounding

Residuals = list[K.Records[list[Scalar]]]  # by set, block and row
Forces = Callable[[Scalar], list[Scalar]]  # of a block, from its place

# A solver that may run to convergence gains little from exact line searches: this share of the slope may remain.
_ROUGH_SEARCH = 0.15
_MOST_UNROLLED = 20  # degrees of freedom. Beyond this, loops over tiles are about as fast as an unrolled factorisation.


class Solution(NamedTuple):
    qacc: list[Scalar]
    forces: Sequence[Forces]  # by set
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
                block, x = rows.blocks[k], own[k]
                total.value += block.weight * rows.law.cost_between(block, [0.0] * len(x), x)
        return total.value

    def loads(self, residuals: Residuals) -> Loads:
        loads = Loads(self.places, self.sets)
        for rows, own in zip(self.sets, residuals, strict=True):
            for k, block in rows.each():
                x = own[k]
                rows.push(block, rows.law.forces(block, x), loads)
                if not rows.coupled:
                    rows.stiffen(block, rows.law.curvatures(block, x), loads)
        return loads


def solve(model: RigidModel, problem: Problem, warm_start: Sequence[Scalar]) -> Solution:
    balanced: list[Scalar] = [0.0] * len(warm_start)
    if not problem.sets:
        return Solution(problem.mass.factor().solve(problem.forces), [], balanced)
    start, unbalanced, residuals = _start(model, problem, warm_start)
    forces = [functools.partial(_forces, rows, own) for rows, own in zip(problem.sets, residuals, strict=True)]
    if model.converges and all(isinstance(rows, ContactRows) for rows in problem.sets):
        # What only contacts can hold is often in flight.
        qacc, touching = K.Var(problem.mass.factor().solve(problem.forces)), K.Var(False)
        for rows in problem.sets:
            for _, block in rows.each():
                touching.value = touching.value | (block.weight > 0)
        with K.when(touching.value):
            qacc.value = _newton(model, problem, start, unbalanced, residuals)[0]
        return Solution(qacc.value, forces, balanced)
    answer, unbalanced = _newton(model, problem, start, unbalanced, residuals)
    if model.converges:
        return Solution(answer, forces, balanced)
    return Solution(answer, forces, [a - b for a, b in zip(unbalanced, problem.loads(residuals).forces(), strict=True)])


def _newton(
    model: RigidModel, problem: Problem, start: list[Scalar], unbalanced_at_start: list[Scalar], residuals: Residuals
) -> tuple[list[Scalar], list[Scalar]]:
    """The acceleration and its `unbalanced`. The residuals follow in place."""
    options = model.solver
    qacc, unbalanced, unfinished = K.Var(start), K.Var(unbalanced_at_start), K.Var(True)
    least_gain, curved = (
        options.tolerance * problem.mass.trace(),
        any(isinstance(rows.law, Cone) for rows in problem.sets),
    )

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
            noise - slope * (_ROUGH_SEARCH if model.converges else 64 * rounding()),
        )
        step, exact = search(line, flat + 1e-30, options.ls_iterations)

        qacc.value = [a + step * rate for a, rate in zip(qacc.value, direction, strict=True)]
        unbalanced.value = [force + step * rate for force, rate in zip(unbalanced.value, momentum, strict=True)]
        for _rows, own, own_rates in moving:
            for k in own.indices():
                own[k] = [x + step * rate for x, rate in zip(own[k], own_rates[k], strict=True)]
        enough = _curved_floor(problem.mass, unbalanced.value) if curved else 0.0
        unfinished.value = ~exact & (step > 0) & (-slope > noise + (enough if model.converges else least_gain))
    return qacc.value, unbalanced.value


def _forces(rows: RowSet, residuals: K.Records[list[Scalar]], k: Scalar) -> list[Scalar]:
    return rows.law.forces(rows.blocks[k], residuals[k])


def _curved_floor(mass: TreeMatrix, unbalanced: Sequence[Scalar]) -> Scalar:
    """A cone is never solved exactly. After a step that gains less than this, the next would be lost in rounding."""
    energy = sum(force * force / row[dof] for dof, (force, row) in enumerate(zip(unbalanced, mass.rows, strict=True)))
    return energy * (1e-7 if K.real() is K.float32 else 1e-17)


def _start(model: RigidModel, problem: Problem, warm: Sequence[Scalar]) -> tuple[list[Scalar], list[Scalar], Residuals]:
    """The warm start or the free acceleration, whichever costs less, with its `unbalanced` and residuals."""
    if model.converges and model.enabled("warmstart"):
        # The comparison would cost more than the iterations that it saves.
        return list(warm), problem.unbalanced(warm), problem.residuals(warm)
    free = problem.mass.factor().solve(problem.forces)
    residuals = problem.residuals(free)
    if not model.enabled("warmstart"):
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
    coupled = [
        (rows, own)
        for rows, own in zip(problem.sets, residuals, strict=True)
        if isinstance(rows, ContactRows) and rows.coupled
    ]
    if not coupled:
        return hessian.factor().solve(downhill)
    always = len(downhill) > _MOST_UNROLLED
    direction, coupling = K.Var(downhill), K.Var(always)
    for rows, own in () if always else coupled:
        for k, block in rows.each():
            coupling.value = coupling.value | rows.pushes(block, own[k])
    if not always:
        with K.when(K.any_lane(~coupling.value)):
            direction.value = hessian.factor().solve(downhill)
    with K.when(coupling.value):
        tiled = TiledMatrix(problem.places.frames, hessian)
        for rows, own in coupled:
            rows.stiffen_between_links(own, tiled)
        direction.value = tiled.solve(downhill)
    return direction.value
