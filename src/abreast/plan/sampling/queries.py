"""From a start and a goal to a search, and from how that ended to a `Plan`."""

import functools
import itertools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.model.model import Model
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld, LinkPair
from abreast.plan.failure_reasons import FailureReasons
from abreast.plan.ik.solver import IK, target_row
from abreast.plan.lift_off import Ends, Lifter
from abreast.plan.plan import Plan
from abreast.plan.sampling.buffers import BAD_ENDS, MAX_ENDS, SOLVED
from abreast.plan.sampling.launch import Searches
from abreast.plan.scene import Scene

_IK_GOALS = 12
_SEED_WORK, _SEED_RESOLUTION = 15_000, 0.3
_BATCH_SLOTS, _BATCH_NODES, _BATCH_WORK = 32, 2**12, 100_000  # for each query; the hard ones then go one by one


class Queries:
    """The caller loads the scene into `collisions`, and holds the lock."""

    def __init__(
        self, model: Model, joints: JointSet, collisions: CollisionWorld, device: K.Device, resolution: float | None
    ) -> None:
        self._model, self._joints, self._collisions = model, joints, collisions
        self._device, self._resolution, self._shape = device, resolution, (joints.size,)
        self.limits = np.array([placed.joint.limits for placed in joints.joints])
        self._endless = [
            k for k, own in enumerate(joints.joints) if own.joint.kind == "hinge" and own.joint.limits[0] == -np.inf
        ]
        self.single = Searches(collisions, resolution, slots=1)
        self.reasons = FailureReasons(collisions, self.single)
        self._solvers: dict[tuple[str, ...], IK] = {}

    @functools.cached_property
    def _batch(self) -> Searches:
        return Searches(self._collisions, self._resolution, _BATCH_SLOTS, _BATCH_NODES)

    @functools.cached_property
    def sketches(self) -> Searches:
        """For the optimiser's seeds, which need not be certified."""
        return Searches(self._collisions, _SEED_RESOLUTION, _BATCH_SLOTS, _BATCH_NODES)

    def excuse_at(self, start: np.ndarray) -> frozenset[LinkPair]:
        """Leave out of this query those excusable pairs that touch at its start, and return them."""
        collisions, excused = self._collisions, frozenset[LinkPair]()
        with collisions.relaxed(None):  # A held object's support must not hide them.
            while collisions.excusable:
                collisions.excuse(excused)
                part, other = self.single.faults_of(start[None])[0].tolist()
                pair = frozenset(collisions.names(part, other) or ()) if part >= 0 > other else frozenset()
                if pair not in collisions.excusable:
                    break
                excused |= {pair}
        return excused

    def lifted_ends(
        self, start: np.ndarray, goal: Any, scene: Scene | None, hold: Hold, seed: int, lifter: Lifter, at_rest: bool
    ) -> Ends | str:
        """`ends`, for a query in which links may touch at the start, and a held object may rest at either end."""
        collisions = self._collisions
        if collisions.excusable:
            self.excuse_at(start)
        if collisions.holds_something and isinstance(goal, Mapping):
            with collisions.relaxed(None):
                rows = self.ends(start, goal, scene, hold, seed)
            if not isinstance(rows, str) and self.valid((ends := lifter.ends(rows, at_rest)).lifted[1:]).any():
                return ends
        if isinstance(rows := self.ends(start, goal, scene, hold, seed), str):
            return rows
        return lifter.ends(rows, at_rest) if collisions.holds_something else Ends(rows, rows)

    def valid(self, states: np.ndarray) -> np.ndarray:
        return self.single.faults_of(states)[:, 0] == NO_COLLISION

    def search(self, ends: np.ndarray, simplify: bool, deadline: float, timeout: float, seed: int) -> Plan:
        status, ends = self.solve(ends, simplify, deadline, timeout, seed)
        return self.outcome(self.single, 0, ends, status, timeout)

    def solve(
        self, ends: np.ndarray, simplify: bool, deadline: float, timeout: float, seed: int
    ) -> tuple[int, np.ndarray]:
        """The search's status, and its ends, to which the long ways round may have been added."""
        searches = self.single
        if self._endless:
            # The short way round has the first quarter of the time to itself.
            status = searches.solve(ends, seed, deadline - 0.75 * timeout)
            if status not in (SOLVED, BAD_ENDS):
                ends = self._with_long_ways(ends)
                status = searches.solve(ends, seed, deadline)
        else:
            status = searches.solve(ends, seed, deadline)
        if status == SOLVED and simplify:
            searches.simplify(deadline)
        return status, ends

    def search_each(
        self,
        starts: np.ndarray,
        goals: list[Any],
        scene: Scene | None,
        hold: Hold,
        simplify: bool,
        timeout: float,
        seed: int,
    ) -> list[Plan]:
        batch = self._batch
        batch.prepare(simplify)
        self.single.prepare(simplify)
        queries = [self.ends(start, goal, scene, hold, seed) for start, goal in zip(starts, goals, strict=True)]
        plans = {k: self.failed(reason) for k, reason in enumerate(queries) if isinstance(reason, str)}
        left = [(k, ends) for k, ends in enumerate(queries) if not isinstance(ends, str)]
        for first in range(0, len(left), _BATCH_SLOTS):
            some = left[first : first + _BATCH_SLOTS]
            statuses = batch.solve_each([ends for _, ends in some], itertools.repeat(seed), _BATCH_WORK, simplify)
            for slot, ((k, ends), status) in enumerate(zip(some, statuses, strict=False)):
                if status in (SOLVED, BAD_ENDS):
                    plans[k] = self.outcome(batch, slot, ends, status, timeout)
                else:
                    plans[k] = self.search(ends, simplify, time.perf_counter() + timeout, timeout, seed)
        return [plans[k] for k in range(len(queries))]

    def fault(self, ends: np.ndarray) -> str:
        status = self.single.solve(ends, 0, 0.0, work=0)
        return self.outcome(self.single, 0, ends, status, 0.0).reason if status == BAD_ENDS else ""

    def quick_paths(self, seed: int, queries: list[np.ndarray], round_: int) -> list[np.ndarray | None]:
        paths, seeds = [], iter(np.random.default_rng([seed, round_]).integers(2**31, size=len(queries)).tolist())
        for first in range(0, len(queries), _BATCH_SLOTS):
            some = queries[first : first + _BATCH_SLOTS]
            statuses = self.sketches.solve_each(some, seeds, _SEED_WORK * min(1 + 2 * round_, 8), True)
            paths += [self.sketches.path(k, own) if statuses[k] == SOLVED else None for k, own in enumerate(some)]
        return paths

    def solver(self, tools: tuple[str, ...]) -> IK:
        if tools not in self._solvers:
            self._solvers[tools] = IK(
                self._model, list(tools), self._joints.names, self._device, _collisions=self._collisions
            )
        return self._solvers[tools]

    def ends(self, start: Any, goal: Any, scene: Scene | None, hold: Hold, seed: int) -> np.ndarray | str:
        """The start and the goals as rows, or why a pose cannot be reached."""
        try:
            single = goal[0] if type(goal) is list and len(goal) == 1 and type(goal[0]) is list else goal
            ends = np.array((start, single), float)
        except (TypeError, ValueError):
            ends = np.zeros(0)
        if ends.shape[1:] != self._shape:
            if goal is None or isinstance(goal, Pose):
                raise AbreastError('A goal is a configuration, several of them, or a pose for a link: {"tool0": pose}.')
            start = self.states("start", start, single=True)
            goals = (
                self._reaching(start, goal, scene, hold, seed)
                if isinstance(goal, Mapping)
                else self.states("goal", goal)
            )
            if isinstance(goals, str):
                return goals
            if not 0 < len(ends := np.vstack([start, goals])) - 1 < MAX_ENDS:
                raise AbreastError(f"A query takes from 1 to {MAX_ENDS - 1} goals, not {len(goals)}.")
        for k in self._endless:
            ends[1:, k] -= 2 * np.pi * np.round((ends[1:, k] - ends[0, k]) / (2 * np.pi))
        return ends

    def _with_long_ways(self, ends: np.ndarray) -> np.ndarray:
        for k in self._endless:
            others = ends[1:].copy()
            others[:, k] -= np.copysign(2 * np.pi, others[:, k] - ends[0, k])
            ends = np.r_[ends, others]
        return ends[:MAX_ENDS]

    def _reaching(self, start: np.ndarray, poses: Any, scene: Scene | None, hold: Hold, seed: int) -> np.ndarray | str:
        solver, scene = self.solver(tuple(poses)), scene if scene is not None else Scene()
        if any(target_row(pose).ndim != 1 for pose in poses.values()):
            raise AbreastError("A goal has one pose for each tool. For several queries, call plan_batch().")
        # The same target many times over, each from another posture, gives goals on several branches.
        many = np.zeros((_IK_GOALS, 1))
        targets = {
            tool: Pose(own.position + many, own.wxyz) if isinstance(own, Pose) else own + many
            for tool, own in poses.items()
        }
        near = start + np.linspace(0, 1, _IK_GOALS)[:, None] * np.random.default_rng(seed).normal(
            size=(_IK_GOALS, len(start))
        )
        found = solver.solve(targets, scene, seed, hold=hold, near=near, thorough=False)
        if found.solved.any():
            goals = found.q[found.solved]
            return goals[np.argsort(np.linalg.norm(goals - start, axis=1), kind="stable")]
        free = solver.solve(targets, None, seed, hold=hold)
        if free.solved.any():
            goals = free.q[free.solved]
            if (valid := (faults := self.single.faults_of(goals))[:, 0] == NO_COLLISION).any():
                return goals[valid]
            return f"The goal pose was reached only in collision: {self.reasons.fault(goals[0], *faults[0])}"
        metres, radians = free.error[free.error.sum(1).argmin()]
        miss = f"{1000 * metres:.1f} mm and {radians:.3f} rad"
        return f"The goal pose is out of reach: the nearest that was found is {miss} from it."

    def outcome(self, searches: Searches, slot: int, ends: np.ndarray, status: int, timeout: float) -> Plan:
        if status == SOLVED:
            return Plan(True, searches.path(slot, ends), "", self._joints.names)
        if status != BAD_ENDS:
            return self.failed(self.reasons.time_ran_out(ends, timeout))
        finite_array("The start or the goal", ends)
        return self.failed(self.reasons.of_ends(ends, searches.faults(slot)))

    def failed(self, reason: str) -> Plan:
        return Plan(False, np.zeros((0, *self._shape)), reason, self._joints.names)

    def states(self, name: str, q: Any, single: bool = False) -> np.ndarray:
        q = finite_array(name, q)
        if q.shape[-1:] != self._shape or q.ndim > (1 if single else 2):
            raise AbreastError(
                f"{name} needs {'' if single else 'rows of '}{self._joints.describe()}, but has shape {q.shape}."
            )
        return q
