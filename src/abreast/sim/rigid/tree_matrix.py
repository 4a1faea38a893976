"""This module holds sparse symmetric matrices in joint space, such as the mass matrix, and their factorisation.

The sparsity is that of the kinematic tree: a degree of freedom is coupled only to its ancestors and descendants.
Equalities and tendons may add a few other entries. The pattern is known while tracing, so zeros cost nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.tree import KinematicTree
from abreast.sim.rigid.crba import LinkMatrix, crba

Entries = Mapping[tuple[int, int], Scalar]  # The keys are (row, column), with column ≤ row.


def machine_epsilon() -> float:
    """Return the machine epsilon of the kernel's floats, which is the gap between 1 and the next number."""
    return 2.0**-23 if K.real() is K.float32 else 2.0**-52


class JointFactors(Protocol):
    def solve(self, b: Sequence[Scalar], /) -> Sequence[Scalar]: ...


class JointMatrix(Protocol):
    """What a step does with a symmetric matrix in joint space: a `TreeMatrix`, or a looped `ArticulatedMatrix`."""

    def plus(self, entries: Entries, /) -> Self: ...

    def plus_diagonal(self, diagonal: Sequence[Scalar], /) -> Self: ...

    def plus_scaled(self, scale: Scalar, other: Self, /) -> Self: ...

    def times(self, x: Sequence[Scalar], start: Sequence[Scalar] | None = None, /) -> Sequence[Scalar]: ...

    def trace(self) -> Scalar: ...

    def main_diagonal(self) -> Sequence[Scalar]: ...

    def factor(self) -> JointFactors: ...


class TreeMatrix:
    """A symmetric matrix of traced values. Its methods return new matrices.

    Attributes:
        rows: the rows of the lower triangle, each as a dict by column.
    """

    def __init__(self, rows: list[dict[int, Scalar]]) -> None:
        self.rows = rows

    @staticmethod
    def zeros(tree: KinematicTree) -> "TreeMatrix":
        """Return the matrix with an explicit zero for each degree of freedom and each of its ancestors."""
        return TreeMatrix([{j: 0.0 for j in tree.chains[link] if j <= i} for i, link in enumerate(tree.dof_links)])

    def plus(self, entries: Entries) -> "TreeMatrix":
        """Return this matrix plus the entries, which may lie outside its pattern."""
        rows = [dict(row) for row in self.rows]
        for (i, j), value in entries.items():
            rows[i][j] = rows[i].get(j, 0.0) + value
        return TreeMatrix(rows)

    def plus_links(self, frames: Frames, link_matrices: Mapping[int, LinkMatrix]) -> "TreeMatrix":
        """Return this matrix plus Jᵀ T J for each link's 6×6 matrix T, by the composite rigid body algorithm."""
        return TreeMatrix(crba(frames, link_matrices, self.rows))

    def plus_scaled(self, scale: Scalar, other: "TreeMatrix") -> "TreeMatrix":
        """Return this matrix plus scale × other."""
        return self.plus({(i, j): scale * entry for i, row in enumerate(other.rows) for j, entry in row.items()})

    def plus_diagonal(self, diagonal: Sequence[Scalar]) -> "TreeMatrix":
        return self.plus({(dof, dof): entry for dof, entry in enumerate(diagonal)})

    def times(self, x: Sequence[Scalar], start: Sequence[Scalar] | None = None) -> list[Scalar]:
        """Return start + A x, where A is this matrix."""
        product: list[Scalar] = [0.0] * len(x) if start is None else list(start)
        for i, row in enumerate(self.rows):
            for j, entry in row.items():
                product[i] = product[i] + entry * x[j]
                if j != i:
                    product[j] = product[j] + entry * x[i]
        return product

    def trace(self) -> Scalar:
        """Return the sum of the diagonal."""
        return sum(row[i] for i, row in enumerate(self.rows))

    def main_diagonal(self) -> list[Scalar]:
        return [row[i] for i, row in enumerate(self.rows)]

    def factor(self, magnitudes: Sequence[Scalar] | None = None) -> "TreeFactors":
        """Return the factors Lᵀ D L (Featherstone 2008, section 6.5).

        Elimination runs from the leaves to the root, which causes no fill-in where the sparsity is a tree's.
        If the matrix is a Schur complement, `magnitudes` is its diagonal before the subtraction.
        """
        magnitudes = magnitudes or self.main_diagonal()
        rows = [dict(row) for row in self.rows]
        inverse_pivots: list[Scalar] = [0.0] * len(rows)
        for k in reversed(range(len(rows))):
            # Beside a very stiff contact, rounding can take a pivot to zero or below, so each pivot has a floor.
            inverse_pivots[k] = 1.0 / K.clip(rows[k].pop(k), magnitudes[k] * machine_epsilon())
            multipliers = {i: entry * inverse_pivots[k] for i, entry in rows[k].items()}
            for i, multiplier in multipliers.items():
                for j in multipliers:
                    if j <= i:
                        rows[i][j] = rows[i].get(j, 0.0) - multiplier * rows[k][j]
            rows[k] = multipliers
        return TreeFactors(rows, inverse_pivots)


class TreeFactors:
    """The factors of a `TreeMatrix` A = Lᵀ D L, where L is unit lower triangular and D is diagonal."""

    def __init__(self, lower: list[dict[int, Scalar]], inverse_pivots: list[Scalar]) -> None:
        self.lower = lower
        self.inverse_pivots = inverse_pivots

    def solve_upper(self, b: Sequence[Scalar]) -> list[Scalar]:
        """Return L⁻ᵀ b."""
        x = list(b)
        for k in reversed(range(len(x))):
            for i, multiplier in self.lower[k].items():
                x[i] = x[i] - multiplier * x[k]
        return x

    def solve(self, b: Sequence[Scalar]) -> list[Scalar]:
        """Return A⁻¹ b."""
        return self.solve_lower(self.solve_upper(b))

    def solve_lower(self, b: Sequence[Scalar]) -> list[Scalar]:
        """Return L⁻¹ D⁻¹ b."""
        x = list(b)
        for k, row in enumerate(self.lower):
            x[k] = x[k] * self.inverse_pivots[k]
            for i, multiplier in row.items():
                x[k] = x[k] - multiplier * x[i]
        return x

    def inverse_form(self, b: Sequence[Scalar]) -> Scalar:
        """Return the quadratic form bᵀ A⁻¹ b, which takes half the work of `solve`."""
        x = self.solve_upper(b)
        return dot([entry * entry for entry in x], self.inverse_pivots)
