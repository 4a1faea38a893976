"""The sources and the options that `ab.load` takes."""

import dataclasses

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast.model.robots.catalogue import find_robot

pinocchio = pytest.importorskip("pinocchio")


def test_go1_has_pinocchios_dynamics(rng):
    path = find_robot("go1").path
    model = ab.load(path, floating=True, self_collision=False)
    oracle = pinocchio.buildModelFromUrdf(str(path), pinocchio.JointModelFreeFlyer())
    mj = model.to_mujoco()
    mj.dof_damping[:] = 0
    mj.dof_frictionloss[:] = 0
    order = [oracle.getJointId(name) - 2 for name in model.joint_names[1:]]
    sim = ab.Sim(ab.load(mj), 19, dtype="float64", vary=["qfrc_applied"])
    sim.qpos = np.c_[rng.normal(size=(19, 7)), rng.uniform(*mj.jnt_range[1:].T, (19, 12))]
    sim.qpos[:, 3:7] /= np.linalg.norm(sim.qpos[:, 3:7], axis=1, keepdims=True)
    sim.qvel = rng.normal(size=(19, 18))
    sim.params["qfrc_applied"][:, 6:] = rng.normal(size=(19, 12))
    qpos = sim.qpos.copy()
    qvel = sim.qvel.copy()
    foot = sim.pose("FL_foot").matrix()
    sim.step()
    data = oracle.createData()
    for world in range(19):
        q = np.zeros(19)
        v = np.zeros(18)
        torque = np.zeros(18)
        q[:7] = qpos[world, [0, 1, 2, 4, 5, 6, 3]]
        q[7:][order] = qpos[world, 7:]
        rotation = pinocchio.XYZQUATToSE3(q[:7]).rotation
        v[:3] = rotation.T @ qvel[world, :3]
        v[3:6] = qvel[world, 3:6]
        v[6:][order] = qvel[world, 6:]
        torque[6:][order] = sim.params["qfrc_applied"][world, 6:]
        a = pinocchio.aba(oracle, data, q, v, torque)
        expected = np.r_[rotation @ (a[:3] + np.cross(v[3:6], v[:3])), a[3:6], a[6:][order]]
        np.testing.assert_allclose(sim.qacc_warmstart[world], expected, rtol=1e-7, atol=1e-7)
        pinocchio.framesForwardKinematics(oracle, data, q)
        np.testing.assert_allclose(foot[world], data.oMf[oracle.getFrameId("FL_foot")].homogeneous, atol=1e-10)


def test_a_urdf_gets_only_what_is_asked_for(urdfs):
    path = urdfs.arm(
        link='INERTIAL<collision><origin xyz="0 0 -0.3"/><geometry><box size="0.1 0.2 0.4"/></geometry></collision>'
    )
    plain = ab.load(path)
    assert (plain.nq, plain.nv, plain.nu, plain.joint_names, plain.link_names) == (
        1,
        1,
        0,
        ("j",),
        ("world", "base", "arm"),
    )
    assert plain.to_mujoco().geom_size.tolist() == [[0.05, 0.1, 0.2]]

    model = ab.load(path, floating=True, floor=True, actuators=ab.Servo(20, 0.7), armature=0.03, timestep=0.001)
    mj = model.to_mujoco()
    assert (model.nq, model.nv, model.nu, model.timestep) == (mj.nq, mj.nv, mj.nu, 0.001) == (8, 7, 1, 0.001)
    assert mj.qpos0[2] == pytest.approx(0.5)  # just on the floor
    assert mj.dof_armature.tolist() == [0] * 6 + [0.03]
    assert (mj.actuator_gainprm[0, 0], *mj.actuator_biasprm[0, :3], *mj.actuator_forcerange[0]) == (
        20,
        0,
        -20,
        -0.7,
        -5,
        5,
    )


@pytest.mark.parametrize(("actuators", "control", "position"), [("servo", 0.4, 0.4), ("torque", 0.2, 2.0)])
def test_actuators_drive_the_joint(urdfs, actuators, control, position):
    sim = ab.Sim(ab.load(urdfs.arm(), actuators=actuators))
    sim.ctrl = control
    sim.step(1500)
    assert sim.qpos[0, 0] == pytest.approx(position, abs=0.01)


FOLDING = """<mujoco><worldbody><body><joint/><geom size="0.2"/><body><joint/><geom size="0.01"/><body><joint/>
<geom size="0.2" pos="0.1 0 0"/></body></body></body><body><freejoint/><geom size="0.1" pos="0 0.28 0"/></body></worldbody></mujoco>"""


def contacts(model):
    mj = model.to_mujoco()
    data = mujoco.MjData(mj)
    mujoco.mj_forward(mj, data)
    return {tuple(geoms) for geoms in data.contact.geom.tolist()}


