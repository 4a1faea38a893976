"""Example scenes to fly through, in a room of 10 × 10 × 5 m."""

from typing import NamedTuple

import numpy as np

from abreast.errors import unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.plan.obstacles import Box, Cylinder, Obstacle
from abreast.plan.scene import Scene

_ROOM = np.array([[0.0, 0.0, 0.0], [10.0, 10.0, 5.0]])
_THICKNESS = 0.2


class Course(NamedTuple):
    """A scene, with a position to start from and one to reach."""

    scene: Scene
    room: np.ndarray  # the lowest and the highest corner
    start: np.ndarray
    goal: np.ndarray


def _wall(
    axis: int, position: float, low: np.ndarray, high: np.ndarray, centre: np.ndarray, opening: float
) -> list[Obstacle]:
    """Returns four boxes that make a wall across an axis, between two corners, with a square opening at `centre`."""
    low, high = low.copy(), high.copy()
    boxes = []
    low[axis], high[axis] = position - _THICKNESS / 2, position + _THICKNESS / 2
    for other in (k for k in range(3) if k != axis):
        near, far = centre[other] - opening / 2, centre[other] + opening / 2
        along = np.arange(3) == other
        boxes += [(low.copy(), np.where(along, near, high)), (np.where(along, far, low), high.copy())]
        low[other], high[other] = near, far
    return [Box(b - a, Pose((a + b) / 2)) for a, b in boxes]


def _forest(rng: np.random.Generator) -> list[Obstacle]:
    trunks = np.mgrid[2.5:8:1.25, 0.6:10:1.25].reshape(2, -1).T + rng.uniform(-0.4, 0.4, (40, 2))
    return [Cylinder(rng.uniform(0.15, 0.3), 5.0, Pose([x, y, 2.5])) for x, y in trunks]


def _narrow_passage(rng: np.random.Generator) -> list[Obstacle]:
    return _wall(0, 5.0, _ROOM[0], _ROOM[1], rng.uniform([0, 2, 1.5], [0, 8, 3.5]), 0.8)


def _building(rng: np.random.Generator) -> list[Obstacle]:
    """Returns two storeys of two rooms. The way leads through a door, up a shaft, and through another door."""
    low, high = _ROOM
    storey = np.array([0, 0, 2.5])
    return [
        *_wall(2, 2.5, low, high, rng.uniform([1.5, 7, 0], [4, 8.5, 0]), 1.6),
        *_wall(1, 5.0, low, high - storey, rng.uniform([6, 0, 1], [8.5, 0, 1.4]), 1.4),
        *_wall(0, 5.5, low + storey, high, rng.uniform([0, 1.5, 3.6], [0, 4, 4]), 1.4),
    ]


COURSES = {"forest": _forest, "narrow-passage": _narrow_passage, "building": _building}


def course(name: str, seed: int = 0) -> Course:
    """Returns the course "forest", "narrow-passage" or "building". The seed places its obstacles and its ends."""
    if not isinstance(name, str) or name not in COURSES:
        raise unknown_name("course", name, COURSES)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    ends = rng.uniform([[0.6, 1, 1], [8.8, 6, 3.4]], [[0.9, 3.5, 1.5], [9.2, 9, 4]])
    return Course(Scene(COURSES[name](rng)), _ROOM.copy(), ends[0], ends[1])
