"""All the actuators of a model, as one component: from `ctrl`, through controllers and delays, to joint forces."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.sim.actuators.commands import VehicleCommands
from abreast.sim.actuators.delays import ControlDelays
from abreast.sim.actuators.joint_loops import JointActuation, JointActuatorLoops
from abreast.sim.actuators.laws import ActuatorLaw, ActuatorLaws, ActuatorResponse, ActuatorState, ReadParameter
from abreast.sim.actuators.replaced import ReplacedLaw
from abreast.sim.actuators.transmissions import actuators_on
from abreast.sim.rigid.components.base import Actuator, ComponentView
from abreast.sim.rigid.components.loads import Actuation, AppliedLoads, Transmissions
from abreast.sim.rigid.joint_vectors import JointVector, each, is_looped, plus_scaled, rows_of, writable_copy
from abreast.sim.rigid.kinematics.coordinates import Coordinate, ScalarForce, joint_loads, rate_of
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Field, Parameters, State


class ModelActuators(Actuator):
    """The actuators are one component because force ranges on joints and tendons couple them.

    With `delayed=False`, controls act at once and the component needs no state.
    """

    def __init__(self, model: RigidModel, laws: ActuatorLaws, commands: VehicleCommands, delayed: bool = True) -> None:
        self._model = model
        self._laws = laws
        self._joint_loops = JointActuatorLoops(model, laws)
        self._commands = commands
        self._delays = ControlDelays(model.mujoco) if delayed else None
        self._replaced_laws = [law for law in laws if isinstance(law, ReplacedLaw)]
        if self._replaced_laws and not commands.is_direct:
            raise AbreastError("A component cannot replace actuators that a controller commands. Leave control= out.")
        self.ctrl_names = commands.names
        self.parameters = laws.parameters
        self.fields = {"ctrl_history": Field((self._delays.length,))} if self._delays else {}

    @property
    def replaced_controls(self) -> dict[str, tuple[int, list[float]]]:
        """The column of `ctrl`, and its range, for each actuator whose force a component gives."""
        return {law.name: (law.inputs.start, law.ctrl_ranges()[0]) for law in self._replaced_laws}

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        gravity_compensation = loads.actuation.joint_forces  # It counts toward the joints' force ranges.
        if self._model.enabled("actuation"):
            controls = self._controls(view)
            if forces := {law.inputs.start: loads.actuator_forces[law.name] for law in self._replaced_laws}:
                controls = [forces.get(k, control) for k, control in enumerate(controls)]
            loads.actuation = self._actuate(view, controls, gravity_compensation)
        else:
            idle = [ScalarForce(along, 0.0, 0.0) for law in self._laws for along in law.coordinates(view)]
            zeros = [0.0] * len(idle)
            loads.actuation = Actuation(idle, zeros, zeros, [0.0] * len(view.act), gravity_compensation, {})

    def update(self, view: ComponentView) -> None:
        if self._delays:
            self._delays.record(view.ctrl, view.state.array("ctrl_history"))

    def _controls(self, view: ComponentView) -> Sequence[Scalar]:
        """Return the controls that reach the actuators in this evaluation."""
        is_delayed = self._delays is not None and self._delays.length > 0
        if is_looped(view.motion.qvel) and self._commands.is_direct and not is_delayed:
            return view.stored("ctrl")
        controls = self._commands.controls(view.ctrl, view.motion, view.act)
        if self._delays:
            return self._delays.delayed(controls, view.state.array("ctrl_history"), view.step_fraction)
        return controls

    def _actuate(self, view: ComponentView, controls: Sequence[Scalar], start: JointVector) -> Actuation:
        mj, tree = self._model.mujoco, self._model.tree

        def param(name: str, *index: int) -> Any:
            return (view.param if name in self.parameters else view.model_parameters)(name, *index)

        members = self._joint_loops.members if is_looped(view.motion.qvel) else set()
        looped = self._joint_loops.actuate(view, controls, param) if members else None
        unrolled = [law for law in self._laws if law.index not in members]
        coordinates, velocities, responses = self._respond(view, controls, param, looped)

        # The force ranges of tendons apply first, then those of actuators, and then those of joints.
        for tendon in np.flatnonzero(mj.tendon_actfrclimited).tolist():
            pulling = actuators_on(self._model, "tendon", tendon)
            total = sum(responses[k].forces[0] for k in pulling)
            allowed, unsaturated = _saturated(total, *mj.tendon_actfrcrange[tendon].tolist())
            for k in pulling:
                force = responses[k].forces[0] * K.where(allowed == total, 1.0, allowed / total)
                responses[k] = _with_scaled_derivatives(responses[k]._replace(forces=[force]), unsaturated)
        for law in unrolled:
            if mj.actuator_forcelimited[law.index]:
                responses[law.index] = law.within_range(responses[law.index], *param("actuator_forcerange", law.index))
        forces = self._scalar_forces(coordinates, responses)
        outputs = [k for law in unrolled for k in law.outputs]
        start = self._plus_adhesion(view, forces, plus_scaled(start, 1.0, looped.joint_forces) if looped else start)
        joint_forces, _ = joint_loads(tree, [forces[k] for k in outputs], start)
        joint_forces, slopes = self._within_joint_ranges(joint_forces)
        for joint in np.flatnonzero(mj.jnt_actfrclimited).tolist():
            for k in actuators_on(self._model, "joint", joint):
                responses[k] = _with_scaled_derivatives(responses[k], slopes[tree.joints[joint].dofs.start])
        forces = self._scalar_forces(coordinates, responses)
        _, damping = joint_loads(tree, [forces[k] for k in outputs], [0.0] * mj.nv)

        # The loops have left room in their vectors for the other actuators.
        output_forces = writable_copy(looped.forces if looped else [0.0] * mj.nout)
        act_rates = writable_copy(looped.act_rates if looped else [0.0] * mj.na)
        for law in unrolled:
            for k in law.outputs:
                output_forces[k] = forces[k].force
            for k, rate in zip(law.activations, responses[law.index].act_rates, strict=True):
                act_rates[k] = rate
        joint_damping = each(lambda b, slope: b * slope, looped.joint_damping, slopes) if looped else None
        return Actuation(forces, output_forces, velocities, act_rates, joint_forces, damping, joint_damping)

    def _within_joint_ranges(self, joint_forces: JointVector) -> tuple[JointVector, JointVector]:
        """Return the joint forces clipped to the joints' `actuatorfrcrange`, and the slopes of that clip."""
        mj = self._model.mujoco
        joints = np.flatnonzero(mj.jnt_actfrclimited).tolist()
        ranges = [(int(mj.jnt_dofadr[joint]), *mj.jnt_actfrcrange[joint].tolist()) for joint in joints]
        if not ranges:
            return joint_forces, [1.0] * mj.nv
        clipped, slopes = writable_copy(joint_forces), writable_copy(each(lambda _: 1.0, joint_forces))
        for dof, low, high in rows_of(ranges, is_looped(joint_forces)):
            clipped[dof], slopes[dof] = _saturated(clipped[dof], low, high)
        return clipped, slopes

    def _respond(
        self, view: ComponentView, controls: Sequence[Scalar], param: ReadParameter, looped: JointActuation | None
    ) -> tuple[list[Coordinate], list[Scalar], list[ActuatorResponse]]:
        """Return each output's coordinate and velocity, and each actuator's response.

        Only the responses that come from `looped` are within their force ranges already.
        """
        coordinates: list[Coordinate] = []
        velocities: list[Scalar] = []
        arguments, responses = {}, {}
        for law in self._laws:
            outputs = law.coordinates(view)
            speeds = [rate_of(along.gradient, view.motion.qvel) for along in outputs]
            if law.adhering_link is not None and view.adhesion:
                speeds = [view.adhesion.velocity(law.adhering_link)]
            coordinates += outputs
            velocities += speeds
            if looped and law.index in self._joint_loops.members:
                responses[law.index] = looped.response(law)
                continue
            commands = law.commands([controls[k] for k in law.inputs], speeds)
            act = [view.act[k] for k in law.activations]
            state = ActuatorState(commands, act, [along.value for along in outputs], speeds)
            arguments[law.index] = law.constants(param), state
        for group in self._laws.loops:
            indices = [law.index for law in group if law.index in arguments]
            responses |= zip(indices, _looped_responses(group[0], [arguments[k] for k in indices]), strict=True)
        for k in sorted(arguments.keys() - responses.keys()):
            responses[k] = self._laws[k].respond(*arguments[k])
        for law in self._laws:
            if law.disabled:
                responses[law.index] = ActuatorResponse([0.0] * len(law.outputs), responses[law.index].act_rates)
        return coordinates, velocities, [responses[law.index] for law in self._laws]

    def _scalar_forces(self, coordinates: list[Coordinate], responses: list[ActuatorResponse]) -> list[ScalarForce]:
        """Return the force of each output."""
        forces = []
        for law, response in zip(self._laws, responses, strict=True):
            own_forces, _, by_velocity, by_length, _ = response.with_mechanical_added()
            for k, force in zip(law.outputs, own_forces, strict=True):
                forces.append(ScalarForce(coordinates[k], force, by_velocity, by_length))
        return forces

    def _plus_adhesion(self, view: ComponentView, forces: list[ScalarForce], start: JointVector) -> JointVector:
        """Return `start` plus the joint forces of the adhesion actuators."""
        if not view.adhesion:
            return start
        pulls: dict[int, Scalar] = defaultdict(float)
        for law in self._laws:
            if law.adhering_link is not None:
                pulls[law.adhering_link] += forces[law.outputs.start].force
        return plus_scaled(start, 1.0, view.adhesion.joint_forces(pulls))

    def next_activations(
        self, state: State, act: Sequence[Scalar], rates: Sequence[Scalar], transmissions: Transmissions
    ) -> tuple[JointVector, JointVector]:
        """Return the activations after one step, and the rates that were applied. A disabled actuator's is zero."""
        if not self._model.enabled("actuation"):
            return act, [0.0] * len(act)
        parameters = Parameters(self._laws, state)
        following, applied = writable_copy(act), writable_copy(rates)
        self._joint_loops.advance(parameters, act, rates, transmissions, following)
        for law in self._laws:
            if not law.activations or law.index in self._joint_loops.members:
                continue
            for k in law.activations if law.disabled else ():
                applied[k] = 0.0
            lengths, velocities = zip(*(transmissions[k] for k in law.outputs), strict=True)
            before = ActuatorState((), [act[k] for k in law.activations], lengths, velocities)
            after = law.next_activations(law.constants(parameters), before, [applied[k] for k in law.activations])
            for k, value in zip(law.activations, after, strict=True):
                following[k] = value
        return following, applied


def _looped_responses(law: ActuatorLaw, arguments: list[tuple[Any, ActuatorState]]) -> list[ActuatorResponse]:
    """Return the responses of actuators that all have the form of `law`, from each one's constants and state."""
    return K.looped(lambda row: law.respond(*row), arguments)


def _saturated(force: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    """Return a force clipped to its range, and the slope of that clip, which is 1 or 0."""
    return K.clip(force, low, high), K.where((force > low) & (force < high), 1.0, 0.0)


def _with_scaled_derivatives(response: ActuatorResponse, scale: Scalar) -> ActuatorResponse:
    mechanical, by_length, by_velocity = response.mechanical
    return response._replace(
        velocity_derivative=response.velocity_derivative * scale,
        length_derivative=response.length_derivative * scale,
        mechanical=(mechanical, by_length * scale, by_velocity * scale),
    )
