"""Trees of convex bounds whose leaves are the shape itself: for primitives, spheres and point clouds."""

import math
from typing import NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.plan.collision.tables import NODE

UNKNOWN = 1e9  # as a node's slack
NO_VERTICES = np.zeros((0, 12), np.float32)
_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
_CLOUD_BRANCHES = 4


class Bounds(NamedTuple):
    nodes: np.ndarray  # the root first
    vertices: np.ndarray  # four to a row
    cores: np.ndarray  # (n, 4): spheres inside the shape, by which a deep collision is found early

    def moved(self, pose: Pose) -> "Bounds":
        matrix, nodes = pose.matrix(), self.nodes.copy()
        turn, shift = matrix[:3, :3].T, matrix[:3, 3]
        nodes[:, NODE.centre] = self.nodes[:, NODE.centre] @ turn + shift
        nodes[:, NODE.axes] = (self.nodes[:, NODE.axes].reshape(-1, 3) @ turn).reshape(-1, 9)
        vertices = (self.vertices.reshape(-1, 3) @ turn + shift).astype(np.float32).reshape(-1, 12)
        return Bounds(nodes, vertices, np.c_[self.cores[:, :3] @ turn + shift, self.cores[:, 3]])

    @property
    def sphere(self) -> np.ndarray:
        """The centre and the radius of one that holds it."""
        root = self.nodes[0].astype(float)
        return np.r_[root[NODE.centre], root[NODE.reach] + root[NODE.ball]]


def rounded_box(parts: list[Bounds], exact: list[bool]) -> np.ndarray:
    """The centre, half edges and rim of one along the frame's axes that holds these. Exact parts are their cores."""
    balls = []
    for bounds, is_spheres in zip(parts, exact, strict=True):
        root = bounds.nodes[0].astype(float)
        points = bounds.vertices[: int(root[NODE.vertex_rows])].reshape(-1, 3)
        if not len(points):
            points = root[NODE.centre] + np.outer([-1, 1], root[NODE.half] @ abs(root[NODE.axes].reshape(3, 3)))
        balls.append(bounds.cores if is_spheres else np.c_[points, np.full(len(points), root[NODE.ball])])
    centres, radii = np.split(np.concatenate(balls), [3], axis=1)
    low, high = (centres - radii).min(0), (centres + radii).max(0)
    middle, half = (low + high) / 2, ((high - low) / 2 - np.median(radii)).clip(0)
    rim = (np.linalg.norm((abs(centres - middle) - half).clip(0), axis=1, keepdims=True) + radii).max()
    return np.r_[middle, half, rim]


def primitive_sizes(kind: str, size: tuple[float, ...]) -> tuple[tuple[float, float, float], float, float]:
    """The half edges of its box, its disc and its ball."""
    if kind == "box":
        return (size[0] / 2, size[1] / 2, size[2] / 2), 0.0, 0.0
    if kind == "cylinder":
        return (size[0], size[0], size[1] / 2), size[0], 0.0
    return (0.0, 0.0, size[1] / 2 if kind == "capsule" else 0.0), 0.0, size[0]


def primitive_node(half: tuple[float, float, float], disc: float, ball: float) -> tuple[float, ...]:
    """In the order of NODE's fields."""
    reach = math.hypot(disc, half[2]) if disc else math.hypot(*half)
    return 0.0, 0.0, 0.0, *_IDENTITY, *half, disc, ball, reach, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0


def primitive_bounds(kind: str, size: tuple[float, ...]) -> Bounds:
    half, disc, ball = primitive_sizes(kind, size)
    radius, longest = min(half) + ball, int(np.argmax(half))
    cores = np.zeros((min(5, math.ceil((half[longest] + ball) / max(radius, 1e-9))), 4))
    if len(cores) > 1:
        cores[:, longest] = np.linspace(-1, 1, len(cores)) * (half[longest] - min(half))
    cores[:, 3] = radius
    return Bounds(np.array([primitive_node(half, disc, ball)], np.float32), NO_VERTICES, cores)


def enclosing_sphere(spheres: np.ndarray) -> np.ndarray:
    """Nearly the smallest around these (n, 4), by stepping toward the furthest (Bădoiu and Clarkson 2003)."""
    centres, radii = spheres[:, :3], spheres[:, 3]
    centre = ((centres - radii[:, None]).min(0) + (centres + radii[:, None]).max(0)) / 2
    best = np.r_[centre, math.inf]
    for step in range(8, 40 if len(spheres) > 1 else 9):
        distances = np.sqrt(((centres - centre) ** 2).sum(1))
        far = (distances + radii).argmax()
        best = min(best, np.r_[centre, distances[far] + radii[far]], key=lambda sphere: sphere[3])
        centre = centre + (centres[far] - centre) * (1 + radii[far] / max(distances[far], 1e-9)) / (2 * step)
    return best


def sphere_bounds(spheres: np.ndarray) -> Bounds:
    """Of a set of spheres (n, 4), as they are."""
    leaves = NODE.rows(len(spheres), centre=spheres[:, :3], axes=_IDENTITY, ball=spheres[:, 3])
    *centre, radius = enclosing_sphere(spheres)
    root = NODE.rows(1, centre=centre, axes=_IDENTITY, ball=radius, slack=UNKNOWN, child=1, children=len(spheres))
    return Bounds(np.r_[root, leaves] if len(spheres) > 1 else leaves, NO_VERTICES, spheres)


def cloud_bounds(points: np.ndarray, radius: float) -> Bounds:
    """Boxes around runs of points along a Z-order curve, and a ball for each point."""
    columns = np.ascontiguousarray(points.T, np.float32)
    columns = columns.take(_z_order(columns), axis=1)
    levels = [(columns, columns)]
    while levels[0][0].shape[1] > 1:
        starts = np.arange(0, levels[0][0].shape[1], _CLOUD_BRANCHES)
        levels.insert(0, (np.minimum.reduceat(levels[0][0], starts, 1), np.maximum.reduceat(levels[0][1], starts, 1)))
    counts = [low.shape[1] for low, _ in levels]
    nodes, start = np.empty((sum(counts), NODE.width), np.float32), 0
    nodes[:] = primitive_node((0.0, 0.0, 0.0), 0.0, radius)
    nodes[-len(points) :, NODE.centre] = columns.T
    for (low, high), count, below in zip(levels, counts, counts[1:], strict=False):
        own, half, places = nodes[start : start + count], (high - low) / 2, np.arange(count)
        own[:, NODE.centre], own[:, NODE.half] = (low + half).T, half.T
        own[:, NODE.reach] = reach = np.sqrt((half * half).sum(0))
        own[:, NODE.slack] = 2 * reach
        own[:, NODE.child] = count + (_CLOUD_BRANCHES - 1) * places
        own[:, NODE.children] = np.minimum(below - _CLOUD_BRANCHES * places, _CLOUD_BRANCHES)
        start += count
    return Bounds(nodes, NO_VERTICES, np.zeros((0, 4)))


def _z_order(columns: np.ndarray) -> np.ndarray:
    low = columns.min(1, keepdims=True)
    cells = ((columns - low) * (1023 / max(float(np.ptp(columns, axis=1).max()), 1e-9))).astype(np.uint32)
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask
    return (cells[0] | cells[1] << 1 | cells[2] << 2).argsort()
