"""Forward dynamics: from a state and controls to the acceleration, one stage after another."""

from collections.abc import Sequence
from typing import NamedTuple

from abreast.geometry.spatial import Spatial
from abreast.kernel import Scalar
from abreast.sim import dynamics
from abreast.sim.actuation import Actuation, actuate
from abreast.sim.collision import find_contacts
from abreast.sim.contact_rows import ContactRows, moving_links
from abreast.sim.joint_rows import friction_rows, limit_rows
from abreast.sim.mechanism import Mechanism
from abreast.sim.motion import Motion
from abreast.sim.rows import Places, Rates, RowSet
from abreast.sim.solver import Problem, Solution, solve
from abreast.sim.state import Parameters


class Forward(NamedTuple):
    """What the stages found, for sensors and integrators."""

    qpos: Sequence[Scalar]
    qvel: Sequence[Scalar]
    motion: Motion
    bias_accelerations: list[Spatial]
    actuation: Actuation
    problem: Problem
    solution: Solution


def forward(
    mechanism: Mechanism,
    parameters: Parameters,
    qpos: Sequence[Scalar],
    qvel: Sequence[Scalar],
    ctrl: Sequence[Scalar],
    warm_start: Sequence[Scalar],
) -> Forward:
    motion = Motion(mechanism.tree, qpos, qvel)
    frames = motion.frames

    inertias = dynamics.link_inertias(mechanism, parameters, frames)
    mass = dynamics.mass_matrix(parameters, frames, inertias)
    bias = dynamics.bias_accelerations(mechanism, parameters, frames, qvel)
    inertial = dynamics.inertial_and_applied_forces(parameters, frames, inertias, motion.velocities, bias)
    passive = dynamics.passive_forces(mechanism, parameters, qpos, qvel)
    actuation = actuate(mechanism, parameters, qpos, qvel, ctrl)
    forces = [sum(parts) for parts in zip(inertial, passive, actuation.joint_forces, strict=True)]

    pushed = (mechanism.tree.carriers[link] for pair in mechanism.pairs for link in moving_links(mechanism, pair))
    places = Places(frames, pushed)
    sets: list[RowSet] = []
    if mechanism.enabled("constraint") and qvel:
        velocity = Rates(places, qvel)
        sets += friction_rows(mechanism, parameters, qvel)
        sets += limit_rows(mechanism, parameters, qpos, velocity)
        sets += [
            ContactRows(mechanism, parameters, found, places, velocity) for found in find_contacts(mechanism, frames)
        ]

    problem = Problem(mass, forces, places, sets)
    return Forward(qpos, qvel, motion, bias, actuation, problem, solve(mechanism, problem, warm_start))
