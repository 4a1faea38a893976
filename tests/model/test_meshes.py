"""A mesh file gives the triangles that were saved in it, or an error with the cause."""

import re

import numpy as np
import pytest
import trimesh
from PIL import Image

import abreast as ab
from abreast.model.io.mesh.meshes import MeshFile

PARTS = [trimesh.creation.box((2, 3, 0.5)), trimesh.creation.icosahedron().apply_translation([5, 0, 1])]
WHOLE = trimesh.util.concatenate(PARTS)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    vertices, faces = MeshFile(path, (1, 1, 1), "test").read()
    return vertices[faces]


def obj(relative=False, corner="{}"):
    lines = []
    count = 0
    for k, part in enumerate(PARTS):
        lines += [f"o part{k}", *(f"v {x!r} {y!r} {z!r}" for x, y, z in part.vertices.tolist()), "vt 0 0", "vn 0 0 1"]
        faces = part.faces - len(part.vertices) if relative else part.faces + count + 1
        lines += ["f " + " ".join(map(corner.format, face)) for face in faces.tolist()]
        count += len(part.vertices)
    return "\n".join(lines[1:]) + "\n"


SPELLINGS = {
    "indented": lambda text: re.sub(r"(?m)^", " \t", text),
    "tabs": lambda text: text.replace(" ", "\t"),
    "comments": lambda text: text.replace("\n", " # f 1 2 3\n"),
    "close comments": lambda text: text.replace("\n", "#note\n"),
    "continued": lambda text: re.sub(r"(f\s\S+)\s", "\\1 \\\\\n", text),
    "colours": lambda text: re.sub(r"(v(\s[-\d.e]+){3})", r"\1 0.5 0.5 0.5", text),
    "folders": lambda text: text.replace("vn 0 0 1", "vn 0 0 1\ng C:\\parts\\"),
    "lines and points": lambda text: text + "l 1 2\np 3\nmtllib gone.mtl\ns off\n",
}


def test_an_obj_reads_the_same_however_it_is_spelt(tmp_path, rng):
    for _ in range(100):
        text = obj(rng.random() < 0.5, rng.choice(["{}", "{}/1", "{}//-1", "{}/1/1"]))
        for name in (name for name in reversed(SPELLINGS) if rng.random() < 0.4):
            text = SPELLINGS[name](text)
        text = text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))[: rng.choice([None, -1])]
        content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        np.testing.assert_array_equal(read(tmp_path / "m.obj", content), WHOLE.triangles)


def test_a_concave_face_keeps_its_area(tmp_path, rng):
    for corners in (4, 5, 6, 9, 30) * 8:
        angles = (np.arange(corners) + rng.uniform(0, 0.8, corners)) * 2 * np.pi / corners
        x, y = rng.uniform(0.1, 1, corners) * [np.cos(angles), np.sin(angles)]
        points = (ab.Pose([1, 2, 3], rng.normal(size=4)) @ ab.Pose(np.c_[x, y, 0 * x])).position
        text = "".join(f"v {a} {b} {c}\n" for a, b, c in points) + "f " + " ".join(map(str, range(1, corners + 1)))
        shoelace = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
        assert trimesh.triangles.area(read(tmp_path / "m.obj", text)).sum() == pytest.approx(shoelace)


def test_an_objs_materials_colour_its_pieces(tmp_path):
    Image.new("RGB", (8, 8), (0, 0, 255)).save(tmp_path / "sky.png")
    (tmp_path / "my parts.mtl").write_bytes(b"# f\xfcr\nnewmtl red\n\tKd 1 0 0\nnewmtl sky\nmap_Kd -s 1 1 1 sky.png\n")
    (tmp_path / "m.obj").write_text("mtllib my parts.mtl\nusemtl red\n" + obj().replace("o part1", "usemtl sky"))
    pieces = MeshFile(tmp_path / "m.obj", (1, 1, 1), "").pieces()
    assert [(len(faces), colour) for _, faces, colour in pieces] == [(12, (1, 0, 0, 1)), (20, (0, 0, 1, 1))]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("v 0,5 1 2\n", r"line \d+, 'v 0,5 1 2', needs three numbers"),
        ("v 1 2\n", "needs three numbers"),
        ("f 0 1 2\n", "needs three or more indices"),
        ("f -99 1 2\n", "needs three or more indices"),
        ("f 1 2 99\n", "vertex 99 of 20"),
        ("v nan 0 0\nf 1 2 -1\n", "not finite"),
        ("f 1 2", "truncated"),
        ("v 1.5 2", "truncated"),
        ("o wall\nv 1 2 3\nv 1 2 4\n", "its last 2 vertices, so it is truncated"),
        ("f 1/1/1 2/1/1 3/1", "truncated"),
        ("vn 0 0.7", "truncated"),
        ("\0" * 40, "truncated"),
    ],
)
def test_a_faulty_obj_is_refused(tmp_path, last, cause):
    with pytest.raises(ab.AbreastError, match=cause):
        read(tmp_path / "m.obj", obj() + last)


