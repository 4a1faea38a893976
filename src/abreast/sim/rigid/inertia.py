"""These functions turn the links' inertial parameters into spatial inertias and the mass matrix."""

from collections import defaultdict

from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Inertia, MassProperties, Transform
from abreast.geometry.vector import Vec3, symmetric, tidy
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.rigid.tree_matrix import TreeMatrix
from abreast.sim.state import Parameters


def centre_of_mass(parameters: Parameters, link: int) -> Vec3:
    """Return a link's centre of mass, in metres, in the link's frame."""
    centre = parameters("body_ipos", link)
    return Vec3(*(centre if parameters.varies("body_ipos") else map(tidy, centre)))


def principal_frame(parameters: Parameters, link: int) -> Marker:
    """Return the frame at a link's centre of mass in which the link's rotational inertia is diagonal."""
    orientation = Quat(*parameters("body_iquat", link)).normalised()
    axes = orientation.matrix() if parameters.varies("body_iquat") else orientation.matrix().tidied()
    return Marker(link, Transform(centre_of_mass(parameters, link), axes), orientation)


def local_inertias(model: RigidModel, parameters: Parameters, root: int = 0) -> dict[int, MassProperties]:
    """Return the mass properties of each link that has joints, with the links welded to it, in that link's frame.

    If `root` is not the world, only the links of its subtree count, including any that are welded to the world.
    """
    tree = model.tree
    welded = defaultdict(list)
    for link, (weld_root, T_root_link) in enumerate(zip(tree.weld_roots, tree.fixed_poses, strict=True)):
        counts = tree.is_within(link, root) if root else weld_root != 0
        if counts:
            mass = parameters("body_mass", link)
            principal = MassProperties(mass, Vec3(), symmetric(*parameters("body_inertia", link)))
            welded[weld_root].append(principal.moved(T_root_link @ principal_frame(parameters, link).offset))
    return {weld_root: MassProperties.joined(bodies) for weld_root, bodies in welded.items()}


def link_inertias(model: RigidModel, parameters: Parameters, frames: Frames, root: int = 0) -> dict[int, Inertia]:
    """Return `local_inertias` as spatial inertias in the world's axes, each about the origin of its link's tree."""
    bodies = local_inertias(model, parameters, root)
    return {link: body.moved(frames.poses[link]).about_origin() for link, body in bodies.items()}


def mass_matrix(parameters: Parameters, frames: Frames, inertias: dict[int, Inertia]) -> TreeMatrix:
    """Return the joint-space inertia by CRBA, with the joints' armature added to its diagonal."""
    armature = {(dof, dof): parameters("dof_armature", dof) for dof in range(frames.tree.nv)}
    return TreeMatrix.zeros(frames.tree).plus(armature).plus_links(frames, inertias)
