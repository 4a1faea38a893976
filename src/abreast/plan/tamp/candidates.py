"""Optimising the grasps, placements and configurations of one skeleton, traced, with a candidate in each lane.

After cuTAMP (Shen and others 2025). Placements descend on their overlaps first, and the worst is drawn anew when that
sticks. Only where they fit does the arm join in, since it costs far more: it follows its grasps by damped least
squares, and pushes them away from what it would touch.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.sdf import rounded_box_distance
from abreast.geometry.small_systems import solve_positive
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Mat3, Vec3, Z, chosen, dot
from abreast.kernel import Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.proximity import NearbyPair, NearbyShape, Proximity, SphereApproximation
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.ik.damped_least_squares import METRES_PER_RADIAN, stepped, tool_errors
from abreast.plan.tamp.layout import BOX, GRASP, ITEM, MAX_ITEMS, SURFACE, Things

MAX_ACTIONS = 32
GAP = 0.0016  # that placements aim to keep from things. Half of it will do.
UNPLACED = 1000.0  # is added to the miss where the arm never joined in
_ARM_STEPS, _REACHING_STEPS, _SETTLING_STEPS = 50, 20, 6
_OVERLAP = 0.004  # of the arm's spheres with things, which is often none for its shapes
_RATE, _MOMENTUM, _TURNING = 0.25, 0.5, 0.5
_HOP_STEPS, _POLISHING_STEPS, _HOP_LUCK = 8, 25, 0.7
_STUCK = 0.02  # a miss that descent is not expected to mend
_SQUARE_SHARE = 0.75  # of placements that start parallel to their surface's edges


class Skeleton(NamedTuple):
    """An item's stay at one pose is a stand. The first are the items' own; then there is one for each action."""

    actions: Any  # (actions, 2): an item, and a surface
    stands: Any  # (actions, items): each item's, before the action


class Candidates(NamedTuple):
    misses: Any  # (candidates,): in metres. Zero meets every constraint.
    placements: Any  # (candidates, actions, 5): x, y, yaw, the grasp's slide and its number
    q: Any  # (candidates, 2 × actions, joints): to pick and to place
    blames: Any  # (candidates, actions × items): how much each is in each one's way


class _Flat(NamedTuple):
    """A box seen from above."""

    centre: Vec3
    axis: Vec3
    half: Vec3

    def reach(self, direction: Vec3) -> Scalar:
        return self.half.x * abs(direction.dot(self.axis)) + self.half.y * abs(direction.dot(Z.cross(self.axis)))


def _flat(box: Any, frame: Transform) -> _Flat:
    return _Flat(frame.apply(box.centre), frame.rotation.apply(Vec3(box.cosine, box.sine)), box.half)


def _separation(a: _Flat, b: _Flat) -> Scalar:
    """Along the best of their four sides' normals. It is minus their depth where they overlap."""
    offset, best = b.centre - a.centre, None
    for own, other in ((a, b), (b, a)):
        for normal, half in ((own.axis, own.half.x), (Z.cross(own.axis), own.half.y)):
            gap = abs(offset.dot(normal)) - half - other.reach(normal)
            best = gap if best is None else K.where(gap > best, gap, best)
    return best


def _nudged(box: _Flat, about: Vec3, change: Any) -> _Flat:
    """To first order, so that derivatives need no sines."""
    shift = Vec3(change[0], change[1]) + Z.cross(box.centre - about) * change[2]
    return _Flat(box.centre + shift, box.axis + Z.cross(box.axis) * change[2], box.half)


