"""MoveIt's Constraints message, as a goal or as constraints along a path."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.model import Model
from abreast.plan.constraints import JointPositions, StateConstraint
from abreast.plan.goals import JointGoal, PoseGoal, RegionGoal, ToolTarget
from abreast.plan.moveit.planning_scene import PlanningScene
from abreast.plan.pose_regions import RegionShape, ball_extents, box_extent, pose_region, union_region
from abreast.plan.sampling.buffers import LIMIT_TOLERANCE

Message = dict[str, Any]

_DIMENSIONS = {"box": 3, "sphere": 1, "cylinder": 2}
_MAX_PRIMITIVES = 64  # in one region. They are unrolled in the kernels.
# A goal's tolerance of zero, which no solver could meet, stands for these metres and radians.
_EXACT_POSITION, _EXACT_ANGLE = 1e-3, 1e-2
_NEGLIGIBLE_JOINT_TOLERANCE = 1e-3
_JOINT_SLACK = 1e-3


class JointRange(NamedTuple):
    """A joint's position, and how far below and above that it may be."""

    position: float
    below: float
    above: float


def joint_ranges(message: Message, model: Model) -> dict[str, JointRange]:
    """Return the joint constraints by name. A constraint on a mimic becomes one on its leader."""
    joints = {indexed.joint.name: indexed.joint for indexed in model.tree.joints if indexed.joint.nq == 1}
    ranges: dict[str, JointRange] = {}
    for constraint in message["joint_constraints"]:
        name = constraint["joint_name"]
        position = constraint["position"]
        below, above = (_tolerance(constraint, f"tolerance_{side}") for side in ("below", "above"))
        if name not in joints:
            raise unknown_name("moving joint", name, joints)
        if mimic := joints[name].mimic:
            if not mimic.multiplier:
                raise AbreastError(f"a constraint names {name!r}, which cannot move.")
            name = mimic.leader
            position = (position - mimic.offset) / mimic.multiplier
            below, above = (above, below) if mimic.multiplier < 0 else (below, above)
            below, above = below / abs(mimic.multiplier), above / abs(mimic.multiplier)
        earlier = ranges.get(name, JointRange(position, below, above))
        low = max(position - below, earlier.position - earlier.below)
        high = min(position + above, earlier.position + earlier.above)
        if low > high + LIMIT_TOLERANCE:
            raise AbreastError(f"it needs {name!r} both at {earlier.position:g} and at {position:g}.")
        position = min(max(earlier.position, low), high)
        ranges[name] = JointRange(position, max(position - low, 0.0), max(high - position, 0.0))
    return ranges


def has_poses(message: Message) -> bool:
    return bool(message["position_constraints"] or message["orientation_constraints"])


def _tolerance(constraint: Message, field: str) -> float:
    if constraint[field] < 0:
        raise AbreastError(f"`{field}` must be zero or more, not {constraint[field]:g}.")
    return min(float(constraint[field]), 1e6)


