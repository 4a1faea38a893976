"""A robot's rigid groups at one configuration, in tables that a traced loop can index."""

from collections.abc import Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Spatial, Transform
from abreast.kernel import Integer, Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.parts import frame_links


class PlacedFrames:
    """Holds the frames in the order of `frame_links`.

    Twists and wrenches are in the world's frame, about its origin.
    """

    def __init__(self, joints: JointSet, q: Sequence[Scalar], held: Sequence[Scalar]) -> None:
        self._joints = joints
        self._links = frame_links(joints.tree)
        tree = joints.tree
        self.frames = frames = Frames(tree, joints.qpos(q, held))
        self.poses = K.Table(
            [Transform(frames.origins[k] + frames.poses[k].position, frames.poses[k].rotation) for k in self._links]
        )
        self._axes = [
            Spatial(axis.angular, axis.at(-frames.origins[link]))
            for axis, link in zip(frames.axes, tree.dof_links, strict=True)
        ]
        self._moved_by_dof = K.Table([[float(dof in tree.chains[k]) for dof in range(tree.nv)] for k in self._links])

    def twists(self, rates: Sequence[Scalar]) -> K.Table[Spatial]:
        """Returns each frame's twist at these joint rates."""
        motions = self.frames.motions(self._joints.spread(rates, self.frames.qpos))
        origins = self.frames.origins
        return K.Table([Spatial(motions[k].angular, motions[k].at(-origins[k])) for k in self._links])

    def joint_forces(self, wrench: Spatial, frame: Integer, other: Integer = 0) -> list[Scalar]:
        """Returns Jᵀ·wrench for a wrench on one frame and its opposite on another, by planned joint."""
        signs = [a - b for a, b in zip(self._moved_by_dof[frame], self._moved_by_dof[other], strict=True)]
        return [
            sum((self._axes[dof].dot(wrench) * (signs[dof] * ratio) for dof, ratio in column.items()), 0.0)
            for column in self._joints.driven_dofs(self.frames.qpos)
        ]
