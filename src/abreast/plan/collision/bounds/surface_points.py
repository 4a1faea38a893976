"""Points that are spread over a mesh's surface. One of them inside an obstacle proves a collision without a descent."""

import numpy as np

from abreast.model.io.mesh.meshes import sample_surface
from abreast.plan.collision.bounds.tree import BoundsTree
from abreast.plan.collision.tables import NODE

NO_POINTS = np.zeros((0, 3))
_POINTS = 64
_SAMPLES = 1000


def surface_points(tree: BoundsTree) -> np.ndarray:
    """Returns points (n, 3) on a mesh's tree, each as far as can be from those before. A primitive has none."""
    triangles = _triangles(tree)
    if not len(triangles):
        return NO_POINTS
    samples, _ = sample_surface(triangles, _SAMPLES, np.random.default_rng(0))
    # The hull's corners stand out furthest, so they are the first to enter a flat obstacle.
    samples = np.concatenate([tree.hull_vertices(0), samples])
    chosen = []
    squares = ((samples - samples.mean(0)) ** 2).sum(1)
    for _ in range(_POINTS):
        chosen.append(samples[squares.argmax()])
        to_last = ((samples - chosen[-1]) ** 2).sum(1)
        squares = np.minimum(squares, to_last) if len(chosen) > 1 else to_last
    return np.array(chosen)


def _triangles(tree: BoundsTree) -> np.ndarray:
    """Returns a mesh's triangles (n, 3, 3). They are the tree's leaves, or the faces of a convex mesh's one leaf."""
    leaves = np.flatnonzero((tree.nodes[:, NODE.children] == 0) & (tree.nodes[:, NODE.vertex_rows] > 0))
    if len(leaves) != 1:
        return tree.vertices[tree.nodes[leaves, NODE.vertex].astype(int)].reshape(-1, 4, 3)[:, :3].astype(float)
    from scipy.spatial import ConvexHull

    corners = tree.hull_vertices(leaves[0]).astype(float)
    return corners[ConvexHull(corners, qhull_options="QJ").simplices]  # The option lets a flat mesh through.
