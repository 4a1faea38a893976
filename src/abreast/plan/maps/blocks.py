"""The storage of a voxel map: blocks of 8 × 8 × 8 voxels in a hash table, and their merging into larger cubes.

A block holds one bit for each voxel, as bytes of shape (8, 8). The axes are x and y, and bit k of a byte is at z = k.
Cells at level n have an edge of 2ⁿ voxels, and their integer coordinates are arrays of shape (3, count).
"""

import itertools
from collections.abc import Callable

import numpy as np

from abreast.errors import AbreastError

BLOCK_LEVEL = 3
BLOCK_EDGE = 1 << BLOCK_LEVEL
TOP_LEVEL = 15
HALF_WIDTH = 1 << TOP_LEVEL  # A map reaches this many voxels from its origin, along each axis and in both directions.
MAX_BLOCKS = 2**21
OCTANTS = np.indices((2, 2, 2)).reshape(3, 8)
_HASH_BITS = 16
_BLOCKS_AT_ONCE = 2048  # Listing their voxels takes up to 25 MB.
_FEW_KEYS = 10_000
_LOWEST_BITS = (0x55, 0x11, 0x01)  # by level from 1: the bits of a byte at which its cells begin


def cell_keys(cells: np.ndarray) -> np.ndarray:
    """Packs each cell's coordinates into one int64."""
    x, y, z = cells.astype(np.int64) + HALF_WIDTH
    return (x << 32) | (y << 16) | z


def key_cells(keys: np.ndarray) -> np.ndarray:
    """Is the inverse of `cell_keys`."""
    return np.stack([keys >> 32, (keys >> 16) & 0xFFFF, keys & 0xFFFF]) - HALF_WIDTH


def distinct_keys(keys: np.ndarray) -> np.ndarray:
    """Does what `np.unique` does for keys that are not negative, and is several times quicker if most are repeats."""
    if len(keys) > _FEW_KEYS:  # A table keeps one key for each hash, so that only it and the collisions are sorted.
        hashes = _hashes(keys)
        table = np.full(1 << _HASH_BITS, -1)
        table[hashes] = keys
        keys = np.concatenate([table.compress(table >= 0), keys.compress(table.take(hashes) != keys)])
    keys = np.sort(keys)
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys.compress(is_first)


