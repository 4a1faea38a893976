"""The fields of MoveIt's messages, in ROS 1 and ROS 2."""

from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.plan.moveit.ros_yaml import conformed, number, unread

Layout = Callable[[Any, str], Any]


def _vector(keys: str, default: tuple[float, ...]) -> Layout:
    """Written by its fields or as a list."""

    def read(value: Any, place: str) -> np.ndarray:
        if isinstance(value, dict):
            return np.array(list(conformed(value, dict.fromkeys(keys, float), place).values()))
        numbers = default if value is None else conformed(value, [number], place)
        if len(numbers) != len(keys):
            raise AbreastError(f"`{place}` needs {len(keys)} numbers: {', '.join(keys)}.")
        return np.array(numbers, float)

    return read


VECTOR = _vector("xyz", (0, 0, 0))


def _rotation(value: Any, place: str) -> Pose:
    """An unset quaternion, which is all zeros, is no rotation."""
    x, y, z, w = _vector("xyzw", (0, 0, 0, 1))(value, place)
    return Pose((0, 0, 0), (w, x, y, z) if w or x or y or z else (1, 0, 0, 0))


def _pose(value: Any, place: str) -> Pose:
    """Of a Pose or a Transform."""
    fields = {"position": VECTOR, "orientation": _rotation}
    if isinstance(value, dict) and value.keys() & {"translation", "rotation"}:
        fields = {"translation": VECTOR, "rotation": _rotation}
    position, rotation = conformed(value, fields, place).values()
    return Pose(position, rotation.wxyz)


def _frame(value: Any, place: str) -> str:
    return conformed(value, str, place).lstrip("/")


def _header(value: Any, place: str) -> str:
    """Only its frame matters."""
    return conformed(value, {"seq": unread, "stamp": unread, "frame_id": _frame}, place)["frame_id"]


def _constant(*names: str) -> Layout:
    """Written by its number or its name. ROS 2 prints a byte as a character."""
    spellings = {own: name for k, name in enumerate(names) for own in (name, str(k), chr(k), bytes([k]))}

    def read(value: Any, place: str) -> str:
        key = value if isinstance(value, bytes) else str(value or 0).lower()
        if key not in spellings:
            listed = ", ".join(f"{k} ({name})" for k, name in enumerate(names) if name)
            raise AbreastError(f"`{place}` is one of {listed}, not {str(value)[:60]!r}.")
        return spellings[key]

    return read


def _row(field: str, layout: Any) -> Layout:
    """A message that holds one list, which some tools write bare."""
    return lambda value, place: conformed(
        {field: value} if isinstance(value, list) else value, {field: [layout]}, place
    )[field]


_PRIMITIVE = {
    "type": _constant("", "box", "sphere", "cylinder", "cone", "prism"),
    "dimensions": [number],
    "polygon": unread,
}
_MESH = {"vertices": [VECTOR], "triangles": [_row("vertex_indices", number)]}
_VOLUME = {"primitives": [_PRIMITIVE], "primitive_poses": [_pose], "meshes": [_MESH], "mesh_poses": [_pose]}
_OBJECT = {
    "id": str,
    "header": _header,
    "pose": _pose,
    "type": unread,  # its key in a database for recognition
    **_VOLUME,
    "planes": [{"coef": _vector("abcd", (0, 0, 0, 0))}],
    "plane_poses": [_pose],
    "subframe_names": [str],
    "subframe_poses": [_pose],
    "operation": _constant("add", "remove", "append", "move"),
}
_STATE = {
    "joint_state": {"header": _header, "name": [str], "position": [number], "velocity": [number], "effort": unread},
    "multi_dof_joint_state": {
        "header": _header,
        "joint_names": [str],
        "transforms": [_pose],
        "twist": [{"linear": VECTOR, "angular": VECTOR}],
        "wrench": unread,
    },
    "attached_collision_objects": [
        {"link_name": str, "object": _OBJECT, "touch_links": [str], "detach_posture": unread, "weight": float}
    ],
    "is_diff": bool,
}
SCENE = {
    "world": {
        "collision_objects": [_OBJECT],
        "octomap": {
            "header": unread,
            "origin": unread,
            "octomap": dict.fromkeys(("header", "binary", "id", "resolution", "data"), unread),
        },
    },
    "robot_state": _STATE,
    "name": unread,
    "robot_model_name": str,
    "fixed_frame_transforms": [{"header": _header, "child_frame_id": _frame, "transform": _pose}],
    "allowed_collision_matrix": {
        "entry_names": [str],
        "entry_values": [_row("enabled", bool)],
        "default_entry_names": [str],
        "default_entry_values": [bool],
    },
    "link_padding": [{"link_name": str, "padding": float}],
    "link_scale": [{"link_name": str, "scale": number}],
    "object_colors": unread,
    "is_diff": bool,
}

# A goal is met exactly, which is within any tolerance and leaves nothing to weigh.
_CONSTRAINTS = {
    "name": unread,
    "joint_constraints": [
        {"joint_name": str, "position": number, "tolerance_above": unread, "tolerance_below": unread, "weight": unread}
    ],
    "position_constraints": [
        {
            "header": _header,
            "link_name": str,
            "target_point_offset": VECTOR,
            "constraint_region": _VOLUME,
            "weight": unread,
        }
    ],
    "orientation_constraints": [
        {"header": _header, "link_name": str, "orientation": _rotation, "parameterization": unread, "weight": unread}
        | {f"absolute_{axis}_axis_tolerance": unread for axis in "xyz"}
    ],
    "visibility_constraints": [unread],
}
REQUEST = {
    "goal_constraints": [_CONSTRAINTS],
    "start_state": _STATE,
    "group_name": str,
    "path_constraints": _CONSTRAINTS,
    "trajectory_constraints": {"constraints": [unread]},
    "allowed_planning_time": float,
    "max_velocity_scaling_factor": float,
    "max_acceleration_scaling_factor": float,
    "max_cartesian_speed": float,
    "cartesian_speed_limited_link": unread,
    "cartesian_speed_end_effector_link": unread,
    "planner_id": str,
    # These steer MoveIt's own search, and do not change which answers are right.
    "pipeline_id": unread,
    "num_planning_attempts": unread,
    "reference_trajectories": unread,
    "smoothness_level": unread,
    # It bounds only planar and floating joints.
    "workspace_parameters": {"header": _header, "min_corner": VECTOR, "max_corner": VECTOR},
}
