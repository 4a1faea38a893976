"""Every example runs once, and what it leaves in its namespace is compared with a known answer.

An example has a check here, or asserts its answer itself. One that does neither fails.
"""

import ast
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import courses
import mujoco
import numpy as np
import pytest
import tabletops
import yaml
from numpy.testing import assert_allclose
from problems import Coal
from scipy.spatial.transform import Rotation
from scipy.special import jv

from abreast.model.robots.catalogue import find_robot

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
# This example needs a trained and exported policy, which the tests of exporting already have.
CHECKED_ELSEWHERE = {"05_run_export_in_mujoco": ROOT / "tests/learn/test_export.py"}
# Each of these compiles a second robot or scene for calls that the manual or another example already makes.
THOROUGH = (
    "09_sensors",
    "10_move",
    "14_mpc_hand",
    "15_pack",
    "20_own_constraint",
    "23_objects",
    "24_carry_with_two_arms",
    "25_live_map",
    "26_weld",
    "28_bin_picking",
    "29_whole_body",
    "30_push",
)
CHECKS = {}

pytestmark = pytest.mark.filterwarnings("ignore::abreast.AbreastWarning")


def check_of(example_name):
    def register(check):
        CHECKS[example_name] = check
        return check

    return register


def asserts_for_itself(path):
    """Return whether the example has an assert statement, or calls a function such as `assert_allclose`."""
    return any(
        isinstance(node, ast.Assert) or (isinstance(node, ast.Call) and "assert_" in ast.unparse(node.func))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    )


