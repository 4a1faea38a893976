"""The kernel that optimises the grasps, placements and configurations of one skeleton, with a candidate in each lane.

It follows cuTAMP (Shen and others 2025). The placements first descend on their overlaps, and the worst is sampled anew
when the descent is stuck. Only where they fit does the arm join in, since it costs far more. The arm follows its
grasps by damped least squares, and moves them away from whatever it would touch.

A placement is one pose that an item rests at. The first are the items' initial poses, and then each action has one.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.sdf import rounded_box_distance
from abreast.geometry.small_systems import solve_positive
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, Z, chosen, dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.proximity import NearbyPair, NearbyShape, Proximity, SphereApproximation
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.ik.damped_least_squares import METRES_PER_RADIAN, ik_step, tool_errors
from abreast.plan.tamp.layout import BOX, GRASP, ITEM, MAX_ITEMS, SURFACE, ProblemTables
from abreast.plan.tamp.skeletons import MAX_ACTIONS
from abreast.plan.tamp.upright_boxes import UprightBox, planar_wrench, rotation_about_z, separation

UNPLACED = 1000.0  # is added to a candidate's violation if its placements never fitted, so that the arm was not tried
_GAP = 0.0016  # the metres that placements aim to keep from other things. Half of that is accepted.
_ARM_OVERLAP = 0.004  # how deep the arm's spheres may be in things, since its true shapes then often still clear them

# The arm's steps follow those of the placements. It first only reaches, then avoids things, and last only settles.
_ARM_STEPS = 50
_REACHING_STEPS = 20
_SETTLING_STEPS = 6

_LEARNING_RATE = 0.25
_MOMENTUM = 0.5
_YAW_RATE = 0.5  # relative to translation, at the item's radius
_RESAMPLE_PERIOD = 8
_POLISHING_STEPS = 25  # The placements' last steps resample nothing, and also avoid the scene.
_RESAMPLE_NOISE = 0.7  # Overlaps are scaled at random by this to 1, before the worst is picked.
_STUCK_VIOLATION = 0.02  # that descent is not expected to mend
_ALIGNED_PROBABILITY = 0.75  # that a candidate's placements start parallel to their surfaces' edges

# The columns of a placement. The first four are optimised, and the slide is that of the action's grasp, from −1 to 1.
_X, _Y, _YAW, _SLIDE, _HEIGHT, _COSINE, _SINE = range(7)
_UNKNOWNS = 4

_TableRow = Any  # what `Format.at` returns, whose fields are made at run time
_Blame = tuple[Integer, Integer] | None  # an action, and the item that is in its way


class SkeletonTables(NamedTuple):
    """A sequence of picks and places, as run-time data."""

    actions: K.Array  # (actions, 2): an item, and the surface to put it on
    placements: K.Array  # (actions, items): each item's placement before the action


class Candidates(NamedTuple):
    """The kernel's results, as device arrays or as NumPy arrays."""

    violations: Any  # (candidates,): in metres. Zero meets every constraint.
    placements: Any  # (candidates, actions, 5): x, y, yaw, the grasp's slide, and the grasp's number
    q: Any  # (candidates, 2 × actions, joints): to pick and to place
    blames: Any  # (candidates, actions × items): how much each item is in each action's way


