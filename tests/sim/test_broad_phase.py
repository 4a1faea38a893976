"""Cluttered scenes, in which a broad phase finds each world's own contacts and no list may drop one."""

import mujoco
import numpy as np
import pytest
from oracle import compiled, mujoco_steps, random_states, sim_at, stacked, velocity_errors

import abreast as ab
from abreast.sim.rigid.collision import collision_model
from abreast.tasks import Reward, Task

WORLDS = 19


def text(values):
    return " ".join(map(str, np.ravel(values)))


def clutter(seed, loose=0, **options):
    """Spheres and static boxes, under every filter, with pairs that are listed in the file and sensors on them."""
    rng = np.random.default_rng(seed)

    def geoms(count, spread, shape='size=".06"'):
        surfaces = ["", "", 'condim="1"', 'margin=".02" gap=".01"', 'priority="1" friction=".4" solref=".03 1"']
        filters = ["", "", "", 'contype="2" conaffinity="2"', 'contype="2" conaffinity="1"']
        return "".join(
            f'<geom {shape} pos="{text(rng.uniform(-1, 1, 3) * spread)}" quat="{text(rng.normal(size=4))}"'
            f" {rng.choice(surfaces)} {rng.choice(filters)}/>"
            for _ in range(count)
        )

    mocap = "".join(
        f'<body mocap="true" pos="{text(rng.uniform(-0.4, 0.4, 3))}">{geoms(1, 0)}</body>' for _ in range(9)
    )
    world = f"""<geom type="plane" size="0 0 1" pos="0 0 -.2"/><geom type="plane" size="0 0 1" pos=".3 0 0" zaxis="-3 1 1"/>
    {geoms(90, [1, 1, 0.2], 'type="box" size=".08 .04 .02"')}<body pos="0 0 .1">{geoms(12, 0.5)}</body>{mocap}
    <geom name="ghost" size=".1" contype="0" conaffinity="0"/>
    <body name="heap" pos=".1 0 0"><freejoint/><geom name="core" size=".1"/>{geoms(20, 0.2)}<site name="skin" size=".2"/></body>
    <body name="arm" pos="-.1 0 0"><freejoint/><geom name="shoulder" size=".1"/>{geoms(2, 0.1)}
      <body name="elbow" pos=".05 0 0"><joint/>{geoms(3, 0.1)}<site name="elbow"/><body name="welded">{geoms(2, 0.1)}</body>
        <body name="hand" pos=".05 0 0"><joint axis="0 1 0"/>{geoms(3, 0.1)}
          <body name="tip"><joint axis="1 0 0"/>{geoms(2, 0.1)}</body></body></body></body>
    {"".join(f'<body pos="{text(rng.uniform(-0.2, 0.2, 3))}"><freejoint/>{geoms(1, 0)}</body>' for _ in range(loose))}"""
    return compiled(
        f"""<mujoco><worldbody>{world}</worldbody>
        <contact><exclude body1="arm" body2="tip"/><exclude body1="heap" body2="welded"/>
          <pair geom1="core" geom2="shoulder" margin=".05" friction=".2 .3"/><pair geom1="core" geom2="ghost" condim="1"/></contact>
        <sensor><touch site="skin"/><force site="elbow"/><contact subtree1="arm" body2="heap" data="found dist normal" num="3"/></sensor>
        </mujoco>""",
        **options,
    )


def contacts_of(found, world):
    count = found.count[world]
    return sorted(zip(map(tuple, found.geoms[world, :count].tolist()), found.distance[world, :count], strict=True))


def assert_same_contacts(sim, results, tolerance):
    found = sim.contacts()
    for world, data in enumerate(results):
        expected = sorted(zip(map(tuple, data.contact.geom.tolist()), data.contact.dist, strict=True))
        ours = contacts_of(found, world)
        assert [geoms for geoms, _ in ours] == [geoms for geoms, _ in expected]
        np.testing.assert_allclose([depth for _, depth in ours], [depth for _, depth in expected], atol=tolerance)


def net_forces(model, data):
    forces = np.zeros((model.ngeom, 3))
    for k, contact in enumerate(data.contact):
        wrench = np.zeros(6)
        mujoco.mj_contactForce(model, data, k, wrench)
        forces[contact.geom] += np.outer([-1, 1], wrench[:3] @ contact.frame.reshape(3, 3))
    return forces


