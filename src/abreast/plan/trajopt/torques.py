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

USABLE = 0.999  # of a limit, since torques are checked only at samples
_SAMPLES_PER_PIECE = 16


class Torques:
    def __init__(self, model: Model, joints: JointSet) -> None:
        self._joints, self._gravity, tree = joints, model.source.gravity, joints.tree
        carried: dict[int, list[MassProperties]] = {}
        for body, carrier, pose in zip(model.bodies, tree.weld_roots, tree.fixed_poses, strict=True):
            carried.setdefault(carrier, []).append(body.inertia.moved(pose))
        self._inertias = {link: MassProperties.joined(own) for link, own in carried.items() if link}
        if not any(own.has_inertia for own in self._inertias.values()):
            raise AbreastError(f"max_torque needs the links' masses, and the file of {model.name!r} gives none.")
        inputs = dict.fromkeys(("q", "qd", "qdd"), joints.size) | {"hold": len(joints.held_values())}
        self._rows = K.Rowwise(self.parts, inputs, K.Cpu(1), "float64")

    def parts(
        self, q: Sequence[Scalar], qd: Sequence[Scalar], qdd: Sequence[Scalar], held: Sequence[Scalar]
    ) -> list[list[Scalar]]:
        """Those that hold it against gravity, and those that move it."""
        joints = self._joints
        frames = Frames(joints.tree, joints.qpos(q, held))
        inertias = {link: own.moved(frames.poses[link]).about_origin() for link, own in self._inertias.items()}
        still, found, columns = [0.0] * len(q), [], joints.driven_dofs(frames.qpos)
        for gravity, rates, changes in ((self._gravity, still, still), (Vec3(), qd, qdd)):
            qvel = joints.spread(rates, frames.qpos)
            qacc = joints.accelerations(rates, changes, frames.qpos)
            parts = bias_accelerations(frames, qvel, gravity), frames.motions(qacc)
            accelerations = [a + b for a, b in zip(*parts, strict=True)]
            wrenches = inertial_wrenches(inertias, frames.motions(qvel), accelerations)
            rotors = [own.joint.armature * qacc[dof] for own in joints.tree.joints for dof in own.dofs]
            forces = frames.joint_forces(wrenches, rotors)
            found.append([sum(forces[dof] * ratio for dof, ratio in own.items()) for own in columns])
        return found

    def shares(self, state: Sequence[Sequence[Scalar]], held: Sequence[Scalar], most: Sequence[Scalar]) -> list[Scalar]:
        """Of what gravity leaves of each limit. They fall with the square of the duration."""
        return [
            abs(moving) / K.clip(limit - static * K.copysign(1.0, moving), 0.02 * limit)
            for static, moving, limit in zip(*self.parts(state[0], state[1], state[2], held), most, strict=True)
        ]

    def shortfall(self, states: np.ndarray, held: Sequence[float], most: np.ndarray) -> tuple[int, str] | None:
        """The state in which gravity alone most exceeds a limit, and which joint lacks how much there."""
        static = abs(np.split(self._rows(states, 0 * states, 0 * states, held), 2, axis=1)[0])
        row, k = np.unravel_index((static / most).argmax(), static.shape)
        if static[row, k] < USABLE * most[k]:
            return None
        joint = self._joints.joints[k].joint
        unit, lack = "N m" if joint.kind == "hinge" else "N", static[row, k] - most[k]
        excess = f"{lack:.4g} more than" if lack > 0 else "all of"
        needs = f"needs {static[row, k]:.4g} {unit} against gravity alone"
        return int(row), f"{joint.name!r} {needs}, which is {excess} its max_torque of {most[k]:.4g}."

    def slowing(self, curve: Curve, held: Sequence[float], most: np.ndarray) -> float:
        """The factor on its duration that would just meet the limits. It is infinite if gravity alone passes one."""
        times = curve.times(_SAMPLES_PER_PIECE)
        static, moving = np.split(self._rows(*(curve.at(times, k) for k in range(3)), held), 2, axis=1)
        if (abs(static) >= most).any():
            return np.inf
        return float(np.sqrt((abs(moving) / (most - static * np.sign(moving))).max()))
