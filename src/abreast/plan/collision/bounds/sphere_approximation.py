"""Approximates a part by spheres, to about a centimetre. The spheres guide optimisers, and never decide validity."""

import hashlib
import io

import numpy as np

from abreast.kernel.compiler.cache import cached
from abreast.model.io.mesh.meshes import sample_surface
from abreast.plan.collision.parts import RobotPart
from abreast.plan.collision.tables import NODE

_VERSION = "covers 1"  # Change this when the method changes, to invalidate the cache.
_EXCESS = 0.008  # metres by which a sphere may stand out of its part, unless too many spheres are then needed
_MAX_SPHERES = 20
_SAMPLES = 500
_CENTRES = 400
_MAX_UNCOVERED = 0.01  # the fraction of the surface that may stay uncovered
_approximations: dict[bytes, np.ndarray] = {}


def approximating_spheres(part: RobotPart) -> np.ndarray:
    """Returns the centres and radii (n, 4) of a part's spheres. They are cached in memory and on disk."""
    if part.exact:
        return part.bounds.inner_spheres

    def build() -> bytes:
        file = io.BytesIO()
        _, pieces = _convex_decomposition(part, 0, levels=3)
        np.save(file, np.concatenate([_covering_spheres(points, ball) for points, ball in pieces]))
        return file.getvalue()

    key = hashlib.sha256(part.bounds.nodes[:64].tobytes() + part.bounds.vertices[:256].tobytes()).digest()
    if key not in _approximations:
        if len(_approximations) > 4096:
            _approximations.clear()
        _approximations[key] = np.load(io.BytesIO(cached([_VERSION, key.hex()], build)), allow_pickle=False)
    return _approximations[key]


def _node_points(part: RobotPart, index: int) -> tuple[np.ndarray, float]:
    """Returns points and a radius, such that the node lies within that radius of the points' hull."""
    node = part.bounds.nodes[index].astype(float)
    points = part.bounds.hull_vertices(index)
    if not len(points):
        angles = (np.arange(16) + 0.5) * np.pi / 8
        ring = np.c_[np.cos(angles), np.sin(angles)]
        half, disc = (node[NODE.half], node[NODE.disc])
        outline = np.sign(ring) * (half[:2] - disc) + disc * ring
        points = np.concatenate([np.c_[outline, np.full(16, z)] for z in (-half[2], half[2])])
        points = points @ node[NODE.axes].reshape(3, 3) + node[NODE.centre]
    # The jitter gives a flat or thin shape a hull.
    return points + np.random.default_rng(0).uniform(-1e-4, 1e-4, points.shape), node[NODE.ball]


def _convex_decomposition(part: RobotPart, index: int, levels: int) -> tuple[float, list[tuple[np.ndarray, float]]]:
    """Returns a volume and convex pieces that cover a node. A hull gives way to its halves if they are much smaller."""
    from scipy.spatial import ConvexHull

    nodes = part.bounds.nodes
    points, ball = _node_points(part, index)
    children = index + int(nodes[index, NODE.child]) + np.arange(int(nodes[index, NODE.children]))
    volume = ConvexHull(points, qhull_options="QJ").volume
    if len(children) == 1 and nodes[children[0], NODE.vertex_rows] > 1:
        return _convex_decomposition(part, int(children[0]), levels)
    if levels and len(children) and (nodes[children, NODE.vertex_rows] > 1).all():
        volumes, pieces = zip(*(_convex_decomposition(part, int(child), levels - 1) for child in children), strict=True)
        if sum(volumes) < 0.8 * volume:
            return sum(volumes), [piece for child_pieces in pieces for piece in child_pieces]
    return volume, [(points, ball)]


def _covering_spheres(points: np.ndarray, ball: float) -> np.ndarray:
    """Covers a hull's surface greedily, choosing among spheres inside the hull that are each grown by the excess."""
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import cdist

    hull = ConvexHull(points, qhull_options="QJ")
    rng = np.random.default_rng(0)
    surface, faces = sample_surface(points[hull.simplices], _SAMPLES, rng)
    # Each centre goes inward from a point of the surface until its sphere meets another face.
    normals = hull.equations[faces[:_CENTRES], :3]
    depths = -(surface[:_CENTRES] @ hull.equations[:, :3].T + hull.equations[:, 3])
    closing = 1 - normals @ hull.equations[:, :3].T
    radii = np.where(closing > 1e-3, (depths + 0.002) / closing.clip(1e-3), np.inf).min(1)
    centres = surface[:_CENTRES] - normals * radii[:, None]
    radii = -(centres @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1) + ball
    surface = np.r_[surface, points[hull.vertices]]
    gaps = cdist(centres, surface) + ball - radii[:, None]
    excess = min(_EXCESS, radii.max() + 0.002)
    while True:
        covers = (gaps <= excess).astype(np.float32)
        uncovered = np.ones(len(surface), np.float32)
        taken = list[int]()
        while uncovered.mean() > _MAX_UNCOVERED and len(taken) <= _MAX_SPHERES:
            best = (covers @ uncovered).argmax()
            taken.append(best)
            uncovered *= 1 - covers[best]
        if len(taken) <= _MAX_SPHERES:
            return np.c_[centres[taken], radii[taken] + excess / 2]
        excess = 1.25 * abs(excess) + 1e-4
