"""Drives as actuators, whose effort is stiffness × (target − position) + damping × (target velocity − velocity)."""

import math
from collections.abc import Container, Iterable
from typing import NamedTuple

import mujoco

from abreast.model.io.controls import NEUTRAL_SUFFIX
from abreast.model.io.usd.dofs import AddedJoint
from abreast.model.io.usd.stage import Prim

# A drive counts as rigid if it reaches its effort within this error of position, or of velocity if it has no spring.
_RIGID_ERROR = {"hinge": 0.005, "slide": 0.0005}
_RIGID_VELOCITY_ERROR = {"hinge": 0.1, "slide": 0.01}
_RIGID_STIFFNESS = 1e5  # in SI units, for a drive whose effort has no limit
# These are values of stiffness × timestep² / inertia.
_RIGID_SPRING = 1000.0  # A spring is rigid at this, if its effort has no limit.
_SOFT_SPRING = 0.01  # Below this, a spring is stable without damping.
_MAX_DAMPER = 10.0  # Past this damping × timestep / inertia, a saturated damper can reverse at every step.
_MIN_LAG_STEPS = 5.0


class Drive(NamedTuple):
    """A drive in SI units and radians. If `is_acceleration`, its gains are for each unit of the joint's inertia."""

    prim: Prim
    joint: str
    kind: str
    stiffness: float
    damping: float
    target: float
    target_velocity: float
    max_effort: float
    is_acceleration: bool


def read_drives(joints: Iterable[AddedJoint], followers: Container[str], effort: float | None) -> list[Drive]:
    """Return the joints' drives, but for the idle ones of mimic joints. `effort` replaces their limits."""
    drives = []
    for dof, joint, zero, _ in joints:
        prim = dof.prim
        if dof.kind == "ball" or dof.instance not in prim.instances("PhysicsDriveAPI"):
            continue
        prefix = f"drive:{dof.instance}:physics"
        is_acceleration = prim.token(f"{prefix}:type", ("force", "acceleration"), "force") == "acceleration"
        # PhysX divides an angular drive's gains by a degree, even if they give an acceleration.
        acceleration_unit = prim.stage.metres if dof.kind == "slide" else 1.0
        gain_unit = (acceleration_unit if is_acceleration else dof.effort_unit) / dof.position_unit
        max_effort = prim.number(f"{prefix}:maxForce", math.inf, 0, finite=False) * dof.effort_unit
        drive = Drive(
            prim,
            joint.name,
            dof.kind,
            stiffness=prim.number(f"{prefix}:stiffness", 0.0, 0) * gain_unit,
            damping=prim.number(f"{prefix}:damping", 0.0, 0) * gain_unit,
            target=prim.number(f"{prefix}:targetPosition", 0.0) * dof.position_unit + zero,
            target_velocity=prim.number(f"{prefix}:targetVelocity", 0.0) * dof.position_unit,
            max_effort=effort or max_effort,
            is_acceleration=is_acceleration,
        )
        is_idle = joint.name in followers and not drive.stiffness and not drive.damping
        if drive.max_effort and not is_idle:
            drives.append(drive)
    return drives


def add_drives(spec: mujoco.MjSpec, drives: list[Drive], model: mujoco.MjModel) -> None:
    """Add a position servo for a drive with stiffness, a velocity servo for one with only damping, or else a motor.

    `model` is the specification as compiled so far, which gives the inertia that each joint moves.
    """
    for drive in drives:
        name = drive.joint if spec.actuator(drive.joint) is None else f"{drive.joint}:drive"
        actuator = spec.add_actuator(name=name, target=drive.joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        if math.isfinite(drive.max_effort):
            actuator.forcerange = -drive.max_effort, drive.max_effort
            actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
        if not drive.stiffness and not drive.damping:
            continue
        inertia = 1 / float(model.dof_invweight0[model.joint(drive.joint).dofadr[0]])
        if drive.is_acceleration:
            drive.prim.note("the gains of an acceleration drive are scaled by the joint's inertia in the file's pose")
            drive = drive._replace(stiffness=drive.stiffness * inertia, damping=drive.damping * inertia)
        stiffness, damping, actuator.armature = _stable_gains(drive, inertia, float(model.opt.timestep))
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        actuator.gainprm[0] = stiffness or damping
        actuator.biasprm[:3] = damping * drive.target_velocity if stiffness else 0.0, -stiffness, -damping
        if target := drive.target if stiffness else drive.target_velocity:
            spec.add_numeric(name=name + NEUTRAL_SUFFIX, data=[target], size=1)


def is_rigid(drive: Drive) -> bool:
    """Return whether a drive's stiffness only means "hold the target", as importers write it, and is no real gain."""
    if math.isfinite(drive.max_effort):
        return drive.stiffness >= drive.max_effort / _RIGID_ERROR[drive.kind]
    return drive.stiffness >= _RIGID_STIFFNESS


def _stable_gains(drive: Drive, inertia: float, timestep: float) -> tuple[float, float, float]:
    """Return the stiffness, the damping and the armature of the drive's actuator.

    PhysX solves a drive as a constraint, so files hold gains such as 1e7 to mean "rigid". An actuator's spring is
    explicit, and so is its damper while it saturates. Only a drive that would be unstable that way is changed.
    """
    stiffness = drive.stiffness
    damping = drive.damping
    is_limited = math.isfinite(drive.max_effort)
    spring = stiffness * timestep**2 / inertia
    damper = damping * timestep / inertia
    if spring <= max(min(damper, _RIGID_SPRING), _SOFT_SPRING) and (damper <= _MAX_DAMPER or not is_limited):
        return stiffness, damping, 0.0

    drive.prim.note("the drive is too stiff for the time step, so it is made stable as docs/usd.md describes")
    if not stiffness:
        damping = min(damping, drive.max_effort / _RIGID_VELOCITY_ERROR[drive.kind])
    else:
        rigid = drive.max_effort / _RIGID_ERROR[drive.kind] if is_limited else _RIGID_SPRING * inertia / timestep**2
        share = min(rigid / stiffness, 1.0)  # Both gains shrink, which keeps the time that the joint takes to follow.
        stiffness *= share
        damping = max(damping * share, _MIN_LAG_STEPS * stiffness * timestep)
    # An implicit damper acts as an inertia of damping × timestep. Half of that keeps it stable when it is explicit.
    return stiffness, damping, max(damping * timestep / 2 - inertia, 0.0)
