"""Paths and trajectories that keep to hard constraints, judged by Pinocchio and coal."""

import numpy as np
import pytest
import two_arms
import yaml
from problems import Coal
from scipy.spatial.transform import Rotation
from timing import shares_of_limits

import abreast as ab
from abreast.model.robots.catalogue import find_robot

TOOL = "panda_hand_tcp"
START = np.array([0.9, 0.1, 0, -2.0, 0, 2.1, 0.8])
GOAL = START * [-1, 1, 1, 1, 1, 1, 1]
FAST = ab.Limits(max_acceleration=8.0, max_jerk=300.0)
POST = ab.Scene([ab.Cylinder(0.04, 0.5, ab.Pose([0.55, 0, 0.25]))])


@pytest.fixture(scope="module")
def oracle(panda):
    pytest.importorskip("pinocchio")
    oracle = Coal(find_robot("panda").path, panda.joint_names, ignored=panda.ignored_pairs)
    oracle.set_scene(POST)
    return oracle


def checked_poses(oracle, result, link=TOOL):
    """Returns the link's poses densely along a plan or a move, which must touch nothing."""
    assert result.solved, result.reason
    states = result.q if isinstance(result, ab.Move) else result.interpolated(0.002)
    assert not any(map(oracle.collides, states[::5]))
    return oracle.pose(states, link)


def turns_from_first(poses):
    return Rotation.from_matrix(poses[0, :3, :3].T @ poses[:, :3, :3])


def tilts_from_first(poses):
    return np.arccos((poses[:, :3, 2] @ poses[0, :3, 2]).clip(-1, 1))


@pytest.mark.thorough
def test_a_tool_slides_level_on_a_plane_round_a_post(panda, oracle):
    level = [ab.OnPlane(TOOL, "z"), ab.FixedOrientation(TOOL, free_axis="z")]
    assert np.ptp(checked_poses(oracle, panda.plan(START, GOAL, POST))[:, 2, 3]) > 0.02
    plans = [panda.plan(START, GOAL, POST, timeout=20.0, seed=seed, constraints=level) for seed in range(3)]
    (rough,) = panda.plan_batch(START, [GOAL], POST, simplify=False, timeout=20.0, constraints=level)
    limits = ab.Limits(position={"panda_joint3": (-0.2, 0.2)})
    narrow = panda.plan(START, GOAL, POST, timeout=20.0, constraints=level, limits=limits)
    for result in (*plans, rough, narrow):
        poses = checked_poses(oracle, result)
        assert abs(poses[:, 2, 3] - poses[0, 2, 3]).max() <= 1e-3 and tilts_from_first(poses).max() <= 1e-2
        assert result.path[[0, -1]].tolist() == [START.tolist(), GOAL.tolist()]
    assert plans[0].length < rough.length and abs(narrow.path[:, 2]).max() <= 0.2 + 1e-6
    assert np.array_equal(plans[0].path, panda.plan(START, GOAL, POST, timeout=20.0, constraints=level).path)

    assert panda.plan(START, GOAL * 0.9, constraints=level).reason.startswith("At the goal, value 2")
    elsewhere = [ab.OnPlane(TOOL, "z", [0, 0, 0]), level[1]]
    assert panda.plan(START, GOAL, constraints=elsewhere).reason.startswith("At the start, value 2")
    higher = {TOOL: ab.Pose([0.4, 0, poses[0, 2, 3] + 0.1], [0, 1, 0, 0])}
    assert panda.plan(START, higher, constraints=level).reason.endswith(f"only by violating 'OnPlane({TOOL})'.")
    assert panda.plan(START, higher, constraints=elsewhere).reason.startswith("At the start, value 2")
    wall = ab.Scene([ab.Box((2, 0.01, 0.01), ab.Pose([1.2, 0, poses[0, 2, 3]]))])
    limits = ab.Limits(position={"panda_joint1": (-1, 1), "panda_joint3": (-0.1, 0.1), "panda_joint4": (-2.2, -1)})
    blocked = panda.plan(START, GOAL, wall, timeout=0.05, constraints=level, limits=limits)
    assert "no path that keeps to 'OnPlane(panda_hand_tcp)'" in blocked.reason


