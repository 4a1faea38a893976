import numpy as np
import pytest

import abreast as ab
from abreast.tasks import Reward, build


@pytest.fixture(scope="module")
def actions():
    return np.random.default_rng(0).normal(size=(40, 501, 12)).astype(np.float32)


def run(env, actions):
    env.reset(seed=5)
    steps = [env.step(action[: env.num_envs]) for action in actions]
    return np.array([np.c_[np.asarray(info["critic_obs"]), np.asarray(reward)] for _, reward, _, _, info in steps])


BUSY = {"episode_seconds": 0.3, "push_seconds": 0.1, "command_seconds": 0.1}


@pytest.fixture(scope="module")
def busy():
    return ab.make("go1-walk", 501, config=BUSY, threads=3)


def test_mujoco_gives_the_same_episodes(busy, actions, device):
    ours = run(busy if device == "cpu" else ab.make(busy.task, 37, device), actions)[:, :37]
    theirs = run(ab.make(busy.task, 37, engine="mujoco"), actions)
    assert np.quantile(abs(ours - theirs).max(axis=2), 0.9) < 1e-3


def test_a_world_does_not_depend_on_the_others(busy, actions):
    few, many = run(ab.make(busy.task, 3, threads=1), actions), run(busy, actions)
    np.testing.assert_array_equal(few, many[:, :3])


def test_episodes_are_randomised_within_their_ranges(busy):
    observations, _ = busy.reset(seed=0)
    config, mj = busy.task.config, busy.task.model.to_mujoco()
    commands = observations[:, busy.observation_layout["command"]].T
    drawn = {
        "friction": busy.params["geom_friction"][:, 0, 0],
        "mass_scale": busy.params["body_mass"][:, mj.body("trunk").id] / mj.body("trunk").mass,
        "gain_scale": busy.params["actuator_gainprm"][:, 4, 0] / config.kp,
        **dict(zip(("forward", "sideways", "yaw"), commands, strict=True)),
    }
    for name, values in drawn.items():
        np.testing.assert_allclose([values.min(), values.max()], getattr(config, name), atol=0.03, err_msg=name)
    assert "linear_velocity" in busy.critic_layout and "linear_velocity" not in busy.observation_layout


@pytest.mark.thorough
def test_a_term_of_the_users_reads_foot_forces_and_keeps_memory():
    def weigh(world):
        world.memory["impulse"] = [world.memory["impulse"][0] + world.dt * -world.contact_force("floor").z]
        return world.memory["impulse"]

    task = build("go1-walk", {"push_speed": 0.0, "self_collision": False}).with_terms(
        memory={"impulse": 1}, rewards={"impulse": Reward(weigh)}
    )
    env = ab.make(task, 3)
    env.reset(seed=0)
    totals = [env.step(np.zeros((3, 12)))[4]["reward_terms"]["impulse"] for _ in range(150)]
    np.testing.assert_allclose(totals[-1] - totals[-51], 9.81 * env.params["body_mass"].sum(1), rtol=0.01)
