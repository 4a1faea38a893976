"""Launching the constrained search and its shortcuts, for one set of constraint functions."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.tables import CollisionTables, MirroredArray
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.constraints import ConstraintFunction
from abreast.plan.sampling.buffers import BUDGET, PATH_LENGTH, REACHED_GOAL, SOLVED, STATUS, SearchBuffers
from abreast.plan.sampling.constrained.projection import ConstraintArrays, ProjectedMotions
from abreast.plan.sampling.constrained.rrt_connect import ProjectedRrtConnect
from abreast.plan.sampling.constrained.shortcut import ProjectedShortcuts
from abreast.plan.sampling.launch import SearchLauncher

_NODES = 2**16
_MAX_WAYPOINTS = 2**14
_SHORTCUT_WORK_PER_SECOND = 2e6


class _ConstrainedBuffers(NamedTuple):
    search: SearchBuffers
    constraints: ConstraintArrays


class ConstrainedLauncher(SearchLauncher):
    """Owns the buffers of one constrained search, which all of the device's threads share.

    Args:
        bounds_shape: that of the functions' table of bounds.
    """

    def __init__(
        self,
        collisions: CollisionWorld,
        resolution: float | None,
        functions: Sequence[ConstraintFunction],
        bounds_shape: tuple[int, ...],
    ) -> None:
        super().__init__(collisions, resolution, slots=1, nodes=_NODES)
        self._functions = functions
        size = collisions.joints.size
        shapes = bounds_shape, (3, size), (2, _MAX_WAYPOINTS, size)
        self._mirrors = [MirroredArray(collisions.device, shape, K.float32) for shape in shapes]
        arrays = ConstraintArrays(*(mirror.array for mirror in self._mirrors))
        self._buffers = _ConstrainedBuffers(self._buffers, arrays)  # type: ignore[assignment]

    def _trace_search(  # type: ignore[override]
        self,
        tables: CollisionTables,
        buffers: _ConstrainedBuffers,
        resolution: K.Scalar | None,
        shared: K.Condition,
    ) -> None:
        joints = self._collisions.joints
        ProjectedRrtConnect(joints, tables, buffers.search, resolution, 0, self._functions, buffers.constraints).run()

    def _trace_simplify(  # type: ignore[override]
        self,
        tables: CollisionTables,
        buffers: _ConstrainedBuffers,
        resolution: K.Scalar | None,
        passes: K.Integer,  # Projected shortcuts come in no passes.
    ) -> None:
        straight = MotionValidator(self._collisions.joints, tables, resolution, K.Var(0, uniform=True))
        motions = ProjectedMotions(straight, self._functions, buffers.constraints)
        ProjectedShortcuts(motions, buffers.search, buffers.constraints.waypoints).run()

    def find_path(
        self, ends: np.ndarray, bounds: np.ndarray, ranges: np.ndarray, seed: int, simplify: bool, deadline: float
    ) -> np.ndarray | None:
        """Returns a path between valid ends within `ranges`, which has shape (2, joints), or None at the deadline."""
        control = self._first_control
        turns = self._whole_turns(ends)
        bounds_mirror, ranges_mirror, waypoints = self._mirrors
        bounds_mirror.host[:] = bounds
        ranges_mirror.host[:] = *(ranges - turns), turns
        bounds_mirror.push()
        ranges_mirror.push()
        while self.solve(ends, seed, deadline) == SOLVED:
            seconds = min(max(deadline - time.perf_counter(), 0.0), 1.0)
            control[BUDGET] = int(seconds * _SHORTCUT_WORK_PER_SECOND) if simplify else 0
            self._launch(self._simplify_each_slot)
            if control[STATUS] == SOLVED:
                waypoints.pull()
                path = waypoints.host[0, : control[PATH_LENGTH]] + turns
                path[[0, -1]] = ends[[0, control[REACHED_GOAL]]]
                return path
            # An edge that the search certified in one direction has other waypoints in the other, and may graze there.
            if time.perf_counter() > deadline:
                break
            seed = (seed + 1_000_003) % 2**31
        return None
