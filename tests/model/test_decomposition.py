"""Meshes that collide as themselves: their pieces, the models that hold them, and what they do under physics."""

import pickle

import mujoco
import numpy as np
import pytest
import trimesh
from hollow_shapes import HANDLE_CENTRE, mug, open_bin, peanut, plate, vessel
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.model.decomposition import pieces as pieces_module
from abreast.model.decomposition.pieces import decompose_mesh
from abreast.model.io.mesh.meshes import MeshData


def pieces_of(vertices, faces, tolerance=None):
    return decompose_mesh(MeshData(vertices, faces), tolerance, "mesh").pieces


def covered(pieces, points):
    """Return whether each point is in some piece."""
    planes = [ConvexHull(piece).equations for piece in pieces]
    return np.any([(points @ each[:, :3].T + each[:, 3]).max(1) < 0 for each in planes], axis=0)


def without_inside(vertices, faces):
    """Return only the outer skin of a bin."""
    return vertices, faces[((faces < 8) | (faces == 16)).all(1)]


def with_flaws(vertices, faces):
    """Return a mesh as loose triangles, with some turned over, one repeated and one missing."""
    vertices, faces = trimesh.remesh.subdivide(*trimesh.remesh.subdivide(vertices, faces))
    faces = np.r_[faces[1:], faces[5:6]]
    faces[::7] = faces[::7, ::-1]
    return vertices[faces].reshape(-1, 3), np.arange(faces.size).reshape(-1, 3)


@pytest.mark.parametrize(
    ("mesh", "wall", "unit"),
    [
        (open_bin(), 0.003, 1),
        (open_bin(0.0003), 0.0003, 1),
        (open_bin(), 0.003, 1000),
        (with_flaws(*open_bin()), 0.003, 1),
        ((open_bin()[0], open_bin()[1][:, ::-1]), 0.003, 1),
        (without_inside(*open_bin()), 0.0015 * 0.27**0.5, 1),
    ],
    ids=["plain", "thin", "millimetres", "flawed", "inside out", "sheet"],
)
def test_a_bin_is_its_five_walls_to_ten_microns(mesh, wall, unit, rng):
    rotation = Rotation.random(rng=rng)
    vertices = ((rotation.apply(mesh[0]) + 2) * unit).round(6)
    pieces = [rotation.inv().apply(piece / unit - 2) for piece in pieces_of(vertices, mesh[1])]
    assert len(pieces) == 5
    inner = 0.15 - wall
    x, y = rng.uniform(-0.99 * inner, 0.99 * inner, (2, 500))
    for offset, is_solid in (-1e-5, True), (1e-5, False):
        floor = np.c_[x, y, np.full(500, wall + offset)]
        side = np.c_[np.full(500, inner - offset), x, 0.08 + y / 3]
        assert (covered(pieces, np.r_[floor, side, side[:, [1, 0, 2]] * [1, -1, 1]]) == is_solid).all()


@pytest.mark.parametrize(
    ("half_width", "tolerance", "error"), [(0.04, None, 2.2e-4), (0.2, None, 2.2e-4), (0.04, 2e-5, 2e-5)]
)
def test_a_hole_narrows_by_no_more_than_the_tolerance(half_width, tolerance, error, rng):
    pieces = pieces_of(*plate(half_width), tolerance)
    angles = rng.uniform(0, 2 * np.pi, 2000)
    radial = np.c_[np.cos(angles), np.sin(angles), np.zeros(2000)]
    heights = rng.uniform(0.001, 0.029, (2000, 1)) * [0, 0, 1]
    assert not covered(pieces, radial * (0.0105 * np.cos(np.pi / 32) - error) + heights).any()
    assert covered(pieces, radial * rng.uniform(0.0106, half_width, (2000, 1)) + heights).all()
    assert len(pieces) <= 48


