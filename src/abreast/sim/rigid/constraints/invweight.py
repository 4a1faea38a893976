"""MuJoCo scales each constraint's softness by an inverse inertia in the zero pose. These follow varying masses."""

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel.lang.pytree import leaves
from abreast.sim.rigid import dynamics
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.state import Parameters, State
from abreast.sim.rigid.tendons import tendons_of


def refresh_inverse_inertias(mechanism: Mechanism, state: State) -> None:
    """Do what `mj_setConst` does, in the worlds whose inertial parameters have changed."""
    if not state.derived or not mechanism.tree.nv:
        return
    i, changed = K.index(), False
    for name, old in state.derived_from.items():
        for now, before in zip(leaves(state.params[name][i]), leaves(old[i]), strict=True):
            changed = changed | (now != before)
    with K.when(changed):
        for name, old in state.derived_from.items():
            old[i] = state.params[name][i]
        _compute(mechanism, Parameters(mechanism, state), state)


def _compute(mechanism: Mechanism, parameters: Parameters, state: State) -> None:
    mj, tree, i = mechanism.mujoco, mechanism.tree, K.index()
    motion = Motion(tree, mj.qpos0.tolist(), [0.0] * tree.nv)
    frames = motion.frames
    inertias = dynamics.link_inertias(mechanism, parameters, frames)
    factor = dynamics.mass_matrix(parameters, frames, inertias).factor()
    links, dofs = state.derived["body_invweight0"], state.derived["dof_invweight0"]

    probes, pushes = [], [*((0, axis, Vec3()) for axis in (X, Y, Z)), *((1, Vec3(), axis) for axis in (X, Y, Z))]
    for link in range(1, mj.nbody) if mj.neq else sorted({link for pair in mechanism.pairs for link in pair.links}):
        centre = frames.poses[link].apply(dynamics.centre_of_mass(parameters, link))
        probes.append((link, centre, [float(dof in tree.chains[link]) for dof in range(tree.nv)]))
    for link, centre, moves in K.Table(probes) if probes else ():
        links[i, link] = 0.0
        for part, force, torque in K.Table(pushes[: 6 if mj.neq or mechanism.contact == "closed_form" else 3]):
            push = Spatial.along(force, centre) + Spatial(torque)
            along = [axis.dot(push) * on for axis, on in zip(frames.axes, moves, strict=True)]
            links[i, link, part] += factor.inverse_form(along) / 3

    gradients = [
        [own.gradient.get(dof, 0.0) for dof in range(tree.nv)] for own in tendons_of(mechanism, parameters, motion)
    ]
    state.derived["tendon_invweight0"][i] = K.looped(factor.inverse_form, gradients)

    for dof in K.loop(tree.nv):
        dofs[i, dof] = factor.inverse_form([K.where(dof == other, 1.0, 0.0) for other in range(tree.nv)])
    for placed in tree.joints:
        for three in filter(lambda group: len(group) == 3, (placed.dofs[:3], placed.dofs[3:])):
            shared = sum(dofs[i, dof] for dof in three) / 3
            for dof in three:
                dofs[i, dof] = shared
        if mj.body_simple[placed.link] == 2:  # A lone body on sliders, for which MuJoCo takes the plain mass.
            links[i, placed.link, 0] = dofs[i, placed.dofs.start] = 1.0 / parameters("body_mass", placed.link)
