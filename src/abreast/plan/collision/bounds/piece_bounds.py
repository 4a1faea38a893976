"""The tree of bounds of a union of convex pieces, such as a mesh's triangles or the pieces of a user's obstacle."""

import numpy as np

from abreast.geometry.bvh.builder import oriented_box_levels
from abreast.plan.collision.bounds.tree import NO_SPHERES, BoundsTree
from abreast.plan.collision.tables import NODE


def piece_bounds(pieces: np.ndarray, radius: np.ndarray | float = 0.0) -> BoundsTree:
    """Returns oriented boxes above a leaf for each of the pieces (n, k, 3): its vertices' hull, swept by its radius."""
    radii = np.broadcast_to(radius, len(pieces))
    rows_per_leaf = -(-pieces.shape[1] // 4)
    levels = []
    leaves: list[np.ndarray] = []  # the pieces, in the order of their rows of vertices
    for level, centre, axes, half in oriented_box_levels(pieces):
        count = len(level.counts)
        is_leaf = level.is_leaf
        inner = np.flatnonzero(~is_leaf)
        reach = np.linalg.norm(half, axis=1)
        ball = np.maximum.reduceat(radii[level.items], level.starts)
        least_ball = np.minimum.reduceat(radii[level.items], level.starts)
        rows = NODE.rows(count, centre=centre, axes=axes, half=half, reach=reach, ball=ball)
        rows[inner, NODE.slack] = (2 * reach + (ball - least_ball))[inner]
        rows[inner, NODE.children] = 2
        rows[inner, NODE.child] = count - inner + 2 * np.arange(len(inner))
        rows[is_leaf, NODE.vertex_rows] = rows_per_leaf
        rows[is_leaf, NODE.vertex] = rows_per_leaf * (sum(map(len, leaves)) + np.arange(is_leaf.sum()))
        levels.append(rows)
        leaves.append(level.items[level.starts[is_leaf]])
    padded = np.arange(4 * rows_per_leaf).clip(max=pieces.shape[1] - 1)  # The last vertex fills the last row.
    vertices = pieces[np.concatenate(leaves)][:, padded].reshape(-1, 12)
    return BoundsTree(np.concatenate(levels), vertices.astype(np.float32), NO_SPHERES)
