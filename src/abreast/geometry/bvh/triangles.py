"""Casts rays at a mesh, through a hierarchy of axis-aligned boxes around its triangles.

The lanes hold a node's children or a leaf's triangles, and test in turn each of the group's rays that reaches the node.
One ray in each lane was measured to be slower, because rays diverge near the leaves.

A node has as many children as a group has lanes. The tree is complete below its root, so it needs no pointers: with w
lanes, the children of node k are wk + 1 to wk + w.
"""

import math
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.bvh.builder import compact_order, parent_boxes
from abreast.geometry.intervals import intersection
from abreast.geometry.rays import Hit, Ray, hit_on_triangle
from abreast.geometry.store import Store, StoreBuilder
from abreast.geometry.vector import Vec3, Z, choose
from abreast.kernel import Integer, Scalar
from abreast.kernel.lang.crosslane import ballot
from abreast.kernel.lang.flow import each_bit
from abreast.kernel.lang.pytree import leaves, rebuild

_EMPTY_BOX = (0.0, 0.0, 0.0, -1e9, -1e9, -1e9)  # No ray meets a box with negative half edges.


class TriangleBvh(NamedTuple):
    """Says where a mesh's hierarchy is among the reals of a `Store`."""

    boxes: Integer = 0  # the offset of the inner nodes. Each holds its children's centres and half edges, (6, lanes).
    triangles: Integer = 0  # the offset of the leaves. Each holds a corner and two edges of each triangle, (9, lanes).
    first_leaf_parent: Integer = 0  # the number of the first node whose children are leaves

    @staticmethod
    def of(corners: np.ndarray, lanes: int, builder: StoreBuilder) -> "TriangleBvh":
        """Builds the hierarchy over triangles (n, 3, 3) for groups of so many lanes, and adds it to the store."""
        halvings = max(1, math.ceil(math.log2(len(corners) / lanes)))
        corners = np.resize(corners, (max(len(corners), 2**halvings), 3, 3))
        bounds = np.arange(2**halvings + 1) * len(corners) // 2**halvings
        members = np.minimum(bounds[:-1, None] + np.arange(lanes), bounds[1:, None] - 1)
        corners = corners[compact_order(corners.mean(1), bounds)[members]]
        levels: list[np.ndarray] = []
        low = corners.min((1, 2))
        high = corners.max((1, 2))
        slack = 2e-6 * abs(corners).max()
        for depth in range(-(-halvings // (lanes.bit_length() - 1)), 0, -1):
            capacity = lanes**depth if levels else max(len(low), lanes)
            level = np.tile(_EMPTY_BOX, (capacity, 1))
            level[: len(low)] = np.c_[(low + high) / 2, (high - low) / 2 + slack]
            levels.insert(0, level.reshape(-1, lanes, 6).transpose(0, 2, 1))
            low, high = parent_boxes(low, high, lanes)
        corners[:, :, 1:] -= corners[:, :, :1]
        boxes = builder.add(np.concatenate(levels), align=16)
        triangles = builder.add(corners.transpose(0, 2, 3, 1), align=16)
        return TriangleBvh(boxes, triangles, sum(map(len, levels[:-1])))

    def first_hit(self, store: Store, ray: Ray) -> Hit:
        """Returns each lane's nearest hit. The hierarchy must be the same in every lane."""
        rays = _RayPacket(ray)
        active_rays = ballot(True).astype(K.int32)
        with K.every_lane():
            self._traverse(store, rays, active_rays)
        offset = rays.triangle[K.lane()]
        _, first_edge, second_edge = _vectors(store, self.triangles + K.clip(offset, 0), 3)
        return Hit(rays.far[K.lane()], choose(offset >= 0, first_edge.cross(second_edge), Z))

    def _traverse(self, store: Store, rays: "_RayPacket", active_rays: Integer) -> None:
        """Visits nodes depth first, and the nearest child first.

        A row of the stack holds one node's children, one in each lane: a bit for each ray that meets the child, and the
        least distance at which one of those rays enters it.
        """
        max_depth = 1 + 30 // (K.lanes().bit_length() - 1)
        entry_distances = K.Scratch(max_depth)
        ray_masks = K.Scratch(max_depth, K.int32)
        first_children = K.Scratch(max_depth, K.int32, uniform=True)
        node = K.Var(0, uniform=True)
        bits = K.Var(active_rays, uniform=True)
        top = K.Var(0, uniform=True)
        entry_distances[0], ray_masks[0], first_children[0] = 0.0, 0, 0  # Taking from this row ends the walk.

        for _ in K.while_any(lambda: bits.value != 0):
            least, hits = self._test_children(store, rays, node.value, bits.value)
            with K.when(node.value < self.first_leaf_parent):
                row = top.value + 1
                entry_distances[row], ray_masks[row], first_children[row] = least, hits, K.lanes() * node.value + 1
                top.value = K.where(K.any_lane(hits != 0), row, top.value)
            with K.when(node.value >= self.first_leaf_parent):
                # Leaves are tested in any order and without a branch, so that their cache misses overlap.
                for child in K.each_lane(hits != 0):
                    self._test_leaf(
                        store, rays, K.lanes() * (node.value - self.first_leaf_parent) + child, K.from_lane(hits, child)
                    )
            nearest = K.lane_argmin(left := entry_distances[top.value])
            node.value, bits.value = first_children[top.value] + nearest, K.from_lane(ray_masks[top.value], nearest)
            entry_distances[top.value] = K.where(K.lane() == nearest, math.inf, left)
            top.value -= K.where(K.count_lanes(left < math.inf) > 1, 0, 1)

    def _test_children(self, store: Store, rays: "_RayPacket", node: Integer, bits: Integer) -> tuple[Scalar, Integer]:
        """Returns for each child the least distance at which a ray of `bits` enters it, and the bits of all that do."""
        centre, half = _vectors(store, self.boxes + 6 * K.lanes() * node + K.lane(), 2)
        least = K.Var(math.inf)
        hits = K.Var(0)
        for k in each_bit(K.astype(bits, K.uint32)):
            ray, inverses, rates = rays[k]
            middles = [x * inverse for x, inverse in zip(centre - ray.origin, inverses, strict=True)]
            slabs = [
                (x - extent * rate, x + extent * rate) for x, extent, rate in zip(middles, half, rates, strict=True)
            ]
            enters, ends = intersection([*slabs, (ray.near, ray.far)])
            least.value = K.clip(least.value, high=K.where(enters <= ends, enters, math.inf))
            hits.value |= K.where(enters <= ends, 1 << k, 0)
        return least.value, hits.value

    def _test_leaf(self, store: Store, rays: "_RayPacket", leaf: Integer, bits: Integer) -> None:
        """Shortens each ray of `bits` to its nearest hit among the leaf's triangles."""
        start = 9 * K.lanes() * leaf
        corner, first_edge, second_edge = _vectors(store, self.triangles + start + K.lane(), 3)
        for k in each_bit(K.astype(bits, K.uint32)):
            ray, *_ = rays[k]
            distances = hit_on_triangle(corner, first_edge, second_edge, ray, Hit(ray.far, Z)).distance
            rays.far[k] = nearest = K.lane_min(distances)
            rays.triangle[k] = K.where(nearest < ray.far, start + K.first_lane(distances == nearest), rays.triangle[k])


class _RayPacket:
    """Holds the group's rays where every lane can read each. `triangle` is the offset of a ray's nearest hit, or −1."""

    def __init__(self, ray: Ray) -> None:
        inverses = [1.0 / K.copysign(K.absolute(x) + 1e-20, x) for x in ray.direction]
        values = ray, inverses, list(map(K.absolute, inverses))
        self._columns = rebuild(values, (K.Scratch(K.lanes(), uniform=True) for _ in leaves(values)))
        self.far = self._columns[0].far
        self.triangle = K.Scratch(K.lanes(), K.int32, uniform=True)
        for k in K.each_lane(True):
            for column, value in zip([*leaves(self._columns), self.triangle], [*leaves(values), -1], strict=True):
                column[k] = K.from_lane(value, k)

    def __getitem__(self, k: Integer) -> tuple[Ray, list[Scalar], list[Scalar]]:
        """Returns ray k, the reciprocals of its direction's components, and their absolute values."""
        return rebuild(self._columns, (column[k] for column in leaves(self._columns)))


def _vectors(store: Store, start: Integer, count: int) -> list[Vec3]:
    """Loads `count` vectors whose components are a group's width apart."""
    return [Vec3(*(store.reals[start + K.lanes() * (3 * k + axis)] for axis in range(3))) for k in range(count)]
