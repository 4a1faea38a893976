"""Rigid-body dynamics without constraints: inertia, and every force but the actuators'."""

from collections import defaultdict
from collections.abc import Sequence

from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Inertia, MassProperties, Spatial, Transform
from abreast.geometry.vector import Vec3, symmetric, tidy
from abreast.kernel import Scalar
from abreast.model.forward_kinematics import Frames
from abreast.sim.rigid.mechanism import Marker, Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.state import Parameters
from abreast.sim.rigid.tree_matrix import TreeMatrix


def centre_of_mass(parameters: Parameters, link: int) -> Vec3:
    centre = parameters("body_ipos", link)
    return Vec3(*(centre if parameters.varies("body_ipos") else map(tidy, centre)))


def principal_frame(parameters: Parameters, link: int) -> Marker:
    turn = Quat(*parameters("body_iquat", link)).normalised()
    axes = turn.matrix() if parameters.varies("body_iquat") else turn.matrix().tidied()
    return Marker(link, Transform(centre_of_mass(parameters, link), axes), turn)


def local_inertias(mechanism: Mechanism, parameters: Parameters, root: int = 0) -> dict[int, MassProperties]:
    """Each link that has joints, together with the links fixed to it, in its own frame.

    With a `root`, only its subtree counts, and that may be fixed to the world.
    """
    tree, parts = mechanism.tree, defaultdict(list)
    for link, (carrier, pose) in enumerate(zip(tree.carriers, tree.fixed_poses, strict=True)):
        if tree.is_within(link, root) if root else carrier:
            principal = MassProperties(
                parameters("body_mass", link), Vec3(), symmetric(*parameters("body_inertia", link))
            )
            parts[carrier].append(principal.moved(pose @ principal_frame(parameters, link).offset))
    return {carrier: MassProperties.joined(own) for carrier, own in parts.items()}


def link_inertias(mechanism: Mechanism, parameters: Parameters, frames: Frames, root: int = 0) -> dict[int, Inertia]:
    local = local_inertias(mechanism, parameters, root)
    return {link: inertia.moved(frames.poses[link]).about_origin() for link, inertia in local.items()}


def mass_matrix(parameters: Parameters, frames: Frames, inertias: dict[int, Inertia]) -> TreeMatrix:
    rotors = {(dof, dof): parameters("dof_armature", dof) for dof in range(frames.tree.nv)}
    return TreeMatrix.zeros(frames.tree).plus(rotors).plus_links(frames, inertias)


def gravity(mechanism: Mechanism, parameters: Parameters) -> Vec3:
    return Vec3(*parameters("gravity")) if mechanism.enabled("gravity") else Vec3()


def bias_accelerations(frames: Frames, qvel: Sequence[Scalar], gravity: Vec3) -> list[Spatial]:
    """Each link's acceleration when no joint accelerates. The world accelerates upward, in place of gravity."""
    tree, velocities = frames.tree, frames.motions(qvel)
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
    """Those that the links need, to move so."""
    return {link: inertia.wrench(velocities[link], accelerations[link]) for link, inertia in inertias.items()}


def applied_wrenches(parameters: Parameters, frames: Frames) -> dict[int, Spatial]:
    wrenches = {}
    for link in range(1, len(frames.tree.links)) if parameters.varies("xfrc_applied") else ():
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
    """Gravity, Coriolis and external forces, by recursive Newton-Euler (Featherstone 2008, table 5.1)."""
    needed = inertial_wrenches(inertias, motion.velocities, accelerations)
    for link, wrench in (*applied_wrenches(parameters, motion.frames).items(), *external):
        needed[link] = needed.get(link, Spatial()) + wrench * -1.0
    return [-force for force in motion.frames.joint_forces(needed, [-force for force in parameters("qfrc_applied")])]


def gravity_compensation(
    mechanism: Mechanism, parameters: Parameters, frames: Frames
) -> tuple[list[Scalar], list[Scalar]]:
    """Its joint forces: those that are passive, and those that the actuators supply."""
    mj, wrenches = mechanism.mujoco, {}
    on = mechanism.enabled("gravity") and (mechanism.enabled("spring") or mechanism.enabled("damper"))
    for link, share in enumerate(mj.body_gravcomp.tolist() if on else ()):
        if share:
            lift = Vec3(*parameters("gravity")) * (-share * parameters("body_mass", link))
            wrenches[link] = Spatial.along(lift, frames.poses[link].apply(centre_of_mass(parameters, link)))
    forces = zip(frames.joint_forces(wrenches, [0.0] * mj.nv), mj.jnt_actgravcomp[mj.dof_jntid], strict=True)
    parts = [(0.0, force * mechanism.enabled("actuation")) if actuated else (force, 0.0) for force, actuated in forces]
    return [part[0] for part in parts], [part[1] for part in parts]


def damping(mechanism: Mechanism, parameters: Parameters) -> list[Scalar]:
    return parameters("dof_damping") if mechanism.enabled("damper") else [0.0] * mechanism.tree.nv


def passive_forces(
    mechanism: Mechanism, parameters: Parameters, qpos: Sequence[Scalar], qvel: Sequence[Scalar]
) -> list[Scalar]:
    """Joint springs and dampers."""
    forces = [-(coefficient * speed) for coefficient, speed in zip(damping(mechanism, parameters), qvel, strict=True)]
    for index, placed in enumerate(mechanism.tree.joints if mechanism.enabled("spring") else ()):
        q, rest = qpos[placed.positions], mechanism.mujoco.qpos_spring[placed.positions].tolist()
        straight = len(q) % 4  # Any coordinates but a quaternion's.
        stretch = [q[k] - rest[k] for k in range(straight)]
        if len(q) >= 4:
            stretch += (Quat(*rest[straight:]).inverse() @ Quat(*q[straight:])).log()
        stiffness = parameters("jnt_stiffness", index)
        for dof, amount in zip(placed.dofs, stretch, strict=True):
            forces[dof] = forces[dof] - stiffness * amount
    return forces
