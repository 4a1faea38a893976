import re
import signal
import threading

import numpy as np
import pytest
from problems import DATA, ROBOTS, Coal, files, load, problems, scene_of
from sampling import a_few

import abreast as ab
from abreast import kernel as K
from abreast.model.robots.catalogue import find_robot
from abreast.plan.sampling.nearest_neighbours import CELL_SIZE, NeighbourIndex

STRAIGHT = np.zeros(5)
WALL = ab.Scene(
    [ab.Box((0.001, 3.0, 3.0), ab.Pose([0, 1.7, 0]), "wall"), ab.Box((0.001, 3.0, 3.0), ab.Pose([0, -1.7, 0]))]
)


def query(planner, scene, states):
    q = states(200)
    return q[planner.valid(q, scene)][:2]


def test_no_path_touches_anything(arm, coal, clutter, states):
    bent = 0
    for round_ in range(30):
        scene = clutter()
        if round_ % 2:
            scene.attach(ab.Box((0.15, 0.002, 0.1), ab.Pose([0.1, 0, 0])), "tip")
        start, goal = query(arm, scene, states)
        plan = arm.plan(start, goal, scene, simplify=round_ % 3 > 0, timeout=5.0)
        coal.set_scene(scene)
        assert plan.solved and not coal.touches(plan, 0.003)
        np.testing.assert_array_equal(plan.path[0], start)
        np.testing.assert_allclose(np.sin((plan.path[-1] - goal) / 2), 0, atol=1e-12)
        bent += len(plan.path) > 2
    assert bent > 10


def test_a_straight_motion_is_certified_exactly_when_it_is_free(arm, clutter, states, rng):
    outcomes = []
    for _ in range(150):
        scene = clutter()
        start = query(arm, scene, states)[0]
        goal = (start + rng.normal(size=5) * [1, 1, 1, 0.1, 1] * 0.4).clip([-9, -2, -2.9, 0, -2], [9, 1, 2.9, 0.15, 2])
        least = arm.clearance(np.linspace(start, goal, 2000), scene, limit=0.01).min()
        plan = arm.plan(start, goal, scene, simplify=False, timeout=1e-9)
        straight = plan.solved and len(plan.path) == 2
        assert straight == (least > 0) or 0 < least < 5e-4
        outcomes.append(straight)
    assert 0.3 < np.mean(outcomes) < 0.9


def test_a_resolution_can_miss_what_certifying_does_not(arm):
    wire = ab.Scene([ab.Capsule(0.0005, 1.0, ab.Pose([0.8 * np.cos(0.56), 0.8 * np.sin(0.56), 0.3]))])
    goal = [3.0, 0, 0, 0, 0]
    assert len(ab.Planner(arm.model, device=K.Cpu(lanes=8), resolution=1.0).plan(STRAIGHT, goal, wire).path) == 2
    assert len(ab.Planner(arm.model, resolution=0.01).plan(STRAIGHT, goal, wire).path) > 2
    assert len(arm.plan(STRAIGHT, goal, wire).path) > 2


def test_one_seed_gives_one_path_and_simplifying_shortens_it(arm, device):
    planner, goal = arm if device == "cpu" else ab.Planner(arm.model, device=device), [3.0, 0, 0, 0, 0]
    first, other, again, raw = (
        planner.plan(STRAIGHT, goal, WALL, seed=seed, simplify=short, timeout=60)
        for seed, short in ((1, True), (2, True), (1, True), (1, False))
    )
    assert device != "cpu" or (
        np.array_equal(first.path, again.path) and first.length != other.length and first.length < raw.length
    )
    assert first.solved and arm.valid(first.interpolated(0.002), WALL).all()


def test_threads_share_trees_safely(arm, clutter, states):
    team, solved = ab.Planner(arm.model, threads=5), 0
    for _ in range(40):
        scene = clutter()
        for shape in WALL.values():
            scene.add(ab.Box(shape.size, shape.pose))
        plan = team.plan(*query(arm, scene, states), scene, simplify=False, timeout=2.0)
        assert arm.valid(plan.interpolated(0.005), scene).all()
        solved += plan.solved
    assert solved >= 39  # One query has no path that any search has found.


@pytest.fixture(scope="module")
def turret(arm):
    return ab.Planner(arm.model, ["pan"], threads=1)


