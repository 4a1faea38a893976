"""Contacts as constraints, with pyramidal friction cones.

A contact has a basis of wrenches: b₀ along its normal, and one for each direction of friction, scaled by its
coefficient. Its rows are the pyramid's edges b₀ ± bₖ.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco

from abreast import kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, dot
from abreast.kernel import Scalar
from abreast.sim.collision import Contact, Contacts
from abreast.sim.dense import DenseMatrix
from abreast.sim.mechanism import Mechanism
from abreast.sim.pairs import Pair
from abreast.sim.rows import TRIANGLE, Block, Loads, Places, Rates, RowSet
from abreast.sim.softness import Softness
from abreast.sim.state import Parameters
from abreast.sim.support import member

_LEAST_FRICTION = 1e-5
_MIX_FRICTION = {"max": K.maximum, "min": K.minimum, "geometric": lambda a, b: K.sqrt(a * b)}


class _Side(NamedTuple):
    slot: Scalar
    basis: list[Spatial]  # the wrenches on this side's link


class _Jacobian(NamedTuple):
    pair: Scalar
    sides: list[_Side]  # the second geom's link; or the one that moves; then the first's, if both do


class _PairRow(NamedTuple):
    slots: list[Scalar]
    sign: Scalar  # −1 if only the first geom moves
    margin: Scalar
    softness: Softness
    links: list[Scalar]  # rows of the inverse inertias
    frictions: list[Scalar]  # rows of the friction coefficients


def moving_links(mechanism: Mechanism, pair: Pair) -> list[int]:
    """Those that a contact pushes, the second geom's first."""
    links = mechanism.mujoco.geom_bodyid[list(pair.geoms)].tolist()
    return [link for link, moving in zip(links[::-1], pair.moving[::-1], strict=True) if moving]


def _edges(values: Sequence[Scalar]) -> list[Scalar]:
    """From one value for each basis wrench to one for each row."""
    normal, *frictions = values
    return [edge for value in frictions for edge in (normal + value, normal - value)] or [normal]


def _in_basis(forces: Sequence[Scalar]) -> list[Scalar]:
    return [sum(forces), *(plus - minus for plus, minus in zip(forces[::2], forces[1::2], strict=False))]


def _weighed(curvatures: Sequence[Scalar], basis: Sequence[Any]) -> list[Any]:
    """W·basis, where W is the rows' curvature in the basis: an arrowhead matrix."""
    first_row = _in_basis(curvatures)
    diagonal = [plus + minus for plus, minus in zip(curvatures[::2], curvatures[1::2], strict=False)]
    normal = sum((b * w for b, w in zip(basis[1:], first_row[1:], strict=True)), basis[0] * first_row[0])
    return [normal, *(basis[0] * w + b * d for b, w, d in zip(basis[1:], first_row[1:], diagonal, strict=True))]


