"""Sets of goals, and goals with tolerances, judged by Pinocchio's kinematics."""

import numpy as np
import pytest
from problems import Coal
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.model.robots.catalogue import find_robot

TOOL, DOWN = "panda_hand_tcp", [0, 1, 0, 0]
START = np.array([0.9, 0.1, 0, -2.0, 0, 2.1, 0.8])


@pytest.fixture(scope="module")
def tool_at(panda):
    pytest.importorskip("pinocchio")
    oracle = Coal(find_robot("panda").path, panda.joint_names)
    return lambda q: oracle.pose(q, TOOL)


@pytest.fixture(scope="module")
def solver(panda):
    return panda._paths.goals.solver((TOOL,))  # It shares its kernels with the planner.


def test_the_index_names_the_one_pose_of_many_that_can_be_reached(panda, tool_at, rng):
    scene = ab.Scene([ab.Box((0.3, 0.3, 0.3), ab.Pose([0.5, -0.1, -0.1]))])
    for count in (1, 3, 300):
        positions = rng.uniform([0.45, -0.15, -0.15], [0.55, -0.05, -0.05], (count, 3))  # inside the box
        positions[::2] += 2.0
        winner = int(rng.integers(count))
        positions[winner] = 0.4, -0.3, 0.3
        goal = {TOOL: ab.Pose(positions, DOWN)}
        plan = panda.plan(START, goal, scene)
        move = panda.move(START, goal, scene)
        assert plan.goal_index == move.goal_index == panda.plan_batch(START, [goal], scene)[0].goal_index == winner
        np.testing.assert_allclose(tool_at([plan.path[-1], move.q[-1]])[:, :3, 3], [positions[winner]] * 2, atol=1e-3)
    plan = panda.plan(START, {TOOL: ab.Pose([[3, 0, 0], [0.5, -0.1, -0.1]], DOWN)}, scene)
    assert plan.goal_index is None and "Pose 1 was reached only in collision" in plan.reason
    assert panda.move(START, {TOOL: np.zeros((0, 3))}).goal_index is None


def test_the_index_counts_through_the_rows_of_a_sets_members(panda, tool_at, rng):
    for seed in range(5):
        positions = rng.uniform([0.3, -0.4, 0.1], [0.6, 0.4, 0.5], (20, 3))
        members = [ab.JointGoal([START + 9, START - 9]), ab.PoseGoal({TOOL: ab.Pose(positions, DOWN)})]
        plan = panda.plan(START, ab.GoalSet(members), seed=seed)
        np.testing.assert_allclose(tool_at(plan.path[-1:])[0, :3, 3], positions[plan.goal_index - 2], atol=1e-3)
    assert panda.plan(START, [START + 9, START * 0.9]).goal_index == 1
    assert panda.plan(START, START * 0.9).goal_index == 0


def test_a_list_of_poses_is_a_set_of_goals(panda, tool_at):
    grasps = [ab.Pose([3, 0, 0], DOWN), ab.Pose([0.4, -0.3, 0.3], DOWN)]
    plan = panda.plan(START, {TOOL: grasps})
    assert plan.goal_index == 1
    np.testing.assert_allclose(tool_at(plan.path[-1:])[0], grasps[1].matrix(), atol=1e-2)


def test_joint_positions_by_name_are_explained(panda):
    by_name = dict(zip(panda.joint_names, START, strict=True))
    for start, goal in [(by_name, START), (START, by_name)]:
        with pytest.raises(ab.AbreastError, match="joint_names"):
            panda.plan(start, goal)


def test_the_index_survives_whole_turns(arm):
    assert arm.plan([3, -1, 0, 0, 0], [[0, 9, 0, 0, 0], [-3, -1, 0, 0, 0]]).goal_index == 1


def test_ik_chooses_within_each_set(solver, tool_at, rng):
    positions = rng.uniform([0.3, -0.3, 0.1], [0.6, 0.3, 0.5], (5, 4, 3))
    winners = rng.integers(4, size=5)
    positions[np.arange(4) != winners[:, None]] += 2.0
    result = solver.solve(ab.Pose(positions, DOWN), ab.Scene())
    assert result.solved.all() and result.goal_index.tolist() == winners.tolist()
    np.testing.assert_allclose(tool_at(result.q)[:, :3, 3], positions[np.arange(5), winners], atol=1e-3)
    here = tool_at([START])[0, :3, 3]
    goals = ab.GoalSet([ab.PoseGoal({TOOL: position}) for position in ([3, 0, 0], [0.4, -0.3, 0.3], here)])
    assert solver.solve(goals, ab.Scene()).goal_index == 1
    assert solver.solve(goals, ab.Scene(), near=START).goal_index == 2


