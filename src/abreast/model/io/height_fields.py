"""Turning a height field into a triangle mesh, with few triangles where the ground is flat."""

import numpy as np

from abreast.model.io.mesh.meshes import MeshData

_COPLANAR_TOLERANCE = 1e-6  # Neighbouring cells that differ from one plane by less, in metres, may be merged.
_RUN_TOLERANCE = 1e-5  # A run of merged cells must stay this near to one plane, in metres.


def triangulate_height_field(heights: np.ndarray, half_x: float, half_y: float) -> MeshData:
    """Return the surface of a grid of heights, which is centred on the origin and has its rows along y.

    Within each row of cells, a run of coplanar cells becomes just two triangles.
    """
    rows, columns = heights.shape
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    vertices = np.stack([x, y, heights], -1).reshape(-1, 3)
    boundaries = np.flatnonzero(_run_boundaries(heights)).astype(np.int32)
    starts_run = boundaries[:-1] % columns < columns - 1  # The last boundary of a row starts no run.
    left = boundaries[:-1][starts_run]
    right = boundaries[1:][starts_run]
    corners = np.stack([left, right, right + columns, left, right + columns, left + columns], axis=1)
    used, faces = np.unique(corners, return_inverse=True)
    return MeshData(vertices[used], faces.reshape(-1, 3).astype(np.int32))


def _run_boundaries(heights: np.ndarray) -> np.ndarray:
    """Return a mask of shape (rows − 1, columns): for each row of cells, the columns where a run starts or ends."""
    near_edge = heights[:-1]
    rises = np.diff(heights, axis=0)  # From each cell's near edge to its far edge.
    is_planar = abs(np.diff(rises, axis=1)) < _COPLANAR_TOLERANCE
    is_straight = abs(np.diff(near_edge, 2, axis=1)) < _COPLANAR_TOLERANCE
    boundaries = np.ones(near_edge.shape, bool)
    boundaries[:, 1:-1] = ~(is_planar[:, 1:] & is_planar[:, :-1] & is_straight)

    # Slight bends add up along a run, so a run that strays from the plane of its corners keeps all of its cells.
    run_starts = np.flatnonzero(boundaries)
    run_of_point = np.cumsum(boundaries) - 1
    sag = near_edge.ravel() - np.interp(np.arange(boundaries.size), run_starts, near_edge.flat[run_starts])
    twist = rises.ravel() - rises.flat[run_starts][run_of_point]
    run_strays = np.maximum.reduceat(abs(sag) + abs(twist), run_starts) > _RUN_TOLERANCE
    return boundaries | run_strays[run_of_point].reshape(boundaries.shape)
