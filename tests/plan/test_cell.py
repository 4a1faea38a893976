"""Cells, the follower, depth frames and the grasp sampler, against MuJoCo and closed forms."""

import os
import re
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import abreast as ab
from abreast.plan.cell.pinches import FingerSize, find_pinches

TOOL = "panda_hand_tcp"
GRIPPER = ab.Gripper(TOOL, "panda_finger_joint1", opening=0.08)
START = [0, -0.4, 0, -2.2, 0, 1.8, 0.8]
LIMITS = ab.Limits(max_acceleration=6.0, max_jerk=100.0)
TABLE = ab.Box((0.6, 1.2, 0.04), ab.Pose([0.55, 0, -0.02]), name="table")
BLOCK = ab.Item("block", [ab.Box((0.04, 0.06, 0.05))], ab.Pose([0.5, -0.2, 0.025]), mass=0.2)
MAT = ab.Surface("mat", (0.1, 0.1), ab.Pose([0.5, 0.3, 0]))
CAMERA = ab.RayCamera("world", ab.Pose([0.55, -0.2, 0.6], [1, 0, 1, 0]), width=160, height=120, field_of_view=0.5)
VARY = ["body_mass", "geom_friction"]
ROOT = Path(__file__).parents[2]
BENCHMARK = ROOT / "benchmarks/bin_picking.py"
MENAGERIE = Path(os.environ.get("MENAGERIE", "no Menagerie"))


@pytest.fixture(scope="module")
def cell():
    return ab.Cell(ab.load("panda"), ab.Scene([TABLE]), [BLOCK], GRIPPER, start=START, threads=1)


@pytest.fixture(scope="module")
def schedule(cell):
    planner = ab.TaskPlanner(cell.planner, GRIPPER)
    return planner.solve(cell.start, cell.items, [MAT], {"block": "mat"}, cell.scene, limits=LIMITS)


@pytest.fixture(scope="module")
def shared_sim(cell):
    return cell.sim(5, threads=1, vary=VARY, sensors={"camera": CAMERA})


@pytest.fixture
def sim(shared_sim):
    start = shared_sim.snapshot()
    yield shared_sim
    shared_sim.restore(start)


def test_a_cell_stands_still_and_its_planner_sees_what_its_simulation_does(cell, sim):
    sim.step(500)
    assert_allclose(cell.configuration(sim), np.tile(START, (5, 1)), atol=1e-5)
    assert_allclose(cell.items_in(sim, 3)[0].pose.matrix(), BLOCK.pose.matrix(), atol=2e-5)
    model = cell.model.to_mujoco()
    data = mujoco.MjData(model)
    data.qpos = sim.qpos[0]
    data.qpos[:7] = q = [-0.3, 0.45, 0, -2.1, 0, 2.5, 0.8]
    mujoco.mj_kinematics(model, data)
    arm = [k for k in range(model.ngeom) if model.geom(k).name.startswith(("panda_hand", "panda_left", "panda_right"))]
    gap = min(mujoco.mj_geomDistance(model, data, k, model.geom("block").id, 1.0, None) for k in arm)
    scene = cell.scene_with(cell.items_in(sim))
    scene.remove("table")
    assert 0 < gap < 0.1 and cell.planner.clearance(q, scene, own=False) == pytest.approx(gap, abs=1e-4)


def test_a_schedule_moves_the_item_if_friction_can_bear_it(cell, sim, schedule):
    """Two fingers that press with F hold a weight of up to 2 μ F."""
    friction = np.array([1.0, 0.4, 0.1, 0.1, 0.05])
    masses = np.array([0.05, 0.6, 0.7, 1.1, 0.5]) * 2 * friction * GRIPPER.force / 9.81
    masses[-1] *= 4
    sim.params["body_mass"][:, cell.model.link_names.index("block")] = masses
    sim.params["geom_friction"][:, sim.geom_names.index("block"), 0] = friction
    run = cell.follower(sim).run(schedule)
    misses = np.linalg.norm(sim.pose("block").position - schedule.poses["block"].position, axis=1)
    assert (misses[:3] < 0.003).all() and (misses[3:] > 0.3).all()
    held_width = 2 * schedule.steps[1].hold[GRIPPER.joint]
    assert run.error[0] < 0.003 and run.width[0].min() == pytest.approx(held_width, abs=0.001)
    assert_allclose(run.q[:, -1], np.tile(START, (5, 1)), atol=1e-4)
    assert run.t[-1] == pytest.approx(sim.time[0]) and schedule.duration < run.t[-1] < schedule.duration + 3


