"""The looped form of the step, which large models take, against MuJoCo."""

import mujoco
import numpy as np
import pytest
from arm import ARM, UNSENSED_ARM
from oracle import assert_same_step, compiled, mujoco_steps, random_states, sim_at, velocity_errors
from sampling import only

import abreast as ab
from abreast.sim.rigid import model as rigid_model
from abreast.sim.rigid.solver import noslip

FLOOR = '<geom type="plane" size="0 0 1"/>'


@pytest.fixture
def looped(monkeypatch):
    """Makes small models looped too, so that each feature can be tested on one."""
    monkeypatch.setattr(rigid_model, "MAX_UNROLLED_DOFS", 0)


@pytest.mark.parametrize("integrator", only(["IMPLICITFAST"], ["EULER", "IMPLICITFAST", "RK4"]))
def test_joints_actuators_sensors_and_contacts(looped, integrator, rng, device):
    model = compiled(ARM, integrator=getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}"))
    sim, _ = assert_same_step(model, random_states(model, rng), device)
    assert sim.physics.rigid_model.looped


COUPLED = f"""
<mujoco>
  <compiler angle="radian"/>
  <option cone="elliptic" density="30" viscosity="0.2" integrator="implicitfast"/>
  <default><geom size="0.06" type="sphere"/><joint damping="0.1"/></default>
  <worldbody>{FLOOR}
    <body mocap="true" pos="0 0 0.3"><geom/>
      <body pos="0.1 0 0" euler="0.2 0.4 0"><joint name="a" axis="0 1 0"/><geom pos="0.1 0 0"/>
        <body pos="0.2 0 0"><joint name="b" axis="1 1 0"/><geom pos="0.1 0 0"/><site name="hand" pos="0.1 0 0"/></body>
      </body>
    </body>
    <body pos="0 0.3 0.1"><joint type="slide" axis="1 0 0"/><joint name="c" type="slide"/><joint axis="0 1 0" pos="0.1 0 0"/>
      <geom/></body>
    <body name="ball" pos="0.4 0.1 0.1"><freejoint/><geom type="capsule" size="0.05 0.1" pos="0.02 0 0"/><site name="ball"/></body>
    <body pos="0.3 0.1 0.1"><freejoint/><geom/></body>
  </worldbody>
  <tendon>
    <fixed damping="2" range="-0.1 0.1"><joint joint="a" coef="1"/><joint joint="b" coef="-0.5"/></fixed>
    <spatial stiffness="20" range="0 0.2"><site site="hand"/><site site="ball"/></spatial>
  </tendon>
  <equality><joint joint1="c" joint2="b" polycoef="0 0.1 0 0 0"/><connect body1="ball" anchor="0 0 0.1"/></equality>
</mujoco>
"""


def test_tendons_equalities_fluids_and_mocap(looped, rng, device):
    model = compiled(COUPLED)
    assert_same_step(model, random_states(model, rng), device, tolerance=1e-7)


def test_the_code_does_not_grow_with_the_bodies_in_a_fluid():
    def code_length(count):
        xml = f"""<mujoco><option density="1.2" integrator="implicitfast"><flag contact="disable"/></option><worldbody>
        <replicate count="{count}" offset="0 0 1"><body><freejoint/>
          <geom type="ellipsoid" size="0.03 0.01 0.001" fluidshape="ellipsoid"/><body><geom size="0.01"/></body>
        </body></replicate></worldbody></mujoco>"""
        return len(ab.Sim(ab.load(compiled(xml))).source("llvm").splitlines())

    assert code_length(40) < 1.1 * code_length(10)


@pytest.mark.thorough
def test_inertias_and_applied_forces_vary_by_world(looped, rng):
    spec = mujoco.MjSpec.from_string(COUPLED)
    for body in spec.bodies[1:]:
        body.simple = False
    model = spec.compile()
    model.opt.tolerance = 1e-14
    states = random_states(model, rng, count=5)
    sim = sim_at(model, states, dtype="float64", vary=["body_mass", "dof_armature", "xfrc_applied", "qfrc_applied"])
    sim.params["body_mass"] *= rng.uniform(0.2, 5, sim.params["body_mass"].shape)
    sim.params["dof_armature"] = rng.uniform(0, 0.05, sim.params["dof_armature"].shape)
    for name in ("xfrc_applied", "qfrc_applied"):
        sim.params[name] = rng.normal(size=sim.params[name].shape)

    def prepare(world, own, data):
        own.body_mass, own.dof_armature = sim.params["body_mass"][world], sim.params["dof_armature"][world]
        mujoco.mj_setConst(own, data)
        data.xfrc_applied, data.qfrc_applied = sim.params["xfrc_applied"][world], sim.params["qfrc_applied"][world]

    expected = mujoco_steps(model, states, prepare)
    sim.step()
    assert velocity_errors(sim, expected, states).max() < 1e-7


@pytest.mark.thorough
@pytest.mark.parametrize("max_stored_dofs", [0, 100])
def test_noslip(looped, monkeypatch, max_stored_dofs, rng):
    monkeypatch.setattr(noslip, "_MAX_STORED_DOFS", max_stored_dofs)
    model = compiled(UNSENSED_ARM, noslip_iterations=2000, noslip_tolerance=1e-16)
    states = random_states(model, rng)
    sim = sim_at(model, states, dtype="float64")
    sim.step()
    assert np.median(velocity_errors(sim, mujoco_steps(model, states), states)) < 1e-5


