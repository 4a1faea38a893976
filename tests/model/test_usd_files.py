"""USD's formats and composition, and what the reader refuses."""

import sys

import pytest
import usds
from numpy.testing import assert_allclose
from usds import COLLIDER, ball, body, floats, inertial, joint, placed, prim, write

import abreast as ab

pytest.importorskip("pxr")
pytestmark = pytest.mark.filterwarnings("error::abreast.errors.AbreastWarning")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "robot.usda"


@pytest.mark.parametrize("name", ["arm.usd", "arm.usdc", "arm.usdz", "ARM.USDA", "bras é.usda"])
def test_every_format_gives_the_same_robot(file, name):
    from pxr import Sdf, UsdUtils

    other = str(usds.arm(file).with_name(name))
    if name.endswith("usdz"):
        UsdUtils.CreateNewUsdzPackage(str(file), other)
    else:
        Sdf.Layer.FindOrOpen(str(file)).Export(other)
    got, expected = ab.load(other).to_mujoco(), ab.load(file).to_mujoco()
    assert_allclose(got.dof_invweight0, expected.dof_invweight0)
    assert_allclose(got.actuator_biasprm, expected.actuator_biasprm)


def test_references_payloads_and_instances(file, tmp_path, monkeypatch):
    (tmp_path / "parts").mkdir()
    usds.arm(tmp_path / "parts/arm.usda")
    left = prim("Xform", "left", placed((0, 1, 0)), metadata="references = @parts/arm.usda@\ninstanceable = true")
    right = prim("Xform", "right", placed(scale=(2, 2, 2)), metadata="payload = @./parts/arm.usda@")
    library = prim("Scope", "colliders", ball("spare"))
    monkeypatch.chdir(tmp_path.parent)
    model = ab.load(write(file, left, right, outside=library))
    assert model.joint_names == ("left/shoulder", "left/reach", "right/shoulder", "right/reach")
    assert_allclose([link.pose.position for link in model.tree.links[1::3]], [[0, 1, 0.2], [0, 0, 0.4]])
    assert_allclose([each.collisions[0].size for each in model.bodies[2::3]], [[0.03, 0.2], [0.06, 0.4]])
    assert not model.bodies[0].collisions


