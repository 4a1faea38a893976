"""Reading MoveIt's planning scenes and motion plan requests."""

import csv
import json
import random

import numpy as np
import pytest
import yaml
from mutation import mutated
from problems import DATA, files, load, problems, scene_of

import abreast as ab
from abreast.cli import main

SCENE = """
fixed_frame_transforms: [{child_frame_id: shelf, transform: {translation: [0, 1, 0], rotation: [0, 0, 0, 1]}}]
link_padding: [{link_name: ring, padding: 0.002}]
allowed_collision_matrix: {entry_names: [ring, cup], entry_values: [{enabled: [false, true]}, {enabled: [true, false]}]}
robot_state:
  attached_collision_objects:
  - {link_name: tip, touch_links: [wrist], object: {id: pen, primitives: [{type: 2, dimensions: [0.01]}], primitive_poses: [{}]}}
world:
  collision_objects:
  - id: cup
    header: {frame_id: shelf}
    pose: {position: {x: 0, y: -0.4, z: 0}, orientation: {x: 0, y: 0, z: 1, w: 1}}
    primitives: [{type: 3, dimensions: [1.0, 0.03]}, {type: box, dimensions: [0.1, 0.1, 1e-2]}]
    primitive_poses: [{position: [0.1, 0, 0]}, {position: [0, 0, 0], orientation: [0, 0, 0, 0]}]
  - {id: ground, planes: [{coef: [0, 0, 2, 0.4]}], plane_poses: [{}]}
  - {id: sail, meshes: [{vertices: [[2, 0, 0], [2, 1, 0], [2, 0, 1]], triangles: [{vertex_indices: [0, 1, 2]}]}], mesh_poses: [{}]}
---
"""
REQUEST = """
start_state: {joint_state: {name: [flap, pan, lift, wheel], position: [0.5, 0, 0, 9]}}
goal_constraints: [{joint_constraints: [{joint_name: lift, position: 0.1}, {joint_name: pan, position: 2.5}]}]
"""


def test_a_scene(tmp_path):
    (tmp_path / "s.yaml").write_text(SCENE)
    scene = ab.read_scene(tmp_path / "s.yaml")
    assert (
        list(scene) == ["cup/0", "cup/1", "ground", "sail", "pen"]
        and scene.attached == {"pen": "tip"}
        and scene.margin == 0.002
    )
    assert (scene["cup/0"].radius, scene["cup/0"].length, scene["cup/1"].size[2]) == (0.03, 1.0, 0.01)
    np.testing.assert_allclose(
        [scene[name].pose.position for name in ("cup/0", "ground")], [[0, 0.7, 0], [0, 0, -0.2]], atol=1e-12
    )


def test_the_command_writes_a_path(arm, arm_file, tmp_path, capsys):
    scene = tmp_path / "s.yaml"
    request = tmp_path / "r.yaml"
    scene.write_text(SCENE)
    request.write_text(REQUEST)
    command = ["plan", str(arm_file), "--scene", str(scene), "--request", str(request), "--threads", "1"]
    assert main(command) == main([*command, "--out", str(tmp_path / "path.csv")]) == 0
    printed = json.loads(capsys.readouterr().out)
    names, *rows = csv.reader((tmp_path / "path.csv").read_text().splitlines())
    assert printed["joint_names"] == names == ["lift", "pan"] and printed["path"] == np.array(rows, float).tolist()
    assert len(rows) > 2 and printed["path"][-1] == [0.1, 2.5]
    with pytest.raises(SystemExit, match="1"):
        main([*command, "--margin", "0.5", "--out", str(tmp_path / "none.json")])
    assert "within the margin" in capsys.readouterr().err and not (tmp_path / "none.json").exists()


def test_a_pose_goal(arm, tmp_path):
    region = "{link_name: tip, header: {frame_id: base}, target_point_offset: [0.1, 0, 0], constraint_region: {primitive_poses: [{position: [1, 2, 3]}]}}"
    start = f"start_state: {{joint_state: {{name: {list(arm.joint_names)}, position: [0, 0, 0, 0, 0]}}}}"
    (tmp_path / "r.yaml").write_text(
        f"{start}\ngoal_constraints: [{{position_constraints: [{region}], orientation_constraints: [{{link_name: tip, orientation: [0, 0, 1, 1]}}]}}]"
    )
    np.testing.assert_allclose(ab.read_request(tmp_path / "r.yaml", arm.model).goal["tip"].position, [1, 1.9, 3])


