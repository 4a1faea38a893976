"""How tight each level of a part's bounds is, for people to look at."""

from typing import NamedTuple

import numpy as np

from abreast.model.io.meshes import scattered
from abreast.plan.collision.bounds.primitive_bounds import UNKNOWN
from abreast.plan.collision.parts import Part
from abreast.plan.collision.tables import NODE

_SAMPLES = 2000


class Tightness(NamedTuple):
    radius: float  # of the sphere around the part
    slack: float  # how far its first convex bound stands off from it
    finest: str  # what the last test is made against


def root_points(part: Part) -> np.ndarray:
    """The vertices of its first bound, if that is a hull."""
    root = part.bounds.nodes[0]
    return part.bounds.vertices[int(root[NODE.vertex]) :][: int(root[NODE.vertex_rows])].reshape(-1, 3).astype(float)


def tightness(part: Part) -> Tightness:
    nodes, radius = part.bounds.nodes, float(part.bounds.sphere[3])
    leaves = nodes[nodes[:, NODE.children] == 0]
    if part.exact or not leaves[0, NODE.vertex_rows]:
        return Tightness(radius, 0.0, f"{len(leaves)} spheres" if len(leaves) > 1 else "the shape itself")
    if len(leaves) == 1:
        corners = np.unique(part.bounds.vertices[int(leaves[0, NODE.vertex]) :].reshape(-1, 3), axis=0)
        return Tightness(radius, float(nodes[0, NODE.slack]), f"a hull of {len(corners)} corners")
    slack = float(nodes[0, NODE.slack])
    if slack >= UNKNOWN and len(root_points(part)):
        slack = (
            _deepest_hollow(root_points(part), part.bounds.vertices[int(leaves[:, NODE.vertex].min()) :])
            + nodes[0, NODE.ball]
        )
    return Tightness(radius, slack, f"{len(leaves):,} triangles")


def _deepest_hollow(corners: np.ndarray, rows: np.ndarray) -> float:
    """An estimate, from points on the hull to points on the triangles."""
    from scipy.spatial import ConvexHull, KDTree

    rng = np.random.default_rng(0)
    on_mesh, _ = scattered(rows.reshape(-1, 4, 3)[:, :3].astype(float), 25 * _SAMPLES, rng)
    on_hull, _ = scattered(corners[ConvexHull(corners, qhull_options="QJ").simplices], _SAMPLES, rng)
    return float(KDTree(on_mesh).query(on_hull)[0].max())
