"""What a solved plan must not pass through: with linkages, visual shapes, links that often touch, and endless slides."""

import mujoco
import numpy as np
import pytest
import trimesh
from linkages import four_bar, gantry

import abreast as ab
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.trajopt.torques import Torques

ARM = ["x", "y", "z", "wrist"]


@pytest.fixture(scope="module")
def crane():
    return ab.Planner(gantry(), ARM, threads=1)


def least_distance(model, planner, q, scene, hold=None):
    """By MuJoCo, from the robot to the scene's shapes."""
    joints, count = JointSet(model, planner.joint_names), model.to_mujoco().ngeom
    for name, shape in scene.items():
        model = model.with_object(shape.moved(shape.pose, name), "mocap")
    data, least = mujoco.MjData(mj := model.to_mujoco()), 1.0
    for row in q:
        data.qpos = joints.qpos(row, joints.held_values(hold))
        mujoco.mj_kinematics(mj, data)
        pairs = ((a, b) for a in range(count) for b in range(count, mj.ngeom))
        least = min(least, *(mujoco.mj_geomDistance(mj, data, *pair, 1.0, None) for pair in pairs))
    return least


def test_a_linkages_motion_is_certified_exactly_when_it_is_free(rng, device):
    model, outcomes = four_bar(), []
    planner = ab.Planner(model, device=device, threads=1 if device == "cpu" else None)
    assert planner.joint_names == ("crank",) and planner.ignored_pairs[frozenset(("coupler", "rocker"))] == "neighbours"
    for _ in range(24 if device == "cpu" else 6):
        start, goal = rng.uniform(-1.5, 1.5, (2, 1))
        beak = ab.Kinematics(model).pose((start + goal) / 2, "beak").position + rng.normal(size=3) * 0.005
        scene = ab.Scene([ab.Sphere(0.001, ab.Pose(beak))])
        least = planner.clearance(np.linspace(start, goal, 999), scene, own=False).min()
        outcomes.append(planner.plan(start, goal, scene, timeout=1e-9).solved)
        assert outcomes[-1] == (least > 0) or least < 1e-4
    assert device != "cpu" or 2 < sum(outcomes) < 22
    assert least == pytest.approx(
        max(least_distance(model, planner, np.linspace(start, goal, 999), scene), 0), abs=1e-5
    )


def test_ik_drives_a_linkage():
    model = four_bar()
    targets = ab.Kinematics(model).pose([[-2.0], [0.5], [2.5]], "beak")
    np.testing.assert_allclose(np.sin((ab.IK(model, "beak").solve(targets).q[:, 0] - [-2, 0.5, 2.5]) / 2), 0, atol=1e-3)
    with pytest.raises(ab.AbreastError, match="it follows 'crank'"):
        ab.IK(model, "beak", ["crank", "rocker"])


def test_a_linkages_torque_is_the_rate_of_its_energy():
    model = four_bar(up="0 1 1")
    joints, data = JointSet(model), mujoco.MjData(mj := model.to_mujoco())

    def energy(t):
        q, qd = 0.4 + 3 * t + 2.5 * t * t, 3 + 5 * t
        data.qpos, data.qvel = (
            joints.qpos([q], []),
            np.subtract(*(joints.qpos([q + h * qd], []) for h in (1e-6, -1e-6))) / 2e-6,
        )
        mujoco.mj_forward(mj, data)
        mujoco.mj_energyPos(mj, data)
        mujoco.mj_energyVel(mj, data)
        return data.energy.sum()

    torque = np.sum(Torques(model, joints).parts([0.4], [3.0], [5.0], []))
    assert 3 * torque == pytest.approx((energy(1e-4) - energy(-1e-4)) / 2e-4, rel=1e-3)


def test_closed_fingers_reach_further_and_may_meet(crane):
    table, low, closed = ab.Scene([ab.Box((1, 1, 0.1), ab.Pose([0, 0, -0.05]))]), [0, 0, 0.012, 0], {"left_driver": 0.6}
    for hold, solved in ((None, True), (closed, False)):
        assert (least_distance(crane.model, crane, [low], table, hold) > 0) == solved
        assert crane.plan([0, 0, 0.3, 0], low, table, hold).solved == solved
    assert crane.plan([0, 0, 0.3, 0], [0, 0, 0.1, 0], table, closed) and crane.valid([0, 0, 0.3, 0], table, closed)


def test_slides_without_limits_go_far_and_round_things(crane):
    wall = ab.Scene([ab.Box((0.002, 16, 16), ab.Pose([11, 0, 0]))])
    plan = crane.plan([0, 0, 0, 0], [20, 0, 0, 1], wall, timeout=20.0)
    assert plan.path[-1].tolist() == [20, 0, 0, 1] and crane.valid(plan.interpolated(0.005), wall).all()
    plan = crane.plan([0, 0, 0, 0], {"tip": [-30.0, 12.0, 1.0]})
    np.testing.assert_allclose(plan.path[-1, :3], [-30, 12, 1], atol=1e-3)


