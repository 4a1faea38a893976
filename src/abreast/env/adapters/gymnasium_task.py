"""Gymnasium's environments, made to look like abreast's own so that its learners can train on them."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

import abreast.kernel as K
from abreast.errors import AbreastError

PREFIX = "gymnasium:"
_PPO = {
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
_SAC = {"samples": 100_000, "worlds": 16, "batch": 256, "hidden": (64, 64)}


def gymnasium_env(name: str, worlds: int | None = None) -> Any:
    """By its id. With `worlds`, a vector of them."""
    if ":" in name:  # Gymnasium would import that module, and the name may come from a run's folder.
        raise AbreastError(f"{name!r} names a module. Import that yourself, and give the id alone or the environment.")
    try:
        return gymnasium.make(name) if worlds is None else gymnasium.make_vec(name, worlds)
    except (gymnasium.error.Error, ImportError) as error:
        raise AbreastError(f"Gymnasium cannot make {name!r}: {error}") from None


@dataclass(frozen=True, eq=False)
class GymnasiumTask:
    """`source` is an id, or a vector environment. `network` is as in `Task`."""

    source: Any
    network: Callable[[int, int], Any] | None = None
    config: ClassVar = None
    notes: ClassVar = ()
    agents: ClassVar = ()
    team_size: ClassVar = 1
    action_limit: ClassVar = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.source, (str, VectorEnv)):
            raise AbreastError(
                f"This takes an id or a VectorEnv, not {type(self.source).__name__}. Try gymnasium.make_vec()."
            )
        seen, chosen = self._spaces
        if not isinstance(chosen, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
            raise AbreastError(f"The learners cannot act in {chosen}. Wrap it as a Box, or as Discrete choices.")
        if not seen.is_np_flattenable:
            raise AbreastError(f"The learners need observations of one size, not {seen}. Wrap them as a Box.")

    @property
    def name(self) -> str:
        return PREFIX + (self.source if isinstance(self.source, str) else getattr(self.source.spec, "id", "unnamed"))

    @property
    def ppo(self) -> Mapping[str, Any]:
        ranks = int(os.environ.get("WORLD_SIZE", 1))  # Each has made an environment of its own.
        return _PPO if isinstance(self.source, str) else _PPO | {"worlds": self.source.num_envs * ranks}

    @property
    def sac(self) -> Mapping[str, Any]:
        return _SAC | {"worlds": self.ppo["worlds"]}

    @functools.cached_property
    def _spaces(self) -> tuple[Any, Any]:
        env = gymnasium_env(self.source, 1) if isinstance(self.source, str) else self.source
        return env.single_observation_space, env.single_action_space

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Channels, height and width, if the observation is a picture whose last axis is its colour."""
        seen = self._spaces[0]
        is_picture = isinstance(seen, spaces.Box) and len(seen.shape) == 3 and min(seen.shape[:2]) >= 8 > seen.shape[2]
        return (seen.shape[2], *seen.shape[:2]) if is_picture else ()

    @property
    def observation_size(self) -> int:
        return spaces.flatdim(self._spaces[0])

    @property
    def actions(self) -> int:
        return spaces.flatdim(self._spaces[1])

    def encoded(self, observations: Any) -> np.ndarray:
        """A batch of observations, or a list of single ones, as rows of floats."""
        seen = self._spaces[0]
        if isinstance(seen, spaces.Box):
            if (rows := np.asarray(observations, np.float32)).shape[1:] != seen.shape:
                raise AbreastError(f"This takes a batch of observations of shape {seen.shape}, not {rows.shape}.")
            return (np.moveaxis(rows, -1, 1) if self.image_shape else rows).reshape(len(rows), -1)
        each = observations if isinstance(observations, list) else iterate(batch_space(seen), observations)
        return np.array([spaces.flatten(seen, own) for own in each], np.float32)

    def decoded(self, actions: np.ndarray) -> np.ndarray:
        """±1 spans a bounded Box. Of the numbers for a choice, the greatest wins."""
        chosen = self._spaces[1]
        if isinstance(chosen, spaces.MultiBinary):
            return (actions > 0).astype(chosen.dtype).reshape(-1, *chosen.shape)
        if isinstance(chosen, spaces.Box):
            bounded, actions = chosen.bounded_below & chosen.bounded_above, actions.reshape(-1, *chosen.shape)
            low, high = np.where(bounded, chosen.low, -1.0), np.where(bounded, chosen.high, 1.0)
            values = ((low + high) / 2 + (high - low) / 2 * actions).clip(chosen.low, chosen.high)
            return (values if chosen.dtype.kind == "f" else values.round()).astype(chosen.dtype)
        ends = np.cumsum(chosen.n if isinstance(chosen, spaces.Discrete) else chosen.nvec)
        picks = np.stack([own.argmax(1) for own in np.split(actions, ends[:-1], axis=1)], axis=1)
        return (picks.reshape(-1, *chosen.shape) + chosen.start).astype(chosen.dtype)


class ForeignWorlds:
    """A step that Gymnasium spends on a reset is marked in `info["idle"]`. The state cannot be saved."""

    def __init__(self, task: GymnasiumTask, worlds: int) -> None:
        self.task, self.device = task, K.Cpu(1)
        self.env = gymnasium_env(task.source, worlds) if isinstance(task.source, str) else task.source
        self.num_envs, self._ended = self.env.num_envs, np.zeros(self.env.num_envs, bool)
        if self.num_envs != worlds:
            raise AbreastError(f"The environment has {self.num_envs} worlds, not {worlds}. Leave that setting out.")
        self._mode = AutoresetMode(self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.single_observation_space = self.single_critic_space = spaces.Box(-np.inf, np.inf, (task.observation_size,))
        self.single_action_space = spaces.Box(-1.0, 1.0, (task.actions,))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._ended[:] = False
        seen = _finite("observation", self.task.encoded(self.env.reset(seed=seed)[0]))
        return seen, {"critic_obs": seen}

    def step(self, actions: Any) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, info = self.env.step(self.task.decoded(np.asarray(actions)))
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        seen = finals = self.task.encoded(observations)
        idle, self._ended = self._ended & (self._mode is AutoresetMode.NEXT_STEP), terminated | truncated
        if self._ended.any() and self._mode is AutoresetMode.SAME_STEP:
            finals = seen.copy()
            finals[self._ended] = self.task.encoded([info["final_obs"][k] for k in np.flatnonzero(self._ended)])
        elif self._ended.any() and self._mode is AutoresetMode.DISABLED:
            finals, seen = seen.copy(), self.task.encoded(self.env.reset(options={"reset_mask": self._ended})[0])
        own = {
            "critic_obs": _finite("observation", seen),
            "final_critic_obs": _finite("observation", finals),
            "idle": idle,
        }
        return seen, _finite("reward", np.asarray(rewards, np.float32)), terminated, truncated & ~terminated, own

    def get_state(self) -> dict[str, np.ndarray]:
        return {}


def _finite(what: str, values: np.ndarray) -> np.ndarray:
    if not math.isfinite(values.sum(dtype=float)):
        world, *column = np.argwhere(~np.isfinite(values))[0].tolist()
        place = f", in column {column[0]}" if column else ""
        raise AbreastError(f"The environment gave world {world} a non-finite {what}{place}. Mend that, and resume.")
    return values
