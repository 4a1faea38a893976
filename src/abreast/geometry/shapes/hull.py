"""The support function of a convex hull: its furthest vertex along a direction.

A small hull is scanned by all lanes at once. A large one has a cube map of directions, in which each cell lists the few
vertices that can be furthest there, and the lanes take turns to scan their cells.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.store import Store, StoreBuilder
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Integer

_MAX_SCANNED = 40  # A hull with more vertices gets a cube map.
_MAX_SIDE = 32  # cells along an edge of the cube


class Hull(NamedTuple):
    """Says where a hull's vertices are in a `Store`."""

    start: Integer = 0  # the offset of a small hull's vertices in the reals, or of a large one's cells in the integers
    end: Integer = 0  # the end of a small hull's vertices
    side: Integer = 0  # the number of cells along an edge of the cube map, or 0 for a small hull

    @staticmethod
    def of(vertices: np.ndarray, builder: StoreBuilder) -> "Hull":
        """Adds the vertices (n, 3) to the store."""
        if len(vertices) <= _MAX_SCANNED:
            start = builder.add(vertices)
            return Hull(start, start + vertices.size)
        side = min(2 ** round(math.log2(len(vertices)) / 2), _MAX_SIDE)
        cells, members = _cube_map(vertices, side)
        bounds = builder.add(vertices[members]) + 3 * np.searchsorted(cells, np.arange(6 * side * side + 1))
        return Hull(builder.add(bounds), 0, side)

    def furthest(self, store: Store, direction: Vec3) -> Vec3:
        """Returns the furthest vertex along a direction. The hull must be the same in every lane."""
        point = K.Var(Vec3())
        with K.when(self.side == 0):
            point.value = _scan(store, self.start, self.end, direction, uniform=False)
        if not isinstance(self.side, K.Value) and not self.side:
            return point.value
        with K.when(self.side > 0):
            cells = self.start + _cell(direction, self.side)
            for lane in K.each_lane(True):
                cell = K.from_lane(cells, lane)
                lane_direction = Vec3(*(K.from_lane(x, lane) for x in direction))
                vertex = _scan(store, store.integers[cell], store.integers[cell + 1], lane_direction, uniform=True)
                point.value = choose(K.lane() == lane, vertex, point.value)
        return point.value


def _scan(store: Store, start: Integer, end: Integer, direction: Vec3, uniform: bool) -> Vec3:
    """Returns the furthest of the vertices from `start` to `end`. A uniform scan keeps an index, and not a vertex."""
    best: K.Var[Any] = K.Var((-math.inf, start if uniform else Vec3()), uniform=uniform)
    for k in K.loop(start, end, 3):
        vertex = Vec3(*(store.reals[k + axis] for axis in range(3)))
        height = vertex.dot(direction)
        best_height, best_vertex = best.value
        better = height > best_height
        best.value = (
            K.where(better, height, best_height),
            K.where(better, k, best_vertex) if uniform else choose(better, vertex, best_vertex),
        )
    return Vec3(*(store.reals[best.value[1] + axis] for axis in range(3))) if uniform else best.value[1]


def _cell(direction: Vec3, side: Integer) -> Integer:
    """Returns the number of the cube map's cell that a direction points at."""
    x, y, z = direction
    on_z = K.absolute(z) > K.maximum(K.absolute(x), K.absolute(y))
    on_y = K.absolute(y) > K.absolute(x)
    major, u, v = choose(on_z, Vec3(z, x, y), choose(on_y, Vec3(y, z, x), direction))
    face = K.where(on_z, 4, K.where(on_y, 2, 0)) + (major < 0)
    scale = 0.5 * side / K.absolute(major)
    i, j = (K.clip(K.astype(coordinate * scale + 0.5 * side, K.int32), 0, side - 1) for coordinate in (u, v))
    return (face * side + i) * side + j


def _cube_map(vertices: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cell and the vertex of each entry of the cube map, sorted by cell.

    The cells are quartered again and again. A cell drops a vertex if one other vertex is higher along the directions of
    all four of its corners. Only the highest vertices at the corners and the centre are tried as that other.
    """
    face, members = np.divmod(np.arange(6 * len(vertices)), len(vertices))
    i = np.zeros_like(face)
    j = np.zeros_like(face)
    size = 1
    in_face_frames = np.array([np.roll(vertices, -(k // 2), 1) * (1 - 2 * (k % 2), 1, 1) for k in range(6)])
    while size < side:
        size = 2 * size
        count = len(face)
        i, j = 2 * np.tile(i, 4) + np.repeat([0, 0, 1, 1], count), 2 * np.tile(j, 4) + np.repeat([0, 1, 0, 1], count)
        order = np.argsort((np.tile(face, 4) * size + i) * size + j, kind="stable")
        face = face[order % count]
        members = members[order % count]
        i = i[order]
        j = j[order]
        major, u, v = in_face_frames[face, members].T
        corners = (0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5)
        heights = np.array([major + u * (2 * (i + a) / size - 1) + v * (2 * (j + b) / size - 1) for a, b in corners])
        starts_cell = np.diff((face * size + i) * size + j, prepend=-1) != 0
        starts = np.flatnonzero(starts_cell)
        group = np.cumsum(starts_cell) - 1
        kept = np.ones(len(face), bool)
        for corner_heights in heights:
            highest = np.where(
                corner_heights == np.maximum.reduceat(corner_heights, starts)[group], np.arange(len(corner_heights)), 0
            )
            kept &= (heights[:4] >= heights[:4, np.maximum.reduceat(highest, starts)[group]]).any(0)
        face = face[kept]
        members = members[kept]
        i = i[kept]
        j = j[kept]
    return (face * side + i) * side + j, members
