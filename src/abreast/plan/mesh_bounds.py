"""A mesh's tree of bounds: a coarse hull, then the whole hull if the mesh is convex, or boxes down to triangles."""

import hashlib
import io
from typing import Any

import numpy as np

from abreast.kernel.cache import cached
from abreast.model.meshes import MeshData, MeshFile
from abreast.plan.bounds import NO_VERTICES, UNKNOWN, Bounds, enclosing_sphere
from abreast.plan.tables import NODE

_VERSION = "mesh bounds 1"  # Change it with the method.
_COARSE_VERTICES = 20
_CONVEX_WITHIN = 1e-4  # metres between a mesh and its hull
_CORES = 6


def mesh_bounds(mesh: MeshFile | MeshData) -> Bounds:
    """From the cache, which goes by the mesh's contents."""

    def build() -> bytes:
        file = io.BytesIO()
        for array in _built(*mesh.read()):
            np.save(file, array)
        return file.getvalue()

    file = io.BytesIO(cached([_VERSION, hashlib.sha256(mesh.fingerprint()).hexdigest()], build))
    return Bounds(*(np.load(file, allow_pickle=False) for _ in Bounds._fields))


def _built(vertices: np.ndarray, faces: np.ndarray) -> Bounds:
    from scipy.spatial import ConvexHull, QhullError

    vertices, merged = np.unique(vertices[faces].reshape(-1, 3), axis=0, return_inverse=True)
    faces = merged.reshape(-1, 3)
    triangles = vertices[faces]
    try:
        hull = ConvexHull(vertices)
    except QhullError:  # It is flat.
        return _box_tree(triangles)
    corners, closed = vertices[hull.vertices], _is_closed(faces)
    volume = np.linalg.det(triangles - corners.mean(0)).sum() / 6  # negative for the walls of a room
    solid = volume > 0.02 * hull.volume
    convex = volume > 0.98 * hull.volume and _depth_in(hull, triangles.mean(1)) < _CONVEX_WITHIN
    cores = _cores(triangles, corners) if solid and (closed or convex) else np.zeros((0, 4))
    coarse, excess = _coarse_hull(corners)
    if convex and len(corners) <= _COARSE_VERTICES:
        return _hull_node(corners, corners, 0.0)._replace(cores=cores)
    root, below = (
        _hull_node(coarse, corners, excess),
        _hull_node(corners, corners, 0.0) if convex else _box_tree(triangles),
    )
    root.nodes[0, [NODE.child, NODE.children, NODE.closed]] = 1, 1, closed and solid and not convex
    root.nodes[0, NODE.slack] = excess if convex else UNKNOWN
    below.nodes[:, NODE.vertex] += len(root.vertices)
    return Bounds(np.r_[root.nodes, below.nodes], np.r_[root.vertices, below.vertices], cores)


def _is_closed(faces: np.ndarray) -> bool:
    """Whether each edge is passed as often one way as the other."""
    starts, ends = faces.ravel().astype(np.int64), faces[:, [1, 2, 0]].ravel().astype(np.int64)
    return np.array_equal(np.sort(starts << 32 | ends), np.sort(ends << 32 | starts))


