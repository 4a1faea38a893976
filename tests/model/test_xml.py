"""XML that ROS and MuJoCo load, and MJCF files that name others."""

import mujoco
import pytest

import abreast as ab

# Each is put in place of an element's name="NAME" attribute, or before that element.
LOOSE = [
    (b"<!-- ---- links ---- -->", b'name="a"'),
    (b"<!--- a -- b --->", b'name="a"'),
    (b"<!-- f\xfcr 90\xb0 \x0c\x1b -->", b'name="a"'),
    (b"<!-- <!-- it's \" -->", b'name="a"'),
    (b"", b'name="nut & bolt"'),
    (b"", b'name="a &amp; b&#65; <1>"'),
    (b"", b"name='<!-- \"a\" -->'"),
]


@pytest.mark.parametrize(("before", "name"), LOOSE)
def test_loose_xml_reads_as_in_mujoco(tmp_path, before, name):
    (tmp_path / "r.xml").write_bytes(
        b"<mujoco><worldbody>%s<body %spos='0 0 1'/></worldbody></mujoco>" % (before, name)
    )
    (tmp_path / "r.urdf").write_bytes(b"<robot name='r'>%s<link %s/><gazebo>R & D</gazebo></robot>" % (before, name))
    (tmp_path / "r.xacro").write_bytes((tmp_path / "r.urdf").read_bytes())
    expected = mujoco.MjModel.from_xml_path(str(tmp_path / "r.xml")).body(1).name
    for file in ("r.xml", "r.urdf", "r.xacro")[: 3 if b"links" in before else 2]:
        assert ab.load(tmp_path / file).link_names[1] == expected


@pytest.mark.parametrize(
    "start",
    ['<!-- licence -->\n<?xml version="1.0"?>', '<?xml version="1.0" encoding="utf-16"?>', '<?xml encoding="ansi"?>'],
)
def test_declarations_that_are_misplaced_or_untrue(tmp_path, start):
    (tmp_path / "r.urdf").write_text(f'{start}<robot name="r"><link name="bär"/></robot>', "utf-8")
    assert ab.load(tmp_path / "r.urdf").link_names[1] == "bär"


def test_errors_keep_their_lines_and_their_causes(tmp_path):
    for text, cause in [
        ("\n<robot><!-- -- \n\n -->\n<link\n name='a'\n/><link name='a'/></robot>", "r.urdf:7: .*line 5"),
        ("<robot>\n<link name='a'><visual na", "r.urdf:2: the file is truncated"),
        ("<robot>\n<link name='a'/>", "truncated"),
        ("\0" * 99, "r.urdf:1: not well-formed"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ]:
        (tmp_path / "r.urdf").write_text(text)
        with pytest.raises(ab.AbreastError, match=cause):
            ab.load(tmp_path / "r.urdf")


@pytest.mark.parametrize("rest", ["</robot>", "<!-- never closed", "\0\0"])
def test_what_follows_the_robot_is_left_as_in_ros(tmp_path, rest):
    (tmp_path / "r.urdf").write_text(f"<robot><link name='a'/></robot>\n{rest}")
    with pytest.warns(ab.AbreastWarning, match="r.urdf:2: this follows </robot>"):
        assert ab.load(tmp_path / "r.urdf").link_names == ("world", "a")


@pytest.mark.parametrize("name", ["r.xml", "r.mjcf", "R.XML"])
def test_includes_are_found_whatever_the_name_and_encoding(tmp_path, name):
    (tmp_path / "part.xml").write_bytes(b'<mujoco><!-- -- \xe9 --><worldbody><body name="b"/></worldbody></mujoco>')
    (tmp_path / name).write_bytes(b'<mujoco><!-- \xe9 --><include file="part.xml"/></mujoco>')
    assert ab.load(tmp_path / name).link_names == ("world", "b")


def model_of(*files):
    return (
        "<mujoco><asset>"
        + "".join(f'<model name="m{k}" file="{file}"/>' for k, file in enumerate(files))
        + "</asset></mujoco>"
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"r.xml": model_of("r.xml")}, "cycle"),
        ({"r.xml": model_of("gone/../r.xml")}, "cycle"),
        ({"r.xml": model_of("s.urdf"), "s.urdf": model_of("s.urdf")}, "cycle"),
        ({"r.xml": model_of("sub/s.xml"), "sub/s.xml": model_of("../r.xml")}, "cycle"),
        ({"r.xml": '<mujoco><include file="sub/s.xml"/></mujoco>', "sub/s.xml": model_of("../r.xml")}, "cycle"),
        ({"r.xml": '<mujoco><include file="r.xml"/></mujoco>'}, "cycle"),
        (
            {"r.xml": model_of("0.xml")} | {f"{k}.xml": model_of(*[f"{k + 1}.xml"] * 2) for k in range(30)},
            "1,000 files",
        ),
        (
            {
                "r.xml": '<mujoco><include file="s.xml"/></mujoco>',
                "s.xml": '<mujoco><replicate count="99999"/></mujoco>',
            },
            "copies",
        ),
    ],
)
def test_files_that_never_end_are_refused(tmp_path, files, cause):
    (tmp_path / "sub").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ab.AbreastError, match=cause):
        ab.load(tmp_path / "r.xml")


