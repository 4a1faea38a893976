"""The SRDF reader: disabled collision pairs, groups of joints, and named poses."""

import re
from pathlib import Path

from lxml.etree import Element

from abreast.errors import is_misspelt, unknown_name
from abreast.model.description import Semantics
from abreast.model.io import xml
from abreast.model.kinematics.tree import KinematicTree

_JointNames = dict[str, tuple[str, ...]]  # The names of the tree's joints that each name in the SRDF stands for.
_LISTED_NAMES = 8  # A warning lists no more than these.


def find_srdf(urdf: Path, robot_name: str | None) -> Path | None:
    """Return the SRDF that belongs to a URDF, if there is one.

    It has the URDF's file name, and lies beside it or in a neighbouring `srdf` or `config` folder. Beside the URDF,
    arm.srdf also serves arm_spheres.urdf. The SRDF must be for the robot `robot_name`, unless that is None.
    """
    folder = urdf.absolute().parent
    stem = urdf.name.removesuffix(".xacro").rsplit(".", 1)[0]
    same_stem = [parent / f"{stem}.srdf" for parent in (folder, folder.parent / "srdf", folder.parent / "config")]
    shorter_stem = [folder / f"{stem[:k]}.srdf" for k in reversed(range(1, len(stem))) if stem[k] == "_"]
    for path in filter(Path.is_file, (*same_stem, *shorter_stem)):
        root = xml.parse(path)
        name = root.get("name", "")
        if robot_name is None or _normalised(name) == _normalised(robot_name):
            return path
        if path in same_stem:
            if _normalised(name) in ("", _normalised(stem)):
                return path
            message = f"this SRDF is for {name!r}, not {robot_name!r}, so it is not used. To use it, pass it as srdf=."
            xml.warn(root, message)
    return None


def _normalised(name: str) -> str:
    """Return a robot's name without what its URDF and SRDF often differ in, as `Go2_description` and `go2` do."""
    return re.sub(r"[\W_]|description", "", name.casefold())


def read_srdf(srdf: Element, urdf: Element, tree: KinematicTree) -> Semantics:
    """Return what an SRDF says of the robot whose URDF and kinematic tree are given."""
    if srdf.tag != "robot":
        raise xml.error(srdf, f"an SRDF starts with <robot>, not <{srdf.tag}>.")
    by_link = {link.name: tuple(joint.name for joint in link.joints) for link in tree.links}
    # A URDF's joint stands for none, one or several of the tree's joints.
    by_joint: _JointNames = {xml.string(joint, "name"): () for joint in srdf.iterchildren("virtual_joint")}
    by_joint |= {indexed.joint.name: (indexed.joint.name,) for indexed in tree.joints}
    by_joint |= {joint.get("name"): by_link[joint.find("child").get("link")] for joint in urdf.iterchildren("joint")}
    ignored_pairs = _read_ignored_pairs(srdf, set(by_link))
    covered = frozenset([frozenset(by_link)] if ignored_pairs else [])
    return Semantics(
        ignored_pairs, _read_groups(srdf, tree, by_link, by_joint), _read_poses(srdf, tree, by_joint), covered
    )


def _read_ignored_pairs(srdf: Element, links: set[str]) -> frozenset[frozenset[str]]:
    """Return the pairs of links that are never checked for collision."""
    unknown: dict[str, Element] = {}  # The first element that names each link which the robot lacks.

    def link_sets(tag: str, *attributes: str) -> set[frozenset[str]]:
        sets = set()
        for element in srdf.iterchildren(tag):
            names = frozenset(xml.string(element, attribute) for attribute in attributes)
            for name in sorted(names - links):
                unknown.setdefault(name, element)
            if names <= links and len(names) == len(attributes):
                sets.add(names)
        return sets

    # As in MoveIt, an enabled pair overrides a link's default, and a disabled pair overrides both.
    ignored = {link | {other} for link in link_sets("disable_default_collisions", "link") for other in links - link}
    ignored -= link_sets("enable_collisions", "link1", "link2")
    ignored |= link_sets("disable_collisions", "link1", "link2")
    if unknown:
        listed = ", ".join(map(repr, list(unknown)[:_LISTED_NAMES]))
        if len(unknown) > _LISTED_NAMES:
            listed += " and more"
        xml.warn(next(iter(unknown.values())), f"pairs are skipped that name links which the robot lacks: {listed}.")
    return frozenset(ignored)


