"""MoveIt's RobotState message, which says where the joints and the base are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from abreast.errors import AbreastError, is_misspelt, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.model import Model

REST_SPEED = 1e-3  # A measured speed below this is noise.


def joint_values(state: dict[str, Any], field: str) -> dict[str, float]:
    """Return the state's "position" or "velocity" of each joint, by name."""
    names = state["joint_state"]["name"]
    values = state["joint_state"][field]
    if len(values) != len(names) and (values or field == "position"):
        raise AbreastError(f"its joint_state has {len(names)} names, but {len(values)} values of `{field}`.")
    if len(set(names)) < len(names):
        raise AbreastError("its joint_state names a joint twice.")
    return dict(zip(names, values, strict=False))


def merge_positions(before: Mapping[str, float], given: Mapping[str, float], model: Model) -> dict[str, float]:
    """Return the positions of the joints that follow no other, with `given` laid over `before`.

    A mimic's position implies its leader's. A joint that the robot lacks is ignored, unless its name looks misspelt.
    """
    joints = JointSet(model)
    implied = {
        mimic.leader: (given[indexed.joint.name] - mimic.offset) / mimic.multiplier
        for indexed, mimic in joints.followers
        if indexed.joint.name in given and mimic.multiplier
    }
    leading = joints.names
    positions = {**before, **implied, **given}
    unset = [name for name in leading if name not in positions]
    for name in positions:
        if name not in model.joint_names and is_misspelt(name, unset):
            raise AbreastError(f"in its joint_state: {unknown_name('joint', name, unset)}")
    return {name: value for name, value in positions.items() if name in leading}


def base_pose(state: dict[str, Any], model: Model | None) -> Pose | None:
    """Return the root's pose in the frame of the message's header, if the state gives the SRDF's virtual joint."""
    given = state["multi_dof_joint_state"]
    names = given["joint_names"]
    poses = given["transforms"]
    if any(abs(vector).max() > REST_SPEED for twist in given["twist"] for vector in twist.values()):
        raise AbreastError("its multi_dof_joint_state has a twist, but the base must stand still. Remove the twist.")
    if len(names) != len(poses) and (names or len(poses) > 1):
        raise AbreastError(f"its multi_dof_joint_state has {len(names)} names, but {len(poses)} transforms.")
    model_joints = model.joint_names if model else ()
    virtual = []
    for name, pose in zip(names or [""], poses, strict=False):
        if name not in model_joints and f"{name}_turn" not in model_joints:
            virtual.append(pose)
        elif not is_identity(pose):
            raise AbreastError(f"it moves the robot's own planar or floating joint {name!r}, which is not supported.")
    if len(virtual) > 1:
        raise AbreastError("its multi_dof_joint_state has several joints. Only one, the base's, is supported.")
    return next(iter(virtual), None)


def is_identity(pose: Pose) -> bool:
    return bool(abs(pose.matrix() - np.eye(4)).max() < 1e-9)


def fixed_link_poses(model: Model | None) -> dict[str, Pose]:
    """Return the pose in abreast's world of each link that no plan moves, by name."""
    poses = {0: Pose()}
    links = model.tree.links if model else ()
    for index, link in enumerate(links[1:], 1):
        if link.parent in poses and all(joint.kind == "free" for joint in link.joints):
            poses[index] = poses[link.parent] @ link.pose
    return {links[index].name: pose for index, pose in poses.items() if index}
