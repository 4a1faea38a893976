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
from abreast.sim.batch import WorldBatch
from abreast.sim.state import State

_ADVICE = "They get zeros for reward and observation. Check the actions, and terms that can divide by zero."


def new_worlds(task: Task, worlds: int, device: K.Device) -> tuple[WorldBatch, Episode]:
    def batch(*shape: int, dtype: K.DType = K.float32) -> K.Batch:
        return K.Batch(worlds, shape, dtype, device)

    world_batch = WorldBatch(task.physics, worlds, device, K.float32, task.vary, "environment", _ADVICE)
    episode = Episode(
        seed=world_batch.seeds.seed,
        own_seed=world_batch.seeds.is_own,
        tick=batch(dtype=K.uint32),
        step=batch(dtype=K.int32),
        ended=batch(dtype=K.bool_),
        restarted=batch(dtype=K.bool_),
        blame=batch(dtype=K.int32),
        action=batch(task.team_size, task.actions),
        previous_action=batch(task.team_size, task.actions),
        memory={name: batch(length) for name, length in task.memory.items()},
        readings=world_batch.sensors.arrays,
    )
    return world_batch, episode


def observation_layouts(task: Task) -> tuple[dict[str, slice], dict[str, slice]]:
    """Each term's columns, for the policy and for the critic. The sizes are found by tracing the terms."""
    if shared := set(task.observations) & set(task.privileged) | {*task.observations, *task.privileged} & {
        "images" if task.images else ""
    }:
        raise AbreastError(f"{sorted(shared)} are both observations and privileged. The critic sees both: keep one.")
    sizes = list[int]()
    control = ControlStep(task)

    def measure(state: State, episode: Episode) -> None:
        for agent in range(task.team_size):
            seen, privileged = control.observe(control.world(state, episode), episode, agent)
            own = [*(task.history * len(term) for term in seen), *map(len, privileged)]
            if agent and own != sizes:
                raise AbreastError(
                    f"Each agent's observations need the same sizes, not {sizes} and {own}. Pad with zeros."
                )
            sizes[:] = own

    world_batch, episode = new_worlds(task, 1, K.Cpu())
    K.Kernel(measure).trace(1, world_batch.state, episode)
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
