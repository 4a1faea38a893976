"""USD's joints, drives, masses and colliders, against MJCF, USD's own mass computation and closed forms."""

import contextlib
import itertools
import pickle

import mujoco
import numpy as np
import pytest
import trimesh
import usds
from numpy.testing import assert_allclose
from oracle import SHARED_MODELS
from scipy.spatial.transform import Rotation
from usds import COLLIDER, ball, body, floats, inertial, joint, mesh, placed, prim, vector, write

import abreast as ab
from abreast.cli import main
from abreast.model.io.controls import neutral_controls
from abreast.tasks import build

pytest.importorskip("pxr")
pytestmark = pytest.mark.filterwarnings("error::abreast.errors.AbreastWarning")

SHARED_USD = SHARED_MODELS.parent / "usd"
GO1_MJCF = SHARED_MODELS / "unitree_go1/go1.xml"
DRIVE = ["PhysicsDriveAPI:angular"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "robot.usda"


def after(mj, seconds, ctrl=None, qvel=0.0):
    data = mujoco.MjData(mj)
    data.ctrl = neutral_controls(mj) if ctrl is None else ctrl
    data.qvel = qvel
    mujoco.mj_step(mj, data, round(seconds / mj.opt.timestep))
    assert not data.warning.number.any()
    return data


def tensor(mj, index):
    axes = Rotation.from_quat(mj.body_iquat[index], scalar_first=True).as_matrix()
    return axes @ np.diag(mj.body_inertia[index]) @ axes.T


def touching(model):
    """Return the pairs of geoms that are in contact at the start."""
    mj = model.to_mujoco()
    return {frozenset(mj.geom(geom).name for geom in contact.geom) for contact in after(mj, mj.opt.timestep).contact}


@pytest.mark.parametrize("units", [(1, 1, "Z"), (0.01, 1, "Y"), (0.001, 0.001, "Z")])
def test_an_arm_in_any_units_moves_as_its_mjcf(file, units):
    model = ab.load(usds.arm(file, *units))
    oracle = mujoco.MjModel.from_xml_string(usds.ARM_MJCF)
    for ctrl in ([-0.35, 0.1], [2.0, 0.5], [-3.0, -0.4]):  # The last two saturate the drives and reach the limits.
        got, expected = after(model.to_mujoco(), 2, ctrl), after(oracle, 2, ctrl)
        assert_allclose(got.qpos, expected.qpos, atol=1e-5)
        assert_allclose(got.site("tool").xpos, expected.site("tool").xpos, atol=1e-5)
    assert_allclose([each.joint.max_velocity for each in model.tree.joints], [np.pi, 0.5], rtol=1e-6)
    assert_allclose([each.joint.max_effort for each in model.tree.joints], [30, 80], rtol=1e-6)


def test_a_simulation_starts_with_the_drives_targets(file):
    sim = ab.Sim(ab.load(usds.arm(file)), 3, dtype="float64")
    for _ in range(500):
        sim.step()
    expected = after(mujoco.MjModel.from_xml_string(usds.ARM_MJCF), 1, [np.radians(-20), 0.1])
    assert_allclose(sim.qpos, np.tile(expected.qpos, (3, 1)), atol=1e-5)
    two = ab.load(file).with_robot(pickle.loads(pickle.dumps(ab.load(file))), ab.Pose([2, 0, 0]), prefix="b_")
    assert_allclose(neutral_controls(two.to_mujoco()), [np.radians(-20), 0.1] * 2, rtol=1e-6)


@pytest.mark.skipif(not SHARED_USD.is_dir(), reason="needs ../shared")
@pytest.mark.parametrize("engine", ["mujoco", pytest.param("abreast", marks=pytest.mark.thorough)])
def test_the_go1_steps_as_its_mjcf(engine):
    model = ab.load(SHARED_USD / "go1/go1.usda", floor=True)
    mj = model.to_mujoco()
    oracle = ab.load(GO1_MJCF, floor=True).to_mujoco()
    got = mujoco.MjData(mj) if engine == "mujoco" else ab.Sim(model, 1, dtype="float64")
    expected = mujoco.MjData(oracle)
    got.qpos[:] = expected.qpos[:] = oracle.key_qpos[0]
    for step in range(1500):
        got.ctrl[:] = expected.ctrl[:] = oracle.key_ctrl[0] + 0.15 * np.sin(step / 50 + np.arange(12))
        mujoco.mj_step(mj, got) if engine == "mujoco" else got.step()
        mujoco.mj_step(oracle, expected)
    assert model.joint_names[1:] == tuple(oracle.joint(k).name for k in range(1, 13))
    assert_allclose(got.qpos.ravel(), expected.qpos, atol=1e-4 if engine == "mujoco" else 2e-3)


@pytest.mark.skipif(not SHARED_USD.is_dir(), reason="needs ../shared")
@pytest.mark.parametrize(("name", "nv"), [("ant", 14), ("humanoid", 27), ("cartpole", 3)])
def test_robots_from_isaac_sim_have_usds_masses(name, nv):
    with pytest.warns(match="angularDamping") if name == "humanoid" else contextlib.nullcontext():
        model = ab.load(SHARED_USD / f"{name}.usda", floor=name != "cartpole")
    assert model.nv == nv
    assert_usds_masses(SHARED_USD / f"{name}.usda", model)
    assert after(model.to_mujoco(), 2).qpos[2] > -1e-3


@pytest.mark.thorough
@pytest.mark.skipif(not SHARED_USD.is_dir(), reason="needs ../shared")
def test_the_walk_task_derives_the_same_settings_from_usd_and_mjcf():
    from_usd = build("walk", {"robot": str(SHARED_USD / "go1/go1.usda")})
    from_mjcf = build("walk", {"robot": str(GO1_MJCF)})
    assert from_usd.config.feet == from_mjcf.config.feet
    assert_allclose(*(task.model.to_mujoco().actuator_gainprm for task in (from_usd, from_mjcf)), rtol=0.1)


@pytest.mark.skipif(not SHARED_USD.is_dir(), reason="needs ../shared")
def test_a_drone_that_has_only_looks_is_refused():
    with pytest.raises(ab.AbreastError, match=r"crazyflie\.usd has no rigid body"):
        ab.load(SHARED_USD / "crazyflie.usd")


def assert_usds_masses(path, model):
    """Compare with UsdPhysics, which combines the colliders' volumes and inertias that trimesh gives it."""
    from pxr import Gf, Usd, UsdGeom, UsdPhysics

    stage = Usd.Stage.Open(str(path))
    mj = model.to_mujoco()
    for usd_body in (each for each in stage.Traverse() if each.HasAPI(UsdPhysics.RigidBodyAPI)):
        T_world_body = UsdGeom.Xformable(usd_body).ComputeLocalToWorldTransform(0).RemoveScaleShear()

        def mass_information(collider):
            if collider.IsA(UsdGeom.Cube):
                shape = trimesh.creation.box([collider.GetAttribute("size").Get()] * 3)
            elif collider.IsA(UsdGeom.Sphere):
                shape = trimesh.creation.icosphere(4, collider.GetAttribute("radius").Get())
            else:
                height, radius, axis = (collider.GetAttribute(name).Get() for name in ("height", "radius", "axis"))
                shape = trimesh.creation.capsule(height, radius, [96, 96])
                shape.vertices = np.roll(shape.vertices, "ZXY".index(axis), axis=1)
            to_body = UsdGeom.Xformable(collider).ComputeLocalToWorldTransform(0) * T_world_body.GetInverse()
            shape.apply_transform(np.array(to_body).T)
            information = UsdPhysics.RigidBodyAPI.MassInformation()
            information.volume = shape.volume
            information.inertia = Gf.Matrix3f(shape.moment_inertia.tolist())
            information.centerOfMass = Gf.Vec3f(0)
            information.localPos = Gf.Vec3f(*shape.center_mass)
            information.localRot = Gf.Quatf(1)
            return information

        mass, moments, centre, _ = UsdPhysics.RigidBodyAPI(usd_body).ComputeMassProperties(mass_information)
        got = mj.body(usd_body.GetName())
        assert_allclose(got.mass, mass, rtol=5e-3)
        assert_allclose(got.ipos, centre, atol=1e-3)
        assert_allclose(sorted(got.inertia), sorted(moments), rtol=1e-2)


def test_masses_and_densities_take_precedence_as_in_usd(file):
    def cube(*lines, schemas=()):
        pose = placed((0.2, 0.1, 0), (0.8, 0.6, 0, 0), (0.1, 0.2, 0.3))
        return prim("Cube", "cube", pose, *lines, schemas=(*COLLIDER, *schemas))

    bound = ball("ball", 0.1, "rel material:binding:physics = </robot/foam>", schemas=["MaterialBindingAPI"])
    bodies = [
        body("default", cube(), ball()),
        body("material", cube(), bound),
        body("dense", floats("physics", density=300), cube(), bound),
        body("part_density", floats("physics", density=300), cube(floats("physics", density=20), schemas=usds.BODY[1:]), bound),
        body("part_mass", cube(floats("physics", mass=3), schemas=usds.BODY[1:]), ball()),
        body("total", floats("physics", mass=5), cube(), ball()),
        body("scaled", placed(scale=(2, 2, 2)), inertial(3, (0.1, 0, 0.2)), cube()),
    ]  # fmt: skip
    foam = prim("Material", "foam", floats("physics", density=50, dynamicFriction=0.7), schemas=["PhysicsMaterialAPI"])
    model = ab.load(write(file, *bodies, foam))
    assert_usds_masses(file, model)
    assert_allclose([model.to_mujoco().geom(f"material/{name}").friction[0] for name in ("cube", "ball")], [0.5, 0.7])


def test_principal_axes_turn_the_inertia(file):
    axes = Rotation.from_rotvec([0.3, -0.5, 0.8])
    line = f"quatf physics:principalAxes = {vector(axes.as_quat(scalar_first=True))}"
    mj = ab.load(write(file, body("link", placed((1, 2, 3), (0.6, 0, 0.8, 0)), inertial(), line))).to_mujoco()
    assert_allclose(tensor(mj, 1), axes.as_matrix() @ np.diag([0.02, 0.03, 0.04]) @ axes.as_matrix().T, atol=1e-7)


def test_an_impossible_inertia_leaves_the_kinematics(file):
    write(file, body("link", inertial(moments=(1, 1, 5))), joint("Revolute", "hinge", None, "link"))
    model = ab.load(file)
    assert model.joint_names == ("hinge",)
    with pytest.raises(ab.AbreastError, match=r"/robot/link: .*impossible inertia.*repair_inertia"):
        model.to_mujoco()
    assert_allclose(sorted(ab.load(file, repair_inertia=True).to_mujoco().body_inertia[1]), [2.5, 2.5, 5])


def matrix(position, rotation):
    return np.block([[rotation.as_matrix(), np.c_[position]], [np.array([0, 0, 0, 1])]])


def motion(axes, positions):
    """Return the product of slides and turns, such as transX and rotY."""
    product = np.eye(4)
    for axis, position in zip(axes, positions, strict=True):
        step = np.eye(3)["XYZ".index(axis[-1])] * position
        is_turn = axis.startswith("rot")
        product = product @ matrix(step * (not is_turn), Rotation.from_rotvec(step * is_turn))
    return product


@pytest.mark.parametrize("seed", range(12))
def test_random_trees_keep_their_joints_frames_together(file, seed):
    """Bodies have any pose, scale and order, and joints any frames, direction and starting position."""
    rng = np.random.default_rng(seed)
    all_axes = [kind + letter for kind in ("trans", "rot") for letter in "XYZ"]
    poses = {None: np.eye(4)}
    scales = {None: np.ones(3)}
    parts = []
    joints = []

    def wxyz(T):
        return Rotation.from_matrix(T[:3, :3]).as_quat(scalar_first=True)

    for name in "abcdef":
        parent = list(poses)[rng.integers(len(poses))]
        kind = rng.choice(["Revolute", "Prismatic", "", "Fixed"])
        letter = rng.choice(list("XYZ"))
        generic = [axis for axis in all_axes if rng.random() < 0.5]
        axes = {"Revolute": [f"rot{letter}"], "Prismatic": [f"trans{letter}"], "": generic, "Fixed": []}[kind]
        start = rng.uniform(-1.2, 1.2, len(axes))
        frames = [matrix(rng.normal(size=3), Rotation.random(rng=rng)) for _ in range(2)]
        ends = [parent, name]
        T_first_second = frames[0] @ motion(axes, start) @ np.linalg.inv(frames[1])
        if rng.random() < 0.5:
            ends.reverse()
            T_first_second = np.linalg.inv(T_first_second)
        poses[name] = poses[parent] @ T_first_second
        scales[name] = rng.uniform(0.5, 2, 3)
        lines = [f"quatf physics:localRot{side} = {vector(wxyz(frame))}" for side, frame in enumerate(frames)]
        limited = all_axes if kind == "" else []
        for axis in limited:
            reach = 170 if axis in axes else -1
            lines.append(floats(f"limit:{axis}:physics", low=-reach, high=reach))
        at = [frame[:3, 3] / scales[end] for frame, end in zip(frames, ends, strict=True)]
        schemas = [f"PhysicsLimitAPI:{axis}" for axis in limited]
        parts.append(joint(kind, f"j{name}", *ends, *lines, at=at, axis=letter, schemas=schemas))
        parts.append(body(name, placed(poses[name][:3, 3], wxyz(poses[name]), scales[name]), inertial()))
        joints.append(
            ([f"j{name}_{axis}" if len(axes) > 1 else f"j{name}" for axis in axes], axes, start, ends, frames)
        )

    mj = ab.load(write(file, *rng.permutation(parts))).to_mujoco()
    data = mujoco.MjData(mj)
    data.qpos = rng.uniform(-2, 2, mj.nq)
    mujoco.mj_kinematics(mj, data)
    for names, axes, start, ends, frames in joints:
        first, second = (
            ab.Pose(data.body(end or 0).xpos, data.body(end or 0).xquat).matrix() @ frame
            for end, frame in zip(ends, frames, strict=True)
        )
        assert_allclose(first @ motion(axes, [data.joint(name).qpos[0] for name in names]), second, atol=3e-5)
        assert_allclose([mj.joint(name).qpos0[0] for name in names], start, atol=3e-5)


def test_a_joints_state_overrides_the_bodies_poses(file):
    data = after(ab.load(usds.pendulum(file, "float state:angular:physics:position = 90")).to_mujoco(), 0.002)
    assert_allclose(data.qpos, np.pi / 2, atol=1e-3)
    assert_allclose(data.body("bob").xpos, [-0.5, 0, 1], atol=1e-6)


def test_a_spherical_joint_is_a_ball_and_keeps_to_its_cone(file):
    def load(*lines):
        socket = joint("Spherical", "socket", None, "bob", *lines, at=((0, 0, 1), (0, 0, 0.5)), axis="Z")
        return ab.load(write(file, body("bob", placed((0, 0, 0.5)), inertial()), socket))

    def widest_swings(model):
        mj = model.to_mujoco()
        pushes = (np.eye(3)[axis] * 3 for axis in range(3))
        places = [
            after(mj, seconds, qvel=push).body("bob").xpos for push in pushes for seconds in np.arange(0.02, 0.5, 0.02)
        ]
        return np.degrees(np.arcsin(np.abs(places).max(0)[:2] / 0.5))

    assert load().nq == 4 and widest_swings(load()).min() > 35
    with pytest.warns(ab.AbreastWarning, match="twist"):
        assert_allclose(widest_swings(load(floats("physics", coneAngle0Limit=20, coneAngle1Limit=20))), 21, atol=1.5)
    assert_allclose(widest_swings(load(floats("physics", coneAngle0Limit=10, coneAngle1Limit=25))), [11, 26], atol=1.5)


@pytest.mark.parametrize(
    "closing",
    ["", "bool physics:excludeFromArticulation = 1", floats("physics", lowerLimit=-170, upperLimit=170)],
    ids=["found", "marked", "limited"],
)
def test_a_parallelogram_swings_as_one_pendulum(file, closing):
    limits = closing if "Limit" in closing else ""
    parts = [body("bar", placed((0.5, 0, 0)), inertial())]
    for name, x in (("left", 0), ("right", 1)):
        parts += [
            body(name, placed((x, 0, 0.5)), inertial()),
            joint("Revolute", f"{name}_top", None, name, limits, at=((x, 0, 1), (0, 0, 0.5))),
            joint("Revolute", f"{name}_end", name, "bar", closing if x else limits, at=((0, 0, -0.5), (x - 0.5, 0, 0))),
        ]
    model = ab.load(write(file, *parts))
    mj = model.to_mujoco()
    data = after(mj, 2, qvel=[1.0 if name.endswith("top") else -1.0 for name in model.joint_names])
    one = """<mujoco><worldbody><body><joint axis="0 1 0"/>
        <inertial mass="1" pos="0 0 -2" diaginertia="1 1 1"/></body></worldbody></mujoco>"""
    oracle = mujoco.MjModel.from_xml_string(one)
    oracle.opt.gravity[2] *= 5 / (
        2 * (0.03 + 0.25) + 1
    )  # The weights' moments are equal, and this is the inertias' ratio.
    assert_allclose(data.joint("left_top").qpos, after(oracle, 2, qvel=1.0).qpos, atol=2e-3)
    assert_allclose(data.body("bar").xquat, [1, 0, 0, 0], atol=1e-4)
    assert_allclose(mj.body_mass.sum(), 3)
    assert len(model.source.linkages) == 1


def test_a_kinematic_body_carries_its_camera_and_its_links(file):
    camera = prim("Camera", "eye", "float focalLength = 10", "float verticalAperture = 20")
    base = body("base", "bool physics:kinematicEnabled = 1", placed((0, 0, 1)), inertial(), camera)
    link = body("link", placed((0, 0, 1)), inertial())
    mj = ab.load(write(file, link, base, joint("Revolute", "hinge", "link", "base"))).to_mujoco()
    assert (mj.nmocap, mj.nv, mj.body("link").parentid) == (1, 1, mj.body("base").id)
    assert_allclose([*after(mj, 0.1).camera("eye").xpos, *mj.cam_fovy], [0, 0, 1, 90])


def test_a_distance_joint_holds_a_weight(file):
    rope = joint("Distance", "rope", None, "bob", floats("physics", maxDistance=0.7), at=((0, 0, 1), (0, 0, 0)))
    mj = ab.load(write(file, body("bob", placed((0, 0, 0.5)), inertial()), rope)).to_mujoco()
    assert_allclose(after(mj, 1).qpos[2], 0.3, atol=1e-3)


@pytest.mark.parametrize(
    "lines",
    [
        "rel physxMimicJoint:rotY:referenceJoint = </robot/swing>\n" + floats("physxMimicJoint:rotY", gearing=0.5, offset=-10),
        "rel newton:mimicJoint = </robot/swing>\n" + floats("newton", mimicCoef1=-0.5, mimicCoef0=10),
    ],
)  # fmt: skip
def test_a_mimic_joint_follows(file, lines):
    schemas = [*DRIVE, "PhysxMimicJointAPI:rotY" if "physx" in lines else "NewtonMimicAPI"]
    follower = body("finger", inertial()) + joint("Revolute", "follower", None, "finger", lines, schemas=schemas)
    servo = floats("drive:angular:physics", stiffness=20, damping=1, targetPosition=40)
    model = ab.load(
        usds.pendulum(file, servo, "float state:angular:physics:position = 15", schemas=DRIVE, extra=follower)
    )
    leader, following = np.degrees(after(model.to_mujoco(), 2).qpos)
    assert model.actuator_names == ("swing",) and leader > 39
    assert_allclose(following, 10 - 0.5 * leader, atol=0.01)
    assert_allclose(model.tree.joints[1].joint.mimic.offset, np.radians(10))


def test_a_drive_without_stiffness_takes_a_velocity_or_an_effort(file):
    weightless = prim("PhysicsScene", "scene", floats("physics", gravityMagnitude=0))

    def load(**gains):
        return ab.load(usds.pendulum(file, floats("drive:angular:physics", **gains), schemas=DRIVE, extra=weightless))

    assert_allclose(after(load(damping=1, targetVelocity=90).to_mujoco(), 1).qvel, np.pi / 2, rtol=1e-4)
    assert_allclose(after(load(maxForce=3).to_mujoco(), 1, [5.0]).qvel, 3 / 0.53, rtol=1e-4)


def test_an_acceleration_drive_scales_with_the_inertia(file):
    lines = (
        floats("drive:angular:physics", stiffness=2, damping=0.2),
        'token drive:angular:physics:type = "acceleration"',
    )
    with pytest.warns(ab.AbreastWarning, match="acceleration drive"):
        mj = ab.load(usds.pendulum(file, *lines, schemas=DRIVE)).to_mujoco()
    assert_allclose(mj.actuator_biasprm[0, 1:3], -0.53 * np.degrees([2, 0.2]), rtol=1e-5)


@pytest.mark.parametrize("timestep", [0.002, 1 / 120])
@pytest.mark.parametrize(
    ("stiffness", "damping", "effort"), [(1e7, 1e5, 50), (1e7, 0, "inf"), (400, 80, 50), (625, 0, 50)]
)
def test_drives_that_only_physx_could_integrate_hold_still(file, stiffness, damping, effort, timestep):
    drive = floats("drive:angular:physics", stiffness=stiffness, damping=damping, maxForce=effort, targetPosition=30)
    parts = []
    for k, (parent, name) in enumerate(itertools.pairwise([None, "a", "b", "c"])):
        parts.append(body(name, placed((0.2 * k, 0, 0)), inertial(2 / 5**k, (0.1, 0, 0), np.full(3, 0.02 / 10**k))))
        at = ((0.2 * bool(k), 0, 0), (0, 0, 0))
        parts.append(joint("Revolute", f"j{name}", parent, name, drive, at=at, axis="YZY"[k], schemas=DRIVE))
    with pytest.warns(ab.AbreastWarning, match="too stiff"):
        data = after(ab.load(write(file, *parts), timestep=timestep).to_mujoco(), 4)
    assert_allclose(data.qpos, np.radians(30), atol=5e-3)
    assert abs(data.qvel).max() < 1e-3


@pytest.mark.parametrize(
    ("kind", "lines", "scale", "shape", "extents"),
    [
        ("Cube", "double size = 0.5", (1, -2, 3), "box", (0.5, 1, 1.5)),
        ("Sphere", "", (0.1, 0.2, 0.3), "ellipsoid", (0.2, 0.4, 0.6)),
        ("Cylinder", 'token axis = "X"', (0.5, 0.1, 0.1), "cylinder", (1, 0.2, 0.2)),
        ("Cylinder", 'token axis = "Y"', (0.1, 0.5, 0.2), "mesh", (0.2, 1, 0.4)),
        ("Capsule", 'token axis = "Y"', (0.2, 0.5, 0.2), "capsule", (0.2, 0.7, 0.2)),
        ("Cone", "", (0.1, 0.1, 0.3), "mesh", (0.2, 0.2, 0.6)),
    ],
)
def test_scaled_primitives(file, kind, lines, scale, shape, extents):
    from abreast.model.tessellation import tessellate

    model = ab.load(write(file, body("link", placed(scale=scale), prim(kind, "part", lines, schemas=COLLIDER))))
    for (part,) in (model.bodies[1].collisions, model.bodies[1].visuals):
        ((vertices, faces, _),) = tessellate(part)
        assert part.kind == shape and trimesh.Trimesh(vertices, faces).volume > 0
        assert_allclose(np.ptp(vertices, axis=0), extents, rtol=0.02)


@pytest.mark.parametrize(
    ("approximation", "options", "height"),
    [
        ("convexHull", {}, 0.25),
        ("boundingCube", {}, 0.25),
        ("boundingSphere", {}, 0.05 + np.hypot(0.3, 0.2)),
        ("convexDecomposition", {}, -0.95),
        ("none", {}, -0.95),
        ("none", {"decompose": False}, 0.25),
        ("convexHull", {"decompose": ["ring"]}, -0.95),
    ],
)
def test_a_ball_falls_through_a_ring_unless_its_approximation_is_convex(file, approximation, options, height):
    shape = trimesh.creation.annulus(0.2, 0.3, 0.4, sections=4)
    line = f'token physics:approximation = "{approximation}"'
    ring = mesh("ring", shape, line, schemas=[*COLLIDER, "PhysicsMeshCollisionAPI"])
    square = trimesh.Trimesh([[-1, -1, -1], [1, -1, -1], [1, 1, -1], [-1, 1, -1]], [[0, 1, 2], [0, 2, 3]])
    write(
        file, ring, mesh("ground", square, schemas=COLLIDER), body("dropped", placed((0, 0, 0.6)), ball("ball", 0.05))
    )
    assert_allclose(after(ab.load(file, **options).to_mujoco(), 1.2).qpos[2], height, atol=5e-3)


def test_filters_remove_only_the_contacts_that_they_name(file):
    def filtering(target):
        return f"rel physics:filteredPairs = </robot/{target}>"

    def group(name, members, other):
        lines = (
            f"rel collection:colliders:includes = </robot/{members}>",
            f"rel physics:filteredGroups = </robot/{other}>",
        )
        return prim("PhysicsCollisionGroup", name, *lines, schemas=["CollectionAPI:colliders"])

    api = ["PhysicsFilteredPairsAPI"]
    model = ab.load(
        write(
            file,
            body("A", ball("a1", 0.1, filtering("B/b"), schemas=api), ball("a2")),
            body("B", ball("b")),
            body("C", filtering("A"), ball("c"), ball("off", 0.1, "bool physics:collisionEnabled = 0"), schemas=api),
            body("D", ball("d")),
            ball("post"),
            group("one", "D", "other"),
            group("other", "post", "one"),
        ),
        floor=True,
    )
    everything = set(map(frozenset, itertools.combinations(["a1", "a2", "b", "c", "d", "post", "floor"], 2)))
    apart = [("a1", "a2"), ("post", "floor"), ("a1", "b"), ("a1", "c"), ("a2", "c"), ("d", "post")]
    assert touching(model) == everything - set(map(frozenset, apart))
    assert model.semantics.ignored_pairs == {frozenset("AC")}


def test_jointed_bodies_and_the_switch_for_self_collision(file):
    def contacts(*lines, switch=1, **options):
        links = [body(name.upper(), ball(name)) for name in "abc"]
        joints = (
            joint("Fixed", "j0", None, "A"),
            joint("Revolute", "j1", "A", "B"),
            joint("Revolute", "j2", "B", "C", *lines),
        )
        model = ab.load(
            write(file, f"bool physxArticulation:enabledSelfCollisions = {switch}", *links, *joints), **options
        )
        assert frozenset("AC") not in model.semantics.ignored_pairs or "exclude" in options  # Plans keep them apart.
        return touching(model)

    assert contacts() == contacts(switch=0, self_collision=True) == {frozenset("ac")}
    assert contacts(switch=0) == contacts(self_collision=False) == contacts(exclude=[("A", "C")]) == set()
    assert contacts("bool physics:collisionEnabled = 1") == {frozenset("ac"), frozenset("bc")}


def test_the_options_of_load(file):
    usds.arm(file)
    ranges = {"reach": (0, 0.2)}
    model = ab.load(file, armature=0.4, damping=1.5, friction=0.6, effort=7, timestep=0.001, ranges=ranges)
    mj = model.to_mujoco()
    assert_allclose([mj.dof_armature, mj.dof_damping, mj.dof_frictionloss], np.repeat([[0.4], [1.5], [0.6]], 2, 1))
    assert_allclose([mj.opt.timestep, *mj.jnt_range[1]], [0.001, 0, 0.2])
    assert_allclose(after(mj, 0.001, [9, 9]).qfrc_actuator, 7)
    assert_allclose(after(ab.load(file, actuators="torque").to_mujoco(), 0.002, [99, 5]).qfrc_actuator, [30, 5])
    assert_allclose(ab.load(file, actuators=ab.Servo(12, 3)).to_mujoco().actuator_biasprm[:, 1:3], [[-12, -3]] * 2)
    assert abs(after(ab.load(file, actuators="none", gravity_compensation=True).to_mujoco(), 1).qpos).max() < 1e-9

    floating = ab.load(file, floating=True, floor=True)
    assert floating.joint_names == ("root", "shoulder", "reach")
    assert_allclose(np.linalg.norm(after(floating.to_mujoco(), 4).sensor("accelerometer").data), 9.81, atol=0.1)
    file.write_text(file.read_text().replace('"root_joint" (', '"root_joint" (active = false'))
    assert (ab.load(file).nv, ab.load(file, floating=False).nv) == (8, 2)
    with pytest.raises(ab.AbreastError, match="ranges= cannot be applied"):
        ab.load(file, ranges={"elbow": (0, 1)})


def test_mujocos_tendons_actuators_and_springs(file):
    spring = "double mjc:stiffness = 3\ndouble mjc:springref = 20\ndouble mjc:ref = 10\ndouble mjc:damping = 0.5"
    extra = [
        joint("Prismatic", "lift", None, "bob", at=((0, 0, 0.5), (0, 0, 0)), axis="Z", schemas=["MjcJointAPI"]),
        prim("MjcTendon", "cord", 'token mjc:type = "fixed"', "rel mjc:path = [</robot/swing>, </robot/lift>]",
             "double[] mjc:path:coef = [0.5, 2]", "double mjc:stiffness = 40"),
        prim("MjcActuator", "winch", "rel mjc:target = </robot/cord>", "double[] mjc:gear = [3]",
             "double mjc:ctrlRange:min = -1", "double mjc:ctrlRange:max = 2"),
        prim("PhysicsScene", "scene", 'token mjc:option:integrator = "rk4"', "double mjc:option:timestep = 0.004",
             "bool mjc:flag:gravity = 0", schemas=["MjcSceneAPI"]),
    ]  # fmt: skip
    mj = ab.load(usds.pendulum(file, spring, schemas=["MjcJointAPI"], extra="".join(extra))).to_mujoco()
    oracle = mujoco.MjModel.from_xml_string("""<mujoco><option integrator="RK4" timestep="0.004" gravity="0 0 0"/>
        <worldbody><body><inertial mass="2" pos="0 0 0" diaginertia="0.02 0.03 0.04"/>
        <joint name="swing" axis="0 1 0" pos="0 0 0.5" stiffness="3" springref="20" ref="10" damping="0.5"/>
        <joint name="lift" type="slide"/></body></worldbody>
        <tendon><fixed name="cord" stiffness="40"><joint joint="swing" coef="0.5"/><joint joint="lift" coef="2"/></fixed></tendon>
        <actuator><motor tendon="cord" gear="3" ctrlrange="-1 2"/></actuator></mujoco>""")
    assert_allclose(after(mj, 2, [5.0]).qpos, after(oracle, 2, [5.0]).qpos, atol=1e-6)


def test_visuals_take_their_materials_colours(file):
    def material(name, line):
        return prim("Material", name, prim("Shader", "shader", line))

    quads = """point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (2, 0, 0), (2, 1, 0)]
        int[] faceVertexCounts = [4, 4]
        int[] faceVertexIndices = [0, 1, 2, 3, 1, 4, 5, 2]"""
    bound = ["MaterialBindingAPI"]
    subset = prim("GeomSubset", "half", 'token familyName = "materialBind"', "int[] indices = [1]",
                  "rel material:binding = </robot/blue>", schemas=bound)  # fmt: skip
    parts = (
        prim("Mesh", "sheet", quads, "rel material:binding = </robot/green>", subset, schemas=bound),
        prim("Xform", "hidden", 'token visibility = "invisible"', prim("Cube", "cube")),
        ball("guide", 0.1, 'token purpose = "guide"'),
    )
    green = material("green", "color3f inputs:diffuseColor = (0, 1, 0)")
    blue = material("blue", "color3f inputs:diffuse_color_constant = (0, 0, 1)")
    visuals = ab.load(write(file, body("link", *parts), green, blue)).bodies[1].visuals
    assert {shape.rgba: shape.mesh.vertices[:, 0].mean() for shape in visuals} == {(0, 1, 0, 1): 0.5, (0, 0, 1, 1): 1.5}


@pytest.mark.thorough
def test_kinematics_plans_pictures_and_inspect(file, capsys):
    model = ab.load(usds.arm(file))
    assert_allclose(ab.Kinematics(model).pose([-np.pi / 2, 0.1], "tool").position, [-0.1, 0, 0.9], atol=1e-6)
    planner = ab.Planner(model)
    scene = ab.Scene([ab.Sphere(0.03, ab.Pose([0.25, 0, 0.9]))])
    plan = planner.plan([0, 0.25], [-1.5, 0.25], scene)
    assert plan.solved and plan.path[:, 1].min() < 0.15  # It has to draw back to pass the sphere.
    red, green, _ = np.moveaxis(np.asarray(ab.render(ab.Sim(model)), int)[..., :3], -1, 0)
    assert (red > 2 * green + 50).mean() > 0.002
    main(["inspect", str(file)])
    assert "ab.Sim takes this model" in capsys.readouterr().out
