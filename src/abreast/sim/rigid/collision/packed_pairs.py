"""Traces collision detection for a model with many candidate pairs, in which each lane works on its own pairs.

The broad phase leaves each lane a list of overlaps. Those whose oriented boxes are near too are linked into a chain for
each two kinds of geom. A collider then runs as often as the longest chain in any lane has links, whichever pairs those
are. For the costliest collider, the lanes pool their pairs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.manifold.boxes import boxes_within
from abreast.geometry.manifold.primitives import ContactPoint
from abreast.geometry.vector import Vec3, chosen, dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.collision.broad_phase import BroadPhase, Overlap
from abreast.sim.rigid.collision.colliders import Collider
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.collision.contact_lists import ContactList, ContactLists, Destination
from abreast.sim.rigid.collision.geoms import GeomTable, PlacedGeom, table_name
from abreast.sim.rigid.collision.lanes import PackedList
from abreast.sim.rigid.collision.narrow_phase import BOX_SLACK, ColliderInput, contacts_where, pooled_contacts
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import State

_END = -1  # of a chain
_RELATIVE_SLACK = 1e-6  # Rounding in the test of two boxes grows with their size.


class _Candidate(NamedTuple):
    """A link in a chain."""

    overlap: Overlap
    following: Integer  # a place in the lane's list, or _END


class _PlacedPair(NamedTuple):
    """Two geoms, measured from one origin."""

    a: PlacedGeom
    b: PlacedGeom
    origin_b: Vec3
    a_from_b: Vec3  # the origin of the first geom's tree


class PackedPairDetection:
    """Finds the contacts of the traced world. The constructor traces the whole search.

    Attributes:
        lists: the contacts, in one packed list for each kind.
    """

    def __init__(self, model: RigidModel, collision: CollisionModel, state: State, frames: Frames) -> None:
        self._collision = collision
        self._geoms = GeomTable(model, state, frames, list(collision.mounted.values()), gathered=True)
        self._grounds = {
            name: GeomTable(model, state, frames, geoms, gathered=True)
            for name in ("plane", "hfield")
            if (geoms := [mounted for mounted in collision.mounted.values() if mounted.kind == name])
        }
        self._room = collision.room(collision.candidates.automatic_count + len(collision.listed_pairs))
        self._candidates = PackedList(_Candidate(Overlap((0, 0), 0), _END), *self._room)
        for lanes, overlap in BroadPhase(model, collision, self._geoms, state).overlaps():
            self._candidates.append(lanes, _Candidate(overlap, _END))
        self._heads = self._chain()

        self._contacts = ContactLists(collision)
        classes_by_collider = defaultdict(list)
        for index, pair_class in enumerate(collision.classes):
            classes_by_collider[pair_class.collider].append(index)
        for collider, classes in classes_by_collider.items():
            self._collide(collider, classes)
        self.lists: list[ContactList] = [contacts.packed() for contacts in self._contacts.lists]

    def _chain(self) -> dict[tuple[str, str], Integer]:
        """Link the candidates whose boxes are near, and return the head of the chain for each two kinds of geom."""
        chains = list(dict.fromkeys(each.kinds for each in self._collision.classes))
        classes = K.Table(
            [
                (each.parameters.reach, chains.index(each.kinds), int(each.kinds[0] == "plane"))
                for each in self._collision.classes
            ],
            gathered=True,
        )
        heads: K.Var[list[Integer]] = K.Var([_END] * len(chains))
        for k, exists, (overlap, _) in self._candidates.entries():
            reach, chain, is_plane = classes[overlap.pair_class]
            a, b, _, _ = _placed_pair(self._geoms, overlap.geoms[0], self._geoms, overlap.geoms[1])
            is_near = exists & _boxes_near(a, b, reach, is_plane == 1)
            following: Integer = _END
            for index, head in enumerate(heads.value):
                following = K.where(chain == index, head, following)
            self._candidates.rows[k] = _Candidate(overlap, following)
            heads.value = [K.where(is_near & (chain == index), k, head) for index, head in enumerate(heads.value)]
        return dict(zip(chains, heads.value, strict=True))

    def _rounds(self, classes: list[int]) -> Iterator[tuple[Condition, Overlap]]:
        """Loop, traced, along the chains of some classes. Yield whether a lane has another pair, and a valid pair."""
        collision = self._collision
        first, second = (collision.rows[min(side)] for side in collision.classes[classes[0]].geoms)
        spare = _Candidate(Overlap((first, second), classes[0]), _END)
        for head in K.Table(self._heads[kinds] for kinds in dict.fromkeys(collision.classes[k].kinds for k in classes)):
            place = K.Var(head)
            for _ in K.while_any(lambda: K.any_lane(place.value != _END)):
                exists = place.value != _END
                overlap, place.value = chosen(exists, self._candidates.rows[K.maximum(place.value, 0)], spare)
                yield exists, overlap

    def _collide(self, collider: Collider, classes: list[int]) -> None:
        """Trace one collider's work. `classes` are those of its pairs."""
        collision = self._collision
        # The other classes are never read, and with the first in their place more columns are constant.
        rows = (index if index in classes else classes[0] for index in range(len(collision.classes)))
        destinations = K.Table([self._contacts.destinations[index] for index in rows], gathered=True)
        ground = self._grounds.get(table_name(collision.classes[classes[0]].kinds[0]))
        ground_rows = K.Table([ground.rows.get(geom, 0) for geom in collision.geoms]) if ground else None

        def placed(overlap: Overlap) -> _PlacedPair:
            first, second = overlap.geoms
            row = ground_rows[first] if ground_rows else first
            return _placed_pair(ground or self._geoms, row, self._geoms, second, destinations[overlap.pair_class])

        def collider_input(pair: _PlacedPair, overlap: Overlap) -> ColliderInput:
            return pair.a, pair.b, destinations[overlap.pair_class].reach

        def append(pair: _PlacedPair, overlap: Overlap, points: Iterable[ContactPoint]) -> None:
            destination = destinations[overlap.pair_class]._replace(pair_class=overlap.pair_class)
            for point in points:
                with K.when(K.any_lane(point.distance < math.inf)):
                    self._contacts.append(classes, overlap.geoms, destination, point, pair.origin_b, pair.a_from_b)

        if not collider.iterative:
            for exists, overlap in self._rounds(classes):
                pair = placed(overlap)
                append(pair, overlap, K.Table(contacts_where(exists, collider, collider_input(pair, overlap))))
            return
        capacity, grows = self._room
        wanted: K.Records[Condition] = K.Records(capacity, grows=grows)
        overlaps: K.Records[Overlap] = wanted.parallel()
        for exists, overlap in self._rounds(classes):
            wanted.append(exists)
            overlaps[wanted.length - 1] = overlap
        for k, points in pooled_contacts(wanted, collider, lambda k: collider_input(placed(overlaps[k]), overlaps[k])):
            append(placed(overlaps[k]), overlaps[k], points)


