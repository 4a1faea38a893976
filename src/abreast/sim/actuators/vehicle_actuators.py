"""The actuators of vehicles that MJCF cannot describe: rotors, on-off thrusters and reaction wheels."""

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import TINY
from abreast.kernel import Scalar
from abreast.model.robots.rotors import ThrustCurve
from abreast.sim.actuators.laws import ActuatorLaw, ActuatorLaws, ReadParameter
from abreast.sim.rigid.components.base import ComponentView
from abreast.sim.rigid.components.fleet import Fleet, MountedRotor
from abreast.sim.rigid.kinematics.coordinates import Coordinate
from abreast.sim.rigid.model import RigidModel


class RotorLaw(ActuatorLaw):
    """A rotor's activation is its speed, and its force is its thrust in still air."""

    def __init__(self, model: RigidModel, rotor: MountedRotor) -> None:
        super().__init__(model, rotor.actuator)
        self._row = rotor.number

    def coordinate(self, view: ComponentView) -> Coordinate:
        """A rotor moves no joint by itself: `RotorAerodynamics` applies its thrust with the rest of the air's."""
        return Coordinate(0.0, {})

    def time_constant(self, param: ReadParameter) -> Scalar:
        return K.clip(param("rotor_lag", self._row), TINY)

    def force(self, view: ComponentView, signal: Scalar, length: Scalar, velocity: Scalar) -> tuple[Scalar, Scalar]:
        return ThrustCurve(*view.param("rotor_thrust", self._row))(signal), 0.0


class SwitchLaw(ActuatorLaw):
    """A thruster that is fully on above a threshold, and otherwise off."""

    def __init__(self, model: RigidModel, index: int, threshold: float) -> None:
        super().__init__(model, index)
        self._threshold = threshold

    def command(self, control: Scalar, velocity: Scalar) -> Scalar:
        control = super().command(control, velocity)
        return K.where(control > self._threshold, 1.0, K.where(control == control, 0.0, control))  # A NaN stays.


class FlywheelLaw(ActuatorLaw):
    """A reaction wheel's motor, whose torque fades over the last few steps before its top speed."""

    def __init__(self, model: RigidModel, index: int, max_speed: float) -> None:
        super().__init__(model, index)
        mj = model.mujoco
        inverse_inertia = float(mj.dof_invweight0[mj.jnt_dofadr[mj.actuator_trnid[index, 0]]])
        self._gain_near_limit = 0.5 / (inverse_inertia * model.timestep)
        self._max_speed = max_speed

    def command(self, control: Scalar, velocity: Scalar) -> Scalar:
        torque = super().command(control, velocity)
        least = K.clip(self._gain_near_limit * (-self._max_speed - velocity), high=0.0)
        greatest = K.clip(self._gain_near_limit * (self._max_speed - velocity), 0.0)
        return K.clip(torque, least, greatest)


def actuator_laws(model: RigidModel, fleet: Fleet) -> ActuatorLaws:
    """Return the law of each of the model's actuators."""

    def law_of(k: int) -> ActuatorLaw:
        if k in fleet.rotors:
            return RotorLaw(model, fleet.rotors[k])
        if k in fleet.switches:
            return SwitchLaw(model, k, fleet.switches[k].threshold)
        if k in fleet.flywheels:
            return FlywheelLaw(model, k, fleet.flywheels[k].max_speed)
        return ActuatorLaw(model, k)

    laws = ActuatorLaws(map(law_of, range(model.mujoco.nu)))
    laws.parameters = {
        "rotor_thrust": np.reshape([rotor.thrust for rotor in fleet.rotors.values()], (-1, 2)),
        "rotor_lag": model.mujoco.actuator_dynprm[list(fleet.rotors), 0],
    }
    return laws
