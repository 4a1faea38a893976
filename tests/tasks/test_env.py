import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task
from abreast.tasks.terms import with_marker

PUCK = """<mujoco><option timestep="0.01"/><worldbody><body name="puck"><joint type="slide" axis="1 0 0" name="x"/>
<geom size="0.1" mass="2"/></body></worldbody><actuator><motor joint="x"/></actuator></mujoco>"""


def place(world):
    world.qpos = [world.random.uniform(-0.1, 0.1)]
    world.memory["goal"] = [world.random.uniform(-1.0, 1.0)]


def count(world):
    world.memory["count"] = [world.memory["count"][0] + 1]


@pytest.fixture
def task():
    return Task(
        name="puck",
        model=ab.load(mujoco.MjModel.from_xml_string(PUCK)),
        substeps=5,
        episode_seconds=1.0,
        action_limit=2.0,
        memory={"goal": 1, "count": 1},
        resets={"place": place},
        events={"count": count},
        observations={"state": lambda w: (w.qpos, w.qvel), "goal": lambda w: w.memory["goal"]},
        privileged={"count": lambda w: w.memory["count"]},
        rewards={
            "near": Reward(lambda w: abs(w.qpos[0] - w.memory["goal"][0]), -1.0),
            "effort": Reward(lambda w: w.action[0] ** 2, -0.1),
        },
        terminations={"out": lambda w: abs(w.qpos[0]) > 0.3},
    )


def test_a_task_follows_its_closed_form_through_resets(task, rng, device):
    env = ab.make(task, 37, device)
    assert isinstance(env, gymnasium.vector.VectorEnv)
    assert env.metadata["autoreset_mode"] is gymnasium.vector.AutoresetMode.SAME_STEP
    observations, _ = env.reset(seed=1)
    state, actions = np.c_[np.asarray(observations), np.zeros(37)], rng.uniform(-3, 3, (37, 1))
    endings = np.zeros(2)
    for _ in range(45):
        observations, rewards, terminated, truncated, info = env.step(actions)
        x, v, goal, steps = state.T
        force = actions[:, 0].clip(-2, 2)
        x, v, steps = x + 0.05 * v + 15 * 0.01**2 * force / 2, v + 0.05 * force / 2, steps + 1
        np.testing.assert_allclose(info["final_critic_obs"], np.c_[x, v, goal, steps], atol=1e-5)
        np.testing.assert_allclose(info["final_obs"], np.c_[x, v, goal], atol=1e-5)
        np.testing.assert_allclose(rewards, -abs(x - goal) - 0.1 * force**2, atol=1e-5)
        np.testing.assert_array_equal(terminated, abs(x) > 0.3)
        np.testing.assert_array_equal(truncated, (steps == 20) & (abs(x) <= 0.3))
        done, state = np.asarray(info["_final_obs"]), np.array(info["critic_obs"])
        np.testing.assert_array_equal(done, np.asarray(terminated) | np.asarray(truncated))
        np.testing.assert_array_equal(state[~done], np.asarray(info["final_critic_obs"])[~done])
        np.testing.assert_array_equal(observations, state[:, :3])
        assert not state[done][:, [1, 3]].any() and (abs(state[done, 2] - goal[done]) > 0).all()
        endings += np.sum(np.asarray(terminated)), np.sum(np.asarray(truncated))
    assert (endings > 10).all()
    assert np.asarray(observations) in env.observation_space


def test_terms_can_be_added_replaced_and_removed(task):
    changed = task.with_terms(
        rewards={"near": Reward(lambda w: 3.0, 2.0), "effort": None, "time": Reward(lambda w: w.time)},
        resets={"other": lambda w: w.memory.__setitem__("count", [w.random.uniform()])},
        observations={"noise": lambda w: w.random.normal()},
    )
    env, original = ab.make(changed, 5), ab.make(task, 5)
    np.testing.assert_array_equal(env.reset(seed=3)[0][:, :3], original.reset(seed=3)[0])  # the same draws
    assert env.observation_layout == {"state": slice(0, 2), "goal": slice(2, 3), "noise": slice(3, 4)}
    np.testing.assert_allclose(env.step(np.ones((5, 1)))[1], 6.05)
    env.weights["near"] = -1.0
    _, rewards, _, _, info = env.step(np.ones((5, 1)))
    np.testing.assert_allclose([rewards, info["reward_terms"]["near"]], [[-2.9] * 5, [-3] * 5])
    assert list(task.rewards) == ["near", "effort"]


