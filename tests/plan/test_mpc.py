import mujoco
import numpy as np
import pytest

import abreast as ab


def balance(world):
    return (world.qpos[0] - world.inputs["place"][0]) ** 2 + 3.0 * world.qpos[1] ** 2 + 0.1 * world.qvel[0] ** 2


def test_a_samples_cost_is_that_of_mujocos_rollout(rng, device):
    def cost(world):
        return world.qvel[0] * world.ahead + world.clearance(world.pose("torso").position, 5.0) + 10.0 * world.last

    model, scene = ab.load("hopper"), ab.Scene([ab.Sphere(0.1, ab.Pose([1, 0, 1]))])
    mpc, mj = ab.MPC(model, cost, 0.2, 3, 13, substeps=5, scene=scene, device=device), model.to_mujoco()
    data, plan, total = mujoco.MjData(mj), rng.uniform(-1, 1, (3, 3)), 0.0
    mpc.plan[:], data.qvel = plan, rng.normal(size=6)
    mpc.act(time=0.0, qpos=data.qpos, qvel=data.qvel)
    for k in range(20):
        data.ctrl = [np.interp(k, [0, 10, 20], own) for own in plan.T]
        mujoco.mj_step(mj, data, 5)
        mujoco.mj_kinematics(mj, data)
        total += data.qvel[0] * 0.01 * (k + 1) + np.linalg.norm(data.body("torso").xpos - [1, 0, 1]) - 0.1
    assert mpc.costs[0] == pytest.approx((total + 10) / 20, abs=1e-3) and len(set(mpc.costs)) == 13


@pytest.mark.parametrize(("method", "contact"), [("mppi", "soft"), ("predictive", "closed_form")])
def test_it_balances_a_pole_where_it_is_told(method, contact):
    sim = ab.Sim(model := ab.load("inverted_pendulum"), worlds=3)
    mpc = ab.MPC(model, balance, 1.0, 6, 300, method=method, noise=0.2, inputs={"place": [0]}, contact=contact)
    sim.qpos[1, 1] = 0.1
    for place in (0.3, -0.3):
        mpc.inputs["place"] = [place]
        for _ in range(250):
            sim.ctrl[1] = mpc.act(sim, world=1)
            sim.step()
        np.testing.assert_allclose(sim.qpos[1], [place, 0], atol=0.06)
    for call, message in (
        (lambda: mpc.act(qpos=[0, 0]), "needs a Sim"),
        (lambda: mpc.act(sim, qvel=[0]), "shape"),
        (lambda: mpc.act(sim, qvel=[0, np.nan]), "not finite"),
        (lambda: mpc.inputs["plaice"], "Did you mean"),
        (lambda: ab.MPC(model, balance), "Declare it"),
        (lambda: ab.MPC(ab.load("panda"), balance), "nothing to control"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            call()
