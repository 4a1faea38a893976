import numpy as np
import pytest

import abreast as ab
from abreast.tasks import Reward, build


@pytest.fixture(scope="module")
def actions():
    return np.random.default_rng(0).normal(size=(40, 37, 12)).astype(np.float32)


def run(env, actions):
    env.reset(seed=5)
    steps = [env.step(action[: env.num_envs]) for action in actions]
    return np.array([np.c_[np.asarray(info["critic_obs"]), np.asarray(reward)] for _, reward, _, _, info in steps])


BUSY = {"episode_seconds": 0.3, "push_seconds": 0.1, "command_seconds": 0.1}


def test_mujoco_gives_the_same_episodes(actions, device):
    ours, theirs = (
        run(ab.make("go1-walk", 37, device, BUSY), actions),
        run(ab.make("go1-walk", 37, config=BUSY, engine="mujoco"), actions),
    )
    assert np.quantile(abs(ours - theirs).max(axis=2), 0.9) < 1e-3


def test_a_world_does_not_depend_on_the_others(actions):
    few, many = (
        run(ab.make("go1-walk", worlds, config=BUSY, threads=threads), actions) for worlds, threads in ((3, 1), (37, 3))
    )
    np.testing.assert_array_equal(few, many[:, :3])


def test_episodes_are_randomised_within_their_ranges():
    env = ab.make("go1-walk", 500, config=BUSY)
    observations, _ = env.reset(seed=0)
    config, mj = env.task.config, env.task.model.to_mujoco()
    commands = observations[:, env.observation_layout["command"]].T
    drawn = {
        "friction": env.params["geom_friction"][:, 0, 0],
        "mass_scale": env.params["body_mass"][:, mj.body("trunk").id] / mj.body("trunk").mass,
        "gain_scale": env.params["actuator_gainprm"][:, 4, 0] / config.kp,
        **dict(zip(("forward", "sideways", "yaw"), commands, strict=True)),
    }
    for name, values in drawn.items():
        np.testing.assert_allclose([values.min(), values.max()], getattr(config, name), atol=0.03, err_msg=name)
    assert "linear_velocity" in env.critic_layout and "linear_velocity" not in env.observation_layout


def test_a_term_of_the_users_reads_foot_forces_and_keeps_memory():
    def weigh(world):
        world.memory["impulse"] = [world.memory["impulse"][0] + world.dt * -world.contact_force("floor").z]
        return world.memory["impulse"]

    task = build("go1-walk", {"push_speed": 0.0}).with_terms(memory={"impulse": 1}, rewards={"impulse": Reward(weigh)})
    env = ab.make(task, 3)
    env.reset(seed=0)
    totals = [env.step(np.zeros((3, 12)))[4]["reward_terms"]["impulse"] for _ in range(150)]
    np.testing.assert_allclose(totals[-1] - totals[-51], 9.81 * env.params["body_mass"].sum(1), rtol=0.01)
