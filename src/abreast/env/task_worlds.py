"""Allocating a task's arrays, and finding the spaces of its environment."""

import abreast.kernel as K
from abreast.env.data import EnvData
from abreast.env.episode import EnvArrays, allocate_episodes
from abreast.env.spec import EnvSpec, flat_space
from abreast.env.step.observation_layout import trace_observation_layout
from abreast.env.step.term_runner import TermRunner
from abreast.env.task import Task
from abreast.env.weights import RewardWeights
from abreast.sim.batch import WorldBatch

_ADVICE = "They get zeros for reward and observation. Check the actions, and terms that can divide by zero."


class TaskWorlds:
    """All the arrays of a task's environment. Making them traces the observation terms, but compiles nothing.

    Attributes:
        batch: owns the physics's arrays, and takes snapshots, which include the episodes' arrays.
        arrays: everything that the kernels take.
        spec: what a learner knows of the environment.
    """

    def __init__(self, task: Task, worlds: int, device: K.Device, debug: bool = False) -> None:
        self.batch = WorldBatch(task.physics, worlds, device, K.float32, task.system.vary, "environment", _ADVICE)
        self.weights = RewardWeights(task.terms.rewards, device)
        self.data = EnvData(task.storage.data, device)
        self.runner = TermRunner(task.physics, task.terms, task.team, self.data, task.dt)

        action_shape = task.team.size, task.action_layout.size
        episode = allocate_episodes(self.batch, action_shape, task.action_layout.dtype, task.storage.memory_fields)
        arrays = EnvArrays(self.batch.state, episode, self.weights.array, self.data.arrays)
        self.layout = trace_observation_layout(self.runner, arrays, task.observation_settings, task.image_shape, debug)
        episode = episode._replace(observation=self.batch.new_array((task.team.size, self.layout.critic_width)))
        self.arrays = arrays._replace(episode=episode)
        self.batch.attach({name: array for name, array in episode._asdict().items() if isinstance(array, K.Batch)})
        self.batch.attach({f"memory/{name}": array for name, array in episode.memory.items()})

        self.spec = EnvSpec(
            observation_space=flat_space(self.layout.policy_width),
            critic_space=flat_space(self.layout.critic_width),
            action_space=task.action_layout.space,
            action_limit=task.action_settings.action_limit,
            image_shape=task.image_shape,
            agents=task.team.names,
            objectives=tuple(task.terms.rewards),
            outcomes=tuple(task.terms.outcomes),
            dt=task.dt,
            episode_steps=task.episode_steps,
            restorable=True,
        )
