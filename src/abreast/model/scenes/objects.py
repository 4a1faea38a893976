"""Models of one thing each, from which scenes are composed: an empty world, an object, a terrain, a marker or walls."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array, finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Mat3
from abreast.model.decomposition.geoms import add_piece_meshes, replace_by_pieces
from abreast.model.decomposition.pieces import decompose_mesh
from abreast.model.description import LinkShape
from abreast.model.io.mesh.meshes import MeshData
from abreast.model.io.mjcf import ALL_COLLISION_BITS, add_floor, compile_spec
from abreast.model.io.to_mujoco import add_shape_geom, set_inertia
from abreast.model.options import checked_tolerance
from abreast.model.robots import vehicle
from abreast.model.source import MujocoSource

MOTIONS = ("free", "fixed", "mocap")
_CONES = ("pyramidal", "elliptic")
_MARKER_SUFFIX = ":marker"  # It ends the name of a geom that people see, and that sensors do not.
TERRAIN_RGB = (0.55, 0.6, 0.5)


def _new_spec(name: str) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.modelname = name
    return spec


def _source(spec: mujoco.MjSpec) -> MujocoSource:
    return MujocoSource(compile_spec(spec, spec.modelname), spec)


def empty_source(floor: bool, timestep: float, cone: str, impratio: float) -> MujocoSource:
    if cone not in _CONES:
        raise unknown_name("cone", cone, _CONES)
    spec = _new_spec("scene")
    spec.option.timestep = positive_number("timestep", timestep)
    spec.option.cone = getattr(mujoco.mjtCone, f"mjCONE_{cone.upper()}")
    spec.option.impratio = positive_number("impratio", impratio)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if floor:
        add_floor(spec)
    return _source(spec)


class ObjectProperties(NamedTuple):
    """The arguments of `Model.with_object` that all the objects of a set share."""

    friction: ArrayLike | None
    rgba: ArrayLike
    solref: ArrayLike | None
    decompose: bool | float


def object_source(shape: Any, name: str, motion: str, mass: float | None, properties: ObjectProperties) -> MujocoSource:
    """Return a model of one body, with the shape at its origin. `Model.with_object` documents the arguments."""
    spec, body = object_body(name, motion)
    add_object_geoms(spec, body, name, shape.link_shape(Pose()), mass, properties)
    return _source(spec)


def object_body(name: str, motion: str) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
    """Return a new specification, and its one body, which has no geoms yet."""
    if motion not in MOTIONS:
        raise unknown_name("motion", motion, MOTIONS)
    spec = _new_spec(name)
    body = spec.worldbody.add_body(name=name, mocap=motion == "mocap")
    body.simple = False  # MuJoCo does not let the centre of mass of a simple body change at run time.
    if motion == "free":
        body.add_freejoint(name=name)
    return spec, body


def add_object_geoms(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    name: str,
    shape: LinkShape,
    mass: float | None,
    properties: ObjectProperties,
) -> None:
    """Add a shape's geom, and its pieces if it has any. The body gets the inertia of the shape that collides."""
    geom = add_shape_geom(spec, body, name, shape)
    if mass is not None:
        geom.mass = positive_number("mass", mass)
    if properties.solref is not None:
        geom.solref = _checked_solref(properties.solref)
    _set_surface(geom, properties.friction, properties.rgba)
    tolerance = checked_tolerance(properties.decompose)
    if shape.mesh is None:
        return
    mesh = MeshData(*shape.mesh.read())
    found = decompose_mesh(mesh, None if tolerance is True else tolerance, name) if tolerance else None
    if found is None or not found.pieces:
        spec.mesh(name).inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
        return
    volume, centre, rotational = found.inertia
    density = geom.density if mass is None else mass / volume
    inertia = MassProperties(volume * density, centre, Mat3(*(row * density for row in rotational)))
    set_inertia(body, inertia.moved(shape.pose.transform()))
    replace_by_pieces(spec, geom, add_piece_meshes(spec, name, found.pieces))


