"""Reading MoveIt's joint_limits.yaml."""

from typing import Any, NamedTuple

from abreast.arrays import positive_number
from abreast.errors import AbreastError, is_misspelt, unknown_name
from abreast.model.io.load import PathLike
from abreast.plan.moveit.ros_yaml import as_mapping, as_number, convert_field, open_message

_MAXIMA = ("velocity", "acceleration", "jerk", "effort", "deceleration")
_RANGES = {"position": ("min_position", "max_position"), "soft": ("soft_lower_limit", "soft_upper_limit")}
_KEYS_BY_KIND = _RANGES | {kind: (f"max_{kind}",) for kind in _MAXIMA}
_UNUSED_KEYS = ("angle_wraparound", "k_position", "k_velocity")  # These set up a controller, and limit nothing.
_KEYS = [*(key for kind, keys in _KEYS_BY_KIND.items() for key in (f"has_{kind}_limits", *keys)), *_UNUSED_KEYS]
_SCALING_KEYS = ("default_velocity_scaling_factor", "default_acceleration_scaling_factor")


class JointLimits(NamedTuple):
    """The contents of a joint_limits.yaml. Each dict is keyed by the joint's name."""

    position: dict[str, tuple[float, float]]
    velocity: dict[str, float]
    acceleration: dict[str, float]
    jerk: dict[str, float]
    effort: dict[str, float]
    deceleration: dict[str, float]
    scales: tuple[float, float] = (1.0, 1.0)  # the default factors on velocity and acceleration


def read_limits(file: PathLike) -> JointLimits:
    """Reads MoveIt's joint_limits.yaml. A limit counts where its `has_..._limits` is true."""
    with open_message(file, "joint_limits.yaml", ("joint_limits", *_SCALING_KEYS)) as message:
        # The file may hold other parameters too, so only near misses are refused.
        for key in message.keys() - {"joint_limits", *_SCALING_KEYS}:
            if is_misspelt(str(key), _SCALING_KEYS, 0.8):
                raise unknown_name("setting", key, _SCALING_KEYS)
        joints = as_mapping(message.get("joint_limits"), "joint_limits")
        if not joints:
            raise AbreastError("`joint_limits` lists no joints. Indent them under it.")
        position = {}
        maxima = {kind: dict[str, float]() for kind in _MAXIMA}
        for name, entry in joints.items():
            enabled = _enabled_limits(as_mapping(entry, name), name)
            if ranges := [enabled[kind] for kind in _RANGES if kind in enabled]:
                position[name] = max(low for low, _ in ranges), min(high for _, high in ranges)
                if position[name][0] > position[name][1]:
                    raise AbreastError(f"the lower position limit of {name!r} is above its upper one.")
            for kind in enabled.keys() & maxima.keys():
                (value,) = enabled[kind]
                if kind == "deceleration":  # Pilz writes a deceleration as negative, and ros2_control as positive.
                    value = abs(value)
                maxima[kind][name] = positive_number(f"max_{kind} of {name!r}", value)
        velocity_scale, acceleration_scale = (
            checked_scale(key, as_number(message.get(key, 1.0), key)) for key in _SCALING_KEYS
        )
        return JointLimits(position, **maxima, scales=(velocity_scale, acceleration_scale))


def _enabled_limits(entry: dict[str, Any], joint: str) -> dict[str, list[float]]:
    """Returns the numbers of each kind of limit that a joint's entry switches on."""
    if unknown := [key for key in entry if key not in _KEYS]:
        raise AbreastError(f"in `{joint}`: {unknown_name('limit', unknown[0], _KEYS)}")
    enabled = {}
    for kind, keys in _KEYS_BY_KIND.items():
        switch = f"has_{kind}_limits"
        if convert_field(entry.get(switch, any(key in entry for key in keys)), bool, f"{joint}.{switch}"):
            enabled[kind] = [as_number(entry.get(key), f"{joint}.{key}") for key in keys]
    return enabled


def checked_scale(name: str, value: object) -> float:
    """Returns a factor on the limits, which must be above 0 and at most 1."""
    scale = positive_number(name, value)
    if scale > 1:
        raise AbreastError(f"{name} is a share of the limits, above 0 and at most 1, not {value!r}.")
    return scale
