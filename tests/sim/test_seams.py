"""A user's own physics and components, written with public names and compared with closed forms."""

import dataclasses
import pydoc

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast.tasks import Reward, Task


def sliders(integrator="Euler"):
    """Masses of 1 kg and 3 kg on vertical rails."""
    bodies = "".join(
        f'<body name="{name}"><joint name="{name}" type="slide" axis="0 0 1"/><geom size=".1" mass="{mass}" contype="0"/></body>'
        for name, mass in (("light", 1), ("heavy", 3))
    )
    xml = f'<mujoco><option timestep="0.001" integrator="{integrator}"/><worldbody>{bodies}</worldbody></mujoco>'
    return ab.load(mujoco.MjModel.from_xml_string(xml))


class Thruster(ab.Actuator):
    """Its thrust follows the command with a first-order lag."""

    ctrl_names = ("thrust",)
    ctrl_range = (0.0, 30.0)

    def __init__(self):
        self.fields = {"thrust": ab.Field()}
        self.parameters = {"lag": 0.1}

    def apply(self, view, loads):
        loads.add_force("light", (0.0, 0.0, view.state.thrust))

    def update(self, view):
        view.state.thrust += (view.ctrl[0] - view.state.thrust) * -np.expm1(-view.timestep / view.param("lag"))


class Rope(ab.JointConstraint):
    """Over a pulley: the two heights add up to at least zero."""

    def __init__(self, unilateral):
        self.unilateral = unilateral

    def rows(self, view):
        length = view.joint("light")[0] + view.joint("heavy")[0]
        return [ab.ConstraintRow(length, {"light": 1.0, "heavy": 1.0}, self.unilateral)]


class RandomWalk(ab.Physics):
    ctrl_names = ("drift",)
    timestep = 0.5

    def __init__(self):
        self.fields = {"x": ab.Field(), "steps": ab.Field(dtype="int32")}
        self.parameters = {"deviation": 1.0}

    def reset(self, world):
        world.x = world.random.uniform(10.0, 11.0)

    def step(self, world):
        world.x += world.random.normal(world.ctrl[0], world.param("deviation"))
        world.steps += 1


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
def test_a_lagging_thruster_follows_its_closed_form_and_is_saved(integrator, tmp_path):
    sim = ab.Sim(sliders(integrator), 2, dtype="float64", components={"jet": Thruster()}, vary=["jet/lag"])
    assert sim.ctrl_names == ("jet/thrust",)
    lag, thrust = np.array([0.1, 0.3]), np.array([20.0, 30.0])
    sim.params["jet/lag"], sim.ctrl[:, 0] = lag, [20.0, 99.0]
    sim.step(250)
    sim.snapshot().save(tmp_path / "half.npz")
    sim.step(250)
    end = sim.qvel.copy()
    np.testing.assert_allclose(end[:, 0], thrust * (0.5 + lag * np.expm1(-0.5 / lag)) - 9.81 * 0.5, atol=0.02)
    sim.reset()
    assert not sim.arrays["jet/thrust"].any()
    sim.restore(ab.Snapshot.load(tmp_path / "half.npz"))
    sim.step(250)
    np.testing.assert_array_equal(sim.qvel, end)


@pytest.mark.parametrize("unilateral", [False, True])
def test_a_rope_makes_an_atwood_machine(unilateral):
    sim = ab.Sim(sliders(), 2, dtype="float64", components={"rope": Rope(unilateral)})
    sim.qpos[1] = 5.0 * unilateral  # A slack rope holds nothing.
    sim.step(500)
    np.testing.assert_allclose(sim.qvel[0], np.array([0.5, -0.5]) * 9.81 * 0.5, rtol=1e-3)
    if unilateral:
        np.testing.assert_allclose(sim.qvel[1], -9.81 * 0.5, rtol=1e-9)


def test_mpc_predicts_from_a_components_state():
    components = {"jet": Thruster()}
    sim = ab.Sim(sliders(), components=components)
    sim.arrays["jet/thrust"] = sim.ctrl = 20.0
    mpc = ab.MPC(sliders(), lambda world: world.qvel[0] * world.last * 100, 0.1, samples=2, components=components)
    mpc.act(sim)
    assert mpc.costs[0] == pytest.approx((20.0 - 9.81) * 0.1, rel=1e-3)