def _checked_solref(solref: ArrayLike) -> tuple[float, float]:
    first, second = finite_vector("solref", solref, 2)
    if not ((first > 0 and second > 0) or (first < 0 and second <= 0)):
        raise AbreastError(
            "solref is a time constant and a damping ratio above zero, such as (0.004, 1), or else a stiffness and a "
            f"damping that are both negated, not {solref!r}."
        )
    return first, second


def terrain_source(
    heights: ArrayLike, size: ArrayLike, name: str, friction: ArrayLike | None, rgba: ArrayLike
) -> MujocoSource:
    spec = _new_spec(name)
    add_terrain(spec, heights, size, name, friction, rgba)
    return _source(spec)


def add_terrain(
    spec: mujoco.MjSpec,
    heights: ArrayLike,
    size: ArrayLike,
    name: str,
    friction: ArrayLike | None = None,
    rgba: ArrayLike = TERRAIN_RGB,
) -> None:
    """Add a height field to the world, centred on the origin. `Model.with_terrain` documents the arguments."""
    heights = finite_array("heights", heights)
    size = finite_array("size", size)
    if heights.ndim != 2 or min(heights.shape) < 2 or size.shape != (2,) or size.min() <= 0:
        raise AbreastError(
            f"A terrain takes heights of shape (rows, columns), each 2 or more, and its two lengths along x and y, "
            f"not shape {heights.shape} and {size.tolist()}."
        )
    rise = max(float(np.ptp(heights)), 1e-9)
    field = spec.add_hfield(name=name, nrow=heights.shape[0], ncol=heights.shape[1], size=[*size / 2, rise, 1.0])
    field.userdata = ((heights - heights.min()) / rise).ravel()
    geom = spec.worldbody.add_geom(
        name=name, type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname=name, pos=[0, 0, heights.min()]
    )
    _set_surface(geom, friction, rgba)


def marker(name: str, size: Sequence[float], rgba: Sequence[float]) -> MujocoSource:
    """Return a mocap body that is only seen: a sphere, a cylinder or a box, for 1, 2 or 3 of MuJoCo's sizes."""
    spec = _new_spec(name)
    body = spec.worldbody.add_body(name=name, mocap=True)
    vehicle.add_shape(body, ("sphere", "cylinder", "box")[len(size) - 1], size, rgba, name=name + _MARKER_SUFFIX)
    return _source(spec)


def is_marker(model: mujoco.MjModel, geom: int) -> bool:
    """Return whether a geom of a compiled model belongs to a marker."""
    return model.geom(geom).name.endswith(_MARKER_SUFFIX)


def walls(
    faces: Sequence[tuple[Sequence[float], Sequence[float]]], half: Sequence[float] | None = None
) -> MujocoSource:
    """Return a wall for each point and outward normal in `faces`: an endless plane, or a box of half sizes `half`."""
    spec = _new_spec("walls")
    for point, normal in faces:
        geom = spec.worldbody.add_geom(pos=point, quat=vehicle.quat_from_z_axis(normal), size=half or (0, 0, 1))
        geom.type = mujoco.mjtGeom.mjGEOM_BOX if half else mujoco.mjtGeom.mjGEOM_PLANE
        geom.pos -= np.multiply(normal, half[2] if half else 0.0)
        _set_surface(geom, None, (0.7, 0.72, 0.75))
    return _source(spec)


def _set_surface(geom: mujoco.MjsGeom, friction: ArrayLike | None, rgba: ArrayLike) -> None:
    """Set a geom's colour and friction, and let it collide with everything."""
    geom.contype = geom.conaffinity = ALL_COLLISION_BITS
    if friction is not None:
        coefficients = finite_array("friction", friction).ravel()
        if not 1 <= len(coefficients) <= 3 or coefficients.min() < 0:
            raise AbreastError(f"friction is for sliding, then perhaps spinning and rolling, not {friction!r}.")
        geom.friction[: len(coefficients)] = coefficients
        geom.condim = (3, 4, 6)[len(coefficients) - 1]
        geom.priority = 1  # Otherwise the greater of two geoms' coefficients would count.
    colour = finite_array("rgba", rgba)
    if colour.shape not in ((3,), (4,)) or abs(colour - 0.5).max() > 0.5:
        raise AbreastError(f"rgba is three or four numbers from 0 to 1, not {rgba!r}.")
    geom.rgba[: len(colour)] = colour
