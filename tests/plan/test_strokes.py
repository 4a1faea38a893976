"""Moves that are their strokes, held objects that rest on things, and the reasons for failures."""

import re

import mujoco
import numpy as np
import pytest
import trimesh
from timing import shares_of_limits

import abreast as ab

TOOL, DOWN, READY = "panda_hand_tcp", [0, 1, 0, 0], [0, -0.4, 0, -2.2, 0, 1.8, 0.8]
SPEEDS = np.array([2.175] * 4 + [2.61] * 3)
FINGERS, GRIP = ["panda_leftfinger", "panda_rightfinger"], {"panda_finger_joint1": 0.02}


@pytest.fixture(scope="module")
def at(panda):
    solver = ab.IK(panda.model, TOOL, "arm", threads=1)
    return lambda *xyz: solver.solve(ab.Pose(xyz, DOWN), near=READY, tolerance=(1e-5, 1e-4)).q


@pytest.fixture(scope="module")
def tool(panda):
    kinematics = ab.Kinematics(panda.model, "arm", dtype="float64")
    return lambda q: kinematics.pose(q, TOOL)


def distances_from(points, *corners):
    """To the nearest of the segments between them."""
    first, change = np.array(corners[:-1], float), np.diff(corners, axis=0)
    shares = (((points[:, None] - first) * change).sum(2) / (change**2).sum(1)).clip(0, 1)
    return np.linalg.norm(points[:, None] - first - shares[..., None] * change, axis=2).min(1)


@pytest.mark.parametrize(
    ("corners", "strokes"),
    [
        ([(0.5, 0, 0.3), (0.5, 0, 0.2)], {"approach": 0.1}),
        ([(0.5, 0, 0.25), (0.5, 0, 0.2)], {"approach": 0.1}),
        ([(0.5, 0, 0.45), (0.5, 0, 0.2)], {"approach": 0.1}),
        ([(0.5, 0, 0.2), (0.5, 0, 0.26)], {"retreat": 0.1}),
        ([(0.45, -0.35, 0.2), (0.45, 0.35, 0.2)], {"retreat": [0, 0.5, 0], "approach": [0, 0.5, 0]}),
        ([(0.5, -0.2, 0.2), (0.5, -0.2, 0.3), (0.5, 0.2, 0.3)], {"retreat": 0.1, "approach": [0, 0.4, 0]}),
        ([(0.5, 0, 0.2), (0.5, 0, 0.3), (0.5, 0, 0.2)], {"approach": 0.1}),
        ([(0.5, 0, 0.2), (0.5, 0, 0.3), (0.5, 0, 0.2)], {"retreat": 0.1}),
    ],
)
def test_a_move_that_is_its_strokes_never_leaves_them(panda, at, tool, corners, strokes):
    length, start = np.linalg.norm(np.diff(corners, axis=0), axis=1).sum(), at(*corners[0])
    goals = [{TOOL: ab.Pose(corners[-1], DOWN)}, at(*corners[-1])] + [{TOOL: corners[-1]}] * (len(corners) == 2)
    for goal in goals:
        move = panda.move(start, goal, tool=TOOL, **strokes)
        tip = tool(move.q).position
        assert move.optimised and distances_from(tip, *corners).max() < 1e-3
        assert np.linalg.norm(np.diff(tip, axis=0), axis=1).sum() == pytest.approx(length, abs=1e-3)
        assert 0.8 < max(shares_of_limits(move, SPEEDS, 2, 20)) <= 1 + 1e-5 and move.duration < 2 + 2.5 * length
        assert not np.r_[move.qd[0], move.qdd[0]].round(9).any()


@pytest.mark.parametrize("aside", [0.003, 0.05])
def test_a_start_beside_a_long_stroke_does_not_swing_back(panda, at, tool, aside):
    goal = {TOOL: ab.Pose([0.45, 0.3, 0.2], DOWN)}
    tip = tool(panda.move(at(0.45 + aside, -0.3, 0.2), goal, approach=[0, 0.6, 0], timeout=10.0).q).position
    assert distances_from(tip, (0.45, -0.3, 0.2), (0.45, 0.3, 0.2)).max() < aside + 0.01


def holding(floor, margin=0.0, height=0.04):
    """The part's underside is 4 cm below the tool."""
    scene = ab.Scene([floor], margin)
    part = ab.Box((0.03, 0.03, height), name="part")
    scene.attach(part, TOOL, ab.Pose([0, 0, 0.04 - height / 2]), touching=FINGERS)
    return scene


def lowest(poses):
    corners = np.array([[x, y, 0.04, 1] for x in (-0.015, 0.015) for y in (-0.015, 0.015)])
    return (poses.matrix() @ corners.T)[:, 2].min(1)


