"""A mesh's tree of bounds: a coarse hull, a fine one, and unless it is convex, hulls and boxes down to triangles."""

import hashlib
import io
from typing import Any

import numpy as np

from abreast.kernel.runtime.cache import cached
from abreast.model.io.meshes import MeshData, MeshFile
from abreast.plan.collision.bounds.closed_meshes import Pieces, pieces_in
from abreast.plan.collision.bounds.primitive_bounds import NO_VERTICES, UNKNOWN, Bounds, enclosing_sphere
from abreast.plan.collision.tables import NODE

_VERSION = "mesh bounds 6"  # Change it with the method.
_COARSE_VERTICES, _FINE_VERTICES, _PIECE_VERTICES = 56, 200, 48
_HULL_LEVELS, _SMALLEST_HULL = 4, 0.05  # how often a mesh is halved into hulls, down to how many metres
_NO_CORES = np.zeros((0, 4))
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
    pieces = pieces_in(vertices, faces)
    triangles, hull = pieces.vertices[pieces.faces], _hull(pieces.vertices)
    if hull is None:
        return _marked(_box_tree(triangles), pieces)
    corners, closed = pieces.vertices[hull.vertices], pieces.closed.all()
    volume = np.linalg.det(triangles - corners.mean(0)).sum() / 6
    dents = _depth_in(hull, triangles) if closed and volume > 0.9 * hull.volume else UNKNOWN
    if dents < _CONVEX_WITHIN:
        tree = _hull_node(corners, len(corners))
    else:
        tree = _above(_hull_node(corners, _FINE_VERTICES), _halves(triangles, _HULL_LEVELS))
        tree.nodes[0, NODE.slack] = 3 * dents + tree.nodes[0, NODE.ball]
    if len(corners) > 1.5 * _COARSE_VERTICES:
        tree = _above(_hull_node(corners, _COARSE_VERTICES), [tree])
        tree.nodes[0, NODE.slack] = tree.nodes[0, NODE.ball] + tree.nodes[1, NODE.slack]
    tree = tree if dents < _CONVEX_WITHIN else _marked(tree, pieces)
    return tree._replace(cores=_cores(triangles, corners) if closed and volume > 0.02 * hull.volume else _NO_CORES)


def _marked(tree: Bounds, pieces: Pieces) -> Bounds:
    """Set `closed` and `joined` in a tree whose leaves are triangles. One leaf speaks for each piece."""
    from scipy.spatial import KDTree

    nodes, counts = tree.nodes, tree.nodes[:, NODE.children].astype(int)
    leaves, parents = np.flatnonzero(counts == 0), np.zeros(len(nodes), int)
    for k in range(counts.max()):
        own = np.flatnonzero(counts > k)
        parents[own + nodes[own, NODE.child].astype(int) + k] = own
    labels = np.zeros(len(leaves), int)
    if len(pieces.closed) > 1:
        corners = tree.vertices[nodes[leaves, NODE.vertex].astype(int), :3]
        labels = pieces.labels[KDTree(pieces.vertices).query(corners)[1]]

    def at_or_above(some: np.ndarray) -> np.ndarray:
        marks = np.zeros(len(nodes), bool)
        while len(some := some[~marks[some]]):
            marks[some], some = True, np.unique(parents[some])
        return marks

    nodes[:, NODE.closed] = at_or_above(leaves[pieces.closed[labels]])
    nodes[:, NODE.joined] = ~at_or_above(leaves[np.unique(labels, return_index=True)[1]])
    return tree


