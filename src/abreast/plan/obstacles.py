"""`ab.Obstacle`, the base class of everything in a scene, and the obstacles that come with the package."""

import copy
import functools
import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.shapes.convex_pieces import ConvexPieces
from abreast.geometry.shapes.primitives import PRIMITIVES, Triangles
from abreast.geometry.shapes.rounded_box import RoundedBox
from abreast.geometry.vector import Vec3
from abreast.model.description import LinkShape
from abreast.model.io.mesh.mesh_formats import MAX_TRIANGLES
from abreast.model.io.mesh.meshes import MeshData, MeshFile
from abreast.plan.collision.bounds.cloud_bounds import MAX_CUBES, cube_bounds
from abreast.plan.collision.bounds.mesh_bounds import mesh_bounds
from abreast.plan.collision.bounds.piece_bounds import piece_bounds
from abreast.plan.collision.bounds.primitive_bounds import primitive_bounds
from abreast.plan.collision.bounds.tree import BoundsTree

_MAX_LENGTH = 1e6  # metres
_MAX_POINT_DISTANCE = 1e3  # metres. Depth cameras mark a missing return by a far point.


class ObstacleBounds(NamedTuple):
    """An obstacle as the collision check reads it: a box around it, and a tree of bounds in the frame of that box."""

    tree: BoundsTree
    T_obstacle_box: Pose
    box: RoundedBox


class Obstacle:
    """The base class of all that a `Scene` holds. To add a kind of obstacle, subclass it and define `convex_pieces`.

    A subclass may be a dataclass with the fields `pose` and `name`, or may pass those to this constructor.

    Attributes:
        pose: the obstacle's frame in the world, or in its link's frame if it is attached. By default it is the origin.
        name: its name in a scene. If it has none, the scene numbers it after its class's `kind`.
    """

    kind = "obstacle"
    attachable = True  # whether a link can hold it
    pose: Any = Pose()
    name: str | None = None
    _revision = 0

    def __init__(self, pose: Pose | None = None, name: str | None = None) -> None:
        vars(self).update(pose=pose, name=name)
        Obstacle.__post_init__(self)

    def __post_init__(self) -> None:
        vars(self)["pose"] = Pose.single(f"The pose of a {type(self).__name__}", self.pose)
        if self.name is not None and not isinstance(self.name, str):
            raise AbreastError(f"An obstacle's name is a string, not {self.name!r}.")

    def convex_pieces(self) -> ConvexPieces:
        """Returns pieces whose union contains the obstacle, in the frame of `pose`. Plans keep clear of them."""
        raise AbreastError(f"{type(self).__name__} must define convex_pieces(), which returns an ab.ConvexPieces.")

    def triangles(self) -> Triangles:
        """Returns vertices (n, 3) and faces (m, 3) to draw, in the frame of `pose`. By default they show the pieces."""
        return self.convex_pieces().triangles()

    def changed(self) -> None:
        """Tells every scene that holds this obstacle that it has changed, so that the next query reads it again."""
        revision = self.geometry_revision + 1
        attributes = vars(self)
        attributes.pop("_original", None)
        attributes.pop("_cached_bounds", None)
        attributes["_revision"] = revision

    def moved(self, pose: Pose, name: str | None = None) -> Self:
        """Returns a copy at another pose. The copy shares this obstacle's geometry, and follows its changes."""
        obstacle = copy.copy(self)
        vars(obstacle).pop("_cached_bounds", None)
        vars(obstacle).update(pose=Pose.single("pose", pose), name=name or self.name, _original=self._geometry_owner)
        return obstacle

    @property
    def geometry_revision(self) -> int:
        """The number of calls of `changed` so far."""
        return self._geometry_owner._revision

    def shares_geometry(self, other: "Obstacle") -> bool:
        """Returns whether two obstacles are one, or are moved copies of one."""
        return self._geometry_owner is other._geometry_owner

    @property
    def collision_bounds(self) -> ObstacleBounds | None:
        """The obstacle as the collision check reads it, or None if it is empty. It is built once for each revision."""
        owner = self._geometry_owner
        revision = owner._revision  # It is read first, because a viewer's thread may build while the geometry changes.
        cached = vars(owner).get("_cached_bounds")
        if cached is None or cached[0] != revision:
            cached = vars(owner)["_cached_bounds"] = revision, owner._build_bounds()
        bounds: ObstacleBounds | None = cached[1]
        return bounds

    def link_shape(self, pose: Pose) -> LinkShape:
        """Returns the obstacle as a shape of a link, at `pose` in that link's frame."""
        return LinkShape("mesh", (), pose, MeshData(*self._geometry_owner.triangles()))

    @property
    def _geometry_owner(self) -> "Obstacle":
        """The obstacle that this one is a moved copy of, or else itself."""
        return vars(self).get("_original", self)

    def _build_bounds(self) -> ObstacleBounds | None:
        pieces = self.convex_pieces()
        if not isinstance(pieces, ConvexPieces):
            raise AbreastError(
                f"{type(self).__name__}.convex_pieces() must return an ab.ConvexPieces, not {type(pieces).__name__}."
            )
        if not len(pieces):
            return None
        centre, half = _box_around(pieces.vertices.reshape(-1, 3))
        tree = piece_bounds(pieces.vertices - centre, pieces.radius)
        return ObstacleBounds(tree, Pose(centre), RoundedBox(half, 0.0, float(pieces.radius.max())))


