"""Contacts as constraints.

A contact has a basis of wrenches: b₀ along its normal, and one for each direction of friction, scaled by its
coefficient. A pyramid's rows are its edges b₀ ± bₖ. An elliptic cone's are the basis itself.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, dot
from abreast.kernel import Scalar
from abreast.sim.mjcf_names import member
from abreast.sim.rigid.collision.detection import Contact, ContactList
from abreast.sim.rigid.collision.pairs import Pair
from abreast.sim.rigid.constraints.costs import Block, Cone, Pushing
from abreast.sim.rigid.constraints.impedance import Softness, stiffest
from abreast.sim.rigid.constraints.rows import TRIANGLE, Loads, Places, Rates, RowSet, Stiffness
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.solver.tiled_cholesky import TiledMatrix, tiles_between
from abreast.sim.state import Parameters

_LEAST_FRICTION = 1e-5
_MIX_FRICTION = {"max": K.maximum, "min": K.minimum, "geometric": lambda a, b: K.sqrt(a * b)}


class _Jacobian(NamedTuple):
    pair: Scalar
    slots: list[Scalar]  # the second geom's link, or the one that moves; then the first's, if both do
    basis: list[Spatial]  # the wrenches on the first of those
    lever: Vec3
    scales: list[Scalar]  # of the basis


class _PairRow(NamedTuple):
    slots: list[Scalar]
    sign: Scalar  # −1 if only the first geom moves
    margin: Scalar
    softness: Softness
    friction_damper: Scalar
    links: list[Scalar]  # rows of the inverse inertias
    frictions: list[Scalar]  # rows of the friction coefficients
    give: Scalar  # adds to the inverse inertias


def moving_links(model: RigidModel, pair: Pair) -> list[int]:
    """Those that a contact pushes, the second geom's first."""
    return [link for link, moving in zip(pair.links[::-1], pair.moving[::-1], strict=True) if moving]


def _give_of_pivoted(mj: Any, pair: Pair) -> float:
    """Zero, unless no centre of mass can move, as where a file puts each at its joint. MuJoCo's contact is then
    infinitely stiff, and its solver stalls. This is the inverse inertia of a point halfway out on the geoms."""
    linear, angular = mj.body_invweight0[list(pair.links)].T
    turning = float(angular @ (mj.geom_rbound[list(pair.geoms)] / 2) ** 2)
    return turning if linear.sum() < 1e-9 * turning else 0.0


