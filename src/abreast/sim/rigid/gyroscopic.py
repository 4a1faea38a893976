"""The implicitfast integrator's terms for a lone free body, which are not symmetric.

They are the derivatives of the gyroscopic force and of fluid drag. Left explicit, a fast spin would gain energy.
"""

from collections.abc import Callable, Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Inertia, Spatial
from abreast.geometry.vector import Mat3, Vec3, X, Y, Z, dot
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.constraints.rows import LOWER_TRIANGLE, SymmetricSpatialMatrix
from abreast.sim.rigid.forward import ForwardResult
from abreast.sim.rigid.inertia import local_inertias
from abreast.sim.rigid.joint_vectors import JointVector, element, indexable, plus_scaled, writable_copy
from abreast.sim.rigid.looped.articulated_matrix import ZERO_MATRIX, ArticulatedMatrix
from abreast.sim.rigid.looped.dynamics import LoopedBodies
from abreast.sim.rigid.looped.nodes import lone_bodies
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.tree_matrix import Entries, JointMatrix, TreeMatrix
from abreast.sim.state import Parameters

Block = list[list[Scalar]]  # 6×6, by rows


def with_lone_bodies_solved(
    model: RigidModel,
    parameters: Parameters,
    result: ForwardResult,
    matrix: JointMatrix,
    right_side: JointVector,
    correction: JointVector,
) -> JointVector:
    """Return `correction`, with each lone body's part solved again with these terms added to `matrix`."""
    solved = writable_copy(correction)
    drag = result.smooth.loads.drag

    def solve(dofs: Sequence[Scalar], entry: Callable[[int, int], Scalar], columns: Block) -> None:
        block = [[entry(max(i, j), min(i, j)) + model.timestep * columns[j][i] for j in range(6)] for i in range(6)]
        side: JointVector = [element(right_side, dof) for dof in dofs]
        for dof, column in zip(dofs, columns, strict=True):
            side = plus_scaled(side, model.timestep * element(result.solution.qacc, dof), column)
        for dof, value in zip(dofs, _solve_unsymmetric(block, side), strict=True):
            solved[dof] = value

    def columns(inertia: Inertia, spin: Vec3, to_world: Mat3, carrier: Integer, axes: Sequence[Spatial]) -> Block:
        derivatives: Block = [[0.0] * 6] * 3
        derivatives += _gyroscopic_columns(inertia, spin, to_world)
        wrenches = map(drag[carrier].skew_times, axes)
        skew = [[dot(row.flat, wrench.flat) for row in axes] for wrench in wrenches]
        return [list(plus_scaled(a, 1.0, b)) for a, b in zip(derivatives, skew, strict=True)]

    if isinstance(matrix, TreeMatrix):
        bodies = local_inertias(model, parameters)
        frames = result.motion.frames
        for link, dofs in lone_bodies(model.tree).items():
            spin = Vec3(*(result.motion.qvel[dof] for dof in dofs[3:]))
            axes = frames.axes[dofs.start : dofs.stop]
            terms = columns(bodies[link].about_origin(), spin, frames.poses[link].rotation, link, axes)
            solve(dofs, lambda i, j: matrix.rows[dofs[i]][dofs[j]], terms)
        return solved

    looped_bodies = result.smooth.bodies
    assert isinstance(matrix, ArticulatedMatrix) and isinstance(looped_bodies, LoopedBodies)
    qvel = indexable(result.motion.qvel)
    off_diagonal = _entries_within_lone_bodies(model, matrix)
    for row in K.loop(model.nodes.lone_count):
        node = matrix.frames.free_node(row)
        to_world = matrix.frames.node_frames[row].pose.rotation
        mass, moment, rotational = looped_bodies.inertias[row]
        inertia = Inertia(mass, to_world.apply_transposed(moment), to_world.T @ rotational @ to_world)
        spin = Vec3(*(qvel[dof] for dof in node.dofs[3:]))
        block = matrix.block(node, matrix.on_node(row)).plus(off_diagonal(row))
        solve(node.dofs, lambda i, j: block.rows[i][j], columns(inertia, spin, to_world, row, node.axes))
    return solved


def _entries_within_lone_bodies(model: RigidModel, matrix: ArticulatedMatrix) -> Callable[[Integer], Entries]:
    """Return a function from a lone body's node to the entries that tendons and actuators put in its 6×6 block."""
    blocks = {
        model.nodes.link_nodes[link]: [matrix.entries.get((dofs[i], dofs[j]), 0.0) for i, j in LOWER_TRIANGLE]
        for link, dofs in lone_bodies(model.tree).items()
        if any((dofs[i], dofs[j]) in matrix.entries for i, j in LOWER_TRIANGLE)
    }
    if not blocks:
        return lambda row: {}
    table = matrix.frames.table(ZERO_MATRIX, lambda _: ZERO_MATRIX)
    for row, entries in blocks.items():
        table[row] = SymmetricSpatialMatrix(entries)
    return lambda row: dict(zip(LOWER_TRIANGLE, table[row].entries, strict=True))


def _gyroscopic_columns(inertia: Inertia, spin: Vec3, to_world: Mat3) -> Block:
    """Return the three columns of ∂ bias / ∂ ω. The inertia and the spin are in the body's axes."""
    _, moment, rotational = inertia
    columns = []
    for axis in (X, Y, Z):
        force = axis.cross(spin.cross(moment)).plus_cross(spin, axis.cross(moment))
        torque = axis.cross(rotational.apply(spin)).plus_cross(spin, rotational.apply(axis))
        columns.append([*to_world.apply(force), *torque])
    return columns


def _solve_unsymmetric(matrix: Block, b: Sequence[Scalar]) -> list[Scalar]:
    """Solve by Gauss-Jordan elimination. The matrix is close to an inertia, so it needs no pivoting."""
    rows: list[Sequence[Scalar]] = [[*row, entry] for row, entry in zip(matrix, b, strict=True)]
    for k in range(len(rows)):
        scale = 1.0 / rows[k][k]
        pivot_row = [entry * scale for entry in rows[k]]
        rows = [pivot_row if i == k else plus_scaled(row, -row[k], pivot_row) for i, row in enumerate(rows)]
    return [row[-1] for row in rows]
