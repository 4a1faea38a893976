"""A `PolicyRunner` steps an environment under a trained policy, for the viewer and for videos."""

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array
from abreast.env.task import Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.learn.runs.run import Run
from abreast.tasks.catalogue import make

_PUSH_SPEED = 1.0  # in m/s for a floating base, and otherwise in the joints' units
_REWARD_SMOOTHING = 0.1  # the weight of the latest step in the running means


class PolicyRunner:
    """This class runs a run's latest policy in new worlds of the run's task.

    Attributes:
        command: the values at which the task's command is held, or None to leave it random as in training.
        rewards: exponential running means, over all worlds, of the total reward and each of its terms.
    """

    def __init__(self, run: Run, worlds: int, command: ArrayLike | None, seed: int) -> None:
        task = run.task()
        if not isinstance(task, Task):
            raise AbreastError(f"{task.name} has no model to show. Use its own render_mode, with run.policy().")
        self.task = task
        self.model = task.system.require_rigid_model("Drawing")
        self.command = None if command is None else finite_array("command", command)
        if self.command is not None and self.command.shape != (len(task.commands),):
            raise AbreastError(f"This task's command has {len(task.commands)} numbers: {', '.join(task.commands)}.")
        self.rewards = dict.fromkeys(["total", *task.rewards], 0.0)
        self.env = make(_with_command_override(task), worlds, copy=False)
        self._policy = run.policy()
        self._rng = np.random.default_rng(seed)
        self.reset(seed)

    def reset(self, seed: int | None = None) -> None:
        """Start a new episode in every world."""
        self._observations, _ = self.env.reset(seed=seed)
        self._episode_starts: np.ndarray | bool = True  # A recurrent policy clears its memory in these worlds.

    def step(self) -> None:
        """Advance every world by one control step."""
        if self.task.commands:
            self.env.memory["held_command"] = 0.0 if self.command is None else [1.0, *self.command]
        actions = self._policy(self._observations, self._episode_starts)
        self._observations, total_reward, _, _, info = self.env.step(actions)
        self._episode_starts = info["_final_obs"].copy()
        for name, values in (info["reward_terms"] | {"total": total_reward}).items():
            self.rewards[name] += _REWARD_SMOOTHING * (float(values.mean()) - self.rewards[name])

    def push(self) -> None:
        """Add a velocity in a random direction: horizontally to a floating base, and otherwise to all joints."""
        model = self.model
        pushed_dofs = 2 if model.tree.joints[0].joint.kind == "free" else model.nv
        directions = self._rng.normal(size=(self.env.num_envs, pushed_dofs))
        self.env.qvel[:, :pushed_dofs] += _PUSH_SPEED * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _with_command_override(task: Task) -> Task:
    """Add the memory "held_command" to a task with commands. It holds a flag, and then the command to impose."""
    if not task.commands:
        return task

    def override_command(world: World) -> None:
        is_held, *command = world.memory["held_command"]
        with K.when(is_held > 0):
            world.memory["command"] = command

    return task.with_terms(memory={"held_command": 1 + len(task.commands)}, events={"held_command": override_command})
