"""What ties a policy or a demonstration to its task: the robot, and the observations and actions."""

import hashlib
import json
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.settings import as_stored
from abreast.env.adapters.gymnasium_task import GymnasiumTask
from abreast.env.layout import observation_layouts
from abreast.env.task import Task


def digest_of(task: Task | GymnasiumTask) -> str:
    """Of the joints' names, the robot's geometry, masses and limits, rounded so that any processor agrees."""
    if not isinstance(task, Task):
        return ""
    model, mj = task.model, task.model.source.compiled
    fields = "body_pos body_quat body_mass body_ipos body_inertia jnt_axis jnt_range geom_size actuator_forcerange"
    numbers = [(np.round(getattr(mj, field) + 1e-9, 4) + 0.0).tolist() for field in fields.split()]
    return hashlib.sha256(json.dumps([model.joint_names, numbers]).encode()).hexdigest()[:16]


def interface_of(task: Task | GymnasiumTask) -> dict[str, Any]:
    """What a policy takes and gives, as JSON holds it."""
    common = {
        "task": task.name,
        "action_size": task.actions,
        "action_limit": task.action_limit,
        "image_shape": list(task.image_shape),
        "own_network": task.network is not None,
    }
    if isinstance(task, GymnasiumTask):
        return common | {"observation_size": task.observation_size}
    layout = observation_layouts(task)[0]
    terms = [
        {"name": name, "start": columns.start, "size": (columns.stop - columns.start) // task.history}
        for name, columns in layout.items()
    ]
    interface = common | {
        "rate_hz": 1 / task.dt,
        "physics_timestep": task.model.timestep,
        "observation_size": max(columns.stop for columns in layout.values()),
        "history": task.history,
        "observations": terms,
        "actuator_names": task.model.actuator_names,
        "ctrl_names": task.ctrl_names,
        "agents": task.agents,
        "sensors": {name: sensor.described() for name, sensor in task.sensors.items()},
        "commands": dict(task.commands),
        **task.deployment,
    }
    return json.loads(json.dumps(interface))


def require_same_interface(task: Task | GymnasiumTask, interface: dict[str, Any], config: Any, whose: str) -> None:
    own = interface_of(task)
    for key in ("action_size", "observation_size", "observations", "image_shape", "own_network"):
        if own.get(key) != interface.get(key):
            now = (config and as_stored(task.config)) or {}
            then = config if isinstance(config, dict) else {}
            changed = ", ".join(
                f"{name}={value!r:.40}" for name, value in then.items() if now.get(name, value) != value
            )
            raise AbreastError(
                f"{whose} does not fit this task: its {key} is {interface.get(key)!s:.80}, not {own.get(key)!s:.80}. "
                f"Use the task and the settings that it was made with{f': {changed}' if changed else ''}."
            )
