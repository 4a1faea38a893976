"""What every kind of vehicle shares."""

import math
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.files import write_for_user
from abreast.model.io.mjcf import EVERYTHING

SEEN, SOLID = 2, 3  # geom groups


class Vehicle(ABC):
    name: str
    on_floor = True  # unless `ab.load` is told otherwise

    @abstractmethod
    def spec(self, floor: bool) -> Any:
        """A new `mujoco.MjSpec`, which stands clear of a floor if there is to be one."""

    def save(self, file: str | os.PathLike[str]) -> None:
        """As MJCF without a floor, for `ab.load` and a drone task's `robot`. Numbers keep six digits."""
        write_for_user(Path(file), self.spec(False).to_xml().encode())

    def _new_body(self, timestep: float, mass: float, inertia: Any, height: float = 0.0) -> tuple[Any, Any]:
        if not isinstance(self.name, str) or not self.name:
            raise AbreastError(f"A vehicle's name is a string, not {self.name!r}.")
        spec = mujoco.MjSpec()
        spec.modelname, spec.option.timestep = self.name, timestep
        body = spec.worldbody.add_body(name="base", pos=[0, 0, height])
        set_inertia(body, mass, inertia)
        return spec, body


def set_inertia(body: Any, mass: float, inertia: Any) -> None:
    body.mass, body.ipos, body.explicitinertial, body.simple = mass, [0, 0, 0], True, False
    if np.ndim(inertia) == 1:
        body.inertia = inertia
    else:
        body.fullinertia = np.array(inertia)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]


def add_shape(body: Any, kind: str, size: Any, rgba: Any = None, **place: Any) -> Any:
    """With a colour it is only seen, and without one it only collides."""
    geom = body.add_geom(type=getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}"), size=[*size, 0, 0][:3], **place)
    geom.density, geom.group = 0, SOLID if rgba is None else SEEN
    geom.contype = geom.conaffinity = EVERYTHING if rgba is None else 0
    if rgba is not None:
        geom.rgba = rgba
    return geom


def add_actuator(spec: Any, name: str, target: str, kind: str, low: float, high: float, lag: float = 0.0) -> Any:
    actuator = spec.add_actuator(name=name, target=target, trntype=getattr(mujoco.mjtTrn, f"mjTRN_{kind.upper()}"))
    actuator.ctrlrange, actuator.ctrllimited = [low, high], True
    if lag:
        actuator.dyntype, actuator.dynprm[0] = mujoco.mjtDyn.mjDYN_FILTEREXACT, lag
    return actuator


def turned_to(axis: Any) -> np.ndarray:
    """The quaternion that takes z to `axis`."""
    mujoco.mju_quatZ2Vec(wxyz := np.empty(4), np.array(axis, float))
    return wxyz


def settle(holder: Any, **fields: Any) -> None:
    """Store the checked fields of a frozen dataclass."""
    for name, value in fields.items():
        object.__setattr__(holder, name, value)


def direction(name: str, values: Any) -> tuple[float, ...]:
    vector = finite_array(name, values)
    if vector.shape != (3,) or not vector.any():
        raise AbreastError(f"{name} is three numbers that are not all zero, not {values!r}.")
    return tuple((vector / math.hypot(*vector)).tolist())


def checked_inertia(values: Any) -> tuple[Any, ...]:
    given = finite_array("inertia", values)
    if given.shape not in ((3,), (3, 3)) or not np.allclose(given, given.T):
        raise AbreastError(f"inertia is three moments, or a symmetric 3×3 matrix, in kg m², not {values!r}.")
    least, middle, most = np.sort(given) if given.ndim == 1 else np.linalg.eigvalsh(given)
    if least <= 0 or least + middle < most:
        raise AbreastError(
            f"No body has the inertia {values!r}: each moment is above zero, and at most the others' sum."
        )
    return tuple(given.tolist() if given.ndim == 1 else map(tuple, given.tolist()))


def parts(name: str, values: Any, kind: type) -> tuple[Any, ...]:
    if not isinstance(values, (list, tuple)) or not all(isinstance(own, kind) for own in values):
        raise AbreastError(f"{name} is a list of ab.{kind.__name__}, not {str(values)[:80]}.")
    return tuple(values)


def add_planar_joints(body: Any) -> None:
    body.add_joint(name="x", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[1, 0, 0])
    body.add_joint(name="y", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[0, 1, 0])
    body.add_joint(name="yaw", axis=[0, 0, 1])
