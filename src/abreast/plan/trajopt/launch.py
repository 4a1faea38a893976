"""Launching the optimiser: from paths to timed seeds, and from its answers to curves."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.pose import Pose
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.trajopt.bspline import FIXED, Spline, spline_for
from abreast.plan.trajopt.cost_terms import LINE_WIDTH, Guides, Wishes
from abreast.plan.trajopt.curves import Curve, straight
from abreast.plan.trajopt.limits import Limits
from abreast.plan.trajopt.optimiser import Job, Optimiser, Tuning
from abreast.plan.trajopt.tool_constraints import Guidance, Line

_SPANS, _SPANS_PER_LINE, _SPANS_PER_ROUND = 16, 4, 6
_GAPS = (0.002, 0.012)  # Seeds range from bold to careful, so that some pass the exact check.
_TORQUE_SHARE = 0.97  # The optimiser sees torques only at its samples.
_MOST_ON_LINES = 0.9  # of the duration
_EARLY_WEIGHT = 6.0
_KERNELS_KEPT = 16
TUNING = Tuning()


class Route(NamedTuple):
    retreat: Line
    middle: np.ndarray  # a path between the lines' inner ends
    approach: Line

    @property
    def path(self) -> np.ndarray:
        return np.r_[self.retreat.path[:-1], self.middle, self.approach.path[-2::-1]]


class Outset(NamedTuple):
    q: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    brake: Curve | None  # from a moving start, to where the routes begin


class Refiner:
    def __init__(self, collisions: CollisionWorld) -> None:
        self._collisions, self._device, self._joints = collisions, collisions.device, collisions.joints
        self._kernel = functools.lru_cache(_KERNELS_KEPT)(self._new_kernel)
        self._certifier = K.Kernel(self._certifying, groups=True)
        self.winding = np.array(
            [own.joint.kind == "hinge" and own.joint.limits[0] == -np.inf for own in self._joints.joints]
        )
        self._prepared: tuple[Wishes, ...] = ()
        self._bound: tuple[Any, Any] = None, None
        self._touched = self._device.zeros((1,), K.int32)

    def _new_kernel(self, wishes: Wishes) -> K.Kernel:
        joints = self._joints
        return K.Kernel(lambda *arguments: Optimiser(joints, wishes, *arguments).run(), groups=True)

    def prepare(self, wishes: Wishes) -> None:
        """Compile, so that no deadline is spent on that."""
        if self._prepared != (wishes,):
            ones, device = np.ones(self._joints.size), self._device
            line = Line(ones[None], Pose(), np.zeros(3))
            route, limits = Route(line, np.array([ones, ones]), line), Limits(-ones, ones, np.array([ones] * 3), None)
            self._launch(
                Outset(ones, 0 * ones, 0 * ones, None), [route] * device.lanes(K.float32), limits, wishes, None, -1
            )
            self.is_free(straight(route.middle))
            self._prepared = (wishes,)

    def _turns(self, q: np.ndarray) -> np.ndarray:
        """Kernels leave whole turns out, since float32 would lose the rest beside them."""
        return 2 * np.pi * np.round(q / (2 * np.pi)) * self.winding

    def _certifying(self, tables: CollisionTables, touched: K.Array, pieces: K.Array) -> None:
        edges = MotionValidator(self._joints, tables, None, K.Var(0, uniform=True))
        for piece in K.loop(K.group(), pieces.shape[0], self._sharers):
            with K.when(touched.atomic_load(0) == 0):
                free = edges.cubic_is_free([[pieces[piece, j, k] for k in range(4)] for j in range(self._joints.size)])
                touched.atomic_max(0, K.where(free, 0, 1))

    @property
    def _sharers(self) -> int:
        return 32 if self._device.asynchronous else 8

    def is_free(self, curve: Curve) -> bool:
        """Certifies every state of it. Its start must be free."""
        pieces = curve.unit_pieces()
        pieces[..., 0] -= self._turns(pieces[0, :, 0])
        tables, array = self._collisions.tables, self._device.asarray(pieces.astype(np.float32))
        if self._bound[0] is not tables:
            self._bound = tables, self._certifier.bind(self._sharers, tables, self._touched, array, device=self._device)
        self._touched[...] = 0
        self._bound[1](array)
        return not self._device.to_numpy(self._touched)[0]

    def refined(
        self,
        outset: Outset,
        routes: list[Route],
        limits: Limits,
        wishes: Wishes,
        guidance: Guidance | None,
        round_: int,
    ) -> Iterator[tuple[Curve, Route]]:
        """The best first. They have not been checked. Later rounds take more care, and more time."""
        lanes = self._device.lanes(K.float32)
        routes = [routes[k % len(routes)] for k in range(-(-len(routes) // lanes) * lanes)]
        spline, points, durations, scores = self._launch(outset, routes, limits, wishes, guidance, round_)
        for k in (k for k in np.argsort(scores) if np.isfinite(scores[k] + points[k].sum())):
            spline.begin(points[k], durations[k], *outset[1:3])
            yield spline.curve(points[k], durations[k]), routes[k]

    def _launch(
        self,
        outset: Outset,
        routes: list[Route],
        limits: Limits,
        wishes: Wishes,
        guidance: Guidance | None,
        round_: int,
    ) -> tuple[Spline, np.ndarray, np.ndarray, np.ndarray]:
        device, lanes = self._device, self._device.lanes(K.float32)
        spline, points, durations, lines = self._seeds(outset, routes, limits, round_)
        turns = self._turns(outset.q)
        torque = np.ones_like(turns) if limits.torque is None else _TORQUE_SHARE * limits.torque.clip(max=1e9)
        table = np.vstack([limits.rates, torque, limits.low - turns, limits.high - turns, *outset[1:3]])
        gaps = np.resize(np.linspace(*_GAPS, 4) * (1 + min(round_, 2) / 2), len(routes))
        arrays = points - turns, durations, np.zeros(len(routes)), gaps, table, lines
        *own, lines = (device.asarray(array.astype(np.float32)) for array in arrays)
        guides = Guides(lines, guidance.up.tolist() if guidance else [0.0] * 3, guidance.tilt if guidance else 0.0)
        tuning = TUNING._replace(
            iterations=TUNING.iterations * min(2 + round_ + bool(wishes.tool or wishes.costs), 5) // 2,
            early_weight=_EARLY_WEIGHT if outset.brake else 1.0,
        )
        job, robot = Job(*own), (self._collisions.tables, self._collisions.spheres)
        self._kernel(wishes).launch(len(routes) // lanes, *robot, spline.basis, guides, tuning, job, device=device)
        found, durations, costs = (device.to_numpy(own).astype(float) for own in job[:3])
        points[:, FIXED:-FIXED] = (found[:, FIXED:-FIXED] + turns).clip(limits.low, limits.high)
        return spline, points, durations, np.log(durations + 1e-30) + costs

    def _seeds(
        self, outset: Outset, routes: list[Route], limits: Limits, round_: int
    ) -> tuple[Spline, np.ndarray, np.ndarray, np.ndarray]:
        """Each route is run at a trapezoid of speed, with its corners ignored. Braking is laid over its start."""
        (speed, acceleration, jerk), paths = limits.rates, [route.path for route in routes]
        rise, ramp = float(np.median(speed / acceleration)), float(np.median(acceleration / jerk))
        marks = [np.cumsum(np.r_[0, (abs(np.diff(path, axis=0)) / speed).max(1) + 1e-9]) for path in paths]
        lengths = np.array([own[-1] for own in marks])
        rises = np.minimum(rise, np.sqrt(lengths * rise))
        durations = lengths * rise / rises + rises + 2 * ramp + (outset.brake.duration if outset.brake else 0.0)
        count = sum(len(line.path) > 1 for line in routes[0][::2])
        spans = _SPANS + _SPANS_PER_LINE * count + _SPANS_PER_ROUND * min(round_, 4)
        spline = spline_for(spans, max(ramp, rise / 4) / durations.min(), self._device)
        grid, shares = np.linspace(0, 1, 65), (rises / (lengths * rise / rises + rises))[:, None]
        progress = np.cumsum(np.minimum(np.minimum(grid, 1 - grid) / shares, 1), axis=1)
        times = ((spline.abscissae - spline.abscissae[2]) / (1 - 2 * spline.abscissae[2])).clip(0, 1)
        points, lines = np.empty((len(routes), spline.points, len(speed))), np.zeros((len(routes), 2, LINE_WIDTH))
        for k, (route, path, own) in enumerate(zip(routes, paths, marks, strict=True)):
            covered = progress[k] * (own[-1] / progress[k, -1])
            places = np.interp(np.interp(times, grid, covered), own, np.arange(len(path)))
            before = places.astype(int).clip(max=len(path) - 2)
            points[k] = path[before] + (places - before)[:, None] * (path[before + 1] - path[before])
            points[k, :FIXED], points[k, -FIXED:] = path[0], path[-1]
            inner = own[len(route.retreat.path) - 1], own[-len(route.approach.path)]
            wanted = abs(np.interp(inner, covered, grid) - [0, 1]) + ramp / durations[k]
            wanted *= [len(line.path) > 1 for line in route[::2]]
            wanted *= _MOST_ON_LINES / max(wanted.sum(), _MOST_ON_LINES)
            for end, line in enumerate(route[::2]):
                if len(line.path) > 1:
                    share = spline.times[np.searchsorted(spline.times, wanted[end]).clip(3)]
                    lines[k, end] = *line.pose.position, *line.pose.wxyz, *line.offset, share + 1e-4
            if outset.brake:
                points[k] += outset.brake.at(spline.abscissae * durations[k]) - path[0]
        points[:, 0], points[:, -FIXED:] = outset.q, [path[-1:] for path in paths]
        spline.begin(points, durations, *outset[1:3])
        return spline, points, durations, lines
