"""Every pair of shapes, against MuJoCo. One model has two of each, and each world brings one pair together."""

import itertools

import mujoco
import numpy as np
import pytest
from oracle import assert_same_step, compiled, mujoco_steps, random_states, sim_at

import abreast as ab
from abreast import kernel as K
from abreast.geometry.shapes.hull import Hull
from abreast.geometry.store import StoreBuilder
from abreast.geometry.vector import Vec3

SIZES = {
    "sphere": ("0.06", "0.09"),
    "capsule": ("0.04 0.1", "0.06 0.07"),
    "ellipsoid": ("0.06 0.09 0.05", "0.1 0.07 0.08"),
    "cylinder": ("0.08 0.05", "0.05 0.09"),
    "box": ("0.12 0.08 0.05", "0.05 0.06 0.07"),
    "mesh": None,
}
GROUNDS = {"plane": [0, 0, 0], "hfield": [0, 0, 1]}
PAIRS = [*itertools.product(GROUNDS, SIZES), *itertools.combinations_with_replacement(SIZES, 2)]
EACH = 25  # worlds


def zoo():
    rng = np.random.default_rng(1)
    points = rng.normal(size=(300, 3))
    egg = points / np.linalg.norm(points, axis=1, keepdims=True) * [0.06, 0.08, 0.1]
    prism = [[0.09 * np.cos(k * np.pi / 3), 0.07 * np.sin(k * np.pi / 3), z] for k in range(6) for z in (-0.04, 0.04)]
    text = lambda values: " ".join(map(str, np.ravel(values)))  # noqa: E731
    bodies = "".join(
        f'<body pos="{k} {j} 3"><freejoint/><geom name="{shape}{j}" type="{shape}" '
        + (f'size="{sizes[j]}"/></body>' if sizes else f'mesh="m{j}"/></body>')
        for k, (shape, sizes) in enumerate(SIZES.items())
        for j in (0, 1)
    )
    model = compiled(f"""<mujoco><option ccd_tolerance="1e-13" ccd_iterations="1000"/>
    <asset><mesh name="m0" vertex="{text(prism)}"/><mesh name="m1" vertex="{text(egg)}"/>
    <hfield name="hills" size="2 1.5 0.25 0.1" nrow="6" ncol="7" elevation="{text(rng.uniform(size=42))}"/></asset>
    <worldbody><geom name="plane0" type="plane" size="0 0 1" euler="3 5 0"/>
    <geom name="hfield0" type="hfield" hfield="hills" pos="0 0 1" euler="2 -3 20"/>{bodies}</worldbody></mujoco>""")
    return model


def touching(model, data, first, second, rng):
    """Slides the second geom toward the first until they overlap by up to 3 mm."""
    a, b = model.geom(f"{first}0").id, model.geom(f"{second}1").id
    own, other = (data.qpos[model.jnt_qposadr[model.body_jntadr[model.geom_bodyid[geom]]] :][:7] for geom in (a, b))
    data.qpos, way = model.qpos0, rng.normal(size=3)
    if first in GROUNDS:
        start, way = GROUNDS[first] + rng.uniform(-1, 1, 3) * [1, 1, 0] - [0, 0, 0.1], np.array([0, 0, 0.7])
    else:
        start, way = np.array([0, -2, 2.0]), 0.4 * way / np.linalg.norm(way)
        own[:] = *start, *rng.normal(size=4)
    other[3:], bracket, depth = rng.normal(size=4), [0.0, 1.0], rng.uniform(0.0005, 0.003)
    for _ in range(16):
        other[:3] = start + np.mean(bracket) * way
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        bracket[int(data.contact.dist.min(initial=1.0) > -depth)] = np.mean(bracket)
    return data.qpos.astype(np.float32)


@pytest.fixture(scope="module")
def encounters():
    model, rng = zoo(), np.random.default_rng(2)
    data = mujoco.MjData(model)
    qpos = np.array([touching(model, data, *pair, rng) for pair in PAIRS for _ in range(EACH)], float)
    states = {"qpos": qpos, "qvel": (0.1 * rng.normal(size=(len(qpos), model.nv))).astype(np.float32).astype(float)}
    return model, states, mujoco_steps(model, states)


