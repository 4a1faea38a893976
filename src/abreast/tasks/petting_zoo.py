"""A team's task as a PettingZoo environment."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from abreast.env.spec import flat_space
from abreast.env.task import Task
from abreast.errors import AbreastError, import_extra
from abreast.tasks.catalogue import make


def parallel_env(task: str | Task, config: Any = None) -> Any:
    """Return one world of a team's task as a `pettingzoo.ParallelEnv`. For many worlds, use `ab.make`.

    Its `state()` is what the critics of all the agents see.
    """
    # PettingZoo is optional, so the class that derives from it is made only when it is needed.
    base = import_extra("pettingzoo", "learn").ParallelEnv
    return type("ParallelTask", (_ParallelWorld, base), {})(task, config)


class _ParallelWorld:
    """The methods of PettingZoo's parallel interface, over an environment with one world."""

    render_mode = None

    def __init__(self, task: str | Task, config: Any) -> None:
        self.env = make(task, 1, config=config, threads=1)
        spec = self.env.env_spec
        if not spec.agents:
            raise AbreastError(f"The task {self.env.task.name!r} has no team. Use ab.make(), or give it agents=.")
        self.metadata = {"name": self.env.task.name, "render_modes": []}
        self.possible_agents = list(spec.agents)
        self.agents: list[str] = []  # those in the episode that is running
        # A space has its own random state, so each agent gets a copy.
        self.observation_spaces = {name: copy.deepcopy(spec.observation_space) for name in spec.agents}
        self.action_spaces = {name: copy.deepcopy(spec.action_space) for name in spec.agents}
        self.state_space = flat_space(spec.team_size * spec.critic_size)
        self._state = np.zeros(self.state_space.shape, np.float32)

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def state(self) -> np.ndarray:
        return self._state

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        observations, info = self.env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        self._state = info["critic_obs"][0].flatten()
        return self._by_name(observations[0]), {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise AbreastError("No episode is running. Call reset().")
        if not isinstance(actions, dict) or set(actions) != set(self.agents):
            raise AbreastError(f"step() takes a dict with an action for each of {self.agents}.")
        _, rewards, terminated, truncated, info = self.env.step([[actions[name] for name in self.agents]])
        self._state = info["final_critic_obs"][0].flatten()
        terms = info["measures"] | info["outcomes"]
        infos = self._by_name(
            {name: float(values[0, agent]) for name, values in terms.items()} for agent in range(len(self.agents))
        )
        terminations = dict.fromkeys(self.agents, bool(terminated[0]))
        truncations = dict.fromkeys(self.agents, bool(truncated[0]))
        if info["_final_obs"][0]:
            self.agents = []
        return self._by_name(info["final_obs"][0]), self._by_name(rewards[0].tolist()), terminations, truncations, infos

    def _by_name(self, rows: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.possible_agents, rows, strict=True))
