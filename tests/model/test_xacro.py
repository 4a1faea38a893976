"""Expanding xacro files without ROS."""

import math

import pytest

import abreast as ab

HEAD = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">'


def write(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{HEAD}{body}</robot>")
    return path


def test_macros_includes_arguments_and_yaml(tmp_path):
    package = tmp_path / "arm-main"
    write(
        package / "urdf/parts.xacro",
        """<xacro:macro name="segment" params="name parent length:=${2 * 0.25} *origin"><link name="${name}"/>
        <joint name="${name}_joint" type="revolute"><parent link="${parent}"/><child link="${name}"/>
        <xacro:insert_block name="origin"/><limit lower="${-radians(90)}" upper="${limits['upper']}" effort="${length}"
        velocity="${python.abs(min(*[x - 3 for x in dict(**limits)['speeds']]))}"/></joint></xacro:macro>""",
    )
    (package / "package.xml").write_text("<package><name>arm_description</name></package>")
    (package / "limits.yaml").write_text("upper: !degrees 45\nspeeds: [1, 2]")
    path = write(
        package / "urdf/arm.urdf.xacro",
        """<xacro:arg name="prefix" default="a_"/><xacro:arg name="wrist" default="false"/>
        <xacro:property name="limits" value="${xacro.load_yaml('$(find arm_description)/limits.yaml')}"/>
        <xacro:include filename="$(find arm_description)/urdf/parts.xacro"/><xacro:include filename="no" optional="true"/>
        <link name="base"/><xacro:segment name="$(arg prefix)upper" parent="base"><origin xyz="0 0 ${pi / 2}"/></xacro:segment>
        <xacro:if value="$(arg wrist)"><xacro:segment name="wrist" parent="base"><origin/></xacro:segment></xacro:if>""",
    )
    assert ab.load(path).joint_names == ("a_upper_joint",)
    model = ab.load(path, xacro_args={"prefix": "left_", "wrist": True})
    joint = model.tree.joints[0].joint
    assert model.joint_names == ("left_upper_joint", "wrist_joint")
    assert (*joint.limits, joint.max_effort, joint.max_velocity) == pytest.approx((-math.pi / 2, math.pi / 4, 0.5, 2))
    assert model.tree.links[2].pose.position[2] == math.pi / 2
    with pytest.raises(ab.AbreastError, match="Did you mean 'prefix'"):
        ab.load(path, xacro_args={"prefx": "b"})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<link name="$(arg side)"/>', "side has no value"),
        ('<link name="${lenght}"/>', "'lenght' is not defined"),
        ('<xacro:include filename="$(find gone)/a.xacro"/>', "packages={'gone'"),
        ('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>', "without end"),
        ('<link name="${[x.__class__ for x in [1]]}"/>', "not run code"),
        ('<link name="${(lambda: 1)()}"/>', "not run code"),
        ("<link name=\"${open('made', 'w')}\"/>", "open"),
        ('<link name="$(eval 1 .real.func_code)"/>', "not run code"),
        ('<link name="${9 ** 9 ** 9 ** 9}"/>', "9 \\*\\* 9"),
        ('<link name="a"><inertial><mass value="${[1]}"/></inertial></link>', r"\(expanded\):\d+: link 'a'"),
    ],
)
def test_faults_are_named_and_no_code_runs(tmp_path, monkeypatch, body, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ab.AbreastError, match=message):
        ab.load(write(tmp_path / "arm.xacro", body))
    assert [path.name for path in tmp_path.iterdir()] == ["arm.xacro"]
