"""Wrenches that depend on the links' velocities, with the 6×6 Jacobians that the implicit integrators need.

Each is summed on its carrier, which is a link with joints in an unrolled model, and a node in a looped one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Integer, Scalar
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.sim.rigid.constraints.rows import LOWER_TRIANGLE, SymmetricSpatialMatrix
from abreast.sim.rigid.joint_vectors import JointVector
from abreast.sim.rigid.kinematics.motion import LoopedMotion, Motion
from abreast.sim.rigid.looped.articulated_matrix import ArticulatedMatrix
from abreast.sim.rigid.looped.nodes import NodeTable
from abreast.sim.rigid.model import Marker
from abreast.sim.rigid.tree_matrix import JointMatrix, TreeMatrix


class Drag(NamedTuple):
    """A wrench, and its Jacobian by the spatial velocity, by rows. Both are about the same origin."""

    wrench: Spatial
    jacobian: list[list[Scalar]]

    def plus(self, other: "Drag") -> "Drag":
        return rebuild(self, [a + b for a, b in zip(leaves(self), leaves(other), strict=True)])

    def damping(self) -> SymmetricSpatialMatrix:
        """Return the symmetric part of the negated Jacobian."""
        return SymmetricSpatialMatrix([-0.5 * (self.jacobian[i][j] + self.jacobian[j][i]) for i, j in LOWER_TRIANGLE])

    def skew_times(self, motion: Spatial) -> Spatial:
        """Return the antisymmetric part of the negated Jacobian, times a motion."""
        jacobian = self.jacobian
        rows = [[0.0 if i == j else 0.5 * (jacobian[j][i] - jacobian[i][j]) for j in range(6)] for i in range(6)]
        return Spatial.of([dot(row, motion.flat) for row in rows])


_NO_DRAG = Drag(Spatial(), [[0.0] * 6] * 6)

# It takes a shape's pose and its carrier's velocity, about one origin and in the world's axes, and the shape's numbers.
DragLaw = Callable[[Transform, Spatial, Any], Drag]


class LinkDrag:
    """The drag on an unrolled model, by link, and about the origin of each link's tree."""

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._sums: dict[int, Drag] = {}

    def add(self, law: DragLaw, shapes: Sequence[tuple[Marker, Any]]) -> None:
        """Add the drag of shapes that are fixed to moving links."""
        motion = self._motion
        rows = [(motion.from_origin(marker), motion.velocities[marker.link], shape) for marker, shape in shapes]
        for (marker, _), drag in zip(shapes, K.looped(lambda row: law(*row), rows), strict=True):
            link = motion.frames.tree.weld_roots[marker.link]
            self._sums[link] = self[link].plus(drag)

    def __getitem__(self, link: Any) -> Drag:
        return self._sums.get(link, _NO_DRAG)

    def plus_forces(self, forces: JointVector) -> JointVector:
        """Return `forces` plus the drag's joint forces."""
        return self._motion.frames.joint_forces({link: drag.wrench for link, drag in self._sums.items()}, forces)

    def plus_damping(self, matrix: JointMatrix) -> JointMatrix:
        """Return `matrix` plus the symmetric part of −∂ forces / ∂ qvel."""
        assert isinstance(matrix, TreeMatrix)
        return matrix.plus_links(self._motion.frames, {link: drag.damping() for link, drag in self._sums.items()})

    def skew_times(self, x: JointVector) -> JointVector:
        """Return the antisymmetric part of −∂ forces / ∂ qvel, times x."""
        frames = self._motion.frames
        motions = frames.motions(x)
        wrenches = {link: drag.skew_times(motions[link]) for link, drag in self._sums.items()}
        return frames.joint_forces(wrenches, [0.0] * len(x))


class NodeDrag:
    """The drag on a looped model, by node, and about each node's origin. It has the members of `LinkDrag`."""

    def __init__(self, motion: LoopedMotion) -> None:
        self._motion = motion
        self._frames = motion.frames
        self._sums: NodeTable[Drag] | None = None

    def add(self, law: DragLaw, shapes: Sequence[tuple[Marker, Any]]) -> None:
        if not shapes:
            return
        frames = self._frames
        if self._sums is None:
            self._sums = frames.table(_NO_DRAG, lambda _: _NO_DRAG)
        velocities = frames.motions(self._motion.qvel).nodes
        mounts = [frames.nodes.mounts[marker.link] for marker, _ in shapes]
        rows = [
            (row, mount @ marker.offset, shape) for (row, mount), (marker, shape) in zip(mounts, shapes, strict=True)
        ]
        for row, T_node_shape, shape in K.Table(rows):
            pose = Transform(Vec3(), frames.node_frames[row].pose.rotation) @ T_node_shape
            self._sums[row] = self._sums[row].plus(law(pose, velocities[row], shape))

    def __getitem__(self, row: Integer) -> Drag:
        return _NO_DRAG if self._sums is None else self._sums[row]

    def plus_forces(self, forces: JointVector) -> JointVector:
        return forces if self._sums is None else self._frames.node_forces(lambda row: self[row].wrench, forces)

    def plus_damping(self, matrix: JointMatrix) -> JointMatrix:
        assert isinstance(matrix, ArticulatedMatrix)
        return matrix if self._sums is None else matrix.plus_nodes(lambda row: self[row].damping())

    def skew_times(self, x: JointVector) -> JointVector:
        zeros = [0.0] * len(x)
        if self._sums is None:
            return zeros
        motions = self._frames.motions(x).nodes
        return self._frames.node_forces(lambda row: self[row].skew_times(motions[row]), zeros)
