"""One collision check, traced: a state in each lane, or a short stretch of a motion around it.

It goes from spheres around whole links, to spheres around their parts, to spheres inside those, which find most
collisions. What is still in doubt is put by, and gets the fine test only if no collision was found meanwhile.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.kernel.lang.crosslane import ballot
from abreast.kernel.lang.flow import each_bit
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.model.forward_kinematics import Frames
from abreast.model.joint_set import JointSet
from abreast.plan.collision.narrow_phase import Encounter, Sweep, examine
from abreast.plan.collision.parts import frame_links
from abreast.plan.collision.results import CheckResult
from abreast.plan.collision.signed_distance_field import excess, is_within
from abreast.plan.collision.tables import CLUSTER, CLUSTER_PAIR, CORE, HEADER, OBSTACLE, PART, PART_PAIR, Tables

MAX_CLUSTERS = 256
_DOUBTS = 128  # put by at a time
_WORK_OF_A_PASS = 8  # in units of one pair of nodes


class Segment(NamedTuple):
    """Each lane stands for the states of a motion from t = −half to half. At t = 0 it passes q, at `rates`."""

    rates: Sequence[Scalar]
    half: Scalar
    swerves: Sequence[Scalar]  # bounds on each joint's second derivative: zeros for a straight motion


class _Movement(NamedTuple):
    """Of a frame, for a unit of t."""

    twist: Spatial  # about the world's origin
    turning: Scalar  # the sum of the greatest speeds of the hinges that move it,
    sliding: Scalar  # and of the slides
    swerving: Scalar  # the same for their accelerations
    surging: Scalar
    travel: Scalar  # how far the slides without limits have gone at most, which lengthens a lever
    leading_travel: Scalar  # that of those before the first hinge, which matters only between two links


def _nears_box(point: Vec3, distance: Scalar, row: Any) -> Scalar:
    """Of a part or a cluster."""
    return is_within(excess(point - row.box_centre, row.box_half), distance + row.rim)


class _Cores:
    """What the spheres inside a part have shown: the lanes where one touches, and where one may within the stretch."""

    def __init__(self, sweep: Scalar) -> None:
        self._sweep, self.least = sweep, K.Var((1.0, 1.0))

    def note(self, square: Scalar, touching: Scalar) -> None:
        """By a squared distance, and the distance at which the two touch."""
        excesses = (square - distance * distance for distance in (touching, touching + self._sweep))
        self.least.value = tuple(
            K.where(new < old, new, old) for new, old in zip(excesses, self.least.value, strict=True)
        )


class Check:
    """Making one traces it. The outcome is in the verdict, and for a motion in `unsure`.

    Args:
        whole: also test what the planned joints do not move.
        own: test the robot against itself too.
        shift: moves the whole robot.
    """

    def __init__(
        self,
        joints: JointSet,
        tables: Tables,
        q: Sequence[Scalar],
        verdict: CheckResult,
        *,
        work: K.Var[Any] | None = None,
        whole: bool = True,
        own: Scalar = True,
        stretch: Segment | None = None,
        shift: Vec3 | None = None,
    ) -> None:
        self._tables, self._verdict, self._stretch = tables, verdict, stretch
        self._header = header = HEADER.at(tables.header, 0)
        self._work = work or K.Var(0, uniform=True)
        self.unsure = K.Var(False)  # lanes whose stretch is too long to be cleared
        self._work.value += _WORK_OF_A_PASS
        self._place(joints, q, shift or Vec3())
        self._spheres = [K.Scratch(MAX_CLUSTERS) for _ in range(5)]  # each cluster's centre, swept radius and sweep
        self._doubts = [K.Scratch(_DOUBTS, K.int32, uniform=True) for _ in range(2)]
        self._count, self._examined, self._last = (K.Var(first, uniform=True) for first in (0, -1, -1))
        again = K.Var(True, uniform=True)
        self._gatherings = [K.Scratch(MAX_CLUSTERS, uniform=True) for _ in range(4)]  # a sphere around all its states
        # In a loop of its own, with no branch, one cluster's long chain of arithmetic overlaps the next one's.
        for cluster in K.loop(header.clusters):
            self._place_cluster(cluster)
        self._blocks = (header.obstacles + (K.lanes() - 1)) // K.lanes()
        for _ in K.while_any(lambda: again.value & verdict.going.value):
            self._count.value = 0
            for block in verdict.loop(0, self._blocks):
                self._against_obstacles(block * K.lanes(), header.clusters if whole else header.moving_clusters)
            with K.when(own):
                self._against_itself(header.cluster_pairs if whole else header.moving_cluster_pairs)
            again.value, self._examined.value = self._count.value == _DOUBTS, self._last.value
            for k in verdict.loop(0, self._count.value):
                examine(
                    tables, self._encounter(self._doubts[0][k], self._doubts[1][k]), verdict, self.unsure, self._work
                )

    def _place(self, joints: JointSet, q: Sequence[Scalar], shift: Vec3) -> None:
        tree, links = joints.tree, frame_links(joints.tree)
        qpos = joints.qpos(q, self._tables.held_values(joints))
        frames = Frames(tree, qpos)
        self._poses = K.Table(
            [Transform(frames.origins[k] + frames.poses[k].position + shift, frames.poses[k].rotation) for k in links]
        )
        if self._stretch:
            rates, half, swerves = self._stretch
            slides = {own.dofs.start for own in tree.joints if own.joint.kind == "slide"}
            speeds = [abs(rate) + swerve * half for rate, swerve in zip(rates, swerves, strict=True)]
            bounds = joints.bounds(speeds, swerves)
            travels = {
                own.dofs.start: abs(qpos[own.positions.start] - own.joint.reference) + bounds[own.dofs.start][0] * half
                for own in tree.joints
                if own.joint.kind == "slide" and math.isinf(own.joint.limits[1] - own.joint.limits[0])
            }
            motions = frames.motions(joints.spread(rates, qpos))

            def total(link: int, order: int, sliding: bool) -> Scalar:
                return sum((bounds[dof][order] for dof in tree.chains[link] if (dof in slides) == sliding), 0.0)

            self._movements = K.Table(
                [
                    _Movement(
                        Spatial(motions[k].angular, motions[k].at(-frames.origins[k])),
                        total(k, order=0, sliding=False),
                        total(k, order=0, sliding=True),
                        total(k, order=1, sliding=False),
                        total(k, order=1, sliding=True),
                        sum((travels.get(dof, 0.0) for dof in tree.chains[k]), 0.0),
                        sum((travels.get(dof, 0.0) for dof in takewhile(slides.__contains__, tree.chains[k])), 0.0),
                    )
                    for k in links
                ]
            )

    def _bend(self, sums: Sequence[Scalar], lever: Scalar, own: Scalar = False) -> Scalar:
        """Taylor's remainder. No derivative of a point's place, by one hinge or by two, exceeds its lever."""
        assert self._stretch
        turning, sliding, swerving, surging, travel, leading_travel = sums
        lever = lever + travel - K.where(own, 0.0, leading_travel)
        acceleration = turning * (lever * turning + 2.0 * sliding) + (lever * swerving + surging)
        return 0.5 * acceleration * (self._stretch.half * self._stretch.half)

    def _place_cluster(self, index: Scalar) -> None:
        """Its sweep is how far any of its points can move in the stretch."""
        cluster = CLUSTER.at(self._tables.clusters, index)
        frame, radius, sweep = cluster.frame, cluster.radius, 0.0
        centre = self._poses[frame].apply(cluster.centre)
        if self._stretch:
            twist, *sums = self._movements[frame]
            speed = twist.at(centre).norm() + twist.angular.norm() * radius
            sweep = speed * self._stretch.half + self._bend(sums, cluster.lever)
        for column, value in zip(self._spheres, (*centre, radius + sweep, sweep), strict=True):
            column[index] = value
        middle = Vec3(*(K.from_lane(x, K.lanes() // 2) for x in centre))
        offset = centre - middle
        spread = K.lane_max(offset.norm() + sweep) if self._stretch else K.sqrt(K.lane_max(offset.dot(offset)))
        for column, value in zip(self._gatherings, (*middle, spread + radius), strict=True):
            column[index] = value

    def _any(self, lanes: Scalar) -> Any:
        return K.when(K.any_lane(lanes & self._verdict.live.value))

    def _put_by(self, rank: Scalar, part_or_pair: Scalar, obstacle: Scalar) -> None:
        """`rank` grows in the order of the search. Without room, the search is repeated for the ranks left over."""
        count = self._count.value
        with K.when((rank > self._examined.value) & (count < _DOUBTS)):
            self._doubts[0][count], self._doubts[1][count] = part_or_pair, obstacle
            self._count.value, self._last.value = count + 1, rank

    def _against_obstacles(self, first: Scalar, clusters: Scalar) -> None:
        """Those from `first` on, one for each lane."""
        tables, verdict, some = self._tables, self._verdict, OBSTACLE.in_blocks(self._tables.obstacles, first, K.lane())
        margin = self._header.margin + self._header.guard
        # First the lanes take an obstacle each, against one sphere around a cluster in all its states.
        position, rotation, half = some.position, some.rotation, some.half
        reach = some.ball + (K.lane_max(verdict.within(margin)) if verdict.measures else margin)
        nearby, exists = K.Scratch(MAX_CLUSTERS, K.uint32, uniform=True), first + K.lane() < self._header.obstacles
        for index in K.loop(clusters):
            x, y, z, around = (column[index] for column in self._gatherings)
            outside = excess(rotation.apply_transposed(Vec3(x, y, z) - position), half)
            nearby[index] = ballot(is_within(outside, around + reach) & exists)
        for index in verdict.loop(0, clusters):
            for lane in each_bit(nearby[index], lambda: verdict.going.value):
                obstacle = OBSTACLE.in_blocks(tables.obstacles, first + lane)
                x, y, z, radius, sweep = (column[index] for column in self._spheres)
                outside = excess(obstacle.rotation.apply_transposed(Vec3(x, y, z) - obstacle.position), obstacle.half)
                with self._any(is_within(outside, radius + (verdict.within(margin) + obstacle.ball))):
                    self._against_obstacle(index, first + lane, margin, sweep if self._stretch else 0.0)

    def _against_obstacle(self, index: Scalar, number: Scalar, margin: Scalar, sweep: Scalar) -> None:
        tables, verdict, header = self._tables, self._verdict, self._header
        cluster, obstacle = CLUSTER.at(tables.clusters, index), OBSTACLE.in_blocks(tables.obstacles, number)
        (position, rotation), axes = self._poses[cluster.frame], obstacle.rotation
        T_obstacle_link = Transform(axes.apply_transposed(position - obstacle.position), axes.T @ rotation)
        half, ball, disc = obstacle.half, obstacle.ball, obstacle.disc
        for k in verdict.loop(cluster.part, cluster.parts_end):
            part = PART.at(tables.parts, k)
            outside = excess(T_obstacle_link.apply(part.centre), half)
            near = is_within(outside, verdict.within(margin) + sweep + (part.radius + ball))
            with K.when(K.any_lane(near & verdict.live.value) & (tables.allowed[obstacle.allowance, k] == 0)):
                doubt = K.Var(True, uniform=True)
                with K.when(obstacle.primitive & (not verdict.measures)):
                    cores = _Cores(sweep)
                    for rounded in (False, True):  # Only a cylinder needs a square root.
                        with K.when((disc > 0) == rounded):
                            for core in K.loop(part.core, part.cores_end):
                                own = CORE.at(tables.cores, core)
                                x, y, z = T_obstacle_link.apply(own.centre)
                                x, y = (K.sqrt(x * x + y * y), 0.0) if rounded else (x, y)
                                outside = excess(Vec3(x, y, z), Vec3(half.x, 0.0 if rounded else half.y, half.z))
                                cores.note(outside.dot(outside), own.radius + (ball + margin))
                    doubt.value = self._settle(cores, part.exact, k, number)
                with K.when(doubt.value):
                    # The rank follows the loops: blocks of obstacles, clusters, a block's obstacles, parts; then pairs.
                    turn = (number // K.lanes() * header.clusters + index) * K.lanes() + number % K.lanes()
                    self._put_by(turn * header.parts + k, k, number)

    def _settle(self, cores: _Cores, exact: Scalar, part: Scalar, other: Scalar) -> Scalar:
        """Returns whether doubt is left."""
        now, in_stretch = cores.least.value
        self._verdict.touch(now <= 0, part, other)
        return ~exact | K.any_lane((in_stretch <= 0) & self._verdict.live.value) if self._stretch else ~exact

    def _against_itself(self, count: Scalar) -> None:
        tables, verdict, guard = self._tables, self._verdict, self._header.guard
        for index in verdict.loop(0, count):
            pair = CLUSTER_PAIR.at(tables.cluster_pairs, index)
            sides = pair.first, pair.second
            (*a, a_radius, a_sweep), (*b, b_radius, b_sweep) = ([column[k] for column in self._spheres] for k in sides)
            with self._any(is_within(Vec3(*a) - Vec3(*b), a_radius + b_radius + verdict.within(guard))):
                first, second = (CLUSTER.at(tables.clusters, k) for k in sides)
                T_world_b, sweep = self._poses[second.frame], a_sweep + b_sweep if self._stretch else 0.0
                centre = T_world_b.rotation.apply_transposed(Vec3(*a) - T_world_b.position)
                with self._any(_nears_box(centre, first.radius + sweep + verdict.within(guard), second)):
                    T_b_a = _relative(T_world_b, self._poses[first.frame])
                    for k in verdict.loop(pair.pair, pair.pairs_end):
                        self._between_parts(k, T_b_a, sweep)

    def _between_parts(self, index: Scalar, T_b_a: Transform, sweep: Scalar) -> None:
        tables, verdict, header = self._tables, self._verdict, self._header
        pair = PART_PAIR.at(tables.part_pairs, index)
        numbers, guard = (pair.first, pair.second), header.guard
        a, b = (PART.at(tables.parts, k) for k in numbers)
        near = _nears_box(T_b_a.apply(a.centre), a.radius + sweep + verdict.within(guard), b)
        with K.when(K.any_lane(near & verdict.live.value) & ~pair.excused):
            doubt = K.Var(True, uniform=True)
            if not verdict.measures:
                cores = _Cores(sweep)
                for k in K.loop(a.core, a.cores_end):
                    core = CORE.at(tables.cores, k)
                    point, radius = T_b_a.apply(core.centre), core.radius + guard
                    with self._any(_nears_box(point, radius + sweep, b)):
                        for j in K.loop(b.core, b.cores_end):
                            other = CORE.at(tables.cores, j)
                            offset = point - other.centre
                            cores.note(offset.dot(offset), radius + other.radius)
                doubt.value = self._settle(cores, a.exact & b.exact, numbers[0], -2 - numbers[1])
            with K.when(doubt.value):
                self._put_by(self._blocks * K.lanes() * header.clusters * header.parts + index, index, -1)

    def _encounter(self, part_or_pair: Scalar, number: Scalar) -> Encounter:
        """A part against an obstacle, or, if its number is negative, a pair of parts."""
        tables, header, own = self._tables, self._header, number < 0
        pair = PART_PAIR.at(tables.part_pairs, K.where(own, part_or_pair, 0))
        first, second = K.where(own, pair.first, part_or_pair), K.where(own, pair.second, 0)
        a, b = PART.at(tables.parts, first), PART.at(tables.parts, second)
        cluster, obstacle = (
            CLUSTER.at(tables.clusters, a.cluster),
            OBSTACLE.in_blocks(tables.obstacles, K.clip(number, 0)),
        )
        frame, other_frame = cluster.frame, K.where(own, CLUSTER.at(tables.clusters, b.cluster).frame, 0)
        T_world_a, T_world_b = self._poses[frame], K.Var(Transform(obstacle.position, obstacle.rotation))
        with K.when(own):
            T_world_b.value = self._poses[other_frame]
        sweep = None
        if self._stretch:
            clusters = CLUSTER_PAIR.at(tables.cluster_pairs, pair.cluster_pair)
            movements = [leaves(self._movements[k]) for k in (frame, other_frame, K.where(own, clusters.fork, 0))]
            twist = rebuild(Spatial(), (x - y for x, y in zip(movements[0][:6], movements[1][:6], strict=True)))
            sums = [x + y - 2.0 * shared for x, y, shared in list(zip(*movements, strict=True))[6:]]
            parts = twist.angular, twist.at(T_world_a.position)
            local = Spatial(*map(T_world_a.rotation.apply_transposed, parts)) * self._stretch.half
            sweep = Sweep(local, self._bend(sums, K.where(own, clusters.lever, cluster.lever), own))
        return Encounter(
            roots=(a.root, K.where(own, b.root, header.scene_node + obstacle.root)),
            vertex_rows=(a.vertex, K.where(own, b.vertex, header.scene_vertex + obstacle.vertex)),
            T_first_second=_relative(T_world_a, T_world_b.value),
            margin=header.guard + K.where(own, 0.0, header.margin),
            culprit=(first, K.where(own, -2 - second, number)),
            sweep=sweep,
        )


def _relative(T_world_a: Transform, T_world_b: Transform) -> Transform:
    axes = T_world_a.rotation
    return Transform(axes.apply_transposed(T_world_b.position - T_world_a.position), axes.T @ T_world_b.rotation)
