"""Every URDF of example-robot-data, and MJCF, against an engine that reads the file for itself."""

import importlib.metadata
import warnings
from pathlib import Path

import mujoco
import numpy as np
import pytest
from sampling import a_few

import abreast as ab
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet

pinocchio = pytest.importorskip("pinocchio")

ROBOTS = Path(
    importlib.metadata.distribution("example-robot-data").locate_file("cmeel.prefix/share/example-robot-data/robots")
)
SLOW_VARIANTS = ("tiago_dual", "talos_full")  # of robots that are tested
URDFS = sorted(path for path in ROBOTS.rglob("*.urdf") if not path.stem.startswith(SLOW_VARIANTS))


def both(path, **options):
    try:
        oracle = pinocchio.buildModelFromUrdf(str(path))
    except ValueError:
        pytest.skip("Pinocchio does not load it")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ab.AbreastWarning)
        return ab.load(path, **options), oracle


def for_pinocchio(oracle, names, q):
    """Its continuous joints hold a cosine and a sine."""
    result = pinocchio.neutral(oracle)
    for name, angle in zip(names, q, strict=True):
        joint = oracle.joints[oracle.getJointId(name)]
        result[joint.idx_q : joint.idx_q + joint.nq] = [angle] if joint.nq == 1 else [np.cos(angle), np.sin(angle)]
    return result


def scalar_joints(model):
    return [placed.joint.name for placed in model.tree.joints if placed.joint.nq == 1]


@pytest.mark.parametrize("path", a_few(URDFS, 6), ids=lambda path: path.stem)
def test_every_link_is_where_pinocchio_puts_it(path, rng):
    model, oracle = both(path)
    names = scalar_joints(model)
    links = list(model.link_names[1:])
    data = oracle.createData()
    q = rng.uniform(-2, 2, (3, len(names)))
    poses = ab.Kinematics(model, names).pose(q, links).matrix()
    for configuration, matrices in zip(q, poses, strict=True):
        pinocchio.framesForwardKinematics(oracle, data, for_pinocchio(oracle, names, configuration))
        expected = [data.oMf[oracle.getFrameId(link, pinocchio.BODY)].homogeneous for link in links]
        np.testing.assert_allclose(matrices, expected, atol=5e-6)


def without_contacts(path, folder):
    """The file with nothing but its links' inertias and its joints."""
    import xml.etree.ElementTree as ElementTree

    tree = ElementTree.parse(path)
    for parent in tree.getroot():
        for child in [child for child in parent if child.tag in ("visual", "collision", "mimic", "dynamics")]:
            parent.remove(child)
    tree.write(folder / path.name)
    return folder / path.name


@pytest.mark.parametrize("path", a_few(URDFS, 3), ids=lambda path: path.stem)
def test_every_model_accelerates_as_in_pinocchio(path, rng, tmp_path):
    both(path)
    model, oracle = both(without_contacts(path, tmp_path))
    try:
        mj = model.to_mujoco()
    except ab.AbreastError as error:
        assert "repair_inertia" in str(error)
        pytest.skip("its inertias are not usable")
    names = scalar_joints(model)
    if len(names) != model.nv or not names:
        pytest.skip("it has a floating joint, or none")
    mj.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    data = mujoco.MjData(mj)
    dofs = [oracle.joints[oracle.getJointId(name)].idx_v for name in names]
    data.qpos, data.qvel, velocity = *rng.uniform(-1, 1, (2, model.nv)), np.zeros(oracle.nv)
    velocity[dofs] = data.qvel
    expected = pinocchio.aba(
        oracle, oracle.createData(), for_pinocchio(oracle, names, data.qpos), velocity, 0 * velocity
    )
    if path.stem in ("panda", "ur5_robot", "solo12", "kinova", "romeo_small"):  # Compiling all would take minutes.
        sim = ab.Sim(ab.load(mj), dtype="float64")
        sim.qpos = data.qpos
        sim.qvel = data.qvel
        sim.step()
        data.qacc = sim.qacc_warmstart[0]
    else:
        mujoco.mj_forward(mj, data)
    np.testing.assert_allclose(data.qacc, expected[dofs], rtol=1e-6, atol=1e-6 * abs(expected).max())


def test_jacobians_match_pinocchio_and_count_followers(rng, device):
    model, oracle = both(ROBOTS / "panda_description/urdf/panda.urdf")
    kinematics = ab.Kinematics(model, device=device)
    data = oracle.createData()
    assert kinematics.joint_names[-2:] == ("panda_joint7", "panda_finger_joint1")
    q = rng.uniform(-1, 1, (37, 8))
    links = ["panda_link3", "panda_rightfinger"]
    for configuration, jacobians in zip(q, np.asarray(kinematics.jacobian(q, links)), strict=True):
        for link, jacobian in zip(links, jacobians, strict=True):
            frame = oracle.getFrameId(link), pinocchio.LOCAL_WORLD_ALIGNED
            expected = pinocchio.computeFrameJacobian(oracle, data, np.r_[configuration, configuration[-1]], *frame)
            np.testing.assert_allclose(jacobian, np.c_[expected[:, :7], expected[:, 7] + expected[:, 8]], atol=3e-6)


