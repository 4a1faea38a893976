"""The planners on a GPU, judged by the CPU's collision checks, which other tests compare with coal."""

import numpy as np
import pytest
from timing import shares_of_limits

import abreast as ab

START, HAND = [0.9, 0.1, 0, -2.0, 0, 2.1, 0.8], ab.Pose([0.45, -0.35, 0.3], [0, 1, 0, 0])


@pytest.fixture
def planners(cuda):
    return [ab.Planner(ab.load("panda"), "arm", device) for device in (cuda, "cpu")]


@pytest.fixture
def post():
    return ab.Scene([ab.Cylinder(0.04, 0.6, ab.Pose([0.5, 0, 0.3]))])


def hand_at(q):
    return ab.Kinematics(ab.load("panda"), "arm").pose(q, "panda_hand").position


def test_a_certified_plan_goes_around_a_post(planners, post):
    on_gpu, on_cpu = planners
    plan = on_gpu.plan(START, {"panda_hand": HAND}, post, timeout=120)
    assert plan.solved, plan.reason
    assert not on_cpu.valid(np.linspace(START, plan.path[-1], 100), post).all()
    assert on_cpu.valid(plan.interpolated(0.005), post).all()
    np.testing.assert_allclose(hand_at(plan.path[-1]), HAND.position, atol=2e-3)


def test_validity_and_clearance_are_the_cpus(planners, post, rng):
    q = rng.uniform(-1.5, 1.5, (75, 7)) + [0, 0, 0, -1.5, 0, 1.5, 0]  # noqa: RUF005
    on_gpu, on_cpu = planners
    assert 10 < on_cpu.valid(q, post).sum() < 75
    np.testing.assert_array_equal(on_gpu.valid(q, post), on_cpu.valid(q, post))
    np.testing.assert_allclose(on_gpu.clearance(q, post), on_cpu.clearance(q, post), atol=1e-4)


def test_a_map_gives_the_cpus_clearances_and_a_free_plan(planners, rng):
    grid = ab.VoxelMap(0.04)
    grid.occupy(rng.uniform([0.46, -0.04, 0], [0.54, 0.04, 0.6], (200, 3)))
    scene = ab.Scene([grid])
    on_gpu, on_cpu = planners
    line = np.linspace(START, np.multiply(START, [-1, 1, 1, 1, 1, 1, 1]), 37)
    assert 3 < on_cpu.valid(line, scene).sum() < 37
    np.testing.assert_allclose(on_gpu.clearance(line, scene), on_cpu.clearance(line, scene), atol=1e-4)
    plan = on_gpu.plan(line[0], line[-1], scene, timeout=120)
    assert plan.solved and on_cpu.valid(plan.interpolated(0.005), scene).all()


def test_a_move_is_free_and_within_its_limits(planners, post):
    on_gpu, on_cpu = planners
    move = on_gpu.move(START, {"panda_hand": HAND}, post, max_acceleration=8.0, max_jerk=300.0, dt=0.002, timeout=300)
    assert move.solved and move.optimised, move.reason
    assert on_cpu.valid(move.q, post).all()
    assert max(shares_of_limits(move, [2.175] * 4 + [2.61] * 3, 8.0, 300.0)) < 1.001
    np.testing.assert_allclose(hand_at(move.q[-1]), HAND.position, atol=2e-3)


def test_a_can_is_put_on_a_mat(planners):
    gripper = ab.Gripper(tool="panda_hand_tcp", joint="panda_finger_joint1", opening=0.08)
    table = ab.Scene([ab.Box((0.6, 1.2, 0.04), ab.Pose([0.55, 0, -0.02]), name="table")])
    can = ab.Item("can", [ab.Cylinder(0.025, 0.1, ab.Pose([0, 0, 0.05]))], ab.Pose([0.5, -0.2, 0]))
    mat, start = ab.Surface("mat", (0.1, 0.1), ab.Pose([0.5, 0.3, 0])), [0, -0.4, 0, -2.2, 0, 1.8, 0.8]
    schedule = ab.TaskPlanner(planners[0], gripper).solve(start, [can], [mat], {"can": "mat"}, table, timeout=600)
    assert schedule.solved, schedule.reason
    pick, place = (hand_at(step.move.q[-1]) for step in schedule.steps[:2])
    np.testing.assert_allclose([pick[:2], place[:2]], [[0.5, -0.2], [0.5, 0.3]], atol=0.05)
    assert all(planners[1].valid(step.move.q, table).all() for step in schedule.steps)


def test_a_constrained_plan_keeps_the_hand_on_a_plane(planners, post):
    on_gpu, on_cpu = planners
    target = hand_at(START) * [1, -1, 1]
    goal = ab.PoseGoal({"panda_hand": ab.Pose(target, [0, 1, 0, 0])}, free_axis="z")
    plan = on_gpu.plan(START, goal, post, timeout=120, constraints=[ab.OnPlane("panda_hand")])
    assert plan.solved, plan.reason
    states = plan.interpolated(0.005)
    assert on_cpu.valid(states, post).all() and abs(hand_at(states)[:, 2] - target[2]).max() <= 1e-3
    np.testing.assert_allclose(hand_at(states[-1]), target, atol=1e-3)


def test_a_tool_path_is_certified_and_a_foil_across_it_is_found(planners, post):
    on_gpu, on_cpu = planners
    seam = {"panda_hand": ab.Pose([[0.45, 0.35, 0.3], [0.35, 0.35, 0.3]], [0, 1, 0, 0])}
    move = on_gpu.follow(START, seam, post, speed=0.1, timeout=300)
    assert move.solved and on_cpu.valid(move.q, post).all(), move.reason
    np.testing.assert_allclose(hand_at(move.q[-1]), [0.35, 0.35, 0.3], atol=1e-4)
    post.attach(ab.Sphere(0.0005, ab.Pose([0, 0, 0.2]), name="needle"), "panda_hand")
    post.add(ab.Box((0.0005, 0.1, 0.01), ab.Pose([0.4043, 0.35, 0.1]), name="foil"))
    start = move.q[np.searchsorted(move.t, move.pose_times[0])]
    assert "'needle' touches 'foil'" in on_gpu.follow(start, seam, post, move_to_start=False, timeout=5).reason


def test_a_roadmap_has_the_cpus_free_edges_and_goes_around_a_post(planners, post):
    roadmaps = [planner.build_roadmap(post, nodes=60, neighbours=4) for planner in planners]
    assert abs(roadmaps[0].repair() - roadmaps[1].repair()) <= 2 < roadmaps[0].repair() < len(roadmaps[0].edges)
    plan = roadmaps[0].plan(START, [-0.9, *START[1:]], timeout=120, fallback=False)
    assert len(plan.path) > 2 and planners[1].valid(plan.interpolated(0.005), post).all()
