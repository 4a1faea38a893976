"""Finding the voxels that touch a region of space, such as a robot, by testing the balls around cells of an octree."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abreast.plan.maps.blocks import (
    BLOCK_LEVEL,
    OCTANTS,
    bits_where,
    cell_keys,
    children_of,
    distinct_keys,
    key_cells,
    places_among,
    require_room,
)

HALF_DIAGONAL = math.sqrt(3) / 2
_CELLS_WORTH_A_TEST = 100  # Fewer are split without one, since a launch costs as much as some hundreds of tests.


class GridRegion(NamedTuple):
    """A region, as seen from a map's grid.

    Attributes:
        touches: takes centres (n, 3) in the world and a radius, and returns which of those balls touch the region.
        T_world_grid: the 4 × 4 matrix from the grid, whose unit of length is a voxel.
    """

    touches: Callable[[np.ndarray, float], np.ndarray]
    T_world_grid: np.ndarray
    resolution: float

    def cells(self, cells: np.ndarray, level: int) -> np.ndarray:
        """Returns whether the ball around each cell touches the region."""
        centres = self.T_world_grid[:3, :3] @ ((cells + 0.5) * 2**level) + self.T_world_grid[:3, 3:]
        return self.touches(centres.T, HALF_DIAGONAL * self.resolution * 2**level)

    def voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Returns whether each of many voxels touches the region. Most are ruled out by their blocks."""
        keys = cell_keys(voxels >> BLOCK_LEVEL)
        blocks = distinct_keys(keys)
        places = places_among(keys, blocks[self.cells(key_cells(blocks), BLOCK_LEVEL)])
        touching = np.zeros(len(keys), bool)
        touching[places] = self.cells(voxels[:, places], 0)
        return touching

    def blocks(self, top_level: int) -> np.ndarray:
        """Returns all the blocks that touch the region, within the eight cells of that level around the origin."""
        cells = OCTANTS - 1
        for level in range(top_level, BLOCK_LEVEL, -1):
            if cells.shape[1] >= _CELLS_WORTH_A_TEST:
                cells = cells[:, self.cells(cells, level)]
            require_room(cells.shape[1] * 4)
            cells = children_of(cells)
        return cells[:, self.cells(cells, BLOCK_LEVEL)]

    def bits(self, blocks: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """Returns those of the blocks' bits whose voxels touch the region."""
        used = np.flatnonzero(bits.any((1, 2)))
        used = used[self.cells(blocks[:, used], BLOCK_LEVEL)]
        touching = np.zeros_like(bits)
        touching[used] = bits_where(lambda voxels: self.cells(voxels, 0), blocks[:, used], bits[used])
        return touching
