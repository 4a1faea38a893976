"""The Newton direction of a looped model, by conjugate gradients.

The preconditioner is the part of the Hessian that has the tree's sparsity: the inertia, the rows on single joints, and
each contact's term on each of its two links. What remains is the coupling between those links, and the few rows that
span several joints. Soft contacts are only some tens of times stiffer than the bodies that they hold, so the number of
iterations does not grow with the scene.
"""

from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactRows
from abreast.sim.rigid.constraints.joint_rows import JointRows
from abreast.sim.rigid.constraints.rows import RowSet, RowValues, SymmetricSpatialMatrix
from abreast.sim.rigid.joint_vectors import JointVector, minus, plus_scaled
from abreast.sim.rigid.looped.articulated_matrix import ZERO_MATRIX, ArticulatedMatrix, shifted_matrix
from abreast.sim.rigid.looped.conjugate_gradients import MAX_ITERATIONS, conjugate_gradients
from abreast.sim.rigid.looped.contact_links import LoopedLinks
from abreast.sim.rigid.looped.nodes import shifted_motion, shifted_wrench
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.solver.problem import ConstraintProblem, NewtonDirection
from abreast.sim.rigid.tree_matrix import machine_epsilon

# The most conjugate-gradient iterations in each Newton iteration. The first are few, as the active rows still change.
# A fixed schedule keeps the lanes in step: with a relative tolerance, a group takes 60% more iterations.
_LIMITS = [min(round(4 * 1.27**k), MAX_ITERATIONS) for k in range(25)]
# The square of the unbalanced acceleration that may remain is the file's tolerance times this. At MuJoCo's default, the
# acceleration is 1e-3 m/s² in float32, and 1e-9 m/s² in float64.
_TOLERANCE_SCALES = {K.float32: 1e2, K.float64: 1e-10}
_SHORT = 10.0  # A direction is short if its squared norm is within this many tolerances.


class _Coupling(NamedTuple):
    """A contact between two moving links, in the Hessian."""

    slots: list[K.Integer]
    levers: list[Vec3]  # from each link's node to the contact
    stiffness: SymmetricSpatialMatrix  # D s″ in the world's axes, about the contact


