"""Generated terrain: a grid of square tiles, each level with z = 0 at its rim and flat in its middle."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number

KINDS = ("flat", "slope_up", "slope_down", "steps_up", "steps_down", "rough", "blocks")
# These lengths are in metres.
_PLATFORM_HALF_WIDTH = 0.75
_TREAD_WIDTH = 0.35
_BUMP_WIDTH = 0.3
_BLOCK_WIDTH = 0.5


class Landscape(NamedTuple):
    """A generated terrain. `Model.with_terrain` takes its `heights` and `size`.

    Attributes:
        centres: The point on the ground in the middle of each tile, with shape (difficulties, kinds, 3).
    """

    heights: np.ndarray
    size: tuple[float, float]
    centres: np.ndarray


def generate_terrain(
    kinds: Sequence[str] = KINDS[1:],
    difficulties: ArrayLike = (1.0,),
    *,
    slope: float = 0.26,
    step_height: float = 0.08,
    roughness: float = 0.04,
    tile: float = 6.0,
    spacing: float = 0.05,
    seed: int = 0,
) -> Landscape:
    """Return a terrain with a tile for each kind along x, and for each difficulty along y.

    In a kind's name, "up" and "down" are as seen from the middle of the tile.

    Args:
        slope: The angle of slopes at a difficulty of 1, in radians.
        step_height: The height of steps and blocks at a difficulty of 1, in metres.
        roughness: The greatest height or depth of bumps at a difficulty of 1, in metres.
        tile, spacing: The width of a tile, and the distance between height samples, in metres.
    """
    from scipy.ndimage import map_coordinates

    kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    difficulties = finite_array("difficulties", difficulties).ravel()
    for kind in kinds:
        if kind not in KINDS:
            raise unknown_name("kind of terrain", kind, KINDS)
    slope = finite_number("slope", slope, 0)
    step_height = finite_number("step_height", step_height, 0)
    roughness = finite_number("roughness", roughness, 0)
    cells = round(positive_number("tile", tile) / positive_number("spacing", spacing))
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    if cells < 4 or not 0 < cells**2 * len(kinds) * len(difficulties) <= 2**24 or slope * abs(difficulties).max() > 1.5:
        raise AbreastError("A terrain has from one tile of 4 × 4 cells to 16 million cells, and slopes below 1.5 rad.")
    xy = np.array(np.meshgrid(*[np.linspace(0, tile, cells + 1)] * 2))
    rim_distance = np.minimum(xy, tile - xy).min(0)
    rim_to_platform = tile / 2 - _PLATFORM_HALF_WIDTH
    ramp = rim_distance.clip(max=max(rim_to_platform, 0))
    between_rim_and_platform = (rim_distance > 0) & (rim_distance < rim_to_platform)

    def tile_heights(kind: str, difficulty: float) -> np.ndarray:
        sign = 1 if kind.endswith("down") else -1
        noise = rng.uniform(-1, 1, (int(tile / _BUMP_WIDTH) + 2,) * 2)
        if kind.startswith("slope"):
            return sign * np.tan(slope * difficulty) * ramp
        if kind.startswith("steps"):
            return sign * step_height * difficulty * np.floor(ramp / _TREAD_WIDTH + 1e-9)
        if kind == "rough":
            return roughness * difficulty * between_rim_and_platform * map_coordinates(noise, xy / _BUMP_WIDTH, order=1)
        if kind == "blocks":
            return step_height / 2 * difficulty * between_rim_and_platform * noise[*(xy / _BLOCK_WIDTH).astype(int)]
        return np.zeros_like(ramp)

    size = tile * len(kinds), tile * len(difficulties)
    heights = np.zeros((cells * len(difficulties) + 1, cells * len(kinds) + 1))
    centres = np.empty((len(difficulties), len(kinds), 3))
    for row, column in np.ndindex(centres.shape[:2]):
        patch = tile_heights(kinds[column], difficulties[row])
        heights[row * cells :, column * cells :][: cells + 1, : cells + 1] = patch
        centres[row, column, :2] = tile * np.array([column + 0.5, row + 0.5]) - np.divide(size, 2)
        centres[row, column, 2] = patch[cells // 2, cells // 2]
    return Landscape(heights, size, centres)
