"""Actuators of the model whose forces come from a component."""

from typing import Any

from abreast.errors import AbreastError
from abreast.sim.actuators.laws import ActuatorLaw, ActuatorResponse, ActuatorState, ReadParameter
from abreast.sim.rigid.model import RigidModel


class ReplacedLaw(ActuatorLaw):
    """Takes a component's force in place of its control, so that the transmission and the force ranges still apply."""

    def __init__(self, model: RigidModel, index: int, name: str) -> None:
        super().__init__(model, index)
        self.name = name
        if len(self.inputs) != 1 or len(self.outputs) != 1 or self.activations or model.mujoco.actuator_delay[index]:
            raise AbreastError(
                f"A component cannot replace the actuator {name!r}, which has an activation, a delay or several "
                "controls. Make it a plain <position> or <motor>."
            )

    def commands(self, controls: Any, velocities: Any) -> list[Any]:
        return list(controls)

    def constants(self, param: ReadParameter) -> tuple[()]:
        return ()

    def respond(self, constants: Any, state: ActuatorState) -> ActuatorResponse:
        return ActuatorResponse(list(state.controls), [])
