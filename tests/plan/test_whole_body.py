"""Inverse kinematics, motions and differential steps of robots that stand on their feet."""

import mujoco
import numpy as np
import pytest
from mobile_robots import BIPED, FEET, on_base
from scipy.spatial import ConvexHull

import abreast as ab

BENT = {"hip_pitch": -0.4, "knee": 0.8, "ankle_pitch": -0.4}


class Biped:
    def __init__(self, folder):
        self.model, oracle = on_base(folder, BIPED, "floating", feet=FEET)
        self.planner = ab.Planner(self.model, threads=1)
        self.coal = oracle(self.planner)
        self.stance = ab.Stance(self.model)
        legs = {f"{side}_{name}": angle for side in ("left", "right") for name, angle in BENT.items()}
        self.home = self.stance.standing(legs | {"raise": -1.0, "elbow": 1.0})

    def centres_of_mass(self, states):
        coal = self.coal
        return np.array([coal.pin.centerOfMass(coal.model, coal.data, coal._arguments(q)[-1]) for q in states])

    def assert_standing(self, states, scene, load=0.0):
        """The soles span x from -0.08 to 0.12, and y from -0.14 to 0.14."""
        self.coal.set_scene(scene)
        assert not any(map(self.coal.collides, states))
        for foot in FEET:
            change = self.coal.pose(states, foot) - self.coal.pose([self.home], foot)
            assert abs(change[:, :3, 3]).max() < 1.3e-3 and abs(change[:, :3, :3]).max() < 5e-3
        mass = self.coal.pin.computeTotalMass(self.coal.model)
        x, y, _ = (mass * self.centres_of_mass(states) + load * self.hand(states)).T / (mass + load)
        assert abs(x - 0.02).max() <= 0.08 + 1e-6 and abs(y).max() <= 0.12 + 1e-6
        return x.max()

    def hand(self, states):
        return self.coal.pose(states, "hand")[:, :3, 3]


@pytest.fixture(scope="module")
def biped(tmp_path_factory):
    return Biped(tmp_path_factory.mktemp("biped"))


@pytest.fixture
def shelf():
    return ab.Scene([ab.Box((0.3, 0.6, 0.02), ab.Pose([0.55, 0, 1.0]))])


def test_standing_puts_the_soles_on_the_ground(biped):
    np.testing.assert_allclose(biped.home[:6], [0, 0, 0.05 + 0.6 * np.cos(0.4), 0, 0, 0], atol=1e-7)


def test_ik_leans_as_far_as_balance_allows(biped, shelf, rng):
    solver = ab.IK(biped.model, "hand", threads=1)
    targets = np.r_[rng.uniform([0.3, -0.4, 0.5], [0.65, 0.4, 0.9], (21, 3)), [[0.85, 0, 0.8], [1.3, 0, 0.7]]]
    result = solver.solve(targets, shelf, near=biped.home, constraints=[biped.stance])
    assert result.solved.tolist() == [True] * 22 + [False]
    np.testing.assert_allclose(biped.hand(result.q[:-1]), targets[:-1], atol=1e-3)
    assert biped.assert_standing(result.q[:-1], shelf) > 0.095

    # A target that the posture already meets leaves it as it is.
    same = solver.solve(biped.hand([biped.home])[0], shelf, start=biped.home, constraints=[biped.stance])
    np.testing.assert_allclose(same.q, biped.home, atol=1e-3)


@pytest.mark.thorough
def test_a_load_in_the_hand_is_balanced(biped, shelf, rng):
    targets = rng.uniform([0.5, -0.2, 0.6], [0.6, 0.2, 0.9], (5, 3))
    stance = ab.Stance(biped.model, load={"hand": 6.0})
    result = ab.IK(biped.model, "hand").solve(targets, shelf, start=biped.home, constraints=[stance])
    assert result.solved.all()
    biped.assert_standing(result.q, shelf, load=6.0)
    assert biped.centres_of_mass(result.q)[:, 0].max() < 0


@pytest.mark.thorough
def test_the_mass_of_an_attached_object_is_balanced(biped):
    scene = ab.Scene()
    scene.attach(ab.Sphere(0.02, name="weight"), "hand", ab.Pose([0.05, 0, 0]), mass=1.5)
    mass = biped.coal.pin.computeTotalMass(biped.coal.model)

    def furthest_forward(states):
        weight = (biped.coal.pose(states, "hand") @ [0.05, 0, 0, 1])[:, :3]
        return ((mass * biped.centres_of_mass(states) + 1.5 * weight) / (mass + 1.5))[:, 0].max()

    target = np.array([0.78, 0, 0.8])
    result = ab.IK(biped.model, "hand").solve(target, scene, start=biped.home, constraints=[biped.stance])
    plan = biped.planner.plan(biped.home, {"hand": target}, scene, timeout=60.0, constraints=[biped.stance])
    assert result.solved and plan.solved, plan.reason
    servo = ab.DifferentialIK(biped.model, "hand", start=biped.home, constraints=[biped.stance])
    steps = [servo.step(biped.home, target, 0.02).q]  # The weight is picked up after the first step.
    for _ in range(150):
        steps.append(servo.step(steps[-1], target, 0.02, scene).q)
    for states in (result.q[None], plan.interpolated(0.01), np.array(steps)):
        assert 0.09 < furthest_forward(states) <= 0.1 + 1e-6


