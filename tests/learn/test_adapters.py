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
