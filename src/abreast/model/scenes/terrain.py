"""Generated terrain: a grid of square tiles, each level with z = 0 at its rim and flat in its middle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number

KINDS = ("flat", "slope_up", "slope_down", "steps_up", "steps_down", "rough", "blocks")
_PLATFORM, _TREAD, _GRAIN, _BLOCK = 0.75, 0.35, 0.3, 0.5  # metres: the middle's half width, and others' widths


class Landscape(NamedTuple):
    """`with_terrain` takes `heights` and `size`."""

    heights: np.ndarray
    size: tuple[float, float]
    centres: np.ndarray  # (difficulties, kinds, 3): on the ground in each tile's middle


def generate_terrain(
    kinds: Sequence[str] = KINDS[1:],
    difficulties: Any = (1.0,),
    *,
    slope: float = 0.26,
    step_height: float = 0.08,
    roughness: float = 0.04,
    tile: float = 6.0,
    spacing: float = 0.05,
    seed: int = 0,
) -> Landscape:
    """A tile for each kind along x, and for each difficulty along y. "up" and "down" are as seen from the middle.

    Args:
        slope, step_height, roughness: at a difficulty of 1: in radians; of steps and blocks; bumps either way.
    """
    from scipy.ndimage import map_coordinates

    kinds, difficulties = (
        [kinds] if isinstance(kinds, str) else list(kinds),
        finite_array("difficulties", difficulties).ravel(),
    )
    for kind in (kind for kind in kinds if kind not in KINDS):
        raise unknown_name("kind of terrain", kind, KINDS)
    slope, step_height, roughness = (
        finite_number(*own, 0) for own in (("slope", slope), ("step_height", step_height), ("roughness", roughness))
    )
    cells, rng = (
        round(positive_number("tile", tile) / positive_number("spacing", spacing)),
        np.random.default_rng(whole_number("seed", seed, 0)),
    )
    if cells < 4 or not 0 < cells**2 * len(kinds) * len(difficulties) <= 2**24 or slope * abs(difficulties).max() > 1.5:
        raise AbreastError("A terrain has from one tile of 4 × 4 cells to 16 million cells, and slopes below 1.5 rad.")
    places = np.array(np.meshgrid(*[np.linspace(0, tile, cells + 1)] * 2))
    inward = np.minimum(places, tile - places).min(0)
    climbed, open_ground = inward.clip(max=max(tile / 2 - _PLATFORM, 0)), (inward > 0) & (inward < tile / 2 - _PLATFORM)

    def heights_of(kind: str, difficulty: float) -> np.ndarray:
        sign, noise = 1 if kind.endswith("down") else -1, rng.uniform(-1, 1, (int(tile / _GRAIN) + 2,) * 2)
        if kind.startswith("slope"):
            return sign * np.tan(slope * difficulty) * climbed
        if kind.startswith("steps"):
            return sign * step_height * difficulty * np.floor(climbed / _TREAD + 1e-9)
        if kind == "rough":
            return roughness * difficulty * open_ground * map_coordinates(noise, places / _GRAIN, order=1)
        return (kind == "blocks") * step_height / 2 * difficulty * open_ground * noise[*(places / _BLOCK).astype(int)]

    heights = np.zeros((cells * len(difficulties) + 1, cells * len(kinds) + 1))
    size, centres = (tile * len(kinds), tile * len(difficulties)), np.empty((len(difficulties), len(kinds), 3))
    for row, column in np.ndindex(centres.shape[:2]):
        own = heights[row * cells :, column * cells :][: cells + 1, : cells + 1]
        own[...] = heights_of(kinds[column], difficulties[row])
        centres[row, column] = (
            *(tile * np.array([column + 0.5, row + 0.5]) - np.divide(size, 2)),
            own[cells // 2, cells // 2],
        )
    return Landscape(heights, size, centres)