def test_mutated_files_are_read_or_refused(arm, tmp_path):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(300):
        text, read = rng.choice([(SCENE, ab.read_scene), (REQUEST, lambda path: ab.read_request(path, arm.model))])
        (tmp_path / "m.yaml").write_text(mutated(text, rng), encoding="utf-8")
        try:
            outcomes.add(type(read(tmp_path / "m.yaml")).__name__)
        except ab.AbreastError as error:
            outcomes.add("m.yaml" in str(error))
    assert outcomes == {"Scene", "Request", True}


@pytest.mark.parametrize("path", sorted(DATA.glob("problems/moveit/*.scene.yaml")), ids=lambda path: path.name)
def test_the_samples_are_their_converted_problems(path):
    robot, _, name = path.name.partition("_0001")[0].partition("_")
    problem = next(entry for entry in problems(robot, "scene") if (entry["scene"], entry["index"]) == (name, 1))
    model = load(*files(robot))
    scene = ab.read_scene(path, model)
    request = ab.read_request(str(path).replace(".scene.", ".request."), model)
    assert list(request.joint_names) == problem["joint_names"] and set(scene) == set(scene_of(problem))
    np.testing.assert_allclose([request.start, *request.goal], [problem["start"], *problem["goals"]], atol=1e-5)
    for name, shape in scene_of(problem).items():
        np.testing.assert_allclose(scene[name].pose.matrix(), shape.pose.matrix(), atol=1e-5)
        assert scene[name].lengths == pytest.approx(shape.lengths)


def ball(name="ball", at=(0, 0, 0), **fields):
    return {
        "id": name,
        "primitives": [{"type": 2, "dimensions": [0.05]}],
        "primitive_poses": [{"position": list(at)}],
    } | fields


def world(*objects, **fields):
    return {"world": {"collision_objects": list(objects)}} | fields


def state(base=None, velocity=None, **positions):
    joints = {"name": list(positions), "position": list(positions.values()), "velocity": velocity}
    placed = (
        {"joint_names": ["virtual"], "transforms": [{"translation": base, "rotation": [0, 0, 1, 1]}]} if base else {}
    )
    return {"joint_state": joints, "multi_dof_joint_state": placed}


def goal(**positions):
    return {"joint_constraints": [{"joint_name": name, "position": value} for name, value in positions.items()]}


def request(*goals, **fields):
    return {
        "start_state": state(pan=0, lift=-0.5),
        "goal_constraints": list(goals) or [goal(lift=0.1, pan=2.5)],
    } | fields


@pytest.fixture
def saved(tmp_path):
    def save(message):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.yaml"
        path.write_text(message if isinstance(message, str) else yaml.safe_dump(message))
        return path

    return save


def places(scene):
    return {name: shape.pose.position.round(9).tolist() for name, shape in scene.items()}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ({"id": "ball", "operation": 1}, {}),
        ({"operation": "\1"}, {}),
        (ball("other", operation="REMOVE"), {"ball": [1, 0, 0]}),
        (ball(at=(0, 2, 0), operation="\0"), {"ball": [0, 2, 0]}),
        (ball(at=(0, 2, 0), operation=2), {"ball/0": [1, 0, 0], "ball/1": [0, 2, 0]}),
        ({"id": "ball", "operation": 3, "pose": {"position": [0, 0, 3]}}, {"ball": [0, 0, 3]}),
        (ball("on", (0, 0, 1), header={"frame_id": "ball"}), {"ball": [1, 0, 0], "on": [1, 0, 1]}),
    ],
)
def test_operations(saved, later, expected):
    assert places(ab.read_scene(saved(world(ball(at=(1, 0, 0)), later)))) == expected


def test_fixed_frames_as_moveit_and_as_tf_write_them(saved):
    frames = [
        {"header": {"frame_id": "shelf"}, "child_frame_id": "tray", "transform": {"translation": [0, 0, 1]}},
        {"header": {"frame_id": "shelf"}, "child_frame_id": "map", "transform": {"translation": [0, 2, 0]}},
        {"header": {"frame_id": "map"}, "child_frame_id": "map"},
    ]
    objects = (ball(name, header={"frame_id": name}) for name in ("map", "shelf", "tray"))
    scene = ab.read_scene(saved(world(*objects, fixed_frame_transforms=frames)))
    assert places(scene) == {"map": [0, 0, 0], "shelf": [0, 2, 0], "tray": [0, 2, 1]}