def test_self_collision_can_be_switched_off(tmp_path):
    (path := tmp_path / "folding.mjcf").write_text(FOLDING)
    assert contacts(ab.load(path)) - contacts(ab.load(path, self_collision=False)) == {(0, 2)}
    assert contacts(ab.load(path, self_collision=False)) == {(0, 3), (2, 3)}


def test_a_model_cannot_be_changed():
    source = mujoco.MjModel.from_xml_string(FOLDING)
    model = ab.load(source)
    mass = source.body_mass.copy()
    source.body_mass[:] = model.to_mujoco().body_mass[:] = 7
    np.testing.assert_array_equal(model.to_mujoco().body_mass, mass)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.name = "other"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("g01", {}, "Did you mean .*'go1'"),
        ("missing/robot.urdf", {}, "does not exist"),
        (3, {}, "not int"),
        ("go1", {"actuators": "servos"}, "Did you mean 'servo'"),
        ("go1", {"timestep": -1}, "timestep must be"),
        ("go1", {"floating": "yes"}, "True or False"),
        ("go1", {"packages": {"go1": "no/such/folder"}}, "not a folder"),
        ("hopper", {"floating": True}, "cannot change MJCF"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.load(source, **options)


def test_mujocos_errors_name_the_file(tmp_path):
    (path := tmp_path / "bad.xml").write_text("<mujoco><worldbody><body><joint/></body></worldbody></mujoco>")
    with pytest.raises(ab.AbreastError, match=r"bad.xml: .*mass"):
        ab.load(path)


def test_without_self_collision_a_robot_still_touches_the_worlds_shapes(urdfs):
    ball = '<collision><geometry><sphere radius="0.2"/></geometry></collision>'
    joint = '<joint name="j" type="floating"><parent link="world"/><child link="ball"/><origin xyz="0 0 0.3"/></joint>'
    path = urdfs.write(f'<link name="world">{ball}</link><link name="ball">INERTIAL{ball}</link>{joint}')
    assert contacts(ab.load(path, self_collision=False)) == {(0, 1)}


def test_mjcf_options_act_as_if_they_were_in_the_file(tmp_path):
    xml = """<mujoco><worldbody><geom type="plane" size="1 1 1" zaxis="1 0 0" pos="-1 0 0"/><body><joint name="j" type="slide" {}/>
    <geom size="0.1" contype="2" conaffinity="0"/></body></worldbody><actuator><position joint="j" kp="9" dampratio="1"/></actuator></mujoco>"""
    (path := tmp_path / "walled.xml").write_text(xml.format(""))
    model = ab.load(path, floor=True, armature=3.0)
    assert contacts(model) == {(1, 2)}
    written = mujoco.MjModel.from_xml_string(xml.format('armature="3"'))
    np.testing.assert_allclose(model.to_mujoco().actuator_biasprm, written.actuator_biasprm)
    assert ab.load("hopper", floor=True).to_mujoco().ngeom == ab.load("hopper").to_mujoco().ngeom


def test_fixed_links_keep_their_own_mass():
    mj = ab.load("go1").to_mujoco()
    assert [mj.body(name).mass[0] for name in ("base", "trunk", "FL_foot")] == pytest.approx([0, 5.204001, 0.06])


@pytest.mark.parametrize("ground", ["generated", "gentle hill", "gentle twist"])
def test_a_terrains_merged_triangles_keep_its_heights(ground):
    x, y = np.meshgrid(np.linspace(-1, 1, 1201), np.linspace(-1, 1, 3))
    heights = {
        "generated": ab.generate_terrain(tile=3.0, spacing=0.1).heights,
        "gentle hill": 0.1 * (1 - x**2),  # Each cell is within a micron of its neighbour's plane.
        "gentle twist": 5e-4 * x * y,
    }[ground]
    model = ab.empty_model(floor=False).with_terrain(heights, (18, 3))
    (shape,) = model.bodies[0].collisions
    mj = model.to_mujoco()
    triangles = (shape.mesh.vertices + shape.pose.position)[shape.mesh.faces]
    corners = triangles[:, 0]
    edges = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.det(edges[..., :2]) / 2
    assert areas.min() > 0 and areas.sum() == pytest.approx(18 * 3)
    assert ground != "generated" or len(triangles) < 1.2 * heights.size
    mujoco.mj_forward(mj, data := mujoco.MjData(mj))
    points = corners + (np.random.default_rng(0).dirichlet([1, 1, 1], len(corners))[:, None, 1:] @ edges)[:, 0]
    depths = [mujoco.mj_rayHfield(mj, data, 0, [*point[:2], 2.0], [0, 0, -1]) for point in points]
    np.testing.assert_allclose(points[:, 2], 2 - np.array(depths), atol=3e-5)
