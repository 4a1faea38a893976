import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import abreast as ab
from abreast import kernel as K
from abreast.env.adapters.gymnasium_task import gymnasium_env
from abreast.tasks import Reward, build


@pytest.mark.parametrize("name", ["half-cheetah", "hopper", "walker2d", "ant", "humanoid"])
def test_each_step_agrees_with_gymnasium(name, rng):
    env = ab.make(name, 11, autoreset_mode="Disabled")
    twins = [gymnasium_env(env.task.gymnasium).unwrapped for _ in range(11)]
    assert env.single_action_space == twins[0].action_space and env.task.episode_steps == 1000
    ours, _ = env.reset(seed=0)
    restarted = np.ones(11, bool)
    errors = []
    endings = 0
    for twin in twins:  # Humanoid's file stops PGS early.
        twin.model.opt.solver, twin.model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-12
    for step in range(80):
        for world, twin in enumerate(twins):
            if restarted[world]:
                twin.reset()
                twin.set_state(env.qpos[world], env.qvel[world])
                np.testing.assert_allclose(ours[world, 7:], twin._get_obs()[7:], atol=1e-4)
            twin.data.qpos, twin.data.qvel = env.qpos[world], env.qvel[world]
        actions = rng.uniform(-1, 1, env.action_space.shape) * env.task.action_limit
        ours, rewards, terminated, _, _ = env.step(actions)
        results = [twin.step(action) for twin, action in zip(twins, actions, strict=True)]
        theirs, their_rewards, fell, *_ = map(np.array, zip(*results, strict=True))
        observation_errors = (abs(ours - theirs) / (1 + abs(theirs).max(1, keepdims=True))).max(1)
        errors += np.c_[observation_errors, abs(rewards - their_rewards)].tolist()
        assert (terminated == fell).all()
        endings += fell.sum()
        restarted = terminated | (step % 30 == 29)
        ours, _ = env.reset(options={"reset_mask": restarted})
    assert (np.quantile(errors, 0.5, axis=0) < 1e-4).all() and (np.quantile(errors, 0.97, axis=0) < 2e-3).all()
    assert endings or name == "half-cheetah"


def test_cartpole_is_gymnasiums_at_full_force():
    env = ab.make("cartpole", 1, autoreset_mode="Disabled")
    twin = gymnasium.make("CartPole-v1").unwrapped
    twin.reset()
    env.reset(seed=0)
    twin.kinematics_integrator = "semi-implicit euler"
    twin.state = np.c_[env.qpos[0], env.qvel[0]].ravel()
    for push in [1, 0, 0, *[1] * 20]:
        ours, _, fell, *_ = env.step([[2.0 * push - 1]])
        theirs, _, ended, *_ = twin.step(push)
        np.testing.assert_allclose(ours[0], theirs[[0, 2, 1, 3]], atol=1e-4)
        assert fell[0] == ended
        if ended:
            break
    assert ended


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", ["hopper", "cartpole-pixels"])
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(f"abreast/{name}-v0").unwrapped)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["cartpole", "cartpole-pixels"])
def test_each_autoreset_mode_keeps_its_promise(name, mode):
    env = gymnasium.make_vec(f"abreast.tasks:abreast/{name}-v0", 11, autoreset_mode=mode)
    counted = gymnasium.wrappers.vector.RecordEpisodeStatistics(env)
    counted.reset(seed=0)
    lengths = np.zeros(11)
    ended = np.zeros(11, bool)
    episodes = 0
    for _ in range(40):
        seen, rewards, terminated, _, info = counted.step(np.linspace(0.5, 1, 11)[:, None])
        waited = ended & (mode is AutoresetMode.NEXT_STEP)
        assert (
            (rewards == ~waited).all()
            and not terminated[waited].any()
            and ("final_obs" in info) == (mode.value == "SameStep")
        )
        lengths += ~waited
        ended = terminated
        fresh = waited | (ended & (mode is AutoresetMode.SAME_STEP))
        assert (abs(env.qvel).max(1) < 0.05).tolist() == fresh.tolist()
        np.testing.assert_array_equal(info["critic_obs"][:, -4:], np.c_[env.qpos, env.qvel])
        if env.task.images:
            now, before = seen.reshape(11, 2, 3, 16, 16).transpose(1, 0, 3, 4, 2)
            np.testing.assert_array_equal(now, env.read("camera").rgb)
            assert (now == before).all(axis=(1, 2, 3)).tolist() == fresh.tolist()
        if ended.any():
            np.testing.assert_array_equal(info["episode"]["r"][ended], lengths[ended])
            episodes += ended.sum()
            lengths[ended] = 0
            if mode is AutoresetMode.DISABLED:
                counted.reset(options={"reset_mask": ended})
    assert episodes > 22


@pytest.mark.parametrize("section", ["observations", "rewards"])
def test_what_is_not_finite_is_named_with_its_world(section):
    def root(world):
        return K.sqrt(1.0 - world.qpos[0])

    env = ab.make(
        build("cartpole").with_terms(**{section: {"root": Reward(root) if section == "rewards" else root}}), 11
    )
    env.reset(seed=0)
    env.qpos[9, 0] = 2.0
    with pytest.warns(ab.AbreastWarning, match=rf"In world 9, it arose in {section}\['root'\]"):
        env.step(np.zeros((11, 1)))
    env.qvel[3] = np.inf
    with pytest.warns(ab.AbreastWarning, match="In world 3, it arose in the physics"):
        env.step(np.zeros((11, 1)))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_make_vec_agrees_with_gymnasiums_own_vector_environment(mode):
    name, options = "abreast/cartpole-v0", {"max_episode_steps": 3}
    ours = gymnasium.make_vec(name, 2, autoreset_mode=mode, **options)
    theirs = gymnasium.make_vec(name, 2, "sync", {"autoreset_mode": mode}, **options)
    np.testing.assert_array_equal(*(env.reset(seed=[5, 3])[0] for env in (ours, theirs)))
    for step in range(1, 4):
        (_, *results, info), (_, *expected, their_info) = (env.step(np.ones((2, 1), "f")) for env in (ours, theirs))
        np.testing.assert_array_equal(results, expected)
        assert results[2].tolist() == [step == 3] * 2
    assert ("final_info" in info) == ("final_info" in their_info)
    if mode == "SameStep":
        np.testing.assert_array_equal(info["final_obs"], np.stack(their_info["final_obs"]))
        np.testing.assert_array_equal(info["_final_info"], their_info["_final_info"])
        listed = gymnasium.wrappers.vector.DictInfoToList(ours)
        infos = [listed.step(np.ones((2, 1), "f"))[4][1] for _ in range(3)]
        assert ["final_info" in own for own in infos] == [False, False, True]
        np.testing.assert_array_equal(infos[2]["final_info"]["critic_obs"], infos[2]["final_obs"])
        assert infos[2]["final_info"]["reward_terms"] == infos[2]["reward_terms"]


def test_max_episode_steps_may_exceed_the_tasks_own():
    assert gymnasium.make_vec("abreast/cartpole-v0", 2, max_episode_steps=123_457).task.episode_steps == 123_457
