"""Building a MuJoCo specification from a URDF's description, for dynamics and for export."""

import math

import mujoco
import numpy as np

from abreast.geometry.spatial import MassProperties
from abreast.model.decomposition.geoms import decompose_geoms
from abreast.model.description import Description, LinkShape
from abreast.model.io.contact_filters import add_contact_filters
from abreast.model.io.inertias import link_inertias, principal_inertia
from abreast.model.io.mjcf import add_floor, add_imu, compile_spec
from abreast.model.kinematics.tree import JOINT_KINDS, Joint, KinematicTree, Mimic
from abreast.model.options import LoadOptions, Servo

_FULL_EFFORT_ERROR = {"hinge": 0.5, "slide": 0.02}  # A default servo saturates at this error, in rad or m.
_STIFFNESS_WITHOUT_EFFORT = 100.0  # The default kp of a joint that has no effort limit.


def actuated_joints(tree: KinematicTree, options: LoadOptions) -> list[Joint]:
    """Return the joints that get an actuator: if the options ask for any, each hinge and slide that is no mimic."""
    if options.actuators in (None, "none"):
        return []
    return [indexed.joint for indexed in tree.joints if indexed.joint.nq == 1 and indexed.joint.mimic is None]


def build_spec(robot: Description, options: LoadOptions, base_moves: bool) -> mujoco.MjSpec:
    """Return a new specification of the robot, with its collision shapes and no visual ones.

    If `base_moves`, the robot is to be attached to a moving link, so the links fixed to its world get mass too.
    """
    tree = robot.tree
    spec = mujoco.MjSpec()
    spec.modelname = robot.name
    spec.compiler.degree = False
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if options.timestep:
        spec.option.timestep = options.timestep
    if options.floor:
        add_floor(spec)
    bodies = _add_bodies(spec, robot, options, base_moves)
    _add_collision_geoms(spec, robot, bodies, options.self_collision is not False)
    add_contact_filters(spec, robot, options.self_collision is not False)
    if options.decompose:
        decompose_geoms(spec, options.decompose, robot.name)
    for indexed in tree.joints:
        if indexed.joint.mimic is not None:
            _add_mimic_equality(spec, indexed.joint.name, indexed.joint.mimic)
    for joint in actuated_joints(tree, options):
        add_actuator(spec, joint, options.actuators)
    floating_base = next((bodies[indexed.link] for indexed in tree.joints if indexed.joint.kind == "free"), None)
    if floating_base is not None:
        add_imu(spec, floating_base)
        if options.floor:
            floating_base.pos[2] += depth_below_floor(compile_spec(spec, robot.name))
    if robot.semantics.poses:
        _add_keyframes(spec, robot, options)
    return spec


def _add_bodies(
    spec: mujoco.MjSpec, robot: Description, options: LoadOptions, base_moves: bool
) -> list[mujoco.MjsBody]:
    """Add a body with its inertia and joints for each link, and return the bodies by link index."""
    tree = robot.tree
    inertias = link_inertias(robot, bool(options.repair_inertia), base_moves)
    bodies = [spec.worldbody]
    for index, link in enumerate(tree.links[1:], 1):
        body = bodies[link.parent].add_body(name=link.name, pos=link.pose.position, quat=link.pose.wxyz)
        bodies.append(body)
        body.explicitinertial = True
        body.ipos = [0, 0, 0]
        body.simple = False  # MuJoCo does not let the centre of mass of a simple body change at run time.
        if options.gravity_compensation and tree.weld_roots[index] != 0:
            body.gravcomp = 1.0
        if index in inertias:
            set_inertia(body, inertias[index])
        for joint in link.joints:
            _add_joint(body, joint)
    return bodies


def _add_collision_geoms(
    spec: mujoco.MjSpec, robot: Description, bodies: list[mujoco.MjsBody], self_collision: bool
) -> None:
    for index, link in enumerate(robot.tree.links):
        for number, shape in enumerate(robot.bodies[index].collisions):
            if shape.mesh is not None or shape.size[0] > 0:  # Files use shapes of no size as placeholders.
                geom = add_shape_geom(spec, bodies[index], f"{link.name}/{number}", shape)
                geom.conaffinity = int(index == 0 or self_collision)


def set_inertia(body: mujoco.MjsBody, inertia: MassProperties) -> None:
    """Give a body these mass properties, whatever its geoms are."""
    body.explicitinertial = True
    moments, axes = principal_inertia(inertia)
    wxyz = np.empty(4)
    mujoco.mju_mat2Quat(wxyz, axes.ravel())
    body.mass = inertia.mass
    body.ipos = inertia.centre
    body.iquat = wxyz
    body.inertia = moments


