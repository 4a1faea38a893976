"""Packs a scene's obstacles into the tables that kernels read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.geometry.rotation import matrix_columns
from abreast.geometry.shapes.rounded_box import RoundedBox
from abreast.kernel import Scalar
from abreast.plan.collision.bounds.primitive_bounds import primitive_node
from abreast.plan.collision.bounds.tree import NO_VERTICES
from abreast.plan.collision.tables import NODE, OBSTACLE
from abreast.plan.obstacles import Obstacle, PrimitiveObstacle

_NO_LINKS: frozenset[str] = frozenset()


@dataclass(frozen=True)
class AttachedObject:
    """An obstacle that a link holds. Two are equal if they add the same rows to a robot's tables."""

    name: str
    link: str
    touching: frozenset[str]  # the links and attached objects that it may touch
    obstacle: Obstacle = field(compare=False)  # with its pose in the link's frame
    identity: tuple[int, int]  # the obstacle's id and revision, since a subclass's == may not be usable
    mass: float = field(compare=False)  # in kg


class RobotChanges(NamedTuple):
    """All of a scene that affects the robot's tables, which are rebuilt only when this differs."""

    attachments: tuple[AttachedObject, ...]
    allowances: tuple[frozenset[str], ...]  # the distinct sets of links that may touch an obstacle, from the empty set

    @property
    def held_shapes(self) -> list[tuple[str, tuple[int, int]]]:
        """The link and the identity of each attached object, without what it may touch."""
        return [(attachment.link, attachment.identity) for attachment in self.attachments]


class PackedScene(NamedTuple):
    """A scene as kernels read it. Every change to the scene makes a new one."""

    names: list[str]  # by row of `obstacles`
    nodes: np.ndarray  # rows of NODE
    vertices: np.ndarray
    obstacles: np.ndarray  # blocks of rows of OBSTACLE
    contents: tuple[memoryview, ...]  # the bytes of those three arrays
    margin: float
    extent: float  # a bound on the coordinates in metres, which decides the allowance for rounding
    robot_changes: RobotChanges


def pack_scene(
    obstacles: Mapping[str, Obstacle],
    allowed: Mapping[str, frozenset[str]],
    holders: Mapping[str, str],
    masses: Mapping[str, float],
    margin: float,
) -> PackedScene:
    """Packs obstacles, given by name the links that may touch each and the link that holds each attached one."""
    names: list[str] = []
    rows: list[tuple[Scalar, ...]] = []
    allowances = {_NO_LINKS: 0}

    def add_row(name: str, pose: Pose, box: RoundedBox, is_primitive: bool, root: int, vertex: int) -> None:
        x, y, z = matrix_columns(*pose.wxyz.tolist())
        half, disc, ball = box
        allowance = allowances.setdefault(allowed.get(name, _NO_LINKS), len(allowances))
        # The values are in the order of OBSTACLE's fields. Building plain tuples keeps a small scene quick to make.
        rows.append((*pose.position.tolist(), *x, *y, *z, *half, ball, disc, is_primitive, root, vertex, allowance))
        names.append(name)

    leaves: list[tuple[float, ...]] = []
    with_trees = []
    attachments = []
    for name, obstacle in obstacles.items():
        if name in holders:
            continue
        if isinstance(obstacle, PrimitiveObstacle):
            box = obstacle.rounded_box()
            add_row(name, obstacle.pose, box, True, len(leaves), 0)
            leaves.append(primitive_node(box))
        elif bounds := obstacle.collision_bounds:
            with_trees.append((name, Pose.single(f"The pose of {name!r}", obstacle.pose), bounds))
    nodes = [np.array(leaves, np.float32).reshape(-1, NODE.width)]
    vertices = [NO_VERTICES]
    for name, pose, (tree, T_obstacle_box, box) in with_trees:
        add_row(name, pose @ T_obstacle_box, box, False, sum(map(len, nodes)), sum(map(len, vertices)))
        nodes.append(tree.nodes)
        vertices.append(tree.vertices)
    for name, link in holders.items():
        obstacle = obstacles[name]
        identity = id(obstacle), obstacle.geometry_revision
        touching = allowed.get(name, _NO_LINKS)
        attachments.append(AttachedObject(name, link, touching, obstacle, identity, masses.get(name, 0.0)))

    table = np.array(rows, np.float32).reshape(-1, OBSTACLE.width)
    extent = float(abs(table[:, OBSTACLE.position]).max(initial=0.0) + table[:, OBSTACLE.half].max(initial=0.0))
    arrays = np.concatenate(nodes), np.concatenate(vertices), OBSTACLE.blocked(table)
    contents = tuple(array.ravel().view(np.uint8).data for array in arrays)
    return PackedScene(names, *arrays, contents, margin, extent, RobotChanges(tuple(attachments), tuple(allowances)))