def bump(robot):
    """A spike a thousandth of a radian wide across the way of the first joint, unless the second is below −1.2."""
    across = (robot.q[0] - robot.parameters[0]) / 5e-4
    return np.exp(-across * across) * (robot.q[1] + 1.2)


def test_a_spike_between_any_samples_is_not_crossed(arm, rng):
    for place in rng.uniform(0.1, 0.9, 5):
        constraint = ab.StateConstraint(bump, high=0.0, tolerance=0.01, parameters=[place])
        plan = arm.plan([0, -0.5, 0, 0, 0], [1, -0.5, 0, 0, 0], timeout=20.0, constraints=[constraint])
        pan, lift = plan.interpolated(1e-4).T[:2]
        assert plan.solved and (np.exp(-(((pan - place) / 5e-4) ** 2)) * (lift + 1.2)).max() <= 0.01


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"threads": 2}, {"threads": 1, "resolution": 0.01}])
def test_a_constraint_sees_whole_turns_and_may_force_the_long_way_round(arm, coal, options):
    planner = ab.Planner(arm.model, **options)
    turns = 6 * np.pi
    scene = ab.Scene([ab.Sphere(0.1, ab.Pose([0.6, 0, 0.4]))])
    coal.set_scene(scene)
    constraints = [ab.StateConstraint(lambda robot: robot.q[0], turns - 3.1, turns + 3.1), ab.OnPlane("tip")]
    start, goal = [turns + 2.5, -0.5, 0.6, 0, 0], [-2.5, -0.5, 0.6, 0, 0]
    plan = planner.plan(start, goal, scene, timeout=20.0, constraints=constraints)
    assert np.ptp(checked_poses(coal, plan, "tip")[:, 2, 3]) <= 2e-3
    assert plan.path[-1, 0] == pytest.approx(turns - 2.5)


@pytest.mark.thorough
@pytest.mark.parametrize("seeds", [16, 0])
def test_a_move_keeps_to_a_line_without_turning(panda, oracle, seeds):
    first = oracle.pose([START], TOOL)[0]
    direction = np.array([0.0, -0.8, 0.2])
    goal = {TOOL: first[:3, 3] + direction}
    constraints = [ab.OnLine(TOOL, direction), ab.FixedOrientation(TOOL)]
    oracle.set_scene(ab.Scene())
    plan = panda.plan(START, goal, constraints=constraints, timeout=20.0)
    move = panda.move(START, goal, constraints=constraints, limits=FAST, timeout=20.0, dt=0.002, seeds=seeds)
    for poses in (checked_poses(oracle, plan), checked_poses(oracle, move)):
        aside = np.cross(poses[:, :3, 3] - first[:3, 3], direction / np.linalg.norm(direction))
        assert np.linalg.norm(aside, axis=1).max() <= 1e-3 and turns_from_first(poses).magnitude().max() <= 1e-2
    oracle.set_scene(POST)
    assert move.optimised == bool(seeds) and move.duration < 3
    assert max(shares_of_limits(move, [2.175] * 4 + [2.61] * 3, 8.0, 300.0)) < 1.001


@pytest.mark.thorough
def test_the_search_keeps_a_tool_upright(panda, oracle):
    plan = panda.plan(START, GOAL, POST, constraints=[ab.Upright(0.05, TOOL)], timeout=20.0)
    move = panda.move(START, GOAL, POST, tool=TOOL, upright=0.05, seeds=0, timeout=20.0)
    to_position = panda.move(START, {TOOL: [0.3, -0.4, 0.5]}, POST, upright=0.05, timeout=20.0)
    assert max(tilts_from_first(checked_poses(oracle, each)).max() for each in (plan, move, to_position)) <= 0.05


