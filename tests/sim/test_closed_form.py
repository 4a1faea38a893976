"""Closed-form contacts under load: in stacks, in grasps, and against joint limits."""

import itertools
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from rigs import FRICTION, GRAVITY, on_slope, pile, stack

import abreast as ab
from abreast.sim.rigid import model as rigid_model

HAND_EXAMPLE = Path(__file__).parents[2] / "examples/14_mpc_hand.py"
FORMS = pytest.mark.parametrize("looped", [False, True], ids=["unrolled", "looped"])


def choose_form(monkeypatch, looped):
    monkeypatch.setattr(rigid_model, "MAX_UNROLLED_DOFS", 0 if looped else 100)


@pytest.mark.parametrize(
    ("count", "dtype"), [(8, "float32"), (8, "float64"), pytest.param(12, "float32", marks=pytest.mark.thorough)]
)
def test_stacks_stand_for_ten_seconds(count, dtype, rng):
    # Each case has an edge, the greatest ratio of two masses, and the greatest offset as a fraction of the edge.
    cases = [(0.02, 1, 0.05), *itertools.product((0.05, 0.1, 0.3), (1, 4), (0, 0.05))]
    edge, ratio, offset = np.array(cases).T[..., None]
    shape = len(cases), count
    sim = ab.Sim(
        stack(count), len(cases), vary=["geom_size", "body_mass", "body_inertia"], contact="closed_form", dtype=dtype
    )
    masses = 1000 * edge**3 * ratio ** rng.uniform(size=shape)
    sim.params["geom_size"][:, 1:] = edge[..., None] / 2
    sim.params["body_mass"][:, 1:] = masses
    sim.params["body_inertia"][:, 1:] = (masses * edge**2 / 6)[..., None]
    x, y = rng.uniform(-1, 1, (2, *shape)) * offset * edge
    half_yaw = rng.uniform(-4, 4, shape) * offset
    start = np.stack([x, y, (np.arange(count) + 0.5) * edge, np.cos(half_yaw), 0 * x, 0 * x, np.sin(half_yaw)], axis=2)
    sim.qpos = start.reshape(len(cases), -1)
    sim.step(5000)
    moved = abs(sim.qpos.reshape(start.shape) - start)
    assert moved[..., 2].max() < 0.002
    assert (moved[..., :2].max(axis=2) < 0.15 * edge).all()
    np.testing.assert_allclose(sim.contact_force("floor")[:, 2], -GRAVITY * masses.sum(axis=1), rtol=0.02)


def gripper():
    """Two jaws of 20 g, which an equality couples, lift a cube of 100 g. Only one jaw has a motor."""
    jaw = """<body pos="{x} 0 0"><joint name="{name}" type="slide" axis="{axis} 0 0" damping="5"/>
        <geom type="box" size="0.005 0.015 0.015" mass="0.02"/></body>"""
    return ab.load(
        mujoco.MjSpec.from_string(f"""<mujoco><default><geom friction="0.5"/></default><worldbody>
        <geom type="plane" size="0 0 1"/>
        <body pos="0 0 0.025"><joint name="lift" type="slide" axis="0 0 1" damping="100"/>
        <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
        {jaw.format(x=-0.03, name="left", axis=1)}{jaw.format(x=0.03, name="right", axis=-1)}</body>
        <body pos="0 0 0.02"><freejoint/><geom type="box" size="0.02 0.02 0.02" mass="0.1"/></body></worldbody>
        <equality><joint joint1="left" joint2="right"/></equality>
        <actuator><position joint="lift" kp="1000"/><motor joint="left"/></actuator></mujoco>""")
    )


@FORMS
def test_a_grasp_holds_if_friction_can_bear_the_weight(looped, monkeypatch):
    choose_form(monkeypatch, looped)
    sim = ab.Sim(gripper(), 4, contact="closed_form")
    # The two jaws share the motor's force, so friction can bear 0.5 times that force.
    sim.ctrl[:, 1] = np.array([0.8, 1.5, 5, 20]) * 0.1 * GRAVITY / 0.5
    sim.ctrl[:, 0] = 1.04 * GRAVITY / 1000  # This bears the gripper's weight.
    sim.step(250)
    grasped = sim.qpos[:, 5] - sim.qpos[:, 0]
    for height in np.linspace(0.01, 0.2, 50):
        sim.ctrl[:, 0] = height
        sim.step(10)
    sim.step(1000)
    lifted = sim.qpos[:, 5].copy()
    sim.step(1000)
    assert lifted[0] < 0.021
    np.testing.assert_allclose((lifted - sim.qpos[:, 0])[1:], grasped[1:], atol=0.001)
    np.testing.assert_allclose(sim.qpos[1:, 5], lifted[1:], atol=1e-5)
    assert sim.contacts().distance[1:].min() > -0.003


