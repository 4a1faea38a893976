"""Joint-space matrices of looped models, which are never formed, and their factors.

A mass matrix, or a Hessian with the tree's sparsity, is a diagonal plus Σ Jᵀ T J, with a 6×6 matrix T on each node. The
articulated-body algorithm (Featherstone 2008, chapter 7) solves such a system in time that is linear in the nodes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.constraints.rows import LOWER_TRIANGLE, SymmetricSpatialMatrix
from abreast.sim.rigid.crba import LinkMatrix
from abreast.sim.rigid.joint_vectors import JointVector, LoopedVector, each, indexable, plus_scaled
from abreast.sim.rigid.looped.conjugate_gradients import ErrorNorms, conjugate_gradients
from abreast.sim.rigid.looped.frames import LoopedFrames
from abreast.sim.rigid.looped.nodes import NodeTable, TreeNode, shifted_wrench
from abreast.sim.rigid.tree_matrix import Entries, TreeFactors, TreeMatrix, machine_epsilon

ZERO_MATRIX = SymmetricSpatialMatrix([0.0] * len(LOWER_TRIANGLE))
_UNIT_MOTIONS = [Spatial.of([float(j == k) for j in range(6)]) for k in range(6)]

NodeTerm = tuple[Scalar, Callable[[Integer], LinkMatrix]]  # a factor, and the matrix on each node


def shifted_matrix(matrix: LinkMatrix, point: Vec3) -> SymmetricSpatialMatrix:
    """Return, about the origin, a matrix from motions to wrenches that is given about `point`."""
    columns = [shifted_wrench(matrix.apply(unit), point).flat for unit in _UNIT_MOTIONS]
    rows = [shifted_wrench(Spatial.of(list(row)), point).flat for row in zip(*columns, strict=True)]
    return SymmetricSpatialMatrix([rows[i][j] for i, j in LOWER_TRIANGLE])


@dataclass(frozen=True)
class ArticulatedMatrix:
    """A symmetric matrix with the methods of `TreeMatrix`, as the sum of its three kinds of term.

    Attributes:
        entries: the terms below the diagonal, such as those of a tendon.
    """

    frames: LoopedFrames
    norms: ErrorNorms
    mass_trace: float
    diagonal: JointVector
    node_terms: tuple[NodeTerm, ...] = ()
    entries: Entries = dataclasses.field(default_factory=dict)

    def plus(self, entries: Entries) -> "ArticulatedMatrix":
        added: list[Scalar] = [0.0] * len(self.diagonal)
        below = dict(self.entries)
        for (i, j), value in entries.items():
            if i == j:
                added[i] = value
            elif isinstance(value, K.Value) or value:
                below[i, j] = below.get((i, j), 0.0) + value
        return dataclasses.replace(self, entries=below).plus_diagonal(added)

    def plus_diagonal(self, diagonal: JointVector) -> "ArticulatedMatrix":
        return dataclasses.replace(self, diagonal=plus_scaled(self.diagonal, 1.0, diagonal))

    def plus_nodes(self, matrices: Callable[[Integer], LinkMatrix]) -> "ArticulatedMatrix":
        """Return this matrix plus Jᵀ T J for the matrix T on each node."""
        return dataclasses.replace(self, node_terms=(*self.node_terms, (1.0, matrices)))

    def plus_scaled(self, scale: Scalar, other: "ArticulatedMatrix") -> "ArticulatedMatrix":
        node_terms = *self.node_terms, *((scale * factor, matrices) for factor, matrices in other.node_terms)
        summed = dataclasses.replace(
            self, diagonal=plus_scaled(self.diagonal, scale, other.diagonal), node_terms=node_terms
        )
        return summed.plus({position: scale * entry for position, entry in other.entries.items()})

    def on_node(self, row: Integer) -> SymmetricSpatialMatrix:
        """Return the sum of the 6×6 matrices on one node."""
        entries = ZERO_MATRIX.entries
        for factor, matrices in self.node_terms:
            term = shifted_matrix(matrices(row), Vec3()).entries
            entries = [old + factor * new for old, new in zip(entries, term, strict=True)]
        return SymmetricSpatialMatrix(entries)

    def times(self, x: JointVector, start: JointVector | None = None) -> JointVector:
        """Return start + A x, where A is this matrix."""
        x = indexable(x)
        product = each(lambda s, d, rate: s + d * rate, [0.0] * len(x) if start is None else start, self.diagonal, x)
        if self.node_terms:
            motions = self.frames.motions(x).nodes

            def wrench(row: Integer) -> Spatial:
                return sum(
                    (matrices(row).apply(motions[row]) * factor for factor, matrices in self.node_terms), Spatial()
                )

            product = self.frames.node_forces(wrench, product)
        assert isinstance(product, LoopedVector)
        self.add_entries_times(x, product)
        return product

    def add_entries_times(self, x: JointVector, product: LoopedVector) -> None:
        """Add the product of `entries`, and of their mirror images, with x."""
        sums: dict[int, Scalar] = {}
        for (i, j), entry in self.entries.items():
            sums[i] = sums.get(i, 0.0) + entry * x[j]
            sums[j] = sums.get(j, 0.0) + entry * x[i]
        for dof, value in sums.items():
            product[dof] += value

    def trace(self) -> Scalar:
        """Return the trace of the model's mass matrix in its zero pose, which is the scale of MuJoCo's tolerances."""
        return self.mass_trace

    def block(self, node: TreeNode, on_subtree: LinkMatrix) -> TreeMatrix:
        """Return the block on the diagonal for a node's degrees of freedom, given the matrix of its whole subtree."""
        diagonal = indexable(self.diagonal)
        rows = []
        for i, (dof, axis) in enumerate(zip(node.dofs, node.axes, strict=True)):
            wrench = on_subtree.apply(axis)
            rows.append({j: node.axes[j].dot(wrench, diagonal[dof] if i == j else 0.0) for j in range(i + 1)})
        return TreeMatrix(rows)

    def main_diagonal(self) -> JointVector:
        """Return the whole matrix's diagonal, by the composite rigid body algorithm."""
        matrix = dataclasses.replace(self, diagonal=indexable(self.diagonal))
        entries = LoopedVector(len(self.diagonal))
        composites = self.frames.table(ZERO_MATRIX, self.on_node)
        for node in self.frames.inward():
            composite = composites[node.row]
            for dof, entry in zip(node.dofs, matrix.block(node, composite).main_diagonal(), strict=True):
                entries[dof] = entry
            if node.parent is not None:
                composites[node.parent] += shifted_matrix(composite, node.offset)
        return entries

    def factor(self) -> "ArticulatedFactors":
        return ArticulatedFactors(dataclasses.replace(self, diagonal=indexable(self.diagonal)))


