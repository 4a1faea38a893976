"""The signed distance from a point to a scene's obstacles, traced."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.gjk import Gap, nearest_points
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, Z, chosen
from abreast.kernel import Scalar
from abreast.kernel.lang.dtypes import as_dtype
from abreast.plan.collision.convex_bounds import Bound
from abreast.plan.collision.tables import HEADER, NODE, OBSTACLE, Tables
from abreast.plan.scene import Scene, checked_scene

_STACK = 128
_SIZE = 5.0  # metres. GJK stops within two millionths of it.

SignedDistance = tuple[Scalar, Vec3]  # with the direction in which it grows


def excess(point: Vec3, half: Vec3) -> Vec3:
    """By how much a point is outside a box, along each axis."""
    return Vec3(*(K.clip(abs(x) - limit, 0.0) for x, limit in zip(point, half, strict=True)))


def is_within(offset: Vec3, distance: Scalar) -> Scalar:
    return offset.dot(offset) <= distance * distance


def _from_corner(a: Scalar, b: Scalar) -> Scalar:
    """The signed distance from the quadrant where both are negative."""
    greater, x, y = K.where(a > b, a, b), K.clip(a, 0.0), K.clip(b, 0.0)
    return K.where(greater > 0, K.sqrt(x * x + y * y), greater)


def from_primitive(point: Vec3, half: Vec3, disc: Scalar, ball: Scalar) -> SignedDistance:
    """Of a box whose edges along z are rounded by `disc`, and all of it by `ball`."""

    def distance(own: Vec3) -> Scalar:
        across = _from_corner(abs(own.x) - (half.x - disc), abs(own.y) - (half.y - disc)) - disc
        return _from_corner(across, abs(own.z) - half.z) - ball

    return K.gradient(distance, point)


def from_box_of(node: Any, point: Vec3) -> SignedDistance:
    axes = node.axes
    distance, direction = from_primitive(axes.apply_transposed(point - node.centre), node.half, node.disc, node.ball)
    return distance, axes.apply(direction)


def _never_empty(table: np.ndarray, device: K.Device) -> Any:
    rows, columns = table.shape
    array = device.zeros((rows + 1, columns + 1), as_dtype(table.dtype))
    array[:rows, :columns] = table
    return array


class SignedDistanceField(NamedTuple):
    """Primitives are solid. Inside a convex mesh the depth is that in its box, and other meshes are surfaces."""

    obstacles: Any
    nodes: Any
    vertices: Any
    count: Any
    first_node: Any = 0
    first_vertex: Any = 0
    margin: Any = 0.0

    @staticmethod
    def of_tables(tables: Tables) -> "SignedDistanceField":
        header = HEADER.at(tables.header, 0)
        places = header.obstacles, header.scene_node, header.scene_vertex
        return SignedDistanceField(tables.obstacles, tables.nodes, tables.vertices, *places, header.margin)

    @staticmethod
    def of_scene(scene: Scene | None, device: K.Device) -> "SignedDistanceField":
        """As a kernel's argument."""
        scene = checked_scene(scene)
        if scene.attached:
            raise AbreastError(f"This planner has no link to hold {next(iter(scene.attached))!r}. Detach it.")
        packed = scene.packed()
        nodes, vertices, obstacles = (_never_empty(own, device) for own in packed[1:4])
        return SignedDistanceField(obstacles, nodes, vertices, len(packed.names), 0, 0, packed.margin)

    def near(self, centre: Vec3, radius: Scalar) -> Iterator["FieldObstacle"]:
        """A loop over the obstacles that may touch any lane's sphere. All lanes must be on."""
        middle = Vec3(*(K.from_lane(x, 0) for x in centre))
        around = K.lane_max((centre - middle).norm() + radius)
        for first in K.loop(0, self.count, K.lanes()):
            some = FieldObstacle(self, OBSTACLE.in_blocks(self.obstacles, first, K.lane()))
            for lane in K.each_lane(some.nears(middle, around) & (first + K.lane() < self.count)):
                solid = FieldObstacle(self, OBSTACLE.in_blocks(self.obstacles, first + lane))
                with K.when(K.any_lane(solid.nears(centre, radius))):
                    yield solid

    def distance(self, point: Vec3, limit: Scalar) -> Scalar:
        """To the nearest obstacle, up to `limit`."""
        least = K.Var(limit)
        for number in K.loop(self.count):
            solid = FieldObstacle(self, OBSTACLE.in_blocks(self.obstacles, number))
            with K.when(solid.nears(point, K.clip(least.value, 0.0))):
                least.value = K.minimum(solid.gap(solid.local(point), least.value)[0], least.value)
        return least.value


class FieldObstacle:
    """One obstacle."""

    def __init__(self, field: SignedDistanceField, row: Any) -> None:
        self._field, self.row = field, row
        self.pose = Transform(row.position, row.rotation)
        self._half, self._disc, self._ball, self._primitive = row.half, row.disc, row.ball, row.primitive

    def local(self, point: Vec3) -> Vec3:
        return self.pose.rotation.apply_transposed(point - self.pose.position)

    def nears(self, point: Vec3, radius: Scalar) -> Scalar:
        return is_within(excess(self.local(point), self._half), radius + self._ball)

    def gap(self, local: Vec3, limit: Scalar) -> SignedDistance:
        """In its own frame. A distance beyond `limit` may be given as that."""
        found = K.Var(from_primitive(local, self._half, self._disc, self._ball))
        with K.when(~self._primitive):
            found.value = self._from_tree(local, limit)
        return found.value

    def _from_tree(self, point: Vec3, limit: Scalar) -> SignedDistance:
        field, best = self._field, K.Var((limit, Z))
        stack, depth = K.Scratch(_STACK, K.int32, uniform=True), K.Var(1, uniform=True)
        stack[0] = field.first_node + self.row.root
        for _ in K.while_any(lambda: depth.value > 0):
            top = depth.value = depth.value - 1
            index = stack[top]
            node = NODE.at(field.nodes, index)
            bound = K.Var(from_box_of(node, point))
            with K.when(K.any_lane(bound.value[0] < best.value[0])):
                for k in K.loop(node.children):
                    stack[top + k] = index + node.child + k
                depth.value = top + node.children
                with K.when(node.children == 0):
                    with K.when(node.vertex_rows > 0):
                        hull = Bound(node, field.vertices, field.first_vertex + self.row.vertex)
                        offset = _from_hull(hull, point, K.clip(best.value[0], 0.0) + node.ball)
                        outside = (offset.norm() - node.ball, offset.unit(Z))
                        bound.value = chosen(
                            outside[0] > 1e-6, outside, (K.clip(bound.value[0], None, 0.0), bound.value[1])
                        )
                    best.value = chosen(bound.value[0] < best.value[0], bound.value, best.value)
        return best.value


def _from_hull(hull: Bound, point: Vec3, limit: Scalar) -> Vec3:
    """To the point, from the hull's nearest. If that is beyond `limit`, from any point of it."""
    start = hull.any_point()
    return -nearest_points(lambda _: point, hull.support, Gap(point, start - point), _SIZE, limit)[0].a_to_b
