"""Building the model that simulates a cell: its robot with servos, its fixed obstacles and its loose items."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.model.io.mjcf import compile_spec
from abreast.model.io.to_mujoco import set_inertia
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.model import Model
from abreast.model.scenes.objects import ObjectProperties, add_object_geoms, object_body
from abreast.model.source import MujocoSource
from abreast.plan.cell.servos import add_arm_servos, add_gripper_servo, position_servos, remove_actuators
from abreast.plan.maps.voxel_map import VoxelMap
from abreast.plan.masses import solid_inertia
from abreast.plan.obstacles import Obstacle, PointCloud
from abreast.plan.scene import Scene
from abreast.plan.tamp.fingers import Fingers
from abreast.plan.tamp.problem import Item

START = "start"  # the name of the model's keyframe
_FIXTURE = ObjectProperties(friction=None, rgba=(0.62, 0.66, 0.72), solref=None, decompose=True)
_ITEM_COLOURS = [(0.9, 0.55, 0.2), (0.25, 0.55, 0.85), (0.35, 0.7, 0.35), (0.8, 0.3, 0.3), (0.65, 0.45, 0.8)]
# With MuJoCo's default contacts, a light part sinks millimetres into the fingers and creeps out of them.
_STIFF_STEPS = 2.5  # the time constant of a stiff constraint, in steps
_STIFF_IMPEDANCE = (0.95, 0.99)
_IMPRATIO = 10.0
_ITEM_PRIORITY = 100  # An item's friction and stiffness count in all its contacts.


def with_objects(robot: Model, scene: Scene, items: Sequence[Item]) -> Model:
    """Returns the robot with a link for each obstacle, attached object and item, under the same name."""
    names = [*robot.link_names, *scene, *(item.name for item in items)]
    if repeated := [name for name in (*scene, *(item.name for item in items)) if names.count(name) > 1]:
        raise AbreastError(f"The cell has two links, obstacles or items named {repeated[0]!r}. Rename one.")
    model = robot
    for name, link in scene.attached.items():
        spec, body = object_body(name, "fixed")
        shape = scene[name]
        _add_shapes(spec, body, {name: shape}, _FIXTURE)
        mass = scene.masses.get(name)
        set_inertia(body, solid_inertia([shape], mass)[0] if mass else MassProperties())
        model = model.attach(_compiled(spec), link)

    spec = mujoco.MjSpec()
    spec.modelname = "cell"
    for name, shape in scene.items():
        if name not in scene.attached:
            body = spec.worldbody.add_body(name=name, pos=shape.pose.position, quat=shape.pose.wxyz)
            _add_shapes(spec, body, {name: shape.moved(Pose())}, _FIXTURE)
    solref = _STIFF_STEPS * robot.timestep, 1.0
    for item, colour in zip(items, itertools.cycle(_ITEM_COLOURS)):
        body = spec.worldbody.add_body(name=item.name, pos=item.pose.position, quat=item.pose.wxyz)
        body.simple = False  # MuJoCo does not let the centre of mass of a simple body change at run time.
        body.add_freejoint(name=item.name)
        shapes = dict(zip(item.shape_names, item.shapes, strict=True))
        _add_shapes(spec, body, shapes, ObjectProperties(item.friction, colour, solref, decompose=True))
        set_inertia(body, MassProperties.joined(item.inertias))
        for geom in body.geoms:
            geom.solimp[:2] = _STIFF_IMPEDANCE
            geom.priority = _ITEM_PRIORITY
    return model.with_robot(_compiled(spec))


def _add_shapes(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, shapes: Mapping[str, Obstacle], properties: ObjectProperties
) -> None:
    for name, shape in shapes.items():
        if isinstance(shape, (PointCloud, VoxelMap)):
            raise AbreastError(
                f"{name!r} is a measurement, which cannot be simulated. Leave it out of the cell's scene, and add it "
                "to the scene of a query, as in cell.scene_with([cloud])."
            )
        add_object_geoms(spec, body, name, shape.link_shape(shape.pose), None, properties)


def _compiled(spec: mujoco.MjSpec) -> Model:
    return Model(MujocoSource(compile_spec(spec, spec.modelname), spec))


def with_drives(
    model: Model,
    planned: Sequence[str],
    positions: Mapping[str, Any],
    fingers: Fingers | None,
    ignored_pairs: Iterable[Iterable[str]],
) -> Model:
    """Returns a model in which servos hold every joint that the planner moves or takes to stand still.

    Args:
        positions: of the joints at the start, by name. Any other joint is at rest.
        ignored_pairs: the links that the planner lets touch, and that must not jam each other.
    """
    spec = model.source.spec()
    spec.nkey = 0
    for key in list(spec.keys):
        spec.delete(key)
    _set_options(spec)
    _exclude(spec, model, ignored_pairs)

    joints = JointSet(model, ())
    index = {name: k for k, name in enumerate(model.joint_names)}
    finger_joints = []
    if fingers:
        driver = fingers.gripper.joint
        finger_joints = [index[driver], *(index[name] for name, leader in joints.leaders.items() if leader == driver)]
    passive = {name for linkage in joints.loose for name in linkage.names if name not in linkage.drivers(planned)}
    arm = {
        index[placed.joint.name]: placed.joint
        for placed in joints.held
        if placed.joint.nq == 1 and placed.joint.name not in passive and index[placed.joint.name] not in finger_joints
    }
    remove_actuators(spec, compile_spec(spec, model.name), arm, finger_joints)
    compiled = compile_spec(spec, model.name)
    existing = position_servos(compiled)
    add_arm_servos(spec, compiled, {k: joint for k, joint in arm.items() if k not in existing})
    if fingers:
        mimics = [(placed, mimic) for placed, mimic in joints.followers if mimic.leader == driver and mimic.multiplier]
        geared = [(index[driver], 1.0), *((index[placed.joint.name], mimic.multiplier) for placed, mimic in mimics)]
        add_gripper_servo(spec, index[driver], driver, geared, fingers.gripper.force, fingers.leverage)
        _remove_dry_friction(spec, fingers.links)
    _add_start(spec, compile_spec(spec, model.name), joints.qpos([], joints.held_values(positions)), finger_joints)
    source = MujocoSource(compile_spec(spec, model.name), spec, looks=model.source)
    source.semantics = dataclasses.replace(source.semantics, groups=model.semantics.groups)
    return Model(source)


def _remove_dry_friction(spec: mujoco.MjSpec, links: Sequence[str]) -> None:
    """A gripper's force is that at its fingertips. Friction in its joints would take from that, or stall the servo."""
    for link in links:
        for joint in spec.body(link).joints:
            joint.frictionloss = 0.0


