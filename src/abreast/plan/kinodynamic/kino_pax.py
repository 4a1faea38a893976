"""The kernel that grows a tree of sampled controls, after Kino-PAX (Perrault, Ho and Lahijanian 2025).

A grid of regions guides the growth. Each group takes a promising region, and each lane tries one control from one of
that region's nodes. Groups share the tree through atomics, and none waits for another.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.kinodynamic.system import System

# The entries of `status`. Each has a cache line to itself.
GOAL_NODE = 0  # a node that is in the goal, or 0 if there is none yet
NODE_COUNT = 16
STATUS_WIDTH = 32

# The columns of `region_counts`: the valid motions from it, all motions tried, its sub-regions with a node, its nodes.
_VALID, _TRIED, _COVERED, REGION_NODE_COUNT = range(4)

# Only a region's first node and its latest ones are extended. So the start is never lost, even if all that has grown
# from it is doomed, like a quadrotor that tumbles.
NODES_PER_REGION = 32
VISIT_TABLE_SIZE = 2**20
_REGIONS = 1500
_BINS = 3  # into which sub-regions divide each coordinate that is not a position
_KEEP_PROBABILITY = 0.03  # of a node in a sub-region that already has one


class ControlTree(NamedTuple):
    """The memory of a search. Node 0 is the start."""

    status: K.Array
    nodes: K.Array  # (capacity, state + control): a state, and the control that led to it
    node_links: K.Array  # (capacity, 2): the parent, and the number of steps from it
    region_scores: K.Array  # (regions,)
    region_counts: K.Array  # (regions, 4)
    region_nodes: K.Array  # (regions, NODES_PER_REGION)
    visits: K.Array  # by the hash of a sub-region: the number of the search that was last there


class GrowthQuery(NamedTuple):
    """The run-time arguments of one launch."""

    goal: Sequence[Scalar]
    inverse_tolerances: Sequence[Scalar]  # for each coordinate of the state
    goal_bias: K.Array  # (regions,): higher toward the goal
    clearance: Scalar  # in metres
    seed: Integer
    search_number: Integer
    first_iteration: Integer
    iterations: Integer


class RegionGrid:
    """Divides the position's limits into regions with about equal sides, and the whole state into sub-regions."""

    def __init__(self, system: System) -> None:
        self._system = system
        self.low, high = system.state_limits[list(system.position)].T
        widths = high - self.low
        candidates = widths.max() / 1.02 ** np.arange(500)
        side = next(side for side in candidates if np.ceil(widths / side).prod() >= _REGIONS)
        self.shape = np.ceil(widths / side).astype(int)
        self.sides = widths / self.shape
        self.size = int(self.shape.prod())
        self.centres = self.low + (np.indices(self.shape).reshape(len(widths), -1).T + 0.5) * self.sides

    def _cell(self, state: list[Scalar], subdivisions: int) -> Integer:
        """Returns the number of a state's cell, with each region divided that many times along each axis."""
        counts = subdivisions * self.shape
        cell: Integer = 0
        for k, low, side, count in zip(self._system.position, self.low, self.sides, counts, strict=True):
            cell = cell * int(count) + _bin((state[k] - low) * (subdivisions / side), int(count))
        return cell

    def region(self, state: list[Scalar]) -> Integer:
        return self._cell(state, 1)

    def sub_region(self, state: list[Scalar]) -> Integer:
        """Returns the hash of a state's sub-region, as an index into the table of visits."""
        system = self._system
        cell = self._cell(state, 2)
        for k, (x, limits) in enumerate(zip(system.wrapped(state), system.state_limits.tolist(), strict=True)):
            low, high = (-math.pi, math.pi) if k in system.angles else limits
            if k not in system.position and 0 < high - low < math.inf:
                cell = cell * 31 + _bin((x - low) * (_BINS / (high - low)), _BINS)
        return (cell * 0x61C88647 >> 12) & (VISIT_TABLE_SIZE - 1)  # Fibonacci hashing


def _bin(x: Scalar, count: int) -> Integer:
    return K.clip(K.astype(x, K.int32), 0, count - 1)


class _Propagation(NamedTuple):
    """The outcome of holding one control."""

    state: list[Scalar]
    steps: Integer
    valid: Condition
    in_goal: Condition


