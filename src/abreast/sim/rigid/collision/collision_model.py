"""Which of a model's geoms can collide, and the hulls and height fields that they need."""

import functools

import numpy as np

from abreast.errors import whole_number
from abreast.sim.rigid.collision.geoms import Assets
from abreast.sim.rigid.collision.pairs import Pair, find_pairs
from abreast.sim.rigid.model import RigidModel


class CollisionModel:
    """The candidate pairs of a model.

    Attributes:
        max_contacts: the room for contacts of one kind, which a group of neighbouring worlds shares.
        geoms: the geoms that are in any pair, in the order of the rows of the contact forces.
        may_lose_contacts: whether the pairs can make more contacts than there is room for.
    """

    def __init__(self, model: RigidModel, max_contacts: int) -> None:
        self._model = model
        self.max_contacts = whole_number("max_contacts", max_contacts, 1, 2**16)
        self.pairs: list[Pair] = []
        if model.enabled("constraint") and model.enabled("contact"):
            flags = model.enabled("filterparent"), model.enabled("multiccd")
            self.pairs = find_pairs(model.mujoco, model.min_time_constant, *flags)
        self.geoms = sorted({geom for pair in self.pairs for geom in pair.geoms})
        self.may_lose_contacts = sum(pair.collider.most for pair in self.pairs) > self.max_contacts

    @functools.cached_property
    def assets(self) -> Assets:
        return Assets(self._model.mujoco, {geom: self._model.shapes[geom] for geom in self.geoms})

    def force_rows(self, name: str) -> list[int]:
        """Return the rows of the contact forces that belong to one geom, or to the geoms of one link."""
        kind, index = self._model.find(name, "link", "geom")
        geoms = np.flatnonzero(self._model.mujoco.geom_bodyid == index).tolist() if kind == "link" else [index]
        return [row for row, geom in enumerate(self.geoms) if geom in geoms]
