"""Example pick-and-place problems, for an arm of a Panda's size that stands at the origin."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abreast.errors import unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.plan.obstacles import Box
from abreast.plan.scene import Scene
from abreast.plan.tamp.layout import level_pose
from abreast.plan.tamp.problem import Item, Surface

# These sizes are in metres.
_CELL = 0.04  # the side of one square of a tetromino
_THICKNESS = 0.025
_KNOB = (0.02, 0.02, 0.045)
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
    """Returns the four walls of a tray, and the surface between them."""
    walls = []
    for k, (axis, side) in enumerate(itertools.product(np.eye(2), (1, -1))):
        T_tray_wall = Pose((*(side * axis * (size + _WALL) / 2), _THICKNESS / 2))
        walls.append(Box((*np.where(axis, _WALL, size + 2 * _WALL), _THICKNESS), pose @ T_tray_wall, f"wall {k}"))
    return walls, Surface("tray", size.tolist(), pose)


def _tetromino(name: str, cells: np.ndarray, pose: Pose) -> Item:
    """Returns a piece with a box for each row or column, whichever are fewer, and a knob near its middle."""
    cells = cells - cells.mean(0)
    across = min((0, 1), key=lambda axis: len(set(cells[:, axis])))
    runs = [cells[cells[:, across] == line] for line in np.unique(cells[:, across])]
    boxes = [
        Box((*(_CELL * (np.ptp(run, axis=0) + 1)), _THICKNESS), Pose((*(_CELL * run.mean(0)), _THICKNESS / 2)))
        for run in runs
    ]
    middle = _CELL * cells[np.linalg.norm(cells, axis=1).argmin()]
    return Item(name, [*boxes, Box(_KNOB, Pose((*middle, _THICKNESS + _KNOB[2] / 2)))], pose)


def _packing(tiling: str, rng: np.random.Generator) -> Tabletop:
    """Returns a packing problem. The tiling has a letter for each piece, and spaces between its rows.

    It gives the pieces their shapes and the tray its size, but the planner does not see it.
    """
    grid = np.array([list(row) for row in tiling.split()])
    table, top = _table()
    walls, tray = _tray(_CELL * np.array(grid.shape) + _PLAY, level_pose((0.48, 0.25, 0), rng.uniform(-0.5, 0.5)))
    positions = rng.permutation([(x, y) for x in (0.36, 0.57) for y in (-0.45, -0.25, -0.05)])
    positions += rng.uniform(-0.01, 0.01, (6, 2))
    items = [
        _tetromino(
            f"piece {letter}", np.argwhere(grid == letter), level_pose((*position, 0), rng.uniform(-math.pi, math.pi))
        )
        for letter, position in zip(sorted(set(tiling) - set(". ")), positions, strict=False)
    ]
    return Tabletop(items, [tray, top], {item.name: "tray" for item in items}, Scene([table, *walls]))


def _blocked(rng: np.random.Generator) -> Tabletop:
    """Returns a problem in which a tall block stands so close to a cube that the hand cannot come down on the cube."""
    table, top = _table()
    walls, tray = _tray(np.array([0.08, 0.08]), Pose((0.48, 0.3, 0)))
    pose = level_pose((*rng.uniform([0.4, -0.3], [0.55, -0.1]), 0), rng.uniform(-math.pi, math.pi))
    cube = Item("cube", [Box((0.04, 0.04, 0.04), Pose((0, 0, 0.02)))], pose)
    block = Item("block", [Box((0.04, 0.12, 0.14), Pose((0, 0, 0.07)))], pose @ Pose((0.043, 0, 0)))
    return Tabletop([cube, block], [tray, top], {"cube": "tray"}, Scene([table, *walls]))


PROBLEMS: dict[str, Callable[[np.random.Generator], Tabletop]] = {
    "pack-1": functools.partial(_packing, "AAA A.."),
    "pack-3": functools.partial(_packing, "AAAB CABB CCCB"),
    "pack-5": functools.partial(_packing, "AAABB CADDB CDDEB CCEEE"),
    "blocked": _blocked,
}


def tabletop(name: str, seed: int = 0) -> Tabletop:
    """Returns the problem "pack-1", "pack-3", "pack-5" or "blocked". The seed scatters the items."""
    if not isinstance(name, str) or name not in PROBLEMS:
        raise unknown_name("tabletop problem", name, PROBLEMS)
    return PROBLEMS[name](np.random.default_rng(whole_number("seed", seed, 0)))
