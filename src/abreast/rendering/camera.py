"""This module defines `ab.Camera`, the viewpoint of a picture."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError


@dataclass(frozen=True)
class Camera:
    """A pinhole camera that looks at `target` from `distance` away. By default, both are chosen to frame the robot.

    Attributes:
        azimuth: the direction from the target to the camera, in radians from the world's x axis toward its y axis.
        elevation: the camera's angle above the horizontal plane through the target, in radians.
        distance: the distance from the target, in metres.
        target: the point at the centre of the picture, in the world's frame.
        vertical_field_of_view: the angle from the top of the picture to the bottom, in radians.
    """

    azimuth: float = -0.9
    elevation: float = 0.35
    distance: float | None = None
    target: Sequence[float] | None = None
    vertical_field_of_view: float = 0.6

    def __post_init__(self) -> None:
        _check_range("azimuth", self.azimuth, -1e6, 1e6)
        _check_range("elevation", self.elevation, -1.5708, 1.5708)
        if self.distance is not None:
            _check_range("distance", self.distance, 0, 1e9)
        _check_range("vertical_field_of_view", self.vertical_field_of_view, 0, 3)
        if self.target is not None and finite_array("A camera's target", self.target).shape != (3,):
            raise AbreastError(f"A camera's target is three numbers, not {self.target!r}.")

    def framing(self, bounds: np.ndarray, aspect: float = 1.0) -> "Camera":
        """Return this camera with a missing target or distance chosen so that a whole box is in view.

        Args:
            bounds: (2, 3), the box's lowest and highest corner in the world's frame.
            aspect: the picture's width divided by its height.
        """
        radius = max(float(np.linalg.norm(bounds[1] - bounds[0])) / 2, 0.01)
        distance = self.distance or radius / math.sin(self.vertical_field_of_view / 2) / min(aspect, 1.0)
        target = tuple(bounds.mean(0)) if self.target is None else self.target
        return replace(self, distance=distance, target=target)

    def axes(self) -> np.ndarray:
        """Return the camera's axes in the world's frame, as rows: right, down and forward."""
        horizontal = math.cos(self.elevation)
        vertical = math.sin(self.elevation)
        forward = -np.array([horizontal * math.cos(self.azimuth), horizontal * math.sin(self.azimuth), vertical])
        right = np.array([-math.sin(self.azimuth), math.cos(self.azimuth), 0.0])
        return np.array([right, np.cross(forward, right), forward])

    def position(self) -> np.ndarray:
        """Return the position in the world's frame of a camera that has a target and a distance."""
        forward = self.axes()[2]
        return np.asarray(self.target, float) - forward * (self.distance or 0.0)


def _check_range(name: str, value: object, low: float, high: float) -> None:
    if not (isinstance(value, numbers.Real) and low < float(value) < high):
        raise AbreastError(f"A camera's {name} must be between {low:g} and {high:g}, in SI units, not {value!r}.")
