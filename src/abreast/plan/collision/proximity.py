"""What is near a robot, traced: distances between its covering spheres and other things, with their gradients."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3, Z, chosen
from abreast.kernel import Scalar
from abreast.plan.collision.bounds.sphere_approximation import cover
from abreast.plan.collision.parts import RobotTables
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.signed_distance_field import (
    SignedDistance,
    SignedDistanceField,
    excess,
    from_box_of,
    is_within,
)
from abreast.plan.collision.tables import CLUSTER, CLUSTER_PAIR, CORE, HEADER, NODE, PART, PART_PAIR, Tables


class SphereApproximation(NamedTuple):
    spheres: Any  # rows of CORE
    starts: Any  # by part, and one more

    @staticmethod
    def of(robot: RobotTables, device: K.Device) -> "SphereApproximation":
        spheres = [cover(part) for part in robot.parts]
        starts = np.cumsum([0, *map(len, spheres)]).astype(np.int32)
        return SphereApproximation(device.asarray(np.concatenate(spheres).astype(np.float32)), device.asarray(starts))


class Near(NamedTuple):
    distance: Scalar  # negative where they overlap
    gradient: list[Scalar]  # by joint
    push: Spatial  # a unit force that parts them, on the robot


class Other(NamedTuple):
    """Something that a part may come near."""

    pose: Transform
    gap: Callable[[Vec3, Scalar], SignedDistance]  # from a point in its frame, up to a limit
    frame: Scalar = 0  # that moves it


class Proximity:
    """Its loops visit the parts that come within `reach` of something in any lane. All lanes must be on.

    Args:
        sweep: the joints' changes over half of a stretch of motion, all of which then counts.
    """

    def __init__(
        self,
        tables: Tables,
        covers: SphereApproximation,
        placed: PlacedFrames,
        reach: Scalar,
        sweep: Sequence[Scalar] | None = None,
    ) -> None:
        self._tables, self._covers, self._placed, self._reach = tables, covers, placed, reach
        self._header, self._twists = HEADER.at(tables.header, 0), None if sweep is None else placed.twists(sweep)

    def clusters(self) -> Iterator[tuple[Any, Vec3]]:
        """Those that move, each with its centre."""
        for index in K.loop(self._header.moving_clusters):
            cluster = CLUSTER.at(self._tables.clusters, index)
            yield cluster, self._placed.poses[cluster.frame].apply(cluster.centre)

    def to_obstacles(self) -> Iterator[Near]:
        """The distances are less the scene's margin."""
        tables, field = self._tables, SignedDistanceField.of_tables(self._tables)
        reach = self._reach + field.margin
        for cluster, centre in self.clusters():
            for solid in field.near(centre, cluster.radius + reach):
                for k in K.loop(cluster.part, cluster.parts_end):
                    part = PART.at(tables.parts, k)
                    close = solid.nears(self._placed.poses[cluster.frame].apply(part.centre), part.radius + reach)
                    with K.when(K.any_lane(close) & (tables.allowed[solid.row.allowance, k] == 0)):
                        for near in self.between(k, cluster.frame, Other(solid.pose, solid.gap), reach):
                            yield near._replace(distance=near.distance - field.margin)

    def to_itself(self) -> Iterator[Near]:
        tables, poses, reach = self._tables, self._placed.poses, 0.5 * self._reach
        for index in K.loop(self._header.moving_cluster_pairs):
            pair = CLUSTER_PAIR.at(tables.cluster_pairs, index)
            first, second = (CLUSTER.at(tables.clusters, k) for k in (pair.first, pair.second))
            T_world_a, T_world_b = poses[first.frame], poses[second.frame]

            def nears(a: Any, b: Any) -> Scalar:
                centre = T_world_b.rotation.apply_transposed(T_world_a.apply(a.centre) - T_world_b.position)
                return K.any_lane(is_within(excess(centre - b.box_centre, b.box_half), a.radius + b.rim + reach))

            with K.when(nears(first, second)):
                for k in K.loop(pair.pair, pair.pairs_end):
                    parts = PART_PAIR.at(tables.part_pairs, k)
                    a, b = parts.first, parts.second
                    with K.when(nears(PART.at(tables.parts, a), PART.at(tables.parts, b)) & ~parts.excused):
                        other = Other(T_world_b, lambda point, limit: self._from_part(b, point, limit), second.frame)
                        yield from self.between(a, first.frame, other, reach)

    def _spheres(self, part: Scalar) -> Iterator[tuple[Vec3, Scalar]]:
        for k in K.loop(self._covers.starts[part], self._covers.starts[part + 1]):
            sphere = CORE.at(self._covers.spheres, k)
            yield sphere.centre, sphere.radius

    def _from_part(self, index: Scalar, point: Vec3, limit: Scalar) -> SignedDistance:
        """A primitive is taken as it is: spheres would cover a wide one badly."""
        part, best = PART.at(self._tables.parts, index), K.Var((limit, Z))
        with K.when(
            K.any_lane(is_within(excess(point - part.box_centre, part.box_half), part.rim + K.clip(limit, 0.0)))
        ):
            root = NODE.at(self._tables.nodes, part.root)
            primitive = (root.children == 0) & (root.vertex_rows == 0)
            with K.when(primitive):
                best.value = from_box_of(root, point)
            with K.when(~primitive):
                for centre, radius in self._spheres(index):
                    distance = (point - centre).norm() - radius
                    best.value = chosen(distance < best.value[0], (distance, point - centre), best.value)
        return best.value[0], best.value[1].unit(Z)

    def between(self, part: Scalar, frame: Scalar, other: Other, reach: Scalar) -> Iterator[Near]:
        """A block that runs if any lane has the part within reach. It gives each lane's nearest sphere."""
        T_other_part = other.pose.inverse() @ self._placed.poses[frame]
        best = K.Var((reach, Vec3(), 0.0))
        for centre, radius in self._spheres(part):
            point = T_other_part.apply(centre)
            distance = other.gap(point, best.value[0] + radius)[0] - radius
            best.value = chosen(distance < best.value[0] - 1e-6, (distance, point, radius), best.value)
        least, point, radius = best.value
        with K.when(K.any_lane(least < reach)):
            distance, direction = other.gap(point, reach + radius)
            if self._twists is not None:
                # Go along the stretch as far as that brings the sphere nearer to the point that it faces.
                place = other.pose.apply(point)
                travel = self._twists[frame].at(place) - self._twists[other.frame].at(place)
                travel = other.pose.rotation.apply_transposed(travel)
                share = -K.clip(distance, radius) * direction.dot(travel) / (travel.dot(travel) + 1e-12)
                point = point + travel * K.clip(share, -1.0, 1.0)
                distance, direction = other.gap(point, reach + radius)
            push = Spatial.along(other.pose.rotation.apply(direction), other.pose.apply(point))
            push = push * (least < reach).astype(K.real())
            distance = K.where(least < reach, distance - radius, reach)
            yield Near(distance, self._placed.joint_forces(push, frame, other.frame), push)