@pytest.mark.parametrize(
    ("loose", "vary"),
    [
        (0, ["geom_size", "geom_friction", "pair_friction"]),
        pytest.param(0, [], marks=pytest.mark.thorough),
        pytest.param(12, [], marks=pytest.mark.thorough),
        pytest.param(12, ["geom_size", "geom_friction", "body_mass"], marks=pytest.mark.thorough),
    ],
)
def test_a_step_in_clutter_is_mujocos(loose, vary, rng):
    model = clutter(0, loose)
    states = random_states(model, rng, WORLDS)
    sim = sim_at(model, states, dtype="float64", vary=vary, max_contacts=2)
    for name in vary:
        sim.params[name][:] *= rng.uniform(0.6, 1.6, sim.params[name].shape)

    def prepare(world, own, data):
        for name in vary:
            getattr(own, name)[:] = sim.params[name][world]
        if "body_mass" in vary:
            mujoco.mj_setConst(own, data)
        # MuJoCo keeps the bounds of the sizes that it compiled, so they are made too large to cull anything.
        own.geom_rbound *= 10
        own.geom_aabb[:, 3:] += 10
        own.bvh_aabb[:, 3:] += 10

    results = mujoco_steps(model, states, prepare)
    assert sim.physics.collision.packed and min(data.ncon for data in results) > 10
    assert_same_contacts(sim, results, 1e-9)
    sim.step()
    assert velocity_errors(sim, results, states).max() < 1e-6
    expected = stacked(results, "sensordata")
    np.testing.assert_allclose(sim.sensordata, expected, rtol=1e-4, atol=1e-4)
    on_heap = [net_forces(model, data)[model.geom_bodyid == model.body("heap").id].sum(0) for data in results]
    np.testing.assert_allclose(sim.contact_force("heap"), on_heap, rtol=1e-4, atol=1e-4)
    assert not sim.lost_contacts.any()


@pytest.mark.filterwarnings("ignore:1 of 19 worlds are not finite")
def test_a_world_in_clutter_does_not_depend_on_its_neighbours(rng):
    model = clutter(1)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
    states = random_states(model, rng, WORLDS)
    states["qpos"][1] = np.nan
    sim = sim_at(model, states, max_contacts=2)
    ends = []
    for order in (np.arange(WORLDS), rng.permutation(WORLDS), np.zeros(WORLDS, int)):
        sim.reset()
        for name, values in states.items():
            setattr(sim, name, values[order])
        sim.step(20)
        ends.append(np.array(sim.qpos))
        np.testing.assert_array_equal(ends[-1][order != 1], ends[0][order][order != 1])


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(2, 8))
def test_packed_and_listed_pairs_agree(seed, rng, monkeypatch):
    model = clutter(seed, cone=seed % 2, disableflags=int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT) * (seed > 5))
    states = random_states(model, rng, WORLDS)
    results = mujoco_steps(model, states)
    for limit in (0, 10**6):
        monkeypatch.setattr(collision_model, "_MAX_LISTED_PAIRS", limit)
        sim = sim_at(model, states, dtype="float64", max_contacts=2)
        assert_same_contacts(sim, results, 1e-9)
        sim.step()
        assert velocity_errors(sim, results, states).max() < 1e-6


def test_a_shared_list_grows(rng):
    model = ab.load("hopper")
    ends = []
    for max_contacts in (1, 1024):
        sim = ab.Sim(model, 3, max_contacts=max_contacts)
        sim.step(200)
        ends.append(np.array(sim.qpos))
    np.testing.assert_array_equal(*ends)


def test_a_task_and_mpc_grow_their_lists():
    """The sled needs all four of its contacts, and each list starts with room for one."""
    model = compiled(
        """<mujoco><worldbody><geom type="plane" size="0 0 1"/>
        <body pos="0 0 .049"><freejoint name="sled"/><geom type="box" size=".2 .1 .05" friction=".5"/></body></worldbody>
        <actuator><motor joint="sled" gear="150 0 0 0 0 3" ctrlrange="-1 1"/></actuator></mujoco>"""
    )

    def mujoco_path(ctrl):
        data = mujoco.MjData(model)
        data.ctrl[:] = ctrl
        path = []
        for _ in range(20):
            mujoco.mj_step(model, data)
            path.append(data.qvel.copy())
        return np.array(path)

    task = Task(
        name="sled",
        model=ab.load(model),
        max_contacts=1,
        substeps=20,
        observations={"velocity": lambda world: world.qvel},
        rewards={"speed": Reward(lambda world: world.qvel[0], 1.0)},
    )
    env = ab.make(task, WORLDS)
    env.reset(seed=0)
    actions = np.linspace(-1, 1, WORLDS, dtype=np.float32)[:, None]
    env.step(actions)
    np.testing.assert_allclose(env.qvel, [mujoco_path(ctrl)[-1] for ctrl in actions], atol=1e-4)

    mpc = ab.MPC(ab.load(model), lambda world: world.qvel[2], horizon=0.04, samples=WORLDS, max_contacts=1)
    mpc.reset([0.9])
    mpc.act(time=0.0, qpos=model.qpos0, qvel=np.zeros(6))
    np.testing.assert_allclose(mpc.costs[0], mujoco_path(0.9)[:, 2].mean(), rtol=1e-3)


def test_the_pairs_of_many_bodies_are_counted_and_not_listed():
    bodies = "<body><freejoint/><geom size='.1'/></body>" * 400
    collision = ab.RigidPhysics(ab.load(compiled(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>"))).collision
    assert collision.candidates.automatic_count == 400 * 399 // 2
    assert not collision.listed_pairs and len(collision.classes) == 1 and len(collision.hierarchy.nodes) == 400
