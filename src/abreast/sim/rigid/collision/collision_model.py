"""The part of collision detection that is fixed for a model: its candidate pairs, hulls and height fields."""

import functools

import numpy as np

from abreast.errors import whole_number
from abreast.sim.rigid.collision.assets import CollisionAssets
from abreast.sim.rigid.collision.pairs import GeomPair, find_pairs
from abreast.sim.rigid.model import RigidModel


class CollisionModel:
    """The candidate pairs of a model, and the room that their contacts get.

    Attributes:
        pairs: the candidate pairs, in order of their numbers. There are none if the model disables contacts.
        max_contacts: the greatest length of one contact list, which the worlds in a group of lanes share.
        geoms: the geoms that are in any pair. Row k of the geoms' contact forces belongs to `geoms[k]`.
        may_lose_contacts: whether the pairs can make more than `max_contacts` contacts.
    """

    def __init__(self, model: RigidModel, max_contacts: int) -> None:
        self._model = model
        self.max_contacts = whole_number("max_contacts", max_contacts, 1, 2**16)
        self.pairs: list[GeomPair] = []
        if model.enabled("constraint") and model.enabled("contact"):
            self.pairs = find_pairs(
                model.mujoco,
                model.min_time_constant,
                filter_parent=model.enabled("filterparent"),
                multiccd=model.enabled("multiccd"),
            )
        self.geoms = sorted({geom for pair in self.pairs for geom in pair.geoms})
        self.may_lose_contacts = sum(pair.collider.max_contacts for pair in self.pairs) > self.max_contacts

    @functools.cached_property
    def assets(self) -> CollisionAssets:
        """The hulls and height fields of the colliding geoms, which are built on first use."""
        return CollisionAssets(self._model.mujoco, {geom: self._model.shapes[geom] for geom in self.geoms})

    def force_rows(self, name: str) -> list[int]:
        """Return the rows of the contact forces that belong to one geom, or to the geoms of one link."""
        kind, index = self._model.find(name, "link", "geom")
        geoms = np.flatnonzero(self._model.mujoco.geom_bodyid == index).tolist() if kind == "link" else [index]
        return [row for row, geom in enumerate(self.geoms) if geom in geoms]
