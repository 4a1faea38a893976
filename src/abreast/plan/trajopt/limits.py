"""How fast each joint may move: from arguments, MoveIt's joint_limits.yaml, the robot's file, or gentle defaults."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import positive_number
from abreast.errors import AbreastError, AbreastWarning, is_misspelt, unknown_name
from abreast.model.io.load import PathLike
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Joint
from abreast.plan.moveit.ros_yaml import as_mapping, as_number, convert_field, open_message
from abreast.plan.sampling.buffers import LIMIT_TOLERANCE

_GENTLE = {"hinge": (1.0, 2.0, 20.0), "slide": (0.25, 0.5, 5.0)}  # velocity, acceleration and jerk
_SHORTEST_RAMP = 1e-4  # seconds. A huge limit means none, and would make pieces too short to compute with.
_RATES = ("velocity", "acceleration", "jerk")
_KINDS = (*_RATES, "effort", "deceleration")
_FACTORS = ("default_velocity_scaling_factor", "default_acceleration_scaling_factor")
_RANGES = {"position": ("min_position", "max_position"), "soft": ("soft_lower_limit", "soft_upper_limit")}
_FIELDS = _RANGES | {kind: (f"max_{kind}",) for kind in _KINDS}
_UNUSED = ("angle_wraparound", "k_position", "k_velocity")  # These set up a controller, and limit nothing.
_KEYS = [*(key for kind, own in _FIELDS.items() for key in (f"has_{kind}_limits", *own)), *_UNUSED]


class JointLimits(NamedTuple):
    """What a joint_limits.yaml holds. Each dict is by joint."""

    position: dict[str, tuple[float, float]]
    velocity: dict[str, float]
    acceleration: dict[str, float]
    jerk: dict[str, float]
    effort: dict[str, float]
    deceleration: dict[str, float]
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
    with open_message(file, "joint_limits.yaml", ("joint_limits", *_FACTORS)) as message:
        # The file may hold other parameters too, so only near misses are refused.
        for key in message.keys() - {"joint_limits", *_FACTORS}:
            if is_misspelt(str(key), _FACTORS, 0.8):
                raise unknown_name("setting", key, _FACTORS)
        if not (joints := as_mapping(message.get("joint_limits"), "joint_limits")):
            raise AbreastError("`joint_limits` lists no joints. Indent them under it.")
        position, bounds = {}, {kind: dict[str, float]() for kind in _KINDS}
        for name, given in joints.items():
            found = _switched_on(as_mapping(given, name), name)
            if ranges := [found[kind] for kind in _RANGES if kind in found]:
                position[name] = max(low for low, _ in ranges), min(high for _, high in ranges)
                if position[name][0] > position[name][1]:
                    raise AbreastError(f"the lower position limit of {name!r} is above its upper one.")
            for kind in found.keys() & bounds.keys():
                (value,) = found[kind]  # Pilz writes a deceleration as negative, and ros2_control as positive.
                bounds[kind][name] = positive_number(
                    f"max_{kind} of {name!r}", abs(value) if kind == "deceleration" else value
                )
        first, second = (_scale(key, as_number(message.get(key, 1.0), key)) for key in _FACTORS)
        return JointLimits(position, **bounds, scales=(first, second))


def _switched_on(given: dict[str, Any], joint: str) -> dict[str, list[float]]:
    """The numbers of each kind of limit that counts."""
    for key in (key for key in given if key not in _KEYS):
        raise AbreastError(f"in `{joint}`: {unknown_name('limit', key, _KEYS)}")
    found = {}
    for kind, keys in _FIELDS.items():
        switch = f"has_{kind}_limits"
        if convert_field(given.get(switch, any(key in given for key in keys)), bool, f"{joint}.{switch}"):
            found[kind] = [as_number(given.get(key), f"{joint}.{key}") for key in keys]
    return found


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
    named, own = file or JointLimits({}, {}, {}, {}, {}, {}), [placed.joint for placed in joints.joints]
    _check_names(named, joints)
    uniform = not isinstance(speed_scale, (tuple, list))
    scale = 1.0 if speed_scale is None or not uniform else _scale("speed_scale", speed_scale)
    factors = [scale, scale**2, scale**3] if uniform else list(speed_scale)
    if len(factors) != 3:
        raise AbreastError(f"speed_scale is one share, or one each for {', '.join(_RATES)}, not {speed_scale!r}.")
    rates = np.empty((3, len(own)))
    braking = [_least("deceleration", joint, joints, named, math.inf) for joint in own]
    for k, (kind, share, factor) in enumerate(zip(_RATES, (*named.scales, 1.0), factors, strict=True)):
        rates[k] = [_least(kind, joint, joints, named, _GENTLE[joint.kind][k]) for joint in own]
        if kind == "acceleration":  # One bound serves both ways, so it is the lower of the two.
            rates[k] = np.minimum(rates[k], braking)
        # A factor for one rate takes the place of the file's default, as a request's does in MoveIt.
        rates[k] = _per_joint(f"max_{kind}", given[k], rates[k] * (share if uniform or factor is None else 1), joints)
        if kind == "acceleration":  # An argument sets the acceleration, and does not lift a limit on braking.
            rates[k] = np.minimum(rates[k], braking)
        rates[k] *= 1.0 if factor is None else _scale("speed_scale", factor)
    rates[1] = np.minimum(rates[1], rates[0] / _SHORTEST_RAMP)
    rates[2] = np.minimum(rates[2], rates[1] / _SHORTEST_RAMP)
    if rates.min() < 1e-9:
        raise AbreastError("A limit on velocity, acceleration or jerk is below 1e-9. Raise it, or speed_scale.")
    low, high = np.array([_range(joint, joints, named) for joint in own]).T
    if torque is None or torque is False:
        return Limits(low, high, rates, None)
    efforts = np.array([named.effort.get(joint.name, joint.max_effort) or math.inf for joint in own])
    efforts = _per_joint("max_torque", None if torque is True else torque, efforts, joints)
    if np.isinf(efforts).all():
        raise AbreastError("The robot's file limits no joint's effort. Give max_torque a number for each joint.")
    return Limits(low, high, rates, efforts, scale)


def _check_names(named: JointLimits, joints: JointSet) -> None:
    """The file may cover joints that this robot lacks, unless one of those could be a misspelling."""
    listed = {name for table in named[:-1] for name in table}
    known = {placed.joint.name for placed in joints.tree.joints}
    if listed and not listed & {*joints.names, *(placed.joint.name for placed, _ in joints.followers)}:
        raise AbreastError(f"The limits are for {sorted(listed)[:3]}, and none of the joints {list(joints.names)}.")
    unlisted = [name for name in joints.names if name not in listed]
    for name in sorted(listed - known):
        if is_misspelt(str(name), unlisted):
            raise AbreastError(f"The limits cannot be used. {unknown_name('joint', name, unlisted)}")
        warnings.warn(f"The limits of {name!r} are not used, since the robot lacks it.", AbreastWarning, stacklevel=4)


def _least(kind: str, joint: Joint, joints: JointSet, named: JointLimits, default: float) -> float:
    """The greatest rate that keeps a joint within its own limit, or else `default`, and its followers in theirs."""
    tied = [(placed.joint, abs(tie.multiplier)) for placed, tie in joints.followers if tie.leader == joint.name]
    first, *others = [
        getattr(named, kind).get(own.name, getattr(own, f"max_{kind}")) / ratio
        for own, ratio in [(joint, 1.0), *tied]
        if ratio
    ]
    return min([first if 0 < first < math.inf else default, *(bound for bound in others if bound > 0)])


def _range(joint: Joint, joints: JointSet, named: JointLimits) -> tuple[float, float]:
    ranges = [joint.limits, named.position.get(joint.name, joint.limits)]
    for placed, tie in joints.followers:
        if tie.leader == joint.name and placed.joint.name in named.position:
            ranges.append(tie.leader_range(named.position[placed.joint.name]))
    return max(low for low, _ in ranges), min(high for _, high in ranges)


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
