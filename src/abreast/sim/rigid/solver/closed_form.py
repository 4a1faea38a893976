"""Contact forces in closed form, after ComFree-Sim (arXiv 2603.12185): predict the velocity without contacts, then let
each contact correct its own share of it, with no iteration.

The original corrects each facet of a friction pyramid, so that friction is viscous and sliding lifts the body. Here the
facets are those of a box, bounded by the normal force: sliding, spinning and rolling. And each pair of geoms remembers
how far it has slipped while it stuck, which a spring takes back (Cundall and Strack 1979).
"""

from collections.abc import Sequence
from typing import Any

import abreast.kernel as K
from abreast.geometry.spatial import MassProperties, Spatial
from abreast.geometry.vector import TINY, Mat3, Vec3, dot, symmetric
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactRows, EllipticRows
from abreast.sim.rigid.constraints.costs import Block
from abreast.sim.rigid.constraints.rows import Loads, Rates
from abreast.sim.rigid.free_bodies import lone_bodies
from abreast.sim.rigid.inertia import centre_of_mass, local_inertias
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.solver.newton import Problem
from abreast.sim.state import Parameters

# The share of its depth that a contact tries to undo in one step grows with the contacts that split its links' masses.
_STIFFNESS, _STIFFEST, _SLIP_SHARE = 0.2, 2.0, 0.5
_REBOUND = 0.1  # m/s. A contact that opens this fast has no spring left (Hunt and Crossley 1975).
_MOST_OVERSHOOT = 1.5
_LIMB_SHARES = 2.0  # A limb can give way along one direction three times as easily as it does on average.
_FACETS = slice(1, 3), slice(3, 4), slice(4, 6)


class PlainRows(EllipticRows):
    """Only their bases are used, in which friction is bounded by the normal force."""

    def _cone(self, respond: Any, inverse_inertia: Scalar, mu: Scalar, impratio: float) -> tuple[Scalar, ...]:
        return 1.0, 0.0, 1.0


