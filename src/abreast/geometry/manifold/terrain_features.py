"""Lists the faces and ridges of a height field that a shape may touch. Everything is in the height field's frame.

The top, the sides and the base are one closed surface, whose vertices `HeightField.vertex` numbers. Each lane first
queues its own features, so that the costly tests run in all lanes at once and not in one lane after another.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.manifold.convex import CoreContact, PlacedConvex
from abreast.geometry.shapes.height_field import HEIGHT_LEVELS, HeightField
from abreast.geometry.store import Store
from abreast.geometry.vector import Vec3, Z, dot
from abreast.kernel import Condition, Integer, Scalar

# The kinds of face are a cell's two triangles, a planar block of cells, and a side or the base. Ridges follow them.
LOWER, UPPER, BLOCK, WALL, FIRST_RIDGE = range(5)
ALONG_X, ALONG_Y, DIAGONAL, SOUTH_WEST, SOUTH_EAST, NORTH_WEST, NORTH_EAST = range(FIRST_RIDGE, FIRST_RIDGE + 7)
# For each kind of ridge, these steps lead from its first vertex to a vertex of its left face and to one of its right.
_WINGS = [
    ((1, 1), (0, -1)),
    ((-1, 0), (1, 1)),
    ((0, 1), (1, 0)),
    ((-1, 2), (1, 0)),
    ((-1, 0), (1, 2)),
    ((-1, -1), (1, 1)),
    ((-1, 1), (1, -1)),
]
_STEPS = (1, 0), (0, 1), (1, 1)  # along the edges that `Creases` numbers
_PER_CELL = 5  # two triangles and three ridges
_QUEUE_LENGTH = 32

GridIndex = tuple[Integer, Integer]  # a column and a row


class TerrainFeature(NamedTuple):
    """A face by two opposite corners, or a ridge by its ends."""

    kind: Integer
    first: GridIndex
    last: GridIndex


class TerrainFace(NamedTuple):
    """A face, with positions measured from the shape's centre."""

    kind: Integer
    first: Vec3
    last: Vec3
    normal: Vec3
    clearance: Scalar  # the height of the shape's centre above the face's plane

    @staticmethod
    def of(terrain: HeightField, store: Store, feature: TerrainFeature, centre: Vec3) -> "TerrainFace":
        kind, first, last = feature
        upper = kind == UPPER
        corner = K.where(upper, first[0], last[0]), K.where(upper, last[1], first[1])
        a, b, c = (terrain.vertex(store, *index) for index in (first, corner, last))
        normal = (b - a).cross(c - b).unit(Z, 1e-30) * K.where(upper, -1.0, 1.0)
        # The plane's offset is rounded by itself, so that a far corner adds no noise as the shape moves.
        return TerrainFace(kind, a - centre, c - centre, normal, normal.dot(centre) - normal.dot(a))

    def below(self, point: Vec3) -> CoreContact:
        """Returns the contact of a point with the face's plane."""
        distance = self.normal.dot(point) + self.clearance
        return CoreContact(distance, point - self.normal * distance, self.normal)

    def inset(self, point: Vec3) -> Scalar:
        """Returns how far a point is inside the outline of a face of the top, as seen from above."""
        from_first = point - self.first
        to_last = self.last - point
        width, length, _ = self.last - self.first
        below_diagonal = (from_first.x * length - from_first.y * width) / K.sqrt(width * width + length * length)
        diagonal = K.where(self.kind == LOWER, below_diagonal, K.where(self.kind == UPPER, -below_diagonal, width))
        return functools.reduce(K.minimum, (from_first.x, from_first.y, to_last.x, to_last.y, diagonal))


class Ridge(NamedTuple):
    """A convex edge, with positions measured from the shape's centre."""

    start: Vec3
    direction: Vec3
    length: Scalar
    left: Vec3  # the outward normal of the face on the left
    right: Vec3

    @staticmethod
    def of(terrain: HeightField, store: Store, feature: TerrainFeature, centre: Vec3) -> "Ridge":
        kind, (column, row), last = feature
        start = terrain.vertex(store, column, row)
        span = terrain.vertex(store, *last) - start
        steps = K.Table(_WINGS)[kind - FIRST_RIDGE]
        left, right = (terrain.vertex(store, column + i, row + j) - start for i, j in steps)
        length = span.norm()
        return Ridge(start - centre, span / length, length, span.cross(left).unit(Z), right.cross(span).unit(Z))

    def nearest(self, shift: Scalar) -> Vec3:
        """Returns the ridge's point that is `shift` further along than the shape's centre, or else the nearer end."""
        return self.start + self.direction * K.clip(shift - self.direction.dot(self.start), 0.0, self.length)


