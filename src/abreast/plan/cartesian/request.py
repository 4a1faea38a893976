"""Checks the arguments of `Planner.follow` that describe the tools' paths."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array, finite_number, finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name
from abreast.plan.cartesian.pose_curve import PathSamples, PoseCurve, without_twist
from abreast.plan.cartesian.tool_path import Poses, ToolPath, pose_rows

PathsByTool = Mapping[str, ToolPath | Poses]
FreeAxis = str | ArrayLike | Mapping[str, str | ArrayLike] | None
OrientationTolerance = ArrayLike | Mapping[str, ArrayLike] | None

MAX_POSES = 1_000_000
MAX_LENGTH = 200.0  # metres
MAX_TURNING = 2000.0  # radians
_AXES = "x", "y", "z"
_T = TypeVar("_T")


class FollowRequest(NamedTuple):
    """What the tools are to do. Each may depart from the curve's orientation by turning about three axes in a row."""

    tools: tuple[str, ...]
    curve: PoseCurve
    is_oriented: np.ndarray  # (tools,): false for a tool that has positions alone
    axes: np.ndarray  # (tools, 3, 3): those three axes, in the tool's frame. A free axis is the last.
    max_angles: np.ndarray  # (3 × tools,): how far it may turn about each. It is infinite for a free axis.
    tolerance: np.ndarray  # the accuracy, in metres and radians
    speed: float | None
    min_speed: float

    def targets(self, distances: np.ndarray) -> np.ndarray:
        """Returns a row of 7 numbers for each tool, side by side. A quaternion of zeros asks for the position alone."""
        poses = self.curve.at(distances)
        poses[:, ~self.is_oriented, 3:] = 0.0
        return poses.reshape(len(distances), -1)

    def place(self, distance: float) -> str:
        """Names a place on the path, for a message."""
        return f"{1000 * distance:.1f} mm along the path, near pose {abs(self.curve.waypoints - distance).argmin()}"


def follow_request(
    paths: PathsByTool,
    speed: float | None,
    min_speed: float | None,
    blend: float,
    free_axis: FreeAxis,
    orientation_tolerance: OrientationTolerance,
    tolerance: tuple[float, float],
) -> FollowRequest:
    if not isinstance(paths, Mapping) or not paths:
        raise AbreastError(f'follow() takes a path for each tool, as in {{"tool0": poses}}, not {paths!r:.80}.')
    tools = tuple(paths)
    accuracy = np.array(finite_vector("tolerance (metres, radians)", tolerance, 2, least=1e-6))
    speed = None if speed is None else positive_number("speed", speed)
    least = 0.0 if min_speed is None else positive_number("min_speed", min_speed)
    if least > (speed or 0.0):
        raise AbreastError(f"min_speed={least:g} needs a speed= that is no less.")

    samples, is_oriented = _samples(paths, finite_number("blend", blend, 0))
    frees = _by_tool("free_axis", free_axis, tools)
    allowed = _by_tool("orientation_tolerance", orientation_tolerance, tools)
    axes, max_angles = map(np.array, zip(*map(_freedom, frees, allowed), strict=True))
    max_angles[~is_oriented] = 0.0
    for k in np.flatnonzero(np.isinf(max_angles[:, 2])):
        samples.poses[:, k] = without_twist(samples.poses[:, k], axes[k, 2])
    curve = PoseCurve(samples, accuracy[0]).blended()
    if curve.length > MAX_LENGTH or curve.turns[-1] > MAX_TURNING:
        raise AbreastError(
            f"The path is {curve.length:.0f} m long and turns the tool by {curve.turns[-1]:.0f} rad. "
            f"The limits are {MAX_LENGTH:g} m and {MAX_TURNING:g} rad. Give it in metres and not mm, or split it."
        )
    return FollowRequest(tools, curve, is_oriented, axes, max_angles.ravel(), accuracy, speed, least)


