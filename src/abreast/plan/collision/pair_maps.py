"""Maps of the angles at which two links are certainly apart, for links with only one or two hinges between them.

Such links are often within millimetres of each other in every state, so the broad phase cannot rule them out. But their
relative pose depends on two angles at most. A grid over those is certified once, and a check then looks its state up.
"""

import hashlib
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.rotation import rotation_about
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.compiler.cache import cached
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import rest_position
from abreast.model.kinematics.tree import IndexedJoint, KinematicTree
from abreast.plan.collision.bounds.tree import BoundsTree
from abreast.plan.collision.narrow_phase import CandidatePair, RelativeSweep, narrow_phase
from abreast.plan.collision.results import PerStateResult, Witness
from abreast.plan.collision.tables import CollisionTables, RowFormat, TracedRow

_VERSION = "pair maps 3"  # Change this when the method changes, to invalidate the cache.
CELLS = 128  # in a whole turn of each hinge. It is a power of two, so that a mask wraps an index.
_CELL = math.tau / CELLS
_MARGIN = 1e-4  # metres, for rounding
_ANGLE_ROUNDING = 2e-3  # radians. It covers float32's rounding of the greatest angle that a search takes.
_MAX_WORK = 3000  # for one group of cells and one pair of shapes. Cells that need more count as colliding.
_FRINGE = -10.0  # in place of a free angle, in the cells that are not free and are near a state that touches
_FRINGE_CELLS = 4  # how near

# Two shapes and the hinges between them, in the first shape's frame and with the robot at rest.
_SHAPE_PAIR = RowFormat(
    position=Vec3,
    rotation=Mat3,
    near_axis=Vec3,  # of the hinge that is next to the first shape
    near_anchor=Vec3,
    near_rest=float,
    far_axis=Vec3,
    far_anchor=Vec3,
    far_rest=float,
    far_rate=float,  # 1, or 0 if there is only one hinge
    lever=float,  # a bound on the distance from the first shape's points to either anchor
    half=float,  # the angle that is tested on each side of a cell's centre
    second_root=int,
    second_vertex=int,
)


class PairMap(NamedTuple):
    """For each cell of two hinges' angles, how far both may turn from anywhere in it with the links still apart."""

    hinges: tuple[int, int]  # positions in `hinges_of`. They are the same if there is only one.
    free_angles: np.ndarray  # (CELLS, CELLS), in radians. It is negative where the links may touch.

    @property
    def is_always_free(self) -> bool:
        return bool(self.free_angles.min() > 0)


def hinges_of(tree: KinematicTree) -> list[IndexedJoint]:
    return [placed for placed in tree.joints if placed.joint.kind == "hinge"]


class PairMapLookup:
    """Looks up each lane's state in the maps, in a kernel.

    Args:
        travel: by degree of freedom, a bound on how far it moves within the lane's segment.
    """

    def __init__(
        self, tree: KinematicTree, tables: CollisionTables, qpos: Sequence[Scalar], travel: Sequence[Scalar] | None
    ) -> None:
        self._maps = tables.pair_maps
        hinges = [
            (qpos[placed.positions.start], travel[placed.dofs.start] if travel else 0.0) for placed in hinges_of(tree)
        ]
        self._hinges = K.Table(hinges or [(0.0, 0.0)])

    def may_touch(self, pair: TracedRow) -> Condition:
        """Returns false in the lanes in which the map of a row of CLUSTER_PAIR clears it, if it has a map."""
        may_touch = K.Var(True)
        with K.when(pair.map >= 0):
            free_angle, travels = self._look_up(pair)
            may_touch.value = K.logical_not((travels[0] < free_angle) & (travels[1] < free_angle))
        return may_touch.value

    def in_fringe(self, pair: TracedRow) -> Condition:
        """Returns true in the lanes in which a pair with a map touches or almost does. To tell which is costly."""
        return self._look_up(pair)[0] == _FRINGE

    def _look_up(self, pair: TracedRow) -> tuple[Scalar, Sequence[Scalar]]:
        """Returns the free angle of each lane's cell, and the travel of both hinges."""
        angles, travels = zip(self._hinges[pair.first_hinge], self._hinges[pair.second_hinge], strict=True)
        row, column = (K.astype(K.floor(angle * (1 / _CELL)), K.int32) & (CELLS - 1) for angle in angles)
        return self._maps[(pair.map * CELLS + row) * CELLS + column], travels


