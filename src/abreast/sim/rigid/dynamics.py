"""The mass matrix by CRBA, the bias forces by RNEA, and the joints' passive forces."""

from collections import defaultdict
from collections.abc import Sequence

from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Inertia, MassProperties, Spatial, Transform
from abreast.geometry.vector import Vec3, symmetric, tidy
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.tree_matrix import TreeMatrix
from abreast.sim.state import Parameters


def centre_of_mass(parameters: Parameters, link: int) -> Vec3:
    """Return a link's centre of mass, in the link's frame."""
    centre = parameters("body_ipos", link)
    return Vec3(*(centre if parameters.varies("body_ipos") else map(tidy, centre)))


def principal_frame(parameters: Parameters, link: int) -> Marker:
    """Return the frame at a link's centre of mass in which its inertia is diagonal."""
    turn = Quat(*parameters("body_iquat", link)).normalised()
    axes = turn.matrix() if parameters.varies("body_iquat") else turn.matrix().tidied()
    return Marker(link, Transform(centre_of_mass(parameters, link), axes), turn)


def local_inertias(model: RigidModel, parameters: Parameters, root: int = 0) -> dict[int, MassProperties]:
    """Return the inertia of each link that has joints, together with the links fixed to it, in its own frame.

    With a `root`, only its subtree counts, and that may be fixed to the world.
    """
    tree = model.tree
    parts = defaultdict(list)
    for link, (carrier, pose) in enumerate(zip(tree.weld_roots, tree.fixed_poses, strict=True)):
        if tree.is_within(link, root) if root else carrier:
            principal = MassProperties(
                parameters("body_mass", link), Vec3(), symmetric(*parameters("body_inertia", link))
            )
            parts[carrier].append(principal.moved(pose @ principal_frame(parameters, link).offset))
    return {carrier: MassProperties.joined(bodies) for carrier, bodies in parts.items()}


def link_inertias(model: RigidModel, parameters: Parameters, frames: Frames, root: int = 0) -> dict[int, Inertia]:
    """Return the same inertias about the origins of their trees, in the world's axes."""
    local = local_inertias(model, parameters, root)
    return {link: inertia.moved(frames.poses[link]).about_origin() for link, inertia in local.items()}


def mass_matrix(parameters: Parameters, frames: Frames, inertias: dict[int, Inertia]) -> TreeMatrix:
    """Return the joint-space inertia, by the composite rigid body algorithm, with the armature on its diagonal."""
    armature = {(dof, dof): parameters("dof_armature", dof) for dof in range(frames.tree.nv)}
    return TreeMatrix.zeros(frames.tree).plus(armature).plus_links(frames, inertias)


def gravity(model: RigidModel, parameters: Parameters) -> Vec3:
    return Vec3(*parameters("gravity")) if model.enabled("gravity") else Vec3()


def bias_accelerations(frames: Frames, qvel: Sequence[Scalar], gravity: Vec3) -> list[Spatial]:
    """Return each link's acceleration when no joint accelerates. The world accelerates upward, in place of gravity."""
    tree = frames.tree
    velocities = frames.motions(qvel)
    accelerations = [Spatial(linear=-gravity)]
    for link, joints in zip(tree.links[1:], tree.joints_of[1:], strict=True):
        v, a = velocities[link.parent], accelerations[link.parent]
        for placed in joints:
            # A ball's axes turn together, and a free joint is a translation followed by a ball.
            for dofs in filter(None, (placed.dofs[:3], placed.dofs[3:])):
                a = a.plus_motion_cross(v, sum((frames.axes[dof] * qvel[dof] for dof in dofs), Spatial()))
                v = sum((frames.axes[dof] * qvel[dof] for dof in dofs), v)
        accelerations.append(a)
    return accelerations


def inertial_wrenches(
    inertias: dict[int, Inertia], velocities: list[Spatial], accelerations: list[Spatial]
) -> dict[int, Spatial]:
    """Return the wrench I a + v ×* I v that each link needs for that motion."""
    return {link: inertia.wrench(velocities[link], accelerations[link]) for link, inertia in inertias.items()}


def applied_wrenches(parameters: Parameters, frames: Frames) -> dict[int, Spatial]:
    """Return `xfrc_applied` as wrenches about the links' origins."""
    if not parameters.varies("xfrc_applied"):
        return {}
    wrenches = {}
    for link in range(1, len(frames.tree.links)):
        force, torque = Spatial.of(parameters("xfrc_applied", link))
        wrenches[link] = Spatial(
            torque.plus_cross(frames.poses[link].apply(centre_of_mass(parameters, link)), force), force
        )
    return wrenches


def inertial_and_applied_forces(
    parameters: Parameters,
    motion: Motion,
    inertias: dict[int, Inertia],
    accelerations: list[Spatial],
    external: list[tuple[int, Spatial]],
) -> list[Scalar]:
    """Return the joint forces of gravity, of Coriolis and centrifugal terms, and of the external wrenches.

    This is the inward pass of the recursive Newton-Euler algorithm (Featherstone 2008, table 5.1).
    """
    needed = inertial_wrenches(inertias, motion.velocities, accelerations)
    for link, wrench in (*applied_wrenches(parameters, motion.frames).items(), *external):
        needed[link] = needed.get(link, Spatial()) + wrench * -1.0
    return [-force for force in motion.frames.joint_forces(needed, [-force for force in parameters("qfrc_applied")])]


def gravity_compensation(
    model: RigidModel, parameters: Parameters, frames: Frames
) -> tuple[list[Scalar], list[Scalar]]:
    """Return the joint forces of MJCF's `gravcomp`: those that are passive, and those that the actuators supply."""
    mj = model.mujoco
    wrenches = {}
    enabled = model.enabled("gravity") and (model.enabled("spring") or model.enabled("damper"))
    for link, share in enumerate(mj.body_gravcomp.tolist()):
        if enabled and share:
            lift = Vec3(*parameters("gravity")) * (-share * parameters("body_mass", link))
            wrenches[link] = Spatial.along(lift, frames.poses[link].apply(centre_of_mass(parameters, link)))
    forces = zip(frames.joint_forces(wrenches, [0.0] * mj.nv), mj.jnt_actgravcomp[mj.dof_jntid], strict=True)
    parts = [(0.0, force * model.enabled("actuation")) if actuated else (force, 0.0) for force, actuated in forces]
    return [part[0] for part in parts], [part[1] for part in parts]


def damping(model: RigidModel, parameters: Parameters) -> list[Scalar]:
    """Return each degree of freedom's damping coefficient."""
    return parameters("dof_damping") if model.enabled("damper") else [0.0] * model.tree.nv


def passive_forces(
    model: RigidModel, parameters: Parameters, qpos: Sequence[Scalar], qvel: Sequence[Scalar]
) -> list[Scalar]:
    """Return the forces of the joints' springs and dampers."""
    forces = [-(coefficient * speed) for coefficient, speed in zip(damping(model, parameters), qvel, strict=True)]
    if not model.enabled("spring"):
        return forces
    for index, placed in enumerate(model.tree.joints):
        q = qpos[placed.positions]
        rest = model.mujoco.qpos_spring[placed.positions].tolist()
        straight = len(q) % 4  # how many of the coordinates are not a quaternion's
        stretch = [q[k] - rest[k] for k in range(straight)]
        if len(q) >= 4:
            stretch += (Quat(*rest[straight:]).inverse() @ Quat(*q[straight:])).log()
        stiffness = parameters("jnt_stiffness", index)
        for dof, amount in zip(placed.dofs, stretch, strict=True):
            forces[dof] = forces[dof] - stiffness * amount
    return forces