TABLE = ab.Box((0.4, 1.0, 0.02), ab.Pose([0.5, 0, 0.05]), "table")
_walls = [
    trimesh.creation.box(bounds=own)
    for own in ([[0.3, -0.5, 0.04], [0.7, 0.5, 0.06]], [[0.3, -0.01, 0.05], [0.7, 0.01, 0.15]])
]
TRAY = ab.Mesh(((_tray := trimesh.util.concatenate(_walls)).vertices, _tray.faces), name="table")


@pytest.mark.parametrize(
    ("floor", "margin", "sunk"), [(TABLE, 0, 0), (TRAY, 0, 0), (TABLE, 0.01, 0), (TRAY, 0.004, 0.001)]
)
def test_a_held_part_is_lifted_and_put_down(panda, at, tool, floor, margin, sunk):
    scene, start, there = holding(floor, margin), at(0.5, -0.25, 0.1 - sunk), (0.5, 0.25, 0.1 - sunk)
    pose = {TOOL: ab.Pose(there, DOWN)}
    moves = [
        panda.move(start, pose, scene, GRIP, retreat=0.05, approach=0.05, timeout=10.0),
        panda.move(start, at(*there), scene, GRIP, timeout=10.0),
    ]
    plans = [panda.plan(start, pose, scene, GRIP, timeout=10.0), *panda.plan_batch(start, [at(*there)], scene, GRIP)]
    assert all(max(shares_of_limits(move, SPEEDS, 2, 20)) <= 1 + 1e-5 for move in moves)
    for q in (*(move.q for move in moves), *(plan.interpolated(0.001) for plan in plans)):
        poses = tool(q)
        np.testing.assert_allclose(poses.position[[0, -1]], [(0.5, -0.25, 0.1 - sunk), there], atol=1e-4)
        away = np.linalg.norm(poses.position[:, None] - poses.position[[0, -1]], axis=2).min(1) > margin + 0.003
        assert panda.valid(q[away], scene, GRIP).all() and lowest(poses)[~away].min() > 0.06 - sunk - 1e-4


def test_putting_down_may_be_the_whole_move(panda, at, tool):
    move = panda.move(at(0.5, 0.2, 0.2), {TOOL: ab.Pose([0.5, 0.2, 0.1], DOWN)}, holding(TABLE), GRIP, approach=0.1)
    tip = tool(move.q).position
    assert distances_from(tip, (0.5, 0.2, 0.2), (0.5, 0.2, 0.1)).max() < 1e-3 and np.diff(tip[:, 2]).max() < 1e-6


def test_a_held_part_does_not_go_into_or_through_its_support(panda, at):
    scene, above, resting = holding(TABLE), at(0.5, 0, 0.2), at(0.5, 0, 0.1)
    assert "'part' touches 'table'" in panda.plan(above, at(0.5, 0, 0.095), scene, GRIP).reason
    assert "'part' touches 'table'" in panda.plan(at(0.5, 0, 0.095), above, scene, GRIP).reason
    for stroke in (-0.01, [0.05, 0, 0]):
        assert "must lead away" in panda.move(resting, above, scene, GRIP, tool=TOOL, retreat=stroke).reason
    foil = holding(ab.Box((0.4, 1.0, 0.0002), ab.Pose([0.5, 0, 0.05995]), "foil"), height=0.0004)
    assert panda.move(resting, above, foil, GRIP, tool=TOOL, retreat=0.005, seeds=0)
    assert "'part' touches 'foil'" in panda.move(resting, above, foil, GRIP, tool=TOOL, retreat=-0.005).reason


def test_a_stroke_that_fails_says_where_and_why(panda, at):
    shelf = ab.Scene([ab.Box((0.02, 0.02, 0.02), ab.Pose([0.5, 0.2, 0.21]), "cube")])
    reason = panda.move(at(0.5, 0, 0.2), READY, shelf, tool=TOOL, retreat=[0, 0.3, 0]).reason
    distance = float(
        re.fullmatch(r"The tool cannot retreat .*: (\S+) m from the start, at .*finger' touches 'cube'.", reason)[1]
    )
    assert panda.valid(at(0.5, distance - 0.002, 0.2), shelf) and not panda.valid(at(0.5, distance + 0.002, 0.2), shelf)
    reason = panda.move(READY, at(0.5, 0, 0.2), tool=TOOL, approach=[-0.6, 0, 0]).reason
    assert 0.25 < float(re.search(r"cannot approach .*: (\S+) m from the goal, .* reach", reason)[1]) < 0.35


@pytest.mark.thorough
def test_a_joint_that_lacks_torque_is_named_with_how_much():
    link = '<body><joint name="hip" axis="0 1 0" range="-170 170"/><geom size="0.05" pos="0 0 0.5" mass="2"/></body>'
    planner = ab.Planner(ab.load(mujoco.MjSpec.from_string(f"<mujoco><worldbody>{link}</worldbody></mujoco>")))
    reason = planner.move([0], [np.pi / 2], max_torque=8.0).reason
    assert reason.startswith("At the goal, 'hip' needs 9.81 N m") and "1.81 more than its max_torque of 8" in reason
    assert re.search(
        r"at \[1.5\d+\], 'hip' needs 9.8.* 1.8\d* more", planner.move([0], [2.9], max_torque=8.0, seeds=0).reason
    )