class PrimitiveObstacle(Obstacle):
    """An obstacle that is one rounded box, and so needs no tree. `dataclasses.replace` makes one of another size."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_lengths(self)

    @property
    def lengths(self) -> tuple[float, ...]:
        """The radii and full lengths, in the constructor's order."""
        raise NotImplementedError

    def rounded_box(self) -> RoundedBox:
        return PRIMITIVES[self.kind].from_lengths(self.lengths).bounds()

    def convex_pieces(self) -> ConvexPieces:
        box = self.rounded_box()
        return ConvexPieces([box.core_vertices()], box.ball)

    def link_shape(self, pose: Pose) -> LinkShape:
        return LinkShape(self.kind, self.lengths, pose)

    def _build_bounds(self) -> ObstacleBounds:
        box = self.rounded_box()
        return ObstacleBounds(primitive_bounds(box), Pose(), box)


@dataclass(frozen=True, eq=False)
class Box(PrimitiveObstacle):
    """A box, whose `size` is its three full edge lengths."""

    size: Any
    pose: Any = None
    name: str | None = None
    kind = "box"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["size"] = self.lengths

    @property
    def lengths(self) -> tuple[float, ...]:
        x, y, z = self.size
        return float(x), float(y), float(z)


@dataclass(frozen=True, eq=False)
class Sphere(PrimitiveObstacle):
    """A solid sphere."""

    radius: float
    pose: Any = None
    name: str | None = None
    kind = "sphere"

    @property
    def lengths(self) -> tuple[float, ...]:
        return (float(self.radius),)


@dataclass(frozen=True, eq=False)
class Cylinder(PrimitiveObstacle):
    """A cylinder along z, with flat ends."""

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
    """A capsule along z. Its length leaves out the caps."""

    kind = "capsule"


@dataclass(frozen=True, eq=False)
class Mesh(Obstacle):
    """A mesh from an STL, OBJ, COLLADA, PLY or GLB file, or from a pair of vertices (n, 3) and triangles (m, 3)."""

    file: Any
    pose: Any = None
    name: str | None = None
    _: KW_ONLY
    scale: Any = 1.0
    kind = "mesh"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.collision_bounds  # noqa: B018  Building them now reports a faulty file at the line that names it.

    @functools.cached_property
    def mesh(self) -> MeshFile | MeshData:
        """The scaled mesh."""
        scale = finite_array("A mesh's scale", self.scale)
        if scale.shape not in ((), (3,)) or not scale.all():
            raise AbreastError(f"A mesh's scale is one number or three, none of them zero, not {self.scale!r}.")
        scale = scale * np.ones(3)
        if isinstance(self.file, (str, os.PathLike)):
            return MeshFile(Path(self.file).expanduser().absolute(), tuple(scale.tolist()), "ab.Mesh")
        try:
            vertices, faces = (finite_array("A mesh", array) for array in self.file)
            valid = vertices.shape[1:] == faces.shape[1:] == (3,) and 0 < len(faces) <= MAX_TRIANGLES
            valid = valid and bool(((faces >= 0) & (faces < len(vertices)) & (faces % 1 == 0)).all())
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise AbreastError("A mesh is a file, or a pair of vertices (n, 3) and triangles (m, 3) that index them.")
        winding = -1 if np.prod(scale) < 0 else 1  # A mirror image would otherwise be inside out.
        return MeshData(vertices * scale, faces.astype(np.int32)[:, ::winding])

    def convex_pieces(self) -> ConvexPieces:
        """Returns the triangles. They are only the surface, although a scene takes a closed mesh as solid."""
        vertices, faces = self.triangles()
        return ConvexPieces(vertices[faces])

    def triangles(self) -> Triangles:
        return self.mesh.read()

    def link_shape(self, pose: Pose) -> LinkShape:
        return LinkShape("mesh", (), pose, self.mesh)

    def _build_bounds(self) -> ObstacleBounds:
        tree = mesh_bounds(self.mesh)
        centre, half = _box_around(tree.vertices.reshape(-1, 3))
        T_mesh_box = Pose(centre)
        return ObstacleBounds(tree.moved(T_mesh_box.inverse()), T_mesh_box, RoundedBox(half, 0.0, 0.0))


