"""MuJoCo's noslip pass: Gauss-Seidel sweeps over the friction forces alone, as hard constraints, after the solve."""

from collections.abc import Sequence
from typing import Any

import abreast.kernel as K
from abreast.geometry.small_systems import solve_positive
from abreast.geometry.vector import TINY, dot
from abreast.kernel import Scalar
from abreast.kernel.lang.tracing import current
from abreast.sim.rigid.constraints.costs import Bounded, Friction
from abreast.sim.rigid.constraints.rows import Loads, RowSet
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.solver.newton import Problem, Solution


def without_slip(model: RigidModel, problem: Problem, solution: Solution) -> Solution:
    options, factor = model.mujoco.opt, problem.mass.factor()
    forces = [rows.blocks.parallel() for rows in problem.sets]
    sticking = []
    for rows, own, solved in zip(problem.sets, forces, solution.forces, strict=True):
        for k in own.indices():
            # The sweeps change these, so none may stay folded to a constant.
            own[k] = [current().as_value(force, K.real()) for force in solved(k)]
        if directions := [way for group in rows.law.frictions(rows.blocks[0], own[0]) for way in group.directions]:
            sticking.append((rows, own, directions))
    sticking.sort(key=lambda entry: not isinstance(entry[0].law, Bounded))
    if not sticking:
        return solution

    # A row for each direction of friction: its Jacobian, and the acceleration that a unit force along it causes.
    jacobians: K.Records[list[Scalar]] = K.Records(sum(own.capacity * len(ways) for _, own, ways in sticking))
    starts = []
    for rows, _, directions in sticking:
        starts.append(jacobians.length)
        for _, block in rows.each():
            for direction in K.Table(directions):
                loads = Loads(problem.places, [rows])
                rows.push(block, direction, loads)
                jacobians.append(loads.forces())
    responses = jacobians.map(factor.solve)

    qacc = K.Var([a - b for a, b in zip(solution.qacc, factor.solve(solution.imbalance), strict=True)])
    gain, least = K.Var(0.0), options.noslip_tolerance * problem.mass.trace()
    going = K.Var(True)
    for sweep in K.while_any(lambda: going.value, limit=options.noslip_iterations):
        gain.value = 0.0
        for (rows, own, directions), start in zip(sticking, starts, strict=True):
            for k in own.indices():
                row = start + k * len(directions)
                for group in rows.law.frictions(rows.blocks[k], own[k]):
                    places = [row + j for j in range(len(group.directions))]
                    columns = [(jacobians[place], responses[place]) for place in places]
                    with K.when(rows.blocks[k].weight > 0):
                        gain.value += _relax(rows, k, own, group, columns, qacc)
                    row = row + len(places)
        going.value = (sweep == 0) | (gain.value >= least)
    return Solution(qacc.value, [own.__getitem__ for own in forces], [0.0] * len(solution.qacc))


def _relax(
    rows: RowSet, k: Scalar, forces: K.Records[Any], group: Friction, columns: list[Any], qacc: K.Var[Any]
) -> Scalar:
    """Give one group of directions its best forces. Returns the fall in cost."""
    old = [dot(way, forces[k]) / dot(way, way) for way in group.directions]
    pairs = zip(columns, group.directions, strict=True)
    slips = [dot(jacobian, qacc.value, -dot(way, rows.blocks[k].references)) for (jacobian, _), way in pairs]
    lower = [[dot(columns[i][0], columns[j][1]) for j in range(i + 1)] for i in range(len(columns))]
    matrix = [[lower[max(i, j)][min(i, j)] for j in range(len(columns))] for i in range(len(columns))]
    wanted = [dot(row, old, -slip) for row, slip in zip(matrix, slips, strict=True)]
    changes = [new - own for new, own in zip(_within_ball(matrix, wanted, group.bound), old, strict=True)]
    for change, way, (_, response) in zip(changes, group.directions, columns, strict=True):
        forces[k] = [own + change * part for own, part in zip(forces[k], way, strict=True)]
        qacc.value = [own + change * part for own, part in zip(qacc.value, response, strict=True)]
    return -dot(changes, [slip + 0.5 * dot(row, changes) for slip, row in zip(slips, matrix, strict=True)])


def _within_ball(matrix: list[list[Scalar]], b: Sequence[Scalar], radius: Scalar) -> list[Scalar]:
    """The least of ½ xᵀ A x − bᵀ x within a ball, by Newton's method on the multiplier (Moré and Sorensen 1983)."""
    if len(b) == 1:
        return [K.clip(b[0] / K.clip(matrix[0][0], TINY), -radius, radius)]
    precision = 1e-6 if K.real() is K.float32 else 1e-13
    x, multiplier, going = K.Var([0.0] * len(b)), K.Var(0.0), K.Var(radius > TINY)
    for _ in K.while_any(lambda: going.value, limit=20):
        shifted = [
            [own * (1.0 + precision) + multiplier.value + TINY if i == j else own for j, own in enumerate(row)]
            for i, row in enumerate(matrix)
        ]
        own = solve_positive(shifted, b)
        length = K.sqrt(dot(own, own))
        going.value = length > radius * (1.0 + 10 * precision)
        x.value = [part * K.where(length > radius, radius / length, 1.0) for part in own]
        multiplier.value += length * length / dot(own, solve_positive(shifted, own)) * (length / radius - 1.0)
    return x.value
