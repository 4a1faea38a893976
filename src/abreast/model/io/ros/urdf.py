"""The URDF reader: it walks a file's links and joints, and builds the kinematic tree."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from lxml.etree import Element

from abreast.errors import unknown_name
from abreast.geometry.pose import Pose
from abreast.model.description import Body, Description
from abreast.model.io import xml
from abreast.model.io.ros.urdf_joints import Range, read_joints, resolve_mimics, unused_name
from abreast.model.io.ros.urdf_links import read_body, read_material_colours
from abreast.model.io.ros.urdf_values import read_origin
from abreast.model.kinematics.tree import Joint, KinematicTree, Link

MAX_LINKS = 10_000

# For each link's name: the names of its child links, each with the <joint> that leads to it.
_Children = dict[str, list[tuple[str, Element]]]


def read_urdf(robot: Element, packages: Mapping[str, Path], floating: bool, ranges: Mapping[str, Range]) -> Description:
    """Return the robot that a `<robot>` element describes, with its links in depth-first order, as in MuJoCo.

    Args:
        packages: The folder of each ROS package that mesh paths name.
        floating: Whether to give the root link a free joint.
        ranges: Position limits by joint name, which replace the file's.
    """
    link_elements = _children_by_name(robot, "link")
    joint_elements = _children_by_name(robot, "joint")
    if not 0 < len(link_elements) <= MAX_LINKS:
        raise xml.error(robot, f"a robot has from 1 to {MAX_LINKS:,} <link> elements, not {len(link_elements):,}.")
    root, children = _root_and_children(link_elements, joint_elements)
    colours = read_material_colours(robot)

    links = [Link("world", 0)]
    bodies = [Body()]
    # Each item is a link's name, its parent's index, and the <joint> between the two.
    stack: list[tuple[str, int, Element | None]] = [(root, 0, None)]
    if root == "world":
        bodies[0] = read_body(link_elements[root], colours, packages)
        stack = [(child, 0, joint) for child, joint in reversed(children[root])]
        if floating and len(stack) != 1:
            message = "floating=True needs one link on the world, to set free. Drop that option."
            raise xml.error(link_elements[root], message)
    elif "world" in link_elements:
        raise xml.error(link_elements["world"], "only the root link may be called 'world'. Rename this one.")
    while stack:
        name, parent, element = stack.pop()
        joints = () if element is None else read_joints(element, joint_elements, ranges, on_world=parent == 0)
        if floating and parent == 0:
            if joints and joints[0].kind != "free":
                raise xml.error(element, "floating=True would replace this joint to the world. Drop that option.")
            joints = joints or (Joint(unused_name("root", joint_elements), "free"),)
        links.append(Link(name, parent, Pose() if element is None else read_origin(element), joints))
        bodies.append(read_body(link_elements[name], colours, packages))
        stack += [(child, len(links) - 1, joint) for child, joint in reversed(children[name])]

    reached = {link.name for link in links}
    for name, element in link_elements.items():
        if name not in reached:
            message = "this link is part of a cycle of joints. A URDF must be a tree: remove one of them."
            raise xml.error(element, message)
    file = xml.file_of(robot)
    tree = KinematicTree(tuple(links))
    tree.check_size(str(file))
    return Description(robot.get("name") or file.stem, resolve_mimics(tree, joint_elements), tuple(bodies))


def _children_by_name(robot: Element, tag: str) -> dict[str, Element]:
    elements: dict[str, Element] = {}
    for element in robot.iterchildren(tag):
        name = xml.string(element, "name")
        if name in elements:
            message = f"line {elements[name].sourceline} has a {tag} of the same name. Rename one of them."
            raise xml.error(element, message)
        elements[name] = element
    return elements


def _root_and_children(links: dict[str, Element], joints: dict[str, Element]) -> tuple[str, _Children]:
    """Return the name of the only link that has no parent, and the children of every link."""
    children: _Children = defaultdict(list)
    parent_joints: dict[str, str] = {}
    for joint_name, joint in joints.items():
        parent = xml.string(xml.required_child(joint, "parent"), "link")
        child = xml.string(xml.required_child(joint, "child"), "link")
        for name in (parent, child):
            if name not in links:
                raise xml.error(joint, str(unknown_name("link", name, links)))
        if child in parent_joints:
            message = f"link {child!r} is already the child of joint {parent_joints[child]!r}. A URDF must be a tree."
            raise xml.error(joint, message)
        parent_joints[child] = joint_name
        children[parent].append((child, joint))
    roots = [name for name in links if name not in parent_joints]
    if not roots:
        first_joint = next(iter(joints.values()))
        raise xml.error(first_joint, "the joints form a cycle, so no link is the root. A URDF must be a tree.")
    if len(roots) > 1:
        message = f"no joint leads to this link, nor to {roots[0]!r}. A URDF has one root: join them."
        raise xml.error(links[roots[1]], message)
    return roots[0], children
