import json

import mujoco
import numpy as np
import pytest
import yaml
from problems import Coal
from timing import as_path, ruckig_seconds, shares_of_limits

import abreast as ab
from abreast.cli import main
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.robots.catalogue import find_robot
from abreast.plan.trajopt.curves import Curve, braking, stopping_at_each
from abreast.plan.trajopt.torques import Torques

FAST = {"max_acceleration": 8.0, "max_jerk": 300.0}
SPEEDS = np.array([2.175] * 4 + [2.61] * 3)
START, TOOL = np.array([0.9, 0.1, 0, -2.0, 0, 2.1, 0.8]), "panda_hand_tcp"
GOAL = START * [-1, 1, 1, 1, 1, 1, 1]
SCENE = ab.Scene([ab.Box((0.6, 1.2, 0.04), ab.Pose([0.6, 0, 0.05])), ab.Cylinder(0.04, 0.5, ab.Pose([0.5, 0, 0.32]))])


@pytest.fixture(scope="module")
def oracle(panda):
    pytest.importorskip("pinocchio")
    coal = Coal(find_robot("panda").path, panda.joint_names, ignored=panda.ignored_pairs)
    coal.set_scene(SCENE)
    return coal


def tool_poses(planner, move):
    return ab.Kinematics(planner.model, "arm", dtype="float64").pose(move.q, TOOL).matrix()


def test_stopping_and_braking_take_as_long_as_ruckigs(rng):
    ruckig = pytest.importorskip("ruckig")
    for _ in range(200):
        limits, path = np.exp(rng.uniform(-1, [2, 3, 6]))[:, None], np.exp(rng.uniform(-6, 2, (3, 1)))
        curve = stopping_at_each(path, limits)
        assert curve.duration == pytest.approx(ruckig_seconds(path, *limits), abs=1e-7)
        assert curve.at(np.inf) == pytest.approx(path[-1]) and (curve.extremes()[2] <= limits + 1e-9).all()
        query, found, (v, a) = ruckig.InputParameter(1), ruckig.Trajectory(1), rng.uniform(-1, 1, (2, 1)) * limits[:2]
        query.control_interface, query.current_velocity, query.current_acceleration = (
            ruckig.ControlInterface.Velocity,
            v,
            a,
        )
        query.max_acceleration, query.max_jerk = limits[1:]
        ruckig.Ruckig(1).calculate(query, found)
        brake = braking(np.zeros(1), v, a, limits)
        assert brake.duration == pytest.approx(found.duration, abs=1e-7) and abs(brake.at(np.inf, 1)) < 1e-7


def test_a_certified_cubic_touches_nothing(arm, coal, clutter, states, rng):
    """Its chord may be free where it is not."""
    verdicts = []
    for _ in range(3):
        coal.set_scene(scene := clutter())
        for q in (own for own in states(24) if arm.valid(own, scene)):
            b, c = rng.normal(size=(2, 5)) * [0.7, 0.7, 0.7, 0, 0.7]
            curve = Curve(np.array([-b - c, c, b, q])[:, None], np.array([0.0, 1.0]))
            points = curve.at(np.linspace(0, 1, 1000))
            verdicts.append(free := arm._optimiser.is_free(curve))
            assert not any(map(coal.collides, points[::3])) if free else arm.clearance(points, scene).min() < 1e-3
    assert 5 < sum(verdicts) < len(verdicts) - 5


