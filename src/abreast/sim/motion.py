"""The poses and velocities of frames on the links, in the world."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from abreast.errors import unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.frames import Frames
from abreast.model.tree import Tree
from abreast.sim.mechanism import Marker


class Velocity(NamedTuple):
    """Of a frame's origin, in m/s, and of its axes, in rad/s."""

    linear: Any
    angular: Any


class Motion:
    def __init__(self, tree: Tree, qpos: Sequence[Scalar], qvel: Sequence[Scalar]) -> None:
        self.frames = Frames(tree, qpos)
        self.velocities = self.frames.motions(qvel)

    def _from_origin(self, marker: Marker) -> Transform:
        return self.frames.poses[marker.link] @ marker.offset

    def pose(self, marker: Marker) -> Transform:
        position, rotation = self._from_origin(marker)
        return Transform(self.frames.origins[marker.link] + position, rotation)

    def separation(self, marker: Marker, base: Marker) -> Vec3:
        """From `base` to `marker`. Within one robot, its distance from the world's origin drops out exactly."""
        origins = self.frames.origins[marker.link] - self.frames.origins[base.link]
        return origins + self._from_origin(marker).position - self._from_origin(base).position

    def orientation(self, marker: Marker) -> Quat:
        return self.frames.orientation(marker.link) @ marker.turn

    def velocity(self, marker: Marker, frame: str = "world") -> Velocity:
        if frame not in ("world", "local"):
            raise unknown_name("frame", frame, ["world", "local"])
        (position, rotation), motion = self._from_origin(marker), self.velocities[marker.link]
        parts = motion.at(position), motion.angular
        return Velocity(*(parts if frame == "world" else map(rotation.apply_transposed, parts)))

    def acceleration(self, marker: Marker, of_link: Spatial) -> Vec3:
        """Of the marker's origin, from its link's spatial acceleration."""
        linear, angular = self.velocity(marker)
        return of_link.at(self._from_origin(marker).position).plus_cross(angular, linear)