def _placed_pair(
    table_a: GeomTable, row_a: Integer, table_b: GeomTable, row_b: Integer, destination: Destination | None = None
) -> _PlacedPair:
    pose_a = table_a.pose(row_a)
    pose_b = table_b.pose(row_b)
    a_from_b = pose_a.origin - pose_b.origin
    centres = pose_a.centre + a_from_b, pose_b.centre
    if destination is not None:
        centres = destination.centres(pose_a.centre, pose_b.centre, a_from_b)
    a = table_a.placed(row_a, centres[0], pose_a.axes)
    return _PlacedPair(a, table_b.placed(row_b, centres[1], pose_b.axes), pose_b.origin, a_from_b)


def _boxes_near(a: PlacedGeom, b: PlacedGeom, reach: Scalar, is_plane: Condition) -> Condition:
    """Return False only if two geoms' boxes, or a plane and a box, are more than `reach` apart."""
    box = b.bounding_box
    distance = reach + BOX_SLACK + _RELATIVE_SLACK * (a.convex.radius + b.convex.radius)
    normal = a.primitive.axes.z
    depth = dot(map(K.absolute, box.axes.apply_transposed(normal)), box.size, distance)
    above_plane = normal.dot(box.centre - a.primitive.centre) <= depth
    return K.where(is_plane, above_plane, boxes_within(a.bounding_box, box, distance))
