"""`ab.KinodynamicPlanner`: controls that take a system to a goal."""

import itertools
import math
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array, finite_vector, positive_number
from abreast.errors import AbreastError, whole_number
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.kinodynamic.kino_pax import (
    GOAL_NODE,
    NODE_COUNT,
    NODES_PER_REGION,
    REGION_NODE_COUNT,
    STATUS_WIDTH,
    VISIT_TABLE_SIZE,
    ControlTree,
    GrowthQuery,
    KinoPax,
    RegionGrid,
)
from abreast.plan.kinodynamic.system import System
from abreast.plan.scene import Scene

_SUBSTEPS = 5  # of the replay, in each of the search's steps
_LIMIT_ROUNDING = 1e-5  # The search keeps to the limits only as well as float32 can.
_CLEARANCE_FACTOR = 1.02  # The search keeps this much further from obstacles than the replay must.
_GOAL_BIAS = 6.0  # the logarithm of how much more a region at the goal is tried than one across the whole room
_WARPS = 256  # that share one search on a GPU
_ITERATIONS_PER_LAUNCH = 2000


class ControlPlan(NamedTuple):
    """The result of `KinodynamicPlanner.plan`. Its arrays are empty if it is not solved."""

    solved: bool
    controls: np.ndarray  # (n, controls), each held for its duration
    durations: np.ndarray  # (n,), in seconds
    t: np.ndarray  # (points,)
    states: np.ndarray  # (points, state): where the controls lead
    reason: str  # why it is not solved

    def __bool__(self) -> bool:
        return self.solved


class _GoalEllipsoid(NamedTuple):
    """A goal in the space of states. A coordinate that does not matter has an inverse tolerance of zero."""

    centre: np.ndarray
    inverse_tolerances: np.ndarray

    def distance(self, system: System, state: np.ndarray) -> float:
        """Returns a state's distance from the centre, scaled so that it is 1 on the ellipsoid."""
        return math.hypot(*(np.array(system.wrapped((state - self.centre).tolist())) * self.inverse_tolerances))


