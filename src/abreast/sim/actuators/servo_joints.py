"""The joints that a model's position servos drive."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import mujoco

from abreast.errors import AbreastError, unknown_name
from abreast.model.model import Model, require_model
from abreast.sim.mjcf_names import enum_name


class ServoJoint(NamedTuple):
    """A position servo on a hinge or a slide. Its control is a target for `gear` × the joint's position."""

    ctrl: int  # the places in `ctrl`, `qpos` and `qvel`
    position: int
    dof: int
    gear: float
    limits: tuple[float, float]  # of the joint's position


def servo_joints(model: Model, actuators: Iterable[str], user: str) -> list[ServoJoint]:
    """Return the joint of each named actuator, or raise an error that says that `user` needs position servos."""
    mj = require_model(user, model).source.compiled
    remedy = 'Load a URDF with actuators="servo", or use <position> actuators in MJCF.'
    servos = []
    for name in actuators:
        if name not in model.actuator_names:
            raise unknown_name("actuator", name, model.actuator_names)
        k = model.actuator_names.index(name)
        joint = int(mj.actuator_trnid[k, 0])
        is_on_joint = enum_name(mujoco.mjtTrn, mj.actuator_trntype[k]).startswith("joint")
        is_servo = enum_name(mujoco.mjtBias, mj.actuator_biastype[k]) == "affine" and mj.actuator_biasprm[k, 1] < 0
        if not (is_on_joint and is_servo and model.tree.joints[joint].joint.nv == 1):
            raise AbreastError(f"{user} needs position servos on hinges or slides, and {name!r} is not one. {remedy}")
        low, high = mj.jnt_range[joint].tolist() if mj.jnt_limited[joint] else (-math.inf, math.inf)
        places = mj.actuator_ctrladr[k], mj.jnt_qposadr[joint], mj.jnt_dofadr[joint]
        ctrl, position, dof = map(int, places)
        servos.append(ServoJoint(ctrl, position, dof, float(mj.actuator_gear[mj.actuator_outadr[k], 0]), (low, high)))
    if not servos:
        raise AbreastError(f"{user} needs position servos, and has been given no actuator. {remedy}")
    return servos
