"""A URDF's description as a MuJoCo specification, for dynamics and export."""

import math
from typing import Any

import mujoco
import numpy as np

from abreast.geometry.spatial import MassProperties
from abreast.model.contact_filters import add_contact_filters
from abreast.model.description import Description, Shape
from abreast.model.inertias import link_inertias, principal
from abreast.model.io.mjcf import add_floor, add_imu, compile_spec
from abreast.model.options import Options, Servo
from abreast.model.tree import JOINT_KINDS, Joint, Tree

_FULL_EFFORT_ERROR = {"hinge": 0.5, "slide": 0.02}
_STIFFNESS_WITHOUT_EFFORT = 100.0


def actuated_joints(tree: Tree, options: Options) -> list[Joint]:
    if options.actuators in (None, "none"):
        return []
    return [placed.joint for placed in tree.joints if placed.joint.nq == 1 and placed.joint.mimic is None]


def build_spec(robot: Description, options: Options, carried: bool) -> Any:
    spec = mujoco.MjSpec()
    spec.modelname = robot.name
    spec.compiler.degree = False
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.timestep = options.timestep or spec.option.timestep
    if options.floor:
        add_floor(spec)
    _add_links(spec, robot, options, carried)
    add_contact_filters(spec, robot, options.self_collision is not False)
    for placed in robot.tree.joints:
        if (mimic := placed.joint.mimic) is not None:
            tie = spec.add_equality(name=placed.joint.name, name1=placed.joint.name, name2=mimic.leader)
            tie.type, tie.objtype = mujoco.mjtEq.mjEQ_JOINT, mujoco.mjtObj.mjOBJ_JOINT
            tie.data[:5] = mimic.offset, mimic.multiplier, 0, 0, 0
    for joint in actuated_joints(robot.tree, options):
        _add_actuator(spec, joint, options.actuators)
    base = next((robot.tree.links[placed.link] for placed in robot.tree.joints if placed.joint.kind == "free"), None)
    if base is not None:
        add_imu(spec, spec.body(base.name))
        if options.floor:
            spec.body(base.name).pos[2] += _depth_in_floor(compile_spec(spec, robot.name))
    _add_keyframes(spec, robot, options)
    return spec


def _add_links(spec: Any, robot: Description, options: Options, carried: bool) -> None:
    tree, inertias = robot.tree, link_inertias(robot, bool(options.repair_inertia), carried)
    bodies = [spec.worldbody]
    for index, link in enumerate(tree.links[1:], 1):
        body = bodies[link.parent].add_body(name=link.name, pos=link.pose.position, quat=link.pose.wxyz)
        bodies.append(body)
        # MuJoCo would fix a simple body's centre of mass for good.
        body.explicitinertial, body.ipos, body.simple = True, [0, 0, 0], False
        body.gravcomp = float(bool(options.gravity_compensation and tree.carriers[index]))
        if index in inertias:
            _set_inertia(body, inertias[index])
        for joint in link.joints:
            _add_joint(body, joint)
    for index, (link, body, matter) in enumerate(zip(tree.links, bodies, robot.bodies, strict=True)):
        for number, shape in enumerate(matter.collisions):
            if shape.mesh is not None or shape.size[0] > 0:
                geom = add_shape(spec, body, f"{link.name}/{number}", shape)
                geom.conaffinity = int(index == 0 or options.self_collision is not False)


def _set_inertia(body: Any, inertia: MassProperties) -> None:
    moments, axes = principal(inertia)
    orientation = np.empty(4)
    mujoco.mju_mat2Quat(orientation, axes.ravel())
    body.mass, body.ipos, body.iquat, body.inertia = inertia.mass, inertia.centre, orientation, moments


def _add_joint(body: Any, joint: Joint) -> None:
    added = body.add_joint(name=joint.name, type=JOINT_KINDS.index(joint.kind), axis=joint.axis)
    if joint.nq == 1:
        added.armature, added.frictionloss = joint.armature, joint.friction
        added.damping[0] = joint.damping
        low, high = joint.limits
        if math.isfinite(low):
            added.range = low, max(high, np.nextafter(low, math.inf))


def add_shape(spec: Any, body: Any, name: str, shape: Shape) -> Any:
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
    geom = body.add_geom(name=name, type=kind, pos=shape.pose.position, quat=shape.pose.wxyz)
    if shape.mesh is not None:
        vertices, faces = shape.mesh.read()
        mesh = spec.add_mesh(name=name, uservert=vertices.ravel(), userface=faces.ravel())
        mesh.inertia, geom.meshname = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL, name
    else:
        halved = [0.5, 0.5, 0.5] if shape.kind == "box" else [1.0, 0.5][: len(shape.size)]
        geom.size[: len(shape.size)] = np.maximum(np.multiply(shape.size, halved), 1e-9)
    return geom


def _add_actuator(spec: Any, joint: Joint, kind: Servo | str | None) -> None:
    actuator = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    limited = math.isfinite(joint.max_effort)
    if limited:
        actuator.forcerange = -joint.max_effort, joint.max_effort
    if kind == "torque":
        actuator.ctrlrange = actuator.forcerange
        return
    kp, kd = (kind if isinstance(kind, Servo) else Servo()).gains(joint.name)
    derived = joint.max_effort / _FULL_EFFORT_ERROR[joint.kind] if limited else _STIFFNESS_WITHOUT_EFFORT
    kp = derived if kp is None else kp
    actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    # MuJoCo reads a positive third entry as a damping ratio.
    actuator.gainprm[0], actuator.biasprm[:3] = kp, (0.0, -kp, 1.0 if kd is None else -kd)


def _depth_in_floor(model: Any) -> float:
    """How far the moving shapes reach below the floor in the zero pose."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    moving = model.body_weldid[model.geom_bodyid] > 0
    upward = data.geom_xmat[:, 6:]
    centres = data.geom_xpos[:, 2] + (upward * model.geom_aabb[:, :3]).sum(1)
    return -float((centres - (abs(upward) * model.geom_aabb[:, 3:]).sum(1))[moving].min(initial=0.0))


def _add_keyframes(spec: Any, robot: Description, options: Options) -> None:
    if not robot.semantics.poses:
        return
    zero = compile_spec(spec, robot.name).qpos0
    where = {placed.joint.name: placed.positions for placed in robot.tree.joints}
    servos = [] if options.actuators == "torque" else actuated_joints(robot.tree, options)
    for name, pose in robot.semantics.poses.items():
        qpos = zero.copy()
        for joint, values in pose.items():
            qpos[where[joint]] = values
        for placed in robot.tree.joints:
            if (mimic := placed.joint.mimic) is not None:
                qpos[placed.positions] = mimic.multiplier * qpos[where[mimic.leader]] + mimic.offset
        spec.add_key(name=name, qpos=qpos, ctrl=[qpos[where[joint.name].start] for joint in servos])