def test_anchors_and_numbers(saved):
    scene = ab.read_scene(
        saved("""
shapes: {small: &small {primitives: [{type: 2, dimensions: [1e-2]}], primitive_poses: [{position: {z: 1E1}}]}}
link_padding: [{link_name: ring, padding: 2e-3}]
world: {collision_objects: [{<<: *small, id: 010}, {<<: *small, id: no}]}""")
    )
    assert places(scene) == {"010": [0, 0, 10], "no": [0, 0, 10]} and (scene["no"].radius, scene.margin) == (
        0.01,
        0.002,
    )
    levels = "".join(f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 9)}]\n" for k in range(20))
    for text in (f"a0: &a0 1\n{levels}world: {{}}", "world: &w {collision_objects: [*w]}"):
        with pytest.raises(ab.AbreastError, match="aliases stand for over 1,000,000"):
            ab.read_scene(saved(text))


def misspellings(message):
    """The message with each of its keys changed in turn."""
    for key, value in message.items() if isinstance(message, dict) else enumerate(message):
        if isinstance(message, dict):
            yield {f"{name}q" if name == key else name: inside for name, inside in message.items()}
        for changed in misspellings(value) if isinstance(value, dict | list) else ():
            yield (
                message | {key: changed}
                if isinstance(message, dict)
                else [*message[:key], changed, *message[key + 1 :]]
            )


def test_any_misspelt_key_is_refused(arm, saved):
    for text, read in ((SCENE, ab.read_scene), (REQUEST, lambda path: ab.read_request(path, arm.model))):
        wrong = list(misspellings(next(yaml.safe_load_all(text))))
        assert len(wrong) > 9
        for message in wrong:
            with pytest.raises(ab.AbreastError, match="no field named"):
                read(saved(message))


@pytest.mark.parametrize(
    ("scene", "asked", "cause"),
    [
        (world(is_diff=True), request(), "is_diff"),
        (world(robot_model_name="crane"), request(), "for the robot 'crane'"),
        (world({"id": "ghost", "operation": 3}), request(), "must have been added"),
        (world(ball(operation=7)), request(), "operation"),
        (None, request(group_name="legs"), "no SRDF group named 'legs'"),
        (None, request(max_velocity_scaling_factor=10), "scaling factors"),
        (None, request(max_cartesian_speed=0.1), "max_cartesian_speed"),
        (None, request(planner_id="LIN"), "LIN"),
        (None, request(goal(pan=1) | {"visibility_constraints": [{}]}), "visibility"),
        (
            None,
            request(
                {"orientation_constraints": [{"link_name": "top"}]},
                start_state=state(pan=0, lift=0, elbow=0, reach=0, flap=0),
            ),
            "Did you mean 'tip'",
        ),
        (None, request({"name": "empty"}), "goal_constraints"),
        (None, request(goal(pan=1), goal(elbow=1)), "lacks the joint 'elbow'"),
        (None, request(start_state=state(pan=0, lift=0, elbw=1)), "Did you mean 'elbow'"),
        (None, request(start_state=state(velocity=[0, 0, 1], pan=0, lift=0, flap=0)), "'flap' has a velocity"),
        (None, request(start_state=state([1, 0, 0], pan=0, lift=0)), "moves the base"),
        (None, request(start_state=state(pan=0, lift=0) | {"is_diff": True}), "joints from the scene"),
    ],
)
def test_what_cannot_be_honoured_is_refused(arm, saved, scene, asked, cause):
    with pytest.raises(ab.AbreastError, match=cause):
        ab.read_request(saved(asked), arm.model, scene and saved(scene))


def test_a_start_state_is_laid_over_its_scene(arm, saved):
    scene = world(ball(at=(1, 2, 0)), ball("pen"), robot_state=state([5, 5, 0], pan=1, lift=0, elbow=0.3, flap=0.7))
    attachment = {"link_name": "tip", "object": ball("pen", (0.1, 0, 0))}
    start = state([1, 0, 0], lift=-0.5) | {"is_diff": True, "attached_collision_objects": [attachment]}
    result = ab.read_request(
        saved(request(goal(pan=2), goal(lift=0, elbow=1), start_state=start)), arm.model, saved(scene)
    )
    assert (result.joint_names, result.start.tolist(), result.hold) == (
        ("pan", "lift", "elbow"),
        [1, -0.5, 0.3],
        {"flap": 0.7},
    )
    assert result.goal.tolist() == [[2, -0.5, 0.3], [1, 0, 1]]
    assert places(result.scene) == {"ball": [2, 0, 0], "pen": [0.1, 0, 0]} and result.scene.attached == {"pen": "tip"}


