"""`RowSet`, which is all that the solver knows of a kind of constraint, and the values that its methods take.

The Jacobian is never stored as a matrix. A product J v reads the motions of joints and links from tables. The products
Jᵀ f and Jᵀ D J are summed on joints and on links, and one pass over the tree carries the links' sums to the joints.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.collision.lanes import each_distinct, is_uniform
from abreast.sim.rigid.constraints.costs import ConstraintCost, RowBlock
from abreast.sim.rigid.joint_vectors import JointVector, LazySequence
from abreast.sim.rigid.tree_matrix import TreeMatrix

RowValues = K.Records[list[Scalar]]  # a number for each row of each block of a set

LOWER_TRIANGLE = tuple((i, j) for i in range(6) for j in range(i + 1))


class SymmetricSpatialMatrix(NamedTuple):
    """A symmetric 6×6 matrix that maps a motion to a wrench. The entries are in the order of `LOWER_TRIANGLE`."""

    entries: list[Scalar]

    def __add__(self, other: "SymmetricSpatialMatrix") -> "SymmetricSpatialMatrix":  # type: ignore[override]
        return SymmetricSpatialMatrix([a + b for a, b in zip(self.entries, other.entries, strict=True)])

    def apply(self, motion: Spatial) -> Spatial:
        entry = dict(zip(LOWER_TRIANGLE, self.entries, strict=True))
        return Spatial.of([dot([entry[max(i, j), min(i, j)] for j in range(6)], motion.flat) for i in range(6)])


class ContactLinks:
    """The links on which contacts can act. Each has a slot, which is its row in the tables that traced loops index."""

    def __init__(self, frames: Frames, links: Iterable[int]) -> None:
        self.frames = frames
        self.slots = {link: slot for slot, link in enumerate(sorted(set(links)))}
        self.axes = K.Table(frames.axes or [Spatial()])

    def tables(self, vector: Sequence[Scalar]) -> "MotionTables":
        """Return a joint-space vector in the form that products with Jacobians take."""
        motions = self.frames.motions(vector)
        return MotionTables(K.Table(vector), _LinkMotions([motions[link] for link in self.slots] or [Spatial()]))

    def sums(self, row_sets: Sequence["RowSet"]) -> "ConstraintSums":
        """Return empty sums for some sets of rows."""
        return TreeSums(self, row_sets)


class _LinkMotions(K.Table[Spatial]):
    """A motion for each slot. There are few links, so a pass for each slot that the lanes ask for beats a gather."""

    def __getitem__(self, index: Scalar) -> Spatial:
        if is_uniform(index):
            return super().__getitem__(index)
        motion = K.Var(Spatial())
        for slot in each_distinct(index):
            motion.value = super().__getitem__(slot)
        return motion.value


class MotionTables(NamedTuple):
    """A joint-space vector, such as a velocity or an acceleration, prepared for products with Jacobians.

    Attributes:
        joints: the vector's entries, by degree of freedom.
        links: the spatial motion that the vector gives to each of the contact links, by slot.
    """

    joints: K.Table[Scalar] | LazySequence[Scalar]
    links: K.Table[Spatial] | K.Rows[Spatial]


class Accumulator(Protocol):
    def add(self, row: Scalar, terms: Sequence[Scalar]) -> None:
        """Add `terms` to a row of sums, which may vary by lane."""


class SumTable:
    """Rows of sums, which a traced loop adds to. A column that nothing adds to stays a constant zero."""

    def __init__(self, rows: int, width: int, used_rows: Iterable[int]) -> None:
        self._used_rows = list(used_rows)
        self._columns = [K.Scratch(max(rows, 1)) for _ in range(width)]
        self._is_written = [False] * width
        for column in self._columns:
            for row in self._used_rows:
                column[row] = 0.0

    def add(self, row: Scalar, terms: Sequence[Scalar]) -> None:
        """Add `terms` to the first columns of a row, which may vary by lane."""
        if not is_uniform(row):
            for uniform_row in each_distinct(row):
                self.add(uniform_row, terms)
            return
        for k, term in enumerate(terms):
            old = self._columns[k][row]
            new = old + term
            if new is not old:
                self._columns[k][row] = new
                self._is_written[k] = True

    def totals(self) -> dict[int, list[Scalar]]:
        """Return the sums of each row that is in use."""
        columns = list(zip(self._columns, self._is_written, strict=True))
        return {row: [column[row] if written else 0.0 for column, written in columns] for row in self._used_rows}


class ConstraintSums(ABC):
    """Accumulates Jᵀ f and Jᵀ D J over some sets of rows. Each set adds to the attributes that suit its Jacobian.

    Attributes:
        joint_forces: the forces on single degrees of freedom.
        joint_hessians: for each degree of freedom, its diagonal entry and the two entries to the left of that.
        link_wrenches: by slot, the wrench about the link's origin, in the world's axes.
        link_hessians: by slot, the entries of a `SymmetricSpatialMatrix` in the same frame.
        unrolled_forces, unrolled_hessian: the terms of rows that are traced one by one, outside any loop.
    """

    joint_forces: Accumulator
    joint_hessians: Accumulator
    link_wrenches: Accumulator
    link_hessians: Accumulator
    unrolled_forces: dict[int, Scalar]
    unrolled_hessian: dict[tuple[int, int], Scalar]

    @abstractmethod
    def qfrc_constraint(self) -> JointVector:
        """Return Jᵀ f, the constraints' force on each degree of freedom."""


