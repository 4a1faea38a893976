"""A URDF's `<joint>` elements: their types, axes, limits and mimics."""

import dataclasses
import math
from collections.abc import Container, Mapping

from lxml.etree import Element

from abreast.errors import unknown_name
from abreast.geometry.vector import Vec3, X, Y, Z, tidy
from abreast.model.io import xml
from abreast.model.io.ros.urdf_values import quantities, quantity
from abreast.model.kinematics.tree import UNBOUNDED, Joint, KinematicTree, Mimic

Range = tuple[float, float]

_JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar")


def unused_name(name: str, taken: Container[str]) -> str:
    """Return `name`, with as many underscores after it as set it apart from the taken names."""
    while name in taken:
        name += "_"
    return name


def read_joints(
    element: Element, taken_names: Container[str], ranges: Mapping[str, Range], on_world: bool
) -> tuple[Joint, ...]:
    """Return the joints of MuJoCo's kinds that make up one URDF joint.

    A fixed joint gives none. A planar joint gives two slides and a hinge. A floating joint gives a free joint if its
    parent is the world, and otherwise three slides and a ball, since MuJoCo allows free joints only on the world.
    """
    name = xml.string(element, "name")
    joint_type = xml.string(element, "type")
    if joint_type not in _JOINT_TYPES:
        raise xml.error(element, str(unknown_name("joint type", joint_type, _JOINT_TYPES)))

    def component(suffix: str, kind: str, axis: Vec3) -> Joint:
        full_name = unused_name(f"{name}_{suffix}", taken_names)
        return Joint(full_name, kind, axis, limits=ranges.get(full_name, UNBOUNDED))

    if joint_type == "fixed":
        return ()
    if joint_type == "floating":
        if on_world:
            return (Joint(name, "free"),)
        slides = component("x", "slide", X), component("y", "slide", Y), component("z", "slide", Z)
        return *slides, component("turn", "ball", Z)
    axis = _read_axis(element)
    if joint_type == "planar":
        off_axis = X if math.fabs(axis.x) < 0.9 else Y
        tangent = (off_axis - axis * axis.dot(off_axis)).unit(X)
        slides_in_plane = component("x", "slide", tangent), component("y", "slide", axis.cross(tangent))
        return *slides_in_plane, component("turn", "hinge", axis)
    return (_read_hinge_or_slide(element, axis, ranges),)


def _read_axis(joint: Element) -> Vec3:
    """Return the joint's unit axis, in the frame of its child link."""
    x, y, z = quantities(xml.optional_child(joint, "axis"), "xyz", 3, (1.0, 0.0, 0.0))
    length = Vec3(x, y, z).norm()
    if length < 1e-9:
        raise xml.error(joint, "the axis has no length. Give its direction, or make the joint fixed.")
    return Vec3(*(tidy(float(entry)) for entry in Vec3(x, y, z) / length))


def _read_hinge_or_slide(element: Element, axis: Vec3, ranges: Mapping[str, Range]) -> Joint:
    name = element.get("name")
    dynamics = xml.optional_child(element, "dynamics")
    damping = quantity(dynamics, "damping", 0.0)
    friction = quantity(dynamics, "friction", 0.0)
    if min(damping, friction) < 0:
        raise xml.error(dynamics, "damping and friction cannot be negative.")

    if name in ranges or element.get("type") == "continuous":
        limits = ranges.get(name, UNBOUNDED)
        soft_limits = None
    else:
        limits, soft_limits = _read_position_limits(element)

    limit = xml.optional_child(element, "limit")
    bounds = {attribute: xml.number(limit, attribute, 0.0) for attribute in ("velocity", "effort")}
    if unspecified := [attribute for attribute, bound in bounds.items() if bound <= 0]:
        _warn_of_limit(element, f"no positive {' or '.join(unspecified)} in <limit>, so that is taken as unspecified.")

    def max_rate(attribute: str) -> float:
        # The sign is dropped, since some files write a deceleration as negative. Zero means unspecified.
        return abs(xml.number(limit, attribute, 0.0)) or math.inf

    return Joint(
        name,
        "slide" if element.get("type") == "prismatic" else "hinge",
        axis,
        limits=limits,
        max_velocity=bounds["velocity"] if bounds["velocity"] > 0 else math.inf,
        max_effort=bounds["effort"] if bounds["effort"] > 0 else math.inf,
        damping=damping,
        friction=friction,
        soft_limits=soft_limits,
        max_acceleration=max_rate("acceleration"),
        max_deceleration=max_rate("deceleration"),
        max_jerk=max_rate("jerk"),
    )


def _warn_of_limit(joint: Element, message: str) -> None:
    """Warn at the joint's `<limit>`, or at the joint if it has none."""
    xml.warn(next(joint.iterchildren("limit"), joint), message)


def _read_position_limits(joint: Element) -> tuple[Range, Range | None]:
    """Return the joint's range in simulation, and the range that MoveIt would plan in, if the file sets one."""
    limit = xml.optional_child(joint, "limit")
    remedy = f"Give it a range in the file, or with load(ranges={{{joint.get('name')!r}: (lower, upper)}})."
    low = xml.number(limit, "lower", 0.0)
    high = xml.number(limit, "upper", 0.0)
    if low > high:
        raise xml.error(limit, f"the lower limit {low:g} is above the upper limit {high:g}. Swap them.")
    hard = (low, high)
    if low == high == 0:
        hard = UNBOUNDED
        if "lower" in limit.attrib or "upper" in limit.attrib:
            message = f"its range is 0 to 0, so plans lock it at 0, and in simulation it is unbounded. {remedy}"
            _warn_of_limit(joint, message)
            return hard, (0.0, 0.0)
        _warn_of_limit(joint, f"it has no range, so it is taken as unbounded. {remedy}")

    safety = xml.optional_child(joint, "safety_controller")
    if "soft_lower_limit" not in safety.attrib and "soft_upper_limit" not in safety.attrib:
        return hard, None
    soft_low = min(max(xml.number(safety, "soft_lower_limit", low), hard[0]), hard[1])
    soft_high = max(min(xml.number(safety, "soft_upper_limit", high), hard[1]), soft_low)
    if soft_low == soft_high and low < high:
        xml.warn(safety, f"its soft limits leave it no room, so plans lock it at {soft_low:g}. {remedy}")
    return hard, (soft_low, soft_high)


def resolve_mimics(tree: KinematicTree, elements: Mapping[str, Element]) -> KinematicTree:
    """Return the tree with each `<mimic>` joint coupled directly to a joint that mimics no other."""
    hinges_and_slides = {indexed.joint.name for indexed in tree.joints if indexed.joint.nq == 1} & set(elements)

    def resolve(joint: Joint) -> Joint:
        if joint.name not in hinges_and_slides:
            return joint
        mimic = Mimic(joint.name)
        visited = {joint.name}
        while (element := elements[mimic.leader].find("mimic")) is not None:
            leader = xml.string(element, "joint")
            if leader not in hinges_and_slides:
                reason = "is not revolute, continuous or prismatic" if leader in elements else "is not in the file"
                xml.warn(element, f"it mimics {leader!r}, which {reason}, so it is taken as moving by itself.")
                break
            if leader in visited:
                raise xml.error(element, "the <mimic> elements form a cycle. One of these joints must lead.")
            visited.add(leader)
            mimic = mimic.compose(Mimic(leader, quantity(element, "multiplier", 1.0), quantity(element, "offset", 0.0)))
        return joint if mimic.leader == joint.name else dataclasses.replace(joint, mimic=mimic)

    return tree.map_joints(resolve)