def test_a_sealed_cavity_stays_empty_and_has_no_mass():
    outer, inner = trimesh.creation.box([0.1] * 3), trimesh.creation.box([0.08] * 3)
    mesh = MeshData(np.r_[outer.vertices, inner.vertices], np.r_[outer.faces, inner.faces[:, ::-1] + 8])
    pieces, inertia = decompose_mesh(mesh, None, "mesh")
    assert covered(pieces, np.array([[0, 0, 0.039], [0, 0, 0.041]])).tolist() == [False, True]
    assert_allclose(inertia.mass, 0.1**3 - 0.08**3)


@pytest.mark.parametrize("has_coacd", [True, False])
def test_a_free_form_mesh_keeps_its_waist(has_coacd, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path))
    if has_coacd:
        pytest.importorskip("coacd")
        monkeypatch.setattr(pieces_module, "cut_into_pieces", None)
    else:
        (tmp_path / "coacd.py").write_text("raise ImportError")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    vertices, faces = peanut()
    pieces = pieces_of(vertices, faces)
    normals = trimesh.Trimesh(vertices, faces, process=False).vertex_normals
    assert covered(pieces, vertices - 0.001 * normals + 1e-4).all()
    assert not covered(pieces, vertices + 0.003 * normals).any()
    assert capfd.readouterr() == ("", "")


def test_pieces_come_from_the_cache_and_a_damaged_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path))
    first = np.concatenate(pieces_of(*plate()))
    (entry,) = tmp_path.glob("*/*.bin")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert_array_equal(np.concatenate(pieces_of(*plate())), first)
    assert len(np.concatenate(pieces_of(*plate(), 0.002))) < len(first)
    monkeypatch.setattr(pieces_module, "_build", None)
    assert_array_equal(np.concatenate(pieces_of(*plate())), first)


def test_too_fine_a_tolerance_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path))
    monkeypatch.setattr(pieces_module, "_MAX_PIECES_WITH_TOLERANCE", 4)
    with pytest.warns(ab.AbreastWarning, match=r"stand up to 3.\d mm off"):
        assert len(pieces_of(*plate(), 1e-4)) == 4


def test_an_object_has_the_inertia_and_the_looks_of_its_mesh():
    vertices, faces = vessel(0.04, 0.03, 0, 0.1)
    model = ab.empty_model().with_object(ab.Mesh((vertices, faces), name="tube"), friction=0.3)
    true = trimesh.Trimesh(vertices, faces)
    for each in model, pickle.loads(pickle.dumps(model)).with_object(ab.Sphere(0.1)):
        mj = each.to_mujoco()
        assert_allclose(mj.body("tube").mass, 1000 * true.volume)
        assert_allclose(mj.body("tube").ipos, [0, 0, 0.05], atol=1e-9)
        assert_allclose(np.sort(mj.body("tube").inertia), 1000 * np.sort(true.principal_inertia_components))
        assert mj.geom("tube:piece0").friction[0] == 0.3
        body = each.bodies[1]  # The planner and the viewer read this.
        assert [len(shape.mesh.faces) for shape in (*body.collisions, *body.visuals)] == [len(faces)] * 2
    weighed = ab.empty_model().with_object(ab.Mesh((vertices, faces)), mass=2.0).to_mujoco()
    assert_allclose(weighed.body_inertia[1], mj.body("tube").inertia * 2 / mj.body("tube").mass)


def test_a_convex_mesh_and_a_hull_are_one_geom():
    ball = trimesh.creation.icosphere(2, 0.05)
    assert ab.empty_model(floor=False).with_object(ab.Mesh((ball.vertices, ball.faces))).to_mujoco().ngeom == 1
    hull = ab.empty_model(floor=False).with_object(ab.Mesh(open_bin()), decompose=False).to_mujoco()
    assert hull.ngeom == 1
    assert_allclose(hull.body_mass[1], 1000 * 0.3 * 0.3 * 0.15, rtol=1e-6)
    for wrong in 0, -1.0, "yes", None:
        with pytest.raises(ab.AbreastError, match="decompose"):
            ab.empty_model().with_object(ab.Mesh(open_bin()), decompose=wrong)


