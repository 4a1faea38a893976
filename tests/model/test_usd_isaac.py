"""Robots laid out as Isaac Sim's URDF importer saves them, and stages as Isaac Lab clones them."""

import re

import mujoco
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from usds import BODY, COLLIDER, floats, inertial, joint, mesh, placed, prim, vector

import abreast as ab
from abreast.tasks.robot_file import RobotFileConfig

pytest.importorskip("pxr")
pytestmark = pytest.mark.filterwarnings("error::abreast.errors.AbreastWarning")

HEADER = '#usda 1.0\n(\ndefaultPrim = "{}"\nmetersPerUnit = 1\nupAxis = "Z"\n{}\n)\n'
# Each row is a link, its parent, and its joint's type, origin, roll, pitch and yaw, and axis.
LINKS = (
    ("hip", "trunk", "revolute", (0.2, 0.1, 0), (0.3, 0, 0), (1, 0, 0)),
    ("thigh", "hip", "revolute", (0, 0.08, 0), (0, -0.4, 0.2), (0, -1, 0)),
    ("shin", "thigh", "prismatic", (0, 0, -0.2), (0.1, 0.2, 0.3), (0.6, 0, -0.8)),
    ("foot", "shin", "fixed", (0, 0, -0.2), (0, 1, 0), (1, 0, 0)),
    ("tail", "trunk", "revolute", (-0.3, 0, 0), (0, 0, 3), (0, 0.6, 0.8)),
)
NAMES = ("trunk", *(link[0] for link in LINKS))
SIZE = (0.1, 0.06, 0.04)


def wxyz(rotation):
    return np.roll(rotation.as_quat(), 1)


def over(name, *lines, schemas=()):
    return prim("", name, *lines, schemas=schemas).replace("def ", "over", 1)


def write_urdf(path):
    link = f"""<inertial><origin xyz="0.01 0.02 0.03"/><mass value="1.5"/>
        <inertia ixx="0.02" iyy="0.03" izz="0.04" ixy="0" ixz="0" iyz="0"/></inertial>
        <collision><origin xyz="0 0 -0.05"/><geometry><box size="{words(SIZE)}"/></geometry></collision>"""
    links = "".join(f'<link name="{name}">{link}</link>' for name in NAMES)
    joints = "".join(
        f"""<joint name="{child}_joint" type="{kind}"><parent link="{parent}"/><child link="{child}"/>
        <origin xyz="{words(xyz)}" rpy="{words(rpy)}"/><axis xyz="{words(axis)}"/>
        <limit lower="-0.2" upper="0.5" effort="20" velocity="3"/></joint>"""
        for child, parent, kind, xyz, rpy, axis in LINKS
    )
    path.write_text(f'<robot name="robot">{links}{joints}</robot>')
    return path


def words(values):
    return " ".join(map(str, values))


def write_imported(folder):
    """Write the same robot as three layers: its variants, its shapes in millimetres, and its physics over those."""
    poses = {"trunk": ab.Pose()}
    joints = []
    for child, parent, kind, xyz, rpy, axis in LINKS:
        origin = Rotation.from_euler("xyz", rpy)
        poses[child] = poses[parent] @ ab.Pose(xyz, wxyz(origin))
        x_onto_axis = Rotation.align_vectors([axis], [(1, 0, 0)])[0]
        lines = [
            f"quatf physics:localRot0 = {vector(wxyz(origin * x_onto_axis))}",
            f"quatf physics:localRot1 = {vector(wxyz(x_onto_axis))}",
            floats("physics", breakForce=3.4028235e38, breakTorque=3.4028235e38),
        ]
        schemas = []
        if kind != "fixed":
            instance, unit = ("angular", np.degrees(1)) if kind == "revolute" else ("linear", 1)
            lines.append(floats("physics", lowerLimit=-0.2 * unit, upperLimit=0.5 * unit, JointEquivalentInertia=0.1))
            lines.append(floats(f"drive:{instance}:physics", stiffness=25 / unit, damping=0.5 / unit, maxForce=20))
            lines.append(floats("physxJoint", maxJointVelocity=3 * unit))
            schemas = [f"PhysicsJointStateAPI:{instance}", "PhysxJointAPI", f"PhysicsDriveAPI:{instance}"]
        ends = (xyz, (0, 0, 0))
        joints.append(joint(kind.title(), f"{child}_joint", parent, child, *lines, at=ends, axis="X", schemas=schemas))

    def instance_of(scope, name, link):
        return prim("Xform", name, metadata=f"instanceable = true\nprepend references = </{scope}/{link}>")

    def library(scope):
        shape = prim("Xform", "part", placed((0, 0, -0.05), scale=[0.001] * 3), metadata="references = </meshes/part>")
        return prim("Scope", scope, 'token visibility = "invisible"', *(prim("Xform", name, shape) for name in NAMES))

    links = [
        prim("Xform", name, placed(pose.position, pose.wxyz), instance_of("visuals", "visuals", name))
        for name, pose in poses.items()
    ]
    meshes = prim("Scope", "meshes", prim("Xform", "part", mesh("mesh", trimesh.creation.box(np.multiply(SIZE, 1000)))))
    base = prim("Xform", "robot", *links) + library("visuals") + library("colliders") + meshes

    bodies = [
        over(name, inertial(1.5, (0.01, 0.02, 0.03)), instance_of("colliders", "collisions", name), schemas=BODY)
        for name in NAMES
    ]
    root = ("PhysicsArticulationRootAPI", "PhysxArticulationAPI")
    bodies[0] = bodies[0].replace('["', f'["{root[0]}", "{root[1]}", "', 1)
    hull = over("mesh", 'token physics:approximation = "convexHull"', schemas=(*COLLIDER, "PhysicsMeshCollisionAPI"))
    groups = (
        prim("PhysicsCollisionGroup", "robotGroup", "rel collection:colliders:includes = </robot>"),
        prim(
            "PhysicsCollisionGroup",
            "libraryGroup",
            "rel collection:colliders:includes = </colliders>",
            "rel physics:filteredGroups = </colliders/robotGroup>",
        ),
    )
    colliders = [over(name, 'token purpose = "guide"', over("part", hull)) for name in NAMES]
    physics = over("robot", *bodies, prim("Scope", "joints", *joints)) + over("colliders", *colliders, *groups)

    variants = """variantSet "Physics" = {
        "None" (references = @configuration/base.usda@) {
        }
        "PhysX" (payload = @configuration/physics.usda@) {
        }
    }"""
    top = prim("Xform", "robot", variants, metadata='variants = {string Physics = "PhysX"}\nvariantSets = "Physics"')
    (folder / "configuration").mkdir()
    (folder / "configuration/base.usda").write_text(HEADER.format("robot", "") + base)
    (folder / "configuration/physics.usda").write_text(HEADER.format("robot", "subLayers = [@base.usda@]") + physics)
    (folder / "robot.usda").write_text(HEADER.format("robot", "") + top)
    return folder / "robot.usda"


