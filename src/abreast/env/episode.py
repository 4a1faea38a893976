"""The arrays of an environment's kernels. A world's arrays are `K.Batch`es outside a kernel, and `K.Array`s inside."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.sim.batch import WorldBatch
from abreast.sim.state import Field, State


class EpisodeState(NamedTuple):
    """What an environment keeps for each world, besides its physics. Snapshots store the arrays under these names."""

    seed: Any
    own_seed: Any  # whether the world has a seed to itself. Worlds that share one are told apart by their indices.
    tick: Any  # the count of all steps and resets, which keys the random numbers together with the seed
    step: Any  # the count of steps within the episode
    ended: Any  # whether the episode has ended, and has not been reset yet
    restarted: Any  # whether the latest step or reset began an episode
    blame: Any  # where a value was last not finite, as an index into `ControlStep.failure_sources`
    action: Any  # (agents, entries)
    previous_action: Any
    memory: dict[str, Any]
    readings: dict[str, dict[str, Any]]  # the parts of each mounted sensor's latest reading
    observation: Any = None  # (agents, columns): the images, the policy's terms, and then the privileged terms


class EnvArrays(NamedTuple):
    """Everything that an environment's kernels read and change."""

    state: State
    episode: EpisodeState
    weights: Any  # the rewards' weights, which all worlds share
    data: dict[str, Any]  # the task's data, which all worlds share


class StepOutputs(NamedTuple):
    """What a step returns. Two arrays are cheaper to allocate at every step than a dozen would be."""

    numbers: Any  # (agents, columns): the observation, that before any reset, the reward, its terms, and the metrics
    flags: Any  # the columns below, and then each termination


TERMINATED, TRUNCATED, DONE, FAILED, FIRST_TERMINATION = range(5)  # columns of `StepOutputs.flags`


def allocate_episodes(
    worlds: WorldBatch, action_shape: tuple[int, int], action_dtype: K.DType, memory: Mapping[str, Field]
) -> EpisodeState:
    """Return the episodes' arrays for a batch of worlds, except the observation, whose size is found by tracing."""
    return EpisodeState(
        seed=worlds.seeds.seed,
        own_seed=worlds.seeds.is_own,
        tick=worlds.new_array((), K.uint32),
        step=worlds.new_array((), K.int32),
        ended=worlds.new_array((), K.bool_),
        restarted=worlds.new_array((), K.bool_),
        blame=worlds.new_array((), K.int32),
        action=worlds.new_array(action_shape, action_dtype),
        previous_action=worlds.new_array(action_shape, action_dtype),
        memory={name: field.allocate(worlds.worlds, worlds.real, worlds.device) for name, field in memory.items()},
        readings=worlds.sensors.arrays,
    )
