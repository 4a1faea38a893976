"""The gains and limits of a legged robot's position servos: from its file, or else from its inertia and efforts."""

import math
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.model.kinematics.tree import UNBOUNDED, Joint

# The error, in radians, at which a servo reaches its effort limit. Legs that stand crouched need to be stiffer.
_BIPED_ERROR = 0.83
_MULTILEGGED_ERROR = 0.3
_MAX_FREQUENCY = 80.0  # in rad/s. A stiffer servo on a light joint would ring at a real controller's rate.
_DAMPING_RATIO = 0.45
_LEAST_OWN_DAMPING = 0.3  # the share of the wanted damping that a servo adds, however much the joint has


class LegServo(NamedTuple):
    """torque = kp (target − position) − kd velocity, with the target clipped to `target_limits`."""

    kp: float
    kd: float
    target_limits: tuple[float, float] = UNBOUNDED


def servo_in_file(model: mujoco.MjModel, joint_id: int) -> LegServo | None:
    """Return the position servo that the file puts on a joint, if it has one."""
    on_joint = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)) & (model.actuator_trnid[:, 0] == joint_id)
    for actuator in np.flatnonzero(on_joint).tolist():
        _, by_length, by_speed = model.actuator_biasprm[actuator, :3].tolist()
        is_affine = model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_AFFINE)
        if is_affine and by_length < 0 and math.isclose(model.actuator_gainprm[actuator, 0], -by_length):
            gear = float(model.actuator_gear[actuator, 0])
            control = model.actuator_ctrladr[actuator]
            low, high = sorted((model.actuator_ctrlrange[control] / gear).tolist())
            limits = (low, high) if model.actuator_ctrllimited[control] else UNBOUNDED
            return LegServo(-by_length * gear**2, abs(by_speed) * gear**2, limits)
    return None


def derived_kp(joint: Joint, inertia: float, kp_for_weight: float, feet: int) -> float:
    """Return the stiffness for a joint, given its apparent inertia and the stiffness that carries the robot well."""
    error = _BIPED_ERROR if feet == 2 else _MULTILEGGED_ERROR
    return min(joint.max_effort / error, kp_for_weight, inertia * _MAX_FREQUENCY**2)


def derived_kd(joint: Joint, inertia: float, kp: float) -> float:
    wanted = 2 * _DAMPING_RATIO * math.sqrt(kp * inertia)
    return max(wanted - joint.damping, _LEAST_OWN_DAMPING * wanted)
