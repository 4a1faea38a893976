"""A robot and a scene on a device, and the queries that can be made of many states at once."""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.model.model import Model
from abreast.plan.collision.checker import MAX_CLUSTERS, CollisionCheck
from abreast.plan.collision.packed_scene import AttachedObject, PackedScene, RobotChanges
from abreast.plan.collision.pair_maps import PairMap
from abreast.plan.collision.parts import RobotPart, RobotTables, attached_parts, parts_of
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.proximity import SphereApproximation
from abreast.plan.collision.results import NO_COLLISION, ClearanceResult, PerStateResult
from abreast.plan.collision.tables import (
    BLOCK,
    CLUSTER,
    HEADER,
    MAX_ROWS,
    NODE,
    OBSTACLE,
    PART,
    PART_PAIR,
    CollisionTables,
    MirroredArray,
)
from abreast.plan.obstacles import Obstacle
from abreast.plan.scene import Scene, checked_scene

_ROUNDING = 3e-6  # the error of a distance, for each metre that the robot and the scene reach from the origin
_SPARE_NODES = 64
# These are looked up once, since a quick plan would notice the time.
_OBSTACLES_COLUMN = HEADER.obstacles
_MARGIN_COLUMN = HEADER.margin
_GUARD_COLUMN = HEADER.guard
_STATES_AT_ONCE = 2**16  # in one launch, so that Ctrl-C takes effect soon

LinkPair = frozenset[str]  # the names of two links


class Exemptions(NamedTuple):
    """The pairs of links that are left out of self-collision checks, each with the reason."""

    always: dict[LinkPair, str]  # never tested
    if_touching: dict[LinkPair, str]  # tested only in a query that starts with the two apart
    apart_at_rest: frozenset[LinkPair] = frozenset()  # those of `if_touching` that a query without a start tests too


