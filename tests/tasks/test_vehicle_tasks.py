"""Gates, crashes and the depth camera in the vehicle tasks."""

import numpy as np

import abreast as ab


def test_a_gate_counts_only_when_flown_through_and_its_frame_is_solid():
    env = ab.make("drone-race", 3, config={"gates": (0, 0, 2, 6, 5, 2, -6, 5, 2)})
    env.reset(seed=0)
    env.memory["gates"], env.qpos[:, 3:], env.qvel = 0, [1, 0, 0, 0], [8, 0, 0, 0, 0, 0]
    env.qpos[:, :3] = env.memory["position"] = [[-0.5, 0.2, 2], [-0.5, 0.75, 2], [-0.5, 1.5, 2]]
    endings = [env.step(np.zeros((3, 4)))[4]["terminations"] for _ in range(4)]
    assert env.memory["gates"][0, 1] == 1
    assert [np.any([ending[name] for ending in endings], 0).tolist() for name in ("crash", "missed")] == [
        [0, 1, 0],
        [0, 0, 1],
    ]


def test_a_touch_between_control_steps_is_a_crash():
    env = ab.make("spacecraft-dock", 2)
    env.reset(seed=0)
    env.qpos[:, :7], env.qvel = [0.09, 0, 0, 1, 0, 0, 0], 0
    env.qvel[0, 0] = 0.5
    assert env.step(np.zeros((2, 9)))[4]["terminations"]["crash"].tolist() == [True, False]


def test_observations_hold_what_the_camera_sees_also_after_a_reset():
    env = ab.make("drone-navigate", 11, config={"pillars": 12, "floaters": 0, "image": (6, 2)})
    columns, resets = env.observation_layout["depth"], 0
    first, _ = env.reset(seed=0)
    assert (env.mocap_pos[0] != env.mocap_pos[1]).any()
    for _ in range(60):
        seen, *_, info = env.step(np.tile([1.0, 0, 0, 0], (11, 1)))
        np.testing.assert_allclose(seen[:, columns], 1 / (0.5 + env.read("camera").depth.reshape(11, -1)), rtol=1e-6)
        np.testing.assert_allclose(env.read("camera").frame[..., 3], env.qpos[:, :3], atol=1e-6)
        resets += info["terminations"]["crash"].sum()
    assert resets > 3
    np.testing.assert_array_equal(env.reset(seed=0)[0], first)