class ContactRows(RowSet):
    def __init__(
        self, mechanism: Mechanism, parameters: Parameters, contacts: Contacts, places: Places, velocity: Rates
    ) -> None:
        self.contacts, self.coupled, self._mechanism = contacts, contacts.coupled, mechanism
        links: dict[int, int] = {}
        frictions: dict[tuple[str, int], int] = {}

        def row(pair: Pair) -> _PairRow:
            moving = moving_links(mechanism, pair)
            return _PairRow(
                slots=[places.slots[mechanism.tree.carriers[link]] for link in moving],
                sign=1.0 if pair.moving[1] else -1.0,
                margin=pair.margin,
                softness=pair.softness,
                links=[links.setdefault(link, len(links)) for link in moving],
                frictions=[frictions.setdefault(source, len(frictions)) for source in pair.frictions],
            )

        self._pairs = K.Table([row(pair) for pair in contacts.pairs])
        self._inverse_inertias = K.Table([parameters("body_invweight0", link) for link in links])
        coefficients = [parameters(*source) for source in frictions]
        # A geom has one coefficient each for sliding, spinning and rolling; a contact has two, one and two.
        self._frictions = K.Table([mu if len(mu) == 5 else [mu[k] for k in (0, 0, 1, 2, 2)] for mu in coefficients])
        self.blocks = contacts.found.map(lambda contact: self._block(contact, velocity))

    def _block(self, contact: Contact, velocity: Rates) -> Block:
        options, dimension, pair = self._mechanism.mujoco.opt, self.contacts.dimension, self._pairs[contact.pair]
        mix = _MIX_FRICTION[member(mujoco.mjtFricMix, options.fricmix)]
        mu = [
            K.clip(mix(a, b), _LEAST_FRICTION)
            for a, b in zip(*(self._frictions[k] for k in pair.frictions), strict=True)
        ]
        frame = contact.normal, contact.tangent, contact.normal.cross(contact.tangent)

        def side(slot: Scalar, point: Vec3, sign: Scalar) -> _Side:
            axes = [axis * (scale * sign) for axis, scale in zip(frame + frame, [1.0, *mu], strict=True)]
            return _Side(
                slot, [*(Spatial.along(axis, point) for axis in axes[:3]), *map(Spatial, axes[3:])][:dimension]
            )

        sides = [side(pair.slots[0], contact.point, pair.sign)]
        if contact.other_point is not None:
            sides.append(side(pair.slots[1], contact.other_point, -1.0))
        inverse_inertia = sum(self._inverse_inertias[link] for link in pair.links)
        # This gives the pyramid the same softness in friction as the elliptic cone has.
        scale = (1.0 + mu[0] * mu[0]) * mu[0] * mu[0] * (2.0 / max(options.impratio, TINY)) if dimension > 1 else 1.0
        weight, reference = pair.softness.response(contact.distance - pair.margin, inverse_inertia, scale)
        exists = contact.distance < pair.margin
        block = Block(K.where(exists, weight, 0.0), None, [], _Jacobian(contact.pair, sides))
        reference = K.where(exists, reference, 0.0)  # The distance may be infinite.
        return block._replace(
            references=[reference - pair.softness.damper * speed for speed in self.measure(block, velocity)]
        )

    def measure(self, block: Block, rates: Rates) -> list[Scalar]:
        values = [0.0] * self.contacts.dimension
        for slot, basis in block.jacobian.sides:
            motion = rates.links[slot]
            values = [wrench.dot(motion, value) for wrench, value in zip(basis, values, strict=True)]
        return _edges(values)

    def push(self, block: Block, forces: list[Scalar], loads: Loads) -> None:
        for slot, basis in block.jacobian.sides:
            wrenches = [(wrench * amount).flat for wrench, amount in zip(basis, _in_basis(forces), strict=True)]
            loads.link_wrenches.add(slot, *wrenches)

    def stiffen(self, block: Block, curvatures: list[Scalar], loads: Any) -> None:
        if self.coupled:
            return self._stiffen_between_links(block, curvatures, loads)
        ((slot, basis),) = block.jacobian.sides
        factors = [(b.flat, weighed.flat) for b, weighed in zip(basis, _weighed(curvatures, basis), strict=True)]
        loads.link_stiffnesses.add(slot, *([b[i] * weighed[j] for i, j in TRIANGLE] for b, weighed in factors))

    def _stiffen_between_links(self, block: Block, curvatures: list[Scalar], hessian: DenseMatrix) -> None:
        """Through the Jacobian's columns. Joints that move both links alike have none."""
        chains = self._mechanism.tree.chains
        columns: list[tuple[int, bool]] = []
        spans: dict[tuple[Any, ...], tuple[int, int]] = {}
        pair_spans = []
        for pair in self.contacts.pairs:
            second, first = key = tuple(chains[link] for link in moving_links(self._mechanism, pair))
            if key not in spans:
                own = [(dof, dof in second) for dof in sorted(set(first) ^ set(second))]
                spans[key] = len(columns), len(columns) + len(own)
                columns += own
            pair_spans.append(spans[key])
        table, (second_side, first_side) = K.Table(columns or [(0, True)]), block.jacobian.sides
        earlier: K.Records[Any] = K.Records(len(hessian))
        for k in K.loop(*K.Table(pair_spans)[block.jacobian.pair]):
            dof, on_second = table[k]
            axis = hessian.axes[dof]
            column = [
                K.where(on_second, b.dot(axis), a.dot(axis))
                for b, a in zip(second_side.basis, first_side.basis, strict=True)
            ]
            earlier.append((dof, column))
            weighed = _weighed(curvatures, column)
            for other_dof, other_column in earlier:
                hessian[dof, other_dof] = dot(weighed, other_column, hessian[dof, other_dof])

    def force(self, block: Block, residuals: list[Scalar]) -> Vec3:
        """The contact's force on its pair's second geom."""
        basis, amounts = block.jacobian.sides[0].basis, _in_basis(block.forces(residuals))
        force = sum((wrench.linear * amount for wrench, amount in zip(basis, amounts, strict=True)), Vec3())
        return force * self._pairs[block.jacobian.pair].sign
