"""A full symmetric matrix, for when contacts join branches of the tree. It is all loops, to keep the code small."""

from collections.abc import Sequence

from abreast import kernel as K
from abreast.kernel import Scalar
from abreast.model.frames import Frames
from abreast.sim.matrix import TreeMatrix, rounding


class DenseMatrix:
    """The lower triangle, row after row."""

    def __init__(self, frames: Frames, start: TreeMatrix) -> None:
        self.axes = K.Table(frames.axes)
        self._size = len(start.rows)
        self._entries = K.Scratch(self._size * (self._size + 1) // 2, fill=0.0)
        for i, row in enumerate(start.rows):
            for j, entry in row.items():
                self[i, j] = entry

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, place: tuple[Scalar, Scalar]) -> Scalar:
        return self._entries[_flat(*place)]

    def __setitem__(self, place: tuple[Scalar, Scalar], entry: Scalar) -> None:
        self._entries[_flat(*place)] = entry

    def solve(self, b: Sequence[Scalar]) -> list[Scalar]:
        """By L D Lᵀ, which overwrites the matrix."""
        x, inverse_pivots, unscaled = (K.Scratch(self._size) for _ in range(3))
        for i, entry in enumerate(b):
            x[i] = entry
        for i in K.loop(self._size):
            pivot, remainder = K.Var(self[i, i]), K.Var(x[i])
            for j in K.loop(i):
                entry = K.Var(self[i, j])
                for k in K.loop(j):
                    entry.value -= unscaled[k] * self[j, k]
                unscaled[j] = entry.value
                self[i, j] = ratio = entry.value * inverse_pivots[j]
                pivot.value -= ratio * entry.value
                remainder.value -= ratio * x[j]
            inverse_pivots[i] = 1.0 / K.clip(pivot.value, self[i, i] * rounding())
            x[i] = remainder.value
        for i in K.loop(self._size):
            x[i] *= inverse_pivots[i]
        for i in K.loop(self._size - 1, 0, -1):
            for j in K.loop(i):
                x[j] -= self[i, j] * x[i]
        return [x[i] for i in range(self._size)]


def _flat(i: Scalar, j: Scalar) -> Scalar:
    return i * (i + 1) // 2 + j