EXPORTS = {
    "binary.stl": lambda: b"solid " + WHOLE.export(file_type="stl")[6:],
    "text.stl": lambda: "".join(part.export(file_type="stl_ascii") for part in PARTS).encode(),
    "binary.ply": lambda: WHOLE.export(file_type="ply"),
    "text.ply": lambda: WHOLE.export(file_type="ply", encoding="ascii"),
    "m.glb": lambda: WHOLE.export(file_type="glb"),
    "m.dae": lambda: WHOLE.export(file_type="dae"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_file_that_is_cut_anywhere_is_refused_as_truncated(tmp_path, name):
    content = EXPORTS[name]()
    np.testing.assert_allclose(read(tmp_path / name, content), WHOLE.triangles, atol=1e-5)
    for length in np.linspace(100, len(content) - 20, 23).astype(int):
        with pytest.raises(ab.AbreastError, match="it is truncated"):
            read(tmp_path / name, content[:length])


@pytest.mark.parametrize("name", ["text.stl", "text.ply", "m.dae"])
@pytest.mark.parametrize("change", ["crlf", "tabs", "mark", "blank lines", "latin-1"])
def test_other_text_formats_as_people_save_them(tmp_path, name, change):
    content = EXPORTS[name]()
    remarks = {"stl": (b"solid", b"solid vertex f\xfcr"), "ply": (b"element", b"comment f\xfcr\nelement")}
    content = {
        "crlf": content.replace(b"\n", b"\r\n"),
        "tabs": content.replace(b" ", b"\t"),
        "mark": b"\xef\xbb\xbf" + content,
        "blank lines": content.replace(b"\n", b"\n\n"),
        "latin-1": content.replace(*remarks.get(name[-3:], (b"<asset>", b"<asset><!-- -- f\xfcr -- -->")), 1),
    }[change]
    np.testing.assert_allclose(read(tmp_path / name, content), WHOLE.triangles, atol=1e-5)


def test_a_ply_may_mix_triangles_and_quadrilaterals(tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 5\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    header += "element face 2\nproperty list uchar int vertex_indices\nend_header\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n0 0 4\n"
    for faces in ("3 0 1 4\n4 0 1 2 3\n", "4 0 1 2 3\n3 0 1 4\n"):
        assert trimesh.triangles.area(read(tmp_path / "m.ply", header + faces)).sum() == 3
    with pytest.raises(ab.AbreastError, match="truncated"):
        read(tmp_path / "m.ply", header + "3 0 1 4\n4 0 1 2")


def test_a_collada_file_with_a_broken_part_is_refused(tmp_path):
    content = trimesh.exchange.dae.export_collada(PARTS)
    assert len(read(tmp_path / "m.dae", content)) == 32
    assert len(read(tmp_path / "m.dae", content.replace(b'target="#', b'target="#lost', 1))) == 32  # a material
    assert sum(len(faces) for _, faces, _ in MeshFile(tmp_path / "m.dae", (1, 1, 1), "").pieces()) == 32
    with pytest.raises(ab.AbreastError, match="nowhere"):
        read(tmp_path / "m.dae", re.sub(rb'(<instance_geometry url=")[^"]*', rb"\1#nowhere", content, count=1))


@pytest.mark.parametrize("suffix", ["stl", "obj", "dae", "ply", "glb"])
@pytest.mark.parametrize(
    ("content", "cause"), [(POINTER, "Git LFS pointer"), (b"\n<!DOCTYPE html>", "web page"), (b"", "empty")]
)
def test_what_stands_in_for_a_mesh_is_named(tmp_path, suffix, content, cause):
    with pytest.raises(ab.AbreastError, match=cause):
        read(tmp_path / f"m.{suffix}", content)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.stl", POINTER, "Git LFS"),
        ("m.obj", POINTER, "Git LFS"),
        ("m.stl", EXPORTS["binary.stl"]()[:500], "truncated"),
    ],
    ids=["stl", "obj", "cut"],
)
def test_mjcf_names_the_cause_too(tmp_path, name, content, cause):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / name).write_bytes(content)
    (tmp_path / "r.xml").write_text(
        f'<mujoco><compiler meshdir="assets"/><asset><mesh file="{name}"/></asset></mujoco>'
    )
    with pytest.raises(ab.AbreastError, match=cause):
        ab.load(tmp_path / "r.xml")


def test_an_mjcf_files_obj_loses_no_object_and_is_not_taken_truncated(tmp_path):
    asset = '<asset><mesh name="m" file="m.obj"/></asset>'
    (path := tmp_path / "r.xml").write_text(
        f'<mujoco>{asset}<worldbody><geom type="mesh" mesh="m"/></worldbody></mujoco>'
    )
    (tmp_path / "m.obj").write_text(text := re.sub(r"v[tn] .*\n", "", obj()))
    solid = trimesh.Trimesh(*ab.load(path).bodies[0].collisions[0].mesh.read())
    assert solid.volume == pytest.approx(WHOLE.convex_hull.volume, rel=1e-5)
    (tmp_path / "m.obj").write_text(text + "f 1 2")
    with pytest.raises(ab.AbreastError, match="truncated"):
        ab.load(path)
