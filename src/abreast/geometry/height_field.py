"""Where a convex shape touches a height field. All is in the field's frame.

The shape is held against each triangle under it. The seams between triangles are no edges: a touch there is dropped,
or takes the face's normal, if the ground beside it comes nearer still.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.convex_contacts import TILTS, Convex, Depth, descend, distinct, sideways
from abreast.geometry.hull import Store, StoreBuilder
from abreast.geometry.primitive_contacts import ContactPoint
from abreast.geometry.vector import Vec3, X, Y, Z, choose, chosen, dot
from abreast.kernel import Scalar

_OUTWARD = 0.2  # A place's distance from the shape's centre counts so much beside its depth, when few can be kept.
_TILT = 0.1
_LEVELS = 6

Triangle = tuple[Vec3, Vec3, Vec3]


class HeightField(NamedTuple):
    """Level 0 holds the heights, row by row. Level k holds the greatest height within 2ᵏ points either way."""

    start: Scalar
    rows: Scalar
    columns: Scalar
    half_x: Scalar
    half_y: Scalar
    base: Scalar  # how deep it is solid, below z = 0

    @staticmethod
    def of(heights: np.ndarray, half_x: float, half_y: float, base: float, builder: StoreBuilder) -> "HeightField":
        from scipy.ndimage import maximum_filter

        widths = (2 ** (k + 1) + 1 for k in range(1, _LEVELS))
        levels = np.array([heights, *(maximum_filter(heights, width, mode="nearest") for width in widths)], float)
        return HeightField(builder.add(levels), heights.shape[0], heights.shape[1], half_x, half_y, base)

    @staticmethod
    def in_model(model: Any, k: int, builder: StoreBuilder) -> "HeightField":
        """One of an MjModel's height fields."""
        rows, columns, (x, y, top, base) = model.hfield_nrow[k], model.hfield_ncol[k], model.hfield_size[k].tolist()
        heights = model.hfield_data[model.hfield_adr[k] :][: rows * columns].reshape(rows, columns).astype(float)
        return HeightField.of(heights * top, x, y, base, builder)

    @property
    def spacing(self) -> tuple[Scalar, Scalar]:
        return 2.0 * self.half_x / (self.columns - 1), 2.0 * self.half_y / (self.rows - 1)

    def on_grid(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        return (x + self.half_x) * (1.0 / self.spacing[0]), (y + self.half_y) * (1.0 / self.spacing[1])

    def cell(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        """The column and the row of the nearest one."""
        pairs = zip(self.on_grid(x, y), (self.columns, self.rows), strict=True)
        column, row = (K.clip(K.astype(K.clip(own, 0.0, 1e6), K.int32), 0, count - 2) for own, count in pairs)
        return column, row

    def point(self, store: Store, column: Scalar, row: Scalar, level: Scalar = 0) -> Vec3:
        height = store.reals[self.start + (level * self.rows + row) * self.columns + column]
        return Vec3(column * self.spacing[0] - self.half_x, row * self.spacing[1] - self.half_y, height)

    def height(self, store: Store, x: Scalar, y: Scalar) -> Scalar:
        """−∞ beyond the rim."""
        column, row = self.cell(x, y)
        u, v = (own - start for own, start in zip(self.on_grid(x, y), (column, row), strict=True))
        lower = u > v
        first, last = self.point(store, column, row).z, self.point(store, column + 1, row + 1).z
        between = self.point(store, column + lower, row + K.logical_not(lower)).z
        height = first + (between - first) * K.where(lower, u, v) + (last - between) * K.where(lower, v, u)
        return K.where((abs(x) <= self.half_x) & (abs(y) <= self.half_y), height, -math.inf)


def terrain_convex(terrain: HeightField, shape: Convex, reach: Scalar, spheres: bool) -> list[ContactPoint]:
    """The deepest touch, and the outermost in four directions. `spheres` says that the shape is one."""
    store, centre = shape.store, shape.centre
    extent = Vec3(*(dot(map(abs, row), shape.half, shape.ball + reach) for row in shape.axes.T))
    low, high = centre - extent, centre + extent
    points = K.maximum(extent.x / terrain.spacing[0], extent.y / terrain.spacing[1]) + 2.0
    level = 1 + sum(K.where(points > 2.0**k, 1, 0) for k in range(1, _LEVELS - 1))
    ceiling = terrain.point(store, *terrain.cell(centre.x, centre.y), level).z
    near = (low.z <= ceiling) | (points > 2.0 ** (_LEVELS - 1))
    near = near & (abs(centre.x) <= terrain.half_x + extent.x) & (abs(centre.y) <= terrain.half_y + extent.y)
    kept = _Outermost(centre, shape.ball + reach)
    with K.when(near & (high.z >= -terrain.base)):
        (first_column, first_row), (last_column, last_row) = terrain.cell(low.x, low.y), terrain.cell(high.x, high.y)
        for row in K.loop(first_row, last_row + 1):
            for column in K.loop(first_column, last_column + 1):
                a, b, c, d = (terrain.point(store, column + i, row + j) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1)))
                with K.when(low.z <= K.maximum(K.maximum(a.z, b.z), K.maximum(c.z, d.z))):
                    for triangle in K.Table([(a, b, c), (a, c, d)]):
                        _against_triangle(terrain, triangle, shape, kept, spheres)
    touches = [depth.touch(0.0, shape.ball, score < math.inf) for score, depth in kept.slots.value]
    return distinct(touches, shape.radius)


