import numpy as np
import pytest

import abreast as ab
from abreast.model.robots.catalogue import find_robot

pinocchio = pytest.importorskip("pinocchio")


@pytest.fixture(scope="module")
def panda():
    """The solver, and Pinocchio's own pose of the hand."""
    oracle = pinocchio.buildModelFromUrdf(str(find_robot("panda").path))
    data = oracle.createData()

    def hand(q):
        pinocchio.framesForwardKinematics(oracle, data, np.r_[q, 0, 0])
        return pinocchio.SE3ToXYZQUAT(data.oMf[oracle.getFrameId("panda_hand")])[[0, 1, 2, 6, 3, 4, 5]]

    def poses(rows):
        both = np.array([hand(q) for q in rows])
        return ab.Pose(both[:, :3], both[:, 3:])

    return (
        ab.IK(ab.load("panda"), "panda_hand", "arm"),
        poses,
        oracle.lowerPositionLimit[:7],
        oracle.upperPositionLimit[:7],
    )


def errors(a, b):
    return np.c_[
        np.linalg.norm(a.position - b.position, axis=1), 2 * np.arccos(abs((a.wxyz * b.wxyz).sum(1)).clip(0, 1))
    ]


def test_reachable_poses_are_solved_within_the_limits(panda, rng, device):
    solver, poses, low, high = panda
    solver = solver if device == "cpu" else ab.IK(solver.model, "panda_hand", "arm", device)
    targets = poses(rng.uniform(low, high, (1001 if device == "cpu" else 21, 7)))
    found = solver.solve(targets)
    assert found.solved.mean() >= 0.998 and (found.q >= low).all() and (found.q <= high).all()
    np.testing.assert_allclose(found.error, errors(poses(found.q), targets), atol=5e-6)
    assert (found.error[found.solved] <= [1e-3, 1e-2]).all()
    np.testing.assert_array_equal(solver.solve(targets[:7]).q, found.q[:7])


def test_a_failure_gives_the_error_that_is_left(panda):
    solver, poses, *_ = panda
    target = ab.Pose([[1.5, 0, 0.5]], [0, 1, 0, 0])
    found = solver.solve(target)
    assert not found.solved[0] and 0.5 < found.error[0, 0] < 0.85
    np.testing.assert_allclose(found.error, errors(poses(found.q), target), atol=1e-5)


def test_positions_alone_and_nearness(panda, rng):
    solver, poses, low, high = panda
    q = rng.uniform(low + 0.3, high - 0.3, (101, 7))
    targets, near = poses(q), q + rng.normal(size=q.shape) * 0.1
    found = solver.solve(targets.position)
    assert found.solved.all() and not found.error[:, 1].any() and errors(poses(found.q), targets)[:, 0].max() < 1e-3
    found = solver.solve(targets, near=near)
    assert (
        found.solved.all()
        and (np.linalg.norm(found.q - near, axis=1) < np.linalg.norm(q - near, axis=1) + 0.01).mean() > 0.97
    )
    assert solver.solve(targets[0]).q.shape == (7,)


def test_answers_avoid_a_scene(panda, rng):
    solver, poses, low, high = panda
    scene = ab.Scene([ab.Sphere(0.1, ab.Pose([x, y, 0.5])) for x in (-0.25, 0.25) for y in (-0.25, 0.25)])
    planner, q = ab.Planner(solver.model, "arm"), rng.uniform(low, high, (600, 7))
    targets = poses(q[planner.valid(q, scene)])
    found = solver.solve(targets, scene)
    assert found.solved.mean() > 0.99 and planner.valid(found.q[found.solved], scene).all()
    assert not planner.valid(solver.solve(targets).q, scene).all()


@pytest.mark.filterwarnings("ignore::abreast.AbreastWarning")
def test_two_tools_at_once(rng):
    model, tools = ab.load("baxter"), ["left_gripper", "right_gripper"]
    joints = [placed.joint for placed in model.tree.joints if placed.joint.name.startswith(("left_", "right_"))]
    names, q = (
        [joint.name for joint in joints],
        rng.uniform(*np.transpose([joint.limits for joint in joints]), (40, 14)),
    )
    kinematics = ab.Kinematics(model, names)
    targets = {tool: kinematics.pose(q, tool) for tool in tools}
    found = ab.IK(model, tools, names).solve(targets)
    assert found.solved.mean() >= 0.95
    for tool in tools:
        assert errors(kinematics.pose(found.q, tool), targets[tool])[found.solved, 0].max() < 1e-3