class KinodynamicPlanner:
    """Plans controls for one `System`, in any scene.

    Args:
        threads: on a CPU, how many grow the tree. With more than one, a plan varies from run to run.
        nodes: the most that the tree holds. When it is full, the search starts again.
    """

    def __init__(
        self, system: System, device: str | K.Device = "cpu", threads: int | None = None, nodes: int = 2**20
    ) -> None:
        if not isinstance(system, System):
            raise AbreastError(f"KinodynamicPlanner takes an ab.System, not {type(system).__name__}.")
        self.system = system
        self.device = device = K.get_device(device, threads)
        self._grid = grid = RegionGrid(system)
        nodes = whole_number("nodes", nodes, 64, 2**26)
        regions = -(-grid.size // 32) * 32  # The kernel reads whole groups of scores.
        # On the host its fields are the device's arrays, whose type depends on the device.
        self._tree: Any = ControlTree(
            status=device.zeros((STATUS_WIDTH,), K.int32),
            nodes=device.zeros((nodes, system.size + len(system.control_limits)), K.float32),
            node_links=device.zeros((nodes, 2), K.int32),
            region_scores=device.zeros((regions,), K.float32),
            region_counts=device.zeros((regions, 4), K.int32),
            region_nodes=device.zeros((regions, NODES_PER_REGION), K.int32),
            visits=device.zeros((VISIT_TABLE_SIZE,), K.int32),
        )
        self._groups = _WARPS if device.asynchronous else getattr(device, "threads", 1)
        self._grow_kernel = K.Kernel(lambda *arguments: KinoPax(system, grid, *arguments).run(), groups=True)
        self._replay_kernel = K.Kernel(self._trace_replay, "float64")
        self._distance_kernel = K.Kernel(self._trace_distances)
        self._grow: K.Launch | None = None
        self._search_numbers = itertools.count(1)
        self._lock = threading.Lock()

    def plan(
        self,
        start: ArrayLike,
        goal: ArrayLike,
        scene: Scene | None = None,
        tolerance: ArrayLike = 0.5,
        timeout: float = 5.0,
        seed: int = 0,
    ) -> ControlPlan:
        """Returns controls that take the system from a state to the goal, without touching the scene.

        Args:
            goal: a position, or a whole state.
            tolerance: the goal's radius; or one for each coordinate, which may be infinite, to make an ellipsoid.
            timeout: in seconds. Compiling, on the first call, does not count.
        """
        timeout = positive_number("timeout", timeout)
        seed = whole_number("seed", seed, 0)
        state = np.array(finite_vector("start", start, self.system.size))
        ellipsoid = self._goal_ellipsoid(goal, tolerance)
        field = SignedDistanceField.of_scene(scene, self.device)
        clearance = float(self.system.radius + field.margin)
        if reason := self._why_invalid(state, ellipsoid, field, clearance * _CLEARANCE_FACTOR):
            return self._failed(reason)
        if ellipsoid.distance(self.system, state) <= 1:
            return self._failed("")._replace(solved=True, t=np.zeros(1), states=state[None])
        query = GrowthQuery(
            goal=ellipsoid.centre.tolist(),
            inverse_tolerances=ellipsoid.inverse_tolerances.tolist(),
            goal_bias=self._goal_bias(ellipsoid),
            clearance=clearance * _CLEARANCE_FACTOR,
            seed=seed,
            search_number=0,
            first_iteration=0,
            iterations=_ITERATIONS_PER_LAUNCH,
        )
        reason = f"Time ran out after {timeout:g} s. There may be no way: allow more time, or widen the tolerance."
        with self._lock:
            if self._grow is None:
                self._grow = self._grow_kernel.bind(self._groups, self._tree, field, query, device=self.device)
            deadline = time.perf_counter() + timeout
            first_iterations = itertools.count(0, _ITERATIONS_PER_LAUNCH)
            while time.perf_counter() < deadline:
                self._reset_tree(state)
                query = query._replace(search_number=next(self._search_numbers))
                goal_node = node_count = 0
                while not goal_node and node_count < self._tree.nodes.shape[0] and time.perf_counter() < deadline:
                    self._grow(field, *query._replace(first_iteration=next(first_iterations)))
                    goal_node, node_count = self.device.to_numpy(self._tree.status)[[GOAL_NODE, NODE_COUNT]]
                if not goal_node:
                    continue
                plan = self._replayed(state, int(goal_node))
                arrives = ellipsoid.distance(self.system, plan.states[-1]) <= 1
                if arrives and self._is_within_limits(plan.states) and self._is_free(plan.states, field, clearance):
                    return plan
                reason = "Plans were found, but strayed when replayed with finer steps. Shorten the system's timestep."
        return self._failed(reason)

    def _failed(self, reason: str) -> ControlPlan:
        controls = np.zeros((0, len(self.system.control_limits)))
        return ControlPlan(False, controls, np.zeros(0), np.zeros(0), np.zeros((0, self.system.size)), reason)

    def _goal_ellipsoid(self, goal: ArrayLike, tolerance: ArrayLike) -> _GoalEllipsoid:
        system = self.system
        given = finite_array("goal", goal)
        if given.shape not in ((system.size,), (len(system.position),)):
            raise AbreastError(
                f"goal is a position of {len(system.position)} numbers or a state of {system.size}, not {goal!r}."
            )
        try:
            radii = np.broadcast_to(np.asarray(tolerance, float), given.shape)
        except (TypeError, ValueError):
            radii = np.zeros(1)
        if not (radii > 0).all():
            raise AbreastError(f"tolerance is a number above zero, or one for each of the goal's, not {tolerance!r}.")
        coordinates = slice(None) if len(given) == system.size else list(system.position)
        ellipsoid = _GoalEllipsoid(np.zeros(system.size), np.zeros(system.size))
        ellipsoid.centre[coordinates] = given
        ellipsoid.inverse_tolerances[coordinates] = 1 / radii
        return ellipsoid

    def _goal_bias(self, goal: _GoalEllipsoid) -> K.Array:
        """Returns a factor on each region's score, which falls exponentially with its distance from the goal."""
        grid = self._grid
        position = list(self.system.position)
        offsets = (grid.centres - goal.centre[position]) * (goal.inverse_tolerances[position] > 0)
        distances = np.linalg.norm(offsets, axis=1)
        bias = np.exp(-_GOAL_BIAS * (distances - distances.min()) / np.linalg.norm(grid.sides * grid.shape))
        return self.device.asarray(np.resize(bias, self._tree.region_scores.shape).astype(np.float32))

    def _why_invalid(
        self, start: np.ndarray, goal: _GoalEllipsoid, field: SignedDistanceField, clearance: float
    ) -> str:
        """Returns why no search can begin, or else an empty string."""
        low, high = self.system.state_limits.T
        if (beyond := (start < low) | (start > high)).any():
            k = beyond.argmax()
            return f"The start is beyond a limit: coordinate {k} is {start[k]:g}, not from {low[k]:g} to {high[k]:g}."
        if goal.distance(self.system, goal.centre.clip(low, high)) >= 1:
            return "The goal is beyond the state's limits."
        if not self._is_free(start[None], field, clearance):
            return f"The start is in collision: an obstacle is within {clearance:.3g} m of it."
        return ""

    def _reset_tree(self, start: np.ndarray) -> None:
        """Leaves the tree with the start as its only node."""
        tree = self._tree
        grid = self._grid
        for array in (tree.status, tree.region_scores, tree.region_counts, tree.region_nodes):
            array[...] = 0
        cell = ((start[list(self.system.position)] - grid.low) / grid.sides).astype(int)
        region = int(np.ravel_multi_index(tuple(cell), tuple(grid.shape), mode="clip"))
        tree.nodes[0, : len(start)] = start
        tree.status[NODE_COUNT] = 1
        tree.region_scores[region] = 1.0
        tree.region_counts[region, REGION_NODE_COUNT] = 1

    def _replayed(self, start: np.ndarray, node: int) -> ControlPlan:
        """Returns the plan that leads to a node, with its states integrated again in float64 and with finer steps."""
        device = self.device
        system = self.system
        links = device.to_numpy(self._tree.node_links[: node + 1])
        branch: list[int] = []
        while node:
            branch.insert(0, node)
            node = int(links[node, 0])
        controls = np.array([device.to_numpy(self._tree.nodes[k, system.size :]) for k in branch], float)
        controls = controls.clip(*system.control_limits.T)
        steps = links[branch, 1]
        substep_controls = np.repeat(controls, _SUBSTEPS * steps, axis=0)
        states = device.asarray(np.tile(start, (len(substep_controls) + 1, 1)))
        self._replay_kernel.launch(1, device.asarray(substep_controls), states, device=device)
        t = np.arange(len(substep_controls) + 1) * system.timestep / _SUBSTEPS
        return ControlPlan(True, controls, steps * system.timestep, t, device.to_numpy(states), "")

    def _trace_replay(self, controls: K.Array, states: K.Array) -> None:
        system = self.system
        for step in K.loop(controls.shape[0]):
            control = [controls[step, k] for k in range(len(system.control_limits))]
            state = [states[step, k] for k in range(system.size)]
            for k, x in enumerate(system.stepped(state, control, system.timestep / _SUBSTEPS)):
                states[step + 1, k] = K.from_lane(x, 0)
            K.fence()

    def _trace_distances(
        self, field: SignedDistanceField, limit: K.Scalar, states: K.Array, distances: K.Array
    ) -> None:
        state = [states[K.index(), k] for k in range(self.system.size)]
        distances[K.index()] = field.distance(self.system.point(state), limit)

    def _is_within_limits(self, states: np.ndarray) -> bool:
        low, high = self.system.state_limits.T
        return np.allclose(states, states.clip(low, high), rtol=_LIMIT_ROUNDING, atol=_LIMIT_ROUNDING)

    def _is_free(self, states: np.ndarray, field: SignedDistanceField, clearance: float) -> bool:
        """Returns whether the states keep their clearance, and the free balls around each two neighbours overlap."""
        device = self.device
        step_lengths = np.linalg.norm(np.diff(states[:, list(self.system.position)], axis=0), axis=1)
        limit = 2 * (clearance + float(step_lengths.max(initial=0.0))) + 1e-3
        distances = device.empty((len(states),), K.float32)
        rows = device.asarray(states.astype(np.float32))
        self._distance_kernel.launch(len(states), field, limit, rows, distances, device=device)
        free_radii = device.to_numpy(distances) - clearance
        return bool((free_radii > 0).all() and (free_radii[1:] + free_radii[:-1] > 1.01 * step_lengths).all())
