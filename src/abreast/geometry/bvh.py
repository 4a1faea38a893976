"""A tree of boxes over a mesh's triangles. The lanes hold a node's children or a leaf's triangles, and test in turn
each of the group's rays that reaches it. A ray in each lane was measured to be slower, since they part near the leaves.

The tree is complete below its root, so it needs no pointers: node k's children are 8k + 1 to 8k + 8.
"""

import math
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from abreast import kernel as K
from abreast.geometry.hull import Store, StoreBuilder
from abreast.geometry.rays import Hit, Ray, common, hit_on_triangle
from abreast.geometry.vector import Vec3, Z, chosen
from abreast.kernel import Scalar
from abreast.kernel.structure import leaves, rebuild

T = TypeVar("T")
_WIDTH, _DEEPEST, _SPARE = 8, 11, 32  # The spare numbers are what the widest group reads past the end.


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
    boxes: Scalar = 0  # among the reals: for each inner node, its children's centres and half extents, as (6, 8)
    triangles: Scalar = 0  # among the reals: for each leaf, its corners and their two edges, as (9, 8)
    inner: Scalar = 0  # the first leaf's number

    @staticmethod
    def of(corners: np.ndarray, builder: StoreBuilder) -> "Bvh":
        """`corners` is (triangles, 3, 3)."""
        halvings = max(1, math.ceil(math.log2(len(corners) / _WIDTH)))
        corners = np.resize(corners, (max(len(corners), 2**halvings), 3, 3))
        bounds = np.arange(2**halvings + 1) * len(corners) // 2**halvings
        members = np.minimum(bounds[:-1, None] + np.arange(_WIDTH), bounds[1:, None] - 1)
        corners, boxes = corners[halved(corners.mean(1), halvings, bounds)[members]], list[np.ndarray]()
        low, high, slack = corners.min((1, 2)), corners.max((1, 2)), 2e-6 * abs(corners).max()
        for depth in range(-(-halvings // 3), 0, -1):
            level = np.tile([0.0, 0.0, 0.0, -1e9, -1e9, -1e9], (_WIDTH**depth, 1))  # No ray meets these.
            level[: len(low)] = np.c_[(low + high) / 2, (high - low) / 2 + slack]
            boxes.insert(0, level.reshape(-1, _WIDTH, 6).transpose(0, 2, 1))
            starts = range(0, len(low), _WIDTH)
            low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
        corners[:, :, 1:] -= corners[:, :, :1]
        parts = np.concatenate(boxes), corners.transpose(0, 2, 3, 1)
        first, second = (builder.add(np.r_[part.ravel(), np.zeros(_SPARE)], align=16) for part in parts)
        return Bvh(first, second, len(parts[0]))

    def first_hit(self, store: Store, ray: Ray) -> Hit:
        """The tree must be the same in every lane."""
        inverses = Vec3(*(1.0 / K.copysign(abs(x) + 1e-20, x) for x in ray.way))
        rays, hits, wanted = (
            _Shared((Ray(Vec3(), Vec3(), 0.0, 0.0), Vec3(), Vec3())),
            _Shared(Hit(0.0, Z)),
            K.Var(0, uniform=True),
        )
        for lane in K.each_lane(True):
            rays[lane], hits[lane] = _from_lane(((ray, inverses, Vec3(*map(abs, inverses))), Hit(ray.far, Z)), lane)
            wanted.value |= 1 << lane
        with K.every_lane():
            self._walk(store, rays, hits, wanted.value)
        own = K.Var(Hit(ray.far, Z))
        for lane in K.each_lane(True):
            own.value = chosen(K.lane() == lane, hits[lane], own.value)
        return own.value

    def _walk(
        self, store: Store, rays: "_Shared[tuple[Ray, Vec3, Vec3]]", hits: "_Shared[Hit]", wanted: Scalar
    ) -> None:
        """Nearest child first. For each child, a row of the stack has a bit for each ray, and the first entry."""
        parts = range(0, _WIDTH, K.lanes())
        entries, callers = K.Scratch(_DEEPEST * len(parts)), K.Scratch(_DEEPEST * len(parts), K.int32)
        firsts = K.Scratch(_DEEPEST * len(parts), K.int32, uniform=True)
        node, bits, top = K.Var(0, uniform=True), K.Var(wanted, uniform=True), K.Var(0, uniform=True)
        entries[0], callers[0], firsts[0] = 0.0, 0, 0  # Taking from this row ends the walk.

        def vectors(start: Scalar, count: int) -> list[Vec3]:
            rows = [store.reals[start + _WIDTH * k + K.lane()] for k in range(3 * count)]
            return [Vec3(*rows[first : first + 3]) for first in range(0, len(rows), 3)]

        for _ in K.while_any(lambda: bits.value != 0):
            for part in parts:
                with K.when(node.value < self.inner):
                    centre, half = vectors(self.boxes + 6 * _WIDTH * node.value + part, 2)
                    least, met = K.Var(math.inf), K.Var(0)
                    for lane in _each_bit(bits.value):
                        (ray, inverses, rates), far = rays[lane], hits[lane].distance
                        middles = [x * inverse for x, inverse in zip(centre - ray.start, inverses, strict=True)]
                        spans = [
                            (x - own * rate, x + own * rate) for x, own, rate in zip(middles, half, rates, strict=True)
                        ]
                        enters, ends = common([*spans, (ray.near, far)])
                        least.value = K.clip(
                            least.value, high=K.where(meets := _in_use(enters <= ends), enters, math.inf)
                        )
                        met.value |= K.where(meets, 1 << lane, 0)
                    row = top.value + 1
                    entries[row], callers[row], firsts[row] = least.value, met.value, _WIDTH * node.value + 1 + part
                    top.value = K.where(K.any_lane(least.value < math.inf), row, top.value)
                with K.when(node.value >= self.inner):
                    corner, one, other = vectors(self.triangles + 9 * _WIDTH * (node.value - self.inner) + part, 3)
                    for lane in _each_bit(bits.value):
                        far = hits[lane].distance
                        hit = hit_on_triangle(corner, one, other, rays[lane][0], Hit(far, one.cross(other)))
                        with K.when(K.any_lane(nearer := _in_use(hit.distance < far))):
                            hits[lane] = _from_lane(hit, K.lane_argmin(K.where(nearer, hit.distance, math.inf)))
            nearest = K.lane_argmin(left := entries[top.value])
            node.value, bits.value = firsts[top.value] + nearest, K.from_lane(callers[top.value], nearest)
            entries[top.value] = left + K.where(K.lane() == nearest, math.inf, 0.0)
            top.value -= K.where(K.count_lanes(left < math.inf) > 1, 0, 1)


class _Shared(Generic[T]):
    """A nest of numbers for each ray, which every lane reads."""

    def __init__(self, template: T) -> None:
        self._template = template
        kinds = (K.int32 if isinstance(leaf, int) else K.real() for leaf in leaves(template))
        self._columns = [K.Scratch(K.lanes(), kind, uniform=True) for kind in kinds]

    def __getitem__(self, lane: Scalar) -> T:
        return rebuild(self._template, (column[lane] for column in self._columns))

    def __setitem__(self, lane: Scalar, nest: T) -> None:
        for column, leaf in zip(self._columns, leaves(nest), strict=True):
            column[lane] = leaf


def _each_bit(bits: Scalar) -> Iterator[Scalar]:
    return K.each_lane(bits & (1 << K.lane()) != 0)


def _in_use(condition: Scalar) -> Scalar:
    return condition & (K.lane() < _WIDTH) if K.lanes() > _WIDTH else condition


def _from_lane(nest: Any, lane: Scalar) -> Any:
    return rebuild(nest, (K.from_lane(leaf, lane) for leaf in leaves(nest)))