def test_a_continuous_joint_goes_the_short_way_unless_that_is_blocked(turret):
    np.testing.assert_allclose(turret.plan([3.0], [-3.0]).path, [[3.0], [2 * np.pi - 3.0]])
    post = ab.Scene([ab.Cylinder(0.01, 2.0, ab.Pose([-0.5, 0, 0]))])
    assert turret.plan([2.5], [-2.5], post, timeout=0.2).path[-1] == pytest.approx(-2.5)
    assert turret.plan([2.5], [-2.5], post, hold={"lift": -1.5}).length == pytest.approx(2 * np.pi - 5)


def test_several_goals_and_pose_goals(arm):
    blocked, good = [np.pi / 2, 0, 0, 0, 0], [2.5, -0.3, 0.5, 0.1, 1.0]
    np.testing.assert_array_equal(arm.plan(STRAIGHT, [blocked, good, [0, 5, 0, 0, 0]], WALL).path[-1], good)
    kinematics = ab.Kinematics(arm.model)
    pose = kinematics.pose(good, "tip")
    for goal in (pose, pose.position):
        plan = arm.plan(STRAIGHT, {"tip": goal}, WALL)
        np.testing.assert_allclose(kinematics.pose(plan.path[-1], "tip").position, pose.position, atol=1e-3)
        assert arm.valid(plan.interpolated(0.002), WALL).all()


def test_a_batch(arm, clutter, states, device):
    planner, scene, q = (
        arm if device == "cpu" else ab.Planner(arm.model, device=device),
        clutter(),
        states(140 if device == "cpu" else 12),
    )
    starts, goals = np.split(q, 2)
    plans, valid = (
        planner.plan_batch(starts, goals, scene, timeout=10.0),
        arm.valid(starts, scene) & arm.valid(goals, scene),
    )
    assert [plan.solved for plan in plans] == valid.tolist() and planner.plan_batch(STRAIGHT, []) == []
    from_one = planner.plan_batch(starts[valid][0], goals[valid][:1].repeat(2, axis=0), scene, timeout=10.0)
    assert [plan.path[0].tolist() for plan in from_one] == [starts[valid][0].tolist()] * 2
    for plan, start in zip(plans, starts, strict=True):
        assert "in collision" in plan.reason or (
            (plan.path[0] == start).all() and arm.valid(plan.interpolated(0.005), scene).all()
        )


@pytest.mark.parametrize(
    ("start", "goal", "reason"),
    [
        ([np.pi / 2, 0, 0, 0, 0], STRAIGHT, "The start is in collision: '.*' touches 'wall'"),
        (STRAIGHT, [0, 1, 2.3, 0, 0], "The goal is in collision: 'base' touches 'fore'"),
        (STRAIGHT, [0, 1.01, 0, 0, 0], "The goal is beyond a limit: 'lift' is at 1.01, and ranges from -2 to 1"),
        (STRAIGHT, {"tip": [2.0, 0, 0.24]}, "out of reach: .* is 10[89].*mm"),
        (STRAIGHT, {"tip": [0, 0.6, 0.3]}, "only in collision: .* touches 'wall'"),
    ],
)
def test_a_failure_says_why(arm, start, goal, reason):
    plan = arm.plan(start, goal, WALL)
    assert not plan.solved and plan.path.shape == (0, 5) and re.search(reason, plan.reason), plan.reason


def test_rounding_at_a_limit_is_tolerated(arm):
    assert arm.plan(STRAIGHT, [0, -2.00001, 0, 0.15 + 3e-6, 0]).solved


