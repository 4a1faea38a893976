"""Planar bases, with and without differential drive."""

import mujoco
import numpy as np
import pytest
from mobile_robots import CART, on_base, sideways_slip

import abreast as ab

PARKED = np.array([0, 0, 0, 0, -1.2, 0.5])


@pytest.fixture(scope="module")
def wheeled(tmp_path_factory):
    model, oracle = on_base(tmp_path_factory.mktemp("cart"), CART, "differential", max_speed=0.8)
    planner = ab.Planner(model, threads=1)
    return planner, oracle(planner)


def room(rng):
    """A wall with a door that is too narrow for the cart to pass sideways, and some pillars."""
    door = rng.uniform(-1, 1)
    walls = [ab.Box((0.1, 20, 1), ab.Pose([1.5, door + side * 10.3, 0.5])) for side in (-1, 1)]
    pillars = [ab.Cylinder(0.1, 1, ab.Pose([x, rng.uniform(-2, 2), 0.5])) for x in (-1.0, 4.2)]
    return ab.Scene(walls + pillars)


@pytest.mark.thorough
def test_a_differential_drive_goes_through_doors_without_sliding(wheeled, rng):
    planner, coal = wheeled
    for seed in range(6):
        scene = room(rng)
        coal.set_scene(scene)
        goal = np.r_[3, rng.uniform(-1, 1), rng.uniform(-3, 3), rng.uniform(-1, 0.3, 3)]
        plan = planner.plan(PARKED, goal, scene, timeout=60.0, seed=seed)
        assert plan.solved, plan.reason
        np.testing.assert_array_equal(plan.path[0], PARKED)
        np.testing.assert_allclose(np.sin((plan.path[-1] - goal) / 2), 0, atol=1e-6)
        assert sideways_slip(plan.interpolated(0.01)).max() < 1e-6
        assert not coal.touches(plan, 0.005)


def test_it_parks_sideways_in_a_gap(wheeled):
    planner, coal = wheeled
    scene = ab.Scene([ab.Box((1, 2, 0.3), ab.Pose([x, 1.3, 0.15])) for x in (-0.89, 0.89)])
    coal.set_scene(scene)
    scene.add(ab.Box((3, 0.1, 0.3), ab.Pose([0, 0.85, 0.15])))
    for plan in planner.plan_batch(PARKED, [PARKED + np.eye(6)[1] * y for y in (0.55, 0.4)], scene, timeout=60.0):
        assert plan.solved, plan.reason
        assert sideways_slip(plan.interpolated(0.01)).max() < 1e-6
        assert not coal.touches(plan, 0.005)


@pytest.mark.thorough
def test_a_move_drives_to_where_the_hand_can_reach(wheeled, rng):
    planner, coal = wheeled
    scene = room(rng)
    coal.set_scene(scene)
    move = planner.move(PARKED, {"hand": [3.0, 1.0, 0.7]}, scene, timeout=60.0)
    assert move.solved and not move.reason
    np.testing.assert_allclose(coal.pose(move.q[-1:], "hand")[0, :3, 3], [3, 1, 0.7], atol=1e-3)
    assert sideways_slip(move.q).max() < 1e-6
    assert abs(np.diff(move.q[:, :2], axis=0)).max() <= 0.8 * 0.01 * 1.001
    assert not any(map(coal.collides, move.q))


def test_a_held_object_is_lifted_without_sliding(wheeled):
    planner, coal = wheeled
    start = np.array([0, 0, 0, 1.0, -0.5, 1.0])
    hand = coal.pose([start], "hand")[0, :3, 3]
    scene = ab.Scene([ab.Box((0.1, 0.1, 0.1), ab.Pose(hand - [0, 0, 0.0799]))])
    scene.attach(ab.Sphere(0.03), "hand", touching=["fore"])
    assert not planner.valid(start, scene)
    plan = planner.plan(start, PARKED - np.eye(6)[0], scene, timeout=60.0)
    assert plan.solved, plan.reason
    assert sideways_slip(plan.path).max() < 1e-6


