"""The lists in which collision detection leaves the contacts for the solver."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.manifold.primitives import NO_CONTACT, ContactPoint
from abreast.geometry.vector import Vec3
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.collision.collision_model import CollisionModel, ContactKind
from abreast.sim.rigid.collision.lanes import PackedList, is_uniform


class Contact(NamedTuple):
    """One entry of a contact list. Its vectors are in the world's axes. A pair's contacts are consecutive."""

    geoms: tuple[Integer, Integer]  # rows of `CollisionModel.geoms`
    pair_class: Integer  # an index into `CollisionModel.classes`
    distance: Scalar  # negative for penetration, and beyond the pair's reach in the lanes that lack this contact
    point: Vec3  # measured from `origin`
    normal: Vec3  # from the first geom to the second
    tangent: Vec3
    origin: Vec3  # of the moving geom's kinematic tree, or of the second geom's if both move
    lever: Vec3  # from the origin of the first geom's tree to `origin` if both geoms move, and otherwise zero


class ContactList(NamedTuple):
    """The contacts of one kind. If the lists are packed, a contact's geoms and class vary by lane."""

    collision: CollisionModel
    kind: ContactKind
    found: K.Records[Contact]

    @property
    def dimension(self) -> int:
        """The contacts' condim."""
        return self.kind.dimension

    @property
    def coupled(self) -> bool:
        """Whether both geoms of each pair move. Otherwise one geom of each pair has no degree of freedom."""
        return self.kind.coupled

    def packed(self) -> "ContactList":
        """Return the list with each lane's own contacts at the front, in their order, and inactive ones behind."""
        collision = self.collision
        index = self.kind.classes[0]
        first, second = (collision.rows[min(side)] for side in collision.classes[index].geoms)
        spare = Contact((first, second), index, *NO_CONTACT, Vec3(), Vec3())
        capacity, grows = collision.room(self.kind.most)
        has_lever = self.coupled and not collision.has_one_origin
        width = len(spare) if has_lever else -1  # Without its lever, a contact fills a row of 16 numbers.
        own: PackedList[tuple[Any, ...]] = PackedList(spare[:width], capacity, grows)
        for contact in self.found:
            own.append(contact.distance < math.inf, contact[:width])
        found: K.Records[Contact] = K.Records(capacity, grows=grows)
        for _, _, fields in own.entries():
            found.append(Contact(*fields, *spare[width:]))
        return self._replace(found=found)


class Destination(NamedTuple):
    """What the narrow phase reads about a pair's class."""

    pair_class: Integer
    reach: Scalar
    only_first_moves: Scalar  # 1 or 0
    list_index: Integer

    def centres(self, centre_a: Vec3, centre_b: Vec3, a_from_b: Vec3) -> tuple[Vec3, Vec3]:
        """Return two geoms' centres, each given from its own tree's origin, from that of the last one that moves.

        From a wide floor's origin, float32 could not place the contacts of a small part.
        """
        shift = a_from_b * self.only_first_moves
        return centre_a + (a_from_b - shift), centre_b - shift


class ContactLists:
    """An empty list for each kind of contact. A contact takes an entry in all lanes if it exists in any.

    Attributes:
        destinations: by class of pair.
    """

    def __init__(self, collision: CollisionModel) -> None:
        self.lists = []
        self.destinations: dict[int, Destination] = {}
        for list_index, kind in enumerate(collision.kinds):
            # Before they are packed, one list may have an entry for each place that any list's pairs take.
            capacity, grows = collision.room(sum(k.most for k in collision.kinds) if collision.packed else kind.most)
            self.lists.append(ContactList(collision, kind, K.Records(capacity, grows=grows)))
            for index in kind.classes:
                pair_class = collision.classes[index]
                only_first_moves = float(not pair_class.moving[1])
                self.destinations[index] = Destination(index, pair_class.parameters.reach, only_first_moves, list_index)

    def append(
        self,
        classes: Collection[int],
        geoms: tuple[Integer, Integer],
        destination: Destination,
        point: ContactPoint,
        origin_b: Vec3,
        a_from_b: Vec3,
    ) -> None:
        """Append a contact, whose class is one of `classes`. Its point is measured as `Destination.centres` says."""
        for list_index in sorted({self.destinations[index].list_index for index in classes}):
            contacts = self.lists[list_index]
            if contacts.coupled:
                shift = Vec3()
                lever = Vec3() if contacts.collision.has_one_origin else -a_from_b
            else:
                shift = a_from_b * destination.only_first_moves
                lever = Vec3()
            belongs = destination.list_index == list_index
            distance = point.distance
            if not is_uniform(destination.list_index):
                distance = K.where(belongs, distance, math.inf)
                belongs = K.any_lane(distance < math.inf)
            vectors = point.point, point.normal, point.tangent, origin_b + shift, lever
            with K.when(belongs):
                contacts.found.append(Contact(geoms, destination.pair_class, distance, *vectors))