class ConstraintReader:
    """Reads the goals and the path constraints of one request.

    Args:
        names: the planned joints.
    """

    def __init__(self, planning_scene: PlanningScene, model: Model, names: tuple[str, ...]) -> None:
        self._scene = planning_scene
        self._model = model
        self._names = names
        self._start: Mapping[str, float] = planning_scene.positions

    def path_constraints(self, message: Message) -> tuple[StateConstraint, ...]:
        positions = [self._position_region(each) for each in message["position_constraints"]]
        orientations = [self._orientation_region(each) for each in message["orientation_constraints"]]
        return *positions, *orientations, *self._joint_region(message)

    def goal(self, message: Message) -> JointGoal | PoseGoal:
        if not has_poses(message):
            return self._joint_goal(joint_ranges(message, self._model))
        positions, orientations = message["position_constraints"], message["orientation_constraints"]
        widths = [shape.inner_radius for each in positions for shape in self._shapes(each)]
        angles = [_tolerance(each, f"absolute_{axis}_axis_tolerance") for each in orientations for axis in "xyz"]
        centres = self._centres(message)
        if centres and not any(angles) and not any(widths) and len(widths) == len(positions):
            return PoseGoal(centres)
        # An error in the orientation moves an offset point too, so the two errors share the region's width.
        metres = min(filter(None, widths), default=0.0) / 2
        angles += [metres / lever for each in positions if (lever := math.hypot(*each["target_point_offset"]))]
        return RegionGoal(
            centres or {each["link_name"]: np.zeros(3) for each in (*positions, *orientations)},
            position_tolerance=metres,
            rotation_tolerance=min(min(filter(None, angles), default=0.0), math.pi),
            regions=self.path_constraints(message),
            is_centred=bool(centres),
        )

    def _joint_goal(self, ranges: dict[str, JointRange]) -> JointGoal:
        """A joint that the goal leaves free ends where it starts."""
        rows = np.array([ranges.get(name, (self._start[name], 0.0, 0.0)) for name in self._names]).T
        return JointGoal(rows[0], rows[1:] if rows[1:].max() > _NEGLIGIBLE_JOINT_TOLERANCE else None)

    def _centres(self, message: Message) -> dict[str, ToolTarget] | None:
        """Return the pose or position at the middle of each link's region, if meeting those meets the whole goal."""
        positions = {each["link_name"]: each for each in message["position_constraints"]}
        orientations = {each["link_name"]: each for each in message["orientation_constraints"]}
        constraints = message["position_constraints"] + message["orientation_constraints"]
        if (
            message["joint_constraints"]
            or len(positions) + len(orientations) < len(constraints)
            or orientations.keys() - positions.keys()
            or any(self._frame(each)[0] for each in constraints)
        ):
            return None
        centres: dict[str, ToolTarget] = {}
        for link, constraint in positions.items():
            position = self._shapes(constraint)[0].pose.position
            offset = constraint["target_point_offset"]
            if orientation := orientations.get(link):
                rotation = self._frame(orientation)[1] @ orientation["orientation"]
                centres[link] = Pose(position, rotation.wxyz) @ Pose(-offset)
            elif offset.any():
                return None
            else:
                centres[link] = position
        return centres

    def _frame(self, constraint: Message) -> tuple[str | None, Pose]:
        """Return the moving link that a constraint's frame is on, if any, and its pose there or in the root's frame."""
        tree = self._model.tree
        tree.frame(constraint["link_name"])  # This refuses an unknown link.
        name = constraint["header"]
        if name in self._model.link_names and tree.chains[tree.frame(name).link]:
            return name, Pose()
        return None, self._scene.T_planning_base.inverse() @ self._scene.frame(name)

    def _shapes(self, constraint: Message) -> list[RegionShape]:
        """Return the primitives of a position constraint. A pose without a primitive is a point."""
        region = constraint["constraint_region"]
        subject = f"the constraint_region of {constraint['link_name']!r}"
        poses = [self._frame(constraint)[1] @ pose for pose in region["primitive_poses"]]
        if region["meshes"] or not 0 < len(poses) <= _MAX_PRIMITIVES:
            raise AbreastError(f"{subject} needs 1 to {_MAX_PRIMITIVES} primitives with their poses, and no mesh.")
        if not region["primitives"]:
            return [RegionShape(pose) for pose in poses]
        if len(region["primitives"]) != len(poses):
            raise AbreastError(f"{subject} has {len(region['primitives'])} primitives and {len(poses)} poses.")
        shapes = []
        for primitive, pose in zip(region["primitives"], poses, strict=True):
            kind, sizes = primitive["type"], primitive["dimensions"]
            if kind not in _DIMENSIONS or len(sizes) < _DIMENSIONS[kind] or min(sizes) < 0:
                raise AbreastError(
                    f"{subject} takes a box, a sphere or a cylinder, with its 3, 1 or 2 dimensions, "
                    f"not a {kind or 'primitive without a type'} with {sizes}."
                )
            if kind == "box":
                shapes.append(RegionShape(pose, [size / 2 for size in sizes[:3]]))
            elif kind == "sphere":
                shapes.append(RegionShape(pose, sphere_radius=sizes[0]))
            else:
                shapes.append(RegionShape(pose, (0.0, 0.0, sizes[0] / 2), cylinder_radius=sizes[1]))
        return shapes

    def _position_region(self, constraint: Message) -> StateConstraint:
        link, point = constraint["link_name"], constraint["target_point_offset"]
        name = f"position of {link}"
        reference = self._frame(constraint)[0]
        shapes = self._shapes(constraint)
        if len(shapes) > 1:
            solid = [each if each.inner_radius else each._replace(sphere_radius=_EXACT_POSITION) for each in shapes]
            return union_region(name, link, point, solid, reference)
        pose, half_sizes, cylinder_radius, sphere_radius = shapes[0]
        if cylinder_radius:
            extents = ball_extents("position", "distance from z", cylinder_radius, half_sizes[2] or _EXACT_POSITION)
        elif any(half_sizes):
            extents = [box_extent("position", [half or _EXACT_POSITION for half in half_sizes])]
        else:
            extents = ball_extents("position", "distance", sphere_radius or _EXACT_POSITION)
        return pose_region(name, link, extents, pose, Pose(point), reference)

    def _orientation_region(self, constraint: Message) -> StateConstraint:
        link, orientation = constraint["link_name"], constraint["orientation"]
        name = f"orientation of {link}"
        reference, frame = self._frame(constraint)
        angles = np.array([_tolerance(constraint, f"absolute_{axis}_axis_tolerance") or _EXACT_ANGLE for axis in "xyz"])
        # Files write π as 3.14, and mean that the axis is free. The middle Euler angle never passes a quarter turn.
        is_euler = constraint["parameterization"] == "xyz_euler_angles"
        angles[angles >= [3.14, math.pi / 2 if is_euler else 3.14, 3.14]] = math.inf
        if is_euler:
            extent = box_extent("euler angles", angles)
            return pose_region(name, link, [extent], frame @ orientation, reference=reference)
        # As in MoveIt 2, the rotation vector is in the axes of the header's frame.
        return pose_region(name, link, [box_extent("rotation vector", angles)], frame, orientation.inverse(), reference)

    def _joint_region(self, message: Message) -> list[StateConstraint]:
        """Return one constraint for all of the planned joints that are constrained, if any are."""
        joints = {indexed.joint.name: indexed.joint for indexed in self._model.tree.joints}
        bounds = {}
        for name, (position, below, above) in joint_ranges(message, self._model).items():
            start = self._start.get(name, 0.0)
            if joints[name].kind == "hinge" and joints[name].limits[0] == -math.inf:
                if below + above >= math.tau:
                    continue
                position += math.tau * round((start - position - (above - below) / 2) / math.tau)
            if name in self._names:
                bounds[self._names.index(name)] = position - below, position + above
            elif not -below - LIMIT_TOLERANCE <= start - position <= above + LIMIT_TOLERANCE:
                raise AbreastError(f"{name!r} is not planned, and stays at {start:g}, which violates its constraint.")
        if not bounds:
            return []
        low, high = np.array(list(bounds.values())).T
        slack = np.minimum((high - low) / 2, _JOINT_SLACK)
        name = "range of " + ", ".join(self._names[k] for k in bounds)
        low, high = low + slack, np.maximum(high - slack, low + slack)
        return [StateConstraint(JointPositions(tuple(bounds)), low, high, slack.clip(LIMIT_TOLERANCE), name)]
