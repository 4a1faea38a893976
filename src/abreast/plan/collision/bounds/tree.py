"""A shape's tree of convex bounds, on the host. Its leaves together are the shape itself."""

import math
from typing import NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.plan.collision.tables import NODE

UNKNOWN_SLACK = 1e9
NO_VERTICES = np.zeros((0, 12), np.float32)
NO_SPHERES = np.zeros((0, 4))


class BoundsTree(NamedTuple):
    """The rows that one shape adds to the tables."""

    nodes: np.ndarray  # rows of NODE, from the root
    vertices: np.ndarray  # (n, 12): four vertices in each row
    inner_spheres: np.ndarray  # (n, 4): centres and radii of spheres inside the shape, which find deep collisions early

    def moved(self, T_new_old: Pose) -> "BoundsTree":
        """Returns the tree in another frame."""
        matrix = T_new_old.matrix()
        R_transposed = matrix[:3, :3].T
        position = matrix[:3, 3]
        nodes = self.nodes.copy()
        nodes[:, NODE.centre] = self.nodes[:, NODE.centre] @ R_transposed + position
        nodes[:, NODE.axes] = (self.nodes[:, NODE.axes].reshape(-1, 3) @ R_transposed).reshape(-1, 9)
        vertices = (self.vertices.reshape(-1, 3) @ R_transposed + position).astype(np.float32).reshape(-1, 12)
        spheres = np.c_[self.inner_spheres[:, :3] @ R_transposed + position, self.inner_spheres[:, 3]]
        return BoundsTree(nodes, vertices, spheres)

    @property
    def sphere(self) -> np.ndarray:
        """The centre and the radius of a bounding sphere."""
        root = self.nodes[0].astype(float)
        return np.r_[root[NODE.centre], root[NODE.reach] + root[NODE.ball]]

    def hull_vertices(self, index: int) -> np.ndarray:
        """Returns the vertices (n, 3) of a node, which has none unless it is a hull."""
        node = self.nodes[index]
        return self.vertices[int(node[NODE.vertex]) :][: int(node[NODE.vertex_rows])].reshape(-1, 3)


def enclosing_sphere(spheres: np.ndarray) -> np.ndarray:
    """Returns nearly the smallest sphere around spheres (n, 4), by Bădoiu and Clarkson's steps toward the furthest."""
    centres = spheres[:, :3]
    radii = spheres[:, 3]
    centre = ((centres - radii[:, None]).min(0) + (centres + radii[:, None]).max(0)) / 2
    best = np.r_[centre, math.inf]
    for step in range(8, 40 if len(spheres) > 1 else 9):
        distances = np.sqrt(((centres - centre) ** 2).sum(1))
        far = (distances + radii).argmax()
        best = min(best, np.r_[centre, distances[far] + radii[far]], key=lambda sphere: sphere[3])
        centre = centre + (centres[far] - centre) * (1 + radii[far] / max(distances[far], 1e-9)) / (2 * step)
    return best


def enclosing_box(trees: list[BoundsTree], are_spheres: list[bool]) -> np.ndarray:
    """Returns the centre, the half edges and the ball of an axis-aligned rounded box around several shapes.

    `are_spheres` says of each shape whether its inner spheres are all of it.
    """
    balls = []
    for tree, is_spheres in zip(trees, are_spheres, strict=True):
        root = tree.nodes[0].astype(float)
        points = tree.hull_vertices(0)
        if not len(points):
            points = root[NODE.centre] + np.outer([-1, 1], root[NODE.half] @ abs(root[NODE.axes].reshape(3, 3)))
        balls.append(tree.inner_spheres if is_spheres else np.c_[points, np.full(len(points), root[NODE.ball])])
    centres, radii = np.split(np.concatenate(balls), [3], axis=1)
    low = (centres - radii).min(0)
    high = (centres + radii).max(0)
    middle = (low + high) / 2
    half = ((high - low) / 2 - np.median(radii)).clip(0)
    ball = (np.linalg.norm((abs(centres - middle) - half).clip(0), axis=1, keepdims=True) + radii).max()
    return np.r_[middle, half, ball]