def pair_map(
    tree: KinematicTree, first: int, second: int, shapes: list[tuple[BoundsTree, BoundsTree]]
) -> PairMap | None:
    """Returns the map of two rigid groups, or None unless only one or two hinges lie between them.

    `shapes` holds the pairs of their shapes that must not touch. Maps are cached on disk.
    """
    first_chain, second_chain = tree.chains[first], tree.chains[second]
    # The way from the first group to the second goes up one chain, against its joints, and down the other.
    way = [(dof, -1.0) for dof in reversed(first_chain) if dof not in second_chain]
    way += [(dof, 1.0) for dof in second_chain if dof not in first_chain]
    hinges = hinges_of(tree)
    numbers = {placed.dofs.start: k for k, placed in enumerate(hinges)}
    if not 1 <= len(way) <= 2 or any(dof not in numbers for dof, _ in way):
        return None

    qpos = [x for placed in tree.joints for x in rest_position(tree, placed)]
    frames = Frames(tree, qpos)

    def pose(link: int) -> Transform:
        return Transform(frames.origins[link] + frames.poses[link].position, frames.poses[link].rotation)

    T_first_world = pose(first).inverse()
    T_first_second = T_first_world @ pose(second)
    fields = {"position": T_first_second.position, "rotation": T_first_second.rotation, "far_rate": len(way) - 1}
    for name, (dof, sign) in (("near", way[0]), ("far", way[-1])):
        placed = hinges[numbers[dof]]
        axis = frames.axes[dof]
        # This is the point of the axis that is nearest to the origin of the hinge's link.
        origin = frames.poses[placed.link].position
        anchor = frames.origins[placed.link] + origin + axis.angular.cross(axis.at(origin))
        fields[f"{name}_axis"] = T_first_world.rotation.apply(axis.angular) * sign
        fields[f"{name}_anchor"] = T_first_world.apply(anchor)
        fields[f"{name}_rest"] = qpos[placed.positions.start]
    row = _SHAPE_PAIR.rows(1, **fields)

    def build() -> bytes:
        file = io.BytesIO()
        free = _free_cells(row, shapes, _CELL / 2, np.ones((CELLS, CELLS), bool))
        far_from_touching = free | _free_cells(row, shapes, 0.0, ~free)
        for _ in range(_FRINGE_CELLS):
            far_from_touching = _eroded(far_from_touching)
        np.save(file, np.where(free | far_from_touching, _free_angles(free), _FRINGE))
        return file.getvalue()

    digest = hashlib.sha256(row.tobytes())
    for shape in (shape for pair in shapes for shape in pair):
        digest.update(shape.nodes.tobytes())
        digest.update(shape.vertices.tobytes())
    free_angles = np.load(io.BytesIO(cached([_VERSION, digest.hexdigest()], build)), allow_pickle=False)
    return PairMap((numbers[way[0][0]], numbers[way[-1][0]]), free_angles)


