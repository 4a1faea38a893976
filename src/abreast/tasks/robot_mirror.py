"""Finds which joints of a robot are each other's mirror images, from where they are and what they carry."""

from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from abreast.arrays import finite_array
from abreast.env.symmetry import Mirror
from abreast.errors import AbreastError, unknown_name
from abreast.model.model import Model

# Real robots are a little lopsided, so a joint may differ from its partner's image by this much.
_POSITION_TOLERANCE = 0.04  # as a share of the robot's size
_ANGLE_TOLERANCE = 0.1  # the sine of the angle between the axes
_MASS_TOLERANCE = 0.2  # as a share of the mass that the joint carries


class _JointGeometry(NamedTuple):
    """A joint in the base's frame, with the mass and the centre of mass of all that it carries."""

    kind: str
    anchor: np.ndarray
    axis: np.ndarray
    mass: float
    centre: np.ndarray

    def reflected(self, signs: np.ndarray) -> "_JointGeometry":
        # A mirror reverses the sense of a rotation, so a hinge's axis is an axial vector.
        axis = self.axis * signs * (1.0 if self.kind == "slide" else -1.0)
        return self._replace(anchor=self.anchor * signs, axis=axis, centre=self.centre * signs)

    def mismatch(self, other: "_JointGeometry", size: float) -> float:
        """Return the greatest difference from another joint, as a multiple of its tolerance."""
        if self.kind != other.kind:
            return np.inf
        offset = other.anchor - self.anchor
        # A hinge's anchor may be anywhere on its axis, and a slide's anywhere at all.
        gap = {"hinge": np.cross(offset, self.axis), "slide": np.zeros(3)}.get(self.kind, offset)
        distance = max(np.linalg.norm(gap), np.linalg.norm(other.centre - self.centre))
        sine = 0.0 if self.kind == "ball" else np.linalg.norm(np.cross(self.axis, other.axis))
        mass_share = abs(self.mass - other.mass) / max(self.mass, other.mass, 1e-9)
        return float(max(distance / size / _POSITION_TOLERANCE, sine / _ANGLE_TOLERANCE, mass_share / _MASS_TOLERANCE))


