"""Forward dynamics: from a state and controls to the acceleration, one stage after another."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.actuators.delays import felt_controls
from abreast.sim.rigid.collision.detection import Collision, ContactList
from abreast.sim.rigid.constraints.contact_rows import ContactRows, EllipticRows, moving_links
from abreast.sim.rigid.constraints.joint_rows import friction_rows, limit_rows
from abreast.sim.rigid.constraints.rows import Places, Rates, RowSet
from abreast.sim.rigid.constraints.sparse_rows import equality_rows, tendon_rows
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.smooth import Smooth, smooth
from abreast.sim.rigid.solver.closed_form import ClosedForm, PlainRows
from abreast.sim.rigid.solver.newton import Forces, Problem, Solution, solve
from abreast.sim.rigid.solver.noslip import without_slip
from abreast.sim.rigid.state import Parameters, State, motion_of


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
    smooth: Smooth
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
    ctrl = mechanism.control.controls(state.ctrl[K.index()], motion, act)
    ctrl = felt_controls(mechanism.mujoco, ctrl, state.ctrl_history, ahead)
    free, frames = smooth(mechanism, parameters, motion, ctrl, act, state.time[K.index()]), motion.frames

    places = Places(frames, (tree.carriers[link] for pair in mechanism.pairs for link in moving_links(mechanism, pair)))
    collision = Collision(mechanism, state, frames)
    problem = Problem(free.mass, free.forces, places, [])
    contacts: list[ContactRows] = []
    if mechanism.enabled("constraint") and qvel:
        velocity = Rates(places, qvel)
        problem.sets.extend(equality_rows(mechanism, parameters, motion, free.bias_accelerations, free.tendons))
        problem.sets.extend(friction_rows(mechanism, parameters, qvel))
        problem.sets.extend(limit_rows(mechanism, parameters, qpos, velocity))
        problem.sets.extend(tendon_rows(mechanism, parameters, free.tendons, qvel))
        contacts = [_kind_of(mechanism, own)(mechanism, parameters, own, places, velocity) for own in collision.lists]
    solution, constraints = _constrained(mechanism, state, problem, contacts, qvel, warm_start)
    return Forward(motion, free, solution, constraints, collision.lost.value)


def _kind_of(mechanism: Mechanism, contacts: ContactList) -> type[ContactRows]:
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
