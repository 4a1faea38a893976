"""Closed linkages in kinematics, against closed forms and MuJoCo's physics."""

import mujoco
import numpy as np
import pytest
from linkages import ROD, five_bar, four_bar, gantry, loaded, spatial

import abreast as ab
from abreast.model.kinematics.joint_set import JointSet


def rocker_tip(crank):
    """Where the circles of the coupler and the rocker meet."""
    pin = 0.1j * np.exp(1j * crank)
    gap = abs(0.4 - pin)
    along = (0.2 - 0.09 + gap**2) / (2 * gap)
    tip = pin + (0.4 - pin) / gap * (along + 1j * np.sqrt(0.2 - along**2))
    return np.c_[tip.real, tip.imag, 0 * crank]


@pytest.mark.parametrize("options", [{}, {"tie": '<connect site1="a" site2="b"/>', "motor": None}])
def test_a_four_bar_follows_its_crank_round_and_round(options, rng, device):
    kinematics = ab.Kinematics(four_bar(**options), device=device)
    q = rng.uniform(-20, 20, (37, 1)).astype(np.float32)
    assert kinematics.joint_names == ("crank",)
    positions = kinematics.device.to_numpy(kinematics.pose(q, ["a", "b"]).position)
    np.testing.assert_allclose(positions, np.stack([rocker_tip(q[:, 0])] * 2, 1), atol=3e-6)


@pytest.mark.parametrize("make", [four_bar, spatial])
def test_jacobians_agree_with_differences(make, rng):
    kinematics = ab.Kinematics(make(), dtype="float64")
    q = rng.uniform(-1.9, 1.9, (21, 1))
    ahead, behind = (kinematics.pose(q + step, "beak") for step in (1e-6, -1e-6))
    expected = np.c_[ahead.position - behind.position, 2 * (ahead @ behind.inverse()).wxyz[:, 1:]] / 2e-6
    np.testing.assert_allclose(kinematics.jacobian(q, "beak")[..., 0], expected, atol=1e-5)


def test_a_loop_through_a_ball_joint_closes_wherever_it_is_attached(rng):
    model = four_bar().attach(spatial(), "beak", ab.Pose([0.1, 0.2, 0.3], [1, 2, 3, 4]), prefix="far_")
    kinematics = ab.Kinematics(model)
    assert kinematics.joint_names == ("crank", "far_crank")
    ends = kinematics.pose(rng.uniform(-2, 2, (19, 2)), ["far_beak", "far_piston"]).position
    np.testing.assert_allclose(ends[:, 0], ends[:, 1], atol=3e-6)


@pytest.mark.parametrize("target", [0.1, 0.3, 0.55])
def test_spare_freedom_goes_where_springs_and_stops_put_it(target):
    data = mujoco.MjData(mj := (model := gantry()).to_mujoco())
    mj.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    mj.jnt_solimp[:, :2] = 0.9999
    data.ctrl = target
    mj.eq_solimp[:, :2] = 0.9999
    mujoco.mj_step(mj, data, 3000)
    joints = JointSet(model, ["x", "y", "z", "wrist"])
    measured = {name: data.joint(name).qpos[0] for name in ("left_driver", "left_spring")}
    np.testing.assert_allclose(joints.qpos(data.qpos[:4], joints.held_values(measured)), data.qpos, atol=5e-3)
    with pytest.raises(ab.AbreastError, match="follows 'left_driver'"):
        joints.held_values(measured | {"left_spring": -0.3})
    with pytest.raises(ab.AbreastError, match="follows 'left_driver'"):
        joints.held_values({"left_spring": 0.1})


def test_a_driver_keeps_to_where_its_loop_closes_and_its_followers_may_go():
    def swing(crank):
        tip = rocker_tip(np.asarray(crank))
        return np.arctan2(tip[:, 1], tip[:, 0] - 0.4) - np.pi / 2

    whole = swing(np.linspace(-np.pi, np.pi, 999))
    limits = JointSet(four_bar(motor="rocker")).joints[0].joint.limits
    assert whole.min() < limits[0] < whole.min() + 0.04 and whole.max() - 0.04 < limits[1] < whole.max()
    limits = JointSet(four_bar(rocker='range="-0.1 0.2"')).joints[0].joint.limits
    np.testing.assert_allclose(swing(limits), [-0.1, 0.2], atol=3e-3)


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ('<equality><joint joint1="b" joint2="a" polycoef="0 0.5 0.3 0 0"/></equality>', 0.5 * 0.7 + 0.3 * 0.49),
        (
            '<tendon><fixed name="t"><joint joint="a" coef="1"/><joint joint="b" coef="2"/></fixed></tendon>'
            '<equality><tendon tendon1="t"/></equality>',
            -0.35,
        ),
    ],
)
def test_other_equalities_are_followed_too(rest, expected):
    bodies = "".join(f'<body><joint name="{name}" range="-1 1"/>{ROD.format("0.1 0 0")}</body>' for name in "ab")
    assert JointSet(loaded(bodies, rest)).qpos([0.7], []) == pytest.approx([0.7, expected], abs=1e-6)


def test_a_weld_to_a_mocap_body_and_an_inactive_connect_tie_nothing():
    arm = f'<body><joint/>{ROD.format("0.1 0 0")}<body name="hand"><joint/>{ROD.format("0 0.1 0")}</body></body>'
    led = loaded(f'{arm}<body name="aim" mocap="true"/>', '<equality><weld body1="aim" body2="hand"/></equality>')
    assert JointSet(led).size == 2 and JointSet(four_bar(tie='<connect site1="a" site2="b" active="false"/>')).size == 3


def test_a_linkage_with_two_drivers_is_closed_when_held_and_otherwise_refused():
    model = five_bar().attach(four_bar(), "world", prefix="other_")
    kinematics = ab.Kinematics(model, ["other_crank"], hold={"left": 0.3, "right": -0.2})
    tips = kinematics.pose([0.0], ["left_tip", "right_tip"]).position
    assert abs(tips[0] - tips[1]).max() < 1e-6 and tips[0, 1] < 0.36
    with pytest.raises(ab.AbreastError, match="2 drivers"):
        ab.Kinematics(model, ["left", "right"]).pose([0.3, 0.0], "left_tip")
    with pytest.raises(ab.AbreastError, match="2 drivers"):
        ab.Planner(model)
