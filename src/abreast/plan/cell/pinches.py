"""Finding where two fingers can close on the objects in a point cloud, without a model of those objects.

The cloud is drawn as a height map along the direction of approach. A pinch is a line across that map which meets an
object between two gaps that the fingers fit into. It is good if the object's two sides are parallel to the fingers,
which makes the grasp antipodal, and if it is near the middle of the object.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abreast.errors import AbreastError

_CELL = 0.002  # the side of a height map's cell, in metres
_MAX_CELLS = 2048  # along each side
_YAWS = 18  # in half a turn
_DEPTH_SHARES = (1.0, 0.75, 0.55, 0.35)  # of the gripper's depth, by which the fingertips pass the object's top
_STRIPS = np.array([-0.4, 0.0, 0.4, -0.65, 0.65])  # across a finger, in its widths. The first three touch the object.
_EDGE_CELLS = 2  # The height of an object's side is measured this far in from its outline.
_LEAST_OVERLAP = 0.003  # the metres by which the fingertips must pass the top of each side
_MAX_UNEVENNESS = 1.2  # Sides that converge more than this, as at a corner, would be squeezed out of the fingers.
_MAX_COST = 2.0  # A pinch with this many faults is a corner whose sides the grid has blurred.
_STEP = 0.005  # A greater difference in height between neighbouring cells is the end of an object.
_EMPTY = -1e3  # the height of a cell that holds no point


class FingerSize(NamedTuple):
    """A gripper's dimensions, in metres."""

    breadth: float  # of a fingertip, across the way that it closes
    thickness: float  # along the way that it closes
    depth: float  # how far the fingers may reach over an object
    widest: float  # the widest object that they can be put round


class Pinches(NamedTuple):
    """Grasps as rows, in the frame of the cloud."""

    tips: np.ndarray  # (n, 3): the point midway between the ends of the fingers
    closing: np.ndarray  # (n, 3): the unit vector along which they close
    approach: np.ndarray  # (n, 3): the unit vector along which they point
    widths: np.ndarray  # (n,): of the object between them
    costs: np.ndarray  # (n,): 0 for a perfect grasp, and about 1 for a doubtful one

    def rows(self, selection: np.ndarray) -> "Pinches":
        """Returns those that a mask or a list of indices selects."""
        return Pinches(*(column[selection] for column in self))

    @staticmethod
    def joined(parts: Sequence["Pinches"]) -> "Pinches":
        return Pinches(*map(np.concatenate, zip(*parts, strict=True)))