def test_variants(file):
    options = "".join(f'"{name}" {{\n{body(name, inertial())}}}\n' for name in ("claw", "cup"))
    remote = '"remote" (references = @omniverse://assets.invalid/tool.usd@) {\n}'
    metadata = 'variants = {string Tool = "claw"}\nvariantSets = "Tool"'
    write(file, prim("Xform", "tool", f'variantSet "Tool" = {{\n{options}{remote}\n}}', metadata=metadata))
    assert ab.load(file, variants={"Tool": "cup"}).link_names == ("world", "cup")
    assert ab.load(file).link_names == ("world", "claw")
    for variants, message in (
        ({"Tool": "cap"}, "Did you mean 'cup'"),
        ({"Hand": "cup"}, "no variant set named 'Hand'"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            ab.load(file, variants=variants)
    with pytest.raises(ab.AbreastError, match="goes with a USD file"):
        ab.load("ant", variants={"Tool": "cup"})


@pytest.mark.parametrize("arc", ["references", "payload"])
@pytest.mark.parametrize(
    ("asset", "message"),
    [
        ("Props/meshes.usd", "which is missing"),
        ("omniverse://assets.invalid/arm.usd", "fetches nothing"),
        ("https://assets.invalid/arm.usd", "fetches nothing"),
    ],
)
def test_a_missing_reference_is_named(file, arc, asset, message, capfd):
    write(file, body("link", inertial(), prim("Xform", "visuals", metadata=f"{arc} = @{asset}@")))
    with pytest.raises(ab.AbreastError, match=rf"robot\.usda.* refers to .*{asset}.*{message}"):
        ab.load(file)
    assert not capfd.readouterr().err


def test_a_missing_sublayer_or_a_missing_part_of_an_instance_is_named(file, tmp_path):
    file.write_text("#usda 1.0\n(subLayers = [@physics.usda@])\n" + body("link", inertial()))
    with pytest.raises(ab.AbreastError, match=r"physics\.usda, which is missing"):
        ab.load(file)
    write(tmp_path / "shapes.usda", prim("Xform", "part", metadata="references = @gone.usda@"))
    shapes = prim("Xform", "shapes", metadata="references = @shapes.usda@\ninstanceable = true")
    with pytest.raises(ab.AbreastError, match=r"gone\.usda, which is missing"):
        ab.load(write(file, body("link", inertial(), shapes)))


def test_a_url_is_refused_before_a_resolver_plugin_could_fetch_it(file, tmp_path, monkeypatch):
    from pxr import Ar, Usd

    write(tmp_path / "hand.usda", prim("Xform", "part", metadata="payload = @omniverse://assets.invalid/part.usd@"))
    write(file, prim("Xform", "hand", metadata="references = @hand.usda@"))
    monkeypatch.setattr(Ar, "GetRegisteredURISchemes", lambda: ["omniverse"])
    monkeypatch.setattr(Usd, "Stage", None)
    with pytest.raises(ab.AbreastError, match=r"hand\.usda: it refers to omniverse://"):
        ab.load(file)


def test_a_file_that_has_changed_is_read_again(file):
    from pxr import Sdf

    held_open = Sdf.Layer.FindOrOpen(str(write(file, body("before", inertial()))))
    assert ab.load(write(file, body("after", inertial()))).link_names == ("world", "after") and held_open


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (joint("Revolute", "j", "link", "lnik"), "/robot/j: physics:body1 points to /robot/lnik"),
        (joint("Revolute", "j", None, "link", axis="W"), "/robot/j: .*physics:axis named 'W'"),
        (joint("Revolute", "j", None, "link", "float physics:lowerLimit = nan"), "physics:lowerLimit must be"),
        (joint("Revolute", "j", None, "link", "quatf physics:localRot0 = (0, 0, 0, 0)"), "localRot0 is all zeros"),
        (joint("Revolute", "j", None, "link", schemas=["PhysxTendonAxisRootAPI:t"]), "PhysxTendonAxisRootAPI:t is not"),
        (joint("Revolute", "j", None, "link", schemas=["PhysxMimicJointAPI:rotX"]), "/robot/j: a mimic joint"),
        (prim("PhysxPhysicsGearJoint", "gear"), "/robot/gear: a PhysxPhysicsGearJoint is not supported"),
        (prim("Mesh", "jelly", schemas=["PhysxDeformableBodyAPI"]), "PhysxDeformableBodyAPI is not supported"),
        (prim("Points", "dust", schemas=COLLIDER), "a Points cannot collide"),
        (prim("Mesh", "m", "int[] faceVertexCounts = [3]", schemas=COLLIDER), "/robot/m: its points"),
        (prim("Xform", "self", metadata="references = </robot>"), "cannot be composed"),
        (body("heavy", "float physics:mass = -1"), "/robot/heavy: physics:mass must be a finite number of at least 0"),
        (body("far", inertial(), placed().replace("0.0", "inf", 1)), "/robot/far: its transform"),
        (body("flat", prim("Plane", "plane", schemas=COLLIDER)), "a Plane is endless"),
        (
            body("odd", 'string xformOp:scale = "2"', 'token[] xformOpOrder = ["xformOp:scale"]'),
            "cannot be read as USD",
        ),
        ("float physics:mass = 1,5", r"cannot be read as USD: .*robot\.usda:\d+"),
    ],
    ids=lambda value: value[:25],
)
def test_what_is_refused_is_named(file, part, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.load(write(file, body("link", inertial()), part))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<robot/>", "is not a USD file"),
        (b"\xef\xbb\xbf#usda 1.0\n", "byte order mark"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"PXR-USDC" + bytes(20), "cannot be read as USD"),
        (b'#usda 1.0\ndef Cube "cube" {\n}', "no rigid body"),
        (b'#usda 1.0\rdef Cube "cube" {\r}', "CR alone"),
    ],
)
def test_a_file_with_no_robot(tmp_path, content, message):
    (tmp_path / "robot.usd").write_bytes(content)
    with pytest.raises(ab.AbreastError, match=message):
        ab.load(tmp_path / "robot.usd")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (floats("physics", breakForce=100), r"no effect: physics:breakForce \(/robot/swing\)"),
        (floats("drive:angular:physics", stiffness=1), "no effect: drive:angular:physics:stiffness"),
        (floats("physxJoint", jointFriction=0.2), "/robot/swing: physxJoint:jointFriction is taken as a constant"),
    ],
)
def test_what_is_not_honoured_is_named(file, line, message):
    with pytest.warns(ab.AbreastWarning, match=message):
        ab.load(usds.pendulum(file, line, floats("physics", breakTorque=3.4028235e38)))


def test_usds_default_units_are_centimetres_with_y_up(file):
    file.write_text("#usda 1.0\n" + body("link", placed((0, 100, 0)), ball("ball", 10)))
    with pytest.warns(ab.AbreastWarning, match=r"centimetres|y is up"):
        mj = ab.load(file).to_mujoco()
    assert_allclose([*mj.qpos0[:3], mj.body_mass[1]], [0, 0, 1, 4.18879], atol=1e-5)


def test_the_error_without_the_extra(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pxr.Usd", None)
    with pytest.raises(ab.AbreastError, match=r"\.\[usd\]"):
        ab.load(file)
