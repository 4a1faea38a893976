"""The steering function: the direction in which a tree tries to grow.

A goal is often a tool among obstacles, from which few directions in joint space lead out. So besides the plain step
toward a sample, a tree may move one limb alone, or slide that limb's end along a line without turning it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.pose import Pose
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Vec3, X, dot
from abreast.kernel import Condition, Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.collision.tables import CLUSTER, CollisionTables

_ONE_LIMB_PROBABILITY = 0.9
_SLIDE_PROBABILITY = 0.5  # Slides are among the steps that move one limb.
_SHORT_STEP_PROBABILITY = 0.03
_STEP, _SHORT_STEP = 1.0, 0.2  # lengths in joint space
_SLIDE_LENGTH = 0.17  # as a share of the robot's reach
_DRIFT_LENGTH = 0.8  # A slide also takes the null-space part of a step of this length toward the sample.


class SteeringDraws(NamedTuple):
    """Uniform draws from 0 to 1, which decide the kind of a step, its limb, its length and a slide's direction."""

    kind: Scalar
    limb: Scalar
    length: Scalar
    x: Scalar
    y: Scalar
    z: Scalar

    @property
    def slides(self) -> Condition:
        return self.kind < _SLIDE_PROBABILITY

    @property
    def longest_step(self) -> Scalar:
        return K.where(self.length < _SHORT_STEP_PROBABILITY, _SHORT_STEP, _STEP)


def steer(
    joints: JointSet, tables: CollisionTables, q: Sequence[Scalar], to_sample: list[Scalar], draws: SteeringDraws
) -> list[Scalar]:
    """Returns the change of `q` to try. `to_sample` is the change that would reach the sample."""
    limb_ends = joints.limb_ends()
    change = K.Var(to_sample, uniform=True)
    with K.when(draws.kind < _ONE_LIMB_PROBABILITY):
        limb = K.astype(draws.limb * len(limb_ends), K.int32)
        masks = K.Table([[joints.tree.is_within(end, placed.link) for placed in joints.joints] for end in limb_ends])
        limb_change = [K.where(in_limb, x, 0.0) for in_limb, x in zip(masks[limb], to_sample, strict=True)]
        change.value = limb_change
        with K.when(draws.slides):
            frames = Frames(joints.tree, joints.qpos(q, tables.held_values(joints)))
            reach = CLUSTER.at(tables.clusters, 0).lever
            jacobians = K.Table([frames.jacobian(end, Pose(), joints.driven_dofs(frames.qpos)) for end in limb_ends])
            jacobian = jacobians[limb]
            translation = Vec3(draws.x - 0.5, draws.y - 0.5, draws.z - 0.5).unit(X) * (_SLIDE_LENGTH * reach)
            scale = _DRIFT_LENGTH / K.sqrt(dot(limb_change, limb_change) + 1e-9)
            change.value = damped_step(jacobian, [*translation, 0.0, 0.0, 0.0], 1e-4, [x * scale for x in limb_change])
    return change.value
