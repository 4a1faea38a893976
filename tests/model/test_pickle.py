"""A pickled model has the same physics, and can still be attached to."""

import copy
import pickle

import mujoco
import numpy as np
import pytest
import trimesh

import abreast as ab


def assert_same_physics(one, other):
    one = one.source.compiled
    other = other.source.compiled
    for name in dir(one):
        if isinstance(expected := getattr(one, name), np.ndarray) and not name.startswith(
            ("_", "bvh", "light", "cam", "mesh_path")
        ):
            np.testing.assert_allclose(getattr(other, name), expected, rtol=1e-10, atol=1e-10, err_msg=name)


def scene():
    rng = np.random.default_rng(0)
    egg = trimesh.creation.icosphere(1).apply_scale([0.1, 0.13, 1 / 7])
    model = ab.empty_model(floor=False, timestep=1 / 300).with_terrain(rng.random((4, 5)), (3, np.pi))
    return model.with_object(ab.Mesh((egg.vertices, egg.faces), ab.Pose([0, 0, 2 / 3])), friction=1 / 3)


@pytest.mark.parametrize("name", ["hopper", "crazyflie", "go1", "scene"])
def test_a_pickled_model_is_the_same_and_can_be_added_to(name):
    model = scene() if name == "scene" else ab.load(name)
    back = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    assert_same_physics(model, back)
    ball = ab.Sphere(0.1, name="ball")
    assert_same_physics(model.with_object(ball), back.with_object(ball))
    ab.Sim(back).restore(ab.Sim(model).snapshot())
    assert back.timestep == model.timestep


def test_a_pickled_mjcf_needs_its_mesh_files_only_to_be_added_to(tmp_path, monkeypatch):
    (tmp_path / "meshes").mkdir()
    trimesh.creation.box([0.1, 0.2, 0.3]).export(tmp_path / "meshes/box.stl")
    (tmp_path / "robot.xml").write_text(
        '<mujoco><compiler meshdir="meshes"/><asset><mesh file="box.stl"/></asset>'
        '<worldbody><body pos="0 0 .123456789"><freejoint/><geom type="mesh" mesh="box"/></body></worldbody></mujoco>'
    )
    monkeypatch.chdir(tmp_path)
    model = ab.load("robot.xml")
    content = pickle.dumps(model)
    ball = ab.Sphere(0.1)
    expected = model.with_object(ball)
    expected.to_mujoco()
    monkeypatch.chdir(tmp_path / "meshes")
    assert_same_physics(expected, pickle.loads(content).with_object(ball))
    (tmp_path / "meshes/box.stl").unlink()
    assert_same_physics(model, back := pickle.loads(content))
    assert ab.Sim(back).qpos[0, 2] == np.float32(0.123456789)


def test_a_compiled_model_pickles():
    model = ab.load(mujoco.MjModel.from_xml_string('<mujoco><worldbody><geom size="1"/></worldbody></mujoco>'))
    assert_same_physics(model, pickle.loads(pickle.dumps(model)))
