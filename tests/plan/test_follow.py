"""`Planner.follow`, judged by Pinocchio and coal."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from seams import DOWN, SeamJudge, around_pipe, densely, line, poses

import abreast as ab
from abreast.model.robots.catalogue import find_robot

pytest.importorskip("pinocchio")

UR5_HOME = np.array([0, -1.5, 1.5, -1.57, -1.57, 0])
PANDA_HOME = np.array([0, -0.4, 0, -2.2, 0, 1.8, 0.8])
SQUARE = np.array([[0.4, -0.1, 0.2], [0.55, -0.1, 0.2], [0.55, 0.1, 0.2], [0.4, 0.1, 0.2], [0.4, -0.1, 0.2]])


class Cell(SeamJudge):
    def __init__(self, planner, urdf, tool, home):
        super().__init__(planner, urdf, tool)
        self.home = home

    def follow(self, path, scene=None, start=None, **options):
        return self.planner.follow(self.home if start is None else start, {self.tool: path}, scene, **options)

    def checked(self, path, curve=None, scene=None, start=None, touching=(), **options):
        move = self.follow(path, scene, start, timeout=30.0, **options)
        curve = getattr(path, "position", path) if curve is None else curve
        rates = options.get("max_acceleration", 2.0), options.get("max_jerk", 20.0)
        start = self.home if start is None else start
        self.check(move, start, curve, options.get("speed"), scene, rates, touching=touching)
        return move

    def traced(self, states):
        """Returns the path that the tool takes through those configurations."""
        return poses(*self.poses(states))


@pytest.fixture(scope="module")
def ur5():
    return Cell(ab.Planner(ab.load("ur5"), threads=1), find_robot("ur5").path, "tool0", UR5_HOME)


@pytest.fixture(scope="module")
def franka(panda):
    return Cell(panda, find_robot("panda").path, "panda_hand_tcp", PANDA_HOME)


@pytest.fixture(params=["ur5", "franka"])
def cell(request):
    return request.getfixturevalue(request.param)


def first_state(move):
    return move.q[np.searchsorted(move.t, move.pose_times[0] - 1e-9)]


def test_a_line_is_followed_at_speed_and_each_pose_is_passed_on_time(cell):
    path = line()
    move = cell.checked(path, speed=0.1)
    assert move.optimised and not move.reason and not move.slowdowns
    assert 6.08 < move.duration - move.pose_times[0] < 6.08 + 0.35
    positions, rotations = cell.poses(move.q)
    passed = np.transpose([np.interp(move.pose_times, move.t, column) for column in positions.T])
    assert_allclose(passed, path.position, atol=1e-4)
    assert (rotations[move.t >= move.pose_times[0]] * Rotation.from_quat([1, 0, 0, 0])).magnitude().max() < 1e-3
    assert np.array_equal(cell.follow(path, speed=0.1, timeout=30.0).q, move.q)


@pytest.mark.parametrize("miss", [0.0, 3e-5])
def test_a_start_on_the_path_stays_on_it(cell, miss):
    start = first_state(cell.follow(line(), speed=0.1)) + miss
    move = cell.checked(line(), start=start, speed=0.1, move_to_start=False)
    assert move.pose_times[0] < 0.06
    assert cKDTree(densely(line().position)).query(cell.poses(move.q)[0])[0].max() < 1e-4
    assert "not at the path's first pose" in cell.follow(line(), move_to_start=False).reason


@pytest.mark.thorough
def test_a_start_elsewhere_goes_around_what_is_in_the_way(franka):
    path = line(start=(0.45, -0.35, 0.3), end=(0.55, -0.3, 0.3))
    start = np.array([0.9, 0.1, 0, -2.0, 0, 2.1, 0.8])
    scene = ab.Scene([ab.Cylinder(0.04, 0.6, ab.Pose([0.5, 0, 0.3]))])
    move = franka.checked(path, scene=scene, start=start, speed=0.05, approach=0.05)
    assert any(map(franka.coal.collides, np.linspace(start, first_state(move), 50)))
    positions = franka.poses(move.q[move.t <= move.pose_times[0]])[0]
    stroke = positions[np.linalg.norm(positions - path.position[0], axis=1) < 0.048]
    assert len(stroke) > 10 and abs(stroke[:, :2] - path.position[0, :2]).max() < 1e-3


@pytest.mark.parametrize("count", [18, 200, 20_000])
def test_samples_of_a_closed_loop_are_a_curve_and_not_a_polygon(ur5, count):
    circle = around_pipe(2000, radius=0.1).position
    path = ab.Pose(around_pipe(count, radius=0.1).position.astype(np.float32), DOWN)
    move = ur5.checked(path, circle, speed=0.1)
    assert not move.slowdowns
    assert_allclose(move.q[-1], first_state(move), atol=1e-5)


def test_rounded_repeated_and_uneven_samples_do_not_slow_the_tool(ur5, rng):
    circle = around_pipe(5000, radius=0.1).position
    uneven = circle[np.r_[0, np.sort(rng.choice(4999, 200, replace=False)), -1]]
    for positions in (around_pipe(200, radius=0.1).position.round(4), uneven, np.repeat(uneven, 2, axis=0)):
        assert not ur5.checked(ab.Pose(positions, DOWN), circle, speed=0.1).slowdowns


def test_long_lines_beside_a_sampled_arc_stay_straight(ur5):
    def slot(count):
        bend = around_pipe(count, turns=0.5, radius=0.04, centre=(0.45, 0.1, 0.2)).position
        return np.vstack([[0.49, -0.2, 0.2], bend, [0.41, -0.2, 0.2]])

    assert not ur5.checked(ab.Pose(slot(30), DOWN), slot(1000), speed=0.03).slowdowns


def test_a_weave_keeps_its_speed(ur5):
    def weave(count):
        t = np.linspace(0, 1, count)
        return np.c_[0.45 + 0.003 * np.sin(10 * np.pi * t), 0.05 * t, 0.2 + 0 * t]

    move = ur5.checked(ab.Pose(weave(200), DOWN), weave(5000), speed=0.01)
    assert not move.slowdowns and ur5.speed_error(move, 0.01, ramp=0.001) < 0.02


@pytest.mark.parametrize("spacing", [1.0, 0.0025])
def test_the_tool_stops_at_sharp_corners_and_says_so(cell, spacing):
    path = SQUARE if spacing == 1 else densely(SQUARE, spacing * (1 + 1e-9))
    move = cell.checked(ab.Pose(path, DOWN), SQUARE, speed=0.1)
    assert [slowdown.cause for slowdown in move.slowdowns] == ["a corner"] * 3
    assert_allclose([slowdown.slowest_at for slowdown in move.slowdowns], [0.15, 0.35, 0.5], atol=1e-6)
    assert cKDTree(cell.on_path(move)[0]).query(SQUARE)[0].max() < 1e-4
    refused = cell.follow(ab.Pose(path, DOWN), speed=0.1, min_speed=0.05)
    assert not refused and "150.0 mm" in refused.reason and "blend=" in refused.reason


def test_blends_keep_the_speed_and_leave_the_path_only_near_corners(ur5):
    move = ur5.follow([ab.Pose(corner, DOWN) for corner in SQUARE], speed=0.05, blend=0.03, min_speed=0.05)
    ur5.check(move, UR5_HOME, SQUARE, 0.05, tolerance=0.006)
    positions = ur5.on_path(move)[0]
    far = cKDTree(SQUARE[1:-1]).query(positions)[0] > 0.03
    assert not move.slowdowns and cKDTree(densely(SQUARE)).query(positions[far])[0].max() < 1e-4
    # Blends that are too large share the sides, and a path that turns back still goes all the way.
    assert not ur5.follow(ab.Pose(SQUARE, DOWN), speed=0.05, blend=1.0).slowdowns
    there_and_back = ur5.checked(ab.Pose(SQUARE[[0, 1, 0]], DOWN), speed=0.1, blend=0.02)
    assert cKDTree(ur5.on_path(there_and_back)[0]).query(SQUARE[1])[0] < 1e-4


def test_lines_arcs_and_turns_in_place(ur5):
    pipe = around_pipe(2001, turns=0.75, radius=0.08)
    begin = ab.Pose(pipe.position[0] - [0, 0.1, 0], pipe.wxyz[0])
    turned = pipe[-1] @ ab.Pose(wxyz=[np.cos(0.4), 0, 0, np.sin(0.4)])
    path = ab.ToolPath(begin).line_to(pipe.position[0]).arc_to(pipe[1000], pipe[-1]).line_to(turned)
    move = ur5.checked(path, np.vstack([begin.position, pipe.position]), speed=0.02)
    assert len(move.pose_times) == 4
    positions, rotations = ur5.poses(move.q[(move.t > move.pose_times[1]) & (move.t < move.pose_times[2])])
    angles = np.arctan2(positions[:, 1], positions[:, 0] - 0.45)
    wanted = Rotation.from_rotvec(np.outer(angles, [0, 0, 1])) * Rotation.from_euler("y", np.pi + 0.5)
    assert (rotations * wanted.inv()).magnitude().max() < 1.2e-3
    assert_allclose(ur5.poses(move.q[-1:])[1].as_matrix()[0], turned.matrix()[:3, :3], atol=1e-3)


def test_the_winding_is_chosen_for_the_whole_path(ur5):
    path = around_pipe(turns=1.5)
    move = ur5.checked(path, around_pipe(2000, turns=1.5).position, speed=0.04)
    assert np.ptp(move.q[:, 5]) > 2.9 * np.pi
    # From the same pose with the wrist a turn further on, the robot must first unwind.
    wound = first_state(move).copy()
    wound[5] -= np.copysign(2 * np.pi, wound[5])
    again = ur5.checked(path, around_pipe(2000, turns=1.5).position, start=wound, speed=0.04)
    assert "changes its posture" in again.reason and again.pose_times[0] > 1
    assert "'wrist_3_joint' leaves its range" in ur5.follow(path, start=wound, move_to_start=False).reason
    assert "'wrist_3_joint' leaves its range" in ur5.follow(around_pipe(turns=2.5)).reason


def test_a_free_axis_keeps_the_wrist_from_winding_and_ignores_the_given_twist(cell, rng):
    path = around_pipe(400, turns=2.5)
    twists = poses([0, 0, 0], Rotation.from_rotvec(np.outer(rng.uniform(-3, 3, 400), [0, 0, 1])))
    move = cell.checked(path @ twists, around_pipe(4000, turns=2.5).position, speed=0.04, free_axis="z")
    positions, rotations = cell.on_path(move)
    outward = (positions - [0.45, 0, 0.25]) / 0.06
    assert abs(rotations.apply([0, 0, 1]) + np.sin(0.5) * outward + [0, 0, np.cos(0.5)]).max() < 1.5e-3
    assert not move.slowdowns


def test_the_branch_is_chosen_for_the_whole_path(ur5):
    nearest = ur5.follow(line(), speed=0.1)
    elbow = ur5.poses(nearest.q[-1:], "forearm_link")[0][0]
    scene = ab.Scene([ab.Sphere(0.01, ab.Pose(elbow), name="clamp")])
    assert "touches 'clamp'" in ur5.follow(line(), scene, first_state(nearest), move_to_start=False).reason
    move = ur5.checked(line(), scene=scene, speed=0.1)
    assert abs(first_state(move) - first_state(nearest)).max() > 1


def test_the_elbow_swings_past_an_obstacle(franka):
    start = first_state(plain := franka.follow(line(), speed=0.05))
    elbow = franka.poses(plain.q[-300:-299], "panda_link4")[0][0]
    scene = ab.Scene([ab.Sphere(0.03, ab.Pose(elbow + np.array([0, 0.07, 0.05])))])
    franka.coal.set_scene(scene)
    assert any(map(franka.coal.collides, plain.q[::20]))
    franka.checked(line(), scene=scene, start=start, speed=0.05, move_to_start=False)


def test_the_tool_tilts_within_its_tolerance_only_where_it_must(ur5):
    path = line(start=(0.45, -0.3, 0.2), end=(0.45, 0.3, 0.2))
    scene = ab.Scene([ab.Sphere(0.02, ab.Pose([0.5, 0, 0.25]), name="clamp")])
    assert "'clamp'" in ur5.follow(path, scene).reason
    for obstacles, least, most in ((scene, 0.05, 0.601), (None, 0.0, 0.002)):
        move = ur5.checked(path, scene=obstacles, speed=0.05, free_axis="z", orientation_tolerance=0.6)
        assert least <= np.arccos(-ur5.on_path(move)[1].apply([0, 0, 1])[:, 2].clip(-1)).max() <= most


def test_an_obstacle_between_two_stations_is_found(ur5):
    pin = ab.Sphere(0.0005, ab.Pose([0, 0, 0.1]), name="needle")
    scene = ab.Scene([ab.Box((0.2, 0.0005, 0.01), ab.Pose([0.45, 0.0043, 0.1]), name="foil")])
    scene.attach(pin, "tool0")
    move = ur5.follow(line(2, (0.45, -0.1, 0.2), (0.45, 0.1, 0.2)), scene, speed=0.1)
    assert not move and "'needle' touches 'foil'" in move.reason and "At 10" in move.reason


def test_singularities_are_crossed_slowed_for_or_avoided(ur5):
    start = np.array([0, -1.2, 1.5, -0.3, -0.4, 0])
    states = np.linspace(start, start + np.array([0.3, 0, 0, 0, 0.8, 0]), 200)
    through = ur5.traced(states)
    move = ur5.checked(through, start=start, speed=0.05)
    assert not move.slowdowns and abs(move.q[-1] - states[-1]).max() < 1e-3

    beside = through @ poses([0, 0, 0], Rotation.from_rotvec([0.01, 0.01, 0]))
    move = ur5.checked(beside, start=start, speed=0.05, orientation_tolerance=0.05)
    assert not move.slowdowns and move.pose_times[0] < 0.1

    # With the wrist's axes nearly in line, its joints must spin although the tool hardly turns.
    states = np.linspace([0, -1.2, 1.5, -0.3, 0.01, 0], [0, -1.2, 1.5, -1.9, 0.01, 1.6], 200)
    states[:, 0] = np.linspace(0, 0.05, 200)
    move = ur5.checked(ur5.traced(states), start=states[0], speed=0.4, move_to_start=False)
    assert move.slowdowns and "limit of" in move.reason


def test_a_line_to_full_stretch_and_beyond(ur5):
    bent = np.array([0, -0.6, 0.8, -1.57, -1.57, 0])
    ends = ur5.traced([bent, bent * [1, 1, 0, 1, 1, 1]])
    assert "'elbow_joint'" in ur5.checked(ends, start=bent, speed=0.05).reason
    reason = ur5.follow(line(50, (0.4, 0, 0.2), (1.2, 0, 0.2))).reason
    assert "out of reach" in reason and 400 < float(reason.split("At ")[1].split()[0]) < 520


def test_too_high_a_speed_is_lowered_and_the_limits_hold(cell):
    path = ab.Pose(around_pipe(radius=0.1).position, DOWN)
    move = cell.checked(path, speed=0.6, dt=0.001)
    assert move.slowdowns and "limit of" in move.reason
    assert abs(move.qdd[move.t > move.pose_times[0]]).max() > 0.85 * 2.0
    assert "less than min_speed" in cell.follow(path, speed=0.6, min_speed=0.5).reason
    quick = cell.checked(path, speed=0.3, max_acceleration=15.0, max_jerk=5000.0, dt=0.002)
    assert not quick.slowdowns


def test_position_limits_from_the_user_hold(franka):
    limits = ab.Limits(position={"panda_joint1": (-0.2, 0.2)})
    assert abs(franka.checked(line(), speed=0.05, limits=limits).q[:, 0]).max() <= 0.2001


def test_torque_limits_soften_the_ramps_and_keep_the_speed(ur5):
    options = {"speed": 0.1, "max_acceleration": 20.0, "max_jerk": 1000.0, "max_torque": [1.0, 150, 150, 28, 28, 28]}
    move = ur5.checked(line(), **options)
    model, data = ur5.coal.model, ur5.coal.data
    torques = [ur5.coal.pin.rnea(model, data, *state)[0] for state in zip(move.q, move.qd, move.qdd, strict=True)]
    assert 0.7 < np.abs(torques).max() <= 1.0 and not move.slowdowns
    assert "against gravity" in ur5.follow(line(), max_torque=20.0).reason
    circle = ab.Pose(around_pipe(radius=0.1).position, DOWN)
    assert [slowdown.cause for slowdown in ur5.checked(circle, **options | {"speed": 0.5}).slowdowns] == ["max_torque"]


def test_a_load_that_is_too_heavy_is_refused_without_using_up_the_time(ur5):
    scene = ab.Scene()
    scene.attach(ab.Sphere(0.02, ab.Pose([0, 0, 0.05])), "tool0", mass=60.0)
    reason = ur5.follow(line(), scene, speed=0.1, max_torque=True, timeout=60.0).reason
    assert reason.startswith("No way") and "against gravity" in reason


@pytest.mark.thorough
def test_two_tools_of_an_arm_with_a_slide_and_a_continuous_joint(arm, arm_file):
    judge = SeamJudge(arm, arm_file, "tip")
    states = np.linspace([6.0, -0.5, 0.8, 0.02, 0.3], [10.0, -0.8, 1.2, 0.12, -0.4], 300)
    paths = {tool: judge.poses(states, tool)[0] for tool in ("tip", "fore")}
    move = arm.follow(states[0], paths, speed=0.1, max_acceleration=2.0, max_jerk=20.0)
    judge.check(move, states[0], paths["tip"], 0.1)
    assert judge.distance(move, paths["fore"], "fore") < 1e-4
    assert_allclose([np.interp(move.pose_times, move.t, column) for column in move.q.T], states.T, atol=5e-3)


@pytest.mark.thorough
def test_two_arms_carry_a_bar_in_step():
    model = ab.load("ur5").with_robot(ab.load("ur5"), ab.Pose([0, 0.8, 0]), prefix="b/")
    planner = ab.Planner(model, threads=1)
    paths = {}
    for tool, y in (("tool0", 0.1), ("b/tool0", 0.7)):
        begin = ab.ToolPath(ab.Pose([0.4, y, 0.2], DOWN))
        paths[tool] = begin.line_to([0.4, y, 0.3], blend=0.02).arc_to([0.5, y, 0.33], [0.6, y, 0.3])
    move = planner.follow(np.tile(UR5_HOME, 2), paths, speed=0.03, timeout=30.0)
    assert move.solved and not move.slowdowns, move.reason
    judge = SeamJudge(ab.Planner(ab.load("ur5")), find_robot("ur5").path, "tool0")
    first, second = (judge.poses(q)[0] for q in np.split(move.q[move.t >= move.pose_times[0]], 2, axis=1))
    assert abs(second - first - [0, -0.2, 0]).max() < 1e-4


@pytest.mark.parametrize("count", [3, pytest.param(60, marks=pytest.mark.thorough)])
def test_whatever_the_tool_can_trace_is_followed(cell, rng, count):
    t = np.linspace(0, 1, 2000)[:, None]
    for k in range(count):
        states = None
        while states is None or not cell.planner.valid(states[::10]).all():
            a, b, c = rng.normal(size=(3, len(cell.home))) * 0.3
            states = cell.home + a + t * b + np.sin(4 * t) * c
        curve = cell.traced(states)
        options = [{}, {"free_axis": "z"}, {"orientation_tolerance": 0.1}][k % 3]
        cell.checked(curve[np.r_[0:1999:10, -1]], curve.position, start=states[0], speed=0.05, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": line()}, "a path for each tool"),
        ({"path": {"tool": line()}}, "tool0"),
        ({"path": {"tool0": line()[0]}}, "from 2 to"),
        ({"path": {"tool0": line()[[3, 3]]}}, "two different poses"),
        ({"path": {"tool0": np.zeros((0, 3))}}, "from 2 to"),
        ({"path": {"tool0": np.zeros((5, 7))}}, "shape"),
        ({"path": {"tool0": [[0, 0, np.nan], [0, 0, 1]]}}, "not finite"),
        ({"path": {"tool0": line(), "wrist_1_link": line(7)}}, "in step"),
        ({"path": {"tool0": [[0, 0, 0], [2000, 0, 0]]}}, "mm"),
        ({"path": {"tool0": [ab.Pose([0.4, 0, 0.2], np.eye(4)[k % 2]) for k in range(700)]}}, "2000 rad"),
        ({"speed": 0}, "speed"),
        ({"speed": 1e-9}, "Raise speed"),
        ({"min_speed": 0.1}, "min_speed"),
        ({"blend": -1}, "blend"),
        ({"free_axis": "w"}, "free_axis"),
        ({"free_axis": [0, 0, 0]}, "cannot be zero"),
        ({"free_axis": {"tip": "z"}}, "without a path"),
        ({"free_axis": "z", "orientation_tolerance": [0.1] * 3}, "one number"),
        ({"orientation_tolerance": 30}, "radians"),
        ({"tolerance": 1e-4}, "tolerance"),
        ({"dt": 0}, "dt"),
        ({"start": [0, 0]}, "6 values"),
    ],
)
def test_bad_arguments_are_refused(ur5, options, message):
    with pytest.raises(ab.AbreastError, match=message):
        ur5.planner.follow(**{"start": UR5_HOME, "path": {"tool0": line()}} | options)


def test_bad_starts_and_arcs_are_explained(ur5):
    assert "The start is in collision" in ur5.follow(line(), start=[0, 0, 3.1, 0, 0, 0]).reason
    with pytest.raises(ab.AbreastError, match="not in line"):
        ab.ToolPath(ab.Pose()).arc_to([1, 0, 0], [0, 0, 0])


def test_the_tutorial_quotes_the_example():
    """The manual's test does not run those blocks, since the torch needs kernels of its own."""
    root = Path(__file__).parents[2]
    blocks = re.findall(r"```py\n(.*?)```", (root / "docs/tool-paths.md").read_text("utf-8"), re.DOTALL)
    example = (root / "examples/26_weld.py").read_text("utf-8")
    assert len(blocks) == 5 and [block for block in blocks if block not in example] == []