@pytest.mark.thorough
@pytest.mark.skipif(not two_arms.ALOHA.exists(), reason="MENAGERIE does not name a copy of MuJoCo Menagerie")
@pytest.mark.parametrize("on_supports", [False, True])
def test_aloha_carries_a_bar_over_a_wall(on_supports):
    pytest.importorskip("coal")
    planner, start, goal, scene = two_arms.carrying_problem(on_supports)
    oracle = two_arms.AlohaOracle(scene)
    query = start, goal, scene, two_arms.HOLD
    assert oracle.slip(planner.plan(*query).interpolated(0.01)) > 0.02
    for seed in range(3):
        options = {"timeout": 30.0, "seed": seed, "constraints": [two_arms.BOTH_HANDS]}
        strokes = {"retreat": [0, 0, 0.04], "approach": [0, 0, -0.04]} if on_supports and seed else {}
        plan, move = planner.plan(*query, **options), planner.move(*query, dt=0.005, **options, **strokes)
        assert plan.solved and move.optimised, plan.reason or move.reason
        for states in (plan.interpolated(0.004), move.q):
            assert oracle.slip(states) <= 1e-3
            assert not any(map(oracle.collides, states[::4]))


def read_request(folder, model, names, start, goals, path_constraints=None):
    state = {"joint_state": {"name": list(names), "position": list(map(float, start))}}
    message = {"start_state": state, "goal_constraints": goals, "path_constraints": path_constraints or {}}
    (folder / "request.yaml").write_text(yaml.safe_dump(message))
    return ab.read_request(folder / "request.yaml", model)


def region(link, *shapes, **fields):
    """Each shape is a type, its dimensions and its position."""
    volume = {
        "primitives": [{"type": kind, "dimensions": sizes} for kind, sizes, _ in shapes],
        "primitive_poses": [{"position": position} for _, _, position in shapes],
    }
    return {"link_name": link, "constraint_region": volume} | fields


def orientation(link, rotation, tolerances, **fields):
    widths = {f"absolute_{axis}_axis_tolerance": width for axis, width in zip("xyz", tolerances, strict=True)}
    return {"link_name": link, "orientation": rotation.as_quat().tolist()} | widths | fields


def test_moveits_constraints_accept_the_states_that_their_definitions_do(arm, coal, states, tmp_path):
    """The constraints are evaluated as the planner's checks do it, which compiles no search."""
    q = states(3000)
    tip, fore = coal.pose(q, "tip"), coal.pose(q, "fore")
    point = (tip @ [0.05, 0, 0.1, 1])[:, :3]
    x, y, z = (point - [0.2, 0.1, 0.4]).T
    wanted = Rotation.from_rotvec([0.3, -0.5, 0.2])
    actual = Rotation.from_matrix(tip[:, :3, :3])
    box, ball, can = (1, [1.0, 0.8, 0.6]), (2, [0.5]), (3, [0.4, 0.6])
    in_box = (abs(x) <= 0.5) & (abs(y) <= 0.4) & (abs(z) <= 0.3)
    in_ball = x * x + y * y + z * z <= 0.25
    in_can = (np.hypot(x, y) <= 0.6) & (abs(z) <= 0.2)

    def within(*shapes):
        placed = [(*shape, [0.2, 0.1, 0.4]) for shape in shapes]
        return {"position_constraints": [region("tip", *placed, target_point_offset=[0.05, 0, 0.1])]}

    def turned(**fields):
        return {"orientation_constraints": [orientation("tip", wanted, [1.0, 0.8, 3.14159], **fields)]}

    elbow = {"joint_name": "elbow", "position": 0.5, "tolerance_below": 1.0, "tolerance_above": 0.2}
    on_forearm = region("tip", (2, [0.1], [0.45, 0, 0]), header={"frame_id": "fore"})
    for message, inside in [
        (within(box), in_box),
        (within(ball), in_ball),
        (within(can), in_can),
        (within(box, ball, can), in_box | in_ball | in_can),
        (turned(), (abs((wanted.inv() * actual).as_euler("XYZ"))[:, :2] <= [1.0, 0.8]).all(1)),
        (turned(parameterization=1), (abs((actual * wanted.inv()).as_rotvec())[:, :2] <= [1.0, 0.8]).all(1)),
        ({"joint_constraints": [elbow]}, (q[:, 2] >= -0.5) & (q[:, 2] <= 0.7)),
        (
            {"position_constraints": [on_forearm]},
            np.linalg.norm((np.linalg.inv(fore) @ tip)[:, :3, 3] - [0.45, 0, 0], axis=1) <= 0.1,
        ),
    ]:
        goal = {"joint_constraints": [{"joint_name": name, "position": 0} for name in arm.joint_names]}
        request = read_request(tmp_path, arm.model, arm.joint_names, np.zeros(5), [goal], message)
        accepted = arm._paths.goals.evaluator.satisfied(request.goal.constraints, q, [])
        assert 100 < inside.sum() < 2900 and accepted.tolist() == inside.tolist()