class ContactRows(RowSet):
    """With pyramids."""

    law: Any = Pushing()

    def __init__(
        self, model: RigidModel, parameters: Parameters, contacts: ContactList, places: Places, velocity: Rates
    ) -> None:
        self.contacts, self.coupled, self._model = contacts, contacts.coupled, model
        links: dict[int, int] = {}
        frictions: dict[tuple[str, int], int] = {}

        def row(pair: Pair) -> _PairRow:
            moving = moving_links(model, pair)
            return _PairRow(
                slots=[places.slots[model.tree.weld_roots[link]] for link in moving],
                sign=1.0 if pair.moving[1] else -1.0,
                margin=pair.margin,
                softness=pair.softness,
                friction_damper=pair.friction_damper,
                links=[links.setdefault(link, len(links)) for link in moving],
                frictions=[frictions.setdefault(source, len(frictions)) for source in pair.frictions],
                give=_give_of_pivoted(model.mujoco, pair),
            )

        self.pairs = K.Table([row(pair) for pair in contacts.pairs])
        self.links, self.places = list(links), places
        self.slots = () if self.coupled else [places.slots[model.tree.weld_roots[link]] for link in links]
        self._inverse_inertias = K.Table([parameters("body_invweight0", link, 0) for link in links])
        coefficients = [parameters(*source) for source in frictions]
        # A geom has one coefficient each for sliding, spinning and rolling; a contact has two, one and two.
        self._frictions = K.Table([mu if len(mu) == 5 else [mu[k] for k in (0, 0, 1, 2, 2)] for mu in coefficients])
        self.blocks = contacts.found.map(lambda contact: self._block(contact, velocity))

    def _block(self, contact: Contact, velocity: Rates) -> Block:
        options, dimension, pair = self._model.mujoco.opt, self.contacts.dimension, self.pairs[contact.pair]
        mix = _MIX_FRICTION[member(mujoco.mjtFricMix, options.fricmix)]
        mu = [
            K.clip(mix(a, b), _LEAST_FRICTION)
            for a, b in zip(*(self._frictions[k] for k in pair.frictions), strict=True)
        ]
        inverse_inertia = sum(self._inverse_inertias[link] for link in pair.links) + pair.give
        respond = functools.partial(pair.softness.response, contact.distance - pair.margin, inverse_inertia)
        weight, reference, slope = self._cone(respond, inverse_inertia, mu[0], max(options.impratio, TINY))
        normal_scale = 1.0 if slope is None else slope
        frame, scales = (contact.normal, contact.tangent, contact.normal.cross(contact.tangent)), [normal_scale, *mu]
        axes = [axis * (scale * pair.sign) for axis, scale in zip(frame + frame, scales, strict=True)]
        basis = [*(Spatial.along(axis, contact.point) for axis in axes[:3]), *map(Spatial, axes[3:])][:dimension]
        exists = contact.distance < pair.margin
        jacobian = _Jacobian(contact.pair, pair.slots, basis, contact.lever, scales[:dimension])
        block = Block(K.where(exists, weight, 0.0), slope, [], jacobian)
        normal, *others = self.in_basis(block, velocity)
        reference = K.where(exists, reference, 0.0) * normal_scale  # The distance may be infinite.
        references = [reference - pair.softness.damper * normal, *(-(pair.friction_damper * own) for own in others)]
        return block._replace(references=self._rows(references))

    def _cone(self, respond: Any, inverse_inertia: Scalar, mu: Scalar, impratio: float) -> tuple[Scalar, ...]:
        """The weight, the normal's reference at rest, and an elliptic cone's slope, which also scales b₀."""
        # This gives the pyramid the same softness in friction as the elliptic cone has.
        return *respond((1.0 + mu * mu) * mu * mu * (2.0 / impratio) if self.contacts.dimension > 1 else 1.0), None

    def _rows(self, values: Sequence[Scalar]) -> list[Scalar]:
        """From one value for each basis wrench to one for each row."""
        normal, *frictions = values
        return [edge for value in frictions for edge in (normal + value, normal - value)] or [normal]

    def amounts(self, forces: Sequence[Scalar]) -> list[Scalar]:
        """From the rows' forces to those of the basis."""
        return [sum(forces), *(plus - minus for plus, minus in zip(forces[::2], forces[1::2], strict=False))]

    def _weighed(self, curvatures: Sequence[Scalar], basis: Sequence[Spatial]) -> list[Spatial]:
        """W·basis, where W is the rows' curvature in the basis: an arrowhead matrix."""
        first_row = self.amounts(curvatures)
        diagonal = [plus + minus for plus, minus in zip(curvatures[::2], curvatures[1::2], strict=False)]
        normal = sum((b * w for b, w in zip(basis[1:], first_row[1:], strict=True)), basis[0] * first_row[0])
        return [normal, *(basis[0] * w + b * d for b, w, d in zip(basis[1:], first_row[1:], diagonal, strict=True))]

    def relative(self, block: Block, rates: Rates) -> Spatial:
        """The motion of the first of its slots, against the other geom's."""
        motion, *others = (rates.links[slot] for slot in block.jacobian.slots)
        return sum((Spatial(own.angular, own.at(block.jacobian.lever)) * -1.0 for own in others), motion)

    def in_basis(self, block: Block, rates: Rates) -> list[Scalar]:
        motion = self.relative(block, rates)
        return [wrench.dot(motion) for wrench in block.jacobian.basis]

    def measure(self, block: Block, rates: Rates) -> list[Scalar]:
        return self._rows(self.in_basis(block, rates))

    def push(self, block: Block, forces: list[Scalar], loads: Loads) -> None:
        _, slots, basis, lever, _ = block.jacobian
        wrenches = [wrench * amount for wrench, amount in zip(basis, self.amounts(forces), strict=True)]
        if self.coupled:
            torque, force = total = sum(wrenches[1:], wrenches[0])
            loads.link_wrenches.add(slots[1], (Spatial(torque.plus_cross(lever, force), force) * -1.0).flat)
            wrenches = [total]
        loads.link_wrenches.add(slots[0], *(wrench.flat for wrench in wrenches))

    def _stiffness_terms(self, block: Block, curvatures: list[Scalar]) -> list[list[Scalar]]:
        basis = block.jacobian.basis
        factors = [(b.flat, weighed.flat) for b, weighed in zip(basis, self._weighed(curvatures, basis), strict=True)]
        return [[b[i] * weighed[j] for i, j in TRIANGLE] for b, weighed in factors]

    def stiffen(self, block: Block, curvatures: list[Scalar], loads: Loads) -> None:
        loads.link_stiffnesses.add(block.jacobian.slots[0], *self._stiffness_terms(block, curvatures))

    def pushes(self, block: Block, residuals: list[Scalar]) -> K.Condition:
        return self.amounts(self.law.forces(block, residuals))[0] > 0

    def stiffen_between_links(self, residuals: K.Records[list[Scalar]], hessian: TiledMatrix) -> None:
        """A run of pairs on the same two links adds up to one 6×6 term, which then goes through their joints."""
        chains, tiles, spans, runs = self._model.tree.chains, list[Any](), {}, []
        keys = [(pair.collider, (chains[pair.links[0]], chains[pair.links[1]])) for pair in self.contacts.pairs]
        for number, ((_, ends), members) in enumerate(itertools.groupby(keys)):
            if ends not in spans:
                own = tiles_between(*ends)
                spans[ends], tiles = (len(tiles), len(tiles) + len(own)), tiles + own
            runs += [(number, spans[ends])] * len(list(members))
        tile_table, run_table = K.Table(tiles or [(0, [0.0] * 3)]), K.Table(runs)
        total, pushed = K.Scratch(len(TRIANGLE), fill=0.0), K.Var(False, uniform=True)
        for k in residuals.indices():
            block, last = self.blocks[k], k == residuals.length - 1
            with K.when(K.any_lane(self.pushes(block, residuals[k]))):
                terms = self._stiffness_terms(block, self.law.curvatures(block, residuals[k]))
                for entry, parts in enumerate(zip(*terms, strict=True)):
                    total[entry] = sum(parts, total[entry])
                pushed.value = True
            run, span = run_table[block.jacobian.pair]
            following = run_table[self.blocks[K.where(last, k, k + 1)].jacobian.pair][0]
            with K.when(pushed.value & (last | (following != run))):
                stiffness = Stiffness([total[entry] for entry in range(len(total))])
                hessian.add_between(tile_table, span, block.jacobian.lever, stiffness)
                for entry in range(len(total)):
                    total[entry] = 0.0
                pushed.value = False

    def in_frame(self, block: Block, forces: list[Scalar]) -> tuple[Vec3, Vec3]:
        """The force and the torque on the second geom, along the normal and the two tangents."""
        parts = [amount * scale for amount, scale in zip(self.amounts(forces), block.jacobian.scales, strict=True)]
        return Vec3(*parts[:3]), Vec3(*parts[3:])

    def force(self, block: Block, forces: list[Scalar]) -> Vec3:
        """On the second geom, in the world's axes."""
        pairs = zip(block.jacobian.basis, self.amounts(forces), strict=True)
        return sum((wrench.linear * amount for wrench, amount in pairs), Vec3()) * self.pairs[block.jacobian.pair].sign


class EllipticRows(ContactRows):
    law = Cone()

    def _cone(self, respond: Any, inverse_inertia: Scalar, mu: Scalar, impratio: float) -> tuple[Scalar, ...]:
        weight, reference = respond()
        slope = mu * K.sqrt(K.clip(weight * inverse_inertia * (1.0 / stiffest()), 1.0 / impratio))
        return weight / (slope * slope), reference, slope

    def _rows(self, values: Sequence[Scalar]) -> list[Scalar]:
        return list(values)

    def amounts(self, forces: Sequence[Scalar]) -> list[Scalar]:
        return list(forces)

    def _weighed(self, curvatures: Sequence[Scalar], basis: Sequence[Spatial]) -> list[Spatial]:
        p, q, r, c, *unit = curvatures
        slip = Spatial.of([dot(unit, parts) for parts in zip(*(b.flat for b in basis[1:]), strict=True)])
        shared = basis[0] * q + slip * r
        return [basis[0] * p + slip * q, *(shared * u + b * c for u, b in zip(unit, basis[1:], strict=True))]
