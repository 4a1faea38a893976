"""The Hessian when contacts join branches of the tree: 3×3 tiles, of which only those in use are worked on.

It is all loops, to keep the code small. A tile that a lane does not need is zero there, and so changes nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.tree_matrix import TreeMatrix, rounding

Tile = list[list[Scalar]]  # by row
_THREE = range(3)


def tiles_between(first: Iterable[int], second: Iterable[int]) -> list[tuple[int, list[float]]]:
    """For two chains of degrees of freedom: each tile's signs, + on the second alone and − on the first alone."""
    ones, others = set(first), set(second)
    return [
        (tile, [float((dof in others) - (dof in ones)) for dof in range(3 * tile, 3 * tile + 3)])
        for tile in sorted({dof // 3 for dof in ones ^ others})
    ]


class _Pivot(NamedTuple):
    """A diagonal tile as Lᵀ D L."""

    ratios: list[Scalar]  # L's entries (2, 1), (2, 0) and (1, 0)
    inverses: list[Scalar]

    @staticmethod
    def of(tile: Tile, floors: Sequence[Scalar]) -> "_Pivot":
        last = 1.0 / K.clip(tile[2][2], floors[2])
        a, b = tile[2][1] * last, tile[2][0] * last
        middle, across = 1.0 / K.clip(tile[1][1] - a * tile[2][1], floors[1]), tile[1][0] - a * tile[2][0]
        c = across * middle
        return _Pivot([a, b, c], [1.0 / K.clip(tile[0][0] - b * tile[2][0] - c * across, floors[0]), middle, last])

    def inward(self, x: Sequence[Scalar]) -> list[Scalar]:
        a, b, c = self.ratios
        middle = x[1] - a * x[2]
        return [x[0] - b * x[2] - c * middle, middle, x[2]]

    def scaled(self, x: Sequence[Scalar]) -> list[Scalar]:
        return [own * inverse for own, inverse in zip(x, self.inverses, strict=True)]

    def outward(self, x: Sequence[Scalar]) -> list[Scalar]:
        a, b, c = self.ratios
        middle = x[1] - c * x[0]
        return [x[0], middle, x[2] - b * x[0] - a * middle]


class TiledMatrix:
    """The lower triangle."""

    def __init__(self, frames: Frames, start: TreeMatrix) -> None:
        self._length = len(start.rows)
        self._size = size = -(-self._length // 3)
        self._axes = K.Table(_in_threes(frames.axes, Spatial()))
        self._entries = _Rows(size * (size + 1) // 2, 9)
        self._starts = K.Table([i * (i + 1) // 2 for i in range(size)])
        self._in_use = K.Scratch(size * (size + 1) // 2, K.int32, uniform=True, fill=0)
        rows = start.rows + [{dof: 1.0} for dof in range(self._length, 3 * size)]
        for i, j in sorted({(i // 3, j // 3) for i, row in enumerate(rows) for j in row}):
            self._in_use[self._flat(i, j)] = 1
            self[i, j] = [[rows[3 * i + r].get(3 * j + c, 0.0) for c in _THREE] for r in _THREE]

    def _flat(self, i: Scalar, j: Scalar) -> Scalar:
        return self._starts[i] + j

    def __getitem__(self, place: tuple[Scalar, Scalar]) -> Tile:
        return _in_threes(self._entries[self._flat(*place)], None)

    def __setitem__(self, place: tuple[Scalar, Scalar], tile: Tile) -> None:
        self._entries[self._flat(*place)] = [entry for row in tile for entry in row]

    def _add_products(self, place: Scalar, left: Sequence[Any], right: Sequence[Any]) -> None:
        with K.when(self._in_use[place] == 0):
            self._entries[place], self._in_use[place] = [0.0] * 9, 1
        for c in _THREE:
            for r in _THREE:
                column = self._entries.columns[3 * r + c]
                column[place] = dot(left[r], right[c], column[place])

    def add_between(self, tiles: K.Table[Any], span: tuple[Scalar, Scalar], lever: Vec3, stiffness: Any) -> None:
        """Add Jᵀ·stiffness·J, for the motion of one link against another. `span` picks their `tiles_between`."""
        earlier: K.Records[Any] = K.Records(self._size)
        for k in K.loop(*span):
            tile, signs = tiles[k]
            columns = [
                Spatial(axis.angular, axis.at(lever * K.clip(-sign, 0.0))) * sign
                for axis, sign in zip(self._axes[tile], signs, strict=True)
            ]
            earlier.append((tile, [column.flat for column in columns]))
            forces = [stiffness.apply(column).flat for column in columns]
            start = self._starts[tile]
            for other, other_columns in earlier:
                self._add_products(start + other, forces, other_columns)

    def solve(self, b: Sequence[Scalar]) -> list[Scalar]:
        """By elimination from the leaves inward, which overwrites the matrix."""
        size = self._size
        x, floors, pivots = _Rows(size, 3), _Rows(size, 3), _Rows(size, 6)
        for k, own in enumerate(_in_threes(b, 0.0)):
            x[k] = own
        for k in K.loop(size):  # Rounding beside a very stiff contact can take a pivot to zero or below.
            floors[k] = [own[r] * rounding() for r, own in enumerate(self[k, k])]
        for k in K.loop(size - 1, -1, -1):
            pivot = _Pivot.of(self[k, k], floors[k])
            pivots[k], x[k] = [*pivot.ratios, *pivot.inverses], (rest := pivot.inward(x[k]))
            row, earlier = self._starts[k], K.Records[Scalar](size)
            for i in K.loop(0, k):
                with K.when(self._in_use[self._flat(k, i)] != 0):
                    # From here on, this tile is kept by columns.
                    self[k, i] = columns = [pivot.inward(column) for column in zip(*self[k, i], strict=True)]
                    earlier.append(i)
                    ratios = [[-own for own in pivot.scaled(column)] for column in columns]
                    x[i] = [dot(own, rest, old) for own, old in zip(ratios, x[i], strict=True)]
                    start = self._starts[i]
                    for j in earlier:
                        self._add_products(start + j, ratios, _in_threes(self._entries[row + j], None))
        for k in K.loop(size):
            left = K.Var(x[k])
            for j in K.loop(0, k):
                with K.when(self._in_use[self._flat(k, j)] != 0):
                    rows, known = zip(*self[k, j], strict=True), [-own for own in x[j]]
                    left.value = [dot(own, known, old) for own, old in zip(rows, left.value, strict=True)]
            pivot = _Pivot(pivots[k][:3], pivots[k][3:])
            x[k] = pivot.outward(pivot.scaled(left.value))
        return [own for k in range(size) for own in x[k]][: self._length]


class _Rows:
    def __init__(self, count: int, width: int) -> None:
        self.columns = [K.Scratch(count) for _ in range(width)]

    def __getitem__(self, k: Scalar) -> list[Scalar]:
        return [column[k] for column in self.columns]

    def __setitem__(self, k: Scalar, values: Sequence[Scalar]) -> None:
        for column, value in zip(self.columns, values, strict=True):
            column[k] = value


def _in_threes(values: Sequence[Any], padding: Any) -> list[list[Any]]:
    return [[*values[k : k + 3], padding, padding][:3] for k in range(0, len(values), 3)]
