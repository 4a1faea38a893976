"""URDFs as users bring them."""

import math
import struct

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast.model.io.mesh.meshes import MeshFile

TETRAHEDRON = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]], float)
FACES = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]


def write_stl(path, scale=1.0):
    """Binary, with the header that makes it look like text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    triangles = b"".join(struct.pack("<12fH", 0, 0, 0, *(scale * TETRAHEDRON[face]).ravel(), 0) for face in FACES)
    path.write_bytes(b"solid part".ljust(80) + struct.pack("<I", 4) + triangles)


def mesh(name, scale="1 1 1", tag="collision"):
    return f'<{tag}><geometry><mesh filename="{name}" scale="{scale}"/></geometry></{tag}>'


def mesh_extents(model):
    """Of each geom's vertices, in its link's frame: the least and the greatest corner."""
    mj = model.to_mujoco()
    extents = []
    for geom, index in enumerate(mj.geom_dataid):
        vertices = mj.mesh_vert[mj.mesh_vertadr[index] :][: mj.mesh_vertnum[index]]
        placed = (ab.Pose(mj.geom_pos[geom], mj.geom_quat[geom]) @ ab.Pose(vertices)).position
        extents.append([*placed.min(0), *placed.max(0)])
    return np.round(extents, 5).tolist()


@pytest.mark.parametrize("way", ["packages", "ancestor", "ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH", "relative", "file"])
def test_mesh_paths(urdfs, tmp_path, monkeypatch, way):
    folder = {"ancestor": "work/parts", "relative": "work/arm/urdf", "AMENT_PREFIX_PATH": "far/share/parts"}.get(
        way, "far/parts"
    )
    write_stl(tmp_path / folder / "meshes/a.STL")
    name = {"relative": "meshes/a.STL", "file": f"file://{tmp_path}/far/parts/meshes/a.STL"}.get(
        way, "package://parts/meshes/a.STL"
    )
    if way.isupper():
        monkeypatch.setenv(way, str(tmp_path / "far"))
    path = urdfs.arm(link="INERTIAL" + mesh(name), name="work/arm/urdf/arm.urdf")
    assert mesh_extents(ab.load(path, packages={"parts": tmp_path / folder} if way == "packages" else None)) == [
        [0, 0, 0, 1, 2, 3]
    ]


def test_a_missing_collision_mesh_is_an_error_only_when_needed(urdfs, tmp_path, monkeypatch):
    write_stl(tmp_path / "here/parts/a.stl")
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("ROS_PACKAGE_PATH", ".")
    model = ab.load(urdfs.arm(link="INERTIAL" + mesh("package://parts/a.stl")))
    assert model.joint_names == ("j",)
    with pytest.raises(
        ab.AbreastError, match=r"(?s)robot.urdf:3: link 'arm': cannot find.*packages=.*Tried:.*parts.a.stl"
    ):
        ab.Sim(model)


def test_a_missing_visual_mesh_is_a_warning(urdfs):
    with pytest.warns(ab.AbreastWarning, match="visual mesh is left out"):
        assert ab.load(urdfs.arm(link="INERTIAL" + mesh("gone.dae", tag="visual"))).to_mujoco().nv == 1


def test_meshes_scale_mirror_and_may_share_a_name(urdfs, tmp_path):
    write_stl(tmp_path / "left/a.stl")
    write_stl(tmp_path / "right/a.stl", scale=2)
    path = urdfs.arm(link="INERTIAL" + mesh("left/a.stl", "1 -0.5 2") + mesh("right/a.stl"))
    assert mesh_extents(ab.load(path)) == [[0, -1, 0, 1, 0, 6], [0, 0, 0, 2, 4, 6]]


def test_obj_with_several_objects(tmp_path):
    lines = []
    for part in range(2):
        lines += [f"o part{part}", *(f"v {x + 5 * part} {y} {z}" for x, y, z in TETRAHEDRON)]
        lines += ["f " + " ".join(str(k + 1 + 4 * part) for k in face) for face in FACES]
    (tmp_path / "two.Obj").write_text("\n".join(lines))
    vertices, faces = MeshFile(tmp_path / "two.Obj", (1, 1, 1), "").read()
    assert len(faces) == 8 and vertices.max(0).tolist() == [6, 2, 3]


def test_collada_units_and_nodes_count_but_its_up_axis_does_not(tmp_path):
    (
        tmp_path / "part.dae"
    ).write_text(f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit name="centimeter" meter="0.01"/><up_axis>Y_UP</up_axis></asset>
<library_geometries><geometry id="g"><mesh>
<source id="p"><float_array id="a" count="12">{" ".join(map(str, TETRAHEDRON.ravel()))}</float_array><technique_common>
<accessor source="#a" count="4" stride="3">{"".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")}</accessor>
</technique_common></source><vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<triangles count="4"><input semantic="VERTEX" source="#v" offset="0"/><p>{" ".join(map(str, np.ravel(FACES)))}</p></triangles>
</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s"><node id="outer"><translate>10 0 0</translate><node id="inner"><scale>1 1 2</scale>
<instance_geometry url="#g"/></node></node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>""")
    vertices, _ = MeshFile(tmp_path / "part.dae", (1, 1, 1), "").read()
    np.testing.assert_allclose([vertices.min(0), vertices.max(0)], [[0.1, 0, 0], [0.11, 0.02, 0.06]], atol=1e-7)