BIN_MJCF = """<mujoco><compiler discardvisual="true"/><asset><mesh name="crate" file="bin.stl" scale=".001 .001 .001"/></asset><worldbody>
<body name="holder" pos="0 0 -.1"><frame pos="0 0 .1" euler="90 0 0"><geom name="g" type="mesh" mesh="crate" euler="-90 0 0" {}/></frame></body>
<body pos=".05 .02 .1"><freejoint/><geom name="ball" size=".02"/></body></worldbody>{}</mujoco>"""
BIN_URDF = """<robot name="r"><link name="holder"><collision><geometry><mesh filename="bin.stl" scale=".001 .001 .001"/></geometry></collision></link></robot>"""


def resting_height(model):
    mj = model.to_mujoco()
    data = mujoco.MjData(mj)
    mujoco.mj_step(mj, data, 500)
    return data.qpos[2]


@pytest.mark.parametrize("kind", ["mjcf", "pair", "urdf"])
def test_a_file_keeps_its_hulls_unless_asked(kind, tmp_path):
    vertices, faces = open_bin()
    trimesh.Trimesh(1000 * vertices, faces).export(tmp_path / "bin.stl")
    pair = 'contype="0" conaffinity="0"', '<contact><pair geom1="g" geom2="ball"/></contact>'
    path = tmp_path / "scene.xml"
    path.write_text({"mjcf": BIN_MJCF.format("", ""), "pair": BIN_MJCF.format(*pair), "urdf": BIN_URDF}[kind])

    def loaded(**options):
        model = ab.load(path, **options)
        return model.with_object(ab.Sphere(0.02, ab.Pose([0.05, 0.02, 0.1]))) if kind == "urdf" else model

    assert resting_height(loaded()) > 0.16
    assert resting_height(loaded(decompose={"holder": False, "*": True})) > 0.16
    for decompose in True, ["hold*"], {"holder": 0.001}:
        assert_allclose(resting_height(loaded(decompose=decompose)), 0.023, atol=1e-3)
    assert_allclose(loaded(decompose=True).to_mujoco().body_mass, loaded().to_mujoco().body_mass)
    restored = pickle.loads(pickle.dumps(loaded(decompose=True))).with_frame("extra", "holder")
    assert_allclose(resting_height(restored), 0.023, atol=1e-3)
    with pytest.raises(ab.AbreastError, match=r"decompose=.*holder"):
        loaded(decompose=["holdr"]).to_mujoco()


def test_every_object_of_an_obj_file_is_decomposed_and_a_lost_sensor_is_refused(tmp_path):
    vertices, faces = open_bin()
    lid = trimesh.creation.box([10, 10, 10], ab.Pose([0, 0, 300]).matrix())
    trimesh.Scene([lid, trimesh.Trimesh(1000 * vertices, faces)]).export(tmp_path / "bin.obj")
    path = tmp_path / "scene.xml"
    path.write_text(BIN_MJCF.replace("bin.stl", "bin.obj").format("", ""))
    assert_allclose(resting_height(ab.load(path, decompose=True)), 0.023, atol=1e-3)
    path.write_text(path.read_text().replace("</mujoco>", '<sensor><contact name="s" geom1="g"/></sensor></mujoco>'))
    with pytest.raises(ab.AbreastError, match="sensor 's'"):
        ab.load(path, decompose=True)


