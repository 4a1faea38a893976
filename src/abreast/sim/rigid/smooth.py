"""The smooth dynamics, before any constraint: the mass matrix, and every force that is a function of the state."""

from collections.abc import Sequence
from typing import NamedTuple

from abreast.geometry.spatial import Spatial
from abreast.kernel import Scalar
from abreast.sim.forces.armature import armature_entries, tendon_bias_forces
from abreast.sim.forces.joint_springs import NonlinearJointForces, nonlinear_joint_forces
from abreast.sim.forces.passive import gravity_compensation, passive_joint_forces
from abreast.sim.forces.tendon_springs import passive_tendon_forces
from abreast.sim.rigid.components.base import ComponentView
from abreast.sim.rigid.components.component_list import ComponentList
from abreast.sim.rigid.components.loads import Actuation, AppliedLoads
from abreast.sim.rigid.joint_vectors import JointVector, each, plus_scaled
from abreast.sim.rigid.kinematics.coordinates import Coordinate, ScalarForce, joint_loads
from abreast.sim.rigid.kinematics.motion import LoopedMotion
from abreast.sim.rigid.kinematics.tendons import tendon_coordinates
from abreast.sim.rigid.looped.dynamics import LoopedBodies
from abreast.sim.rigid.tree_matrix import JointMatrix
from abreast.sim.rigid.unrolled_bodies import UnrolledBodies


class SmoothDynamics(NamedTuple):
    """The equation of motion without constraints, mass · qacc = forces, and the terms that sensors need."""

    bodies: UnrolledBodies | LoopedBodies
    tendons: list[Coordinate]
    tendon_forces: list[ScalarForce]
    nonlinear_forces: NonlinearJointForces  # those of the joints' springs and dampers, beyond their linear terms
    loads: AppliedLoads
    external: list[tuple[int, Spatial]]  # the components' wrenches on links, in the world's axes, apart from drag
    damping: JointMatrix  # −∂ forces / ∂ qvel, of all but the joints' dampers
    mass: JointMatrix
    forces: JointVector  # the sum on each degree of freedom

    @property
    def bias_accelerations(self) -> Sequence[Spatial]:
        return self.bodies.bias_accelerations

    @property
    def actuation(self) -> Actuation:
        return self.loads.actuation


def smooth_dynamics(view: ComponentView, components: ComponentList, ctrl: Sequence[Scalar]) -> SmoothDynamics:
    """Trace the smooth dynamics at `view.motion`. The tendons and bias accelerations are also left in `view`."""
    model, parameters, motion = view.model, view.model_parameters, view.motion
    tree, frames = model.tree, motion.frames
    view.tendons = tendons = tendon_coordinates(model, parameters, motion)

    bodies: UnrolledBodies | LoopedBodies
    if isinstance(motion, LoopedMotion):
        bodies = LoopedBodies(model, parameters, motion.frames, motion.qvel)
    else:
        bodies = UnrolledBodies(model, parameters, motion)
    view.bias_accelerations = bodies.bias_accelerations
    armature = armature_entries(model, tendons)
    mass = bodies.mass.plus(armature) if armature else bodies.mass

    # Passive forces.
    passive_lift, actuated_lift = gravity_compensation(model, parameters, frames)
    springs = passive_joint_forces(model, parameters, motion.qpos, motion.qvel)
    nonlinear = nonlinear_joint_forces(view)
    springs = plus_scaled(springs, 1.0, nonlinear.forces)
    tendon_forces = passive_tendon_forces(view) + tendon_bias_forces(model, motion, tendons, view.bias_accelerations)
    passive, tendon_damping = joint_loads(tree, tendon_forces, springs)

    # Actuators and the other components.
    loads = AppliedLoads(model, motion, actuated_lift)
    components.apply(view, ctrl, loads)
    passive, component_damping = joint_loads(tree, loads.joint_forces, passive)
    turned = [(link, frames.poses[link].wrench(wrench)) for link, wrench in loads.local_wrenches.items()]

    # Gravity, Coriolis and centrifugal forces, together with the wrenches.
    inertial = loads.drag.plus_forces(bodies.forces(loads.wrenches, loads.local_wrenches))

    forces = each(lambda *terms: sum(terms), inertial, passive, passive_lift, loads.actuation.joint_forces)
    damping = loads.drag.plus_damping(bodies.zero_matrix)
    damping = damping.plus(tendon_damping).plus(loads.actuation.damping).plus(component_damping)
    if loads.actuation.looped_damping is not None:
        damping = damping.plus_diagonal(loads.actuation.looped_damping)
    return SmoothDynamics(
        bodies, tendons, tendon_forces, nonlinear, loads, loads.wrenches + turned, damping, mass, forces
    )
