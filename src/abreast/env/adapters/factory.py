"""`EnvFactory`, through which training, evaluation and export see any kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.env.recipe import Recipe
from abreast.env.spec import EnvSpec, LearnerEnv
from abreast.env.symmetry import Symmetry

BatchPolicy = Callable[[Any], Any]  # from a batch of observations to a batch of actions


class EnvFactory(ABC):
    """Makes a task's environments, and says what a run must record of the task.

    The methods that are not abstract give the answers for a task that has no robot, script or expert.
    """

    name: str
    recipe: Recipe
    config: Any = None
    """The settings that the task was built from, if it has any."""
    notes: tuple[str, ...] = ()
    """What the user should be told of how the task was set up."""
    symmetry: Symmetry | None = None
    """How observations and actions look in a mirror, if the task is the same there."""
    fixed_worlds: int | None = None
    """The number of worlds, if the task is one environment that exists already."""
    expert: Callable[[LearnerEnv], BatchPolicy] | None = None
    """Makes a policy that demonstrates one episode, from an environment that has just been reset."""

    @property
    @abstractmethod
    def env_spec(self) -> EnvSpec:
        """The spec of the environments that `make` returns."""

    @abstractmethod
    def make(self, worlds: int, device: K.Device, engine: str = "abreast") -> LearnerEnv:
        """Return an environment, whose physics `engine` does: "abreast", "mujoco" or "gymnasium"."""

    def interface(self) -> dict[str, Any]:
        """Return what a policy takes and gives, in the form that JSON holds. docs/deployment.md lists the keys."""
        spec = self.env_spec
        return {
            "task": self.name,
            "action_size": spec.action_size,
            "action_limit": spec.action_limit,
            "image_shape": list(spec.image_shape),
            "own_network": self.recipe.network is not None,
            "observation_size": spec.observation_size,
        }

    def privileged_columns(self) -> dict[str, slice]:
        """Return the columns of each term that only the critic sees."""
        return {}

    def difficulty(self, env: LearnerEnv) -> float | None:
        """Return how far the worlds' curriculum has come, from 0 at its start to 1 where evaluation has it."""
        return None

    def scripted_policy(self) -> BatchPolicy | None:
        """Return the policy that trained ones are compared with, if the task has one."""
        return None

    def robot_digest(self) -> str:
        """Return a short hash that changes when the robot does."""
        return ""

    def joint_names(self) -> list[str]:
        """Return the names of the robot's joints, in the order of its state."""
        return []

    def export_files(self) -> dict[str, bytes]:
        """Return the files, by name, that go beside an exported policy."""
        return {}

    def recorded_state(self, env: LearnerEnv) -> dict[str, np.ndarray]:
        """Return copies of what a demonstration keeps at each step, besides observations, actions and rewards."""
        return {}
