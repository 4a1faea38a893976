"""Finds the polygonal faces of a convex hull, and the edges between them. This runs on the host, once for a mesh."""

from typing import NamedTuple

import numpy as np

MAX_CORNERS = 32  # A face with more corners keeps those that add most to its area.
# The flat side of a scanned object is many slivers, and a body would rattle between them. Triangles within this angle
# of a face's largest one therefore belong to the face.
_MAX_FOLD = 0.006  # radians


class HullFaces(NamedTuple):
    """The faces and edges of a hull, which refer to its vertices by index."""

    vertices: np.ndarray  # (vertices, 3)
    normals: np.ndarray  # (faces, 3), outward
    centres: np.ndarray  # (faces, 3). An uneven face has its centre level with its outermost vertex.
    corner_counts: np.ndarray  # (faces,)
    corners: np.ndarray  # those of each face in turn, anticlockwise from outside
    edges: np.ndarray  # (edges, 4): the start, the end and the two faces. Both directions are listed, sorted by start.


def hull_faces(points: np.ndarray) -> HullFaces:
    """Returns the convex hull of points (n, 3), with its nearly coplanar triangles merged into polygons."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        hull = ConvexHull(points)
    except QhullError:
        hull = ConvexHull(points, qhull_options="QJ")  # Joggling gives a flat set of points a volume.
    used, triangles = np.unique(hull.simplices, return_inverse=True)
    vertices = points[used]
    triangles = triangles.reshape(-1, 3)
    a, b, c = vertices[triangles.T]
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) + 1e-300
    faces = _merge_coplanar(vertices[triangles], hull.equations, areas, hull.neighbors)

    def mean_by_face(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(faces, areas * column) / np.bincount(faces, areas) for column in values.T], 1)

    normals = mean_by_face(hull.equations[:, :3])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    centres = mean_by_face((a + b + c) / 3)
    bulges = np.zeros(len(centres))
    np.maximum.at(bulges, faces, ((vertices[triangles] - centres[faces, None]) * normals[faces, None]).sum(-1).max(-1))
    centres += bulges[:, None] * normals

    # A triangle's neighbour k is opposite its vertex k.
    ends = np.stack([np.roll(triangles, 1, axis=1), np.roll(triangles, 2, axis=1)], -1).reshape(-1, 2)
    sides = np.c_[np.repeat(faces, 3), faces[hull.neighbors].ravel()]
    edges = np.c_[np.r_[ends, ends[:, ::-1]], np.r_[sides, sides]]
    is_border = edges[:, 2] != edges[:, 3]
    corner_counts, corners = _outlines(vertices, normals, centres, edges[is_border][:, [2, 0]])
    # A vertex inside a face keeps its edges, since they are the only way from it to that face.
    edges = edges[is_border | ~np.isin(edges[:, 0], edges[is_border, 0])]
    _, firsts = np.unique(edges[:, 0] * len(vertices) + edges[:, 1], return_index=True)
    return HullFaces(vertices, normals, centres, corner_counts, corners, edges[firsts])


def _merge_coplanar(triangles: np.ndarray, planes: np.ndarray, areas: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Returns each triangle's face. A face grows from its largest triangle, whose plane is the most accurate."""
    radius = np.abs(triangles).max()
    # Files round their coordinates, to float32 at best. Above that, a face may be uneven by up to 20 µm.
    tolerance = max(4e-7 * radius, min(1e-4 * radius, 2e-5))

    def lie_in(plane: np.ndarray, others: np.ndarray) -> np.ndarray:
        heights = (triangles[others] * plane[..., None, :3]).sum(-1) + plane[..., 3:]
        cosines = (planes[others, :3] * plane[..., :3]).sum(-1)
        return ((np.abs(heights).max(-1) <= tolerance) & (cosines > 0.99)) | (cosines > np.cos(_MAX_FOLD))

    seeds = np.arange(len(triangles))
    is_free = np.ones(len(triangles), bool)
    joins = lie_in(planes[:, None], neighbours)
    can_grow = np.flatnonzero(joins.any(1))
    for seed in can_grow[np.argsort(-areas[can_grow], kind="stable")].tolist():
        if not is_free[seed]:
            continue
        is_free[seed] = False
        front = neighbours[seed, joins[seed] & is_free[neighbours[seed]]]
        while len(front):
            seeds[front] = seed
            is_free[front] = False
            front = np.unique(neighbours[front])
            front = front[is_free[front] & lie_in(planes[seed], front)]
    return np.unique(seeds, return_inverse=True)[1]


def _outlines(
    vertices: np.ndarray, normals: np.ndarray, centres: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the faces' numbers of corners, and the corners in order, from rows of a face and a vertex."""
    faces, corners = np.divmod(np.unique(members[:, 0].astype(np.int64) * len(vertices) + members[:, 1]), len(vertices))
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)])
    second = np.cross(normals, first)
    offsets = vertices[corners] - centres[faces]
    x, y = (offsets * first[faces]).sum(1), (offsets * second[faces]).sum(1)
    order = np.lexsort((np.arctan2(y, x), faces))
    corners = corners[order]
    points = np.c_[x, y][order]
    counts = np.bincount(faces, minlength=len(normals))
    starts = np.cumsum(counts) - counts
    kept = np.ones(len(corners), bool)
    for face in np.flatnonzero(counts > 3).tolist():
        own = slice(starts[face], starts[face] + counts[face])
        kept[own] = _main_corners(points[own])
    return np.bincount(faces[kept], minlength=len(normals)), corners[kept]


def _main_corners(polygon: np.ndarray) -> np.ndarray:
    """Returns which corners to keep, so that a polygon is strictly convex and has at most `MAX_CORNERS`."""
    points = polygon.tolist()
    left = list(range(len(points)))

    def area_at(place: int) -> float:
        (ax, ay), (bx, by), (cx, cy) = (points[left[(place + step) % len(left)]] for step in (-1, 0, 1))
        return (bx - ax) * (cy - by) - (by - ay) * (cx - bx)

    areas = [area_at(place) for place in range(len(left))]
    negligible = 1e-6 * max(areas)
    while len(left) > 3 and (len(left) > MAX_CORNERS or min(areas) <= negligible):
        place = areas.index(min(areas))
        del left[place], areas[place]
        for neighbour in (place - 1, place % len(left)):
            areas[neighbour] = area_at(neighbour)
    kept = np.zeros(len(points), bool)
    kept[left] = True
    return kept