@pytest.mark.parametrize("share", [0.15, 0.35, 0.65, 0.85, 0.95])
@pytest.mark.parametrize("corners", [[(0.5, 0, 0.3), (0.5, 0, 0.2)], [(0.45, -0.3, 0.2), (0.45, 0.3, 0.2)]])
def test_a_start_that_moves_along_the_approach_stays_on_it(panda, at, tool, corners, share):
    goal, stroke = {TOOL: ab.Pose(corners[1], DOWN)}, np.diff(corners, axis=0)[0]
    first = panda.move(at(*corners[0]), goal, approach=stroke)
    k = int(share * len(first.t))
    move = panda.move(first.q[k], goal, approach=stroke, velocity=first.qd[k], acceleration=first.qdd[k])
    tip = tool(move.q).position
    assert distances_from(tip, *corners).max() < 1.2e-3 and (np.diff(tip, axis=0) @ stroke).min() > -1e-5
    np.testing.assert_allclose([move.qd[0], move.qdd[0]], [first.qd[k], first.qdd[k]], atol=1e-6)
    assert max(shares_of_limits(move, SPEEDS, 2, 20)) <= 1 + 1e-5 and move.duration < 2 * first.duration


@pytest.mark.parametrize("share", [0.45, 0.55])
@pytest.mark.parametrize("limits", [(2.0, 20.0), (8.0, 300.0)])
def test_a_start_near_full_speed_stays_on_the_approach(panda, at, tool, limits, share):
    corners = [(0.38, -0.25, 0.45), (0.55, 0.2, 0.18)]
    goal, stroke = {TOOL: ab.Pose(corners[1], DOWN)}, np.diff(corners, axis=0)[0]
    options = {"approach": stroke, "max_acceleration": limits[0], "max_jerk": limits[1]}
    first = panda.move(at(*corners[0]), goal, **options)
    k = int(share * len(first.t))
    move = panda.move(first.q[k], goal, velocity=first.qd[k], acceleration=first.qdd[k], **options)
    tip = tool(move.q).position
    assert distances_from(tip, *corners).max() < 1.2e-3 and np.linalg.norm(tip[-1] - corners[1]) < 1e-3
    np.testing.assert_allclose([move.qd[0], move.qdd[0]], [first.qd[k], first.qdd[k]], atol=1e-6)
    assert max(shares_of_limits(move, SPEEDS, *limits)) <= 1 + 1e-5

    # At that speed, a goal 1 cm ahead is too near to stop at.
    ahead = {TOOL: ab.Pose(tip[0] + 0.01 * stroke / np.linalg.norm(stroke), DOWN)}
    reason = panda.move(first.q[k], ahead, velocity=first.qd[k], acceleration=first.qdd[k], **options).reason
    assert "0.010 m from the goal, and the limits cannot stop it on the line" in reason


def test_a_stroke_stops_short_at_an_end_that_is_just_beside_it(panda, at, tool):
    low, high = at(0.5, 0, 0.2), at(0.503, 0, 0.3)
    for move in (panda.move(high, low, tool=TOOL, approach=0.2), panda.move(low, high, tool=TOOL, retreat=0.2)):
        assert tool(move.q).position[:, 2].max() < 0.302


@pytest.mark.parametrize("masks", ["", 'contype="0" conaffinity="0"'])
@pytest.mark.thorough
def test_a_held_part_may_rest_on_a_link_of_the_robots_own_file(masks):
    table = f'<body name="table"><geom type="box" size="2 2 0.05" pos="0 0 -0.05" {masks}/></body>'
    slides = "".join(f'<joint type="slide" axis="{axis}" range="-1 1"/>' for axis in ("1 0 0", "0 0 1"))
    hand = f'<body name="hand">{slides}<geom size="0.02" pos="0 0 0.2"/></body>'
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody><body>{table}{hand}</body></worldbody></mujoco>")
    planner, scene = ab.Planner(ab.load(spec), threads=1), ab.Scene()
    scene.attach(ab.Box((0.04, 0.04, 0.1), name="part"), "hand", ab.Pose([0, 0, 0.05]))
    x, z = planner.plan([0, 0], [0.5, 0], scene).interpolated(0.001).T
    assert z.min() > -1e-6 and z[(x > 0.01) & (x < 0.49)].min() > 1e-4
    assert "2 mm deep" in planner.plan([0, 0], [0.5, -0.01], scene).reason and not planner.valid([0, 0], scene)
