"""One of MJCF's actuators: force = gain × input + bias. The input is the control, or an activation that follows it."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import TINY, dot
from abreast.kernel import Scalar
from abreast.sim.actuators.muscles import Muscle, muscle_activation_rate
from abreast.sim.actuators.transmissions import servo_period, transmission
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.components.base import ComponentView
from abreast.sim.rigid.kinematics.coordinates import Coordinate
from abreast.sim.rigid.model import RigidModel

ReadParameter = Callable[..., Any]  # It takes a parameter's name and indices, and returns this world's value.


class ActuatorLaw:
    """MuJoCo's general actuator (its documentation, Computation: actuation model). A subclass replaces some stages.

    Attributes:
        act_index: its activation's place in `act`, or −1 if it has none.
        disabled: whether its group is turned off by `actuatorgroupdisable`.
    """

    def __init__(self, model: RigidModel, index: int) -> None:
        mj = model.mujoco
        self._model = model
        self.index = index
        self.act_index = int(mj.actuator_actadr[index])
        group = int(mj.actuator_group[index])
        self.disabled = 0 <= group <= 30 and bool(mj.opt.disableactuator >> group & 1)
        self._dynamics = enum_name(mujoco.mjtDyn, mj.actuator_dyntype[index])
        self._period = servo_period(model, index)

    def coordinate(self, view: ComponentView) -> Coordinate:
        """Return the length that the actuator acts along, with its gradient."""
        return transmission(self._model, self.index, view.motion, view.tendons)

    def command(self, control: Scalar, velocity: Scalar) -> Scalar:
        """Return the control as the actuator takes it, after its range is applied."""
        mj = self._model.mujoco
        if mj.actuator_ctrllimited[self.index] and self._model.enabled("clampctrl"):
            return K.clip(control, *mj.actuator_ctrlrange[self.index].tolist())
        return control

    def time_constant(self, param: ReadParameter) -> Scalar:
        """Return the time constant of a filtered activation, in seconds."""
        return max(float(self._model.mujoco.actuator_dynprm[self.index, 0]), TINY)

    def activation_rate(self, param: ReadParameter, control: Scalar, activation: Scalar) -> Scalar:
        """Return the activation's derivative in time."""
        if self._dynamics == "muscle":
            times = self._model.mujoco.actuator_dynprm[self.index, :3].tolist()
            return muscle_activation_rate(control, activation, *times)
        if self._dynamics == "integrator":
            return control
        return (control - activation) * (1.0 / self.time_constant(param))

    def next_activation(self, param: ReadParameter, activation: Scalar, rate: Scalar) -> Scalar:
        """Return the activation after one step at that rate."""
        mj = self._model.mujoco
        duration: Scalar = self._model.timestep
        if self._dynamics == "filterexact":
            time_constant = self.time_constant(param)
            duration = -time_constant * K.expm1(-duration / time_constant)
        following = activation + duration * rate
        if mj.actuator_actlimited[self.index]:
            return K.clip(following, *mj.actuator_actrange[self.index].tolist())
        return following

    def nearest_turn(self, target: Scalar, length: Scalar) -> Scalar:
        """Return `target`, moved by whole turns to within half a turn of `length` if the actuator steers an angle."""
        return target - self._period * K.rint((target - length) / self._period) if self._period else target

    def force(self, view: ComponentView, signal: Scalar, length: Scalar, velocity: Scalar) -> tuple[Scalar, Scalar]:
        """Return the force for a control or an activation, and the force's derivative by the velocity."""
        gain, gain_slope = self._gain(view.model_parameters("actuator_gainprm", self.index), length, velocity)
        bias, bias_slope = self._bias(view.model_parameters("actuator_biasprm", self.index), length, velocity)
        signal = self.nearest_turn(signal, length)
        return gain * signal + bias, gain_slope * signal + bias_slope

    def _gain(self, gainprm: Sequence[Scalar], length: Scalar, velocity: Scalar) -> tuple[Scalar, Scalar]:
        match enum_name(mujoco.mjtGain, self._model.mujoco.actuator_gaintype[self.index]):
            case "muscle":
                return self._muscle(gainprm).gain(length, velocity)
            case "affine":
                return dot(gainprm[:3], (1.0, length, velocity)), gainprm[2]
        return gainprm[0], 0.0

    def _bias(self, biasprm: Sequence[Scalar], length: Scalar, velocity: Scalar) -> tuple[Scalar, Scalar]:
        match enum_name(mujoco.mjtBias, self._model.mujoco.actuator_biastype[self.index]):
            case "muscle":
                return self._muscle(biasprm).bias(length), 0.0
            case "affine":
                return dot(biasprm[:3], (1.0, length, velocity)), biasprm[2]
        return 0.0, 0.0

    def _muscle(self, numbers: Sequence[Scalar]) -> Muscle:
        mj = self._model.mujoco
        return Muscle.of(numbers, mj.actuator_lengthrange[self.index].tolist(), float(mj.actuator_acc0[self.index]))


class ActuatorLaws(list[ActuatorLaw]):
    """A law for each of a model's actuators, and the parameters that those laws read."""

    parameters: Mapping[str, Any] = MappingProxyType({})

    def nominal(self, name: str) -> np.ndarray:
        return self.parameters[name]
