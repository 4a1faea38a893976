"""Where a tree tries to grow.

A goal is often a tool among obstacles, from which few directions in joint space lead out. So besides the plain step
toward a sample, a tree may move one limb alone, or slide that limb's end along a line without turning it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.pose import Pose
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Vec3, X, dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.tables import CLUSTER, CollisionTables

_SLIDES, _ONE_LIMB, _SHORT = 0.5, 0.9, 0.03  # shares of the steps
_STEP, _SHORT_STEP = 1.0, 0.2  # in joint space
_SLIDE = 0.17  # as a share of the robot's reach
_DRIFT = 0.8  # toward the sample, in joint space, of which a slide keeps what leaves the limb's end alone


class Manner(NamedTuple):
    """Uniform draws from 0 to 1, which decide the kind of a step."""

    kind: Scalar
    limb: Scalar
    length: Scalar
    x: Scalar
    y: Scalar
    z: Scalar

    @property
    def slides(self) -> Scalar:
        return self.kind < _SLIDES

    @property
    def longest(self) -> Scalar:
        return K.where(self.length < _SHORT, _SHORT_STEP, _STEP)


def steer(
    joints: JointSet, tables: CollisionTables, q: Sequence[Scalar], toward: list[Scalar], manner: Manner
) -> list[Scalar]:
    """A change of the joints. `toward` is the one that would reach the sample."""
    ends, change = joints.limb_ends(), K.Var(toward, uniform=True)
    with K.when(manner.kind < _ONE_LIMB):
        limb = (manner.limb * len(ends)).astype(K.int32)
        moving = K.Table([[joints.tree.is_within(end, placed.link) for placed in joints.joints] for end in ends])[limb]
        change.value = own = [K.where(moves, x, 0.0) for moves, x in zip(moving, toward, strict=True)]
        with K.when(manner.slides):
            frames, reach = (
                Frames(joints.tree, joints.qpos(q, tables.held_values(joints))),
                CLUSTER.at(tables.clusters, 0).lever,
            )
            rows = K.Table([frames.jacobian(end, Pose(), joints.driven_dofs(frames.qpos)) for end in ends])[limb]
            way = Vec3(manner.x - 0.5, manner.y - 0.5, manner.z - 0.5).unit(X) * (_SLIDE * reach)
            scale = _DRIFT / K.sqrt(dot(own, own) + 1e-9)
            change.value = damped_step(rows, [*way, 0.0, 0.0, 0.0], 1e-4, [x * scale for x in own])
    return change.value
