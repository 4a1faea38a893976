"""Both contact models, against closed forms."""

import mujoco
import numpy as np
import pytest
from rigs import FRICTION, GRAVITY, on_slope, pile, stack

import abreast as ab

ANGLES = np.radians([10, 20, 35])
MODELS = pytest.mark.parametrize("contact", ["soft", "closed_form"])


def travel(shape, contact, device):
    """Along each slope, after one second and after two."""
    sim, places = ab.Sim(on_slope(shape, 0), 3, device, vary=["gravity"], contact=contact), []
    sim.params["gravity"] = GRAVITY * np.c_[np.sin(ANGLES), 0 * ANGLES, -np.cos(ANGLES)]
    for _ in range(2):
        sim.step(500)
        places.append(np.array(sim.qpos)[:, 0])
    return places


@MODELS
def test_a_box_sticks_or_slides(contact, device):
    first, second = travel("box", contact, device)
    assert (abs(second - first)[:2] < ([6e-4, 2e-3] if contact == "soft" else 1e-6)).all()
    assert second[2] / 2 == pytest.approx(GRAVITY * (np.sin(ANGLES[2]) - FRICTION * np.cos(ANGLES[2])), rel=0.01)


@MODELS
def test_a_ball_rolls(contact, device):
    np.testing.assert_allclose(travel("sphere", contact, device)[1] / 2, 5 / 7 * GRAVITY * np.sin(ANGLES), rtol=0.01)


def test_spinning_and_rolling_friction_in_closed_form(device):
    ball = ab.Sphere(0.1, ab.Pose([0, 0, 0.1]))
    sim = ab.Sim(
        ab.empty_model().with_object(ball, mass=1.0, friction=(1.0, 0.002, 0.003)), 2, device, contact="closed_form"
    )
    sim.qvel = [[0, 0, 0, 0, 0, 10], [1, 0, 0, 0, 10, 0]]
    sim.step(500)
    qvel = np.asarray(sim.qvel)
    assert 10 - qvel[0, 5] == pytest.approx(0.002 * GRAVITY / 0.004, rel=0.01)
    assert 10 - qvel[1, 4] == pytest.approx(0.003 * GRAVITY / 0.014, rel=0.01)


@MODELS
def test_a_stack_stands(contact, device):
    sim = ab.Sim(stack(), device=device, contact=contact)
    start = np.array(sim.qpos)[0, -7:-4]
    sim.step(2000)
    assert abs(np.asarray(sim.qpos)[0, -7:-4] - start).max() < 0.002
    assert np.asarray(sim.contact_force("floor"))[0, 2] == pytest.approx(-5 * GRAVITY, rel=0.01)


def test_closed_form_keeps_momentum_and_gains_no_energy(rng):
    spec = (
        ab.empty_model(floor=False)
        .with_object(ab.Box((0.2, 0.1, 0.1)))
        .with_object(ab.Cylinder(0.05, 0.2, ab.Pose([0.3, 0, 0])))
        .source.spec()
    )
    spec.option.gravity = [0, 0, 0]
    sim = ab.Sim(ab.load(spec), 37, contact="closed_form", dtype="float64")
    sim.qpos[:, 10:], sim.qvel[:, 0], mj = rng.normal(size=(37, 4)), 1.0, sim.model.to_mujoco()
    sim.step(300)
    masses, speeds = mj.body_mass[1:], sim.qvel.reshape(37, 2, 6)
    np.testing.assert_allclose(masses @ speeds[..., :3], np.tile([masses[0], 0, 0], (37, 1)), atol=1e-9)
    assert (((speeds**2) * np.c_[np.outer(masses, [1, 1, 1]), mj.body_inertia[1:]]).sum((1, 2)) < 0.9 * masses[0]).all()


def test_a_robot_stands_in_closed_form():
    model = ab.load("go1", self_collision=False, actuators=ab.Servo(80, 2))
    spec = model.source.spec()
    spec.option.noslip_iterations = 20  # Otherwise soft feet creep outwards, which lowers the trunk.
    sims = [ab.Sim(ab.load(spec)), ab.Sim(model, contact="closed_form")]
    for sim in sims:
        sim.reset(0)
        sim.step(1500)
    assert sims[1].qpos[0, 2] == pytest.approx(sims[0].qpos[0, 2], abs=0.005) and abs(sims[1].qvel).max() < 0.02


@MODELS
def test_a_snapshot_goes_on_exactly(contact, rng, tmp_path):
    model = pile(4)
    sim = ab.Sim(model, 13, vary=["body_mass"], contact=contact)
    sim.qvel, sim.params["body_mass"] = (
        rng.normal(size=sim.qvel.shape),
        sim.params["body_mass"] * rng.uniform(1, 2, (13, 1)),
    )
    sim.step(150)
    assert sim.contacts().count.min() > 0
    sim.snapshot().save(tmp_path / "now.npz")
    sim.step(100)
    future, saved, sources = sim.qpos.copy(), ab.Snapshot.load(tmp_path / "now.npz"), rng.integers(13, size=13)
    sim.restore(saved[sources])
    sim.restore(saved[5], mask=np.arange(13) < 2)
    sim.contacts()
    sim.step(100)
    np.testing.assert_array_equal(sim.qpos, future[[5, 5, *sources[2:]]])


