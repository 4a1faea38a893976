"""What the rows of constraints read from and add to in a looped model. Each link's slot is its node."""

from collections import defaultdict
from collections.abc import Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.rows import ConstraintSums, ContactLinks, MotionTables, RowSet
from abreast.sim.rigid.joint_vectors import JointVector, LoopedVector, indexable
from abreast.sim.rigid.looped.frames import LoopedFrames
from abreast.sim.rigid.looped.nodes import shifted_motion, shifted_wrench


class LoopedLinks(ContactLinks):
    frames: LoopedFrames

    def __init__(self, frames: LoopedFrames) -> None:
        self.frames = frames
        self.slots = dict(enumerate(frames.nodes.link_nodes))

    def tables(self, vector: JointVector) -> MotionTables:
        frames = self.frames
        joints = indexable(vector)
        links = K.Rows(frames.nodes.world, Spatial())
        for node, motion in frames.node_motions(joints):
            links[node.row] = motion if node.parent is None else shifted_motion(motion, -frames.node_position(node.row))
        return MotionTables(joints, links)

    def sums(self, row_sets: Sequence[RowSet]) -> "LoopedSums":
        return LoopedSums(self.frames)


class _JointSums:
    """Sums by degree of freedom."""

    def __init__(self, nv: int) -> None:
        self.totals = LoopedVector.of([0.0] * nv)

    def add(self, row: Scalar, terms: Sequence[Scalar]) -> None:
        self.totals[row] += terms[0]


class _WrenchSums:
    """Sums of wrenches by node, to which each lane can add at a different row."""

    def __init__(self, count: int) -> None:
        self.totals = K.Rows(count, Spatial())
        self.totals.clear()
        self.is_written = False

    def add(self, row: Scalar, terms: Sequence[Scalar]) -> None:
        self.totals.add(row, Spatial.of(list(terms)))
        self.is_written = True


class LoopedSums(ConstraintSums):
    """Accumulates Jᵀ f, and the Hessian of the rows that act on one degree of freedom."""

    joint_forces: _JointSums
    joint_hessians: _JointSums
    link_wrenches: _WrenchSums

    def __init__(self, frames: LoopedFrames) -> None:
        self._frames = frames
        self.joint_forces = _JointSums(frames.tree.nv)
        self.joint_hessians = _JointSums(frames.tree.nv)
        self.link_wrenches = _WrenchSums(frames.nodes.world)
        self.unrolled_forces = defaultdict(float)

    def qfrc_constraint(self) -> JointVector:
        frames = self._frames
        forces = self.joint_forces.totals
        for dof, force in self.unrolled_forces.items():
            forces[dof] += force
        if not self.link_wrenches.is_written:
            return forces
        wrenches = self.link_wrenches.totals
        return frames.node_forces(lambda row: shifted_wrench(wrenches[row], -frames.node_position(row)), forces)
