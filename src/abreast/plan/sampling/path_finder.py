"""Answering path queries: running the searches, and turning their outcomes into a `Plan`."""

import functools
import itertools
import time

import numpy as np

from abreast.arrays import finite_array
from abreast.model.model import Model
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld, LinkPair
from abreast.plan.failure_reasons import FailureReasons
from abreast.plan.goals import posed_links
from abreast.plan.ik.goal_states import GoalResolver
from abreast.plan.lift_off import LiftedEnds, LiftOff
from abreast.plan.plan import Plan
from abreast.plan.query import PlanningQuery
from abreast.plan.sampling.buffers import INVALID_ENDS, MAX_ENDS, SOLVED
from abreast.plan.sampling.launch import SearchLauncher

_BATCH_SLOTS = 32
# What each query of a batch may use. Those that need more are then searched one by one.
_BATCH_NODES = 2**12
_BATCH_WORK = 100_000
# The optimiser's seeds need not be certified, so their searches are coarse and short.
_SEED_WORK = 15_000
_SEED_RESOLUTION = 0.3
_SEED_PASSES = 3  # of the simplifier: one of each kind. The optimiser does the rest.
_SEED_STRIDES = 1_000_003, 8191  # between the random seeds of two queries, and of two attempts


class Queries:
    """Finds paths for one robot. The caller loads the scene into `collisions`, and holds the planner's lock.

    Throughout, `ends` is an array whose first row is the start, and whose other rows are the goals.

    Attributes:
        single: the launcher for one search at a time.
    """

    def __init__(self, model: Model, collisions: CollisionWorld, resolution: float | None) -> None:
        self._collisions = collisions
        self._joints = collisions.joints
        self._resolution = resolution
        self.single = SearchLauncher(collisions, resolution, slots=1)
        self.reasons = FailureReasons(collisions, self.single)
        self.goals = GoalResolver(model, collisions, self.single, self.reasons)
        self._continuous = np.flatnonzero(self.single.is_continuous).tolist()

    @functools.cached_property
    def _batch(self) -> SearchLauncher:
        return SearchLauncher(self._collisions, self._resolution, _BATCH_SLOTS, _BATCH_NODES)

    @functools.cached_property
    def seed_searches(self) -> SearchLauncher:
        """The launcher for the coarse searches that seed the trajectory optimiser."""
        return SearchLauncher(self._collisions, _SEED_RESOLUTION, _BATCH_SLOTS, _BATCH_NODES, _SEED_PASSES)

    def excuse_at(self, start: np.ndarray) -> frozenset[LinkPair]:
        """Leaves out of this query the excusable pairs of links that touch at its start, and returns them."""
        collisions = self._collisions
        excused = frozenset[LinkPair]()
        with collisions.relaxed(None):  # A held object's contact with its support must not hide those pairs.
            while collisions.excusable:
                collisions.excuse(excused)
                if not (pair := self._excusable_pair(*self.single.faults_of(start[None])[0].tolist())):
                    break
                excused |= {pair}
        return excused

    def _excusable_pair(self, part: int, other: int) -> LinkPair | None:
        """Returns the links of a colliding pair, if a query that starts with them touching may ignore them."""
        is_self_collision = part >= 0 > other
        pair = frozenset(self._collisions.names(part, other) or ()) if is_self_collision else None
        return pair if pair in self._collisions.excusable else None

    def search_excusing(self, query: PlanningQuery) -> Plan | None:
        """Searches for a path to a joint goal, without the excusable pairs that touch at the start.

        The search itself finds those pairs, since checking first would slow a quick plan. The result is None if the
        ends have any other fault.
        """
        ends = self.goals.ends(query)
        assert not isinstance(ends, str)
        excused = frozenset[LinkPair]()
        while True:
            self._collisions.excuse(excused)
            status, searched = self.run_search(query, ends, time.perf_counter() + query.timeout)
            if status != INVALID_ENDS:
                return self.outcome(self.single, 0, searched, status, query.timeout)
            if not (pair := self._excusable_pair(*self.single.faults(0)[0].tolist())):
                return None
            excused |= {pair}

    def lifted_ends(self, query: PlanningQuery, lift_off: LiftOff, start_may_rest: bool) -> LiftedEnds | str:
        """Returns the ends of a query, or why it has none, allowing for contacts there.

        Links may touch each other at the start, and a held object may rest on a support at either end.
        """
        collisions = self._collisions
        if collisions.excusable:
            self.excuse_at(self.goals.checked_states("start", query.start, single=True))
        if collisions.holds_something and posed_links(query.goal):
            with collisions.relaxed(None):  # This lets IK find configurations in which the object rests.
                ends = self.goals.ends(query)
            if not isinstance(ends, str):
                lifted_ends = lift_off.ends(ends, start_may_rest)
                if self.valid(lifted_ends.lifted[1:]).any():
                    return lifted_ends
        ends = self.goals.ends(query)
        if isinstance(ends, str):
            return ends
        return lift_off.ends(ends, start_may_rest) if collisions.holds_something else LiftedEnds(ends, ends)

    def valid(self, states: np.ndarray) -> np.ndarray:
        """Returns, for each state, whether it is within the robot's limits and touches nothing."""
        return self.single.faults_of(states)[:, 0] == NO_COLLISION

    def search(self, query: PlanningQuery, ends: np.ndarray, deadline: float) -> Plan:
        """Searches for a path between the ends, until `time.perf_counter()` passes the deadline."""
        status, ends = self.run_search(query, ends, deadline)
        return self.outcome(self.single, 0, ends, status, query.timeout)

    def run_search(self, query: PlanningQuery, ends: np.ndarray, deadline: float) -> tuple[int, np.ndarray]:
        """Returns the search's status, and its ends, to which goals the long way round may have been added."""
        searches = self.single
        if self._continuous:
            # The short way round has the first quarter of the time to itself.
            status = searches.solve(ends, query.seed, deadline - 0.75 * query.timeout)
            if status not in (SOLVED, INVALID_ENDS):
                ends = self.with_long_ways_round(ends)
                status = searches.solve(ends, query.seed, deadline)
        else:
            status = searches.solve(ends, query.seed, deadline)
        if status == SOLVED and query.simplify:
            searches.simplify(deadline)
        return status, ends

    def with_long_ways_round(self, ends: np.ndarray) -> np.ndarray:
        for k in self._continuous:
            goals = ends[1:].copy()
            goals[:, k] -= np.copysign(2 * np.pi, goals[:, k] - ends[0, k])
            ends = np.r_[ends, goals]
        return ends[:MAX_ENDS]

    def search_each(self, queries: list[PlanningQuery]) -> list[Plan]:
        """Returns a plan for each of the queries, which differ only in their starts and goals."""
        simplify, timeout, seed = queries[0].simplify, queries[0].timeout, queries[0].seed
        batch = self._batch
        batch.prepare(simplify)
        self.single.prepare(simplify)
        plans = {}
        pending = []
        for k, query in enumerate(queries):
            ends = self.goals.ends(query)
            if isinstance(ends, str):
                plans[k] = self.failed(ends)
            else:
                pending.append((k, ends))
        for first in range(0, len(pending), _BATCH_SLOTS):
            launched = pending[first : first + _BATCH_SLOTS]
            statuses = batch.solve_each([ends for _, ends in launched], itertools.repeat(seed), _BATCH_WORK, simplify)
            for slot, (k, ends) in enumerate(launched):
                if statuses[slot] in (SOLVED, INVALID_ENDS):
                    plans[k] = self.outcome(batch, slot, ends, statuses[slot], timeout)
                else:
                    plans[k] = self.search(queries[k], ends, time.perf_counter() + timeout)
        return [plans[k] for k in range(len(queries))]

    def seed_paths(self, all_ends: list[np.ndarray], seed: int, attempt: int) -> list[np.ndarray | None]:
        """Returns an uncertified path, or None, for each set of ends. A later attempt searches for longer."""
        searches = self.seed_searches
        # The kernels' generator is counter-based, so seeds that differ at all give independent searches.
        first_seed = seed * _SEED_STRIDES[0] + attempt * _SEED_STRIDES[1]
        seeds = (number % 2**31 for number in itertools.count(first_seed + 1))
        work = _SEED_WORK * min(1 + 2 * attempt, 8)
        paths = []
        for first in range(0, len(all_ends), _BATCH_SLOTS):
            launched = all_ends[first : first + _BATCH_SLOTS]
            statuses = searches.solve_each(launched, seeds, work, simplify=True)
            for slot, ends in enumerate(launched):
                paths.append(searches.path(slot, ends) if statuses[slot] == SOLVED else None)
        return paths

    def why_invalid(self, ends: np.ndarray) -> str:
        """Returns why the start, or every goal, is not valid, or else an empty string."""
        status = self.single.solve(ends, 0, 0.0, work=0)
        return self.outcome(self.single, 0, ends, status, 0.0).reason if status == INVALID_ENDS else ""

    def outcome(self, searches: SearchLauncher, slot: int, ends: np.ndarray, status: int, timeout: float) -> Plan:
        """Returns the plan of a search that has ended with that status."""
        if status == SOLVED:
            return Plan(True, searches.path(slot, ends), "", self._joints.names)
        if status != INVALID_ENDS:
            return self.failed(self.reasons.time_ran_out(ends, timeout))
        finite_array("The start or the goal", ends)
        return self.failed(self.reasons.of_ends(ends, searches.faults(slot)))

    def failed(self, reason: str) -> Plan:
        return Plan(False, np.zeros((0, self._joints.size)), reason, self._joints.names)
