"""Chooses the collider, the narrow-phase routine, for each pair of kinds of geom.

A pair that has a closed form in MuJoCo uses one here too. Any other convex shape needs only its support function, so
a class in `PRIMITIVES` collides with planes, height fields and the other shapes without an entry of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

from abreast.geometry.manifold import primitives
from abreast.geometry.manifold.boxes import MAX_BOX_CONTACTS, box_box, capsule_box
from abreast.geometry.manifold.convex import PlacedConvex
from abreast.geometry.manifold.convex_pairs import convex_convex, plane_convex
from abreast.geometry.manifold.primitives import ContactPoint, PlacedPrimitive, any_tangent
from abreast.geometry.manifold.terrain import MAX_CONVEX_CONTACTS, MAX_SPHERE_CONTACTS, terrain_convex, terrain_sphere
from abreast.geometry.shapes.height_field import HeightField
from abreast.geometry.shapes.primitives import PRIMITIVES
from abreast.kernel import Scalar
from abreast.sim.rigid.collision.geoms import PlacedGeom

_CONVEX_KINDS = frozenset([*PRIMITIVES, "mesh"])
_PATCH_CORNERS = 4


class Collider(NamedTuple):
    """A routine that returns the contacts of two geoms, given the greatest distance at which a contact is wanted."""

    contacts: Callable[[PlacedGeom, PlacedGeom, Scalar], list[ContactPoint]]
    max_contacts: int  # the length of the list, in which a contact that does not exist is beyond that distance
    costly: bool = False  # True if it takes two convex shapes, and it pays to test their bounding boxes first
    iterative: bool = False  # True if it searches with their support functions, which is costlier still


# This stands for a pair of kinds that cannot be simulated. A model with such a pair is refused before it is traced.
UNSUPPORTED_COLLIDER = Collider(lambda a, b, reach: [], 0)


def _closed_form(
    function: Callable[[PlacedPrimitive, PlacedPrimitive], list[ContactPoint]], max_contacts: int, costly: bool = False
) -> Collider:
    return Collider(lambda a, b, reach: function(a.primitive, b.primitive), max_contacts, costly)


def _box_box_contacts(a: PlacedGeom, b: PlacedGeom, reach: Scalar) -> list[ContactPoint]:
    return box_box(a.primitive, b.primitive, reach)


def _convex_collider(patches: bool) -> Collider:
    """Return the GJK collider of any two convex shapes. With `patches` it finds the corners of a flat contact."""

    def contacts(a: PlacedGeom, b: PlacedGeom, reach: Scalar) -> list[ContactPoint]:
        return convex_convex(a.convex, b.convex, reach, patches)

    return Collider(contacts, _PATCH_CORNERS if patches else 1, costly=True, iterative=True)


def _plane_collider(kind: str) -> Collider:
    """Return the collider of a plane with a convex shape. A smooth shape has one contact, and any other a patch."""
    patches = kind == "mesh" or not PRIMITIVES[kind].smooth

    def contacts(plane: PlacedGeom, geom: PlacedGeom, reach: Scalar) -> list[ContactPoint]:
        return plane_convex(plane.primitive, geom.convex, reach, patches)

    return Collider(contacts, _PATCH_CORNERS if patches else 1)


def _height_field_collider(
    function: Callable[[HeightField, PlacedConvex, Scalar], list[ContactPoint]], max_contacts: int
) -> Collider:
    """Return the collider of a height field with a shape. `function` measures its contacts from the shape's centre."""

    def contacts(ground: PlacedGeom, geom: PlacedGeom, reach: Scalar) -> list[ContactPoint]:
        assert ground.height_field is not None
        local = function(ground.height_field, _in_frame(ground.primitive, geom.convex), reach)
        return _out_of_frame(ground.primitive._replace(centre=geom.convex.centre), local)

    return Collider(contacts, max_contacts)


def _in_frame(frame: PlacedPrimitive, shape: PlacedConvex) -> PlacedConvex:
    """Return a shape with its pose expressed in the frame of another geom."""
    centre = frame.axes.apply_transposed(shape.centre - frame.centre)
    return shape._replace(centre=centre, axes=frame.axes.T @ shape.axes)


def _out_of_frame(frame: PlacedPrimitive, contacts: list[ContactPoint]) -> list[ContactPoint]:
    """Return contacts that were found in a geom's frame in the world's axes, with MuJoCo's choice of tangent."""
    transformed = [
        contact._replace(point=frame.axes.apply(contact.point, frame.centre), normal=frame.axes.apply(contact.normal))
        for contact in contacts
    ]
    return [contact._replace(tangent=any_tangent(contact.normal)) for contact in transformed]


# A key lists its kinds in MuJoCo's order of geom types, and a later entry replaces an earlier one. Each collider is
# traced once for all its pairs, so kinds that share an object also share its code.
_SPECIAL_COLLIDERS = {
    **{("plane", kind): _plane_collider(kind) for kind in _CONVEX_KINDS},
    ("plane", "sphere"): _closed_form(primitives.plane_sphere, 1),
    ("plane", "capsule"): _closed_form(primitives.plane_capsule, 2),
    ("plane", "cylinder"): _closed_form(primitives.plane_cylinder, 4),
    ("plane", "box"): _closed_form(primitives.plane_box, 4),
    **dict.fromkeys(
        (("hfield", kind) for kind in _CONVEX_KINDS), _height_field_collider(terrain_convex, MAX_CONVEX_CONTACTS)
    ),
    ("hfield", "sphere"): _height_field_collider(terrain_sphere, MAX_SPHERE_CONTACTS),
    ("sphere", "sphere"): _closed_form(primitives.sphere_sphere, 1),
    ("sphere", "capsule"): _closed_form(primitives.sphere_capsule, 1),
    ("sphere", "cylinder"): _closed_form(primitives.sphere_cylinder, 1),
    ("sphere", "box"): _closed_form(primitives.sphere_box, 1),
    ("capsule", "capsule"): _closed_form(primitives.capsule_capsule, 2),
    ("capsule", "box"): _closed_form(capsule_box, 2, costly=True),
    ("box", "box"): Collider(_box_box_contacts, MAX_BOX_CONTACTS, costly=True),
}
_CONVEX_COLLIDERS = {multiccd: _convex_collider(patches=multiccd) for multiccd in (False, True)}


def collider_for(kinds: tuple[str, str], multiccd: bool) -> Collider:
    """Return the collider for two kinds of geom. `multiccd` is MJCF's flag, which asks for contact patches."""
    if kinds in _SPECIAL_COLLIDERS:
        return _SPECIAL_COLLIDERS[kinds]
    if _CONVEX_KINDS.issuperset(kinds):
        return _CONVEX_COLLIDERS[multiccd]
    return UNSUPPORTED_COLLIDER