def test_the_same_controls_follow_the_move_in_mujoco(cell, sim):
    move = cell.planner.move(START, [1.2, 0.2, -0.5, -1.5, 1.0, 2.4, -1.0], cell.scene, limits=LIMITS)
    model = cell.model.to_mujoco()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    replayed = []

    def replay():
        data.ctrl = sim.ctrl[0]
        mujoco.mj_step(model, data)
        replayed.append(data.qpos[:7].copy())

    run = cell.follower(sim).run(move, dt=model.opt.timestep, watch=replay)
    assert_allclose(replayed[4::5], move.q[1:], atol=1e-4)
    assert_allclose(run.q_desired[0, ::5], move.q, atol=1e-6)
    assert run.error.max() < 1e-4


def test_each_world_runs_its_own_program_whatever_its_neighbours_do(cell, sim):
    follower, start = cell.follower(sim), sim.snapshot()
    moves = [cell.planner.move(START, np.add(START, shift), cell.scene, limits=LIMITS) for shift in (0.1, -0.3)]
    programs = [moves[0], None, [ab.Grip(0.03), moves[1], ab.Pause(0.5)], ab.Grip(0.05), []]
    run = follower.run_each(programs)
    assert_allclose(run.q[:, -1] - START, np.outer([0.1, 0, -0.3, 0, 0], np.ones(7)), atol=1e-4)
    assert_allclose(run.width[:, -1], [0.08, 0.08, 0.03, 0.05, 0.08], atol=1e-4)
    assert run.durations[2] == pytest.approx(0.6 + moves[1].duration + 0.5, abs=0.005) and not run.durations[1]
    sim.restore(start)
    assert (follower.run(programs[2]).q[0] == run.q[2]).all()


def test_mistakes_are_explained(cell, sim):
    follower = cell.follower(sim)
    elsewhere = cell.planner.move(np.add(START, 0.2), START)
    cloud = ab.PointCloud([[1, 1, 1]], name="seen")
    for call, words in [
        (lambda: follower.run(elsewhere), "Plan from where the robot is"),
        (lambda: follower.run(ab.Move.failed("Blocked.", cell.joint_names)), "not solved. Blocked"),
        (lambda: follower.run(cell.planner.plan(START, START)), "Planner.move"),
        (lambda: follower.run(ab.Grip(0.2)), "opens to 0.08"),
        (lambda: ab.Cell(cell.robot, gripper=ab.Gripper(TOOL, GRIPPER.joint, opening=80)), "part by 0.08 m"),
        (lambda: follower.run_each([None]), "each of 5 worlds"),
        (lambda: ab.Follower(sim, "arm").run(ab.Grip(0)), "needs a gripper"),
        (lambda: ab.Follower(ab.Sim(cell.robot), "arm"), "no position servo"),
        (lambda: cell.place(sim, "blok", ab.Pose()), "Did you mean 'block'"),
        (lambda: cell.configuration(ab.Sim(cell.robot)), "same cell"),
        (lambda: ab.Cell(cell.robot, ab.Scene([cloud])).model, "is a measurement"),
        (lambda: ab.Cell(cell.robot, items=[BLOCK, BLOCK]).model, "two links, obstacles or items"),
        (lambda: ab.DepthFrame(np.ones((2, 2), np.uint16), (1, 1, 0, 0), ab.Pose()).cloud(), "millimetres"),
    ]:
        with pytest.raises(ab.AbreastError, match=words):
            call()
    assert not sim.time.any()