CLOSED_FORMS = {
    ("sphere", "sphere"),
    ("sphere", "capsule"),
    ("sphere", "cylinder"),
    ("sphere", "box"),
    ("sphere", "mesh"),
}
CLOSED_FORMS |= {("capsule", "capsule"), ("capsule", "box"), ("box", "box"), ("hfield", "sphere")}


def whole_force(model, data):
    total, wrench = np.zeros(3), np.zeros(6)
    for k, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, k, wrench)
        total += wrench[:3] @ contact.frame.reshape(3, 3)
    return total


@pytest.mark.parametrize(("dtype", "exact", "curved"), [("float64", 1e-11, 1e-6), ("float32", 1e-5, 5e-4)])
def test_every_pair_agrees_with_mujoco(encounters, dtype, exact, curved, device):
    model, states, expected = encounters
    found = sim_at(model, states, dtype=dtype, device=device).contacts()
    count, geoms, position, _, distance, force, _ = map(np.asarray, found)
    depths = abs(distance.min(axis=1) - [data.contact.dist.min() for data in expected])
    totals = np.array([whole_force(model, data) for data in expected])
    errors = np.linalg.norm(force.sum(axis=1) - totals, axis=1) / np.linalg.norm(totals, axis=1).clip(1)
    places = np.linalg.norm(position[:, 0] - [data.contact.pos[0] for data in expected], axis=1)
    single = (count == 1) & np.array([data.ncon == 1 for data in expected])
    np.testing.assert_array_equal(geoms[:, 0], [data.contact.geom[0] for data in expected])
    for k, pair in enumerate(PAIRS):
        own = slice(k * EACH, (k + 1) * EACH)
        # MuJoCo turns a normal by some degrees to make a patch, which costs it up to 0.2 mm.
        assert np.median(depths[own]) < 2e-6 and depths[own].max() < 2e-4 and errors[own].max() < 0.35, pair
        if pair != ("hfield", "mesh"):
            tolerance = exact if pair in CLOSED_FORMS or pair[0] == "plane" else curved
            assert np.median(errors[own][single[own]]) < tolerance > np.median(places[own][single[own]]), pair


def test_a_world_has_the_same_bits_among_any_neighbours(encounters, rng):
    model, states, _ = encounters
    sim, order = sim_at(model, states), rng.permutation(len(states["qpos"]))
    shuffled = sim.snapshot()[order]
    sim.step(20)
    expected = sim.qvel[order]
    sim.restore(shuffled)
    sim.step(20)
    np.testing.assert_array_equal(sim.qvel, expected)


@pytest.mark.thorough
def test_flat_faces_rest_as_in_mujoco():
    """In each world, a support lies on the floor, and a shape is put on it."""
    model = zoo()
    data, starts = mujoco.MjData(model), []
    model.geom_quat[:2], model.hfield_data[:] = [1, 0, 0, 0], 0.0
    heights = {"plane0": 0.0, "hfield0": 1.0, "box0": 0.1, "cylinder0": 0.1, "mesh0": 0.08}
    lying = [("box1", 0.07, [1, 0, 0, 0.3]), ("cylinder1", 0.09, [1, 0, 0, 0]), ("cylinder1", 0.05, [1, 1, 0, 0])]
    lying += [("capsule1", 0.06, [1, 1, 0, 0]), ("mesh0", 0.04, [1, 0, 0, 0.2])]
    for support, (name, height, wxyz) in itertools.product(heights, lying):
        if name == support:
            continue
        qpos = model.qpos0.reshape(-1, 7) + np.array([20, 0, -2.8, 0, 0, 0, 0])
        x = 0.3 if support == "hfield0" else 5.0
        if body := model.geom(support).bodyid[0]:
            qpos[body - 1, :3] = x, 0, heights[support] / 2
        qpos[model.geom(name).bodyid[0] - 1] = x + 0.004, 0.003, heights[support] + height + 0.002, *wxyz
        starts.append((support, name, qpos.ravel()))
    sim = sim_at(model, {"qpos": np.array([qpos for *_, qpos in starts])})
    sim.step(250)
    for world, (support, name, qpos) in enumerate(starts):
        mujoco.mj_resetData(model, data)
        data.qpos, body, case = qpos, model.geom(name).bodyid[0], f"{name} on {support}"
        mujoco.mj_step(model, data, 250)
        assert sim.qpos[world, 7 * body - 5] == pytest.approx(data.qpos[7 * body - 5], abs=4e-4), case
        force = sim.contact_force(name)[world]
        np.testing.assert_allclose(force / (9.81 * model.body_mass[body]), [0, 0, 1], atol=0.015, err_msg=case)
        assert abs(sim.qvel[world, 6 * body - 6 : 6 * body - 3]).max() < 4e-3, case


