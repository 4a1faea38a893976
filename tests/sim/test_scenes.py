"""Real robots, stepped from states along MuJoCo's own rollouts."""

import numpy as np
import pytest
from oracle import (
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


@pytest.fixture(params=SCENES)
def model(request):
    return scene(request.param)


def test_converged_step_in_float64(model, rng, device):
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
    for name in ("qpos", "time", "sensordata", "actuator_force", "qacc_warmstart"):
        np.testing.assert_allclose(getattr(sim, name), stacked(expected, name), rtol=1e-7, atol=1e-7, err_msg=name)


def test_converged_step_in_float32(model, rng, device):
    states = visited_states(model, rng, 301)
    expected, sim = mujoco_steps(converged(model), states), sim_at(converged(model), states, device=device)
    sim.step()
    errors = velocity_errors(sim, expected, states)
    assert np.median(errors) < 1e-5
    assert np.quantile(errors, 0.99) < 1e-3
    assert np.median(relative_errors(sim.sensordata, stacked(expected, "sensordata"))) < 1e-5


@pytest.mark.parametrize("name", ["go1-feet", "go2-mjx"])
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


@pytest.mark.parametrize("name", ["go2-mjx", "ant"])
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