class _Outermost:
    def __init__(self, centre: Vec3, reach: Scalar) -> None:
        self._centre, self.reach = centre, reach
        self.slots = K.Var([(math.inf, Depth(0.0, centre, Z))] * (1 + len(TILTS)))

    def offer(self, depth: Depth, exists: Scalar) -> None:
        with K.when(exists & (depth.distance <= self.reach)):
            offset = depth.on_a - self._centre
            scores = [depth.distance - _OUTWARD * (x * offset.x + y * offset.y) for x, y in ((0.0, 0.0), *TILTS)]
            pairs = zip(scores, self.slots.value, strict=True)
            self.slots.value = [chosen(score < old[0], (score, depth), old) for score, old in pairs]


def _against_triangle(terrain: HeightField, triangle: Triangle, shape: Convex, kept: _Outermost, spheres: bool) -> None:
    a, b, c = triangle
    up = (b - a).cross(c - a).unit(Z)

    def on_face(point: Vec3) -> tuple[Depth, Scalar]:
        distance = up.dot(point - a)
        foot, slack = point - up * distance, -1e-5 * terrain.spacing[0] * terrain.spacing[1]
        inside = [(end - start).cross(foot - start).z >= slack for start, end in ((a, b), (b, c), (c, a))]
        # A point beyond a ridge may be far behind this face's plane, and yet hardly in the ground, or not at all.
        sunk = K.Var(True)
        with K.when(distance < 0):
            within = K.clip(point.x, -terrain.half_x, terrain.half_x), K.clip(point.y, -terrain.half_y, terrain.half_y)
            sunk.value = terrain.height(shape.store, *within) - point.z >= -0.5 * distance - 1e-3 * shape.radius
        return Depth(distance, foot, up), inside[0] & inside[1] & inside[2] & sunk.value

    lowest, inside = on_face(shape.centre if spheres else shape.support(-up))
    with K.when(lowest.distance <= kept.reach):
        found, exists = K.Var(lowest), K.Var(True)
        with K.when(K.logical_not(inside)):
            rim = _rim_of(triangle, up, shape, spheres)
            ridge = _is_a_ridge(terrain, shape, rim, up)
            # An edge can lodge in a saddle, where no touch passes for a ridge's. The face then pushes it out.
            found.value = rim._replace(normal=choose(ridge, rim.normal, up))
            exists.value = ridge | (K.logical_not(shape.smooth) & (rim.distance < 0))
        kept.offer(found.value, exists.value)
        if not spheres:
            with K.when(K.logical_not(shape.smooth)):
                for _, direction in sideways(up, shape):
                    kept.offer(*on_face(shape.support(direction * _TILT - up)))


def _rim_of(triangle: Triangle, up: Vec3, shape: Convex, spheres: bool) -> Depth:
    def support(direction: Vec3) -> Vec3:
        best = triangle[0]
        for corner in triangle[1:]:
            best = choose((corner - best).dot(direction) > 0, corner, best)
        return best

    if not spheres:
        # The descent is local. From a steep face's normal it could leave through the shape's far side.
        middle, best = (triangle[0] + triangle[1] + triangle[2]) / 3.0, K.Var((-math.inf, up))
        for way in K.Table([up, Z, *(axis * K.copysign(1.0, axis.dot(shape.centre - middle)) for axis in shape.axes)]):
            gap = way.dot(shape.support(-way) - support(way))
            best.value = chosen((gap > best.value[0]) & (way.z > -0.1), (gap, way), best.value)
        return descend(support, shape.support, best.value[1], shape.radius)
    nearest = triangle[0]
    for start, end in zip(triangle, (*triangle[1:], triangle[0]), strict=True):
        way = end - start
        own = start + way * K.clip(way.dot(shape.centre - start) / way.dot(way), 0.0, 1.0)
        nearest = choose((own - shape.centre).norm() < (nearest - shape.centre).norm(), own, nearest)
    # A centre that has sunk into the ground is pushed up, not out at the side.
    offset = shape.centre - nearest
    sign = K.copysign(1.0, shape.centre.z - nearest.z)
    return Depth(sign * offset.norm(), nearest, (offset * sign).unit(up))


def _is_a_ridge(terrain: HeightField, shape: Convex, depth: Depth, up: Vec3) -> Scalar:
    """Whether the ground falls away from the touch's tangent plane, in each direction that is tried."""
    step, (_, point, normal) = 0.05 * K.minimum(*terrain.spacing), depth
    leaning = normal * (1.0 / K.clip(normal.z, 0.05)) - up / up.z
    holds = K.Var(normal.z > -0.1)
    for way in K.Table([leaning.unit(X), X, Y, -X, -Y]):
        x, y = point.x + way.x * step, point.y + way.y * step
        beside = Vec3(x, y, K.clip(terrain.height(shape.store, x, y), point.z - 1e3 * step))
        holds.value = holds.value & (normal.dot(beside - point) <= 0.01 * step)
    return holds.value