def test_a_planner_alternates_between_an_empty_hand_and_different_loads(cell):
    empty, short, long = cell.scene, cell.scene, cell.scene
    short.attach(ab.Sphere(0.05, name="load"), TOOL, touching=cell.fingers.hand_links)
    long.attach(ab.Box((0.02, 0.02, 0.8), ab.Pose([0, 0, 0.4]), "load"), TOOL, touching=cell.fingers.hand_links)
    order = [empty, short, empty, short, long, empty, long, short]
    assert [bool(cell.planner.valid(START, scene)) for scene in order] == [scene is not long for scene in order]


def test_scattered_items_are_apart_and_depend_only_on_their_seed(cell):
    items = [ab.Item(f"part{k}", BLOCK.shapes) for k in range(6)]
    heap = ab.Cell(cell.robot, items=items, gripper=GRIPPER, start=START)
    many, few = heap.sim(9), heap.sim(2)
    heap.scatter(many, [0.6, 0, 0.1], (0.1, 0.2), seed=3)
    heap.scatter(few, [0.6, 0, 0.1], (0.1, 0.2), seed=10)
    assert (many.qpos[7:] == few.qpos).all()
    model = heap.model.to_mujoco()
    data = mujoco.MjData(model)
    for data.qpos in many.qpos:
        mujoco.mj_forward(model, data)
        assert (
            data.ncon == 0
            and (abs(data.xpos[-6:, :2] - [0.6, 0]) <= [0.05, 0.1]).all()
            and data.xpos[-6:, 2].min() > 0.14
        )


ARM = """<mujoco><default><general ctrlrange="-1 1"/></default><worldbody>
<body name="upper" gravcomp="0.5"><joint name="shoulder" axis="0 1 0" damping="2" stiffness="3"/>
<geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0"/>
<body name="fore" pos="0.3 0 0"><joint name="elbow" axis="0 1 0" frictionloss="0.2"/>
<geom type="capsule" size="0.03" fromto="0 0 0 0.3 0 0"/></body></body></worldbody>
<actuator><motor joint="shoulder" gear="50"/><position joint="elbow" kp="20" kv="1" gear="2" ctrlrange="-9 9"/></actuator>
<keyframe><key name="home" ctrl="0 0"/></keyframe></mujoco>"""


def test_a_file_keeps_its_servos_and_its_motors_become_servos():
    scene = ab.Scene()
    scene.attach(ab.Box((0.05, 0.05, 0.05), ab.Pose([0.35, 0, 0]), "tool"), "fore", mass=1.5)
    cell = ab.Cell(ab.load(mujoco.MjSpec.from_string(ARM)), scene, start=[0.3, -0.5])
    model = cell.model.to_mujoco()
    assert model.actuator_gainprm[0, 0] == 20 and model.body("tool").mass == 1.5
    assert_allclose(model.actuator_forcerange[1], [-50, 50])
    t = np.linspace(0, 2, 101)[:, None]
    q, qd = (
        cell.start + (1 - np.cos(np.pi * t / 2)) ** 2 / 4,
        (1 - np.cos(np.pi * t / 2)) * np.sin(np.pi * t / 2) * np.pi / 4,
    )
    move = ab.Move(True, t[:, 0], q[:, ::-1], np.tile(qd, 2), 0 * q, True, "", ("elbow", "shoulder"))
    run = cell.follower(cell.sim()).run(move)
    assert run.error[0] < 0.003 and np.isnan(run.width).all()


STIFF_HAND = """<mujoco><default><geom type="box" size="0.01 0.005 0.02"/></default><worldbody>
<body name="palm"><joint name="lift" type="slide" range="0 1"/><geom pos="0 0 -0.1"/><site name="tool"/>
<body name="left" pos="0 0.005 0"><joint name="left" type="slide" axis="0 1 0" range="0 0.04" frictionloss="50"/><geom/></body>
<body name="right" pos="0 -0.005 0"><joint name="right" type="slide" axis="0 -1 0" range="0 0.04" frictionloss="50"/><geom/></body>
</body></worldbody><equality><joint joint1="right" joint2="left"/></equality></mujoco>"""


def test_friction_in_a_grippers_joints_does_not_stall_its_servo():
    gripper = ab.Gripper("tool", "left", opening=0.08, force=20.0)
    cell = ab.Cell(ab.load(mujoco.MjSpec.from_string(STIFF_HAND)), gripper=gripper, start=[0.5])
    run = cell.follower(cell.sim()).run(ab.Grip(0.02))
    assert run.width[0, -1] == pytest.approx(0.02, abs=1e-3)


