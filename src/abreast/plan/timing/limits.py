"""How fast each joint may move: from arguments, MoveIt's joint_limits.yaml, the robot's file, or gentle defaults."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_number, positive_number
from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.model.joint_set import JointSet
from abreast.model.load import PathLike
from abreast.plan.moveit import reading
from abreast.plan.space import LIMIT_TOLERANCE

_GENTLE = {"hinge": (1.0, 2.0, 20.0), "slide": (0.25, 0.5, 5.0)}  # velocity, acceleration and jerk
_SHORTEST_RAMP = 1e-4  # seconds. A huge limit means none, and would make pieces too short to compute with.
_KINDS = ("velocity", "acceleration", "jerk", "effort")
_KEYS = ["min_position", *(own for kind in ("position", *_KINDS) for own in (f"has_{kind}_limits", f"max_{kind}"))]


class JointLimits(NamedTuple):
    """What a joint_limits.yaml holds. Each dict is by joint."""

    position: dict[str, tuple[float, float]]
    velocity: dict[str, float]
    acceleration: dict[str, float]
    jerk: dict[str, float]
    effort: dict[str, float]
    scales: tuple[float, float] = (1.0, 1.0)  # on the velocities and accelerations that are not arguments


class Limits(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    rates: np.ndarray  # (3, joints): velocity, acceleration and jerk
    torque: np.ndarray | None
    scale: float = 1.0  # The rates have it already. A motion's share of the torques goes with its square.

    def hold(self, q: np.ndarray) -> np.ndarray:
        return (q >= self.low - LIMIT_TOLERANCE) & (q <= self.high + LIMIT_TOLERANCE)


def read_limits(file: PathLike) -> JointLimits:
    """MoveIt's joint_limits.yaml. A limit counts where its `has_..._limits` is true."""
    with reading(file, "joint_limits.yaml", ("joint_limits",)) as message:
        joints = {str(name): own or {} for name, own in (message["joint_limits"] or {}).items()}
        if not joints:
            raise AbreastError("`joint_limits` lists no joints. Indent them under it.")
        for key in (key for own in joints.values() for key in own if key not in _KEYS):
            warnings.warn(f"{file}: {unknown_name('limit that is used', key, _KEYS)}", AbreastWarning, stacklevel=2)
        position = {
            name: _range(name, own)
            for name, own in joints.items()
            if own.get("has_position_limits", "min_position" in own or "max_position" in own)
        }
        velocity, acceleration, jerk, effort = [
            {
                name: positive_number(f"max_{kind} of {name!r}", _number(own[f"max_{kind}"]))
                for name, own in joints.items()
                if own.get(f"has_{kind}_limits", f"max_{kind}" in own)
            }
            for kind in _KINDS
        ]
        first, second = (
            _scale(key, _number(message.get(key, 1.0)))
            for key in (f"default_{kind}_scaling_factor" for kind in _KINDS[:2])
        )
        return JointLimits(position, velocity, acceleration, jerk, effort, (first, second))


def _range(name: str, given: dict[str, Any]) -> tuple[float, float]:
    low, high = (finite_number(key, _number(given[key])) for key in ("min_position", "max_position"))
    if low > high:
        raise AbreastError(f"min_position of {name!r} is above its max_position.")
    return low, high


def _number(value: Any) -> Any:
    """YAML reads 1e3 as text."""
    return float(value) if isinstance(value, str) else value


def _scale(name: str, value: Any) -> float:
    if positive_number(name, value) > 1:
        raise AbreastError(f"{name} is a share of the limits, above 0 and at most 1, not {value!r}.")
    return float(value)


def limits_of(joints: JointSet, file: Any, given: tuple[Any, Any, Any], torque: Any, speed_scale: Any) -> Limits:
    """`given` is for the velocity, the acceleration and the jerk."""
    if isinstance(file, (str, os.PathLike)):
        file = read_limits(file)
    elif file is not None and not isinstance(file, JointLimits):
        raise AbreastError(f"limits= takes a joint_limits.yaml, or what ab.read_limits returns, not {file!r}.")
    named, own = file or JointLimits({}, {}, {}, {}, {}), [placed.joint for placed in joints.joints]
    listed, known = (
        {name for table in named[:5] for name in table},
        [placed.joint.name for placed in joints.tree.joints],
    )
    if listed and not listed & set(joints.names):
        raise AbreastError(f"The limits are for {sorted(listed)[:3]}, and none of the joints {list(joints.names)}.")
    for name in sorted(listed - set(known)):
        warnings.warn(f"Its limits are not used: {unknown_name('joint', name, known)}", AbreastWarning, stacklevel=3)
    rates = np.array([_GENTLE[joint.kind] for joint in own]).T
    for k, joint in enumerate(own):
        tied = [(placed.joint, abs(tie.multiplier)) for placed, tie in joints.followers if tie.leader == joint.name]
        speeds = [other.max_velocity / ratio for other, ratio in [(joint, 1.0), *tied] if ratio]
        rates[0, k] = min((speed for speed in speeds if 0 < speed < math.inf), default=rates[0, k])
    scale = 1.0 if speed_scale is None else _scale("speed_scale", speed_scale)
    for k, (kind, share) in enumerate(zip(_KINDS, (*named.scales, 1.0), strict=False)):
        rates[k] = [share * getattr(named, kind).get(name, x) for name, x in zip(joints.names, rates[k], strict=True)]
        rates[k] = scale ** (k + 1) * _per_joint(f"max_{kind}", given[k], rates[k], joints)
    rates[1] = np.minimum(rates[1], rates[0] / _SHORTEST_RAMP)
    rates[2] = np.minimum(rates[2], rates[1] / _SHORTEST_RAMP)
    if rates.min() < 1e-9:
        raise AbreastError("A limit on velocity, acceleration or jerk is below 1e-9. Raise it, or speed_scale.")
    low, high = np.array([[joint.limits, named.position.get(joint.name, joint.limits)] for joint in own]).T
    if torque is None or torque is False:
        return Limits(low.max(0), high.min(0), rates, None)
    efforts = np.array([named.effort.get(joint.name, joint.max_effort) or math.inf for joint in own])
    efforts = _per_joint("max_torque", None if torque is True else torque, efforts, joints)
    if np.isinf(efforts).all():
        raise AbreastError("The robot's file limits no joint's effort. Give max_torque a number for each joint.")
    return Limits(low.max(0), high.min(0), rates, efforts, scale)


def _per_joint(name: str, given: Any, default: np.ndarray, joints: JointSet) -> np.ndarray:
    if given is None:
        return default
    if isinstance(given, Mapping):
        for joint in (joint for joint in given if joint not in joints.names):
            raise unknown_name("planned joint", joint, joints.names)
        return np.array(
            [
                positive_number(name, given[own]) if own in given else x
                for own, x in zip(joints.names, default, strict=True)
            ]
        )
    values = given.tolist() if hasattr(given, "tolist") else given
    values = values if isinstance(values, (list, tuple)) else [values] * joints.size
    if len(values) != joints.size:
        raise AbreastError(f"{name} takes one number, a dict by joint, or {joints.describe()}, not {given!r}.")
    return np.array([positive_number(name, x) for x in values])
