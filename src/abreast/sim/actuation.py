"""Actuators on joints: force = gain × control + bias, where both may be affine in length and velocity."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from abreast import kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.sim.matrix import Entries
from abreast.sim.mechanism import Mechanism
from abreast.sim.state import Parameters


class Actuation(NamedTuple):
    lengths: list[Scalar]
    velocities: list[Scalar]
    forces: list[Scalar]
    joint_forces: list[Scalar]
    damping: Entries  # −∂ joint_forces / ∂ qvel, for an implicit integrator


def actuate(
    mechanism: Mechanism, parameters: Parameters, qpos: Sequence[Scalar], qvel: Sequence[Scalar], ctrl: Sequence[Scalar]
) -> Actuation:
    mj, tree = mechanism.mujoco, mechanism.tree
    damping: dict[tuple[int, int], Scalar] = defaultdict(float)
    result = Actuation([], [], [], [0.0] * tree.nv, damping)
    for k, control in enumerate(ctrl):
        placed = tree.joints[mj.actuator_trnid[k, 0]]
        gear, q = mj.actuator_gear[k, : len(placed.dofs)].tolist(), qpos[placed.positions]
        length = 0.0 if placed.joint.kind == "free" else dot(gear, Quat(*q).log() if len(q) == 4 else q)
        velocity = dot(gear, [qvel[dof] for dof in placed.dofs])
        force, slope = _force(mechanism, parameters, k, control, length, velocity)
        result.lengths.append(length)
        result.velocities.append(velocity if mechanism.enabled("actuation") else 0.0)
        result.forces.append(force)
        for i, ratio in zip(placed.dofs, gear, strict=True):
            result.joint_forces[i] = result.joint_forces[i] + ratio * force
            for j, other in zip(range(placed.dofs.start, i + 1), gear, strict=False):
                damping[i, j] = damping[i, j] - slope * (ratio * other)
    for index in np.flatnonzero(mj.jnt_actfrclimited) if mechanism.enabled("actuation") else ():
        dof = tree.joints[index].dofs.start
        total, slope = result.joint_forces[dof], damping[dof, dof]
        result.joint_forces[dof], damping[dof, dof] = _saturated(total, slope, *mj.jnt_actfrcrange[index].tolist())
    return result


def _force(
    mechanism: Mechanism, parameters: Parameters, k: int, control: Scalar, length: Scalar, velocity: Scalar
) -> tuple[Scalar, Scalar]:
    """An actuator's force, and its derivative by the velocity."""
    mj, group = mechanism.mujoco, int(mechanism.mujoco.actuator_group[k])
    if not mechanism.enabled("actuation"):
        return 0.0, 0.0
    if mj.actuator_ctrllimited[k] and mechanism.enabled("clampctrl"):
        control = K.clip(control, *mj.actuator_ctrlrange[k].tolist())
    gain, bias = parameters("actuator_gainprm", k)[:3], parameters("actuator_biasprm", k)[:3]
    if mj.actuator_gaintype[k] == int(mujoco.mjtGain.mjGAIN_FIXED):
        gain[1:] = 0.0, 0.0
    if mj.actuator_biastype[k] == int(mujoco.mjtBias.mjBIAS_NONE):
        bias = [0.0, 0.0, 0.0]
    force = dot(gain, (1.0, length, velocity)) * control + dot(bias, (1.0, length, velocity))
    slope = gain[2] * control + bias[2]
    if 0 <= group <= 30 and mj.opt.disableactuator >> group & 1:
        force = slope = 0.0
    return (
        _saturated(force, slope, *parameters("actuator_forcerange", k))
        if mj.actuator_forcelimited[k]
        else (force, slope)
    )


def _saturated(force: Scalar, slope: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    return K.clip(force, low, high), K.where((force > low) & (force < high), slope, 0.0)
