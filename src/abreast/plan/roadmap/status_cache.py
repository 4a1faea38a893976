"""Remembers what is known of a roadmap's nodes and edges, and forgets just what a change of the cell puts in doubt.

A blocked item records the obstacle that blocks it, and stays blocked for as long as that obstacle stays as it is.
A free item stays free for as long as nothing is added or moved. Obstacles are known by a digest of their shape, pose
and allowances, so a scene that is built afresh for each query costs nothing.
"""

import hashlib
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from abreast.plan.collision.edge_checker import HITS_OBSTACLE, HITS_ROBOT, UNKNOWN
from abreast.plan.collision.packed_scene import PackedScene
from abreast.plan.collision.tables import BLOCK, OBSTACLE
from abreast.plan.collision.world import LinkPair
from abreast.plan.obstacles import Obstacle, PrimitiveObstacle
from abreast.plan.scene import Scene

_CONDITIONS_KEPT = 8
_PLACEMENT = slice(OBSTACLE.starts["primitive"])  # the columns with an obstacle's pose and box


class RobotCondition(NamedTuple):
    """All about the robot that decides what collides, besides the planned joints."""

    held: tuple[float, ...]  # the positions of the other joints
    attached: frozenset[str]  # digests of the objects that it holds
    untested: frozenset[LinkPair]

    def is_laxer_than(self, other: "RobotCondition") -> bool:
        """Returns whether all that collides in this condition also collides in the other."""
        return self.held == other.held and self.attached <= other.attached and self.untested >= other.untested


class KnownStatuses(NamedTuple):
    obstacles: tuple[str, ...]  # digests, by row
    statuses: np.ndarray

    def among(self, obstacles: tuple[str, ...], keep_free: bool) -> np.ndarray:
        """Returns the statuses that still hold among other obstacles."""
        rows = {digest: HITS_OBSTACLE + row for row, digest in enumerate(obstacles)}
        table = np.array([*range(HITS_OBSTACLE), *(rows.get(digest, UNKNOWN) for digest in self.obstacles)], np.int32)
        # An edge that could not be certified has no known culprit, so any change puts it in doubt.
        if not (keep_free and rows.keys() == set(self.obstacles)):
            table[:HITS_ROBOT] = UNKNOWN
        return table.take(self.statuses)


class StatusCache:
    """Keeps one array of statuses true for the scene and the robot of the latest query.

    A robot that picks and places alternates between a few conditions, so the statuses of earlier ones are kept.
    """

    def __init__(self, statuses: np.ndarray) -> None:
        self.statuses = statuses
        self.condition: RobotCondition | None = None
        self.obstacles: tuple[str, ...] = ()
        self._earlier: dict[RobotCondition, KnownStatuses] = {}
        self._packed: PackedScene | None = None
        self._scene_digests: tuple[tuple[str, ...], frozenset[str]] = (), frozenset()
        self._shape_digests: dict[int, str] = {}

    def restore(self, condition: RobotCondition, known: KnownStatuses) -> None:
        """Takes statuses from a file. Only those that say blocked are believed, so every path is certified here."""
        self.condition = condition
        self.obstacles = known.obstacles
        self.statuses[:] = known.among(known.obstacles, keep_free=False)

    def update(self, scene: Scene, held: Iterable[float], untested: frozenset[LinkPair]) -> None:
        packed = scene.packed()
        if packed is not self._packed:
            self._scene_digests = self._digests(scene, packed)
            self._packed = packed
        obstacles, attached = self._scene_digests
        condition = RobotCondition(tuple(held), attached, untested)
        if condition == self.condition and obstacles == self.obstacles:
            return
        earlier = self._earlier
        if self.condition is not None:
            earlier[self.condition] = KnownStatuses(self.obstacles, self.statuses.copy())
        own = earlier.pop(condition, None)
        self.statuses[:] = own.among(obstacles, keep_free=True) if own else UNKNOWN
        if condition != self.condition:
            for other, known in earlier.items():
                if other.is_laxer_than(condition):
                    np.maximum(self.statuses, known.among(obstacles, keep_free=False), out=self.statuses)
        if len(earlier) > _CONDITIONS_KEPT:
            del earlier[list(earlier)[1]]  # The first is the condition that the roadmap was built for.
        self.condition = condition
        self.obstacles = obstacles

    def _digests(self, scene: Scene, packed: PackedScene) -> tuple[tuple[str, ...], frozenset[str]]:
        """Returns the digests of the obstacles, by row, and of the attached objects."""
        rows = packed.obstacles.reshape(-1, OBSTACLE.width, BLOCK).transpose(0, 2, 1).reshape(-1, OBSTACLE.width)
        attachments, allowances = packed.robot_changes
        obstacles = []
        for name, row in zip(packed.names, rows, strict=False):
            obstacle = scene[name]
            shape = "" if isinstance(obstacle, PrimitiveObstacle) else self._shape_digest(obstacle)
            allowed = sorted(allowances[int(row[OBSTACLE.allowance])])
            obstacles.append(_digest(row[_PLACEMENT].tobytes(), repr((shape, allowed, packed.margin)).encode()))
        attached = []
        for held in attachments:
            pose = np.r_[held.obstacle.pose.position, held.obstacle.pose.wxyz]
            description = held.name, held.link, sorted(held.touching), self._shape_digest(held.obstacle)
            attached.append(_digest(pose.tobytes(), repr(description).encode()))
        return tuple(obstacles), frozenset(attached)

    def _shape_digest(self, obstacle: Obstacle) -> str:
        """Returns a digest of an obstacle's bounds. It is kept while they exist, since a map's are large."""
        bounds = obstacle.collision_bounds
        if bounds is None:
            return ""
        key = id(bounds.tree.nodes)
        if key not in self._shape_digests:
            arrays = *bounds.tree, bounds.T_obstacle_box.position
            self._shape_digests[key] = _digest(*(np.ascontiguousarray(array).tobytes() for array in arrays))
            weakref.finalize(bounds.tree.nodes, self._shape_digests.pop, key)
        return self._shape_digests[key]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
