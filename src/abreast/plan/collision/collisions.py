"""A robot and a scene on a device, and the questions that can be asked of many states at once."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.model.joint_set import Hold, JointSet
from abreast.model.model import Model
from abreast.plan.collision.checker import MAX_CLUSTERS, Check
from abreast.plan.collision.parts import Part, RobotTables, link_parts, parts_of
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.proximity import SphereApproximation
from abreast.plan.collision.results import NOTHING, Clearance, EachState
from abreast.plan.collision.tables import (
    BLOCK,
    CLUSTER,
    HEADER,
    MAX_ROWS,
    NODE,
    OBSTACLE,
    PART,
    PART_PAIR,
    Mirror,
    Tables,
)
from abreast.plan.scene import Packed, Scene, checked_scene

_ROUNDING = 3e-6  # in a distance, for each metre that the robot and the scene reach from the origin
_SPARE_NODES = 64
_STATES_AT_ONCE = 2**16  # so that Ctrl-C is seen

Pair = frozenset[str]


class Exemptions(NamedTuple):
    """Pairs of links, each with the reason."""

    always: dict[Pair, str]
    if_touching: dict[Pair, str]  # tested in a query that starts with them apart
    apart_at_rest: frozenset[Pair] = frozenset()  # those of `if_touching` that a query without a start tests too


class Collisions:
    """`tables` holds what `load` was last given. It is another object whenever its arrays had to be made anew.

    Attributes:
        excusable: the pairs that are tested only in a query that starts with them apart.
    """

    tables: Tables

    def __init__(self, model: Model, joints: JointSet, device: K.Device, exemptions: Exemptions) -> None:
        self._model, self.joints, self.device, self._exemptions = model, require_plannable(joints), device, exemptions
        self._excused: frozenset[Pair] | None = None
        self._header, self._rest = Mirror(device, (1, HEADER.width), K.float32), joints.held_values()
        self._header_row: Any = self._header.host[0].data
        self._held = Mirror(device, (len(self._rest) + 1,), K.float32)
        self._scene: Packed | None = None
        self._share: Any = None
        self._covers: SphereApproximation | None = None
        self._hold: Any = {}
        questions = {"culprits": self._culprits, "clearances": self._clearances, "covered": self._covered}
        self._kernels = {name: K.Kernel(function, groups=True) for name, function in questions.items()}  # type: ignore[arg-type]
        self.load(None, None)

    def excuse(self, pairs: frozenset[Pair] | None = None) -> None:
        """From now on, of the excusable pairs, leave out only these. None is for a query without a start."""
        if pairs != self._excused:
            self._excused = pairs
            self._mark_excused()

    @contextlib.contextmanager
    def relaxed(self, supports: Iterable[int] | None, margin: bool = True) -> Iterator[None]:
        """For a while, attached objects may touch those supports, or any; and the margin may be left out."""
        scene = self._scene
        assert scene is not None
        supports = [*range(len(scene.names)), *self._standing] if supports is None else list(supports)
        rows = np.array([own for own in supports if own >= 0], int)
        pairs = [row for own in supports if own < 0 for row in self._standing[own]]
        try:
            self._part_pairs.host[pairs, PART_PAIR.excused] = True
            self._part_pairs.push()
            self._obstacles.host[rows // BLOCK, OBSTACLE.allowance * BLOCK + rows % BLOCK] += len(scene.robots_share[1])
            self._header_row[1] = scene.margin * margin
            self._obstacles.push()
            self._header.push()
            yield
        finally:
            self._part_pairs.host[pairs, PART_PAIR.excused] = False
            self._part_pairs.push()
            self._load_scene(scene)

    def resting(self, part: int, other: int) -> tuple[Part, int] | None:
        """If a culprit is an attached object and something that it could rest on: that object, and the support.

        A support is an obstacle, or a part of the robot's file that stands still, numbered as a culprit's `other`.
        """
        if part < 0:
            return None
        if -2 - part in self._standing and other < 0:
            part, other = -2 - other, -2 - part
        held = self.robot.parts[part]
        return (held, other) if held.attached and (other >= 0 or other in self._standing) else None

    def _mark_excused(self) -> None:
        for pair, rows in self.excusable.items():
            excused = pair not in self._exemptions.apart_at_rest if self._excused is None else pair in self._excused
            self._part_pairs.host[rows, PART_PAIR.excused] = excused
        self._part_pairs.push()

    @property
    def margin(self) -> float:
        return self._scene.margin if self._scene else 0.0

    @property
    def holds_something(self) -> bool:
        return bool(self._share[0])

    @property
    def covers(self) -> SphereApproximation:
        self._covers = self._covers or SphereApproximation.of(self.robot, self.device)
        return self._covers

    def load(self, scene: Scene | None, hold: Hold) -> None:
        scene = checked_scene(scene)
        if hold is not None or self._hold is not None:
            self._load_hold(hold)
        packed = scene.packed()
        if packed is not self._scene:
            self._scene = None
            if packed.robots_share != self._share:
                self._load_robot(packed)
            self._load_scene(packed)
            self._scene = packed

    def _load_hold(self, hold: Hold) -> None:
        values = self.joints.held_values(hold)
        for placed in self.joints.held:
            if hold and (joint := placed.joint).name in hold:
                value, (low, high) = np.ravel(hold[joint.name])[0], joint.limits
                if joint.kind == "free" or (joint.nq == 1 and not low - 1e-4 <= value <= high + 1e-4):
                    fault = (
                        "a floating base stays where the file has it"
                        if joint.nq > 1
                        else f"its range is {low:g} to {high:g}"
                    )
                    raise AbreastError(f"hold= cannot put {joint.name!r} at {hold[joint.name]}: {fault}.")
        self._held.host[:-1], self._hold = values, hold
        self._held.push()

    def _load_robot(self, packed: Packed) -> None:
        (attachments, allowances), tree = packed.robots_share, self._model.tree
        parts, touching = list(parts_of(self._model)), {own.name: own.touching for own in attachments}
        for own in attachments:
            site = tree.frame(own.link)
            shape = own.shape.shape(site.pose @ own.shape.pose)
            parts += [part._replace(attached=True) for part in link_parts(tree, own.name, site.link, [shape])]
        known = [*self._model.link_names, *touching]
        for name in sorted(frozenset().union(*allowances, *touching.values())):
            if name not in known and name not in packed.names:
                raise unknown_name("link or attached object", name, known)

        def tested(a: Part, b: Part) -> bool:
            if a.attached or b.attached:
                return not any(x.attached and y.name in touching[x.name] for x, y in ((a, b), (b, a)))
            return frozenset((a.name, b.name)) not in self._exemptions.always

        self._share, robot = None, RobotTables(self.joints, parts, tested)
        if robot.counts["clusters"] > MAX_CLUSTERS:
            raise AbreastError(
                f"Planning takes {MAX_CLUSTERS} moving links and fixed shapes at most. Merge some shapes."
            )
        # Each allowance comes a second time, for an obstacle that the attached objects may touch too.
        # A fixed link's visual shapes are in the arm's way, but may stand on anything.
        standing = {part.name for part in parts if part.visual and not tree.carriers[part.link]}
        allowed = [
            [part.name in links or part.name in standing or (part.attached and relaxed) for part in robot.parts]
            for relaxed in (False, True)
            for links in allowances
        ]
        self.robot, self._fixed, self._covers = robot, {}, None
        for name, rows in (robot.arrays | {"allowed": np.array(allowed)}).items():
            if name not in ("nodes", "vertices", "part_pairs"):
                # An extra row and column keep an array from being empty.
                self._fixed[name] = self.device.asarray(np.pad(rows.astype(np.float32), (0, 1)))
        self._load_pairs()
        starts = {"scene_node": len(robot.arrays["nodes"]), "scene_vertex": len(robot.arrays["vertices"])}
        for name, value in (robot.counts | starts).items():
            self._header.host[0, getattr(HEADER, name)] = value
        self._make_room(packed)
        self._share = packed.robots_share

    def _load_pairs(self) -> None:
        rows, parts = self.robot.arrays["part_pairs"].astype(int), self.robot.parts
        self._part_pairs = Mirror(self.device, (len(rows) + 1, PART_PAIR.width), K.float32)
        self._part_pairs.host[:-1], self._fixed["part_pairs"] = rows, self._part_pairs.array
        self.excusable: dict[Pair, list[int]] = {}
        self._standing: dict[int, list[int]] = {}  # by support: the rows that pair it with attached objects
        moved, chains = self.joints.moved_dofs(), self.joints.tree.chains
        for row, both in enumerate(rows[:, :2].tolist()):
            i, j = both if parts[both[0]].attached else both[::-1]
            a, b, pair = parts[i], parts[j], frozenset((parts[i].name, parts[j].name))
            if a.attached and not b.attached and moved.isdisjoint(chains[b.link]):
                self._standing.setdefault(-2 - j, []).append(row)
            elif pair in self._exemptions.if_touching or (a.attached and b.visual):
                self.excusable.setdefault(pair, []).append(row)
        self._mark_excused()

    def _make_room(self, packed: Packed) -> None:
        arrays, count = self.robot.arrays, len(packed.names)
        starts = len(arrays["nodes"]), len(arrays["vertices"])
        # There is room for twice as many, and a check ranks every cluster, obstacle and part in an int32.
        if starts[0] + 2 * len(packed.nodes) >= MAX_ROWS or (2 * count + 128) * len(self.robot.parts) ** 2 >= 2**30:
            raise AbreastError("The robot and the scene have too many triangles, points or obstacles. Simplify them.")
        self._nodes = Mirror(self.device, (starts[0] + 2 * len(packed.nodes) + _SPARE_NODES, NODE.width), K.float32)
        self._vertices = Mirror(self.device, (starts[1] + 2 * len(packed.vertices) + 1, 12), K.float32)
        self._obstacles = Mirror(self.device, (2 * len(packed.obstacles) + 2, packed.obstacles.shape[1]), K.float32)
        self._nodes.host[: starts[0]], self._vertices.host[: starts[1]] = arrays["nodes"], arrays["vertices"]
        rooms = self._nodes.host[starts[0] :], self._vertices.host[starts[1] :], self._obstacles.host
        self._rooms = [room.data.cast("B") for room in rooms]  # NumPy's overheads would show in a quick plan.
        mirrors = self._header, self._held, self._nodes, self._vertices, self._obstacles
        self.tables = Tables(*(mirror.array for mirror in mirrors), **self._fixed)

    def _load_scene(self, packed: Packed) -> None:
        nodes, vertices, obstacles = packed.contents
        try:
            rooms = self._rooms
            rooms[0][: len(nodes)], rooms[1][: len(vertices)], rooms[2][: len(obstacles)] = nodes, vertices, obstacles
        except ValueError:  # One is too short.
            self._make_room(packed)
            return self._load_scene(packed)
        header = self._header_row
        header[0], header[1] = len(packed.names), packed.margin
        header[2] = _ROUNDING * max(self.robot.extent, 0.1 * packed.extent, 1.0)
        if self.device.asynchronous:
            for mirror in (self._header, self._nodes, self._vertices, self._obstacles):
                mirror.push()

    def names(self, part: int, other: int) -> tuple[str, str] | None:
        """Of a culprit."""
        if part == NOTHING:
            return None
        assert self._scene is not None
        parts = self.robot.parts
        return parts[part].name, self._scene.names[other] if other >= 0 else parts[-2 - other].name

    def _state(self, q: K.Array) -> list[K.Scalar]:
        """A lane beyond the last state repeats it, since all lanes take part in sifting the obstacles."""
        return [q[K.minimum(K.index(), q.shape[0] - 1), k] for k in range(self.joints.size)]

    def _culprits(self, tables: Tables, q: K.Array, found: K.Array) -> None:
        verdict = EachState()
        Check(self.joints, tables, self._state(q), verdict)
        found[K.index(), 0], found[K.index(), 1] = verdict.culprit.value

    def _clearances(
        self, tables: Tables, limit: K.Scalar, own: K.Scalar, with_gradient: K.Scalar, q: K.Array, found: K.Array
    ) -> None:
        verdict = Clearance(limit)
        Check(self.joints, tables, self._state(q), verdict, own=own)
        culprit, distance = verdict.culprit.value, verdict.distance.value
        for k, value in enumerate((*culprit, distance)):
            found[K.index(), k] = value
        with K.when(with_gradient):  # A branch, since a second kernel would compile the whole check again.
            for k, slope in enumerate(self._slopes(tables, self._state(q), *culprit, *verdict.witness.value), 3):
                found[K.index(), k] = K.where((culprit[0] != NOTHING) & (distance > 0), slope, 0.0)

    def _slopes(
        self, tables: Tables, q: list[K.Scalar], part: K.Scalar, other: K.Scalar, point: Vec3, away: Vec3
    ) -> list[K.Scalar]:
        """A distance grows as fast as its two nearest points move apart (Danskin's theorem)."""
        placed = PlacedFrames(self.joints, q, tables.held_values(self.joints))
        first, second = (
            CLUSTER.at(tables.clusters, PART.at(tables.parts, K.clip(own, 0)).cluster).frame
            for own in (part, -2 - other)
        )
        pose = placed.poses[first]
        push = Spatial.along(pose.rotation.apply(away.unit(Vec3())), pose.apply(point))
        return placed.joint_forces(push, first, K.where(other < 0, second, 0))

    def _covered(self, tables: Tables, q: K.Array, points: K.Array, found: K.Array) -> None:
        """Moving the robot by minus a point brings that point to the scene's one obstacle, at the origin."""
        verdict, own = EachState(), K.minimum(K.index(), points.shape[0] - 1)
        shift = Vec3(*(-points[own, k] for k in range(3)))
        Check(self.joints, tables, [q[k] for k in range(self.joints.size)], verdict, own=False, shift=shift)
        found[K.index(), 0] = verdict.culprit.value[0]

    def ask(self, question: str, rows: np.ndarray, *arguments: Any) -> np.ndarray:
        """A row of answers for each of `rows`: a culprit's two numbers, then for "clearances" the distance and
        its gradient, which is zero unless it is asked for."""
        kernel = self._kernels[question]
        width = 3 + self.joints.size if question == "clearances" else 2
        lanes, answers = self.device.lanes(K.float32), [np.zeros((0, width), np.float32)]
        arguments = tuple(self.device.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)
        for start in range(0, len(rows), _STATES_AT_ONCE):
            some = np.ascontiguousarray(rows[start : start + _STATES_AT_ONCE], np.float32)
            groups = math.ceil(len(some) / lanes)
            found = self.device.zeros((groups * lanes, width), K.float32)
            kernel.launch(groups, self.tables, *arguments, self.device.asarray(some), found, device=self.device)
            answers.append(self.device.to_numpy(found)[: len(some)])
        return np.concatenate(answers)


def require_plannable(joints: JointSet) -> JointSet:
    if odd := [placed.joint for placed in joints.joints if placed.joint.nq != 1 or placed.joint.name in joints.leaders]:
        follows = f": it follows {joints.leaders[odd[0].name]!r}" if odd[0].name in joints.leaders else ""
        raise AbreastError(
            f"joints= takes hinges and slides that follow no other joint, which {odd[0].name!r} is not{follows}."
        )
    joints.require_closed()
    if not joints.size:
        raise AbreastError("There is no hinge or slide to move. Check the robot and joints=.")
    return joints


def pairs_of(name: str, pairs: Iterable[Iterable[str]], model: Model) -> set[Pair]:
    """Checked pairs of link names."""
    try:
        found = {frozenset((first, second)) for first, second in pairs}
    except (TypeError, ValueError):
        raise AbreastError(f'{name} takes pairs of link names, as in [("wrist", "hand")], not {pairs!r}.') from None
    for link in sorted(frozenset().union(*found) - set(model.link_names), key=str):
        raise unknown_name("link", link, model.link_names)
    return found