def test_a_long_chain_keeps_its_digits_in_float32(rng):
    link = '<body pos=".1 0 0"><joint type="ball"/><geom type="capsule" size=".02" fromto="0 0 0 .1 0 0" contype="0"/>'
    model = compiled(f"<mujoco><worldbody>{link * 150}{'</body>' * 150}</worldbody></mujoco>")
    qpos = model.qpos0 + 0.02 * rng.normal(size=(3, model.nq))
    states = {"qpos": qpos.astype(np.float32), "qvel": (0.1 * rng.normal(size=(3, model.nv))).astype(np.float32)}
    sim = sim_at(model, states)
    sim.step()
    # What remains is the rounding of the weight on the first joints, which is a million times a link's own torque.
    assert velocity_errors(sim, mujoco_steps(model, states), states).max() < 0.03


def heap(densities, worlds, rng):
    """Returns spheres in a narrow bin, and a different start for each world."""
    walls = "".join(
        f'<geom type="plane" size="0 0 1" pos="{-0.1 * x} {-0.1 * y} 0" zaxis="{x} {y} 0"/>'
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
    )
    bodies = "".join(f'<body><freejoint/><geom size=".03" density="{density}"/></body>' for density in densities)
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{FLOOR}{walls}{bodies}</worldbody></mujoco>")
    grid = 0.065 * np.transpose(np.unravel_index(range(len(densities)), (9, 3, 3)))[:, ::-1] + [-0.065, -0.065, 0.04]
    places = [rng.permutation(grid) + rng.uniform(-0.002, 0.002, grid.shape) for _ in range(worlds)]
    return model, np.concatenate([places, np.broadcast_to([1, 0, 0, 0], (worlds, len(grid), 4))], 2).reshape(worlds, -1)


def test_a_heap_of_unequal_masses_settles_as_in_mujoco(rng, device):
    model, starts = heap(np.resize([100, 1000, 10_000], 48), 5, rng)
    sim = ab.Sim(ab.load(model), 5, device)
    sim.qpos = starts
    for _ in range(4):
        sim.step(250)
        states = {name: np.array(sim.device.to_numpy(sim.arrays[name]), float) for name in ("qpos", "qvel")}
        expected = np.array([data.qvel for data in mujoco_steps(model, states)])
        sim.step()
        # In m/s², every sphere has MuJoCo's acceleration, however light it is.
        errors = (sim.device.to_numpy(sim.qvel) - expected).reshape(5, -1, 6) * [1, 1, 1, 0.03, 0.03, 0.03]
        assert np.quantile(abs(errors).max((1, 2)), 0.7) / model.opt.timestep < 0.02
    assert np.median(abs(states["qvel"].reshape(5, -1, 6)[..., :3]).max((1, 2))) < 0.05


def test_a_heap_does_not_depend_on_its_neighbours(rng):
    model, starts = heap(np.resize([100, 1000, 10_000], 48), 21, rng)
    ends = []
    for worlds in (range(21), [20], [3, 20]):
        sim = ab.Sim(ab.load(model), len(worlds))
        sim.qpos = starts[worlds]
        sim.step(300)
        ends.append(np.array(sim.qpos[-1]))
    assert np.array_equal(ends[0], ends[1]) and np.array_equal(ends[0], ends[2])


def test_a_whipping_chain_comes_to_lie_on_the_floor_in_float32(rng):
    link = (
        '<joint axis="0 {} {}" damping=".01" armature=".001"/><geom type="capsule" size=".02" fromto="0 0 0 .1 0 0"/>'
    )
    links = "".join(f'<body pos=".1 0 {int(k == 0)}">{link.format(k % 2, 1 - k % 2)}' for k in range(45))
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{FLOOR}{links}{'</body>' * 45}</worldbody></mujoco>")
    sim = ab.Sim(ab.load(model), 32)
    sim.qpos = rng.uniform(-1, 1, (32, 45)) * np.resize([0.3, 1e-4], 45)
    sim.step(1000)
    data = mujoco.MjData(model)
    for qpos in sim.qpos:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        assert data.xpos[1:, 2].min() > 0.015 and np.median(data.xpos[:, 2]) < 0.03


def test_mpc_pushes_a_ball_in_a_looped_model():
    balls = "".join(
        f'<body name="ball{k}" pos=".15 {0.3 * k} .05"><freejoint/><geom size=".05"/></body>' for k in range(7)
    )
    model = ab.load(
        mujoco.MjModel.from_xml_string(
            f"""<mujoco><option timestep="0.01"/><worldbody>{FLOOR}{balls}
            <body pos="0 0 .05"><joint name="x" type="slide" axis="1 0 0" damping="5"/><geom size=".04"/></body>
            </worldbody><actuator><motor joint="x" ctrlrange="-5 5"/></actuator></mujoco>"""
        )
    )
    mpc = ab.MPC(model, lambda world: -world.pose("ball0").position.x, horizon=0.5, samples=32)
    sim = ab.Sim(model, 1)
    assert sim.physics.rigid_model.looped
    for _ in range(20):
        sim.ctrl[0] = mpc.act(sim)
        sim.step(5)
    assert sim.qpos[0, 0] > 0.22
