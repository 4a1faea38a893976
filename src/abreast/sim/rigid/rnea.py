"""This module holds the recursive Newton-Euler algorithm, or RNEA (Featherstone 2008, table 5.1).

All spatial vectors are in the world's axes, about the origin of their link's tree. Neither pass therefore needs a
transform between a link and its parent.
"""

from collections.abc import Sequence

from abreast.geometry.spatial import Inertia, Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.inertia import centre_of_mass
from abreast.sim.rigid.kinematics.motion import Motion
from abreast.sim.state import Parameters


def bias_accelerations(frames: Frames, qvel: Sequence[Scalar], gravity: Vec3) -> list[Spatial]:
    """Return each link's spatial acceleration when qacc is zero. This is the outward pass.

    The world is given the acceleration −gravity, which has the same effect as a weight on every link.
    """
    tree = frames.tree
    velocities = frames.motions(qvel)
    accelerations = [Spatial(linear=-gravity)]
    for link, joints in zip(tree.links[1:], tree.joints_of[1:], strict=True):
        velocity = velocities[link.parent]
        acceleration = accelerations[link.parent]
        for joint in joints:
            # A ball's three axes rotate together, and a free joint is a translation followed by a ball.
            for dofs in filter(None, (joint.dofs[:3], joint.dofs[3:])):
                joint_velocity = sum((frames.axes[dof] * qvel[dof] for dof in dofs), Spatial())
                acceleration = acceleration.plus_motion_cross(velocity, joint_velocity)
                velocity = sum((frames.axes[dof] * qvel[dof] for dof in dofs), velocity)
        accelerations.append(acceleration)
    return accelerations


def inertial_wrenches(
    inertias: dict[int, Inertia], velocities: Sequence[Spatial], accelerations: Sequence[Spatial]
) -> dict[int, Spatial]:
    """Return the net wrench I a + v ×* I v that gives each link its acceleration a at its velocity v."""
    return {link: inertia.wrench(velocities[link], accelerations[link]) for link, inertia in inertias.items()}


def applied_wrenches(parameters: Parameters, frames: Frames) -> dict[int, Spatial]:
    """Return `xfrc_applied`, which acts at the links' centres of mass, as wrenches about their trees' origins."""
    if not parameters.varies("xfrc_applied"):
        return {}
    wrenches = {}
    for link in range(1, len(frames.tree.links)):
        applied = parameters("xfrc_applied", link)
        force = Vec3(*applied[:3])
        torque = Vec3(*applied[3:])
        centre = frames.poses[link].apply(centre_of_mass(parameters, link))
        wrenches[link] = Spatial(torque.plus_cross(centre, force), force)
    return wrenches


def inertial_and_applied_forces(
    parameters: Parameters,
    motion: Motion,
    inertias: dict[int, Inertia],
    accelerations: list[Spatial],
    external: list[tuple[int, Spatial]],
) -> list[Scalar]:
    """Return qfrc_applied + Jᵀ (xfrc_applied + external) − qfrc_bias, by the inward pass.

    `accelerations` are the bias accelerations, so qfrc_bias holds gravity and the Coriolis and centrifugal forces.
    """
    wrenches = inertial_wrenches(inertias, motion.velocities, accelerations)
    for link, wrench in (*applied_wrenches(parameters, motion.frames).items(), *external):
        wrenches[link] = wrenches.get(link, Spatial()) + wrench * -1.0
    minus_applied = [-force for force in parameters("qfrc_applied")]
    return [-force for force in motion.frames.joint_forces(wrenches, minus_applied)]
