"""A robot's frames at one configuration, for loops that pick among them at run time."""

from collections.abc import Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Spatial, Transform
from abreast.kernel import Scalar
from abreast.model.forward_kinematics import Frames
from abreast.model.joint_set import JointSet
from abreast.plan.collision.parts import frame_links


class PlacedFrames:
    """Frames are numbered as in the tables of clusters. All is in the world, and about its origin."""

    def __init__(self, joints: JointSet, q: Sequence[Scalar], held: Sequence[Scalar]) -> None:
        self._joints, self._links, tree = joints, frame_links(joints.tree), joints.tree
        self.frames = frames = Frames(tree, joints.qpos(q, held))
        self.poses = K.Table(
            [Transform(frames.origins[k] + frames.poses[k].position, frames.poses[k].rotation) for k in self._links]
        )
        self._axes = [
            Spatial(axis.angular, axis.at(-frames.origins[link]))
            for axis, link in zip(frames.axes, tree.dof_links, strict=True)
        ]
        self._moves = K.Table([[float(dof in tree.chains[k]) for dof in range(tree.nv)] for k in self._links])

    def twists(self, rates: Sequence[Scalar]) -> K.Table[Spatial]:
        motions, origins = self.frames.motions(self._joints.spread(rates, self.frames.qpos)), self.frames.origins
        return K.Table([Spatial(motions[k].angular, motions[k].at(-origins[k])) for k in self._links])

    def joint_forces(self, wrench: Spatial, frame: Scalar, other: Scalar = 0) -> list[Scalar]:
        """Of a wrench on one frame, and its opposite on another."""
        shares = [a - b for a, b in zip(self._moves[frame], self._moves[other], strict=True)]
        return [
            sum((self._axes[dof].dot(wrench) * (shares[dof] * ratio) for dof, ratio in column.items()), 0.0)
            for column in self._joints.driven_dofs(self.frames.qpos)
        ]
