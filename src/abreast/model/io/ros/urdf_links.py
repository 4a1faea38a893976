"""A URDF's `<link>` elements: their inertias, and their collision and visual shapes."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from lxml.etree import Element

from abreast.errors import unknown_name
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Vec3, symmetric
from abreast.model.description import Body, LinkShape
from abreast.model.io import xml
from abreast.model.io.mesh.mesh_formats import Colour
from abreast.model.io.mesh.meshes import MeshFile, find_mesh
from abreast.model.io.ros.urdf_values import quantities, quantity, read_origin

_SHAPE_TAGS = ("box", "sphere", "cylinder", "capsule", "mesh")


def read_material_colours(robot: Element) -> dict[str, Colour]:
    """Return the colour of each material that is defined at the top of the file, by name."""
    return {
        material.get("name"): xml.numbers(colour, "rgba", 4, (0.7, 0.7, 0.7, 1.0))
        for material in robot.iterchildren("material")
        for colour in material.iterchildren("color")
    }


def read_body(link: Element, colours: Mapping[str, Colour], packages: Mapping[str, Path]) -> Body:
    """Return a link's inertia and shapes, in the link's frame. Mesh files are looked for, but not yet read."""
    inertial = link.find("inertial")
    inertia = MassProperties() if inertial is None else _read_inertia(inertial)
    collisions = [_read_shape(element, packages) for element in link.iterchildren("collision")]
    visuals = []
    for element in link.iterchildren("visual"):
        shape = _read_shape(element, packages)
        if isinstance(shape.mesh, MeshFile) and shape.mesh.path is None:
            xml.warn(element, f"a visual mesh is left out: {shape.mesh.missing.partition(' Tried:')[0]}")
            continue
        material = xml.optional_child(element, "material")
        named_colour = colours.get(material.get("name", ""), ())
        rgba = xml.numbers(xml.optional_child(material, "color"), "rgba", 4, named_colour)
        visuals.append(dataclasses.replace(shape, rgba=rgba or None))
    return Body(inertia, tuple(collisions), tuple(visuals), xml.location(link))


def _read_inertia(inertial: Element) -> MassProperties:
    tensor = xml.optional_child(inertial, "inertia")
    entries = [quantity(tensor, name, 0.0) for name in ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")]
    mass = quantity(xml.required_child(inertial, "mass"), "value")
    return MassProperties(mass, Vec3(), symmetric(*entries)).moved(read_origin(inertial).transform())


def _read_shape(element: Element, packages: Mapping[str, Path]) -> LinkShape:
    """Return the shape of a `<collision>` or `<visual>` element."""
    geometry = xml.required_child(element, "geometry")
    pose = read_origin(element)
    shape = geometry.find("*")
    if shape is None:
        raise xml.error(geometry, "<geometry> is empty. Put a box, sphere, cylinder, capsule or mesh in it.")
    match shape.tag:
        case "mesh":
            return LinkShape("mesh", (), pose, _read_mesh(shape, packages))
        case "box":
            size = quantities(shape, "size", 3)
        case "sphere":
            size = (quantity(shape, "radius"),)
        case "cylinder" | "capsule":
            size = (quantity(shape, "radius"), quantity(shape, "length"))
        case _:
            raise xml.error(shape, str(unknown_name("shape", shape.tag, _SHAPE_TAGS)))
    if min(size) < 0:
        raise xml.error(shape, f"a {shape.tag} cannot have a negative size.")
    return LinkShape(shape.tag, size, pose)


def _read_mesh(mesh: Element, packages: Mapping[str, Path]) -> MeshFile:
    if len(mesh.get("scale", "").split()) == 1:  # One number scales all three axes.
        scale = quantities(mesh, "scale", 1) * 3
    else:
        scale = quantities(mesh, "scale", 3, (1.0, 1.0, 1.0))
    return find_mesh(xml.string(mesh, "filename"), scale, xml.location(mesh), xml.file_of(mesh), packages)
