"""The `discrete` integrator, which is implicit in the positions too, and solves the step with the constraints.

The acceleration a is the change of velocity over the step, divided by h. With the damping matrix B and the stiffness
matrix K, it satisfies (M + h B + h² K) a = forces − h K qvel + Jᵀ f. Each spring and damper counts only while its
coefficient is positive, so the matrix stays positive definite (MuJoCo's documentation, Computation: integrators).
"""

from collections import defaultdict

import mujoco

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.forces.passive import damping_coefficients
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.components.base import ComponentView
from abreast.sim.rigid.constraints.row_integration import DiscreteRowIntegration
from abreast.sim.rigid.joint_vectors import JointVector, each, plus_scaled
from abreast.sim.rigid.kinematics.coordinates import ScalarForce, rate_of
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.smooth import SmoothDynamics
from abreast.sim.rigid.tree_matrix import Entries


def discretised(view: ComponentView, smooth: SmoothDynamics) -> tuple[SmoothDynamics, DiscreteRowIntegration]:
    """Return the dynamics with the step's own matrix and forces, and what the step does to constraints' rows."""
    model, motion = view.model, view.motion
    h = model.timestep

    damping, stiffness = _joint_coefficients(view, smooth)
    drag = smooth.loads.drag.plus_damping(smooth.bodies.zero_matrix)
    diagonal = each(lambda b, k: h * (b + h * k), damping, stiffness)
    backbone = smooth.mass.plus_scaled(h, drag).plus_diagonal(diagonal)
    forces = each(lambda force, k, speed: force - h * k * speed, smooth.forces, stiffness, motion.qvel)

    entries, shift = _scalar_force_terms(view, implicit_forces(model, smooth))
    mass = backbone.plus(entries)
    integration = DiscreteRowIntegration(model, motion.frames, smooth.mass.main_diagonal(), mass.main_diagonal())
    return smooth._replace(mass=mass, forces=plus_scaled(forces, 1.0, shift)), integration


def implicit_forces(model: RigidModel, smooth: SmoothDynamics) -> list[ScalarForce]:
    """Return the forces along coordinates that join the matrix. MuJoCo's PGS solver takes its own explicitly."""
    if enum_name(mujoco.mjtSolver, model.mujoco.opt.solver) == "pgs":
        return smooth.loads.joint_forces
    return [*smooth.tendon_forces, *smooth.actuation.scalar_forces, *smooth.loads.joint_forces]


def _joint_coefficients(view: ComponentView, smooth: SmoothDynamics) -> tuple[JointVector, JointVector]:
    """Return the damping and the stiffness of the joints' own dampers and springs, by degree of freedom."""
    model, parameters = view.model, view.model_parameters
    stiffness: list[Scalar] = [0.0] * model.tree.nv
    for index, joint in enumerate(model.tree.joints):
        if model.enabled("spring") and model.mujoco.jnt_plasticadr[index] < 0:
            stiffness[joint.dofs.start : joint.dofs.stop] = [parameters("jnt_stiffness", index)] * len(joint.dofs)
    nonlinear = smooth.nonlinear_forces

    def clipped_sum(linear: Scalar, rest: Scalar) -> Scalar:
        return K.clip(linear + rest, 0.0)

    damping = each(clipped_sum, damping_coefficients(model, parameters), nonlinear.damping)
    return damping, each(clipped_sum, stiffness, nonlinear.stiffness)


def _scalar_force_terms(view: ComponentView, forces: list[ScalarForce]) -> tuple[Entries, list[Scalar]]:
    """Return the entries of h B + h² K, and the force −h K qvel, for forces along coordinates."""
    h = view.timestep
    entries: dict[tuple[int, int], Scalar] = defaultdict(float)
    shift: list[Scalar] = [0.0] * view.model.tree.nv
    for (_, gradient, _), _, by_velocity, by_length in forces:
        stiffness = K.clip(-by_length, 0.0)
        inertia = h * (K.clip(-by_velocity, 0.0) + h * stiffness)
        if not isinstance(inertia, K.Value) and not inertia:
            continue
        force = -h * stiffness * rate_of(gradient, view.motion.qvel)
        for i, entry in gradient.items():
            shift[i] = shift[i] + entry * force
            for j, other in gradient.items():
                if j <= i:
                    entries[i, j] = entries[i, j] + inertia * entry * other
    return entries, shift
