"""Merging the keyframes of two MuJoCo models when one is attached to the other."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import mujoco
import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.kinematics.tree import KinematicTree

T = TypeVar("T")
Keyframe = dict[str, np.ndarray]  # The keys are the arguments of `MjSpec.add_key`.


def merge_keyframes(
    parent: mujoco.MjModel,
    child: mujoco.MjModel,
    child_tree: KinematicTree,
    pose: Pose,
    qpos_index: int,
    qvel_index: int,
) -> dict[str, Keyframe]:
    """Return the keyframes of the combined model, in which keyframes of the same name have become one.

    A model that lacks a keyframe takes its first keyframe, or its zero pose if it has none. The child's world frame is
    at `pose`, and its joints are inserted at `qpos_index` and `qvel_index` of the parent's state.
    """
    insertion_points = {
        "qpos": qpos_index,
        "qvel": qvel_index,
        "act": parent.na,
        "ctrl": parent.nu,
        "mpos": 3 * parent.nmocap,
        "mquat": 4 * parent.nmocap,
    }
    parent_keys = _key_indices(parent)
    child_keys = _key_indices(child)
    merged = {}
    for name in parent_keys | child_keys:
        parent_key = _read_keyframe(parent, named_or_first(parent_keys, name, None))
        child_key = _read_keyframe(child, named_or_first(child_keys, name, None))
        _move_keyframe(child_key, child_tree, pose)
        merged[name] = {
            field: np.insert(parent_key[field], index, child_key[field].ravel())
            for field, index in insertion_points.items()
        }
    return merged


def named_or_first(items: Mapping[str, T], name: str, default: T) -> T:
    """Return the item with that name, or else the first item, or else `default`."""
    return items.get(name, next(iter(items.values()), default))


def moved_joint_position(q: Sequence[float] | np.ndarray, pose: Pose) -> tuple[float, ...]:
    """Return a joint's qpos after its model's world frame is moved to `pose`. Only a free joint's changes."""
    if len(q) != 7:
        return tuple(q)
    moved = pose @ Pose(q[:3], q[3:] if any(q[3:]) else (1, 0, 0, 0))
    return (*moved.position.tolist(), *moved.wxyz.tolist())


def _key_indices(model: mujoco.MjModel) -> dict[str, int]:
    return {model.key(index).name or f"key{index}": index for index in range(model.nkey)}


def _read_keyframe(model: mujoco.MjModel, index: int | None) -> Keyframe:
    """Return a copy of a keyframe, or the model's zero pose at rest if `index` is None."""
    is_mocap = model.body_mocapid >= 0
    at_rest = {
        "qpos": model.qpos0.copy(),
        "qvel": np.zeros(model.nv),
        "act": np.zeros(model.na),
        "ctrl": np.zeros(model.nu),
        "mpos": model.body_pos[is_mocap],
        "mquat": model.body_quat[is_mocap],
    }
    if index is None:
        return at_rest
    return {field: getattr(model, f"key_{field}")[index].copy() for field in at_rest}


def _move_keyframe(key: Keyframe, tree: KinematicTree, pose: Pose) -> None:
    """Transform in place the parts of a keyframe that are in the world's frame: free joints and mocap bodies."""
    for indexed in tree.joints:
        if indexed.joint.kind == "free":
            key["qpos"][indexed.positions] = moved_joint_position(key["qpos"][indexed.positions], pose)
            linear = slice(indexed.dofs.start, indexed.dofs.start + 3)
            key["qvel"][linear] = pose.matrix()[:3, :3] @ key["qvel"][linear]
    mocap_poses = np.c_[key["mpos"].reshape(-1, 3), key["mquat"].reshape(-1, 4)]
    moved = np.reshape([moved_joint_position(row, pose) for row in mocap_poses], (-1, 7))
    key["mpos"] = moved[:, :3]
    key["mquat"] = moved[:, 3:]