@pytest.mark.thorough
def test_the_pieces_have_their_objects_friction_and_force():
    model = ab.empty_model().with_object(ab.Mesh(open_bin(), name="bin"), mass=2.0, friction=0.5)
    sim = ab.Sim(model, 2, threads=1, vary=["geom_friction", "geom_size"])
    geom = sim.geom_names.index("bin")
    sim.params["geom_friction"][:, geom, 0] = 0.05, 0.1
    sim.step(100)
    assert_allclose(sim.contact_force("bin")[:, 2], 2 * 9.81, rtol=1e-3)
    sim.qvel[:, 0] = 0.5
    sim.step(100)
    assert_allclose(0.5 - sim.qvel[:, 0], 9.81 * 0.2 * np.array([0.05, 0.1]), rtol=0.1)
    sim.params["geom_size"][0, geom] *= 2
    with pytest.raises(ab.AbreastError, match="cannot stretch 'bin'"):
        sim.step()


@pytest.mark.thorough
def test_stiff_contacts_keep_a_dropped_coin_in_a_bin():
    model = ab.empty_model(floor=False).with_object(ab.Mesh(open_bin(wall=0.006)), "fixed", solref=(0.004, 1))
    sim = ab.Sim(model.with_object(ab.Cylinder(0.012, 0.002), solref=(0.004, 1)), worlds=9, threads=1)
    sim.qpos[:, 2] = 0.007 + np.linspace(0.02, 0.1, 9)
    sim.step(500)
    assert_allclose(sim.qpos[:, 2], 0.007, atol=1e-4)


def test_hollow_things_hold_hang_and_fit():
    """One scene has a ball in a bin, a ball in a mug, a mug on a hook, and a peg with 0.5 mm of clearance."""
    hook = np.array([1.0, 0, 0.5])
    handle_up = Rotation.from_euler("y", -np.pi / 2)
    hanging = ab.Pose(hook - [0, 0, 0.015] - handle_up.apply(HANDLE_CENTRE), handle_up.as_quat(scalar_first=True))
    model = ab.empty_model().with_object(ab.Mesh(open_bin(), name="bin"), "fixed")
    model = model.with_object(ab.Sphere(0.02, ab.Pose([0, 0, 0.1]), name="ball in bin"))
    model = model.with_object(ab.Mesh(mug(), ab.Pose([0.5, 0, 0]), name="mug"), mass=0.3)
    model = model.with_object(ab.Sphere(0.02, ab.Pose([0.5, 0, 0.04]), name="ball in mug"))
    model = model.with_object(ab.Capsule(0.004, 0.1, ab.Pose(hook, [1, 1, 0, 0]), name="hook"), "fixed")
    model = model.with_object(ab.Mesh(mug(), hanging, name="hanging mug"), mass=0.3)
    model = model.with_object(ab.Mesh(plate(), ab.Pose([1.5, 0, 0]), name="plate"), "fixed")
    model = model.with_object(ab.Cylinder(0.01, 0.05, ab.Pose([1.5, 0, 0.057]), name="peg"))
    sim = ab.Sim(model, worlds=5, threads=1)
    sim.qpos[:, :2] = np.linspace([-0.12, -0.1], [0.12, 0.07], 5)
    sim.qpos[:, -7] += [0, 0.0002, -0.0002, 0.0001, 0.004]  # The last peg misses the hole.
    sim.step(1000)

    def heights(link):
        return sim.pose(link).position[:, 2]

    assert_allclose(heights("ball in bin"), 0.023, atol=5e-4)
    assert np.ptp(heights("ball in bin")) < 1e-5
    assert_allclose(sim.qpos[:, :2], np.linspace([-0.12, -0.1], [0.12, 0.07], 5), atol=1e-3)
    assert_allclose(heights("ball in mug") - heights("mug"), 0.025, atol=6e-4)
    assert_allclose(heights("peg")[:4], 0.025, atol=5e-4)
    assert heights("peg")[4] > 0.039
    handle = (sim.pose("hanging mug") @ ab.Pose(HANDLE_CENTRE)).position
    assert_allclose(np.linalg.norm(handle - hook, axis=1), 0.021 - 0.004, atol=1.5e-3)