def test_moves_through_clutter_are_free_and_within_limits(arm, coal, clutter, states):
    limits, optimised = ([1, 1, 1, 0.3, 2], 4.0, 60.0), []
    options = dict(zip(("max_velocity", "max_acceleration", "max_jerk"), limits, strict=True))
    for seed in range(5):
        coal.set_scene(scene := clutter())
        start, goal = (own := states(60))[arm.valid(own, scene)][:2]
        move = arm.move(start, goal, scene, timeout=30.0, seed=seed, seeds=11, **options)
        assert move.solved and not coal.touches(as_path(move)) and max(shares_of_limits(move, *limits)) <= 1 + 1e-6
        np.testing.assert_allclose(np.exp(1j * move.q[[0, -1]]), np.exp(1j * np.array([start, goal])), atol=1e-6)
        np.testing.assert_allclose(np.gradient(move.q, move.t, axis=0), move.qd, atol=2e-3)
        np.testing.assert_allclose(np.gradient(move.qd, move.t, axis=0)[1:-1], move.qdd[1:-1], atol=0.31)
        assert not np.r_[move.qd[[0, -1]], move.qdd[[0, -1]]].round(9).any()
        optimised.append(move.optimised)
    assert sum(optimised) >= 4


def test_it_beats_stopping_at_each_waypoint_which_is_marked(panda, oracle):
    quick, slow = (panda.move(START, GOAL, SCENE, seeds=seeds, **FAST) for seeds in (16, 0))
    assert quick.optimised and not slow.optimised and "stops at each waypoint" in slow.reason
    assert slow.duration == pytest.approx(ruckig_seconds(panda.plan(START, GOAL, SCENE).path, SPEEDS, 8, 300), rel=0.03)
    assert quick.duration < 0.8 * slow.duration
    for move in (quick, slow):
        assert not oracle.touches(as_path(move)) and 0.99 < max(shares_of_limits(move, SPEEDS, 8, 300)) <= 1 + 1e-6
    assert panda.move(START, START, SCENE).q.tolist() == [START.tolist()] * 2


def test_a_moving_start_is_continued(panda, oracle):
    first, optimised = panda.move(START, GOAL, SCENE, **FAST), []
    for k in (3, 15, 30, 55, 80):
        for goal, seeds in ((GOAL, 16), (START, 16), (START, 0)):
            move = panda.move(
                first.q[k], goal, SCENE, velocity=first.qd[k], acceleration=first.qdd[k], seeds=seeds, **FAST
            )
            if not move.solved and not seeds:
                assert "braking would hit" in move.reason
                continue
            whole = move._replace(q=np.r_[first.q[:k], move.q])
            assert max(shares_of_limits(whole, SPEEDS, 8, 300)) <= 1 + 1e-5 and not oracle.touches(as_path(move), 0.01)
            np.testing.assert_allclose(
                [move.qd[0], move.qdd[0], move.q[-1]], [first.qd[k], first.qdd[k], goal], atol=1e-9
            )
            optimised += [move.optimised] * bool(seeds)
    assert all(optimised)
    assert "beyond a limit" in panda.move(START, GOAL, velocity=3 * np.ones(7)).reason


@pytest.mark.parametrize("seeds", [0, 16])
def test_huge_limits_mean_none(panda, seeds):
    move = panda.move(START, GOAL, SCENE, max_acceleration=4.0, max_jerk=1e12, seeds=seeds)
    assert 0.99 < max(shares_of_limits(move, SPEEDS, 4.0)) <= 1 + 1e-6


@pytest.mark.thorough
def test_braking_must_keep_the_tool_upright_too(panda):
    rates = {"velocity": [0, 0, 0, 0.5, 0, -2, 0], "max_acceleration": [2, 2, 2, 0.5, 2, 8, 2], "max_jerk": 1000}
    assert "upright" in panda.move(START, GOAL, tool=TOOL, upright=0.05, seeds=0, **rates).reason


