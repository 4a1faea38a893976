"""`ab.Pose`: positions and orientations as users give and get them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, tidy


@dataclass(frozen=True, eq=False)
class Pose:
    """A position (..., 3) and an orientation as a quaternion (..., 4), scalar first. Poses compose with `@`."""

    position: Any = (0.0, 0.0, 0.0)
    wxyz: Any = (1.0, 0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        if self._init_single():
            return
        position = _finite("position", self.position, 3)
        wxyz = _finite("wxyz", self.wxyz, 4)
        length = np.linalg.norm(wxyz, axis=-1, keepdims=True)
        if (length < 1e-9).any():
            raise AbreastError("A pose's wxyz is all zeros. For no rotation, pass (1, 0, 0, 0).")
        try:
            batch = np.broadcast_shapes(position.shape[:-1], wxyz.shape[:-1])
        except ValueError:
            raise AbreastError(f"A pose's position {position.shape} and wxyz {wxyz.shape} differ in number.") from None
        object.__setattr__(self, "position", np.broadcast_to(position, (*batch, 3)))
        object.__setattr__(self, "wxyz", np.broadcast_to(wxyz / length, (*batch, 4)))

    def _init_single(self) -> bool:
        """Sets up a single valid pose and returns True, or else returns False.

        This avoids NumPy's overhead, which would otherwise be most of the time that it takes to build a scene.
        """
        try:
            (x, y, z), (w, i, j, k) = (
                values.tolist() if type(values) is np.ndarray else values for values in (self.position, self.wxyz)
            )
            length = math.hypot(w, i, j, k)
            if not (1e-9 < length < math.inf and math.hypot(x, y, z) < math.inf) or isinstance(x, np.ndarray):
                return False
        except (TypeError, ValueError, OverflowError):
            return False
        packed = np.array((x, y, z, w / length, i / length, j / length, k / length), float)
        packed.flags.writeable = False
        self.__dict__.update(position=packed[:3], wxyz=packed[3:])
        return True

    @classmethod
    def computed(cls, position: Any, wxyz: Any) -> Pose:
        """Wraps arrays that a kernel wrote, on any device, without checking or copying them."""
        pose = object.__new__(cls)
        pose.__dict__.update(position=position, wxyz=wxyz)
        return pose

    @staticmethod
    def single(name: str, pose: object) -> Pose:
        """Returns the argument called `name`, after checking that it is one pose. None stands for the identity."""
        if pose is None:
            return Pose()
        if not isinstance(pose, Pose) or tuple(pose.position.shape) != (3,):
            raise AbreastError(f"{name} must be one ab.Pose(position, wxyz), not {str(pose)[:80]}.")
        immutable = type(pose.position) is np.ndarray and not pose.position.flags.writeable
        return pose if immutable else Pose(pose.position, pose.wxyz)

    @staticmethod
    def looking_at(position: Any, target: Any) -> Pose:
        """Returns the pose at `position` whose x axis points at `target` and whose y axis is level, as for a camera."""
        direction = _finite("target", target, 3) - _finite("position", position, 3)
        if direction.shape != (3,) or not direction.any():
            raise AbreastError("looking_at() takes one position, and one target that is somewhere else.")
        x, y, z = direction.tolist()
        return Pose(position, Quat.from_rpy(0.0, math.atan2(-z, math.hypot(x, y)), math.atan2(y, x)))

    def __getitem__(self, index: Any) -> Pose:
        return Pose.computed(self.position[index], self.wxyz[index])

    def __matmul__(self, other: Pose) -> Pose:
        p, q = self._components()
        other_p, other_q = other._components()
        return Pose(_stacked(q.matrix().apply(other_p, p)), _stacked(q @ other_q))

    def inverse(self) -> Pose:
        """Returns T_b_a, if this is T_a_b."""
        p, q = self._components()
        return Pose(_stacked(-q.matrix().apply_transposed(p)), _stacked(q.inverse()))

    def matrix(self) -> np.ndarray:
        """Returns the homogeneous matrices, (..., 4, 4)."""
        p, q = self._components()
        return np.stack([*(_stacked((*axis, 0.0)) for axis in q.matrix()), _stacked((*p, 1.0))], axis=-1)

    def quat(self) -> Quat:
        """Returns a single pose's orientation, as constants for a kernel."""
        return Quat(*map(tidy, self.wxyz.tolist()))

    def transform(self) -> Transform:
        """Returns a single pose, as constants for a kernel."""
        return Transform(Vec3(*map(tidy, self.position.tolist())), Quat(*self.wxyz.tolist()).matrix().tidied())

    def _components(self) -> tuple[Vec3, Quat]:
        """Returns the position and the orientation, with an array over the batch for each component."""
        position, wxyz = (np.moveaxis(np.asarray(part, float), -1, 0) for part in (self.position, self.wxyz))
        return Vec3(*position), Quat(*wxyz)


def _stacked(components: Any) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*components), axis=-1)


def _finite(name: str, values: Any, length: int) -> np.ndarray:
    """Returns the values as an array (..., length), or raises an error that names the field."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape[-1:] != (length,) or not np.isfinite(array).all():
        raise AbreastError(f"A pose's {name} must be {length} finite numbers, or rows of them, not {values!r}.")
    return array
