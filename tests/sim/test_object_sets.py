"""A different object in each world. Every world is compared with MuJoCo on a model that has only its objects."""

import pickle

import mujoco
import numpy as np
import pytest
import trimesh
from hollow_shapes import open_bin
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.sim.rigid import model as rigid_model
from abreast.tasks import Reward, Task

WORLDS = 21
WEDGE = trimesh.convex.convex_hull(
    [[0, 0, 0], [0.1, 0, 0], [0, 0.08, 0], [0, 0, 0.05], [0.1, 0, 0.05], [0, 0.08, 0.05]]
)
ITEMS = [
    ab.Box((0.1, 0.06, 0.04)),
    ab.Sphere(0.04),
    ab.Mesh(open_bin(0.01), scale=0.5),
    ab.Capsule(0.02, 0.1),
    ab.Mesh((WEDGE.vertices, WEDGE.faces)),
]
MASSES = [0.2, 1.5, 0.4, 0.05, 3.0]
STANDS = [ab.Box((0.3, 0.3, 0.1)), ab.Sphere(0.2)]
STAND_POSE = ab.Pose([1, 0, 0])
EYE = ab.RangeFinder(link="world", pose=ab.Pose([0.01, 0.01, 1], [1, 0, 1, 0]))


def with_ball(model):
    return model.with_object(ab.Sphere(0.02, ab.Pose([0, 2, 1]), name="ball"))


def scene():
    model = ab.empty_model().with_object_set(ITEMS, "item", mass=MASSES, friction=0.7)
    return with_ball(model.with_object_set(STANDS, "stand", STAND_POSE, "fixed"))


def alone(item, stand, mass_scale=1.0):
    model = ab.empty_model().with_object(ITEMS[item], mass=MASSES[item] * mass_scale, friction=0.7)
    return with_ball(
        model.with_robot(ab.empty_model(floor=False).with_object(STANDS[stand], "fixed"), STAND_POSE, "s")
    ).to_mujoco()


def chosen_sim(**options):
    sim = ab.Sim(scene(), WORLDS, threads=1, dtype="float64", sensors={"eye": EYE}, **options)
    sim.choose_object("item", np.arange(WORLDS) % 5)
    sim.choose_object("stand", np.arange(WORLDS) % 2)
    return sim


@pytest.fixture(scope="module")
def shared_sim():
    return chosen_sim()


@pytest.fixture
def sim(shared_sim):
    start = shared_sim.snapshot()
    yield shared_sim
    shared_sim.restore(start)


def assert_moves_as_in_mujoco(sim, rng, mass_scale=1.0):
    """The item tumbles in the air, and the ball presses into it. Then a primitive item presses into the stand."""
    models = {pair: alone(*pair, mass_scale) for pair in map(tuple, sim.object_choice[:10].tolist())}
    touching = 0
    for is_on_stand in False, True:
        sim.reset()
        sim.qvel = rng.normal(size=sim.qvel.shape)
        sim.qpos[:, 3:7] = Rotation.random(WORLDS, rng=rng).as_quat(scalar_first=True)
        expected = []
        for world, (item, stand) in enumerate(sim.object_choice.tolist()):
            mj = models[item, stand]
            data = mujoco.MjData(mj)
            data.qpos, data.qvel = sim.qpos[world], sim.qvel[world]
            data.qpos[:3] = 1, 0.01, 0.5
            data.qpos[7:10] = 1.01, 0.02, 0.8
            height = 2 if is_on_stand and ITEMS[item].kind != "mesh" else 9
            while not data.ncon:  # One of the two is lowered until it touches.
                data.qpos[height] -= 0.001
                mujoco.mj_kinematics(mj, data)
                mujoco.mj_collision(mj, data)
            touching += data.qpos[9] > 0.3
            sim.qpos[world] = data.qpos
            mujoco.mj_step(mj, data)
            expected.append(data.qvel.copy())
        sim.step()
        assert_allclose(sim.qvel, expected, atol=2e-3)
    assert touching > 1.5 * WORLDS


