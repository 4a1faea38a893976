"""The URDF reader."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from abreast.errors import unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Vec3, X, Y, Z, symmetric, tidy
from abreast.model.description import Body, Description, Shape
from abreast.model.io.meshes import MeshFile, find_mesh
from abreast.model.io.xml import Element
from abreast.model.tree import Joint, Link, Mimic, Tree

MAX_LINKS = 10_000
_MAX_MAGNITUDE = 1e12  # Squares and products of lengths and masses must stay finite.
_JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar")


Range = tuple[float, float]


def read_urdf(robot: Element, packages: Mapping[str, Path], floating: bool, ranges: Mapping[str, Range]) -> Description:
    """`ranges` take the place of the file's, by joint."""
    links, joints = _by_name(robot, "link"), _by_name(robot, "joint")
    if not 0 < len(links) <= MAX_LINKS:
        raise robot.error(f"a robot has from 1 to {MAX_LINKS:,} <link> elements, not {len(links):,}.")
    root, children = _structure(links, joints)
    colours = {
        material.attributes.get("name"): colour.numbers("rgba", 4, (0.7, 0.7, 0.7, 1.0))
        for material in robot.all("material")
        for colour in material.all("color")
    }

    tree, bodies = [Link("world", 0)], [Body()]
    free = (Joint(_unused("root", joints), "free"),) if floating else ()
    stack: list[tuple[str, int, Element | None]] = [(root, 0, None)]
    if root == "world":
        bodies[0] = _body(links[root], colours, packages)
        stack = [(child, 0, joint) for child, joint in reversed(children[root])]
        if floating and len(stack) != 1:
            raise links[root].error("floating=True needs one link on the world, to set free. Drop that option.")
    elif "world" in links:
        raise links["world"].error("only the root link may be called 'world'. Rename this one.")
    while stack:
        name, parent, element = stack.pop()
        own = () if element is None else _joints(element, joints, ranges, on_world=parent == 0)
        if parent == 0 and free:
            if own and own[0].kind != "free" and element is not None:
                raise element.error("floating=True would replace this joint to the world. Drop that option.")
            own = own or free
        tree.append(Link(name, parent, Pose() if element is None else _origin(element), own))
        bodies.append(_body(links[name], colours, packages))
        stack += [(child, len(tree) - 1, joint) for child, joint in reversed(children[name])]

    reached = {link.name for link in tree}
    for name, link in links.items():
        if name not in reached:
            raise link.error("this link is part of a cycle of joints. A URDF must be a tree: remove one of them.")
    Tree(tuple(tree)).check_size(str(robot.file))
    result = _with_mimics(Tree(tuple(tree)), joints)
    return Description(robot.attributes.get("name") or robot.file.stem, result, tuple(bodies))


def _by_name(robot: Element, tag: str) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for element in robot.all(tag):
        first = found.setdefault(element.text("name"), element)
        if first is not element:
            raise element.error(f"line {first.line} has a {tag} of the same name. Rename one of them.")
    return found


def _unused(name: str, taken: Mapping[str, object]) -> str:
    while name in taken:
        name += "_"
    return name


def _structure(
    links: dict[str, Element], joints: dict[str, Element]
) -> tuple[str, dict[str, list[tuple[str, Element]]]]:
    """The root link, and each link's children with the joints to them."""
    children: dict[str, list[tuple[str, Element]]] = defaultdict(list)
    held_by: dict[str, Element] = {}
    for joint in joints.values():
        parent, child = (joint.child(end).text("link") for end in ("parent", "child"))
        for name in (parent, child):
            if name not in links:
                raise joint.error(str(unknown_name("link", name, links)))
        if held_by.setdefault(child, joint) is not joint:
            raise joint.error(f"link {child!r} is already the child of {held_by[child].owner}. A URDF must be a tree.")
        children[parent].append((child, joint))
    roots = [name for name in links if name not in held_by]
    if not roots:
        raise next(iter(joints.values())).error(
            "the joints form a cycle, so no link is the root. A URDF must be a tree."
        )
    if len(roots) > 1:
        raise links[roots[1]].error(
            f"no joint leads to this link, nor to {roots[0]!r}. A URDF has one root: join them."
        )
    return roots[0], children


def _sizes(element: Element, attribute: str, count: int, default: tuple[float, ...] | None = None) -> tuple[float, ...]:
    values = element.numbers(attribute, count, default)
    if max(map(abs, values)) > _MAX_MAGNITUDE:
        raise element.error(f"<{element.tag}> has {attribute} beyond {_MAX_MAGNITUDE:g}. Use SI units.")
    return values


