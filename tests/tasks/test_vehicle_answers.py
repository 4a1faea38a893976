"""The vehicle tasks against the formulas of docs/vehicle-tasks.md, and flown by simple controllers."""

import functools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import abreast as ab

WORLDS = 11
UP = np.array([0.0, 0.0, 1.0])
CONFIGS = {
    "drone-hover": {"robot": "omni_octorotor", "control": "attitude", "wind": 1.0},
    "drone-track": None,
    "drone-payload": None,
    "drone-formation": {"agents": 3},
    "spacecraft-pose": {"robot": "planar_spacecraft"},
}
norm = functools.partial(np.linalg.norm, axis=-1)


@functools.cache
def environment(name):
    return ab.make(name, WORLDS, config=CONFIGS[name])


def clip_norm(vectors, most):
    return vectors * np.minimum(1.0, most / norm(vectors))[..., None]


def proximity(error, *scales):
    return np.mean([scale / (scale + error) for scale in scales], axis=0)


def rotation_matrices(wxyz):
    return Rotation.from_quat(np.roll(wxyz, -1, -1).reshape(-1, 4)).as_matrix().reshape(*wxyz.shape[:-1], 3, 3)


class Flight:
    """The drones' true state. A team's arrays have an axis for the agents."""

    def __init__(self, env):
        qpos, qvel = env.qpos.astype(float), env.qvel.astype(float)
        if env.task.agents:
            qpos, qvel = qpos.reshape(WORLDS, -1, 7), qvel.reshape(WORLDS, -1, 6)
        self.position = qpos[..., :3]
        self.rotation = rotation_matrices(qpos[..., 3:7])
        self.velocity = qvel[..., :3]
        self.body_rates = qvel[..., 3:6]
        self.time = env.episode_steps * 0.02

    def local(self, vectors):
        return np.einsum("...ji,...j->...i", self.rotation, vectors)


class Steps:
    """Takes a few random steps from a reset, to reach general states, and checks the last against formulas."""

    def __init__(self, name, rng):
        self.env = env = environment(name)
        env.reset(seed=1)
        self.actions = rng.uniform(-0.7, 0.7, (3, *env.action_space.shape))
        self.seen, self.reward, *_, self.info = [env.step(action) for action in self.actions][-1]
        assert not self.info["_final_obs"].any()

    def check(self, observations, rewards, **other_terms):
        for name, parts in observations.items():
            columns = self.env.observation_layout[name]
            np.testing.assert_allclose(self.seen[..., columns], np.concatenate(parts, -1), atol=1e-4, err_msg=name)
        assert set(rewards) == set(self.env.weights)
        np.testing.assert_allclose(self.reward, sum(rewards.values()), atol=1e-4)
        for section, terms in {"reward_terms": rewards, **other_terms}.items():
            for name, expected in terms.items():
                np.testing.assert_allclose(self.info[section][name], expected, rtol=1e-4, atol=1e-5, err_msg=name)

    def check_drone(self, observations, rewards, **other_terms):
        flight = Flight(self.env)
        shared = {"up": [flight.local(UP)], "velocity": [flight.local(flight.velocity), flight.body_rates]}
        smoothness = -0.02 * np.mean((self.actions[-1] - self.actions[-2]) ** 2, axis=-1)
        self.check(shared | observations, rewards | {"smoothness": smoothness}, **other_terms)


def figure_of_eight(env, time):
    size, period, phase, rise = env.memory["figure"].astype(float).T
    angle = phase + 2 * np.pi * time / period
    return np.c_[size * np.sin(angle), size * np.sin(2 * angle) / 2, 2.5 + rise * np.cos(angle)]


def ring(env, time):
    """Returns the formation's slots and their velocity."""
    angles = 2 * np.pi * np.arange(3) / 3
    drift = np.c_[env.memory["drift"], np.zeros(WORLDS)][:, None].repeat(3, 1)
    return np.c_[0.5 * np.cos(angles), 0.5 * np.sin(angles), [3.0] * 3] + drift * time[:, None, None], drift


