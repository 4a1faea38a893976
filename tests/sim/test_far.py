"""Slow change far from zero, in float32, against closed forms."""

import mujoco
import numpy as np
import pytest

import abreast as ab

# A slide, a wheel and a free body that nothing disturbs, and an integrator with a range.
DRIFTERS = """<mujoco><option gravity="0 0 0" integrator="{}"><flag contact="disable"/></option><worldbody>
<body><joint name="slide" type="slide" axis="1 0 0" range="-2000 2000"/><geom size=".1" mass="1"/></body>
<body><joint name="wheel"/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body>
<body><freejoint/><geom size=".1"/></body></worldbody>
<actuator><motor joint="wheel"/><general joint="slide" dyntype="integrator" gainprm="0" actrange="-500 500"/></actuator></mujoco>"""


def drifters(device="cpu", integrator="Euler"):
    sim = ab.Sim(ab.load(mujoco.MjModel.from_xml_string(DRIFTERS.format(integrator))), 5, device)
    sim.qpos[:, :5], sim.act = np.outer([0, 3, -100, 1000, 1000], np.ones(5)), [[0], [3], [-100], [400], [500]]
    sim.qvel[:, :5], sim.ctrl = 1e-3, [0, 1e-3]
    return sim


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
def test_slow_motion_adds_up_at_any_distance(integrator, device):
    sim = drifters(device, integrator)
    before = sim.snapshot().arrays
    sim.step(5000)
    after = sim.snapshot().arrays
    np.testing.assert_allclose((after["qpos"] - before["qpos"])[:, :5], 0.01, atol=4e-5)
    np.testing.assert_allclose((after["act"] - before["act"])[:, 0], [0.01] * 4 + [0], atol=4e-5)

    sim.reset()
    sim.qvel[:, 1], sim.ctrl = 1000, [1e-3, 0]
    sim.step(5000)
    after = sim.snapshot().arrays
    np.testing.assert_allclose(after["qvel"][:, 1] - 1000, 0.01, atol=4e-5)
    np.testing.assert_allclose(after["qpos"][:, 1], 10_000.05, atol=2e-3)


def test_what_rounding_took_stays_with_its_world_and_its_state():
    sim, fresh = drifters(), drifters()
    sim.step(7)
    saved = sim.snapshot()
    sim.step(100)
    fresh.restore(saved[::-1])
    for _ in range(100):
        fresh.step()
    np.testing.assert_array_equal(fresh.qpos, sim.qpos[::-1])

    fresh.reset()
    for own in (sim, fresh):
        own.qpos, own.qvel = [2.5] * 5 + [1, 0, 0, 0], 1e-3
        own.step(20)
    np.testing.assert_array_equal(sim.qpos, fresh.qpos)


def test_a_short_time_step_does_not_stall_a_short_slide():
    xml = """<mujoco><option gravity="0 0 0" timestep="2e-5"/><worldbody><body>
    <joint type="slide" range="0 3.9"/><geom size=".1"/></body></worldbody></mujoco>"""
    sim = ab.Sim(ab.load(mujoco.MjModel.from_xml_string(xml)), 2)
    sim.qpos, sim.qvel = [[1.5], [3.5]], 1e-3
    sim.step(50_000)
    np.testing.assert_allclose(sim.qpos[:, 0], [1.501, 3.501], atol=1e-6)