def test_time_runs_out_and_ctrl_c_interrupts(arm):
    turret = ab.Planner(arm.model, ["pan", "flap"])
    reason = turret.plan([0, 0], [3, 0], WALL, timeout=0.3).reason
    assert re.match(r"Time ran out .* blocked 4.% along, at \[1.3.*\]: '\w+' touches 'wall'", reason), reason
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        turret.plan([0, 0], [3, 0], WALL, timeout=1e6)
    assert turret.plan([0, 0], [1, 0], WALL).solved


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [0, 0]}, "start needs 5 values"),
        ({"goal": [np.nan] * 5}, "not finite"),
        ({"goal": ab.Pose()}, "a pose for a link"),
        ({"goal": {"top": ab.Pose()}}, "Did you mean 'tip'"),
        ({"goal": np.zeros((0, 5))}, "from 1 to"),
        ({"timeout": 0}, "above zero"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_mistakes_are_named(arm, options, message):
    with pytest.raises(ab.AbreastError, match=message):
        arm.plan(**{"start": STRAIGHT, "goal": STRAIGHT} | options)


def test_neighbours_are_exact_when_few_and_near_when_many(rng):
    def fill_and_ask(index, points, queries, answers):
        for k in K.loop(points.shape[0]):
            index.add(0, [points[k, axis] for axis in range(4)], k)
        for k in K.loop(queries.shape[0]):
            answers[k] = index.nearest(0, [queries[k, axis] for axis in range(4)])

    kernel, queries = K.Kernel(fill_and_ask, groups=True), rng.random((200, 4), np.float32)
    for count, excess in ((200, 1.0), (100_000, 1.35)):
        heads, cells = np.full((1, 8192 * 4), np.inf, np.float32), np.empty((1, 8192 * CELL_SIZE * 4), np.float32)
        index = NeighbourIndex(heads, cells, *(np.zeros((1, size), np.int32) for size in (8192 * CELL_SIZE, 8192, 2)))
        points, answers = rng.random((count, 4), np.float32), np.empty(200, np.int32)
        kernel.launch(1, index, points, queries, answers)
        least = np.array([np.linalg.norm(points - query, axis=1).min() for query in queries])
        assert (np.linalg.norm(points[answers] - queries, axis=1) / least).mean() <= excess


@pytest.mark.parametrize("robot", a_few(ROBOTS, 4))
def test_benchmark_problems_are_solved_safely(robot):
    if not DATA.exists():
        pytest.skip(f"needs the problems in {DATA}")
    pytest.importorskip("pinocchio")
    (urdf, srdf), chosen = files(robot), problems(robot, "valid_mesh")
    planner, coal = (
        ab.Planner(load(urdf, srdf), chosen[0]["joint_names"], threads=1),
        Coal(urdf, chosen[0]["joint_names"], srdf),
    )
    assert all(planner.valid([own["start"], *own["goals"]], scene_of(own)).all() for own in chosen[::5])
    for own in chosen[:: len(chosen) // 4]:
        coal.set_scene(scene := scene_of(own))
        plan = planner.plan(own["start"], own["goals"], scene, timeout=10.0)
        assert plan.solved and not coal.touches(plan, 0.005)


@pytest.mark.thorough
def test_another_arm(rng):
    pytest.importorskip("pinocchio")
    path = find_robot("ur10").path
    planner = ab.Planner(load(path), threads=1)
    coal = Coal(path, planner.joint_names, ignored=planner.ignored_pairs)
    scene = ab.Scene([ab.Box((0.05, 0.05, 2.0), ab.Pose([0.35 * x, 0.35 * y, 0])) for x in (-1, 1) for y in (-1, 1)])
    coal.set_scene(scene)
    limits = {placed.joint.name: placed.joint.limits for placed in planner.model.tree.joints}
    low, high = np.clip([limits[joint] for joint in planner.joint_names], -2.5, 2.5).T
    q = rng.uniform(low, high, (300, len(low)))
    q = q[planner.valid(q, scene)]
    plans = [plan for plan in planner.plan_batch(q[0], q[1:12], scene) if len(plan.path) > 2][:3]
    assert len(plans) == 3 and not any(coal.touches(plan) for plan in plans)


def test_a_joint_that_is_wound_up_is_checked_as_exactly(turret):
    post = ab.Scene([ab.Cylinder(0.01, 2.0, ab.Pose([0.5, 0, 0]))])
    angles = np.linspace(0, 0.3, 3001)
    edge, turns = angles[turret.valid(angles[:, None], post).argmax()], 2 * np.pi * 1500
    assert not turret.plan([turns + 1], [turns + edge - 1e-4], post)
    np.testing.assert_array_equal(turret.plan([turns + 1], [turns + edge], post).path, [[turns + 1], [turns + edge]])


def test_what_is_put_down_is_an_obstacle_and_a_base_is_told_how_to_stand(arm):
    scene = ab.Scene([ab.Box((0.1, 0.1, 0.1), ab.Pose([0, 0, -0.09]), "table")])
    assert "scene.allow('table', ['base'])" in arm.plan(STRAIGHT, STRAIGHT, scene).reason
    scene.allow("table", ["base"])
    with pytest.raises(ab.AbreastError, match="list of link names"):
        scene.attach(ab.Sphere(0.05, name="ball"), "tip", touching="wrist")
    scene.attach(ab.Sphere(0.05, name="ball"), "tip", touching=["wrist", "fore"])
    scene.detach("ball", ab.Kinematics(arm.model).pose(STRAIGHT, "wrist"))
    assert arm.touching(STRAIGHT, scene)[1] == "ball"
