"""Measures how tight a part's bounds are, for `abreast inspect` and the viewer."""

from typing import NamedTuple

import numpy as np

from abreast.model.io.mesh.meshes import sample_surface
from abreast.plan.collision.bounds.tree import UNKNOWN_SLACK
from abreast.plan.collision.parts import RobotPart
from abreast.plan.collision.tables import NODE

_SAMPLES = 2000


class Tightness(NamedTuple):
    """The sizes of one part's bounds, in metres."""

    radius: float  # of the sphere around the part
    slack: float  # the greatest distance from its outermost convex bound to the shape
    finest: str  # the leaves of its tree, in words


def root_points(part: RobotPart) -> np.ndarray:
    """Returns the vertices of the part's outermost bound, which has none unless it is a hull."""
    return part.bounds.hull_vertices(0).astype(float)


def tightness(part: RobotPart) -> Tightness:
    """Measures a part's bounds. For a mesh that is far from convex, the slack is an estimate."""
    nodes = part.bounds.nodes
    radius = float(part.bounds.sphere[3])
    leaves = nodes[nodes[:, NODE.children] == 0]
    if part.exact or not leaves[0, NODE.vertex_rows]:
        return Tightness(radius, 0.0, f"{len(leaves)} spheres" if len(leaves) > 1 else "the shape itself")
    if len(leaves) == 1:
        corners = np.unique(part.bounds.vertices[int(leaves[0, NODE.vertex]) :].reshape(-1, 3), axis=0)
        return Tightness(radius, float(nodes[0, NODE.slack]), f"a hull of {len(corners)} corners")
    slack = float(nodes[0, NODE.slack])
    if slack >= UNKNOWN_SLACK and len(root_points(part)):
        triangle_rows = part.bounds.vertices[int(leaves[:, NODE.vertex].min()) :]
        slack = _deepest_hollow(root_points(part), triangle_rows) + nodes[0, NODE.ball]
    return Tightness(radius, slack, f"{len(leaves):,} triangles")


def _deepest_hollow(corners: np.ndarray, rows: np.ndarray) -> float:
    """Estimates the greatest distance from a hull's surface to the triangles, from random points on both."""
    from scipy.spatial import ConvexHull, KDTree

    rng = np.random.default_rng(0)
    on_mesh, _ = sample_surface(rows.reshape(-1, 4, 3)[:, :3].astype(float), 25 * _SAMPLES, rng)
    on_hull, _ = sample_surface(corners[ConvexHull(corners, qhull_options="QJ").simplices], _SAMPLES, rng)
    return float(KDTree(on_mesh).query(on_hull)[0].max())
