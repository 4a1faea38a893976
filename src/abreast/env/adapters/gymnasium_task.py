"""One of Gymnasium's environments, as something that `ab.train` takes in place of a task."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.spaces import flatdim
from gymnasium.vector import VectorEnv

from abreast.env.recipe import NetworkFactory, Recipe
from abreast.env.spec import EnvSpec, flat_space, image_shape_of
from abreast.errors import AbreastError

PREFIX = "gymnasium:"

# These environments are slow to step, so their settings use few worlds and learn more from each sample.
_PPO_SETTINGS = {
    "samples": 300_000,
    "worlds": 16,
    "steps": 128,
    "epochs": 8,
    "hidden": (64, 64),
    "discount": 0.99,
    "gae_lambda": 0.95,
    "entropy": 0.0,
    "reward_scale": 0.1,
}
_SAC_SETTINGS = {"samples": 100_000, "worlds": 16, "batch": 256, "hidden": (64, 64)}


def gymnasium_env(name: str, worlds: int | None = None) -> Any:
    """Make the environment with that id. Given `worlds`, make a vector environment of so many."""
    if ":" in name:  # Gymnasium would import that module, and the name may come from a run's folder.
        raise AbreastError(f"{name!r} names a module. Import that yourself, and give the id alone or the environment.")
    try:
        return gymnasium.make(name) if worlds is None else gymnasium.make_vec(name, worlds)
    except (gymnasium.error.Error, ImportError) as error:
        raise AbreastError(f"Gymnasium cannot make {name!r}: {error}") from None


@dataclass(frozen=True, eq=False)
class GymnasiumTask:
    """One of Gymnasium's environments to train on. `source` is its id, or a vector environment.

    `network` makes the learner's networks, as it does in `Task`.
    """

    source: str | VectorEnv
    network: NetworkFactory | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.source, (str, VectorEnv)):
            raise AbreastError(
                f"This takes an id or a VectorEnv, not {type(self.source).__name__}. Try gymnasium.make_vec()."
            )
        self.env_spec  # noqa: B018  A space that the learners cannot take is reported here.

    @property
    def name(self) -> str:
        """The environment's id, after "gymnasium:"."""
        return PREFIX + (self.source if isinstance(self.source, str) else getattr(self.source.spec, "id", "unnamed"))

    @functools.cached_property
    def env_spec(self) -> EnvSpec:
        """The environment's spaces. The critic sees what the policy does."""
        env: Any = gymnasium_env(self.source, 1) if isinstance(self.source, str) else self.source
        observation_space = env.single_observation_space
        # `EnvSpec` explains what is wrong with a space that has no flat form.
        flattens = observation_space.is_np_flattenable
        return EnvSpec(
            observation_space=observation_space,
            critic_space=flat_space(flatdim(observation_space)) if flattens else observation_space,
            action_space=env.single_action_space,
            rescales_actions=True,
            image_shape=image_shape_of(observation_space),
        )

    @property
    def recipe(self) -> Recipe:
        """The learners' settings that suit such environments."""
        return Recipe({"ppo": self.ppo, "sac": self.sac}, self.network)

    @property
    def ppo(self) -> Mapping[str, Any]:
        """The settings of PPO that differ from its defaults."""
        if isinstance(self.source, str):
            return _PPO_SETTINGS
        ranks = int(os.environ.get("WORLD_SIZE", 1))  # Under torchrun, each rank has made a vector environment.
        return _PPO_SETTINGS | {"worlds": self.source.num_envs * ranks}

    @property
    def sac(self) -> Mapping[str, Any]:
        """The settings of SAC that differ from its defaults."""
        return _SAC_SETTINGS | {"worlds": self.ppo["worlds"]}

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The channels, height and width of the observation, if it is an image whose last axis is its colour."""
        return self.env_spec.image_shape

    @property
    def observation_size(self) -> int:
        """The number of the policy's inputs."""
        return self.env_spec.observation_size

    @property
    def actions(self) -> int:
        """The number of continuous actions, or of options in all the discrete ones."""
        return self.env_spec.action_size
