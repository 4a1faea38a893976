"""Equalities, tendons, actuators, fluids and the sensors of forces, on small models of our own, against MuJoCo."""

import mujoco
import numpy as np
import pytest
from oracle import assert_same_step, compiled, mujoco_steps, random_states, sim_at, velocity_errors

import abreast as ab
from abreast import kernel as K

BODIES = """<compiler angle="radian"/><option timestep="0.003"/>
<default><joint damping="0.1" armature="0.01"/><geom size="0.05" contype="0" conaffinity="0"/></default>
<worldbody>
  <site name="ground" pos="0.1 0.2 0.5" euler="0.1 0.2 0"/>
  <body name="hand" mocap="true" pos="0.3 0.3 0.3"><site name="grip" pos="0.02 0 0.01" euler="0.3 0 0"/></body>
  <body name="upper" pos="0 0 0.3" gravcomp="0.7">
    <joint name="a" axis="0 1 0" range="-0.3 0.3" actuatorgravcomp="true" actuatorfrcrange="-3 3"/>
    <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.03"/><site name="s0" pos="0.02 0.01 0.05"/>
    <geom name="drum" type="cylinder" pos="0.2 0 0" euler="1.5 0 0.1" size="0.05 0.1"/><site name="over" pos="0.2 0 0.1"/>
    <site name="within" pos="0.2 0 0.01"/>
    <body name="fore" pos="0.2 0 0" gravcomp="1">
      <joint name="b" axis="0 1 0.2" ref="0.1"/><geom type="box" pos="0.1 0 0" size="0.1 0.02 0.03" {fluid}/>
      <site name="s1" pos="0.15 0.02 0.04" euler="0.2 0.4 0"/><geom name="knob" pos="0.22 0 0.02"/><site name="under" pos="0.22 0 -0.1"/>
      <body name="wrist" pos="0.3 0 0"><joint name="ball" type="ball" range="0 0.5"/><geom pos="0.03 0 0.01"/><site name="s2" pos="0.05 0.01 0.03"/></body>
    </body>
    <body name="finger" pos="0.1 0.1 0"><joint name="c" type="slide" axis="0 1 0"/><geom/><site name="s3"/></body>
  </body>
  <body name="loose" pos="0.5 0.1 0.3" euler="0.2 0 0.4"><freejoint name="free"/>
    <geom type="ellipsoid" size="0.05 0.08 0.03" pos="0.01 0 0" {fluid}/><site name="s4" pos="0 0.05 0" euler="0 0.5 0"/></body>
</worldbody>
<tendon>
  <fixed name="chain" range="-0.2 0.3" margin="0.02" stiffness="3" springlength="-0.1 0.1" damping="0.4" frictionloss="0.1"><joint joint="a" coef="0.5"/><joint joint="b" coef="-0.7"/></fixed>
  <fixed name="across" damping="0.3" actuatorfrcrange="-0.5 0.4" actuatorfrclimited="true"><joint joint="b" coef="1"/><joint joint="c" coef="2"/></fixed>
  <spatial name="cable" stiffness="20" damping="1" range="0 0.53"><site site="s0"/><geom geom="drum" sidesite="over"/><site site="s1"/><geom geom="knob"/><site site="s2"/></spatial>
  <spatial name="forked" stiffness="5"><site site="ground"/><site site="s3"/><pulley divisor="2"/><site site="s3"/><site site="s4"/><pulley divisor="2"/><site site="s1"/><geom geom="knob" sidesite="under"/><site site="s4"/></spatial>
  <spatial name="ring" stiffness="5"><site site="ground"/><geom geom="drum" sidesite="within"/><site site="s2"/></spatial>
</tendon>
<sensor>
  <tendonpos tendon="cable"/><tendonpos tendon="forked"/><tendonvel tendon="cable"/><tendonactuatorfrc tendon="across"/>
  <tendonlimitpos tendon="chain"/><tendonlimitvel tendon="chain"/><tendonlimitfrc tendon="cable"/>
  <jointlimitpos joint="a"/><jointlimitvel joint="ball"/><jointlimitfrc joint="a"/><subtreeangmom body="fore"/>
  <framepos objtype="site" objname="grip"/><framequat objtype="site" objname="grip"/>
  <force site="s1"/><torque site="s1"/>
</sensor>"""