def test_a_held_slide_without_limits_lengthens_the_arm(rng):
    """The wire meets only the middle of the arc, which the tangents of coarse stretches pass by."""
    link = '<body><joint range="0 180"/><geom size="0.01"/><body><joint name="out" type="slide" axis="1 0 0"/><geom size="0.01"/></body></body>'
    planner = ab.Planner(
        ab.load(mujoco.MjSpec.from_string(f"<mujoco><worldbody>{link}</worldbody></mujoco>")), ["joint0"]
    )
    for angle in rng.uniform(0.1, 2.9, 20):
        wire = ab.Scene([ab.Capsule(0.001, 1.0, ab.Pose(8 * np.array([np.cos(angle), np.sin(angle), 0])))])
        assert not planner.plan([0], [3], wire, {"out": 8.0}, timeout=1e-9)
        assert planner.plan([0], [3], wire, {"out": 7.97}, timeout=1e-9)


@pytest.mark.thorough
def test_a_linkage_picks_with_its_true_width(crane):
    picker = ab.TaskPlanner(crane, ab.Gripper("tip", "left_driver", 0.07))
    scene = ab.Scene([ab.Box((1, 1, 0.1), ab.Pose([0, 0, -0.05]))])
    block = ab.Item("block", [ab.Box((0.03, 0.03, 0.06), ab.Pose([0, 0, 0.03]))], ab.Pose([0.2, 0, 0]))
    mat = ab.Surface("mat", (0.1, 0.1), ab.Pose([-0.2, 0.1, 0]))
    schedule = picker.solve([0, 0, 0.3, 0], [block], [mat], {"block": "mat"}, scene, seeds=0)
    assert schedule.solved, schedule.reason
    pick, place, _ = schedule.steps
    assert 0 < pick.hold["left_driver"] < place.hold["left_driver"]
    assert least_distance(crane.model, crane, pick.move.q[::5], pick.scene, pick.hold) > 0


def box(xyz, size, tag="collision"):
    return f'<{tag}><origin xyz="{xyz}"/><geometry><box size="{size}"/></geometry></{tag}>'


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """A boom, and a flap on it that bears a flag with only a visual shape. The flap is in the bank for most swings."""
    from urdfs import Urdfs

    def joint(name, kind, parent, xyz="0 0 0", axis="0 0 1", limits='lower="-1" upper="1"'):
        limit = f'<axis xyz="{axis}"/><limit {limits} effort="1" velocity="1"/>'
        return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{name}"/><origin xyz="{xyz}"/>{limit}</joint>'

    links = {
        "base": box("0 0 0", "0.02 0.02 0.02"),
        "pit": box("0 0 -0.1", "9 9 0.1", "visual"),
        "bank": box("0.3 0.2 0.2", "0.35 0.6 0.6"),
        "boom": box("0.05 0 0", "0.1 0.02 0.02") + box("0.05 0 0.3", "0.1 0.02 0.02"),
        "flap": box("0.1 0 0", "0.2 0.02 0.02"),
        "flag": box("0.05 0 0", "0.1 0.02 0.02", "visual"),
    }
    joints = joint("pit", "fixed", "base") + joint("bank", "fixed", "base") + joint("boom", "revolute", "base")
    joints += joint("flap", "revolute", "boom", "0.1 0 0", "0 -1 0", 'lower="-0.1" upper="2"')
    joints += joint("flag", "fixed", "flap", "0.21 0 0")
    text = "".join(f'<link name="{name}">{shapes}</link>' for name, shapes in links.items())
    return ab.Planner(ab.load(Urdfs(tmp_path_factory.mktemp("gate")).write(text + joints)), threads=1)


def test_a_visual_shape_meets_obstacles_and_other_links(gate):
    ball = ab.Scene([ab.Sphere(0.01, ab.Pose([0.38 * np.cos(0.9), -0.38 * np.sin(0.9), 0]), "ball")])
    assert gate.touching([-0.9, 0], ball) == ("flag", "ball")
    plan = gate.plan([-1, 0], [-0.8, 0], ball)
    assert len(plan.path) > 2 and gate.valid(plan.interpolated(0.001), ball).all()
    assert "visual shapes count" in gate.plan([-1, 0], [-0.9, 0], ball).reason
    assert {"flag", "boom"} <= set(gate.plan([-1, 0], [-1, 2]).reason.replace(".", "").split("'"))
    assert gate.valid([-1, 0], ab.Scene([ab.Sphere(0.01, ab.Pose([2, 2, -0.1]))]))  # What cannot move is scenery.


