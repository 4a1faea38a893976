"""The attribute values that a URDF's links and joints share: bounded numbers and `<origin>` poses."""

from lxml.etree import Element

from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.model.io import xml

_MAX_MAGNITUDE = 1e12  # Squares and products of lengths and masses must stay finite.


def quantities(
    element: Element, attribute: str, count: int, default: tuple[float, ...] | None = None
) -> tuple[float, ...]:
    """Return an attribute's numbers, which must be small enough to be physical quantities in SI units."""
    values = xml.numbers(element, attribute, count, default)
    if max(map(abs, values)) > _MAX_MAGNITUDE:
        raise xml.error(element, f"<{element.tag}> has {attribute} beyond {_MAX_MAGNITUDE:g}. Use SI units.")
    return values


def quantity(element: Element, attribute: str, default: float | None = None) -> float:
    return quantities(element, attribute, 1, None if default is None else (default,))[0]


def read_origin(element: Element) -> Pose:
    """Return the pose in the element's `<origin>`, or the identity if it has none."""
    origin = xml.optional_child(element, "origin")
    position = quantities(origin, "xyz", 3, (0.0, 0.0, 0.0))
    if "quat_xyzw" in origin.attrib:
        x, y, z, w = quantities(origin, "quat_xyzw", 4)
        return Pose(position, Quat(w, x, y, z).normalised())
    return Pose(position, Quat.from_rpy(*xml.numbers(origin, "rpy", 3, (0.0, 0.0, 0.0))))
