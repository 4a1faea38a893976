"""Terms for what sets a real robot apart from a simulated one: latency, noise and the motors' speed."""

import math
from collections.abc import Mapping, Sequence

import abreast.kernel as K
from abreast.env.task import Range, Task, Term
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.vector import dot
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves


def _drawn(name: str, seconds: Range) -> Term:
    def draw(world: World) -> None:
        world.memory[name] = [world.random.uniform(*seconds)]

    return draw


def _rows(values: Sequence[Scalar], width: int) -> list[Sequence[Scalar]]:
    return [values[start : start + width] for start in range(0, len(values), width)]


def with_action_latency(task: Task, seconds: Range) -> Task:
    """`ctrl` reaches the actuators late, to the nearest physics step. Until then they keep the keyframe's."""
    timestep, nu = task.model.timestep, len(task.ctrl_names)
    kept = 1 + math.ceil(round(seconds[1] / timestep) / task.substeps)

    def start(world: World) -> None:
        _drawn("action_latency", seconds)(world)
        world.memory["sent_controls"] = [*world.ctrl] * kept

    def deliver(world: World) -> None:
        with K.when(world.substep == 0):
            world.memory["sent_controls"] = [*world.ctrl, *world.memory["sent_controls"][:-nu]]
        late = K.rint(world.memory["action_latency"][0] / timestep) - world.substep
        ctrl, *older = _rows(world.memory["sent_controls"].tolist(), nu)
        for age, row in enumerate(older):
            ctrl = [K.where(late > age * task.substeps, old, new) for old, new in zip(row, ctrl, strict=True)]
        world.ctrl = ctrl

    memory = {"action_latency": 1, "sent_controls": kept * nu}
    return task.with_terms(memory=memory, resets={"action_latency": start}, drives={"action_latency": deliver})


def with_observation_latency(task: Task, seconds: Range, sizes: Mapping[str, int]) -> Task:
    """The observations named in `sizes` are as they were a while ago, interpolated between control steps."""
    kept = 1 + math.ceil(seconds[1] / task.dt - 1e-9)
    if task.agents:
        raise AbreastError("Observation latency keeps one past for each world, so it cannot go with a team.")

    def delayed(name: str) -> Term:
        def term(world: World) -> list[Scalar]:
            now = leaves(task.observations[name](world))
            before = zip(now * (kept - 1), world.memory[f"past_{name}"], strict=False)
            past = world.memory[f"past_{name}"] = now + [K.where(world.time == 0, new, old) for new, old in before]
            age = world.memory["observation_latency"][0] / task.dt
            shares = [K.clip(1.0 - abs(age - k), 0.0) for k in range(kept)]
            return [dot(shares, column) for column in zip(*_rows(past, len(now)), strict=True)]

        return term

    return task.with_terms(
        memory={"observation_latency": 1} | {f"past_{name}": kept * size for name, size in sizes.items()},
        resets={"observation_latency": _drawn("observation_latency", seconds)},
        observations={name: delayed(name) for name in sizes},
    )


def with_observation_noise(task: Task, amplitudes: Mapping[str, float]) -> Task:
    """Uniform noise of up to ± each amplitude, on the observation of that name."""

    def noisy(name: str) -> Term:
        def term(world: World) -> list[Scalar]:
            values = leaves(task.observations[name](world))
            errors = world.random.uniforms(len(values), -amplitudes[name], amplitudes[name])
            return [value + error for value, error in zip(values, errors, strict=True)]

        return term

    return task.with_terms(observations={name: noisy(name) for name in amplitudes})


def with_torque_speed_limits(task: Task, no_load_speeds: Sequence[float], stall_torque: float) -> Task:
    """A DC motor on each actuator: its torque falls from `stall_torque` × the force limit, at rest, to zero at its
    no-load speed. The actuators must have force limits, and the task must vary `actuator_forcerange`."""
    mj = task.model.source.compiled
    dofs, limits = mj.jnt_dofadr[mj.actuator_trnid[:, 0]].tolist(), mj.actuator_forcerange[:, 1].tolist()

    def limit(world: World) -> None:
        qvel = world.qvel
        for k, (dof, most, speed) in enumerate(zip(dofs, limits, no_load_speeds, strict=True)):
            lines = [stall_torque * most * (way - qvel[dof] * (1 / speed)) for way in (-1.0, 1.0)]
            world.set_param("actuator_forcerange", k, [K.clip(line, -most, most) for line in lines])

    return task.with_terms(drives={"torque_speed": limit})
