"""Each feature, on a small model of our own, against MuJoCo."""

import copy

import mujoco
import numpy as np
import pytest
from arm import ARM, UNSENSED_ARM
from oracle import (
    assert_same_step,
    compiled,
    converged,
    mujoco_steps,
    net_contact_forces,
    random_states,
    sim_at,
    stacked,
    velocity_errors,
    visited_states,
)
from sampling import only

import abreast as ab
from abreast.sim.rigid.physics import MODEL_PARAMETERS


@pytest.mark.parametrize("integrator", only(["EULER", "RK4"], ["EULER", "IMPLICITFAST", "RK4"]))
def test_joints_actuators_sensors_and_contacts(integrator, rng, device):
    model = compiled(ARM, integrator=getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}"))
    sim, expected = assert_same_step(model, random_states(model, rng), device)
    assert {contact.dim for data in expected for contact in data.contact} == {3, 4, 6}
    forces = np.array([net_contact_forces(model, data) for data in expected])
    for name in ("floor", "tip", "top"):
        np.testing.assert_allclose(sim.contact_force(name), forces[:, model.geom(name).id], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        "constraint gravity eulerdamp actuation",
        "frictionloss contact spring clampctrl sensor",
        "limit damper warmstart filterparent refsafe",
    ],
)
def test_flags(flags, rng, device):
    bits = sum(int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")) for flag in flags.split())
    model = compiled(ARM, disableflags=bits, disableactuator=1 << 2, timestep=0.015)
    assert_same_step(model, random_states(model, rng), device)


def test_an_unfinished_solve_matches_too(rng, device):
    # MuJoCo solves separate islands apart, which only shows before convergence.
    model = compiled(UNSENSED_ARM, iterations=2, ls_iterations=8, disableflags=int(mujoco.mjtDisableBit.mjDSBL_ISLAND))
    states = random_states(model, rng)
    expected, sim = mujoco_steps(model, states), sim_at(model, states, dtype="float64", device=device)
    sim.step()
    assert np.quantile(velocity_errors(sim, expected, states), 0.8) < 1e-8


SIZES = {"sphere": "0.1", "capsule": "0.07 0.12", "box": "0.12 0.08 0.05", "cylinder": "0.1 0.07", "plane": "0 0 1"}


def two_shapes(first, second, condim=3, fixed=False, turn="0.3 0.1 0", extra=("", "")):
    joint = "" if fixed or first == "plane" else "<freejoint/>"
    return f"""
    <mujoco><compiler angle="radian"/><default><geom condim="{condim}" friction="0.8 0.05 0.02"/></default><worldbody>
      <body pos="0.02 0 0" euler="{turn}">{joint}<geom type="{first}" size="{SIZES[first]}" {extra[0]}/></body>
      <body pos="0 0 0.04"><freejoint/><geom type="{second}" size="{SIZES[second]}" {extra[1]}/></body>
    </worldbody></mujoco>"""


@pytest.mark.parametrize(
    ("first", "second", "condim", "fixed"),
    [
        ("plane", "sphere", 6, True),
        ("plane", "capsule", 4, True),
        ("plane", "box", 3, True),
        ("plane", "cylinder", 6, True),
        ("sphere", "box", 6, True),
        ("cylinder", "sphere", 4, True),
        ("capsule", "sphere", 3, True),
        ("capsule", "capsule", 3, False),
        ("capsule", "capsule", 1, True),
    ],
)
def test_every_pair_of_shapes(first, second, condim, fixed, rng, device):
    model = compiled(two_shapes(first, second, condim, fixed))
    _, expected = assert_same_step(model, random_states(model, rng, 75), device)
    counts = {data.ncon for data in expected}
    assert 0 in counts and max(counts) == (
        {"capsule": 2, "box": 4, "cylinder": 4}.get(second, 1) if first == "plane" else 1
    )


@pytest.mark.parametrize(
    ("first", "second"), [("plane", "capsule"), ("plane", "box"), ("plane", "cylinder"), ("capsule", "capsule")]
)
def test_shapes_that_are_exactly_aligned(first, second, rng, device):
    model = compiled(two_shapes(first, second, turn="0 0 0"))
    states = random_states(model, rng, spread=0.0)
    states["qpos"][:, -7:-4] += rng.uniform(-0.03, 0.03, (37, 3))
    assert_same_step(model, states, device)


@pytest.mark.parametrize(
    ("extra", "mix"),
    [
        (('priority="1" friction="0.2" solref="0.05 0.7" condim="1"', 'solimp="0.5 0.7 0.1"'), "MAX"),
        (
            ('solref="-2000 -30" friction="0.3" margin="0.02"', 'solimp="0.2 0.8 0.1 0.7 1.5" margin="0.01"'),
            "GEOMETRIC",
        ),
        (('solref="0.001 2" friction="0" solimp="0.8 0.9 0"', 'condim="4" solimp="0.8 1 0"'), "MIN"),
        (('solref="0.05 0.7" solimp="0.3 0.9"', 'solref="0.01 1.5" solimp="0.8 0.99 0.1"'), "MAX series"),
        (('solref="-2000 -30"', ""), "MAX series"),
    ],
)
def test_contact_parameters_mix(extra, mix, rng, device):
    model = compiled(
        two_shapes("plane", "sphere", extra=extra), fricmix=getattr(mujoco.mjtFricMix, f"mjFRICMIX_{mix.split()[0]}")
    )
    model.opt.solmix = mujoco.mjtSolMix.mjSOLMIX_SERIES if "series" in mix else model.opt.solmix
    # With no friction, a pyramid's edges are 1e11 times stiffer than the ball, and rounding leaves five digits.
    assert_same_step(model, random_states(model, rng), device, tolerance=1e-4 if mix == "MIN" else 1e-8)


def test_a_contact_with_no_friction_does_not_spin_a_ball_in_float32(rng):
    model = compiled(two_shapes("plane", "sphere", extra=('friction="0"', 'friction="0"')))
    states = random_states(model, rng)
    sim = sim_at(model, states, dtype="float32")
    sim.step()
    assert velocity_errors(sim, mujoco_steps(model, states), states).max() < 2e-3


def test_every_parameter_can_vary_by_world(rng, device):
    spec = mujoco.MjSpec.from_string(ARM)
    for body in spec.bodies[1:]:
        body.simple = False  # Otherwise MuJoCo assumes that a centred mass stays centred.
    model = converged(spec.compile())
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    model.body_sameframe[:] = model.geom_sameframe[:] = 0
    states = random_states(model, rng)
    sim = sim_at(model, states, dtype="float64", vary=list(ab.RigidPhysics(ab.load(model)).parameters), device=device)
    sim.step()  # so that the parameters change after the kernel has first seen them
    values = {}
    for name in (name for name in (*MODEL_PARAMETERS, "wind") if name != "geom_size"):
        old = np.array(sim.params[name])
        values[name] = old * rng.uniform(0.8, 1.2, old.shape) + name.endswith("applied") * rng.normal(size=old.shape)
    values["body_iquat"] /= np.linalg.norm(values["body_iquat"], axis=-1, keepdims=True)
    for name, new in values.items():
        sim.params[name] = new
    for name, new in states.items():
        setattr(sim, name, new)
    sim.step()

    def prepare(world, own, data):
        for name, new in values.items():
            getattr(
                own.opt if name in ("gravity", "wind") else data if name.endswith(("applied", "active")) else own, name
            )[:] = new[world]
        mujoco.mj_setConst(own, mujoco.MjData(own))

    expected = mujoco_steps(model, states, prepare)
    assert velocity_errors(sim, expected, states).max() < 1e-8
    np.testing.assert_allclose(sim.sensordata, stacked(expected, "sensordata"), rtol=1e-6, atol=1e-6)


def test_a_slider_follows_its_mass_as_in_mujoco(rng, device):
    lift = '<body><joint type="slide" range="-0.1 0.1"/><geom size="0.1"/></body>'
    model = compiled(f'<mujoco><worldbody><geom size="0.1" pos="0.1 0 -0.15"/>{lift}</worldbody></mujoco>')
    assert model.body_simple[1] == 2
    states = random_states(model, rng)
    sim, scale = sim_at(model, states, dtype="float64", vary=["body_mass"], device=device), rng.uniform(0.5, 2, 37)
    sim.params["body_mass"][:] *= scale[:, None]
    sim.step()

    def prepare(world, own, data):
        own.body_mass *= scale[world]
        mujoco.mj_setConst(own, mujoco.MjData(own))

    assert velocity_errors(sim, mujoco_steps(model, states, prepare), states).max() < 1e-8


def test_poses_and_velocities_are_of_the_present_state(rng, device):
    model = compiled(ARM)
    sim = sim_at(model, random_states(model, rng), dtype="float64", device=device)
    data, velocity = mujoco.MjData(model), np.zeros(6)
    for name, kind in [("tip", "xbody"), ("tool", "site"), ("floor", "geom")]:
        pose, velocities = sim.pose(name), [sim.velocity(name, frame) for frame in ("world", "local")]
        for world in (0, 36):
            data.qpos, data.qvel = np.asarray(sim.qpos[world]), np.asarray(sim.qvel[world])
            mujoco.mj_forward(model, data)
            element = getattr(data, kind.lstrip("x"))(name)
            np.testing.assert_allclose(
                pose[world].matrix()[:3], np.c_[element.xmat.reshape(3, 3), element.xpos], atol=1e-12
            )
            for local, (linear, angular) in enumerate(velocities):
                mujoco.mj_objectVelocity(model, data, mujoco.mju_str2Type(kind), element.id, velocity, local)
                np.testing.assert_allclose(np.r_[angular[world], linear[world]], velocity, atol=1e-12)


def test_precision_does_not_fall_far_from_the_origin(rng, device):
    model = ab.load("ant").to_mujoco()
    states = {name: values.astype(np.float32).astype(float) for name, values in random_states(model, rng).items()}
    states["qpos"][:, :3] = np.round(states["qpos"][:, :3] + [5000, -3000, -0.5], 3).astype(np.float32)
    sim = sim_at(model, states, device=device)
    sim.step()
    assert np.median(velocity_errors(sim, mujoco_steps(model, states), states)) < 1e-5


def test_a_trajectory_stays_with_mujocos(rng, device):
    model = compiled(ARM)
    ctrl = rng.uniform(-1, 1, (5, 60, model.nu))
    sim = ab.Sim(ab.load(model), 5, dtype="float64", device=device)
    sim.reset("bent")
    states = sim.rollout(ctrl)
    for world, controls in enumerate(ctrl):
        data = mujoco.MjData(copy.copy(model))
        mujoco.mj_resetDataKeyframe(model, data, 0)
        for step, control in enumerate(controls):
            data.ctrl = control
            mujoco.mj_step(model, data)
            for name, record in states._asdict().items():
                np.testing.assert_allclose(record[world, step], getattr(data, name), rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(sim.qpos, states.qpos[:, -1])


@pytest.mark.parametrize("friction", only([0.0], [0.0, 0.03]))
def test_very_low_friction_in_float32(friction, rng, device):
    model = ab.load("go1", self_collision=False).to_mujoco()
    model.geom_friction[:, 0] = friction
    states = visited_states(model, rng)
    sim = sim_at(model, states, device=device)
    sim.step()
    assert np.median(velocity_errors(sim, mujoco_steps(model, states), states)) < 2e-2
    sim.reset(0)
    sim.ctrl += 0.1 * rng.normal(size=(101, 12))
    sim.step(500)
    heights = np.asarray(sim.qpos)[:, 2]
    assert heights.min() > 0.04 and heights.max() < 0.35


def test_repeated_pairs_capsules_end_to_end_and_ranges_without_zero(rng, device):
    xml = """<mujoco><option actuatorgroupdisable="1"/><worldbody><geom name="post" type="capsule" size="0.1 0.2"/>
    <body pos="0 0 0.59"><joint name="j" type="slide" actuatorfrcrange="1.5 3"/><geom name="rod" type="capsule" size="0.1 0.2"/></body></worldbody>
    <contact><pair geom1="post" geom2="rod"/><pair name="again" geom1="rod" geom2="post" solref="0.05 1"/></contact>
    <actuator><motor joint="j" group="1" forcerange="1 2"/></actuator></mujoco>"""
    for flags in (0, int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)):
        model = compiled(xml, disableflags=flags)
        assert_same_step(model, random_states(model, rng, spread=0.02), device)