def test_free_and_ball_joints_and_sites_match_mujoco(rng, device):
    mj = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><body pos="1 2 3"><freejoint name="free"/><geom size="1"/>
    <body pos="0 1 0" euler="10 20 30"><joint name="ball" type="ball" pos=".1 0 0"/><geom size="1"/>
    <body pos="0 0 1"><joint name="hinge" axis="1 1 0" ref="20" pos="0 .2 0"/><joint name="slide" type="slide"/><geom size="1"/>
    <site name="tip" pos=".3 .2 .1" euler="5 60 0"/></body></body></body></worldbody></mujoco>""")
    model = ab.load(mj)
    data = mujoco.MjData(mj)
    q = rng.normal(size=(5, mj.nq))
    kinematics = ab.Kinematics(model, model.joint_names, device, dtype="float64")
    pose = kinematics.pose(q, "tip")
    jacobian = np.asarray(kinematics.jacobian(q, "tip"))
    expected = np.empty((6, mj.nv))
    for k, data.qpos in enumerate(q):
        mujoco.mj_forward(mj, data)
        mujoco.mj_jacSite(mj, data, expected[:3], expected[3:], 0)
        np.testing.assert_allclose(
            pose[k].matrix()[:3], np.c_[data.site_xmat.reshape(3, 3), data.site_xpos[0]], atol=1e-12
        )
        np.testing.assert_allclose(jacobian[k], expected, atol=1e-12)
    mujoco.mj_resetData(mj, data)
    mujoco.mj_forward(mj, data)
    np.testing.assert_allclose(ab.Kinematics(model, ["slide"]).pose([0], "tip").position, data.site_xpos[0], atol=1e-6)


def test_joints_are_chosen_ordered_and_held(rng):
    model = ab.load("panda")
    q = rng.uniform(-1, 1, 2)
    some = ab.Kinematics(model, ["panda_joint5", "panda_joint2"], hold={"panda_finger_joint1": 0.03})
    whole = [0, q[1], 0, model.tree.joints[3].joint.limits[1], q[0], 0, 0, 0.03]
    expected = ab.Kinematics(model).pose(whole, "panda_rightfinger")
    np.testing.assert_allclose(some.pose(q, "panda_rightfinger").matrix(), expected.matrix(), atol=1e-6)
    assert some.pose(np.zeros((0, 2)), "panda_hand").wxyz.shape == (0, 4)
    assert ab.Kinematics(model, "arm").joint_names == model.joint_names[:7]


def test_mjcf_equalities_make_followers():
    joints = "".join(
        f'<body><joint name="{name}" type="slide" ref="{k}"/><geom size="1"/></body>' for k, name in enumerate("abc")
    )
    ties = '<joint joint1="a" joint2="b" polycoef=".5 2 0 0 0"/><joint joint1="c" joint2="b" polycoef="0 -3 0 0 0"/>'
    model = ab.load(
        mujoco.MjSpec.from_string(f"<mujoco><worldbody>{joints}</worldbody><equality>{ties}</equality></mujoco>")
    )
    mj = model.to_mujoco()
    joints = JointSet(model)
    data = mujoco.MjData(mj)
    data.qpos = joints.qpos([0.7], [])
    mujoco.mj_forward(mj, data)
    assert joints.names == ("a",) and abs(data.efc_pos[:2]).max() < 1e-12
    assert Frames(model.tree, list(data.qpos)).origins[1].z == 0.7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: ab.Kinematics(m).pose(np.zeros(8), "panda_hnd"), "Did you mean 'panda_hand'"),
        (lambda m: ab.Kinematics(m).pose(np.zeros((4, 7)), "panda_hand"), r"rows of 8 values \(panda_joint1"),
        (lambda m: ab.Kinematics(m).pose([[0] * 8, [0]], "panda_hand"), "array of numbers"),
        (lambda m: ab.Kinematics(m, ["panda_jont1"]), "Did you mean 'panda_joint1'"),
        (lambda m: ab.Kinematics(m, ["panda_joint1"] * 2), "twice"),
        (lambda m: ab.Kinematics(m, "arms"), "Did you mean 'arm'"),
        (lambda m: ab.Kinematics(m, hold={"panda_joint1": 0}), "is in q"),
        (lambda m: ab.Kinematics(m, hold={"panda_finger_joint2": 0}), "follows 'panda_finger_joint1'"),
        (lambda m: ab.Kinematics("panda"), "ab.load"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call(ab.load("panda"))
