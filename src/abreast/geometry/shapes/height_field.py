"""Terrain as a grid of heights. Each cell is two triangles, which meet along the diagonal on which x and y grow."""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.shapes.creases import Creases
from abreast.geometry.store import Store, StoreBuilder
from abreast.geometry.vector import Vec3
from abreast.kernel import Integer, Scalar

HEIGHT_LEVELS = 6


class HeightField(NamedTuple):
    """Says where a height field is in a `Store`, and gives its sizes in metres. Rows go along y, and columns along x.

    Level 0 holds the heights, row by row. Level k holds the greatest height within 2ᵏ grid points either way.
    """

    start: Integer
    rows: Integer
    columns: Integer
    half_x: Scalar
    half_y: Scalar
    base: Scalar  # the depth of the solid below z = 0
    top: Scalar = 0.0  # the greatest height
    creases_start: Integer = 0  # in the integers

    @staticmethod
    def in_model(model: Any, k: int, builder: StoreBuilder, creases: bool = True) -> "HeightField":
        """Adds height field k of an MjModel to the store. Only contacts need its `creases`."""
        from scipy.ndimage import maximum_filter

        rows = int(model.hfield_nrow[k])
        columns = int(model.hfield_ncol[k])
        half_x, half_y, scale, base = model.hfield_size[k].tolist()
        data = model.hfield_data[model.hfield_adr[k] :][: rows * columns]
        heights = data.reshape(rows, columns).astype(float) * scale
        widths = (2 ** (level + 1) + 1 for level in range(1, HEIGHT_LEVELS))
        levels = np.array([heights, *(maximum_filter(heights, width, mode="nearest") for width in widths)])
        field = HeightField(builder.add(levels), rows, columns, half_x, half_y, base, float(heights.max()))
        if not creases:
            return field
        return field._replace(creases_start=builder.add(Creases.of(heights, float(min(np.array(field.spacing))))))

    @property
    def spacing(self) -> tuple[Scalar, Scalar]:
        """The distances between grid points along x and along y."""
        return 2.0 * self.half_x / (self.columns - 1), 2.0 * self.half_y / (self.rows - 1)

    def on_grid(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        """Converts a position to a fractional column and row."""
        return (x + self.half_x) * (1.0 / self.spacing[0]), (y + self.half_y) * (1.0 / self.spacing[1])

    def cell(self, x: Scalar, y: Scalar) -> tuple[Integer, Integer]:
        """Returns the column and the row of the cell that is nearest to a position."""
        pairs = zip(self.on_grid(x, y), (self.columns, self.rows), strict=True)
        column, row = (
            K.clip(K.astype(K.clip(coordinate, 0.0, 1e6), K.int32), 0, count - 2) for coordinate, count in pairs
        )
        return column, row

    def point(self, store: Store, column: Integer, row: Integer, level: Integer = 0) -> Vec3:
        """Returns a grid point, with its height at the given level."""
        height = store.reals[self.start + (level * self.rows + row) * self.columns + column]
        return Vec3(column * self.spacing[0] - self.half_x, row * self.spacing[1] - self.half_y, height)

    def creases(self, store: Store, column: Integer, row: Integer) -> Creases:
        """Returns how the field folds at a grid point."""
        return Creases(store.integers[self.creases_start + row * self.columns + column])

    def vertex(self, store: Store, column: Integer, row: Integer) -> Vec3:
        """Returns a vertex of the whole solid, whose grid goes on for two more steps beyond the rim.

        The first step leads down the side to the base, and the second along the base to its middle.
        """
        inner_column = K.clip(column, 0, self.columns - 1)
        inner_row = K.clip(row, 0, self.rows - 1)
        x, y, z = self.point(store, inner_column, inner_row)
        return Vec3(
            K.where(K.absolute(column - inner_column) > 1, 0.0, x),
            K.where(K.absolute(row - inner_row) > 1, 0.0, y),
            K.where((column == inner_column) & (row == inner_row), z, -self.base),
        )

    def nearest_height(self, store: Store, x: Scalar, y: Scalar) -> Scalar:
        """Returns the height of the surface at a position, or at the nearest point of the rim if it is beyond that."""
        return self.height(store, K.clip(x, -self.half_x, self.half_x), K.clip(y, -self.half_y, self.half_y))

    def height(self, store: Store, x: Scalar, y: Scalar) -> Scalar:
        """Returns the height of the surface at a position, or −∞ beyond the rim."""
        column, row = self.cell(x, y)
        u, v = (coordinate - start for coordinate, start in zip(self.on_grid(x, y), (column, row), strict=True))
        lower = u > v
        first = self.point(store, column, row).z
        last = self.point(store, column + 1, row + 1).z
        between = self.point(store, column + K.astype(lower, K.int32), row + K.astype(K.logical_not(lower), K.int32)).z
        height = first + (between - first) * K.where(lower, u, v) + (last - between) * K.where(lower, v, u)
        return K.where((K.absolute(x) <= self.half_x) & (K.absolute(y) <= self.half_y), height, -math.inf)
