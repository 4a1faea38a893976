"""Any input gives a model or an AbreastError. ABREAST_FUZZ sets the number of rounds."""

import contextlib
import os
import random
import warnings

import pytest
from mutation import mutated

import abreast as ab

ROUNDS = int(os.environ.get("ABREAST_FUZZ", 800))
URDF = """<?xml version="1.0" encoding="utf-8"?>
<robot name="r"><material name="m"><color rgba="1 0 0 1"/></material>
<link name="a"><inertial><origin xyz="0 0 1" rpy="0 1 0"/><mass value="2"/><inertia ixx="1" iyy="1" izz="1" ixy="0"/></inertial>
<visual><geometry><box size="1 2 3"/></geometry><material name="m"/></visual></link>
<link name="b"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>
<collision><origin quat_xyzw="0 0 0 1"/><geometry><cylinder radius="1" length="2"/></geometry></collision></link>
<link name="c"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>
<collision><geometry><mesh filename="package://p/m.obj" scale="1 1 1"/></geometry></collision></link>
<joint name="j" type="revolute"><parent link="a"/><child link="b"/><axis xyz="0 1 0"/><dynamics damping="1" friction="1"/>
<limit lower="-1" upper="1" effort="1" velocity="1"/></joint>
<joint name="k" type="prismatic"><parent link="b"/><child link="c"/><origin xyz="1 0 0"/>
<limit lower="0" upper="1" effort="1" velocity="1"/><mimic joint="j" multiplier="2" offset="0"/></joint></robot>"""
SRDF = """<robot name="r"><group name="g"><chain base_link="a" tip_link="c"/><group name="h"/><joint name="j"/></group>
<group name="h"><link name="b"/></group><group_state name="s" group="g"><joint name="j" value="0.5"/>
<joint name="root" value="0 0 1 0 0 0 1"/></group_state><disable_default_collisions link="a"/>
<enable_collisions link1="a" link2="c"/><disable_collisions link1="b" link2="c"/></robot>"""
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def test_mutated_files_load_or_are_refused(tmp_path):
    rng = random.Random(0)
    outcomes = []
    for _ in range(ROUNDS):
        files = {"r.urdf": URDF, "r.srdf": SRDF, "m.obj": OBJ}
        name = rng.choice(["r.urdf"] * 4 + ["r.srdf", "m.obj"])
        for name, text in (files | {name: mutated(files[name], rng)}).items():  # noqa: B020
            (tmp_path / name).write_text(text, encoding="utf-8")
        outcomes.append("refused")
        with contextlib.suppress(ab.AbreastError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = ab.load(
                tmp_path / "r.urdf", floating=True, floor=True, actuators="servo", repair_inertia=rng.random() < 0.5
            )
            assert model.to_mujoco().nq == model.nq
            outcomes[-1] = "loaded"
    assert 0.1 < outcomes.count("loaded") / ROUNDS < 0.9


def tree(parents, kind):
    """A URDF in which link k + 1 hangs from link parents[k]."""
    links = (f'<link name="{k}"/>' for k in range(len(parents) + 1))
    joints = (
        f'<joint name="{k}" type="{kind}"><parent link="{parent}"/><child link="{k + 1}"/></joint>'
        for k, parent in enumerate(parents)
    )
    return "<robot>" + "".join(links) + "".join(joints) + "</robot>"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: "<robot>" + " " * 2**25 + "</robot>", "32 MB"),
        (lambda: "<robot>" + "<a>" * 300, "nest 200"),
        (lambda: '<!DOCTYPE r [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><robot name="&b;"/>', "entities"),
        (lambda: tree(range(599), "fixed"), "chain of 600 links"),
        (lambda: tree([0] * 5001, "floating"), "30,006 degrees of freedom"),
        (
            lambda: (
                '<mujoco><worldbody><replicate count="9999"><replicate count="9999"/></replicate></worldbody></mujoco>'
            ),
            "copies",
        ),
    ],
)
def test_limits(tmp_path, text, message):
    (tmp_path / "r.xml").write_text(text())
    with pytest.raises(ab.AbreastError, match=message):
        ab.load(tmp_path / "r.xml")


def test_too_many_triangles_are_refused_from_the_header(urdfs, tmp_path):
    with open(tmp_path / "m.stl", "wb") as file:
        file.write(bytes(80) + (6_000_000).to_bytes(4, "little"))
        file.truncate(84 + 50 * 6_000_000)
    with pytest.raises(ab.AbreastError, match="6,000,000 triangles"):
        ab.load(
            urdfs.arm(link='INERTIAL<collision><geometry><mesh filename="m.stl"/></geometry></collision>')
        ).to_mujoco()
