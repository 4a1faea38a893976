import dataclasses

import numpy as np
import pytest
import torch

import abreast as ab
from abreast.learn.evaluate import score


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_rsl_rl_learns(reach):
    runners = pytest.importorskip("rsl_rl.runners")
    from abreast.learn.adapters.rsl_rl import RslRlEnv

    torch.manual_seed(0)
    env, network = RslRlEnv(ab.make(reach, 64, copy=False)), {"class_name": "MLPModel", "hidden_dims": [16, 16]}
    settings = {
        "num_steps_per_env": 16,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", "num_mini_batches": 2, "gamma": 0.9},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    runner = runners.OnPolicyRunner(env, settings)
    runner.learn(25, init_at_random_ep_len=True)
    assert len(env.episode_length_buf.unique()) > 10
    policy = runner.get_inference_policy()
    assert score(env.env, lambda seen: policy(env._groups(seen, seen)).detach(), 1)["return"] > -3.0


def test_stable_baselines3_learns(reach):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import VecMonitor

    from abreast.learn.adapters.sb3 import Sb3Env

    env = Sb3Env(ab.make(reach, 64, copy=False))
    model = sb3.PPO(
        "MlpPolicy", VecMonitor(env), 3e-3, n_steps=16, batch_size=512, n_epochs=4, gamma=0.9, seed=0
    ).learn(20_000)
    assert {episode["l"] for episode in model.ep_info_buffer} == {25}
    assert score(env.env, lambda seen: model.predict(seen, deterministic=True)[0], 1)["return"] > -3.0
    first = env.reset()
    for _ in range(25):
        _, _, ended, infos = env.step(np.zeros((64, 1)))
    assert ended.all() and all(own["TimeLimit.truncated"] for own in infos)
    np.testing.assert_array_equal([own["terminal_observation"] for own in infos], first)


@pytest.fixture
def counting(reach):
    """Its events count the steps, and the episodes of three steps as a curriculum's level."""

    def count(world):
        world.memory["count"] += 1
        world.memory["level"] += world.memory["count"] == 3

    terms = {"count": lambda world: world.memory["count"], "level": lambda world: world.memory["level"]}
    task = reach.with_terms(memory={"count": 1, "level": 1}, events={"count": count}, observations=terms)
    return dataclasses.replace(task, curriculum={"level": (0.0, 9.0)}, episode_seconds=3 * task.dt)


def test_rsl_rls_final_observation_comes_before_the_events(counting):
    pytest.importorskip("rsl_rl")
    from abreast.learn.adapters.rsl_rl import RslRlEnv

    env = RslRlEnv(ab.make(counting, 2))
    env.episode_length_buf = torch.tensor([0, -1])
    for _ in range(3):
        observations, _, dones, extras = env.step(torch.zeros(2, 1))
    assert dones.tolist() == [1, 0]
    for group in ("actor", "critic"):
        assert extras["final_obs"][group][0, -2:].tolist() == [2, 0]
        assert observations[group][:, -2:].tolist() == [[0, 1], [3, 1]]


def test_stable_baselines3_keeps_the_curriculum_across_resets(counting):
    pytest.importorskip("stable_baselines3")
    from abreast.learn.adapters.sb3 import Sb3Env

    env = Sb3Env(ab.make(counting, 2))
    assert env.reset()[:, -1].tolist() == [0, 0]
    for _ in range(6):
        env.step(np.zeros((2, 1)))
    assert env.reset()[:, -1].tolist() == [2, 2]
    env.seed(1)
    assert env.reset()[:, -1].tolist() == [2, 2]
    env.set_options({"curriculum": True})
    assert env.reset()[:, -1].tolist() == [0, 0]