class ArticulatedFactors:
    """The articulated-body factors of a matrix without its `entries`, for which `solve` iterates."""

    def __init__(self, matrix: ArticulatedMatrix) -> None:
        self._matrix = matrix
        self._frames = frames = matrix.frames
        # A free joint keeps the factors of its 6×6 block. Another node keeps 1 / D and U / D, in Featherstone's terms.
        self.blocks: NodeTable[tuple[list[dict[int, Scalar]], list[Scalar]]] = NodeTable(
            frames.nodes.free_count, ([dict.fromkeys(range(i), 0.0) for i in range(6)], [0.0] * 6)
        )
        self.pivots: NodeTable[tuple[Scalar, Spatial]] = NodeTable(len(frames.nodes.joints), (0.0, Spatial()))
        of_children = frames.parents_table(ZERO_MATRIX)
        for node in frames.inward():
            inertia = matrix.on_node(node.row) + (ZERO_MATRIX if node.is_lone else of_children[node.row])
            block = matrix.block(node, inertia)
            if node.parent is None:
                factors = block.factor()
                self.blocks[node.row] = factors.lower, factors.inverse_pivots
                continue
            wrench = inertia.apply(node.axes[0])
            # Beside a very stiff contact, rounding can take a pivot to zero or below, so each pivot has a floor.
            scale = sum(K.absolute(a * b) for a, b in zip(wrench.flat, node.axes[0].flat, strict=True))
            inverse_pivot = 1.0 / K.maximum(block.rows[0][0], scale * machine_epsilon() + TINY * TINY)
            gain = wrench * inverse_pivot
            self.pivots[node.row - frames.nodes.free_count] = inverse_pivot, gain
            entries = zip(LOWER_TRIANGLE, inertia.entries, strict=True)
            reduced = SymmetricSpatialMatrix([entry - gain.flat[i] * wrench.flat[j] for (i, j), entry in entries])
            of_children[node.parent] += shifted_matrix(reduced, node.offset)

    def solve(self, b: JointVector) -> JointVector:
        """Return A⁻¹ b."""
        matrix = self._matrix
        if not matrix.entries:
            return self.precondition(b)

        def product(x: JointVector, without_entries: JointVector) -> JointVector:
            total = LoopedVector.of(without_entries)
            matrix.add_entries_times(x, total)
            return total

        tolerance = matrix.norms.of_forces(b) * machine_epsilon() ** 2
        return conjugate_gradients(self.precondition, product, b, matrix.norms, tolerance)[0]

    def precondition(self, b: JointVector) -> LoopedVector:
        """Return the solution for the matrix without its `entries`."""
        frames = self._frames
        b = indexable(b)
        x = LoopedVector(len(b))
        # These are the wrenches that each node's children pass to it, and the motions that the solution gives.
        passed = frames.parents_table(Spatial())
        motions = frames.table(Spatial())
        for node in frames.inward():
            wrench = Spatial() if node.is_lone else passed[node.row]
            forces: Sequence[Scalar] = [
                b[dof] - axis.dot(wrench) for dof, axis in zip(node.dofs, node.axes, strict=True)
            ]
            if node.parent is None:
                rates = TreeFactors(*self.blocks[node.row]).solve(forces)
                if not node.is_lone:
                    motions[node.row] = node.moved(Spatial(), rates)
            else:
                inverse_pivot, gain = self.pivots[node.row - frames.nodes.free_count]
                node.pass_inward(passed, wrench + gain * forces[0])
                rates = [forces[0] * inverse_pivot]
            for dof, rate in zip(node.dofs, rates, strict=True):
                x[dof] = rate
        for node in frames.outward():
            if node.parent is not None:
                _, gain = self.pivots[node.row - frames.nodes.free_count]
                inherited = node.inherited(motions)
                x[node.dofs[0]] = rate = x[node.dofs[0]] - gain.dot(inherited)
                motions[node.row] = node.moved(inherited, [rate])
        return x
