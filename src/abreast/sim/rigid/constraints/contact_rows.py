"""Contacts as constraints, with pyramidal or elliptic friction cones.

A contact has a basis of `condim` wrenches: b₀ along its normal, and one for each direction of friction, scaled by its
coefficient. The rows of a pyramid are its edges, b₀ ± bₖ. The rows of an elliptic cone are the basis itself.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, dot
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.collision.contact_lists import Contact, ContactList
from abreast.sim.rigid.constraints.contact_constants import ContactConstants
from abreast.sim.rigid.constraints.costs import EllipticConeCost, RowBlock, UnilateralCost
from abreast.sim.rigid.constraints.exact_diagonal import ExactDiagonal
from abreast.sim.rigid.constraints.impedance import SolverParameters, max_relative_weight
from abreast.sim.rigid.constraints.row_integration import CONTINUOUS, DiscreteRowIntegration, RowIntegration
from abreast.sim.rigid.constraints.rows import (
    LOWER_TRIANGLE,
    ConstraintSums,
    ContactLinks,
    MotionTables,
    RowSet,
    SymmetricSpatialMatrix,
)
from abreast.sim.rigid.constraints.surface_motion import SurfaceMotions
from abreast.sim.rigid.looped.articulated_matrix import shifted_matrix
from abreast.sim.rigid.looped.nodes import shifted_motion, shifted_wrench
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters


class ContactJacobian(NamedTuple):
    """A contact's Jacobian, as wrenches on its primary link: the second geom's if that moves, or else the first's."""

    sign: Scalar  # −1 if the primary link is the first geom's, and otherwise 1
    slots: list[Integer]  # the primary link's, and then the other link's if both move
    basis: list[Spatial]  # about the primary link's origin, in the world's axes
    point: Vec3  # the contact's position, measured from that origin
    lever: Vec3  # from the other link's origin to the primary link's
    scales: list[Scalar]  # the factor by which each wrench of the basis exceeds a unit force or torque
    surface: Spatial  # what `surfacevel` adds to the primary link's relative motion
    adhesion: Scalar  # the force by which the contact can pull

    @property
    def basis_at_point(self) -> list[Spatial]:
        """The basis about the contact's own point, where half of its entries are zero and so cost nothing."""
        return [*(Spatial(linear=wrench.linear) for wrench in self.basis[:3]), *self.basis[3:]]


class ContactRegularisation(NamedTuple):
    """What `solref`, `solimp` and the kind of cone make of one contact."""

    weight: Scalar
    aref_at_rest: Scalar  # along the unit normal
    normal_scale: Scalar  # the length of b₀, which is also an elliptic cone's slope μ


class _Softness(NamedTuple):
    """What a contact's weight and reference acceleration are computed from."""

    solver: SolverParameters
    friction_damping: Scalar
    inverse_inertia: Scalar
    impratio: Scalar


