"""Symmetric joint-space matrices with the tree's sparsity: an entry couples a degree of freedom to its ancestors.

Equalities and tendons may add a few more.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.tree import KinematicTree

Entries = Mapping[tuple[int, int], Scalar]  # by (row, column), with the column at or below the row


def rounding() -> float:
    """Return the relative precision of the kernel's floats."""
    return 2.0**-23 if K.real() is K.float32 else 2.0**-52


class TreeMatrix:
    """A symmetric matrix of traced values. Its methods return new matrices."""

    def __init__(self, rows: list[dict[int, Scalar]]) -> None:
        self.rows = rows  # each row of the lower triangle, as a dict by column

    @staticmethod
    def zeros(tree: KinematicTree) -> "TreeMatrix":
        return TreeMatrix([{j: 0.0 for j in tree.chains[link] if j <= i} for i, link in enumerate(tree.dof_links)])

    def plus(self, entries: Entries) -> "TreeMatrix":
        rows = [dict(row) for row in self.rows]
        for (i, j), value in entries.items():
            rows[i][j] = rows[i].get(j, 0.0) + value
        return TreeMatrix(rows)

    def plus_links(self, frames: Frames, terms: Mapping[int, Any]) -> "TreeMatrix":
        """Add Jᵀ T J for a 6×6 term T on each link: the composite rigid body algorithm (Featherstone 2008, 6.2)."""
        tree = frames.tree
        rows = [dict(row) for row in self.rows]
        composite = dict(terms)
        for link in range(len(tree.links) - 1, 0, -1):
            if link not in composite:
                continue
            for placed in tree.joints_of[link]:
                for i in placed.dofs:
                    force = composite[link].apply(frames.axes[i])
                    rows[i] = {j: frames.axes[j].dot(force, entry) for j, entry in rows[i].items()}
            parent = tree.links[link].parent
            composite[parent] = composite[parent] + composite[link] if parent in composite else composite[link]
        return TreeMatrix(rows)

    def times(self, x: Sequence[Scalar], start: Sequence[Scalar] | None = None) -> list[Scalar]:
        """Return start + self · x."""
        result: list[Scalar] = [0.0] * len(x) if start is None else list(start)
        for i, row in enumerate(self.rows):
            for j, entry in row.items():
                result[i] = result[i] + entry * x[j]
                if j != i:
                    result[j] = result[j] + entry * x[i]
        return result

    def trace(self) -> Scalar:
        return sum(row[i] for i, row in enumerate(self.rows))

    def factor(self) -> "Factor":
        """Factorise as Lᵀ D L from the leaves inward, which makes no new entries in a tree (Featherstone 2008, 6.5)."""
        rows = [dict(row) for row in self.rows]
        inverse_pivots: list[Scalar] = [0.0] * len(rows)
        for k in reversed(range(len(rows))):
            # Rounding beside a very stiff contact can take a pivot to zero or below.
            inverse_pivots[k] = 1.0 / K.clip(rows[k].pop(k), self.rows[k][k] * rounding())
            ratios = {i: entry * inverse_pivots[k] for i, entry in rows[k].items()}
            for i, ratio in ratios.items():
                for j in ratios:
                    if j <= i:
                        rows[i][j] = rows[i].get(j, 0.0) - ratio * rows[k][j]
            rows[k] = ratios
        return Factor(rows, inverse_pivots)


class Factor:
    """The factors Lᵀ D L of a `TreeMatrix` A."""

    def __init__(self, lower: list[dict[int, Scalar]], inverse_pivots: list[Scalar]) -> None:
        self._lower = lower
        self._inverse_pivots = inverse_pivots

    def _inward(self, b: Sequence[Scalar]) -> list[Scalar]:
        """Return L⁻ᵀ b."""
        x = list(b)
        for k in reversed(range(len(x))):
            for i, ratio in self._lower[k].items():
                x[i] = x[i] - ratio * x[k]
        return x

    def solve(self, b: Sequence[Scalar]) -> list[Scalar]:
        """Return A⁻¹ b."""
        x = self._inward(b)
        for k, row in enumerate(self._lower):
            x[k] = x[k] * self._inverse_pivots[k]
            for i, ratio in row.items():
                x[k] = x[k] - ratio * x[i]
        return x

    def inverse_form(self, b: Sequence[Scalar]) -> Scalar:
        """Return bᵀ A⁻¹ b."""
        x = self._inward(b)
        return dot([entry * entry for entry in x], self._inverse_pivots)