class LoopedNewtonSystem:
    """The gradient and the Hessian of a problem's cost at some residuals, which the constructor traces."""

    def __init__(self, problem: ConstraintProblem, residuals: Sequence[RowValues]) -> None:
        assert isinstance(problem.links, LoopedLinks) and isinstance(problem.mass, ArticulatedMatrix)
        self._links = problem.links
        self._frames = frames = problem.links.frames
        self._couplings: list[K.Records[_Coupling]] = []
        self._spanning: list[tuple[RowSet, RowValues]] = []
        self._is_coupled: K.Var[K.Condition] = K.Var(bool(problem.mass.entries))
        self._positions = K.Rows(frames.nodes.world, Vec3())
        for row in K.loop(frames.nodes.world):
            self._positions[row] = frames.node_position(row)
        self._on_nodes = K.Rows(frames.nodes.world, (Spatial(), ZERO_MATRIX))
        self._on_nodes.clear()

        sums = self._links.sums(problem.row_sets)
        for rows, set_residuals in zip(problem.row_sets, residuals, strict=True):
            if isinstance(rows, ContactRows):
                self._add_contacts(rows, set_residuals)
                continue
            is_diagonal = isinstance(rows, JointRows) and rows.width == 1
            if not is_diagonal:
                self._spanning.append((rows, set_residuals))
            for k, block in rows.indexed_blocks():
                rows.jac_transpose_times(block, rows.cost.forces(block, set_residuals[k]), sums)
                if is_diagonal:
                    rows.add_hessian(block, rows.cost.hessian(block, set_residuals[k]), sums)
                else:
                    self._is_coupled.value = self._is_coupled.value | (block.weight > 0)

        self.qfrc_constraint = frames.node_forces(lambda row: self._on_nodes[row][0], sums.qfrc_constraint())
        hessian = problem.mass.plus_nodes(lambda row: self._on_nodes[row][1])
        self._hessian = hessian.plus_diagonal(sums.joint_hessians.totals)

    def _add_contacts(self, rows: ContactRows, residuals: RowValues) -> None:
        """Add each contact's wrench and stiffness to its links' nodes, and list the contacts that couple two."""
        couplings: K.Records[_Coupling] = rows.blocks.parallel()
        for k, block in rows.indexed_blocks():
            wrench = rows.wrench_at_point(block, rows.cost.forces(block, residuals[k]))
            stiffness = rows.hessian_at_point(block, rows.cost.hessian(block, residuals[k]))
            jacobian = block.jacobian
            levers = []
            sides = zip(jacobian.slots, (jacobian.point, jacobian.point + jacobian.lever), (1.0, -1.0), strict=False)
            for slot, point, sign in sides:
                lever = point - self._positions[slot] if self._frames.nodes.joints else point
                self._on_nodes.add(slot, (shifted_wrench(wrench * sign, lever), shifted_matrix(stiffness, lever)))
                levers.append(lever)
            if rows.coupled:
                couplings[k] = _Coupling(jacobian.slots, levers, stiffness)
                self._is_coupled.value = self._is_coupled.value | rows.has_normal_force(block, residuals[k])
        if rows.coupled:
            self._couplings.append(couplings)

    def _product(self, direction: JointVector, tree_part: JointVector) -> JointVector:
        """Return the Hessian times a direction, given the preconditioner's part of that product."""
        frames = self._frames
        sums = self._links.sums([])
        tables = self._links.tables(direction)
        for rows, residuals in self._spanning:
            for k, block in rows.indexed_blocks():
                forces = rows.cost.hessian_times(block, residuals[k], rows.jac_times(block, tables))
                rows.jac_transpose_times(block, forces, sums)
        self._hessian.add_entries_times(direction, sums.joint_forces.totals)
        if self._spanning or self._hessian.entries:
            tree_part = plus_scaled(tree_part, 1.0, sums.qfrc_constraint())
        if not self._couplings:
            return tree_part

        motions = K.Rows(frames.nodes.world, Spatial())
        wrenches = K.Rows(frames.nodes.world, Spatial())
        wrenches.clear()
        for node, motion in frames.node_motions(direction):
            motions[node.row] = motion * -1.0
        for couplings in self._couplings:
            for slots, levers, stiffness in couplings:
                at_contact = [shifted_motion(motions[slot], lever) for slot, lever in zip(slots, levers, strict=True)]
                for slot, lever, motion in zip(slots, levers, at_contact[::-1], strict=True):
                    wrenches.add(slot, shifted_wrench(stiffness.apply(motion), lever))
        return frames.node_forces(wrenches.__getitem__, tree_part)

    def direction(
        self, model: RigidModel, qacc: JointVector, gauss_gradient: JointVector, iteration: K.Integer
    ) -> NewtonDirection:
        """Solve for the direction of a Newton iteration, which is numbered from 0."""
        norms = self._hessian.norms
        negative_gradient = minus(self.qfrc_constraint, gauss_gradient)
        tolerance: Scalar = model.solver.tolerance * _TOLERANCE_SCALES[K.real()]
        tolerance += (16 * machine_epsilon()) ** 2 * norms.of_accelerations(qacc)  # Rounding leaves this much.
        limit = K.Table(_LIMITS)[iteration] if model.converges else MAX_ITERATIONS
        precondition = self._hessian.factor().precondition
        direction, error = conjugate_gradients(
            precondition, self._product, negative_gradient, norms, tolerance, self._is_coupled.value, limit
        )
        is_short = norms.of_accelerations(direction) <= _SHORT * tolerance
        return NewtonDirection(negative_gradient, direction, error <= tolerance, is_short)