def _add_joint(body: mujoco.MjsBody, joint: Joint) -> None:
    mj_joint = body.add_joint(name=joint.name, type=JOINT_KINDS.index(joint.kind), axis=joint.axis)
    if joint.nq != 1:
        return
    mj_joint.armature = joint.armature
    mj_joint.frictionloss = joint.friction
    mj_joint.damping[0] = joint.damping
    low, high = joint.limits
    if math.isfinite(low):
        mj_joint.range = low, max(high, np.nextafter(low, math.inf))  # MuJoCo refuses a range of one point.


def _add_mimic_equality(spec: mujoco.MjSpec, follower: str, mimic: Mimic) -> None:
    equality = spec.add_equality(name=follower, name1=follower, name2=mimic.leader)
    equality.type = mujoco.mjtEq.mjEQ_JOINT
    equality.objtype = mujoco.mjtObj.mjOBJ_JOINT
    equality.data[:5] = mimic.offset, mimic.multiplier, 0, 0, 0  # These are a polynomial's coefficients.


def add_shape_geom(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, shape: LinkShape) -> mujoco.MjsGeom:
    """Add a geom to the body and return it. A mesh's asset gets the same name as the geom."""
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
    geom = body.add_geom(name=name, type=kind, pos=shape.pose.position, quat=shape.pose.wxyz)
    if shape.mesh is not None:
        vertices, faces = shape.mesh.read()
        mesh = spec.add_mesh(name=name, uservert=vertices.ravel(), userface=faces.ravel())
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # It is defined for open and flat meshes too.
        geom.meshname = name
    elif shape.kind != "plane":
        count = len(shape.size)
        geom.size[:count] = np.maximum(np.array(shape.primitive().size)[:count], 1e-9)  # MuJoCo refuses a size of zero.
    return geom


def add_actuator(spec: mujoco.MjSpec, joint: Joint, kind: Servo | str | None) -> None:
    """Add a motor or a position servo, within the joint's effort."""
    actuator = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    has_effort_limit = math.isfinite(joint.max_effort)
    if has_effort_limit:
        actuator.forcerange = -joint.max_effort, joint.max_effort
    if kind == "torque":
        actuator.ctrlrange = actuator.forcerange
        return
    servo = kind if isinstance(kind, Servo) else Servo()
    kp, kd = servo.gains(joint.name)
    if kp is None:
        kp = joint.max_effort / _FULL_EFFORT_ERROR[joint.kind] if has_effort_limit else _STIFFNESS_WITHOUT_EFFORT
    actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    actuator.gainprm[0] = kp
    # MuJoCo reads a positive third entry as a damping ratio, so 1 is critical damping.
    actuator.biasprm[:3] = 0.0, -kp, 1.0 if kd is None else -kd


def depth_below_floor(model: mujoco.MjModel) -> float:
    """Return how far, in metres, the moving geoms' bounding boxes reach below z = 0 in the zero pose."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    is_moving = model.body_weldid[model.geom_bodyid] > 0
    up_in_geom = data.geom_xmat[:, 6:]
    centre_heights = data.geom_xpos[:, 2] + (up_in_geom * model.geom_aabb[:, :3]).sum(1)
    half_heights = (abs(up_in_geom) * model.geom_aabb[:, 3:]).sum(1)
    return -float((centre_heights - half_heights)[is_moving].min(initial=0.0))


def _add_keyframes(spec: mujoco.MjSpec, robot: Description, options: LoadOptions) -> None:
    """Add a keyframe for each of the SRDF's named poses, with the servos' targets at that pose."""
    qpos0 = compile_spec(spec, robot.name).qpos0
    slices = {indexed.joint.name: indexed.positions for indexed in robot.tree.joints}
    servo_joints = [] if options.actuators == "torque" else actuated_joints(robot.tree, options)
    for name, pose in robot.semantics.poses.items():
        qpos = qpos0.copy()
        for joint, values in pose.items():
            qpos[slices[joint]] = values
        for indexed in robot.tree.joints:
            if (mimic := indexed.joint.mimic) is not None:
                qpos[indexed.positions] = mimic.multiplier * qpos[slices[mimic.leader]] + mimic.offset
        spec.add_key(name=name, qpos=qpos, ctrl=[qpos[slices[joint.name].start] for joint in servo_joints])
