"""A positive definite band matrix in each lane, and its LDLᵀ factors."""

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar


class Banded:
    """Only the unknowns from `first` to `end` are free. There must be `width` rows before and after them."""

    def __init__(self, most_rows: int, width: int, first: Scalar, end: Scalar) -> None:
        self._width, self._first, self._end = width, first, end
        self._entries, self._inverse_pivots = K.Scratch(most_rows * width), K.Scratch(most_rows, fill=0.0)

    def clear(self) -> None:
        self._zero(self._first - self._width, self._end + self._width)

    def _zero(self, first: Scalar, end: Scalar) -> None:
        for row in K.loop(first, end):
            for back in range(self._width):
                self._entries[row * self._width + back] = 0.0

    def add(self, base: Scalar, row: int, column: int, value: Scalar) -> None:
        """To the entry at base + row and base + column, which is at or below the diagonal."""
        self._entries[base * self._width + (row * self._width + row - column)] += value

    def factor(self) -> None:
        entries, width = self._entries, self._width
        self._zero(self._first - width, self._first)
        for row in K.loop(self._first, self._end):
            start = row * width
            scaled = [entries[start + back] for back in range(width)]
            pivot = scaled[0]
            for back in reversed(range(1, width)):
                above = [-entries[start + (further - back - back * width)] for further in range(back + 1, width)]
                scaled[back] = dot(reversed(scaled[back + 1 :]), reversed(above), scaled[back])
                entries[start + back] = ratio = scaled[back] * self._inverse_pivots[row - back]
                pivot = pivot - ratio * scaled[back]
            self._inverse_pivots[row] = 1.0 / K.clip(pivot, 1e-6 * scaled[0] + 1e-30)

    def solve(self, x: K.Scratch) -> None:
        """In place. `x` must be zero where it is not free."""
        entries, width, backs = self._entries, self._width, range(self._width - 1, 0, -1)
        for row in K.loop(self._first, self._end):
            x[row] = dot([-entries[row * width + back] for back in backs], [x[row - back] for back in backs], x[row])
        for row in K.loop(self._end - 1, self._first - 1, -1):
            below = [-entries[row * width + (back * width + back)] for back in backs]
            x[row] = dot(below, [x[row + back] for back in backs], x[row] * self._inverse_pivots[row])
