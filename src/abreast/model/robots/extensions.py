"""Vehicle constants that MuJoCo has no field for. They are stored in custom numerics, which survive attaching.

A numeric is named OWNER:abreast_KIND, after a body or an actuator. It holds a format version and then the fields.
"""

from typing import NamedTuple, TypeVar

import mujoco
import numpy as np

from abreast.errors import AbreastError

FORMAT_VERSION = 1
_SEPARATOR = ":abreast_"
T = TypeVar("T")


class RotorConstants(NamedTuple):
    """The constants of a rotor, as in `ab.Rotor`. Its owner is an actuator whose activation is its speed."""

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
    """The constants of a body that carries rotors, as in `ab.Multirotor`."""

    drag_x: float
    drag_y: float
    drag_z: float
    ground_effect: float
    downwash: float


class SwitchConstants(NamedTuple):
    """The control above which an on-off actuator is fully on."""

    threshold: float


class FlywheelConstants(NamedTuple):
    """The speed, in rad/s, beyond which a reaction wheel's actuator cannot drive its joint."""

    max_speed: float


class OrbitConstants(NamedTuple):
    """The mean motion, in rad/s, of the circular orbit whose frame the world is. Any body may own it."""

    mean_motion: float


class DriveConstants(NamedTuple):
    """The constants of a body on two wheels, as in `ab.DifferentialDrive`."""

    radius: float
    wheel_radius: float
    track: float
    friction: float
    lag: float


# For each record, this gives its kind in a numeric's name, and the type of MuJoCo element that owns it.
_KINDS: dict[type, tuple[str, str]] = {
    RotorConstants: ("rotor", "actuator"),
    AirframeConstants: ("airframe", "body"),
    SwitchConstants: ("switch", "actuator"),
    FlywheelConstants: ("flywheel", "actuator"),
    OrbitConstants: ("orbit", "body"),
    DriveConstants: ("drive", "body"),
}


def add_extension(spec: mujoco.MjSpec, owner: str, constants: tuple[float, ...]) -> None:
    """Store one of this module's records for the body or actuator named `owner`."""
    name = owner + _SEPARATOR + _KINDS[type(constants)][0]
    spec.add_numeric(name=name, size=1 + len(constants), data=[FORMAT_VERSION, *constants])


def extended_kinds(model: mujoco.MjModel) -> set[str]:
    """Return the kinds of constants that the model holds, such as "rotor"."""
    names = (model.numeric(k).name for k in range(model.nnumeric))
    return {name.rpartition(_SEPARATOR)[2] for name in names if _SEPARATOR in name}


def extensions(model: mujoco.MjModel, record: type[T]) -> dict[int, T]:
    """Return the model's records of one type, by the index of the body or actuator that owns each."""
    if unknown := extended_kinds(model) - {kind for kind, _ in _KINDS.values()}:
        raise AbreastError(f"The model has constants of an unknown kind, {min(unknown)!r}. Upgrade abreast.")
    kind, element = _KINDS[record]
    size = len(record.__annotations__)
    by_owner = {}
    for numeric in map(model.numeric, range(model.nnumeric)):
        if numeric.name.endswith(_SEPARATOR + kind):
            owner = numeric.name.removesuffix(_SEPARATOR + kind)
            data = numeric.data
            index = mujoco.mj_name2id(model, mujoco.mju_str2Type(element), owner)
            if index < 0 or data[0] != FORMAT_VERSION or len(data) != 1 + size or not np.isfinite(data).all():
                raise AbreastError(
                    f"The numeric {numeric.name!r} needs a {element} named {owner!r}, and to hold the format version "
                    f"{FORMAT_VERSION} and {size} numbers. Build the vehicle again, or upgrade abreast."
                )
            by_owner[index] = record(*data[1:].tolist())
    return dict(sorted(by_owner.items()))
