"""The rows of float32 in which robots and scenes reach the kernels. Indices are stored as floats too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.model.joint_set import JointSet

MAX_ROWS = 2**24  # Beyond this, a float32 cannot hold an index.
BLOCK = 32  # rows: at least a group's lanes
_WIDTHS = {float: 1, int: 1, bool: 1, Vec3: 3, Mat3: 9}


class Format:
    """Named fields, each a float, an int, a bool, a `Vec3` or a `Mat3`. `format.name` is that field's columns."""

    def __init__(self, **kinds: type) -> None:
        self.kinds, self.starts, self.width = kinds, {}, 0
        for name, kind in kinds.items():
            self.starts[name] = self.width
            self.width += _WIDTHS[kind]

    def __getattr__(self, name: str) -> Any:
        if name not in self.kinds:
            raise AttributeError(name)
        start, width = self.starts[name], _WIDTHS[self.kinds[name]]
        return start if width == 1 else slice(start, start + width)

    def rows(self, count: int, **fields: Any) -> np.ndarray:
        """Zeros, but for the fields given. A `Mat3` is given as (count, 3, 3), with its axes as rows."""
        rows = np.zeros((count, self.width), np.float32)
        for name, values in fields.items():
            rows[:, getattr(self, name)] = np.reshape(values, (-1, 9)) if self.kinds[name] is Mat3 else values
        return rows

    def at(self, table: K.Array, row: Scalar) -> Any:
        return _Row(self, lambda column: table[row, column])

    def in_blocks(self, table: K.Array, first: Scalar, offset: Scalar = 0) -> Any:
        """Row first + offset, of a table made by `blocked`. Both must be in one block."""
        table.require_length(1, self.width * BLOCK)
        block, place = first // BLOCK, first % BLOCK + offset
        return _Row(self, lambda field: table[block, field * BLOCK + place])

    def blocked(self, rows: np.ndarray) -> np.ndarray:
        """Transposed in blocks, so that neighbouring lanes can read neighbouring rows. Zeros fill the last block."""
        padded = np.zeros((-(-len(rows) // BLOCK) * BLOCK, self.width), np.float32)
        padded[: len(rows)] = rows
        return padded.reshape(-1, BLOCK, self.width).transpose(0, 2, 1).reshape(-1, self.width * BLOCK)


class _Row:
    """In a kernel: each attribute is a load."""

    def __init__(self, format: Format, load: Callable[[int], Scalar]) -> None:
        self._format, self._load = format, load

    def __getattr__(self, name: str) -> Any:
        kind, start = self._format.kinds[name], self._format.starts[name]
        values = [self._load(start + k) for k in range(_WIDTHS[kind])]
        if kind is Mat3:
            return Mat3(Vec3(*values[:3]), Vec3(*values[3:6]), Vec3(*values[6:]))
        return (
            Vec3(*values)
            if kind is Vec3
            else {float: values[0], int: values[0].astype(K.int32), bool: values[0] > 0}[kind]
        )


# A convex bound, in a tree of them. Its core is the hull of its vertices if it has any, and otherwise its box,
# with the edges along z rounded by `disc`. The bound is all within `ball` of the core. The box holds the core.
NODE = Format(
    centre=Vec3,
    axes=Mat3,
    half=Vec3,
    disc=float,
    ball=float,
    reach=float,  # from the centre, of the core
    slack=float,  # The shape itself is at most this much further away than the bound.
    vertex=int,  # the first of its rows of four vertices, counted from the tree's first
    vertex_rows=int,
    child=int,  # the first, counted from this node
    children=int,
    closed=bool,  # Some triangles below it belong to a closed surface, and what that encloses is solid.
    joined=bool,  # All below it is joined to a leaf elsewhere, whose place in or out of a solid speaks for it.
)
# The box around an obstacle, in the world. The obstacle's tree is in that box's frame.
OBSTACLE = Format(
    position=Vec3,
    rotation=Mat3,
    half=Vec3,
    ball=float,
    disc=float,
    primitive=bool,  # The box, disc and ball are the shape itself.
    root=int,
    vertex=int,
    allowance=int,  # its row in the table of parts that may touch it
)
# Parts and clusters lie within a sphere, and within `rim` of a box along their frame's axes.
_AROUND: dict[str, type] = {"centre": Vec3, "radius": float, "box_centre": Vec3, "box_half": Vec3, "rim": float}
# One collision shape of a link, or all its spheres, in the frame of the link that carries it.
PART = Format(
    **_AROUND,
    core=int,  # the first of the spheres that are inside it
    cores_end=int,
    exact=bool,  # Those spheres are all of it.
    root=int,
    vertex=int,
    cluster=int,
)
CORE = Format(centre=Vec3, radius=float)
# Parts that move as one. `lever` bounds the distance from any joint that moves them to any of their points.
CLUSTER = Format(**_AROUND, frame=int, part=int, parts_end=int, lever=float)
# Two clusters, the pairs of their parts that must not touch, and the frame at which their chains meet.
CLUSTER_PAIR = Format(first=int, second=int, pair=int, pairs_end=int, fork=int, lever=float)
PART_PAIR = Format(first=int, second=int, cluster_pair=int, excused=bool)  # for this query
# What moves comes first in the tables of clusters and of their pairs.
HEADER = Format(
    obstacles=int,
    margin=float,
    guard=float,  # covers float32's rounding
    scene_node=int,
    scene_vertex=int,
    parts=int,
    clusters=int,
    moving_clusters=int,
    cluster_pairs=int,
    moving_cluster_pairs=int,
)


class Tables(NamedTuple):
    """All that a collision check reads."""

    header: Any
    held: Any  # the positions of the joints that are not planned
    nodes: Any
    vertices: Any
    obstacles: Any
    allowed: Any  # (allowances, parts)
    cores: Any
    parts: Any
    clusters: Any
    cluster_pairs: Any
    part_pairs: Any

    def held_values(self, joints: JointSet) -> list[Scalar]:
        return [self.held[k] for k in range(len(joints.held_values()))]


class Mirror:
    """An array that Python fills or reads on the host, and a kernel on its device. On a CPU the two are one."""

    def __init__(self, device: K.Device, shape: tuple[int, ...], dtype: K.DType) -> None:
        self.array, self._apart = device.zeros(shape, dtype), device.asynchronous
        self.host: np.ndarray = np.zeros(shape, dtype.name) if self._apart else self.array

    def push(self) -> None:
        if self._apart:
            self.array[...] = self.host

    def pull(self) -> None:
        if self._apart:
            self.host[...] = self.array.numpy()
