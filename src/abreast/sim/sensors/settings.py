"""The sensors' settings. Each looks along the x of its frame, with z up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.pose import Pose

_IGNORED = ("body", "robot", "nothing")
_MOST_RAYS = 2**24


class Pattern(NamedTuple):
    """Arrays of shape (..., 3), in the sensor's frame."""

    starts: np.ndarray
    directions: np.ndarray  # of unit length


@dataclass(frozen=True, eq=False)
class Sensor:
    """
    Attributes:
        link: the link, site or geom that carries it.
        pose: on that.
        rate: in Hz. A reading is held until the next is due. By default, each is fresh.
        seed: of its noise.
    """

    link: str
    pose: Pose | None = None
    _: KW_ONLY
    rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        Pose.single("pose", self.pose)
        whole_number("seed", self.seed, 0)
        if self.rate is not None:
            positive_number("rate", self.rate)

    def described(self) -> dict[str, Any]:
        """As JSON holds it."""
        pose = Pose.single("pose", self.pose)
        own = vars(self) | {"kind": type(self).__name__, "pose": [*pose.position, *pose.wxyz]}
        return {name: np.asarray(value).tolist() for name, value in own.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Imu(Sensor):
    """In rad/s and m/s². Each number is a standard deviation for one axis.

    Attributes:
        gyro_noise, accelerometer_noise: of each reading.
        gyro_bias, accelerometer_bias: drawn at each reset.
        gyro_drift, accelerometer_drift: of the bias's random walk in one second.
    """

    gyro_noise: float = 0.0
    gyro_bias: float = 0.0
    gyro_drift: float = 0.0
    accelerometer_noise: float = 0.0
    accelerometer_bias: float = 0.0
    accelerometer_drift: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in Imu.__annotations__:
            finite_number(name, getattr(self, name), 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class RaySensor(Sensor):
    """
    Attributes:
        near, far: the range along each ray, in metres.
        noise, relative_noise: the range's standard deviation is noise + relative_noise × range.
        dropout: the share of rays that return nothing.
        normals, colour: also give `normal`, and shaded `rgb`.
        groups: the geom groups that it sees.
        ignore: it sees through the rigid "body" that carries it, its whole "robot", or "nothing".
    """

    near: float = 0.0
    far: float = 20.0
    noise: float = 0.0
    relative_noise: float = 0.0
    dropout: float = 0.0
    normals: bool = False
    colour: bool = False
    groups: Sequence[int] = (0, 1, 2)
    ignore: str = "body"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("near", "noise", "relative_noise", "dropout"):
            finite_number(name, getattr(self, name), 0)
        if positive_number("far", self.far) <= self.near or self.dropout > 1:
            raise AbreastError(
                f"far must be beyond near, and dropout at most 1: {self.far}, {self.near}, {self.dropout}."
            )
        if self.ignore not in _IGNORED:
            raise unknown_name("thing to ignore", self.ignore, _IGNORED)
        if np.ndim(self.groups) != 1:
            raise AbreastError(f"groups is a list of geom groups, from 0 to 5, not {self.groups!r}.")
        [whole_number("A group", group, 0, 5) for group in self.groups]
        if not 0 < self.pattern().directions.size <= 3 * _MOST_RAYS:
            raise AbreastError(f"A sensor has from 1 to {_MOST_RAYS:,} rays.")

    @property
    def grid(self) -> tuple[int, ...]:
        """Its rows and columns."""
        return (1, 1, *self.pattern().directions.shape[:-1])[-2:]

    @property
    def pictures(self) -> dict[str, int]:
        """The parts of a reading that hold real numbers for each ray, and how many."""
        own = {"depth": isinstance(self, RayCamera), "height": isinstance(self, HeightScan)}
        parts = {"distance": 1, **own, "normal": 3 * self.normals, "rgb": 3 * self.colour}
        return {name: int(channels) for name, channels in parts.items() if channels}

    def pattern(self) -> Pattern:
        return Pattern(np.zeros(3), np.array([1.0, 0.0, 0.0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class RangeFinder(RaySensor):
    """One ray."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RayCamera(RaySensor):
    """A pinhole camera with square pixels. Rows go from the top, and `field_of_view` is from left to right."""

    width: int = 64
    height: int = 64
    field_of_view: float = math.pi / 2

    def pattern(self) -> Pattern:
        width, height = (whole_number(name, getattr(self, name), 1, 4096) for name in ("width", "height"))
        if positive_number("field_of_view", self.field_of_view) >= math.pi:
            raise AbreastError(f"field_of_view is in radians, and below π, not {self.field_of_view}.")
        pixel = 2 * math.tan(self.field_of_view / 2) / width
        left, up = np.meshgrid(*(pixel * ((count - 1) / 2 - np.arange(count)) for count in (width, height)))
        return _from_one_point(np.stack([np.ones_like(up), left, up], axis=-1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Lidar(RaySensor):
    """A row for each elevation and a column for each azimuth, in radians; or any `directions`, of shape (..., 3)."""

    azimuths: Any = tuple(np.radians(range(360)).tolist())
    elevations: Any = (0.0,)
    directions: Any = None

    def pattern(self) -> Pattern:
        if self.directions is not None:
            directions = finite_array("directions", self.directions)
            if directions.shape[-1:] != (3,) or directions.ndim > 3 or not directions.any(-1).all():
                raise AbreastError("directions has shape (rays, 3) or (rows, columns, 3), and none is all zeros.")
            return _from_one_point(directions)
        if np.ndim(self.azimuths) != 1:
            raise AbreastError("azimuths is a list of angles, such as np.linspace(-np.pi, np.pi, 360, endpoint=False).")
        around, up = np.meshgrid(*(finite_array(name, getattr(self, name)) for name in ("azimuths", "elevations")))
        if abs(up).max(initial=0) > math.pi / 2 + 1e-9 or abs(around).max(initial=0) > 2 * math.pi + 1e-9:
            raise AbreastError("azimuths and elevations are in radians, within ±2π and ±π/2. Try np.radians().")
        return _from_one_point(np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1))


@dataclass(frozen=True, eq=False, kw_only=True)
class HeightScan(RaySensor):
    """A level grid that turns with the frame's yaw: a row for each `x`, and a column for each `y`.

    Its rays go down from `above` metres over the frame.
    """

    x: Any = tuple(np.linspace(-0.8, 0.8, 17).tolist())
    y: Any = tuple(np.linspace(-0.5, 0.5, 11).tolist())
    above: float = 1.0
    ignore: str = "robot"

    def pattern(self) -> Pattern:
        x, y = np.meshgrid(finite_array("x", self.x), finite_array("y", self.y), indexing="ij")
        starts = np.stack([x, y, np.full_like(x, finite_number("above", self.above))], axis=-1)
        return Pattern(starts, np.broadcast_to([0.0, 0.0, -1.0], starts.shape))


def _from_one_point(directions: np.ndarray) -> Pattern:
    return Pattern(np.zeros_like(directions), directions / np.linalg.norm(directions, axis=-1, keepdims=True))


def checked_sensors(sensors: Any) -> dict[str, Sensor]:
    given = {} if sensors is None else sensors
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() and isinstance(own, (Imu, RaySensor))
        for name, own in given.items()
    ):
        raise AbreastError(
            f'sensors= takes them by plain names, as in {{"front": ab.RayCamera("base")}}, not {sensors!r:.80}.'
        )
    return dict(given)
