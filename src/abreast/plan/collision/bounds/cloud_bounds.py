"""The tree of bounds of a point cloud, which is built anew for every frame of a camera."""

import numpy as np

from abreast.geometry.bvh.builder import parent_boxes, z_order
from abreast.geometry.shapes.rounded_box import RoundedBox
from abreast.geometry.vector import Vec3
from abreast.plan.collision.bounds.primitive_bounds import primitive_node
from abreast.plan.collision.bounds.tree import NO_SPHERES, NO_VERTICES, BoundsTree
from abreast.plan.collision.tables import NODE

_BRANCHING = 4


def cloud_bounds(points: np.ndarray, radius: float) -> BoundsTree:
    """Returns a ball for each of the points (n, 3), under axis-aligned boxes around runs along a Morton curve."""
    columns = np.ascontiguousarray(points.T, np.float32)
    columns = columns.take(z_order(columns), axis=1)
    levels = [(columns, columns)]  # the lower and upper corners of each level's boxes, from the root down
    while levels[0][0].shape[1] > 1:
        levels.insert(0, parent_boxes(*levels[0], _BRANCHING, axis=1))
    counts = [low.shape[1] for low, _ in levels]
    nodes = np.empty((sum(counts), NODE.width), np.float32)
    nodes[:] = primitive_node(RoundedBox(Vec3(), 0.0, radius))
    nodes[-len(points) :, NODE.centre] = columns.T
    start = 0
    for (low, high), count, count_below in zip(levels, counts, counts[1:], strict=False):
        rows = nodes[start : start + count]
        half = (high - low) / 2
        reach = np.sqrt((half * half).sum(0))
        positions = np.arange(count)
        rows[:, NODE.centre] = (low + half).T
        rows[:, NODE.half] = half.T
        rows[:, NODE.reach] = reach
        rows[:, NODE.slack] = 2 * reach
        rows[:, NODE.child] = count + (_BRANCHING - 1) * positions
        rows[:, NODE.children] = np.minimum(count_below - _BRANCHING * positions, _BRANCHING)
        start += count
    return BoundsTree(nodes, NO_VERTICES, NO_SPHERES)
