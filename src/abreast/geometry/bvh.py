"""A tree of boxes over a mesh's triangles. A group's rays walk it together.

It is complete, so it needs no pointers: node k's children are 4k + 1 to 4k + 4. They share its triangles evenly.
"""

import math
from typing import NamedTuple

import numpy as np

from abreast import kernel as K
from abreast.geometry.hull import Store, StoreBuilder
from abreast.geometry.rays import Hit, Ray, common, hit_on_triangle
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar

_LEAF = 6  # triangles at most
_STACK = 64


def halved(points: np.ndarray, levels: int, bounds: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """An order in which the runs between `bounds` are compact, and the axis of each split, level by level."""
    order, axes = np.arange(len(points)), []
    for level in range(levels):
        edges = bounds[:: 2 ** (levels - level)]
        own, starts, run = (
            points[order],
            edges[:-1].clip(max=len(points) - 1),
            np.repeat(range(2**level), np.diff(edges)),
        )
        low = np.minimum.reduceat(own, starts)
        extents = np.maximum.reduceat(own, starts) - low
        axes.append(axis := extents.argmax(1))
        along = (own - low[run])[range(len(own)), axis[run]] / (2 * extents.max(1)[run] + 1e-300)
        order = order[np.argsort(run + along)]
    return order, axes


class Bvh(NamedTuple):
    boxes: Scalar = 0  # among the reals: a centre and half extents for each node but the root
    triangles: Scalar = 0  # among the reals: a corner and two edges
    splits: Scalar = 0  # among the integers: three axes for each inner node, then the leaves' bounds
    inner: Scalar = 0  # how many nodes are not leaves

    @staticmethod
    def of(corners: np.ndarray, builder: StoreBuilder) -> "Bvh":
        """`corners` is (triangles, 3, 3)."""
        depth = max(1, math.ceil(math.log(len(corners) / _LEAF, 4)))
        corners = np.resize(corners, (max(len(corners), 4**depth), 3, 3))
        bounds = np.arange(4**depth + 1) * len(corners) // 4**depth
        order, axes = halved(corners.mean(1), 2 * depth, bounds)
        corners, boxes, slack = corners[order], [], 2e-6 * abs(corners).max()
        lowest, highest = corners.min(1), corners.max(1)
        for level in range(1, depth + 1):
            starts = bounds[: -1 : 4 ** (depth - level)]
            low, high = np.minimum.reduceat(lowest, starts), np.maximum.reduceat(highest, starts)
            boxes.append(np.c_[(low + high) / 2, (high - low) / 2 + slack])
        splits = np.concatenate([np.c_[axes[k], axes[k + 1].reshape(-1, 2)] for k in range(0, 2 * depth, 2)])
        corners[:, 1:] -= corners[:, :1]
        return Bvh(
            builder.add(np.concatenate(boxes)),
            builder.add(corners),
            builder.add(np.r_[splits.ravel(), bounds]),
            len(splits),
        )

    def first_hit(self, store: Store, ray: Ray) -> Hit:
        def vector(at: Scalar) -> Vec3:
            return Vec3(*(store.reals[at + axis] for axis in range(3)))

        inverses = [1.0 / K.copysign(abs(x) + 1e-20, x) for x in ray.way]
        rising = sum(K.where(K.any_lane(x > 0), 1 << axis, 0) for axis, x in enumerate(ray.way))
        best, stack, top = K.Var(Hit(ray.far, Z)), K.Scratch(_STACK, K.int32, uniform=True), K.Var(1, uniform=True)
        stack[0] = 0
        for _ in K.while_any(lambda: top.value > 0):
            top.value -= 1
            node = stack[top.value]
            with K.when(node < self.inner):
                met, first = 0, self.boxes + 24 * node
                for child in range(4):
                    slabs = zip(
                        vector(first + 6 * child), vector(first + 6 * child + 3), ray.start, inverses, strict=True
                    )
                    parts = [((centre - start) * inverse, half, abs(inverse)) for centre, half, start, inverse in slabs]
                    spans = [(middle - half * rate, middle + half * rate) for middle, half, rate in parts]
                    enters, leaves = common([*spans, (ray.near, best.value.distance)])
                    met = met | K.where(K.any_lane(enters <= leaves), 1 << child, 0)
                # The far children are pushed first, so that the near ones can hide them.
                major, *minors = ((rising >> store.integers[self.splits + 3 * node + k]) & 1 for k in range(3))
                for side in (major, major ^ 1):
                    minor = K.where(side == 0, *minors)
                    for child in (2 * side + minor, 2 * side + (minor ^ 1)):
                        stack[top.value] = 4 * node + 1 + child
                        top.value += (met >> child) & 1
            with K.when(node >= self.inner):
                leaf = self.splits + 2 * self.inner + node
                for k in K.loop(store.integers[leaf], store.integers[leaf + 1]):
                    corner, one, other = (vector(self.triangles + 9 * k + 3 * part) for part in range(3))
                    best.value = hit_on_triangle(corner, one, other, ray, best.value)
        return best.value