def test_each_world_moves_as_with_its_objects_alone(sim, rng):
    assert_moves_as_in_mujoco(sim, rng)


@pytest.mark.thorough
@pytest.mark.parametrize("looped", [False, True])
def test_varied_masses_scale_the_chosen_objects(looped, rng, monkeypatch):
    if looped:
        monkeypatch.setattr(rigid_model, "MAX_UNROLLED_DOFS", 0)
    sim = chosen_sim(vary=["body_mass", "body_inertia"])
    sim.params["body_mass"][:, 1] *= 3
    sim.params["body_inertia"][:, 1] *= 3
    assert_moves_as_in_mujoco(sim, rng, 3.0)


def test_small_parts_are_solved_as_finely_in_a_set_that_starts_with_a_crate():
    part, crate = ab.Box((0.012, 0.008, 0.005)), ab.Box((0.5, 0.5, 0.5))
    model = parts_alone = ab.empty_model()
    for k in range(6):
        pose = ab.Pose([0.001 * k, 0, 0.003 + 0.006 * k], [1, 0, 0, 0.2 * k])
        model = model.with_object_set([crate, part], f"part{k}", pose, mass=[30, 0.002])
        parts_alone = parts_alone.with_object(part.moved(pose), mass=0.002)
    sim = ab.Sim(model, 9, threads=1)
    sim.object_choice[:] = 1
    mj = parts_alone.to_mujoco()
    mj.opt.tolerance = 1e-14
    data, expected = mujoco.MjData(mj), []
    for world in range(9):
        mujoco.mj_step(mj, data, 15)
        sim.qpos[world], sim.qvel[world], sim.qacc_warmstart[world] = data.qpos, data.qvel, data.qacc_warmstart
        mujoco.mj_step(mj, data)
        expected.append(data.qvel.copy())
    sim.step()
    assert_allclose(sim.qvel, expected, atol=1e-3)


def test_each_object_rests_with_its_own_weight_and_shows_to_rays(sim):
    sim.qpos[:, 2] = np.array([0.02, 0.04, 0, 0.02, 0])[sim.object_choice[:, 0]]
    sim.qpos[3::5, 3:7] = 0.5**0.5, 0, 0.5**0.5, 0
    sim.step(300)
    assert_allclose(sim.contact_force("item")[:5, 2], 9.81 * np.array(MASSES), rtol=1e-3)
    tops = [0.04, 0.04 + (0.04**2 - 2e-4) ** 0.5, 0.005, 0.02 + (0.02**2 - 1e-4) ** 0.5, 0.05]
    assert_allclose(1 - np.ravel(sim.read("eye").distance)[:5], tops, atol=5e-4)
    contacts = sim.contacts()
    assert {sim.geom_names[geom] for geom in contacts.geoms[2, : contacts.count[2]].ravel()} == {
        "floor",
        "item",
        "ball",
    }


def test_a_world_does_not_depend_on_its_neighbours_objects(sim):
    sim.qpos[:, 2:7] = 0.08, 0.9, 0.1, 0.3, 0.2
    start = sim.snapshot()
    sim.step(150)
    mixed = sim.qpos.copy()
    for world in 2, 3:
        sim.restore(start[world])  # The snapshot carries the choice.
        sim.step(150)
        assert_array_equal(sim.qpos, np.tile(mixed[world], (WORLDS, 1)))


def test_wrong_choices_are_refused(sim):
    for index in 5, -1, 0.5, [0, 1], "box":
        with pytest.raises(ab.AbreastError):
            sim.choose_object("item", index)
    with pytest.raises(ab.AbreastError, match="'item'"):
        sim.choose_object("iten", 0)
    sim.object_choice[3, 0] = 7
    with pytest.warns(ab.AbreastWarning):
        sim.step()
    assert np.flatnonzero(sim.failed).tolist() == [3]
    for shapes, mass in ([], None), (ITEMS[0], None), (["box"], None), (ITEMS, [1, 2]), (ITEMS, -1):
        with pytest.raises(ab.AbreastError):
            ab.empty_model().with_object_set(shapes, "item", mass=mass)