def test_the_terms_of_hover(rng):
    steps = Steps("drone-hover", rng)
    flight = Flight(steps.env)
    error = flight.local(2.5 * UP - flight.position)
    steps.check_drone(
        {"target": [clip_norm(error, 1.0), clip_norm(error, 0.2)]},
        {
            "near": proximity(norm(error), 1.0, 0.15),
            "spin": -0.02 * norm(flight.body_rates),
            "tilt": -0.5 * (1 - flight.rotation[:, 2, 2]),
        },
        outcomes={"final_distance": norm(error)},
    )


def test_the_terms_of_track(rng):
    steps = Steps("drone-track", rng)
    flight = Flight(steps.env)
    path = [flight.local(figure_of_eight(steps.env, flight.time + t) - flight.position) for t in (0, 0.2, 0.4, 0.6)]
    steps.check_drone(
        {"path": path},
        {"near": proximity(norm(path[0]), 0.7, 0.15), "spin": -0.01 * norm(flight.body_rates)},
        measures={"distance": norm(path[0])},
    )
    # A Crazyflie's top thrust is 2.25 times its weight, so it hovers at two thirds of its rotors' top speed.
    first, _ = steps.env.reset(seed=0)
    np.testing.assert_allclose(first[:, steps.env.observation_layout["rotor_speeds"]], 2 / 3, rtol=1e-4)


def test_the_terms_of_payload(rng):
    steps = Steps("drone-payload", rng)
    env = steps.env
    flight = Flight(env)
    swing = rotation_matrices(env.qpos[:, 7:].astype(float))
    rod = swing[..., 2]  # This and the next two are in the drone's axes.
    relative_velocity = np.cross(flight.body_rates + np.einsum("wij,wj->wi", swing, env.qvel[:, 6:]), -0.8 * rod)
    error = flight.local(3.0 * UP - flight.position) + 0.8 * rod
    steps.check_drone(
        {"target": [clip_norm(error, 1.0), clip_norm(error, 0.2)], "swing": [rod, relative_velocity]},
        {
            "near": proximity(norm(error), 1.0, 0.2),
            "spin": -0.02 * norm(flight.body_rates),
            "swing": -0.15 * norm(relative_velocity),
        },
        outcomes={
            "final_distance": norm(error),
            "final_speed": norm(flight.local(flight.velocity) + relative_velocity),
        },
    )


def test_the_terms_of_formation(rng):
    steps = Steps("drone-formation", rng)
    env = steps.env
    env.qpos[:, 7:10] = env.qpos[:, :3] + [0.2, 0.1, 0.0]  # Two drones crowd each other.
    steps.actions = np.stack([steps.actions[-1], -steps.actions[-1]])
    steps.seen, steps.reward, *_, steps.info = env.step(steps.actions[-1])
    flight = Flight(env)
    slots, drift = ring(env, flight.time)
    error = flight.local(slots - flight.position)
    others, crowding = [], 0.0
    for shift in (-1, -2):
        offset = np.roll(flight.position, shift, 1) - flight.position
        velocity = np.roll(flight.velocity, shift, 1) - flight.velocity
        others += [flight.local(vector) / (norm(offset) ** 2 + 0.05)[..., None] for vector in (offset, velocity)]
        crowding += np.maximum(0.0, 1 - norm(offset) / 0.375)
    assert (crowding[:, :2] > 0.2).all()
    steps.check_drone(
        {"place": [clip_norm(error, 1.0), flight.local(drift)], "others": others},
        {
            "near": 1.5 * proximity(norm(error), 1.0, 0.2),
            "crowding": -2 * crowding,
            "spin": -0.02 * norm(flight.body_rates),
            "tilt": -(1 - flight.rotation[..., 2, 2]),
            "crash": 0.0,
        },
        outcomes={"final_distance": norm(error)},
    )
    env.qpos[0, 7:10] = env.qpos[0, :3] + [0.02, 0.0, 0.0]
    info = env.step(np.zeros((WORLDS, 3, 4)))[-1]
    assert np.flatnonzero(info["terminations"]["crash"]).tolist() == [0]
    assert info["reward_terms"]["crash"][0].tolist() == [-10.0] * 3


