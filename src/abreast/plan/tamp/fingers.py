"""The relation between a gripper's joint and the width between its fingertips."""

import math

import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.model import Model
from abreast.plan.collision.parts import parts_of
from abreast.plan.tamp.problem import Gripper

_SAMPLES = 33


class Fingers:
    """Tabulates a gripper's width. Fingers on hinges or linkages do not part in proportion to their joint.

    Attributes:
        links: the names of the links that the gripper's joint moves.
    """

    def __init__(self, model: Model, gripper: Gripper) -> None:
        self._model = model
        self._joints = JointSet(model, [gripper.joint])
        self._tool = model.tree.frame(gripper.tool)
        moved = self._joints.moved_dofs()
        chains = zip(model.link_names, model.tree.chains, strict=True)
        self.links = [name for name, chain in chains if moved.intersection(chain)]
        closed, opened = gripper.positions or self._joints.joints[0].joint.limits
        if not math.isfinite(opened - closed):
            raise AbreastError(f"{gripper.joint!r} has no limits. Give the Gripper its positions=(closed, open).")
        self._positions = np.linspace(closed, opened, _SAMPLES)
        spans = self._spans()
        if gripper.positions is None and spans[0] > spans[-1]:  # It is open at its lower limit.
            self._positions = self._positions[::-1]
            spans = spans[::-1]
        if not (np.diff(spans) > 0).all():  # The tips could not be followed, so the width is taken to be linear.
            spans = np.arange(_SAMPLES, dtype=float)
        self._widths = gripper.opening * (spans - spans[0]) / (spans[-1] - spans[0])

    def position(self, width: float) -> float:
        """Returns the position of the gripper's joint that leaves that many metres between the fingertips."""
        return float(np.interp(width, self._widths, self._positions))

    def _spans(self) -> np.ndarray:
        """Returns the distance along the tool's y axis between the two fingers' foremost shapes, at each position."""
        centres = np.array([self._centres(x) for x in self._positions.tolist()]).reshape(_SAMPLES, -1, 3)
        across = centres[..., 1]
        ahead = centres[..., 2].mean(0)
        spans = np.zeros(_SAMPLES)
        for sign in (-1, 1):
            if len(side := np.flatnonzero(sign * across.mean(0) > 0)):
                spans += sign * across[:, side[ahead[side].argmax()]]
        return spans

    def _centres(self, position: float) -> list[Vec3]:
        """Returns the centres of the fingers' shapes, in the tool's frame."""
        tree = self._model.tree
        frames = Frames(tree, self._joints.qpos([position], self._joints.held_values()))
        poses = [
            Transform(origin + pose.position, pose.rotation)
            for origin, pose in zip(frames.origins, frames.poses, strict=True)
        ]
        T_tool_world = (poses[self._tool.link] @ self._tool.pose.transform()).inverse()
        return [
            (T_tool_world @ poses[tree.weld_roots[part.link]]).apply(Vec3(*part.bounds.sphere[:3].tolist()))
            for part in parts_of(self._model)
            if part.name in self.links
        ]
