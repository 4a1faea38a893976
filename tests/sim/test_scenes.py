"""Real robots, stepped from states along MuJoCo's own rollouts."""

import mujoco
import numpy as np
import pytest
from oracle import (
    SCENE_FILES,
    SCENES,
    converged,
    mujoco_steps,
    relative_errors,
    scene,
    sim_at,
    stacked,
    velocity_errors,
    visited_states,
)
from sampling import only

import abreast as ab


@pytest.mark.parametrize("name", only(["go2-mjx", "ant", "half_cheetah"], SCENES))
def test_converged_step_in_float64(name, rng, device):
    model = scene(name)
    # Wide targets and a shake add falls, limits and self-collisions to the gentle states.
    gentle, wild = visited_states(model, rng, 50), visited_states(model, rng, 51, spread=1.5, shake=2.0)
    states = {name: np.r_[gentle[name], wild[name]] for name in gentle}
    expected, sim = (
        mujoco_steps(converged(model), states),
        sim_at(converged(model), states, dtype="float64", device=device),
    )
    sim.step()
    assert sum(data.ncon > 0 for data in expected) > 15
    assert velocity_errors(sim, expected, states).max() < 1e-8
    for part in ("qpos", "time", "sensordata", "actuator_force", "qacc_warmstart"):
        np.testing.assert_allclose(getattr(sim, part), stacked(expected, part), rtol=1e-7, atol=1e-7, err_msg=part)


@pytest.mark.parametrize("name", only(["go1", "hopper"], SCENES))
def test_converged_step_in_float32(name, rng, device):
    model = scene(name)
    states = visited_states(model, rng, 301)
    expected, sim = mujoco_steps(converged(model), states), sim_at(converged(model), states, device=device)
    sim.step()
    errors = velocity_errors(sim, expected, states)
    assert np.median(errors) < 1e-5
    assert np.quantile(errors, 0.99) < 1e-3
    assert np.median(relative_errors(sim.sensordata, stacked(expected, "sensordata"))) < 1e-5


@pytest.mark.parametrize("name", only(["go1-feet"], ["go1-feet", "go2-mjx"]))
def test_one_iteration_follows_mujocos_warm_start_and_line_search(name, rng, device):
    model = scene(name)
    states = visited_states(model, rng, 301)
    expected, sim = mujoco_steps(model, states), sim_at(model, states, device=device)
    sim.step()
    errors = velocity_errors(sim, expected, states)
    assert np.median(errors) < 1e-5
    assert np.quantile(errors, 0.97) < 1e-4
    unconverged = relative_errors(
        stacked(expected, "qvel"), stacked(mujoco_steps(converged(model), states), "qvel"), states["qvel"]
    )
    assert np.median(unconverged) > 1e-2


@pytest.mark.parametrize("name", only(["ant"], ["go2-mjx", "ant"]))
def test_a_world_has_the_same_bits_among_any_neighbours(name, rng, device):
    model = scene(name)
    states = visited_states(model, rng, 203, spread=1.5, shake=2.0)

    def after_steps(worlds, **options):
        sim = sim_at(model, {name: values[worlds] for name, values in states.items()}, device=device, **options)
        for _ in range(4):
            sim.step(15)
        return np.c_[sim.qpos, sim.qvel, sim.sensordata].view(np.uint32)

    together = after_steps(np.arange(203), **({"threads": 3} if device == "cpu" else {}))
    for worlds in (rng.permutation(203)[:37], [150]):
        np.testing.assert_array_equal(
            after_steps(worlds, **({"threads": 1} if device == "cpu" else {})), together[worlds]
        )


RICH = ["go1-elliptic", "leap-cube", "swimmer", "pusher", "g1-feet", "humanoid"]


@pytest.mark.parametrize("name", only(RICH[:4], RICH))
def test_contact_rich_scenes_in_float32(name, rng, device):
    model = converged(scene(name))
    states = visited_states(model, rng)
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    expected, sim = mujoco_steps(model, states), sim_at(model, states, device=device)
    sim.step()
    errors = velocity_errors(sim, expected, states)
    assert np.median(errors) < 1e-4 and np.quantile(errors, 0.9) < 1e-2


def test_the_panda_lifts_and_holds_a_cube(device):
    scene("panda")
    cube = ab.Box((0.04, 0.04, 0.04), ab.Pose([0.5, 0, 0.02]), "cube")
    model = ab.load(SCENE_FILES["panda"]).with_object(cube, mass=0.05)
    sim, solver = ab.Sim(model, 5, device=device, vary=["geom_size"]), ab.IK(model, "hand", model.joint_names[:7])
    halves, sizes = np.linspace(0.015, 0.03, 5), np.array(sim.params["geom_size"])
    sizes[:, sim.geom_names.index("cube"), 0] = halves
    sim.params["geom_size"] = sizes
    sim.reset("home")
    home = np.array(sim.ctrl)[0, :7]
    low = solver.solve(ab.Pose([0.5, 0, 0.125], [0, 1, 1, 0]), near=home).q
    high = solver.solve(ab.Pose([0.5, 0, 0.35], [0, 1, 1, 0]), near=low).q
    for start, end, grip in ((home, high, 255), (high, low, 255), (low, low, 0), (low, high, 0), (high, high, 0)):
        for share in np.sin(np.linspace(0, np.pi / 2, 100)) ** 2:
            sim.ctrl = [*(start + share * (end - start)), grip]
            sim.step(5)
    np.testing.assert_allclose(np.asarray(sim.pose("cube").position)[:, 2], 0.245, atol=0.012)
    np.testing.assert_allclose(np.asarray(sim.qpos)[:, 7], halves, atol=5e-4)
    np.testing.assert_allclose(np.asarray(sim.contact_force("cube"))[:, 2], 0.4905, rtol=0.01)