ACTUATORS = """<actuator>
  <position tendon="chain" kp="5" kv="0.3" gear="2"/><motor tendon="across"/><position tendon="across" kp="1" kv="0.1" forcerange="-0.3 0.3"/>
  <muscle tendon="cable" lengthrange="0.45 0.6" scale="20"/><muscle joint="b" lengthrange="-0.2 0.3" force="2" tausmooth="0.5"/>
  <general joint="a" dyntype="filter" dynprm="0.05" gainprm="2"/><general joint="c" dyntype="filterexact" dynprm="0.002" actearly="true" gaintype="affine" gainprm="1 0 -0.3"/>
  <intvelocity joint="b" kp="3" actrange="0.2 0.8"/><position joint="ball" gear="0.1 0 0.1" kp="2"/><intvelocity joint="ball" gear="0 0.1 0" kp="2"/>
  <motor site="s4" gear="0.1 0.5 1 0 0.02 0.01"/><position site="s2" refsite="s3" gear="1 0.5 0 0 0 0" kp="3" kv="0.2"/>
  <position site="s1" refsite="s0" gear="0 0 0 0 0.1 0.02" kp="3" kv="0.1"/><motor jointinparent="ball" gear="0.1 0.2 0"/><motor jointinparent="free" gear="1 0 0 0.1 0.05 0"/>
</actuator>"""

EQUALITIES = """<equality>
  <joint joint1="c" joint2="b" polycoef="0.01 0.1 0.05 0.02 -0.01"/><joint joint1="a" polycoef="0.1 0 0 0 0" active="false"/>
  <tendon tendon1="across" tendon2="cable" polycoef="0 0.5 0.1 0 0" solimp="0.3 0.8 0.5"/>
  <connect body1="wrist" body2="finger" anchor="0.02 0.03 0" solimp="0.5 0.9 0.3"/><connect site1="s3" site2="ground" solref="0.1 1"/>
  <weld body1="loose" body2="fore" anchor="0.1 0 0.02" torquescale="0.4" solimp="0.5 0.9 2"/><weld site1="s2" site2="grip" solref="0.2 1"/>
</equality>"""


def model_with(extra="", fluid="", **options):
    if "integrator" in options:
        options["integrator"] = getattr(mujoco.mjtIntegrator, f"mjINT_{options['integrator'].upper()}")
    return compiled(f"<mujoco>{BODIES.format(fluid=fluid)}{extra}</mujoco>", **options)


@pytest.mark.parametrize("integrator", ["euler", "implicitfast", "rk4"])
def test_tendons_transmissions_and_activations(integrator, rng, device):
    model = model_with(ACTUATORS, integrator=integrator)
    assert_same_step(model, random_states(model, rng), device, 1e-7)


def test_equalities(rng, device):
    model = model_with(EQUALITIES)
    assert_same_step(model, random_states(model, rng), device, 1e-7)


def test_dynamics_hold_every_kind_of_equality(rng):
    model = model_with(EQUALITIES)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_LIMIT) | int(mujoco.mjtDisableBit.mjDSBL_FRICTIONLOSS)
    states, data = random_states(model, rng, 5), mujoco.MjData(model)
    dynamics, force = ab.Dynamics(ab.load(model), dtype="float64"), rng.normal(size=(5, model.nv))
    qacc = dynamics.forward(states["qpos"], states["qvel"], force=force)
    for k in range(5):
        data.qpos, data.qvel, data.qfrc_applied = states["qpos"][k], states["qvel"][k], force[k]
        mujoco.mj_forward(model, data)
        assert abs(data.qacc - data.qacc_smooth).max() > 1
        np.testing.assert_allclose(qacc[k], data.qacc, rtol=1e-6, atol=1e-6)
        needed = dynamics.inverse(data.qpos, data.qvel, data.qacc)
        np.testing.assert_allclose(needed, force[k] + data.qfrc_actuator, atol=1e-6)