def test_the_terms_of_spacecraft_pose(rng):
    steps = Steps("spacecraft-pose", rng)
    env = steps.env
    x, y, yaw, _ = env.qpos.astype(float).T
    vx, vy, yaw_rate, wheel_speed = env.qvel.astype(float).T
    attitude = Rotation.from_rotvec(yaw[:, None] * UP)
    error = attitude.inv().apply(-np.c_[x, y, 0 * x])
    turn = attitude.as_rotvec()
    steps.check(
        {
            "target": [clip_norm(error, 3.0), clip_norm(error, 0.2), turn, clip_norm(turn, 0.3)],
            "velocity": [attitude.inv().apply(np.c_[vx, vy, 0 * x]), yaw_rate[:, None] * UP],
            "wheels": [wheel_speed[:, None] / 300],
        },
        {
            "near": 0.5 * proximity(norm(error), 1.5, 0.15),
            "aligned": 0.3 * proximity(norm(turn), 1.5, 0.2),
            "fuel": -0.005 * abs(steps.actions[-1][:, :4]).sum(1),
        },
        outcomes={
            "final_distance": norm(error),
            "final_degrees": np.degrees(norm(turn)),
            "final_speed": np.hypot(vx, vy),
        },
    )
    env.qpos, env.qvel = 0.0, 0.0
    env.qpos[:4, 0] = 0.049, 0.051, 0.0, 0.0
    env.qpos[:4, 2] = np.radians([0.0, 0.0, 4.9, 5.1])
    env.qvel[4:6, 2] = 3.9, 4.1
    info = env.step(np.zeros((WORLDS, 5)))[-1]
    assert info["outcomes"]["success"][:4].tolist() == [1, 0, 1, 0]
    assert np.flatnonzero(info["terminations"]["strayed"]).tolist() == [5]


@pytest.mark.parametrize(
    ("name", "limit", "target"),
    [
        ("drone-hover", 2.3, lambda env: 2.5 * UP),
        ("drone-track", 1.5, lambda env: figure_of_eight(env, 0.02)),
        ("drone-payload", 2.8, lambda env: 3.8 * UP),
        ("drone-formation", 1.5 + 2.5 * 0.5, lambda env: ring(env, np.full(WORLDS, 0.02))[0][:, 0]),
        ("spacecraft-pose", 9.0, lambda env: 0 * UP),
    ],
)
def test_an_episode_ends_beyond_its_distance(name, limit, target):
    env = environment(name)
    env.reset(seed=0)
    outside = np.arange(WORLDS) % 2 == 1
    env.qvel = 0.0
    env.qpos[:, :3] = target(env) + np.where(outside, limit + 0.02, limit - 0.02)[:, None] * [0.6, 0.8, 0.0]
    if name == "drone-payload":
        env.qpos[:, 3:] = [1, 0, 0, 0] * 2  # The load hangs straight down.
    _, _, terminated, _, info = env.step(np.zeros(env.action_space.shape))
    assert terminated.tolist() == info["terminations"]["strayed"].tolist() == outside.tolist()


def rates_for(acceleration, up):
    """Returns the `rates` action that turns the thrust toward an acceleration. Both vectors are in the body's axes."""
    thrust = acceleration + 9.81 * up
    roll_rate, pitch_rate = 9.0 * -thrust[..., 1] / norm(thrust), 9.0 * thrust[..., 0] / norm(thrust)
    return np.stack([thrust[..., 2] / 9.81 - 1, roll_rate / 6, pitch_rate / 6, 0 * roll_rate], -1)


def hover(env, seen):
    flight = Flight(env)
    thrust = 6 * (2.5 * UP - flight.position) - 4 * flight.velocity + 9.81 * UP
    yaw = np.arctan2(flight.rotation[:, 1, 0], flight.rotation[:, 0, 0])
    forward, left, up = Rotation.from_rotvec(-yaw[:, None] * UP).apply(thrust).T
    roll, pitch = np.arcsin(-left / norm(thrust)), np.arctan2(forward, up)
    return np.c_[flight.local(thrust)[:, 2] / 9.81 - 1, roll / 0.7, pitch / 0.7, 0 * roll]


