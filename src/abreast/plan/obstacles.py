"""The shapes of a scene. Each has a `pose`, by default at the origin, and may have a `name`."""

import copy
import functools
import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.model.description import Shape
from abreast.model.io.mesh_formats import MAX_TRIANGLES
from abreast.model.io.meshes import MeshData, MeshFile
from abreast.plan.collision.bounds.mesh_bounds import mesh_bounds
from abreast.plan.collision.bounds.primitive_bounds import Bounds, cloud_bounds
from abreast.plan.collision.tables import NODE

_FURTHEST, _FURTHEST_POINT = 1e6, 1e3  # metres. Depth cameras mark a missing return by a far point.


class Boxed(NamedTuple):
    """A tree of bounds in the frame of a box around it."""

    bounds: Bounds
    T_shape_box: Pose
    half: tuple[float, ...]
    ball: float


class Obstacle:
    """What the shapes share. They cannot be changed: `dataclasses.replace` makes another."""

    kind: str
    pose: Any
    name: str | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "pose", Pose.single(f"The pose of a {self.kind}", self.pose))
        if self.name is not None and not isinstance(self.name, str):
            raise AbreastError(f"An obstacle's name is a string, not {self.name!r}.")
        try:
            sound = all(0 <= length < _FURTHEST for length in self.lengths)
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise AbreastError(
                f"{self!r} needs sizes that are finite and not negative{'. A box has three' * (self.kind == 'box')}."
            )

    @property
    def lengths(self) -> tuple[float, ...]:
        return ()

    def moved(self, pose: Pose, name: str | None = None) -> "Obstacle":
        """A copy, which shares its tree of bounds."""
        shape = copy.copy(self)
        vars(shape).update(pose=Pose.single("pose", pose), name=name or self.name)
        return shape

    def shape(self, pose: Pose) -> Shape:
        """As a robot's link would hold it."""
        return Shape(self.kind, self.lengths, pose)


@dataclass(frozen=True, eq=False)
class Box(Obstacle):
    """`size` is its three full edge lengths."""

    size: Any
    pose: Any = None
    name: str | None = None
    kind = "box"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", self.lengths)

    @property
    def lengths(self) -> tuple[float, ...]:
        x, y, z = self.size
        return float(x), float(y), float(z)


@dataclass(frozen=True, eq=False)
class Sphere(Obstacle):
    radius: float
    pose: Any = None
    name: str | None = None
    kind = "sphere"

    @property
    def lengths(self) -> tuple[float, ...]:
        return (float(self.radius),)


@dataclass(frozen=True, eq=False)
class Cylinder(Obstacle):
    """Along z, with flat ends."""

    radius: float
    length: float
    pose: Any = None
    name: str | None = None
    kind = "cylinder"

    @property
    def lengths(self) -> tuple[float, ...]:
        return float(self.radius), float(self.length)


@dataclass(frozen=True, eq=False)
class Capsule(Cylinder):
    """Along z. Its length leaves out the caps."""

    kind = "capsule"


@dataclass(frozen=True, eq=False)
class Mesh(Obstacle):
    """`file` is an STL, OBJ, COLLADA, PLY or GLB file, or a pair of vertices (n, 3) and triangles (m, 3)."""

    file: Any
    pose: Any = None
    name: str | None = None
    _: KW_ONLY
    scale: Any = 1.0
    kind = "mesh"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.boxed  # noqa: B018  A faulty file is reported where it is named.

    @functools.cached_property
    def mesh(self) -> MeshFile | MeshData:
        scale = finite_array("A mesh's scale", self.scale)
        if scale.shape not in ((), (3,)) or not scale.all():
            raise AbreastError(f"A mesh's scale is one number or three, none of them zero, not {self.scale!r}.")
        if isinstance(self.file, (str, os.PathLike)):
            return MeshFile(Path(self.file).expanduser().absolute(), tuple((scale * np.ones(3)).tolist()), "ab.Mesh")
        try:
            vertices, faces = (finite_array("A mesh", array) for array in self.file)
            sound = vertices.shape[1:] == faces.shape[1:] == (3,) and 0 < len(faces) <= MAX_TRIANGLES
            sound = sound and bool(((faces >= 0) & (faces < len(vertices)) & (faces % 1 == 0)).all())
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise AbreastError("A mesh is a file, or a pair of vertices (n, 3) and triangles (m, 3) that index them.")
        return MeshData(vertices * scale, faces.astype(np.int32)[:, :: -1 if np.prod(scale * np.ones(3)) < 0 else 1])

    @functools.cached_property
    def boxed(self) -> Boxed:
        bounds = mesh_bounds(self.mesh)
        points = bounds.vertices.reshape(-1, 3)
        box = Pose((points.min(0) + points.max(0)) / 2)
        return Boxed(bounds.moved(box.inverse()), box, tuple(np.ptp(points, axis=0) / 2), 0.0)

    def shape(self, pose: Pose) -> Shape:
        return Shape("mesh", (), pose, self.mesh)


@dataclass(frozen=True, eq=False)
class PointCloud(Obstacle):
    """A ball of `radius` at each of `points` (..., 3), which are in the frame of `pose`. Points that are not finite,
    or a kilometre away, are dropped."""

    points: Any
    radius: float = 0.005
    pose: Any = None
    name: str | None = None
    kind = "point cloud"

    def __post_init__(self) -> None:
        try:
            with np.errstate(over="ignore"):
                points = np.asarray(self.points, np.float32)
        except (TypeError, ValueError):
            points = np.zeros(0, np.float32)
        if points.shape[-1:] != (3,):
            raise AbreastError(f"A point cloud takes numbers of shape (..., 3), not {str(self.points)[:60]}.")
        points = points.reshape(-1, 3)
        near = abs(points) < _FURTHEST_POINT
        points = points.compress(near[:, 0] & near[:, 1] & near[:, 2], axis=0)
        points.flags.writeable = False
        object.__setattr__(self, "points", points)
        super().__post_init__()

    def __repr__(self) -> str:
        return f"PointCloud({len(self.points):,} points, radius={self.radius!r}, name={self.name!r})"

    @property
    def lengths(self) -> tuple[float, ...]:
        return (float(self.radius),)

    def in_world(self) -> np.ndarray:
        matrix = self.pose.matrix().astype(np.float32)
        return (matrix[:3, :3] @ self.points.T + matrix[:3, 3:]).T

    def keeping(self, chosen: np.ndarray) -> "PointCloud":
        return PointCloud(self.points.compress(chosen, axis=0), self.radius, self.pose, self.name)

    def cropped(self, low: Any, high: Any) -> "PointCloud":
        """The points between two corners, which are in the world's frame."""
        try:
            low, high = np.array([low, high], float).reshape(2, 3, 1)
        except (TypeError, ValueError):
            raise AbreastError(
                f"cropped() takes two corners of three numbers each, not {low!r} and {high!r}."
            ) from None
        if not (low <= high).all():
            raise AbreastError("cropped() takes the lower corner first.")
        columns = self.in_world().T
        return self.keeping(((columns >= low) & (columns <= high)).all(0))

    @functools.cached_property
    def boxed(self) -> Boxed:
        columns = np.ascontiguousarray(self.points.T)
        centre = (columns.min(1) + columns.max(1)) / 2
        bounds = cloud_bounds((columns - centre[:, None]).T, float(self.radius))
        half = bounds.nodes[0, NODE.half] + abs(bounds.nodes[0, NODE.centre])
        return Boxed(bounds, Pose(centre), tuple(half), float(self.radius))
