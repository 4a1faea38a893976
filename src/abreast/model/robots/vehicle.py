"""The base class of vehicles, and helpers that build their MuJoCo specifications."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from abreast.errors import AbreastError
from abreast.files import write_user_file
from abreast.model.io.mjcf import ALL_COLLISION_BITS

# These are geom groups. MuJoCo's viewer shows the first by default, and hides the second.
VISUAL_GROUP = 2
COLLISION_GROUP = 3


class Vehicle(ABC):
    """A robot that is described by a few constants, from which it builds its own model. `ab.load` takes one."""

    name: str
    on_floor = True  # This is the default for `ab.load`'s floor.

    @abstractmethod
    def spec(self, floor: bool) -> mujoco.MjSpec:
        """Return a new specification. If there is to be a `floor`, the vehicle starts clear of it."""

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the vehicle as MJCF with six digits and no floor, for `ab.load` or a drone task's `robot`."""
        write_user_file(Path(file), self.spec(False).to_xml().encode())

    def _new_spec_with_base(
        self, timestep: float, mass: float, inertia: ArrayLike, height: float = 0.0
    ) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        """Return a new specification, and its only body, which is named `base` and has no joint yet."""
        if not isinstance(self.name, str) or not self.name:
            raise AbreastError(f"A vehicle's name is a string, not {self.name!r}.")
        spec = mujoco.MjSpec()
        spec.modelname = self.name
        spec.option.timestep = timestep
        body = spec.worldbody.add_body(name="base", pos=[0, 0, height])
        set_inertia(body, mass, inertia)
        return spec, body


def set_inertia(body: mujoco.MjsBody, mass: float, inertia: ArrayLike) -> None:
    """Set a body's mass, and its inertia about its origin as three principal moments or a 3×3 matrix."""
    body.mass = mass
    body.ipos = [0, 0, 0]
    body.explicitinertial = True
    body.simple = False  # MuJoCo does not let the centre of mass of a simple body change at run time.
    if np.ndim(inertia) == 1:
        body.inertia = inertia
    else:
        body.fullinertia = np.array(inertia)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]


def add_shape(body: mujoco.MjsBody, kind: str, size: Any, rgba: Any = None, **attributes: Any) -> mujoco.MjsGeom:
    """Add a massless geom with MuJoCo's sizes. It is only visual if it has a colour, and otherwise only collides."""
    geom = body.add_geom(type=getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}"), size=[*size, 0, 0][:3], **attributes)
    geom.density = 0
    if rgba is None:
        geom.group = COLLISION_GROUP
        geom.contype = geom.conaffinity = ALL_COLLISION_BITS
    else:
        geom.group = VISUAL_GROUP
        geom.contype = geom.conaffinity = 0
        geom.rgba = rgba
    return geom


def add_actuator(
    spec: mujoco.MjSpec, name: str, target: str, kind: str, low: float, high: float, lag: float = 0.0
) -> mujoco.MjsActuator:
    """Add an actuator on a "site" or a "joint", with a control range and a first-order lag in seconds."""
    actuator = spec.add_actuator(name=name, target=target, trntype=getattr(mujoco.mjtTrn, f"mjTRN_{kind.upper()}"))
    actuator.ctrlrange = [low, high]
    actuator.ctrllimited = True
    if lag:
        actuator.dyntype = mujoco.mjtDyn.mjDYN_FILTEREXACT
        actuator.dynprm[0] = lag
    return actuator


def quat_from_z_axis(axis: ArrayLike) -> np.ndarray:
    """Return the quaternion wxyz of the shortest rotation that takes the z axis to `axis`."""
    wxyz = np.empty(4)
    mujoco.mju_quatZ2Vec(wxyz, np.array(axis, float))
    return wxyz


def add_planar_joints(body: mujoco.MjsBody) -> None:
    """Let a body move along x and y, and turn about z."""
    body.add_joint(name="x", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[1, 0, 0])
    body.add_joint(name="y", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[0, 1, 0])
    body.add_joint(name="yaw", axis=[0, 0, 1])
