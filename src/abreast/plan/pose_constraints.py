"""Constraints on a tool's pose along a whole motion: a plane, a line, an orientation, or its pose beside another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import at_most_pi, finite_array, finite_vector, positive_number
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.plan.constraints import Constraint, StateConstraint
from abreast.plan.pose_regions import Axis, ball_extents, box_extent, pose_region, rotation_extents, unit_axis, z_along
from abreast.plan.scene import Scene

StartPose = Callable[[str], Pose]  # It gives the pose of a link or site at the start of the motion.


class AnchoredConstraint(Constraint):
    """A constraint that may take its target from where the robot starts."""

    def as_state_constraints(self, start_pose: StartPose, scene: Scene | None = None) -> list[StateConstraint]:
        """Returns the same constraint as functions, with whatever was left out taken from the start and the scene."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class PoseConstraint(AnchoredConstraint):
    """The base class of `OnPlane`, `OnLine`, `FixedOrientation` and `RelativePose`."""

    tool: str

    def __post_init__(self) -> None:
        self.as_state_constraint(lambda link: Pose())  # This checks the arguments.

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.tool})"

    def as_state_constraints(self, start_pose: StartPose, scene: Scene | None = None) -> list[StateConstraint]:
        return [self.as_state_constraint(start_pose)]

    def as_state_constraint(self, start_pose: StartPose) -> StateConstraint:
        raise NotImplementedError

    def _frame_through(self, point: ArrayLike | None, axis: np.ndarray, start_pose: StartPose) -> Pose:
        position = start_pose(self.tool).position if point is None else finite_vector("point", point, 3)
        return Pose(position, z_along(axis).wxyz)


@dataclass(frozen=True, eq=False)
class OnPlane(PoseConstraint):
    """Keeps a tool's position on a plane.

    Attributes:
        normal: in the world, as "x", "y", "z" or a direction.
        point: any point of the plane. By default it is where the tool starts.
        tolerance: the greatest distance from the plane, in metres.
    """

    normal: Axis = "z"
    point: ArrayLike | None = None
    tolerance: float = 1e-3

    def as_state_constraint(self, start_pose: StartPose) -> StateConstraint:
        extent = box_extent("position", [math.inf, math.inf, positive_number("tolerance", self.tolerance)])
        frame = self._frame_through(self.point, unit_axis("normal", self.normal), start_pose)
        return pose_region(str(self), self.tool, [extent], frame)


@dataclass(frozen=True, eq=False)
class OnLine(PoseConstraint):
    """Keeps a tool's position on a straight line.

    Attributes:
        direction: in the world, as "x", "y", "z" or a vector.
        point: any point of the line. By default it is where the tool starts.
        tolerance: the greatest distance from the line, in metres.
    """

    direction: Axis
    point: ArrayLike | None = None
    tolerance: float = 1e-3

    def as_state_constraint(self, start_pose: StartPose) -> StateConstraint:
        extents = ball_extents("position", "distance from z", positive_number("tolerance", self.tolerance), math.inf)
        frame = self._frame_through(self.point, unit_axis("direction", self.direction), start_pose)
        return pose_region(str(self), self.tool, extents, frame)


@dataclass(frozen=True, eq=False)
class FixedOrientation(PoseConstraint):
    """Keeps a tool from turning.

    Attributes:
        wxyz: its orientation in the world. By default it is the one that the tool starts with.
        free_axis: an axis of the tool about which it may still turn, as "x", "y", "z" or a direction.
        tolerance: in radians, the greatest angle from that orientation, or the greatest tilt of the free axis.
    """

    wxyz: ArrayLike | None = None
    free_axis: Axis | None = None
    tolerance: float = 1e-2

    def as_state_constraint(self, start_pose: StartPose) -> StateConstraint:
        radians = at_most_pi("tolerance", positive_number("tolerance", self.tolerance))
        extents = rotation_extents(radians, self.free_axis is not None)
        wxyz = start_pose(self.tool).wxyz if self.wxyz is None else finite_vector("wxyz", self.wxyz, 4)
        offset = free_axis_frame(self.free_axis)
        return pose_region(str(self), self.tool, extents, Pose(wxyz=wxyz) @ offset, offset)


@dataclass(frozen=True, eq=False)
class RelativePose(PoseConstraint):
    """Keeps a tool's pose fixed in the frame of another link, as when two hands carry one object.

    Attributes:
        reference: the other link or site.
        pose: of the tool in that frame. By default it is as at the start.
        free_axis: an axis of the tool about which it may still turn, as "x", "y", "z" or a direction.
        tolerance: the greatest distance in metres, and the greatest angle in radians.
    """

    reference: str
    pose: Pose | None = None
    free_axis: Axis | None = None
    tolerance: tuple[float, float] = (1e-3, 3e-3)

    def as_state_constraint(self, start_pose: StartPose) -> StateConstraint:
        tolerance = finite_array("tolerance", self.tolerance)
        if tolerance.shape != (2,) or tolerance.min() <= 0:
            raise AbreastError(f"tolerance is metres and radians, each above zero, not {self.tolerance!r}.")
        metres, radians = tolerance.tolist()
        at_most_pi("tolerance[1]", radians)
        extents = ball_extents("position", "distance", metres) + rotation_extents(radians, self.free_axis is not None)
        pose = start_pose(self.reference).inverse() @ start_pose(self.tool) if self.pose is None else self.pose
        offset = free_axis_frame(self.free_axis)
        return pose_region(str(self), self.tool, extents, Pose.single("pose", pose) @ offset, offset, self.reference)


def free_axis_frame(free_axis: Axis | None) -> Pose:
    """Returns a frame on a tool whose z axis is the free one."""
    return Pose() if free_axis is None else z_along(unit_axis("free_axis", free_axis))


def upright_constraint(tool: str, max_tilt: float, start_pose: Pose) -> StateConstraint:
    """Returns what `Upright` asks for, as a constraint that the search can take."""
    offset = z_along(start_pose.matrix()[2, :3])
    return pose_region(f"Upright({tool})", tool, rotation_extents(max_tilt, True), start_pose @ offset, offset)


def with_state_constraints(
    constraints: Sequence[Constraint], start_pose: StartPose, scene: Scene | None
) -> tuple[Constraint, ...]:
    """Returns the constraints, with each `AnchoredConstraint` replaced by the state constraints that it stands for."""
    for each in constraints:
        if isinstance(each, StateConstraint) and np.ndim(each.parameters) != 1:
            raise AbreastError(f"The parameters of {each} must be a flat list of numbers.")
    converted: list[Constraint] = []
    for each in constraints:
        converted += each.as_state_constraints(start_pose, scene) if isinstance(each, AnchoredConstraint) else [each]
    return tuple(converted)