class KinoPax:
    """Traces one group's part in growing the tree."""

    def __init__(
        self, system: System, grid: RegionGrid, tree: ControlTree, field: SignedDistanceField, query: GrowthQuery
    ) -> None:
        self._system = system
        self._grid = grid
        self._tree = tree
        self._field = field
        self._query = query

    def run(self) -> None:
        system = self._system
        tree = self._tree
        query = self._query

        def searching() -> Condition:
            unsolved = tree.status.atomic_load(GOAL_NODE) == 0
            return unsolved & (tree.status.atomic_load(NODE_COUNT) < tree.nodes.shape[0])

        for iteration in K.while_any(searching, limit=query.iterations):
            random = K.Random(query.seed, K.index(), query.first_iteration + iteration)
            draws = random.uniforms(4 + len(system.control_limits))
            region_draw, node_draw, length_draw, keep_draw, *control_draws = draws

            # Each lane extends one of the region's nodes.
            region = self._promising_region(region_draw)
            tried = tree.region_counts.atomic_add((region, _TRIED), K.lanes()) + K.lanes()
            node_count = K.clip(tree.region_counts.atomic_load((region, REGION_NODE_COUNT)), 1, NODES_PER_REGION)
            parent = tree.region_nodes[region, K.astype(node_draw * node_count, K.int32)]
            K.fence()
            control = [
                low + (high - low) * draw
                for (low, high), draw in zip(system.control_limits.tolist(), control_draws, strict=True)
            ]
            start = [tree.nodes[parent, k] for k in range(system.size)]
            motion = self._propagate(start, control, 1 + K.astype(K.sqrt(length_draw) * system.steps, K.int32))

            # The region's score rises with its share of valid motions, and falls with its coverage and the tries spent.
            valid = tree.region_counts.atomic_add((region, _VALID), K.count_lanes(motion.valid))
            valid += K.count_lanes(motion.valid)
            free_share = (valid + 8.0) / (tried + 8.0)
            effort = tried * (1 / 16)
            covered = tree.region_counts.atomic_load((region, _COVERED))
            score = query.goal_bias[region] * free_share / ((1.0 + 0.1 * covered) * (1.0 + effort * effort))
            tree.region_scores[region] = score
            with K.when(motion.valid):
                self._add(motion, control, parent, keep_draw < _KEEP_PROBABILITY)

    def _promising_region(self, draw: Scalar) -> Integer:
        """Each lane finds the best of its share of the regions. Chance picks among those, so that groups spread out."""
        best = K.Var[tuple[Scalar, Integer]]((0.0, 0))
        for first in K.loop(0, self._tree.region_scores.shape[0], K.lanes()):
            score = self._tree.region_scores[first + K.lane()]
            best.value = chosen(score > best.value[0], (score, first + K.lane()), best.value)
        return K.from_lane(best.value[1], K.lane_argmin(-best.value[0] / (1.0 - draw)))

    def _propagate(self, start: list[Scalar], control: list[Scalar], steps: Integer) -> _Propagation:
        """Holds a control for that many steps, or until the state is in the goal, and checks the motion."""
        system = self._system
        query = self._query
        trail = [K.Scratch(system.steps + 1) for _ in range(3)]  # the positions on the way, by axis
        state = K.Var(start)
        steps_taken = K.Var(0)
        valid = K.Var(True)
        in_goal = K.Var(False)
        trail_length = K.Var(1, uniform=True)
        travelled = K.Var(0.0)
        longest_step = K.Var(0.0)

        def stepping() -> Condition:
            return (steps_taken.value < steps) & valid.value & K.logical_not(in_goal.value)

        def record_position(index: Integer) -> None:
            for axis, x in zip(trail, system.point(state.value), strict=True):
                axis[index] = x

        record_position(0)
        for _ in K.while_any(lambda: K.any_lane(stepping()), limit=system.steps):
            with K.when(stepping()):
                new = system.stepped(state.value, control, system.timestep)
                for x, (low, high) in zip(new, system.state_limits.tolist(), strict=True):
                    valid.value &= (x >= max(low, -1e30)) & (x <= min(high, 1e30))
                with K.when(valid.value):
                    length = (system.point(new) - system.point(state.value)).norm()
                    new_total = travelled.value + length
                    new_longest = K.maximum(longest_step.value, length)
                    travelled.value = new_total
                    longest_step.value = new_longest
                    errors = system.wrapped([x - goal for x, goal in zip(new, query.goal, strict=True)])
                    scaled = zip(errors, query.inverse_tolerances, strict=True)
                    # It aims a little inside the goal, so that the replay ends there too.
                    in_goal.value = sum((error * inverse) ** 2 for error, inverse in scaled) < 0.9
                    new_count = steps_taken.value + 1
                    state.value = new
                    steps_taken.value = new_count
            record_position(trail_length.value)
            trail_length.value += 1
        middle = (system.point(start) + system.point(state.value)) * 0.5
        with K.when(K.any_lane(valid.value)):
            for solid in self._field.near(middle, 0.5 * travelled.value + query.clearance):
                previous = K.Var[tuple[Scalar, Vec3]]((math.inf, middle))
                for k in K.loop(trail_length.value):
                    point = Vec3(*(axis[k] for axis in trail))
                    distance, _ = solid.signed_distance(solid.local(point), query.clearance + longest_step.value + 1e-3)
                    free_radius = distance - query.clearance
                    # Two free balls that overlap cover the segment between their centres.
                    valid.value &= (free_radius > 0) & (
                        free_radius + previous.value[0] > (point - previous.value[1]).norm()
                    )
                    previous.value = free_radius, point
        return _Propagation(state.value, steps_taken.value, valid.value, in_goal.value)

    def _add(self, motion: _Propagation, control: list[Scalar], parent: Integer, keep_anyway: Condition) -> None:
        """Adds the end of a valid motion to the tree, if it is the first in its sub-region or is in the goal."""
        tree = self._tree
        query = self._query
        region = self._grid.region(motion.state)
        last_visit = tree.visits.atomic_exchange(self._grid.sub_region(motion.state), query.search_number)
        is_first = last_visit != query.search_number
        with K.when(is_first | keep_anyway | motion.in_goal):
            node = tree.status.atomic_add(NODE_COUNT, K.count_lanes(True)) + K.lanes_before(True)
            with K.when(node < tree.nodes.shape[0]):
                for k, x in enumerate((*motion.state, *control)):
                    tree.nodes[node, k] = x
                tree.node_links[node, 0] = parent
                tree.node_links[node, 1] = motion.steps
                K.fence()
                earlier_nodes = tree.region_counts.atomic_add((region, REGION_NODE_COUNT), 1)
                place = K.where(earlier_nodes == 0, 0, 1 + (earlier_nodes - 1) % (NODES_PER_REGION - 1))
                tree.region_nodes[region, place] = node
                tree.region_counts.atomic_add((region, _COVERED), K.astype(is_first, K.int32))
                with K.when(earlier_nodes == 0):
                    tree.region_scores[region] = query.goal_bias[region]
                with K.when(motion.in_goal):
                    tree.status.atomic_max(GOAL_NODE, node)
