"""Which SRDF belongs to a robot, and what its groups hold."""

import pytest

import abreast as ab


def branch(parent, child, kind="revolute"):
    return f'<link name="{child}"/><joint name="{child}_joint" type="{kind}"><parent link="{parent}"/><child link="{child}"/>LIMIT</joint>'


@pytest.fixture
def load(urdfs):
    """A robot named "test", with an SRDF."""

    def load(
        body='<group name="g"><joint name="j"/></group>', robot="test", srdf="arm.srdf", urdf="arm.urdf", given=False
    ):
        more = branch("arm", "wrist") + branch("wrist", "flange", "fixed") + branch("base", "cart", "planar")
        path = urdfs.arm(more=more, name=f"urdf/{urdf}")
        (file := path.parent / srdf).parent.mkdir(exist_ok=True)
        file.write_text(f'<robot name="{robot}" xmlns:xacro="http://ros.org/wiki/xacro">{body}</robot>')
        return ab.load(path, srdf=file if given else None).semantics

    return load


@pytest.mark.parametrize("robot", ["test", "Test_description", "arm"])
def test_its_own_is_found(load, robot):
    assert load(robot=robot).groups == {"g": ("j",)}


@pytest.mark.parametrize("srdf", ["arm.srdf", "../config/arm.srdf"])
def test_another_robots_is_used_only_when_it_is_given(load, srdf):
    with pytest.warns(ab.AbreastWarning, match="is for 'other', not 'test'"):
        assert not load(robot="other", srdf=srdf).groups
    assert load(robot="other", srdf=srdf, given=True).groups


def test_a_shorter_name_serves_only_the_same_robot(load):
    assert load(urdf="arm_spheres.urdf").groups and not load(robot="arm", urdf="arm_two.urdf").groups


@pytest.mark.parametrize("ends", [("base", "flang"), ("Base", "flange")])
def test_a_misspelt_end_of_a_chain_is_an_error(load, ends):
    with pytest.raises(ab.AbreastError, match=r"arm.srdf:1: group 'g': .*Did you mean"):
        load('<group name="g"><chain base_link="{}" tip_link="{}"/></group>'.format(*ends))


def test_a_chain_to_a_part_that_the_robot_lacks_gives_no_group(load):
    with pytest.warns(ab.AbreastWarning, match="lacks the link 'tool0'"):
        groups = load(
            '<group name="g"><chain base_link="base" tip_link="tool0"/></group><group name="h"><group name="g"/></group>'
        ).groups
    assert not groups


@pytest.mark.filterwarnings("error")
def test_groups_and_poses_cross_branches_and_hold_planar_joints(load):
    cart = ("cart_joint_x", "cart_joint_y", "cart_joint_turn")
    semantics = load("""<virtual_joint name="v"/><group name="across"><chain base_link="wrist" tip_link="cart"/></group>
        <group name="cart"><joint name="cart_joint"/><joint name="flange_joint"/><joint name="v"/></group>
        <xacro:property name="far" value="2"/><group_state name="out"><joint name="cart_joint" value="1 ${far} 3"/></group_state>""")
    assert semantics.groups == {"across": ("j", "wrist_joint", *cart), "cart": cart}
    assert semantics.poses == {"out": dict(zip(cart, [(1,), (2,), (3,)], strict=True))}
