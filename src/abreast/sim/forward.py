"""Forward dynamics: from a state and controls to the acceleration, one stage after another."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from abreast import kernel as K
from abreast.geometry.spatial import Spatial
from abreast.kernel import Scalar
from abreast.sim import dynamics
from abreast.sim.actuation import Actuation, actuate
from abreast.sim.closed_form import ClosedForm, PlainRows
from abreast.sim.collision import Collision, Contacts
from abreast.sim.contact_rows import ContactRows, EllipticRows, moving_links
from abreast.sim.delays import felt_controls
from abreast.sim.fluid import Drag
from abreast.sim.free_bodies import lone_bodies, lone_masses, plus_lone_forces
from abreast.sim.joint_rows import friction_rows, limit_rows
from abreast.sim.matrix import TreeMatrix
from abreast.sim.mechanism import Mechanism
from abreast.sim.motion import Coordinate, Motion, Pull, joint_loads
from abreast.sim.noslip import without_slip
from abreast.sim.rows import Places, Rates, RowSet
from abreast.sim.solver import Forces, Problem, Solution, solve
from abreast.sim.sparse_rows import equality_rows, tendon_rows
from abreast.sim.state import Parameters, State, motion_of
from abreast.sim.tendons import tendon_pulls, tendons_of
from abreast.sim.vehicles.air import wind_at
from abreast.sim.vehicles.forces import vehicle_wrenches


class Phase(NamedTuple):
    qpos: list[Scalar]
    qvel: list[Scalar]
    act: list[Scalar]
    qacc: list[Scalar]  # the solver's last answer, which is its next warm start

    @staticmethod
    def of(state: State) -> "Phase":
        return Phase(*(array[K.index()] for array in (state.qpos, state.qvel, state.act, state.qacc_warmstart)))


class Forward(NamedTuple):
    """What the stages found, for sensors and integrators."""

    motion: Motion
    bias_accelerations: list[Spatial]
    tendons: list[Coordinate]
    tendon_pulls: list[Pull]
    drag: Drag
    actuation: Actuation
    external: list[tuple[int, Spatial]]  # the wrenches on vehicles' links
    damping: TreeMatrix  # −∂ forces / ∂ qvel, of all but the joints' own dampers
    mass: TreeMatrix
    solution: Solution
    constraints: list[tuple[RowSet, Forces]]
    lost_contact: Scalar

    @property
    def contacts(self) -> list[tuple[ContactRows, Forces]]:
        return [(rows, forces) for rows, forces in self.constraints if isinstance(rows, ContactRows)]


def forward(mechanism: Mechanism, state: State, phase: Phase, ahead: Scalar = 0.0) -> Forward:
    """`ahead` is the phase's time within the step, as a share of it."""
    tree, parameters, (qpos, qvel, act, warm_start) = mechanism.tree, Parameters(mechanism, state), phase
    motion = motion_of(mechanism, state, qpos, qvel)
    frames, tendons = motion.frames, tendons_of(mechanism, parameters, motion)

    lone, bodies = lone_bodies(tree), dynamics.local_inertias(mechanism, parameters)
    inertias = {link: own.moved(frames.poses[link]).about_origin() for link, own in bodies.items() if link not in lone}
    mass = dynamics.mass_matrix(parameters, frames, inertias).plus(lone_masses(motion, bodies))
    bias = dynamics.bias_accelerations(mechanism, parameters, frames, qvel)
    wind = wind_at(parameters, state.time[K.index()])
    drag = Drag(mechanism, parameters, motion, wind)
    passive_lift, lift = dynamics.gravity_compensation(mechanism, parameters, frames)
    springs = dynamics.passive_forces(mechanism, parameters, qpos, qvel)
    pulls = tendon_pulls(mechanism, parameters, tendons, qvel)
    passive, tendon_damping = joint_loads(tree, pulls, springs)
    ctrl = mechanism.control.controls(state.ctrl[K.index()], motion, act)
    ctrl = felt_controls(mechanism.mujoco, ctrl, state.ctrl_history, ahead)
    actuation = actuate(mechanism, parameters, motion, tendons, ctrl, act, lift)
    pushes, external = vehicle_wrenches(mechanism, parameters, motion, wind, act, actuation)
    turned = [(link, frames.poses[link].wrench(push)) for link, push in pushes.items()]
    applied = [*drag.wrenches.items(), *external, *(own for own in turned if own[0] not in lone)]
    inertial = dynamics.inertial_and_applied_forces(parameters, motion, inertias, bias, applied)
    inertial = plus_lone_forces(inertial, motion, bodies, -bias[0].linear, pushes)
    forces = [sum(parts) for parts in zip(inertial, passive, passive_lift, actuation.joint_forces, strict=True)]
    damping = TreeMatrix.zeros(tree).plus_links(frames, drag.damping()).plus(tendon_damping).plus(actuation.damping)

    places = Places(frames, (tree.carriers[link] for pair in mechanism.pairs for link in moving_links(mechanism, pair)))
    collision, problem = Collision(mechanism, parameters, state.store, frames), Problem(mass, forces, places, [])
    contacts: list[ContactRows] = []
    if mechanism.enabled("constraint") and qvel:
        velocity = Rates(places, qvel)
        problem.sets.extend(equality_rows(mechanism, parameters, motion, bias, tendons))
        problem.sets.extend(friction_rows(mechanism, parameters, qvel))
        problem.sets.extend(limit_rows(mechanism, parameters, qpos, velocity))
        problem.sets.extend(tendon_rows(mechanism, parameters, tendons, qvel))
        contacts = [_kind_of(mechanism, own)(mechanism, parameters, own, places, velocity) for own in collision.lists]
    solution, constraints = _constrained(mechanism, state, problem, contacts, qvel, warm_start)
    return Forward(
        motion,
        bias,
        tendons,
        pulls,
        drag,
        actuation,
        external + turned,
        damping,
        mass,
        solution,
        constraints,
        collision.lost.value,
    )


def _kind_of(mechanism: Mechanism, contacts: Contacts) -> type[ContactRows]:
    if mechanism.contact == "closed_form":
        return PlainRows
    return EllipticRows if mechanism.cone == "elliptic" and contacts.dimension > 1 else ContactRows


def _constrained(
    mechanism: Mechanism,
    state: State,
    problem: Problem,
    contacts: list[ContactRows],
    qvel: Sequence[Scalar],
    warm_start: Sequence[Scalar],
) -> tuple[Solution, list[tuple[RowSet, Forces]]]:
    settled: list[tuple[RowSet, Forces]] = []
    if mechanism.contact == "closed_form" and contacts:
        closed = ClosedForm(mechanism, Parameters(mechanism, state), problem, contacts, qvel, state.slip)
        problem = problem._replace(forces=[a + b for a, b in zip(problem.forces, closed.joint_forces, strict=True)])
        settled = [(rows, functools.partial(closed.forces, number)) for number, rows in enumerate(contacts)]
    else:
        problem = problem._replace(sets=[*problem.sets, *contacts])
    solution = solve(mechanism, problem, warm_start)
    if mechanism.mujoco.opt.noslip_iterations:
        solution = without_slip(mechanism, problem, solution)
    return solution, [*zip(problem.sets, solution.forces, strict=True), *settled]