@dataclass(frozen=True, eq=False)
class PointCloud(Obstacle):
    """A ball of `radius` at each of `points` (..., 3), which are in the frame of `pose`. Points that are not finite,
    or a kilometre away, are dropped."""

    points: Any
    radius: float = 0.005
    pose: Any = None
    name: str | None = None
    kind = "point cloud"
    attachable = False

    def __post_init__(self) -> None:
        points = checked_points("A point cloud", self.points)
        points.flags.writeable = False
        vars(self)["points"] = points
        super().__post_init__()
        _check_lengths(self)

    def __repr__(self) -> str:
        return f"PointCloud({len(self.points):,} points, radius={self.radius!r}, name={self.name!r})"

    @property
    def lengths(self) -> tuple[float, ...]:
        return (float(self.radius),)

    def convex_pieces(self) -> ConvexPieces:
        return ConvexPieces(self.points[:, None], self.radius)

    def in_world(self) -> np.ndarray:
        """Returns the points (n, 3) in the world's frame."""
        matrix = self.pose.matrix().astype(np.float32)
        return (matrix[:3, :3] @ self.points.T + matrix[:3, 3:]).T

    def keeping(self, mask: np.ndarray) -> "PointCloud":
        """Returns a cloud of the points for which the mask is true."""
        return PointCloud(self.points.compress(mask, axis=0), self.radius, self.pose, self.name)

    def cropped(self, low: Any, high: Any) -> "PointCloud":
        """Returns a cloud of the points between two corners, which are in the world's frame."""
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

    def _build_bounds(self) -> ObstacleBounds | None:
        if not len(self.points):
            return None
        cubes = np.zeros((4, len(self.points)), np.float32)
        cubes[:3] = self.points.T
        return bounds_of_cubes(cubes, float(self.radius))


def point_rows(taker: str, given: Any, dtype: type) -> np.ndarray:
    """Returns numbers of shape (..., 3) as an array (n, 3). `taker` begins the error message."""
    try:
        with np.errstate(over="ignore"):
            points: np.ndarray = np.asarray(given, dtype)
    except (TypeError, ValueError):
        points = np.zeros(0)
    if points.shape[-1:] != (3,):
        raise AbreastError(f"{taker} takes numbers of shape (..., 3), not {str(given)[:60]}.")
    return points.reshape(-1, 3)


def checked_points(taker: str, given: Any) -> np.ndarray:
    """Returns a float32 copy (n, 3) of a sensor's points, without those that are not finite or are a kilometre away."""
    points = point_rows(taker, given, np.float32)
    near = abs(points) < _MAX_POINT_DISTANCE
    return points.copy() if near.all() else points.compress(near[:, 0] & near[:, 1] & near[:, 2], axis=0)


def bounds_of_cubes(cubes: np.ndarray, ball: float, outside: np.ndarray | None = None) -> ObstacleBounds:
    """Returns the bounds of an obstacle, given the arguments of `cube_bounds`. It shifts both arrays in place."""
    arrays = [cubes] if outside is None else [cubes, outside]
    if max(array.shape[1] for array in arrays) > MAX_CUBES:
        raise AbreastError(
            f"A point cloud or a map may have {MAX_CUBES:,} points or cubes at most. Crop it, or use larger voxels."
        )
    low = np.array([(cubes[axis] - cubes[3]).min() for axis in range(3)])
    high = np.array([(cubes[axis] + cubes[3]).max() for axis in range(3)])
    centre = (low + high) / 2
    for array in arrays:
        array[:3] -= centre[:, None]
    half = Vec3(*np.maximum(high - centre, centre - low).tolist())
    return ObstacleBounds(cube_bounds(cubes, ball, outside), Pose(centre), RoundedBox(half, 0.0, ball))


def _check_lengths(obstacle: PrimitiveObstacle | PointCloud) -> None:
    try:
        valid = all(0 <= length < _MAX_LENGTH for length in obstacle.lengths)
    except (TypeError, ValueError):
        valid = False
    if not valid:
        hint = " A box has three." if obstacle.kind == "box" else ""
        raise AbreastError(f"{obstacle!r} needs sizes that are finite and not negative.{hint}")


def _box_around(points: np.ndarray) -> tuple[np.ndarray, Vec3]:
    """Returns the centre and the half edges of the axis-aligned box around points (n, 3)."""
    low = points.min(0)
    high = points.max(0)
    return (low + high) / 2, Vec3(*((high - low) / 2).tolist())