def test_masks_staggering_and_saved_states(task, device):
    env, still = ab.make(task, 70, device), np.zeros((70, 1))
    first = np.asarray(env.reset(seed=0)[0])
    chosen = np.arange(70) < 9
    np.testing.assert_array_equal((np.asarray(env.reset(options={"reset_mask": chosen})[0]) != first).any(1), chosen)
    np.testing.assert_array_equal(env.reset(seed=0, options={"stagger": True})[0], first)
    saved = env.get_state()
    steps = [env.step(still) for _ in range(20)]
    time_outs = np.array([np.asarray(step[3]) for step in steps])
    assert (time_outs.sum(0) == 1).all() and time_outs.sum(1).max() < 15
    env.set_state(saved)
    for step in steps:
        np.testing.assert_array_equal(env.step(still)[0], step[0])


def test_gymnasiums_wrappers_work(task):
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(ab.make(task, 4))
    env.reset(seed=0)
    steps = [env.step(np.zeros((4, 1), np.float32)) for _ in range(40)]
    np.testing.assert_allclose(steps[-1][4]["episode"]["r"], sum(step[1] for step in steps[20:]), rtol=1e-5)


def test_a_non_finite_world_ends_its_episode(task):
    env = ab.make(task.with_terms(rewards={"root": Reward(lambda w: K.sqrt(w.action[0] + 1))}), 4)
    env.reset(seed=0)
    with pytest.warns(ab.AbreastWarning, match=r"2 of 4 worlds are not finite, among them \[1, 3\]"):
        observations, rewards, terminated, _, info = env.step([[0.0], [np.nan], [0.0], [-2.0]])
    assert terminated.tolist() == info["failed"].tolist() == [False, True, False, True]
    assert np.isfinite(np.c_[observations, rewards, info["final_obs"]]).all()
    assert not env.step(np.zeros((4, 1)))[4]["failed"].any()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"reward": {}}, "Did you mean 'rewards'"),
        ({"rewards": {"nera": None}}, "Did you mean 'near'"),
        ({"rewards": {"bare": lambda w: 1.0}}, r"must be Reward\(function, weight\)"),
        ({"rewards": {"many": Reward(lambda w: (w.qpos, w.qvel))}}, r"rewards\['many'\] returns 2 values"),
        ({"rewards": {"branch": Reward(lambda w: 1 if w.qpos[0] > 0 else 0)}}, r"rewards\['branch'\]: .*K.where"),
        ({"observations": {"nothing": lambda w: None}}, r"observations\['nothing'\]: it must return numbers"),
        ({"observations": {"foot": lambda w: w.pose("pcuk").position}}, "Did you mean 'puck'"),
        ({"terminations": {"number": lambda w: w.qpos[0]}}, "must return a bool"),
        ({"resets": {"lost": lambda w: [0.5]}}, "would be lost"),
        ({"observations": {"math": lambda w: math.exp(w.qpos[0])}}, "K.sin"),
        ({"events": {"forgetful": lambda w: w.memory["air"]}}, "Declare it"),
        ({"resets": {"heavy": lambda w: w.set_param("body_mass", 1, 3.0)}}, "add it to vary"),
    ],
)
def test_mistakes_in_terms_are_named(task, terms, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.make(task.with_terms(**terms), 2)


def test_mistakes_in_calls_are_named(task):
    env = ab.make(task, 2)
    with pytest.raises(ab.AbreastError, match=r"env.reset\(\) before"):
        env.step(np.zeros((2, 1)))
    env.reset()
    for mistake, message in [
        (lambda: env.step(np.zeros(2)), r"shape \(2, 1\)"),
        (lambda: env.weights.__setitem__("nea", 1.0), "Did you mean 'near'"),
        (lambda: ab.make("go1-wakl"), "Did you mean 'go1-walk'"),
        (lambda: ab.make("go1-walk", config={"weights": {"gate": 1}}), "Did you mean 'weights.gait'"),
        (lambda: ab.make("go1-walk", config={"kp": "high"}), "kp takes float"),
        (lambda: ab.make("go1-walk", config={"forward": (1, 0)}), "lower end first"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            mistake()


def test_an_observation_that_is_not_finite_at_reset_is_reported(task):
    env = ab.make(task.with_terms(observations={"direction": lambda w: w.qvel[0] / abs(w.qvel[0])}), 3)
    with pytest.warns(ab.AbreastWarning, match="3 of 3 worlds"):
        assert not env.reset(seed=0)[0].any()
    with pytest.warns(ab.AbreastWarning, match="divide by zero"):
        steps = [env.step(np.full((3, 1), 0.01)) for _ in range(20)]
    assert [step[4]["failed"].all() for step in steps] == [False] * 19 + [True]
    assert np.isfinite([step[0] for step in steps]).all()


def test_assignments_reach_the_worlds(task):
    env = ab.make(task, 3)
    env.reset(seed=0)
    env.memory["goal"], env.qpos = [[1], [2], [3]], 0.0
    env.qpos += 0.25
    np.testing.assert_array_equal(env.step(np.zeros((3, 1)))[0], [[0.25, 0, 1], [0.25, 0, 2], [0.25, 0, 3]])


def test_each_world_follows_its_own_seed_in_a_list(task, device):
    noisy = dataclasses.replace(task, sensors={"imu": ab.Imu("puck", gyro_noise=1.0)}, episode_seconds=0.1)
    env = ab.make(noisy.with_terms(observations={"gyro": lambda world: world.read("imu").gyro}), 4, device)

    def run(seed, **options):
        first = np.asarray(env.reset(seed=seed, options=options)[0])
        return np.hstack([first, *(np.asarray(env.step(np.zeros((4, 1)))[0]) for _ in range(3))])

    listed = run([7, 8, 7, 9])
    assert (listed[0] == listed[2]).all() and len(np.unique(listed, axis=0)) == 3
    np.testing.assert_array_equal(run(np.array([9, 7, 8, 7])), listed[[3, 0, 1, 2]])
    assert (run([None, 8, None, None])[[0, 1]] == listed[[3, 1]]).all(1).tolist() == [False, True]
    state, chosen = env.get_state(), np.array([True, False, False, False])
    again = run([8, 8, 8, 8], reset_mask=chosen)
    assert (again == listed[1]).all(1).tolist() == chosen.tolist()
    shared = run(7)
    assert (shared == listed[0]).all(1).tolist() == chosen.tolist()
    env.set_state(state)
    np.testing.assert_array_equal(run([8, 8, 8, 8], reset_mask=chosen), again)
    with pytest.raises(ab.AbreastError, match="each of the 4 worlds"):
        env.reset(seed=[1, 2])


def test_the_state_has_numpys_arithmetic(task):
    def nudge(world):
        world.qvel += 0.5 * world.random.uniforms(1) + 1.0

    terms = {
        "scaled": lambda world: world.qvel * 2,
        "error": lambda world: np.abs(world.qpos - world.memory["goal"]),
        "joined": lambda world: np.concatenate([world.action + 1, world.ctrl]),
        "point": lambda world: world.pose("puck").position[:2] * 2 + world.jacobian("puck")[:2] @ world.qvel,
    }
    env = ab.make(task.with_terms(resets={"nudge": nudge}, observations=terms), 3)
    x, v, goal, *rest = env.reset(seed=0)[0].T
    assert ((v >= 1) & (v <= 1.5)).all()
    np.testing.assert_allclose(rest, [2 * v, abs(x - goal), v * 0 + 1, v * 0, 2 * x + v, v * 0], atol=1e-6)


def test_no_sensor_sees_a_marker(task):
    text = PUCK.replace("<geom", '<site name="eye" zaxis="1 0 0"/><geom').replace(
        "</worldbody>",
        '<geom type="box" size="1 9 9" pos="4 0 0"/></worldbody><sensor><rangefinder name="range" site="eye"/></sensor>',
    )
    model = with_marker(ab.load(mujoco.MjSpec.from_string(text)), "goal", [0.5])
    seeing = dataclasses.replace(
        task,
        model=model,
        sensors={"camera": ab.RayCamera("puck", width=2, height=2, field_of_view=0.2, groups=range(6))},
        resets={"goal": lambda world: world.move("goal", (1.0, 0.0, 0.0))},
        observations={"depth": lambda world: world.read("camera").depth, "range": lambda world: world.sensor("range")},
    )
    for engine in ("abreast", "mujoco"):
        env = ab.make(seeing, 2, engine=engine)
        env.reset(seed=0)
        np.testing.assert_allclose(env.step(np.zeros((2, 1)))[0], 3.0, rtol=1e-5)
    assert model.bodies[model.link_names.index("goal")].visuals


def test_an_assignment_that_would_not_reach_the_worlds_is_refused(task):
    env = ab.make(task, 2)
    for name in ("qpso", "ctrl", "body_mass", "weights", "params", "memory"):
        with pytest.raises(ab.AbreastError, match=name):
            setattr(env, name, 0)
    env.qpos, env.label = 0.5, "a wrapper's own"
    assert env.qpos.tolist() == [[0.5], [0.5]]


def test_a_second_thread_is_refused(task):
    env = ab.make(task, 2)
    env.reset()
    state = env.get_state()
    with env._guard, ThreadPoolExecutor(1) as other:
        for call in (env.reset, env.get_state, lambda: env.set_state(state), lambda: env.step(np.zeros((2, 1)))):
            with pytest.raises(ab.AbreastError, match="Another thread"):
                other.submit(call).result()


def test_a_nominal_parameter_is_a_vector(task):
    observations, _ = ab.make(task.with_terms(observations={"goal": lambda w: w.nominal("body_mass") * 2}), 1).reset()
    assert observations[0, 2:].tolist() == [0.0, 4.0]