@FORMS
@pytest.mark.thorough
def test_an_ant_that_presses_against_its_limits_does_not_chatter(looped, monkeypatch, rng):
    choose_form(monkeypatch, looped)
    sim = ab.Sim(ab.load("ant"), 11, contact="closed_form")
    sim.ctrl = rng.uniform(-1, 1, sim.ctrl.shape)
    sim.step(1000)
    qvel = sim.rollout(np.repeat(sim.ctrl[:, None], 20, axis=1))[1]
    assert np.median(abs(qvel).max(axis=(1, 2))) < 1e-3
    assert abs(np.diff(qvel, axis=1)).max() < 0.05


@pytest.mark.thorough
def test_looped_and_unrolled_models_get_the_same_forces(monkeypatch, rng):
    model = ab.load("ant").with_object(ab.Sphere(0.2, ab.Pose([0.1, 0, 1.19])), mass=0.3)
    qvel = rng.normal(0, 0.3, (5, model.nv))
    ends = []
    for looped in (False, True):
        choose_form(monkeypatch, looped)
        sim = ab.Sim(model, 5, contact="closed_form", dtype="float64")
        sim.qvel = qvel
        counts = []
        for _ in range(12):
            sim.step(5)
            counts.append(sim.contacts().count.copy())
        assert np.max(counts, axis=0).min() > 1
        ends.append(sim.qpos.copy())
    np.testing.assert_allclose(*ends, atol=1e-6)


@pytest.mark.parametrize("cone", ["pyramidal", pytest.param("elliptic", marks=pytest.mark.thorough)])
def test_a_box_slides_on_the_slopes_where_it_does_in_mujoco(cone):
    mj = on_slope("box", 0).to_mujoco()
    mj.opt.cone = getattr(mujoco.mjtCone, f"mjCONE_{cone.upper()}")
    # Between its axes, a pyramid holds only 1 / √2 of what the cone does.
    slope, heading = np.array(list(itertools.product(FRICTION * np.array([0.5, 0.85, 1.2]), np.radians([0, 45, 90])))).T
    gravities = GRAVITY * np.c_[slope * np.cos(heading), slope * np.sin(heading), -np.ones_like(slope)]
    sim = ab.Sim(ab.load(mj), len(gravities), vary=["gravity"], contact="closed_form")
    sim.params["gravity"] = gravities
    sim.step(500)
    for gravity, qvel in zip(gravities, sim.qvel, strict=True):
        mj.opt.gravity = gravity
        data = mujoco.MjData(mj)
        mujoco.mj_step(mj, data, 500)
        np.testing.assert_allclose(qvel[:2], data.qvel[:2], rtol=0.1, atol=0.03)


def test_dropped_bodies_hardly_bounce():
    heights = np.linspace(0.3, 1, 19)
    sim = ab.Sim(on_slope("box", 0), len(heights), contact="closed_form")
    sim.qpos[:, 2] += heights
    gaps = sim.rollout(np.zeros((1, 400, 0)))[0][..., 2] - 0.1
    has_landed = np.minimum.accumulate(gaps, axis=1) < 0
    assert has_landed[:, -50].all()
    assert (np.where(has_landed, gaps, 0).max(axis=1) < 0.02 * heights).all()


@pytest.mark.parametrize("count", [12, pytest.param(150, marks=pytest.mark.thorough)])
def test_heaps_settle_whatever_their_neighbours_do(count, rng):
    model = pile(count)
    qvel = rng.normal(0, 0.3, (5, model.nv))
    sims = [ab.Sim(model, worlds, contact="closed_form") for worlds in (5, 2)]
    for sim in sims:
        sim.qvel = qvel[-sim.worlds :]
        sim.step(1500)
    np.testing.assert_array_equal(sims[0].qpos[-2:], sims[1].qpos)
    assert sims[0].contacts().distance.min() > -0.001
    assert np.median(abs(sims[0].qvel)) < 0.01


@pytest.mark.thorough
def test_a_hand_turns_its_cube_and_seldom_drops_it():
    turn = runpy.run_path(str(HAND_EXAMPLE))["turn"]
    goals, drops = np.sum([turn(20.0, seed, "closed_form", "closed_form")[3:5] for seed in range(4)], axis=0)
    assert goals >= 10
    assert drops <= goals / 3
