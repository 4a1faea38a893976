"""A task's arrays, and where each term is in its observation."""

import math

import numpy as np
from gymnasium.spaces import Box

import abreast.kernel as K
from abreast.env.control_step import ControlStep
from abreast.env.spec import EnvSpec, flat_space
from abreast.env.task import Task
from abreast.env.world import Episode
from abreast.errors import AbreastError
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.state import State, allocate
from abreast.sim.sensors.mounted import MountedSensors, Seeds


def new_worlds(
    task: Task, mechanism: Mechanism, worlds: int, device: K.Device
) -> tuple[State, Episode, MountedSensors]:
    def batch(*shape: int, dtype: K.DType = K.float32) -> K.Batch:
        return K.Batch(worlds, shape, dtype, device)

    state, seeds = allocate(mechanism, worlds, K.float32, device, task.vary), batch(dtype=K.uint32)
    own_seeds = batch(dtype=K.bool_)
    mounted = MountedSensors(mechanism, state, Seeds(seeds, own_seeds))
    episode = Episode(
        seed=seeds,
        own_seed=own_seeds,
        tick=batch(dtype=K.uint32),
        step=batch(dtype=K.int32),
        ended=batch(dtype=K.bool_),
        restarted=batch(dtype=K.bool_),
        blame=batch(dtype=K.int32),
        action=batch(task.team_size, task.actions),
        previous_action=batch(task.team_size, task.actions),
        memory={name: batch(length) for name, length in task.memory.items()},
        readings=mounted.arrays,
    )
    return state, episode, mounted


def observation_layouts(task: Task) -> tuple[dict[str, slice], dict[str, slice]]:
    """Each term's columns, for the policy and for the critic. The sizes are found by tracing the terms."""
    if shared := set(task.observations) & set(task.privileged) | {*task.observations, *task.privileged} & {
        "images" if task.images else ""
    }:
        raise AbreastError(f"{sorted(shared)} are both observations and privileged. The critic sees both: keep one.")
    mechanism, sizes = task.mechanism(), list[int]()
    control = ControlStep(task, mechanism)

    def measure(state: State, episode: Episode) -> None:
        for agent in range(task.team_size):
            seen, privileged = control.observe(control.world(state, episode), episode, agent)
            own = [*(task.history * len(term) for term in seen), *map(len, privileged)]
            if agent and own != sizes:
                raise AbreastError(
                    f"Each agent's observations need the same sizes, not {sizes} and {own}. Pad with zeros."
                )
            sizes[:] = own

    K.Kernel(measure).trace(1, *new_worlds(task, mechanism, 1, K.Cpu())[:2])
    seen, sizes = (
        ["images"] * bool(task.images) + list(task.observations),
        [math.prod(task.image_shape)] * bool(task.images) + sizes,
    )
    columns = zip([*seen, *task.privileged], sizes, np.cumsum(sizes).tolist(), strict=True)
    whole = {name: slice(end - size, end) for name, size, end in columns}
    return {name: whole[name] for name in seen}, whole


def env_spec_of(task: Task, observation_layout: dict[str, slice], critic_layout: dict[str, slice]) -> EnvSpec:
    """Return what a learner knows of a task, given the result of `observation_layouts`."""
    return EnvSpec(
        observation_space=flat_space(max(columns.stop for columns in observation_layout.values())),
        critic_space=flat_space(max(columns.stop for columns in critic_layout.values())),
        action_space=Box(-task.action_limit, task.action_limit, (task.actions,)),
        action_limit=task.action_limit,
        image_shape=task.image_shape,
        agents=tuple(task.agents),
        objectives=tuple(task.rewards),
        outcomes=tuple(task.outcomes),
        dt=task.dt,
        episode_steps=task.episode_steps,
        restorable=True,
    )
