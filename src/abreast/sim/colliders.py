"""Which routine finds the contacts between two kinds of shape."""

from collections.abc import Callable
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.geometry import touch
from abreast.geometry.boxes import MOST_BOX_TOUCHES, box_box, capsule_box
from abreast.geometry.convex import Convex, convex_convex, plane_convex
from abreast.geometry.terrain import terrain_convex
from abreast.geometry.touch import Solid, Touch, any_tangent
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar

SOLIDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
SMOOTH = ("sphere", "ellipsoid")


class Collider(NamedTuple):
    touches: Callable[[Any, Any, Scalar], list[Touch]]  # of two placed geoms, within a reach
    most: int  # how many it returns
    costly: bool = False  # so that it is worth testing boxes around the two first


def _simple(function: Callable[[Solid, Solid], list[Touch]], most: int, costly: bool = False) -> Collider:
    return Collider(lambda a, b, reach: function(a.solid, b.solid), most, costly)


def _seen_from(frame: Solid, shape: Convex, find: Callable[[Convex], list[Touch]]) -> list[Touch]:
    axes = frame.axes
    own = shape._replace(centre=axes.apply_transposed(shape.centre - frame.centre), axes=axes.T @ shape.axes)
    touches = [(own.distance, axes.apply(own.point, frame.centre), axes.apply(own.normal)) for own in find(own)]
    return [Touch(distance, point, normal, any_tangent(normal)) for distance, point, normal in touches]


def _convex(patches: bool) -> Collider:
    def touches(a: Any, b: Any, reach: Scalar) -> list[Touch]:
        first = a.convex._replace(centre=Vec3(), axes=Mat3())
        return _seen_from(a.solid, b.convex, lambda second: convex_convex(first, second, reach, patches))

    return Collider(touches, 4 if patches else 1, costly=True)


def _on_plane(patches: bool) -> Collider:
    return Collider(lambda a, b, reach: plane_convex(a.solid, b.convex, reach, patches), 4 if patches else 1)


def _on_terrain(spheres: bool) -> Collider:
    def touches(a: Any, b: Any, reach: K.Scalar) -> list[Touch]:
        return _seen_from(a.solid, b.convex, lambda shape: terrain_convex(a.terrain, shape, reach, spheres))

    return Collider(touches, 5)


_BY_SHAPES = {
    ("plane", "sphere"): _simple(touch.plane_sphere, 1),
    ("plane", "capsule"): _simple(touch.plane_capsule, 2),
    ("plane", "ellipsoid"): _on_plane(patches=False),
    ("plane", "cylinder"): _simple(touch.plane_cylinder, 4),
    ("plane", "box"): _simple(touch.plane_box, 4),
    ("plane", "mesh"): _on_plane(patches=True),
    ("hfield", "sphere"): _on_terrain(spheres=True),
    **dict.fromkeys((("hfield", shape) for shape in SOLIDS[1:]), _on_terrain(spheres=False)),
    ("sphere", "sphere"): _simple(touch.sphere_sphere, 1),
    ("sphere", "capsule"): _simple(touch.sphere_capsule, 1),
    ("sphere", "cylinder"): _simple(touch.sphere_cylinder, 1),
    ("sphere", "box"): _simple(touch.sphere_box, 1),
    ("capsule", "capsule"): _simple(touch.capsule_capsule, 2),
    ("capsule", "box"): _simple(capsule_box, 2, costly=True),
    ("box", "box"): Collider(lambda a, b, reach: box_box(a.solid, b.solid, reach), MOST_BOX_TOUCHES, costly=True),
}
_ANY = {patches: _convex(patches) for patches in (False, True)}


def needs_search(shapes: tuple[str, str]) -> bool:
    """Whether MuJoCo has no closed form for the pair, so that its `ccd` options count."""
    return shapes not in _BY_SHAPES or shapes[0] == "hfield"


def collider_for(shapes: tuple[str, str], patches: bool) -> Collider | None:
    """`patches` is MJCF's multiccd flag."""
    return _BY_SHAPES.get(shapes) or (_ANY[patches] if set(shapes) <= set(SOLIDS) else None)
