"""A wrapper that gives any task's robot a learnt model of its motors."""

from typing import Any

from abreast.env.task import Task
from abreast.errors import AbreastError
from abreast.model.model import Model
from abreast.sim.rigid.components.networks.actuator_network import ActuatorNetwork


def with_actuator_network(task: Task, network: Any, name: str = "actuator_network", **options: Any) -> Task:
    """Return the task with the torques of its position servos given by a network.

    The task's actions, latency, force limits and terms keep their meaning, but its servos' gains have no effect.

    Args:
        network: a `torch.nn.Module`, or the path of an ONNX file.
        name: the component's name. For several kinds of motor, wrap once for each, with its own name and `actuators`.
        options: those of `ab.ActuatorNetwork`.
    """
    if not isinstance(task, Task) or not isinstance(task.model, Model):
        raise AbreastError(
            "with_actuator_network takes a Task whose model is from ab.load(), such as ab.tasks.build('go1-walk')."
        )
    if name in task.components:
        raise AbreastError(f"The task already has a component named {name!r}. Give this one another name=.")
    return task.with_arguments(components={**task.components, name: ActuatorNetwork(task.model, network, **options)})