def test_a_file_can_bound_an_endless_joint(arm, tmp_path):
    (file := tmp_path / "limits.yaml").write_text("joint_limits: {pan: {min_position: -3.1, max_position: 3.1}}")
    move = arm.move([-2.5, -1, 0, 0, 0], [2.5, -1, 0, 0, 0], limits=file)
    assert move.q[-1, 0] == pytest.approx(2.5) and abs(move.q[:, 0]).max() <= 3.1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("joint_limits: {pan: {max_position: 0.5}}", "min_position"),
        ("joint_limits:\npan: {max_velocity: 0.1}", "Indent"),
        ("joint_limits: {pan: {max_velocty: 0.1}}", "Did you mean 'max_velocity'"),
        ("joint_limits: {pan: {max_velocity: 2}, lft: {max_velocity: 1}}", "Did you mean 'lift'"),
        ("joint_limits: {pan: {max_velocity: 2}, pan: {max_jerk: 30}}", "twice"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_no_limit_in_a_file_is_dropped_silently(arm, tmp_path, text, message):
    (file := tmp_path / "limits.yaml").write_text(text)
    with pytest.raises((ab.AbreastError, ab.AbreastWarning), match=message):
        arm.move([0, -1, 0, 0, 0], [1, -1, 0, 0, 0], limits=file)


def test_the_tool_stays_upright_and_follows_its_lines(panda, oracle):
    goal = {TOOL: ab.Pose([0.4, -0.4, 0.15], [0, 1, 0, 0])}
    move = panda.move(START, goal, SCENE, upright=0.03, retreat=[0, 0.06, 0.08], approach=0.1, timeout=30.0, **FAST)
    poses = tool_poses(panda, move)
    assert move.optimised and not oracle.touches(as_path(move)) and (poses[:, 2, 2] < -np.cos(0.03)).all()
    np.testing.assert_allclose(poses[-1], goal[TOOL].matrix(), atol=1e-3)
    for own, way in ((poses, [0, 0.6, 0.8]), (poses[::-1], [0, 0, 1])):
        offsets = own[:, :3, 3] - own[0, :3, 3]
        on_line = slice((offsets @ way >= 0.099).argmax())
        assert on_line.stop > 5 and np.linalg.norm(np.cross(offsets[on_line], way), axis=1).max() < 1.2e-3
        assert abs(own[on_line, :3, :3] - own[0, :3, :3]).max() < 0.01
    assert "tilts the tool" in panda.move(START, GOAL + np.eye(7)[5], tool=TOOL, upright=0.1).reason
    assert "cannot approach" in panda.move(START, goal, SCENE, approach=-0.2).reason


def test_torques_keep_to_their_limits_under_pinocchio(panda, oracle):
    def shares(move):
        rows = (np.pad(own, ((0, 0), (0, 2))) for own in (move.q, move.qd, move.qdd))
        return abs(
            np.array([oracle.pin.rnea(oracle.model, oracle.data, *own)[:7] for own in zip(*rows, strict=True)]) / most
        ).max()

    most = [6, 45, 10, 26, 2, 4, 1]
    assert shares(panda.move(START, GOAL, SCENE, **FAST)) > 1.5
    quick, slow = (panda.move(START, GOAL, SCENE, max_torque=most, seeds=seeds, **FAST) for seeds in (16, 0))
    assert quick.optimised and quick.duration < 0.8 * slow.duration
    assert 0.9 < shares(quick) <= 1 and 0.95 < shares(slow) <= 1
    assert "max_torque" in panda.move(START, GOAL, max_torque=1.0, timeout=0.02).reason


@pytest.mark.parametrize(
    "option", ["<option/>", '<option gravity="1 0 -1.6"/>', '<option><flag gravity="disable"/></option>']
)
def test_torques_are_under_the_files_gravity(option):
    link = '<body><joint axis="0 1 0"/><geom size="0.1" pos="0.5 0 0.2"/></body>'
    model = ab.load(mujoco.MjSpec.from_string(f"<mujoco>{option}<worldbody>{link}</worldbody></mujoco>"))
    model = model.with_frame("tip", "body1")
    data = mujoco.MjData(mj := model.to_mujoco())
    data.qpos = 0.3
    mujoco.mj_forward(mj, data)
    holding, _ = Torques(model, JointSet(model)).parts([0.3], [0.0], [0.0], [])
    np.testing.assert_allclose(holding, data.qfrc_bias, atol=1e-9)


@pytest.mark.thorough
def test_costs_bend_the_trajectory(panda):
    def high(moment):
        return 5.0 * (moment.pose(TOOL).position.z - 0.7) ** 2

    def near(moment):
        return [2.0 * (moment.q[6] - 2.0), 0.01 * moment.velocity(TOOL).linear.x]

    plain, bent = (panda.move(START, GOAL, costs=costs, **FAST) for costs in ([], [high, near]))
    assert tool_poses(panda, plain)[:, 2, 3].max() < 0.31 and tool_poses(panda, bent)[:, 2, 3].max() == pytest.approx(
        0.7, abs=0.12
    )
    assert bent.q[:, 6].max() > 1.7 and max(shares_of_limits(bent, SPEEDS, 8, 300)) <= 1 + 1e-6


def test_limits_come_from_arguments_then_the_yaml_then_the_robot(panda, tmp_path):
    own = {
        "has_velocity_limits": True,
        "max_velocity": 0.5,
        "has_acceleration_limits": True,
        "max_acceleration": 3,
        "has_jerk_limits": False,
        "max_jerk": 0,
    }
    (file := tmp_path / "joint_limits.yaml").write_text(
        yaml.safe_dump({"default_velocity_scaling_factor": 0.8, "joint_limits": {"panda_joint1": own}})
    )
    for options, limits in (
        ({}, (SPEEDS, 2, 20)),
        ({"limits": file}, (0.4, 3, 20)),
        ({"limits": ab.read_limits(file), "max_jerk": {"panda_joint1": 40}, "speed_scale": 0.5}, (0.2, 0.75, 5)),
    ):
        assert shares_of_limits(panda.move(START, GOAL, **options), *limits)[1:] == pytest.approx([1, 1], abs=0.15)
        assert 0.99 < max(shares_of_limits(panda.move(START, GOAL, **options), *limits)) <= 1 + 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_velocity": [1, 2]}, "7 values"),
        ({"max_jerk": {"elbow": 1}}, "no planned joint"),
        ({"max_acceleration": np.nan}, "above zero"),
        ({"speed_scale": 2}, "at most 1"),
        ({"dt": 0}, "dt must"),
        ({"upright": 0.1}, "tool="),
        ({"costs": len}, "list of functions"),
        ({"costs": [lambda moment: None]}, "must return a number"),
        ({"velocity": np.ones(7), "retreat": 0.1}, "at rest"),
        ({"limits": 3}, "joint_limits.yaml"),
    ],
)
def test_bad_options_are_named(panda, options, message):
    with pytest.raises(ab.AbreastError, match=message):
        panda.move(START, GOAL, **options)


def test_an_unknown_form_of_text_is_refused(panda):
    for answer in (panda.plan(START, GOAL), panda.move(START, GOAL)):
        with pytest.raises(ab.AbreastError, match="Did you mean 'json'"):
            answer.text("JSON")


@pytest.mark.thorough
def test_the_command_writes_a_joint_trajectory_and_a_plot(tmp_path, capsys):
    query = [
        "plan",
        "panda",
        "--joints",
        "arm",
        "--start",
        *map(str, START),
        "--goal",
        *map(str, GOAL),
        "--max-acceleration",
        "5",
    ]
    main([*query, "--out", str(tmp_path / "move.yaml"), "--plot", str(tmp_path / "move.png")])
    main(query)
    message, printed = yaml.safe_load((tmp_path / "move.yaml").read_text()), json.loads(capsys.readouterr().out)
    assert (
        list(message) == ["header", "joint_names", "points"]
        and printed["points"] == message["points"]
        and printed["optimised"]
    )
    assert message["points"][103]["time_from_start"] == {"sec": 1, "nanosec": 30_000_000}
    assert message["points"][-1]["positions"] == GOAL.tolist() and (tmp_path / "move.png").read_bytes()[1:4] == b"PNG"