class ContactRows(RowSet):
    """A block for each contact of one list. A subclass says how the rows are made from the basis.

    Attributes:
        constants: it returns what a contact takes from its geoms and its pair's class.
        is_adhesive: whether any of the list's pairs has adhesion.
    """

    def __init__(
        self,
        model: RigidModel,
        parameters: Parameters,
        contacts: ContactList,
        links: ContactLinks,
        velocity: MotionTables,
        integration: RowIntegration = CONTINUOUS,
    ) -> None:
        self.contacts = contacts
        self.coupled = contacts.coupled
        self.links = links
        self._options = model.mujoco.opt
        self.constants = ContactConstants(model, parameters, contacts, links)
        collision = contacts.collision
        self.is_adhesive = any(collision.classes[index].parameters.adhesion for index in contacts.kind.classes)
        self._surface_motion = SurfaceMotions(model, collision, links.frames)
        self._integration = integration
        if isinstance(integration, DiscreteRowIntegration):
            geom_links = model.mujoco.geom_bodyid[collision.geoms].tolist()
            self._last_dofs = K.Table([max(model.tree.chains[link], default=-1) for link in geom_links])
        if not self.coupled:
            self.slots = self.constants.slots
        self.blocks = contacts.found.map(lambda contact: self._block(contact, velocity))

    @abstractmethod
    def _regularise(
        self, solver: SolverParameters, violation: Scalar, inverse_inertia: Scalar, mu: Scalar, impratio: Scalar
    ) -> ContactRegularisation:
        """Return a contact's weight and reference acceleration. `mu` is its first coefficient of sliding friction."""

    @abstractmethod
    def _basis_to_rows(self, values: Sequence[Scalar]) -> list[Scalar]:
        """Convert velocities or accelerations along the basis to those of the rows."""

    @abstractmethod
    def basis_forces(self, forces: Sequence[Scalar]) -> list[Scalar]:
        """Convert the rows' forces to multiples of the basis wrenches. This is the transpose of `_basis_to_rows`."""

    @abstractmethod
    def _hessian_times_basis(self, cost_hessian: Sequence[Scalar], basis: Sequence[Spatial]) -> list[Spatial]:
        """Return Σₖ Wⱼₖ bₖ for each j, where W is the cost's Hessian in the coordinates of the basis."""

    def _block(self, contact: Contact, velocity: MotionTables) -> RowBlock:
        condim = self.contacts.dimension
        pair = self.constants(contact)
        _, margin, reach, solver, friction_damping, adhesion = pair.parameters
        mu = pair.friction
        violation = contact.distance - margin
        # Across the gap an adhesive contact still acts, but without friction.
        is_tether = self.is_adhesive and (adhesion > 0) & (contact.distance >= margin) & (contact.distance <= reach)
        frictions = [K.where(is_tether, 0.0, coefficient) for coefficient in mu]

        softness = _Softness(solver, friction_damping, pair.inverse_inertia, max(self._options.impratio, TINY))
        if isinstance(self._integration, DiscreteRowIntegration):
            softness = self._over_step(self._integration, contact, violation, frictions[0], softness)
        if isinstance(self._integration, ExactDiagonal):
            softness = softness._replace(inverse_inertia=self._exact(self._integration, contact, pair.slots, mu[0]))
        solver, friction_damping, inverse_inertia, impratio = softness
        weight, aref_at_rest, normal_scale = self._regularise(solver, violation, inverse_inertia, mu[0], impratio)
        if self.is_adhesive:
            weight = K.where(is_tether, self._tether_weight(weight, solver, violation, inverse_inertia), weight)

        # The basis has forces along the contact frame's three axes, and then torques about them.
        frame = contact.normal, contact.tangent, contact.normal.cross(contact.tangent)
        scales = [normal_scale, *frictions]
        axes = [axis * (scale * pair.sign) for axis, scale in zip(frame + frame, scales, strict=True)]
        basis = [*(Spatial.along(axis, contact.point) for axis in axes[:3]), *map(Spatial, axes[3:])]
        is_active = (contact.distance < margin) | is_tether
        jacobian = ContactJacobian(
            sign=pair.sign,
            slots=pair.slots,
            basis=basis[:condim],
            point=contact.point,
            lever=contact.lever,
            scales=scales[:condim],
            surface=self._surface_motion(contact) * pair.sign,
            adhesion=K.where(is_active, adhesion, 0.0),
        )

        block = RowBlock(K.where(is_active, weight, 0.0), normal_scale, [], jacobian)
        normal_speed, *friction_speeds = self.slip_speeds(block, velocity)
        aref_at_rest = K.where(is_active, aref_at_rest, 0.0) * normal_scale  # An inactive distance may be infinite.
        normal_aref = aref_at_rest - solver.damping * normal_speed
        if self.is_adhesive:  # The rows push back by as much as adhesion pulls, so a resting depth is as without it.
            normal_aref += K.where(is_active, self.normal_forces(block, jacobian.adhesion)[0] / weight, 0.0)
        friction_aref = [-(friction_damping * speed) for speed in friction_speeds]
        return block._replace(aref=self._basis_to_rows([normal_aref, *friction_aref]))

    def _over_step(
        self, integration: DiscreteRowIntegration, contact: Contact, violation: Scalar, mu: Scalar, softness: _Softness
    ) -> _Softness:
        """Return a contact's softness under the `discrete` integrator."""
        solver, softening = integration.spring(softness.solver, violation, unilateral=True)
        first_row = contact.normal
        friction_damping, impratio = solver.damping, softness.impratio
        if isinstance(self.cost, EllipticConeCost):
            # Friction keeps the softness that the file gives it, even where `refsafe` softens the normal.
            _, friction_softening = integration.spring(softness.solver, violation, unilateral=False)
            friction_damping = integration.friction_damping(softness.friction_damping)
            impratio = impratio * softening / friction_softening
        elif self.contacts.dimension > 1:
            first_row += contact.tangent * mu
        wrenches = Spatial.along(first_row, contact.point + contact.lever), Spatial.along(first_row, contact.point)
        first, second = (self._last_dofs[row] for row in contact.geoms)
        ratio = integration.link_ratio((first, second), wrenches)
        return _Softness(solver, friction_damping, softness.inverse_inertia * softening * ratio, impratio)

    def _exact(self, diagonal: ExactDiagonal, contact: Contact, slots: list[Integer], mu: Scalar) -> Scalar:
        """Return the inverse inertia along a contact's first row, scaled to a unit force."""
        is_pyramid = self.contacts.dimension > 1 and not isinstance(self.cost, EllipticConeCost)
        force = (contact.normal + contact.tangent * (mu if is_pyramid else 0.0)).unit(contact.normal)
        wrenches = Spatial.along(force, contact.point), Spatial.along(-force, contact.point + contact.lever)
        return diagonal.of_wrenches(slots, wrenches)

    def _tether_weight(
        self, weight: Scalar, solver: SolverParameters, violation: Scalar, inverse_inertia: Scalar
    ) -> Scalar:
        """Return what replaces `weight`, so that a block with no friction acts as one frictionless row."""
        return weight

    def normal_forces(self, block: RowBlock, force: Scalar) -> list[Scalar]:
        """Return the rows' forces that push a contact's geoms apart by `force`, with no friction."""
        rows = self._basis_to_rows([1.0] + [0.0] * (self.contacts.dimension - 1))
        return [row * force / (sum(rows) * block.jacobian.scales[0]) for row in rows]

    def slip_motion(self, block: RowBlock, velocity: MotionTables) -> Spatial:
        """Return `relative_motion` for a velocity, with the motion of the surfaces themselves added."""
        return self.relative_motion(block, velocity) + block.jacobian.surface

    def slip_speeds(self, block: RowBlock, velocity: MotionTables) -> list[Scalar]:
        """Return the product of each basis wrench with `slip_motion`."""
        return _along_basis(block.jacobian, self.slip_motion(block, velocity))

    def relative_motion(self, block: RowBlock, vector: MotionTables) -> Spatial:
        """Return the primary link's motion relative to the other link, about the primary link's origin."""
        motions = [vector.links[slot] for slot in block.jacobian.slots]
        if not self.coupled:
            return motions[0]
        primary, other = motions
        return primary + Spatial(other.angular, other.at(block.jacobian.lever)) * -1.0

    def basis_times(self, block: RowBlock, vector: MotionTables) -> list[Scalar]:
        """Return the product of each basis wrench with the relative motion."""
        return _along_basis(block.jacobian, self.relative_motion(block, vector))

    def jac_times(self, block: RowBlock, vector: MotionTables) -> list[Scalar]:
        return self._basis_to_rows(self.basis_times(block, vector))

    def wrench_at_point(self, block: RowBlock, forces: Sequence[Scalar]) -> Spatial:
        """Return the wrench of the rows' forces on the primary link, about the contact's own point."""
        terms = zip(block.jacobian.basis_at_point, self.basis_forces(forces), strict=True)
        return sum((wrench * force for wrench, force in terms), Spatial())

    def jac_transpose_times(self, block: RowBlock, forces: Sequence[Scalar], out: ConstraintSums) -> None:
        jacobian = block.jacobian
        wrench = shifted_wrench(self.wrench_at_point(block, forces), jacobian.point)
        if self.coupled:
            out.link_wrenches.add(jacobian.slots[1], (shifted_wrench(wrench, jacobian.lever) * -1.0).flat)
        out.link_wrenches.add(jacobian.slots[0], wrench.flat)

    def hessian_at_point(self, block: RowBlock, cost_hessian: Sequence[Scalar]) -> SymmetricSpatialMatrix:
        """Return the 6×6 matrix Σⱼₖ bⱼ Wⱼₖ bₖᵀ, about the contact's own point."""
        basis = block.jacobian.basis_at_point
        left, right = (
            list(zip(*(wrench.flat for wrench in wrenches), strict=True))
            for wrenches in (basis, self._hessian_times_basis(cost_hessian, basis))
        )
        return SymmetricSpatialMatrix([dot(left[i], right[j]) for i, j in LOWER_TRIANGLE])

    def add_hessian(self, block: RowBlock, cost_hessian: Sequence[Scalar], out: ConstraintSums) -> None:
        term = shifted_matrix(self.hessian_at_point(block, cost_hessian), block.jacobian.point)
        out.link_hessians.add(block.jacobian.slots[0], term.entries)

    def has_normal_force(self, block: RowBlock, residuals: Sequence[Scalar]) -> K.Condition:
        """Return whether the contact exerts any force at these residuals."""
        return self.basis_forces(self.cost.forces(block, residuals))[0] > 0

    def local_force_and_torque(self, block: RowBlock, forces: Sequence[Scalar]) -> tuple[Vec3, Vec3]:
        """Return the force and the torque on the second geom, along the contact's normal and its two tangents."""
        parts = [force * scale for force, scale in zip(self.basis_forces(forces), block.jacobian.scales, strict=True)]
        return Vec3(*parts[:3]), Vec3(*parts[3:])

    def world_force(self, block: RowBlock, forces: Sequence[Scalar]) -> Vec3:
        """Return the force on the second geom, in the world's axes."""
        return self.wrench_at_point(block, forces).linear * block.jacobian.sign


