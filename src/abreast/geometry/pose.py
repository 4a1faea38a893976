"""Poses as users give and get them."""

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
        if self._is_one_sound_pose():
            return
        position, wxyz = _finite("position", self.position, 3), _finite("wxyz", self.wxyz, 4)
        length = np.linalg.norm(wxyz, axis=-1, keepdims=True)
        if (length < 1e-9).any():
            raise AbreastError("A pose's wxyz is all zeros. No rotation is (1, 0, 0, 0).")
        try:
            batch = np.broadcast_shapes(position.shape[:-1], wxyz.shape[:-1])
        except ValueError:
            raise AbreastError(f"A pose's position {position.shape} and wxyz {wxyz.shape} differ in number.") from None
        object.__setattr__(self, "position", np.broadcast_to(position, (*batch, 3)))
        object.__setattr__(self, "wxyz", np.broadcast_to(wxyz / length, (*batch, 4)))

    def _is_one_sound_pose(self) -> bool:
        """If so, it is set up without NumPy's overheads, which would be most of the time to build a scene."""
        try:
            (x, y, z), (w, i, j, k) = (
                own.tolist() if type(own) is np.ndarray else own for own in (self.position, self.wxyz)
            )
            length = math.hypot(w, i, j, k)
            if not (1e-9 < length < math.inf and math.hypot(x, y, z) < math.inf) or isinstance(x, np.ndarray):
                return False
        except (TypeError, ValueError, OverflowError):
            return False
        both = np.array((x, y, z, w / length, i / length, j / length, k / length), float)
        both.flags.writeable = False
        self.__dict__.update(position=both[:3], wxyz=both[3:])
        return True

    @classmethod
    def computed(cls, position: Any, wxyz: Any) -> Pose:
        """A pose around arrays that a kernel wrote, on any device, as they are."""
        pose = object.__new__(cls)
        pose.__dict__.update(position=position, wxyz=wxyz)
        return pose

    @staticmethod
    def single(name: str, pose: object) -> Pose:
        """An argument that must be one pose. `None` is the identity."""
        if pose is None:
            return Pose()
        if not isinstance(pose, Pose) or tuple(pose.position.shape) != (3,):
            raise AbreastError(f"{name} must be one ab.Pose(position, wxyz), not {str(pose)[:80]}.")
        settled = type(pose.position) is np.ndarray and not pose.position.flags.writeable
        return pose if settled else Pose(pose.position, pose.wxyz)

    def __getitem__(self, index: Any) -> Pose:
        return Pose.computed(self.position[index], self.wxyz[index])

    def __matmul__(self, other: Pose) -> Pose:
        (p, q), (other_p, other_q) = self._components(), other._components()
        return Pose(_stacked(q.matrix().apply(other_p, p)), _stacked(q @ other_q))

    def inverse(self) -> Pose:
        p, q = self._components()
        return Pose(_stacked(-q.matrix().apply_transposed(p)), _stacked(q.inverse()))

    def matrix(self) -> np.ndarray:
        """Homogeneous matrices, (..., 4, 4)."""
        p, q = self._components()
        return np.stack([*(_stacked((*axis, 0.0)) for axis in q.matrix()), _stacked((*p, 1.0))], axis=-1)

    def quat(self) -> Quat:
        """A single pose's orientation, as constants for a kernel."""
        return Quat(*map(tidy, self.wxyz.tolist()))

    def transform(self) -> Transform:
        """A single pose, as constants for a kernel."""
        return Transform(Vec3(*map(tidy, self.position.tolist())), Quat(*self.wxyz.tolist()).matrix().tidied())

    def _components(self) -> tuple[Vec3, Quat]:
        position, wxyz = (np.moveaxis(np.asarray(part, float), -1, 0) for part in (self.position, self.wxyz))
        return Vec3(*position), Quat(*wxyz)


def _stacked(components: Any) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*components), axis=-1)


def _finite(name: str, values: Any, length: int) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape[-1:] != (length,) or not np.isfinite(array).all():
        raise AbreastError(f"A pose's {name} must be {length} finite numbers, or rows of them, not {values!r}.")
    return array
