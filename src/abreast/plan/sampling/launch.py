"""Launching searches: their memory, and the slices of work between which the clock and Ctrl-C are seen."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.plan.collision.tables import CollisionTables, MirroredArray
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.sampling.buffers import (
    BAD_ENDS,
    BUDGET,
    CONTROL_WIDTH,
    ENDS,
    FRESH,
    FULL,
    GOAL,
    LENGTH,
    MAX_ENDS,
    MAX_WAYPOINTS,
    SEARCHING,
    SEED,
    SOLVED,
    STATUS,
    TURNS_APART,
    Space,
)
from abreast.plan.sampling.nearest_neighbours import CELL, FIRST_POINTS, Neighbours
from abreast.plan.sampling.rrt_connect import Search
from abreast.plan.sampling.shortcut import Simplifier

_WARPS = 256  # that share one search on a GPU
# A unit of work takes about 0.1 µs. Most searches end in the first launch, which is on one thread.
_FIRST_WORK_ALONE, _FIRST_WORK_OF_A_TEAM, _WORK_PER_SECOND = 20_000, 1000, 1e7
_SLICE_SECONDS = 0.05


class Searches:
    def __init__(self, collisions: CollisionWorld, resolution: float | None, slots: int, nodes: int = 2**18) -> None:
        self._collisions, self._resolution, self._slots = collisions, resolution, slots
        self._device = device = collisions.device
        self._team = 1 if slots > 1 else _WARPS if device.asynchronous else getattr(device, "threads", 1)
        size, cells = collisions.joints.size, FIRST_POINTS + nodes // 16
        self._control = MirroredArray(device, (slots, CONTROL_WIDTH), K.int32)
        self._ends, self._faults = (
            MirroredArray(device, (slots, MAX_ENDS, size), K.float32),
            MirroredArray(device, (slots, MAX_ENDS, 2), K.int32),
        )
        self._path = MirroredArray(device, (slots, MAX_WAYPOINTS, size), K.float32)
        self._space = Space(
            *(mirror.array for mirror in (self._control, self._ends, self._faults, self._path)),
            device.empty((slots, nodes, size), K.float32),
            device.zeros((slots, nodes, 4), K.int32),
            Neighbours(
                device.asarray(np.full((2 * slots, cells * size), np.inf, np.float32)),
                device.empty((2 * slots, cells * CELL * size), K.float32),
                device.zeros((2 * slots, cells * CELL), K.int32),
                device.zeros((2 * slots, cells), K.int32),
                device.zeros((2 * slots, 16), K.int32),
            ),
            device.zeros((slots, TURNS_APART * self._team), K.int32),
        )  # type: ignore[call-arg]
        self._own = memoryview(self._control.host[0])  # quicker than NumPy for single numbers
        self._paths, self._first_ends = list(self._path.host), self._ends.host[0]
        self._kernels = K.Kernel(self._searching, groups=True), K.Kernel(self._simplifying, groups=True)
        self._bound_to: CollisionTables | None = None
        self._simplify: Any = None
        self._winding = np.array(
            [own.joint.kind == "hinge" and own.joint.limits[0] == -np.inf for own in collisions.joints.joints]
        )
        self._endless = bool(self._winding.any())

    def _turns(self, ends: np.ndarray) -> np.ndarray:
        """The start's whole turns, which the search leaves out, since float32 would lose the rest beside them."""
        return 2 * np.pi * np.round(np.nan_to_num(ends[0]) / (2 * np.pi)) * self._winding

    def _searching(self, tables: CollisionTables, space: Space, resolution: K.Scalar | None, sharing: K.Scalar) -> None:
        Search(self._collisions.joints, tables, space, resolution, K.where(sharing, 0, K.group())).run()

    def _simplifying(self, tables: CollisionTables, space: Space, resolution: K.Scalar | None) -> None:
        Simplifier(self._collisions.joints, tables, space, resolution).run()

    def prepare(self, simplifying: bool) -> None:
        """Compile, or bind to new tables, if that is needed."""
        tables = self._collisions.tables
        if tables is not self._bound_to or (simplifying and self._simplify is None):
            arguments = tables, self._space, None if self._resolution is None else float(self._resolution)
            self._apart = self._kernels[0].bind(self._slots, *arguments, False, device=self._device)
            self._together = self._kernels[0].bind(self._team, *arguments, True, device=self._device)
            self._simplify = (
                self._kernels[1].bind(self._slots, *arguments, device=self._device) if simplifying else None
            )
            self._bound_to = tables

    def _launch(self, launch: Any) -> None:
        if not self._device.asynchronous:
            return launch()
        self._control.push()
        self._ends.push()
        launch()
        for mirror in (self._control, self._faults, self._path):
            mirror.pull()

    def solve(self, ends: np.ndarray, seed: int, deadline: float, work: int | None = None) -> int:
        """Search in the first slot. Trees that fill their memory are felled, and the search starts again."""
        own, work = (
            self._own,
            (_FIRST_WORK_ALONE if self._team == 1 else _FIRST_WORK_OF_A_TEAM) if work is None else work,
        )
        self._first_ends[: len(ends)] = ends - self._turns(ends) if self._endless else ends
        own[STATUS], own[ENDS], own[SEED], own[BUDGET] = FRESH, len(ends), seed, work
        self._launch(self._apart)
        while own[STATUS] in (SEARCHING, FULL) and (left := deadline - (start := time.perf_counter())) > 0:
            if own[STATUS] == FULL:
                own[STATUS], own[SEED], own[BUDGET] = FRESH, (own[SEED] + 1_000_003) % 2**31, 1
                self._launch(self._apart)
                continue
            own[BUDGET] = work = min(max(work, _FIRST_WORK_ALONE), 2**30)
            self._launch(self._together)
            rate, left = work / (time.perf_counter() - start), deadline - time.perf_counter()
            work = int(rate * min(left, _SLICE_SECONDS))
        return own[STATUS]

    def faults_of(self, states: np.ndarray) -> np.ndarray:
        """Each one's culprit. They are given as the goals of a start that is not valid, so no search follows."""
        found, own = [np.zeros((0, 2), np.int32)], self._own
        for first in range(0, len(states), MAX_ENDS - 1):
            some = states[first : first + MAX_ENDS - 1]
            self._first_ends[0], self._first_ends[1 : len(some) + 1] = np.inf, some - self._turns(some)
            own[STATUS], own[ENDS], own[BUDGET] = FRESH, len(some) + 1, 0
            self._launch(self._apart)
            found.append(self._faults.host[0, 1 : len(some) + 1].copy())
        return np.concatenate(found)

    def is_free(self, start: np.ndarray, end: np.ndarray) -> bool:
        """Of a straight motion, which is what a search tries first."""
        return self.solve(np.array([start, end]), 0, 0.0, work=0) == SOLVED

    def simplify(self, deadline: float) -> None:
        """With the time that is left, by a cautious guess at the speed."""
        self._own[BUDGET] = int(min(max(deadline - time.perf_counter(), 0.0), 1.0) * _WORK_PER_SECOND / 4)
        self._launch(self._simplify)

    def solve_each(self, queries: list[np.ndarray], seeds: Iterable[int], work: int, simplifying: bool) -> list[int]:
        """A slot and a group for each query, in one launch."""
        control = self._control.host
        control[:, STATUS] = BAD_ENDS
        for slot, (ends, seed) in enumerate(zip(queries, seeds, strict=False)):
            self._ends.host[slot, : len(ends)] = ends - self._turns(ends)
            control[slot, : BUDGET + 1] = FRESH, len(ends), seed, work
        self._launch(self._apart)
        if simplifying:
            self._launch(self._simplify)
        return control[:, STATUS].tolist()

    def path(self, slot: int, ends: np.ndarray) -> np.ndarray:
        """Its ends are the caller's own numbers, not their float32 roundings."""
        control = self._own if slot == 0 else self._control.host[slot]
        path = self._paths[slot][: control[LENGTH]].astype(float)
        if self._endless:
            path += self._turns(ends)
        path[:: len(path) - 1] = ends if len(ends) == 2 else ends[[0, control[GOAL]]]
        return path

    def faults(self, slot: int) -> np.ndarray:
        return self._faults.host[slot]
