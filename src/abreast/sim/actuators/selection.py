"""This module chooses the law of each of a model's actuators."""

from collections.abc import Mapping

import mujoco
import numpy as np

from abreast.sim.actuators.dc_motor import DcMotorLaw
from abreast.sim.actuators.general import GeneralLaw
from abreast.sim.actuators.laws import ActuatorLaw, ActuatorLaws
from abreast.sim.actuators.replaced import ReplacedLaw
from abreast.sim.actuators.servos import OrientationLaw, PidLaw
from abreast.sim.actuators.vehicle_actuators import FlywheelLaw, RotorLaw, SwitchLaw
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.components.fleet import Fleet
from abreast.sim.rigid.model import RigidModel

_LAWS_BY_GAIN_TYPE: dict[str, type[ActuatorLaw]] = {"pid": PidLaw, "so3": OrientationLaw, "dcmotor": DcMotorLaw}


def actuator_laws(model: RigidModel, fleet: Fleet, replaced: Mapping[int, str] | None = None) -> ActuatorLaws:
    """Return the law of each of the model's actuators. Components give the forces of those that are `replaced`."""
    mj = model.mujoco

    def law_of(k: int) -> ActuatorLaw:
        if replaced and k in replaced:
            return ReplacedLaw(model, k, replaced[k])
        if k in fleet.rotors:
            return RotorLaw(model, fleet.rotors[k])
        if k in fleet.switches:
            return SwitchLaw(model, k, fleet.switches[k].threshold)
        if k in fleet.flywheels:
            return FlywheelLaw(model, k, fleet.flywheels[k].max_speed)
        return _LAWS_BY_GAIN_TYPE.get(enum_name(mujoco.mjtGain, mj.actuator_gaintype[k]), GeneralLaw)(model, k)

    parameters = {
        "rotor_thrust": np.reshape([rotor.thrust for rotor in fleet.rotors.values()], (-1, 2)),
        "rotor_lag": mj.actuator_dynprm[list(fleet.rotors), 0],
    }
    return ActuatorLaws(model, [law_of(k) for k in range(mj.nactuator)], parameters)
