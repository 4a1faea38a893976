"""What the solver asks of a set of constraints, and the sums through which it reaches the joints.

A row with Jacobian J, reference acceleration r and weight D has the residual x = J·qacc − r. Its force is
−D·y, where y is x clamped: to (−∞, 0] for a row that only pushes, and to ±bound for dry friction.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.frames import Frames
from abreast.sim.matrix import TreeMatrix

TRIANGLE = tuple((i, j) for i in range(6) for j in range(i + 1))


class Block(NamedTuple):
    """Rows that share a weight. It is zero in the lanes where they do not exist."""

    weight: Scalar
    bound: Scalar | None
    references: list[Scalar]
    jacobian: Any  # in the form that its set understands

    def clamped(self, residual: Scalar) -> Scalar:
        return K.clip(residual, high=0.0) if self.bound is None else K.clip(residual, -self.bound, self.bound)

    def is_quadratic(self, residual: Scalar) -> Scalar:
        return residual < 0.0 if self.bound is None else abs(residual) < self.bound

    def forces(self, residuals: Sequence[Scalar]) -> list[Scalar]:
        return [-(self.weight * self.clamped(x)) for x in residuals]

    def curvatures(self, residuals: Sequence[Scalar]) -> list[Scalar]:
        return [K.where(self.is_quadratic(x), self.weight, 0.0) for x in residuals]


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
        self.link_stiffnesses = _Sums(slots, len(TRIANGLE), range(slots))

    def forces(self) -> list[Scalar]:
        frames, direct, wrenches = self._places.frames, self.joint_forces.totals(), self.link_wrenches.totals()
        by_link = {link: Spatial.of(wrenches[slot]) for link, slot in self._places.slots.items()}
        return frames.joint_forces(by_link, [direct.get(dof, [0.0])[0] for dof in range(frames.tree.nv)])

    def stiffened(self, mass: TreeMatrix) -> TreeMatrix:
        bands, stiffnesses = self.joint_curvatures.totals(), self.link_stiffnesses.totals()
        direct = {
            (i, i - k): entry for i, band in bands.items() for k, entry in enumerate(band) if i - k in mass.rows[i]
        }
        by_link = {link: Stiffness(stiffnesses[slot]) for link, slot in self._places.slots.items()}
        return mass.plus(direct).plus_links(self._places.frames, by_link)


class RowSet(ABC):
    """Constraints of one kind, as a list of blocks that the group shares."""

    blocks: K.Records[Block]
    dofs: Sequence[int] = ()  # those that it pushes directly
    coupled = False  # whether it joins branches of the tree, so that the Hessian loses its sparsity

    @abstractmethod
    def measure(self, block: Block, rates: Rates) -> list[Scalar]:
        """J·rates, for each row."""

    def measure_all(self, rates: Rates, less_references: bool = False) -> K.Records[list[Scalar]]:
        def measure(block: Block) -> list[Scalar]:
            pairs = zip(self.measure(block, rates), block.references, strict=True)
            return [value - reference if less_references else value for value, reference in pairs]

        return self.blocks.map(measure)

    @abstractmethod
    def push(self, block: Block, forces: list[Scalar], loads: Loads) -> None:
        """Add Jᵀ·forces."""

    @abstractmethod
    def stiffen(self, block: Block, curvatures: list[Scalar], loads: Any) -> None:
        """Add Jᵀ·diag(curvatures)·J: to `Loads`, or to a `DenseMatrix` if the set is coupled."""
