"""What an actuator acts on: a joint, a tendon, or a site."""

import math

import mujoco

from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, dot
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import Coordinate, Motion, combined, scaled
from abreast.sim.rigid.unsupported import member


def transmission(model: RigidModel, k: int, motion: Motion, tendons: list[Coordinate]) -> Coordinate:
    """Return actuator k's length and its gradient: MuJoCo's `actuator_length` and `actuator_moment`."""
    mj = model.mujoco
    kind = member(mujoco.mjtTrn, mj.actuator_trntype[k])
    gear = mj.actuator_gear[k].tolist()
    target, reference = mj.actuator_trnid[k].tolist()
    if kind == "tendon":
        length, gradient, wrenches = tendons[target]
        return Coordinate(gear[0] * length, combined((gear[0], gradient)), scaled(wrenches, gear[0]))
    if kind == "site":
        return _on_site(model, motion, target, reference, Vec3(*gear[:3]), Vec3(*gear[3:]))
    placed = model.tree.joints[target]
    gear = gear[: len(placed.dofs)]
    q = motion.qpos[placed.positions]
    if kind == "jointinparent" and len(q) >= 4:
        gear[-3:] = Quat(*q[-4:]).normalised().matrix().apply_transposed(Vec3(*gear[-3:]))
    length = 0.0 if placed.joint.kind == "free" else dot(gear, Quat(*q).log() if len(q) == 4 else q)
    return Coordinate(length, dict(zip(placed.dofs, gear, strict=True)))


def _on_site(model: RigidModel, motion: Motion, site: int, reference: int, force: Vec3, torque: Vec3) -> Coordinate:
    """The gear is a force and a torque, in the axes of the reference site if there is one, or else of the site."""
    target_site = model.marker("site", site)
    base = target_site if reference < 0 else model.marker("site", reference)
    axes = motion.pose(base).rotation
    wrenches = [
        motion.wrench_at(marker, axes.apply(force)) + Spatial(axes.apply(torque)) for marker in (target_site, base)
    ]
    if reference < 0:
        return Coordinate(0.0, motion.gradient(target_site.link, wrenches[0]))
    turn = (motion.orientation(base).inverse() @ motion.orientation(target_site)).log()
    return Coordinate(
        force.dot(axes.apply_transposed(motion.separation(target_site, base))) + torque.dot(turn),
        combined(
            (1.0, motion.gradient(target_site.link, wrenches[0], apart_from=base.link)),
            (-1.0, motion.gradient(base.link, wrenches[1], apart_from=target_site.link)),
        ),
    )


def servo_period(model: RigidModel, k: int) -> float:
    """Return the length of one turn, for a position servo on a ball joint or between two sites; otherwise zero."""
    mj = model.mujoco
    kind = member(mujoco.mjtTrn, mj.actuator_trntype[k])
    gear = mj.actuator_gear[k].tolist()
    servo = (
        member(mujoco.mjtGain, mj.actuator_gaintype[k]) == "fixed"
        and member(mujoco.mjtBias, mj.actuator_biastype[k]) == "affine"
        and member(mujoco.mjtDyn, mj.actuator_dyntype[k]) in ("none", "integrator")
        and mj.actuator_gainprm[k, 0] == -mj.actuator_biasprm[k, 1]
    )
    if servo and kind == "site" and mj.actuator_trnid[k, 1] >= 0 and not any(gear[:3]):
        return 2 * math.pi * math.hypot(*gear[3:])
    ball = kind.startswith("joint") and model.tree.joints[mj.actuator_trnid[k, 0]].joint.kind == "ball"
    return 2 * math.pi * math.hypot(*gear[:3]) if servo and ball else 0.0