def misses(matrix, target):
    """Returns the distance and the angle from a target, and the tilt of the z axis."""
    difference = np.linalg.inv(target.matrix()) @ matrix
    angle = Rotation.from_matrix(difference[..., :3, :3]).magnitude()
    return np.linalg.norm(difference[..., :3, 3], axis=-1), angle, np.arccos(difference[..., 2, 2].clip(-1, 1))


@pytest.fixture(scope="module")
def tip_at(arm, arm_file):
    pytest.importorskip("pinocchio")
    oracle = Coal(arm_file, arm.joint_names)
    return lambda q: oracle.pose(q, "tip")


def test_an_arm_with_five_joints_needs_the_free_axis_or_the_tolerance(arm, tip_at, states, rng):
    solver = ab.IK(arm.model, "tip", threads=1)
    reachable = ab.Kinematics(arm.model).pose(states(37), "tip")
    spun = reachable @ ab.Pose(
        wxyz=Rotation.from_rotvec(rng.uniform(1, 3, (37, 1)) * [0, 0, 1]).as_quat(scalar_first=True)
    )
    assert solver.solve(spun).solved.mean() < 0.2
    result = solver.solve(ab.PoseGoal({"tip": spun}, free_axis="z"))
    distance, _, tilt = misses(tip_at(result.q), spun)
    assert result.solved.all() and distance.max() < 1e-3 and tilt.max() < 1e-2

    def unit(count):
        return Rotation.random(count, rng).apply([1, 0, 0])

    nudged = reachable @ ab.Pose(0.015 * unit(37), Rotation.from_rotvec(0.15 * unit(37)).as_quat(scalar_first=True))
    result = solver.solve(ab.PoseGoal({"tip": nudged}, position_tolerance=0.02, rotation_tolerance=0.2))
    distance, angle, _ = misses(tip_at(result.q), nudged)
    assert result.solved.all() and distance.max() <= 0.02 and angle.max() <= 0.2
    exact = solver.solve(ab.PoseGoal({"tip": reachable}, position_tolerance=0.02, rotation_tolerance=0.2))
    assert misses(tip_at(exact.q), reachable)[0].max() < 1e-3


@pytest.mark.thorough
def test_a_goal_in_collision_is_reached_within_its_tolerance(panda, tool_at):
    scene = ab.Scene([ab.Box((0.6, 0.6, 0.1), ab.Pose([0.5, -0.2, 0.05]))])
    poses = ab.Pose([[0.5, -0.2, 0.0], [0.5, -0.2, 0.09]], DOWN)
    assert not panda.plan(START, {TOOL: poses}, scene).solved
    goal = ab.PoseGoal({TOOL: poses}, position_tolerance=0.05, free_axis=[0, 0, -2])
    plan, move = panda.plan(START, goal, scene), panda.move(START, goal, scene)
    (batched,) = panda.plan_batch(START, [goal], scene)
    assert plan.goal_index == move.goal_index == batched.goal_index == 1
    distance, _, tilt = misses(tool_at([plan.path[-1], move.q[-1], batched.path[-1]]), poses[1])
    assert distance.max() <= 0.05 and tilt.max() < 1e-2


def test_a_joint_goal_uses_its_tolerance_only_if_it_must(arm, coal):
    start, goal = [0, -1, 0, 0, 0], np.array([1.0, 0, 0, 0, 0])
    scene = ab.Scene([ab.Sphere(0.03, ab.Pose([0.27, 0.43, 0.24]))])
    assert not arm.plan(start, goal, scene).solved
    assert arm.plan(start, ab.JointGoal(goal, 0.3)).path[-1].tolist() == goal.tolist()
    plan = arm.plan(start, ab.JointGoal(goal, [[0] * 5, [0.3, 0, 0, 0, 0]]), scene)
    coal.set_scene(scene)
    assert 1.0 < plan.path[-1, 0] <= 1.3 and not plan.path[-1, 1:].any() and not coal.touches(plan, 0.01)