def _samples(paths: PathsByTool, blend: float) -> tuple[PathSamples, np.ndarray]:
    """Returns the tools' poses side by side, and whether each tool has orientations."""
    rows = [pose_rows(path.poses if isinstance(path, ToolPath) else path) for path in paths.values()]
    count = max(map(len, rows))
    if any(len(own) not in (1, count) for own in rows):
        raise AbreastError(
            "Several tools move in step, so each needs as many poses, or as many lines and arcs, as the others, "
            f"or else one pose to stay at. Their paths have {[len(own) for own in rows]} samples."
        )
    if not 2 <= count <= MAX_POSES:
        raise AbreastError(f"A tool path takes from 2 to {MAX_POSES:,} poses, not {count}. For one pose, call move().")
    poses = np.stack(np.broadcast_arrays(*rows), axis=1)
    is_oriented = np.asarray(poses[0, :, 3:].any(1))
    poses[:, ~is_oriented, 3] = 1.0
    is_join = np.zeros(count, bool)
    blends = np.full(count, blend)
    waypoints = np.arange(count)
    for path in reversed(list(paths.values())):  # The first tool's blends and waypoints win.
        if isinstance(path, ToolPath) and path.joins:
            waypoints = np.array(path.waypoints)
            for row, own_blend in path.joins.items():
                is_join[row] = True
                blends[row] = blends[row] if own_blend is None else own_blend
    return PathSamples(poses, is_join, blends, waypoints), is_oriented


def _by_tool(name: str, given: _T | Mapping[str, _T], tools: tuple[str, ...]) -> list[_T | None]:
    if not isinstance(given, Mapping):
        return [given] * len(tools)
    if unknown := [tool for tool in given if tool not in tools]:
        raise AbreastError(f"{name} names a link without a path. {unknown_name('tool', unknown[0], tools)}")
    return [given.get(tool) for tool in tools]


def _freedom(free_axis: str | ArrayLike | None, allowed: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns three axes of a tool as rows, and the angle by which it may turn about each."""
    angles = finite_array("orientation_tolerance", 0.0 if allowed is None else allowed)
    if angles.shape not in ((), (3,)) or not ((angles >= 0) & (angles <= np.pi)).all():
        raise AbreastError(
            f"orientation_tolerance is from 0 to π radians, as one number or one for each axis, not {allowed!r}."
        )
    if free_axis is None:
        return np.eye(3), angles * np.ones(3)
    if angles.shape:
        raise AbreastError(
            "With free_axis, orientation_tolerance is one number: the angle by which that axis may tilt."
        )
    if isinstance(free_axis, str):
        if free_axis not in _AXES:
            raise unknown_name("free_axis", free_axis, _AXES)
        free_axis = np.eye(3)[_AXES.index(free_axis)]
    axis = np.array(finite_vector("free_axis", free_axis, 3))
    if not axis.any():
        raise AbreastError('free_axis is "x", "y", "z" or a direction in the frame of the tool, and cannot be zero.')
    axis /= np.linalg.norm(axis)
    across = np.linalg.svd(axis[None])[2][1:]
    return np.vstack([across, axis]), np.array([angles, angles, np.inf])


def within_orientation_tolerance(request: FollowRequest, angles: np.ndarray) -> np.ndarray:
    """Returns, for each row of angles (..., 3 × tools), whether all of the tools are within their tolerances."""
    angles = angles.reshape(*angles.shape[:-1], -1, 3)
    limits = request.max_angles.reshape(-1, 3) + 1e-9
    # Turning by a and then by b about two axes across it tilts the free axis by acos(cos a cos b).
    in_cone = np.cos(angles[..., 0]) * np.cos(angles[..., 1]) >= np.cos(np.minimum(limits[:, 0], np.pi))
    return ((abs(angles) <= limits).all(-1) & (in_cone | np.isfinite(limits[:, 2]))).all(-1)
