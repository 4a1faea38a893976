"""All the actuators of a model, as one component: from `ctrl`, through controllers and delays, to joint forces."""

from collections.abc import Sequence

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.actuators.commands import VehicleCommands
from abreast.sim.actuators.delays import ControlDelays
from abreast.sim.actuators.laws import ActuatorLaws
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.components.base import Actuator, ComponentView
from abreast.sim.rigid.components.loads import Actuation, AppliedLoads
from abreast.sim.rigid.kinematics.coordinates import ScalarForce, joint_loads, rate_of
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Field, Parameters, State


class ModelActuators(Actuator):
    """The actuators are one component because force ranges on joints and tendons couple them.

    With `delayed=False`, controls act at once and the component needs no state.
    """

    def __init__(self, model: RigidModel, laws: ActuatorLaws, commands: VehicleCommands, delayed: bool = True) -> None:
        self._model = model
        self._laws = laws
        self._commands = commands
        self._delays = ControlDelays(model.mujoco) if delayed else None
        self.ctrl_names = commands.names
        self.parameters = laws.parameters
        self.fields = {"ctrl_history": Field((self._delays.length,))} if self._delays else {}

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        controls = self._commands.controls(view.ctrl, view.motion, view.act)
        if self._delays:
            controls = self._delays.delayed(controls, view.state.array("ctrl_history"), view.step_fraction)
        gravity_compensation = loads.actuation.joint_forces  # It counts toward the joints' force ranges.
        if self._model.enabled("actuation"):
            loads.actuation = self._actuate(view, controls, gravity_compensation)
        else:
            idle = [ScalarForce(law.coordinate(view), 0.0, 0.0) for law in self._laws]
            loads.actuation = Actuation(idle, [0.0] * len(idle), [0.0] * len(view.act), gravity_compensation, {})

    def update(self, view: ComponentView) -> None:
        if self._delays:
            self._delays.record(view.ctrl, view.state.array("ctrl_history"))

    def _actuate(self, view: ComponentView, controls: Sequence[Scalar], start: list[Scalar]) -> Actuation:
        mj, tree = self._model.mujoco, self._model.tree
        forces, velocities = [], []
        act_rates: list[Scalar] = [0.0] * len(view.act)
        for law, control in zip(self._laws, controls, strict=True):
            along = law.coordinate(view)
            velocity = rate_of(along.gradient, view.motion.qvel)
            signal = law.command(control, velocity)
            if law.act_index >= 0:
                activation = view.act[law.act_index]
                act_rates[law.act_index] = rate = law.activation_rate(view.param, signal, activation)
                acts_early = mj.actuator_actearly[law.index]
                signal = law.next_activation(view.param, activation, rate) if acts_early else activation
            force, slope = (0.0, 0.0) if law.disabled else law.force(view, signal, along.value, velocity)
            forces.append(ScalarForce(along, force, slope))
            velocities.append(velocity)

        # The force ranges of tendons apply first, then those of actuators, and then those of joints.
        for tendon in np.flatnonzero(mj.tendon_actfrclimited).tolist():
            members = actuators_on(self._model, "tendon", tendon)
            total = sum(forces[k].force for k in members)
            allowed, unsaturated = _saturated(total, 1.0, *mj.tendon_actfrcrange[tendon].tolist())
            for k in members:
                along, force, slope = forces[k]
                scale = K.where(allowed == total, 1.0, allowed / total)
                forces[k] = ScalarForce(along, force * scale, slope * unsaturated)
        for k in np.flatnonzero(mj.actuator_forcelimited).tolist():
            along, force, slope = forces[k]
            forces[k] = ScalarForce(along, *_saturated(force, slope, *view.model_parameters("actuator_forcerange", k)))
        joint_forces, _ = joint_loads(tree, forces, start)
        for joint in np.flatnonzero(mj.jnt_actfrclimited).tolist():
            dof = tree.joints[joint].dofs.start
            joint_forces[dof], unsaturated = _saturated(joint_forces[dof], 1.0, *mj.jnt_actfrcrange[joint].tolist())
            for k in actuators_on(self._model, "joint", joint):
                forces[k] = forces[k]._replace(velocity_derivative=forces[k].velocity_derivative * unsaturated)
        _, damping = joint_loads(tree, forces, start)
        return Actuation(forces, velocities, act_rates, joint_forces, damping)

    def next_activations(
        self, state: State, act: Sequence[Scalar], rates: Sequence[Scalar], lengths: Sequence[Scalar]
    ) -> tuple[list[Scalar], list[Scalar]]:
        """Return the activations after one step, and the rates that were applied. A disabled actuator's is zero."""
        parameters = Parameters(self._laws, state)
        following = list(act)
        applied: list[Scalar] = [0.0] * len(act)
        for law in self._laws:
            if (k := law.act_index) >= 0 and self._model.enabled("actuation"):
                applied[k] = 0.0 if law.disabled else rates[k]
                following[k] = law.nearest_turn(law.next_activation(parameters, act[k], applied[k]), lengths[law.index])
        return following, applied


def actuators_on(model: RigidModel, kind: str, target: int) -> list[int]:
    """Return the actuators that act on a "joint" or a "tendon"."""
    mj = model.mujoco
    return [
        k
        for k in range(mj.nu)
        if mj.actuator_trnid[k, 0] == target and enum_name(mujoco.mjtTrn, mj.actuator_trntype[k]).startswith(kind)
    ]


def _saturated(force: Scalar, slope: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    """Return a force clipped to its range, and its slope, which is zero where it is clipped."""
    return K.clip(force, low, high), K.where((force > low) & (force < high), slope, 0.0)
