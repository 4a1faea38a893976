"""Spheres that cover a part, within about a centimetre. They guide optimisers, and never give a verdict."""

import hashlib
import io

import numpy as np

from abreast.kernel.runtime.cache import cached
from abreast.model.io.meshes import scattered
from abreast.plan.collision.parts import Part
from abreast.plan.collision.tables import NODE

_VERSION = "covers 1"  # Change it with the method.
EXCESS = 0.008  # by which a sphere stands out of its part, unless that takes too many
_MOST, _SAMPLES, _CENTRES = 20, 500, 400
_LEFT_BARE = 0.01  # of the surface
_covers: dict[bytes, np.ndarray] = {}


def cover(part: Part) -> np.ndarray:
    """Rows of a centre and a radius."""
    if part.exact:
        return part.bounds.cores

    def build() -> bytes:
        np.save(file := io.BytesIO(), np.concatenate([_spheres(*own) for own in _pieces(part, 0, 3)[1]]))
        return file.getvalue()

    key = hashlib.sha256(part.bounds.nodes[:64].tobytes() + part.bounds.vertices[:256].tobytes()).digest()
    if key not in _covers:
        if len(_covers) > 4096:
            _covers.clear()
        _covers[key] = np.load(io.BytesIO(cached([_VERSION, key.hex()], build)), allow_pickle=False)
    return _covers[key]


def _points(part: Part, index: int) -> tuple[np.ndarray, float]:
    """The node is all within that distance of their hull."""
    node = part.bounds.nodes[index].astype(float)
    if rows := int(node[NODE.vertex_rows]):
        points = part.bounds.vertices[int(node[NODE.vertex]) :][:rows].reshape(-1, 3)
    else:
        angles = (np.arange(16) + 0.5) * np.pi / 8
        ring, (half, disc) = np.c_[np.cos(angles), np.sin(angles)], (node[NODE.half], node[NODE.disc])
        outline = np.sign(ring) * (half[:2] - disc) + disc * ring
        points = np.concatenate([np.c_[outline, np.full(16, z)] for z in (-half[2], half[2])])
        points = points @ node[NODE.axes].reshape(3, 3) + node[NODE.centre]
    # The jitter gives a flat or thin shape a hull.
    return points + np.random.default_rng(0).uniform(-1e-4, 1e-4, points.shape), node[NODE.ball]


def _pieces(part: Part, index: int, levels: int) -> tuple[float, list[tuple[np.ndarray, float]]]:
    """Convex ones, and their volume. A hull gives way to its halves where those leave out much of it."""
    from scipy.spatial import ConvexHull

    nodes, (points, ball) = part.bounds.nodes, _points(part, index)
    children = index + int(nodes[index, NODE.child]) + np.arange(int(nodes[index, NODE.children]))
    volume = ConvexHull(points, qhull_options="QJ").volume
    if len(children) == 1 and nodes[children[0], NODE.vertex_rows] > 1:
        return _pieces(part, int(children[0]), levels)
    if levels and len(children) and (nodes[children, NODE.vertex_rows] > 1).all():
        volumes, pieces = zip(*(_pieces(part, int(child), levels - 1) for child in children), strict=True)
        if sum(volumes) < 0.8 * volume:
            return sum(volumes), [piece for own in pieces for piece in own]
    return volume, [(points, ball)]


def _spheres(points: np.ndarray, ball: float) -> np.ndarray:
    """Greedily, among spheres inside the hull, each grown by the excess."""
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import cdist

    hull, rng = ConvexHull(points, qhull_options="QJ"), np.random.default_rng(0)
    surface, faces = scattered(points[hull.simplices], _SAMPLES, rng)
    # Each centre goes inward from a point of the surface until its sphere meets another face.
    normals, depths = (
        hull.equations[faces[:_CENTRES], :3],
        -(surface[:_CENTRES] @ hull.equations[:, :3].T + hull.equations[:, 3]),
    )
    closing = 1 - normals @ hull.equations[:, :3].T
    radii = np.where(closing > 1e-3, (depths + 0.002) / closing.clip(1e-3), np.inf).min(1)
    centres = surface[:_CENTRES] - normals * radii[:, None]
    radii = -(centres @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1) + ball
    surface = np.r_[surface, points[hull.vertices]]
    gaps, extra = cdist(centres, surface) + ball - radii[:, None], min(EXCESS, radii.max() + 0.002)
    while True:
        covers, bare, taken = (gaps <= extra).astype(np.float32), np.ones(len(surface), np.float32), list[int]()
        while bare.mean() > _LEFT_BARE and len(taken) <= _MOST:
            taken.append(best := (covers @ bare).argmax())
            bare *= 1 - covers[best]
        if len(taken) <= _MOST:
            return np.c_[centres[taken], radii[taken] + extra / 2]
        extra = 1.25 * abs(extra) + 1e-4
