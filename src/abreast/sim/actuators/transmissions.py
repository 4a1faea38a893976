"""A transmission connects an actuator to a joint, a tendon or a site, and gives it a length and moment arms."""

import math

import mujoco

from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, dot
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.kinematics.coordinates import Coordinate, linear_combination, scaled_wrenches
from abreast.sim.rigid.kinematics.motion import Motion
from abreast.sim.rigid.model import RigidModel


def transmission(model: RigidModel, actuator: int, motion: Motion, tendons: list[Coordinate]) -> Coordinate:
    """Return an actuator's length and its gradient, which are MuJoCo's `actuator_length` and `actuator_moment`."""
    mj = model.mujoco
    kind = enum_name(mujoco.mjtTrn, mj.actuator_trntype[actuator])
    gear = mj.actuator_gear[actuator].tolist()
    target, reference_site = mj.actuator_trnid[actuator].tolist()
    if kind == "tendon":
        length, gradient, wrenches = tendons[target]
        return Coordinate(gear[0] * length, linear_combination((gear[0], gradient)), scaled_wrenches(wrenches, gear[0]))
    if kind == "site":
        return _site_transmission(model, motion, target, reference_site, Vec3(*gear[:3]), Vec3(*gear[3:]))
    joint = model.tree.joints[target]
    gear = gear[: len(joint.dofs)]
    q = motion.qpos[joint.positions]
    if kind == "jointinparent" and len(q) >= 4:  # The gear's axis is in the parent's frame, but qvel is in the child's.
        gear[-3:] = Quat(*q[-4:]).normalised().matrix().apply_transposed(Vec3(*gear[-3:]))
    if joint.joint.kind == "free":
        length = 0.0
    elif joint.joint.kind == "ball":
        length = dot(gear, Quat(*q).log())
    else:
        length = dot(gear, q)
    return Coordinate(length, dict(zip(joint.dofs, gear, strict=True)))


def _site_transmission(
    model: RigidModel, motion: Motion, site: int, reference_site: int, force: Vec3, torque: Vec3
) -> Coordinate:
    """Return the transmission whose gear is a force and a torque at a site.

    With no reference site (−1), the gear is in the site's axes and the length is zero. Otherwise the gear is in the
    reference site's axes, and the length is the gear's dot product with the site's pose in that frame.
    """
    target = model.marker("site", site)
    base = target if reference_site < 0 else model.marker("site", reference_site)
    R_world_base = motion.pose(base).rotation
    on_target, on_base = (
        motion.wrench_at(marker, R_world_base.apply(force)) + Spatial(R_world_base.apply(torque))
        for marker in (target, base)
    )
    if reference_site < 0:
        return Coordinate(0.0, motion.gradient(target.link, on_target))
    rotation_vector = (motion.orientation(base).inverse() @ motion.orientation(target)).log()
    translation = R_world_base.apply_transposed(motion.separation(target, base))
    length = force.dot(translation) + torque.dot(rotation_vector)
    gradient = linear_combination(
        (1.0, motion.gradient(target.link, on_target, apart_from=base.link)),
        (-1.0, motion.gradient(base.link, on_base, apart_from=target.link)),
    )
    return Coordinate(length, gradient)


def servo_period(model: RigidModel, actuator: int) -> float:
    """Return the change of length over one full turn, for a position servo whose length wraps around. Otherwise, zero.

    The length wraps on a ball joint, and between two sites if the gear is a pure torque.
    """
    mj = model.mujoco
    is_position_servo = (
        enum_name(mujoco.mjtGain, mj.actuator_gaintype[actuator]) == "fixed"
        and enum_name(mujoco.mjtBias, mj.actuator_biastype[actuator]) == "affine"
        and enum_name(mujoco.mjtDyn, mj.actuator_dyntype[actuator]) in ("none", "integrator")
        and mj.actuator_gainprm[actuator, 0] == -mj.actuator_biasprm[actuator, 1]
    )
    if not is_position_servo:
        return 0.0
    kind = enum_name(mujoco.mjtTrn, mj.actuator_trntype[actuator])
    gear = mj.actuator_gear[actuator].tolist()
    target, reference_site = mj.actuator_trnid[actuator].tolist()
    if kind == "site" and reference_site >= 0 and not any(gear[:3]):
        return 2 * math.pi * math.hypot(*gear[3:])
    if kind in ("joint", "jointinparent") and model.tree.joints[target].joint.kind == "ball":
        return 2 * math.pi * math.hypot(*gear[:3])
    return 0.0
