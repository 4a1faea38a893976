"""The relation between a gripper's joint and the width between its fingertips."""

import math

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_number
from abreast.errors import AbreastError
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.model import Model
from abreast.plan.collision.parts import parts_of
from abreast.plan.tamp.problem import Gripper

_SAMPLES = 33
_IMPLAUSIBLE_OPENING = 10.0  # times the fingertips' travel
_LEAST_TRAVEL = 1e-3  # in metres. Less than this may be rounding.


class Fingers:
    """Tabulates a gripper's width. Fingers on hinges or linkages do not part in proportion to their joint.

    Attributes:
        links: the names of the links that the gripper's joint moves.
        hand_links: those, and the links that are rigidly fixed to the tool frame.
        qpos_index: where the gripper's joint is in `qpos`.
    """

    def __init__(self, model: Model, gripper: Gripper) -> None:
        self._model = model
        self.gripper = gripper
        self._joints = JointSet(model, [gripper.joint])
        self._tool = model.tree.frame(gripper.tool)
        moved = self._joints.moved_dofs()
        chains = zip(model.link_names, model.tree.chains, strict=True)
        self.links = [name for name, chain in chains if moved.intersection(chain)]
        groups = zip(model.link_names, model.tree.weld_roots, strict=True)
        palm = [name for name, group in groups if group == model.tree.weld_roots[self._tool.link]]
        self.hand_links = list(dict.fromkeys(palm + self.links))
        self.qpos_index = self._joints.joints[0].positions.start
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
        elif gripper.opening > _IMPLAUSIBLE_OPENING * (travel := spans[-1] - spans[0]) and travel > _LEAST_TRAVEL:
            raise AbreastError(
                f"The Gripper's opening is {gripper.opening:g} m, but its fingertips part by {travel:.3g} m along the "
                f"y axis of {gripper.tool!r}. Give the opening in metres, and a tool whose y axis they close along."
            )
        self._widths = gripper.opening * (spans - spans[0]) / (spans[-1] - spans[0])

    def position(self, width: float) -> float:
        """Returns the position of the gripper's joint that leaves that many metres between the fingertips."""
        return float(self.positions(finite_number("width", width, 0)))

    def positions(self, widths: ArrayLike) -> np.ndarray:
        """Returns `position` for an array of widths."""
        return np.asarray(np.interp(np.asarray(widths, float), self._widths, self._positions))

    def width(self, positions: ArrayLike) -> np.ndarray:
        """Returns the metres between the fingertips at positions of the gripper's joint."""
        order = np.argsort(self._positions)
        return np.asarray(np.interp(np.asarray(positions, float), self._positions[order], self._widths[order]))

    @property
    def leverage(self) -> float:
        """The mean change in the width for a unit change of the joint."""
        return self.gripper.opening / float(np.ptp(self._positions))

    def fingertip(self, width: float) -> np.ndarray:
        """Returns the lowest and highest corner of a box in the tool's frame around the finger on the side of +y.

        The box holds the part of the finger that is within the gripper's `depth` of its tip.
        """
        poses = self._link_poses(self.position(width))
        edges = []
        for link in map(self._model.link_names.index, self.links):
            body = self._model.bodies[link]
            for shape in body.collisions:
                vertices, faces = shape.mesh.read() if shape.mesh else shape.primitive().triangles()
                position, rotation = poses[link] @ shape.pose.transform()
                corners = (vertices @ np.array(rotation) + position)[faces]
                edges.append(np.stack([corners, np.roll(corners, 1, axis=1)], axis=2).reshape(-1, 2, 3))
        ends = np.concatenate([np.zeros((0, 2, 3)), *edges])
        ends = ends[ends[:, :, 1].mean(1) > 0]
        if not len(ends):
            raise AbreastError(
                f"No finger has a collision shape on the +y side of {self.gripper.tool!r}. That frame must lie between "
                "the fingertips, with its z axis outward and its y axis along the way that they close."
            )
        # The edges that cross the plane at that depth are cut there.
        cut = ends[..., 2].max() - self.gripper.depth
        ends = ends[ends[:, 0, 2] > cut]
        rise = ends[:, 0, 2] - ends[:, 1, 2]
        share = np.minimum((ends[:, 0, 2] - cut) / np.maximum(rise, 1e-12), 1.0)[:, None]
        points = np.r_[ends[:, 0], ends[:, 0] + share * (ends[:, 1] - ends[:, 0])]
        return np.array([points.min(0), points.max(0)])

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

    def _link_poses(self, position: float) -> list[Transform]:
        """Returns every link's pose in the tool's frame."""
        frames = Frames(self._model.tree, self._joints.qpos([position], self._joints.held_values()))
        poses = [
            Transform(origin + pose.position, pose.rotation)
            for origin, pose in zip(frames.origins, frames.poses, strict=True)
        ]
        T_tool_world = (poses[self._tool.link] @ self._tool.pose.transform()).inverse()
        return [T_tool_world @ pose for pose in poses]

    def _centres(self, position: float) -> list[Vec3]:
        """Returns the centres of the fingers' shapes, in the tool's frame."""
        poses = self._link_poses(position)
        return [
            poses[self._model.tree.weld_roots[part.link]].apply(Vec3(*part.bounds.sphere[:3].tolist()))
            for part in parts_of(self._model)
            if part.name in self.links
        ]
