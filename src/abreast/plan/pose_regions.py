"""Regions of a tool's pose, as state constraints. Path constraints and goals with tolerances are both made of them.

A region bounds some coordinates of the displacement `T_frame⁻¹ · T_reference⁻¹ · T_tool · T_offset`, as in the task
space regions of Berenson, Srinivasa and Kuffner (2011). The frame, the offset and the bounds are run-time data.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_vector
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Mat3, Vec3, choose
from abreast.kernel import Scalar
from abreast.plan.constraints import JointPositions, StateConstraint, TracedConfiguration

Axis = str | Sequence[float] | np.ndarray  # "x", "y", "z" or a direction

# A region no wider than this is held at its centre, and its whole width is left for the states between waypoints.
_NARROW = {False: 1e-3, True: 1e-2}  # in metres, and in radians
_SLACK_SHARE = 0.2  # Of a wider region, this share is left for them.
_LEAST_TOLERANCE = 2e-5  # Float32 cannot certify much less.
_TRANSFORM_SIZE = 12
_IDENTITY = Pose()


def _twice_sine_axis(rotation: Mat3) -> Vec3:
    x, y, z = rotation
    return Vec3(y.z - z.y, z.x - x.z, x.y - y.x)


def _cosine(rotation: Mat3) -> Scalar:
    return 0.5 * (rotation.x.x + rotation.y.y + rotation.z.z - 1.0)


def _angle(rotation: Mat3) -> Scalar:
    return K.atan2(0.5 * _twice_sine_axis(rotation).norm(), _cosine(rotation))


def _rotation_vector(rotation: Mat3) -> Vec3:
    axis = _twice_sine_axis(rotation) * 0.5
    versine = 1.0 - _cosine(rotation)
    series = 1.0 + versine * (1 / 3 + versine * (2 / 15 + versine * (2 / 35)))  # of θ / sin θ
    vector = axis * K.where(versine < 0.02, series, _angle(rotation) / K.clip(axis.norm(), 1e-6))
    return choose((versine > 1.0) & (axis.norm() < 1e-4), Vec3(math.pi, math.pi, math.pi), vector)


def _half_tangents(twice_sine_axis: Vec3, cosine: Scalar) -> Vec3:
    """Returns the axis times 2 tan(θ / 2). Near a half turn, where the sine vanishes again, it is just large."""
    return choose(cosine < -0.999, Vec3(90.0, 90.0, 90.0), twice_sine_axis / K.clip(1.0 + cosine, 1e-3))


def _length(*components: Scalar) -> Scalar:
    return K.sqrt(sum(x * x for x in components))


def _euler_angles(rotation: Mat3) -> list[Scalar]:
    """Returns the intrinsic XYZ angles."""
    x, y, z = rotation
    return [K.atan2(-z.y, z.z), K.atan2(z.x, _length(z.y, z.z)), K.atan2(-y.x, x.x)]


class _Coordinates(NamedTuple):
    """Some numbers that describe a displacement."""

    size: int
    is_angular: bool
    of: Callable[[Vec3, Mat3], Sequence[Scalar]]


# "swing" and "turn" have the length 2 tan(θ / 2). They are smooth at zero, and are zero nowhere else.
_COORDINATES = {
    "position": _Coordinates(3, False, lambda p, R: p),
    "distance": _Coordinates(1, False, lambda p, R: [p.norm()]),
    "distance from z": _Coordinates(1, False, lambda p, R: [_length(p.x, p.y)]),
    "swing": _Coordinates(2, True, lambda p, R: _half_tangents(R.z * 2.0, R.z.z)[:2]),
    "tilt": _Coordinates(1, True, lambda p, R: [K.atan2(_length(R.z.x, R.z.y), R.z.z)]),
    "turn": _Coordinates(3, True, lambda p, R: _half_tangents(_twice_sine_axis(R), _cosine(R))),
    "angle": _Coordinates(1, True, lambda p, R: [_angle(R)]),
    "euler angles": _Coordinates(3, True, lambda p, R: _euler_angles(R)),
    "rotation vector": _Coordinates(3, True, lambda p, R: _rotation_vector(R)),
}


def _traced_transform(robot: TracedConfiguration, first: int) -> Transform:
    position, *axes = (Vec3(*(robot.parameters[first + 3 * k + i] for i in range(3))) for k in range(4))
    return Transform(position, Mat3(*axes))


def _transform_parameters(pose: Pose) -> np.ndarray:
    columns = np.swapaxes(pose.matrix()[..., :3, [3, 0, 1, 2]], -1, -2)
    return columns.reshape(*columns.shape[:-2], _TRANSFORM_SIZE)


def _tool_pose(robot: TracedConfiguration, tool: str, reference: str | None) -> Transform:
    return robot.pose(tool) if reference is None else robot.pose(reference).inverse() @ robot.pose(tool)


@dataclass(frozen=True)
class PoseCoordinates:
    """The function of a region. Equal ones share their kernels."""

    tool: str
    reference: str | None
    kinds: tuple[str, ...]

    def __call__(self, robot: TracedConfiguration) -> list[Scalar]:
        T_reference_tool = _tool_pose(robot, self.tool, self.reference)
        displacement = _traced_transform(robot, 0) @ T_reference_tool @ _traced_transform(robot, _TRANSFORM_SIZE)
        return [x for kind in self.kinds for x in _COORDINATES[kind].of(*displacement)]


class Extent(NamedTuple):
    """How far one kind of coordinates may be from zero: `half_widths` and then `tolerances`, for each of them."""

    kind: str
    half_widths: np.ndarray
    tolerances: np.ndarray


def box_extent(kind: str, half_widths: ArrayLike) -> Extent:
    """Returns bounds that keep each coordinate within its half width, tolerance included. Infinity leaves one free."""
    size, is_angular, _ = _COORDINATES[kind]
    half = np.broadcast_to(np.asarray(half_widths, float), size).clip(_LEAST_TOLERANCE)
    slack = np.where(np.isinf(half), 1.0, np.minimum(half, np.maximum(_NARROW[is_angular], _SLACK_SHARE * half)))
    return Extent(kind, half - slack, slack)


def ball_extents(kind: str, length_kind: str, radius: float, along_z: float | None = None) -> list[Extent]:
    """Returns bounds that keep coordinates within a ball, or within a cylinder with the half length `along_z`.

    A box round the ball is bounded too, since Newton's method on the length alone converges slowly from afar.
    """
    size, is_angular, _ = _COORDINATES[kind]
    round_axes = size if along_z is None else 2
    others = [] if along_z is None else [along_z]
    if radius <= _NARROW[is_angular]:
        return [box_extent(kind, [radius / math.sqrt(round_axes)] * round_axes + others)]
    half = radius if not is_angular else 2 * math.tan(radius / 2) if radius < 3 else math.inf
    return [box_extent(kind, [half] * round_axes + others), box_extent(length_kind, radius)]


def rotation_extents(angle: float, about_z_is_free: bool) -> list[Extent]:
    """Returns bounds that keep a rotation within an angle, or only its z axis."""
    return ball_extents("swing", "tilt", angle) if about_z_is_free else ball_extents("turn", "angle", angle)


def pose_region(
    name: str, tool: str, extents: Sequence[Extent], frame: Pose, offset: Pose = _IDENTITY, reference: str | None = None
) -> StateConstraint:
    """Returns the constraint that keeps `offset` on a tool within the extents of `frame`, which is on `reference`."""
    kinds, half_widths, tolerances = zip(*extents, strict=True)
    high = np.concatenate(half_widths)
    parameters = np.broadcast_arrays(_transform_parameters(frame.inverse()), _transform_parameters(offset))
    function = PoseCoordinates(tool, reference, kinds)
    return StateConstraint(function, -high, high, np.concatenate(tolerances), name, np.concatenate(parameters, -1))


class RegionShape(NamedTuple):
    """A box that is grown by one radius across its z axis, and then by another all round. So it is any primitive."""

    pose: Pose
    half_sizes: Sequence[float] = (0.0, 0.0, 0.0)
    cylinder_radius: float = 0.0
    sphere_radius: float = 0.0

    @property
    def inner_radius(self) -> float:
        x, y, z = self.half_sizes
        return min(min(x, y) + self.cylinder_radius, z) + self.sphere_radius


@dataclass(frozen=True)
class _DistanceToUnion:
    """The signed distance from a point on a tool to the union of some `RegionShape`."""

    tool: str
    reference: str | None
    count: int

    def __call__(self, robot: TracedConfiguration) -> Scalar:
        def to_corner(a: Scalar, b: Scalar) -> Scalar:
            return K.where((a > 0) & (b > 0), _length(a, b), K.maximum(a, b))

        point = _tool_pose(robot, self.tool, self.reference).apply(Vec3(*(robot.parameters[k] for k in range(3))))
        distances = []
        for first in range(3, 3 + self.count * (_TRANSFORM_SIZE + 5), _TRANSFORM_SIZE + 5):
            *half_sizes, cylinder, sphere = (robot.parameters[first + _TRANSFORM_SIZE + k] for k in range(5))
            local = _traced_transform(robot, first).apply(point)
            x, y, z = (K.absolute(x) - half for x, half in zip(local, half_sizes, strict=True))
            distances.append(to_corner(to_corner(x, y) - cylinder, z) - sphere)
        return functools.reduce(K.minimum, distances)


def union_region(
    name: str, tool: str, point: np.ndarray, shapes: Sequence[RegionShape], reference: str | None
) -> StateConstraint:
    """Returns the constraint that keeps a point on a tool inside any of the shapes."""
    rows = [np.r_[_transform_parameters(pose.inverse()), half_sizes, radii] for pose, half_sizes, *radii in shapes]
    slack = max(_SLACK_SHARE * min(shape.inner_radius for shape in shapes), _LEAST_TOLERANCE)
    function = _DistanceToUnion(tool, reference, len(shapes))
    return StateConstraint(function, high=-slack, tolerance=slack, name=name, parameters=np.concatenate([point, *rows]))


def are_angles(region: StateConstraint) -> list[bool]:
    """Returns whether each value of a region is in radians, and not in metres. Joints count as radians."""
    function = region.function
    if isinstance(function, PoseCoordinates):
        return [_COORDINATES[kind].is_angular for kind in function.kinds for _ in range(_COORDINATES[kind].size)]
    return [True] * len(function.indices) if isinstance(function, JointPositions) else [False]


def unit_axis(name: str, axis: Axis) -> np.ndarray:
    """Returns the argument called `name` as a unit vector."""
    if isinstance(axis, str):
        if axis not in ("x", "y", "z"):
            raise AbreastError(f'{name} is "x", "y", "z" or a direction of three numbers, not {axis!r}.')
        return np.eye(3)["xyz".index(axis)]
    vector = np.array(finite_vector(name, axis, 3))
    if not 1e-9 < np.linalg.norm(vector) < math.inf:
        raise AbreastError(f"{name} needs a direction, and {vector.tolist()} has none.")
    return vector / np.linalg.norm(vector)


def z_along(axis: np.ndarray) -> Pose:
    """Returns a rotation that takes the z axis to a unit vector."""
    x, y, z = axis
    return Pose(wxyz=(1 + z, -y, x, 0) if z >= 0 else (-y, 1 - z, 0, x))