def _origin(element: Element) -> Pose:
    origin, zero = element.optional("origin"), (0.0, 0.0, 0.0)
    position = _sizes(origin, "xyz", 3, zero)
    if "quat_xyzw" not in origin.attributes:
        return Pose(position, Quat.from_rpy(*origin.numbers("rpy", 3, zero)))
    x, y, z, w = _sizes(origin, "quat_xyzw", 4)
    return Pose(position, Quat(w, x, y, z).normalised())


def _joints(
    element: Element, taken: Mapping[str, object], ranges: Mapping[str, Range], on_world: bool
) -> tuple[Joint, ...]:
    name, kind = element.text("name"), element.text("type")
    if kind not in _JOINT_TYPES:
        raise element.error(str(unknown_name("joint type", kind, _JOINT_TYPES)))
    if kind == "fixed":
        return ()

    def parts(*specs: tuple[str, str, Vec3]) -> tuple[Joint, ...]:
        named = ((_unused(f"{name}_{suffix}", taken), kind, axis) for suffix, kind, axis in specs)
        return tuple(Joint(own, kind, axis, limits=ranges.get(own, Joint.limits)) for own, kind, axis in named)

    if kind == "floating":
        # MuJoCo has free joints only on the world.
        slides = ("x", "slide", X), ("y", "slide", Y), ("z", "slide", Z)
        return (Joint(name, "free"),) if on_world else parts(*slides, ("turn", "ball", Z))

    axis = Vec3(*_sizes(element.optional("axis"), "xyz", 3, X))
    if axis.norm() < 1e-9:
        raise element.error("the axis has no length. Give its direction, or make the joint fixed.")
    axis = Vec3(*map(tidy, axis / axis.norm()))
    if kind == "planar":
        guess = X if abs(axis.x) < 0.9 else Y
        first = (guess - axis * axis.dot(guess)).unit(X)
        return parts(("x", "slide", first), ("y", "slide", axis.cross(first)), ("turn", "hinge", axis))

    limit, dynamics = element.optional("limit"), element.optional("dynamics")
    damping, friction = (_sizes(dynamics, attribute, 1, (0.0,))[0] for attribute in ("damping", "friction"))
    if min(damping, friction) < 0:
        raise dynamics.error("damping and friction cannot be negative.")
    limits, soft_limits = ranges.get(name, Joint.limits), None
    if kind != "continuous" and name not in ranges:
        limits, soft_limits = _ranges(element)
    bounds = {attribute: limit.number(attribute, 0.0) for attribute in ("velocity", "effort")}
    if unspecified := [attribute for attribute, bound in bounds.items() if bound <= 0]:
        limit.warn(f"no positive {' or '.join(unspecified)} in <limit>, so that is taken as unspecified.")
    velocity, effort = (bound if bound > 0 else math.inf for bound in bounds.values())
    # The sign is dropped, since some write a deceleration as negative. Zero is unspecified.
    rates = {
        f"max_{rate}": abs(limit.number(rate, 0.0)) or math.inf for rate in ("acceleration", "deceleration", "jerk")
    }
    kind = "slide" if kind == "prismatic" else "hinge"
    return (
        Joint(
            name,
            kind,
            axis,
            limits=limits,
            max_velocity=velocity,
            max_effort=effort,
            damping=damping,
            friction=friction,
            soft_limits=soft_limits,
            max_acceleration=rates["max_acceleration"],
            max_deceleration=rates["max_deceleration"],
            max_jerk=rates["max_jerk"],
        ),
    )


