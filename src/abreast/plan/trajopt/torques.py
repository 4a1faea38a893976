"""The joint forces that a motion needs, from gravity and the inertias of the links and rotors."""

from collections.abc import Sequence

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.model import Model
from abreast.plan.trajopt.curves import Curve
from abreast.sim.rigid.rnea import bias_accelerations, inertial_wrenches

USABLE_SHARE = 0.999  # of a limit. Some is kept in hand, since torques are checked only at samples
_SAMPLES_PER_PIECE = 16


class Torques:
    """Inverse dynamics of the planned joints by recursive Newton-Euler, without friction, damping or springs."""

    def __init__(self, model: Model, joints: JointSet) -> None:
        self._joints = joints
        self._gravity = model.source.gravity
        tree = joints.tree
        carried: dict[int, list[MassProperties]] = {}
        for body, carrier, pose in zip(model.bodies, tree.weld_roots, tree.fixed_poses, strict=True):
            carried.setdefault(carrier, []).append(body.inertia.moved(pose))
        self._inertias = {link: MassProperties.joined(bodies) for link, bodies in carried.items() if link}
        if not any(inertia.has_inertia for inertia in self._inertias.values()):
            raise AbreastError(f"max_torque needs the links' masses, and the file of {model.name!r} gives none.")
        inputs = dict.fromkeys(("q", "qd", "qdd"), joints.size) | {"hold": len(joints.held_values())}
        self._rows = K.Rowwise(self.parts, inputs, K.Cpu(1), "float64")

    def parts(
        self, q: Sequence[Scalar], qd: Sequence[Scalar], qdd: Sequence[Scalar], held: Sequence[Scalar]
    ) -> list[list[Scalar]]:
        """Traces the joint forces in two parts: those that hold the robot against gravity, and those that move it."""
        joints = self._joints
        frames = Frames(joints.tree, joints.qpos(q, held))
        inertias = {link: mass.moved(frames.poses[link]).about_origin() for link, mass in self._inertias.items()}
        still = [0.0] * len(q)
        columns = joints.driven_dofs(frames.qpos)
        parts = []
        for gravity, velocity, acceleration in ((self._gravity, still, still), (Vec3(), qd, qdd)):
            qvel = joints.spread(velocity, frames.qpos)
            qacc = joints.accelerations(velocity, acceleration, frames.qpos)
            bias = bias_accelerations(frames, qvel, gravity)
            accelerations = [a + b for a, b in zip(bias, frames.motions(qacc), strict=True)]
            wrenches = inertial_wrenches(inertias, frames.motions(qvel), accelerations)
            rotors = [placed.joint.armature * qacc[dof] for placed in joints.tree.joints for dof in placed.dofs]
            forces = frames.joint_forces(wrenches, rotors)
            parts.append([sum(forces[dof] * ratio for dof, ratio in column.items()) for column in columns])
        return parts

    def ratios(
        self, state: Sequence[Sequence[Scalar]], held: Sequence[Scalar], limits: Sequence[Scalar]
    ) -> list[Scalar]:
        """Traces each joint's force to move, over what gravity leaves of its limit. It goes with 1 / duration²."""
        return [
            abs(moving) / K.clip(limit - static * K.copysign(1.0, moving), 0.02 * limit)
            for static, moving, limit in zip(*self.parts(state[0], state[1], state[2], held), limits, strict=True)
        ]

    def shortfall(self, states: np.ndarray, held: Sequence[float], limits: np.ndarray) -> tuple[int, str] | None:
        """Returns the row in which gravity alone most exceeds a limit, and which joint lacks how much, or else None."""
        static = abs(np.split(self._rows(states, 0 * states, 0 * states, held), 2, axis=1)[0])
        row, k = np.unravel_index((static / limits).argmax(), static.shape)
        if static[row, k] < USABLE_SHARE * limits[k]:
            return None
        joint = self._joints.joints[k].joint
        unit = "N m" if joint.kind == "hinge" else "N"
        lack = static[row, k] - limits[k]
        excess = f"{lack:.4g} more than" if lack > 0 else "all of"
        needs = f"needs {static[row, k]:.4g} {unit} against gravity alone"
        return int(row), f"{joint.name!r} {needs}, which is {excess} its max_torque of {limits[k]:.4g}."

    def time_scale(self, curve: Curve, held: Sequence[float], limits: np.ndarray) -> float:
        """Returns the factor on a curve's duration that just meets the limits, or infinity if gravity passes one."""
        times = curve.times(_SAMPLES_PER_PIECE)
        static, moving = np.split(self._rows(*(curve.at(times, k) for k in range(3)), held), 2, axis=1)
        if (abs(static) >= limits).any():
            return np.inf
        return float(np.sqrt((abs(moving) / (limits - static * np.sign(moving))).max()))
