"""Finds the palm and the fingers in any hand's model, and which way they face."""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.io.from_mujoco import collidable_geoms
from abreast.model.model import Model

_HALF_CLOSED = 0.4  # the share of each joint's flexion at which the fingertips show the side that the palm faces


class Anatomy(NamedTuple):
    """A hand as it lies in its file's world.

    Attributes:
        palm: the index of the link at which the fingers meet.
        open_qpos: the file's zero pose, within the joints' limits.
        flexion: the change of `qpos` that closes each finger's joints to their limits.
        knuckles: the middle of the row of knuckles.
        axes: the columns point along the open fingers, to their left, and out of the palm.
        span: the length of that row, from the middle of the first knuckle to that of the last, in metres.
    """

    palm: int
    open_qpos: np.ndarray
    flexion: np.ndarray
    knuckles: np.ndarray
    axes: np.ndarray
    span: float


def find_anatomy(hand: Model) -> Anatomy:
    """Return the anatomy of a hand whose joints are all hinges and slides, apart from any of a wrist."""
    model, tree = hand.source.compiled, hand.tree
    jointed = np.unique(model.jnt_bodyid).tolist()
    tips = [link for link in jointed if not any(other != link and tree.is_within(other, link) for other in jointed)]
    if len(tips) < 3:
        raise AbreastError(f"{hand.name!r} has {len(tips)} fingers. This task needs a hand with three or more.")
    palm = max(link for link in range(model.nbody) if all(tree.is_within(tip, link) for tip in tips))
    finger_joints = [k for k, link in enumerate(model.jnt_bodyid) if link != palm and tree.is_within(link, palm)]
    open_qpos, flexion = _open_pose_and_flexion(model, finger_joints)

    data = mujoco.MjData(model)
    closed_tips = _fingertips(model, data, tips, open_qpos + _HALF_CLOSED * flexion)
    open_tips = _fingertips(model, data, tips, open_qpos)
    bases = np.array([data.xanchor[_first_joint(hand, finger_joints, tip)] for tip in tips])
    thumb = np.linalg.norm(open_tips - np.median(open_tips, 0), axis=1).argmax()
    open_tips, closed_tips, bases = (np.delete(points, thumb, 0) for points in (open_tips, closed_tips, bases))

    forward = _unit((open_tips - bases).sum(0))
    across = open_tips - np.outer(open_tips @ forward, forward)
    left = max((a - b for a, b in itertools.combinations(across, 2)), key=lambda gap: gap @ gap)
    normal = _unit(np.cross(forward, left))
    closing = (closed_tips - open_tips).mean(0) @ normal
    if abs(closing) < 0.02 * np.linalg.norm(open_tips - bases, axis=1).mean():
        raise AbreastError(
            f"The fingers of {hand.name!r} do not close toward a palm. They must lie side by side in the file's zero "
            "pose, and their joints need ranges that reach further toward the palm than away from it."
        )
    normal *= np.sign(closing)
    axes = np.c_[forward, np.cross(normal, forward), normal]
    # A little finger may have a joint far back in the palm, so its base is no knuckle.
    along, _, height = np.median(bases @ axes, 0)
    sideways = bases @ axes[:, 1]
    knuckles = axes @ [along, (sideways.min() + sideways.max()) / 2, height]
    return Anatomy(palm, open_qpos, flexion, knuckles, axes, float(np.ptp(sideways)))


def _open_pose_and_flexion(model: mujoco.MjModel, finger_joints: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """A joint flexes if its range reaches at least twice as far one way as the other. Others spread the fingers."""
    open_qpos, flexion = model.qpos0.copy(), np.zeros(model.nq)
    for joint in finger_joints:
        if model.jnt_limited[joint] and model.jnt_type[joint] != int(mujoco.mjtJoint.mjJNT_BALL):
            address = model.jnt_qposadr[joint]
            open_qpos[address] = np.clip(open_qpos[address], *model.jnt_range[joint])
            near, far = sorted(model.jnt_range[joint] - open_qpos[address], key=abs)
            flexion[address] = far if abs(far) > 2 * abs(near) else 0.0
    return open_qpos, flexion


def _first_joint(hand: Model, finger_joints: list[int], tip: int) -> int:
    return next(k for k in finger_joints if hand.tree.is_within(tip, hand.tree.joints[k].link))


def _fingertips(model: mujoco.MjModel, data: mujoco.MjData, tips: list[int], qpos: np.ndarray) -> np.ndarray:
    """Return the middle of the collision shapes of each finger's last link, and leave `data` in that pose."""
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    welded_to = np.where(collidable_geoms(model), model.body_weldid[model.geom_bodyid], -1)
    if bare := [model.body(tip).name for tip in tips if tip not in welded_to]:
        raise AbreastError(f"The fingertip {bare[0]!r} has no collision shape, so it could touch nothing. Add one.")
    return np.array([data.geom_xpos[welded_to == tip].mean(0) for tip in tips])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), 1e-12)
