"""Where a picture is taken from."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError


@dataclass(frozen=True)
class Camera:
    """It looks at `target` from `distance` away. By default, both are chosen to frame the robot.

    Attributes:
        azimuth: where it stands, in radians from the x axis toward the y axis.
        elevation: how far above the horizontal it stands.
        vertical_field_of_view: from the top of the picture to the bottom, in radians.
    """

    azimuth: float = -0.9
    elevation: float = 0.35
    distance: float | None = None
    target: Sequence[float] | None = None
    vertical_field_of_view: float = 0.6

    def __post_init__(self) -> None:
        ranges = {
            "azimuth": (-1e6, 1e6),
            "elevation": (-1.5708, 1.5708),
            "distance": (0, 1e9),
            "vertical_field_of_view": (0, 3),
        }
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if (value is not None or name != "distance") and not (
                isinstance(value, numbers.Real) and low < float(value) < high
            ):
                raise AbreastError(
                    f"A camera's {name} must be between {low:g} and {high:g}, in SI units, not {value!r}."
                )
        if self.target is not None and finite_array("A camera's target", self.target).shape != (3,):
            raise AbreastError(f"A camera's target is three numbers, not {self.target!r}.")

    def framing(self, bounds: np.ndarray, aspect: float = 1.0) -> "Camera":
        """With a target and a distance that show all within these two corners."""
        radius = max(float(np.linalg.norm(bounds[1] - bounds[0])) / 2, 0.01)
        distance = self.distance or radius / math.sin(self.vertical_field_of_view / 2) / min(aspect, 1.0)
        target = tuple(bounds.mean(0)) if self.target is None else self.target
        return Camera(self.azimuth, self.elevation, distance, target, self.vertical_field_of_view)

    def axes(self) -> np.ndarray:
        """As rows: to the picture's right, downward in it, and forward."""
        across, up = math.cos(self.elevation), math.sin(self.elevation)
        forward = -np.array([across * math.cos(self.azimuth), across * math.sin(self.azimuth), up])
        right = np.array([-math.sin(self.azimuth), math.cos(self.azimuth), 0.0])
        return np.array([right, np.cross(forward, right), forward])

    def position(self) -> np.ndarray:
        return np.asarray(self.target, float) - self.axes()[2] * (self.distance or 0.0)
