"""A tree of boxes over a mesh's triangles. The lanes hold a node's children or a leaf's triangles, and test in turn
each of the group's rays that reaches it. A ray in each lane was measured to be slower, since they part near the leaves.

A node has as many children as a group has lanes. The tree is complete below its root, so it needs no pointers:
with w lanes, node k's children are wk + 1 to wk + w.
"""

import math
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.hull import Store, StoreBuilder
from abreast.geometry.rays import Hit, Ray, common, hit_on_triangle
from abreast.geometry.vector import Vec3, Z, choose
from abreast.kernel import Scalar
from abreast.kernel.lang.crosslane import ballot
from abreast.kernel.lang.flow import each_bit
from abreast.kernel.lang.pytree import leaves, rebuild


def halved(points: np.ndarray, levels: int, bounds: np.ndarray) -> np.ndarray:
    """An order in which the runs between `bounds` are compact."""
    order = np.arange(len(points))
    for level in range(levels):
        edges = bounds[:: 2 ** (levels - level)]
        own, starts, run = (
            points[order],
            edges[:-1].clip(max=len(points) - 1),
            np.repeat(range(2**level), np.diff(edges)),
        )
        low = np.minimum.reduceat(own, starts)
        extents = np.maximum.reduceat(own, starts) - low
        axis = extents.argmax(1)
        along = (own - low[run])[range(len(own)), axis[run]] / (2 * extents.max(1)[run] + 1e-300)
        order = order[np.argsort(run + along)]
    return order


