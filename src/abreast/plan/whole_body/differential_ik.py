"""`ab.DifferentialIK`: one small step toward moving targets, as teleoperation needs at every tick."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import Hold, JointSelection, JointSet
from abreast.model.model import Model, require_model
from abreast.plan.collision.packed_scene import AttachedObject
from abreast.plan.collision.self_collision import exemptions_of
from abreast.plan.collision.world import CollisionWorld, require_plannable
from abreast.plan.constraint_values import BoundsTable, linearised_values
from abreast.plan.constraints import (
    Constraint,
    ConstraintFunction,
    StateConstraint,
    require_honoured,
    state_constraints,
)
from abreast.plan.goals import ToolTarget, target_row
from abreast.plan.ik.damped_least_squares import METRES_PER_RADIAN, tool_errors
from abreast.plan.limits import LimitsLike, as_limits, joint_bounds
from abreast.plan.pose_constraints import AnchoredConstraint, with_state_constraints
from abreast.plan.scene import Scene, hold_in
from abreast.plan.whole_body.driving import differential_columns
from abreast.plan.whole_body.safe_step import SELF_CLEARANCE, Linearisation, SafeStep

_POSTURE_RATE = 2.0  # how fast the joints that the tools leave free approach the posture, in 1/s


class DifferentialStep(NamedTuple):
    """The result of `DifferentialIK.step`."""

    q: np.ndarray  # the configuration after the step
    velocity: np.ndarray  # of the joints, during the step
    error: np.ndarray  # metres and radians from the targets after the step, the greatest over the tools


class DifferentialIK:
    """Moves tools toward their targets by one step at a time. Every step is certified, as a plan is.

    Args:
        link: the tool: a link or site, or a list of them.
        joints: those that move, as in `Kinematics`.
        start: the configuration from which constraints such as `Stance` take what they keep.
        constraints: a list of `StateConstraint`, `Stance`, `OnPlane` and the like.
        limits: a `Limits`, whose positions and velocities every step keeps within.
        clearance: the metres that the robot keeps from obstacles.
    """

    def __init__(
        self,
        model: Model,
        link: str | Sequence[str],
        joints: JointSelection = None,
        *,
        start: ArrayLike | None = None,
        constraints: Sequence[Constraint] = (),
        limits: LimitsLike = None,
        hold: Hold = None,
        clearance: float = 0.01,
    ) -> None:
        self.model = require_model("DifferentialIK", model)
        self.links = tuple(link) if isinstance(link, (list, tuple)) else (link,)
        if not self.links:
            raise AbreastError("DifferentialIK needs at least one link.")
        self._tools = [model.tree.frame(name) for name in self.links]
        self._joints = require_plannable(JointSet(model, joints))
        self.joint_names = self._joints.names
        self._hold = hold
        kinds = StateConstraint, AnchoredConstraint
        self._constraints = require_honoured(constraints, kinds, "DifferentialIK", "Write it as an ab.StateConstraint.")
        self._start = None if start is None else self._checked("start", start)
        self._device = K.Cpu(1)
        self._kernels = functools.cache(
            lambda functions: K.Kernel(functools.partial(self._trace, functions), "float64")
        )
        self._collisions = CollisionWorld(model, self._joints, self._device, exemptions_of(model, self._joints))
        self._steps = SafeStep(
            self._collisions,
            joint_bounds(as_limits(limits), self._joints),
            finite_number("clearance", clearance, SELF_CLEARANCE),
            differential_columns(model, self._joints),
        )
        self._constrain(None)
        self._lock = threading.Lock()

    def _constrain(self, scene: Scene | None) -> None:
        """Sets up the constraints for the loaded scene, whose attached objects shift the robot's balance."""
        constraints = state_constraints(with_state_constraints(self._constraints, self._start_pose, scene))
        self._kernel = self._kernels(tuple(each.function for each in constraints))
        self._steps.keep_to(constraints)
        self._payload = self._loaded_payload()

    def _loaded_payload(self) -> list[tuple[AttachedObject, float]]:
        return [(held, held.mass) for held in self._collisions.attachments if held.mass]

    @functools.cached_property
    def _kinematics(self) -> Kinematics:
        return Kinematics(self.model, self.joint_names, threads=1, dtype="float64", hold=self._hold)

    def _start_pose(self, link: str) -> Pose:
        if self._start is None:
            raise AbreastError(f"A constraint keeps {link!r} where it starts. Give DifferentialIK a start=.")
        return self._kinematics.pose(self._start, link)

    def _checked(self, name: str, q: ArrayLike) -> np.ndarray:
        array = finite_array(name, q).astype(float)
        if array.shape != (self._joints.size,):
            raise AbreastError(f"{name} needs {self._joints.describe()}, not shape {array.shape}.")
        return array

    def step(
        self,
        q: ArrayLike,
        targets: Mapping[str, ToolTarget] | ToolTarget,
        dt: float,
        scene: Scene | None = None,
        near: ArrayLike | None = None,
    ) -> DifferentialStep:
        """Returns the configuration `dt` seconds after `q`. Where the way is blocked, the robot slides or stops.

        Args:
            targets: a `Pose` or a position, or a dict of them by link. A tool that is left out moves freely.
            near: the posture that the joints prefer, as far as the targets leave them free.
        """
        q = self._checked("q", q)
        dt = positive_number("dt", dt)
        rows, is_used = self._target_rows(targets)
        drift = 0 * q if near is None else min(_POSTURE_RATE * dt, 1.0) * (self._checked("near", near) - q)
        with self._lock:
            hold = hold_in(scene, self._hold, self._joints)
            self._collisions.load(scene, hold)
            self._collisions.excuse()
            if self._loaded_payload() != self._payload:
                self._constrain(scene)
            held = self._joints.held_values(hold)
            linearise = functools.partial(self._linearise, np.array([*held, 0.0]), rows, is_used)
            change = self._steps.solve(q, held, dt, drift, linearise)
            errors = np.linalg.norm(linearise(q + change).tools[:, -1].reshape(-1, 2, 3), axis=2)
        return DifferentialStep(q + change, change / dt, errors.max(0, initial=0) / [1.0, METRES_PER_RADIAN])

    def _target_rows(self, targets: Mapping[str, ToolTarget] | ToolTarget) -> tuple[np.ndarray, np.ndarray]:
        by_link = targets if isinstance(targets, Mapping) else {self.links[0]: targets}
        rows = np.zeros((len(self.links), 7))
        for link, target in by_link.items():
            if link not in self.links:
                raise unknown_name("tool", link, map(str, self.links))
            row = target_row(target)
            if row.ndim != 1:
                raise AbreastError(f"A step takes one target for {link!r}, not {len(row)}. For many, use ab.IK.")
            rows[self.links.index(link)] = row
        return rows, np.repeat([link in by_link for link in self.links], 6)

    def _trace(
        self,
        functions: Sequence[ConstraintFunction],
        held_values: K.Array,
        targets: K.Array,
        table: K.Array,
        configuration: K.Array,
        out: K.Array,
    ) -> None:
        joints = self._joints
        q = [configuration[k] for k in range(joints.size)]
        held = [held_values[k] for k in range(len(joints.held_values()))]
        frames = Frames(joints.tree, joints.qpos(q, held))
        rows = []
        for k, tool in enumerate(self._tools):
            pose = [targets[k, column] for column in range(7)]
            jacobian, errors = tool_errors(joints, frames, tool, Vec3(*pose[:3]), Quat(*pose[3:]))
            rows += [[*gradient, error] for gradient, error in zip(jacobian, errors, strict=True)]
        rows += [[*gradient, x] for x, gradient in linearised_values(functions, joints, held, q, BoundsTable(table))]
        for i, row in enumerate(rows):
            for j, entry in enumerate(row):
                if isinstance(entry, K.Value) or entry:
                    out[K.index(), i, j] = entry

    def _linearise(self, held: np.ndarray, targets: np.ndarray, is_used: np.ndarray, q: np.ndarray) -> Linearisation:
        table = self._steps.table
        out = np.zeros((1, len(is_used) + len(table), len(q) + 1))
        self._kernel.launch(1, held, targets, table if len(table) else np.zeros((1, 3)), q, out, device=self._device)
        return Linearisation(out[0, : len(is_used)][is_used], out[0, len(is_used) :])