def test_a_model_may_be_named_twice(tmp_path):
    (tmp_path / "s.xml").write_text("<mujoco/>")
    (tmp_path / "r.xml").write_text(model_of("s.xml", "s.xml"))
    assert ab.load(tmp_path / "r.xml").nq == 0


ROBOT = '<robot name="r">\n<link name="bär"/>\n</robot>\n'


@pytest.mark.parametrize(
    "content",
    [
        ROBOT.encode("utf-16-le"),
        ROBOT.encode("utf-16-be"),
        ROBOT.encode("utf-32"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + ROBOT).encode("latin-1"),
        b'<?xml version="1.0" encoding="UTF-8"?><!-- f\xfcr -->' + ROBOT.encode(),
        ('<!DOCTYPE robot SYSTEM "absent.dtd">' + ROBOT).encode(),
        ROBOT.replace("<robot", '<robot xmlns="urn:robot"').encode(),
        ROBOT.replace("</robot>", '<sensor:camera drake:a="1"/>' * 300 + "</robot>").encode(),
        ROBOT.replace("</robot>", "<gazebo><![CDATA[<link name='b'> & <!-- ]]></gazebo></robot>").encode(),
    ],
    ids=["le", "be", "utf-32", "latin-1", "comment", "doctype", "default namespace", "undeclared prefixes", "cdata"],
)
def test_encodings_and_namespaces(tmp_path, content):
    (tmp_path / "r.urdf").write_bytes(content)
    assert ab.load(tmp_path / "r.urdf").link_names == ("world", "bär")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    text = '<?xml version="1.0"?>\n<robot name="r">\n<!-- a -->\n<link name="a &amp; b"></link>\n</robot>'
    for end in range(1, len(text)):
        (tmp_path / "r.urdf").write_text(text[:end])
        with pytest.raises(ab.AbreastError, match="truncated" if end > text.index("<!--") else "r.urdf"):
            ab.load(tmp_path / "r.urdf")


@pytest.mark.parametrize("fault", ["<a>", "<a></b>", "<a b=c/>", "<a b='1' b='2'/>", "<a>\0</a>", "< a/>"])
def test_a_fault_is_refused_after_many_harmless_errors(tmp_path, fault):
    """libxml2 stops logging after 100 errors, and each undeclared prefix is one."""
    (tmp_path / "r.urdf").write_text(f"<robot><link name='a'/>{'<x:y/>' * 300}\n{fault}</robot>")
    with pytest.raises(ab.AbreastError, match=r"r\.urdf:2: not well-formed"):
        ab.load(tmp_path / "r.urdf")


def test_entities_from_other_files_are_not_read(tmp_path):
    (tmp_path / "names.dtd").write_text('<!ENTITY name "expanded">')
    uri = (tmp_path / "names.dtd").as_uri()
    (tmp_path / "r.urdf").write_text(f'<!DOCTYPE robot SYSTEM "{uri}"><robot><link name="&name;"/></robot>')
    assert ab.load(tmp_path / "r.urdf").link_names[1] == "&name;"
    (tmp_path / "r.urdf").write_text(f'<!DOCTYPE robot [\n<!ENTITY % names SYSTEM "{uri}">%names;]><robot/>')
    with pytest.raises(ab.AbreastError, match=r"r\.urdf:2: the entity 'names'"):
        ab.load(tmp_path / "r.urdf")


def test_errors_name_a_path_with_url_characters_and_count_any_line_ending(tmp_path):
    path = tmp_path / "ä %20 #1.urdf"
    path.write_bytes(b"<robot>\r<link name='a'/>\r\n<link\rname='a'/></robot>")
    with pytest.raises(ab.AbreastError, match=r"ä %20 #1\.urdf:3: link 'a': line 2"):
        ab.load(path)


def test_too_many_elements_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.model.io.xml.MAX_ELEMENTS", 3)
    (tmp_path / "r.urdf").write_text("<robot><link name='a'></link><b/></robot>")
    assert ab.load(tmp_path / "r.urdf").nq == 0
    (tmp_path / "r.urdf").write_text("<robot><link name='a'></link><b/>\n<c/></robot>")
    with pytest.raises(ab.AbreastError, match=r"r\.urdf:2: .* elements, no more"):
        ab.load(tmp_path / "r.urdf")
