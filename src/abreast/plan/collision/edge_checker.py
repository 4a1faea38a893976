"""Checks many straight motions in parallel, and says what blocks each."""

import numpy as np

import abreast.kernel as K
from abreast.kernel import Condition, Integer, Scalar
from abreast.plan.collision.checker import CollisionCheck
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.results import CheckResult, Witness
from abreast.plan.collision.tables import CollisionTables, MirroredArray
from abreast.plan.collision.world import CollisionWorld

# What is known of a node or an edge. A search may use those below `UNCERTIFIED`.
UNKNOWN, LOOKS_FREE, CERTIFIED, UNCERTIFIED, HITS_ROBOT = range(5)
HITS_OBSTACLE = 5  # plus the obstacle's row

_MOTIONS_PER_LAUNCH = 2048  # Ctrl-C is seen between launches.
_MOTIONS_PER_TASK = 8
_FEW = 64  # Waking other threads would take longer than checking this many motions.


class _BlockerResult(CheckResult):
    """Records what the first collision is with."""

    def __init__(self) -> None:
        super().__init__()
        self.status: K.Var[Integer] = K.Var(LOOKS_FREE, uniform=True)

    def report(
        self, lanes: Condition, part: Integer, other: Integer, distance: Scalar = 0.0, witness: Witness | None = None
    ) -> None:
        is_first = K.any_lane(lanes & self.live.value) & self.searching.value
        self.status.value = K.where(is_first, K.where(other >= 0, HITS_OBSTACLE + other, HITS_ROBOT), self.status.value)
        super().report(lanes, part, other)


class EdgeChecker:
    """Gives each group one motion at a time. The result for a motion depends on nothing but it and the scene."""

    def __init__(self, collisions: CollisionWorld, resolution: float | None) -> None:
        self._collisions = collisions
        self._resolution = None if resolution is None else float(resolution)
        device = collisions.device
        self._motions = MirroredArray(device, (_MOTIONS_PER_LAUNCH, 2, collisions.joints.size), K.float32)
        self._statuses = MirroredArray(device, (_MOTIONS_PER_LAUNCH,), K.int32)
        self._kernel = K.Kernel(self._trace, groups=True)
        self._tables: CollisionTables | None = None

    def _trace(
        self,
        tables: CollisionTables,
        resolution: Scalar | None,
        motions: K.Array,
        statuses: K.Array,
        per_group: Integer,
        count: Integer,
        certify: Condition,
    ) -> None:
        joints = self._collisions.joints
        validator = MotionValidator(joints, tables, resolution, K.Var(0, uniform=True))
        for k in K.loop(K.group() * per_group, K.minimum((K.group() + 1) * per_group, count)):
            validator.work.value = 0
            start, change = ([motions[k, row, joint] for joint in range(joints.size)] for row in range(2))
            # These are the states of `MotionValidator.looks_free`, which `is_free` takes as checked.
            t = (K.lane() + 1) * (1.0 / K.lanes())
            result = _BlockerResult()
            CollisionCheck(joints, tables, [a + t * b for a, b in zip(start, change, strict=True)], result, whole=False)
            with K.when(certify & result.searching.value):
                end = [a + b for a, b in zip(start, change, strict=True)]
                result.status.value = K.where(validator.is_free(start, end), CERTIFIED, UNCERTIFIED)
            statuses[k] = result.status.value

    def prepare(self) -> None:
        """Compiles the kernel, and binds it to the collision tables, unless that is already done."""
        tables = self._collisions.tables
        if tables is not self._tables:
            arguments = tables, self._resolution, self._motions.array, self._statuses.array
            device = self._collisions.device
            per_group = 1 if device.asynchronous else _MOTIONS_PER_TASK
            self._together = self._kernel.bind(
                _MOTIONS_PER_LAUNCH // per_group, *arguments, per_group, 0, False, device=device
            )
            alone = self._kernel.bind(1, *arguments, _FEW, 0, False, device=device)
            self._for_few = self._together if device.asynchronous else alone
            self._tables = tables

    def statuses(self, motions: np.ndarray, certify: bool) -> np.ndarray:
        """Returns a status for each motion (count, 2, joints), which is a first state and the change from it."""
        self.prepare()
        statuses = np.empty(len(motions), np.int32)
        for first in range(0, len(motions), _MOTIONS_PER_LAUNCH):
            batch = motions[first : first + _MOTIONS_PER_LAUNCH]
            count = len(batch)
            self._motions.host[:count] = batch
            self._motions.push()
            (self._for_few if count <= _FEW else self._together)(count, certify)
            self._statuses.pull()
            statuses[first : first + count] = self._statuses.host[:count]
        return statuses

    def are_free(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns whether each straight motion is certified, given that its start is free."""
        return self.statuses(np.stack([starts, ends - starts], 1), certify=True) == CERTIFIED