def _hull(points: np.ndarray) -> Any:
    """None if they are flat."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        return ConvexHull(points)
    except QhullError:
        return None


def _halves(triangles: np.ndarray, levels: int) -> list[Bounds]:
    """Cut across the longest direction. Hulls follow a curved surface far better than boxes, but cost more."""
    centres = triangles.mean(1)
    along = centres @ np.linalg.eigh(np.cov(centres.T) if len(centres) > 1 else np.eye(3))[1][:, 2]
    lower, halves = along < (along.min() + along.max()) / 2, []
    if not levels or len(triangles) < 16 or lower.all() or not lower.any():
        return [_box_tree(triangles)]
    for own in (triangles[lower], triangles[~lower]):
        points = own.reshape(-1, 3)
        hull = _hull(points) if np.ptp(points, axis=0).max() > _SMALLEST_HULL else None
        halves.append(
            _above(_hull_node(points[hull.vertices], _PIECE_VERTICES), _halves(own, levels - 1))
            if hull
            else _box_tree(own)
        )
    return halves


def _above(top: Bounds, children: list[Bounds]) -> Bounds:
    """One tree, with the children's roots side by side after its own."""
    top.nodes[0, [NODE.child, NODE.children, NODE.slack]] = 1, len(children), UNKNOWN
    rows, below = len(top.vertices), len(children)
    for k, child in enumerate(children):
        child.nodes[:, NODE.vertex] += rows
        child.nodes[0, NODE.child] += below - k - 1
        rows, below = rows + len(child.vertices), below + len(child.nodes) - 1
    nodes = [top.nodes, *(child.nodes[:1] for child in children), *(child.nodes[1:] for child in children)]
    return Bounds(np.concatenate(nodes), np.concatenate([own.vertices for own in (top, *children)]), _NO_CORES)


def _depth_in(hull: Any, triangles: np.ndarray) -> float:
    """Of the deepest of the triangles' middles and the middles of their edges, or of some thousands of them."""
    points = np.concatenate([triangles.mean(1), *((triangles + triangles[:, [1, 2, 0]]) / 2).transpose(1, 0, 2)])
    points = points[:: 1 + len(points) * len(hull.equations) // 20_000_000]
    return max(0.0, float(-(points @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1).min()))


def _hull_node(corners: np.ndarray, most: int) -> Bounds:
    """The hull of at most so many of the corners, with a ball that takes in the rest."""
    vertices, ball = (corners, 0.0) if len(corners) <= most else _fewer(corners, most)
    axes = np.linalg.eigh(np.cov(corners.T))[1].T
    centre = enclosing_sphere(np.c_[corners, np.zeros(len(corners))])[:3]
    half, reach = abs((vertices - centre) @ axes.T).max(0), np.linalg.norm(vertices - centre, axis=1).max()
    rows = np.resize(vertices, (-(-len(vertices) // 4), 12)).astype(np.float32)
    node = NODE.rows(1, centre=centre, axes=axes, half=half, ball=ball, reach=reach, vertex_rows=len(rows))
    return Bounds(node, rows, _NO_CORES)


def _fewer(corners: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """Add the corners that stand furthest out, a few at a time. Also returns how far any other is from their hull."""
    from scipy.spatial import ConvexHull

    chosen = [int(corners[:, 0].argmin())]
    for _ in range(3):  # A tetrahedron, with each corner as far as can be from the span of those before.
        offsets = corners - corners[chosen[0]]
        span = np.linalg.qr(offsets[chosen[1:]].T)[0]
        chosen.append(int(np.linalg.norm(offsets - offsets @ span @ span.T, axis=1).argmax()))
    while True:
        hull = ConvexHull(corners[chosen], qhull_options="QJ")
        over = corners @ hull.equations[:, :3].T + hull.equations[:, 3]
        heights = over.max(1)
        if len(chosen) >= most or heights.max() < 1e-7:
            break
        left = heights.copy()
        for _ in range(min(len(chosen) // 5 + 1, most - len(chosen))):
            if left.max() > 0.5 * heights.max():
                chosen.append(best := int(left.argmax()))
                left[over[:, over[best] > 0].max(1) > 0] = 0.0  # Those that see the same faces must wait.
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
    return Bounds(np.concatenate(levels), np.concatenate([NO_VERTICES, *leaves], dtype=np.float32), _NO_CORES)
