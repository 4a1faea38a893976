"""What `load` may add to a robot file."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from abreast.arrays import finite_number, finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name


@dataclass(frozen=True)
class Servo:
    """A position servo on every joint: force = kp (target − position) − kd velocity, within the joint's effort.

    Without `kp`, a joint reaches its effort at an error of 0.5 rad or 2 cm. Without `kd`, it is critically damped.
    Each may be a dict by joint, whose keys may have wildcards. The first that matches counts.
    """

    kp: float | Mapping[str, float] | None = None
    kd: float | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name, gain in vars(self).items():
            for own in gain.values() if isinstance(gain, Mapping) else [gain]:
                if own is not None:
                    finite_number(name, own, 0)

    def gains(self, joint: str) -> tuple[float | None, float | None]:
        kp, kd = (first_match(gain, joint) if isinstance(gain, Mapping) else gain for gain in (self.kp, self.kd))
        return kp, kd


def first_match(by_pattern: Mapping[str, Any], name: str, default: Any = None) -> Any:
    return next((value for pattern, value in by_pattern.items() if fnmatchcase(name, str(pattern))), default)


@dataclass(frozen=True)
class Options:
    """`None` leaves a thing as the file has it."""

    floating: bool | None = None
    floor: bool | None = None
    actuators: Servo | str | None = None
    armature: float | None = None
    timestep: float | None = None
    self_collision: bool | None = None
    repair_inertia: bool | None = None
    damping: float | None = None
    friction: float | None = None
    effort: float | None = None
    gravity_compensation: bool | None = None
    ranges: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("floating", "floor", "self_collision", "repair_inertia", "gravity_compensation"):
            if getattr(self, name) not in (None, True, False):
                raise AbreastError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if not isinstance(self.actuators, Servo) and self.actuators not in (None, "servo", "torque", "none"):
            raise AbreastError(
                f"{unknown_name('kind of actuators', self.actuators, ['servo', 'torque', 'none'])} "
                "For your own gains, pass ab.Servo(kp, kd)."
            )
        for name in ("armature", "damping", "friction"):
            if getattr(self, name) is not None:
                finite_number(name, getattr(self, name), 0)
        for name in ("timestep", "effort"):
            if getattr(self, name) is not None:
                positive_number(name, getattr(self, name))
        if self.ranges is not None:
            if not isinstance(self.ranges, Mapping):
                raise AbreastError(f'ranges= maps joints to ranges, as in {{"elbow": (-1, 2)}}, not {self.ranges!r}.')
            ranges = {joint: finite_vector(f"ranges[{joint!r}]", own, 2) for joint, own in self.ranges.items()}
            for joint in (joint for joint, (low, high) in ranges.items() if low > high):
                raise AbreastError(f"ranges[{joint!r}] has its lower limit above its upper limit. Swap them.")
            object.__setattr__(self, "ranges", ranges)
