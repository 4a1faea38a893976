"""Scenes, and MuJoCo as the oracle for them."""

import copy
import os
from pathlib import Path

import mujoco
import numpy as np
import pytest

import abreast as ab

SHARED_MODELS = Path(os.environ.get("ABREAST_MODELS", Path(__file__).parents[2] / "shared" / "data" / "models"))
SCENE_FILES = {
    "go1-feet": SHARED_MODELS / "unitree_go1/playground/scene_mjx_feetonly_flat_terrain.xml",
    "go2-mjx": SHARED_MODELS / "unitree_go2/scene_mjx.xml",
    "go1-elliptic": SHARED_MODELS / "unitree_go1/scene.xml",
    "leap-cube": SHARED_MODELS / "leap_hand/playground/scene_mjx_cube.xml",
    "g1-feet": SHARED_MODELS / "unitree_g1/playground/scene_mjx_feetonly_flat_terrain.xml",
    "panda": SHARED_MODELS / "franka_emika_panda/scene.xml",
}
SCENES = ["go1-feet", "go2-mjx", "ant", "half_cheetah", "hopper", "walker2d", "go1"]


def scene(name):
    """An MjModel that the test may change. Files are read by MuJoCo alone."""
    if name not in SCENE_FILES:
        return ab.load(name, self_collision=False if name == "go1" else None).to_mujoco()
    if not SCENE_FILES[name].exists():
        pytest.skip(f"needs the robot models in {SHARED_MODELS}")
    return mujoco.MjModel.from_xml_path(str(SCENE_FILES[name]))


def converged(model):
    model = copy.copy(model)
    model.opt.iterations, model.opt.ls_iterations, model.opt.tolerance = 100, 50, 1e-14
    return model


def random_controls(model, rng, spread=0.3):
    """Position targets near the first keyframe's, or else anywhere in range."""
    if model.nkey:
        return model.key_ctrl[0] + rng.uniform(-spread, spread, model.nu)
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    return rng.uniform(low, high)


def visited_states(model, rng, count=101, steps=300, spread=0.3, shake=0.0):
    """States along MuJoCo's own rollouts, rounded so that float32 holds them exactly."""
    data, states = mujoco.MjData(model), []
    while len(states) < count:
        mujoco.mj_resetDataKeyframe(model, data, 0 if model.nkey else -1)
        data.qvel += shake * rng.normal(size=model.nv)
        for number in range(steps):
            if number % max(1, round(0.02 / model.opt.timestep)) == 0:
                data.ctrl = random_controls(model, rng, spread)
            mujoco.mj_step(model, data)
            if rng.random() < 12 / steps:
                states.append(
                    {
                        name: getattr(data, name).astype(np.float32)
                        for name in ("qpos", "qvel", "ctrl", "qacc_warmstart")
                    }
                )
    return {name: np.array([state[name] for state in states[:count]], float) for name in states[0]}


def mujoco_steps(model, states, prepare=None):
    """MuJoCo's data after one step from each state. `prepare(world, model, data)` may change both first."""
    results = []
    for world in range(len(states["qpos"])):
        own, data = copy.copy(model) if prepare else model, mujoco.MjData(model)
        if prepare:
            prepare(world, own, data)
        for name, values in states.items():
            setattr(data, name, values[world])
        mujoco.mj_step(own, data)
        results.append(data)
    return results


def sim_at(model, states, **options):
    sim = ab.Sim(ab.load(model), len(states["qpos"]), **options)
    for name, values in states.items():
        setattr(sim, name, values)
    return sim


def stacked(results, name):
    return np.array([getattr(data, name) for data in results])


def relative_errors(got, expected, start=0.0):
    """For each world, the error in the change from `start`, relative to that change."""
    return np.linalg.norm(np.asarray(got) - expected, axis=1) / np.linalg.norm(expected - start, axis=1).clip(1e-12)


def velocity_errors(sim, results, states):
    return relative_errors(sim.qvel, stacked(results, "qvel"), states["qvel"])


def compiled(xml, **options):
    model = converged(mujoco.MjModel.from_xml_string(xml))
    for name, value in options.items():
        setattr(model.opt, name, value)
    return model


def random_states(model, rng, count=37, spread=0.15):
    """Anywhere near the zero pose, with quaternions that are not of unit length."""
    scales = np.concatenate([{0: [1] * 3 + [5] * 4, 1: [3] * 4, 2: [1], 3: [4]}[int(kind)] for kind in model.jnt_type])
    return {
        "qpos": model.qpos0 + spread * scales * rng.uniform(-1, 1, (count, model.nq)),
        "qvel": rng.normal(size=(count, model.nv)),
        "ctrl": rng.uniform(-1, 1, (count, model.nu)),
        "qacc_warmstart": 10 * rng.normal(size=(count, model.nv)),
        "act": rng.uniform(0, 1, (count, model.na)),
        "mocap_pos": model.body_pos[model.body_mocapid >= 0] + spread * rng.uniform(-1, 1, (count, model.nmocap, 3)),
        "mocap_quat": rng.normal(size=(count, model.nmocap, 4)),
        "time": rng.uniform(0, 5, count),
    }


def net_contact_forces(model, data):
    forces, wrench = np.zeros((model.ngeom, 3)), np.zeros(6)
    for k, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, k, wrench)
        forces[contact.geom] += np.outer([-1, 1], wrench[:3] @ contact.frame.reshape(3, 3))
    return forces


def assert_same_step(model, states, device, tolerance=1e-8):
    expected, sim = mujoco_steps(model, states), sim_at(model, states, dtype="float64", device=device)
    sim.step()
    assert velocity_errors(sim, expected, states).max() < tolerance
    for name in ("qpos", "act", "sensordata", "actuator_force"):
        np.testing.assert_allclose(
            getattr(sim, name), stacked(expected, name), rtol=100 * tolerance, atol=10 * tolerance, err_msg=name
        )
    return sim, expected