def test_every_example_has_a_known_answer():
    assert {*CHECKS, *CHECKED_ELSEWHERE, *THOROUGH} <= {path.stem for path in EXAMPLES}
    for name, test_file in CHECKED_ELSEWHERE.items():
        assert name in test_file.read_text(encoding="utf-8")
    unchecked = [path.name for path in EXAMPLES if path.stem not in CHECKS | CHECKED_ELSEWHERE]
    assert [name for name in unchecked if not asserts_for_itself(ROOT / "examples" / name)] == []


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.thorough if path.stem in THOROUGH else ())
        for path in EXAMPLES
        if path.stem not in CHECKED_ELSEWHERE
    ],
)
def test_the_example_gives_its_known_answer(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    namespace = runpy.run_path(str(path), run_name="__main__")
    if path.stem in CHECKS:
        CHECKS[path.stem](SimpleNamespace(**namespace))


@check_of("01_simulate")
def the_floor_carries_each_robots_weight(example):
    mass = example.sim.model.to_mujoco().body_mass.sum()
    assert_allclose(example.floor_loads, 9.81 * mass * example.mass_scale, rtol=0.02)
    assert (np.diff(example.trunk_heights[::111]) < 0).all() and example.trunk_heights.min() > 0.1


@check_of("02_sample_controls")
def the_best_jump_is_as_high_in_mujoco(example):
    model = example.sim.model.to_mujoco()
    data = mujoco.MjData(model)
    standing_height = data.qpos[1]
    heights = []
    for control in example.controls[example.peaks.argmax()]:
        data.ctrl = control
        mujoco.mj_step(model, data)
        heights.append(data.qpos[1])
    assert max(heights) == pytest.approx(example.peaks.max(), abs=0.02)
    assert example.peaks.max() > standing_height + 0.2


@check_of("03_own_task")
def the_observations_are_those_of_a_two_link_arm(example):
    qpos = example.env.qpos
    shoulder, elbow = qpos[:, 0], qpos[:, 1]
    fingertip = 0.1 * np.exp(1j * shoulder) + 0.11 * np.exp(1j * (shoulder + elbow))  # as x + iy
    offset = qpos[:, 2:] - np.c_[fingertip.real, fingertip.imag]
    angles = np.c_[np.sin(shoulder), np.cos(shoulder), np.sin(elbow), np.cos(elbow)]
    assert_allclose(example.observations, np.c_[angles, example.env.qvel[:, :2], offset, np.zeros(4)], atol=1e-5)
    assert abs(qpos[:, 2:]).max() <= 0.14 and len(np.unique(qpos)) == qpos.size


@check_of("04_own_kernel")
def the_anomalies_follow_bessels_series(example):
    mean_anomaly = example.mean_anomaly[::997].astype(float)
    n = np.arange(1, 60)
    expected = mean_anomaly + np.sin(np.outer(mean_anomaly, n)) @ (2 / n * jv(n, 0.6 * n))
    assert_allclose(example.anomaly[::997], expected, atol=1e-5)


class PandaOracle:
    """Pinocchio and coal read the Panda's file for themselves, and check an example's motion in its scene."""

    def __init__(self, example):
        self.pin = pytest.importorskip("pinocchio")
        joints = [*example.planner.joint_names, "panda_finger_joint1", "panda_finger_joint2"]
        self.fingers = [example.hold["panda_finger_joint1"]] * 2
        self.coal = Coal(find_robot("panda").path, joints, ignored=example.planner.ignored_pairs)
        self.coal.set_scene(example.scene, touching={"panda_leftfinger", "panda_rightfinger"})

    def collides(self, states):
        return any(self.coal.collides([*q, *self.fingers]) for q in states)

    def pose(self, q, link):
        model, data = self.coal.model, self.coal.data
        self.pin.framesForwardKinematics(model, data, np.array([*q, *self.fingers]))
        return data.oMf[model.getFrameId(link, self.pin.BODY)].homogeneous.copy()


@check_of("06_plan")
def the_path_is_free_under_coal_and_the_straight_line_is_not(example):
    oracle, path = PandaOracle(example), example.plan.path
    assert example.plan.solved and not oracle.collides(example.plan.interpolated(0.01))
    assert oracle.collides(np.linspace(path[0], path[-1], 50))
    assert_allclose(path[0], example.start)
    assert_allclose(oracle.pose(path[-1], "panda_hand"), example.goal["panda_hand"].matrix(), atol=2e-3)


@check_of("07_scene")
def the_tower_is_as_high_as_its_boxes_until_a_fast_ball_hits_it(example):
    expected_heights = 0.1 * example.base_scale + 0.15
    assert_allclose(example.rest_heights, expected_heights, atol=2e-3)
    # The first ball never moves, so the first world still holds the tower that it copied from world 40.
    assert example.sim.pose("box2").position[0, 2] == pytest.approx(expected_heights[40], abs=2e-3)
    assert not example.toppled[:4].any() and example.toppled[-1]


@check_of("08_fit_a_drone")
def the_fitted_constants_are_the_true_ones(example):
    assert_allclose([example.thrust, example.lag, example.drag], [1.3e-6, 0.045, 7e-5], rtol=0.02)
    assert abs(example.fit.x - 1).min() > 0.1  # The guess was not already right.


@check_of("09_sensors")
def the_drones_hover_and_see_what_mujocos_rays_hit(example):
    sim, world = example.sim, 5
    assert_allclose(sim.qpos[:, :3], np.tile([0, 0, 1.5], (16, 1)), atol=0.05)
    model = sim.model.to_mujoco()
    data = mujoco.MjData(model)
    data.qpos, data.mocap_pos, data.mocap_quat = sim.qpos[world], sim.mocap_pos[world], sim.mocap_quat[world]
    mujoco.mj_forward(model, data)
    base, geom_groups = data.body("base"), np.array([1, 1, 1, 0, 0, 0], np.uint8)
    depths = np.empty((48, 64))
    for row, column in np.ndindex(depths.shape):
        # The camera looks along x and spans 90°. A ray with an x of 1 measures depth.
        ray = base.xmat.reshape(3, 3) @ [1.0, (31.5 - column) / 32, (23.5 - row) / 32]
        depths[row, column] = mujoco.mj_ray(model, data, base.xpos, ray, geom_groups, True, base.id, None)
    is_hit = depths > 0
    assert is_hit.mean() > 0.2 and np.mean(abs(example.depth_images[world] - depths)[is_hit] < 1e-3) > 0.99


@check_of("10_move")
def the_cup_stays_upright_and_clear_within_the_limits(example):
    oracle, move = PandaOracle(example), example.move
    assert move.solved and not oracle.collides(move.q)
    poses = np.array([oracle.pose(q, "panda_hand_tcp") for q in move.q])
    assert_allclose(poses[[0, -1]], [example.pick.matrix(), example.place.matrix()], atol=2e-3)
    assert (-poses[:, 2, 2] > np.cos(0.052)).all()
    assert abs(np.diff(move.q, 2, axis=0)).max() / 0.01**2 <= 8.0 * 1.001
    saved = yaml.safe_load(Path("move.yaml").read_text())
    assert_allclose([point["positions"] for point in saved["points"]], move.q, atol=1e-6)


@check_of("11_kinodynamic")
def the_controls_reach_the_goal_under_scipys_integrator(example):
    assert example.plan.solved
    assert courses.holds("quadrotor", example.system, example.start, example.plan, example.building)


@check_of("12_mpc_drone")
def the_drone_reaches_the_goal_and_touches_no_tree(example):
    positions = example.qpos[:, :3]
    assert np.linalg.norm(positions[-1] - example.goal) < 0.2
    assert courses.clearance(positions, example.scene).min() > example.RADIUS
    assert courses.clearance(np.linspace(positions[0], example.goal, 200), example.scene).min() < example.RADIUS


@check_of("13_mpc_arm")
def the_fingertips_end_at_the_target_pointing_down(example):
    model = example.sim.model.to_mujoco()
    data = mujoco.MjData(model)
    data.qpos = example.sim.qpos[0]
    mujoco.mj_kinematics(model, data)
    tool = data.body("panda_hand_tcp")
    assert np.linalg.norm(tool.xpos - example.target_at(4.0)) < 0.02 and tool.xmat[8] < -0.98
    assert example.mean_error < 0.01


@check_of("14_mpc_hand")
def the_cube_stays_in_the_hand_and_turns_toward_the_goal(example):
    assert example.drops == 0 and np.linalg.norm(example.qpos[:, 16:19] - example.CUBE_HOME, axis=1).max() < 0.08
    angles_to_goal = (Rotation.from_quat(example.qpos[:, 19:], scalar_first=True) * example.goal.inv()).magnitude()
    assert example.goals_reached > 0 or angles_to_goal.min() < np.pi / 2 - 0.3


@check_of("15_pack")
def every_piece_ends_in_the_tray_and_nothing_collides_under_coal(example):
    pytest.importorskip("pinocchio")
    assert example.schedule.solved
    assert tabletops.faults(example.planner, example.problem, example.schedule, step=0.02) == []


@check_of("30_push")
def the_tool_slides_level_and_pushes_every_shape(example):
    env = example.env
    assert set(env.object_choice[:, 0]) == {0, 1, 2} and np.ptp(example.start[:, 1]) > 0.04
    assert (env.qpos[:, 6] > example.start[:, 0] + 0.05).all()
    model = example.model.to_mujoco()
    data = mujoco.MjData(model)
    for qpos in env.qpos:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        tool = data.body(example.TOOL)
        assert abs(tool.xpos[2] - 0.015) < 0.005 and tool.xmat[8] < -0.98
