"""Sums the contacts' 6×6 terms of the Hessian for each link, or each pair of links, that any lane's contacts act on.

The product of a term with the joints' axes is costly, and so is taken once for the sum, with uniform indices.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Vec3
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactJacobian, ContactRows
from abreast.sim.rigid.constraints.rows import RowValues, SymmetricSpatialMatrix
from abreast.sim.rigid.looped.articulated_matrix import ZERO_MATRIX, shifted_matrix

NO_KEY = 2**30

ContactSets = Sequence[tuple[ContactRows, RowValues]]  # sets of contacts, with their residuals
# A contact's key, its point measured from the origin that its term is about, and that origin's from the other link's.
KeyedContact = tuple[Integer, Vec3, Vec3]


class LinkTerm(NamedTuple):
    """The sum over the contacts that have one key. It is zero in the lanes that have no such contact."""

    key: Integer  # uniform
    lever: Vec3
    matrix: SymmetricSpatialMatrix


def by_primary_link(jacobian: ContactJacobian) -> KeyedContact:
    """Key a contact with a static geom by the slot of its moving link."""
    return jacobian.slots[0], jacobian.point, jacobian.lever


def link_terms(
    rows: ContactRows, residuals: RowValues, keyed: Callable[[ContactJacobian], KeyedContact]
) -> Iterator[LinkTerm]:
    """Loop, traced, over the keys of the contacts that have a force. Their order is fixed, whichever lanes have them.

    Args:
        keyed: a contact to which it gives `NO_KEY` is left out.
    """

    def term_of(k: Scalar) -> tuple[Vec3, SymmetricSpatialMatrix]:
        block = rows.blocks[k]
        _, point, lever = keyed(block.jacobian)
        return lever, shifted_matrix(rows.hessian_at_point(block, rows.cost.hessian(block, residuals[k])), point)

    # A uniform key is visited once. Otherwise a block is visited once for each key in its lanes, so its term is kept.
    is_packed = rows.contacts.collision.packed
    keys = rows.blocks.parallel()
    terms = rows.blocks.parallel()
    next_key = K.Var(NO_KEY, uniform=not is_packed)
    for k, block in rows.indexed_blocks():
        has_force = rows.has_normal_force(block, residuals[k])
        key = K.where(has_force if is_packed else K.any_lane(has_force), keyed(block.jacobian)[0], NO_KEY)
        keys[k] = key
        next_key.value = K.minimum(next_key.value, key)
        if is_packed:
            with K.when(K.any_lane(key != NO_KEY)):
                terms[k] = term_of(k)

    def least_key() -> Integer:
        return K.lane_min(next_key.value) if is_packed else next_key.value

    for _ in K.while_any(lambda: least_key() != NO_KEY):
        key = least_key()
        next_key.value = NO_KEY
        total = K.Var(ZERO_MATRIX)
        common_lever = K.Var(Vec3())
        for k in keys.indices():
            next_key.value = K.minimum(next_key.value, K.where(keys[k] > key, keys[k], NO_KEY))
            with K.when(keys[k] == key):
                common_lever.value, term = terms[k] if is_packed else term_of(k)
                total.value += term
        yield LinkTerm(key, common_lever.value, total.value)
