"""A team's task as a PettingZoo environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from abreast.env.task import Task
from abreast.errors import AbreastError, import_extra
from abreast.tasks.catalogue import make


def parallel_env(task: str | Task, config: Any = None) -> Any:
    """One world, as a `pettingzoo.ParallelEnv`. Its `state()` is every agent's critic's inputs. `ab.make` has many."""
    base = import_extra("pettingzoo", "learn").ParallelEnv
    return type("ParallelTask", (_OneWorld, base), {})(task, config)


class _OneWorld:
    render_mode = None

    def __init__(self, task: str | Task, config: Any) -> None:
        self.env = env = make(task, 1, config=config, threads=1)
        if not env.task.agents:
            raise AbreastError(f"The task {env.task.name!r} has no team. Use ab.make(), or give it agents=.")
        self.metadata = {"name": env.task.name, "render_modes": []}
        self.possible_agents, self.agents = list(env.task.agents), list[str]()
        spaces: Any = env.single_observation_space, env.single_action_space
        self.observation_spaces, self.action_spaces = (
            {name: Box(space.low[0], space.high[0]) for name in self.possible_agents} for space in spaces
        )
        self.state_space = Box(-np.inf, np.inf, (int(np.prod(env.single_critic_space.shape)),))
        self._state = np.zeros(self.state_space.shape, np.float32)

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def state(self) -> np.ndarray:
        return self._state

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        observations, info = self.env.reset(seed=seed)
        self.agents, self._state = list(self.possible_agents), info["critic_obs"][0].flatten()
        return self._named(observations[0]), {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise AbreastError("No episode is running. Call reset().")
        if not isinstance(actions, dict) or set(actions) != set(self.agents):
            raise AbreastError(f"step() takes a dict with an action for each of {self.agents}.")
        _, rewards, terminated, truncated, info = self.env.step([[actions[name] for name in self.agents]])
        self._state, terms = info["final_critic_obs"][0].flatten(), info["measures"] | info["outcomes"]
        infos = self._named([{name: float(own[0, k]) for name, own in terms.items()} for k in range(len(self.agents))])
        endings = [dict.fromkeys(self.agents, bool(flags[0])) for flags in (terminated, truncated)]
        self.agents = [] if info["_final_obs"][0] else self.agents
        return self._named(info["final_obs"][0]), self._named(rewards[0].tolist()), *endings, infos

    def _named(self, rows: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, rows, strict=True))
