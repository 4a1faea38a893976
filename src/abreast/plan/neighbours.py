"""Nearest neighbours in a set that several groups add to at once, with no lock.

The first points, and then one in 24, each head a cell. The others join the cell with the nearest head. A query scans
the heads, then the few cells with the nearest heads. So it is exact for small sets, and approximate for large ones.
An empty place holds infinity, and so is never nearest: a point is there as soon as all its coordinates are.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.kernel import Scalar

CELL = 64
ALL_HEADS = 256
_ONE_HEAD_IN, _CELLS_SCANNED = 24, 3


class Neighbours(NamedTuple):
    """`owner` picks one set from the arrays."""

    heads: Any  # (owners, cells / CELL, dimensions × CELL)
    points: Any  # (owners, cells, dimensions × CELL)
    names: Any  # (owners, cells, CELL + 1): each point's number, then how many places are taken
    counts: Any  # (owners, any): the number of cells

    def clear(self, owner: Scalar) -> None:
        for block in K.loop((self._cells(owner) + (CELL - 1)) // CELL):
            _empty(self.heads, owner, block)
        self.counts[owner, 0] = 0
        K.fence()

    def _cells(self, owner: Scalar) -> Scalar:
        return K.minimum(self.counts.atomic_load((owner, 0)), self.points.shape[1])

    def _nearest_heads(self, owner: Scalar, q: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
        best = K.Var((math.inf, 0))
        _scan(best, 0, self._cells(owner), q, lambda k, axis: self.heads[owner, k // CELL, k % CELL + axis * CELL + K.lane()])
        return best.value

    def nearest(self, owner: Scalar, q: Sequence[Scalar]) -> Scalar:
        """A point's number. The set must not be empty."""
        squares, cells = self._nearest_heads(owner, q)
        left, best = K.Var(squares), K.Var((math.inf, 0))
        for _ in K.while_any(lambda: K.any_lane(left.value < math.inf), limit=K.where(self._cells(owner) < ALL_HEADS, 1, _CELLS_SCANNED)):
            lane = K.lane_argmin(left.value)
            cell = K.from_lane(cells, lane)
            left.value = K.where(K.lane() == lane, math.inf, left.value)
            count = K.minimum(self.names.atomic_load((owner, cell, CELL)), CELL)
            _scan(best, cell * CELL, count, q, lambda k, axis: self.points[owner, cell, k + axis * CELL + K.lane()])
        squares, places = best.value
        lane = K.lane_argmin(squares)
        place = K.from_lane(places, lane)  # If all that was scanned has been removed, this is the first point.
        return self.names.atomic_load((owner, place // CELL, place % CELL))

    def add(self, owner: Scalar, q: Sequence[Scalar], name: Scalar) -> Scalar:
        """Returns its place, or −1 if there is no room. What the group stored before is seen by whoever finds the point."""
        chosen = K.Var((0, CELL), uniform=True)
        with K.when((self._cells(owner) >= ALL_HEADS) & (name % _ONE_HEAD_IN != 0)):
            squares, cells = self._nearest_heads(owner, q)
            cell = K.from_lane(cells, K.lane_argmin(squares))
            chosen.value = cell, self.names.atomic_add((owner, cell, CELL), 1)
        opens = chosen.value[1] >= CELL
        with K.when(opens):
            chosen.value = self.counts.atomic_add((owner, 0), 1), 0
        cell, place = chosen.value
        fits = cell < self.points.shape[1]
        with K.when(fits):
            with K.when(opens):
                _empty(self.points, owner, cell)
                self.names[owner, cell, CELL] = 1
            self.names[owner, cell, place] = name
            K.fence()
            for axis, x in enumerate(q):
                self.points[owner, cell, axis * CELL + place] = x
            with K.when(opens):
                K.fence()
                for axis, x in enumerate(q):
                    self.heads[owner, cell // CELL, axis * CELL + cell % CELL] = x
        return K.where(fits, cell * CELL + place, -1)

    def remove(self, owner: Scalar, place: Scalar) -> None:
        cell = place // CELL
        self.points[owner, cell, place % CELL] = math.inf
        with K.when(self.names.atomic_load((owner, cell, CELL)) == 1):
            self.heads[owner, cell // CELL, cell % CELL] = math.inf


def _empty(array: K.Array, owner: Scalar, row: Scalar) -> None:
    for k in K.loop(0, array.shape[2], K.lanes()):
        array[owner, row, k + K.lane()] = math.inf


def _scan(best: Any, first: Scalar, count: Scalar, q: Sequence[Scalar], load: Callable[[Scalar, int], Scalar]) -> None:
    """Keep each lane's least squared distance, and its place."""
    for k in K.loop(0, count, K.lanes()):
        offsets = [load(k, axis) - x for axis, x in enumerate(q)]
        square = sum(x * x for x in offsets[::2]) + sum(x * x for x in offsets[1::2])
        least, place = best.value
        best.value = K.where(square < least, square, least), K.where(square < least, first + k + K.lane(), place)