class TreeSums(ConstraintSums):
    """The sums of an unrolled model, which also give its Hessian."""

    joint_forces: SumTable
    joint_hessians: SumTable
    link_wrenches: SumTable
    link_hessians: SumTable

    def __init__(self, links: ContactLinks, row_sets: Sequence["RowSet"]) -> None:
        self._links = links
        nv = links.frames.tree.nv
        slot_count = len(links.slots)
        dofs = sorted({dof for rows in row_sets for dof in rows.dofs})
        hessian_slots = sorted({slot for rows in row_sets for slot in rows.slots})
        self.joint_forces = SumTable(nv, 1, dofs)
        self.joint_hessians = SumTable(nv, 3, dofs)
        self.link_wrenches = SumTable(slot_count, 6, range(slot_count))
        self.link_hessians = SumTable(slot_count, len(LOWER_TRIANGLE), hessian_slots)
        self.unrolled_forces = dict.fromkeys(range(nv), 0.0)
        self.unrolled_hessian = defaultdict(float)

    def qfrc_constraint(self) -> JointVector:
        on_joints = self.joint_forces.totals()
        wrenches = self.link_wrenches.totals()
        on_links = {link: Spatial.of(wrenches[slot]) for link, slot in self._links.slots.items()}
        direct = [on_joints.get(dof, [0.0])[0] + force for dof, force in self.unrolled_forces.items()]
        return self._links.frames.joint_forces(on_links, direct)

    def joint_hessian(self, mass: TreeMatrix) -> TreeMatrix:
        """Return M + Jᵀ D J, without the terms on links."""
        bands = self.joint_hessians.totals()
        on_joints = {
            (i, i - k): entry for i, band in bands.items() for k, entry in enumerate(band) if i - k in mass.rows[i]
        }
        return mass.plus(on_joints).plus(self.unrolled_hessian)

    def hessian(self, mass: TreeMatrix) -> TreeMatrix:
        """Return M + Jᵀ D J."""
        by_slot = self.link_hessians.totals()
        on_links = {
            link: SymmetricSpatialMatrix(by_slot[slot]) for link, slot in self._links.slots.items() if slot in by_slot
        }
        return self.joint_hessian(mass.plus_links(self._links.frames, on_links))


class RowSet(ABC):
    """The constraints of one kind, as a list of blocks that has the same length in all the lanes of a group.

    Attributes:
        slots: the rows of `ConstraintSums.link_hessians` that the set adds to.
        dofs: the rows of `ConstraintSums.joint_forces` and `joint_hessians` that the set adds to.
        coupled: whether the rows join branches of the tree, so that their Hessian lacks the tree's sparsity.
    """

    blocks: K.Records[RowBlock]
    cost: ConstraintCost
    slots: Sequence[int] = ()
    dofs: Sequence[int] = ()
    coupled = False

    def indexed_blocks(self) -> Iterator[tuple[Scalar, RowBlock]]:
        """Loop over the blocks, and yield each with its index. The loop is traced, unless a subclass unrolls it."""
        for k in self.blocks.indices():
            yield k, self.blocks[k]

    @abstractmethod
    def jac_times(self, block: RowBlock, vector: MotionTables) -> list[Scalar]:
        """Return J × vector for one block."""

    @abstractmethod
    def jac_transpose_times(self, block: RowBlock, forces: Sequence[Scalar], out: ConstraintSums) -> None:
        """Add one block's Jᵀ × forces to `out`."""

    @abstractmethod
    def add_hessian(self, block: RowBlock, cost_hessian: Sequence[Scalar], out: ConstraintSums) -> None:
        """Add one block's Jᵀ × cost_hessian × J to `out`. The solver does not call this for a `coupled` set."""

    def jac_times_all(self, vector: MotionTables) -> RowValues:
        """Return J × vector for every block."""
        products = self.blocks.parallel()
        for k, block in self.indexed_blocks():
            products[k] = self.jac_times(block, vector)
        return products

    def residuals(self, qacc: MotionTables) -> RowValues:
        """Return J qacc − aref for every block."""
        residuals = self.blocks.parallel()
        for k, block in self.indexed_blocks():
            residuals[k] = [a - aref for a, aref in zip(self.jac_times(block, qacc), block.aref, strict=True)]
        return residuals


def any_active(row_sets: Sequence[RowSet]) -> K.Condition:
    """Return whether any block has a weight in this lane."""
    active: K.Var[K.Condition] = K.Var(False)
    for rows in row_sets:
        for _, block in rows.indexed_blocks():
            active.value = active.value | (block.weight > 0)
    return active.value