@pytest.mark.thorough
def test_a_moveit_request_is_planned_with_its_regions_and_path_constraints(panda, oracle, tmp_path):
    down = Rotation.from_matrix(oracle.pose([START], TOOL)[0, :3, :3])
    level = orientation(TOOL, down, [0.1, 0.1, 3.14])
    # The first goal is out of reach. The centre of the second is inside the post, and its end is not.
    goals = [
        {"position_constraints": [region(TOOL, shape)], "orientation_constraints": [level]}
        for shape in ((2, [0.1], [3, 0, 0]), (1, [0.1, 0.8, 0.1], [0.55, 0, 0.3]))
    ]
    goals[1]["joint_constraints"] = [{"joint_name": "panda_joint1", "position": -1, "tolerance_above": 0.6}]
    elbow = {"joint_name": "panda_joint3", "position": 0, "tolerance_below": 0.3, "tolerance_above": 0.3}
    along = {"orientation_constraints": [level], "joint_constraints": [elbow]}
    names = [*panda.joint_names, "panda_finger_joint1"]
    request = read_request(tmp_path, panda.model, names, [*START, 0], goals, along)
    planner = ab.Planner(request.model, request.joint_names, threads=1)
    query = request.start, request.goal, POST, request.hold
    plan, move = planner.plan(*query, timeout=20.0), planner.move(*query, timeout=20.0)
    assert plan.goal_index == move.goal_index == 1 and request.joint_names[:7] == panda.joint_names
    for result in (plan._replace(path=plan.path[:, :7]), move._replace(q=move.q[:, :7])):
        poses = checked_poses(oracle, result)
        assert abs(turns_from_first(poses).as_euler("XYZ")[:, :2]).max() <= 0.1
        assert (abs(poses[-1, :3, 3] - [0.55, 0, 0.3]) <= [0.05, 0.4, 0.05]).all()
    assert max(abs(plan.path[:, 2]).max(), abs(move.q[:, 2]).max()) <= 0.3 and -1 <= plan.path[-1, 0] <= -0.4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ab.OnPlane(TOOL, [0, 0, 0]), "needs a direction"),
        (lambda: ab.OnLine(TOOL, "w"), '"x", "y", "z"'),
        (lambda: ab.FixedOrientation(TOOL, tolerance=0), "tolerance"),
        (lambda: ab.RelativePose(TOOL, "panda_link0", tolerance=1e-3), "metres and radians"),
        (lambda: ab.RelativePose(TOOL, "panda_link0", [0, 0, 1]), "one ab.Pose"),
        (lambda: ab.PoseGoal({TOOL: [0, 0, 1]}, position_tolerance=-1), "position_tolerance"),
        (lambda: ab.PoseGoal({TOOL: ab.Pose()}, rotation_tolerance=5), r"np\.radians\(5\)"),
        (lambda: ab.FixedOrientation(TOOL, tolerance=5), "in radians"),
        (lambda: ab.RelativePose(TOOL, "panda_link0", tolerance=(1e-3, 5)), "in radians"),
        (lambda: ab.Upright(10), "in radians"),
    ],
)
def test_bad_values_are_refused_when_they_are_made(make, message):
    with pytest.raises(ab.AbreastError, match=message):
        make()
