import dataclasses

import numpy as np
import pytest
import torch

import abreast as ab
from abreast.learn.team import SharedTeam
from abreast.tasks import Reward, Task, parallel_env

SLIDERS = """<mujoco><option gravity="0 0 0" timestep="0.05"/><default><geom size=".1" mass="1" contype="0"/></default><worldbody>
  <body><joint name="a" type="slide"/><geom/></body><body><joint name="b" type="slide"/><geom/></body>
  <body><joint name="c" type="slide"/><geom/></body></worldbody>
  <actuator><motor joint="a"/><motor joint="b"/><motor joint="c"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def sliders():
    import mujoco

    def start(world):
        world.qpos = world.random.uniforms(3, -1, 1)

    return Task(
        name="sliders",
        model=ab.load(mujoco.MjSpec.from_string(SLIDERS)),
        agents=("a", "b", "c"),
        substeps=4,
        episode_seconds=3.0,
        resets={"start": start},
        observations={"own": lambda world: [world.qpos[world.agent], world.qvel[world.agent], *world.action]},
        privileged={"draw": lambda world: world.random.uniform()},
        rewards={"near": Reward(lambda world: abs(world.qpos[world.agent]), -1.0)},
        outcomes={"distance": lambda world: abs(world.qpos[world.agent])},
        scripted=lambda seen: -3 * seen["own"][..., :1] - 3 * seen["own"][..., 1:2],
        ppo={"samples": 60_000, "worlds": 128, "hidden": (16,), "discount": 0.9},
    )


def test_each_agent_has_its_own_action_observation_reward_and_draws(sliders, rng):
    env, actions = ab.make(sliders, 11), rng.uniform(-1, 1, (11, 3, 1))
    first, _ = env.reset(seed=0)
    np.testing.assert_array_equal(first[..., 0], env.qpos)
    seen, rewards, terminated, _, info = env.step(actions)
    np.testing.assert_allclose(seen, np.stack([env.qpos, 0.2 * actions[..., 0], actions[..., 0]], -1), atol=1e-6)
    np.testing.assert_array_equal(rewards, -abs(env.qpos))
    assert terminated.shape == (11,) and len(np.unique(info["critic_obs"][..., 3])) == 33


def test_the_critic_sees_its_own_agent_and_then_the_others(sliders):
    env = ab.make(sliders, 5)
    team, actions = SharedTeam(env, torch.device("cpu")), np.linspace(-1, 1, 15, dtype="f4")[:, None]
    team.reset(seed=0)
    seen, rewards, *_, info = team.step(actions)
    np.testing.assert_array_equal(seen[:, 2:], actions)
    np.testing.assert_array_equal(rewards, -seen[:, 0].abs())
    for agent in range(3):
        np.testing.assert_array_equal(info["critic_obs"][5 * agent : 5 * agent + 5, ::4], np.roll(env.qpos, -agent, 1))


def test_a_team_learns_with_its_own_settings_and_is_scored_beside_its_script(sliders, tmp_path):
    run = ab.train(sliders, tmp_path)
    scores = ab.evaluate(run)
    assert run.settings.worlds == 128 and scores["distance"] < 0.1 and 0 < scores["scripted_distance"] < 0.1
    assert scores["return"] > 1.3 * scores["scripted_return"]


def test_a_term_of_the_whole_team_has_no_agent(sliders):
    with pytest.raises(ab.AbreastError, match=r"terminations\['far'\]: it runs once for the whole team"):
        ab.make(sliders.with_terms(terminations={"far": lambda world: world.qpos[world.agent] > 1}), 1)


def test_pettingzoo_accepts_a_team(sliders):
    checks = pytest.importorskip("pettingzoo.test")
    checks.parallel_api_test(parallel_env(sliders), 50)
    checks.parallel_seed_test(lambda: parallel_env(sliders), 20)
    with pytest.raises(ab.AbreastError, match="has no team"):
        parallel_env(
            dataclasses.replace(sliders, agents=(), observations={"all": lambda world: world.qpos}, privileged={})
        )


@pytest.mark.parametrize("name", ["wheeled-navigation", "wheeled-foraging", "wheeled-predator-prey"])
def test_scripted_robots_score_and_never_touch(name):
    env = ab.make(name, 11)
    seen, _ = env.reset(seed=0)
    for _ in range(env.task.episode_steps):
        places = env.qpos.reshape(11, -1, 3)[..., :2]
        gaps = np.linalg.norm(places[:, None] - places[:, :, None], axis=-1) + np.eye(places.shape[1])
        assert gaps.min() > 0.11 and (abs(places) < [1.6, 1.0]).all()
        seen, *_, info = env.step(env.task.scripted({"target": seen[..., env.observation_layout["target"]]}))
    assert info["_final_obs"].all() and info["outcomes"]["score"].mean() > 2