def _chain_links(chain: Element, tree: KinematicTree) -> set[int] | None:
    """Return the links whose joints lie between a `<chain>`'s ends, or None if the robot lacks one of the ends."""
    indices = {link.name: index for index, link in enumerate(tree.links)}
    links: set[int] = set()
    for end in ("base_link", "tip_link"):
        name = xml.string(chain, end)
        if name not in indices:
            if is_misspelt(name, indices):
                message = f"{unknown_name('link', name, indices)} Correct the <chain>, or load with srdf=False."
                raise xml.error(chain, message)
            xml.warn(chain, f"the group is left out, since the robot lacks the link {name!r} of its <chain>.")
            return None
        link = indices[name]
        while link:
            links ^= {link}  # The common ancestors of both ends cancel.
            link = tree.links[link].parent
    return links


def _read_groups(srdf: Element, tree: KinematicTree, by_link: _JointNames, by_joint: _JointNames) -> _JointNames:
    """Return each group's joints, in the tree's order. A group whose chain the robot lacks is left out."""
    groups = {xml.string(group, "name"): group for group in srdf.iterchildren("group")}

    def direct_joints(group: Element) -> set[str] | None:
        joints: set[str] = set()
        for tag, known in (("link", by_link), ("joint", by_joint), ("group", dict.fromkeys(groups, ()))):
            for member in group.iterchildren(tag):
                name = xml.string(member, "name")
                if name in known:
                    joints.update(known[name])
                else:
                    xml.warn(member, f"a member is left out. {unknown_name(tag, name, known)}")
        for chain in group.iterchildren("chain"):
            links = _chain_links(chain, tree)
            if links is None:
                return None
            joints.update(joint.name for link in links for joint in tree.links[link].joints)
        return joints

    def with_subgroups(name: str) -> set[str]:
        members = {name}
        pending = [name]
        while pending:
            subgroups = {group.get("name") for group in groups[pending.pop()].iterchildren("group")} & set(groups)
            pending += subgroups - members
            members |= subgroups
        return members

    direct = {name: joints for name, group in groups.items() if (joints := direct_joints(group)) is not None}
    result = {}
    for name in groups:
        members = with_subgroups(name)
        if members <= direct.keys():
            names = set[str]().union(*(direct[member] for member in members))
            result[name] = tuple(indexed.joint.name for indexed in tree.joints if indexed.joint.name in names)
    return result


def _read_poses(srdf: Element, tree: KinematicTree, by_joint: _JointNames) -> dict[str, dict[str, tuple[float, ...]]]:
    """Return the joint positions of each `<group_state>`, by the state's name and then the joint's."""
    joints = {indexed.joint.name: indexed.joint for indexed in tree.joints}
    free_joint = next((name for name, joint in joints.items() if joint.kind == "free"), None)
    poses: dict[str, dict[str, tuple[float, ...]]] = {}
    for state in srdf.iterchildren("group_state"):
        pose = poses.setdefault(xml.string(state, "name"), {})
        for element in state.iterchildren("joint"):
            components = by_joint.get(xml.string(element, "name"))
            values = xml.numbers(element, "value", None)
            if len(values) == 7 and free_joint is not None and any(values[3:]):
                # This is a floating base, whatever its name: a position, then a quaternion with the scalar last.
                pose[free_joint] = (*values[:3], values[6], *values[3:6])
            elif components and all(joints[name].nq == 1 for name in components):
                for name, value in zip(components, xml.numbers(element, "value", len(components)), strict=True):
                    pose[name] = (value,)
    return poses
