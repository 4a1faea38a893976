"""Traces collision detection, as one loop over the candidate pairs of each collider.

A pair is culled by spheres around its two rigid groups, then by spheres around its geoms, and then, if its collider is
costly, by their boxes. All lanes test the same pair, and a contact is listed if it exists in any lane.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.manifold.boxes import boxes_within
from abreast.geometry.manifold.primitives import NO_CONTACT, ContactPoint
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.collision.colliders import Collider
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.collision.geoms import BoundingSphere, GeomTable, PlacedGeom
from abreast.sim.rigid.collision.pairs import GeomPair
from abreast.sim.rigid.kinematics.link_poses import LinkPoses
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters, State

_MIN_PAIRS_PER_GROUP_TEST = 3  # Testing rigid groups first pays only if a test stands for this many pairs on average.
# These enlarge the bounds, so that rounding cannot cull a contact that the collider would find.
_SPHERE_SLACK = 1.001  # a factor
_BOX_SLACK = 1e-6  # metres


class Contact(NamedTuple):
    """One entry of a contact list. Its vectors are in the world's axes."""

    pair: Integer  # the index in the list's `pairs`
    distance: Scalar  # negative for penetration, and beyond the pair's reach in the lanes that lack this contact
    point: Vec3  # measured from `origin`
    origin: Vec3  # of the moving geom's kinematic tree, or of the second geom's if both move
    lever: Vec3  # from the origin of the first geom's tree to `origin` if both geoms move, and otherwise zero
    normal: Vec3  # from the first geom to the second
    tangent: Vec3


class ContactList(NamedTuple):
    """The contacts that the solver treats alike, because they agree in `dimension` and in `coupled`."""

    pairs: list[GeomPair]  # in the order in which they are tested
    found: K.Records[Contact]
    capacity: int | None  # None if there is room for every contact that the pairs can make

    @property
    def dimension(self) -> int:
        """The contacts' condim."""
        return self.pairs[0].dimension

    @property
    def coupled(self) -> bool:
        """Whether both geoms of each pair move. Otherwise one geom of each pair has no degree of freedom."""
        return all(self.pairs[0].moving)


class _CandidateRow(NamedTuple):
    """What the traced loop reads about one candidate pair."""

    geom_rows: tuple[Integer, Integer]  # in the two geoms' tables
    reach: Scalar
    only_first_moves: Scalar  # 1 or 0
    list_index: Integer  # which contact list gets the pair's contacts
    index_in_list: Integer  # in that list's `pairs`


class CollisionDetection:
    """Finds the contacts of the traced world. The constructor traces the whole search.

    Attributes:
        lists: the contacts, in one list for each combination of `coupled` and `dimension`.
        lost: true in the lanes that have a contact for which its list had no room.
    """

    def __init__(self, model: RigidModel, collision_model: CollisionModel, state: State, frames: Frames) -> None:
        # This order makes the pairs between two rigid groups consecutive, so that one test can skip them all.
        weld_roots = model.tree.weld_roots
        pairs = sorted(collision_model.pairs, key=lambda pair: [weld_roots[link] for link in pair.links])
        pairs_by_collider = defaultdict(list)
        for pair in pairs:
            pairs_by_collider[pair.collider].append(pair)

        self._tables = _geom_tables(model, collision_model, state, frames, pairs)
        self.lost = K.Var(False)
        tested_pairs = list(itertools.chain.from_iterable(pairs_by_collider.values()))
        self.lists = _empty_contact_lists(tested_pairs, collision_model.max_contacts)
        self._list_positions = {
            pair.number: (list_index, index_in_list)
            for list_index, contacts in enumerate(self.lists)
            for index_in_list, pair in enumerate(contacts.pairs)
        }
        for collider, collider_pairs in pairs_by_collider.items():
            self._collide(collider, collider_pairs)

    def _collide(self, collider: Collider, pairs: list[GeomPair]) -> None:
        """Trace the loop over one collider's pairs. Positions are measured from the origin of the second geom, b."""
        first_kind, second_kind = pairs[0].kinds
        table_a = self._tables[_table_name(first_kind)]
        table_b = self._tables[_table_name(second_kind)]
        pair_rows = K.Table([self._candidate_row(pair, table_a, table_b) for pair in pairs])
        list_indices = sorted({self._list_positions[pair.number][0] for pair in pairs})

        for k in self._pairs_of_nearby_groups(pairs):
            (row_a, row_b), reach, *_ = pair_rows[k]
            sphere_a = table_a.bounding_sphere(row_a)
            sphere_b = table_b.bounding_sphere(row_b)
            a_from_b = sphere_a.origin - sphere_b.origin
            near: Condition
            if first_kind == "plane":
                plane = table_a.placed(row_a, a_from_b).primitive
                near = plane.axes.z.dot(sphere_b.centre - plane.centre) <= (sphere_b.radius + reach) * _SPHERE_SLACK
            elif first_kind == "hfield":
                near = True  # The collider culls by the field's own levels of maximum heights.
            else:
                near = _spheres_within(sphere_a, sphere_b, reach)
            with K.when(K.any_lane(near)):
                # Most pairs are culled above, so the geoms' axes and sizes are loaded only here.
                a = table_a.placed(row_a, a_from_b)
                b = table_b.placed(row_b, Vec3())
                for point in _narrow_phase(collider, a, b, reach, near):
                    with K.when(K.any_lane(point.distance <= reach)):
                        self._append(pair_rows[k], list_indices, point, sphere_b.origin, a_from_b)

    def _candidate_row(self, pair: GeomPair, table_a: GeomTable, table_b: GeomTable) -> _CandidateRow:
        a, b = pair.geoms
        geom_rows = table_a.rows[a], table_b.rows[b]
        return _CandidateRow(geom_rows, pair.reach, float(not pair.moving[1]), *self._list_positions[pair.number])

    def _pairs_of_nearby_groups(self, pairs: list[GeomPair]) -> Iterator[Integer]:
        """Loop, traced, over the indices of the pairs, and skip each run of pairs whose rigid groups are apart."""
        if _table_name(pairs[0].kinds[0]) != "convex":
            yield from K.loop(len(pairs))
            return
        geoms = self._tables["convex"]
        by_groups = itertools.groupby(pairs, lambda pair: sorted(map(geoms.rigid_group, pair.geoms)))
        runs = [(groups, list(run)) for groups, run in by_groups]
        if len(pairs) < _MIN_PAIRS_PER_GROUP_TEST * len(runs):
            yield from K.loop(len(pairs))
            return
        group_rows, spheres = geoms.group_spheres
        ends = itertools.accumulate(len(run) for _, run in runs)
        run_rows = [
            (group_rows[a], group_rows[b], max(pair.reach for pair in run), end - len(run), end)
            for ((a, b), run), end in zip(runs, ends, strict=True)
        ]
        for a, b, reach, start, end in K.Table(run_rows):
            with K.when(K.any_lane(_spheres_within(spheres[a], spheres[b], reach))):
                yield from K.loop(start, end)

    def _append(
        self, pair: _CandidateRow, list_indices: list[int], point: ContactPoint, origin_b: Vec3, a_from_b: Vec3
    ) -> None:
        """Append a contact to its pair's list, which is one of `list_indices` and is known only at run time."""
        for list_index in list_indices:
            contacts = self.lists[list_index]
            if contacts.coupled:
                shift = Vec3()
                lever = -a_from_b
            else:
                shift = a_from_b * pair.only_first_moves
                lever = Vec3()
            contact = Contact(
                pair=pair.index_in_list,
                distance=point.distance,
                point=point.point - shift,
                origin=origin_b + shift,
                lever=lever,
                normal=point.normal,
                tangent=point.tangent,
            )
            with K.when(pair.list_index == list_index):
                has_room = True if contacts.capacity is None else contacts.found.length < contacts.capacity
                with K.when(has_room):
                    contacts.found.append(contact)
                self.lost.value = self.lost.value | (K.logical_not(has_room) & (point.distance <= pair.reach))