def _free_cells(
    row: np.ndarray, shapes: list[tuple[BoundsTree, BoundsTree]], half: float, wanted: np.ndarray
) -> np.ndarray:
    """Returns the wanted cells that are free for all the pairs of shapes, within `half` radians of their centres."""
    row[0, _SHAPE_PAIR.half] = half
    device = K.get_device("cpu", 1)
    # With one hinge, one column is certified and stands for all.
    free = wanted.T[: CELLS if row[0, _SHAPE_PAIR.far_rate] else 1].ravel().astype(np.int32)
    near, far = row[0, _SHAPE_PAIR.near_anchor], row[0, _SHAPE_PAIR.far_anchor]
    for first, second in shapes:
        *centre, radius = first.sphere
        row[0, _SHAPE_PAIR.lever] = np.linalg.norm(centre - near) + radius + np.linalg.norm(far - near)
        row[0, [_SHAPE_PAIR.second_root, _SHAPE_PAIR.second_vertex]] = len(first.nodes), len(first.vertices)
        nodes = np.concatenate([first.nodes, second.nodes], dtype=np.float32)
        vertices = np.concatenate([first.vertices, second.vertices, np.zeros((1, 12))], dtype=np.float32)
        _certify_cells.launch(len(free) // device.lanes(K.float32), row, nodes, vertices, free, device=device)
    return np.broadcast_to(free.reshape(-1, CELLS).T > 0, (CELLS, CELLS))


def _free_angles(free: np.ndarray) -> np.ndarray:
    """Counts the rings of free cells around each cell, by eroding the free region one ring at a time."""
    rings = np.full(free.shape, -1)
    for _ in range(CELLS // 2):
        rings += free
        free = _eroded(free)
    return (rings * _CELL - _ANGLE_ROUNDING).astype(np.float32)


def _eroded(cells: np.ndarray) -> np.ndarray:
    """Returns the cells whose eight neighbours are all among the given ones."""
    for axis in (0, 1):
        cells = cells & np.roll(cells, 1, axis) & np.roll(cells, -1, axis)
    return cells


class _CellResult(PerStateResult):
    """Finds each lane's collision, and gives up on all the lanes once the work is spent."""

    def __init__(self, live: Condition) -> None:
        super().__init__(live)
        self.work = K.Var(0, uniform=True)

    def report(
        self, lanes: Condition, part: Integer, other: Integer, distance: Scalar = 0.0, witness: Witness | None = None
    ) -> None:
        super().report(lanes | (self.work.value > _MAX_WORK), part, other)


@K.kernel(groups=True)
def _certify_cells(pairs: K.Array, nodes: K.Array, vertices: K.Array, free: K.Array) -> None:
    """Clears `free` in each cell in which the two shapes may touch. The near hinge's index varies fastest."""
    row = _SHAPE_PAIR.at(pairs, 0)
    cell = K.index()

    def turn(axis: Vec3, anchor: Vec3, angle: Scalar) -> Transform:
        rotation = rotation_about(axis, angle)
        return Transform(anchor - rotation.apply(anchor), rotation)

    near = turn(row.near_axis, row.near_anchor, (cell % CELLS + 0.5) * _CELL - row.near_rest)
    far = turn(row.far_axis, row.far_anchor, ((cell // CELLS + 0.5) * _CELL - row.far_rest) * row.far_rate)
    half = row.half
    far_axis = near.rotation.apply(row.far_axis)
    twists = (
        Spatial(row.near_axis, row.near_anchor.cross(row.near_axis)) * half,
        Spatial(far_axis, near.apply(row.far_anchor).cross(far_axis)) * (half * row.far_rate),
    )
    pair = CandidatePair(
        roots=(0, row.second_root),
        vertex_rows=(0, row.second_vertex),
        T_first_second=near @ far @ Transform(row.position, row.rotation),
        margin=_MARGIN,
        ids=(0, 0),
        sweep=RelativeSweep(twists, 0.5 * row.lever * (half + half * row.far_rate) ** 2, can_subdivide=False),
    )
    wanted = free[cell] != 0
    result = _CellResult(wanted)
    trees = CollisionTables._make([None] * len(CollisionTables._fields))._replace(nodes=nodes, vertices=vertices)
    narrow_phase(trees, pair, result, K.Var(False), result.work)
    # Giving up on a centre is no sign that the shapes touch there.
    is_unknown = wanted & (half == 0) & (result.work.value > _MAX_WORK)
    free[cell] = K.astype(result.live.value | is_unknown, K.int32)