@pytest.mark.parametrize("count", [9, 41, 3000])
def test_a_hull_gives_its_furthest_vertex(count, rng, device):
    points = rng.normal(size=(count, 3))
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).clip(-0.8, 0.9)  # with flat faces
    builder, on = StoreBuilder(), K.get_device(device)
    hull = Hull.of(points, builder)
    directions = np.r_[rng.normal(size=(2001, 3)), np.array(list(np.ndindex(3, 3, 3))) - 1.0, [[np.nan, 0, np.inf]]]

    def furthest(store, directions, found):
        for axis, x in enumerate(hull.furthest(store, Vec3(*(directions[K.index(), k] for k in range(3)))).position):
            found[K.index(), axis] = x

    found = on.zeros(directions.shape, K.float64)
    K.Kernel(furthest, "float64", debug=True).launch(
        len(directions), builder.on(on, K.float64), on.asarray(directions), found, device=on
    )
    np.testing.assert_allclose(
        (on.to_numpy(found)[:-1] * directions[:-1]).sum(1), (directions[:-1] @ points.T).max(1), atol=1e-12
    )


def test_deep_and_broken_states_stay_within_their_arrays(rng, monkeypatch):
    monkeypatch.setenv("ABREAST_DEBUG", "1")
    egg = " ".join(
        map(str, (0.05 * (points := rng.normal(size=(300, 3))) / np.linalg.norm(points, axis=1)[:, None]).flat)
    )
    model = compiled(f"""<mujoco><asset><mesh name="egg" vertex="{egg}"/><hfield name="h" nrow="9" ncol="9" size="1 1 .1 1"/></asset>
    <worldbody><geom type="hfield" hfield="h"/>{'<body><freejoint/><geom type="mesh" mesh="egg" condim="1"/></body>' * 2}</worldbody></mujoco>""")
    qpos = rng.normal(size=(19, 2, 7)) * [0.01, 0.01, 0.01, 1, 1, 1, 1]
    qpos[0], qpos[1, :, 0], qpos[2, 1], qpos[3, :, 2] = [0, 0, 0, 1, 0, 0, 0], 1e30, np.nan, np.inf
    sim = sim_at(model, {"qpos": qpos.reshape(19, -1)}, max_contacts=1)
    with pytest.warns(ab.AbreastWarning):
        sim.step(2)
    assert not sim.failed[[0, *range(4, 19)]].any() and not sim.lost_contacts.any()


def test_a_box_on_spikes_is_not_thrown():
    heights = np.zeros((41, 41))
    heights[::4, ::4] = 0.1
    sim = ab.Sim(ab.empty_model(floor=False).with_terrain(heights, (3, 3)).with_object(ab.Box((0.3, 0.2, 0.1))), 2)
    sim.qpos[0] = [0.22853169, 0.35148892, 0.10147994, -0.21868479, -0.85303789, -0.45055291, -0.14664771]
    sim.qpos[1] = [0.2062, 0.3367, 0.1217, -0.1957, -0.8462, -0.4242, -0.2563]
    assert sim.contacts().distance[0].min() == pytest.approx(-0.0044, abs=1e-3)  # MuJoCo's
    assert sim.rollout(np.zeros((1, 500, 0))).qpos[1, :, 2].max() < 0.125


def test_boxes_that_tumble_on_jagged_ground_gain_no_energy(rng):
    model = ab.empty_model(floor=False).with_terrain(rng.uniform(0, 0.15, (30, 30)), (3, 3))
    sim = ab.Sim(model.with_object(ab.Box((0.3, 0.2, 0.1))), 43)
    sim.qpos = np.c_[rng.uniform(-0.8, 0.8, (43, 2)), np.full(43, 0.36), rng.normal(size=(43, 4))]
    qpos, qvel, _ = sim.rollout(np.zeros((1, 900, 0)))
    heights = qpos[..., 2] + qvel**2 @ [1, 1, 1, 0.05 / 12, 0.1 / 12, 0.13 / 12] / (2 * 9.81)
    assert (heights - np.minimum.accumulate(heights, axis=1)).max() < 0.03


