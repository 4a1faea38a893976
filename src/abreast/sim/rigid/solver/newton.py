"""Newton's method on a `ConstraintProblem`. Each iteration solves

    (M + Jᵀ D s″ J) direction = −(M qacc − qfrc_smooth − Jᵀ f),

and then searches the line qacc + step × direction.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactRows
from abreast.sim.rigid.constraints.costs import EllipticConeCost
from abreast.sim.rigid.constraints.rows import RowSet, RowValues, any_active
from abreast.sim.rigid.joint_vectors import JointVector, each, inner, minus, plus_scaled, total, variable
from abreast.sim.rigid.looped.newton_direction import LoopedNewtonSystem
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.solver.coupled_contacts import solve_with_coupled_contacts
from abreast.sim.rigid.solver.line_search import CostAlongLine, RowsAlongLine, line_search
from abreast.sim.rigid.solver.problem import ConstraintProblem, ConstraintSolution, NewtonDirection
from abreast.sim.rigid.tree_matrix import TreeMatrix, machine_epsilon

# A solver that may run to convergence gains little from exact line searches, so this fraction of the slope may remain.
_INEXACT_SEARCH = 0.15
# Rounding spoils a step along which the rows are this many times stiffer than the inertia, as the edges of a pyramid
# with no friction are. One more iteration then corrects it.
_STIFF_STEP = 3000.0


class _NewtonIterate(NamedTuple):
    """An acceleration, with the two linear functions of it that are updated along with it."""

    qacc: JointVector
    gauss_gradient: JointVector  # M qacc − qfrc_smooth
    residuals: list[RowValues]  # J qacc − aref


def solve_newton(model: RigidModel, problem: ConstraintProblem, warm_start: Sequence[Scalar]) -> ConstraintSolution:
    """Solve the problem within the model's limits on iterations and tolerances."""
    zeros: list[Scalar] = [0.0] * len(warm_start)
    if not problem.row_sets:
        return ConstraintSolution(problem.qacc_smooth(), [], zeros)
    start = _first_iterate(model, problem, warm_start)
    # The iterations update the residuals in place, so these functions give the final forces.
    forces = [
        functools.partial(_block_forces, rows, residuals)
        for rows, residuals in zip(problem.row_sets, start.residuals, strict=True)
    ]
    if model.converges and not model.looped and all(isinstance(rows, ContactRows) for rows in problem.row_sets):
        # A model that only contacts constrain is often in flight, and then needs no iteration.
        qacc = K.Var(problem.qacc_smooth())
        with K.when(any_active(problem.row_sets)):
            qacc.value = _iterate(model, problem, start).qacc
        return ConstraintSolution(qacc.value, forces, zeros)
    end = _iterate(model, problem, start)
    if model.converges:
        return ConstraintSolution(end.qacc, forces, zeros)
    qfrc_constraint = problem.qfrc_constraint(end.residuals)
    return ConstraintSolution(end.qacc, forces, minus(end.gauss_gradient, qfrc_constraint))


def _first_iterate(model: RigidModel, problem: ConstraintProblem, warm_start: Sequence[Scalar]) -> _NewtonIterate:
    """Start from the warm start or from the unconstrained acceleration, whichever costs less."""
    if model.converges and model.enabled("warmstart"):
        # The comparison would take longer than the iterations that it saves.
        return _NewtonIterate(warm_start, problem.gauss_gradient(warm_start), problem.residuals(warm_start))
    qacc_smooth = problem.qacc_smooth()
    residuals = problem.residuals(qacc_smooth)
    if not model.enabled("warmstart"):
        return _NewtonIterate(qacc_smooth, [0.0] * len(qacc_smooth), residuals)

    warm_gradient = problem.gauss_gradient(warm_start)
    warm_residuals = problem.residuals(warm_start)
    warm_cost = 0.5 * inner(warm_gradient, minus(warm_start, qacc_smooth)) + problem.constraint_cost(warm_residuals)
    use_warm = warm_cost <= problem.constraint_cost(residuals)
    for chosen, warm in zip(residuals, warm_residuals, strict=True):
        for k in chosen.indices():
            chosen[k] = [K.where(use_warm, a, b) for a, b in zip(warm[k], chosen[k], strict=True)]
    qacc = each(lambda warm, smooth: K.where(use_warm, warm, smooth), warm_start, qacc_smooth)
    return _NewtonIterate(qacc, each(lambda entry: K.where(use_warm, entry, 0.0), warm_gradient), residuals)