@pytest.mark.thorough
def test_a_hand_goes_under_a_shelf_with_the_feet_still(biped, shelf):
    goal = {"hand": [0.65, 0.1, 0.85]}
    plan = biped.planner.plan(biped.home, goal, shelf, timeout=60.0, constraints=[biped.stance])
    move = biped.planner.move(biped.home, goal, shelf, timeout=60.0, constraints=[biped.stance])
    assert plan.solved and move.solved, plan.reason + move.reason
    for states in (plan.interpolated(0.005), move.q):
        biped.assert_standing(states, shelf)
        np.testing.assert_allclose(biped.hand(states[-1:])[0], goal["hand"], atol=1e-3)


@pytest.mark.thorough
def test_differential_steps_track_and_stop_at_a_shelf_and_at_the_edge_of_balance(biped, shelf):
    servo = ab.DifferentialIK(biped.model, "hand", start=biped.home, constraints=[biped.stance])
    start = biped.hand([biped.home])[0]
    angles = np.linspace(0, 2 * np.pi, 150)
    circle = start + 0.1 * np.c_[np.cos(angles) - 1, np.sin(angles), 0 * angles]
    targets = [*circle, *[[0.55, 0, 0.5]] * 100, *[[0.2, 0.5, 1.2]] * 100, *[[0.5, 3, 0.9]] * 150]
    states = [biped.home]
    for target in targets:
        step = servo.step(states[-1], target, 0.02, shelf, near=biped.home)
        assert step.error[0] == pytest.approx(np.linalg.norm(biped.hand([step.q])[0] - target), abs=1e-6)
        states.append(step.q)
    states = np.array(states)
    biped.assert_standing(states, shelf)
    np.testing.assert_allclose(biped.hand(states[1:151]), circle, atol=1e-3)
    assert biped.coal.distance(states[250]) < 0.011
    assert biped.hand(states[-1:])[0, 1] > 0.7
    assert abs(np.diff(states[:, 6:], axis=0)).max() <= 2 * 0.02 + 1e-9


def test_a_stance_that_cannot_be_kept_is_explained(biped):
    solver = ab.IK(biped.model, "hand")
    with pytest.raises(ab.AbreastError, match="Give it one configuration as start="):
        solver.solve([0.4, 0, 0.8], constraints=[biped.stance])
    with pytest.raises(ab.AbreastError, match=r"only 0\.08 m wide"):
        solver.solve([0.4, 0, 0.8], start=biped.home, constraints=[ab.Stance(biped.model, FEET[:1], margin=0.05)])
    bends = {"left": 1.5, "right": 1.0}
    on_one_leg = biped.stance.standing({f"{side}_{name}": bends[side] * BENT[name] for side in bends for name in BENT})
    lift = 0.6 * (np.cos(0.4) - np.cos(0.6))
    with pytest.raises(ab.AbreastError, match=f"'left_foot' is {lift:.3g} m above another foot"):
        solver.solve([0.4, 0, 0.8], start=on_one_leg, constraints=[biped.stance])
    with pytest.raises(ab.AbreastError, match="no collision shape"):
        ab.Stance(biped.model, ["left_hip"]).standing()
    with pytest.raises(ab.AbreastError, match="left_knee"):
        biped.stance.standing({"left_nee": 1.0})


@pytest.mark.thorough
def test_a_quadruped_turns_its_trunk_on_round_feet(rng):
    legs = "FL", "FR", "RL", "RR"
    feet = [f"{leg}_foot" for leg in legs]
    model = ab.load("go1").with_base("floating", feet=feet)
    stance = ab.Stance(model)
    home = stance.standing({f"{leg}_{name}_joint": x for leg in legs for name, x in (("thigh", 0.8), ("calf", -1.6))})
    kinematics = ab.Kinematics(model, dtype="float64")
    wanted = home + np.c_[rng.uniform(-1, 1, (11, 6)) * [0.04, 0.04, 0.03, 0.2, 0.15, 0.2], np.zeros((11, 12))]
    result = ab.IK(model, "trunk").solve(kinematics.pose(wanted, "trunk"), ab.Scene(), start=home, constraints=[stance])
    assert result.solved.all()
    oracle = model.to_mujoco()
    data = mujoco.MjData(oracle)
    soles = np.array([kinematics.pose(home, foot).position for foot in feet])
    edges = ConvexHull(soles[:, :2]).equations
    for qpos in kinematics.to_qpos(result.q):
        data.qpos = qpos
        mujoco.mj_forward(oracle, data)
        np.testing.assert_allclose([data.body(foot).xpos for foot in feet], soles, atol=1e-3)
        assert (edges @ np.r_[data.subtree_com[1, :2], 1]).max() <= -0.02
