"""Growing a tree of sampled controls, traced, after Kino-PAX (Perrault, Ho and Lahijanian 2025).

A grid of regions guides it. Each group takes a promising region, and each lane tries one control from one of its
nodes. Groups share the tree through atomics, and none waits for another.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Scalar
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.kinodynamic.system import System

GOAL, NODES, TALLY_WIDTH = 0, 16, 32  # Each has a cache line.
VALID, TRIED, COVERED, HELD = range(4)
RESERVOIR, VISITS = 32, 2**20
_REGIONS = 1500
_BINS = 3  # of a sub-region, along each coordinate but the position's
_KEPT_ANYWAY = 0.03  # the share of nodes kept in a sub-region that has one


class Tree(NamedTuple):
    tally: Any  # the node that is in the goal, or 0; and the number of nodes
    nodes: Any  # (most, state + control)
    ties: Any  # (most, 2): the parent, and the steps from it
    scores: Any  # by region
    counts: Any  # (regions, 4)
    members: Any  # (regions, RESERVOIR): its latest nodes
    visits: Any  # by hash of a sub-region: the search that was last there


class Query(NamedTuple):
    goal: Any
    tightness: Any  # the inverse of the tolerance, for each coordinate
    lures: Any  # by region: higher toward the goal
    clearance: Any
    seed: Any
    search: Any  # its number
    first_turn: Any
    turns: Any


class Grid:
    """Regions of about equal sides, over the position's limits."""

    def __init__(self, system: System) -> None:
        self._system, (self.low, high) = system, system.state_limits[list(system.position)].T
        widths = high - self.low
        side = next(own for own in widths.max() / 1.02 ** np.arange(500) if np.ceil(widths / own).prod() >= _REGIONS)
        self.shape = np.ceil(widths / side).astype(int)
        self.sides, self.size = widths / self.shape, int(self.shape.prod())
        self.centres = self.low + (np.indices(self.shape).reshape(len(widths), -1).T + 0.5) * self.sides

    def _cell(self, state: list[Scalar], fineness: int) -> Scalar:
        cell = 0
        for k, low, side, count in zip(self._system.position, self.low, self.sides, fineness * self.shape, strict=True):
            cell = cell * int(count) + _bin((state[k] - low) * (fineness / side), int(count))
        return cell

    def region(self, state: list[Scalar]) -> Scalar:
        return self._cell(state, 1)

    def sub_region(self, state: list[Scalar]) -> Scalar:
        system, cell = self._system, self._cell(state, 2)
        for k, (x, limits) in enumerate(zip(system.wrapped(state), system.state_limits.tolist(), strict=True)):
            low, high = (-math.pi, math.pi) if k in system.angles else limits
            if k not in system.position and 0 < high - low < math.inf:
                cell = cell * 31 + _bin((x - low) * (_BINS / (high - low)), _BINS)
        return (cell * 0x61C88647 >> 12) & (VISITS - 1)


def _bin(x: Scalar, count: int) -> Scalar:
    return K.clip(x.astype(K.int32), 0, count - 1)