def _narrow_phase(
    collider: Collider, a: PlacedGeom, b: PlacedGeom, reach: Scalar, near: Condition
) -> Iterator[ContactPoint]:
    """Yield the collider's contact points. For a costly collider, the caller's loop runs only if the boxes are near."""
    if not collider.costly:
        yield from collider.contacts(a, b, reach)
        return
    near = near & boxes_within(a.bounding_box, b.bounding_box, reach + _BOX_SLACK)
    with K.when(K.any_lane(near)):
        points = K.Var([NO_CONTACT] * collider.max_contacts)
        with K.when(near):  # The other lanes are switched off, so that they cannot prolong the collider's loops.
            candidates = collider.contacts(a, b, reach)
            points.value = [chosen(point.distance <= reach, point, NO_CONTACT) for point in candidates]
        yield from points.value


def _table_name(kind: str) -> str:
    """Return which table holds a kind of geom. With planes and height fields apart, more columns are constant."""
    return kind if kind in ("plane", "hfield") else "convex"


def _geom_tables(
    model: RigidModel, collision_model: CollisionModel, state: State, frames: Frames, pairs: list[GeomPair]
) -> dict[str, GeomTable]:
    """Trace the poses of the pairs' geoms, and return their tables by name."""
    members = defaultdict(set)
    for pair in pairs:
        for geom, kind in zip(pair.geoms, pair.kinds, strict=True):
            members[_table_name(kind)].add(geom)
    parameters = Parameters(model, state)
    tables = {}
    for name, unordered in members.items():
        geoms = sorted(unordered)
        links = LinkPoses(model, state, frames, (model.mount(geom)[0] for geom in geoms))
        tables[name] = GeomTable(model, collision_model.assets, parameters, state.shared, links, geoms)
    return tables


def _empty_contact_lists(pairs: list[GeomPair], max_contacts: int) -> list[ContactList]:
    """Divide the pairs among contact lists, and give each list room for at most `max_contacts` contacts."""
    members = defaultdict(list)
    for pair in pairs:
        members[all(pair.moving), pair.dimension].append(pair)
    lists = []
    for _, list_pairs in sorted(members.items()):
        possible = sum(pair.collider.max_contacts for pair in list_pairs)
        capacity = None if possible <= max_contacts else max_contacts
        lists.append(ContactList(list_pairs, K.Records(min(possible, max_contacts)), capacity))
    return lists


def _spheres_within(a: BoundingSphere, b: BoundingSphere, reach: Scalar) -> Condition:
    """Return whether the gap between two spheres may be at most `reach`."""
    offset = b.centre - (a.centre + (a.origin - b.origin))
    return offset.dot(offset) <= ((a.radius + b.radius + reach) * _SPHERE_SLACK) ** 2