def test_a_cloud_takes_the_same_pictures_as_a_map(rng):
    depth = rng.uniform(0.5, 1.5, (3, 4))
    matrix = np.array([[50.0, 0, 1.5], [0, 60, 1], [0, 0, 1]])
    rows, columns = np.indices(depth.shape)
    expected = np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(matrix).T * depth[..., None]
    for intrinsics in ((50, 60, 1.5, 1), matrix, matrix.ravel()):
        assert_allclose(ab.DepthFrame(depth, intrinsics, ab.Pose()).points(), expected, atol=1e-6)
    with pytest.raises(ab.AbreastError, match="millimetres"):
        ab.DepthFrame(1000 * depth, matrix, ab.Pose()).cloud()


def test_a_depth_frame_shows_each_worlds_surfaces(cell, sim):
    heights = np.linspace(0.025, 0.2, 5)
    cell.place(sim, "block", ab.Pose(np.c_[np.full((5, 2), [0.52, -0.17]), heights]))
    for frame, height in zip(ab.depth_frames(sim, "camera"), heights, strict=True):
        points = frame.cloud().in_world()
        top = points[points[:, 2] > height + 0.0249]
        assert_allclose(
            [top.min(0), top.max(0)], [[0.5, -0.2, height + 0.025], [0.54, -0.14, height + 0.025]], atol=0.002
        )
        assert abs(points[:, 2].min()) < 1e-5
    grid = frame.map(0.01)
    assert grid.distance([0.52, -0.17, 0.22]) <= 0 < grid.distance([0.52, -0.17, 0.26]) <= 0.035
    cell.place(sim, "block", ab.Pose([5, 5, 0]))
    assert ab.depth_frames(sim, "camera")[0].map(grid).distance([0.52, -0.17, 0.22]) > 0.15


def test_a_map_is_not_cleared_beyond_the_ends_of_the_rays():
    """A camera's range is a sphere about it. One ball is just within it, and the other just outside."""
    near, far = np.array([0.95, 0, 2]), np.array([0.85, 0.7, 2])
    model = ab.empty_model().with_object(ab.Sphere(0.05, ab.Pose(near), name="near"), "fixed")
    model = model.with_object(ab.Sphere(0.05, ab.Pose(far), name="far"), "fixed")
    camera = ab.RayCamera("world", ab.Pose([0, 0, 2]), width=160, height=120, field_of_view=np.pi / 2, far=1.0)
    (frame,) = ab.depth_frames(ab.Sim(model, sensors={"camera": camera}), "camera")
    points = frame.cloud().in_world()
    assert len(points) > 30
    assert_allclose(np.linalg.norm(points - near, axis=1), 0.05, atol=1e-4)
    grid = ab.VoxelMap(0.02)
    grid.integrate_points(far[None] - [0, 0, 2], ab.Pose([0, 0, 2]))
    assert grid.distance(far) <= 0 and frame.map(grid).distance(far) <= 0


def test_the_foreground_leaves_out_the_fingers_where_they_are(cell, sim):
    closed = cell.hold_at(0.0)
    tip = ab.PointCloud(sim.pose(TOOL).position[:1], 0.002)
    sampler = ab.GraspSampler(cell)
    assert len(sampler.foreground(tip, START).points) == 1 and not len(sampler.foreground(tip, START, closed).points)


