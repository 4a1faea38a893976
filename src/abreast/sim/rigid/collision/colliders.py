"""Which routine finds the contacts between two kinds of shape."""

from collections.abc import Callable
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.manifold import primitives
from abreast.geometry.manifold.boxes import MAX_BOX_CONTACTS, box_box, capsule_box
from abreast.geometry.manifold.convex import PlacedConvex, convex_convex, plane_convex
from abreast.geometry.manifold.primitives import ContactPoint, PlacedPrimitive, any_tangent
from abreast.geometry.manifold.terrain import terrain_convex
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar

SOLIDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
SMOOTH = ("sphere", "ellipsoid")


class Collider(NamedTuple):
    touches: Callable[[Any, Any, Scalar], list[ContactPoint]]  # of two placed geoms, within a reach
    most: int  # how many it returns
    costly: bool = False  # so that it is worth testing boxes around the two first


def _simple(
    function: Callable[[PlacedPrimitive, PlacedPrimitive], list[ContactPoint]], most: int, costly: bool = False
) -> Collider:
    return Collider(lambda a, b, reach: function(a.solid, b.solid), most, costly)


def _seen_from(
    frame: PlacedPrimitive, shape: PlacedConvex, find: Callable[[PlacedConvex], list[ContactPoint]]
) -> list[ContactPoint]:
    axes = frame.axes
    own = shape._replace(centre=axes.apply_transposed(shape.centre - frame.centre), axes=axes.T @ shape.axes)
    touches = [(own.distance, axes.apply(own.point, frame.centre), axes.apply(own.normal)) for own in find(own)]
    return [ContactPoint(distance, point, normal, any_tangent(normal)) for distance, point, normal in touches]


def _convex(patches: bool) -> Collider:
    def touches(a: Any, b: Any, reach: Scalar) -> list[ContactPoint]:
        first = a.convex._replace(centre=Vec3(), axes=Mat3())
        return _seen_from(a.solid, b.convex, lambda second: convex_convex(first, second, reach, patches))

    return Collider(touches, 4 if patches else 1, costly=True)


def _on_plane(patches: bool) -> Collider:
    return Collider(lambda a, b, reach: plane_convex(a.solid, b.convex, reach, patches), 4 if patches else 1)


def _on_terrain(spheres: bool) -> Collider:
    def touches(a: Any, b: Any, reach: K.Scalar) -> list[ContactPoint]:
        return _seen_from(a.solid, b.convex, lambda shape: terrain_convex(a.terrain, shape, reach, spheres))

    return Collider(touches, 5)


_BY_SHAPES = {
    ("plane", "sphere"): _simple(primitives.plane_sphere, 1),
    ("plane", "capsule"): _simple(primitives.plane_capsule, 2),
    ("plane", "ellipsoid"): _on_plane(patches=False),
    ("plane", "cylinder"): _simple(primitives.plane_cylinder, 4),
    ("plane", "box"): _simple(primitives.plane_box, 4),
    ("plane", "mesh"): _on_plane(patches=True),
    ("hfield", "sphere"): _on_terrain(spheres=True),
    **dict.fromkeys((("hfield", shape) for shape in SOLIDS[1:]), _on_terrain(spheres=False)),
    ("sphere", "sphere"): _simple(primitives.sphere_sphere, 1),
    ("sphere", "capsule"): _simple(primitives.sphere_capsule, 1),
    ("sphere", "cylinder"): _simple(primitives.sphere_cylinder, 1),
    ("sphere", "box"): _simple(primitives.sphere_box, 1),
    ("capsule", "capsule"): _simple(primitives.capsule_capsule, 2),
    ("capsule", "box"): _simple(capsule_box, 2, costly=True),
    ("box", "box"): Collider(lambda a, b, reach: box_box(a.solid, b.solid, reach), MAX_BOX_CONTACTS, costly=True),
}
_ANY = {patches: _convex(patches) for patches in (False, True)}


def needs_search(shapes: tuple[str, str]) -> bool:
    """Whether MuJoCo has no closed form for the pair, so that its `ccd` options count."""
    return shapes not in _BY_SHAPES or shapes[0] == "hfield"


def collider_for(shapes: tuple[str, str], patches: bool) -> Collider | None:
    """`patches` is MJCF's multiccd flag."""
    return _BY_SHAPES.get(shapes) or (_ANY[patches] if set(shapes) <= set(SOLIDS) else None)