def test_a_damaged_mesh_is_named(urdfs, tmp_path):
    (tmp_path / "a.stl").write_bytes(b"\x07" * 200)
    with pytest.raises(ab.AbreastError, match=r"a.stl cannot be read as a mesh"):
        ab.load(urdfs.arm(link="INERTIAL" + mesh("a.stl"))).to_mujoco()


FOLLOWER = """<link name="{name}">INERTIAL</link><joint name="{name}" type="prismatic"><parent link="arm"/><child link="{name}"/>LIMIT
<mimic joint="{leader}" multiplier="-2" offset="0.1"/></joint>"""


def test_a_follower_keeps_its_place_in_qpos_and_is_tied(urdfs):
    model = ab.load(
        urdfs.arm(more=FOLLOWER.format(name="a", leader="j") + FOLLOWER.format(name="b", leader="a")), actuators="servo"
    )
    mj = model.to_mujoco()
    assert (model.nq, model.actuator_names) == (3, ("j",))
    np.testing.assert_allclose(mj.eq_data[:, :2], [[0.1, -2], [-0.1, 4]])
    assert (mj.eq_obj1id.tolist(), mj.eq_obj2id.tolist()) == ([1, 2], [0, 0])


def test_continuous_planar_and_floating_joints(urdfs):
    assert not ab.load(urdfs.arm(kind="continuous")).to_mujoco().jnt_limited[0]
    planar = ab.load(urdfs.arm('<axis xyz="0 0 1"/>', kind="planar")).to_mujoco()
    assert (planar.jnt_type.tolist(), planar.jnt_axis.tolist()) == ([2, 2, 3], np.eye(3).tolist())
    floating = ab.load(urdfs.arm("", kind="floating"))
    assert (floating.nq, floating.nv) == (floating.to_mujoco().nq, 6) == (7, 6)


@pytest.mark.parametrize(("axis", "expected"), [("", [1, 0, 0]), ('<axis xyz="0 -3 4"/>', [0, -0.6, 0.8])])
def test_axes(urdfs, axis, expected):
    np.testing.assert_allclose(ab.load(urdfs.arm("LIMIT" + axis)).to_mujoco().jnt_axis[0], expected)
    assert ab.load(urdfs.arm('<axis xyz="0 0 0"/>', kind="fixed")).nv == 0


@pytest.mark.parametrize("limit", ["", '<limit lower="0" upper="0" effort="0" velocity="-1"/>'])
def test_absent_limits_are_unbounded_with_a_warning(urdfs, limit):
    with pytest.warns(ab.AbreastWarning) as caught:
        model = ab.load(urdfs.arm(limit), actuators="torque")
    joint = model.tree.joints[0].joint
    mj = model.to_mujoco()
    assert [("unbounded" in str(w.message), "velocity or effort" in str(w.message)) for w in caught] == [
        (True, False),
        (False, True),
    ]
    assert (*joint.limits, joint.max_velocity, joint.max_effort) == (-math.inf, math.inf, math.inf, math.inf)
    assert not (mj.jnt_limited[0] or mj.actuator_forcelimited[0] or mj.actuator_ctrllimited[0])


def test_fixed_links_merge_without_changing_dynamics_or_names(urdfs):
    pinocchio = pytest.importorskip("pinocchio")
    turned = '<inertial><origin xyz="0.1 0 0.2" rpy="0.3 1 -2"/><mass value="2"/><inertia ixx="0.1" iyy="0.2" izz="0.25" ixy="0.01" ixz="0.02" iyz="-0.03"/></inertial>'
    fixed = '<joint name="to_{1}" type="fixed"><origin xyz="0.3 -0.1 0.2" rpy="1 0.2 0.5"/><parent link="{0}"/><child link="{1}"/></joint>'
    more = (
        f'<link name="flange"/><link name="tool">{turned}</link>'
        + fixed.format("arm", "flange")
        + fixed.format("flange", "tool")
    )
    path = urdfs.arm('LIMIT<axis xyz="1 2 3"/><origin rpy="0.2 0.4 0.6"/>', more=more)
    oracle = pinocchio.buildModelFromUrdf(str(path))
    data = oracle.createData()
    q = np.array([0.7])
    sim = ab.Sim(ab.load(path), dtype="float64")
    sim.qpos = q
    pinocchio.framesForwardKinematics(oracle, data, q)
    np.testing.assert_allclose(
        sim.pose("tool").matrix()[0], data.oMf[oracle.getFrameId("tool")].homogeneous, atol=1e-12
    )
    sim.step()
    np.testing.assert_allclose(sim.qacc_warmstart[0], pinocchio.aba(oracle, data, q, 0 * q, 0 * q), rtol=1e-9)