class CollisionWorld:
    """Holds a robot and a scene on a device, and checks batches of states.

    Attributes:
        tables: holds what `load` was last given. It is a new object whenever its arrays had to be reallocated.
        excusable: the pairs that are tested only in a query that starts with them apart.
    """

    tables: CollisionTables

    def __init__(self, model: Model, joints: JointSet, device: K.Device, exemptions: Exemptions) -> None:
        self._model = model
        self.joints = require_plannable(joints)
        self.device = device
        self._exemptions = exemptions
        self._excused: frozenset[LinkPair] | None = None
        self._header = MirroredArray(device, (1, HEADER.width), K.float32)
        self._header_row: Any = self._header.host[0].data
        self._held = MirroredArray(device, (len(joints.held_values()) + 1,), K.float32)
        self._scene: PackedScene | None = None
        self._robot_changes: RobotChanges | None = None
        self._spheres: SphereApproximation | None = None
        self._pair_maps: dict[frozenset[int], PairMap | None] = {}
        self._kept_tables: dict[bool, tuple[tuple[AttachedObject, ...], RobotTables]] = {}
        self._hold: Hold = {}
        queries = {
            "colliding_pairs": self._colliding_pairs,
            "clearances": self._clearances,
            "points_on_robot": self._points_on_robot,
        }
        self._kernels = {name: K.Kernel(function, groups=True) for name, function in queries.items()}  # type: ignore[arg-type]
        self.load(None, None)

    def excuse(self, pairs: frozenset[LinkPair] | None = None) -> None:
        """Leaves out only these of the excusable pairs from now on.

        None selects the pairs for a query without a start.
        """
        if pairs != self._excused:
            self._excused = pairs
            self._mark_excused()

    @contextlib.contextmanager
    def relaxed(self, supports: Iterable[int] | None, margin: bool = True) -> Iterator[None]:
        """Lets attached objects touch those supports, or any for None, within the block.

        With `margin=False`, the scene's margin does not apply within the block either.
        """
        scene = self._scene
        assert scene is not None
        supports = [*range(len(scene.names)), *self._support_pairs] if supports is None else list(supports)
        rows = np.array([support for support in supports if support >= 0], int)
        pairs = [row for support in supports if support < 0 for row in self._support_pairs[support]]
        try:
            self._part_pairs.host[pairs, PART_PAIR.excused] = True
            self._part_pairs.push()
            # The second half of the table `allowed` repeats the first, with the attached objects allowed too.
            columns = OBSTACLE.allowance * BLOCK + rows % BLOCK
            self._obstacles.host[rows // BLOCK, columns] += len(scene.robot_changes.allowances)
            self._header_row[_MARGIN_COLUMN] = scene.margin if margin else 0.0
            self._obstacles.push()
            self._header.push()
            yield
        finally:
            self._part_pairs.host[pairs, PART_PAIR.excused] = False
            self._part_pairs.push()
            self._load_scene(scene)

    def resting(self, part: int, other: int) -> tuple[RobotPart, int] | None:
        """Returns the attached object and the support, if a colliding pair is an object and something it could rest on.

        A support is an obstacle, or a part of the robot that stands still. It is numbered as `other` is.
        """
        if part < 0:
            return None
        if -2 - part in self._support_pairs and other < 0:
            part, other = -2 - other, -2 - part
        candidate = self.robot.parts[part]
        return (candidate, other) if candidate.attached and (other >= 0 or other in self._support_pairs) else None

    def _mark_excused(self) -> None:
        for pair, rows in self.excusable.items():
            excused = pair not in self._exemptions.apart_at_rest if self._excused is None else pair in self._excused
            self._part_pairs.host[rows, PART_PAIR.excused] = excused
        self._part_pairs.push()

    @property
    def margin(self) -> float:
        return self._scene.margin if self._scene else 0.0

    @property
    def attachments(self) -> tuple[AttachedObject, ...]:
        """The loaded scene's attached objects."""
        return self._scene.robot_changes.attachments if self._scene else ()

    @property
    def holds_something(self) -> bool:
        """Whether the loaded scene has an attached object."""
        return bool(self._robot_changes and self._robot_changes.attachments)

    @property
    def spheres(self) -> SphereApproximation:
        """The sphere approximation of the robot and its attached objects, which is made when first needed."""
        self._spheres = self._spheres or SphereApproximation.of(self.robot, self.device)
        return self._spheres

    def load(self, scene: Scene | None, hold: Hold) -> None:
        """Brings the tables up to date with a scene and the held joints. It copies only what has changed."""
        self._load_packed(checked_scene(scene).packed(), hold)

    def load_probe(self, probe: Obstacle, scene: Scene | None, hold: Hold) -> None:
        """Loads a scene's attached objects and margin, with one obstacle in place of all the others.

        The robot's tables are kept if they have those objects, since a camera alternates with queries in the scene.
        """
        alone = copy.copy(checked_scene(scene))
        attached = alone.attached
        for name in list(alone):
            if name in attached:
                alone.allow(name, [])
            else:
                alone.remove(name)
        alone.add(probe)
        packed = alone.packed()
        loaded = self._robot_changes
        if loaded and loaded.held_shapes == packed.robot_changes.held_shapes:
            packed = packed._replace(robot_changes=loaded)
        self._load_packed(packed, hold)

    def _load_packed(self, packed: PackedScene, hold: Hold) -> None:
        if hold is not None or self._hold is not None:
            self._load_hold(hold)
        if packed is not self._scene:
            self._scene = None
            if packed.robot_changes != self._robot_changes:
                self._load_robot(packed)
            self._load_scene(packed)
            self._scene = packed

    def _load_hold(self, hold: Hold) -> None:
        """Checks and loads the positions of the joints that are not planned."""
        values = self.joints.held_values(hold)
        for placed in self.joints.held:
            joint = placed.joint
            if not hold or joint.name not in hold:
                continue
            low, high = joint.limits
            if joint.kind == "free":
                cause = "a floating base stays where the file has it"
            elif joint.nq == 1 and not low - 1e-4 <= np.ravel(hold[joint.name])[0] <= high + 1e-4:
                cause = f"its range is {low:g} to {high:g}"
            else:
                continue
            raise AbreastError(f"hold= cannot put {joint.name!r} at {hold[joint.name]}: {cause}.")
        self._held.host[:-1] = values
        self._held.push()
        self._hold = hold

    def _load_robot(self, packed: PackedScene) -> None:
        """Rebuilds the robot's tables, for the scene's attached objects and allowances."""
        attachments, allowances = packed.robot_changes
        tree = self._model.tree
        touching = {attachment.name: attachment.touching for attachment in attachments}
        known = [*self._model.link_names, *touching]
        for name in sorted(frozenset().union(*allowances, *touching.values())):
            if name not in known and name not in packed.names:
                raise unknown_name("link or attached object", name, known)

        self._robot_changes = None
        robot = self._robot_tables(attachments)
        if robot.counts["clusters"] > MAX_CLUSTERS:
            raise AbreastError(
                f"Planning takes {MAX_CLUSTERS} moving links and fixed shapes at most. Merge some shapes."
            )
        # Each allowance comes a second time, for an obstacle that the attached objects may touch too.
        # A fixed link's visual shapes are in the arm's way, but may stand on anything.
        standing = {part.name for part in robot.parts if part.visual and not tree.weld_roots[part.link]}
        allowed = [
            [part.name in links or part.name in standing or (part.attached and relaxed) for part in robot.parts]
            for relaxed in (False, True)
            for links in allowances
        ]
        self.robot = robot
        self._fixed: dict[str, Any] = {}  # the tables that only a change of the robot replaces
        self._spheres = None
        for name, rows in (robot.arrays | {"allowed": np.array(allowed)}).items():
            if name not in ("nodes", "vertices", "part_pairs"):
                # An extra row and column keep an array from being empty.
                self._fixed[name] = self.device.asarray(np.pad(rows.astype(np.float32), (0, 1)))
        self._load_pairs()
        starts = {"scene_node": len(robot.arrays["nodes"]), "scene_vertex": len(robot.arrays["vertices"])}
        for name, value in (robot.counts | starts).items():
            self._header.host[0, getattr(HEADER, name)] = value
        self._allocate(packed)
        self._robot_changes = packed.robot_changes

    def _robot_tables(self, attachments: tuple[AttachedObject, ...]) -> RobotTables:
        """Returns the tables. Picking alternates between an empty hand and a full one, so one of each is kept."""
        kept = self._kept_tables.get(bool(attachments))
        if kept and kept[0] == attachments:
            return kept[1]
        parts = list(parts_of(self._model))
        touching = {attachment.name: attachment.touching for attachment in attachments}
        for attachment in attachments:
            parts += attached_parts(self._model.tree, attachment.name, attachment.link, attachment.obstacle)

        def tested(a: RobotPart, b: RobotPart) -> bool:
            if a.attached or b.attached:
                return not any(x.attached and y.name in touching[x.name] for x, y in ((a, b), (b, a)))
            return frozenset((a.name, b.name)) not in self._exemptions.always

        tables = RobotTables(self.joints, parts, tested, self._pair_maps)
        self._kept_tables[bool(attachments)] = attachments, tables
        return tables

    def _load_pairs(self) -> None:
        """Loads the pairs of parts, and notes the rows that a query can excuse."""
        rows = self.robot.arrays["part_pairs"].astype(int)
        parts = self.robot.parts
        self._part_pairs = MirroredArray(self.device, (len(rows) + 1, PART_PAIR.width), K.float32)
        self._part_pairs.host[:-1] = rows
        self._fixed["part_pairs"] = self._part_pairs.array
        self.excusable: dict[LinkPair, list[int]] = {}
        self._support_pairs: dict[int, list[int]] = {}  # by support, the rows that pair it with attached objects
        moved = self.joints.moved_dofs()
        chains = self.joints.tree.chains
        for row, both in enumerate(rows[:, :2].tolist()):
            i, j = both if parts[both[0]].attached else both[::-1]
            a = parts[i]
            b = parts[j]
            pair = frozenset((parts[i].name, parts[j].name))
            if a.attached and not b.attached and moved.isdisjoint(chains[b.link]):
                self._support_pairs.setdefault(-2 - j, []).append(row)
            elif pair in self._exemptions.if_touching or (a.attached and b.visual):
                self.excusable.setdefault(pair, []).append(row)
        self._mark_excused()

    def _allocate(self, packed: PackedScene) -> None:
        """Allocates the tables that the robot shares with scenes, with room for a scene twice as large as this one."""
        arrays = self.robot.arrays
        count = len(packed.names)
        starts = len(arrays["nodes"]), len(arrays["vertices"])
        # There is room for twice as many, and a check ranks every cluster, obstacle and part in an int32.
        if starts[0] + 2 * len(packed.nodes) >= MAX_ROWS or (2 * count + 128) * len(self.robot.parts) ** 2 >= 2**30:
            raise AbreastError("The robot and the scene have too many triangles, points or obstacles. Simplify them.")
        self._nodes = MirroredArray(
            self.device, (starts[0] + 2 * len(packed.nodes) + _SPARE_NODES, NODE.width), K.float32
        )
        self._vertices = MirroredArray(self.device, (starts[1] + 2 * len(packed.vertices) + 1, 12), K.float32)
        self._obstacles = MirroredArray(
            self.device, (2 * len(packed.obstacles) + 2, packed.obstacles.shape[1]), K.float32
        )
        self._nodes.host[: starts[0]] = arrays["nodes"]
        self._vertices.host[: starts[1]] = arrays["vertices"]
        buffers = self._nodes.host[starts[0] :], self._vertices.host[starts[1] :], self._obstacles.host
        self._scene_buffers = [
            buffer.data.cast("B") for buffer in buffers
        ]  # NumPy's overhead would show in a quick plan.
        mirrors = self._header, self._held, self._nodes, self._vertices, self._obstacles
        self.tables = CollisionTables(*(mirror.array for mirror in mirrors), **self._fixed)

    def _load_scene(self, packed: PackedScene) -> None:
        nodes, vertices, obstacles = packed.contents
        try:
            buffers = self._scene_buffers
            buffers[0][: len(nodes)] = nodes
            buffers[1][: len(vertices)] = vertices
            buffers[2][: len(obstacles)] = obstacles
        except ValueError:  # One of the buffers is too short.
            self._allocate(packed)
            return self._load_scene(packed)
        header = self._header_row
        header[_OBSTACLES_COLUMN] = len(packed.names)
        header[_MARGIN_COLUMN] = packed.margin
        header[_GUARD_COLUMN] = _ROUNDING * max(self.robot.extent, 0.1 * packed.extent, 1.0)
        if self.device.asynchronous:
            for mirror in (self._header, self._nodes, self._vertices, self._obstacles):
                mirror.push()

    def names(self, part: int, other: int) -> tuple[str, str] | None:
        """Returns the names of a colliding pair, or None if there is no collision."""
        if part == NO_COLLISION:
            return None
        assert self._scene is not None
        parts = self.robot.parts
        return parts[part].name, self._scene.names[other] if other >= 0 else parts[-2 - other].name

    def _state(self, q: K.Array) -> list[K.Scalar]:
        """Loads each lane's state. A lane beyond the last state repeats it, since all lanes help to cull obstacles."""
        return [q[K.minimum(K.index(), q.shape[0] - 1), k] for k in range(self.joints.size)]

    def _colliding_pairs(self, tables: CollisionTables, q: K.Array, out: K.Array) -> None:
        result = PerStateResult()
        CollisionCheck(self.joints, tables, self._state(q), result)
        out[K.index(), 0], out[K.index(), 1] = result.colliding_pair.value

    def _clearances(
        self,
        tables: CollisionTables,
        limit: K.Scalar,
        self_collision: K.Condition,
        with_gradient: K.Condition,
        q: K.Array,
        out: K.Array,
    ) -> None:
        result = ClearanceResult(limit)
        CollisionCheck(self.joints, tables, self._state(q), result, self_collision=self_collision)
        pair = result.colliding_pair.value
        distance = result.distance.value
        for k, value in enumerate((*pair, distance)):
            out[K.index(), k] = value
        with K.when(with_gradient):  # A branch, since a second kernel would compile the whole check again.
            for k, partial in enumerate(
                self._distance_gradient(tables, self._state(q), *pair, *result.witness.value), 3
            ):
                out[K.index(), k] = K.where((pair[0] != NO_COLLISION) & (distance > 0), partial, 0.0)

    def _distance_gradient(
        self, tables: CollisionTables, q: list[K.Scalar], part: K.Integer, other: K.Integer, point: Vec3, away: Vec3
    ) -> list[K.Scalar]:
        """Returns a distance's gradient: the rate at which its witness points move apart (Danskin's theorem)."""
        placed = PlacedFrames(self.joints, q, tables.held_values(self.joints))
        first, second = (
            CLUSTER.at(tables.clusters, PART.at(tables.parts, K.clip(index, 0)).cluster).frame
            for index in (part, -2 - other)
        )
        pose = placed.poses[first]
        wrench = Spatial.along(pose.rotation.apply(away.unit(Vec3())), pose.apply(point))
        return placed.joint_forces(wrench, first, K.where(other < 0, second, 0))

    def _points_on_robot(self, tables: CollisionTables, q: K.Array, points: K.Array, out: K.Array) -> None:
        """Tests points against the robot at one state.

        The scene must be one sphere at the origin. Shifting the robot by minus a point then tests a sphere at that
        point.
        """
        result = PerStateResult()
        row = K.minimum(K.index(), points.shape[0] - 1)
        shift = Vec3(*(-points[row, k] for k in range(3)))
        CollisionCheck(
            self.joints, tables, [q[k] for k in range(self.joints.size)], result, self_collision=False, shift=shift
        )
        out[K.index(), 0] = result.colliding_pair.value[0]

    def ask(self, query: str, rows: np.ndarray, *arguments: Any) -> np.ndarray:
        """Runs the query "colliding_pairs", "clearances" or "points_on_robot", and returns a row for each of `rows`.

        A row starts with the two numbers of a colliding pair. For "clearances", the distance follows, and then its
        gradient, which is zero unless it is asked for.
        """
        kernel = self._kernels[query]
        width = 3 + self.joints.size if query == "clearances" else 2
        lanes = self.device.lanes(K.float32)
        answers = [np.zeros((0, width), np.float32)]
        arguments = tuple(self.device.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)
        for start in range(0, len(rows), _STATES_AT_ONCE):
            batch = np.ascontiguousarray(rows[start : start + _STATES_AT_ONCE], np.float32)
            groups = math.ceil(len(batch) / lanes)
            out = self.device.zeros((groups * lanes, width), K.float32)
            kernel.launch(groups, self.tables, *arguments, self.device.asarray(batch), out, device=self.device)
            answers.append(self.device.to_numpy(out)[: len(batch)])
        return np.concatenate(answers)


def require_plannable(joints: JointSet) -> JointSet:
    """Returns the joints, or raises an error if they are not independent hinges and slides."""
    for placed in joints.joints:
        name = placed.joint.name
        if placed.joint.nq != 1 or name in joints.leaders:
            follows = f": it follows {joints.leaders[name]!r}" if name in joints.leaders else ""
            raise AbreastError(
                f"joints= takes hinges and slides that follow no other joint, which {name!r} is not{follows}."
            )
    joints.require_closed()
    if not joints.size:
        raise AbreastError("There is no hinge or slide to move. Check the robot and joints=.")
    return joints


def pairs_of(name: str, pairs: Iterable[Iterable[str]], model: Model) -> set[LinkPair]:
    """Returns the pairs of link names in the argument called `name`, after checking them."""
    try:
        link_pairs = {frozenset((first, second)) for first, second in pairs}
    except (TypeError, ValueError):
        raise AbreastError(f'{name} takes pairs of link names, as in [("wrist", "hand")], not {pairs!r}.') from None
    if unknown := frozenset().union(*link_pairs) - set(model.link_names):
        raise unknown_name("link", min(unknown, key=str), model.link_names)
    return link_pairs