class _HeightMap:
    """The height of the highest point in each cell of a grid. `points` have their height as their last coordinate."""

    def __init__(self, points: np.ndarray, radius: float) -> None:
        from scipy.ndimage import grey_closing

        closing = 2 * max(round(radius / _CELL), 1) + 1  # It fills the cells between neighbouring points.
        self.origin = points[:, :2].min(0) - closing * _CELL
        cells = np.rint((points[:, :2] - self.origin) / _CELL).astype(int)
        shape = cells.max(0) + closing + 1
        if shape.max() > _MAX_CELLS:
            raise AbreastError(
                f"The cloud is {_CELL * shape.max():.3g} m across, and grasps are sought in {_CELL * _MAX_CELLS:.2g} m "
                "at most. Cut it down to the bin with cloud.cropped(low, high)."
            )
        heights = np.full(shape, _EMPTY, np.float32)
        np.maximum.at(heights, tuple(cells.T), points[:, 2].astype(np.float32))
        self.heights = grey_closing(heights, size=closing, mode="constant", cval=_EMPTY)

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns the heights at coordinates that count cells. The border is empty, and stands for all beyond it."""
        rows, columns = self.heights.shape
        index = (x + 0.5).astype(np.int32).clip(0, rows - 1) * columns + (y + 0.5).astype(np.int32).clip(0, columns - 1)
        return self.heights.ravel()[index]


def axes_across(approach: np.ndarray) -> np.ndarray:
    """Returns the axes of a right-handed frame as rows, of which the last points against a unit vector."""
    first = np.cross(approach, np.eye(3)[abs(approach).argmin()])
    first /= np.linalg.norm(first)
    return np.array([first, np.cross(first, approach), -approach])


def find_pinches(
    points: np.ndarray, radius: float, approach: np.ndarray, fingers: FingerSize, seeds: int, rng: np.random.Generator
) -> Pinches:
    """Returns the pinches through `seeds` random places on the objects, for fingers that point along `approach`.

    Args:
        points, radius: the cloud of the objects, without what they rest on.
    """
    axes = axes_across(approach)
    heights = _HeightMap(points @ axes.T, radius)
    filled = np.argwhere(heights.heights > _EMPTY)
    places = filled[rng.choice(len(filled), min(seeds, len(filled)), replace=False)]

    # Each line has a place and a yaw. It is sampled along the way that the fingers close, in a few parallel strips.
    yaws = (np.arange(_YAWS) + rng.uniform(size=(len(places), 1))).ravel() * (math.pi / _YAWS)
    centres = np.repeat(places, _YAWS, axis=0).astype(np.float32)
    along = np.stack([np.cos(yaws), np.sin(yaws)], axis=1).astype(np.float32)
    across = along[:, ::-1] * np.array([-1, 1], np.float32)
    gap = max(math.ceil(fingers.thickness / _CELL), 1)
    reach = math.ceil(fingers.widest / _CELL) + gap
    steps = np.arange(-reach, reach + 1, dtype=np.float32)
    strips = (_STRIPS * fingers.breadth / _CELL).astype(np.float32)[:, None, None]
    profiles = heights.at(
        *(centres[:, k, None] + strips * across[:, k, None] + steps * along[:, k, None] for k in (0, 1))
    )
    tops = profiles[1, :, reach]
    highest = profiles.max(0)

    found = []
    for share in _DEPTH_SHARES:
        levels = tops - share * fingers.depth
        blocked = highest > levels[:, None]
        lengths = np.array([_cells_to_gap(side, gap) for side in (blocked[:, reach::-1], blocked[:, reach:])])
        lines = np.flatnonzero((lengths.sum(0) - 1) * _CELL <= fingers.widest)
        low = reach - lengths[0, lines] + 1
        high = reach + lengths[1, lines] - 1
        ends, costs = _contact_costs(profiles[:3, lines], levels[lines], low, high, fingers)
        middles = centres[lines] + along[lines] * (ends.mean(0) - reach)[:, None]
        costs += _imbalance(heights, middles, across[lines], reach) / 0.03
        tips = np.c_[middles * _CELL + heights.origin, levels[lines]] @ axes
        widths = (ends[1] - ends[0] + 1) * _CELL
        pinches = Pinches(tips, along[lines] @ axes[:2], np.tile(approach, (len(lines), 1)), widths, costs)
        found.append(pinches.rows(costs < _MAX_COST))
    return Pinches.joined(found)


def _cells_to_gap(blocked: np.ndarray, gap: int) -> np.ndarray:
    """Returns, for each row, where the first run of `gap` free cells begins. If none does, it is past the end."""
    counts = np.cumsum(blocked, axis=1, dtype=np.int16)
    fits = counts[:, gap:] == counts[:, :-gap]
    return np.where(fits.any(1), fits.argmax(1) + 1, 2 * blocked.shape[1])


def _contact_costs(
    profiles: np.ndarray, levels: np.ndarray, low: np.ndarray, high: np.ndarray, fingers: FingerSize
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cells at which the two fingers first touch, and the cost of how they touch.

    Args:
        profiles: the heights under the fingers, with shape (strips, lines, cells).
        levels: the height of the fingertips on each line.
        low, high: the first and last cell between the two gaps.
    """
    cells = np.arange(profiles.shape[2])
    solid = (profiles > levels[:, None]) & (cells >= low[:, None]) & (cells <= high[:, None])
    touched = solid.any(2)
    firsts = solid.argmax(2)
    lasts = len(cells) - 1 - solid[..., ::-1].argmax(2)
    # A strip that misses the object takes the middle strip's outline.
    firsts, lasts = (np.where(touched, edges, edges[1]) for edges in (firsts, lasts))
    ends = np.array([firsts.min(0), lasts.max(0)])
    unevenness = (np.ptp(firsts, axis=0) + np.ptp(lasts, axis=0)) * _CELL / fingers.breadth
    unevenness *= np.where(touched.all(0), 1, 2)  # At a corner's tip, the sides converge within half the finger.

    lines = np.arange(len(levels))[:, None]
    inward = np.arange(_EDGE_CELLS + 1)
    edge_cells = firsts[1, :, None] + inward, lasts[1, :, None] - inward
    sides = np.array([profiles[1][lines, edge].max(1) for edge in edge_cells])
    overlap = sides.min(0) - levels
    width = (ends[1] - ends[0] + 1) * _CELL
    slant = abs(sides[0] - sides[1]) / width
    # A hollow between the fingers is most often the space between two objects, which would be squeezed out.
    rims = np.minimum(sides[0], sides[1])[:, None] - _STEP
    hollow = ((profiles[1] < rims) & (cells > firsts[1, :, None]) & (cells < lasts[1, :, None])).any(1)
    costs = (
        unevenness
        + slant
        + 0.6 * hollow
        + 0.4 * (~touched).sum(0)
        + 0.8 * (1 - overlap / fingers.depth).clip(0) ** 2
        + 0.5 * width / fingers.widest
    )
    is_too_deep = np.where(solid, profiles, _EMPTY).max((0, 2), initial=_EMPTY) - levels > 1.5 * fingers.depth
    return ends, np.where((overlap < _LEAST_OVERLAP) | is_too_deep | (unevenness > _MAX_UNEVENNESS), np.inf, costs)


def _imbalance(heights: _HeightMap, middles: np.ndarray, across: np.ndarray, reach: int) -> np.ndarray:
    """Returns how many metres each grasp is from the middle of the object's top, across the way that it closes."""
    lengths = []
    for sign in (-1, 1):
        steps = sign * np.arange(reach, dtype=np.float32)
        profile = heights.at(*(middles[:, k, None] + steps * across[:, k, None] for k in (0, 1)))
        ended = (abs(np.diff(profile, axis=1)) > _STEP) | (profile[:, 1:] == _EMPTY)
        lengths.append(np.where(ended.any(1), ended.argmax(1), reach))
    return abs(lengths[1] - lengths[0]) * _CELL / 2