class ClosedForm:
    """Making one traces it. `problem` holds the forces that act without contacts."""

    def __init__(
        self,
        model: RigidModel,
        parameters: Parameters,
        problem: Problem,
        sets: list[ContactRows],
        qvel: Sequence[Scalar],
        slip: K.Array,
    ) -> None:
        self._model, self._parameters, self._places, self._slip = model, parameters, problem.places, slip
        factor, h = problem.mass.factor(), model.timestep
        self._now = Rates(problem.places, qvel)
        self._predicted = Rates(
            problem.places, [v + h * a for v, a in zip(qvel, factor.solve(problem.forces), strict=True)]
        )
        self._counts = K.Scratch(len(problem.places.slots), fill=0.0)  # A link's mass is split among its contacts.
        for link, slot in problem.places.slots.items():
            if model.tree.weld_roots[model.tree.links[link].parent]:
                self._counts[slot] = _LIMB_SHARES
        for rows in sets:
            for block in rows.blocks:
                for slot in block.jacobian.slots:
                    self._counts[slot] += K.where(block.weight > 0, 1.0, 0.0)
        self._loads, self._work = Loads(problem.places, []), K.Var(0.0)
        self._forces = [self._correct(rows) for rows in sets]
        # Contacts on one limb can add up to more than each expects. Scaled so, they never overshoot by much.
        forces = self._loads.forces()
        effect = h * factor.inverse_form(forces)
        self._scale = K.clip(_MOST_OVERSHOOT * self._work.value / K.clip(effect, TINY), 0.0, 1.0)
        self.joint_forces = [self._scale * force for force in forces]

    def forces(self, number: int, k: Scalar) -> list[Scalar]:
        return [self._scale * force for force in self._forces[number][k]]

    def _correct(self, rows: ContactRows) -> K.Records[list[Scalar]]:
        h, i, results = self._model.timestep, K.index(), rows.blocks.parallel()
        links = K.Table([self._inverse_inertia(link) for link in rows.links])
        memories = K.Table([pair.number for pair in rows.contacts.pairs])
        tally = K.Var((0.0, 0.0, Vec3()))  # of a pair's contacts: their number, the best hold, and their sliding
        for k in results.indices():
            block, contact = rows.blocks[k], rows.contacts.found[k]
            pair, memory, exists = rows.pairs[contact.pair], memories[contact.pair], block.weight > 0
            slipped, motion = Vec3(*self._slip[i, memory]), rows.relative(block, self._now)
            basis, sliding = block.jacobian.basis, motion.at(contact.point)
            depth = K.where(exists, pair.margin - contact.distance, 0.0)
            crowd = sum(self._counts[slot] for slot in block.jacobian.slots)
            rate = K.clip(_STIFFNESS * crowd, high=_STIFFEST) / h
            wanted = [rate * depth * K.clip(2.0 - 2.0 * basis[0].dot(motion) / _REBOUND, 0.0, 1.0)]
            wanted += [-_SLIP_SHARE * rate * wrench.linear.dot(slipped + sliding * h) for wrench in basis[1:]]
            errors = [own - speed for own, speed in zip(wanted, rows.in_basis(block, self._predicted), strict=True)]
            mobilities = [self._mobility(block, [links[link] for link in pair.links], wrench) for wrench in basis]
            results[k], hold = forces, _ = _forces(errors, [h * own for own in mobilities], exists)
            rows.push(block, forces, self._loads)
            self._work.value += dot(forces, errors)

            count, best, total = tally.value
            share = K.where(exists, 1.0, 0.0)
            tally.value = count, best, total = count + share, K.maximum(best, share * hold), total + sliding * share
            last = k == results.length - 1
            with K.when(last | (rows.contacts.found[K.where(last, k, k + 1)].pair != contact.pair)):
                with K.when(count > 0):
                    self._slip[i, memory] = (slipped + total * (h / count)) * best
                tally.value = 0.0, 0.0, Vec3()
        return results

    def _inverse_inertia(self, link: int) -> tuple[Vec3, Scalar, Mat3]:
        """A centre, and the linear and angular parts. They are exact for a lone body, and otherwise an average."""
        poses, carrier = self._places.frames.poses, self._model.tree.weld_roots[link]
        if carrier in lone_bodies(self._model.tree):
            mass, centre, (x, y, z) = local_inertias(self._model, self._parameters)[carrier]
            inverse = Mat3(*(own / x.dot(y.cross(z)) for own in (y.cross(z), z.cross(x), x.cross(y))))
            _, centre, inverse = MassProperties(mass, centre, inverse).moved(poses[carrier])
            return centre, 1.0 / mass, inverse
        linear, angular = self._parameters("body_invweight0", link)
        return poses[link].apply(centre_of_mass(self._parameters, link)), linear, symmetric(angular, angular, angular)

    def _mobility(self, block: Block, links: list[Any], wrench: Spatial) -> Scalar:
        """The acceleration along a wrench for a unit of it, with each link's share of its inertia."""
        _, slots, _, lever, _ = block.jacobian
        total = 0.0
        for slot, (centre, linear, angular), shift in zip(slots, links, (Vec3(), lever), strict=False):
            torque = wrench.angular.plus_cross(shift - centre, wrench.linear)
            total += self._counts[slot] * (
                linear * wrench.linear.dot(wrench.linear) + torque.dot(angular.apply(torque))
            )
        return total


def _forces(errors: list[Scalar], mobilities: list[Scalar], exists: Scalar) -> tuple[list[Scalar], Scalar]:
    """Those that would cancel the errors in speed, within the facets; and the share of its wish that sliding got."""
    normal = K.where(exists, K.clip(errors[0], 0.0) / K.clip(mobilities[0], TINY), 0.0)
    forces, holds = [normal], []
    for facet in filter(lambda facet: errors[facet], _FACETS):
        gain = len(errors[facet]) / K.clip(sum(mobilities[facet]), 1e-30)
        needed = K.sqrt(dot(errors[facet], errors[facet])) * gain
        holds.append(K.where(needed > normal, normal / needed, 1.0))
        forces += [K.where(exists, error * (gain * holds[-1]), 0.0) for error in errors[facet]]
    return forces, holds[0] if holds else 0.0