def _set_options(spec: mujoco.MjSpec) -> None:
    """Chooses the options with which stiff servos are stable, mimic joints keep step, and a grasp holds."""
    option = spec.option
    if int(option.integrator) in (int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_RK4)):
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    option.impratio = max(option.impratio, _IMPRATIO)
    for equality in spec.equalities:
        if int(equality.type) == int(mujoco.mjtEq.mjEQ_JOINT) and equality.solref[0] > _STIFF_STEPS * option.timestep:
            equality.solref = _STIFF_STEPS * option.timestep, 1.0
            equality.solimp[:2] = _STIFF_IMPEDANCE


def _exclude(spec: mujoco.MjSpec, model: Model, pairs: Iterable[Iterable[str]]) -> None:
    for body, name in zip(spec.bodies, model.link_names, strict=True):
        body.name = name  # An exclude refers to bodies by name.
    excluded = {frozenset((exclude.bodyname1, exclude.bodyname2)) for exclude in spec.excludes}
    for first, second in sorted(map(sorted, set(map(frozenset, pairs)) - excluded)):
        spec.add_exclude(bodyname1=first, bodyname2=second)


def _add_start(spec: mujoco.MjSpec, model: mujoco.MjModel, qpos: Sequence[Any], finger_joints: Sequence[int]) -> None:
    """Adds the keyframe, with the controls that hold the robot there against gravity."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_fwdPosition(model, data)
    mujoco.mj_fwdVelocity(model, data)
    forces = data.qfrc_bias - data.qfrc_gravcomp - data.qfrc_spring
    for joint, servo in position_servos(model).items():
        force = 0.0 if joint in finger_joints else forces[model.jnt_dofadr[joint]]
        data.ctrl[servo.column] = servo.control(data.qpos[model.jnt_qposadr[joint]], 0.0, force)
    spec.add_key(name=START, qpos=data.qpos, ctrl=np.array(data.ctrl))
