"""A task's kernels: its terms, in order, around the physics."""

import functools
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from abreast import kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.kernel.structure import leaves
from abreast.sim.mechanism import Mechanism
from abreast.sim.state import State
from abreast.sim.step import advance, flag_failures, restart
from abreast.tasks.task import Task, Term
from abreast.tasks.world import Episode, World

_ASSIGNING = ("drives", "events", "resets")  # sections whose terms return nothing


class Outputs(NamedTuple):
    """What a step hands out. Two arrays are cheaper to make anew at each step than a dozen."""

    numbers: Any  # by agent: the observation, that before any reset, the reward, its terms, measures and outcomes
    flags: Any  # terminated, truncated, either of them, not finite, then each termination


class Arrays(NamedTuple):
    state: State
    episode: Episode
    weights: Any  # one row for all worlds


class ControlStep:
    """Its methods are kernels. Mounted sensors have kernels of their own, which run between them."""

    def __init__(self, task: Task, mechanism: Mechanism) -> None:
        self._task, self._mechanism, self._agents = task, mechanism, range(task.team_size)

    def whole(self, arrays: Arrays, actions: K.Array, outputs: Outputs) -> None:
        self.simulate(arrays, actions)
        self.conclude(arrays, outputs)

    def simulate(self, arrays: Arrays, actions: K.Array) -> None:
        self.act(arrays, actions)
        advance(self._mechanism, arrays.state, self._task.substeps, functools.partial(self._drive, arrays))

    def act(self, arrays: Arrays, actions: K.Array) -> None:
        task, (state, episode, _), i = self._task, arrays, K.index()
        episode.tick[i] += 1
        episode.previous_action[i] = episode.action[i]
        for agent in self._agents:
            given = [actions[i, *[agent] * bool(task.agents), k] for k in range(task.actions)]
            episode.action[i, agent] = [K.clip(x, -task.action_limit, task.action_limit) for x in given]
        term = task.action or (lambda world: world.action)
        (ctrl,) = self._call(self.world(state, episode), episode, "action", {"action": term})
        if len(ctrl) != len(task.ctrl_names):
            raise AbreastError(
                f"The action term returns {len(ctrl)} controls, but the model has {len(task.ctrl_names)}."
            )
        state.ctrl[i] = ctrl

    def drive(self, arrays: Arrays, substep: Scalar) -> None:
        self._drive(arrays, substep)

    def _drive(self, arrays: Arrays, substep: Scalar) -> bool:
        world = self.world(arrays.state, arrays.episode)
        world.substep = substep
        self._call(world, arrays.episode, "drives", self._task.drives)
        return world.reads_last_step

    def conclude_other_physics(self, arrays: Arrays, outputs: Outputs) -> None:
        flag_failures(arrays.state)
        self.conclude(arrays, outputs)

    def conclude(self, arrays: Arrays, outputs: Outputs) -> None:
        task, (state, episode, weights), i = self._task, arrays, K.index()
        world, terms = self.world(state, episode), {name: reward.term for name, reward in task.rewards.items()}
        episode.step[i] += 1
        rewards = [
            [weights[k] * value for k, value in enumerate(self._numbers(world, episode, "rewards", terms, agent))]
            for agent in self._agents
        ]
        endings = self._numbers(world, episode, "terminations", task.terminations)
        measures = [
            [
                x
                for kind in ("measures", "outcomes")
                for x in self._numbers(world, episode, kind, getattr(task, kind), agent)
            ]
            for agent in self._agents
        ]
        self._call(world, episode, "events", task.events)
        seen = [self._with_history(self.observe(world, episode, k), episode.observation[i, k]) for k in self._agents]

        # A world that is not finite ends its episode, and gives a learner nothing that could poison it.
        failed = state.failed[i] | _counted_if_not_finite(state, leaves([rewards, seen]))
        rewards, measures, seen = (_zeroed_if(failed, part) for part in (rewards, measures, seen))
        terminated = failed
        for name, ending in zip(task.terminations, endings, strict=True):
            if not isinstance(ending, (bool, np.bool_)) and getattr(ending, "dtype", None) is not K.bool_:
                raise AbreastError(f"terminations[{name!r}] must return a bool, such as a comparison.")
            terminated = terminated | ending
        timed_out = episode.step[i] >= task.episode_steps
        done = terminated | timed_out
        episode.observation[i] = seen
        with K.when(done):
            self._begin_episode(arrays)
        outputs.flags[i] = [terminated, timed_out & ~terminated, done, failed | state.failed[i], *endings]
        for k in self._agents:
            outputs.numbers[i, k] = [*episode.observation[i, k], *seen[k], sum(rewards[k]), *rewards[k], *measures[k]]

    def conclude_resets(self, arrays: Arrays, outputs: Outputs) -> None:
        """Once the sensors have seen the new episodes."""
        i = K.index()
        with K.when(outputs.flags[i, 2]):
            self._first_observation(arrays)
            outputs.flags[i, 3] = outputs.flags[i, 3] | arrays.state.failed[i]
            for agent, row in enumerate(arrays.episode.observation[i]):
                for column, value in enumerate(row):
                    outputs.numbers[i, agent, column] = value

    def reset(self, arrays: Arrays, chosen: K.Array, staggered: Scalar) -> None:
        episode, i = arrays.episode, K.index()
        with K.when(chosen[i]):
            episode.tick[i] += 1
            self._begin_episode(arrays)
            with K.when(staggered):
                episode.step[i] = self._stream(episode, "stagger").integer(self._task.episode_steps)

    def observe_resets(self, arrays: Arrays, chosen: K.Array) -> None:
        with K.when(chosen[K.index()]):
            self._first_observation(arrays)

    def observe(self, world: World, episode: Episode, agent: int, occasion: str = "") -> list[list[list[Scalar]]]:
        """The policy's terms and the privileged ones, each as a list of numbers."""
        return [
            self._call(world, episode, section, getattr(self._task, section), agent, occasion)
            for section in ("observations", "privileged")
        ]

    def _with_history(self, observed: list[list[list[Scalar]]], last: list[Scalar] | None) -> list[Scalar]:
        """Each of the policy's terms followed by its past, which at the start of an episode is the present again."""
        (terms, privileged), history = observed, self._task.history
        result: list[Scalar] = []
        for term in terms:
            result += term * history if last is None else term + last[len(result) :][: len(term) * (history - 1)]
        return result + leaves(privileged)

    def world(self, state: State, episode: Episode) -> World:
        return World(self._mechanism, state, episode, self._task.dt)

    def _begin_episode(self, arrays: Arrays) -> None:
        state, episode, i = arrays.state, arrays.episode, K.index()
        start = self._mechanism.keyframe(self._task.keyframe)
        restart(state, {name: values.tolist() for name, values in start.items()} | {"time": 0.0})
        for array in (episode.step, episode.action, episode.previous_action, *episode.memory.values()):
            array[i] = 0
        self._call(self.world(state, episode), episode, "resets", self._task.resets)
        if not self._task.sensors:
            self._first_observation(arrays)

    def _first_observation(self, arrays: Arrays) -> None:
        (state, episode, _), i = arrays, K.index()
        world = self.world(state, episode)
        seen = [self._with_history(self.observe(world, episode, agent, "at reset"), None) for agent in self._agents]
        failed = state.failed[i] = _counted_if_not_finite(state, leaves(seen))
        episode.observation[i] = _zeroed_if(failed, seen)

    def _stream(self, episode: Episode, name: str, substep: Scalar = 0) -> K.Random:
        """By name, so that adding a term changes no other term's draws."""
        i = K.index()
        return K.Random(episode.seed[i], i, episode.tick[i], start=(zlib.crc32(name.encode()) >> 2) + 4096 * substep)

    def _call(
        self,
        world: World,
        episode: Episode,
        section: str,
        terms: Mapping[str, Term],
        agent: int | None = None,
        occasion: str = "",
    ) -> list[list[Scalar]]:
        results, world.agent = [], agent
        for name, term in terms.items():
            world.random = self._stream(episode, f"{section} {name} {occasion}{agent or ''}", world.substep)
            try:
                result = term(world)
                values = leaves(result.tolist() if isinstance(result, np.ndarray) else result)
                if section in _ASSIGNING and values:
                    raise AbreastError("it returns a value, which would be lost. Assign it: world.qpos = ...")
                if section not in _ASSIGNING and (not values or not all(map(_is_scalar, values))):
                    raise AbreastError(f"it must return numbers, not {result!r}.")
            except AbreastError as error:
                raise AbreastError(f"{section}[{name!r}]: {error}") from error
            results.append(values)
        return results

    def _numbers(
        self, world: World, episode: Episode, section: str, terms: Mapping[str, Term], agent: int | None = None
    ) -> list[Scalar]:
        results = self._call(world, episode, section, terms, agent)
        for name, values in zip(terms, results, strict=True):
            if len(values) != 1:
                raise AbreastError(
                    f"{section}[{name!r}] returns {len(values)} values. It must return one: add them up."
                )
        return [values[0] for values in results]


def _zeroed_if(failed: Scalar, rows: list[list[Scalar]]) -> list[list[Scalar]]:
    return [[K.where(failed, 0.0, x) for x in row] for row in rows]


def _counted_if_not_finite(state: State, values: list[Scalar]) -> Scalar:
    broken = K.logical_not(K.isfinite(sum(abs(value) for value in values)))
    with K.when(broken & ~state.failed[K.index()]):
        state.alarms.atomic_add(0, K.count_lanes(True))
    return broken


def _is_scalar(value: object) -> bool:
    return isinstance(value, (K.Value, float, int, np.number, np.bool_))