class Growth:
    def __init__(self, system: System, grid: Grid, tree: Tree, field: SignedDistanceField, query: Query) -> None:
        self._system, self._grid, self._tree, self._field, self._query = system, grid, tree, field, query

    def run(self) -> None:
        tree, query = self._tree, self._query

        def going() -> Scalar:
            return (tree.tally.atomic_load(GOAL) == 0) & (tree.tally.atomic_load(NODES) < tree.nodes.shape[0])

        for turn in K.while_any(going, limit=query.turns):
            random = K.Random(query.seed, K.index(), query.first_turn + turn)
            luck, pick, length, keep, *shares = random.uniforms(4 + len(self._system.control_limits))
            region = self._promising(luck)
            tried = tree.counts.atomic_add((region, TRIED), K.lanes()) + K.lanes()
            held = K.clip(tree.counts.atomic_load((region, HELD)), 1, RESERVOIR)
            parent = tree.members[region, (pick * held).astype(K.int32)]
            K.fence()
            control = [
                low + (high - low) * x
                for (low, high), x in zip(self._system.control_limits.tolist(), shares, strict=True)
            ]
            start = [tree.nodes[parent, k] for k in range(self._system.size)]
            end, steps, valid, arrived = self._propagate(
                start, control, 1 + (K.sqrt(length) * self._system.steps).astype(K.int32)
            )
            passed = tree.counts.atomic_add((region, VALID), K.count_lanes(valid)) + K.count_lanes(valid)
            free, effort = (passed + 8.0) / (tried + 8.0), tried * (1 / 16)
            covered = tree.counts.atomic_load((region, COVERED))
            tree.scores[region] = query.lures[region] * free / ((1.0 + 0.1 * covered) * (1.0 + effort * effort))
            with K.when(valid):
                self._add(end, control, parent, steps, arrived, keep < _KEPT_ANYWAY)

    def _promising(self, luck: Scalar) -> Scalar:
        """Each lane names its best. Chance picks among those, so that groups spread out."""
        best = K.Var((0.0, 0))
        for first in K.loop(0, self._tree.scores.shape[0], K.lanes()):
            score = self._tree.scores[first + K.lane()]
            best.value = chosen(score > best.value[0], (score, first + K.lane()), best.value)
        return K.from_lane(best.value[1], K.lane_argmin(-best.value[0] / (1.0 - luck)))

    def _propagate(
        self, start: list[Scalar], control: list[Scalar], steps: Scalar
    ) -> tuple[Any, Scalar, Scalar, Scalar]:
        """The end, the steps to it, whether the way is valid, and whether it stopped in the goal."""
        system, query = self._system, self._query
        points = [K.Scratch(system.steps + 1) for _ in range(3)]
        state, taken, valid, arrived, count = K.Var(start), K.Var(0), K.Var(True), K.Var(False), K.Var(1, uniform=True)
        way, stride = K.Var(0.0), K.Var(0.0)

        def going() -> Scalar:
            return (taken.value < steps) & valid.value & ~arrived.value

        def note(place: Scalar) -> None:
            for column, x in zip(points, system.point(state.value), strict=True):
                column[place] = x

        note(0)
        for _ in K.while_any(lambda: K.any_lane(going()), limit=system.steps):
            with K.when(going()):
                new = system.stepped(state.value, control, system.timestep)
                for x, (low, high) in zip(new, system.state_limits.tolist(), strict=True):
                    valid.value &= (x >= max(low, -1e30)) & (x <= min(high, 1e30))
                with K.when(valid.value):
                    length = (system.point(new) - system.point(state.value)).norm()
                    way.value, stride.value = way.value + length, K.maximum(stride.value, length)
                    misses = system.wrapped([x - own for x, own in zip(new, query.goal, strict=True)])
                    arrived.value = sum((x * own) ** 2 for x, own in zip(misses, query.tightness, strict=True)) < 0.9
                    state.value, taken.value = new, taken.value + 1
            note(count.value)
            count.value += 1
        middle = (system.point(start) + system.point(state.value)) * 0.5
        with K.when(K.any_lane(valid.value)):
            for solid in self._field.near(middle, 0.5 * way.value + query.clearance):
                last = K.Var((math.inf, middle))
                for k in K.loop(count.value):
                    point = Vec3(*(column[k] for column in points))
                    spare = (
                        solid.signed_distance(solid.local(point), query.clearance + stride.value + 1e-3)[0]
                        - query.clearance
                    )
                    # Two free balls that overlap cover the way between their centres.
                    valid.value &= (spare > 0) & (spare + last.value[0] > (point - last.value[1]).norm())
                    last.value = spare, point
        return state.value, taken.value, valid.value, arrived.value

    def _add(
        self, state: list[Scalar], control: list[Scalar], parent: Scalar, steps: Scalar, arrived: Scalar, keep: Scalar
    ) -> None:
        tree, query, region = self._tree, self._query, self._grid.region(state)
        fresh = tree.visits.atomic_exchange(self._grid.sub_region(state), query.search) != query.search
        with K.when(fresh | keep | arrived):
            node = tree.tally.atomic_add(NODES, K.count_lanes(True)) + K.lanes_before(True)
            with K.when(node < tree.nodes.shape[0]):
                for k, x in enumerate((*state, *control)):
                    tree.nodes[node, k] = x
                tree.ties[node, 0], tree.ties[node, 1] = parent, steps
                K.fence()
                held = tree.counts.atomic_add((region, HELD), 1)
                tree.members[region, held % RESERVOIR] = node
                tree.counts.atomic_add((region, COVERED), fresh.astype(K.int32))
                with K.when(held == 0):
                    tree.scores[region] = query.lures[region]
                with K.when(arrived):
                    tree.tally.atomic_max(GOAL, node)