def test_links_that_often_touch_are_tested_when_they_start_apart(gate):
    apart, inside, other = [-1, 0], [0.3, 0], [0.8, 0]
    assert "start apart" in gate.ignored_pairs[frozenset(("bank", "flap"))]
    for query in (gate.plan, lambda *ends: gate.move(*ends, seeds=0)):
        assert "'bank'" in query(apart, inside).reason and query(inside, other).solved and gate.valid(inside)
    plans = gate.plan_batch([apart, inside, apart], [inside, other, apart])
    assert [plan.solved for plan in plans] == [False, True, True]
    assert "'bank'" in gate.plan(apart, {"flag": ab.Kinematics(gate.model).pose(inside, "flag")}).reason
    assert ab.Planner(gate.model, ignore=[("bank", "flap"), ("bank", "flag")]).plan(apart, inside)


def test_a_robot_without_any_shape_is_refused(urdfs):
    with pytest.raises(ab.AbreastError, match="has a shape"):
        ab.Planner(ab.load(urdfs.arm()))


def test_a_fixed_links_visual_shapes_block_the_arm_and_stand_on_anything(tmp_path):
    def link(name, at, size):
        shape = f'<origin xyz="{at}"/><geometry><box size="{size}"/></geometry>'
        return f'<link name="{name}"><visual>{shape}</visual></link>'

    (tmp_path / "r.urdf").write_text(
        f'<robot name="r">{link("base", "0 0 0", ".1 .1 .1")}{link("post", ".5 .15 .2", ".05 .05 .6")}'
        f'{link("arm", ".4 0 .2", ".6 .02 .02")}<joint name="f" type="fixed"><parent link="base"/><child link="post"/></joint>'
        '<joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>'
        '<limit lower="-2" upper="2" effort="1" velocity="1"/></joint></robot>'
    )
    planner = ab.Planner(ab.load(tmp_path / "r.urdf"), threads=1)
    table = ab.Scene([ab.Box((2, 2, 0.1))])
    assert planner.plan([0.5], [1.5], table).solved
    assert planner.valid([[0.8], [0.3]], table).tolist() == [True, False]
    blocked = planner.plan([-1.0], [1.0], table, timeout=0.05)
    assert not blocked.solved and "'post'" in blocked.reason


def test_a_closed_mesh_is_solid_however_its_faces_were_saved(panda):
    ring = trimesh.creation.torus(6.0, 2.0, 8, 6)
    saved = np.array(ring.faces)
    for faces in (saved[:, ::-1], np.r_[saved, saved[:1]], np.r_[saved, saved[:, ::-1]]):
        scene = ab.Scene([ab.Mesh((ring.vertices, faces), ab.Pose([6, 0, 0]))])
        assert not panda.valid([0, -0.4, 0, -2.2, 0, 1.8, 0.8], scene)


WALL_WITH_A_SLOT = """<mujoco><compiler angle="radian"/><worldbody><body name="base">
  <geom type="box" size="0.2 0.005 0.2" pos="0.3 0 0.224"/><geom type="box" size="0.2 0.005 0.2" pos="0.3 0 -0.224"/>
  <body name="turret"><joint name="pan" axis="0 0 1" range="-1 1"/><geom size="0.01"/>
    <body name="ball"><joint name="lift" axis="0 1 0" range="-0.8 0.8"/><geom size="0.02" pos="0.35 0 0"/>
</body></body></body></worldbody></mujoco>"""


@pytest.mark.thorough
def test_a_slot_that_is_narrower_than_a_cell_of_a_pair_map_is_passed(rng):
    model = ab.load(mujoco.MjSpec.from_string(WALL_WITH_A_SLOT))
    planner = ab.Planner(model, threads=1)
    assert any(planner._collisions._pair_maps.values())
    data = mujoco.MjData(mj := model.to_mujoco())

    def to_wall(q):
        data.qpos = q
        mujoco.mj_kinematics(mj, data)
        return min(mujoco.mj_geomDistance(mj, data, wall, 3, 1.0, None) for wall in (0, 1))

    states = rng.uniform(-0.2, 0.2, (1000, 2))
    distances = np.array([to_wall(q) for q in states])
    decided = abs(distances) > 1e-4
    assert (planner.valid(states) == (distances > 0))[decided].all()
    for seed in range(5):
        plan = planner.plan([-0.8, 0.5], [0.8, 0.6], seed=seed, timeout=10.0)
        assert plan.solved, plan.reason
        assert min(map(to_wall, plan.interpolated(0.002))) > 0
        assert plan.length < 2.2  # The shortest path is 1.95 long.
