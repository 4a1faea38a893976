"""A shape of any outline, given as a union of convex pieces."""

from typing import Any

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.shapes.primitives import Triangles

_FURTHEST = 1e6  # metres


class ConvexPieces:
    """A union of solid pieces, each of which is all that lies within `radius` of the convex hull of its vertices.

    One vertex makes a ball, two make a capsule, and eight can make a box. Pieces may overlap, and there may be none.

    Args:
        vertices: an array (pieces, k, 3) in metres, or a list of arrays (k, 3) of different lengths.
        radius: one number, or one for each piece, in metres.
    """

    def __init__(self, vertices: Any, radius: Any = 0.0) -> None:
        self.vertices = _stacked_vertices(vertices)
        radii = finite_array("The radius of ConvexPieces", radius).astype(float)
        if radii.shape not in ((), (len(self),)) or not ((radii >= 0) & (radii < _FURTHEST)).all():
            raise AbreastError(
                f"The radius of ConvexPieces is one number, or one for each of the {len(self)} pieces, "
                f"from 0 to {_FURTHEST:g} m, not {str(radius)[:60]}."
            )
        self.radius = np.broadcast_to(radii, len(self))

    def __len__(self) -> int:
        return len(self.vertices)

    def triangles(self) -> Triangles:
        """Returns vertices (n, 3) and faces (m, 3) that show the pieces, for drawing."""
        if not len(self):
            return np.zeros((0, 3)), np.zeros((0, 3), np.int32)
        # Pieces that differ only by a shift, as voxels do, share one call of Qhull.
        origins = self.vertices[:, :1]
        outlines = np.c_[(self.vertices - origins).reshape(len(self), -1), self.radius].round(7)
        distinct, labels = np.unique(outlines, axis=0, return_inverse=True)
        all_vertices, all_faces = [], []
        count = 0
        for label, outline in enumerate(distinct):
            vertices, faces = _swept_hull(outline[:-1].reshape(-1, 3), outline[-1])
            copies = origins[labels.ravel() == label] + vertices
            starts = count + len(vertices) * np.arange(len(copies))
            all_vertices.append(copies.reshape(-1, 3))
            all_faces.append((starts[:, None, None] + faces).reshape(-1, 3))
            count += len(copies) * len(vertices)
        return np.concatenate(all_vertices), np.concatenate(all_faces).astype(np.int32)


def _stacked_vertices(vertices: Any) -> np.ndarray:
    """Returns a checked array (pieces, k, 3). A piece with fewer vertices than others repeats its own."""
    name = "The vertices of ConvexPieces"
    if isinstance(vertices, (list, tuple)):
        pieces = [finite_array(name, piece) for piece in vertices]
        if all(piece.shape[1:] == (3,) and len(piece) for piece in pieces):
            most = max(map(len, pieces), default=1)
            vertices = np.reshape([np.resize(piece, (most, 3)) for piece in pieces], (-1, most, 3))
    array = finite_array(name, vertices).astype(float)
    if array.ndim != 3 or array.shape[2] != 3 or not array.shape[1]:
        raise AbreastError(f"{name} have the shape (pieces, k, 3), not {array.shape}. For one piece, pass [vertices].")
    if abs(array).max(initial=0.0) >= _FURTHEST:
        raise AbreastError(f"{name} must be within {_FURTHEST:g} m of the origin. Check their units.")
    return array


def _swept_hull(points: np.ndarray, radius: float) -> Triangles:
    """Returns the surface of the points' hull swept by a ball."""
    from scipy.spatial import ConvexHull
    from trimesh import creation

    # A tiny octahedron gives a flat or straight piece a volume, which Qhull needs.
    ball = creation.icosphere(1).vertices * radius if radius > 1e-5 else np.r_[np.eye(3), -np.eye(3)] * 1e-5
    hull = ConvexHull((points[:, None] + ball).reshape(-1, 3), qhull_options="QJ")
    a, b, c = hull.points[hull.simplices].transpose(1, 0, 2)
    inward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(1) < 0
    faces = np.where(inward[:, None], hull.simplices[:, ::-1], hull.simplices)
    used, renumbered = np.unique(faces, return_inverse=True)
    return hull.points[used], renumbered.reshape(-1, 3)
