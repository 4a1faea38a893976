"""Problems for an arm of a Panda's size that stands at the origin. The seed scatters the items."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from abreast.errors import unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.plan.obstacles import Box
from abreast.plan.scene import Scene
from abreast.plan.tamp.layout import turned
from abreast.plan.tamp.things import Item, Surface

_CELL, _THICKNESS, _KNOB = 0.04, 0.025, (0.02, 0.02, 0.045)
_PLAY = 0.012  # by which a tray is longer and wider than its cells
_WALL = 0.01


class Tabletop(NamedTuple):
    """The arguments of `TaskPlanner.solve` that follow the start."""

    items: list[Item]
    surfaces: list[Surface]
    goal: dict[str, str]
    scene: Scene


def _table() -> tuple[Box, Surface]:
    return Box((0.7, 1.3, 0.04), Pose((0.53, 0, -0.02)), "table"), Surface("table", (0.45, 1.0), Pose((0.48, 0, 0)))


def _tray(size: np.ndarray, pose: Pose) -> tuple[list[Box], Surface]:
    walls = []
    for k, (axis, side) in enumerate(itertools.product(np.eye(2), (1, -1))):
        place = Pose((*(side * axis * (size + _WALL) / 2), _THICKNESS / 2))
        walls.append(Box((*np.where(axis, _WALL, size + 2 * _WALL), _THICKNESS), pose @ place, f"wall {k}"))
    return walls, Surface("tray", size.tolist(), pose)


def _tetromino(name: str, cells: np.ndarray, pose: Pose) -> Item:
    """A box for each row or column, whichever are fewer, and a knob on the cell nearest its middle."""
    cells = cells - cells.mean(0)
    across = min((0, 1), key=lambda axis: len(set(cells[:, axis])))
    runs = [cells[cells[:, across] == place] for place in np.unique(cells[:, across])]
    boxes = [
        Box((*(_CELL * (np.ptp(run, axis=0) + 1)), _THICKNESS), Pose((*(_CELL * run.mean(0)), _THICKNESS / 2)))
        for run in runs
    ]
    middle = _CELL * cells[np.linalg.norm(cells, axis=1).argmin()]
    return Item(name, [*boxes, Box(_KNOB, Pose((*middle, _THICKNESS + _KNOB[2] / 2)))], pose)


def _packing(tiling: str, rng: np.random.Generator) -> Tabletop:
    """The tiling gives the pieces their shapes, and the tray its size. The planner does not see it."""
    grid, (table, top) = np.array([list(row) for row in tiling.split()]), _table()
    walls, tray = _tray(_CELL * np.array(grid.shape) + _PLAY, turned((0.48, 0.25, 0), rng.uniform(-0.5, 0.5)))
    places = rng.permutation([(x, y) for x in (0.36, 0.57) for y in (-0.45, -0.25, -0.05)]) + rng.uniform(
        -0.01, 0.01, (6, 2)
    )
    items = [
        _tetromino(f"piece {letter}", np.argwhere(grid == letter), turned((*place, 0), rng.uniform(-math.pi, math.pi)))
        for letter, place in zip(sorted(set(tiling) - set(". ")), places, strict=False)
    ]
    return Tabletop(items, [tray, top], {item.name: "tray" for item in items}, Scene([table, *walls]))


def _blocked(rng: np.random.Generator) -> Tabletop:
    """A tall block stands so close to a cube that the hand cannot come down on it."""
    (table, top), (walls, tray) = _table(), _tray(np.array([0.08, 0.08]), Pose((0.48, 0.3, 0)))
    pose = turned((*rng.uniform([0.4, -0.3], [0.55, -0.1]), 0), rng.uniform(-math.pi, math.pi))
    cube = Item("cube", [Box((0.04, 0.04, 0.04), Pose((0, 0, 0.02)))], pose)
    block = Item("block", [Box((0.04, 0.12, 0.14), Pose((0, 0, 0.07)))], pose @ Pose((0.043, 0, 0)))
    return Tabletop([cube, block], [tray, top], {"cube": "tray"}, Scene([table, *walls]))


PROBLEMS = {
    "pack-1": functools.partial(_packing, "AAA A.."),
    "pack-3": functools.partial(_packing, "AAAB CABB CCCB"),
    "pack-5": functools.partial(_packing, "AAABB CADDB CDDEB CCEEE"),
    "blocked": _blocked,
}


def tabletop(name: str, seed: int = 0) -> Tabletop:
    if not isinstance(name, str) or name not in PROBLEMS:
        raise unknown_name("tabletop problem", name, PROBLEMS)
    return PROBLEMS[name](np.random.default_rng(whole_number("seed", seed, 0)))  # type: ignore[operator]