def test_what_would_make_it_slide_is_refused(wheeled):
    planner, _ = wheeled
    for call in (
        lambda: planner.plan(PARKED, PARKED, constraints=[ab.OnPlane("hand")]),
        lambda: planner.move(PARKED, PARKED, velocity=np.ones(6)),
        lambda: planner.move(PARKED, {"hand": [1, 0, 0.6]}, approach=0.1),
        lambda: planner.follow(PARKED, {"hand": [[1, 0, 0.6], [1, 1, 0.6]]}),
        planner.build_roadmap,
    ):
        with pytest.raises(ab.AbreastError, match="differential drive cannot take"):
            call()
    with pytest.raises(ab.AbreastError, match="needs all of"):
        ab.Planner(planner.model, ["base_y", "swing"])


@pytest.mark.thorough
def test_differential_steps_roll_toward_a_target_behind_a_pillar(wheeled):
    planner, coal = wheeled
    scene = ab.Scene([ab.Cylinder(0.1, 0.4, ab.Pose([0.8, 0.1, 0.2]))])
    coal.set_scene(scene)
    servo = ab.DifferentialIK(planner.model, "hand")
    states = [PARKED]
    for target in ([3, 0, 0.7], [-1, 1.5, 0.7]):
        for _ in range(300):
            states.append(servo.step(states[-1], target, 0.02, scene).q)
    states = np.array(states)
    assert sideways_slip(states).max() < 1e-4
    assert 0.007 < min(map(coal.distance, states)) < 0.02
    np.testing.assert_allclose(coal.pose(states[-1:], "hand")[0, :3, 3], [-1, 1.5, 0.7], atol=1e-3)


@pytest.mark.thorough
def test_a_planar_base_slides_smoothly(tmp_path, rng):
    model, oracle = on_base(tmp_path, CART, "planar")
    planner = ab.Planner(model, threads=1)
    coal = oracle(planner)
    scene = room(rng)
    coal.set_scene(scene)
    move = planner.move(PARKED, {"hand": [3.0, 1.0, 0.7]}, scene, timeout=60.0)
    assert move.solved and not any(map(coal.collides, move.q))


@pytest.mark.parametrize("kind", ["planar", "floating"])
def test_a_base_replaces_a_free_joint_that_starts_tilted(tmp_path, rng, kind):
    (tmp_path / "robot.xml").write_text(
        """<mujoco><worldbody><body name="ball" pos="2 0 0"><freejoint/><geom size=".1"/></body>
        <body name="trunk" pos="1 2 3" euler="20 -30 70"><freejoint/><geom size=".1"/>
        <body name="arm" pos=".1 .2 .3"><joint name="j" axis="1 1 0"/><geom size=".1"/></body></body>
        </worldbody></mujoco>"""
    )
    free = ab.load(tmp_path / "robot.xml")
    model = free.with_base(kind)
    kinematics = ab.Kinematics(model, dtype="float64")
    q = rng.uniform(-1.4, 1.4, (5, len(kinematics.joint_names)))
    np.testing.assert_allclose(kinematics.from_qpos(kinematics.to_qpos(q, free), free), q, atol=1e-9)
    for own in (free, model):
        oracle = own.to_mujoco()
        data = mujoco.MjData(oracle)
        for state, qpos in zip(q, kinematics.to_qpos(q, own), strict=True):
            data.qpos = qpos
            mujoco.mj_kinematics(oracle, data)
            pose = kinematics.pose(state, "arm").matrix()
            np.testing.assert_allclose(pose[:3, 3], data.body("arm").xpos, atol=1e-9)
            np.testing.assert_allclose(pose[:3, :3].ravel(), data.body("arm").xmat, atol=1e-9)


def test_a_bad_base_is_explained(wheeled):
    model = wheeled[0].model
    for arguments, cause in [
        (("hovering",), "planar"),
        (("floating",), "has the joint 'base_x'"),
        (("planar", "hand"), "link on the world"),
        (("planar", None, "hand"), "takes a list"),
    ]:
        with pytest.raises(ab.AbreastError, match=cause):
            model.with_base(*arguments)
