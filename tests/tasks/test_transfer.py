"""Latency, noise, history and motor curves, against what they are defined to be."""

import dataclasses

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast.tasks import Task, transfer

SLIDER = """<mujoco><option timestep="0.01" gravity="0 0 0"/><worldbody><body><joint name="x" type="slide"/>
<geom size="1" mass="1"/></body></worldbody><actuator><motor joint="x" forcerange="-10 10"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def slider():
    observations = {"time": lambda world: (world.time + 1.0, -world.time), "speed": lambda world: world.qvel}
    model = ab.load(mujoco.MjSpec.from_string(SLIDER))
    return Task(
        name="slider",
        model=model,
        substeps=4,
        action_limit=20.0,
        episode_seconds=0.4,
        observations=observations,
        rewards={},
    )


def observed(env, actions):
    return np.array(
        [np.asarray(env.reset(seed=0)[0]), *(np.asarray(env.step(np.full((env.num_envs, 1), a))[0]) for a in actions)]
    )


@pytest.mark.parametrize("engine", ["abreast", "mujoco"])
def test_actions_arrive_late_by_each_worlds_latency(slider, engine, rng):
    env, actions = ab.make(transfer.with_action_latency(slider, (0.0, 0.09)), 101, engine=engine), rng.normal(size=9)
    speeds, late = observed(env, actions)[1:, :, 2], np.rint(env.memory["action_latency"][:, 0] / 0.01).astype(int)
    assert set(late) == set(range(10))
    for world, steps in enumerate(late):
        forces = np.r_[np.zeros(steps), actions.repeat(4)][:36]
        np.testing.assert_allclose(speeds[:, world], 0.01 * forces.cumsum()[3::4], atol=1e-6)


def test_observations_are_old_by_each_worlds_latency(slider, device):
    env = ab.make(transfer.with_observation_latency(slider, (0.0, 0.1), {"time": 2}), 37, device)
    times = observed(env, np.zeros(9))[:, :, 0]
    latency = np.asarray(env.memory["observation_latency"])[:, 0]
    np.testing.assert_allclose(times, 1.0 + (0.04 * np.arange(10)[:, None] - latency).clip(0), atol=1e-6)
    assert np.ptp(latency) > 0.08


def test_history_is_newest_first_and_starts_afresh(slider):
    env = ab.make(dataclasses.replace(slider, history=3), 3)
    times = observed(env, np.zeros(11))[:, 0, env.observation_layout["time"]]
    steps = (np.arange(12)[:, None] % 10 - [0, 1, 2]).clip(0)
    np.testing.assert_allclose(times, np.stack([1 + 0.04 * steps, -0.04 * steps], -1).reshape(12, 6), atol=1e-6)


def test_noise_has_its_amplitude(slider):
    speeds = observed(ab.make(transfer.with_observation_noise(slider, {"speed": 0.3}), 500), np.zeros(5))[:, :, 2]
    assert 0.29 < abs(speeds).max() <= 0.3 and abs(np.corrcoef(speeds)[np.triu_indices(6, 1)]).max() < 0.2


@pytest.mark.parametrize("engine", ["abreast", "mujoco"])
def test_torque_falls_with_speed(slider, engine):
    task = transfer.with_torque_speed_limits(dataclasses.replace(slider, vary=("actuator_forcerange",)), [1.0], 1.5)
    actions, speed, expected = [20.0] * 6 + [-20.0] * 3, 0.0, []
    for action in np.repeat(actions, 4):
        speed += 0.01 * np.clip(action, max(-10, 15 * (-1 - speed)), min(10, 15 * (1 - speed)))
        expected.append(speed)
    np.testing.assert_allclose(observed(ab.make(task, 3, engine=engine), actions)[1:, 0, 2], expected[3::4], atol=1e-5)
