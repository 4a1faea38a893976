"""`ab.Roadmap`: a graph of motions in one cell, which answers many queries and outlasts changes to the cell."""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.errors import AbreastError, whole_number
from abreast.model.kinematics.joint_set import Hold
from abreast.model.model import Model
from abreast.plan.collision.edge_checker import CERTIFIED, UNCERTIFIED, UNKNOWN, EdgeChecker
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld, LinkPair
from abreast.plan.failure_reasons import TIME_RAN_OUT
from abreast.plan.goals import GoalLike
from abreast.plan.lift_off import LiftOff
from abreast.plan.plan import Plan
from abreast.plan.query import PlanningQuery
from abreast.plan.roadmap.astar import RouteFinder, astar_kernel
from abreast.plan.roadmap.builder import SEARCH_SLOTS, RoadmapBuilder
from abreast.plan.roadmap.graph import JointSpace, RoadmapGraph
from abreast.plan.roadmap.status_cache import KnownStatuses, StatusCache
from abreast.plan.roadmap.storage import (
    MAX_NODES,
    RobotSignature,
    StoredRoadmap,
    read_roadmap,
    signature_of,
    write_roadmap,
)
from abreast.plan.sampling.buffers import INVALID_ENDS, SOLVED
from abreast.plan.sampling.launch import SearchLauncher
from abreast.plan.sampling.path_finder import Queries
from abreast.plan.scene import Scene, checked_scene

_SEARCH_NODES = 2**16
_SIMPLIFYING_WORK = 2_500_000
_MAX_NEIGHBOURS = 64
_BLOCKED_LINKS = 2  # Once this many links of an end are found blocked, all of its links are checked together.


@dataclass
class RoadmapPlanner:
    """What the roadmaps of one `Planner` share with it and with each other."""

    model: Model
    collisions: CollisionWorld
    paths: Queries
    resolution: float | None
    ignored: frozenset[LinkPair]  # the pairs of links that are never tested
    lock: AbstractContextManager[bool]
    query: Callable[[ArrayLike, GoalLike, Scene | None, Hold, bool, float, int], PlanningQuery]
    lift_off: Callable[[PlanningQuery], LiftOff]

    @functools.cached_property
    def checker(self) -> EdgeChecker:
        return EdgeChecker(self.collisions, self.resolution)

    @functools.cached_property
    def astar(self) -> K.Kernel:
        return astar_kernel(self.collisions.joints.size)

    @functools.cached_property
    def searches(self) -> SearchLauncher:
        """Searches that have one group each, and so give the same path with any number of threads."""
        return SearchLauncher(self.collisions, self.resolution, SEARCH_SLOTS, _SEARCH_NODES)

    @functools.cached_property
    def signature(self) -> RobotSignature:
        return signature_of(self.model, self.collisions.joints)

    def load(self, query: PlanningQuery) -> None:
        """Loads a query's scene, and compiles all that the query may need."""
        if query.constraints:
            raise AbreastError("A roadmap cannot honour a goal's constraints on the path. Call Planner.plan().")
        self.collisions.load(query.scene, query.hold)
        self.paths.single.prepare(simplify=True)
        self.checker.prepare()

    def build(
        self, scene: Scene | None, hold: Hold, visits: Iterable[GoalLike], nodes: int, neighbours: int, seed: int
    ) -> "Roadmap":
        nodes = whole_number("nodes", nodes, 1, MAX_NODES)
        neighbours = whole_number("neighbours", neighbours, 1, _MAX_NEIGHBOURS)
        is_list = isinstance(visits, Iterable) and not isinstance(visits, (Mapping, str))
        if not is_list or any(map(np.isscalar, visits := list(visits))):
            raise AbreastError('visits takes a list of goals, as in [home, {"tool0": pose}].')
        ranges = np.array([placed.joint.limits for placed in self.collisions.joints.joints])
        reference = np.clip(0.0, *ranges.T)
        with self.lock:
            self.load(self.query(reference, reference, scene, hold, True, 1.0, seed))
            states = np.zeros((0, len(reference)))
            for k, visit in enumerate(visits):
                # Inverse kinematics prefers the postures near the first visit, which is best the robot's home.
                query = self.query(states[0] if k else reference, visit, scene, hold, True, 1.0, seed)
                states = np.r_[states, self._visited_states(query, k)]
            excused = self.paths.excuse_at(states[0]) if len(states) else frozenset[LinkPair]()
            self.collisions.excuse(excused)
            self.searches.prepare(simplify=True)
            graph = RoadmapBuilder(self.collisions, self.searches, seed).build(nodes, neighbours, states)
            roadmap = Roadmap(self, graph, scene, hold, excused)
            roadmap.repair()
        return roadmap

    def _visited_states(self, query: PlanningQuery, number: int) -> np.ndarray:
        """Returns the valid configurations that reach a goal."""
        self.load(query)
        self.collisions.excuse(frozenset(self.collisions.excusable))
        ends = self.paths.goals.ends(query)
        if not isinstance(ends, str):
            states = self.lift_off(query).ends(ends[1:]).lifted
            if (valid := self.paths.valid(states)).any():
                return states[valid]
            ends = self.paths.reasons.fault(states[0], *self.paths.single.faults_of(states[:1])[0])
        raise AbreastError(f"The robot cannot be at visits[{number}] in this scene. {ends}")

    def read(self, file: str | os.PathLike[str], scene: Scene | None, hold: Hold) -> "Roadmap":
        nodes, edges, condition, known = read_roadmap(_checked_path(file), self.signature)
        space = JointSpace(self.paths.single.is_continuous)
        if abs(nodes[:, space.is_continuous]).max(initial=0.0) > np.pi + 1e-4:  # A*'s estimate needs wrapped angles.
            nodes = space.wrapped(nodes)
        # The planner that saved it may have ignored other pairs of links than this one.
        excused = condition.untested.intersection(self.collisions.excusable)
        roadmap = Roadmap(self, RoadmapGraph(nodes, edges, space), scene, hold, excused)
        roadmap._cache.restore(condition, known)
        return roadmap