class Bvh(NamedTuple):
    boxes: Scalar = 0  # among the reals: for each inner node, its children's centres and half extents, as (6, lanes)
    triangles: Scalar = 0  # among the reals: for each leaf, its corners and their two edges, as (9, lanes)
    twigs: Scalar = 0  # the number of the first node whose children are leaves

    @staticmethod
    def of(corners: np.ndarray, lanes: int, builder: StoreBuilder) -> "Bvh":
        """`corners` is (triangles, 3, 3)."""
        halvings = max(1, math.ceil(math.log2(len(corners) / lanes)))
        corners = np.resize(corners, (max(len(corners), 2**halvings), 3, 3))
        bounds = np.arange(2**halvings + 1) * len(corners) // 2**halvings
        members = np.minimum(bounds[:-1, None] + np.arange(lanes), bounds[1:, None] - 1)
        corners, levels = corners[halved(corners.mean(1), halvings, bounds)[members]], list[np.ndarray]()
        low, high, slack = corners.min((1, 2)), corners.max((1, 2)), 2e-6 * abs(corners).max()
        for depth in range(-(-halvings // (lanes.bit_length() - 1)), 0, -1):
            room = lanes**depth if levels else max(len(low), lanes)
            level = np.tile([0.0, 0.0, 0.0, -1e9, -1e9, -1e9], (room, 1))  # No ray meets these.
            level[: len(low)] = np.c_[(low + high) / 2, (high - low) / 2 + slack]
            levels.insert(0, level.reshape(-1, lanes, 6).transpose(0, 2, 1))
            starts = range(0, len(low), lanes)
            low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
        corners[:, :, 1:] -= corners[:, :, :1]
        boxes, triangles = (builder.add(own, 16) for own in (np.concatenate(levels), corners.transpose(0, 2, 3, 1)))
        return Bvh(boxes, triangles, sum(map(len, levels[:-1])))

    def first_hit(self, store: Store, ray: Ray) -> Hit:
        """The tree must be the same in every lane."""
        rays, wanted = _Rays(ray), ballot(True).astype(K.int32)
        with K.every_lane():
            self._walk(store, rays, wanted)
        place = rays.found[K.lane()]
        _, one, other = _vectors(store, self.triangles + K.clip(place, 0), 3)
        return Hit(rays.far[K.lane()], choose(place >= 0, one.cross(other), Z))

    def _walk(self, store: Store, rays: "_Rays", wanted: Scalar) -> None:
        """Nearest child first. For each child, a row of the stack has a bit for each ray, and the first entry."""
        deepest = 1 + 30 // (K.lanes().bit_length() - 1)
        entries, callers = K.Scratch(deepest), K.Scratch(deepest, K.int32)
        firsts = K.Scratch(deepest, K.int32, uniform=True)
        node, bits, top = K.Var(0, uniform=True), K.Var(wanted, uniform=True), K.Var(0, uniform=True)
        entries[0], callers[0], firsts[0] = 0.0, 0, 0  # Taking from this row ends the walk.

        for _ in K.while_any(lambda: bits.value != 0):
            least, met = self._children_met(store, rays, node.value, bits.value)
            with K.when(node.value < self.twigs):
                row = top.value + 1
                entries[row], callers[row], firsts[row] = least, met, K.lanes() * node.value + 1
                top.value = K.where(K.any_lane(met != 0), row, top.value)
            with K.when(node.value >= self.twigs):
                # In any order, and with no branch on their triangles, so that all are fetched at once.
                for child in K.each_lane(met != 0):
                    self._test_leaf(store, rays, K.lanes() * (node.value - self.twigs) + child, K.from_lane(met, child))
            nearest = K.lane_argmin(left := entries[top.value])
            node.value, bits.value = firsts[top.value] + nearest, K.from_lane(callers[top.value], nearest)
            entries[top.value] = K.where(K.lane() == nearest, math.inf, left)
            top.value -= K.where(K.count_lanes(left < math.inf) > 1, 0, 1)

    def _children_met(self, store: Store, rays: "_Rays", node: Scalar, bits: Scalar) -> tuple[Scalar, Scalar]:
        """For each child: the least distance at which one of these rays enters it, and the bits of all that do."""
        centre, half = _vectors(store, self.boxes + 6 * K.lanes() * node + K.lane(), 2)
        least, met = K.Var(math.inf), K.Var(0)
        for k in each_bit(bits.astype(K.uint32)):
            ray, inverses, rates = rays[k]
            middles = [x * inverse for x, inverse in zip(centre - ray.start, inverses, strict=True)]
            spans = [(x - own * rate, x + own * rate) for x, own, rate in zip(middles, half, rates, strict=True)]
            enters, ends = common([*spans, (ray.near, ray.far)])
            least.value = K.clip(least.value, high=K.where(enters <= ends, enters, math.inf))
            met.value |= K.where(enters <= ends, 1 << k, 0)
        return least.value, met.value

    def _test_leaf(self, store: Store, rays: "_Rays", leaf: Scalar, bits: Scalar) -> None:
        start = 9 * K.lanes() * leaf
        corner, one, other = _vectors(store, self.triangles + start + K.lane(), 3)
        for k in each_bit(bits.astype(K.uint32)):
            ray, *_ = rays[k]
            distances = hit_on_triangle(corner, one, other, ray, Hit(ray.far, Z)).distance
            rays.far[k] = nearest = K.lane_min(distances)
            rays.found[k] = K.where(nearest < ray.far, start + K.first_lane(distances == nearest), rays.found[k])


class _Rays:
    """The group's rays, where every lane can read each. `found` is where the nearest triangle so far starts, or -1."""

    def __init__(self, ray: Ray) -> None:
        inverses = [1.0 / K.copysign(abs(x) + 1e-20, x) for x in ray.way]
        values = ray, inverses, list(map(abs, inverses))
        self._columns = rebuild(values, (K.Scratch(K.lanes(), uniform=True) for _ in leaves(values)))
        self.far, self.found = self._columns[0].far, K.Scratch(K.lanes(), K.int32, uniform=True)
        for k in K.each_lane(True):
            for column, value in zip([*leaves(self._columns), self.found], [*leaves(values), -1], strict=True):
                column[k] = K.from_lane(value, k)

    def __getitem__(self, k: Scalar) -> tuple[Ray, list[Scalar], list[Scalar]]:
        """With the inverses of its direction's components, and their sizes."""
        return rebuild(self._columns, (column[k] for column in leaves(self._columns)))


def _vectors(store: Store, start: Scalar, count: int) -> list[Vec3]:
    return [Vec3(*(store.reals[start + K.lanes() * (3 * k + axis)] for axis in range(3))) for k in range(count)]
