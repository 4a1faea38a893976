"""Terrain, the humanoid, the arm and the hand."""

import mujoco
import numpy as np
import pytest

import abreast as ab

ROUGH = {"terrain": ["steps_down", "slope_up"], "levels": 2, "push_speed": 0.0}


@pytest.fixture(scope="module")
def rough():
    return ab.make("go1-rough", 11, config=ROUGH)


@pytest.mark.thorough
def test_the_height_scan_agrees_with_mujocos_rays(rough, rng):
    rough.reset(seed=0)
    rough.qpos[:, :2] += rng.uniform(-2.4, 2.4, (11, 2))
    rough.qpos[:, 2] = 1.0
    seen = rough.step(np.zeros((11, 12)))[0][:, rough.observation_layout["height_scan"]]
    mj, keys = rough.task.model.to_mujoco(), rough.task.deployment
    mujoco.mj_forward(mj, data := mujoco.MjData(mj))
    for qpos, scan in zip(rough.qpos.astype(float), seen, strict=True):
        x = ab.Pose(wxyz=qpos[3:7]).matrix()[:2, 0]
        points = qpos[:2] + keys["scan_points"] @ np.array([x, [-x[1], x[0]]]) / np.linalg.norm(x)
        depths = [mujoco.mj_rayHfield(mj, data, mj.geom("floor").id, [*xy, qpos[2]], [0, 0, -1]) for xy in points]
        np.testing.assert_allclose(scan, np.clip(np.array(depths) - keys["standing_height"], -1, 1), atol=2e-4)
    assert np.ptp(seen, axis=1).max() > 0.15


def test_a_robot_that_leaves_its_tile_feels_nothing(rough):
    rough.reset(seed=0)
    rough.qpos[:, 0] += 2.45
    rough.qpos[:, 2], rough.qvel[:, 0] = 0.6, 1.0
    scans, places = [], []
    for _ in range(5):
        scans.append(rough.step(np.zeros((11, 12)))[0][:, rough.observation_layout["height_scan"]])
        places.append(rough.qpos[:, 0] - rough.memory["tile"][:, 0])
    np.testing.assert_allclose(np.mean(places, 1), [2.47, 2.49, -2.49, -2.47, -2.45], atol=0.003)
    assert abs(np.diff(scans, axis=0)).max() < 0.06


def test_learners_start_at_the_lowest_level_and_scores_at_the_highest(rough):
    rough.reset(seed=0)
    assert (rough.memory["level"] == 1).all() and (rough.memory["tile"][:, 1] > 0).all()
    rough.reset(seed=0, options={"curriculum": True})
    assert (rough.memory["level"] == 0).all() and (rough.memory["tile"][:, 1] < 0).all()
    rough.memory["level"], rough.memory["errors"] = (
        1.0,
        np.c_[np.where(np.arange(11) < 5, 0.0, 500.0), np.full(11, 500)],
    )
    rough.step(np.zeros((11, 12)))
    rough.reset()
    assert rough.memory["level"][:, 0].tolist() == [1.5] * 5 + [0.0] * 6
    rough.memory["level"] = 0.0  # The measure is of the tile, and not of the next one.
    assert rough.step(np.zeros((11, 12)))[-1]["measures"]["level"].tolist() == [2] * 5 + [1] * 6


def test_the_humanoid_moves_its_legs_alone_with_their_own_gains():
    task = ab.tasks.build("g1-walk")
    mj, keys = task.model.to_mujoco(), task.deployment
    assert task.actions == 12 and mj.nu == 29 and keys["moved_joints"] == list(range(12))
    hip, knee, ankle = (mj.actuator(f"left_{name}_joint").gainprm[0] for name in ("hip_yaw", "knee", "ankle_roll"))
    assert ankle < hip < knee <= 139 / 0.8  # The knee's effort limit is 139 N m.
    np.testing.assert_allclose(keys["kd"], -mj.actuator_biasprm[:, 2])
    for config, message in (({"still": ["tail*"]}, "no joint named"), ({"stiffness": ["FR*=soft"]}, "SHARE")):
        with pytest.raises(ab.AbreastError, match=message):
            ab.tasks.build("go1-walk", config)


def test_tool_actions_move_the_tool_and_success_alone_is_rewarded():
    env = ab.make("panda-reach", 5, config={"actions": "tool", "reward": "success", "z": (0.2, 0.4)})
    observations, _ = env.reset(seed=0)
    for _ in range(45):
        actions = np.c_[(observations[:, env.observation_layout["target"]] / 0.04).clip(-1, 1), np.zeros(5)]
        observations, rewards, *_ = env.step(actions)
    poses = ab.Kinematics(env.task.model, "arm").pose(env.qpos[:, :7], "panda_hand_tcp")
    np.testing.assert_allclose(poses.position, env.mocap_pos[:, 0], atol=2e-3)
    assert (
        (poses.matrix()[:, 2, 2] < -0.9999).all() and rewards.tolist() == [1.0] * 5 and list(env.weights) == ["success"]
    )


def test_the_hand_is_blind_and_counts_the_balls_turns():
    env = ab.make("allegro-spin", 3)
    env.reset(seed=0)
    assert list(env.observation_layout) == ["joint_positions", "targets", "touch"]
    env.qpos[:, 18], env.qvel[:, -1] = 3.0, [-4, 0, 9]
    for _ in range(10):
        *_, info = env.step(np.zeros((3, 16)))
    np.testing.assert_allclose(info["outcomes"]["turns"], np.array([-4, 0, 9]) * 0.5 / (2 * np.pi), atol=1e-4)
    env.qpos[0, 16:19] = 0.5, 0, 0.1
    assert env.step(np.zeros((3, 16)))[2].tolist() == [True, False, False]