def _ranges(joint: Element) -> tuple[Range, Range | None]:
    """The range for physics, and the one for plans if that is narrower. MoveIt's is the second."""
    limit, safety = joint.optional("limit"), joint.optional("safety_controller")
    remedy = f"Give it a range in the file, or with load(ranges={{{joint.text('name')!r}: (lower, upper)}})."
    low, high = limit.number("lower", 0.0), limit.number("upper", 0.0)
    if low > high:
        raise limit.error(f"the lower limit {low:g} is above the upper limit {high:g}. Swap them.")
    hard = Joint.limits if low == high == 0 else (low, high)
    if low == high == 0:
        if limit.attributes.keys() & {"lower", "upper"}:
            limit.warn(f"its range is 0 to 0, so plans lock it at 0, and in simulation it is unbounded. {remedy}")
            return hard, (0.0, 0.0)
        limit.warn(f"it has no range, so it is taken as unbounded. {remedy}")
    if not safety.attributes.keys() & {"soft_lower_limit", "soft_upper_limit"}:
        return hard, None
    soft_low = min(max(safety.number("soft_lower_limit", low), hard[0]), hard[1])
    soft_high = max(min(safety.number("soft_upper_limit", high), hard[1]), soft_low)
    if soft_low == soft_high and low < high:
        safety.warn(f"its soft limits leave it no room, so plans lock it at {soft_low:g}. {remedy}")
    return hard, (soft_low, soft_high)


def _with_mimics(tree: Tree, elements: dict[str, Element]) -> Tree:
    """Tie each follower straight to a joint that follows no other."""
    movable = {placed.joint.name for placed in tree.joints if placed.joint.nq == 1} & set(elements)

    def resolved(joint: Joint) -> Joint:
        if joint.name not in movable:
            return joint
        mimic, seen = Mimic(joint.name), {joint.name}
        while (element := elements[mimic.leader].find("mimic")) is not None:
            leader = element.text("joint")
            if leader not in movable:
                reason = "is not revolute, continuous or prismatic" if leader in elements else "is not in the file"
                element.warn(f"it mimics {leader!r}, which {reason}, so it is taken as moving by itself.")
                break
            if leader in seen:
                raise element.error("the <mimic> elements form a cycle. One of these joints must lead.")
            seen.add(leader)
            multiplier, offset = _sizes(element, "multiplier", 1, (1.0,))[0], _sizes(element, "offset", 1, (0.0,))[0]
            mimic = mimic.through(Mimic(leader, multiplier, offset))
        return joint if mimic.leader == joint.name else dataclasses.replace(joint, mimic=mimic)

    return Tree(tuple(dataclasses.replace(link, joints=tuple(map(resolved, link.joints))) for link in tree.links))


def _body(link: Element, colours: Mapping[str | None, tuple[float, ...]], packages: Mapping[str, Path]) -> Body:
    inertia = MassProperties()
    if (inertial := link.find("inertial")) is not None:
        tensor = inertial.optional("inertia")
        entries = [_sizes(tensor, name, 1, (0.0,))[0] for name in ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")]
        mass = _sizes(inertial.child("mass"), "value", 1)[0]
        inertia = MassProperties(mass, Vec3(), symmetric(*entries)).moved(_origin(inertial).transform())
    collisions = [_shape(element, packages) for element in link.all("collision")]
    visuals = []
    for element in link.all("visual"):
        shape, material = _shape(element, packages), element.optional("material")
        named = colours.get(material.attributes.get("name", ""), ())
        if isinstance(shape.mesh, MeshFile) and shape.mesh.path is None:
            element.warn(f"a visual mesh is left out: {shape.mesh.missing.partition(' Tried:')[0]}")
        else:
            visuals.append(
                dataclasses.replace(shape, rgba=material.optional("color").numbers("rgba", 4, named) or None)
            )
    return Body(inertia, tuple(collisions), tuple(visuals), link.place)


def _shape(element: Element, packages: Mapping[str, Path]) -> Shape:
    geometry, pose = element.child("geometry"), _origin(element)
    if not geometry.children:
        raise geometry.error("<geometry> is empty. Put a box, sphere, cylinder, capsule or mesh in it.")
    shape = geometry.children[0]
    match shape.tag:
        case "mesh":
            uniform = len(shape.attributes.get("scale", "").split()) == 1
            scale = _sizes(shape, "scale", 1) * 3 if uniform else _sizes(shape, "scale", 3, (1.0, 1.0, 1.0))
            return Shape("mesh", (), pose, find_mesh(shape.text("filename"), scale, shape.place, shape.file, packages))
        case "box":
            size = _sizes(shape, "size", 3)
        case "sphere":
            size = _sizes(shape, "radius", 1)
        case "cylinder" | "capsule":
            size = _sizes(shape, "radius", 1) + _sizes(shape, "length", 1)
        case _:
            raise shape.error(str(unknown_name("shape", shape.tag, ["box", "sphere", "cylinder", "capsule", "mesh"])))
    if min(size) < 0:
        raise shape.error(f"a {shape.tag} cannot have a negative size.")
    return Shape(shape.tag, size, pose)