class RobotMirror:
    """A robot's symmetry in a plane through its base's origin. It is found from the geometry, and never from names.

    The base is the first link with a free joint, or else the world.

    Args:
        qpos: a posture that is its own mirror image. By default, it is the model's `qpos0`.
        normal: the base's axis that the mirror reverses: "x", "y" or "z".

    Attributes:
        partners: the name of each joint's mirror image, for the joints that have one. A central joint is its own.
        vector: reflects a position, a velocity or a force in the base's axes.
        axial_vector: reflects an angular velocity or a torque in the base's axes.
    """

    def __init__(self, model: Model, qpos: ArrayLike | None = None, normal: str = "y") -> None:
        if not isinstance(model, Model):
            raise AbreastError(f"RobotMirror takes a model from ab.load(), not {type(model).__name__}.")
        if normal not in ("x", "y", "z"):
            raise unknown_name("axis", normal, ("x", "y", "z"))
        posture = finite_array("qpos", model.source.compiled.qpos0 if qpos is None else qpos)
        if posture.shape != (model.nq,):
            raise AbreastError(f"qpos needs {model.nq} numbers for this model, not shape {posture.shape}.")
        signs = np.where([axis == normal for axis in "xyz"], -1.0, 1.0)
        self.vector = Mirror(signs)
        self.axial_vector = Mirror(-signs)
        self._model = model
        self._names = [placed.joint.name for placed in model.tree.joints]
        self._joints = _joint_geometries(model, posture)
        self._images = {k: joint.reflected(signs) for k, joint in self._joints.items()}
        points = [point for joint in self._joints.values() for point in (joint.anchor, joint.centre)]
        self._size = max(float(np.linalg.norm(np.ptp([np.zeros(3), *points], axis=0))), 1e-3)
        self._parents = {k: self._joint_above(k) for k in self._joints}
        self._partners: dict[int, int] = {}
        self._pair_children(None, None)
        self.partners = {self._names[k]: self._names[partner] for k, partner in sorted(self._partners.items())}

    def joints(self, names: Iterable[str] | None = None) -> Mirror:
        """Return what reflects the velocities or torques of these hinges and slides, or their offsets from `qpos`.

        By default, they are all the model's hinges and slides.
        """
        scalar_joints = {self._names[k]: k for k, joint in self._joints.items() if joint.kind != "ball"}
        joints = []
        for name in scalar_joints if names is None else names:
            if name not in scalar_joints:
                raise unknown_name("hinge or slide", name, scalar_joints)
            joints.append(scalar_joints[name])
        order = self._order(joints)
        signs = [np.sign(self._images[self._partners[k]].axis @ self._joints[k].axis) for k in joints]
        return Mirror(signs, order)

    def links(self, names: Iterable[str]) -> Mirror:
        """Return what reflects one number for each of these links, such as whether a foot is down.

        Two links are partners if the last joints that move them are.
        """
        return Mirror(order=self._order([self._last_joint(self._model.tree.frame(name).link) for name in names]))

    def _order(self, joints: list[int | None] | list[int]) -> list[int]:
        """Return the place in the list of each joint's partner. None stands for the base."""
        if len(set(joints)) < len(joints):
            raise AbreastError("Two of these are one joint, or move as one link. Name only one of the two.")
        places = {joint: place for place, joint in enumerate(joints)}
        for joint in joints:
            if joint is not None and joint not in self._partners:
                raise AbreastError(f"The joint {self._names[joint]!r} has no mirror image in this posture.")
            if joint is not None and self._partners[joint] not in places:
                name = self._names[joint]
                raise AbreastError(f"The mirror image of {name!r} is {self.partners[name]!r}, which is left out.")
        return [places[None if joint is None else self._partners[joint]] for joint in joints]

    def _pair_children(self, parent: int | None, other_parent: int | None) -> None:
        """Pair the joints that follow two partners in the tree, and then those that follow each new pair."""
        own, others = ([k for k in self._joints if self._parents[k] == above] for above in (parent, other_parent))
        if not own or not others:
            return
        costs = np.array([[self._images[a].mismatch(self._joints[b], self._size) for b in others] for a in own])
        rows, columns = linear_sum_assignment(np.minimum(costs, 2.0))
        pairs = {own[row]: others[column] for row, column in zip(rows, columns, strict=True) if costs[row, column] <= 1}
        for joint, partner in pairs.items():
            is_mutual = parent != other_parent or pairs.get(partner) == joint
            if is_mutual and joint not in self._partners:
                self._partners |= {joint: partner, partner: joint}
                self._pair_children(joint, partner)

    def _joint_above(self, joint: int) -> int | None:
        tree = self._model.tree
        link = tree.joints[joint].link
        if joint - 1 in self._joints and tree.joints[joint - 1].link == link:
            return joint - 1
        return self._last_joint(tree.links[link].parent)

    def _last_joint(self, link: int) -> int | None:
        """Return the last joint between the base and a link, or None if the link is fixed to the base."""
        tree = self._model.tree
        return max((k for k in self._joints if tree.joints[k].dofs.start in tree.chains[link]), default=None)


def _joint_geometries(model: Model, qpos: np.ndarray) -> dict[int, _JointGeometry]:
    """Return the joints that the base carries, by their ids."""
    mj_model = model.source.compiled
    data = mujoco.MjData(mj_model)
    data.qpos = qpos
    mujoco.mj_kinematics(mj_model, data)
    mujoco.mj_comPos(mj_model, data)
    base = next((placed.link for placed in model.tree.joints if placed.joint.kind == "free"), 0)
    origin = data.xpos[base]
    R_base_world = data.xmat[base].reshape(3, 3).T
    return {
        k: _JointGeometry(
            kind=placed.joint.kind,
            anchor=R_base_world @ (data.xanchor[k] - origin),
            axis=R_base_world @ data.xaxis[k],
            mass=float(mj_model.body_subtreemass[placed.link]),
            centre=R_base_world @ (data.subtree_com[placed.link] - origin),
        )
        for k, placed in enumerate(model.tree.joints)
        if placed.joint.kind != "free" and (base == 0 or model.tree.is_within(placed.link, base))
    }
