"""Nearest neighbours in a set of points that several groups add to at once, with no lock.

Every query scans all of the first points. Of the later ones, one in 24 becomes the head of a new cell, and the others
join the cell with the nearest head. A query scans the heads, and then the cells of the nearest few. So it is exact for
small sets, and approximate for large ones. An empty position holds infinity, so a point becomes visible to other
groups as soon as all of its coordinates are stored.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.kernel import Integer, Scalar

CELL_SIZE = 64
EXACT_POINTS = 256  # These first points are stored as heads of cells that stay empty.
_POINTS_PER_HEAD = 24
_CELLS_SCANNED = 3


class NeighbourIndex(NamedTuple):
    """Several sets of points, of which the argument `tree` picks one.

    A point's address is its cell's number times `CELL_SIZE`, plus its position in that cell.
    """

    heads: K.Array  # (sets, cells × dimensions)
    points: K.Array  # (sets, cells × CELL_SIZE × dimensions)
    ids: K.Array  # (sets, cells × CELL_SIZE): the caller's number for each point. A head's is at position 0.
    cell_sizes: K.Array  # (sets, cells)
    head_counts: K.Array  # (sets, padding): the number of heads, in the first column

    def _head_count(self, tree: Integer) -> Integer:
        return K.minimum(self.head_counts.atomic_load((tree, 0)), self.cell_sizes.shape[1])

    def clear(self, tree: Integer, dimensions: int) -> None:
        """Empties a set."""
        blocks = (self._head_count(tree) + (K.lanes() - 1)) // K.lanes()
        _fill_with_infinity(self.heads, tree, 0, blocks * (K.lanes() * dimensions))
        self.head_counts[tree, 0] = 0
        K.fence()

    def nearest(self, tree: Integer, q: Sequence[Scalar]) -> Integer:
        """Returns the id of a point near `q`, or of the set's first point if all that are scanned were removed."""
        count = self._head_count(tree)
        squares, heads = _scan(self.heads, tree, 0, K.minimum(count, EXACT_POINTS), q)
        best = K.Var((squares, heads * CELL_SIZE))
        with K.when(count > EXACT_POINTS):
            squares, heads = _scan(self.heads, tree, EXACT_POINTS, count, q)
            unscanned = K.Var(squares)
            K.fence()  # A cell was emptied before its head was stored, and must be read after it.
            for _ in K.while_any(lambda: K.any_lane(unscanned.value < math.inf), limit=_CELLS_SCANNED):
                lane = K.lane_argmin(unscanned.value)
                cell = K.from_lane(heads, lane)
                unscanned.value = K.where(K.lane() == lane, math.inf, unscanned.value)
                size = K.minimum(self.cell_sizes.atomic_load((tree, cell)), CELL_SIZE)
                square, address = _scan(self.points, tree, cell * CELL_SIZE, cell * CELL_SIZE + size, q)
                least, nearest = best.value
                least = K.where(square < best.value[0], square, least)
                nearest = K.where(square < best.value[0], address, nearest)
                best.value = least, nearest
        squares, addresses = best.value
        K.fence()  # This pairs with the fence in `add`. Without it, ARM may read an id that is older than its point.
        return self.ids.atomic_load((tree, K.from_lane(addresses, K.lane_argmin(squares))))

    def add(self, tree: Integer, q: Sequence[Scalar], point_id: Integer) -> Integer:
        """Adds a point, and returns its address, or −1 if there is no room.

        Any group that finds the point also sees everything that this group stored before adding it.
        """
        target = K.Var[tuple[Integer, Integer]]((0, CELL_SIZE), uniform=True)  # a cell, and a position in it
        count = self._head_count(tree)
        with K.when((count > EXACT_POINTS) & (point_id % _POINTS_PER_HEAD != 0)):
            squares, heads = _scan(self.heads, tree, EXACT_POINTS, count, q)
            with K.when(K.any_lane(squares < math.inf)):
                cell = K.from_lane(heads, K.lane_argmin(squares))
                K.fence()  # The cell's size was set before its head was stored.
                target.value = cell, self.cell_sizes.atomic_add((tree, cell), 1)
        is_head = target.value[1] >= CELL_SIZE
        with K.when(is_head):
            target.value = self.head_counts.atomic_add((tree, 0), 1), 0
        cell = target.value[0]
        address = target.value[0] * CELL_SIZE + target.value[1]
        fits = cell < self.cell_sizes.shape[1]
        with K.when(fits):
            self.ids[tree, address] = point_id
            with K.when(is_head & (cell >= EXACT_POINTS)):
                _fill_with_infinity(self.points, tree, address * len(q), (address + CELL_SIZE) * len(q))
                self.cell_sizes[tree, cell] = 1
            K.fence()
            with K.when(cell >= EXACT_POINTS):
                _store(self.points, tree, address, q)
            with K.when(is_head):
                _store(self.heads, tree, cell, q)
        return K.where(fits, address, -1)

    def remove(self, tree: Integer, address: Integer, dimensions: int) -> None:
        """Hides a point from queries. If it is the head of a cell, it still leads them to the others there."""
        with K.when(address < EXACT_POINTS * CELL_SIZE):
            self.heads[tree, _offset(address // CELL_SIZE, dimensions)] = math.inf
        with K.when(address >= EXACT_POINTS * CELL_SIZE):
            self.points[tree, _offset(address, dimensions)] = math.inf


def _offset(k: Integer, dimensions: int) -> Integer:
    """Returns where point k's first coordinate is. Points are stored in blocks of one per lane, axis after axis."""
    return k // K.lanes() * (K.lanes() * dimensions) + k % K.lanes()


def _store(array: K.Array, tree: Integer, k: Integer, q: Sequence[Scalar]) -> None:
    for axis, x in enumerate(q):
        array[tree, _offset(k, len(q)) + axis * K.lanes()] = x


def _fill_with_infinity(array: K.Array, tree: Integer, start: Integer, stop: Integer) -> None:
    for k in K.loop(start, stop, K.lanes()):
        array[tree, k + K.lane()] = math.inf


def _scan(array: K.Array, tree: Integer, start: Integer, stop: Integer, q: Sequence[Scalar]) -> tuple[Scalar, Integer]:
    """Returns each lane's least squared distance from `q` to the points from `start` to `stop`, and that point."""
    best = K.Var[tuple[Scalar, Integer]]((math.inf, 0))
    for k in K.loop(start, stop, K.lanes()):
        offsets = [array[tree, k * len(q) + axis * K.lanes() + K.lane()] - x for axis, x in enumerate(q)]
        # Two sums are two chains of dependent additions, which the processor can overlap.
        square = sum(x * x for x in offsets[::2]) + sum(x * x for x in offsets[1::2])
        least, nearest = best.value
        best.value = K.where(square < least, square, least), K.where(square < least, k + K.lane(), nearest)
    return best.value
