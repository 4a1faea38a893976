"""These functions relate a MuJoCo model's actuators to the columns of `ctrl` and of `actuator_force`.

Most actuators have one control and one output. A servo can have several of each, and a passive motor has no control.
"""

import mujoco
import numpy as np

NEUTRAL_SUFFIX = ":neutral"  # After an actuator's name, it names a <numeric> with that actuator's control at a reset.


def input_names(model: mujoco.MjModel, actuator: int) -> tuple[str, ...]:
    """Return MuJoCo's name for each control of a servo or a DC motor, such as "pos" and "vel"."""
    return tuple(mujoco.mj_actuatorInputName(model, actuator, k) for k in range(model.actuator_ctrlnum[actuator]))


def control_names(model: mujoco.MjModel, actuator_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return a name for each control. It is its actuator's, or "ACTUATOR/INPUT" if the actuator has several."""
    names: list[str] = []
    for actuator, name in enumerate(actuator_names):
        inputs = input_names(model, actuator)
        names += [name] if len(inputs) == 1 else [f"{name}/{suffix}" for suffix in inputs]
    return tuple(names)


def neutral_controls(model: mujoco.MjModel) -> np.ndarray:
    """Return the controls after a reset. They are zero, but for a target quaternion and the target of a USD drive."""
    names = [name for actuator in range(model.nactuator) for name in input_names(model, actuator)]
    controls = np.array([name == "qw" for name in names], float)
    for numeric in map(model.numeric, range(model.nnumeric)):
        actuator = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_ACTUATOR, numeric.name.removesuffix(NEUTRAL_SUFFIX))
        if numeric.name.endswith(NEUTRAL_SUFFIX) and actuator >= 0:
            controls[model.actuator_ctrladr[actuator]] = numeric.data[0]
    return controls


def output_columns(model: mujoco.MjModel, actuator: int) -> slice:
    """Return an actuator's columns of `actuator_force`."""
    start = int(model.actuator_outadr[actuator])
    return slice(start, start + int(model.actuator_outnum[actuator]))
