import csv
import json
import random

import numpy as np
import pytest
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
    scene, request = tmp_path / "s.yaml", tmp_path / "r.yaml"
    scene.write_text(SCENE), request.write_text(REQUEST)
    command = ["plan", str(arm_file), "--scene", str(scene), "--request", str(request), "--threads", "1"]
    assert main(command) == main([*command, "--out", str(tmp_path / "path.csv")]) == 0
    printed, (names, *rows) = (
        json.loads(capsys.readouterr().out),
        csv.reader((tmp_path / "path.csv").read_text().splitlines()),
    )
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
    rng, outcomes = random.Random(0), set()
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
    problem, model = (
        next(own for own in problems(robot, "scene") if (own["scene"], own["index"]) == (name, 1)),
        load(*files(robot)),
    )
    scene, request = ab.read_scene(path, model), ab.read_request(str(path).replace(".scene.", ".request."), model)
    assert list(request.joint_names) == problem["joint_names"] and set(scene) == set(scene_of(problem))
    np.testing.assert_allclose([request.start, *request.goal], [problem["start"], *problem["goals"]], atol=1e-5)
    for name, shape in scene_of(problem).items():
        np.testing.assert_allclose(scene[name].pose.matrix(), shape.pose.matrix(), atol=1e-5)
        assert scene[name].lengths == pytest.approx(shape.lengths)
