"""The sets of objects in a model, from each of which every world has one object.

A world's choices are integers in its state. All else about an object is read from tables that the worlds share.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.errors import unknown_name
from abreast.geometry.vector import chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.geom_names import INERTIAS_SUFFIX, GeomRole
from abreast.sim.state import Field, State

CHOICES = "object_choice"  # the field with a world's object from each set
# These are the columns of a set's <numeric>.
_INERTIAL_COLUMNS: dict[str, int | slice] = {
    "body_mass": 0,
    "body_inertia": slice(1, 4),
    "body_ipos": slice(4, 7),
    "body_iquat": slice(7, 11),
}


class ObjectSet(NamedTuple):
    """One body, and the objects that it can be."""

    name: str
    link: int
    geoms: list[list[int]]  # the colliding geoms of each object, which are consecutive
    inertias: np.ndarray  # a row for each object


class ObjectSets:
    """A model's sets. The constructor switches on the geoms of all their objects in `model`.

    Attributes:
        sets: in the order of the choices.
        options: the index of the set and of the object, for each geom that is in a set.
    """

    def __init__(self, model: mujoco.MjModel, roles: list[GeomRole]) -> None:
        self._model = model
        self.sets: list[ObjectSet] = []
        self.options: dict[int, tuple[int, int]] = {}
        for numeric in map(model.numeric, range(model.nnumeric)):
            name = numeric.name.removesuffix(INERTIAS_SUFFIX)
            owner = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, name)
            if name != numeric.name and owner >= 0:
                self._add_set(name, owner, numeric.data.reshape(-1, 11), roles)

    def _add_set(self, name: str, owner: int, inertias: np.ndarray, roles: list[GeomRole]) -> None:
        model = self._model
        members = defaultdict(list)
        for geom, role in enumerate(roles):
            if role.owner == owner:
                members[role.option].append(geom)
                self.options[geom] = len(self.sets), role.option
        colliding = [geoms[1:] or geoms for geoms in members.values()]  # A mesh comes before its pieces.
        for geoms, colliders in zip(members.values(), colliding, strict=True):
            model.geom_rgba[geoms[0]] = model.geom_rgba[owner]
            model.geom_contype[colliders] = model.geom_contype[colliding[0][0]]
            model.geom_conaffinity[colliders] = model.geom_conaffinity[colliding[0][0]]
        self.sets.append(ObjectSet(name, int(model.geom_bodyid[owner]), colliding, inertias))

    @property
    def fields(self) -> dict[str, Field]:
        """The state that the sets add to a world."""
        return {CHOICES: Field((len(self.sets),), K.int32, lasting=True)} if self.sets else {}

    def index(self, name: str) -> int:
        """Return a set's place among the choices."""
        names = [each.name for each in self.sets]
        if name not in names:
            raise unknown_name("set of objects", name, names)
        return names.index(name)

    def table_row(self, state: State, index: Integer) -> Integer:
        """Return the place of the traced world's object from one set, among the objects of all the sets."""
        counts = [len(each.geoms) for each in self.sets]
        first, count = K.Table(zip(np.cumsum([0, *counts]).tolist(), counts, strict=False))[index]
        return first + K.clip(state.arrays[CHOICES][K.index(), index], 0, count - 1)

    def has_wrong_choice(self, state: State) -> Condition:
        """Return whether the traced world has chosen an object that does not exist."""
        if not self.sets:
            return False
        is_wrong: K.Var[Condition] = K.Var(False)
        for index, count in K.Table([(index, len(each.geoms)) for index, each in enumerate(self.sets)]):
            choice = state.arrays[CHOICES][K.index(), index]
            is_wrong.value = is_wrong.value | (choice < 0) | (choice >= count)
        return is_wrong.value


class ChosenInertias:
    """Gives each set's link the inertial parameters of the traced world's object.

    A world's own mass and moments scale the object's, by their ratio to the model's. Its own centre of mass shifts it.
    """

    names = frozenset([*_INERTIAL_COLUMNS, "body_invweight0", "dof_invweight0"])

    def __init__(self, sets: ObjectSets, model: mujoco.MjModel, state: State) -> None:
        self._sets = sets
        self._model = model
        self._state = state
        self._indices = {each.link: index for index, each in enumerate(sets.sets)}

    def read(self, name: str, index: tuple[Any, ...]) -> Any:
        """Return a parameter, or a part of it. The link or degree of freedom may be traced."""
        if name == "dof_invweight0":
            return self._of_dof(*index) if index else [self._of_dof(dof) for dof in range(self._model.nv)]
        if not index:
            return [self.read(name, (link,)) for link in range(self._model.nbody)]
        link, *rest = index
        value = self._unchosen(name, link)
        if isinstance(link, K.Value):
            set_index = K.Table([self._indices.get(each, -1) for each in range(self._model.nbody)])[link]
            value = chosen(set_index >= 0, self._of_object(name, link, K.maximum(set_index, 0)), value)
        elif link in self._indices:
            value = self._of_object(name, link, self._indices[link])
        return K.Vector(value)[rest[0]] if rest else value

    def _of_dof(self, dof: Integer) -> Scalar:
        """Return `dof_invweight0`. A free object's is its link's, for translation and then for rotation."""
        model = self._model
        links = model.dof_bodyid.tolist()
        rows = [(link, self._indices.get(link, -1), k - int(model.body_dofadr[link])) for k, link in enumerate(links)]
        link, set_index, axis = K.Table(rows)[dof] if isinstance(dof, K.Value) else rows[dof]
        value = self._unchosen("dof_invweight0", dof)
        if isinstance(set_index, int) and set_index < 0:
            return value
        linear, angular = self._of_object("body_invweight0", link, K.maximum(set_index, 0))
        return K.where(set_index >= 0, K.where(axis < 3, linear, angular), value)

    def _nominal(self, name: str, link: Integer) -> Any:
        values = getattr(self._model, name)
        return K.Table(values.tolist(), gathered=True)[link] if isinstance(link, K.Value) else values[link].tolist()

    def _unchosen(self, name: str, link: Integer) -> Any:
        arrays = self._state.params | self._state.derived
        return arrays[name][K.index(), link] if name in arrays else self._nominal(name, link)

    def _of_object(self, name: str, link: Integer, set_index: Integer) -> Any:
        if name == "body_invweight0":  # Only a free body's is ever read.
            moments = self._of_object("body_inertia", link, set_index)
            return [1.0 / self._of_object("body_mass", link, set_index), sum(1.0 / moment for moment in moments) / 3]
        rows = np.concatenate([each.inertias for each in self._sets.sets])[:, _INERTIAL_COLUMNS[name]]
        value = K.Table(rows.tolist(), gathered=True)[self._sets.table_row(self._state, set_index)]
        if name not in self._state.params or name == "body_iquat":
            return value
        own = self._unchosen(name, link)
        nominal = self._nominal(name, link)
        if name == "body_mass":
            return value * own / nominal
        parts = zip(value, own, nominal, strict=True)
        return [a + b - c if name == "body_ipos" else a * b / c for a, b, c in parts]
