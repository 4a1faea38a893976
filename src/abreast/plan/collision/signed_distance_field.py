"""The signed distance from a point to a scene's obstacles, in a kernel."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.gjk import Separation, nearest_points
from abreast.geometry.sdf import SignedDistance, excess_over_box, is_within, rounded_box_distance
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, Z, chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.dtypes import as_dtype
from abreast.plan.collision.convex_bounds import ConvexBound, TreeTraversal
from abreast.plan.collision.cube_tree import cube_tree_distance, is_cube_tree
from abreast.plan.collision.tables import HEADER, NODE, OBSTACLE, CollisionTables, TracedRow
from abreast.plan.scene import Scene, checked_scene

_STACK = 128
_SIZE = 5.0  # metres. GJK's tolerance is two millionths of this.


def node_box_distance(node: TracedRow, point: Vec3) -> SignedDistance:
    """Returns the signed distance from a point to a node's rounded box, both in the tree's frame."""
    axes = node.axes
    distance, direction = rounded_box_distance(
        axes.apply_transposed(point - node.centre), node.half, node.disc, node.ball
    )
    return distance, axes.apply(direction)


def _never_empty(table: np.ndarray, device: K.Device) -> Any:
    """Copies a table to the device with an extra row and column, so that a kernel can always read it."""
    rows, columns = table.shape
    array = device.zeros((rows + 1, columns + 1), as_dtype(table.dtype))
    array[:rows, :columns] = table
    return array


class SignedDistanceField(NamedTuple):
    """The obstacles of a scene, as an argument of a kernel.

    Primitives and voxel maps are solid. Inside a convex mesh or a convex piece, the depth is that in the box around it.
    Other meshes are surfaces, so the distance is positive on both of their sides.
    """

    obstacles: Any
    nodes: Any
    vertices: Any
    obstacle_count: Integer
    first_node: Integer = 0  # of the scene's trees, which may follow a robot's
    first_vertex: Integer = 0
    margin: Scalar = 0.0

    @staticmethod
    def of_tables(tables: CollisionTables) -> "SignedDistanceField":
        """Returns the field of the scene in a planner's tables, in a kernel."""
        header = HEADER.at(tables.header, 0)
        fields = header.obstacles, header.scene_node, header.scene_vertex
        return SignedDistanceField(tables.obstacles, tables.nodes, tables.vertices, *fields, header.margin)

    @staticmethod
    def of_scene(scene: Scene | None, device: K.Device) -> "SignedDistanceField":
        """Copies a scene to the device, for planners that have no robot's tables."""
        scene = checked_scene(scene)
        if scene.attached:
            raise AbreastError(f"This planner has no link to hold {next(iter(scene.attached))!r}. Detach it.")
        packed = scene.packed()
        nodes, vertices, obstacles = (
            _never_empty(table, device) for table in (packed.nodes, packed.vertices, packed.obstacles)
        )
        return SignedDistanceField(obstacles, nodes, vertices, len(packed.names), 0, 0, packed.margin)

    def near(self, centre: Vec3, radius: Scalar) -> Iterator["ObstacleDistance"]:
        """Is a traced loop over the obstacles that may touch the sphere of any lane. All lanes must be on."""
        middle = Vec3(*(K.from_lane(x, 0) for x in centre))
        group_radius = K.lane_max((centre - middle).norm() + radius)
        for first in K.loop(0, self.obstacle_count, K.lanes()):
            block = ObstacleDistance(self, OBSTACLE.in_blocks(self.obstacles, first, K.lane()))
            for lane in K.each_lane(block.is_near(middle, group_radius) & (first + K.lane() < self.obstacle_count)):
                obstacle = ObstacleDistance(self, OBSTACLE.in_blocks(self.obstacles, first + lane))
                with K.when(K.any_lane(obstacle.is_near(centre, radius))):
                    yield obstacle

    def distance(self, point: Vec3, limit: Scalar) -> Scalar:
        """Returns the signed distance to the nearest obstacle, up to `limit`."""
        least = K.Var(limit)
        for number in K.loop(self.obstacle_count):
            obstacle = ObstacleDistance(self, OBSTACLE.in_blocks(self.obstacles, number))
            with K.when(obstacle.is_near(point, K.clip(least.value, 0.0))):
                least.value = K.minimum(obstacle.signed_distance(obstacle.local(point), least.value)[0], least.value)
        return least.value


class ObstacleDistance:
    """Measures distances to one obstacle. `pose` is the frame of the obstacle's box in the world."""

    def __init__(self, sdf: SignedDistanceField, row: TracedRow) -> None:
        self._sdf = sdf
        self.row = row
        self.pose = Transform(row.position, row.rotation)
        self._half = row.half
        self._disc = row.disc
        self._ball = row.ball
        self._is_primitive = row.primitive

    def local(self, point: Vec3) -> Vec3:
        """Converts a point from the world's frame to that of `pose`."""
        return self.pose.rotation.apply_transposed(point - self.pose.position)

    def is_near(self, point: Vec3, radius: Scalar) -> Condition:
        """Returns whether a sphere in the world's frame touches the obstacle's box."""
        return is_within(excess_over_box(self.local(point), self._half), radius + self._ball)

    def signed_distance(self, local: Vec3, limit: Scalar) -> SignedDistance:
        """Returns the distance and its gradient in the frame of `pose`.

        A distance beyond `limit` may be cut to that.
        """
        distance = K.Var(rounded_box_distance(local, self._half, self._disc, self._ball))
        with K.when(~self._is_primitive):
            sdf = self._sdf
            root = NODE.at(sdf.nodes, sdf.first_node + self.row.root)
            with K.when(is_cube_tree(root)):
                distance.value = cube_tree_distance(
                    sdf.vertices, sdf.first_vertex + self.row.vertex, root, local, limit
                )
            with K.when(K.logical_not(is_cube_tree(root))):
                distance.value = self._tree_distance(local, limit)
        return distance.value

    def _tree_distance(self, point: Vec3, limit: Scalar) -> SignedDistance:
        """Finds the nearest leaf by branch and bound."""
        sdf = self._sdf
        best = K.Var((limit, Z))
        for node, push_children in TreeTraversal(sdf.nodes, _STACK).nodes(sdf.first_node + self.row.root):
            bound = K.Var(node_box_distance(node, point))
            with K.when(K.any_lane(bound.value[0] < best.value[0])):
                push_children()
                with K.when(node.children == 0):
                    with K.when(node.vertex_rows > 0):
                        hull = ConvexBound(node, sdf.vertices, sdf.first_vertex + self.row.vertex)
                        offset = _offset_from_hull(hull, point, K.clip(best.value[0], 0.0) + node.ball)
                        outside = offset.norm() - node.ball, offset.unit(Z)
                        # GJK gives no depth, so inside a hull the depth in its box stands in.
                        bound.value = chosen(
                            outside[0] > 1e-6, outside, (K.clip(bound.value[0], None, 0.0), bound.value[1])
                        )
                    best.value = chosen(bound.value[0] < best.value[0], bound.value, best.value)
        return best.value


def _offset_from_hull(hull: ConvexBound, point: Vec3, limit: Scalar) -> Vec3:
    """Returns the vector to the point from the hull's nearest point, or from any point if that is beyond `limit`."""
    start = hull.any_point()
    return -nearest_points(lambda _: point, hull.support, Separation(point, start - point), _SIZE, limit)[0].a_to_b
