"""Traces collision detection for a model with few candidate pairs, as one loop over the pairs of each collider.

A pair is culled by spheres around its two rigid groups, then by spheres around its geoms, and then, if its collider is
costly, by their boxes. All lanes test the same pair, and a contact is listed if it exists in any lane. Few lanes
have each pair that is left, so they pool those of a costly collider.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

import abreast.kernel as K
from abreast.geometry.manifold.boxes import boxes_within
from abreast.geometry.manifold.primitives import ContactPoint
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.collision.colliders import Collider
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.collision.contact_lists import ContactList, ContactLists
from abreast.sim.rigid.collision.geoms import GeomTable, MountedGeom, table_name
from abreast.sim.rigid.collision.narrow_phase import BOX_SLACK, ColliderInput, contacts_where, pooled_contacts
from abreast.sim.rigid.collision.pairs import GeomPair
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import State

T = TypeVar("T")

_MAX_UNROLLED = 48  # A table with more rows is filled by a loop, so that the code does not grow with the scene.
_MIN_PAIRS_PER_GROUP_TEST = 3  # Testing rigid groups first pays only if a test stands for this many pairs on average.
_MIN_PAIRS_PER_TABULATED_GEOM = 6  # With fewer, a geom's axes are rarely needed twice, and are computed on demand.
_MIN_POOLED_PAIRS = 8  # With fewer pairs, pooling cannot save enough passes to repay its own cost.
_SPHERE_SLACK = 1.001  # This factor enlarges the spheres, so that rounding cannot cull a contact.


class _BoundingSphere(NamedTuple):
    """A sphere around a geom or a rigid group, at its current pose."""

    origin: Vec3  # of the kinematic tree, in the world
    centre: Vec3  # measured from `origin`
    radius: Scalar

    def within(self, other: "_BoundingSphere", reach: Scalar) -> Condition:
        """Return whether the gap between two spheres may be at most `reach`."""
        offset = other.centre - (self.centre + (self.origin - other.origin))
        return offset.dot(offset) <= ((self.radius + other.radius + reach) * _SPHERE_SLACK) ** 2


class _SphereTable(GeomTable):
    """A table of geoms with the spheres around them, and around their rigid groups."""

    def __init__(self, model: RigidModel, state: State, frames: Frames, geoms: list[MountedGeom]) -> None:
        super().__init__(model, state, frames, geoms, gathered=False)
        self._geoms = geoms
        self._centres = _tabulate(lambda row: self.pose(row)[:2], len(geoms))
        self._radii = _tabulate(lambda row: self.extent(row).radius, len(geoms)) if self.varies else None

    def tabulated_axes(self) -> K.Table[Mat3] | K.Records[Mat3]:
        return _tabulate(lambda row: self.pose(row).axes, len(self._geoms))

    def sphere(self, row: Integer) -> _BoundingSphere:
        return _BoundingSphere(*self._centres[row], self._radii[row] if self._radii else self.extent(row).radius)

    def rigid_group(self, geom: int) -> int:
        """Return a number that the geoms on one moving link share.

        Each static geom is a group by itself, because static geoms may be spread over the whole scene.
        """
        return self._geoms[self.rows[geom]].link or -1 - geom

    @functools.cached_property
    def group_spheres(self) -> tuple[dict[int, int], K.Table[_BoundingSphere] | K.Records[_BoundingSphere]]:
        """The row of each rigid group, and a table of the spheres around the groups."""
        members = defaultdict(list)
        for mounted in self._geoms:
            members[self.rigid_group(mounted.geom)].append(mounted)
        groups = []
        rows: list[int] = []
        for geoms in members.values():
            centres = np.array([mounted.T_link_geom.position for mounted in geoms])
            middle = (centres.min(0) + centres.max(0)) / 2
            radius = max(math.dist(c, middle) + g.extent.radius for c, g in zip(centres, geoms, strict=True))
            span = len(rows), len(rows) + len(geoms)
            groups.append((self.links.rows[geoms[0].link], Vec3(*middle.tolist()), radius, span))
            rows += [self.rows[mounted.geom] for mounted in geoms]
        group_table = K.Table(groups)
        row_table = K.Table(rows)

        def placed_sphere(group: Integer) -> _BoundingSphere:
            link, middle, radius, span = group_table[group]
            origin, T_origin_link = self.links[link]
            centre = T_origin_link.apply(middle)
            if not self.varies:
                return _BoundingSphere(origin, centre, radius)
            furthest = K.Var(0.0)
            for k in K.loop(*span):
                sphere = self.sphere(row_table[k])
                furthest.value = K.maximum(furthest.value, (sphere.centre - centre).norm() + sphere.radius)
            return _BoundingSphere(origin, centre, furthest.value)

        return {group: row for row, group in enumerate(members)}, _tabulate(placed_sphere, len(members))


class ListedPairDetection:
    """Finds the contacts of the traced world. The constructor traces the whole search.

    Attributes:
        lists: the contacts, in one list for each kind.
    """

    def __init__(self, model: RigidModel, collision: CollisionModel, state: State, frames: Frames) -> None:
        self._collision = collision
        members = defaultdict(list)
        for mounted in collision.mounted.values():
            members[table_name(mounted.kind)].append(mounted)
        self._tables = {name: _SphereTable(model, state, frames, geoms) for name, geoms in members.items()}
        self._contacts = ContactLists(collision)
        self.lists: list[ContactList] = self._contacts.lists

        # This order makes the pairs between two rigid groups consecutive, so that one test can skip them all.
        weld_roots = [model.tree.weld_roots[link] for link in model.mujoco.geom_bodyid]
        pairs_by_collider = defaultdict(list)
        for pair in sorted(collision.listed_pairs, key=lambda pair: [weld_roots[geom] for geom in pair.geoms]):
            pairs_by_collider[collision.classes[pair.pair_class].collider].append(pair)
        for collider, pairs in pairs_by_collider.items():
            self._collide(collider, pairs)

    def _collide(self, collider: Collider, pairs: list[GeomPair]) -> None:
        """Trace the loop over one collider's pairs."""
        rows = self._collision.rows
        name_a, name_b = map(table_name, self._collision.classes[pairs[0].pair_class].kinds)
        table_a = self._tables[name_a]
        table_b = self._tables[name_b]
        pair_rows = K.Table(
            (table_a.rows[a], table_b.rows[b], (rows[a], rows[b]), self._contacts.destinations[pair_class])
            for (a, b), pair_class in pairs
        )
        classes = {pair.pair_class for pair in pairs}
        is_dense = name_a == "convex" and len(pairs) >= _MIN_PAIRS_PER_TABULATED_GEOM * len(table_a.rows)
        axes = table_a.tabulated_axes() if is_dense else None

        def spheres(k: Integer) -> tuple[_BoundingSphere, _BoundingSphere]:
            row_a, row_b, *_ = pair_rows[k]
            return table_a.sphere(row_a), table_b.sphere(row_b)

        def collider_input(k: Integer, a: _BoundingSphere, b: _BoundingSphere) -> ColliderInput:
            row_a, row_b, _, destination = pair_rows[k]
            centre_a, centre_b = destination.centres(a.centre, b.centre, a.origin - b.origin)
            axes_a, axes_b = (
                (axes[row_a], axes[row_b]) if axes else (table_a.pose(row_a).axes, table_b.pose(row_b).axes)
            )
            return table_a.placed(row_a, centre_a, axes_a), table_b.placed(row_b, centre_b, axes_b), destination.reach

        def append(k: Integer, a: _BoundingSphere, b: _BoundingSphere, points: Iterable[ContactPoint]) -> None:
            _, _, geoms, destination = pair_rows[k]
            for point in points:
                with K.when(K.any_lane(point.distance <= destination.reach)):
                    self._contacts.append(classes, geoms, destination, point, b.origin, a.origin - b.origin)

        is_pooled = collider.costly and len(pairs) >= _MIN_POOLED_PAIRS
        wanted: K.Records[Condition] = K.Records(len(pairs))
        indices: K.Records[Integer] = K.Records(len(pairs))
        for k in self._pairs_of_nearby_groups(pairs) if name_a == "convex" else K.loop(len(pairs)):
            row_a, _, _, (_, reach, *_) = pair_rows[k]
            a, b = spheres(k)
            near: Condition
            if name_a == "plane":
                height = table_a.pose(row_a).axes.z.dot(b.centre - (a.centre + (a.origin - b.origin)))
                near = height <= (b.radius + reach) * _SPHERE_SLACK
            elif name_a == "hfield":
                near = True  # The collider culls by the field's own levels of maximum heights.
            else:
                near = a.within(b, reach)
            with K.when(K.any_lane(near)):
                # Most pairs are culled above, so the geoms' axes and sizes are loaded only here.
                pair = collider_input(k, a, b)
                if not collider.costly:
                    append(k, a, b, collider.contacts(*pair))
                else:
                    near = near & boxes_within(pair[0].bounding_box, pair[1].bounding_box, reach + BOX_SLACK)
                    with K.when(K.any_lane(near)):
                        if is_pooled:
                            wanted.append(near)
                            indices.append(k)
                        else:
                            append(k, a, b, contacts_where(near, collider, pair))
        if is_pooled:
            rounds = pooled_contacts(wanted, collider, lambda r: collider_input(indices[r], *spheres(indices[r])))
            for r, points in rounds:
                append(indices[r], *spheres(indices[r]), points)

    def _pairs_of_nearby_groups(self, pairs: list[GeomPair]) -> Iterator[Integer]:
        """Loop, traced, over the indices of the pairs, and skip each run of pairs whose rigid groups are apart."""
        geoms = self._tables["convex"]
        by_groups = itertools.groupby(pairs, lambda pair: sorted(map(geoms.rigid_group, pair.geoms)))
        runs = [(groups, list(run)) for groups, run in by_groups]
        if len(pairs) < _MIN_PAIRS_PER_GROUP_TEST * len(runs):
            yield from K.loop(len(pairs))
            return
        group_rows, spheres = geoms.group_spheres
        reaches = [pair_class.parameters.reach for pair_class in self._collision.classes]
        ends = itertools.accumulate(len(run) for _, run in runs)
        run_rows = [
            (group_rows[a], group_rows[b], max(reaches[pair.pair_class] for pair in run), end - len(run), end)
            for ((a, b), run), end in zip(runs, ends, strict=True)
        ]
        for a, b, reach, start, end in K.Table(run_rows):
            with K.when(K.any_lane(spheres[a].within(spheres[b], reach))):
                yield from K.loop(start, end)


def _tabulate(function: Callable[[Integer], T], count: int) -> K.Table[T] | K.Records[T]:
    """Return the values of a function for the rows from 0 to `count`, in a form that a traced index can read."""
    if count <= _MAX_UNROLLED:
        return K.Table([function(row) for row in range(count)])
    records: K.Records[T] = K.Records(count)
    for row in K.loop(count):
        records.append(function(row))
    return records
