"""Giving a link its MuJoCo joints, with their armature, damping and friction, and coupling the joints that mimic."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.geometry.pose import Pose
from abreast.geometry.vector import tidy
from abreast.model.io.usd.articulation import UsdLink
from abreast.model.io.usd.joints import Dof
from abreast.model.io.usd.mjc import JOINT_FIELDS, copy_fields
from abreast.model.io.usd.stage import Prim
from abreast.model.kinematics.tree import JOINT_KINDS, UNBOUNDED
from abreast.model.options import LoadOptions

_OPEN_END = 100.0  # MuJoCo's ranges have two ends, so an absent one is put this far from the other, in m or rad.
_UNLIMITED_VELOCITY = 1e6  # This is PhysX's default.


class AddedJoint(NamedTuple):
    """A degree of freedom and its joint in the specification.

    Attributes:
        zero: The joint's position in MuJoCo where USD's is zero. It is the `ref` of a file that came from MJCF.
    """

    dof: Dof
    joint: mujoco.MjsJoint
    zero: float
    max_velocity: float


def add_joints(body: mujoco.MjsBody, link: UsdLink, scene: Prim, options: LoadOptions) -> Iterator[AddedJoint]:
    """Add the link's joints to its body. Their reference positions are those at which the file has the link."""
    in_degrees = scene.token("mjc:compiler:angle", ("degree", "radian"), "degree") == "degree"
    for usd_joint in link.joints:
        # MuJoCo takes each axis in the link's frame, which the later degrees of freedom have moved.
        frames = []
        T_link_dof = usd_joint.frames[1]
        if usd_joint.dofs and usd_joint.dofs[-1].kind == "ball" and usd_joint.dofs[-1].limits == UNBOUNDED:
            T_link_dof = T_link_dof @ Pose(wxyz=usd_joint.displacement().wxyz).inverse()
        for dof in reversed(usd_joint.dofs):
            frames.append(T_link_dof)
            T_link_dof = T_link_dof @ dof.motion().inverse()
        for dof, frame in zip(usd_joint.dofs, reversed(frames), strict=True):
            joint = body.add_joint(name=dof.name, type=JOINT_KINDS.index(dof.kind))
            joint.axis = _denoised(frame.matrix()[:3, :3] @ dof.axis)
            joint.pos = _denoised(frame.position)
            angle_unit = math.radians(1) if in_degrees and dof.kind == "hinge" else 1.0
            zero = dof.prim.number("mjc:ref", 0.0) * angle_unit
            joint.ref = zero + dof.start
            joint.springref = dof.prim.number("mjc:springref", 0.0) * angle_unit
            _set_range(joint, *dof.limits)
            copy_fields(dof.prim, joint, JOINT_FIELDS)
            _set_dynamics(joint, dof, options)
            yield AddedJoint(dof, joint, zero, _max_velocity(dof))


def _denoised(vector: np.ndarray) -> list[float]:
    """Return the vector without the rounding of single precision, so that its zeros fold away in kernels."""
    return [tidy(entry) if abs(entry) > 5e-7 else 0.0 for entry in vector.tolist()]


def denoised_pose(pose: Pose) -> Pose:
    return Pose(np.where(abs(pose.position) > 2e-8, pose.position, 0.0), _denoised(pose.wxyz))


def _set_range(joint: mujoco.MjsJoint, low: float, high: float) -> None:
    if (low, high) != UNBOUNDED:
        low = low if math.isfinite(low) else high - _OPEN_END
        high = high if math.isfinite(high) else low + _OPEN_END
        joint.range = low, max(high, low + 1e-12)  # MuJoCo refuses a range of one point.
        joint.limited = mujoco.mjtLimited.mjLIMITED_TRUE


def _set_dynamics(joint: mujoco.MjsJoint, dof: Dof, options: LoadOptions) -> None:
    prim = dof.prim
    stage = prim.stage
    axis = f"physxJointAxis:{dof.instance}"
    inertia_unit = stage.kilograms * (1.0 if dof.kind == "slide" else stage.metres**2)
    armature = prim.number(f"mjc:armature newton:armature {axis}:armature physxJoint:armature", 0.0, 0)
    joint.armature = armature * inertia_unit

    per_degree = prim.number(f"newton:damping {axis}:viscousFrictionCoefficient", 0.0, 0)
    damping = prim.number("mjc:damping", per_degree * dof.effort_unit / dof.position_unit, 0)
    joint.damping[0] = damping if options.damping is None else options.damping

    efforts = f"mjc:frictionloss newton:friction {axis}:dynamicFrictionEffort {axis}:staticFrictionEffort"
    friction = prim.number(efforts, 0.0, 0)
    coefficient = prim.number("physxJoint:jointFriction", 0.0, 0)
    if coefficient and not friction and options.friction is None:
        friction = coefficient
        prim.note("physxJoint:jointFriction is taken as a constant force or torque, where PhysX scales it by the load")
    joint.frictionloss = friction * dof.effort_unit if options.friction is None else options.friction

    if options.effort is not None and dof.kind != "ball":
        joint.actfrcrange = -options.effort, options.effort
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_TRUE


