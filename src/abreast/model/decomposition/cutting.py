"""Cuts a solid along planes taken from its own faces, until the hull of each part is close to the surface.

A bin thus becomes exactly its five walls, and a round hole a ring of sectors. Lengths are shares of the mesh's size.
"""

import heapq
import itertools
from collections.abc import Iterator

import numpy as np

from abreast.model.decomposition.cells import ON_PLANE, Concavity, SolidCell, hull_of

COARSE_TOLERANCE = 0.01  # Without a tolerance, the error may be this large on an open surface,
_OPENING_SHARE = 0.01  # but no more than this share of the width of a hole or a slot,
_FINE_TOLERANCE = 5e-4  # and need never be less than this.
_PROBES = 6  # the number of rays that measure the openings in front of a part
_SCORED_TRIANGLES = 150  # Candidate cuts are compared on this many triangles.
_SURVEYED_TRIANGLES = 1000


def cut_into_pieces(triangles: np.ndarray, tolerance: float | None, max_pieces: int) -> tuple[list[np.ndarray], float]:
    """Return the vertices of convex pieces of a closed surface, and the worst error of any that misses the tolerance.

    The error is the distance from the surface to a piece's hull, along the surface's normal. The part whose hull has
    the most empty space is cut first, so running out of pieces leaves only the least of the faults.
    """
    finished: list[SolidCell] = []
    waiting: list[tuple[float, int, SolidCell, Concavity]] = []
    order = itertools.count()

    def examine(cell: SolidCell) -> None:
        if cell.hull is None:
            return
        for limit in (_SURVEYED_TRIANGLES, None) if len(cell.triangles) > _SURVEYED_TRIANGLES else (None,):
            concavity = cell.concavity(limit)
            if _is_too_concave(concavity, triangles, tolerance):
                heapq.heappush(waiting, (-concavity.weights.sum(), next(order), cell, concavity))
                return
        finished.append(cell)

    examine(SolidCell.whole(triangles))
    error = 0.0
    while waiting:
        _, _, cell, concavity = heapq.heappop(waiting)
        halves = _best_cut(cell, concavity) if len(finished) + len(waiting) + 2 <= max_pieces else None
        if halves is None:
            finished.append(cell)
            error = max(error, float(concavity.depths.max()))
        for half in halves or ():
            examine(half.with_corners(triangles))
    return _merged([cell.hull for cell in finished]), error


def is_nearly_convex(triangles: np.ndarray, tolerance: float | None) -> bool:
    """Return whether the hull of a closed surface is within the tolerance."""
    whole = SolidCell.whole(triangles)
    limits = _SURVEYED_TRIANGLES, None
    return not any(_is_too_concave(whole.concavity(limit), triangles, tolerance) for limit in limits)


def _is_too_concave(concavity: Concavity, solid: np.ndarray, tolerance: float | None) -> bool:
    points, normals, _, depths = concavity
    deepest = depths.max(initial=0.0)
    if tolerance is not None:
        return bool(deepest > max(tolerance, 2 * ON_PLANE))
    if not _FINE_TOLERANCE < deepest <= COARSE_TOLERANCE:
        return bool(deepest > COARSE_TOLERANCE)
    deep = np.flatnonzero(depths > _FINE_TOLERANCE)
    deep = deep[np.argsort(-depths[deep], kind="stable")]
    probes = np.unique(deep[np.linspace(0, len(deep) - 1, _PROBES, endpoint=False).astype(int)])
    return any(depths[k] > _OPENING_SHARE * _opening(solid, points[k], normals[k]) for k in probes)


def _opening(triangles: np.ndarray, point: np.ndarray, normal: np.ndarray) -> float:
    """Return the distance along a ray from the surface to a face that looks back at it, or infinity."""
    across = np.linalg.svd(normal[None])[2][1:]
    flat = (triangles.reshape(-1, 3) - point) @ across.T
    x, y = flat.reshape(-1, 3, 2).transpose(2, 0, 1)
    weights = np.roll(x, -1, axis=1) * np.roll(y, 1, axis=1) - np.roll(y, -1, axis=1) * np.roll(x, 1, axis=1)
    met = ((weights >= 0).all(1) | (weights <= 0).all(1)) & (weights.sum(1) != 0)
    distances = np.vecdot((triangles[met] - point) @ normal, weights[met]) / weights[met].sum(1)
    return float(distances[distances > _FINE_TOLERANCE].min(initial=np.inf))