def test_a_closed_loop_has_derivatives_where_it_holds_exactly(device):
    link = '<joint axis="0 1 0"/><geom type="capsule" size=".02" fromto="0 0 0 .3 0 .1"/>'
    model = compiled(
        f'<mujoco><worldbody><body>{link}<body pos=".3 0 .1" euler="0 70 0">{link}<body name="c" pos=".3 0 .1" euler="0 70 0">{link}</body></body></body>'
        '</worldbody><equality><connect body1="c" anchor=".3 0 .1"/></equality><option><flag contact="disable"/></option></mujoco>'
    )
    dynamics, data = ab.Dynamics(ab.load(model), dtype="float64"), mujoco.MjData(model)

    def mujoco_qacc(qpos):
        data.qpos, data.qvel = qpos, [1.0, 0.5, -1.0]
        mujoco.mj_forward(model, data)
        return data.qacc.copy()

    def jacobian(qpos):
        return K.jacobian(lambda own: dynamics.forward(own, [1.0, 0.5, -1.0]), qpos)[1]

    found = K.Rowwise(jacobian, {"qpos": 3}, device, "float64")([0.0] * 3)
    expected = np.transpose([(mujoco_qacc(step) - mujoco_qacc(-step)) / 2e-8 for step in 1e-8 * np.eye(3)])
    np.testing.assert_allclose(np.reshape(K.get_device(device).to_numpy(found), (3, 3)), expected, rtol=1e-3, atol=0.1)


@pytest.mark.parametrize("integrator", ["euler", "implicitfast"])
@pytest.mark.parametrize("fluid", ["", 'fluidshape="ellipsoid"'])
def test_fluids(either_form, fluid, integrator, rng, device):
    model = model_with(fluid=fluid, integrator=integrator, density=800, viscosity=0.5, wind=[0.3, -0.2, 0.1])
    assert_same_step(model, random_states(model, rng), device, 1e-7)


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
def test_delayed_controls(integrator, rng, device):
    delays = [
        (0.006, 2, "zoh"),
        (0.0071, 4, "zoh"),
        (0.0052, 3, "linear"),
        (0.0083, 5, "cubic"),
        (0.004, 2, "cubic"),
        (0.02, 3, "linear"),
    ]
    motors = "".join(
        f'<motor joint="j" delay="{delay}" nsample="{n}" interp="{how}" ctrlrange="-0.8 0.8"/>'
        for delay, n, how in delays
    )
    model = compiled(f"""<mujoco><option timestep="0.003" integrator="{integrator}"/>
    <worldbody><body><joint name="j"/><geom size="0.1"/></body></worldbody><actuator>{motors}</actuator></mujoco>""")
    sim, data = ab.Sim(ab.load(model), 3, dtype="float64", device=device), mujoco.MjData(model)
    for control in rng.uniform(-1, 1, (30, model.nu)):
        sim.ctrl = data.ctrl = control
        sim.step()
        mujoco.mj_step(model, data)
        np.testing.assert_allclose(np.asarray(sim.actuator_force)[2], data.actuator_force, atol=1e-9)
    np.testing.assert_allclose(np.asarray(sim.qvel)[2], data.qvel, atol=1e-9)