def _depth_in(hull: Any, points: np.ndarray) -> float:
    """Of the deepest of these points, or of some thousands of them."""
    points = points[:: 1 + len(points) * len(hull.equations) // 20_000_000]
    return float(-(points @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1).min())


def _hull_node(vertices: np.ndarray, around: np.ndarray, ball: float) -> Bounds:
    axes = np.linalg.eigh(np.cov(around.T))[1].T
    centre = enclosing_sphere(np.c_[around, np.zeros(len(around))])[:3]
    half, reach = abs((vertices - centre) @ axes.T).max(0), np.linalg.norm(vertices - centre, axis=1).max()
    rows = np.resize(vertices, (-(-len(vertices) // 4), 12)).astype(np.float32)
    node = NODE.rows(1, centre=centre, axes=axes, half=half, ball=ball, reach=reach, vertex_rows=len(rows))
    return Bounds(node, rows, np.zeros((0, 4)))


def _coarse_hull(corners: np.ndarray) -> tuple[np.ndarray, float]:
    """A few of the corners, and how far any other is from their hull."""
    from scipy.spatial import ConvexHull

    chosen = [int(corners[:, 0].argmin())]
    for _ in range(3):  # A tetrahedron, with each corner as far as can be from the span of those before.
        offsets = corners - corners[chosen[0]]
        span = np.linalg.qr(offsets[chosen[1:]].T)[0]
        chosen.append(int(np.linalg.norm(offsets - offsets @ span @ span.T, axis=1).argmax()))
    while True:
        hull = ConvexHull(corners[chosen], qhull_options="QJ")
        heights = (corners @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
        if len(chosen) >= min(_COARSE_VERTICES, len(corners)) or heights.max() < 1e-7:
            break
        chosen.append(int(heights.argmax()))
    outside = corners[heights > -1e-6]
    return corners[chosen], float(_distances(outside, corners[chosen][hull.simplices]).max(initial=0.0)) + 1e-6


def _distances(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """From each point to the nearest triangle."""
    edges = triangles[:, [1, 2, 0]] - triangles
    normals = np.cross(edges[:, 0], edges[:, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    inward, lengths = np.cross(normals[:, None], edges), (edges * edges).sum(2).clip(1e-30)
    result = []
    for some in np.array_split(points, 1 + len(points) * len(triangles) // 200_000):
        offsets = some[:, None, None] - triangles
        along = (np.einsum("ptcx,tcx->ptc", offsets, edges) / lengths).clip(0, 1)
        to_edges = np.linalg.norm(offsets - along[..., None] * edges, axis=3).min(2)
        above = (np.einsum("ptcx,tcx->ptc", offsets, inward) > 0).all(2)
        result.append(np.where(above, abs(np.einsum("ptx,tx->pt", offsets[:, :, 0], normals)), to_edges).min(1))
    return np.concatenate(result)


def _cores(triangles: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Of random points inside, those whose largest spheres take in the most of the others."""
    rng = np.random.default_rng(0)
    count = int(np.clip(2_000_000 // len(triangles), 8, 400))
    points = rng.dirichlet(np.full(6, 0.7), count)[:, None] @ corners[rng.integers(len(corners), size=(count, 6))]
    points = np.array([point for point in points[:, 0] if _winding(point, triangles) > 0.5]).reshape(-1, 3)
    radii = _distances(points, triangles)
    cores: list[list[float]] = []
    holds = np.linalg.norm(points[:, None] - points, axis=2) < radii[:, None]
    while len(cores) < _CORES and holds.any():
        best = (holds.sum(1) * radii).argmax()
        cores.append([*points[best], radii[best] - 1e-6])
        holds = holds & ~holds[best]
    return np.reshape(cores, (-1, 4))


def _winding(point: np.ndarray, triangles: np.ndarray) -> float:
    """1 inside a closed surface and 0 outside: its solid angle (Van Oosterom and Strackee 1983), over 4π."""
    rays = triangles - point
    a, b, c = (rays / np.linalg.norm(rays, axis=2, keepdims=True).clip(1e-30)).transpose(1, 0, 2)
    return float(np.arctan2((np.cross(a, b) * c).sum(1), 1 + (a * b + b * c + c * a).sum(1)).sum() / (2 * np.pi))


def _box_tree(triangles: np.ndarray) -> Bounds:
    """Level by level: fit each run of triangles with a box along its principal axes, and halve it along the longest."""
    levels, counts = [], np.array([len(triangles)])
    leaves: list[np.ndarray] = []
    while len(counts):
        starts, owners = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
        mean = np.add.reduceat(triangles.sum(1), starts) / (3 * counts[:, None])
        offsets = triangles - mean[owners, None]
        axes = np.linalg.eigh(np.add.reduceat(offsets.transpose(0, 2, 1) @ offsets, starts))[1]
        local = offsets @ axes[owners]
        low, high = np.minimum.reduceat(local.min(1), starts), np.maximum.reduceat(local.max(1), starts)
        half, leaf = (high - low) / 2, counts == 1
        reach = np.linalg.norm(half, axis=1)
        centre = mean + (axes @ (low + half)[:, :, None])[:, :, 0]
        level = NODE.rows(len(counts), centre=centre, axes=axes.transpose(0, 2, 1), half=half, reach=reach)
        level[:, NODE.slack], level[:, NODE.children], level[:, NODE.vertex_rows] = 2 * reach * ~leaf, 2 * ~leaf, leaf
        level[leaf, NODE.vertex] = sum(map(len, leaves)) + np.arange(leaf.sum())
        level[~leaf, NODE.child] = len(counts) - np.flatnonzero(~leaf) + 2 * np.arange((~leaf).sum())
        levels.append(level)
        leaves.append(triangles[starts[leaf]][:, [0, 1, 2, 2]].reshape(-1, 12))
        order = np.lexsort((local[:, :, 2].sum(1), owners))
        triangles, counts = triangles[order[~leaf[owners]]], counts[~leaf]
        counts = np.c_[counts // 2, counts - counts // 2].ravel()
    return Bounds(np.concatenate(levels), np.concatenate([NO_VERTICES, *leaves], dtype=np.float32), np.zeros((0, 4)))
