"""MuJoCo scales each constraint's softness by an inverse inertia in the zero pose. These follow varying masses."""

from collections.abc import Collection

import numpy as np

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel.lang.pytree import leaves
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.inertia import centre_of_mass, link_inertias, mass_matrix
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.tendons import tendon_coordinates
from abreast.sim.state import Parameters, State

INERTIAL_PARAMETERS = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "dof_armature")
_INVERSE_INERTIAS = ("body_invweight0", "dof_invweight0", "tendon_invweight0")


def inverse_inertia_arrays(model: RigidModel, vary: Collection[str]) -> dict[str, np.ndarray]:
    """Return the first values of the inverse inertias, and of the parameters that they were last computed from."""
    sources = {f"from/{name}": model.nominal(name) for name in INERTIAL_PARAMETERS if name in vary}
    return {name: model.nominal(name) for name in _INVERSE_INERTIAS} | sources if sources else {}


def refresh_inverse_inertias(model: RigidModel, collision: CollisionModel, state: State) -> None:
    """Do what `mj_setConst` does, in the worlds whose inertial parameters have changed."""
    if not state.derived or not model.tree.nv:
        return
    i = K.index()
    changed: K.Condition = False
    sources = {name: state.derived[f"from/{name}"] for name in INERTIAL_PARAMETERS if name in state.params}
    for name, old in sources.items():
        for now, before in zip(leaves(state.params[name][i]), leaves(old[i]), strict=True):
            changed = changed | (now != before)
    with K.when(changed):
        for name, old in sources.items():
            old[i] = state.params[name][i]
        _compute(model, collision, Parameters(model, state), state)


def _compute(model: RigidModel, collision: CollisionModel, parameters: Parameters, state: State) -> None:
    mj, tree, i = model.mujoco, model.tree, K.index()
    motion = Motion(tree, mj.qpos0.tolist(), [0.0] * tree.nv)
    frames = motion.frames
    inertias = link_inertias(model, parameters, frames)
    factor = mass_matrix(parameters, frames, inertias).factor()
    links, dofs = state.derived["body_invweight0"], state.derived["dof_invweight0"]

    probes, pushes = [], [*((0, axis, Vec3()) for axis in (X, Y, Z)), *((1, Vec3(), axis) for axis in (X, Y, Z))]
    for link in range(1, mj.nbody) if mj.neq else sorted({link for pair in collision.pairs for link in pair.links}):
        centre = frames.poses[link].apply(centre_of_mass(parameters, link))
        probes.append((link, centre, [float(dof in tree.chains[link]) for dof in range(tree.nv)]))
    for link, centre, moves in K.Table(probes) if probes else ():
        links[i, link] = 0.0
        for part, force, torque in K.Table(pushes[: 6 if mj.neq or model.contact == "closed_form" else 3]):
            push = Spatial.along(force, centre) + Spatial(torque)
            along = [axis.dot(push) * on for axis, on in zip(frames.axes, moves, strict=True)]
            links[i, link, part] += factor.inverse_form(along) / 3

    gradients = [
        [own.gradient.get(dof, 0.0) for dof in range(tree.nv)] for own in tendon_coordinates(model, parameters, motion)
    ]
    state.derived["tendon_invweight0"][i] = K.looped(factor.inverse_form, gradients)

    for k in K.loop(tree.nv):
        dofs[i, k] = factor.inverse_form([K.where(k == other, 1.0, 0.0) for other in range(tree.nv)])
    for placed in tree.joints:
        for three in filter(lambda group: len(group) == 3, (placed.dofs[:3], placed.dofs[3:])):
            shared = sum(dofs[i, dof] for dof in three) / 3
            for dof in three:
                dofs[i, dof] = shared
        if mj.body_simple[placed.link] == 2:  # A lone body on sliders, for which MuJoCo takes the plain mass.
            links[i, placed.link, 0] = dofs[i, placed.dofs.start] = 1.0 / parameters("body_mass", placed.link)