def test_grasps_from_a_picture_are_across_the_item_and_lift_it(cell, sim):
    yaws = np.linspace(0, 2.5, 5)
    cell.place(sim, "block", ab.Pose(BLOCK.pose.position, np.c_[np.cos(yaws / 2), np.zeros((5, 2)), np.sin(yaws / 2)]))
    sampler = ab.GraspSampler(cell)
    programs = []
    for world, frame in enumerate(ab.depth_frames(sim, "camera")):
        cloud = sampler.foreground(frame.cloud(0.002), START)
        T_block_world = cell.items_in(sim, world)[0].pose.inverse()
        assert (abs((T_block_world @ ab.Pose(cloud.in_world())).position) < [0.0201, 0.0301, 0.0251]).all()
        grasps = sampler.sample(cloud)
        best = (T_block_world @ grasps.poses[0]).matrix()
        assert (
            abs(best[0, 1]) > np.cos(0.15) and abs(best[:2, 3]).max() < 0.006 and abs(grasps.widths[0] - 0.04) < 0.005
        )
        reach = cell.planner.move(START, grasps.goal, grasps.scene, grasps.hold, tool=TOOL, approach=0.06, seeds=0)
        back = reach._replace(q=reach.q[::-1], qd=-reach.qd[::-1])
        programs.append([ab.Grip(grasps.opening), reach, ab.Grip(0), back])
    cell.follower(sim).run_each(programs)
    assert np.linalg.norm(sim.pose("block").position - sim.pose(TOOL).position, axis=1).max() < 0.03

    plate = np.stack(np.meshgrid(*[np.arange(0, 0.1, 0.002)] * 2, [0.05]), -1) + np.array([0.45, 0, 0])
    assert "fits the gripper" in ab.GraspSampler(cell, max_slant=0).sample(ab.PointCloud(plate, 0.002)).reason
    assert "out of reach" in ab.GraspSampler(cell, max_slant=0).sample(cloud.moved(ab.Pose([2, 0, 0]))).reason
    assert not sampler.sample(ab.PointCloud(np.zeros((0, 3))))


@pytest.mark.parametrize("breadth", [0.012, 0.02, 0.03])
def test_the_corners_of_a_wide_plate_are_not_pinched(breadth, rng):
    fingers, down = FingerSize(breadth, 0.012, 0.02, 0.07), np.array([0.0, 0, -1])
    grid = np.stack(np.meshgrid(*[np.arange(0, 0.1, 0.001)] * 2, [0.05]), -1).reshape(-1, 3)
    plate = (ab.Pose(wxyz=[1, 0, 0, rng.uniform()]) @ ab.Pose(grid)).position
    assert not len(find_pinches(plate, 0.002, down, fingers, 1000, rng).costs)
    bar = find_pinches(plate[grid[:, 0] < 0.03], 0.002, down, fingers, 48, rng)
    assert bar.widths[bar.costs.argmin()] == pytest.approx(0.03, abs=0.004)


def test_the_tutorial_quotes_the_programs_that_run():
    def lines(text):
        return "\n".join(line.strip() for line in text.splitlines())

    programs = lines((ROOT / "examples/28_bin_picking.py").read_text() + BENCHMARK.read_text())
    quotes = re.findall(r"```py\n(.*?)```", (ROOT / "docs/bin-picking.md").read_text(encoding="utf-8"), re.DOTALL)
    assert quotes and [quote for quote in quotes if lines(quote) not in programs] == []


@pytest.mark.thorough
@pytest.mark.skipif(not MENAGERIE.is_dir(), reason="It needs MuJoCo Menagerie, in the folder that MENAGERIE names.")
@pytest.mark.parametrize("arm", ["ur5", "xarm7"])
def test_grippers_with_linkages_empty_bins(arm):
    benchmark = runpy.run_path(str(BENCHMARK))
    example, cell = benchmark["example"], benchmark["ARMS"][arm](None)
    sim = cell.sim(2, sensors={"camera": example.CAMERA})
    example.fill_bins(cell, sim, seed=0)
    example.empty_bins(cell, sim, ab.GraspSampler(cell))
    assert example.arrived(cell, sim).all()


def test_a_follower_runs_on_a_gpu(cuda, cell):
    sim = cell.sim(3, device=cuda, sensors={"camera": CAMERA})
    move = cell.planner.move(START, np.add(START, 0.01), limits=LIMITS)
    cell.scatter(sim, [0.55, -0.2, 0], (0.05, 0.05))
    assert ab.depth_frames(sim, "camera")[2].cloud().in_world()[:, 2].max() > 0.05
    assert cell.follower(sim).run(move).error.max() < 1e-4
    assert_allclose(cell.configuration(sim), np.tile(move.q[-1], (3, 1)), atol=1e-4)