@pytest.mark.parametrize("packed", [False, True], ids=["layers", "usdz"])
@pytest.mark.parametrize("floating", [True, False])
def test_an_imported_robot_has_the_dynamics_of_its_urdf(tmp_path, floating, packed, rng):
    from pxr import UsdUtils

    file = write_imported(tmp_path)
    if packed:
        UsdUtils.CreateNewUsdzPackage(str(file), str(file := tmp_path / "robot.usdz"))
        (tmp_path / "configuration").rename(tmp_path / "gone")
    model = ab.load(file, floating=floating)
    oracle = ab.load(write_urdf(tmp_path / "robot.urdf"), floating=floating, actuators=ab.Servo(kp=25, kd=0.5))
    assert model.joint_names == oracle.joint_names
    assert [len(each.visuals) for each in model.bodies[1:]] == [1] * len(NAMES)
    qpos, qvel, ctrl = (rng.uniform(-0.3, 0.6, size) for size in (model.nq, model.nv, model.nu))
    results = []
    for each in (model, oracle):
        mj = each.to_mujoco()
        data = mujoco.MjData(mj)
        data.qpos, data.qvel, data.ctrl = qpos, qvel, ctrl
        mujoco.mj_forward(mj, data)
        results.append(np.r_[data.qacc_smooth, data.geom_xpos.ravel(), mj.geom_rbound, mj.jnt_range.ravel()])
    assert_allclose(*results, rtol=1e-4, atol=1e-4)


def test_a_variant_without_physics_is_refused_with_those_that_there_are(tmp_path):
    with pytest.raises(ab.AbreastError, match=r"no rigid body.*variants=.*Physics: None \(selected\), PhysX"):
        ab.load(write_imported(tmp_path), variants={"Physics": "None"})


@pytest.mark.parametrize(("stiffness", "nu"), [(None, 4), (1e7, 0)])
def test_a_task_keeps_real_gains_and_drops_an_importers_rigid_ones(tmp_path, stiffness, nu):
    file = write_imported(tmp_path)
    physics = tmp_path / "configuration/physics.usda"
    if stiffness:
        physics.write_text(re.sub(r"(?<=stiffness = )\S+", str(stiffness), physics.read_text()))
    model = RobotFileConfig().load(str(file), floating=True)
    assert model.nu == nu and [each.joint.max_effort for each in model.tree.joints[1:]] == [20] * 4


def write_stage(folder, *robot_lines):
    """Write a stage of two environments, of which the second inherits from the first, on a ground plane."""
    write_imported(folder)
    robot = prim("Xform", "Robot", placed((0, 0, 0.6)), *robot_lines, metadata="references = @./robot.usda@")
    first = prim("Xform", "env_0", placed((1, 0, 0)), robot)
    second = prim("Xform", "env_1", placed((-1, 0, 0)), metadata="inherits = </World/envs/env_0>")
    ground = prim("Xform", "ground", prim("Plane", "CollisionPlane", 'token purpose = "guide"', schemas=COLLIDER))
    world = prim("Xform", "World", ground, prim("Scope", "envs", first, second), prim("DomeLight", "sky"))
    rate = "uint physxScene:timeStepsPerSecond = 200"
    scene = prim("PhysicsScene", "physicsScene", rate, schemas=["PhysxSceneAPI"])
    (folder / "stage.usda").write_text(HEADER.format("World", "") + world + scene)
    return folder / "stage.usda"


def test_cloned_environments_fall_alike_onto_their_ground(tmp_path):
    model = ab.load(write_stage(tmp_path))
    mj = model.to_mujoco()
    assert model.joint_names[1] == "env_0/Robot/hip_joint" and mj.opt.timestep == 0.005
    data = mujoco.MjData(mj)
    mujoco.mj_step(mj, data, 400)
    first, second = data.qpos.reshape(2, -1)
    assert_allclose(first - second, [2] + [0] * 10, atol=1e-4)
    assert 0 < first[2] < 0.5 and data.ncon


def test_a_missing_layer_of_a_variant_is_named(tmp_path):
    file = write_imported(tmp_path)
    (tmp_path / "configuration/base.usda").unlink()
    with pytest.raises(ab.AbreastError, match=r"robot\.usda: it refers to base\.usda, which is missing"):
        ab.load(file)