def _best_cut(cell: SolidCell, concavity: Concavity) -> tuple[SolidCell, SolidCell] | None:
    """Return the two halves whose hulls hold the least empty space, or None if no candidate divides the cell."""
    corners = cell.hull.points[cell.hull.vertices]
    best = None
    least = np.inf
    for plane, is_wall in _candidate_planes(concavity):
        heights = corners @ plane[:3] + plane[3]
        if min(heights.max(), -heights.min()) < 2 * ON_PLANE:
            continue
        halves = cell.behind(plane), cell.behind(-plane)
        if is_wall:
            return halves
        # Squared depths favour the cut that halves a round hole over one that shaves its side.
        samples = [half.concavity(_SCORED_TRIANGLES) for half in halves]
        score = sum(sample.weights @ sample.depths for sample in samples)
        if score < least * (1 - 1e-3):
            best = halves
            least = score
    return best


def _candidate_planes(concavity: Concavity) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield planes to cut along, each with whether it is a large flat wall or floor, which is always the best cut."""
    points, normals, areas, depths = concavity
    weights = concavity.weights * depths
    own_planes = np.c_[normals, -np.vecdot(normals, points)]
    _, groups = np.unique(np.round(own_planes / (20 * ON_PLANE) + 0.3), axis=0, return_inverse=True)
    group_weights = np.bincount(groups, concavity.weights)
    for group in np.argsort(-group_weights, kind="stable")[:2]:
        members = groups == group
        plane = areas[members] @ own_planes[members]
        plane /= np.linalg.norm(plane[:3])
        is_flat = abs(points[members] @ plane[:3] + plane[3]).max() < ON_PLANE
        is_deep = group_weights[group] > 0.1 * areas[members].sum()
        yield plane, bool(is_flat and is_deep and group_weights[group] > 0.1 * group_weights.sum())

    # A curved hollow is best cut across the directions in which its normals, or its points, spread.
    centre = weights @ points / weights.sum()
    spreads = (normals, points - centre)
    directions = np.concatenate([np.linalg.eigh((spread.T * weights) @ spread)[1].T[::-1] for spread in spreads])
    directions = np.r_[np.eye(3), directions]
    is_new = ~np.tril(abs(directions @ directions.T) > 0.999, -1).any(1)
    for direction in directions[is_new]:
        yield np.r_[direction, -direction @ centre], False

    # The last candidate halves the angle at the sharpest crease, between two faces that look at each other.
    deepest = weights.argmax()
    towards = points - points[deepest]
    faces_it = (towards @ normals[deepest] > ON_PLANE) & (np.vecdot(towards, normals) < -ON_PLANE)
    if faces_it.any():
        other = (weights * faces_it).argmax()
        plane = own_planes[deepest] - own_planes[other]
        yield plane / np.linalg.norm(plane[:3]), False


def _merged(hulls: list) -> list[np.ndarray]:
    """Return the vertices of the hulls, after joining those whose union is convex, such as the sectors of a floor."""
    waiting = sorted(hulls, key=lambda hull: hull.volume)
    kept: list = []
    while waiting:
        hull = waiting.pop()
        for other in kept:
            if (np.minimum(hull.max_bound - other.min_bound, other.max_bound - hull.min_bound) < -ON_PLANE).any():
                continue
            union = hull_of(np.r_[hull.points[hull.vertices], other.points[other.vertices]])
            smaller = min(hull.volume, other.volume)
            if union is not None and union.volume - hull.volume - other.volume < ON_PLANE * smaller:
                kept.remove(other)
                waiting.append(union)
                break
        else:
            kept.append(hull)
    return [hull.points[hull.vertices] for hull in kept]
