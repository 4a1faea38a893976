"""The furthest vertex of a convex hull, along a direction.

A small hull is scanned by all lanes at once. A large one has a cube map of directions, whose cells list the few
vertices that can be furthest there, and the lanes take turns to scan their own cell.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Scalar

_SMALL, _FINEST = 40, 32  # vertices; cells along a side of the cube


class Store(NamedTuple):
    """Shapes' data, shared by all worlds."""

    reals: Any
    integers: Any


class StoreBuilder:
    def __init__(self) -> None:
        self._parts: tuple[list[np.ndarray], list[np.ndarray]] = [np.zeros(1)], [np.zeros(1, np.int32)]

    def add(self, values: np.ndarray, align: int = 1) -> int:
        """Returns where they start, among the reals or the integers."""
        parts = self._parts[values.dtype.kind == "i"]
        parts += [np.zeros(-sum(map(len, parts)) % align, values.dtype), values.ravel()]
        return sum(map(len, parts[:-1]))

    def on(self, device: K.Device, real: K.DType) -> Store:
        arrays = []
        for parts, dtype in zip(self._parts, (real, K.int32), strict=True):
            arrays.append(device.zeros((sum(map(len, parts)),), dtype))  # Unlike a copy, this starts on a cache line.
            arrays[-1][...] = np.concatenate(parts).astype(dtype.name)
        return Store(*arrays)


class Hull(NamedTuple):
    start: Scalar = 0  # of its vertices among the reals, if it is small; else of its cells' bounds among the integers
    end: Scalar = 0
    side: Scalar = 0  # of its cube map, or 0

    @staticmethod
    def of(vertices: np.ndarray, builder: StoreBuilder) -> "Hull":
        if len(vertices) <= _SMALL:
            return Hull(start := builder.add(vertices), start + vertices.size)
        side = min(2 ** round(math.log2(len(vertices)) / 2), _FINEST)
        cells, members = _cube_map(vertices, side)
        bounds = builder.add(vertices[members]) + 3 * np.searchsorted(cells, np.arange(6 * side * side + 1))
        return Hull(builder.add(bounds), 0, side)

    def furthest(self, store: Store, direction: Vec3) -> Vec3:
        point = K.Var(Vec3())
        with K.when(self.side == 0):
            point.value = _scan(store, self.start, self.end, direction, uniform=False)
        if not isinstance(self.side, K.Value) and not self.side:
            return point.value
        with K.when(self.side > 0):
            cells = self.start + _cell(direction, self.side)
            for lane in K.each_lane(True):
                cell, own = K.from_lane(cells, lane), Vec3(*(K.from_lane(x, lane) for x in direction))
                found = _scan(store, store.integers[cell], store.integers[cell + 1], own, uniform=True)
                point.value = choose(K.lane() == lane, found, point.value)
        return point.value


def _scan(store: Store, start: Scalar, end: Scalar, direction: Vec3, uniform: bool) -> Vec3:
    best: K.Var[Any] = K.Var((-math.inf, start if uniform else Vec3()), uniform=uniform)
    for k in K.loop(start, end, 3):
        vertex = Vec3(*(store.reals[k + axis] for axis in range(3)))
        height, (most, kept) = vertex.dot(direction), best.value
        better = height > most
        best.value = (
            K.where(better, height, most),
            K.where(better, k, kept) if uniform else choose(better, vertex, kept),
        )
    return Vec3(*(store.reals[best.value[1] + axis] for axis in range(3))) if uniform else best.value[1]


def _cell(direction: Vec3, side: Scalar) -> Scalar:
    x, y, z = direction
    on_z, on_y = abs(z) > K.maximum(abs(x), abs(y)), abs(y) > abs(x)
    major, u, v = choose(on_z, Vec3(z, x, y), choose(on_y, Vec3(y, z, x), direction))
    face = K.where(on_z, 4, K.where(on_y, 2, 0)) + (major < 0)
    scale = 0.5 * side / abs(major)
    i, j = (K.clip(K.astype(own * scale + 0.5 * side, K.int32), 0, side - 1) for own in (u, v))
    return (face * side + i) * side + j


def _cube_map(vertices: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a cell and a vertex, by cell. A cell drops a vertex that one other beats at all four corners."""
    face, members = np.divmod(np.arange(6 * len(vertices)), len(vertices))
    i, j, size = np.zeros_like(face), np.zeros_like(face), 1
    turned = np.array([np.roll(vertices, -(k // 2), 1) * (1 - 2 * (k % 2), 1, 1) for k in range(6)])
    while size < side:
        size, count = 2 * size, len(face)
        i, j = 2 * np.tile(i, 4) + np.repeat([0, 0, 1, 1], count), 2 * np.tile(j, 4) + np.repeat([0, 1, 0, 1], count)
        order = np.argsort((np.tile(face, 4) * size + i) * size + j, kind="stable")
        face, members, i, j = face[order % count], members[order % count], i[order], j[order]
        major, u, v = turned[face, members].T
        corners = (0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5)
        heights = np.array([major + u * (2 * (i + a) / size - 1) + v * (2 * (j + b) / size - 1) for a, b in corners])
        fresh = np.diff((face * size + i) * size + j, prepend=-1) != 0
        starts, group, kept = np.flatnonzero(fresh), np.cumsum(fresh) - 1, np.ones(len(face), bool)
        for own in heights:
            highest = np.where(own == np.maximum.reduceat(own, starts)[group], np.arange(len(own)), 0)
            kept &= (heights[:4] >= heights[:4, np.maximum.reduceat(highest, starts)[group]]).any(0)
        face, members, i, j = face[kept], members[kept], i[kept], j[kept]
    return (face * side + i) * side + j, members
