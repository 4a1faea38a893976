"""The dynamics before any constraint: the mass matrix, and every force that is a function of the state."""

from collections.abc import Sequence
from typing import NamedTuple

from abreast.geometry.spatial import Spatial
from abreast.kernel import Scalar
from abreast.sim.actuators.actuation import Actuation, actuate
from abreast.sim.forces.air import wind_at
from abreast.sim.forces.fluid import Drag
from abreast.sim.forces.vehicle_forces import vehicle_wrenches
from abreast.sim.rigid import dynamics
from abreast.sim.rigid.free_bodies import lone_bodies, lone_masses, plus_lone_forces
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Coordinate, Motion, Pull, joint_loads
from abreast.sim.rigid.state import Parameters
from abreast.sim.rigid.tendons import tendon_pulls, tendons_of
from abreast.sim.rigid.tree_matrix import TreeMatrix


class Smooth(NamedTuple):
    bias_accelerations: list[Spatial]
    tendons: list[Coordinate]
    tendon_pulls: list[Pull]
    drag: Drag
    actuation: Actuation
    external: list[tuple[int, Spatial]]  # the wrenches on vehicles' links
    damping: TreeMatrix  # −∂ forces / ∂ qvel, of all but the joints' own dampers
    mass: TreeMatrix
    forces: list[Scalar]  # their sum on each degree of freedom


def smooth(
    mechanism: Mechanism,
    parameters: Parameters,
    motion: Motion,
    ctrl: list[Scalar],
    act: Sequence[Scalar],
    time: Scalar,
) -> Smooth:
    tree, frames, qpos, qvel = mechanism.tree, motion.frames, motion.qpos, motion.qvel
    tendons = tendons_of(mechanism, parameters, motion)
    lone, bodies = lone_bodies(tree), dynamics.local_inertias(mechanism, parameters)
    inertias = {link: own.moved(frames.poses[link]).about_origin() for link, own in bodies.items() if link not in lone}
    mass = dynamics.mass_matrix(parameters, frames, inertias).plus(lone_masses(motion, bodies))
    bias = dynamics.bias_accelerations(frames, qvel, dynamics.gravity(mechanism, parameters))
    wind = wind_at(parameters, time)
    drag = Drag(mechanism, parameters, motion, wind)
    passive_lift, lift = dynamics.gravity_compensation(mechanism, parameters, frames)
    springs = dynamics.passive_forces(mechanism, parameters, qpos, qvel)
    pulls = tendon_pulls(mechanism, parameters, tendons, qvel)
    passive, tendon_damping = joint_loads(tree, pulls, springs)
    actuation = actuate(mechanism, parameters, motion, tendons, ctrl, act, lift)
    pushes, external = vehicle_wrenches(mechanism, parameters, motion, wind, act, actuation)
    turned = [(link, frames.poses[link].wrench(push)) for link, push in pushes.items()]
    applied = [*drag.wrenches.items(), *external, *(own for own in turned if own[0] not in lone)]
    inertial = dynamics.inertial_and_applied_forces(parameters, motion, inertias, bias, applied)
    inertial = plus_lone_forces(inertial, motion, bodies, -bias[0].linear, pushes)
    forces = [sum(parts) for parts in zip(inertial, passive, passive_lift, actuation.joint_forces, strict=True)]
    damping = TreeMatrix.zeros(tree).plus_links(frames, drag.damping()).plus(tendon_damping).plus(actuation.damping)
    return Smooth(bias, tendons, pulls, drag, actuation, external + turned, damping, mass, forces)
