"""These classes describe the ray sensors. Each looks along the x axis of its frame, with z up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.sim.sensors.sensor import LinkSensor

_IGNORE_CHOICES = ("body", "robot", "nothing")
_MAX_RAYS = 2**24


class RayPattern(NamedTuple):
    """A sensor's rays, as arrays of shape (..., 3) in the sensor's frame."""

    starts: np.ndarray  # in metres
    directions: np.ndarray  # of unit length


@dataclass(frozen=True, eq=False, kw_only=True)
class RaySensor(LinkSensor):
    """A sensor that casts a fixed pattern of rays, and reports what each ray hits.

    Attributes:
        near, far: the least and the greatest distance along a ray that is reported, in metres.
        noise, relative_noise: a distance has Gaussian noise with the deviation noise + relative_noise × distance.
        dropout: the probability that a ray returns nothing.
        normals: whether a reading also has `normal`, the normal of the surface that each ray hits.
        colour: whether a reading also has `rgb`, the shaded colour of that surface.
        groups: the geom groups that the sensor sees.
        ignore: what the rays pass through. It is the rigid "body" that carries the sensor, the whole "robot", or
            "nothing".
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
        if self.ignore not in _IGNORE_CHOICES:
            raise unknown_name("thing to ignore", self.ignore, _IGNORE_CHOICES)
        if np.ndim(self.groups) != 1:
            raise AbreastError(f"groups is a list of geom groups, from 0 to 5, not {self.groups!r}.")
        for group in self.groups:
            whole_number("A group", group, 0, 5)
        if not 0 < self.pattern().directions.size <= 3 * _MAX_RAYS:
            raise AbreastError(f"A sensor has from 1 to {_MAX_RAYS:,} rays.")

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of rows and of columns of rays. A flat list of rays is one row."""
        return (1, 1, *self.pattern().directions.shape[:-1])[-2:]

    @property
    def pictures(self) -> dict[str, int]:
        """The parts of a reading that hold real numbers for each ray, each with its number of channels."""
        channels = {"distance": 1}
        if isinstance(self, RayCamera):
            channels["depth"] = 1
        if isinstance(self, HeightScan):
            channels["height"] = 1
        if self.normals:
            channels["normal"] = 3
        if self.colour:
            channels["rgb"] = 3
        return channels

    def pattern(self) -> RayPattern:
        """Return where the rays start and which way they point. By default there is one, along x."""
        return RayPattern(np.zeros(3), np.array([1.0, 0.0, 0.0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class RangeFinder(RaySensor):
    """A sensor with a single ray, along the x axis of its frame."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RayCamera(RaySensor):
    """A pinhole camera with square pixels. The first row of a picture is its top.

    Attributes:
        width, height: the picture's size, in pixels.
        field_of_view: the horizontal angle from the picture's left edge to its right, in radians.
    """

    width: int = 64
    height: int = 64
    field_of_view: float = math.pi / 2

    def pattern(self) -> RayPattern:
        width = whole_number("width", self.width, 1, 4096)
        height = whole_number("height", self.height, 1, 4096)
        if positive_number("field_of_view", self.field_of_view) >= math.pi:
            raise AbreastError(f"field_of_view is in radians, and below π, not {self.field_of_view}.")
        pixel_size = 2 * math.tan(self.field_of_view / 2) / width  # on the image plane x = 1
        left, up = np.meshgrid(*(pixel_size * ((count - 1) / 2 - np.arange(count)) for count in (width, height)))
        return _rays_from_origin(np.stack([np.ones_like(up), left, up], axis=-1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Lidar(RaySensor):
    """A lidar with a row of rays for each elevation and a column for each azimuth.

    Attributes:
        azimuths: the angles about z, from x towards y, in radians.
        elevations: the angles above the xy plane, in radians.
        directions: any other pattern, of shape (rays, 3) or (rows, columns, 3). It replaces the angles.
    """

    azimuths: ArrayLike = tuple(np.radians(range(360)).tolist())
    elevations: ArrayLike = (0.0,)
    directions: ArrayLike | None = None

    def pattern(self) -> RayPattern:
        if self.directions is not None:
            directions = finite_array("directions", self.directions)
            if directions.shape[-1:] != (3,) or directions.ndim > 3 or not directions.any(-1).all():
                raise AbreastError("directions has shape (rays, 3) or (rows, columns, 3), and none is all zeros.")
            return _rays_from_origin(directions)
        if np.ndim(self.azimuths) != 1:
            raise AbreastError("azimuths is a list of angles, such as np.linspace(-np.pi, np.pi, 360, endpoint=False).")
        azimuth, elevation = np.meshgrid(
            finite_array("azimuths", self.azimuths), finite_array("elevations", self.elevations)
        )
        if abs(elevation).max(initial=0) > math.pi / 2 + 1e-9 or abs(azimuth).max(initial=0) > 2 * math.pi + 1e-9:
            raise AbreastError("azimuths and elevations are in radians, within ±2π and ±π/2. Try np.radians().")
        x = np.cos(elevation) * np.cos(azimuth)
        y = np.cos(elevation) * np.sin(azimuth)
        return _rays_from_origin(np.stack([x, y, np.sin(elevation)], axis=-1))


@dataclass(frozen=True, eq=False, kw_only=True)
class HeightScan(RaySensor):
    """A level grid of rays that point straight down. It follows the frame's position and yaw, but not its tilt.

    Attributes:
        x, y: the grid's coordinates, in metres. A reading has a row for each `x` and a column for each `y`.
        above: how far above the frame the rays start, in metres.
    """

    x: ArrayLike = tuple(np.linspace(-0.8, 0.8, 17).tolist())
    y: ArrayLike = tuple(np.linspace(-0.5, 0.5, 11).tolist())
    above: float = 1.0
    ignore: str = "robot"

    def pattern(self) -> RayPattern:
        x, y = np.meshgrid(finite_array("x", self.x), finite_array("y", self.y), indexing="ij")
        starts = np.stack([x, y, np.full_like(x, finite_number("above", self.above))], axis=-1)
        return RayPattern(starts, np.broadcast_to([0.0, 0.0, -1.0], starts.shape))


def _rays_from_origin(directions: np.ndarray) -> RayPattern:
    return RayPattern(np.zeros_like(directions), directions / np.linalg.norm(directions, axis=-1, keepdims=True))