FEELING = """<mujoco><compiler angle="radian"/><option impratio="4"/>
<default><geom friction="0.6 0.02 0.01"/></default>
<worldbody><geom name="floor" type="plane" size="0 0 1" euler="0.1 0 0"/><site name="zone" type="box" pos="0.1 0 0" size="0.1 0.2 0.2"/>
  <body name="hand" mocap="true" pos="0.1 0.1 0.1"><geom name="hand" type="box" size="0.03 0.04 0.05" contype="2" conaffinity="0"/></body>
  <body name="foot" pos="0 0 0.06"><freejoint/><geom name="sole" type="capsule" size="0.06 0.08" euler="0 1.5 0" condim="4"/>
    <site name="heel" type="ellipsoid" pos="-0.08 0 0" size="0.06 0.08 0.1"/><site name="toe" type="capsule" pos="0.08 0 0" size="0.05 0.03" euler="1 0 0"/>
    <body name="ankle" pos="0.05 0 0.1"><joint name="j" axis="0 1 0" frictionloss="0.3"/><geom size="0.02" contype="0" conaffinity="0"/><site name="cell" euler="0.2 0.3 0"/>
      <body name="pad" pos="0.05 0 0"><geom name="pad" size="0.06" condim="1"/><site name="skin" type="cylinder" size="0.05 0.03" pos="0.03 0 0"/><site name="rim" pos="0.01 0 0"/></body></body></body>
  <body name="ball" pos="0.17 0.03 0.08"><freejoint/><geom name="ball" size="0.08" condim="6" conaffinity="3" margin="0.004" gap="0.01"/><site name="all" size="0.1"/></body>
</worldbody>
<contact><pair geom1="pad" geom2="floor" margin="0.1" condim="3" friction="0.3 0.7" solreffriction="0.05 1"/></contact>
<sensor>{}</sensor></mujoco>"""
FIELDS = 'data="found force torque dist pos normal tangent linvel angvel"'
FEELERS = f"""<touch site="heel"/><touch site="toe"/><touch site="skin"/><touch site="all" cutoff="200"/>
<force site="cell"/><torque site="cell"/><force site="rim"/><torque site="all"/>
<contact body1="ball" {FIELDS} reduce="mindist" num="3"/><contact subtree2="foot" {FIELDS} reduce="mindist" num="2"/>
<contact geom1="ball" geom2="floor" {FIELDS}/><contact data="force dist" reduce="maxforce"/><contact site="zone" num="2"/>
<contact subtree1="foot" data="found force torque dist pos normal tangent" reduce="netforce"/><contact body1="ball" reduce="netforce"/>"""


@pytest.mark.parametrize("cone", [0, 1], ids=["pyramidal", "elliptic"])
def test_cones_mocap_and_the_sensors_of_contacts(cone, rng, device):
    model = compiled(FEELING.format(FEELERS), cone=cone)
    _, expected = assert_same_step(model, random_states(model, rng, 75, spread=0.04), device, 1e-7)
    assert {contact.dim for data in expected for contact in data.contact} == {3, 4, 6}


@pytest.mark.parametrize("cone", [0, 1], ids=["pyramidal", "elliptic"])
def test_noslip(cone, rng, device):
    model = compiled(FEELING.format(""), cone=cone, noslip_iterations=3000, noslip_tolerance=1e-20)
    states = random_states(model, rng, spread=0.04)
    states["qvel"] *= 0.1
    model.dof_frictionloss[6] = 30.0
    sim = sim_at(model, states, dtype="float64", device=device)
    sim.step()
    errors = velocity_errors(sim, expected := mujoco_steps(model, states), states)
    assert np.quantile(errors, 0.9) < 1e-6
    np.testing.assert_allclose(sim.qacc_warmstart, [data.qacc_warmstart for data in expected], rtol=1e-2, atol=1e-2)
    model.opt.noslip_iterations = 0
    assert np.quantile(velocity_errors(sim, mujoco_steps(model, states), states), 0.6) > 1e-3


@pytest.mark.parametrize("solver", ["PGS", "CG"])
def test_other_solvers_get_the_optimum(solver, rng):
    model = compiled(FEELING.format(""))
    states = random_states(model, rng, spread=0.04)
    expected = mujoco_steps(model, states)
    model.opt.solver, model.opt.iterations = getattr(mujoco.mjtSolver, f"mjSOL_{solver}"), 1
    sim = sim_at(model, states, dtype="float64")
    sim.step()
    assert velocity_errors(sim, expected, states).max() < 1e-7


def test_equalities_and_tendons_can_vary_by_world(rng, device):
    model = model_with(EQUALITIES)
    states, names = (
        random_states(model, rng),
        ["body_mass", "eq_active", "eq_data", "tendon_stiffness", "tendon_damping"],
    )
    sim = sim_at(model, states, dtype="float64", vary=names, device=device)
    values = {name: np.array(sim.params[name]) * rng.uniform(0.8, 1.2, sim.params[name].shape) for name in names}
    values["eq_active"] = rng.random((37, model.neq)) < 0.5
    for name in names:
        sim.params[name] = 1.0 * values[name]
    sim.step()

    def prepare(world, own, data):
        own.body_mass = values["body_mass"][world]
        mujoco.mj_setConst(own, mujoco.MjData(own))
        for name in names[1:]:
            setattr(data if name == "eq_active" else own, name, values[name][world])

    assert velocity_errors(sim, mujoco_steps(model, states, prepare), states).max() < 1e-7
