"""The SRDF reader: which links may touch, groups of joints, and named poses."""

from pathlib import Path

from abreast.model import xml
from abreast.model.description import Semantics
from abreast.model.tree import Tree
from abreast.model.xml import Element


def find_srdf(urdf: Path) -> Path | None:
    """An SRDF of the same name, beside the URDF or in a neighbouring `srdf` or `config` folder.

    Beside it, arm.srdf also serves arm_spheres.urdf.
    """
    folder, name = urdf.absolute().parent, urdf.name.removesuffix(".xacro").rsplit(".", 1)[0] + ".srdf"
    places = folder / name, folder.parent / "srdf" / name, folder.parent / "config" / name
    shorter = (folder / f"{name[:k]}.srdf" for k in reversed(range(1, len(name))) if name[k] == "_")
    return next((place for place in (*places, *shorter) if place.is_file()), None)


def read_srdf(path: Path, tree: Tree) -> Semantics:
    robot = xml.parse(path)
    if robot.tag != "robot":
        raise robot.error(f"an SRDF starts with <robot>, not <{robot.tag}>.")
    ignored, links = _ignored_pairs(robot, tree), frozenset(link.name for link in tree.links)
    return Semantics(ignored, _groups(robot, tree), _poses(robot, tree), frozenset([links] if ignored else []))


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


def _groups(robot: Element, tree: Tree) -> dict[str, tuple[str, ...]]:
    index = {link.name: k for k, link in enumerate(tree.links)}
    elements = {group.text("name"): group for group in robot.all("group")}
    order = [placed.joint.name for placed in tree.joints]

    def own_joints(group: Element) -> set[str]:
        links = {index.get(link.text("name"), 0) for link in group.all("link")}
        for chain in group.all("chain"):
            base, link = (index.get(chain.text(end), 0) for end in ("base_link", "tip_link"))
            while link > base:
                links.add(link)
                link = tree.links[link].parent
        named = {joint.text("name") for joint in group.all("joint")}
        return named | {joint.name for link in links for joint in tree.links[link].joints}

    own = {name: own_joints(group) for name, group in elements.items()}

    def all_joints(name: str) -> tuple[str, ...]:
        members, seen = [name], {name}
        for member in members:
            inner = {group.text("name") for group in elements[member].all("group")} & set(elements) - seen
            members += inner
            seen |= inner
        joints = set().union(*(own[member] for member in members))
        return tuple(joint for joint in order if joint in joints)

    return {name: all_joints(name) for name in elements}


def _poses(robot: Element, tree: Tree) -> dict[str, dict[str, tuple[float, ...]]]:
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
            elif name in joints and len(values) == joints[name].nq == 1:
                pose[name] = values
    return poses
