"""Launching searches in slices of work, between which the host sees the clock and Ctrl-C."""

import time
from collections.abc import Callable, Iterable

import numpy as np

import abreast.kernel as K
from abreast.plan.collision.tables import CollisionTables, MirroredArray
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.sampling.buffers import (
    BUDGET,
    CONTROL_WIDTH,
    COUNTER_STRIDE,
    END_COUNT,
    FRESH,
    FULL,
    INVALID_ENDS,
    MAX_ENDS,
    MAX_WAYPOINTS,
    PATH_LENGTH,
    REACHED_GOAL,
    SEARCHING,
    SEED,
    SOLVED,
    STATUS,
    SearchBuffers,
)
from abreast.plan.sampling.nearest_neighbours import CELL_SIZE, EXACT_POINTS, NeighbourIndex
from abreast.plan.sampling.rrt_connect import RrtConnect
from abreast.plan.sampling.shortcut import PASSES, PathSimplifier

_WARPS = 256  # that share one search on a GPU
_WORK_PER_SECOND = 1e7
# Most searches end in the first launch, which runs on one thread. It is kept short if other threads could help.
_FIRST_WORK_ALONE = 20_000
_FIRST_WORK_WITH_HELP = 1000
_SLICE_SECONDS = 0.05


class SearchLauncher:
    """Owns the buffers of some searches, and launches RRT-Connect and the path simplifier on them.

    With one slot, all of the device's threads share a search. With more, each search has one group.

    Attributes:
        is_continuous: for each joint, whether it is a hinge without limits.
    """

    def __init__(
        self, collisions: CollisionWorld, resolution: float | None, slots: int, nodes: int = 2**18, passes: int = PASSES
    ) -> None:
        self._passes = passes  # of the simplifier
        self._collisions = collisions
        self._resolution = resolution
        self._slots = slots
        self._device = device = collisions.device
        if slots > 1:
            self._groups = 1
        else:
            self._groups = _WARPS if device.asynchronous else getattr(device, "threads", 1)
        self._first_work = _FIRST_WORK_ALONE if self._groups == 1 else _FIRST_WORK_WITH_HELP
        size = collisions.joints.size
        cells = EXACT_POINTS + nodes // 16
        self._control = MirroredArray(device, (slots, CONTROL_WIDTH), K.int32)
        self._ends = MirroredArray(device, (slots, MAX_ENDS, size), K.float32)
        self._faults = MirroredArray(device, (slots, MAX_ENDS, 2), K.int32)
        self._path = MirroredArray(device, (slots, MAX_WAYPOINTS, size), K.float32)
        self._buffers = SearchBuffers(
            control=self._control.array,
            ends=self._ends.array,
            faults=self._faults.array,
            path=self._path.array,
            nodes=device.empty((slots, nodes, size), K.float32),
            node_links=device.zeros((slots, nodes, 4), K.int32),
            neighbours=NeighbourIndex(
                heads=device.asarray(np.full((2 * slots, cells * size), np.inf, np.float32)),
                points=device.empty((2 * slots, cells * CELL_SIZE * size), K.float32),
                ids=device.zeros((2 * slots, cells * CELL_SIZE), K.int32),
                cell_sizes=device.zeros((2 * slots, cells), K.int32),
                head_counts=device.zeros((2 * slots, 16), K.int32),
            ),
            sample_counts=device.zeros((slots, COUNTER_STRIDE * self._groups), K.int32),
        )
        # These views are made once, since NumPy's indexing would show in a quick plan.
        self._first_control = self._control.host[0].data
        self._first_ends = self._ends.host[0]
        self._paths = list(self._path.host)
        self._controls = [row.data for row in self._control.host]
        self._search_kernel = K.Kernel(self._trace_search, groups=True)
        self._simplify_kernel = K.Kernel(self._trace_simplify, groups=True)
        self._search_tables: CollisionTables | None = None
        self._simplify_tables: CollisionTables | None = None
        joints = [placed.joint for placed in collisions.joints.joints]
        self.is_continuous = np.array([joint.kind == "hinge" and joint.limits[0] == -np.inf for joint in joints])
        self._any_continuous = bool(self.is_continuous.any())

    def _trace_search(
        self, tables: CollisionTables, buffers: SearchBuffers, resolution: K.Scalar | None, shared: K.Condition
    ) -> None:
        RrtConnect(self._collisions.joints, tables, buffers, resolution, K.where(shared, 0, K.group())).run()

    def _trace_simplify(
        self, tables: CollisionTables, buffers: SearchBuffers, resolution: K.Scalar | None, passes: K.Integer
    ) -> None:
        PathSimplifier(self._collisions.joints, tables, buffers, resolution).run(passes)

    def prepare(self, simplify: bool) -> None:
        """Compiles the kernels, and binds them to the collision tables, unless that is already done."""
        tables = self._collisions.tables
        if tables is self._search_tables and (tables is self._simplify_tables or not simplify):
            return
        device = self._device
        arguments = tables, self._buffers, None if self._resolution is None else float(self._resolution)
        self._search_each_slot = self._search_kernel.bind(self._slots, *arguments, False, device=device)
        self._search_together = self._search_kernel.bind(self._groups, *arguments, True, device=device)
        self._search_tables = tables
        if simplify:
            self._simplify_each_slot = self._simplify_kernel.bind(self._slots, *arguments, self._passes, device=device)
            self._simplify_tables = tables

    def _launch(self, launch: Callable[[], None]) -> None:
        if not self._device.asynchronous:
            launch()
            return
        self._control.push()
        self._ends.push()
        launch()
        for mirror in (self._control, self._faults, self._path):
            mirror.pull()

    def _whole_turns(self, ends: np.ndarray) -> np.ndarray:
        """Returns the start's whole turns, which the search leaves out to keep float32's digits for the rest."""
        return 2 * np.pi * np.round(np.nan_to_num(ends[0]) / (2 * np.pi)) * self.is_continuous

    def solve(self, ends: np.ndarray, seed: int, deadline: float, work: int | None = None) -> int:
        """Searches in the first slot, and returns the status. A search that fills its buffers starts again."""
        control = self._first_control
        if work is None:
            work = self._first_work
        self._first_ends[: len(ends)] = ends - self._whole_turns(ends) if self._any_continuous else ends
        control[STATUS] = FRESH
        control[END_COUNT] = len(ends)
        control[SEED] = seed
        control[BUDGET] = work
        self._launch(self._search_each_slot)
        while control[STATUS] in (SEARCHING, FULL) and (began := time.perf_counter()) < deadline:
            if control[STATUS] == FULL:
                control[STATUS] = FRESH
                control[SEED] = (control[SEED] + 1_000_003) % 2**31
                control[BUDGET] = 1
                self._launch(self._search_each_slot)
                continue
            control[BUDGET] = work = min(max(work, _FIRST_WORK_ALONE), 2**30)
            self._launch(self._search_together)
            now = time.perf_counter()
            work = int(work / (now - began) * min(deadline - now, _SLICE_SECONDS))
        return control[STATUS]

    def faults_of(self, states: np.ndarray) -> np.ndarray:
        """Returns the colliding pair of each state, with shape (states, 2).

        The states are passed to the kernel as the goals of an invalid start, so that it checks them and stops.
        """
        control = self._first_control
        faults = [np.zeros((0, 2), np.int32)]
        for first in range(0, len(states), MAX_ENDS - 1):
            batch = states[first : first + MAX_ENDS - 1]
            self._first_ends[0] = np.inf
            self._first_ends[1 : len(batch) + 1] = batch - self._whole_turns(batch)
            control[STATUS] = FRESH
            control[END_COUNT] = len(batch) + 1
            control[BUDGET] = 0
            self._launch(self._search_each_slot)
            faults.append(self._faults.host[0, 1 : len(batch) + 1].copy())
        return np.concatenate(faults)

    def is_free(self, start: np.ndarray, end: np.ndarray) -> bool:
        """Returns whether the straight motion between two states is free. It is what a search tries first."""
        return self.solve(np.array([start, end]), 0, 0.0, work=0) == SOLVED

    def simplify(self, deadline: float) -> None:
        """Shortens the first slot's path, with a budget that is a cautious guess at what fits before the deadline."""
        if self._first_control[PATH_LENGTH] <= 2:
            return
        seconds = min(max(deadline - time.perf_counter(), 0.0), 1.0)
        self._first_control[BUDGET] = int(seconds * _WORK_PER_SECOND / 4)
        self._launch(self._simplify_each_slot)

    def simplified(self, path: np.ndarray, work: int) -> np.ndarray:
        """Shortens a free path from elsewhere. The budget is in work and not in time, so the result is repeatable."""
        if not 2 < len(path) <= MAX_WAYPOINTS:
            return path
        self._paths[0][: len(path)] = path - self._whole_turns(path) if self._any_continuous else path
        self._path.push()
        control = self._first_control
        control[STATUS] = SOLVED
        control[PATH_LENGTH] = len(path)
        control[BUDGET] = work
        self._launch(self._simplify_each_slot)
        return self.path(0, path[:: len(path) - 1])

    def solve_each(self, all_ends: list[np.ndarray], seeds: Iterable[int], work: int, simplify: bool) -> list[int]:
        """Runs a search for each set of ends, in one launch, and returns the status of every slot."""
        control = self._control.host
        control[:, STATUS] = INVALID_ENDS  # Unused slots do nothing.
        for slot, (ends, seed) in enumerate(zip(all_ends, seeds, strict=False)):
            self._ends.host[slot, : len(ends)] = ends - self._whole_turns(ends) if self._any_continuous else ends
            row = self._controls[slot]
            row[STATUS] = FRESH
            row[END_COUNT] = len(ends)
            row[SEED] = seed
            row[BUDGET] = work
        self._launch(self._search_each_slot)
        if simplify:
            self._launch(self._simplify_each_slot)
        return control[:, STATUS].tolist()

    def path(self, slot: int, ends: np.ndarray) -> np.ndarray:
        """Returns a solved slot's path. It begins and ends with the caller's numbers, not their float32 roundings."""
        control = self._controls[slot]
        path = self._paths[slot][: control[PATH_LENGTH]].astype(float)
        if self._any_continuous:
            path += self._whole_turns(ends)
        path[:: len(path) - 1] = ends if len(ends) == 2 else ends[[0, control[REACHED_GOAL]]]
        return path

    def faults(self, slot: int) -> np.ndarray:
        """Returns the colliding pair of each end of a slot's last search."""
        return self._faults.host[slot]