def test_a_group_decides_the_joints(arm_file, saved, tmp_path):
    (tmp_path / "a.srdf").write_text(
        '<robot><group name="g"><chain base_link="base" tip_link="upper"/></group></robot>'
    )
    model = ab.load(arm_file, srdf=tmp_path / "a.srdf")
    result = ab.read_request(saved(request(goal(lift=1), group_name="g")), model)
    assert (result.joint_names, result.goal.tolist()) == (("lift", "pan"), [[1, 0]])
    with pytest.raises(ab.AbreastError, match="'flap', which is not in the group 'g'"):
        ab.read_request(saved(request(goal(flap=1), group_name="g")), model)


def test_the_matrix_decides_for_objects_and_for_links(arm, arm_file, saved, tmp_path):
    defaults = {"default_entry_names": ["ball"], "default_entry_values": [True]}
    denied = {"entry_names": ["ball", "fore"], "entry_values": [[False, False], [False, False]]}
    for matrix, free in (({}, False), (defaults, True), (defaults | denied, False)):
        scene = ab.read_scene(saved(world(ball(at=(0.5, 0, 0.24)), allowed_collision_matrix=matrix)), arm.model)
        assert arm.valid([0, 0, 0, 0, 0], scene) == free
    (tmp_path / "a.srdf").write_text(
        '<robot><disable_collisions link1="base" link2="ring"/><disable_collisions link1="base" link2="upper"/></robot>'
    )
    matrix = {"entry_names": ["base", "ring", "fore"], "entry_values": [[0, 0, 1], [0, 0, 0], [1, 0, 0]]}
    result = ab.read_request(
        saved(request()), ab.load(arm_file, srdf=tmp_path / "a.srdf"), saved(world(allowed_collision_matrix=matrix))
    )
    assert result.model.semantics.ignored_pairs == {frozenset(("base", "upper")), frozenset(("base", "fore"))}


def test_joints_that_are_not_planned_stay_where_the_scene_has_them(arm, saved):
    planner = ab.Planner(arm.model, ["lift", "pan"], threads=1)
    scene = ab.read_scene(saved(world(ball(at=(0.35, 0.02, 0.5)), robot_state=state(pan=1, elbow=-1.57))), arm.model)
    assert not planner.valid([0, 0], scene) and planner.valid([0, 0], scene, hold={"elbow": 0})
    assert "in collision" in planner.plan([0, 1], [0, 0], scene).reason


@pytest.mark.thorough
def test_the_command_keeps_a_requests_velocity_and_scaling(arm_file, saved, capsys):
    start = state(velocity=[0.1, -0.05], pan=0, lift=-0.5)
    asked = saved(request(start_state=start, max_velocity_scaling_factor=0.2, max_acceleration_scaling_factor=0.1))
    command = ["plan", str(arm_file), "--request", str(asked), "--threads", "1", "--timeout", "10"]
    assert main(command) == 2 and "Add --timed" in capsys.readouterr().err
    assert main([*command, "--timed"]) == 0
    points = json.loads(capsys.readouterr().out)["points"]
    speeds, accelerations = (np.array([point[key] for point in points]) for key in ("velocities", "accelerations"))
    assert speeds[0] == pytest.approx([-0.05, 0.1])
    assert 0.18 < abs(speeds).max() <= 0.2 + 1e-6 and 0.1 < abs(accelerations).max() <= 0.2 + 1e-6


def test_a_scenes_velocities_and_followers_reach_the_request(tmp_path):
    names = [f"panda_joint{k}" for k in range(1, 8)]
    model = ab.load("panda")
    joints = {"name": [*names, "panda_finger_joint2"], "position": [0.0] * 7 + [0.03], "velocity": [0.5] + [0.0] * 7}
    (scene := tmp_path / "s.yaml").write_text(yaml.safe_dump({"robot_state": {"joint_state": joints}}))
    goals = [{"joint_constraints": [{"joint_name": names[0], "position": 1}]}]
    message = {"start_state": {"is_diff": True}, "goal_constraints": goals}
    path = tmp_path / "r.yaml"
    path.write_text(yaml.safe_dump(message))
    request = ab.read_request(path, model, scene)
    assert request.velocity.tolist() == [0.5] and request.hold["panda_finger_joint1"] == 0.03
    path.write_text(yaml.safe_dump(message | {"workspace_parameters": {"min_cornr": [0, 0, 0]}}))
    with pytest.raises(ab.AbreastError, match="Did you mean 'min_corner'"):
        ab.read_request(path, model, scene)
