"""Forward dynamics: from a state and controls to the acceleration, one stage after another."""

import functools
from typing import NamedTuple

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.collision.detection import Collision, ContactList
from abreast.sim.rigid.component_list import ComponentList
from abreast.sim.rigid.components import ComponentView
from abreast.sim.rigid.constraints.contact_rows import ContactRows, EllipticRows, moving_links
from abreast.sim.rigid.constraints.rows import Places, Rates, RowSet
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import Motion, motion_of
from abreast.sim.rigid.smooth import SmoothDynamics, smooth_dynamics
from abreast.sim.rigid.solver.closed_form import ClosedForm, PlainRows
from abreast.sim.rigid.solver.newton import Forces, Problem, Solution, solve
from abreast.sim.rigid.solver.noslip import without_slip
from abreast.sim.state import State


class StageInput(NamedTuple):
    """The state at which an integrator evaluates the dynamics."""

    qpos: list[Scalar]
    qvel: list[Scalar]
    act: list[Scalar]
    qacc: list[Scalar]  # the solver's last answer, which is its next warm start

    @staticmethod
    def load(state: State) -> "StageInput":
        return StageInput(*(array[K.index()] for array in (state.qpos, state.qvel, state.act, state.qacc_warmstart)))


class ForwardResult(NamedTuple):
    """What the stages computed, for sensors and integrators."""

    motion: Motion
    smooth: SmoothDynamics
    solution: Solution
    constraints: list[tuple[RowSet, Forces]]
    lost_contact: K.Condition

    @property
    def contacts(self) -> list[tuple[ContactRows, Forces]]:
        return [(rows, forces) for rows, forces in self.constraints if isinstance(rows, ContactRows)]


class ForwardDynamics(NamedTuple):
    """MuJoCo's `mj_forward`, for one model with its candidate pairs and its components."""

    model: RigidModel
    collision: CollisionModel
    components: ComponentList

    def evaluate(self, state: State, stage: StageInput, step_fraction: Scalar = 0.0) -> ForwardResult:
        """Trace the stages. `step_fraction` is the time of `stage` within the step, from 0 to 1."""
        model = self.model
        motion = motion_of(model, state, stage.qpos, stage.qvel)
        view = ComponentView(model, state, motion, stage.act, step_fraction)
        smooth = smooth_dynamics(view, self.components, state.ctrl[K.index()])

        links = (model.tree.weld_roots[link] for pair in self.collision.pairs for link in moving_links(model, pair))
        places = Places(motion.frames, links)
        collision = Collision(model, self.collision, state, motion.frames)

        problem = Problem(smooth.mass, smooth.forces, places, [])
        contacts: list[ContactRows] = []
        if model.enabled("constraint") and stage.qvel:
            velocity = Rates(places, stage.qvel)
            problem.sets.extend(self.components.row_sets(view, velocity))
            contacts = [
                self._row_type(listed)(model, view.model_parameters, listed, places, velocity)
                for listed in collision.lists
            ]

        closed_form_contacts: list[tuple[RowSet, Forces]] = []
        if model.contact == "closed_form" and contacts:
            closed = ClosedForm(model, view.model_parameters, problem, contacts, stage.qvel, state.slip)
            problem = problem._replace(forces=[a + b for a, b in zip(problem.forces, closed.joint_forces, strict=True)])
            closed_form_contacts = [(rows, functools.partial(closed.forces, k)) for k, rows in enumerate(contacts)]
        else:
            problem.sets.extend(contacts)
        solution = solve(model, problem, stage.qacc)
        if model.mujoco.opt.noslip_iterations:
            solution = without_slip(model, problem, solution)
        constraints = [*zip(problem.sets, solution.forces, strict=True), *closed_form_contacts]
        return ForwardResult(motion, smooth, solution, constraints, collision.lost.value)

    def _row_type(self, contacts: ContactList) -> type[ContactRows]:
        if self.model.contact == "closed_form":
            return PlainRows
        return EllipticRows if self.model.cone == "elliptic" and contacts.dimension > 1 else ContactRows
