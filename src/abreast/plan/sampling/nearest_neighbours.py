"""Nearest neighbours in a set that several groups add to at once, with no lock.

The first points are scanned one and all. Of the later ones, one in 24 heads a cell, and the others join the cell with
the nearest head; a query scans the heads, then the cells of the nearest few. So it is exact for small sets, and
approximate for large ones. An empty place holds infinity: a point is there as soon as all its coordinates are.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.kernel import Scalar

CELL = 64
FIRST_POINTS = 256
_ONE_HEAD_IN, _CELLS_SCANNED = 24, 3


class Neighbours(NamedTuple):
    """`owner` picks one set from the arrays. A place is a head's number × CELL, plus a point's place in that cell."""

    heads: Any  # (owners, cells × dimensions), the first points included
    points: Any  # (owners, cells × CELL × dimensions)
    names: Any  # (owners, cells × CELL): each point's number. A head's is kept at place 0 of its cell.
    taken: Any  # (owners, cells): how many places of each cell
    counts: Any  # (owners, any): the number of heads

    def _heads(self, owner: Scalar) -> Scalar:
        return K.minimum(self.counts.atomic_load((owner, 0)), self.taken.shape[1])

    def clear(self, owner: Scalar, dimensions: int) -> None:
        _empty(self.heads, owner, 0, (self._heads(owner) + (K.lanes() - 1)) // K.lanes() * (K.lanes() * dimensions))
        self.counts[owner, 0] = 0
        K.fence()

    def nearest(self, owner: Scalar, q: Sequence[Scalar]) -> Scalar:
        """A point's number. If all that is scanned has been removed, it is the first point's."""
        count = self._heads(owner)
        squares, heads = _scan(self.heads, owner, 0, K.minimum(count, FIRST_POINTS), q)
        best = K.Var((squares, heads * CELL))
        with K.when(count > FIRST_POINTS):
            squares, heads = _scan(self.heads, owner, FIRST_POINTS, count, q)
            left = K.Var(squares)
            K.fence()  # A cell was emptied before its head was stored, and must be read after it.
            for _ in K.while_any(lambda: K.any_lane(left.value < math.inf), limit=_CELLS_SCANNED):
                lane = K.lane_argmin(left.value)
                cell, left.value = K.from_lane(heads, lane), K.where(K.lane() == lane, math.inf, left.value)
                taken = K.minimum(self.taken.atomic_load((owner, cell)), CELL)
                own = _scan(self.points, owner, cell * CELL, cell * CELL + taken, q)
                best.value = tuple(
                    K.where(own[0] < best.value[0], new, old) for new, old in zip(own, best.value, strict=True)
                )
        squares, places = best.value
        K.fence()  # It pairs with the one in `add`. Without it, ARM may read a name that is older than its point.
        return self.names.atomic_load((owner, K.from_lane(places, K.lane_argmin(squares))))

    def add(self, owner: Scalar, q: Sequence[Scalar], name: Scalar) -> Scalar:
        """Returns its place, or −1 if there is no room. What the group stored before is seen by whoever finds it."""
        chosen, count = K.Var((0, CELL), uniform=True), self._heads(owner)
        with K.when((count > FIRST_POINTS) & (name % _ONE_HEAD_IN != 0)):
            squares, heads = _scan(self.heads, owner, FIRST_POINTS, count, q)
            with K.when(K.any_lane(squares < math.inf)):
                cell = K.from_lane(heads, K.lane_argmin(squares))
                K.fence()  # The cell's count was set before its head was stored.
                chosen.value = cell, self.taken.atomic_add((owner, cell), 1)
        leads = chosen.value[1] >= CELL
        with K.when(leads):
            chosen.value = self.counts.atomic_add((owner, 0), 1), 0
        cell, place = chosen.value[0], chosen.value[0] * CELL + chosen.value[1]
        fits = cell < self.taken.shape[1]
        with K.when(fits):
            self.names[owner, place] = name
            with K.when(leads & (cell >= FIRST_POINTS)):
                _empty(self.points, owner, place * len(q), (place + CELL) * len(q))
                self.taken[owner, cell] = 1
            K.fence()
            with K.when(cell >= FIRST_POINTS):
                _store(self.points, owner, place, q)
            with K.when(leads):
                _store(self.heads, owner, cell, q)
        return K.where(fits, place, -1)

    def remove(self, owner: Scalar, place: Scalar, dimensions: int) -> None:
        """The head of a cell goes on leading to the others there."""
        with K.when(place < FIRST_POINTS * CELL):
            self.heads[owner, _start(place // CELL, dimensions)] = math.inf
        with K.when(place >= FIRST_POINTS * CELL):
            self.points[owner, _start(place, dimensions)] = math.inf


def _start(k: Scalar, dimensions: int) -> Scalar:
    """Of the kth point. A group's worth of points are together, one coordinate after another."""
    return k // K.lanes() * (K.lanes() * dimensions) + k % K.lanes()


def _store(array: K.Array, owner: Scalar, k: Scalar, q: Sequence[Scalar]) -> None:
    for axis, x in enumerate(q):
        array[owner, _start(k, len(q)) + axis * K.lanes()] = x


def _empty(array: K.Array, owner: Scalar, start: Scalar, stop: Scalar) -> None:
    for k in K.loop(start, stop, K.lanes()):
        array[owner, k + K.lane()] = math.inf


def _scan(array: K.Array, owner: Scalar, start: Scalar, stop: Scalar, q: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
    """Each lane's least squared distance among those points, and which it is."""
    best = K.Var((math.inf, 0))
    for k in K.loop(start, stop, K.lanes()):
        offsets = [array[owner, k * len(q) + axis * K.lanes() + K.lane()] - x for axis, x in enumerate(q)]
        square = sum(x * x for x in offsets[::2]) + sum(x * x for x in offsets[1::2])
        least, place = best.value
        best.value = K.where(square < least, square, least), K.where(square < least, k + K.lane(), place)
    return best.value