class CandidateOptimiser:
    """Traces the optimisation of one group of candidates."""

    def __init__(
        self,
        joints: JointSet,
        tool: Site,
        finger_joint: str,
        tables: CollisionTables,
        spheres: SphereApproximation,
        problem: ProblemTables,
        results: Candidates,
        skeleton: SkeletonTables,
        start: K.Array,
        placement_steps: Integer,
        seed: Integer,
        attempt: Integer,
    ) -> None:
        self._joints = joints
        self._tool = tool
        self._finger_joint = finger_joint
        self._tables = tables
        self._spheres = spheres
        self._problem = problem
        self._results = results
        self._skeleton = skeleton
        self._start = start
        self._placement_steps = placement_steps
        self._action_count, self._item_count = skeleton.placements.shape
        capacity = MAX_ITEMS + MAX_ACTIONS
        self._placements = [K.Scratch(capacity, fill=0.0) for _ in range(7)]
        self._gradient = [K.Scratch(capacity, fill=0.0) for _ in range(_UNKNOWNS)]
        self._momentum = [K.Scratch(capacity, fill=0.0) for _ in range(_UNKNOWNS)]
        self._grasps = [K.Scratch(MAX_ACTIONS) for _ in range(GRASP.width)]
        self._squared_depths = K.Scratch(capacity, fill=0.0)
        self._violation = K.Var[Scalar](0.0)
        self._random = K.Random(seed, K.index(), attempt)
        self._aligned = self._random.uniform() < _ALIGNED_PROBABILITY

    def run(self) -> None:
        self._sample()
        results = self._results
        first_arm_step = self._placement_steps
        total = first_arm_step + _ARM_STEPS
        promising = K.Var[Condition](True, uniform=True)
        for step in K.while_any(lambda: promising.value, limit=total):
            arm_step = step - first_arm_step
            self._violation.value = 0.0
            # Blame is recorded in the step at which a group may give up, and in the last.
            self._records_blame = (step == first_arm_step) | (step == total - 1)
            with K.when(self._records_blame):
                for k in K.loop(self._action_count * self._item_count):
                    results.blames[K.index(), k] = 0.0
            for action in K.loop(self._action_count):
                self._squared_depths[self._item_count + action] = 0.0
            for action in K.loop(self._action_count):
                self._add_placement_terms(action, step > first_arm_step - _POLISHING_STEPS)
            is_due = step % _RESAMPLE_PERIOD == _RESAMPLE_PERIOD - 1
            with K.when(is_due & (step < first_arm_step - _POLISHING_STEPS)):
                self._resample_worst()
            with K.when(step == first_arm_step):
                promising.value = K.any_lane(self._violation.value < _GAP)
            with K.when((step >= first_arm_step) & promising.value):
                for pick_or_place in K.loop(2 * self._action_count):
                    self._step_arm(pick_or_place, arm_step)
            results.violations[K.index()] = self._violation.value + K.where(promising.value, 0.0, UNPLACED)
            self._descend((first_arm_step > 0) & promising.value & (step < total - _SETTLING_STEPS))
        for action in K.loop(self._action_count):
            for column in range(_UNKNOWNS):
                results.placements[K.index(), action, column] = self._placements[column][self._item_count + action]

    def _item(self, number: Integer) -> _TableRow:
        return ITEM.at(self._problem.items, number)

    def _moved_item(self, action: Integer) -> _TableRow:
        return self._item(self._skeleton.actions[action, 0])

    def _surface(self, action: Integer) -> tuple[_TableRow, Transform]:
        """Returns the surface that an action puts its item on, and that surface's pose."""
        surface = SURFACE.at(self._problem.surfaces, self._skeleton.actions[action, 1])
        return surface, Transform(surface.position, rotation_about_z(*K.sincos(surface.yaw)))

    def _set_placement(self, placement: Integer, *values: Scalar) -> None:
        """Sets the first columns of a placement, and the cosine and sine of its yaw."""
        for column, value in zip(self._placements, values, strict=False):
            column[placement] = value
        self._placements[_SINE][placement], self._placements[_COSINE][placement] = K.sincos(values[_YAW])

    def _pose(self, placement: Integer) -> Transform:
        x, y, _, _, z, cosine, sine = (column[placement] for column in self._placements)
        return Transform(Vec3(x, y, z), rotation_about_z(sine, cosine))

    def _boxes(self, item: _TableRow, pose: Transform) -> Iterator[UprightBox]:
        """Traces a loop over an item's boxes, with the item at that pose."""
        for k in K.loop(item.box, item.boxes_end):
            box = BOX.at(self._problem.boxes, k)
            yield UprightBox(pose.apply(box.centre), pose.rotation.apply(Vec3(box.cosine, box.sine)), box.half)

    def _other_items(self, action: Integer) -> Iterator[tuple[Integer, Integer]]:
        """Traces a loop over the items that an action does not move, each with its placement at that time."""
        for number in K.loop(self._item_count):
            with K.when(number != self._skeleton.actions[action, 0]):
                yield number, self._skeleton.placements[action, number]

    def _sample(self) -> None:
        """Draws every action's placement and grasp, and a configuration near the start to reach them from."""
        random = self._random
        results = self._results
        candidate = K.index()
        for number in K.loop(self._item_count):
            item = self._item(number)
            self._set_placement(number, *item.position[:2], item.yaw, 0.0, item.position.z)
        spread = random.uniform()
        for action in K.loop(self._action_count):
            item = self._moved_item(action)
            self._sample_placement(action)
            results.placements[candidate, action, 4] = grasp = random.integer(item.grasps)
            for k, column in enumerate(self._grasps):
                column[action] = self._problem.grasps[item.grasp + grasp, k]
            for j, placed in enumerate(self._joints.joints):
                q = K.clip(self._start[j] + spread * spread * random.uniform(-2.0, 2.0), *placed.joint.limits)
                results.q[candidate, 2 * action, j] = results.q[candidate, 2 * action + 1, j] = q

    def _sample_placement(self, action: Integer) -> None:
        item = self._moved_item(action)
        surface, surface_pose = self._surface(action)
        x, y, half_turns, slide = self._random.uniforms(4, -1.0, 1.0)
        room = [K.clip(half - 0.4 * item.radius, 0.0) for half in (surface.half_x, surface.half_y)]
        position = surface_pose.apply(Vec3(x * room[0], y * room[1]))
        yaw = surface.yaw + math.pi * K.where(self._aligned, K.rint(2.0 * half_turns) / 2, half_turns)
        self._set_placement(self._item_count + action, position.x, position.y, yaw, slide, position.z)

    def _resample_worst(self) -> None:
        """If the descent is stuck, samples anew the placement that overlaps most, give or take chance."""
        worst = K.Var[tuple[Scalar, Integer]]((0.0, -1))
        for action in K.loop(self._action_count):
            score = self._squared_depths[self._item_count + action] * self._random.uniform(_RESAMPLE_NOISE, 1.0)
            worst.value = chosen(score > worst.value[0], (score, action), worst.value)
        for action in K.loop(self._action_count):
            with K.when((worst.value[1] == action) & (self._violation.value > _STUCK_VIOLATION)):
                self._sample_placement(action)

    def _add_penalty(self, placement: Integer, partials: Sequence[Scalar], depth: Scalar) -> None:
        """Penalises a distance that is too small by `depth`, given its partials by the placement's x, y and yaw."""
        for column, partial in zip(self._gradient, partials, strict=False):
            column[placement] -= depth * partial
        self._squared_depths[placement] += depth * depth

    def _add_violation(self, violation: Scalar, blame: _Blame = None) -> None:
        """Counts a violation, if it is above zero."""
        self._violation.value += K.clip(violation, 0.0)
        if blame is not None:
            action, item = blame
            with K.when(self._records_blame):
                self._results.blames[K.index(), action * self._item_count + item] += K.clip(violation, 0.0)

    def _add_placement_terms(self, action: Integer, avoids_scene: Condition) -> None:
        """Keeps an action's placement on its surface, and clear of the other items and of the scene."""
        item = self._moved_item(action)
        placement = self._item_count + action
        pose = self._pose(placement)
        surface, surface_pose = self._surface(action)
        field = SignedDistanceField.of_tables(self._tables)
        gap = _GAP + field.margin
        for box in self._boxes(item, pose):
            for x, y in K.Table([(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)]):
                corner = box.point(x, y)
                for axis, half in (
                    (surface_pose.rotation.x, surface.half_x),
                    (surface_pose.rotation.y, surface.half_y),
                ):
                    coordinate = (corner - surface_pose.position).dot(axis)
                    depth = K.clip(abs(coordinate) - half + _GAP, 0.0)
                    inward = axis * K.copysign(1.0, -coordinate)
                    self._add_penalty(placement, planar_wrench(inward, corner - pose.position), 0.5 * depth)
                    self._add_violation(depth - _GAP / 2)
            for number, other_placement in self._other_items(action):
                other = self._item(number)
                other_pose = self._pose(other_placement)
                distance = (other_pose.position - pose.position)._replace(z=0.0).norm()
                with K.when(K.any_lane(distance < item.radius + other.radius + gap)):
                    for other_box in self._boxes(other, other_pose):
                        height_difference = K.absolute(box.centre.z - other_box.centre.z)
                        level = height_difference < box.half.z + other_box.half.z - 1e-4
                        with K.when(K.any_lane(level)):
                            self._separate((box, other_box), (placement, other_placement), gap, (action, number))
            with K.when(avoids_scene):
                self._avoid_scene(box, placement, field)

    def _separate(
        self, boxes: tuple[UprightBox, UprightBox], placements: tuple[Integer, Integer], gap: Scalar, blame: _Blame
    ) -> None:
        """Penalises two boxes for being nearer to each other than `gap`."""
        pivots = [self._pose(placement).position for placement in placements]
        distance, gradients = K.gradient(
            lambda changes: separation(*map(UprightBox.perturbed, boxes, pivots, changes)), [[0.0] * 3] * 2
        )
        depth = K.clip(gap - distance, 0.0)
        for placement, partials in zip(placements, gradients, strict=True):
            self._add_penalty(placement, partials, depth)
        self._add_violation(depth - _GAP / 2, blame)

    def _avoid_scene(self, box: UprightBox, placement: Integer, field: SignedDistanceField) -> None:
        """Keeps nine points at a box's mid-height clear. Whatever pokes between them is left to the exact check."""
        pivot = self._pose(placement).position
        gap = _GAP + field.margin
        for solid in field.near(box.centre, box.half._replace(z=0.0).norm() + gap):
            for x, y in K.Table([(x, y) for x in (-1.0, 0.0, 1.0) for y in (-1.0, 0.0, 1.0)]):
                point = box.point(x, y)
                distance, local_normal = solid.signed_distance(solid.local(point), 2.0 * gap)
                normal = solid.pose.rotation.apply(local_normal)
                depth = K.clip(K.where(normal.z > 0.9, _GAP, gap) - distance, 0.0)  # Its support has no margin.
                self._add_penalty(placement, planar_wrench(normal, point - pivot), 0.3 * depth)
                self._add_violation(depth - _GAP / 2)

    def _step_arm(self, pick_or_place: Integer, step: Integer) -> None:
        """Takes one step of inverse kinematics toward an action's pick, if the number is even, or else its place."""
        joints = self._joints
        results = self._results
        action = pick_or_place // 2
        destination = self._item_count + action
        is_pick = pick_or_place % 2 == 0
        placement = K.where(is_pick, self._skeleton.placements[action, self._skeleton.actions[action, 0]], destination)
        pose = self._pose(placement)
        grasp = [column[action] for column in self._grasps]  # in the order of GRASP's fields
        slide = pose.rotation.apply(Vec3(*grasp[7:10]))
        item_to_tool = pose.rotation.apply(Vec3(*grasp[:3])) + slide * self._placements[_SLIDE][destination]
        orientation = Quat.about(Z, self._placements[_YAW][placement]) @ Quat(*grasp[3:7])
        q = [results.q[K.index(), pick_or_place, j] for j in range(joints.size)]
        held_names = [held.joint.name for held in joints.held for _ in range(held.joint.nq)]
        held_values = [
            grasp[10] if name == self._finger_joint else value
            for name, value in zip(held_names, self._tables.held_values(joints), strict=True)
        ]
        placed = PlacedFrames(joints, q, held_values)
        jacobian, errors = tool_errors(joints, placed.frames, self._tool, pose.position + item_to_tool, orientation)
        repulsion = K.Var[list[Scalar]]([0.0] * joints.size)  # the change of the joints that clears the arm
        error = K.sqrt(dot(errors, errors))
        self._add_violation(error - 5e-5)
        with K.when((step >= _REACHING_STEPS) & ((step < _ARM_STEPS - _SETTLING_STEPS) | self._records_blame)):
            for near, blame in self._near_the_arm(placed, action):
                depth = K.clip(-0.5 * _ARM_OVERLAP - near.distance, 0.0, 0.02)
                repulsion.value = [
                    x + depth * partial for x, partial in zip(repulsion.value, near.gradient, strict=True)
                ]
                self._add_violation(K.where(error < 0.01, -_ARM_OVERLAP - near.distance, 0.0), blame)
            # The placement and the grasp feel the wrench on the tool that matches the repulsion, and a second one
            # that brings the target within the arm's reach.
            gram = [[dot(a, b, 1e-3 * (a is b)) for b in jacobian] for a in jacobian]
            clearing = solve_positive(gram, [dot(row, repulsion.value) for row in jacobian])
            wrench = [x - 0.3 * tool_error for x, tool_error in zip(clearing, errors, strict=True)]
            force = Vec3(*wrench[:3])
            squared_slide = slide.dot(slide) + 1e-6
            x, y, moment = planar_wrench(force, item_to_tool)
            self._add_penalty(placement, (x, y, moment + wrench[5] * METRES_PER_RADIAN * 0.1), 0.3)
            self._gradient[_SLIDE][destination] -= force.dot(slide) / squared_slide
        drift = [K.where(step < _ARM_STEPS - _SETTLING_STEPS, 10.0 * x, 0.0) for x in repulsion.value]
        for j, x in enumerate(ik_step(joints, q, jacobian, errors, drift)):
            results.q[K.index(), pick_or_place, j] = x

    def _near_the_arm(self, placed: PlacedFrames, action: Integer) -> Iterator[tuple[NearbyPair, _Blame]]:
        """Traces loops over all that the arm's spheres touch: the scene, the arm itself, and the other items."""
        proximity = Proximity(self._tables, self._spheres, placed, 0.0)
        for near in proximity.to_obstacles():
            yield near, None
        for near in proximity.to_itself():
            yield near, None
        for cluster, centre in proximity.clusters():
            for number, placement in self._other_items(action):
                pose = self._pose(placement)
                for box in self._boxes(self._item(number), pose):
                    with K.when(K.any_lane((box.centre - centre).norm() < cluster.radius + box.half.norm())):
                        box_pose = Transform(box.centre, rotation_about_z(box.axis.y, box.axis.x))
                        other = NearbyShape(box_pose, lambda point, _: rounded_box_distance(point, box.half, 0.0, 0.0))
                        for part in K.loop(cluster.part, cluster.parts_end):
                            for near in proximity.between(part, cluster.frame, other, 0.0):
                                yield near, (action, number)

    def _descend(self, enabled: Condition) -> None:
        """Takes a step of gradient descent with momentum for every action's placement, and clears the gradient."""
        for action in K.loop(self._action_count):
            placement = self._item_count + action
            radius = self._moved_item(action).radius
            translation = 1.0, 0.15 * radius
            scales_and_limits = [translation, translation, (_YAW_RATE / (radius * radius), 0.1), (1.0, 0.2)]
            values = []
            for k, (scale, limit) in enumerate(scales_and_limits):
                step = _MOMENTUM * self._momentum[k][placement] - _LEARNING_RATE * scale * self._gradient[k][placement]
                bounded_step = self._momentum[k][placement] = K.clip(step, -limit, limit)
                values.append(self._placements[k][placement] + K.where(enabled, bounded_step, 0.0))
                self._gradient[k][placement] = 0.0
            self._set_placement(placement, *values[:_SLIDE], K.clip(values[_SLIDE], -1.0, 1.0))
