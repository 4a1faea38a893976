"""`ab.ActuatorNetwork`: a learnt model of a motor and its controller (Hwangbo et al. 2019)."""

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import abreast.kernel as K
from abreast.arrays import finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.kernel import Integer, Scalar
from abreast.model.model import Model, require_model
from abreast.sim.actuators.servo_joints import servo_joints
from abreast.sim.rigid.components.base import Actuator, ComponentView
from abreast.sim.rigid.components.loads import AppliedLoads
from abreast.sim.rigid.components.networks.onnx_network import OnnxNetwork
from abreast.sim.rigid.components.networks.torch_modules import from_module
from abreast.sim.state import Field

_SIGNALS = ("error", "velocity", "position", "target")
_MOST_AGE = 255


class ActuatorNetwork(Actuator):
    """A network that gives the torque of each of a model's position servos, in place of their gains.

    `ctrl` still holds the targets, the force ranges still apply, and `actuator_force` reports the result. All the
    joints share the weights, and each has its own history and recurrent state, which are zeros after a reset.

    Args:
        network: a `torch.nn.Module`, or the path of an ONNX file. It maps one joint's features to its torque.
        actuators: the names of the servos. By default, all of the model's actuators.
        inputs: the signals in the order of the features, each with a factor: "error" (target − position), "velocity",
            "position" or "target".
        history: the ages at which each signal is given, in periods. With (0, 2), the features are the error now and
            two periods ago, and then the same for the velocity.
        torque_scale: the factor on the network's output.
        period: the seconds between evaluations, for which the torque is held. By default, one physics step.
    """

    ctrl_names = ()

    def __init__(
        self,
        model: Model,
        network: Any,
        *,
        actuators: Sequence[str] | None = None,
        inputs: Mapping[str, float] = MappingProxyType({"error": 1.0, "velocity": 1.0}),
        history: Sequence[int] = (0,),
        torque_scale: float = 1.0,
        period: float | None = None,
    ) -> None:
        model = require_model("ActuatorNetwork", model)
        if isinstance(actuators, str) or not isinstance(inputs, Mapping) or not isinstance(history, Sequence):
            raise AbreastError(
                "ActuatorNetwork takes lists for actuators and history, and a dict for inputs, as in "
                'actuators=["knee"], history=(0, 1, 2), inputs={"error": 2.0, "velocity": 0.25}.'
            )
        for signal in inputs:
            if signal not in _SIGNALS:
                raise unknown_name("input of an actuator network", signal, _SIGNALS)
        if not inputs or not history:
            raise AbreastError("An actuator network needs at least one signal in inputs, and one age in history.")
        self.replaces = tuple(model.actuator_names if actuators is None else actuators)
        self._servos = servo_joints(model, self.replaces, "An actuator network")
        factors = finite_vector("The factors of inputs", list(inputs.values()), len(inputs))
        self._inputs = dict(zip(inputs, map(float, factors), strict=True))
        self._ages = [whole_number("An age in history", age, 0, _MOST_AGE) for age in history]
        self._torque_scale = float(finite_vector("torque_scale", [torque_scale], 1)[0])
        self._period = period
        self._steps_in(model.timestep)
        self._network = _checked_network(network, len(inputs) * len(history))

        # A joint's memory is its past signals, the newest first, and then the network's state.
        self._past_size = max(self._ages) * len(inputs)
        self._memory_size = self._past_size + self._network.state_size
        memory = Field((len(self._servos), self._memory_size))
        self.fields = {
            "torque": Field((len(self._servos),)),
            "memory": memory,
            "next_memory": memory,
            "phase": Field(dtype=K.int32),  # the physics steps since the last evaluation
        }

    def _steps_in(self, timestep: float) -> int:
        """Return the number of physics steps in a period."""
        steps = 1.0 if self._period is None else positive_number("period", self._period) / timestep
        if not 0.5 < steps < 2**30 or abs(steps - round(steps)) > 1e-6 * steps:
            raise AbreastError(
                f"period must be a whole multiple of the model's timestep, {timestep} s, not {self._period}."
            )
        return round(steps)

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        # The network reads the state at the start of a step, so `update` would be too late. Its results are kept in
        # fields that it does not read, so that evaluating the dynamics again changes nothing.
        torques = view.output("torque")
        with K.when((view.state.phase == 0) & (view.step_fraction == 0.0)):
            qpos, qvel = view.qpos, view.qvel
            servos = zip(self._servos, view.ctrl, strict=True)
            signals = K.Table([self._signals(ctrl / s.gear, qpos[s.position], qvel[s.dof]) for s, ctrl in servos])
            for joint in K.loop(len(self._servos)):
                torques[joint] = self._torque(view, joint, signals[joint])
        for k, (name, servo) in enumerate(zip(self.replaces, self._servos, strict=True)):
            loads.set_actuator_force(name, torques[k] / servo.gear)

    def _signals(self, target: Scalar, position: Scalar, velocity: Scalar) -> list[Scalar]:
        values = dict(zip(_SIGNALS, (target - position, velocity, position, target), strict=True))
        return [factor * values[signal] for signal, factor in self._inputs.items()]

    def _torque(self, view: ComponentView, joint: Integer, present: list[Scalar]) -> Scalar:
        """Trace the network for one joint, and store its next memory."""
        memory = list(view.state.array("memory")[joint])
        signals = present + memory[: self._past_size]
        features = [signals[age * len(present) + k] for k in range(len(present)) for age in self._ages]
        (torque,), state = self._network(features, memory[self._past_size :])
        view.output("next_memory")[joint] = signals[: self._past_size] + state
        return self._torque_scale * torque

    def update(self, view: ComponentView) -> None:
        phase = view.state.phase
        with K.when(phase == 0):
            for joint in K.loop(len(self._servos)):
                for k in K.loop(self._memory_size):
                    view.state.array("memory")[joint, k] = view.state.array("next_memory")[joint, k]
        view.state.phase = K.where(phase + 1 < self._steps_in(view.timestep), phase + 1, 0)


def _checked_network(given: Any, features: int) -> OnnxNetwork:
    network = OnnxNetwork.read(given) if isinstance(given, (str, os.PathLike)) else from_module(given, features)
    if (network.features, network.outputs) != (features, 1):
        raise AbreastError(
            f"An actuator network must map {features} features, one for each of `inputs` at each age in `history`, to "
            f"one joint's torque. This one maps {network.features} to {network.outputs}."
        )
    return network
