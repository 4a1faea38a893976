"""Wrappers that give any task the flaws of a real robot: latency, sensor noise, and motors that weaken with speed."""

import math
from collections.abc import Mapping, Sequence

import abreast.kernel as K
from abreast.env.parts.storage import Range
from abreast.env.parts.terms import Term
from abreast.env.task import Task
from abreast.env.traced_arrays import TermValues
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.vector import dot
from abreast.kernel import Scalar


def with_action_latency(task: Task, seconds: Range) -> Task:
    """Return the task with `ctrl` reaching the actuators late, by a latency that is drawn for each episode.

    The latency is uniform in `seconds`, and is rounded to whole physics steps. Until the first controls arrive, the
    actuators keep those that the episode began with.
    """
    timestep = task.model.timestep
    nu = len(task.ctrl_names)
    queue_length = 1 + math.ceil(round(seconds[1] / timestep) / task.substeps)  # in control steps, the newest first

    def start(world: World) -> None:
        world.memory["action_latency"] = [world.random.uniform(*seconds)]
        world.memory["sent_controls"] = [*world.ctrl] * queue_length

    def deliver(world: World) -> None:
        with K.when(world.substep == 0):
            world.memory["sent_controls"] = [*world.ctrl, *world.memory["sent_controls"][:-nu]]
        # The controls that arrive now were sent this many physics steps before this control step began.
        steps_ago = K.rint(world.memory["action_latency"][0] / timestep) - world.substep
        ctrl, *older_controls = _split(world.memory["sent_controls"].tolist(), nu)
        for age, older in enumerate(older_controls):
            ctrl = [K.where(steps_ago > age * task.substeps, old, new) for old, new in zip(older, ctrl, strict=True)]
        world.ctrl = ctrl

    return task.with_terms(
        memory={"action_latency": 1, "sent_controls": queue_length * nu},
        resets={"action_latency": start},
        drives={"action_latency": deliver},
    )


def with_observation_latency(task: Task, seconds: Range, sizes: Mapping[str, int]) -> Task:
    """Return the task with some observations delayed, by a latency that is drawn for each episode.

    The latency is uniform in `seconds`, and values between control steps are interpolated linearly. `sizes` has the
    name and the length of each observation to delay.
    """
    if task.agents:
        raise AbreastError("Observation latency keeps one past for each world, so it cannot go with a team.")
    queue_length = 1 + math.ceil(seconds[1] / task.dt - 1e-9)  # in control steps, the newest first

    def draw_latency(world: World) -> None:
        world.memory["observation_latency"] = [world.random.uniform(*seconds)]

    def delayed(name: str) -> Term:
        def term(world: World) -> list[Scalar]:
            present = TermValues(task.observations[name](world)).unrolled()
            # At the start of an episode there is no past, so the present stands in for all of it.
            older = zip(present * (queue_length - 1), world.memory[f"past_{name}"], strict=False)
            queue = present + [K.where(world.time == 0, new, old) for new, old in older]
            world.memory[f"past_{name}"] = queue
            age = world.memory["observation_latency"][0] / task.dt
            weights = [K.clip(1.0 - abs(age - k), 0.0) for k in range(queue_length)]
            return [dot(weights, column) for column in zip(*_split(queue, len(present)), strict=True)]

        return term

    return task.with_terms(
        memory={"observation_latency": 1} | {f"past_{name}": queue_length * size for name, size in sizes.items()},
        resets={"observation_latency": draw_latency},
        observations={name: delayed(name) for name in sizes},
    )


def with_observation_noise(task: Task, amplitudes: Mapping[str, float]) -> Task:
    """Return the task with uniform noise of up to ± each amplitude added to the observation of that name."""

    def noisy(name: str) -> Term:
        def term(world: World) -> list[Scalar]:
            values = TermValues(task.observations[name](world)).unrolled()
            errors = world.random.uniforms(len(values), -amplitudes[name], amplitudes[name])
            return [value + error for value, error in zip(values, errors, strict=True)]

        return term

    return task.with_terms(observations={name: noisy(name) for name in amplitudes})


def with_torque_speed_limits(task: Task, no_load_speeds: Sequence[float], stall_torque: float) -> Task:
    """Return the task with each actuator limited by a DC motor's torque-speed line.

    The line falls from `stall_torque` × the force limit at rest to zero at the actuator's no-load speed, in rad/s. The
    force limit itself still holds. The actuators must have force limits, and the task must vary `actuator_forcerange`.
    """
    mj_model = task.system.require_rigid_model("A torque-speed curve").source.compiled
    dofs = mj_model.jnt_dofadr[mj_model.actuator_trnid[:, 0]].tolist()
    force_limits = mj_model.actuator_forcerange[:, 1].tolist()

    def limit_torques(world: World) -> None:
        qvel = world.qvel
        for actuator, (dof, limit, no_load_speed) in enumerate(zip(dofs, force_limits, no_load_speeds, strict=True)):
            bounds = [stall_torque * limit * (sign - qvel[dof] * (1 / no_load_speed)) for sign in (-1.0, 1.0)]
            world.set_param("actuator_forcerange", actuator, [K.clip(bound, -limit, limit) for bound in bounds])

    return task.with_terms(drives={"torque_speed": limit_torques})


def _split(values: Sequence[Scalar], width: int) -> list[Sequence[Scalar]]:
    """Return the values in rows of `width`."""
    return [values[start : start + width] for start in range(0, len(values), width)]