def test_a_picture_shows_the_worlds_object(sim):
    camera = ab.Camera(target=(0, 0, 0.2), distance=0.6)
    sim.qpos[:, 2] = 0.2

    def orange(picture):
        return picture[..., 0] > 1.5 * picture[..., 2].astype(float)

    for item in 1, 2:
        single = ab.empty_model().with_object(ITEMS[item])
        expected = orange(ab.render(single, qpos=sim.qpos[0, :7], width=64, height=48, camera=camera))
        shown = orange(ab.render(sim, item, width=64, height=48, camera=camera))
        assert expected.sum() > 30
        assert (shown != expected).sum() < 0.1 * expected.sum()


def test_the_viewer_draws_each_object_in_its_own_worlds(sim):
    pytest.importorskip("viser")
    with ab.Viewer(sim, worlds=7, port=0) as viewer:
        for choices, counts in (np.arange(WORLDS) % 5, [2, 2, 1, 1, 1]), (3, [0, 0, 0, 7, 0]):
            sim.choose_object("item", choices)
            viewer.update()
            handles = [handle for mesh, handle in viewer._links.meshes["visual"] if mesh.link == 1]
            assert [len(handle.batched_positions) * handle.visible for handle in handles] == counts


def test_mujoco_sees_the_first_object_and_a_pickle_keeps_the_rest():
    model = pickle.loads(pickle.dumps(ab.empty_model().with_object_set(ITEMS, "item", mass=MASSES)))
    model = model.with_frame("tip", "item")
    mj = model.to_mujoco()
    assert [mj.geom(geom).name for geom in np.flatnonzero(mj.geom_contype)] == ["floor", "item"]
    assert [shape.kind for shape in model.bodies[1].collisions] == ["box"]
    (restored,) = ab.RigidPhysics(model).rigid_model.object_sets.sets
    assert_allclose(restored.inertias[:, 0], MASSES)
    assert [len(geoms) for geoms in restored.geoms] == [1, 1, 5, 1, 1]


@pytest.mark.thorough
def test_the_code_does_not_grow_with_the_set():
    def lines(count):
        shapes = [ab.Sphere(0.01 * k) if k % 2 else ab.Box((0.01 * k, 0.1, 0.1)) for k in range(1, count + 1)]
        return ab.Sim(ab.empty_model().with_object_set(shapes, "item")).source("llvm").count("\n")

    assert lines(100) < 1.02 * lines(6)


@pytest.mark.thorough
def test_a_reset_chooses_the_object():
    radii = np.array([0.02, 0.03, 0.05])

    def choose(world):
        world.choose_object("ball", world.random.integer(3))

    task = Task(
        name="drop",
        model=ab.load("inverted_pendulum", floor=True).with_object_set(
            [ab.Sphere(r) for r in radii], "ball", ab.Pose([0, 1, 0.05])
        ),
        substeps=50,
        episode_seconds=5.0,
        resets={"object": choose},
        observations={
            "object": lambda world: [
                world.chosen_object("ball"),
                world.pose("ball").position.z,
                world.inertia("ball").mass,
            ]
        },
        rewards={"none": Reward(lambda world: 0.0, 1.0)},
    )
    env = ab.make(task, worlds=19, threads=1)
    env.reset(seed=0)
    choices, heights, masses = np.asarray(env.step(np.zeros((19, 1), np.float32))[0]).T
    assert set(choices) == {0, 1, 2}
    assert_allclose(heights, radii[choices.astype(int)], atol=2e-3)
    assert_allclose(masses, 4000 / 3 * np.pi * radii[choices.astype(int)] ** 3, rtol=1e-5)
