"""Free bodies in their own axes, where their joints measure turning. A lone one's inertia is then a constant.

The general algorithms give the same, by turning everything into the world's axes and back.
"""

from collections.abc import Mapping, Sequence

from abreast.geometry.spatial import MassProperties, Spatial
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel import Scalar
from abreast.model.tree import Tree
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.tree_matrix import Entries


def lone_bodies(tree: Tree) -> dict[int, range]:
    """The degrees of freedom of each link that is free and carries no joint."""
    return {
        placed.link: placed.dofs
        for placed in tree.joints
        if placed.joint.kind == "free" and all(len(chain) == 6 for chain in tree.chains if placed.dofs.start in chain)
    }


def lone_masses(motion: Motion, bodies: Mapping[int, MassProperties]) -> Entries:
    entries: dict[tuple[int, int], Scalar] = {}
    for link, dofs in lone_bodies(motion.frames.tree).items():
        (mass, moment, rotational), axes = bodies[link].about_origin(), motion.frames.poses[link].rotation
        for k, axis in enumerate((X, Y, Z)):
            row = [*axes.apply(axis.cross(moment)), *rotational[k]]
            entries |= {(dofs[k], dofs[k]): mass} | {(dofs[3 + k], dofs[j]): row[j] for j in range(4 + k)}
    return entries


def plus_lone_forces(
    forces: Sequence[Scalar],
    motion: Motion,
    bodies: Mapping[int, MassProperties],
    gravity: Vec3,
    pushes: Mapping[int, Spatial],
) -> list[Scalar]:
    """Adds weight, and centrifugal and gyroscopic forces, and `pushes`, which are wrenches in a link's own frame."""
    result = list(forces)
    for link, dofs in lone_bodies(motion.frames.tree).items():
        (mass, moment, rotational), axes = bodies[link].about_origin(), motion.frames.poses[link].rotation
        spin, push = Vec3(*(motion.qvel[dof] for dof in dofs[3:])), pushes.get(link, Spatial())
        force = axes.apply(push.linear.plus_cross(spin.cross(moment), spin), gravity * mass)
        torque = push.angular.plus_cross(moment, axes.apply_transposed(gravity)).plus_cross(
            rotational.apply(spin), spin
        )
        for dof, own in zip(dofs, (*force, *torque), strict=True):
            result[dof] = result[dof] + own
    return result
