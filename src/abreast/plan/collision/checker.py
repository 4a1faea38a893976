"""One collision check, traced. Each lane holds a state, or a short segment of a motion around a state.

The broad phase goes from spheres around clusters, to spheres around their parts, to spheres inside those parts, which
prove most collisions. Pairs that it cannot decide become candidates, and reach the narrow phase only if no collision
has been found in the meantime.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import abreast.kernel as K
from abreast.geometry.sdf import excess_over_box, is_within
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.crosslane import ballot
from abreast.kernel.lang.flow import each_bit
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.cube_phase import CubePhase
from abreast.plan.collision.cube_tree import is_cube_tree
from abreast.plan.collision.motion_bounds import ChainBounds, MotionSegment, frame_motions
from abreast.plan.collision.narrow_phase import CandidatePair, RelativeSweep, narrow_phase
from abreast.plan.collision.pair_maps import PairMapLookup
from abreast.plan.collision.parts import frame_links
from abreast.plan.collision.results import CheckResult
from abreast.plan.collision.tables import (
    CLUSTER,
    CLUSTER_PAIR,
    HEADER,
    NODE,
    OBSTACLE,
    PART,
    PART_PAIR,
    SPHERE,
    CollisionTables,
    TracedRow,
)

MAX_CLUSTERS = 256
_MAX_CANDIDATES = 128  # pairs that wait for the narrow phase at one time
_WORK_OF_BROAD_PHASE = 8  # in units of the narrow phase's test of two nodes' boxes


def _is_near_box(point: Vec3, distance: Scalar, row: TracedRow) -> Condition:
    """Returns whether a point is within `distance` of the rounded box around a part or a cluster."""
    return is_within(excess_over_box(point - row.box_centre, row.box_half), distance + row.box_ball)


class _InnerSphereTest:
    """Accumulates the tests of a part's inner spheres.

    The first value of `least` is at most zero in the lanes in which a sphere touches. The second is at most zero where
    one may touch within the segment.
    """

    def __init__(self, sweep: Scalar) -> None:
        self._sweep = sweep
        self.least: K.Var[tuple[Scalar, ...]] = K.Var((1.0, 1.0))

    def add(self, square: Scalar, touching: Scalar) -> None:
        """Adds one test, given a squared distance and the distance at which the two shapes touch."""
        excesses = (square - distance * distance for distance in (touching, touching + self._sweep))
        self.least.value = tuple(
            K.where(new < old, new, old) for new, old in zip(excesses, self.least.value, strict=True)
        )


class CollisionCheck:
    """Constructing one traces the check of configuration `q`. The outcome is in `result` and `unresolved`.

    Args:
        work: a counter of the work done, by which a caller can give up.
        whole: also test the parts and pairs that the planned joints do not move.
        self_collision: also test the robot against itself.
        segment: test all the states of this segment of a motion through `q`.
        shift: translates the whole robot.
        wary: count it as a collision if the lanes, in order along a motion, enter a fringe of a pair's map.
    """

    def __init__(
        self,
        joints: JointSet,
        tables: CollisionTables,
        q: Sequence[Scalar],
        result: CheckResult,
        *,
        work: K.Var[Integer] | None = None,
        whole: bool = True,
        self_collision: Condition = True,
        segment: MotionSegment | None = None,
        shift: Vec3 | None = None,
        wary: Condition = False,
    ) -> None:
        self._wary = wary
        self._tables = tables
        self._result = result
        self._segment = segment
        self._header = header = HEADER.at(tables.header, 0)
        self._work = work or K.Var(0, uniform=True)
        self.unresolved = K.Var(False)  # the lanes whose segment is too long to be cleared
        self._work.value += _WORK_OF_BROAD_PHASE
        self._place_frames(joints, q, shift or Vec3())
        # For each cluster and lane: the bounding sphere's centre, its radius with the sweep, and the sweep.
        self._spheres = [K.Scratch(MAX_CLUSTERS) for _ in range(5)]
        self._candidates = [K.Scratch(_MAX_CANDIDATES, K.int32, uniform=True) for _ in range(2)]
        self._candidate_lanes = K.Scratch(_MAX_CANDIDATES, K.uint32, uniform=True)  # a bit for each lane that is near
        self._candidate_count = K.Var(0, uniform=True)
        self._tested_rank = K.Var(-1, uniform=True)  # Candidates up to this rank have had their narrow phase.
        self._last_rank = K.Var(-1, uniform=True)
        overflowed = K.Var(True, uniform=True)
        # For each cluster: the centre and the radius of one sphere around it in the states of all lanes.
        self._spheres_over_lanes = [K.Scratch(MAX_CLUSTERS, uniform=True) for _ in range(4)]
        # In a loop of its own, with no branch, one cluster's long chain of arithmetic overlaps the next one's.
        for cluster in K.loop(header.clusters):
            self._place_cluster(cluster)
        self._blocks = (header.obstacles + (K.lanes() - 1)) // K.lanes()
        for _ in K.while_any(lambda: overflowed.value & result.searching.value):
            self._candidate_count.value = 0
            for block in result.loop(0, self._blocks):
                self._test_block(block * K.lanes(), header.clusters if whole else header.moving_clusters)
            with K.when(self_collision):
                self._test_self_collision(header.cluster_pairs if whole else header.moving_cluster_pairs)
            queue_is_full = self._candidate_count.value == _MAX_CANDIDATES
            last_rank = self._last_rank.value
            overflowed.value = queue_is_full
            self._tested_rank.value = last_rank
            for k in result.loop(0, self._candidate_count.value):
                pair = self._candidate_pair(self._candidates[0][k], self._candidates[1][k], self._candidate_lanes[k])
                has_cubes = is_cube_tree(NODE.at(tables.nodes, pair.roots[1]))
                with K.when(has_cubes):
                    CubePhase(tables, pair, result, self.unresolved, self._work)
                with K.when(K.logical_not(has_cubes)):
                    narrow_phase(tables, pair, result, self.unresolved, self._work)

    def _place_frames(self, joints: JointSet, q: Sequence[Scalar], shift: Vec3) -> None:
        """Computes the pose of each rigid group, and for a segment its motion."""
        tree = joints.tree
        qpos = joints.qpos(q, self._tables.held_values(joints))
        frames = Frames(tree, qpos)
        self._poses = K.Table(
            [
                Transform(frames.origins[link] + frames.poses[link].position + shift, frames.poses[link].rotation)
                for link in frame_links(tree)
            ]
        )
        travel = None
        if self._segment:
            self._motions = frame_motions(joints, qpos, frames, self._segment)
            travel = [speed * self._segment.half for speed, _ in self._segment.bounds(joints)]
        self._maps = PairMapLookup(tree, self._tables, qpos, travel)

    def _place_cluster(self, index: Integer) -> None:
        """Stores a cluster's bounding spheres. Its sweep bounds how far any of its points moves within the segment."""
        cluster = CLUSTER.at(self._tables.clusters, index)
        frame = cluster.frame
        radius = cluster.radius
        sweep = 0.0
        centre = self._poses[frame].apply(cluster.centre)
        if self._segment:
            twist, chain = self._motions[frame]
            speed = twist.at(centre).norm() + twist.angular.norm() * radius
            sweep = speed * self._segment.half + chain.remainder(self._segment.half, cluster.lever)
        for column, value in zip(self._spheres, (*centre, radius + sweep, sweep), strict=True):
            column[index] = value
        middle = Vec3(*(K.from_lane(x, K.lanes() // 2) for x in centre))
        offset = centre - middle
        spread = K.lane_max(offset.norm() + sweep) if self._segment else K.sqrt(K.lane_max(offset.dot(offset)))
        for column, value in zip(self._spheres_over_lanes, (*middle, spread + radius), strict=True):
            column[index] = value

    def _when_any_live(self, lanes: Condition) -> AbstractContextManager[None]:
        return K.when(K.any_lane(lanes & self._result.live.value))

    def _add_candidate(self, rank: Integer, part_or_pair: Integer, obstacle: Integer, lanes: Condition) -> None:
        """Queues a part and an obstacle, or a pair of parts and −1, for the narrow phase in those lanes.

        `rank` grows in the order of the search. If the queue fills, the broad phase is repeated for the later ranks.
        """
        count = self._candidate_count.value
        with K.when((rank > self._tested_rank.value) & (count < _MAX_CANDIDATES)):
            self._candidates[0][count] = part_or_pair
            self._candidates[1][count] = obstacle
            self._candidate_lanes[count] = ballot(lanes)
            self._candidate_count.value = count + 1
            self._last_rank.value = rank

    def _test_block(self, first: Integer, clusters: Integer) -> None:
        """Tests the first so many clusters against one block of obstacles, which starts at row `first`."""
        tables = self._tables
        result = self._result
        block = OBSTACLE.in_blocks(tables.obstacles, first, K.lane())
        margin = self._header.margin + self._header.guard
        # First each lane tests one obstacle against the sphere around a cluster in all of its states.
        position = block.position
        rotation = block.rotation
        half = block.half
        reach = block.ball + (K.lane_max(result.threshold(margin)) if result.measures_distance else margin)
        nearby = K.Scratch(MAX_CLUSTERS, K.uint32, uniform=True)
        exists = first + K.lane() < self._header.obstacles
        for index in K.loop(clusters):
            x, y, z, radius_of_all = (column[index] for column in self._spheres_over_lanes)
            outside = excess_over_box(rotation.apply_transposed(Vec3(x, y, z) - position), half)
            nearby[index] = ballot(is_within(outside, radius_of_all + reach) & exists)
        for cluster in result.loop(0, clusters):
            for lane in each_bit(nearby[cluster], lambda: result.searching.value):
                obstacle = OBSTACLE.in_blocks(tables.obstacles, first + lane)
                x, y, z, radius, sweep = (column[cluster] for column in self._spheres)
                outside = excess_over_box(
                    obstacle.rotation.apply_transposed(Vec3(x, y, z) - obstacle.position), obstacle.half
                )
                with self._when_any_live(is_within(outside, radius + (result.threshold(margin) + obstacle.ball))):
                    self._test_obstacle(cluster, first + lane, margin, sweep if self._segment else 0.0)

    def _test_obstacle(self, index: Integer, obstacle_row: Integer, margin: Scalar, sweep: Scalar) -> None:
        """Tests the parts of cluster `index` against one obstacle."""
        tables = self._tables
        result = self._result
        header = self._header
        cluster = CLUSTER.at(tables.clusters, index)
        obstacle = OBSTACLE.in_blocks(tables.obstacles, obstacle_row)
        position, rotation = self._poses[cluster.frame]
        axes = obstacle.rotation
        T_obstacle_link = Transform(axes.apply_transposed(position - obstacle.position), axes.T @ rotation)
        half = obstacle.half
        ball = obstacle.ball
        for k in result.loop(cluster.part, cluster.parts_end):
            part = PART.at(tables.parts, k)
            outside = excess_over_box(T_obstacle_link.apply(part.centre), half)
            near = is_within(outside, result.threshold(margin) + sweep + (part.radius + ball))
            with K.when(K.any_lane(near & result.live.value) & (tables.allowed[obstacle.allowance, k] == 0)):
                is_candidate = K.Var(True, uniform=True)
                with K.when(obstacle.primitive & self._tries_inner_spheres(part.exact)):
                    inner = _InnerSphereTest(sweep)
                    self._test_spheres(inner, part.inner_sphere, part.inner_spheres_end, T_obstacle_link, obstacle)
                    is_candidate.value = self._report_inner_spheres(inner, part.exact, k, obstacle_row)
                with K.when(is_candidate.value):
                    # The rank follows the loops over blocks, clusters, a block's obstacles and parts. Pairs come last.
                    cluster_rank = obstacle_row // K.lanes() * header.clusters + index
                    obstacle_rank = cluster_rank * K.lanes() + obstacle_row % K.lanes()
                    self._add_candidate(obstacle_rank * header.parts + k, k, obstacle_row, near)

    def _tries_inner_spheres(self, exact: Condition) -> Condition:
        """Returns whether inner spheres repay their cost. A motion that is being certified has mostly been sampled."""
        return False if self._result.measures_distance else exact if self._segment else True

    def _test_spheres(
        self, test: _InnerSphereTest, first: Integer, end: Integer, T_obstacle_link: Transform, obstacle: TracedRow
    ) -> None:
        """Adds a range of the inner spheres to a test against a primitive obstacle."""
        half = obstacle.half
        reach = obstacle.ball + (self._header.margin + self._header.guard)
        for is_cylinder in (False, True):  # Only a cylinder needs a square root.
            with K.when((obstacle.disc > 0) == is_cylinder):
                for k in K.loop(first, end):
                    sphere = SPHERE.at(self._tables.inner_spheres, k)
                    x, y, z = T_obstacle_link.apply(sphere.centre)
                    x, y = (K.sqrt(x * x + y * y), 0.0) if is_cylinder else (x, y)
                    outside = excess_over_box(Vec3(x, y, z), Vec3(half.x, 0.0 if is_cylinder else half.y, half.z))
                    test.add(outside.dot(outside), sphere.radius + reach)

    def _test_surface_points(self, index: Integer, obstacle_row: Integer, T_link_obstacle: Transform) -> None:
        """Reports the lanes in which one of a part's surface points touches an obstacle, if that is a primitive."""
        part = PART.at(self._tables.parts, index)
        obstacle = OBSTACLE.in_blocks(self._tables.obstacles, K.clip(obstacle_row, 0))
        with K.when((obstacle_row >= 0) & obstacle.primitive):
            test = _InnerSphereTest(0.0)
            self._test_spheres(
                test, part.inner_spheres_end, part.surface_points_end, T_link_obstacle.inverse(), obstacle
            )
            self._result.report(test.least.value[0] <= 0, index, obstacle_row)

    def _report_inner_spheres(
        self, inner: _InnerSphereTest, exact: K.Value, part: Integer, other: Integer
    ) -> Condition:
        """Reports the collisions that the inner spheres prove, and returns whether the pair needs the narrow phase."""
        now, in_segment = inner.least.value
        self._result.report(now <= 0, part, other)
        return ~exact | K.any_lane((in_segment <= 0) & self._result.live.value) if self._segment else ~exact

    def _test_self_collision(self, count: Integer) -> None:
        """Tests the first so many pairs of clusters."""
        tables = self._tables
        result = self._result
        guard = self._header.guard
        for index in result.loop(0, count):
            pair = CLUSTER_PAIR.at(tables.cluster_pairs, index)
            sides = pair.first, pair.second
            (*a, a_radius, a_sweep), (*b, b_radius, b_sweep) = ([column[k] for column in self._spheres] for k in sides)
            with self._when_any_live(is_within(Vec3(*a) - Vec3(*b), a_radius + b_radius + result.threshold(guard))):
                first, second = (CLUSTER.at(tables.clusters, k) for k in sides)
                T_world_b = self._poses[second.frame]
                sweep = a_sweep + b_sweep if self._segment else 0.0
                centre = T_world_b.rotation.apply_transposed(Vec3(*a) - T_world_b.position)
                near = _is_near_box(centre, first.radius + sweep + result.threshold(guard), second)
                with self._when_any_live(near):
                    may_touch = near if result.measures_distance else near & self._maps.may_touch(pair)
                    with self._when_any_live(may_touch):
                        if self._wary is not False:
                            self._shun_fringe(pair)
                        T_b_a = _relative(T_world_b, self._poses[first.frame])
                        for k in result.loop(pair.pair, pair.pairs_end):
                            self._test_part_pair(k, T_b_a, sweep, may_touch)

    def _shun_fringe(self, pair: TracedRow) -> None:
        """Reports a motion that enters a fringe. One that begins there has no other way, and is tested as usual."""
        with K.when(self._wary & (pair.map >= 0)):
            in_fringe = self._maps.in_fringe(pair)
            enters = K.Var(in_fringe & ~K.any_lane(in_fringe & (K.lane() == 0)))
            for k in K.loop(pair.pair, pair.pairs_end):  # The map does not know which parts are excused.
                enters.value &= ~PART_PAIR.at(self._tables.part_pairs, k).excused
            parts = PART_PAIR.at(self._tables.part_pairs, pair.pair)
            self._result.report(enters.value, parts.first, -2 - parts.second)

    def _test_part_pair(self, index: Integer, T_b_a: Transform, sweep: Scalar, lanes: Condition) -> None:
        """Tests one pair of parts in those lanes, given the pose of the first one's frame in the second one's."""
        tables = self._tables
        result = self._result
        header = self._header
        pair = PART_PAIR.at(tables.part_pairs, index)
        numbers = (pair.first, pair.second)
        guard = header.guard
        a, b = (PART.at(tables.parts, k) for k in numbers)
        near = lanes & _is_near_box(T_b_a.apply(a.centre), a.radius + sweep + result.threshold(guard), b)
        with K.when(K.any_lane(near & result.live.value) & ~pair.excused):
            is_candidate = K.Var(True, uniform=True)
            with K.when(self._tries_inner_spheres(a.exact & b.exact)):
                inner = _InnerSphereTest(sweep)
                for k in K.loop(a.inner_sphere, a.inner_spheres_end):
                    sphere = SPHERE.at(tables.inner_spheres, k)
                    point = T_b_a.apply(sphere.centre)
                    radius = sphere.radius + guard
                    with self._when_any_live(_is_near_box(point, radius + sweep, b)):
                        for j in K.loop(b.inner_sphere, b.inner_spheres_end):
                            other = SPHERE.at(tables.inner_spheres, j)
                            offset = point - other.centre
                            inner.add(offset.dot(offset), radius + other.radius)
                is_candidate.value = self._report_inner_spheres(inner, a.exact & b.exact, numbers[0], -2 - numbers[1])
            with K.when(is_candidate.value):
                self._add_candidate(self._blocks * K.lanes() * header.clusters * header.parts + index, index, -1, near)

    def _candidate_pair(self, part_or_pair: Integer, obstacle_row: Integer, lane_bits: Integer) -> CandidatePair:
        """Places a part and an obstacle for the narrow phase, or a pair of parts if the obstacle's row is negative."""
        tables = self._tables
        header = self._header
        is_self_pair = obstacle_row < 0
        pair = PART_PAIR.at(tables.part_pairs, K.where(is_self_pair, part_or_pair, 0))
        first = K.where(is_self_pair, pair.first, part_or_pair)
        second = K.where(is_self_pair, pair.second, 0)
        a, b = PART.at(tables.parts, first), PART.at(tables.parts, second)
        cluster = CLUSTER.at(tables.clusters, a.cluster)
        obstacle = OBSTACLE.in_blocks(tables.obstacles, K.clip(obstacle_row, 0))
        frame = cluster.frame
        other_frame = K.where(is_self_pair, CLUSTER.at(tables.clusters, b.cluster).frame, 0)
        T_world_a = self._poses[frame]
        T_world_b = K.Var(Transform(obstacle.position, obstacle.rotation))
        with K.when(is_self_pair):
            T_world_b.value = self._poses[other_frame]
        sweep = None
        if self._segment:
            clusters = CLUSTER_PAIR.at(tables.cluster_pairs, pair.cluster_pair)
            of_a, of_b, of_fork = (
                self._motions[k] for k in (frame, other_frame, K.where(is_self_pair, clusters.fork, 0))
            )
            twist = Spatial(of_a.twist.angular - of_b.twist.angular, of_a.twist.linear - of_b.twist.linear)
            # The joints above the fork move both parts alike, so they do not count.
            chains = zip(of_a.chain, of_b.chain, of_fork.chain, strict=True)
            chain = ChainBounds(*(x + y - 2.0 * shared for x, y, shared in chains))
            at_a = twist.angular, twist.at(T_world_a.position)
            local = Spatial(*map(T_world_a.rotation.apply_transposed, at_a)) * self._segment.half
            lever = K.where(is_self_pair, clusters.lever, cluster.lever)
            sweep = RelativeSweep((local,), chain.remainder(self._segment.half, lever, is_self_pair))
        T_a_b = _relative(T_world_a, T_world_b.value)
        test_surface = functools.partial(self._test_surface_points, first, obstacle_row, T_a_b)
        return CandidatePair(
            roots=(a.root, K.where(is_self_pair, b.root, header.scene_node + obstacle.root)),
            vertex_rows=(a.vertex, K.where(is_self_pair, b.vertex, header.scene_vertex + obstacle.vertex)),
            T_first_second=T_a_b,
            margin=header.guard + K.where(is_self_pair, 0.0, header.margin),
            ids=(first, K.where(is_self_pair, -2 - second, obstacle_row)),
            sweep=sweep,
            lanes=(lane_bits >> K.astype(K.lane(), K.uint32)) & 1 != 0,
            before_descending=None if self._result.measures_distance else test_surface,
        )


def _relative(T_world_a: Transform, T_world_b: Transform) -> Transform:
    """Returns T_a_b."""
    axes = T_world_a.rotation
    return Transform(axes.apply_transposed(T_world_b.position - T_world_a.position), axes.T @ T_world_b.rotation)