def _along_basis(jacobian: ContactJacobian, motion: Spatial) -> list[Scalar]:
    at_point = shifted_motion(motion, jacobian.point)
    return [wrench.dot(at_point) for wrench in jacobian.basis_at_point]


class PyramidalRows(ContactRows):
    """Contacts with a unilateral row for each edge of a friction pyramid. A frictionless contact has only b₀."""

    cost = UnilateralCost()

    def _regularise(
        self, solver: SolverParameters, violation: Scalar, inverse_inertia: Scalar, mu: Scalar, impratio: Scalar
    ) -> ContactRegularisation:
        # This factor on R makes the pyramid's friction as soft as the elliptic cone's.
        scale = (1.0 + mu * mu) * mu * mu * (2.0 / impratio) if self.contacts.dimension > 1 else 1.0
        weight, aref_at_rest = solver.weight_and_aref(violation, inverse_inertia, scale)
        return ContactRegularisation(weight, aref_at_rest, 1.0)

    def _tether_weight(
        self, weight: Scalar, solver: SolverParameters, violation: Scalar, inverse_inertia: Scalar
    ) -> Scalar:
        edges = max(2 * (self.contacts.dimension - 1), 1)
        return solver.weight_and_aref(violation, inverse_inertia)[0] / edges

    def _basis_to_rows(self, values: Sequence[Scalar]) -> list[Scalar]:
        normal, *frictions = values
        if not frictions:
            return [normal]
        return [edge for friction in frictions for edge in (normal + friction, normal - friction)]

    def basis_forces(self, forces: Sequence[Scalar]) -> list[Scalar]:
        return [sum(forces), *(plus - minus for plus, minus in zip(forces[::2], forces[1::2], strict=False))]

    def _hessian_times_basis(self, cost_hessian: Sequence[Scalar], basis: Sequence[Spatial]) -> list[Spatial]:
        # W is an arrowhead matrix: only its first row, its first column and its diagonal are nonzero.
        normal, *frictions = basis
        corner, *border = self.basis_forces(cost_hessian)
        diagonal = [plus + minus for plus, minus in zip(cost_hessian[::2], cost_hessian[1::2], strict=False)]
        first = sum((b * w for b, w in zip(frictions, border, strict=True)), normal * corner)
        return [first, *(normal * w + b * d for b, w, d in zip(frictions, border, diagonal, strict=True))]


