"""A task's kernels: its terms, in order, around the physics."""

import functools
import operator
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

import abreast.kernel as K
from abreast.env.observations import Observed, Observer, write
from abreast.env.task import Task, Term
from abreast.env.world import Episode, ProbedWorld, World
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.sim.sensors.sampler import WorldSeeds
from abreast.sim.state import State
from abreast.sim.stepping import advance_world, flag_failure, reset_world
from abreast.sim.world import TracedWorld

_ASSIGNING = ("drives", "probes", "events", "resets")  # sections whose terms return nothing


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

    def __init__(
        self,
        task: Task,
        mode: AutoresetMode = AutoresetMode.SAME_STEP,
        final_obs_before_events: bool = False,
    ) -> None:
        self._final_obs_before_events = final_obs_before_events
        self._task, self._physics, self._agents = task, task.physics, range(task.team_size)
        self._mode, self._observer = mode, Observer(task)
        sections = "observations", "privileged", "rewards"
        self.suspects = ["the physics", *(f"{kind}[{name!r}]" for kind in sections for name in getattr(task, kind))]

    def whole(self, arrays: Arrays, actions: K.Array, outputs: Outputs) -> None:
        self.simulate(arrays, actions)
        self.conclude(arrays, outputs)

    def simulate(self, arrays: Arrays, actions: K.Array) -> None:
        self.act(arrays, actions)
        before, probe = functools.partial(self._drive, arrays), functools.partial(self._probe, arrays)
        advance_world(self._physics, arrays.state, self._task.substeps, before, probe)

    def _probe(self, arrays: Arrays, probed: TracedWorld) -> None:
        world = ProbedWorld(probed, self._physics.sensors, arrays.episode, self._task.dt)
        self._call(world, arrays.episode, "probes", self._task.probes)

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
        flag_failure(self._physics, arrays.state)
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
        timed_out = episode.step[i] >= task.episode_steps
        for name, own in zip(task.terminations, endings, strict=True):
            if not isinstance(own, (bool, np.bool_)) and getattr(own, "dtype", None) is not K.bool_:
                raise AbreastError(f"terminations[{name!r}] must return a bool, such as a comparison.")
        terminated = functools.reduce(operator.or_, endings, np.False_)
        # Events still run where an episode ends, since a curriculum may learn from them how it did.
        postponed = (timed_out | terminated) if self._final_obs_before_events else np.False_
        with K.when(~postponed):
            self._call(world, episode, "events", task.events)
        observed, observer = [self.observe(world, episode, k) for k in self._agents], self._observer
        if self._final_obs_before_events:
            with K.when(postponed):
                self._call(world, episode, "events", task.events)
        seen = [observer.with_history(own, observer.terms(episode, k)) for k, own in enumerate(observed)]

        # A world that is not finite ends its episode, and gives a learner nothing that could poison it.
        values = [[*policy, *privileged, *own] for (policy, privileged), own in zip(observed, rewards, strict=True)]
        failed = state.failed[i] | _blamed_if_not_finite(arrays, values)
        waited = episode.ended[i] if self._mode is AutoresetMode.NEXT_STEP else np.False_
        rewards, measures, seen = (_zeroed_if(failed | waited, part) for part in (rewards, measures, seen))
        terminated = failed | terminated
        done, width = (terminated | timed_out) & ~waited, episode.observation.shape[2]
        flags = [flag & ~waited for flag in (terminated, timed_out & ~terminated, done, failed, *endings)]
        observer.keep(episode, seen, failed, fresh=False)
        observer.copy_images(episode, outputs.numbers, width)
        episode.ended[i], episode.restarted[i] = done, done if self._mode is AutoresetMode.SAME_STEP else waited
        with K.when(episode.restarted[i]):
            self._begin_episode(arrays)
        outputs.flags[i] = [*flags[:3], flags[3] | state.failed[i], *flags[4:]]
        for k in self._agents:
            write(outputs.numbers, k, width + observer.pixels, [*seen[k], sum(rewards[k]), *rewards[k], *measures[k]])
        if not self._physics.sensors:
            self._hand_out(episode, outputs)

    def conclude_resets(self, arrays: Arrays, outputs: Outputs) -> None:
        """Once the sensors have seen the new episodes."""
        self.observe_resets(arrays)
        outputs.flags[K.index(), 3] = outputs.flags[K.index(), 3] | arrays.state.failed[K.index()]
        self._hand_out(arrays.episode, outputs)

    def _hand_out(self, episode: Episode, outputs: Outputs) -> None:
        self._observer.copy_images(episode, outputs.numbers, 0)
        for agent in self._agents:
            write(outputs.numbers, agent, self._observer.pixels, self._observer.terms(episode, agent))

    def reset(self, arrays: Arrays, chosen: K.Array, staggered: K.Condition) -> None:
        episode, i = arrays.episode, K.index()
        episode.restarted[i] = chosen[i]
        with K.when(chosen[i]):
            episode.tick[i] += 1
            self._begin_episode(arrays)
            with K.when(staggered):
                episode.step[i] = self._stream(episode, "stagger").integer(self._task.episode_steps)

    def observe_resets(self, arrays: Arrays) -> None:
        with K.when(arrays.episode.restarted[K.index()]):
            self._first_observation(arrays)

    def observe(self, world: World, episode: Episode, agent: int, occasion: str = "") -> Observed:
        return [
            self._call(world, episode, section, getattr(self._task, section), agent, occasion)
            for section in ("observations", "privileged")
        ]

    def world(self, state: State, episode: Episode) -> World:
        return World(self._physics.traced_world(state), self._physics.sensors, episode, self._task.dt)

    def _begin_episode(self, arrays: Arrays) -> None:
        state, episode, i = arrays.state, arrays.episode, K.index()
        start = self._physics.keyframe(self._task.keyframe)
        reset_world(self._physics, state, {name: values.tolist() for name, values in start.items()} | {"time": 0.0})
        forgotten = [array for name, array in episode.memory.items() if name not in self._task.curriculum]
        for array in (episode.step, episode.action, episode.previous_action, *forgotten):
            array[i] = 0
        episode.ended[i] = False
        self._call(self.world(state, episode), episode, "resets", self._task.resets)
        if not self._physics.sensors:
            self._first_observation(arrays)

    def _first_observation(self, arrays: Arrays) -> None:
        (state, episode, _), i = arrays, K.index()
        world = self.world(state, episode)
        observed = [self.observe(world, episode, agent, "at reset") for agent in self._agents]
        failed = state.failed[i] = _blamed_if_not_finite(
            arrays, [[*policy, *privileged] for policy, privileged in observed]
        )
        seen = [self._observer.with_history(own, None) for own in observed]
        self._observer.keep(episode, _zeroed_if(failed, seen), failed, fresh=True)

    def _stream(self, episode: Episode, name: str, substep: Scalar = 0) -> K.Random:
        """By name, so that adding a term changes no other term's draws."""
        i = K.index()
        key = WorldSeeds(episode.seed, episode.own_seed).key(i)
        return K.Random(*key, episode.tick[i], start=(zlib.crc32(name.encode()) >> 2) + 4096 * substep)

    def _call(
        self,
        world: World,
        episode: Episode,
        section: str,
        terms: Mapping[str, Callable[[Any], Any]],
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


def _zeroed_if(failed: K.Condition, rows: list[list[Scalar]]) -> list[list[Scalar]]:
    return [[K.where(failed, 0.0, x) for x in row] for row in rows]


def _blamed_if_not_finite(arrays: Arrays, terms: list[list[Any]]) -> K.Condition:
    """`terms` are by agent, and then in the order of the suspects."""
    (state, episode, _), i = arrays, K.index()
    sizes = [sum(map(abs, leaves(own))) for own in zip(*terms, strict=True)]
    broken = K.logical_not(K.isfinite(sum(sizes)))
    with K.when(broken | state.failed[i]):
        episode.blame[i] = 0
        with K.when(~state.failed[i]):
            state.alarms.atomic_add(0, K.count_lanes(True))
            for number, size in reversed(list(enumerate(sizes, 1))):
                episode.blame[i] = K.where(K.isfinite(size), episode.blame[i], number)
    return broken


def _is_scalar(value: object) -> bool:
    return isinstance(value, (K.Value, float, int, np.number, np.bool_))
