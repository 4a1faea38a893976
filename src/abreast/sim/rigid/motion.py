"""The poses and velocities of frames on the links, and the gradients of lengths that depend on them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from abreast.errors import unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.forward_kinematics import Frames
from abreast.model.tree import Tree
from abreast.sim.rigid.mechanism import Marker


class Velocity(NamedTuple):
    """Of a frame's origin, in m/s, and of its axes, in rad/s."""

    linear: Any
    angular: Any


Gradient = dict[int, Scalar]  # by degree of freedom
Wrenches = tuple[tuple[int, Spatial], ...]  # on links, about their origins


class Coordinate(NamedTuple):
    value: Scalar
    gradient: Gradient
    wrenches: Wrenches = ()  # of a unit force along it, where that acts straight on links


def scaled(wrenches: Wrenches, scale: Scalar) -> Wrenches:
    return tuple((link, wrench * scale) for link, wrench in wrenches)


class Pull(NamedTuple):
    """A force along a coordinate."""

    along: Coordinate
    force: Scalar
    slope: Scalar  # by the coordinate's rate


def combined(*terms: tuple[Scalar, Gradient]) -> Gradient:
    total: Gradient = {}
    for scale, gradient in terms:
        total |= {dof: total.get(dof, 0.0) + scale * entry for dof, entry in gradient.items()}
    return total


def rate_of(gradient: Gradient, qvel: Sequence[Scalar]) -> Scalar:
    return sum((entry * qvel[dof] for dof, entry in gradient.items()), 0.0)


def joint_loads(
    tree: Tree, pulls: Iterable[Pull], start: Sequence[Scalar]
) -> tuple[list[Scalar], dict[tuple[int, int], Scalar]]:
    """The joint forces, and minus their derivatives by `qvel`. As in MuJoCo, a pull across branches has none."""
    forces, damping = list(start), defaultdict(float)  # type: ignore[var-annotated]
    for (_, gradient, _), force, slope in pulls:
        one_branch = gradient and set(gradient) <= set(tree.chains[tree.dof_links[max(gradient)]])
        for i, entry in gradient.items():
            forces[i] = forces[i] + entry * force
            for j in (j for j in gradient if j <= i and one_branch):
                damping[i, j] = damping[i, j] - slope * (entry * gradient[j])
    return forces, damping


class Motion:
    def __init__(
        self,
        tree: Tree,
        qpos: Sequence[Scalar],
        qvel: Sequence[Scalar],
        held: Mapping[int, tuple[Vec3, Quat]] | None = None,
    ) -> None:
        self.qpos, self.qvel, self.frames = qpos, qvel, Frames(tree, qpos, held)
        self.velocities = self.frames.motions(qvel)

    def from_origin(self, marker: Marker) -> Transform:
        return self.frames.poses[marker.link] @ marker.offset

    def pose(self, marker: Marker) -> Transform:
        position, rotation = self.from_origin(marker)
        return Transform(self.frames.origins[marker.link] + position, rotation)

    def separation(self, marker: Marker, base: Marker) -> Vec3:
        """From `base` to `marker`. Within one robot, its distance from the world's origin drops out exactly."""
        origins = self.frames.origins[marker.link] - self.frames.origins[base.link]
        return origins + self.from_origin(marker).position - self.from_origin(base).position

    def orientation(self, marker: Marker) -> Quat:
        return self.frames.orientation(marker.link) @ marker.turn

    def velocity(self, marker: Marker, frame: str = "world") -> Velocity:
        if frame not in ("world", "local"):
            raise unknown_name("frame", frame, ["world", "local"])
        (position, rotation), motion = self.from_origin(marker), self.velocities[marker.link]
        if frame == "world":
            return Velocity(motion.at(position), motion.angular)
        spin = rotation.apply_transposed(motion.angular)
        for placed in (own for own in self.frames.tree.joints_of[marker.link] if own.joint.kind == "free"):
            spin = marker.offset.rotation.apply_transposed(Vec3(*(self.qvel[dof] for dof in placed.dofs[3:])))
        return Velocity(rotation.apply_transposed(motion.at(position)), spin)

    def push(self, marker: Marker, force: Vec3) -> Spatial:
        return Spatial.along(force, self.from_origin(marker).position)

    def gradient(self, link: int, wrench: Spatial, apart_from: int = 0) -> Gradient:
        """The joint forces of a wrench on a link, less those of the joints that also move the link `apart_from`."""
        chains = self.frames.tree.chains
        return {dof: self.frames.axes[dof].dot(wrench) for dof in chains[link] if dof not in chains[apart_from]}

    def acceleration(self, marker: Marker, of_link: Spatial) -> Vec3:
        """Of the marker's origin, from its link's spatial acceleration."""
        linear, angular = self.velocity(marker)
        return of_link.at(self.from_origin(marker).position).plus_cross(angular, linear)
