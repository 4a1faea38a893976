"""Finding contacts: a loop over the candidate pairs of each collider, which lists those that touch in any lane.

A pair goes through spheres around its two bodies, then spheres and boxes around its two geoms.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.manifold.boxes import boxes_within
from abreast.geometry.manifold.primitives import NO_CONTACT, ContactPoint
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.collision.geoms import BoundingSphere, Geoms
from abreast.sim.rigid.collision.pairs import Pair
from abreast.sim.rigid.link_poses import LinkPoses
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters, State

_WORTH_BUNDLING = 3  # pairs of geoms, for each pair of bodies
_SLACK = 1.001  # keeps rounding in a rough test from hiding a contact that the exact one would find


class Contact(NamedTuple):
    pair: Scalar  # in its list's `pairs`
    distance: Scalar  # beyond the pair's reach in the lanes where it does not exist
    point: Vec3  # from `origin`
    origin: Vec3  # of the moving geom's link; of the second, if both move
    lever: Vec3  # to that origin from the first geom's, if both move
    normal: Vec3
    tangent: Vec3


class ContactList(NamedTuple):
    """Those that the solver treats alike: of one dimension, and all with the world or all between moving links."""

    pairs: list[Pair]
    found: K.Records[Contact]
    capacity: int | None  # None if every candidate has room

    @property
    def dimension(self) -> int:
        return self.pairs[0].dimension

    @property
    def coupled(self) -> bool:
        return all(self.pairs[0].moving)


class _Candidate(NamedTuple):
    rows: tuple[Scalar, Scalar]
    reach: Scalar
    first_alone_moves: Scalar  # 0 or 1
    list_number: int
    place: Scalar  # in that list's pairs


class Collision:
    """Making one traces it. `lists` then hold the contacts, and `lost` says in which lanes one found no room."""

    def __init__(self, model: RigidModel, candidates: CollisionModel, state: State, frames: Frames) -> None:
        members, alike, by_collider = defaultdict(set), defaultdict(list), defaultdict(list)
        weld_roots = model.tree.weld_roots
        for pair in sorted(candidates.pairs, key=lambda pair: [weld_roots[link] for link in pair.links]):
            alike[all(pair.moving), pair.dimension].append(pair)
            by_collider[pair.collider].append(pair)
            for geom, shape in zip(pair.geoms, pair.shapes, strict=True):
                members[_kind(shape)].add(geom)
        self._geoms, parameters = {}, Parameters(model, state)
        for kind, own in members.items():
            links = LinkPoses(model, state, frames, (model.mount(geom)[0] for geom in sorted(own)))
            self._geoms[kind] = Geoms(model, candidates.assets, parameters, state.shared, links, sorted(own))
        self.lists, self.lost = [], K.Var(False)
        self._places: dict[int, tuple[int, int]] = {}
        order = {collider: rank for rank, collider in enumerate(by_collider)}
        for number, (_, pairs) in enumerate(sorted(alike.items())):
            pairs.sort(key=lambda pair: order[pair.collider])  # as they will be found
            most, limit = sum(pair.collider.most for pair in pairs), candidates.max_contacts
            self.lists.append(ContactList(pairs, K.Records(min(most, limit)), None if most <= limit else limit))
            self._places |= {pair.number: (number, place) for place, pair in enumerate(pairs)}
        for pairs in by_collider.values():
            self._collide(pairs)

    def _collide(self, pairs: list[Pair]) -> None:
        first, second = (self._geoms[_kind(shape)] for shape in pairs[0].shapes)
        rows = [
            _Candidate(
                (first.rows[pair.geoms[0]], second.rows[pair.geoms[1]]),
                pair.reach,
                float(not pair.moving[1]),
                *self._places[pair.number],
            )
            for pair in pairs
        ]
        table, collider, numbers = K.Table(rows), pairs[0].collider, sorted({row.list_number for row in rows})
        for k in self._near_bodies(pairs):
            (row_a, row_b), reach = table[k][:2]
            a, b = first.sphere(row_a), second.sphere(row_b)
            a_from_b = a.origin - b.origin
            near: K.Condition = True
            if pairs[0].shapes[0] == "plane":
                plane = first.placed(row_a, a_from_b).solid
                near = plane.axes.z.dot(b.centre - plane.centre) <= (b.radius + reach) * _SLACK
            elif pairs[0].shapes[0] != "hfield":
                near = _within(a, b, reach)
            with K.when(K.any_lane(near)), contextlib.ExitStack() as blocks:
                # Reading the shapes again keeps the loads of their axes out of the common case.
                one, other = first.placed(row_a, a_from_b), second.placed(row_b, Vec3())
                if collider.costly:
                    near = near & boxes_within(one.box, other.box, reach + 1e-6)
                    blocks.enter_context(K.when(K.any_lane(near)))
                    found = K.Var([NO_CONTACT] * collider.most)
                    with K.when(near):
                        touches = collider.touches(one, other, reach)
                        found.value = [chosen(touch.distance <= reach, touch, NO_CONTACT) for touch in touches]
                    touches = found.value
                else:
                    touches = collider.touches(one, other, reach)
                for touch in touches:
                    with K.when(K.any_lane(touch.distance <= reach)):
                        self._list(table[k], numbers, touch, b.origin, a_from_b)

    def _near_bodies(self, pairs: list[Pair]) -> Iterator[Scalar]:
        """A traced loop over the pairs, which skips the runs of them whose bodies are apart."""
        geoms = self._geoms["solid"]
        solid = _kind(pairs[0].shapes[0]) == "solid"
        runs = itertools.groupby(pairs, lambda pair: sorted(map(geoms.bundle, pair.geoms))) if solid else ()
        bundled = [(bundles, list(run)) for bundles, run in runs]
        if not solid or len(pairs) < _WORTH_BUNDLING * len(bundled):
            yield from K.loop(len(pairs))
            return
        (rows, spheres), ends = geoms.bundles, itertools.accumulate(len(run) for _, run in bundled)
        table = [
            (rows[a], rows[b], max(pair.reach for pair in run), end - len(run), end)
            for ((a, b), run), end in zip(bundled, ends, strict=True)
        ]
        for a, b, reach, start, end in K.Table(table):
            with K.when(K.any_lane(_within(spheres[a], spheres[b], reach))):
                yield from K.loop(start, end)

    def _list(
        self, candidate: _Candidate, numbers: list[int], touch: ContactPoint, origin: Vec3, a_from_b: Vec3
    ) -> None:
        for number in numbers:
            contacts = self.lists[number]
            shift = Vec3() if contacts.coupled else a_from_b * candidate.first_alone_moves
            lever = -a_from_b if contacts.coupled else Vec3()
            contact = Contact(candidate.place, touch.distance, touch.point - shift, origin + shift, lever, *touch[2:])
            with K.when(candidate.list_number == number):
                has_room = True if contacts.capacity is None else contacts.found.length < contacts.capacity
                with K.when(has_room):
                    contacts.found.append(contact)
                self.lost.value = self.lost.value | (K.logical_not(has_room) & (touch.distance <= candidate.reach))


def _kind(shape: str) -> str:
    return shape if shape in ("plane", "hfield") else "solid"


def _within(a: BoundingSphere, b: BoundingSphere, reach: Scalar) -> K.Condition:
    apart = b.centre - (a.centre + (a.origin - b.origin))
    return apart.dot(apart) <= ((a.radius + b.radius + reach) * _SLACK) ** 2