class Footprint:
    """The part of a height field that lies under a shape's bounding box.

    Attributes:
        near: false if the shape is certainly further than the margin from the solid.
        from_below: whether the shape is deep enough that it may leave through the base.
    """

    def __init__(self, terrain: HeightField, shape: PlacedConvex, margin: Scalar) -> None:
        self._terrain = terrain
        self._store = shape.store
        self._shape = shape
        self._reach = shape.ball + margin
        extent = Vec3(*(dot(map(K.absolute, row), shape.half, self._reach) for row in shape.axes.T))
        self._low = low = shape.centre - extent
        self._high = high = shape.centre + extent
        self._cell = terrain.cell(shape.centre.x, shape.centre.y)

        points = K.maximum(extent.x / terrain.spacing[0], extent.y / terrain.spacing[1]) + 2.0
        level = 1 + sum(K.where(points > 2.0**k, 1, 0) for k in range(1, HEIGHT_LEVELS - 1))
        ceiling = terrain.point(shape.store, *self._cell, level).z
        ceiling = K.where(points > 2.0 ** (HEIGHT_LEVELS - 1), terrain.top, ceiling)
        overlaps_x = (low.x <= terrain.half_x) & (high.x >= -terrain.half_x)
        overlaps_y = (low.y <= terrain.half_y) & (high.y >= -terrain.half_y)
        self.near: Condition = overlaps_x & overlaps_y & (low.z <= ceiling) & (high.z >= -terrain.base)
        self.from_below: Condition = shape.centre.z < -0.5 * terrain.base

    def features(self) -> Iterator[TerrainFeature]:
        """Is a traced loop over the features that the shape may touch, in an order that no other lane affects."""
        terrain, low, high = self._terrain, self._low, self._high
        first = terrain.cell(low.x, low.y)
        last = terrain.cell(high.x, high.y)
        queue = _FeatureQueue()
        planar = self._queue_block(queue, first, last)
        west, east = low.x <= -terrain.half_x, high.x >= terrain.half_x
        south, north = low.y <= -terrain.half_y, high.y >= terrain.half_y
        on_rim = west | east | south | north
        with K.when(on_rim | self.from_below):
            self._queue_walls(queue, west, east, south, north)

        # The far rims belong to a further column and row of cells, which have no triangles.
        last_column = last[0] + K.where(east, 1, 0)
        last_row = K.where(planar & K.logical_not(on_rim), -1, last[1] + K.where(north, 1, 0))
        column, row = K.Var(first[0]), K.Var(first[1])
        for _ in K.while_any(lambda: (row.value <= last_row) | (queue.length.value > 0)):
            for _ in K.while_any(lambda: (row.value <= last_row) & (queue.length.value <= _QUEUE_LENGTH - _PER_CELL)):
                self._queue_cell(queue, (column.value, row.value), first, K.logical_not(planar))
                ends_row = column.value >= last_column
                row.value += K.where(ends_row, 1, 0)
                column.value = K.where(ends_row, first[0], column.value + 1)
            yield from queue.drain()

    def _queue_block(self, queue: "_FeatureQueue", first: GridIndex, last: GridIndex) -> Condition:
        """Queues one face for all the cells from `first` to `last` if they lie in a plane, and returns if they do."""
        terrain = self._terrain
        column, row = self._cell
        needed = functools.reduce(K.maximum, (column - first[0], last[0] - column, row - first[1], last[1] - row))
        available = terrain.creases(self._store, column, row).planar_reach
        reach = K.minimum(available, needed + 1)
        start = K.clip(column - reach, 0), K.clip(row - reach, 0)
        end = K.minimum(column + reach + 1, terrain.columns - 1), K.minimum(row + reach + 1, terrain.rows - 1)
        queue.push(available >= needed, TerrainFeature(BLOCK, start, end))
        return available >= needed

    def _queue_walls(
        self, queue: "_FeatureQueue", west: Condition, east: Condition, south: Condition, north: Condition
    ) -> None:
        """Queues the sides that the shape's box crosses, the base, and the ridges between them."""
        x, y = self._terrain.columns - 1, self._terrain.rows - 1
        under = self._low.z <= -self._terrain.base
        features = [
            (west, WALL, (-1, 0), (0, y)),
            (east, WALL, (x, 0), (x + 1, y)),
            (south, WALL, (0, -1), (x, 0)),
            (north, WALL, (0, y), (x, y + 1)),
            (under & self.from_below, WALL, (0, y + 1), (x, -1)),
            (under & west, ALONG_Y, (-1, 0), (-1, y)),
            (under & east, ALONG_Y, (x + 1, 0), (x + 1, y)),
            (under & south, ALONG_X, (0, -1), (x, -1)),
            (under & north, ALONG_X, (0, y + 1), (x, y + 1)),
            (south & west, SOUTH_WEST, (0, -1), (0, 0)),
            (south & east, SOUTH_EAST, (x, -1), (x, 0)),
            (north & west, NORTH_WEST, (0, y), (0, y + 1)),
            (north & east, NORTH_EAST, (x, y), (x, y + 1)),
        ]
        for wanted, kind, first, last in K.Table(features):
            queue.push(wanted, TerrainFeature(kind, first, last))

    def _queue_cell(self, queue: "_FeatureQueue", cell: GridIndex, first: GridIndex, with_faces: Condition) -> None:
        """Queues a cell's triangles, and the ridges that start at its first corner or enter the footprint there."""
        terrain = self._terrain
        column, row = cell
        creases = terrain.creases(self._store, column, row)
        enters_x, enters_y = column == first[0], row == first[1]
        runs = [
            K.where(creases.starts_run(edge) | enters, creases.run(edge), 0)
            for edge, enters in enumerate((enters_x, enters_y, enters_x | enters_y))
        ]
        a, b, c, d = (terrain.vertex(self._store, column + i, row + j) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1)))
        near = self._reaches_column(a, c, K.maximum(K.maximum(a.z, b.z), K.maximum(c.z, d.z)))
        with K.when(near | (functools.reduce(K.maximum, runs) > 1)):
            lower = self._reaches_plane(a, (b - a).cross(c - b))
            upper = self._reaches_plane(a, (c - d).cross(d - a))
            with K.when(lower | upper):
                has_faces = near & with_faces & (column < terrain.columns - 1) & (row < terrain.rows - 1)
                features: list[tuple[Condition, int, Integer, Integer]]
                features = [(has_faces & lower, LOWER, 1, 1), (has_faces & upper, UPPER, 1, 1)]
                for edge, reached in enumerate((lower, upper, lower & upper)):
                    run, (i, j) = runs[edge], _STEPS[edge]
                    features.append((reached & (run > K.where(near, 0, 1)), ALONG_X + edge, i * run, j * run))
                for wanted, kind, columns, rows in K.Table(features):
                    queue.push(wanted, TerrainFeature(kind, cell, (column + columns, row + rows)))

    def _reaches_column(self, first: Vec3, last: Vec3, top: Scalar) -> Condition:
        """Returns whether no axis of the shape's box separates it from the ground up to `top` between two corners."""
        shape = self._shape
        half = Vec3(last.x - first.x, last.y - first.y, top - self._low.z) * 0.5
        offset = Vec3(last.x, last.y, top) - half - shape.centre
        near: Condition = half.z >= 0
        for axis, size in zip(shape.axes, shape.half, strict=True):
            near = near & (K.absolute(axis.dot(offset)) <= dot(map(K.absolute, axis), half, size + 1.01 * self._reach))
        return near

    def _reaches_plane(self, point: Vec3, normal: Vec3) -> Condition:
        """Returns whether the shape's box reaches below a plane, whose normal may have any length."""
        shape = self._shape
        extent = dot(map(K.absolute, shape.axes.apply_transposed(normal)), shape.half, self._reach * normal.norm())
        return normal.dot(shape.centre - point) <= 1.001 * extent


class _FeatureQueue:
    """A list of features for each lane."""

    def __init__(self) -> None:
        self._columns = [K.Scratch(_QUEUE_LENGTH, K.int32) for _ in range(5)]
        self.length = K.Var(0)

    def push(self, wanted: Condition, feature: TerrainFeature) -> None:
        with K.when(wanted):
            for column, value in zip(self._columns, (feature.kind, *feature.first, *feature.last), strict=True):
                column[self.length.value] = value
            self.length.value += 1

    def drain(self) -> Iterator[TerrainFeature]:
        """Is a traced loop over the features, after which the list is empty."""
        for k in K.loop(self.length.value):
            kind, *indices = (column[k] for column in self._columns)
            yield TerrainFeature(kind, (indices[0], indices[1]), (indices[2], indices[3]))
        self.length.value = 0
