import dataclasses

import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import abreast as ab


def test_tumbling_follows_eulers_equations():
    inertia, spins = np.array([1.0, 2.0, 2.7]), np.array([[0.02, 1.0, 0.01], [0.7, -0.3, 0.5], [0, 0.1, 1.5]])
    sim = ab.Sim(ab.load(ab.Spacecraft(5, inertia, (1, 1, 1))), 3, dtype="float64")
    sim.qvel[:, 3:] = spins
    sim.step(1000)
    for own, spin in zip(sim.qvel[:, 3:], spins, strict=True):
        exact = solve_ivp(lambda _, w: -np.cross(w, inertia * w) / inertia, (0, 20), spin, rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(own, exact.y[:, -1], atol=1e-6)


def test_wheels_trade_momentum_with_the_body_up_to_their_top_speed():
    craft, rng = ab.vehicle("spacecraft"), np.random.default_rng(0)
    sim = ab.Sim(ab.load(craft), 5, dtype="float64")
    sim.qvel[:, 3:6], sim.ctrl[:, 12:] = rng.normal(0, 0.2, (5, 3)), rng.uniform(-0.03, 0.03, (5, 3))
    sim.ctrl[0, 12] = 0.03

    def momentum():
        local = (np.array(craft.inertia) + 2 * 5e-4) * sim.qvel[:, 3:6] + 5e-4 * sim.qvel[:, 6:]
        return Rotation.from_quat(sim.qpos[:, 3:7], scalar_first=True).apply(local)

    before = momentum()
    sim.step(1000)
    np.testing.assert_allclose(momentum(), before, atol=2e-6)
    assert 590 < abs(sim.qvel[:, 6:]).max() < 603


def test_drift_is_that_of_clohessy_and_wiltshire():
    n, start = ab.Spacecraft.mean_motion_at(400e3), np.random.default_rng(0).normal(0, [50] * 3 + [0.1] * 3, (3, 6))
    assert abs(2 * np.pi / n - 5553.6) < 1
    sim = ab.Sim(ab.load(ab.Spacecraft(5, (1, 2, 2.5), (1, 1, 1), mean_motion=n), timestep=1.0), 3, dtype="float64")
    sim.qpos[:, :3], sim.qvel[:, :3] = start[:, :3], start[:, 3:]
    sim.step(4000)
    (x, y, z, u, v, w), s, c, t = start.T, np.sin(4000 * n), np.cos(4000 * n), 4000
    exact = [
        (4 - 3 * c) * x + s / n * u + 2 / n * (1 - c) * v,
        6 * (s - n * t) * x + y - 2 / n * (1 - c) * u + (4 * s - 3 * n * t) / n * v,
        c * z + s / n * w,
    ]
    np.testing.assert_allclose(sim.qpos[:, :3].T, exact, atol=1e-6)
    np.testing.assert_allclose(sim.qpos[:, 3:], [[1, 0, 0, 0]] * 3, atol=1e-9)  # Aligned with the orbit, it stays so.


def test_thrusters_are_throttled_or_on_and_off():
    for name, pushes in (("spacecraft", [0.0, 0.3, 0.7, 1.0]), ("planar_spacecraft", [0, 0, 1, 1])):
        craft = dataclasses.replace(ab.vehicle(name), wheels=())
        sim = ab.Sim(ab.load(craft), 4)
        sim.ctrl[:, [0, 2]] = np.c_[[-1, 0.3, 0.7, 5]]
        sim.step(50)
        np.testing.assert_allclose(sim.qvel[:, 0], 2 * np.array(pushes) / craft.mass, atol=1e-6)
        assert abs(sim.qvel[:, 1:]).max() < 1e-6
