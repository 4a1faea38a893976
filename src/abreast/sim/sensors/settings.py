"""The ray sensors and their patterns of rays. Each sensor looks along the x axis of its frame, with z up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.sim.sensors.sensor import LinkSensor

_IGNORED = ("body", "robot", "nothing")
_MOST_RAYS = 2**24


class Pattern(NamedTuple):
    """A sensor's rays, as arrays of shape (..., 3) in its frame."""

    starts: np.ndarray
    directions: np.ndarray  # of unit length


@dataclass(frozen=True, eq=False, kw_only=True)
class RaySensor(LinkSensor):
    """A sensor that casts a fixed pattern of rays, and reports what each one meets.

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
        for group in self.groups:
            whole_number("A group", group, 0, 5)
        if not 0 < self.pattern().directions.size <= 3 * _MOST_RAYS:
            raise AbreastError(f"A sensor has from 1 to {_MOST_RAYS:,} rays.")

    @property
    def grid(self) -> tuple[int, ...]:
        """The numbers of rows and columns of its rays."""
        return (1, 1, *self.pattern().directions.shape[:-1])[-2:]

    @property
    def pictures(self) -> dict[str, int]:
        """The parts of a reading that hold real numbers for each ray, each with its number of channels."""
        special = {"depth": isinstance(self, RayCamera), "height": isinstance(self, HeightScan)}
        parts = {"distance": 1, **special, "normal": 3 * self.normals, "rgb": 3 * self.colour}
        return {name: int(channels) for name, channels in parts.items() if channels}

    def pattern(self) -> Pattern:
        """Return where the rays start and which way they point. By default there is one, along x."""
        return Pattern(np.zeros(3), np.array([1.0, 0.0, 0.0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class RangeFinder(RaySensor):
    """A sensor with a single ray."""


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
    """A lidar with a row of rays for each elevation and a column for each azimuth, in radians.

    In place of those, `directions` gives any pattern, with shape (..., 3).
    """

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
