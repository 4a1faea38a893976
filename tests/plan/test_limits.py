"""Every limit that a robot's files give holds in plans, IK and trajectories."""

import math

import mujoco
import numpy as np
import pytest
from urdfs import Urdfs

import abreast as ab
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.limits import joint_bounds

BAR = 'INERTIAL<collision><origin xyz="0.2 0 0"/><geometry><box size="0.2 0.02 0.02"/></geometry></collision>'


def limit(lower=-3, upper=3, **more):
    return (
        f'<limit lower="{lower}" upper="{upper}" effort="9" velocity="2" '
        + " ".join(f'{k}="{v}"' for k, v in more.items())
        + "/>"
    )


def next_joint(name, parent, inside):
    return f'<link name="{name}">INERTIAL</link><joint name="{name}" type="revolute"><parent link="{parent}"/><child link="{name}"/><origin xyz="0.4 0 0"/><axis xyz="0 0 1"/>{inside}</joint>'


def follower(multiplier, offset, inside):
    return next_joint("f", "arm", f'{inside}<mimic joint="j" multiplier="{multiplier}" offset="{offset}"/>')


def planned_range(model):
    return JointSet(model).joints[0].joint.limits


@pytest.mark.parametrize(
    ("soft", "expected"),
    [
        ('soft_lower_limit="-0.5" soft_upper_limit="1"', (-0.5, 1)),
        ('soft_lower_limit="-9" soft_upper_limit="1"', (-3, 1)),
        ('soft_upper_limit="2"', (-3, 2)),
        ("", (-3, 3)),
    ],
)
def test_soft_limits_narrow_plans_and_not_physics(urdfs, soft, expected):
    model = ab.load(urdfs.arm(f'{limit()}<safety_controller k_velocity="1" {soft}/>'))
    assert planned_range(model) == expected and model.to_mujoco().jnt_range.tolist() == [[-3, 3]]


@pytest.mark.parametrize(
    ("kind", "multiplier", "offset", "expected"),
    [
        ("revolute", 2, 0, (-0.5, 1)),
        ("revolute", -0.5, 1, (-2, 3)),
        ("continuous", 0.1, 0, (-10, 20)),
        ("revolute", 0, 1, (-3, 3)),
    ],
)
def test_a_followers_range_bounds_its_leader(urdfs, kind, multiplier, offset, expected):
    model = ab.load(urdfs.arm(limit(), kind=kind, more=follower(multiplier, offset, limit(-1, 2))))
    assert planned_range(model) == pytest.approx(expected)


def test_a_followers_range_of_the_wrong_sign_does_not_freeze_a_gripper(urdfs):
    model = ab.load(urdfs.arm(limit(0, 0.8), more=follower(-1, 0, limit(0, 0.8))))
    with pytest.warns(ab.AbreastWarning, match="'f' would leave its leader 'j' no room"):
        assert planned_range(model) == (0, 0.8)


@pytest.mark.filterwarnings("error")
def test_load_gives_any_joint_a_range(urdfs, tmp_path):
    (tmp_path / "r.xml").write_text(
        '<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body></worldbody></mujoco>'
    )
    soft = '<safety_controller soft_lower_limit="0" soft_upper_limit="0.1"/>'
    sources = [urdfs.arm(limit(0, 0), name="a.urdf"), urdfs.arm("LIMIT", kind="continuous", name="b.urdf")]
    sources += [urdfs.arm(limit() + soft), tmp_path / "r.xml", mujoco.MjModel.from_xml_path(str(tmp_path / "r.xml"))]
    for source in sources:
        model = ab.load(source, ranges={"j": (-1, 2)})
        assert planned_range(model) == pytest.approx((-1, 2)) == model.to_mujoco().jnt_range[0]
        for ranges, cause in (
            ({"k": (0, 1)}, "no hinge or slide named 'k'"),
            ({"j": (1, 0)}, "Swap"),
            ({"j": 1}, "2 numbers"),
        ):
            with pytest.raises(ab.AbreastError, match=cause):
                ab.load(source, ranges={"j": (-1, 2)} | ranges)


def test_a_joint_without_a_name_takes_a_range_too():
    spec = mujoco.MjSpec.from_string(
        '<mujoco><worldbody><body><joint type="slide"/><geom size="1"/></body></worldbody></mujoco>'
    )
    for source in (spec, spec.compile()):
        assert planned_range(ab.load(source, ranges={"joint0": (-1, 2)})) == (-1, 2)