def test_a_random_physics_spreads_as_it_should():
    sim = ab.Sim(RandomWalk(), 4000, vary=["deviation"], seed=3)
    start = sim.x.copy()
    assert start.min() >= 10 and start.max() < 11 and (start != ab.Sim(RandomWalk(), 4000, seed=4).x).mean() > 0.99
    sim.params["deviation"][2000:] = 3.0
    record = sim.rollout(np.full((1, 16, 1), 0.25))
    moved = (record.x[:, -1] - start).reshape(2, -1)
    np.testing.assert_allclose([moved[0].mean(), *moved.std(1)], [4.0, 4.0, 12.0], rtol=0.07)
    assert record.steps[7].tolist() == list(range(1, 17)) and (sim.time == 8.0).all()
    sim.x[5] = np.nan
    with pytest.warns(ab.AbreastWarning, match=r"among them \[5\]"):
        sim.step()


def test_any_physics_makes_a_task():
    task = Task(
        name="walk",
        model=RandomWalk(),
        substeps=2,
        episode_seconds=3.0,
        observations={"state": lambda world: [world.x, world.steps]},
        rewards={"far": Reward(lambda world: world.x)},
    )
    env, actions = ab.make(task, 9), np.ones((9, 1))
    first, _ = env.reset(seed=1)
    saved = env.snapshot()
    results = [env.step(actions) for _ in range(3)]
    assert [result[0][0, 1] for result in results] == [2, 4, 0] and results[2][3].all()
    np.testing.assert_array_equal(env.x, results[2][0][:, 0])
    env.restore(saved[4])
    assert (env.step(actions)[1] == results[0][1][4]).all()
    np.testing.assert_array_equal(env.reset(seed=1)[0], first)
    assert len(set(first[:, 0])) == 9
    with pytest.raises(ab.AbreastError, match="MuJoCo cannot"):
        ab.make(task, 2, engine="mujoco")
    with pytest.raises(ab.AbreastError, match="go with a Model"):
        dataclasses.replace(task, contact="closed_form")


@dataclasses.dataclass(frozen=True)
class Altimeter(ab.Sensor):
    """It reads the light slider's height, with an error of scale."""

    @property
    def fields(self):
        return {"height": ab.Field()}

    @property
    def parameters(self):
        return {"gain": 2.0}

    def sample(self, world, reading):
        reading.height = world.param("altimeter/gain") * world.qpos[0]


@pytest.mark.parametrize("varies", [False, True])
def test_a_sensors_parameter_scales_its_reading(varies):
    sim = ab.Sim(sliders(), 2, sensors={"altimeter": Altimeter()}, vary=["altimeter/gain"] if varies else [])
    sim.qpos[:, 0] = [3.0, 5.0]
    if varies:
        sim.params["altimeter/gain"][1] = 0.5
    assert sim.read("altimeter").height.tolist() == [6.0, 2.5 if varies else 10.0]


def test_dir_help_and_hasattr_lead_to_the_members_that_a_physics_brings():
    rigid, walk = ab.Sim(sliders()), ab.Sim(RandomWalk())
    manual = pydoc.render_doc(ab.Sim)
    for name in ("qpos", "qvel", "sensordata", "model", "pose", "velocity", "contacts", "contact_force", "sensor"):
        assert name in dir(rigid) and hasattr(rigid, name) and not hasattr(walk, name)
        assert f" {name}(" in manual or f" {name}," in manual
    assert "link, site or geom" in pydoc.render_doc(rigid.pose)

    def cost(world):
        assert {"pose", "qpos", "last"} <= set(dir(world))
        assert hasattr(world, "pose") and not hasattr(world, "poze")
        return world.qvel[0]

    components = {"jet": Thruster()}
    ab.MPC(sliders(), cost, 0.01, samples=2, components=components).act(ab.Sim(sliders(), components=components))


@pytest.mark.parametrize("show", [ab.render, lambda sim: ab.Viewer(sim, port=0)])
def test_a_physics_with_no_model_cannot_be_drawn(show):
    with pytest.raises(ab.AbreastError, match=r"RandomWalk\(\) has no Model"):
        show(ab.Sim(RandomWalk()))


