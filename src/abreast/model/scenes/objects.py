"""Models of one thing each, from which scenes are put together: nothing, an object, or a terrain."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from abreast.arrays import finite_array, finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.io.mjcf import EVERYTHING, add_floor, compile_spec
from abreast.model.io.to_mujoco import add_shape
from abreast.model.robots import vehicle
from abreast.model.source import MujocoSource

MOTIONS = ("free", "fixed", "mocap")
MARKER = ":marker"  # ends the name of a geom that people see, and sensors do not
EARTH = (0.55, 0.6, 0.5)


def _new_spec(name: str) -> Any:
    spec = mujoco.MjSpec()
    spec.modelname = name
    return spec


def _source(spec: Any) -> MujocoSource:
    return MujocoSource(compile_spec(spec, spec.modelname), spec)


def nothing(floor: bool, timestep: float) -> MujocoSource:
    spec = _new_spec("scene")
    spec.option.timestep, spec.option.integrator = (
        positive_number("timestep", timestep),
        mujoco.mjtIntegrator.mjINT_IMPLICITFAST,
    )
    if floor:
        add_floor(spec)
    return _source(spec)


def one_object(
    shape: Any, name: str, motion: str, mass: float | None, friction: Any, rgba: Any, solref: Any
) -> MujocoSource:
    if motion not in MOTIONS:
        raise unknown_name("motion", motion, MOTIONS)
    spec, own = _new_spec(name), shape.link_shape(Pose())
    body = spec.worldbody.add_body(name=name, mocap=motion == "mocap")
    body.simple = False  # MuJoCo would fix a simple body's centre of mass for good.
    geom = add_shape(spec, body, name, own)
    if own.mesh is not None:
        spec.mesh(name).inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
    if mass is not None:
        geom.mass = positive_number("mass", mass)
    if solref is not None:
        geom.solref = finite_vector("solref", solref, 2)
    if motion == "free":
        body.add_freejoint(name=name)
    _set_surface(geom, friction, rgba)
    return _source(spec)


def terrain(heights: Any, size: Any, name: str, friction: Any, rgba: Any) -> MujocoSource:
    add_terrain(spec := _new_spec(name), heights, size, name, friction, rgba)
    return _source(spec)


def add_terrain(spec: Any, heights: Any, size: Any, name: str, friction: Any = None, rgba: Any = EARTH) -> None:
    heights, size = finite_array("heights", heights), finite_array("size", size)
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
    body = (spec := _new_spec(name)).worldbody.add_body(name=name, mocap=True)
    vehicle.add_shape(body, ("sphere", "cylinder", "box")[len(size) - 1], size, rgba, name=name + MARKER)
    return _source(spec)


def is_marker(model: Any, geom: int) -> bool:
    """Of a geom of a compiled model."""
    return model.geom(geom).name.endswith(MARKER)


def walls(faces: Sequence[tuple[Any, Any]], half: Any = None) -> MujocoSource:
    """Each has a point and an outward normal. They are endless planes, or else boxes of those half sizes."""
    spec = _new_spec("walls")
    for point, normal in faces:
        geom = spec.worldbody.add_geom(pos=point, quat=vehicle.turned_to(normal), size=half or (0, 0, 1))
        geom.type = mujoco.mjtGeom.mjGEOM_BOX if half else mujoco.mjtGeom.mjGEOM_PLANE
        geom.pos -= np.multiply(normal, half[2] if half else 0.0)
        _set_surface(geom, None, (0.7, 0.72, 0.75))
    return _source(spec)


def _set_surface(geom: Any, friction: Any, rgba: Any) -> None:
    """Friction that is given takes priority, since otherwise the greater of two geoms' would count."""
    geom.contype = geom.conaffinity = EVERYTHING
    if friction is not None:
        coefficients = finite_array("friction", friction).ravel()
        if not 1 <= len(coefficients) <= 3 or coefficients.min() < 0:
            raise AbreastError(f"friction is for sliding, then perhaps spinning and rolling, not {friction!r}.")
        geom.friction[: len(coefficients)], geom.condim, geom.priority = (
            coefficients,
            (3, 4, 6)[len(coefficients) - 1],
            1,
        )
    colour = finite_array("rgba", rgba)
    if colour.shape not in ((3,), (4,)) or abs(colour - 0.5).max() > 0.5:
        raise AbreastError(f"rgba is three or four numbers from 0 to 1, not {rgba!r}.")
    geom.rgba[: len(colour)] = colour