@pytest.mark.parametrize(
    ("link", "fault"),
    [
        ("", "moves but has no mass"),
        ('<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="5"/></inertial>', "impossible inertia"),
    ],
)
def test_impossible_inertias_are_named_and_can_be_repaired(urdfs, link, fault):
    path = urdfs.arm(link=link)
    model = ab.load(path)
    with pytest.raises(ab.AbreastError, match=f"robot.urdf:3: link 'arm': .*{fault}.*repair_inertia=True"):
        model.to_mujoco()
    least, middle, greatest = sorted(ab.load(path, repair_inertia=True).to_mujoco().body_inertia[2])
    assert least > 0 and least + middle >= greatest


def test_an_srdf_is_found_and_read(urdfs, tmp_path):
    ball = '<collision><geometry><sphere radius="0.1"/></geometry></collision>'
    chain = "".join(
        f'<link name="{child}">INERTIAL{ball * 2}</link><joint name="{child}" type="revolute"><parent link="{parent}"/><child link="{child}"/>LIMIT</joint>'
        for parent, child in zip(["arm", "a", "b", "c"], "abcd", strict=True)
    )
    path = urdfs.arm(more=chain)
    urdfs.write(
        """<disable_default_collisions link="a"/><enable_collisions link1="d" link2="a"/><disable_collisions link1="b" link2="d"/>
        <disable_collisions link1="b" link2="ghost"/>
        <group name="wrist"><chain base_link="b" tip_link="d"/></group><group name="all"><group name="wrist"/><joint name="j"/></group>
        <group_state name="ready" group="all"><joint name="c" value="0.5"/></group_state>""",
        "robot.srdf",
    )
    with pytest.warns(ab.AbreastWarning, match="robot.srdf:3: .*'ghost'"):
        model = ab.load(path, actuators="servo")
    mj = model.to_mujoco()
    data = mujoco.MjData(mj)
    mujoco.mj_forward(mj, data)
    assert [[mj.body(body).name for body in pair] for pair in mj.geom_bodyid[data.contact.geom]] == [["a", "d"]] * 4
    assert mj.key("ready").qpos.tolist() == mj.key("ready").ctrl.tolist() == [0, 0, 0, 0.5, 0]
    assert model.semantics.groups == {"wrist": ("c", "d"), "all": ("j", "c", "d")}
    assert ab.load(path, srdf=False).to_mujoco().nkey == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "shift_jis", "gb18030"])
def test_text_in_any_form(urdfs, encoding):
    path = urdfs.arm('LIMIT<!-- <axis xyz="1 0 0"/> --><origin xyz=" 1e-1\t+.2\n 3. "/>')
    text = f'\n<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\n' + path.read_text().replace(
        '"arm"', '"腕"'
    )
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert ab.load(path).to_mujoco().body("腕").pos.tolist() == [0.1, 0.2, 3]


def fixed(name, parent, child):
    return f'<joint name="{name}" type="fixed"><parent link="{parent}"/><child link="{child}"/></joint>'


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"more": '<link name="stray"/>'}, "5: link 'stray': no joint leads"),
        ({"more": fixed("again", "base", "arm")}, "5: joint 'again': .*already the child"),
        ({"more": fixed("back", "arm", "base")}, "4: joint 'j': .*cycle"),
        ({"more": '<link name="a"/>' + fixed("self", "a", "a")}, "5: link 'a': .*cycle"),
        ({"more": '<link name="arm"/>'}, "5: link 'arm': line 3 has a link of the same name"),
        ({"more": fixed("k", "ram", "base")}, "5: joint 'k': .*Did you mean 'arm'"),
        ({"more": FOLLOWER.format(name="a", leader="a")}, "6: joint 'a': .*cycle"),
        ({"joint": 'LIMIT<origin xyz="0 nan 0"/>'}, "4: joint 'j': <origin> has xyz=.*finite"),
        ({"joint": 'LIMIT<origin xyz="0 0,5 0"/>'}, "4: joint 'j': .*decimals with a point"),
        ({"joint": 'LIMIT<axis xyz="0 0 0"/>'}, "4: joint 'j': the axis has no length"),
        ({"joint": '<limit lower="1" upper="-1"/>'}, "4: joint 'j': .*Swap"),
        ({"kind": "revolut"}, "4: joint 'j': .*Did you mean 'revolute'"),
        ({"link": "<collision>"}, "3: not well-formed XML"),
    ],
)
def test_faults_give_the_file_the_line_and_the_element(urdfs, parts, message):
    with pytest.raises(ab.AbreastError, match=f"robot.urdf:{message}"):
        ab.load(urdfs.arm(**parts))
