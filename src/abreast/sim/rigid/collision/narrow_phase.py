"""Runs a collider in the lanes that want it, or on the pooled pairs of a whole group."""

import functools
import math
from collections.abc import Callable, Iterator

import abreast.kernel as K
from abreast.geometry.manifold.primitives import NO_CONTACT, ContactPoint
from abreast.geometry.manifold.separation import may_be_within
from abreast.geometry.vector import chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.sim.rigid.collision.colliders import Collider
from abreast.sim.rigid.collision.geoms import PlacedGeom
from abreast.sim.rigid.collision.pooling import pooled

BOX_SLACK = 1e-6  # metres. It enlarges bounding boxes, so that rounding cannot cull a contact.

ColliderInput = tuple[PlacedGeom, PlacedGeom, Scalar]  # two geoms, and the distance within which contacts are wanted


def contacts_where(wanted: Condition, collider: Collider, pair: ColliderInput) -> list[ContactPoint]:
    """Return a collider's points. Those that are out of reach, or in a lane that is not wanted, are `NO_CONTACT`."""
    points = K.Var([NO_CONTACT] * collider.max_contacts)
    with K.when(wanted):  # The other lanes are switched off, so that they cannot prolong the collider's loops.
        points.value = _within_reach(collider, pair)
    return points.value


def pooled_contacts(
    wanted: K.Records[Condition], collider: Collider, pair: Callable[[Integer], ColliderInput]
) -> Iterator[tuple[Integer, Iterator[ContactPoint]]]:
    """Loop, traced, over the rounds that may have contacts. Yield each one's index, and a traced loop over its points.

    A pass of an iterative collider costs as much as its hardest pair, so the pairs that are plainly apart are removed
    first.
    """

    def may_touch(pair: ColliderInput) -> list[Condition]:
        a, b, reach = pair
        return [may_be_within(a.convex, b.convex, reach)]

    def points(has_pair: Condition, read: Callable[[Integer], ContactPoint]) -> Iterator[ContactPoint]:
        for slot in K.loop(collider.max_contacts):
            with K.when(K.any_lane(has_pair & (read(slot).distance < math.inf))):
                yield chosen(has_pair, read(slot), NO_CONTACT)

    remaining = wanted
    if collider.iterative:
        remaining = wanted.map(lambda has_pair: has_pair)
        for k, is_near in pooled(may_touch, 1, wanted, pair):
            remaining[k] = wanted[k] & is_near(0)
    for k, read in pooled(functools.partial(_within_reach, collider), collider.max_contacts, remaining, pair):
        yield k, points(remaining[k], read)


def _within_reach(collider: Collider, pair: ColliderInput) -> list[ContactPoint]:
    a, b, reach = pair
    return [chosen(point.distance <= reach, point, NO_CONTACT) for point in collider.contacts(a, b, reach)]