@pytest.mark.parametrize("joints", ["", '<joint axis="0 0 1"/>'])
def test_shapes_whose_axes_are_constants_can_be_traced(joints):
    """Parallel axes fold to zeros while tracing, where Python would refuse to divide by them."""
    slides = '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>'
    for first, second in itertools.combinations_with_replacement(["sphere", "capsule", "cylinder", "box"], 2):
        body = f'<body>{slides}{joints}<geom type="{second}" size=".1 .2 .3"/></body>'
        xml = f'<mujoco><worldbody><geom type="{first}" size=".1 .2 .3"/>{body}</worldbody></mujoco>'
        assert "@group" in ab.Sim(ab.load(mujoco.MjModel.from_xml_string(xml))).source()


def test_a_cone_whose_slope_is_a_constant_with_a_solver_that_stops_early():
    xml = """<mujoco><option cone="elliptic" iterations="5"/><worldbody><geom type="plane" size="1 1 1"/>
      <body><freejoint/><geom size=".1"/></body></worldbody></mujoco>"""
    sim, data = ab.Sim(ab.load(mj := mujoco.MjModel.from_xml_string(xml))), mujoco.MjData(mj)
    sim.qpos[0, 2] = data.qpos[2] = 0.099
    sim.step(), mujoco.mj_step(mj, data)
    np.testing.assert_allclose(sim.qvel[0], data.qvel, atol=1e-6)


def test_links_whose_centres_cannot_move_still_touch_softly():
    paddle = """<body pos="0 {} 0"><joint axis="0 0 1" damping="0.01"/><inertial pos="0 0 0" mass="0.1" diaginertia="1e-3 1e-3 1e-3"/>
    <geom type="box" pos="0.1 0 0" size="0.05 0.01 0.01"/></body>"""
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{paddle.format(0)}{paddle.format(0.05)}</worldbody></mujoco>")
    sim = ab.Sim(ab.load(spec), 5, vary=["qfrc_applied"])
    sim.params["qfrc_applied"] = [0.05, -0.05]
    sim.step(1000)
    np.testing.assert_allclose(sim.qpos @ [1, -1], 0.2, atol=0.01)
    assert abs(sim.qvel).max() < 1e-3


@pytest.mark.parametrize("count", [3, 40], ids=["unrolled", "looped"])
def test_a_field_of_mocap_bodies(count, rng, device):
    shapes = '<geom size="0.1" pos="0.1 0 0"/><geom type="capsule" size="0.05 0.1" pos="0 0.1 0" euler="20 50 0"/>'
    field = "".join(f'<body mocap="true" pos="{k} 0 0">{shapes}</body>' for k in range(count))
    model = compiled(f"""<mujoco><worldbody>{field}<geom size="0.2" pos="0 0 -0.3"/>
      <body><freejoint/><geom size="0.1"/><geom size="0.08" pos="0.1 0.1 0"/><site name="eye"/></body>
      </worldbody><sensor><rangefinder site="eye"/></sensor></mujoco>""")
    states = random_states(model, rng, 83)
    states["qpos"][:, 0] += np.arange(83) % count
    _, expected = assert_same_step(model, states, device)
    touched = {model.geom_bodyid[geom] for data in expected for geom in data.contact.geom.ravel()}
    assert len(touched) > 0.7 * count and any(data.sensordata[0] > 0 for data in expected)


def test_planes_and_height_fields_pass_through_each_other(rng, device):
    model = compiled("""<mujoco><asset><hfield name="waves" size="1 1 0.1 0.1" nrow="2" ncol="2"/></asset><worldbody>
    <geom name="floor" type="plane" size="0 0 1"/><geom type="hfield" hfield="waves"/>
    <body><freejoint/><geom name="raft" type="hfield" hfield="waves"/></body></worldbody>
    <contact><pair geom1="floor" geom2="raft"/></contact></mujoco>""")
    _, expected = assert_same_step(model, random_states(model, rng), device)
    assert not any(data.ncon for data in expected)


def test_a_pair_of_shapes_without_a_collider_is_refused_by_name():
    model = compiled("""<mujoco><asset><mesh name="tip" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/></asset><worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body pos="0 0 1"><freejoint/><geom name="field" type="sdf" mesh="tip"/></body></worldbody></mujoco>""")
    with pytest.raises(ab.AbreastError, match=r"contacts of a plane with a sdf: .*floor.*field"):
        ab.Sim(ab.load(model), 1)
