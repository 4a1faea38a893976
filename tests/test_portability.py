"""Paths, encodings, open files and signals, where Windows differs from the rest. All of these run everywhere."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import mujoco
import numpy as np
import pytest
import trimesh

import abreast as ab
from abreast import files
from abreast.cli import main

JOINT = "épaule_肩"
ARM = f"""<mujoco><asset><mesh name="bar" file="my meshes/bär.stl"/></asset><worldbody><body name="arm">
<joint name="{JOINT}" axis="0 0 1" range="-170 170"/><geom type="mesh" mesh="bar" pos="0.3 0 0"/><body pos="0.5 0 0">
<joint name="slide" type="slide" axis="0 0 1" range="0 1"/><geom size="0.04"/></body></body></worldbody></mujoco>"""


@pytest.fixture
def folder(tmp_path):
    """On Windows its backslashes also spell Python's escapes."""
    folder = tmp_path / "Users" / "Zoë's röbots 机器人" / "new arm"
    (folder / "my meshes").mkdir(parents=True)
    trimesh.creation.box([0.4, 0.05, 0.05]).export(folder / "my meshes/bär.stl")
    (folder / "arm.xml").write_text(ARM, "utf-8")
    return folder


def abreast(*arguments, **options):
    """The command in a process of its own, with the encoding that Windows gives to a pipe."""
    command = [sys.executable, "-m", "abreast", *map(str, arguments)]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_a_robot_its_cache_and_its_snapshot_in_an_awkward_folder(folder, monkeypatch):
    monkeypatch.setenv("ABREAST_CACHE", str(folder / "cache"))
    sim = ab.Sim(ab.load(folder / "arm.xml"), 5, dtype="float64")
    sim.qvel[:] = [1.0, 2.0]
    sim.snapshot().save(folder / "état.npz")
    sim.reset()
    sim.restore(ab.Snapshot.load(folder / "état.npz"))
    sim.step(50)
    assets = {"bär.stl": (folder / "my meshes/bär.stl").read_bytes()}
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(ARM, assets))
    data.qvel = [1.0, 2.0]
    mujoco.mj_step(model, data, 50)
    np.testing.assert_allclose(sim.qpos[4], data.qpos, atol=1e-9)
    assert list(folder.glob("cache/kernels/*.bin"))


def test_a_certified_plan_is_free_under_mujoco_and_is_written_as_utf8(folder):
    wall = '<geom type="box" size="0.04 0.001 0.2" pos="0.59 0 0"/>'
    (file := folder / "arm.xml").write_text(
        ARM.replace("<worldbody>", f"<worldbody>{wall}").replace("0.5 0 0", "0.6 0 0"), "utf-8"
    )
    query = ["--start", "-1", "0", "--goal", "1", "0", "--timeout", "60"]
    assert main(["plan", str(file), *query, "--out", str(folder / "plan ü.csv")]) == 0
    header, *rows = (folder / "plan ü.csv").read_bytes().decode().split("\n")
    assert header == f"{JOINT},slide"
    path = np.loadtxt(rows, delimiter=",")
    np.testing.assert_array_equal(path[[0, -1]], [[-1, 0], [1, 0]])
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(file)))

    def touches(q):
        data.qpos = q
        mujoco.mj_forward(model, data)
        return data.ncon > 0

    assert touches([0, 0])
    assert not any(map(touches, np.linspace(path[:-1], path[1:], 500).reshape(-1, 2)))


@pytest.mark.parametrize("form", ["uri", "localhost", "plain uri", "absolute", "backslashes", "package"])
def test_a_mesh_is_found_by_every_form_of_path(form, folder, urdfs):
    file = folder / "my meshes/bär.stl"
    name = {
        "uri": file.as_uri(),
        "localhost": file.as_uri().replace("file://", "file://localhost"),
        "plain uri": f"file://{file}",
        "absolute": str(file),
        "backslashes": "\\".join(file.relative_to(urdfs.folder).parts),
        "package": "package://arm/my meshes/bär.stl",
    }[form]
    path = urdfs.arm(link=f'INERTIAL<collision><geometry><mesh filename="{name}"/></geometry></collision>')
    vertices = ab.load(path, packages={"arm": folder}).to_mujoco().mesh_vert
    assert np.ptp(vertices, axis=0).max() == pytest.approx(0.4)


def test_xacro_reads_utf8_from_a_package_in_an_awkward_folder(tmp_path):
    package = tmp_path / "Users" / "röbots 机器人" / "new arm"
    package.mkdir(parents=True)
    (package / "package.xml").write_text("<package><name>arm</name></package>")
    (package / "names.yaml").write_text(f"joint: {JOINT}", "utf-8")
    (file := package / "arm.xacro").write_text(
        """<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro"><link name="a"/><link name="b"/>
        <xacro:property name="names" value="${xacro.load_yaml('$(find arm)/names.yaml')}"/>
        <joint name="${names['joint']}" type="continuous"><parent link="a"/><child link="b"/>
        <limit effort="1" velocity="1"/></joint></robot>"""
    )
    assert ab.load(file).joint_names == (JOINT,)


def test_names_that_a_pipes_encoding_lacks_are_escaped(folder):
    process = abreast("inspect", "arm.xml", cwd=folder)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert r"épaule_\u80a9" in output.decode("cp1252")


def test_a_reader_that_leaves_early_causes_no_traceback():
    with abreast("tasks") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch):
    (path := tmp_path / "run.json").write_text("1")
    with path.open() as reader:
        monkeypatch.setattr(time, "sleep", lambda _: reader.close())
        files.write_user_file(path, b"2")
    assert json.loads(path.read_text()) == 2 and list(tmp_path.iterdir()) == [path]


def test_ctrl_c_ends_a_viewers_wait(folder):
    pytest.importorskip("viser")
    with ab.Viewer(ab.load(folder / "arm.xml"), port=0) as viewer:
        assert viewer.wait(0) and viewer.wait(0.15)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            viewer.wait()
    assert not viewer.wait()