def test_a_saved_snapshot_holds_the_mounted_sensors(tmp_path):
    sensors = {"imu": ab.Imu("body1", gyro_noise=0.1, gyro_drift=0.1), "ray": ab.RangeFinder("body1")}
    sim, other = (ab.Sim(on_slope("sphere", 20), 3, sensors=sensors) for _ in range(2))
    sim.step(5)
    sim.read("imu")
    sim.snapshot().save(tmp_path / "now.npz")
    other.restore(ab.Snapshot.load(tmp_path / "now.npz"), params=False)
    np.testing.assert_array_equal(other.read("imu").gyro, sim.read("imu").gyro)


def test_a_snapshot_that_does_not_fit_changes_nothing(tmp_path):
    sim, other = ab.Sim(on_slope("box", 0), 3), ab.Sim(on_slope("box", 0), 3, vary=["gravity"])
    other.qpos += 1
    (tmp_path / "bad").write_bytes(b"PK nothing")
    np.savez(tmp_path / "new.npz", format_version=99, time=[0.0])
    for call, message in [
        (lambda: sim.restore(other.snapshot()), "params=False"),
        (lambda: sim.restore(ab.Sim(stack(2), 3).snapshot()), "same model"),
        (lambda: sim.restore(sim.snapshot()[:2]), "2 worlds cannot fill 3"),
        (lambda: sim.snapshot()[3], "0 to 2"),
        (lambda: ab.Snapshot.load(tmp_path / "bad"), "damaged"),
        (lambda: ab.Snapshot.load(tmp_path / "new.npz"), "format 99"),
        (lambda: ab.Sim(sim.model, contact="closed"), "closed_form"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            call()
    assert not sim.qpos[:, 0].any()
    sim.restore(other.snapshot(), params=False)
    assert sim.qpos[:, 0].all()


def test_a_scene_from_python(rng):
    go1, turn = ab.load("go1", floor=False, self_collision=False), ab.Pose([0.3, 0, 0.2], [0, 0, 0, 1])
    heights = rng.uniform(0.1, 0.3, (4, 5))
    model = ab.empty_model().with_robot(go1, prefix="a_").with_robot(go1, turn, "b_")
    model = model.with_terrain(heights, (4, 3), ab.Pose([10, 0, 0])).with_object(
        ab.Sphere(0.01, ab.Pose([11, -0.5, 0])), "mocap"
    )
    data = mujoco.MjData(mj := model.to_mujoco())
    mujoco.mj_resetDataKeyframe(mj, data, mj.key("standing").id)
    mujoco.mj_forward(mj, data)
    standing = go1.to_mujoco().key("standing").qpos
    np.testing.assert_allclose(
        data.qpos, [*standing, *(standing[:3] + turn.position), 0, 0, 0, 1, *standing[7:]], atol=1e-12
    )
    np.testing.assert_allclose(data.mocap_pos, [[11, -0.5, 0]])
    roots = {frozenset(pair) for pair in mj.body_rootid[mj.geom_bodyid[data.contact.geom]].tolist()}
    assert frozenset(mj.body(name).rootid[0] for name in ("a_trunk", "b_trunk")) in roots and min(map(len, roots)) == 2
    assert model.link_names == tuple(mj.body(k).name for k in range(mj.nbody))
    ground = 1 - mujoco.mj_rayHfield(mj, data, mj.geom("terrain").id, [11, -0.5, 1.0], [0, 0, -1.0])
    assert ground == pytest.approx(heights[1, 3], abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.with_object("cube"), "ab.Box"),
        (lambda model: model.with_object(ab.Sphere(1), "fre"), "Did you mean 'free'"),
        (lambda model: model.with_object(ab.Sphere(1), mass=-1), "above zero"),
        (lambda model: model.with_object(ab.Sphere(1, name="a")).with_object(ab.Sphere(1, name="a")), "named 'a'"),
        (lambda model: model.with_object(ab.Sphere(1), solref=(0.004, 0)), "damping ratio above zero"),
        (lambda model: model.with_object(ab.Sphere(1), solref=(-1000, 1)), "both negated"),
        (lambda _: ab.empty_model(cone="eliptic"), "Did you mean 'elliptic'"),
        (lambda _: ab.empty_model(impratio=0), "above zero"),
        (lambda model: model.with_terrain([1, 2], (1, 1)), "rows, columns"),
        (lambda model: model.with_robot(ab.load("go1")), "floor=False"),
    ],
)
def test_mistakes_in_a_scene_are_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call(ab.empty_model())


def test_a_scene_keeps_the_friction_options_that_it_starts_with():
    options = ab.empty_model(cone="elliptic", impratio=10).with_object(ab.Sphere(1)).to_mujoco().opt
    assert (options.cone, options.impratio) == (mujoco.mjtCone.mjCONE_ELLIPTIC, 10)


def test_thin_bodies_rest_on_the_floor_in_closed_form():
    lying = [1, 0, 1, 0]
    shapes = [ab.Box((0.6, 0.01, 0.01), ab.Pose([0, 0, 0.02])), ab.Capsule(0.004, 0.14, ab.Pose([0, 1, 0.02], lying))]
    sim = ab.Sim(ab.empty_model().with_object(shapes[0]).with_object(shapes[1]), contact="closed_form")
    sim.step(1000)
    np.testing.assert_allclose(sim.qpos[0, [2, 9]], [0.005, 0.004], atol=5e-4)
    assert abs(sim.qvel).max() < 0.01
