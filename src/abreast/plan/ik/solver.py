"""`ab.IK`: configurations that bring tools to poses."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.model.kinematics.joint_set import Hold, JointSelection, JointSet
from abreast.model.model import Model, require_model
from abreast.plan.collision.self_collision import exemptions_of
from abreast.plan.collision.world import CollisionWorld, require_plannable
from abreast.plan.ik.damped_least_squares import Settings, Solver
from abreast.plan.scene import Scene, hold_in

_STEPS_FOR_ALL_LANES = 4000  # So a target that is out of reach gets the same number of seeds on any device.
_STEPS_TO_COMPARE = 1200
_TARGETS_AT_ONCE = 2048  # so that Ctrl-C is seen


class Found(NamedTuple):
    """Where it is not solved, `q` is the nearest miss."""

    q: np.ndarray  # (n, joints)
    solved: np.ndarray  # (n,)
    error: np.ndarray  # (n, 2): metres and radians, the greatest over the tools


class IK:
    """Args:
    link: the tool: a link or site, or a list of them.
    joints: those to solve for, as in `Kinematics`.
    """

    def __init__(
        self,
        model: Model,
        link: str | Sequence[str],
        joints: JointSelection = None,
        device: str | K.Device = "cpu",
        threads: int | None = None,
        *,
        _collisions: CollisionWorld | None = None,
    ) -> None:
        self.model, self.device = require_model("IK", model), K.get_device(device, threads)
        self.links = tuple(link) if isinstance(link, (list, tuple)) else (link,)
        if not self.links:
            raise AbreastError("IK needs at least one link.")
        self._joints = require_plannable(JointSet(model, joints))
        self.joint_names, self._collisions, self._lock = self._joints.names, _collisions, threading.Lock()
        self._limits = np.array([placed.joint.limits for placed in self._joints.joints]).T
        tools = [model.tree.frame(name) for name in self.links]
        self._kernels = [K.Kernel(Solver(self._joints, tools, checks), groups=True) for checks in (False, True)]

    def solve(
        self,
        pose: Any,
        scene: Scene | None = None,
        seed: int = 0,
        *,
        near: Any = None,
        hold: Hold = None,
        tolerance: tuple[float, float] = (1e-3, 1e-2),
        thorough: bool = True,
    ) -> Found:
        """Within the joint limits. One pose, with no first axis, gives one answer without it.

        Args:
            pose: a `Pose`, or an array (n, 3) for a position alone. For several tools, a dict of these by link.
            scene: answers must not touch it, nor the robot itself. `ab.Scene()` asks for only the latter.
            near: of the answers, give the one nearest to this posture, or to each target's own.
            tolerance: in metres and radians. Answers are mostly ten times as good.
            thorough: with `near`, go on to try other seeds after the first has found an answer.
        """
        hold = hold_in(scene, hold, self._joints)
        targets, size = self._targets(pose), self._joints.size
        rows, limits = targets.reshape(-1, targets.shape[-1]), finite_array("tolerance", tolerance)
        if limits.shape != (2,) or limits.min() < 1e-6:
            raise AbreastError(f"tolerance is metres and radians, each 1e-6 or more, not {tolerance!r}.")
        postures = np.zeros(size) if near is None else finite_array("near", near)
        if postures.shape not in ((size,), (len(rows), size)):
            raise AbreastError(
                f"near needs {self._joints.describe()}, or a row for each pose, not shape {postures.shape}."
            )
        postures = np.broadcast_to(postures.clip(*self._limits), (len(rows), size))
        lanes, device = self.device.lanes(K.float32), self.device
        least = _STEPS_TO_COMPARE // lanes if near is not None and thorough else 0
        settings = Settings(
            whole_number("seed", seed, 0),
            0,
            max(_STEPS_FOR_ALL_LANES // lanes, 200),
            least,
            float(limits[0]),
            float(limits[1]),
            near is not None,
        )
        held, answers = (
            device.asarray(np.array([*self._joints.held_values(hold), 0], np.float32)),
            [np.zeros((0, size + 3))],
        )
        with self._lock:
            tables = None if scene is None else self._loaded(scene, hold).tables
            for first in range(0, len(rows), _TARGETS_AT_ONCE):
                inputs = [
                    device.asarray(own[first : first + _TARGETS_AT_ONCE].astype(np.float32)) for own in (rows, postures)
                ]
                found = device.empty((len(inputs[0]), size + 3), K.float32)
                arguments = tables, held, settings._replace(first=first), *inputs, found
                self._kernels[scene is not None].launch(len(found), *arguments, device=device)
                answers.append(device.to_numpy(found))
        answer = np.concatenate(answers).reshape(*targets.shape[:-1], size + 3)
        return Found(answer[..., :size].clip(*self._limits), answer[..., -1] > 0, answer[..., size:-1])

    def _loaded(self, scene: Scene, hold: Hold) -> CollisionWorld:
        if self._collisions is None:
            exemptions = exemptions_of(self.model, self._joints)
            self._collisions = CollisionWorld(self.model, self._joints, self.device, exemptions)
        self._collisions.load(scene, hold)
        return self._collisions

    def _targets(self, pose: Any) -> np.ndarray:
        poses = pose if isinstance(pose, Mapping) else {self.links[0]: pose}
        for name in poses:
            if name not in self.links:
                raise unknown_name("tool", name, map(str, self.links))
        if len(poses) != len(self.links):
            raise AbreastError(f"This IK needs a dict with a pose for each of {list(self.links)}.")
        rows = [target_row(poses[link]) for link in self.links]
        try:
            return np.concatenate(np.broadcast_arrays(*rows), axis=-1)
        except ValueError:
            raise AbreastError(f"The tools have different numbers of poses: {[len(own) for own in rows]}.") from None


def target_row(pose: Any) -> np.ndarray:
    """(..., 7), with zeros for the quaternion of a position alone."""
    position = finite_array("A target's position", pose.position if isinstance(pose, Pose) else pose)
    if position.shape[-1:] != (3,) or position.ndim > 2:
        raise AbreastError(
            f"A target is an ab.Pose or a position, or a row of them, not an array of shape {position.shape}."
        )
    wxyz = finite_array("A target's wxyz", pose.wxyz) if isinstance(pose, Pose) else np.zeros((*position.shape[:-1], 4))
    return np.concatenate([position, wxyz], axis=-1)