def track(env, seen):
    now, soon, later, last = np.split(seen["path"], 4, -1)
    velocity = (4 * soon - 3 * now - later) / 0.4
    acceleration = (now - soon - later + last) / 0.08
    return rates_for(acceleration + 7 * now + 4 * (velocity - seen["velocity"][:, :3]), seen["up"])


def carry(env, seen):
    """Holds the drone above the target, and lets it give way to the load, which damps the swing."""
    load_offset = 0.8 * (seen["up"] - seen["swing"][:, :3])
    error = seen["target"][:, :3] + load_offset
    return rates_for(3 * error - 3 * seen["velocity"][:, :3] + 4 * load_offset, seen["up"])


def form_ring(env, seen):
    """Each drone heads for a point on the ring a little way round toward its slot, so that no paths cross."""
    flight = Flight(env)
    slots, drift = ring(env, flight.time)
    centre = slots.mean(1, keepdims=True)
    place, slot = ((points - centre) @ [1, 1j, 0] for points in (flight.position, slots))
    turn_left = np.angle((slot / place).sum(1, keepdims=True))
    aim = slot * np.exp(-1j * (turn_left - turn_left.clip(-0.9, 0.9)))
    error = centre + np.stack([aim.real, aim.imag, 0 * aim.real], -1) - flight.position
    return rates_for(flight.local(8 * error + 4 * (drift - flight.velocity)), seen["up"])


def manoeuvre(env, seen):
    """A pair of on/off thrusters fires along each axis whose velocity is far from the wanted one. The wheel turns."""
    velocity_error = clip_norm(0.7 * seen["target"][:, :3], 0.4)[:, :2] - seen["velocity"][:, :2]
    thrust = np.sign(velocity_error) * (abs(velocity_error) > 0.04)
    torque = 4 * seen["target"][:, 8].clip(-1.2, 1.2) + 9 * seen["velocity"][:, 5]
    return np.c_[thrust.repeat(2, 1), torque]


def first_episodes(env, controller):
    """Returns whether each world's first episode ran its whole length, and the outcomes and measures at its end."""
    seen, _ = env.reset(seed=2)
    survived = np.ones(WORLDS, bool)
    for _ in range(env.task.episode_steps):
        by_name = {name: seen[..., columns] for name, columns in env.observation_layout.items()}
        seen, _, terminated, _, info = env.step(controller(env, by_name))
        survived &= ~terminated
    return survived, info["outcomes"] | info["measures"]


@pytest.mark.parametrize(
    ("name", "controller", "limits"),
    [
        ("drone-hover", hover, {"final_distance": 0.15}),
        ("drone-track", track, {"distance": 0.25}),
        ("drone-payload", carry, {"final_distance": 0.2, "final_speed": 0.1}),
        ("drone-formation", form_ring, {"final_distance": 0.2}),
        ("spacecraft-pose", manoeuvre, {"final_distance": 0.1, "final_degrees": 5.0}),
    ],
)
def test_a_simple_controller_achieves_the_task_and_doing_nothing_does_not(name, controller, limits):
    env = environment(name)
    survived, results = first_episodes(env, controller)
    assert survived.all()
    for result, limit in limits.items():
        np.testing.assert_array_less(results[result], limit, err_msg=result)
    achieved, results = first_episodes(env, lambda env, seen: np.zeros(env.action_space.shape))
    for result, limit in limits.items():
        achieved &= (results[result].reshape(WORLDS, -1) < limit).all(1)
    assert not achieved.any()


@pytest.mark.parametrize("name", CONFIGS)
def test_random_actions_stay_finite_and_a_saved_state_continues(name, rng):
    env = environment(name)
    env.reset(seed=0)
    saved = env.get_state()
    actions = rng.uniform(-1, 1, (150, *env.action_space.shape))
    steps = [env.step(action) for action in actions]
    assert any(info["_final_obs"].any() for *_, info in steps)
    assert not any(info["failed"].any() for *_, info in steps)
    env.set_state(saved)
    np.testing.assert_array_equal([env.step(action)[0] for action in actions], [seen for seen, *_ in steps])
