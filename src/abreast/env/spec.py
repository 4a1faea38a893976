"""What a learner knows of an environment: its `EnvSpec`, and the few calls of `LearnerEnv`.

Networks take and give rows of floats, so observations and actions each have a flat form, which is that of
`gymnasium.spaces.flatten`. In particular, a choice among n options is n numbers, of which the chosen one is 1.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import abreast.kernel as K
from abreast.errors import AbreastError

ActionSpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

_LEAST_IMAGE_SIDE = 8  # An axis that is shorter than this is taken for an image's colours.


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """All that a learner knows of an environment. The spaces are those of one agent in one world.

    Attributes:
        observation_size, critic_size, action_size: the widths of the flat forms.
    """

    observation_space: spaces.Space
    """What the policy sees. It may be any space of a fixed size, such as a `Box`, a `Dict` or an image of bytes."""
    critic_space: spaces.Space
    """What the critic sees. Its flat form starts with that of the observation."""
    action_space: ActionSpace
    action_limit: float = 1.0
    """A policy's continuous actions are meant to lie within ± this."""
    rescales_actions: bool = False
    """Whether ±`action_limit` is mapped onto the bounds of a `Box`. Otherwise the environment clips the actions."""
    image_shape: tuple[int, ...] = ()
    """The channels, height and width of the image that fills the first columns of a flat observation, if one does."""
    agents: tuple[str, ...] = ()
    """The names of a team. With a team, observations, actions and rewards have an axis for it after the worlds'."""
    objectives: tuple[str, ...] = ()
    """The names of the reward's terms, whose values each step reports in `info["reward_terms"]`."""
    outcomes: tuple[str, ...] = ()
    """The names of the values in `info["outcomes"]`, which count at an episode's last step."""
    dt: float | None = None
    """The seconds that a step lasts, if the environment has a clock."""
    episode_steps: int | None = None
    """The most steps that an episode can last, if that is known."""
    restorable: bool = False
    """Whether `get_state` and `set_state` save and restore the worlds."""

    def __post_init__(self) -> None:
        if not isinstance(self.action_space, ActionSpace):
            raise AbreastError(
                f"The learners cannot act in {self.action_space}. Wrap it as a Box, or as Discrete choices."
            )
        for space in (self.observation_space, self.critic_space):
            if not space.is_np_flattenable:
                raise AbreastError(f"The learners need observations of one size, not {space}. Wrap them as a Box.")

    @functools.cached_property
    def observation_size(self) -> int:
        return spaces.flatdim(self.observation_space)

    @functools.cached_property
    def critic_size(self) -> int:
        return spaces.flatdim(self.critic_space)

    @functools.cached_property
    def action_size(self) -> int:
        return spaces.flatdim(self.action_space)

    @property
    def team_size(self) -> int:
        """The number of agents in a world, which is 1 without a team."""
        return len(self.agents) or 1

    @property
    def is_discrete(self) -> bool:
        """Whether actions are integers."""
        return not isinstance(self.action_space, spaces.Box)

    @functools.cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options in each choice of a `Discrete` or `MultiDiscrete` action. Other spaces have none."""
        if isinstance(self.action_space, spaces.Discrete):
            return (int(self.action_space.n),)
        if isinstance(self.action_space, spaces.MultiDiscrete):
            return tuple(self.action_space.nvec.ravel().tolist())
        return ()

    def in_action_space(self, actions: np.ndarray) -> np.ndarray:
        """Return a batch of a policy's actions with the type and the scale that the environment takes."""
        space = self.action_space
        if not isinstance(space, spaces.Box):
            return actions.astype(space.dtype)
        if not self.rescales_actions:
            return actions
        bounded = space.bounded_below & space.bounded_above
        low = np.where(bounded, space.low, -1.0)
        high = np.where(bounded, space.high, 1.0)
        unit_actions = actions.reshape(-1, *space.shape) / self.action_limit
        scaled = ((low + high) / 2 + (high - low) / 2 * unit_actions).clip(space.low, space.high)
        return (scaled if np.issubdtype(space.dtype, np.floating) else scaled.round()).astype(space.dtype)


class LearnerEnv(Protocol):
    """A batch of worlds, as the learners use it. A world whose episode ends starts the next one by itself.

    Arrays are NumPy's, or those of `device`. The next step may overwrite them.
    """

    env_spec: EnvSpec
    num_envs: int
    device: K.Device

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode in every world. Return the observations, and an info with "critic_obs".

        Training passes the options "stagger" and "curriculum", which an environment is free to ignore.
        """

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Return the observations, the rewards, which worlds terminated, which were truncated, and an info.

        The info has "critic_obs", and "final_critic_obs" from before any reset. It may have "idle", which marks the
        worlds that spent this step on a reset, and dicts of arrays under "reward_terms", "measures", "outcomes" and
        "terminations".
        """

    def observe(self) -> tuple[Any, dict[str, Any]]:
        """Return the latest observations again, as `reset` does."""

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a copy of the worlds, with the worlds along the first axis. It is empty if they are not restorable."""

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore what `get_state` returned."""


def flat_space(size: int) -> spaces.Box:
    """Return the space of unbounded rows of `size` floats."""
    return spaces.Box(-np.inf, np.inf, (size,))


def is_flat(space: spaces.Space) -> bool:
    """Return whether the members of a space are already rows of numbers."""
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def image_shape_of(space: spaces.Space) -> tuple[int, ...]:
    """Return the channels, height and width of a `Box` of shape (height, width, colours), and () for other spaces."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return ()
    height, width, colours = space.shape
    return (colours, height, width) if min(height, width) >= _LEAST_IMAGE_SIDE > colours else ()


def flatten_batch(space: spaces.Space, batch: Any) -> np.ndarray:
    """Return a batch of a space's members, or a list of them, as rows of float32. An image gets its channels first."""
    if not isinstance(space, spaces.Box):
        members = batch if isinstance(batch, list) else iterate(batch_space(space), batch)
        return np.array([spaces.flatten(space, member) for member in members], np.float32)
    values = np.asarray(batch, np.float32)
    if values.shape[1:] != space.shape:
        raise AbreastError(f"This takes a batch of observations of shape {space.shape}, not {values.shape}.")
    if image_shape_of(space):
        values = np.moveaxis(values, -1, 1)
    return values.reshape(len(values), -1)


def describe_discrete(space: spaces.Space) -> dict[str, Any]:
    """Return a discrete space in the form that JSON holds: its class's name, and its constructor's arguments."""
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    assert isinstance(space, spaces.MultiBinary)
    return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}


def described_discrete(description: Mapping[str, Any]) -> ActionSpace:
    """Return the space that `describe_discrete` described."""
    kinds = {"Discrete": spaces.Discrete, "MultiDiscrete": spaces.MultiDiscrete, "MultiBinary": spaces.MultiBinary}
    arguments = dict(description)
    return kinds[arguments.pop("kind")](**arguments)