def test_mistakes_in_a_physics_or_a_component_are_named():
    def walk(**members):
        physics = RandomWalk()
        vars(physics).update(members)
        return physics

    class Impatient(Thruster):
        def apply(self, view, loads):
            view.state.thrust = 1.0

    for call, message in [
        (lambda: ab.Sim(walk(fields={"x": (3,)})), "ab.Field"),
        (lambda: ab.Sim(walk(fields={"step": ab.Field()})), "already uses"),
        (lambda: ab.Sim(walk(step=lambda world: setattr(world, "stepss", 1))).step(), "Did you mean 'steps'"),
        (lambda: ab.Sim(walk(step=lambda world: world.x)).step(), "returns a value"),
        (lambda: ab.Sim(walk()).restore(ab.Sim(walk(timestep=1.0)).snapshot()), "timestep"),
        (lambda: ab.Field((2,), initial=[1, 2, 3]), "broadcast"),
        (lambda: ab.Sim(sliders(), components=[Thruster()]), "by plain names"),
        (lambda: ab.Sim(sliders(), components={"jet": Impatient()}).step(), "only in update"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            call()


class Lookup(ab.Physics):
    ctrl_names = ("u",)

    def __init__(self):
        self.fields = {"row": ab.Field(dtype="int32"), "x": ab.Field()}
        self.parameters = {"table": [[1.0, 2.0], [30.0, 40.0]]}

    def step(self, world):
        world.x += world.param("table", world.row, 1) + world.param("table", world.row)[0] + world.ctrl[0]


def subclass(base, **members):
    return type("Mine", (base,), members)()


@pytest.mark.parametrize("vary", [[], ["table"]])
def test_a_parameter_takes_a_traced_index_whether_or_not_it_varies(vary):
    sim = ab.Sim(Lookup(), worlds=2, vary=vary)
    sim.row = [0, 1]
    sim.step()
    assert sim.x.tolist() == [3.0, 70.0]


def test_mpc_takes_one_range_for_all_of_a_physics_controls():
    physics = subclass(Lookup, ctrl_range=lambda self: (-1.0, 1.0))
    mpc = ab.MPC(physics, lambda world: world.x, horizon=2.0, knots=2, samples=64)
    assert -1.0 <= mpc.act(ab.Sim(physics), iterations=20)[0] < -0.8


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Thruster, {"ctrl_names": "thrust"}, "bare string"),
        (Thruster, {"ctrl_range": (1.0, -1.0)}, "one pair"),
        (Thruster, {"apply": lambda self, view, loads: loads.add_force("light", (0.0, 1.0))}, "three numbers"),
        (ab.Force, {"ctrl_names": ("u",), "apply": lambda self, view, loads: None}, "ab.Actuator"),
        (ab.JointConstraint, {"rows": lambda self, view: None}, "a list of"),
        (ab.JointConstraint, {"rows": lambda self, view: [ab.ConstraintRow(view.qpos[0], [1.0, 0.0])]}, "by joint"),
    ],
)
def test_a_misdeclared_component_is_refused(base, members, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.Sim(sliders(), components={"mine": subclass(base, **members)}).step()


def test_a_misused_physics_or_sensor_is_refused():
    with pytest.raises(ab.AbreastError, match="bare string"):
        ab.Sim(subclass(Lookup, ctrl_names="push"))
    with pytest.raises(ab.AbreastError, match="has no Model"):
        ab.render(ab.Sim(Lookup()))
    sensor = subclass(ab.Sensor, fields={"x": ab.Field()}, sample=lambda self, world, reading: world.qpos[0])
    with pytest.raises(ab.AbreastError, match="would be lost"):
        ab.Sim(sliders(), sensors={"mine": sensor}).read("mine")


def test_an_integer_field_refuses_values_that_it_would_round_or_wrap():
    physics = subclass(ab.Physics, fields={"cell": ab.Field(dtype="uint8")}, step=lambda self, world: None)
    sim = ab.Sim(physics, worlds=2)
    sim.cell = [255.0, 3]
    for wrong in (np.array([300, 1]), 1.5, -1, 300.5):
        with pytest.raises(ab.AbreastError, match="cannot hold"):
            sim.cell = wrong
    assert sim.cell.tolist() == [255, 3]
    with pytest.raises(ab.AbreastError, match="cannot hold"):
        ab.Field(dtype="int8", initial=200)
