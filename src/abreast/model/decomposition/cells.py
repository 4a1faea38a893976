"""The part of a solid that lies within some planes, and how far its convex hull stands off its surface.

Lengths here are shares of the whole mesh's size. A plane is (n, d), and a point x is behind it if n·x + d < 0.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from abreast.model.decomposition.solids import area_vectors, winding_numbers

ON_PLANE = 1e-4  # A vertex this near a plane counts as on it, since files round their coordinates.
_MAX_PRODUCTS = 2**20  # the size of the largest array of samples by hull faces
_NEAR_CORNERS = 0.85 * np.eye(3) + 0.05  # the barycentric coordinates of samples
_SAMPLE_WEIGHTS = np.r_[np.full((1, 3), 1 / 3), _NEAR_CORNERS]


class Concavity(NamedTuple):
    """Samples of a surface, each with the distance along its normal to the hull. On a convex part that is zero."""

    points: np.ndarray
    normals: np.ndarray
    areas: np.ndarray
    depths: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """The empty volume of the hull above each sample."""
        return self.areas * self.depths


class SolidCell:
    """The part of a solid that is behind `planes`.

    Attributes:
        triangles: the solid's surface, clipped to the planes.
        corners: the points inside the solid at which three planes meet. The hull needs no other point of a cut face.
    """

    def __init__(self, planes: np.ndarray, triangles: np.ndarray, corners: np.ndarray) -> None:
        self.planes = planes
        self.triangles = triangles
        self.corners = corners

    @staticmethod
    def whole(triangles: np.ndarray) -> "SolidCell":
        """Return the cell that holds all of a solid, which lies within one unit of the origin."""
        return SolidCell(np.c_[np.r_[np.eye(3), -np.eye(3)], np.full(6, -2.0)], triangles, np.zeros((0, 3)))

    @functools.cached_property
    def hull(self) -> Any:
        """The `scipy.spatial.ConvexHull` of the part, or None if the part has no volume."""
        return hull_of(np.r_[self.triangles.reshape(-1, 3), self.corners])

    def concavity(self, max_triangles: int | None = None) -> Concavity:
        """Return samples of every triangle, or of about `max_triangles` that are drawn by area."""
        vectors = area_vectors(self.triangles)
        areas = np.linalg.norm(vectors, axis=1)
        # The normal of a sliver is mostly rounding.
        chosen = np.flatnonzero(areas > ON_PLANE * np.ptp(self.triangles, axis=1).max(1) / 2)
        weights = areas[chosen]
        if max_triangles and len(chosen) > max_triangles:
            share = weights.sum() / max_triangles
            counts = np.diff(np.cumsum(weights) // share, prepend=0)
            chosen = chosen[counts > 0]
            weights = counts[counts > 0] * share
        count = len(_SAMPLE_WEIGHTS)
        points = (_SAMPLE_WEIGHTS @ self.triangles[chosen]).reshape(-1, 3)
        normals = np.repeat(vectors[chosen] / areas[chosen, None], count, axis=0)
        depths = np.zeros(len(points)) if self.hull is None else _exit_distances(self.hull.equations, points, normals)
        return Concavity(points, normals, np.repeat(weights / count, count), depths)

    def behind(self, plane: np.ndarray) -> "SolidCell":
        """Return the part that is behind a plane. It lacks the corners on that plane until `with_corners` is called."""
        corners = self.corners[self.corners @ plane[:3] + plane[3] < ON_PLANE]
        return SolidCell(np.r_[self.planes, [plane]], _clipped(self.triangles, plane), corners)

    def with_corners(self, solid: np.ndarray) -> "SolidCell":
        """Return the cell with the corners on its last plane, given all the triangles of the solid."""
        triples = np.array(list(itertools.combinations(range(len(self.planes)), 3)))
        triples = triples[abs(np.linalg.det(self.planes[triples, :3])) > 1e-9]
        points = np.linalg.solve(self.planes[triples, :3], -self.planes[triples, 3:])[:, :, 0]
        within = (points @ self.planes[:, :3].T + self.planes[:, 3]).max(1) < 1e-9
        if not within.any():
            return self
        points = points[within]
        triples = triples[within]
        centre = points.mean(0)
        new = points[(triples[:, 2] == len(self.planes) - 1) & (abs(points).max(1) < 1)]
        # A cut often lies in a face of the solid, so each corner is tested a little way into the cell as well.
        clearance = -(self.planes[:, :3] @ centre + self.planes[:, 3]).max()
        for distance in (1e-3 * ON_PLANE, 3 * ON_PLANE):
            tested = new + (centre - new) * distance / max(clearance, distance)
            new = new[winding_numbers(solid, tested) > 0.5]
        return SolidCell(self.planes[np.unique(triples)], self.triangles, np.r_[self.corners, new])


def hull_of(points: np.ndarray) -> Any:
    """Return the `scipy.spatial.ConvexHull` of points, or None if they are flat."""
    from scipy.spatial import ConvexHull, QhullError

    if len(points) < 4:
        return None
    try:
        hull = ConvexHull(points, qhull_options="Q12")  # It allows the wide faces that nearly coplanar points make.
    except QhullError:
        return None
    return hull if hull.volume > 0.1 * ON_PLANE * hull.area else None


def _exit_distances(faces: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return how far rays go before they leave a hull, whose faces are given as planes."""
    distances = np.zeros(len(points))
    step = max(_MAX_PRODUCTS // len(faces), 1)
    for start in range(0, len(points), step):
        rows = slice(start, start + step)
        # The margin keeps a ray that runs along a face of the hull from leaving through that face.
        gaps = 0.1 * ON_PLANE - faces[:, 3] - points[rows] @ faces[:, :3].T
        distances[rows] = 1 / (directions[rows] @ faces[:, :3].T / gaps).max(1)
    return distances


def _clipped(triangles: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Return the parts of triangles behind a plane. A triangle in the plane goes with the solid that it bounds."""
    heights = triangles @ plane[:3] + plane[3]
    heights[abs(heights) < ON_PLANE] = 0.0
    has_front = (heights > 0).any(1)
    has_back = (heights < 0).any(1)
    in_plane = triangles[~has_front & ~has_back]
    parts = [triangles[has_back & ~has_front], in_plane[area_vectors(in_plane) @ plane[:3] > 0]]

    # Each crossing triangle is turned so that its first vertex is alone on its side.
    triangles = triangles[has_front & has_back]
    heights = heights[has_front & has_back]
    tip_behind = (heights < 0).sum(1) == 1
    order = (np.where(tip_behind, heights.argmin(1), heights.argmax(1))[:, None] + np.arange(3)) % 3
    a, b, c = np.take_along_axis(triangles, order[:, :, None], axis=1).transpose(1, 0, 2)
    height_a, height_b, height_c = np.take_along_axis(heights, order, axis=1).T[:, :, None]
    on_ab = a + (b - a) * height_a / (height_a - height_b)
    on_ac = a + (c - a) * height_a / (height_a - height_c)
    parts.append(np.stack([a, on_ab, on_ac], axis=1)[tip_behind])
    parts.append(np.stack([on_ab, b, c], axis=1)[~tip_behind])
    parts.append(np.stack([on_ab, c, on_ac], axis=1)[~tip_behind])
    return np.concatenate(parts)
