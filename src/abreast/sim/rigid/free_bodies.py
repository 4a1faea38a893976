"""A shortcut for lone free bodies, which carry no other joint.

A free joint measures turning in the body's axes, where a lone body's inertia is a constant. The general algorithms
give the same result, by turning everything into the world's axes and back.
"""

from collections.abc import Mapping, Sequence

from abreast.geometry.spatial import MassProperties, Spatial
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel import Scalar
from abreast.model.kinematics.tree import KinematicTree
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.tree_matrix import Entries


def lone_bodies(tree: KinematicTree) -> dict[int, range]:
    """Return the degrees of freedom of each link that is free and carries no joint."""
    return {
        placed.link: placed.dofs
        for placed in tree.joints
        if placed.joint.kind == "free" and all(len(chain) == 6 for chain in tree.chains if placed.dofs.start in chain)
    }


def lone_mass_entries(motion: Motion, bodies: Mapping[int, MassProperties]) -> Entries:
    """Return the lone bodies' entries in the lower triangle of the mass matrix."""
    entries: dict[tuple[int, int], Scalar] = {}
    for link, dofs in lone_bodies(motion.frames.tree).items():
        mass, moment, rotational = bodies[link].about_origin()
        axes = motion.frames.poses[link].rotation
        for k, axis in enumerate((X, Y, Z)):
            row = [*axes.apply(axis.cross(moment)), *rotational[k]]
            entries |= {(dofs[k], dofs[k]): mass} | {(dofs[3 + k], dofs[j]): row[j] for j in range(4 + k)}
    return entries


def plus_lone_forces(
    forces: Sequence[Scalar],
    motion: Motion,
    bodies: Mapping[int, MassProperties],
    gravity: Vec3,
    local_wrenches: Mapping[int, Spatial],
) -> list[Scalar]:
    """Return `forces` plus the lone bodies' weight, centrifugal and gyroscopic forces, and wrenches in their frames."""
    result = list(forces)
    for link, dofs in lone_bodies(motion.frames.tree).items():
        mass, moment, rotational = bodies[link].about_origin()
        axes = motion.frames.poses[link].rotation
        spin = Vec3(*(motion.qvel[dof] for dof in dofs[3:]))
        wrench = local_wrenches.get(link, Spatial())
        force = axes.apply(wrench.linear.plus_cross(spin.cross(moment), spin), gravity * mass)
        torque = wrench.angular.plus_cross(moment, axes.apply_transposed(gravity)).plus_cross(
            rotational.apply(spin), spin
        )
        for dof, component in zip(dofs, (*force, *torque), strict=True):
            result[dof] = result[dof] + component
    return result
