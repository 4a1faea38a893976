"""The viewer draws the floor as a grid, which slides past while the view follows a robot."""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import viser

_LINE_COLOUR = (170, 170, 170)
_SHADOW_OPACITY = 0.2
_PATCH_SHARE = 0.9  # of the distance between worlds


class Floor:
    """This layer is one endless grid, or a patch of grid for each world when the worlds slide apart.

    Args:
        size: the size in metres of what stands on it, which scales the grid.

    Attributes:
        height: the floor's z in a world's frame.
    """

    def __init__(self, scene: "viser.SceneApi", height: float, size: float) -> None:
        self.height = height
        self._cell = 0.5 if size > 0.5 else 0.1
        self._grid = scene.add_grid(
            "/floor",
            infinite_grid=True,
            cell_size=self._cell,
            fade_distance=max(60 * size, 30.0),
            shadow_opacity=_SHADOW_OPACITY,
        )
        self._patches = scene.add_line_segments(
            "/patches", np.zeros((1, 2, 3)), _LINE_COLOUR, thickness=1.5, thickness_units="screen", visible=False
        )

    def draw(self, origin: np.ndarray) -> None:
        """Draw the endless grid for a world whose origin is at `origin` on the page."""
        self._use_patches(False)
        # The grid repeats every metre, and is most precise near the page's origin.
        self._grid.position = origin[0] % 1.0, origin[1] % 1.0, origin[2] + self.height

    def draw_patches(self, origins: np.ndarray, centres: np.ndarray, spacing: float) -> None:
        """Draw each world's grid within a square. The worlds' `origins` and the squares' `centres` are (worlds, 3)."""
        self._use_patches(True)
        self._grid.position = 0.0, 0.0, self.height
        width = _PATCH_SHARE * spacing
        low = centres[:, :2, None] - width / 2
        first = low + (origins[:, :2, None] - low) % self._cell
        # `lines` is (worlds, axes, lines). It starts at the lower edge, and those beyond the square are its upper edge.
        steps = self._cell * np.arange(-1, math.ceil(width / self._cell) + 1)
        lines = np.clip(first + steps, low, low + width)
        points = np.full((*lines.shape, 2, 3), self.height, np.float32)
        for axis, other in (0, 1), (1, 0):
            points[:, axis, :, :, axis] = lines[:, axis, :, None]
            points[:, axis, :, :, other] = low[:, other, :, None] + [0.0, width]
        self._patches.points = points.reshape(-1, 2, 3)

    def _use_patches(self, use: bool) -> None:
        self._patches.visible = use
        # Under the patches, the endless grid loses its lines but still catches the shadows.
        self._grid.cell_thickness = self._grid.section_thickness = 0.0 if use else 1.0
