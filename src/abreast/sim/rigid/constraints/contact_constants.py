"""Looks up what a contact takes from its geoms and its pair's class, in tables that are linear in the geoms."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

import mujoco

import abreast.kernel as K
from abreast.geometry.vector import chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.collision.contact_lists import Contact, ContactList
from abreast.sim.rigid.collision.contact_parameters import ContactParameters
from abreast.sim.rigid.collision.pairs import AUTOMATIC, PairClass
from abreast.sim.rigid.constraints.rows import ContactLinks
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters

T = TypeVar("T")

_MIN_FRICTION = 1e-5
_MIX_FRICTION: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "max": K.maximum,
    "min": K.minimum,
    "geometric": lambda a, b: K.sqrt(a * b),
}
_IMMOBILE = 1e-9  # A centre of mass cannot move if its inverse inertia is below this share of that of a point nearby.


class PairConstants(NamedTuple):
    """What all the contacts of one pair of geoms share. The primary link is the second geom's if that moves."""

    geoms: list[Integer]  # the first and the second, as indices in the model
    explicit: Integer  # the index of the <pair>, or AUTOMATIC
    slots: list[Integer]  # the primary link's, and then the other link's if both move
    sign: Scalar  # −1 if the primary link is the first geom's, and otherwise 1
    parameters: ContactParameters
    friction: list[Scalar]  # two sliding coefficients, one torsional and two rolling
    inverse_inertia: Scalar


class _ClassRow(NamedTuple):
    """What a `PairClass` gives to the solver."""

    sign: Scalar
    priority: Integer  # −1 if only the first geom's friction counts, 1 if only the second's, and otherwise 0
    explicit: Integer
    parameters: ContactParameters
    friction: list[Scalar]  # of the <pair>


class _GeomRow(NamedTuple):
    """What a geom gives to the solver. The floats are the model's, and so hold only if they do not vary."""

    geom: Integer
    owner: Integer  # A mesh's pieces and a set's objects have the friction of the geom with the object's name.
    link: Integer
    slot: Integer
    translational: Scalar  # the link's `body_invweight0`
    halfway_out: Scalar  # the inverse inertia, by rotation alone, of a point halfway out on the geom
    friction: list[Scalar]


class ContactConstants:
    """The tables for one list of contacts.

    Attributes:
        slots: those of the links that move, among the list's.
    """

    def __init__(self, model: RigidModel, parameters: Parameters, contacts: ContactList, links: ContactLinks) -> None:
        self._mj = model.mujoco
        self._roles = model.geom_roles
        self._parameters = parameters
        self._is_overridden = model.opted_in("override")
        self._coupled = contacts.coupled
        collision = contacts.collision
        classes = {index: collision.classes[index] for index in contacts.kind.classes}
        self._has_explicit = any(each.explicit != AUTOMATIC for each in classes.values())
        class_rows = {index: self._class_row(each) for index, each in classes.items()}
        self._classes = _sparse_table(class_rows, range(len(collision.classes)), collision.packed)

        slots = {link: links.slots.get(root, 0) for link, root in enumerate(model.tree.weld_roots) if root}
        sides = [set().union(*(each.geoms[side] for each in classes.values())) for side in (0, 1)]
        rows = {geom: self._geom_row(geom, slots) for geom in sorted(sides[0] | sides[1])}
        self._sides = [
            _sparse_table({geom: rows[geom] for geom in sorted(side)}, collision.geoms, collision.packed)
            for side in sides
        ]
        moving = [row for row in rows.values() if row.link in slots]
        self.slots = sorted({int(row.slot) for row in moving})
        most_halfway_out = 2 * max(row.halfway_out for row in moving)
        self._may_be_immobile = any(row.translational < _IMMOBILE * most_halfway_out for row in moving)

    def _class_row(self, pair_class: PairClass) -> _ClassRow:
        explicit = pair_class.explicit
        friction = [0.0] * 5 if explicit == AUTOMATIC else self._mj.pair_friction[explicit].tolist()
        priority = int(pair_class.deciding[1]) - int(pair_class.deciding[0])
        return _ClassRow(1.0 if pair_class.moving[1] else -1.0, priority, explicit, pair_class.parameters, friction)

    def _geom_row(self, geom: int, slots: dict[int, int]) -> _GeomRow:
        mj = self._mj
        link = int(mj.geom_bodyid[geom])
        translational, rotational = mj.body_invweight0[link].tolist()
        halfway_out = rotational * float(mj.geom_rbound[geom] / 2) ** 2
        return _GeomRow(
            geom,
            self._roles[geom].owner,
            link,
            slots.get(link, 0),
            translational,
            halfway_out,
            mj.geom_friction[geom].tolist(),
        )

    def __call__(self, contact: Contact) -> PairConstants:
        pair_class = self._classes[contact.pair_class]
        first, second = (side[row] for side, row in zip(self._sides, contact.geoms, strict=True))
        moving = [second, first] if self._coupled else [chosen(pair_class.sign > 0, second, first)]
        return PairConstants(
            geoms=[first.geom, second.geom],
            explicit=pair_class.explicit,
            slots=[row.slot for row in moving],
            sign=pair_class.sign,
            parameters=pair_class.parameters,
            friction=[K.clip(mu, _MIN_FRICTION) for mu in self._friction(pair_class, first, second)],
            inverse_inertia=self._inverse_inertia(moving),
        )

    def _friction(self, pair_class: _ClassRow, first: _GeomRow, second: _GeomRow) -> list[Scalar]:
        if self._is_overridden:
            return self._mj.opt.o_friction.tolist()
        a, b = (self._varied("geom_friction", row.owner, row.friction) for row in (first, second))
        a, b = chosen(pair_class.priority > 0, b, a), chosen(pair_class.priority < 0, a, b)
        mix = _MIX_FRICTION[enum_name(mujoco.mjtFricMix, self._mj.opt.fricmix)]
        mixed = [mix(a[k], b[k]) for k in (0, 0, 1, 2, 2)]
        if not self._has_explicit:
            return mixed
        is_explicit: Condition = pair_class.explicit >= 0
        return chosen(
            is_explicit, self._varied("pair_friction", K.maximum(pair_class.explicit, 0), pair_class.friction), mixed
        )

    def _inverse_inertia(self, moving: list[_GeomRow]) -> Scalar:
        """Return the sum of the links' inverse inertias.

        If neither link's centre of mass can move, as when a file puts each at its joint, MuJoCo's contact is infinitely
        stiff, and its solver stalls. The inverse inertia of a point halfway out on the geoms is then added.
        """
        total = sum(self._varied("body_invweight0", row.link, [row.translational])[0] for row in moving)
        if not self._may_be_immobile:
            return total
        halfway_out = sum(row.halfway_out for row in moving)
        return total + K.where(sum(row.translational for row in moving) < _IMMOBILE * halfway_out, halfway_out, 0.0)

    def _varied(self, name: str, index: Integer, nominal: list[Scalar]) -> list[Scalar]:
        return self._parameters(name, index) if self._parameters.varies(name) else nominal


def _sparse_table(rows: dict[int, T], keys: Collection[int], gathered: bool) -> K.Table[T]:
    """Return a table with a row for each key. The rows that are never read repeat another, so that constants fold."""
    filler = next(iter(rows.values()))
    return K.Table([rows.get(key, filler) for key in keys], gathered=gathered)
