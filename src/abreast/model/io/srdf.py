"""The SRDF reader: which links may touch, groups of joints, and named poses."""

import re
from pathlib import Path

from abreast.errors import is_misspelt, unknown_name
from abreast.model.description import Semantics
from abreast.model.io import xml
from abreast.model.io.xml import Element
from abreast.model.tree import Tree


def find_srdf(urdf: Path, robot: str | None) -> Path | None:
    """An SRDF for that robot, with the URDF's file name, beside it or in a neighbouring `srdf` or `config` folder.

    Beside it, arm.srdf also serves arm_spheres.urdf. Without `robot`, the name inside the SRDF is not looked at.
    """
    folder, stem = urdf.absolute().parent, urdf.name.removesuffix(".xacro").rsplit(".", 1)[0]
    places = [own / f"{stem}.srdf" for own in (folder, folder.parent / "srdf", folder.parent / "config")]
    shorter = [folder / f"{stem[:k]}.srdf" for k in reversed(range(1, len(stem))) if stem[k] == "_"]
    for place in filter(Path.is_file, (*places, *shorter)):
        root = xml.parse(place)
        named = root.attributes.get("name", "")
        if robot is None or _plain(named) == _plain(robot) or (place in places and _plain(named) in ("", _plain(stem))):
            return place
        if place in places:
            root.warn(f"this SRDF is for {named!r}, not {robot!r}, so it is not used. To use it, pass it as srdf=.")
    return None


def _plain(name: str) -> str:
    """A robot's URDF and SRDF often spell its name differently, as Go2_description and go2."""
    return re.sub(r"[\W_]|description", "", name.casefold())


def read_srdf(robot: Element, urdf: Element, tree: Tree) -> Semantics:
    if robot.tag != "robot":
        raise robot.error(f"an SRDF starts with <robot>, not <{robot.tag}>.")
    # A URDF's joint is none, one or several of the tree's.
    by_link = {link.name: tuple(joint.name for joint in link.joints) for link in tree.links}
    joints = {joint.text("name"): by_link[joint.child("child").text("link")] for joint in urdf.all("joint")}
    joints = {placed.joint.name: (placed.joint.name,) for placed in tree.joints} | joints
    joints = {joint.text("name"): () for joint in robot.all("virtual_joint")} | joints
    ignored = _ignored_pairs(robot, tree)
    covered = frozenset([frozenset(by_link)] if ignored else [])
    return Semantics(ignored, _groups(robot, tree, joints), _poses(robot, tree, joints), covered)


def _ignored_pairs(robot: Element, tree: Tree) -> frozenset[frozenset[str]]:
    links = {link.name for link in tree.links}
    unknown: dict[str, Element] = {}

    def named(tag: str, *attributes: str) -> set[frozenset[str]]:
        found = set()
        for element in robot.all(tag):
            names = frozenset(map(element.text, attributes))
            unknown.update({name: element for name in sorted(names - links) if name not in unknown})
            if names <= links and len(names) == len(attributes):
                found.add(names)
        return found

    # As in MoveIt: a link's default gives way to an enabled pair, and that to a disabled one.
    defaults = named("disable_default_collisions", "link")
    ignored = {link | {other} for link in defaults for other in links - link}
    ignored = (ignored - named("enable_collisions", "link1", "link2")) | named("disable_collisions", "link1", "link2")
    if unknown:
        listed = ", ".join(map(repr, list(unknown)[:8])) + (" and more" if len(unknown) > 8 else "")
        next(iter(unknown.values())).warn(f"pairs are skipped that name links which the robot lacks: {listed}.")
    return frozenset(ignored)


def _chain(chain: Element, tree: Tree) -> set[int] | None:
    """The links whose joints lie between the ends. None if the SRDF is for a variant that has other links."""
    index, links = {link.name: k for k, link in enumerate(tree.links)}, set[int]()
    for name in map(chain.text, ("base_link", "tip_link")):
        if name not in index:
            if is_misspelt(name, index):
                raise chain.error(f"{unknown_name('link', name, index)} Correct the <chain>, or load with srdf=False.")
            chain.warn(f"the group is left out, since the robot lacks the link {name!r} of its <chain>.")
            return None
        link = index[name]
        while link:
            links ^= {link}  # The links above both ends cancel.
            link = tree.links[link].parent
    return links


def _groups(robot: Element, tree: Tree, joints: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    elements = {group.text("name"): group for group in robot.all("group")}
    by_link = {link.name: tuple(joint.name for joint in link.joints) for link in tree.links}
    order = [placed.joint.name for placed in tree.joints]

    def own_joints(group: Element) -> set[str] | None:
        found = set[str]()
        for tag, known in (("link", by_link), ("joint", joints), ("group", dict.fromkeys(elements, ()))):
            for member in group.all(tag):
                if (name := member.text("name")) not in known:
                    member.warn(f"a member is left out. {unknown_name(tag, name, known)}")
                found.update(known.get(name, ()))
        for chain in group.all("chain"):
            if (links := _chain(chain, tree)) is None:
                return None
            found.update(joint.name for link in links for joint in tree.links[link].joints)
        return found

    own = {name: own_joints(group) for name, group in elements.items()}

    def all_joints(name: str) -> tuple[str, ...] | None:
        members, seen = [name], {name}
        for member in members:
            inner = {group.text("name") for group in elements[member].all("group")} & set(elements) - seen
            members += inner
            seen |= inner
        if any(own[member] is None for member in members):
            return None
        found = set[str]().union(*(own[member] or () for member in members))
        return tuple(joint for joint in order if joint in found)

    return {name: found for name in elements if (found := all_joints(name)) is not None}


def _poses(robot: Element, tree: Tree, parts: dict[str, tuple[str, ...]]) -> dict[str, dict[str, tuple[float, ...]]]:
    joints = {placed.joint.name: placed.joint for placed in tree.joints}
    base = next((name for name, joint in joints.items() if joint.kind == "free"), None)
    poses: dict[str, dict[str, tuple[float, ...]]] = {}
    for state in robot.all("group_state"):
        pose = poses.setdefault(state.text("name"), {})
        for element in state.all("joint"):
            name, values = element.text("name"), element.numbers("value", None)
            if len(values) == 7 and base is not None and any(values[3:]):
                # A floating base, under any name: a position, then a quaternion with the scalar last.
                pose[base] = (*values[:3], values[6], *values[3:6])
            elif (own := parts.get(name)) and all(joints[part].nq == 1 for part in own):
                pose.update(zip(own, zip(element.numbers("value", len(own))), strict=True))
    return poses