def places_among(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Does what `np.flatnonzero(np.isin(keys, wanted))` does, without a sort of the keys. `wanted` is sorted."""
    table = np.zeros(1 << _HASH_BITS, bool)
    table[_hashes(wanted)] = True
    places = np.flatnonzero(table.take(_hashes(keys)))
    candidates = keys.take(places)
    return places.compress(wanted.take(wanted.searchsorted(candidates), mode="clip") == candidates)


def _hashes(keys: np.ndarray) -> np.ndarray:
    """Is Knuth's multiplicative hash."""
    return ((keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _HASH_BITS)).view(np.int64)


def children_of(cells: np.ndarray) -> np.ndarray:
    """Returns the eight cells, one level down, of each cell."""
    return (2 * cells[:, :, None] + OCTANTS[:, None]).reshape(3, -1)


def require_room(blocks: float) -> None:
    """Refuses a map of more blocks than the limit."""
    if blocks > MAX_BLOCKS:
        raise AbreastError(
            f"The map would hold over {MAX_BLOCKS * BLOCK_EDGE**3:,} voxels, the limit. "
            "Use a coarser resolution=, smaller bounds= or a shorter max_range=."
        )


def cells_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns all the cells from one to another, with both included."""
    counts = (high - low + 1).clip(0)
    require_room(counts.prod(dtype=float))
    return low[:, None] + np.indices(counts).reshape(3, -1)


def set_bits(blocks: np.ndarray, bits: np.ndarray, level: int = 0) -> np.ndarray:
    """Returns the lowest voxel of each cell at that level whose bit is set, given the coordinates of the blocks."""
    flat = bits.ravel()
    used = np.flatnonzero(flat != 0)
    places = np.flatnonzero(np.unpackbits(flat[used], bitorder="little").view(bool))
    byte = used[places >> 3]
    shift = BLOCK_LEVEL - level
    mask = (1 << shift) - 1
    voxels = (blocks << BLOCK_LEVEL).take(byte >> 2 * shift, axis=1)
    voxels[0] += ((byte >> shift) & mask) << level
    voxels[1] += (byte & mask) << level
    voxels[2] += places & 7
    return voxels


def bits_where(test: Callable[[np.ndarray], np.ndarray], blocks: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Returns those of the blocks' bits whose voxels pass a test, which takes the voxels' coordinates."""
    passed = np.zeros_like(bits)
    used = np.flatnonzero(bits.any((1, 2)))
    for start in range(0, len(used), _BLOCKS_AT_ONCE):
        some = used[start : start + _BLOCKS_AT_ONCE]
        flags = np.unpackbits(bits[some], bitorder="little").view(bool)
        flags[flags] = test(set_bits(blocks[:, some], bits[some]))
        passed[some] = np.packbits(flags, bitorder="little").reshape(-1, BLOCK_EDGE, BLOCK_EDGE)
    return passed


class VoxelBlocks:
    """The blocks that exist. A voxel that is neither occupied nor free is unseen.

    Attributes:
        cells: the coordinates of each block, by slot.
        occupied, free: the bits of each block, by slot.
    """

    def __init__(self) -> None:
        self._slots: dict[int, int] = {}
        self.cells = np.zeros((3, 0), np.int64)
        self.occupied = np.zeros((0, BLOCK_EDGE, BLOCK_EDGE), np.uint8)
        self.free = self.occupied.copy()

    @property
    def unseen(self) -> np.ndarray:
        """The bits of the voxels that are neither occupied nor free, by slot."""
        return ~(self.occupied | self.free)

    def allocate(self, keys: np.ndarray) -> np.ndarray:
        """Returns the slots of the blocks with these distinct keys, and adds those that are missing."""
        slots = np.fromiter(map(self._slots.get, keys.tolist(), itertools.repeat(-1)), np.int64, len(keys))
        missing = np.flatnonzero(slots < 0)
        if len(missing):
            count = len(self._slots)
            require_room(count + len(missing))
            slots[missing] = np.arange(count, count + len(missing))
            self._slots.update(zip(keys[missing].tolist(), slots[missing].tolist(), strict=True))
            self.cells = np.concatenate([self.cells, key_cells(keys[missing])], axis=1)
            unseen = np.zeros((len(missing), BLOCK_EDGE, BLOCK_EDGE), np.uint8)
            self.occupied = np.concatenate([self.occupied, unseen])
            self.free = np.concatenate([self.free, unseen])
        return slots

    def bits_of(self, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slots of the blocks that hold these voxels, and the voxels as bits of those blocks."""
        keys = cell_keys(voxels >> BLOCK_LEVEL)
        distinct = distinct_keys(keys)
        x, y, z = voxels & (BLOCK_EDGE - 1)
        bits = np.zeros((len(distinct), BLOCK_EDGE, BLOCK_EDGE), np.uint8)
        np.bitwise_or.at(bits.reshape(-1), (distinct.searchsorted(keys) << 6) | (x << 3) | y, (1 << z).astype(np.uint8))
        return self.allocate(distinct), bits

    def mark(self, slots: np.ndarray | slice, bits: np.ndarray | np.uint8, occupied: bool) -> None:
        """Makes the voxels whose bits are set occupied, or else free."""
        gains, loses = (self.occupied, self.free) if occupied else (self.free, self.occupied)
        gains[slots] |= bits
        loses[slots] &= ~bits

    def fill(self, cells: np.ndarray, level: int, occupied: bool) -> None:
        """Makes cells of one level occupied, or else free."""
        if level >= BLOCK_LEVEL:
            require_room(cells.shape[1] * 8.0 ** (level - BLOCK_LEVEL))
        for _ in range(level - BLOCK_LEVEL if level >= BLOCK_LEVEL else level):
            cells = children_of(cells)
        if level >= BLOCK_LEVEL:
            self.mark(self.allocate(distinct_keys(cell_keys(cells))), np.uint8(0xFF), occupied)
        else:
            self.mark(*self.bits_of(cells), occupied)


def merged_cubes(blocks: np.ndarray, bits: np.ndarray, elsewhere: bool, top_level: int) -> np.ndarray:
    """Returns the fewest octree cells that make up a set of voxels, as centres and half edges (4, n) in voxels.

    Args:
        blocks, bits: the coordinates of blocks, and which of their voxels are in the set.
        elsewhere: whether the voxels of all other blocks are in the set.
        top_level: the level of the eight cells around the origin that contain everything.
    """
    lowest_voxels = []  # by level
    for level, lowest_bits in enumerate(_LOWEST_BITS):
        whole = bits[:, 0::2] & bits[:, 1::2]
        whole = whole[:, :, 0::2] & whole[:, :, 1::2]
        whole &= (whole >> (1 << level)) & lowest_bits
        merged = (whole | (whole << (1 << level))).repeat(2, axis=2).repeat(2, axis=1)
        lowest_voxels.append(set_bits(blocks, bits & ~merged, level))
        bits = whole
    cells = blocks
    is_whole = bits.ravel() != 0
    for level in range(BLOCK_LEVEL, top_level):
        parent_keys = cell_keys(cells >> 1)
        distinct = distinct_keys(parent_keys)
        siblings = np.full((len(distinct), 8), elsewhere)
        siblings[distinct.searchsorted(parent_keys), (4, 2, 1) @ (cells & 1)] = is_whole
        cells = key_cells(distinct)
        is_whole = np.asarray(siblings.all(1))
        parent, octant = np.nonzero(siblings & ~is_whole[:, None])
        lowest_voxels.append((2 * cells[:, parent] + OCTANTS[:, octant]) << level)
    top = np.full(8, elsewhere)
    top[(4, 2, 1) @ (cells + 1)] = is_whole
    lowest_voxels.append((OCTANTS[:, top] - 1) << top_level)

    counts = [voxels.shape[1] for voxels in lowest_voxels]
    cubes = np.empty((4, sum(counts)), np.float32)
    cubes[3] = np.repeat(np.float32(0.5) * (1 << np.arange(top_level + 1)), counts)
    cubes[:3] = np.concatenate(lowest_voxels, axis=1)
    cubes[:3] += cubes[3]
    return cubes
