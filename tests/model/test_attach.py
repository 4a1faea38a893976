"""Attaching one model to another, against Pinocchio and MuJoCo."""

import mujoco
import numpy as np
import pytest

import abreast as ab

pinocchio = pytest.importorskip("pinocchio")

MOUNT = ab.Pose([0.1, 0.2, 0.3], [0.5, 0.1, -0.7, 0.2])
HAND = """<mujoco><option timestep="0.002" integrator="implicitfast"/><worldbody><geom size="0.1" mass="1"/><site name="palm"/>
<body name="finger" pos="0 0 0.2"><joint name="curl"/><geom size="0.05"/></body></worldbody>
<actuator><position name="curl" joint="curl"/></actuator><keyframe><key name="standing" qpos="0.5" ctrl="0.5"/></keyframe></mujoco>"""


def test_a_gripper_on_an_arm_has_pinocchios_kinematics_and_dynamics(urdfs, rng):
    more = '<link name="other">INERTIAL</link><joint name="k" type="revolute"><parent link="base"/><child link="other"/>LIMIT</joint>'
    arm = urdfs.arm(more=more)
    gripper = urdfs.arm(joint='<origin xyz="0 .1 .2"/><axis xyz="0 1 0"/>LIMIT', name="g.urdf")
    model = ab.load(arm).attach(ab.load(gripper, actuators="torque"), link="arm", pose=MOUNT, prefix="g_")
    assert model.joint_names == ("j", "g_j", "k") and model.actuator_names == ("g_j",)
    gripper.write_text(
        gripper.read_text().replace('"base"', '"g_base"').replace('"arm"', '"g_arm"').replace('"j"', '"g_j"')
    )
    first, second = (pinocchio.buildModelFromUrdf(str(path)) for path in (arm, gripper))
    oracle = pinocchio.appendModel(first, second, first.getFrameId("arm"), pinocchio.SE3(MOUNT.matrix()))
    assert tuple(oracle.names)[1:] == model.joint_names
    q, v = rng.uniform(-1, 1, (2, 3))
    data = oracle.createData()
    sim = ab.Sim(model, dtype="float64")
    sim.qpos = q
    sim.qvel = v
    pinocchio.framesForwardKinematics(oracle, data, q)
    for pose in (ab.Kinematics(model).pose(q, "g_arm"), sim.pose("g_arm")[0]):
        np.testing.assert_allclose(pose.matrix(), data.oMf[oracle.getFrameId("g_arm")].homogeneous, atol=1e-6)
    sim.step()
    np.testing.assert_allclose(sim.qacc_warmstart[0], pinocchio.aba(oracle, data, q, v, 0 * v), rtol=1e-9, atol=1e-9)


def test_mjcf_attaches_to_a_urdf_and_keyframes_merge(capfd):
    go1 = ab.load("go1")
    model = go1.attach(ab.load(mujoco.MjSpec.from_string(HAND)), "FR_foot", MOUNT).with_frame("tip", "palm", MOUNT)
    mj = model.to_mujoco()
    at = model.joint_names.index("curl") + 6
    assert model.link_names == tuple(mj.body(k).name for k in range(mj.nbody)) and model.nu == mj.nu == 13
    np.testing.assert_array_equal(mj.key("standing").qpos, np.insert(go1.to_mujoco().key("standing").qpos, at, 0.5))
    poses = ab.Kinematics(model).pose(np.full(13, 0.3), ["FR_foot", "tip"])
    np.testing.assert_allclose((poses[0] @ MOUNT @ MOUNT).matrix(), poses[1].matrix(), atol=1e-6)
    assert "tip" not in go1.link_names and capfd.readouterr() == ("", "")


def test_options_that_give_way_are_reported():
    hand = ab.load(mujoco.MjSpec.from_string(HAND.replace('timestep="0.002"', 'cone="elliptic"')))
    with pytest.warns(ab.AbreastWarning, match="cone"):
        ab.load("hopper").attach(hand, "foot").to_mujoco()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda arm: arm.attach(arm, "tool0"), "prefix"),
        (lambda arm: arm.attach(ab.load("go1"), "tool0"), "free joint"),
        (lambda arm: arm.attach(ab.load("hopper"), "tool0"), "floor"),
        (lambda arm: arm.with_frame("tip", "tool"), "Did you mean 'tool0'"),
        (lambda arm: arm.with_frame("tool0", "tool0"), "no link or site has"),
        (lambda arm: arm.with_frame("tip", "tool0", [0, 0, 1]), "one ab.Pose"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call(ab.load("ur5"))
