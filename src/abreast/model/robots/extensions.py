"""Constants that MuJoCo has no field for. They travel in the model's custom numerics, so they survive attaching.

A numeric is named OWNER:abreast_KIND, after a body or an actuator, and holds a format version and then the fields.
"""

from typing import Any, NamedTuple, TypeVar

import mujoco
import numpy as np

from abreast.errors import AbreastError

FORMAT_VERSION, _MARK = 1, ":abreast_"
T = TypeVar("T")


class RotorConstants(NamedTuple):
    """Of an actuator on a site, whose activation is the rotor's speed."""

    spin: float
    radius: float
    inertia: float
    thrust_linear: float
    thrust_quadratic: float
    torque_linear: float
    torque_quadratic: float
    drag_x: float
    drag_y: float
    drag_z: float


class AirframeConstants(NamedTuple):
    """Of a body that carries rotors."""

    drag_x: float
    drag_y: float
    drag_z: float
    ground_effect: float
    downwash: float


class SwitchConstants(NamedTuple):
    """Of an actuator that is either off or fully on."""

    threshold: float


class FlywheelConstants(NamedTuple):
    """Of an actuator that cannot drive its joint beyond a speed."""

    max_speed: float


class OrbitConstants(NamedTuple):
    """Of any body. The whole world is then the orbit's frame."""

    mean_motion: float


class DriveConstants(NamedTuple):
    """Of a body on two wheels."""

    radius: float
    wheel_radius: float
    track: float
    friction: float
    lag: float


_KINDS: dict[Any, tuple[str, str]] = {
    RotorConstants: ("rotor", "actuator"),
    AirframeConstants: ("airframe", "body"),
    SwitchConstants: ("switch", "actuator"),
    FlywheelConstants: ("flywheel", "actuator"),
    OrbitConstants: ("orbit", "body"),
    DriveConstants: ("drive", "body"),
}


def extend(spec: Any, owner: str, constants: Any) -> None:
    name = owner + _MARK + _KINDS[type(constants)][0]
    spec.add_numeric(name=name, size=1 + len(constants), data=[FORMAT_VERSION, *constants])


def extended_kinds(model: Any) -> set[str]:
    names = (model.numeric(k).name for k in range(model.nnumeric))
    return {name.rpartition(_MARK)[2] for name in names if _MARK in name}


def extensions(model: Any, record: type[T]) -> dict[int, T]:
    """By the index of the owner."""
    (kind, element), found = _KINDS[record], {}
    for unknown in extended_kinds(model) - {own for own, _ in _KINDS.values()}:
        raise AbreastError(f"The model has constants of an unknown kind, {unknown!r}. Upgrade abreast.")
    for numeric in map(model.numeric, range(model.nnumeric)):
        if numeric.name.endswith(_MARK + kind):
            owner, data = numeric.name.removesuffix(_MARK + kind), numeric.data
            index, size = mujoco.mj_name2id(model, mujoco.mju_str2Type(element), owner), len(record.__annotations__)
            if index < 0 or data[0] != FORMAT_VERSION or len(data) != 1 + size or not np.isfinite(data).all():
                raise AbreastError(
                    f"The numeric {numeric.name!r} needs a {element} named {owner!r}, and to hold the format version "
                    f"{FORMAT_VERSION} and {size} numbers. Build the vehicle again, or upgrade abreast."
                )
            found[index] = record(*data[1:].tolist())
    return dict(sorted(found.items()))
