"""`ab.KinodynamicPlanner`: controls that take a system to a goal."""

import itertools
import math
import threading
import time
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array, finite_vector, positive_number
from abreast.errors import AbreastError, whole_number
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.kinodynamic.system import System
from abreast.plan.kinodynamic.tree import GOAL, NODES, RESERVOIR, TALLY_WIDTH, VISITS, Grid, Growth, Query, Tree
from abreast.plan.scene import Scene

_SUBSTEPS = 5  # of the replay, in each of the search's steps
_ROUNDING = 1e-5  # The search keeps to the limits in float32.
_SPARE = 0.02  # of the radius: what the search keeps in hand for its rounding
_LURE = 6.0  # the logarithm of how much more a region at the goal is tried than one across the whole room
_WARPS, _TURNS = 256, 2000


class ControlPlan(NamedTuple):
    """Its arrays are empty if it is not solved."""

    solved: bool
    controls: np.ndarray  # (n, controls), each held for its duration
    durations: np.ndarray  # (n,)
    t: np.ndarray  # (points,)
    states: np.ndarray  # (points, state): where they lead
    reason: str

    def __bool__(self) -> bool:
        return self.solved


class KinodynamicPlanner:
    """Args:
    threads: on a CPU, how many grow the tree. With more than one, a plan varies from run to run.
    nodes: the most that a tree holds. A full one is felled, and the search starts again.
    """

    def __init__(
        self, system: System, device: str | K.Device = "cpu", threads: int | None = None, nodes: int = 2**20
    ) -> None:
        if not isinstance(system, System):
            raise AbreastError(f"KinodynamicPlanner takes an ab.System, not {type(system).__name__}.")
        self.system, self.device, self._grid = system, K.get_device(device, threads), Grid(system)
        device, nodes = self.device, whole_number("nodes", nodes, 64, 2**26)
        regions = -(-self._grid.size // 32) * 32
        self._tree = Tree(
            device.zeros((TALLY_WIDTH,), K.int32),
            device.zeros((nodes, system.size + len(system.control_limits)), K.float32),
            device.zeros((nodes, 2), K.int32),
            device.zeros((regions,), K.float32),
            device.zeros((regions, 4), K.int32),
            device.zeros((regions, RESERVOIR), K.int32),
            device.zeros((VISITS,), K.int32),
        )
        self._team = _WARPS if device.asynchronous else getattr(device, "threads", 1)
        self._grow = K.Kernel(lambda *arguments: Growth(system, self._grid, *arguments).run(), groups=True)
        self._replay, self._measure = K.Kernel(self._replaying, "float64"), K.Kernel(self._measuring)
        self._launch: K.Launch | None = None
        self._searches, self._lock = itertools.count(1), threading.Lock()

    def plan(
        self,
        start: Any,
        goal: Any,
        scene: Scene | None = None,
        tolerance: Any = 0.5,
        timeout: float = 5.0,
        seed: int = 0,
    ) -> ControlPlan:
        """Args:
        goal: a position, or a whole state.
        tolerance: the goal's radius; or one for each coordinate, which may be infinite, to make an ellipsoid.
        timeout: in seconds. Compiling, on the first call, does not count.
        """
        system, timeout, seed = self.system, positive_number("timeout", timeout), whole_number("seed", seed, 0)
        start, (centre, tightness) = np.array(finite_vector("start", start, system.size)), self._goal(goal, tolerance)
        field, place = SignedDistanceField.of_scene(scene, self.device), list(system.position)
        clearance = float(system.radius + field.margin)
        if reason := self._fault(start, centre, tightness, field, clearance):
            return self._failed(reason)
        if self._miss(start, centre, tightness) <= 1:
            return self._failed("")._replace(solved=True, t=np.zeros(1), states=start[None])
        distances = np.linalg.norm((self._grid.centres - centre[place]) * (tightness[place] > 0), axis=1)
        lures = np.exp(-_LURE * (distances - distances.min()) / np.linalg.norm(self._grid.sides * self._grid.shape))
        lures = self.device.asarray(np.resize(lures, self._tree.scores.shape).astype(np.float32))
        reason = f"Time ran out after {timeout:g} s. There may be no way: allow more time, or widen the tolerance."
        with self._lock:
            query = Query(centre.tolist(), tightness.tolist(), lures, clearance * (1 + _SPARE), seed, 0, 0, _TURNS)
            if self._launch is None:
                self._launch = self._grow.bind(self._team, self._tree, field, query, device=self.device)
            deadline, turns = time.perf_counter() + timeout, itertools.count(0, _TURNS)
            while time.perf_counter() < deadline:
                search, (node, count) = self._plant(start), (0, 0)
                while not node and count < self._tree.nodes.shape[0] and time.perf_counter() < deadline:
                    self._launch(field, *query[:-3], search, next(turns), _TURNS)
                    node, count = self.device.to_numpy(self._tree.tally)[[GOAL, NODES]]
                if node:
                    found = self._replayed(start, int(node))
                    if (
                        self._is_free(found.states, field, clearance)
                        and self._miss(found.states[-1], centre, tightness) <= 1
                        and self._is_within_limits(found.states)
                    ):
                        return found
                    reason = (
                        "Plans were found, but strayed when replayed with finer steps. Shorten the system's timestep."
                    )
        return self._failed(reason)

    def _is_within_limits(self, states: np.ndarray) -> bool:
        low, high = self.system.state_limits.T
        return np.allclose(states, states.clip(low, high), rtol=_ROUNDING, atol=_ROUNDING)

    def _failed(self, reason: str) -> ControlPlan:
        controls, states = (np.zeros((0, len(own))) for own in (self.system.control_limits, self.system.state_limits))
        return ControlPlan(False, controls, np.zeros(0), np.zeros(0), states, reason)

    def _goal(self, goal: Any, tolerance: Any) -> tuple[np.ndarray, np.ndarray]:
        system, given = self.system, finite_array("goal", goal)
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
        centre, tightness = np.zeros((2, system.size))
        places = slice(None) if len(given) == system.size else list(system.position)
        centre[places], tightness[places] = given, 1 / radii
        return centre, tightness

    def _miss(self, state: np.ndarray, centre: np.ndarray, tightness: np.ndarray) -> float:
        return math.hypot(*(self.system.wrapped((state - centre).tolist()) * tightness))

    def _fault(
        self, start: np.ndarray, centre: np.ndarray, tightness: np.ndarray, field: SignedDistanceField, clearance: float
    ) -> str:
        low, high = self.system.state_limits.T
        for k in np.flatnonzero((start < low) | (start > high)):
            return f"The start is beyond a limit: coordinate {k} is {start[k]:g}, not from {low[k]:g} to {high[k]:g}."
        if self._miss(centre.clip(low, high), centre, tightness) >= 1:
            return "The goal is beyond the state's limits."
        if not self._is_free(start[None], field, clearance * (1 + _SPARE)):
            return f"The start is in collision: an obstacle is within {clearance * (1 + _SPARE):.3g} m of it."
        return ""

    def _plant(self, start: np.ndarray) -> int:
        tree, grid = self._tree, self._grid
        for array in (tree.tally, tree.scores, tree.counts, tree.members):
            array[...] = 0
        cell = ((start[list(self.system.position)] - grid.low) / grid.sides).astype(int)
        region = int(np.ravel_multi_index(tuple(cell), tuple(grid.shape), mode="clip"))
        tree.nodes[0, : len(start)], tree.tally[NODES], tree.scores[region] = start, 1, 1.0
        return next(self._searches)

    def _replayed(self, start: np.ndarray, node: int) -> ControlPlan:
        """In float64, and with finer steps."""
        device, system, tree, chain = self.device, self.system, self._tree, []
        ties = device.to_numpy(tree.ties[: node + 1])
        while node:
            chain.append(node)
            node = int(ties[node, 0])
        controls = np.array([device.to_numpy(tree.nodes[k, system.size :]) for k in chain[::-1]], float)
        controls, steps = controls.clip(*system.control_limits.T), ties[chain[::-1], 1]
        held = np.repeat(controls, _SUBSTEPS * steps, axis=0)
        states = device.asarray(np.tile(start, (len(held) + 1, 1)))
        self._replay.launch(1, device.asarray(held), states, device=device)
        t = np.arange(len(held) + 1) * system.timestep / _SUBSTEPS
        return ControlPlan(True, controls, steps * system.timestep, t, device.to_numpy(states), "")

    def _replaying(self, controls: K.Array, states: K.Array) -> None:
        system = self.system
        for step in K.loop(controls.shape[0]):
            control = [controls[step, k] for k in range(len(system.control_limits))]
            state = [states[step, k] for k in range(system.size)]
            for k, x in enumerate(system.stepped(state, control, system.timestep / _SUBSTEPS)):
                states[step + 1, k] = K.from_lane(x, 0)
            K.fence()

    def _measuring(self, field: SignedDistanceField, limit: K.Scalar, states: K.Array, distances: K.Array) -> None:
        state = [states[K.index(), k] for k in range(self.system.size)]
        distances[K.index()] = field.distance(self.system.point(state), limit)

    def _is_free(self, states: np.ndarray, field: SignedDistanceField, clearance: float) -> bool:
        device, distances = self.device, self.device.empty((len(states),), K.float32)
        strides = np.linalg.norm(np.diff(states[:, list(self.system.position)], axis=0), axis=1)
        limit = 2 * (clearance + float(strides.max(initial=0.0))) + 1e-3
        self._measure.launch(
            len(states), field, limit, device.asarray(states.astype(np.float32)), distances, device=device
        )
        spare = device.to_numpy(distances) - clearance
        return bool((spare > 0).all() and (spare[1:] + spare[:-1] > 1.01 * strides).all())