def _iterate(model: RigidModel, problem: ConstraintProblem, start: _NewtonIterate) -> _NewtonIterate:
    """Take Newton steps until the cost stops falling. The start's residuals are overwritten."""
    options = model.solver
    residuals = start.residuals
    qacc = variable(start.qacc)
    gauss_gradient = variable(start.gauss_gradient, like=start.qacc)
    improving: K.Var[K.Condition] = K.Var(True)
    cost_tolerance = options.tolerance * problem.mass.trace()
    has_elliptic_cones = any(isinstance(rows.cost, EllipticConeCost) for rows in problem.row_sets)

    for iteration in K.while_any(lambda: improving.value, limit=options.iterations):
        if model.looped:
            newton = LoopedNewtonSystem(problem, residuals).direction(
                model, qacc.value, gauss_gradient.value, iteration
            )
        else:
            newton = _factored_direction(problem, residuals, gauss_gradient.value)
        negative_gradient, direction, is_exact, is_short = newton

        # Along the line, the Gauss gradient changes by M × direction, and the residuals by J × direction.
        tables = problem.links.tables(direction)
        mass_direction = problem.mass.times(direction)
        row_lines = [
            RowsAlongLine(rows, set_residuals, rows.jac_times_all(tables))
            for rows, set_residuals in zip(problem.row_sets, residuals, strict=True)
        ]
        line = CostAlongLine(inner(gauss_gradient.value, direction), inner(mass_direction, direction), row_lines)
        slope = -inner(negative_gradient, direction)

        # No search can bring the slope below the error that rounding leaves in it.
        slope_noise = 16 * machine_epsilon() * total(lambda a, b: K.absolute(a * b), gauss_gradient.value, direction)
        slope_tolerance = K.maximum(
            options.ls_tolerance * cost_tolerance * K.sqrt(inner(direction, direction)),
            slope_noise - slope * (_INEXACT_SEARCH if model.converges else 64 * machine_epsilon()),
        )
        step, is_minimum = line_search(line, slope_tolerance + 1e-30, options.ls_iterations)

        qacc.value = plus_scaled(qacc.value, step, direction)
        gauss_gradient.value = plus_scaled(gauss_gradient.value, step, mass_direction)
        for row_line in row_lines:
            for k in row_line.residuals.indices():
                row_line.residuals[k] = list(plus_scaled(row_line.residuals[k], step, row_line.jac_direction[k]))

        # The Newton decrement, −slope, is twice the fall in cost that a full step promised.
        cone_floor: Scalar = 0.0
        if has_elliptic_cones and isinstance(problem.mass, TreeMatrix):
            cone_floor = _elliptic_floor(problem.mass, gauss_gradient.value)
        min_decrement = cone_floor if model.converges else cost_tolerance
        if model.converges and not model.looped:
            is_minimum &= -slope <= _STIFF_STEP * line.gauss_curvature
        is_finished = (is_minimum | is_short) & is_exact
        improving.value = K.logical_not(is_finished) & (step > 0) & (-slope > slope_noise + min_decrement)
    return _NewtonIterate(qacc.value, gauss_gradient.value, residuals)


def _factored_direction(
    problem: ConstraintProblem, residuals: Sequence[RowValues], gauss_gradient: JointVector
) -> NewtonDirection:
    """Return the Newton direction of an unrolled model, by factoring the Hessian."""
    sums = problem.constraint_sums(residuals)
    negative_gradient = list(minus(sums.qfrc_constraint(), gauss_gradient))
    direction = solve_with_coupled_contacts(problem, residuals, sums, negative_gradient)
    return NewtonDirection(negative_gradient, direction)


def _block_forces(rows: RowSet, residuals: RowValues, k: Scalar) -> list[Scalar]:
    return rows.cost.forces(rows.blocks[k], residuals[k])


def _elliptic_floor(mass: TreeMatrix, gauss_gradient: Sequence[Scalar]) -> Scalar:
    """Return the Newton decrement below which the next step would be lost in rounding.

    The cost of an elliptic cone is not piecewise quadratic, so no step ends exactly at its minimum.
    """
    entries = enumerate(zip(gauss_gradient, mass.rows, strict=True))
    cost_scale = sum(gradient * gradient / row[dof] for dof, (gradient, row) in entries)
    return cost_scale * (1e-7 if K.real() is K.float32 else 1e-17)
