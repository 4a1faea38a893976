"""Chooses the configurations along a whole path: the branch of inverse kinematics, its winding, and its redundancy.

A candidate is a first state and a drift in the null space, and tracking it gives a state at each station of the path.
So every candidate is smooth, and none can jump between branches. If none reaches the end, or the best one is slow, the
better ones get random smooth changes of their drift before the place where they failed, and are tracked again.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.cartesian.joint_spline import JUMP, PathFault, subdivided
from abreast.plan.cartesian.pose_curve import PoseCurve
from abreast.plan.cartesian.request import within_orientation_tolerance
from abreast.plan.cartesian.tracker import CONVERGED, Tracker
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.failure_reasons import FailureReasons
from abreast.plan.limits import JointBounds

_STATION_METRES = 0.01
_STATION_RADIANS = 0.08
_MAX_JOINT_STEP = 0.3  # between two stations. After a longer one, the tracker may have skipped a singularity.
_FINEST = 2e-7  # metres between stations
_SEEDS = 64
_RIGID_SEEDS = 128  # Few of these are tracked, since an arm without redundancy has few solutions.
_PARENTS = 8
_CHILDREN = 40
_AT_START = 0.02  # A start counts as being on the path if no joint has further than this to go.
_RELUCTANT = 0.03  # the mobility with which a tolerance is used only at a singularity, or for want of a joint
# How many rounds may pass without progress: with no redundancy, when only the speed is lacking, and otherwise.
_RIGID_PATIENCE = 2
_SLOW_PATIENCE = 4
_PATIENCE = 40
_LOST_TIME_WEIGHT = 30.0  # of a second lost on the path, beside one spent on the way to it


class TrackPool(NamedTuple):
    """The candidates of a search. Each field has a row for each candidate."""

    seeds: np.ndarray  # (count, width): the state at the first station
    mobility: np.ndarray  # (count, width)
    offsets: np.ndarray  # (count, stations, width): the sum of the drift so far

    def rows(self, index: np.ndarray | slice) -> "TrackPool":
        return TrackPool(*(field[index] for field in self))

    def joined(self, other: "TrackPool") -> "TrackPool":
        return TrackPool(*map(np.concatenate, zip(self, other, strict=True)))


class Track(NamedTuple):
    """A choice of states that is valid at every station."""

    stations: np.ndarray
    states: np.ndarray
    mobility: np.ndarray


class _Ranking(NamedTuple):
    """Tracked candidates, with the best first."""

    candidates: TrackPool
    states: np.ndarray  # (count, stations, width)
    errors: np.ndarray  # (count, stations)
    reach: np.ndarray  # how many stations each one passes
    cost: np.ndarray  # roughly in seconds
    lost_time: np.ndarray  # (count, stations − 1): the seconds by which each step is slower than requested


class BranchSearch:
    """Searches for the states along one path. The caller has loaded the scene.

    Attributes:
        failure: the fault of the candidate that has come furthest.
    """

    def __init__(
        self,
        tracker: Tracker,
        tools: list[Site],
        collisions: CollisionWorld,
        reasons: FailureReasons,
        bounds: JointBounds,
        start: np.ndarray,
        seed: int,
    ) -> None:
        self._tracker = tracker
        self._request = request = tracker.request
        self._collisions = collisions
        self._reasons = reasons
        self._bounds = bounds
        self._start = start
        self._rng = np.random.default_rng(seed)
        self._size = tracker.size
        self._periodic = _periodic_joints(collisions.joints)
        self._moves_a_tool = _joints_that_move(collisions.joints, tools)
        self._may_turn = request.max_angles > 0
        self._is_free_axis = np.isinf(request.max_angles)
        has_freedom = self._may_turn.any() or not request.is_oriented.all()
        self._is_rigid = not has_freedom and self._moves_a_tool.sum() <= 6 * len(tools)
        self._stations = _stations(request.curve)
        self._targets = request.targets(self._stations)
        self._avoided = np.zeros((0, self._size))
        self._rejection: PathFault | None = None
        self.failure = PathFault(-1.0, "")

    def reject(self, fault: PathFault) -> None:
        """Says that the last track fails between two stations. It gets more of them there, or is dropped."""
        self._rejection = fault

    def avoid(self, first: np.ndarray) -> None:
        """Says that the robot cannot get to this first configuration. Those near it are not tried again."""
        self._avoided = np.vstack([self._avoided, first])

    def from_start(self, out_of_time: Callable[[], bool]) -> Iterator[Track]:
        """Yields tracks that begin where the robot is, if its tools are at the path's first poses."""
        tracker = self._tracker
        seed = np.r_[self._start, np.zeros(len(self._may_turn))][None]
        if self._may_turn.any():
            seed, _ = tracker.projected(self._targets[:1], seed, np.r_[np.zeros(self._size), self._may_turn])
            seed[:, self._size :] = seed[:, self._size :].clip(-self._request.max_angles, self._request.max_angles)
        mobility = self._mobility(np.array([0.0, _RELUCTANT, 1.0] if self._has_tolerance else [0.0]))
        seeds, errors = tracker.projected(self._targets[:1], np.repeat(seed, len(mobility), axis=0), mobility)
        is_there = (errors <= CONVERGED) & (abs(seeds[:, : self._size] - self._start).max(1) < _AT_START)
        if is_there.any():
            yield from self._tracks(self._without_drift(seeds, mobility).rows(is_there), True, out_of_time)

    def from_anywhere(self, out_of_time: Callable[[], bool]) -> Iterator[Track]:
        """Yields tracks on any branch, with those first that keep up the speed and begin near the start."""
        return self._tracks(self._random_candidates(), False, out_of_time)

    @property
    def _has_tolerance(self) -> bool:
        return bool((self._may_turn & ~self._is_free_axis).any())

    def _tracks(self, pool: TrackPool, pinned: bool, out_of_time: Callable[[], bool]) -> Iterator[Track]:
        record = -1.0, -math.inf
        idle_rounds = 0
        while True:
            ranking = self._ranked(pool, pinned)
            pool = ranking.candidates.rows(slice(None if self._is_rigid else _PARENTS))
            reach = int(ranking.reach[0])
            is_complete = reach == len(self._stations)
            # Rounding and tiny gains are no progress.
            score = float(np.r_[-1.0, self._stations][reach]), -float(ranking.cost[0]) if is_complete else -math.inf
            has_progressed = score[0] > record[0] + 1e-3 or score[1] > 0.95 * record[1]
            record, idle_rounds = (score, 0) if has_progressed else (record, idle_rounds + 1)
            steps = abs(np.diff(ranking.states[0, : reach + 1, : self._size], axis=0)).max(1, initial=0.0)
            long_steps = np.flatnonzero(steps[: max(reach - 1, 0)] > _MAX_JOINT_STEP)
            if is_complete:
                can_improve = not self._is_rigid and ranking.lost_time[0].any() and idle_rounds < _SLOW_PATIENCE
                if not can_improve or out_of_time():
                    if len(long_steps) and self._is_divisible(long_steps).all():
                        pool = self._refined(pool, long_steps)
                        continue
                    self._rejection = None
                    yield Track(self._stations, ranking.states[0], pool.mobility[0])
                    pool = self._after_rejection(pool)
                    record = -1.0, -math.inf
                    if out_of_time() or not len(pool.seeds):
                        return
                    continue
            else:
                self._record(self._fault(ranking))
                # A step across a singularity can land on another branch, and the failure may be only that branch's.
                if len(long_steps) and self._is_divisible(long_steps).all() and not out_of_time():
                    pool = self._refined(pool, long_steps)
                    continue
                patience = _PATIENCE if not self._is_rigid else 0 if pinned else _RIGID_PATIENCE
                if idle_rounds >= patience or out_of_time():
                    return
            if not self._is_rigid:
                pool = pool.joined(self._children(ranking, pinned))
            if not pinned:
                pool = pool.joined(self._random_candidates(_SEEDS // 2))

    def _after_rejection(self, pool: TrackPool) -> TrackPool:
        fault = self._rejection
        if fault is None:
            return pool  # The next ranking puts those last that begin near a configuration to avoid.
        self._record(fault)
        interval = np.searchsorted(self._stations[1:-1], [fault.distance])
        if not fault.is_final and self._is_divisible(interval).all():
            return self._refined(pool, interval, fault.distance)
        return pool.rows(slice(1, None))

    def _record(self, fault: PathFault) -> None:
        if fault.distance >= self.failure.distance:
            self.failure = fault

    def _is_divisible(self, intervals: np.ndarray | slice) -> np.ndarray:
        return np.diff(self._stations)[intervals] > _FINEST

    def _refined(self, pool: TrackPool, intervals: np.ndarray, including: float | None = None) -> TrackPool:
        """Divides intervals between the stations, and returns the candidates with their drift at the new stations."""
        old = self._stations
        added = subdivided(old, 4)[:-1].reshape(-1, 4)[intervals, 1:].ravel()
        if including is not None and abs(old - including).min() > _FINEST / 4:
            added[abs(added - including).argmin()] = including
        self._stations = np.union1d(old, added)
        self._targets = self._request.targets(self._stations)
        return pool._replace(offsets=CubicSpline(old, pool.offsets, axis=1)(self._stations))

    def _mobility(self, of_tolerances: np.ndarray) -> np.ndarray:
        virtual = np.where(self._is_free_axis, 1.0, of_tolerances[:, None] * self._may_turn)
        return np.c_[np.ones((len(virtual), self._size)), virtual]

    def _without_drift(self, seeds: np.ndarray, mobility: np.ndarray) -> TrackPool:
        return TrackPool(seeds, mobility, np.zeros((len(seeds), len(self._stations), seeds.shape[1])))

    def _random_candidates(self, count: int = _SEEDS) -> TrackPool:
        """Returns distinct solutions for the first poses, from seeds near the start and anywhere in the ranges."""
        count = _RIGID_SEEDS if self._is_rigid else count
        bounds, start, size = self._bounds, self._start, self._size
        low, high = np.maximum(bounds.low, start - 2 * np.pi), np.minimum(bounds.high, start + 2 * np.pi)
        spread = np.linspace(0, 1.5, count).clip(max=1)[:, None] * self._moves_a_tool
        joints = start + spread * (self._rng.uniform(low, high, (count, size)) - start)
        mobility = self._mobility(np.resize([0.0, _RELUCTANT, 0.0, 1.0], count))
        max_angles = self._request.max_angles
        angles = np.minimum(max_angles, np.pi) * self._rng.uniform(-1, 1, (count, len(max_angles)))
        seeds = np.c_[joints, angles * (mobility[:, size:] == 1)]
        # A hinge with a whole turn of range can reach any angle, so it is wrapped afterwards and not held back.
        wraps = self._periodic & (bounds.high - bounds.low >= 2 * np.pi)
        ranges = np.c_[np.where(wraps, [[-np.inf], [np.inf]], [bounds.low, bounds.high]), [-max_angles, max_angles]]
        seeds, errors = self._tracker.projected(self._targets[:1], seeds, mobility, ranges)
        seeds[:, :size] -= 2 * np.pi * np.round((seeds[:, :size] - start) / (2 * np.pi)) * wraps
        reached = np.flatnonzero(errors <= max(CONVERGED, errors.min()))  # A near miss serves to explain a failure.
        _, distinct = np.unique(np.round(np.c_[seeds, mobility][reached], 2) + 0.0, axis=0, return_index=True)
        return self._without_drift(seeds, mobility).rows(reached[distinct])

    def _children(self, ranking: _Ranking, pinned: bool) -> TrackPool:
        """Returns good candidates with one more smooth shift in the null space, which ends where they had trouble."""
        rng = self._rng
        stations = self._stations
        parents = (min(_PARENTS, len(ranking.reach)) * rng.random(_CHILDREN) ** 2).astype(int)
        seeds, mobility, offsets = ranking.candidates.rows(parents)
        reach = ranking.reach[parents]
        trouble = np.where(reach < len(stations), reach, ranking.lost_time[parents].argmax(1))

        size = self._size
        amplitudes = np.r_[np.where(self._moves_a_tool, 1.0, 0.0), np.minimum(self._request.max_angles, 1.5)]
        shifts = amplitudes * rng.normal(size=seeds.shape) * 10 ** rng.uniform(-1, 0.1, (_CHILDREN, 1))
        q = ranking.states[parents, trouble, :size]
        shifts[:, :size] = np.where(q < self._bounds.low, abs(shifts[:, :size]) + 0.3, shifts[:, :size])
        shifts[:, :size] = np.where(q > self._bounds.high, -abs(shifts[:, :size]) - 0.3, shifts[:, :size])

        # Progress is measured as the first stations were laid out, so that a shift stays gentle where they are dense.
        progress = _progress(self._request.curve, stations)
        widths = 6 * max(progress[-1] / 4, 2) ** rng.random((_CHILDREN, 1))
        to_trouble = (progress - progress[trouble, None]) / widths
        to_trouble += rng.uniform(-0.1, 0.3, (_CHILDREN, 1))
        shares = _smooth_step(to_trouble + 1) - rng.integers(2, size=(_CHILDREN, 1)) * _smooth_step(to_trouble - 0.5)
        first = shares[:, :1]
        if not pinned:
            seeds = seeds + first * shifts
        return TrackPool(seeds, mobility, offsets + (shares - first)[..., None] * shifts[:, None])

    def _ranked(self, pool: TrackPool, pinned: bool) -> _Ranking:
        """Tracks the candidates, and ranks them. Collisions are checked only until the best is known."""
        size = self._size
        drift = np.diff(pool.offsets, axis=1, prepend=0.0)
        states, errors = self._tracker.tracked(self._targets, pool.seeds, pool.mobility, drift)
        q = states[..., :size]
        valid = (errors <= CONVERGED) & within_orientation_tolerance(self._request, states[..., size:])
        valid &= self._wind(q, valid, pinned)
        valid[:, 0] &= (abs(q[:, :1] - self._avoided).max(2) > _MAX_JOINT_STEP).all(1)
        valid[:, 1:] &= (abs(np.diff(q, axis=1)).max(2) <= _MAX_JOINT_STEP) | self._is_divisible(slice(None))
        reach = _leading(valid)
        cost, lost_time = self._costs(states)

        unchecked = np.lexsort((cost, -reach))
        for batch in np.split(unchecked, [1, 5]):
            passed = np.arange(len(self._stations)) < reach[batch, None]
            free = passed.copy()
            free[passed] = self._collisions.ask("colliding_pairs", q[batch][passed])[:, 0] == NO_COLLISION
            reach[batch] = _leading(free)
            if (reach[batch] == len(self._stations)).any():
                break
        order = np.lexsort((cost, -reach))
        return _Ranking(pool.rows(order), states[order], errors[order], reach[order], cost[order], lost_time[order])

    def _wind(self, q: np.ndarray, tracked: np.ndarray, pinned: bool) -> np.ndarray:
        """Adds whole turns to `q`, so that each track stays within the ranges for longest. Returns where it does."""
        low, high = self._bounds.low - 1e-6, self._bounds.high + 1e-6
        if not pinned:
            fewest = np.ceil((low - np.minimum.accumulate(q, axis=1)) / (2 * np.pi))
            most = np.floor((high - np.maximum.accumulate(q, axis=1)) / (2 * np.pi))
            last = (_leading(tracked & (fewest <= most).all(2)) - 1).clip(0)
            rows = np.arange(len(q))
            turns = np.round((self._start - q[:, 0]) / (2 * np.pi)).clip(fewest[rows, last], most[rows, last])
            q += 2 * np.pi * (turns * self._periodic)[:, None]
        return ((q >= low) & (q <= high)).all(2)

    def _costs(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each track's cost, and the time that it loses in each step by the limits on its joints."""
        request = self._request
        q = states[..., : self._size]
        max_velocity, max_acceleration, _ = self._bounds.rates
        lengths = np.diff(self._stations)
        slopes = np.diff(q, axis=1) / lengths[:, None]
        seconds_per_metre = (abs(slopes) / max_velocity).max(2)
        travel = seconds_per_metre @ lengths
        bends = (abs(np.diff(slopes, axis=1)) / max_acceleration).max(2) * 2 / (lengths[:-1] + lengths[1:])
        bends[:, np.isin(self._stations[1:-1], request.curve.corners)] = 0.0
        seconds_per_metre[:, 1:] = np.maximum(seconds_per_metre[:, 1:], np.sqrt(bends))
        entry = (abs(q[:, 0] - self._start) / max_velocity).max(1)
        bounded = self._may_turn & ~self._is_free_axis
        tolerance_used = (abs(states[..., self._size :][..., bounded]) / request.max_angles[bounded]).mean(1).sum(1)
        cost = entry + travel + 3 * tolerance_used
        if request.speed is None:
            return cost + seconds_per_metre @ lengths, 0 * seconds_per_metre
        # Finite differences miss the peaks, so a track counts as slow a little before it reaches a limit.
        lost_time = (seconds_per_metre - 0.85 / request.speed).clip(0) * lengths
        lost_time[:, request.curve.in_place[request.curve.segment_at(self._stations[:-1])]] = 0.0
        return cost + _LOST_TIME_WEIGHT * lost_time.sum(1), lost_time

    def _fault(self, ranking: _Ranking) -> PathFault:
        """Explains why the best candidate gets no further."""
        k = int(ranking.reach[0])
        state = ranking.states[0, k]
        q = state[: self._size]
        bounds = self._bounds
        beyond = np.maximum(bounds.low - q, q - bounds.high)
        if ranking.errors[0, k] > CONVERGED:
            cause = "the tool's pose is out of reach."
        elif not within_orientation_tolerance(self._request, state[self._size :]):
            cause = "the tool would turn by more than its orientation_tolerance."
        elif beyond.max() > 1e-6:
            joint = int(beyond.argmax())
            name = self._collisions.joints.names[joint]
            cause = f"{name!r} leaves its range of {bounds.low[joint]:.4g} to {bounds.high[joint]:.4g}."
        elif (pair := self._collisions.ask("colliding_pairs", q[None])[0].astype(int))[0] != NO_COLLISION:
            cause = self._reasons.fault(q, *pair.tolist())
        else:
            cause = JUMP
        return PathFault(self._stations[k], cause)


def _leading(valid: np.ndarray) -> np.ndarray:
    """Returns how many entries of each row are true before the first that is false."""
    return np.logical_and.accumulate(valid, axis=1).sum(1)


def _smooth_step(x: np.ndarray) -> np.ndarray:
    x = x.clip(0, 1)
    return x**3 * (10 - 15 * x + 6 * x**2)


def _progress(curve: PoseCurve, distances: np.ndarray) -> np.ndarray:
    """Returns how many stations it takes to reach each distance."""
    steps = np.maximum(np.diff(curve.knots) / _STATION_METRES, np.diff(curve.turns) / _STATION_RADIANS)
    return np.interp(distances, curve.knots, np.r_[0, np.cumsum(steps)])


def _stations(curve: PoseCurve) -> np.ndarray:
    """Returns the distances at which the candidates are tracked. They include the corners."""
    at_knots = _progress(curve, curve.knots)
    sections = (
        np.linspace(first, last, max(math.ceil(last - first), 4), endpoint=False)[1:]
        for first, last in itertools.pairwise(_progress(curve, curve.corners))
    )
    return np.union1d(curve.corners, np.interp(np.concatenate([*sections]), at_knots, curve.knots))


def _periodic_joints(joints: JointSet) -> np.ndarray:
    """Returns, for each joint, whether a whole turn of it leaves the robot as it was."""
    leaders = set(joints.leaders.values())
    return np.array([placed.joint.kind == "hinge" and placed.joint.name not in leaders for placed in joints.joints])


def _joints_that_move(joints: JointSet, tools: list[Site]) -> np.ndarray:
    dofs = {dof for tool in tools for dof in joints.tree.chains[tool.link]}
    columns = joints.driven_dofs(joints.qpos([0.0] * joints.size, joints.held_values()))
    return np.array([not dofs.isdisjoint(column) for column in columns])