def _max_velocity(dof: Dof) -> float:
    names = f"physxJointAxis:{dof.instance}:maxJointVelocity physxJoint:maxJointVelocity newton:velocityLimit"
    velocity = dof.prim.number(names, math.inf, finite=False)
    return velocity * dof.position_unit if 0 < velocity < _UNLIMITED_VELOCITY else math.inf


def add_mimics(spec: mujoco.MjSpec, joints: Mapping[Prim, list[AddedJoint]]) -> set[str]:
    """Add an equality for each joint that mimics another, and return the names of those joints."""

    def axis_of(prim: Prim | None, instance: str, follower: Prim) -> AddedJoint:
        """Return a joint's only hinge or slide, or else the one of that name."""
        scalars = [added for added in (joints.get(prim, []) if prim else []) if added.dof.kind != "ball"]
        matches = [added for added in scalars if len(scalars) == 1 or added.dof.instance == instance]
        if not matches:
            raise follower.error(
                "a mimic joint, and the joint that it follows, must each be an enabled hinge or slide."
            )
        return matches[0]

    followers = set()
    for prim in joints:
        # Isaac Sim writes both schemas for one coupling.
        leader_prim = prim.target("newton:mimicJoint") or prim.target("mjc:target")
        for instance in prim.instances("PhysxMimicJointAPI"):
            prefix = f"physxMimicJoint:{instance}"
            follower = axis_of(prim, instance, prim)
            leader_axis = prim.get(f"{prefix}:referenceJointAxis", "rotX")
            leader = axis_of(prim.target(f"{prefix}:referenceJoint"), leader_axis, prim)
            # PhysX keeps follower + gearing × leader + offset = 0, in the file's units.
            offset = -prim.number(f"{prefix}:offset", 0.0) * follower.dof.position_unit
            multiplier = -prim.number(f"{prefix}:gearing", 1.0) * follower.dof.position_unit / leader.dof.position_unit
            if leader_prim is None:
                _add_equality(spec, follower, leader, [offset, multiplier, 0, 0, 0])
                followers.add(follower.joint.name)
        if leader_prim is not None:
            follower = axis_of(prim, "", prim)
            offset = prim.number("mjc:coef0", prim.number("newton:mimicCoef0", 0.0) * follower.dof.position_unit)
            higher = [prim.number(f"mjc:coef{power}", 0.0) for power in (2, 3, 4)]
            coefficients = [offset, prim.number("mjc:coef1 newton:mimicCoef1", 1.0), *higher]
            equality = _add_equality(spec, follower, axis_of(leader_prim, "", prim), coefficients)
            equality.active = bool(prim.get("newton:mimicEnabled", True))
            copy_fields(prim, equality, "solref solimp")
            if equality.active:
                followers.add(follower.joint.name)
    return followers


def _add_equality(
    spec: mujoco.MjSpec, follower: AddedJoint, leader: AddedJoint, coefficients: list[float]
) -> mujoco.MjsEquality:
    """Make the follower's position a polynomial of the leader's."""
    if follower is leader:
        raise follower.dof.prim.error("a joint cannot mimic itself.")
    equality = spec.add_equality(name=follower.joint.name, name1=follower.joint.name, name2=leader.joint.name)
    equality.type = mujoco.mjtEq.mjEQ_JOINT
    equality.objtype = mujoco.mjtObj.mjOBJ_JOINT
    # MuJoCo's polynomial relates the displacements from the starting positions.
    polynomial = np.polynomial.Polynomial(coefficients)(np.polynomial.Polynomial([leader.dof.start, 1]))
    shifted = (polynomial - follower.dof.start).coef
    equality.data[:5] = np.pad(shifted, (0, 5 - len(shifted)))
    return equality
