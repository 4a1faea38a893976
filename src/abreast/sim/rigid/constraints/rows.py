"""What the solver asks of a set of constraints, and the sums through which it reaches the joints."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.constraints.costs import Block, Law
from abreast.sim.rigid.tree_matrix import TreeMatrix

TRIANGLE = tuple((i, j) for i in range(6) for j in range(i + 1))


class Places:
    """The links that contacts can push, numbered so that loops can index them."""

    def __init__(self, frames: Frames, links: Iterable[int]) -> None:
        self.frames = frames
        self.slots = {link: slot for slot, link in enumerate(sorted(set(links)))}


class Rates:
    """Joint velocities or accelerations, and the links' motions that follow, as tables."""

    def __init__(self, places: Places, rates: Sequence[Scalar]) -> None:
        motions = places.frames.motions(rates)
        self.joints = K.Table(rates)
        self.links = K.Table([motions[link] for link in places.slots] or [Spatial()])


class _Sums:
    """Rows of sums that a loop adds to. Entries that nothing adds to stay constant zeros."""

    def __init__(self, rows: int, width: int, used: Iterable[int]) -> None:
        self._used = list(used)
        self._columns = [K.Scratch(max(rows, 1)) for _ in range(width)]
        self._changed = [False] * width
        for column in self._columns:
            for row in self._used:
                column[row] = 0.0

    def add(self, row: Scalar, *terms: Sequence[Scalar]) -> None:
        """Add each of `terms` to the start of a row."""
        for k, addends in enumerate(zip(*terms, strict=True)):
            old = self._columns[k][row]
            if (new := sum(addends, old)) is not old:
                self._columns[k][row], self._changed[k] = new, True

    def totals(self) -> dict[int, list[Scalar]]:
        columns = list(zip(self._columns, self._changed, strict=True))
        return {row: [column[row] if changed else 0.0 for column, changed in columns] for row in self._used}


class Stiffness(NamedTuple):
    """A symmetric 6×6 matrix, by its lower triangle."""

    entries: list[Scalar]

    def __add__(self, other: "Stiffness") -> "Stiffness":  # type: ignore[override]
        return Stiffness([a + b for a, b in zip(self.entries, other.entries, strict=True)])

    def apply(self, motion: Spatial) -> Spatial:
        entry = dict(zip(TRIANGLE, self.entries, strict=True))
        return Spatial.of([dot([entry[max(i, j), min(i, j)] for j in range(6)], motion.flat) for i in range(6)])


class Loads:
    """Jᵀ·force and Jᵀ·D·J, gathered joint by joint and link by link."""

    def __init__(self, places: Places, sets: Sequence["RowSet"]) -> None:
        self._places = places
        nv, dofs = places.frames.tree.nv, sorted({dof for rows in sets for dof in rows.dofs})
        slots = len(places.slots)
        self.joint_forces = _Sums(nv, 1, dofs)
        self.joint_curvatures = _Sums(nv, 3, dofs)  # the diagonal and the two entries before it
        self.link_wrenches = _Sums(slots, 6, range(slots))
        stiffened = {slot for rows in sets for slot in rows.slots}
        self.link_stiffnesses = _Sums(slots, len(TRIANGLE), sorted(stiffened))
        self.unrolled_forces: list[Scalar] = [0.0] * nv
        self.unrolled_curvatures: dict[tuple[int, int], Scalar] = defaultdict(float)

    def forces(self) -> list[Scalar]:
        frames, direct, wrenches = self._places.frames, self.joint_forces.totals(), self.link_wrenches.totals()
        by_link = {link: Spatial.of(wrenches[slot]) for link, slot in self._places.slots.items()}
        start = [direct.get(dof, [0.0])[0] + own for dof, own in enumerate(self.unrolled_forces)]
        return frames.joint_forces(by_link, start)

    def stiffened(self, mass: TreeMatrix) -> TreeMatrix:
        bands, stiffnesses = self.joint_curvatures.totals(), self.link_stiffnesses.totals()
        direct = {
            (i, i - k): entry for i, band in bands.items() for k, entry in enumerate(band) if i - k in mass.rows[i]
        }
        by_link = {
            link: Stiffness(stiffnesses[slot]) for link, slot in self._places.slots.items() if slot in stiffnesses
        }
        return mass.plus(direct).plus_links(self._places.frames, by_link).plus(self.unrolled_curvatures)


class RowSet(ABC):
    """Constraints of one kind, as a list of blocks that the group shares."""

    blocks: K.Records[Block]
    law: Law
    slots: Iterable[int] = ()  # the links that it holds against the world
    dofs: Sequence[int] = ()  # those that it pushes directly
    coupled = False  # whether it joins branches of the tree, so that the Hessian loses its sparsity

    def each(self) -> Iterator[tuple[Scalar, Block]]:
        """A loop over the blocks, with their places."""
        for k in self.blocks.indices():
            yield k, self.blocks[k]

    @abstractmethod
    def measure(self, block: Block, rates: Rates) -> list[Scalar]:
        """J·rates, for each row."""

    def measure_all(self, rates: Rates, less_references: bool = False) -> K.Records[list[Scalar]]:
        results = self.blocks.parallel()
        for k, block in self.each():
            pairs = zip(self.measure(block, rates), block.references, strict=True)
            results[k] = [value - reference if less_references else value for value, reference in pairs]
        return results

    @abstractmethod
    def push(self, block: Block, forces: list[Scalar], loads: Loads) -> None:
        """Add Jᵀ·forces."""

    @abstractmethod
    def stiffen(self, block: Block, curvatures: list[Scalar], loads: Loads) -> None:
        """Add Jᵀ·curvatures·J, if the set is not coupled."""
