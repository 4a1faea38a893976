"""The poses and velocities of frames on the links, and the gradients of lengths that depend on them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.errors import unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.tree import KinematicTree
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.state import State


class Velocity(NamedTuple):
    """The velocity of a frame's origin, in m/s, and its angular velocity, in rad/s."""

    linear: Any
    angular: Any


Gradient = dict[int, Scalar]  # by degree of freedom
Wrenches = tuple[tuple[int, Spatial], ...]  # on links, about their origins


class Coordinate(NamedTuple):
    """A scalar function of `qpos`, such as a tendon's length, with its gradient."""

    value: Scalar
    gradient: Gradient
    wrenches: Wrenches = ()  # of a unit force along it, where that acts straight on links


def scaled(wrenches: Wrenches, scale: Scalar) -> Wrenches:
    return tuple((link, wrench * scale) for link, wrench in wrenches)


class ScalarForce(NamedTuple):
    """A force along a coordinate, such as an actuator's or a tendon's."""

    along: Coordinate
    force: Scalar
    slope: Scalar  # the force's derivative by the coordinate's velocity


def combined(*terms: tuple[Scalar, Gradient]) -> Gradient:
    """Return the sum of the gradients, each times its scale."""
    total: Gradient = {}
    for scale, gradient in terms:
        total |= {dof: total.get(dof, 0.0) + scale * entry for dof, entry in gradient.items()}
    return total


def rate_of(gradient: Gradient, qvel: Sequence[Scalar]) -> Scalar:
    """Return gradient · qvel: how fast the coordinate changes."""
    return sum((entry * qvel[dof] for dof, entry in gradient.items()), 0.0)


def joint_loads(
    tree: KinematicTree, scalar_forces: Iterable[ScalarForce], start: Sequence[Scalar]
) -> tuple[list[Scalar], dict[tuple[int, int], Scalar]]:
    """Return `start` plus the joint forces, and the lower triangle of −∂ forces / ∂ qvel.

    As in MuJoCo, a force across branches of the tree adds nothing to that derivative.
    """
    forces = list(start)
    damping: dict[tuple[int, int], Scalar] = defaultdict(float)
    for (_, gradient, _), force, slope in scalar_forces:
        one_branch = gradient and set(gradient) <= set(tree.chains[tree.dof_links[max(gradient)]])
        for i, entry in gradient.items():
            forces[i] = forces[i] + entry * force
            for j in gradient:
                if one_branch and j <= i:
                    damping[i, j] = damping[i, j] - slope * (entry * gradient[j])
    return forces, damping


class Motion:
    """The forward kinematics of one world: each link's pose and spatial velocity.

    Positions are measured from an origin that travels with each tree's root, so that float32 keeps its precision far
    from the world's origin. `mocap_poses` has the position and orientation of each mocap link.
    """

    def __init__(
        self,
        tree: KinematicTree,
        qpos: Sequence[Scalar],
        qvel: Sequence[Scalar],
        mocap_poses: Mapping[int, tuple[Vec3, Quat]] | None = None,
    ) -> None:
        self.qpos = qpos
        self.qvel = qvel
        self.frames = Frames(tree, qpos, mocap_poses)
        self.velocities = self.frames.motions(qvel)

    def from_origin(self, marker: Marker) -> Transform:
        """Return a marker's pose in the world's axes, measured from the origin of its tree."""
        return self.frames.poses[marker.link] @ marker.offset

    def pose(self, marker: Marker) -> Transform:
        """Return a marker's pose in the world."""
        position, rotation = self.from_origin(marker)
        return Transform(self.frames.origins[marker.link] + position, rotation)

    def separation(self, marker: Marker, base: Marker) -> Vec3:
        """Return the vector from `base` to `marker`. Within one robot, the tree's origin drops out exactly."""
        origins = self.frames.origins[marker.link] - self.frames.origins[base.link]
        return origins + self.from_origin(marker).position - self.from_origin(base).position

    def orientation(self, marker: Marker) -> Quat:
        return self.frames.orientation(marker.link) @ marker.turn

    def velocity(self, marker: Marker, frame: str = "world") -> Velocity:
        """Return a marker's velocity, in the "world" or its "local" axes."""
        if frame not in ("world", "local"):
            raise unknown_name("frame", frame, ["world", "local"])
        position, rotation = self.from_origin(marker)
        motion = self.velocities[marker.link]
        if frame == "world":
            return Velocity(motion.at(position), motion.angular)
        spin = rotation.apply_transposed(motion.angular)
        for placed in self.frames.tree.joints_of[marker.link]:
            if placed.joint.kind == "free":  # Its qvel is already in the link's axes.
                spin = marker.offset.rotation.apply_transposed(Vec3(*(self.qvel[dof] for dof in placed.dofs[3:])))
        return Velocity(rotation.apply_transposed(motion.at(position)), spin)

    def wrench_at(self, marker: Marker, force: Vec3) -> Spatial:
        """Return the wrench of a force at a marker, about its link's origin. Both are in the world's axes."""
        return Spatial.along(force, self.from_origin(marker).position)

    def gradient(self, link: int, wrench: Spatial, apart_from: int = 0) -> Gradient:
        """Return the joint forces of a wrench on a link, leaving out the joints that also move `apart_from`."""
        chains = self.frames.tree.chains
        return {dof: self.frames.axes[dof].dot(wrench) for dof in chains[link] if dof not in chains[apart_from]}

    def acceleration(self, marker: Marker, of_link: Spatial) -> Vec3:
        """Return the linear acceleration of a marker's origin, from its link's spatial acceleration."""
        linear, angular = self.velocity(marker)
        return of_link.at(self.from_origin(marker).position).plus_cross(angular, linear)


def mocap_pose(state: State, body: K.Integer) -> tuple[Vec3, Quat]:
    """Return where this world has a mocap body."""
    return Vec3(*state.mocap_pos[K.index(), body]), Quat(*state.mocap_quat[K.index(), body]).normalised()


def motion_of(model: RigidModel, state: State, qpos: Sequence[Scalar], qvel: Sequence[Scalar]) -> Motion:
    """Return the forward kinematics, with the mocap bodies where this world has them."""
    mocap_poses = {link: mocap_pose(state, k) for k, link in enumerate(model.mocap_links)}
    return Motion(model.tree, qpos, qvel, mocap_poses)