class Optimiser:
    def __init__(
        self,
        joints: JointSet,
        tool: Site,
        fingers: str,
        tables: CollisionTables,
        covers: SphereApproximation,
        things: Things,
        found: Candidates,
        skeleton: Skeleton,
        start: K.Array,
        steps: Scalar,
        seed: Scalar,
        round_: Scalar,
    ) -> None:
        self._joints, self._tool, self._tables, self._covers = joints, tool, tables, covers
        self._fingers = fingers
        self._things, self._skeleton, self._found, self._start, self._steps = things, skeleton, found, start, steps
        self._actions, self._items = skeleton.stands.shape
        stands = MAX_ITEMS + MAX_ACTIONS
        # By stand: x, y, yaw and its grasp's slide; then its height, cosine and sine.
        self._values = [K.Scratch(stands, fill=0.0) for _ in range(7)]
        self._slopes, self._speeds = ([K.Scratch(stands, fill=0.0) for _ in range(4)] for _ in range(2))
        self._grasps = [K.Scratch(MAX_ACTIONS) for _ in range(GRASP.width)]
        self._depths, self._miss = K.Scratch(stands, fill=0.0), K.Var(0.0)
        self._random = K.Random(seed, K.index(), round_)
        self._square = self._random.uniform() < _SQUARE_SHARE

    def run(self) -> None:
        self._sample()
        found, steps, total = self._found, self._steps, self._steps + _ARM_STEPS
        going: K.Var[Scalar] = K.Var(True, uniform=True)
        for step in K.while_any(lambda: going.value, limit=total):
            self._miss.value, self._arm_step = 0.0, step - steps
            self._blaming = (step == steps) | (step == total - 1)
            with K.when(self._blaming):
                for k in K.loop(self._actions * self._items):
                    found.blames[K.index(), k] = 0.0
            for action in K.loop(self._actions):
                self._depths[self._items + action] = 0.0
            for action in K.loop(self._actions):
                self._place(action, step > steps - _POLISHING_STEPS)
            with K.when((step % _HOP_STEPS == _HOP_STEPS - 1) & (step < steps - _POLISHING_STEPS)):
                self._hop()
            with K.when(step == steps):
                going.value = K.any_lane(self._miss.value < GAP)
            with K.when((step >= steps) & going.value):
                for end in K.loop(2 * self._actions):
                    self._reach(end)
            found.misses[K.index()] = self._miss.value + K.where(going.value, 0.0, UNPLACED)
            self._descend((steps > 0) & going.value & (step < total - _SETTLING_STEPS))
        for action in K.loop(self._actions):
            for k in range(4):
                found.placements[K.index(), action, k] = self._values[k][self._items + action]

    def _item(self, number: Scalar) -> Any:
        return ITEM.at(self._things.items, number)

    def _surface(self, action: Scalar) -> tuple[Any, Transform]:
        surface = SURFACE.at(self._things.surfaces, self._skeleton.actions[action, 1])
        return surface, Transform(surface.position, _about_z(*K.sincos(surface.yaw)))

    def _set(self, stand: Scalar, *values: Scalar) -> None:
        for column, value in zip(self._values, values, strict=False):
            column[stand] = value
        self._values[6][stand], self._values[5][stand] = K.sincos(values[2])

    def _frame(self, stand: Scalar) -> Transform:
        x, y, _, _, z, cosine, sine = (column[stand] for column in self._values)
        return Transform(Vec3(x, y, z), _about_z(sine, cosine))

    def _boxes(self, item: Any) -> Iterator[Any]:
        return (BOX.at(self._things.boxes, k) for k in K.loop(item.box, item.boxes_end))

    def _sample(self) -> None:
        random, found, i = self._random, self._found, K.index()
        for number in K.loop(self._items):
            item = self._item(number)
            self._set(number, *item.position[:2], item.yaw, 0.0, item.position.z)
        spread = random.uniform()
        for action in K.loop(self._actions):
            item = self._item(self._skeleton.actions[action, 0])
            self._draw_placement(action)
            found.placements[i, action, 4] = number = random.integer(item.grasps)
            for k, column in enumerate(self._grasps):
                column[action] = self._things.grasps[item.grasp + number, k]
            for j, placed in enumerate(self._joints.joints):
                q = K.clip(self._start[j] + spread * spread * random.uniform(-2.0, 2.0), *placed.joint.limits)
                found.q[i, 2 * action, j] = found.q[i, 2 * action + 1, j] = q

    def _draw_placement(self, action: Scalar) -> None:
        item, (surface, frame) = self._item(self._skeleton.actions[action, 0]), self._surface(action)
        x, y, turn, slide = self._random.uniforms(4, -1.0, 1.0)
        room = [K.clip(half - 0.4 * item.radius, 0.0) for half in (surface.half_x, surface.half_y)]
        place = frame.apply(Vec3(x * room[0], y * room[1]))
        yaw = surface.yaw + math.pi * K.where(self._square, K.rint(2.0 * turn) / 2, turn)
        self._set(self._items + action, place.x, place.y, yaw, slide, place.z)

    def _hop(self) -> None:
        """Descent has stuck. The placement that overlaps most, give or take chance, is drawn anew."""
        worst = K.Var((0.0, -1))
        for action in K.loop(self._actions):
            score = self._depths[self._items + action] * self._random.uniform(_HOP_LUCK, 1.0)
            worst.value = chosen(score > worst.value[0], (score, action), worst.value)
        for action in K.loop(self._actions):
            with K.when((worst.value[1] == action) & (self._miss.value > _STUCK)):
                self._draw_placement(action)

    def _push(self, stand: Scalar, slopes: Any, depth: Scalar) -> None:
        """`slopes` are a distance's, and `depth` is by how much that is too small."""
        for column, slope in zip(self._slopes, slopes, strict=False):
            column[stand] -= depth * slope
        self._depths[stand] += depth * depth

    def _note(self, miss: Scalar, action: Scalar = None, item: Scalar = None) -> None:
        self._miss.value += K.clip(miss, 0.0)
        if action is not None:
            with K.when(self._blaming):
                self._found.blames[K.index(), action * self._items + item] += K.clip(miss, 0.0)

    def _others(self, action: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
        for number in K.loop(self._items):
            with K.when(number != self._skeleton.actions[action, 0]):
                yield number, self._skeleton.stands[action, number]

    def _place(self, action: Scalar, in_scene: Scalar) -> None:
        item, stand = self._item(self._skeleton.actions[action, 0]), self._items + action
        frame, (surface, floor), field = (
            self._frame(stand),
            self._surface(action),
            SignedDistanceField.of_tables(self._tables),
        )
        gap = GAP + field.margin
        for box in self._boxes(item):
            flat = _flat(box, frame)
            for corner in K.Table([(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)]):
                point = (
                    flat.centre + flat.axis * (corner[0] * box.half.x) + Z.cross(flat.axis) * (corner[1] * box.half.y)
                )
                for axis, half in ((floor.rotation.x, surface.half_x), (floor.rotation.y, surface.half_y)):
                    place = (point - floor.position).dot(axis)
                    depth = K.clip(abs(place) - half + GAP, 0.0)
                    self._push(stand, _about(axis * K.copysign(1.0, -place), point - frame.position), 0.5 * depth)
                    self._note(depth - GAP / 2)
            for number, other_stand in self._others(action):
                other, other_frame = self._item(number), self._frame(other_stand)
                with K.when(
                    K.any_lane(
                        (other_frame.position - frame.position)._replace(z=0.0).norm()
                        < item.radius + other.radius + gap
                    )
                ):
                    for other_box in self._boxes(other):
                        both = flat, _flat(other_box, other_frame)
                        with K.when(
                            K.any_lane(abs(both[0].centre.z - both[1].centre.z) < box.half.z + other_box.half.z - 1e-4)
                        ):
                            self._part(both, (stand, other_stand), gap, action, number)
            with K.when(in_scene):
                self._clear_scene(flat, stand, field)

    def _part(
        self, boxes: tuple[_Flat, _Flat], stands: tuple[Scalar, Scalar], gap: Scalar, action: Scalar, other: Scalar
    ) -> None:
        abouts = [self._frame(own).position for own in stands]
        apart, slopes = K.gradient(lambda changes: _separation(*map(_nudged, boxes, abouts, changes)), [[0.0] * 3] * 2)
        depth = K.clip(gap - apart, 0.0)
        for stand, own in zip(stands, slopes, strict=True):
            self._push(stand, own, depth)
        self._note(depth - GAP / 2, action, other)

    def _clear_scene(self, box: _Flat, stand: Scalar, field: SignedDistanceField) -> None:
        """By points around the box's waist. What pokes between them is left to the exact check."""
        about, gap = self._frame(stand).position, GAP + field.margin
        for solid in field.near(box.centre, box.half._replace(z=0.0).norm() + gap):
            for x, y in K.Table([(x, y) for x in (-1.0, 0.0, 1.0) for y in (-1.0, 0.0, 1.0)]):
                point = box.centre + box.axis * (x * box.half.x) + Z.cross(box.axis) * (y * box.half.y)
                distance, direction = solid.signed_distance(solid.local(point), 2.0 * gap)
                direction = solid.pose.rotation.apply(direction)
                depth = K.clip(K.where(direction.z > 0.9, GAP, gap) - distance, 0.0)
                self._push(stand, _about(direction, point - about), 0.3 * depth)
                self._note(depth - GAP / 2)

    def _reach(self, end: Scalar) -> None:
        """One step of the arm toward a pick or a place."""
        joints, found, action, step = self._joints, self._found, end // 2, self._arm_step
        own_stand = self._items + action
        stand = K.where(end % 2 == 0, self._skeleton.stands[action, self._skeleton.actions[action, 0]], own_stand)
        frame, grasp = self._frame(stand), [column[action] for column in self._grasps]
        slide = frame.rotation.apply(Vec3(*grasp[7:10]))
        lever = frame.rotation.apply(Vec3(*grasp[:3])) + slide * self._values[3][own_stand]
        turn = Quat.about(Z, self._values[2][stand]) @ Quat(*grasp[3:7])
        q = [found.q[K.index(), end, j] for j in range(joints.size)]
        names = [own.joint.name for own in joints.held for _ in range(own.joint.nq)]
        held = zip(names, self._tables.held_values(joints), strict=True)
        placed = PlacedFrames(joints, q, [grasp[10] if name == self._fingers else x for name, x in held])
        rows, errors = tool_errors(joints, placed.frames, self._tool, frame.position + lever, turn)
        pull, miss = K.Var([0.0] * joints.size), K.sqrt(dot(errors, errors))
        self._note(miss - 5e-5)
        with K.when((step >= _REACHING_STEPS) & ((step < _ARM_STEPS - _SETTLING_STEPS) | self._blaming)):
            for near, other in self._nearby(placed, action):
                depth = K.clip(-0.5 * _OVERLAP - near.distance, 0.0, 0.02)
                pull.value = [own + depth * slope for own, slope in zip(pull.value, near.gradient, strict=True)]
                self._note(K.where(miss < 0.01, -_OVERLAP - near.distance, 0.0), *other)
            # The wrench on the tool that does what `pull` asks, plus that which brings it within reach.
            square = [[dot(a, b, 1e-3 * (a is b)) for b in rows] for a in rows]
            wrench = [
                a - 0.3 * b
                for a, b in zip(solve_positive(square, [dot(row, pull.value) for row in rows]), errors, strict=True)
            ]
            force, sliding = Vec3(*wrench[:3]), slide.dot(slide) + 1e-6
            x, y, moment = _about(force, lever)
            self._push(stand, (x, y, moment + wrench[5] * METRES_PER_RADIAN * 0.1), 0.3)
            self._slopes[3][own_stand] -= force.dot(slide) / sliding
        drift = [K.where(step < _ARM_STEPS - _SETTLING_STEPS, 10.0 * own, 0.0) for own in pull.value]
        for j, x in enumerate(stepped(joints, q, rows, errors, drift)):
            found.q[K.index(), end, j] = x

    def _nearby(self, placed: PlacedFrames, action: Scalar) -> Iterator[tuple[NearbyPair, tuple[Scalar, ...]]]:
        """Each with the action and the item to blame, if any."""
        proximity = Proximity(self._tables, self._covers, placed, 0.0)
        for loop in (proximity.to_obstacles, proximity.to_itself):
            yield from ((near, ()) for near in loop())
        for cluster, centre in proximity.clusters():
            for number, stand in self._others(action):
                frame = self._frame(stand)
                for box in self._boxes(self._item(number)):
                    flat = _flat(box, frame)
                    with K.when(K.any_lane((flat.centre - centre).norm() < cluster.radius + flat.half.norm())):
                        pose = Transform(flat.centre, _about_z(flat.axis.y, flat.axis.x))
                        other = NearbyShape(pose, lambda point, _: rounded_box_distance(point, flat.half, 0.0, 0.0))
                        for part in K.loop(cluster.part, cluster.parts_end):
                            yield from (
                                (near, (action, number)) for near in proximity.between(part, cluster.frame, other, 0.0)
                            )

    def _descend(self, moving: Scalar) -> None:
        for action in K.loop(self._actions):
            stand, radius = self._items + action, self._item(self._skeleton.actions[action, 0]).radius
            values = []
            for k, (scale, most) in enumerate(
                [(1.0, 0.15 * radius)] * 2 + [(_TURNING / (radius * radius), 0.1), (1.0, 0.2)]
            ):
                speed = self._speeds[k][stand] = K.clip(
                    _MOMENTUM * self._speeds[k][stand] - _RATE * scale * self._slopes[k][stand], -most, most
                )
                values.append(self._values[k][stand] + K.where(moving, speed, 0.0))
                self._slopes[k][stand] = 0.0
            self._set(stand, *values[:3], K.clip(values[3], -1.0, 1.0))


def _about_z(sine: Scalar, cosine: Scalar) -> Mat3:
    return Mat3(Vec3(cosine, sine), Vec3(-sine, cosine), Z)


def _about(force: Vec3, lever: Vec3) -> tuple[Scalar, Scalar, Scalar]:
    """What of it moves an item on a level surface."""
    return force.x, force.y, lever.cross(force).z