class Roadmap:
    """A graph of straight motions in joint space. `Planner.build_roadmap` and `Planner.load_roadmap` return one.

    Attributes:
        scene, hold: those of a query that gives none. The roadmap notices when the scene changes.
    """

    def __init__(
        self,
        planner: RoadmapPlanner,
        graph: RoadmapGraph,
        scene: Scene | None,
        hold: Hold,
        excused: frozenset[LinkPair],
    ) -> None:
        self.scene = Scene() if scene is None else checked_scene(scene)
        self.hold = hold
        self._planner = planner
        self._graph = graph
        self._excused = excused  # the pairs of links that touched at the latest start
        self._statuses = np.zeros(len(graph.pairs), np.int32)
        self._cache = StatusCache(self._statuses[: graph.fixed_items])
        self._routes = RouteFinder(planner.astar, graph, self._statuses)

    def __repr__(self) -> str:
        return f"Roadmap({len(self.nodes):,} nodes, {len(self.edges):,} edges)"

    @property
    def nodes(self) -> np.ndarray:
        """The configurations (n, joints), including those that are blocked now."""
        return self._graph.nodes.copy()

    @property
    def edges(self) -> np.ndarray:
        """The pairs of nodes (m, 2) that a straight motion joins, including those that are blocked now."""
        return self._graph.edges.copy()

    def plan(
        self,
        start: ArrayLike,
        goal: GoalLike,
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
        *,
        fallback: bool = True,
    ) -> Plan:
        """Returns a certified path, which depends on the arguments but not on earlier queries. See `Planner.plan`.

        Args:
            scene, hold: by default, the roadmap's.
            fallback: if the roadmap has no route, search as `Planner.plan` does.
        """
        planner = self._planner
        paths = planner.paths
        query = self._query(start, goal, scene, hold, simplify, timeout, seed)
        with planner.lock:
            planner.load(query)
            ends = paths.lifted_ends(query, planner.lift_off(query), start_may_rest=True)
            if isinstance(ends, str):
                plan = paths.failed(ends)
            else:
                if planner.collisions.excusable:
                    self._excused = paths.excuse_at(ends.requested[0])
                plan = self._plan_between(query, ends.lifted, fallback)
                if planner.collisions.holds_something:
                    plan = ends.completed(plan)
        return plan._replace(goal_index=query.goal_index(plan.path[-1]) if plan.solved else None)

    def repair(self, scene: Scene | None = None, hold: Hold = None) -> int:
        """Checks now, in parallel, all that changes have put in doubt, and returns how many edges are free.

        Queries are right without this. They then check what they need, and the first few take longer.
        """
        graph, statuses = self._graph, self._cache.statuses
        query = self._query(graph.nodes[0], graph.nodes[0], scene, hold)
        with self._planner.lock:
            self._planner.load(query)
            self._planner.collisions.excuse(self._excused)
            self._update(query)
            self._check(np.flatnonzero(statuses[: graph.start] == UNKNOWN), certify=False)
            joins_free_nodes = statuses[graph.edges].max(1) < UNCERTIFIED
            edges = statuses[graph.start :]
            self._check(graph.start + np.flatnonzero(joins_free_nodes & (edges < CERTIFIED)), certify=True)
            return int((joins_free_nodes & (edges == CERTIFIED)).sum())

    def save(self, file: str | os.PathLike[str]) -> None:
        """Writes the graph, and what is known to block it, as a NumPy archive. The scene is not saved."""
        cache = self._cache
        assert cache.condition is not None
        with self._planner.lock:
            known = KnownStatuses(cache.obstacles, cache.statuses)
            stored = StoredRoadmap(self._graph.nodes, self._graph.edges, cache.condition, known)
            write_roadmap(_checked_path(file), self._planner.signature, stored)

    def _query(
        self,
        start: ArrayLike,
        goal: GoalLike,
        scene: Scene | None,
        hold: Hold,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
    ) -> PlanningQuery:
        scene = self.scene if scene is None else scene
        hold = self.hold if hold is None else hold
        return self._planner.query(start, goal, scene, hold, simplify, timeout, seed)

    def _update(self, query: PlanningQuery) -> None:
        planner = self._planner
        held = planner.collisions.joints.held_values(query.hold)
        untested = planner.ignored | self._excused if self._excused else planner.ignored
        self._cache.update(checked_scene(query.scene), held, untested)

    def _check(self, items: np.ndarray, certify: bool) -> bool:
        """Checks items, records the results, and returns whether all of them passed."""
        if not len(items):
            return True
        statuses = self._statuses[items] = self._planner.checker.statuses(self._graph.motions(items), certify)
        return bool(statuses.max() < UNCERTIFIED)

    def _plan_between(self, query: PlanningQuery, ends: np.ndarray, fallback: bool) -> Plan:
        planner = self._planner
        paths = planner.paths
        # A search without a budget checks the ends, and tries the straight way.
        status = paths.single.solve(ends, 0, 0.0, work=0)
        if status in (SOLVED, INVALID_ENDS):
            return paths.outcome(paths.single, 0, ends, status, query.timeout)
        ends = ends[paths.single.faults(0)[: len(ends), 0] == NO_COLLISION]
        self._update(query)
        deadline = time.perf_counter() + query.timeout
        path = self._shortest_path(ends, deadline)
        if path is None:
            # Without this, a timeout in the roadmap could let the search return another path than usual.
            if time.perf_counter() > deadline:
                return paths.failed(f"{TIME_RAN_OUT} after {query.timeout:g} s. Allow more time, or call repair().")
            if not fallback:
                return paths.failed(
                    "The roadmap has no route. Build it with this start and goal among its visits, or with more "
                    "nodes, or leave out fallback=False."
                )
            began = time.perf_counter()
            planner.searches.prepare(simplify=False)
            planner.searches.solve_each([], [], 0, simplify=False)  # This ends the searches in the other slots.
            status = planner.searches.solve(ends, query.seed, deadline + time.perf_counter() - began)
            plan = paths.outcome(planner.searches, 0, ends, status, query.timeout)
            if not plan.solved:
                return plan
            path = plan.path
        if query.simplify:
            path = paths.single.simplified(path, _SIMPLIFYING_WORK)
        return Plan(True, path, "", planner.collisions.joints.names)

    def _shortest_path(self, ends: np.ndarray, deadline: float) -> np.ndarray | None:
        """Searches lazily: it checks only the shortest route, and searches again if that is blocked (LazySP)."""
        graph, statuses = self._graph, self._statuses
        links = graph.link(ends)
        statuses[links] = UNKNOWN
        per_end = graph.links_per_end + 1
        blocked_links = Counter[int]()
        while route := self._routes.shortest(links):
            vertices, edges = route
            items = np.concatenate([vertices[1:-1], edges])
            if self._check(items[statuses[items] == UNKNOWN], certify=False) and self._check(
                edges[statuses[edges] != CERTIFIED], certify=True
            ):
                return graph.path(vertices, ends)
            if time.perf_counter() > deadline:
                break
            for link in {int(edges[0]), int(edges[-1])}:
                end = (link - links.start) // per_end
                blocked_links[end] += int(statuses[link] >= UNCERTIFIED)
                if blocked_links[end] == _BLOCKED_LINKS:
                    own = links.start + end * per_end + np.arange(per_end)
                    self._check(own[statuses[own] == UNKNOWN], certify=False)
        return None


def _checked_path(file: str | os.PathLike[str]) -> Path:
    if not isinstance(file, (str, os.PathLike)):
        raise AbreastError(f"A roadmap's file is given by its name, not by {file!r:.80}.")
    return Path(file).expanduser()
