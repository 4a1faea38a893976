"""Roadmaps, judged by coal and by SciPy's shortest paths."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Coal, load
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

import abreast as ab
from abreast.model.robots.catalogue import find_robot

STORED = Path(__file__).parents[1] / "stored/1"
LEFT, RIGHT = np.array([0.9, 0.1, 0, -2.0, 0, 2.1, 0.8]), np.array([-0.9, 0.1, 0, -2.0, 0, 2.1, 0.8])
DOWN = [0, 1, 0, 0]


@pytest.fixture
def cell():
    post = ab.Cylinder(0.04, 0.7, ab.Pose([0.5, 0, 0.35]), name="post")
    return ab.Scene([post, ab.Box((0.5, 1.4, 0.04), ab.Pose([0.55, 0, 0.05]), name="table")])


@pytest.fixture
def panda_coal(panda):
    pytest.importorskip("pinocchio")
    return Coal(find_robot("panda").path, panda.joint_names, ignored=panda.ignored_pairs)


def valid_pairs(planner, scene, states, count):
    candidates = states(20 * count)
    return candidates[planner.valid(candidates, scene)][: 2 * count].reshape(count, 2, -1)


def test_paths_are_free_under_coal_while_the_scene_changes(arm, coal, clutter, states):
    scene = clutter()
    roadmap = arm.build_roadmap(scene, nodes=500)
    detours = 0
    for change in range(4):
        coal.set_scene(scene)
        for start, goal in valid_pairs(arm, scene, states, 6):
            start[0] += 4 * np.pi  # The first joint is continuous.
            plan = roadmap.plan(start, goal, simplify=bool(change % 2), timeout=30.0)
            assert plan.solved, plan.reason
            assert_array_equal(plan.path[0], start)
            assert_allclose(np.exp(1j * plan.path[-1]), np.exp(1j * goal), atol=1e-12)
            assert not coal.touches(plan, 0.004)
            detours += len(plan.path) > 2
        other = clutter()
        for name in list(scene)[change::4]:
            if arm.valid([0, -1.57, 0, 0, 0], ab.Scene([scene[name].moved(other[name].pose)])):
                scene.move(name, other[name].pose)
    assert detours > 8


def test_a_query_gives_the_same_path_whatever_came_before(arm, arm_file, clutter, states, tmp_path):
    scene, other = clutter(), clutter()
    queries = valid_pairs(arm, scene, states, 30)
    roadmap = arm.build_roadmap(scene, nodes=400)
    first = [roadmap.plan(*ends, timeout=30.0).path for ends in queries]

    def assert_same(roadmap):
        for ends, path in zip(queries[::-1], first[::-1], strict=True):
            assert_array_equal(roadmap.plan(*ends, scene, timeout=30.0).path, path)

    for ends in valid_pairs(arm, other, states, 10):
        roadmap.plan(*ends, other)
    assert_same(roadmap)
    roadmap.repair(other)
    roadmap.save(tmp_path / "cell.npz")
    assert_same(roadmap)
    threaded = ab.Planner(load(arm_file), threads=2)
    assert_same(threaded.load_roadmap(tmp_path / "cell.npz", None))
    assert_same(threaded.build_roadmap(scene, nodes=400))


def test_the_fallback_is_repeatable_and_can_be_turned_off(panda, panda_coal, cell):
    roadmap = panda.build_roadmap(cell, nodes=1)
    refused = roadmap.plan(LEFT, RIGHT, fallback=False)
    assert not refused and "no route" in refused.reason and refused.goal_index is None
    plans = [roadmap.plan(LEFT, RIGHT, timeout=timeout) for timeout in (10.0, 60.0)]
    assert_array_equal(plans[0].path, plans[1].path)
    panda_coal.set_scene(cell)
    assert plans[0].solved and not panda_coal.touches(plans[0], 0.01)


def test_the_lazy_search_finds_the_shortest_free_route(arm, clutter):
    scene = clutter()
    roadmap = arm.build_roadmap(None, nodes=150, neighbours=6)
    nodes, edges = roadmap.nodes, roadmap.edges

    def wrapped(change):
        return np.c_[(change[:, 0] + np.pi) % (2 * np.pi) - np.pi, change[:, 1:]]

    changes = wrapped(nodes[edges[:, 1]] - nodes[edges[:, 0]])
    along = nodes[edges[:, 0], None] + np.linspace(0, 1, 400)[:, None] * changes[:, None]
    free = arm.clearance(along.reshape(-1, 5), scene, limit=0.01).reshape(len(edges), -1).min(1) > 0.003
    costs = np.linalg.norm(changes, axis=1) + 0.0505
    shortest = dijkstra(coo_array((costs[free], edges[free].T), shape=(150, 150)).tocsr(), directed=False)
    compared = 0
    for a, b in np.argwhere(np.isfinite(shortest) & (shortest > 3))[::97][:25]:
        plan = roadmap.plan(nodes[a], nodes[b], scene, simplify=False, fallback=False, timeout=30.0)
        # The links of the ends can only make a route shorter than the graph's own.
        assert plan.solved and plan.length + 0.05 * (len(plan.path) - 1) <= shortest[a, b] + 1e-6
        compared += len(plan.path) > 2
    assert compared > 5


def test_a_repair_blocks_and_frees_edges_as_a_new_check_would(panda, cell):
    roadmap = panda.build_roadmap(cell, nodes=400)
    at_first = roadmap.repair()
    home = cell["post"].pose
    cell.move("post", ab.Pose([0.25, 0.1, 0.6]))
    assert roadmap.repair() < at_first
    cell.move("post", ab.Pose([5, 0, 0]))
    assert roadmap.repair() > at_first
    cell.move("post", home)
    assert roadmap.repair() == at_first
    cell.margin = 0.03
    assert roadmap.repair() < at_first
    cell.margin = 0.0
    cell.allow("post", panda.model.link_names)
    assert roadmap.repair() > at_first


def test_only_what_a_move_puts_in_doubt_is_checked_again(panda, cell, monkeypatch):
    roadmap = panda.build_roadmap(cell, visits=[LEFT, RIGHT], nodes=400)
    checker, counts = panda._roadmaps.checker, []
    statuses = checker.statuses
    monkeypatch.setattr(checker, "statuses", lambda *given: counts.append(len(given[0])) or statuses(*given))
    roadmap.repair(ab.Scene([cell["table"], cell["post"]]))
    assert not counts
    cell.add(ab.Sphere(0.01, ab.Pose([3, 0, 0])))
    assert roadmap.plan(LEFT, RIGHT, fallback=False).solved and 0 < sum(counts) < len(roadmap.edges) / 20


def test_every_kind_of_change_is_noticed(panda, panda_coal, cell):
    roadmap = panda.build_roadmap(cell, visits=[LEFT, RIGHT], nodes=400)
    kinematics = ab.Kinematics(panda.model, "arm")

    def planned(**options):
        plan = roadmap.plan(LEFT, RIGHT, simplify=False, timeout=30.0, **options)
        assert plan.solved and panda.valid(plan.interpolated(0.003), cell, options.get("hold")).all()
        return plan

    def midway(plan):
        states = plan.interpolated(0.01)
        return np.array(kinematics.pose(states[len(states) // 2], "panda_hand").position)

    plan = first = planned()
    for _ in range(3):  # These clouds differ only in their points.
        corners = [[-2, -2, -2], [2, 2, 2]]
        cell.add(ab.PointCloud([*corners, midway(plan)], 0.02, name="seen"))
        assert not panda.valid(plan.interpolated(0.01), cell).all()
        plan = planned()
        cell.remove("seen")
    assert_array_equal(planned().path, first.path)

    fingers = ["panda_leftfinger", "panda_rightfinger"]
    cell.attach(ab.Box((0.5, 0.02, 0.02), ab.Pose([0, 0, 0.12]), name="bar"), "panda_hand", touching=fingers)
    assert not panda.valid(first.interpolated(0.01), cell).all()
    panda_coal.set_scene(cell, touching=[*fingers, "panda_hand"])
    assert not panda_coal.touches(planned(), 0.01)
    cell.remove("bar")
    planned(hold={"panda_finger_joint1": 0.04})
    assert_array_equal(planned().path, first.path)


def test_visits_lead_out_of_a_narrow_place_and_poses_are_goals(panda, panda_coal):
    walls = [((0.3, 0.02, 0.4), [0.5, y, 0.2]) for y in (-0.15, 0.15)] + [
        ((0.02, 0.3, 0.4), [x, 0, 0.2]) for x in (0.35, 0.65)
    ]
    scene = ab.Scene([ab.Box(size, ab.Pose(position)) for size, position in walls])
    inside = ab.Pose([0.5, 0, 0.25], DOWN)
    roadmap = panda.build_roadmap(scene, visits=[LEFT, {"panda_hand_tcp": inside}], nodes=200)
    candidates = ab.Pose([[2, 0, 0], [0.51, 0.01, 0.26], [0.35, 0, 0.2]], DOWN)
    plan = roadmap.plan(LEFT, {"panda_hand_tcp": candidates}, fallback=False, timeout=30.0)
    assert plan.solved and plan.goal_index == 1
    panda_coal.set_scene(scene)
    assert not panda_coal.touches(plan, 0.005)
    reached = ab.Kinematics(panda.model, "arm").pose(plan.path[-1], "panda_hand_tcp")
    assert_allclose(reached.position, candidates.position[1], atol=1e-3)
    assert "out of reach" in roadmap.plan(LEFT, {"panda_hand_tcp": candidates[0]}).reason
    assert "The start is beyond a limit" in roadmap.plan(LEFT + 9, RIGHT).reason
    with pytest.raises(ab.AbreastError, match=r"visits\[1\].*out of reach"):
        panda.build_roadmap(scene, visits=[LEFT, {"panda_hand_tcp": candidates[0]}])


def test_a_stored_roadmap_still_answers():
    planner = ab.Planner(ab.load(STORED / "arm.xml"), threads=1)
    scene = ab.Scene([ab.Sphere(0.03, ab.Pose([0.55, 0, 0]))])
    roadmap = planner.load_roadmap(STORED / "roadmap.npz", scene)
    plan = roadmap.plan([-1, 0], [1, 0], fallback=False)
    assert len(roadmap.nodes) == 100 and len(plan.path) > 2 and planner.valid(plan.interpolated(0.002), scene).all()


def test_a_file_for_another_robot_is_refused(arm, arm_file, panda, tmp_path):
    file = tmp_path / "cell.npz"
    arm.build_roadmap(nodes=20).save(file)
    with pytest.raises(ab.AbreastError, match=r"another robot.*joints"):
        panda.load_roadmap(file, None)
    for old, new, cause in [
        ('upper="2.9"', 'upper="2.8"', "other ranges"),
        ('xyz="0.35 0.02 0"', 'xyz="0.351 0.02 0"', "'fore'"),
        ('radius="0.025"', 'radius="0.026"', "'fore'"),
    ]:
        changed = arm_file.with_name("changed.urdf")
        changed.write_text(arm_file.read_text().replace(old, new))
        with pytest.raises(ab.AbreastError, match=f"another robot.*{cause}"):
            ab.Planner(load(changed), threads=1).load_roadmap(file, None)


class _Explosive:
    def __reduce__(self):
        return pytest.fail, ("Loading a roadmap ran code.",)


def test_a_damaged_file_is_refused_and_a_false_one_is_not_believed(panda, cell, tmp_path):
    file = tmp_path / "cell.npz"
    panda.build_roadmap(cell, visits=[LEFT, RIGHT], nodes=200).save(file)
    arrays = dict(np.load(file))
    header = json.loads(arrays["header"].tobytes())

    def loaded(**changes):
        np.savez(tmp_path / "changed.npz", **arrays | changes)
        return panda.load_roadmap(tmp_path / "changed.npz", cell)

    for changes in [
        {"nodes": np.array([_Explosive()])},
        {"nodes": arrays["nodes"] * np.nan},
        {"nodes": arrays["nodes"][:, :6]},
        {"nodes": arrays["nodes"] + 10},
        {"edges": arrays["edges"] - 1},
        {"edges": arrays["edges"][:-1]},
        {"edges": arrays["edges"] + 0.5},
        {"statuses": arrays["statuses"] + 99},
        {"header": np.frombuffer(json.dumps(header | {"held": "x"}).encode(), np.uint8)},
    ]:
        with pytest.raises(ab.AbreastError, match="damaged"):
            loaded(**changes)
    with pytest.raises(ab.AbreastError, match=r"format 2.*Upgrade"):
        loaded(roadmap_format_version=2)
    for name, message in (("missing.npz", "does not exist"), (STORED / "snapshot.npz", "Roadmap.save")):
        with pytest.raises(ab.AbreastError, match=message):
            panda.load_roadmap(tmp_path / name, cell)
    with pytest.raises(ab.AbreastError, match="by its name"):
        loaded().save(None)
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(ab.AbreastError, match="damaged"):
        panda.load_roadmap(file, cell)
    all_certified = loaded(statuses=np.full_like(arrays["statuses"], 2))
    plan = all_certified.plan(LEFT, RIGHT, simplify=False, fallback=False)
    assert plan.solved and panda.valid(plan.interpolated(0.003), cell).all()


def test_one_configuration_is_not_a_list_of_visits(panda):
    with pytest.raises(ab.AbreastError, match="visits takes a list of goals"):
        panda.build_roadmap(visits=LEFT)


@pytest.mark.parametrize(
    "options",
    [{"nodes": 0}, {"nodes": 10**7}, {"neighbours": 1.5}, {"visits": 3}, {"seed": -1}, {"scene": []}],
)
def test_bad_arguments_are_refused(panda, options):
    with pytest.raises(ab.AbreastError):
        panda.build_roadmap(**options)