@pytest.mark.parametrize(
    ("own", "followers", "file", "options", "expected"),
    [
        ({"acceleration": 5, "jerk": 7}, {}, "", {}, (2, 5, 7)),
        ({"acceleration": 5, "deceleration": 3}, {}, "", {}, (2, 3, 20)),
        ({"deceleration": 0.5}, {}, "", {}, (2, 0.5, 20)),
        ({"acceleration": 5, "jerk": 7}, {"acceleration": 1, "jerk": 2}, "", {}, (2, 2, 4)),
        ({"acceleration": 5, "deceleration": 3}, {}, "", {"max_acceleration": 8}, (2, 3, 20)),
        ({}, {}, "f: {max_deceleration: 0.5}", {"max_acceleration": 8}, (2, 1, 20)),
        ({}, {"acceleration": 50, "jerk": 500}, "", {}, (2, 2, 20)),
        (
            {"acceleration": 5},
            {},
            "j: {max_acceleration: 9, has_deceleration_limits: true, max_deceleration: -4}",
            {},
            (2, 4, 20),
        ),
        ({}, {}, "j: {max_deceleration: 1e-1}", {"max_acceleration": 8}, (2, 0.1, 20)),
        (
            {},
            {},
            "j: {has_deceleration_limits: false, max_deceleration: 0.1, max_velocity: !degrees 90}",
            {},
            (math.pi / 2, 2, 20),
        ),
        ({}, {}, "j: &a {max_velocity: 3, max_jerk: 9}, f: {<<: *a, max_velocity: 0.1}", {}, (0.2, 2, 9)),
        ({}, {}, "", {"speed_scale": (0.5, 0.1, None)}, (1, 0.2, 20)),
        # The follower moves half as fast as its leader. Its limits hold against arguments that do not name it.
        (
            {},
            {"acceleration": 1, "jerk": 2},
            "",
            {"max_velocity": 9, "max_acceleration": [9], "max_jerk": {"j": 9}},
            (4, 2, 4),
        ),
        ({}, {}, "f: {max_velocity: 0.1, max_jerk: 3}", {"max_velocity": 9, "max_jerk": 9}, (0.2, 2, 6)),
        ({}, {"jerk": 2}, "", {"max_velocity": {"j": 9, "f": 4}, "max_jerk": {"f": 5}}, (8, 2, 10)),
    ],
)
def test_the_rates_that_count(urdfs, tmp_path, own, followers, file, options, expected):
    joints = JointSet(ab.load(urdfs.arm(limit(**own), more=follower(-0.5, 0, limit(**followers)))))
    (path := tmp_path / "limits.yaml").write_text(f"joint_limits: {{{file}}}")
    assert joint_bounds(ab.Limits(file=path if file else None, **options), joints).rates[:, 0] == pytest.approx(
        expected
    )


def test_ranges_in_a_limits_file(urdfs, tmp_path):
    joints = JointSet(ab.load(urdfs.arm(limit(), more=follower(-0.5, 0, limit()))))
    (path := tmp_path / "limits.yaml").write_text(
        "joint_limits: {j: {has_soft_limits: true, soft_lower_limit: -1, soft_upper_limit: 9}, f: {min_position: -1, max_position: 3}}"
    )
    found = joint_bounds(ab.Limits(file=path), joints)
    assert (*found.low, *found.high) == (-1, 2)
    path.write_text("default_velocity_scale_factor: 0.1\njoint_limits: {j: {max_velocity: 1}}")
    with pytest.raises(ab.AbreastError, match="Did you mean 'default_velocity_scaling_factor'"):
        ab.read_limits(path)


def test_plans_ik_and_moves_keep_to_them_all(tmp_path):
    own = (
        limit(acceleration=3, deceleration=0.4, jerk=2)
        + '<axis xyz="0 0 1"/><safety_controller soft_lower_limit="-0.5" soft_upper_limit="2"/>'
    )
    more = follower(2, 0, limit(-3, 2)) + next_joint("locked", "f", limit(0, 0)) + next_joint("free", "locked", limit())
    with pytest.warns(ab.AbreastWarning, match="plans lock it at 0"):
        model = ab.load(Urdfs(tmp_path).arm(own, BAR, more=more))
    assert not model.to_mujoco().joint("locked").limited
    planner = ab.Planner(model, threads=1)
    states = [[-0.4, 0, 0], [0.9, 0, 2], [-0.6, 0, 0], [1.1, 0, 0], [0, 0.1, 0]]
    assert planner.valid(states).tolist() == [True, True, False, False, False]
    assert "'locked' is at 0.1, and ranges from 0 to 0" in planner.plan(states[0], states[4]).reason
    move = planner.move(states[0], states[1], timeout=10.0)
    jerk = abs(np.diff(move.qdd[:, 0])).max() / move.t[1]
    assert 0.3 < abs(move.qdd[:, 0]).max() <= 0.4 + 1e-6 and jerk <= 2 + 1e-5 and not move.q[:, 1].any()
    found = ab.IK(model, "free", threads=1).solve(ab.Kinematics(model).pose(states[1:], "free").position)
    assert found.solved.tolist() == [True, False, False, False]