class EllipticRows(ContactRows):
    """Contacts with an elliptic friction cone. The scales of the basis make that cone circular."""

    cost = EllipticConeCost()

    def _regularise(
        self, solver: SolverParameters, violation: Scalar, inverse_inertia: Scalar, mu: Scalar, impratio: Scalar
    ) -> ContactRegularisation:
        weight, aref_at_rest = solver.weight_and_aref(violation, inverse_inertia)
        # The slope is μ / √impratio, unless that would take the friction rows' weight above its bound.
        slope = mu * K.sqrt(K.clip(weight * inverse_inertia * (1.0 / max_relative_weight()), 1.0 / impratio))
        return ContactRegularisation(weight / (slope * slope), aref_at_rest, slope)

    def _basis_to_rows(self, values: Sequence[Scalar]) -> list[Scalar]:
        return list(values)

    def basis_forces(self, forces: Sequence[Scalar]) -> list[Scalar]:
        return list(forces)

    def _hessian_times_basis(self, cost_hessian: Sequence[Scalar], basis: Sequence[Spatial]) -> list[Spatial]:
        p, q, r, c, *u = cost_hessian  # W = [[p, q uᵀ], [q u, c I + r u uᵀ]]
        normal, *frictions = basis
        along_u = Spatial.of([dot(u, entries) for entries in zip(*(b.flat for b in frictions), strict=True)])
        shared = normal * q + along_u * r
        return [normal * p + along_u * q, *(shared * u_k + b * c for u_k, b in zip(u, frictions, strict=True))]
