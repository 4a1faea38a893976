"""An environment's kernels: a task's terms, in order, around its physics."""

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np
from gymnasium.vector import AutoresetMode

import abreast.kernel as K
from abreast.env.episode import FAILED, EnvArrays, EpisodeState, StepOutputs
from abreast.env.parts.agents import ActionLayout
from abreast.env.parts.storage import TaskStorage
from abreast.env.parts.system import EpisodeTiming, SimulatedSystem
from abreast.env.step.images import copy_images, store_images
from abreast.env.step.observation_layout import ObservationLayout
from abreast.env.step.results import StepResults, new_results
from abreast.env.step.term_runner import TermRunner
from abreast.env.traced_arrays import per_world
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.flow import only_when
from abreast.sim.state import Field
from abreast.sim.stepping import advance_world, flag_failure, reset_world, step_world
from abreast.sim.world import TracedWorld

_MOST_UNROLLED_ZEROS = 160  # A memory with more elements than this is cleared in loops.


@dataclass(frozen=True, eq=False)
class ControlStep:
    """The public methods that return nothing are kernels. `step` is a whole control step, and the rest are parts.

    The parts are launched one by one where something must run between them: the kernels of mounted sensors, MuJoCo,
    or terms that are interpreted.

    Attributes:
        final_obs_before_events: whether a world whose episode ends is observed before that step's events.
    """

    system: SimulatedSystem
    timing: EpisodeTiming
    storage: TaskStorage
    runner: TermRunner
    action_layout: ActionLayout
    observation_layout: ObservationLayout
    autoreset_mode: AutoresetMode
    final_obs_before_events: bool = False

    @property
    def failure_sources(self) -> list[str]:
        """The places where a value can stop being finite. `EpisodeState.blame` is an index into them."""
        sections = "observations", "privileged", "rewards"
        terms = [f"{section}[{name!r}]" for section in sections for name in self.runner.terms.functions(section)]
        return ["the physics", *terms]

    @property
    def _episode_steps(self) -> int:
        return self.timing.episode_steps(self.system.physics.timestep)

    def step(self, arrays: EnvArrays, actions: K.Array, outputs: StepOutputs) -> None:
        """Take a whole control step, resets included."""
        self.simulate(arrays, actions)
        self.finish(arrays, outputs)

    def simulate(self, arrays: EnvArrays, actions: K.Array) -> None:
        """Apply the actions, and take the physics steps with their drives and probes."""
        self.apply_actions(arrays, actions)
        run_drives = functools.partial(self.run_drives, arrays)
        run_probes = functools.partial(self._run_probes, arrays)
        advance_world(self.system.physics, arrays.state, self.timing.substeps, run_drives, run_probes)

    def apply_actions(self, arrays: EnvArrays, actions: K.Array) -> None:
        """Clip and store the actions, and set `ctrl` from them."""
        episode = arrays.episode
        team = self.runner.team
        i = K.index()
        episode.tick[i] += 1
        per_world(episode.previous_action).store(per_world(episode.action))
        bounds = self.action_layout.bounds
        for agent in team.each():
            row = (i, agent) if team.names else (i,)
            action = [actions[*row, *index] for index in np.ndindex(self.action_layout.space.shape or ())]
            episode.action[i, agent] = [K.clip(entry, *ends) for entry, ends in zip(action, bounds, strict=True)]
        control_count = len(self.system.ctrl_names)
        if control_count == 0 and self.runner.terms.action is None:
            return  # The physics has no controls, so only the task's terms read the actions.
        controls = self.runner.controls(self.runner.world(arrays), episode)
        if len(controls) != control_count:
            raise AbreastError(f"The action term returns {len(controls)} controls, but the model has {control_count}.")
        controls.store(per_world(arrays.state.ctrl))

    def drive(self, arrays: EnvArrays, substep: Integer) -> None:
        """Run the drives, before a physics step that another engine takes."""
        self.run_drives(arrays, substep)

    def prepare_physics(self, arrays: EnvArrays) -> None:
        """Do what precedes a control step's physics steps, when `step_physics` takes those."""
        self.system.physics.prepare(self.system.physics.traced_world(arrays.state))

    def step_physics(self, arrays: EnvArrays, observed: Condition) -> None:
        """Take one physics step with its probes, between terms that are interpreted."""
        step_world(self.system.physics, arrays.state, observed, functools.partial(self._run_probes, arrays))

    def run_drives(self, arrays: EnvArrays, substep: Integer) -> bool:
        """Trace the drives, and return whether they read an output of the last physics step."""
        world = self.runner.world(arrays)
        world.substep = substep
        self.runner.run(world, arrays.episode, "drives")
        return world.reads_last_step

    def _run_probes(self, arrays: EnvArrays, probed: TracedWorld) -> None:
        self.runner.run(self.runner.world(arrays, probed), arrays.episode, "probes")

    def finish_after_engine(self, arrays: EnvArrays, outputs: StepOutputs) -> None:
        """Do what `finish` does, after physics steps that were launched by themselves, or that another engine took."""
        flag_failure(self.system.physics, arrays.state)
        self.finish(arrays, outputs)

    def finish(self, arrays: EnvArrays, outputs: StepOutputs) -> None:
        """Run the terms that follow the physics, reset the episodes that have ended, and fill the outputs."""
        state = arrays.state
        episode = arrays.episode
        i = K.index()
        world = self.runner.world(arrays)
        results = self._new_results(episode, outputs.numbers)
        episode.step[i] += 1
        terminations = self._score(world, arrays, results)
        timed_out = episode.step[i] >= self._episode_steps
        terminated = functools.reduce(operator.or_, terminations, np.False_)

        # Events still run where an episode ends, since a curriculum may learn from them how the episode went.
        postpones_events = (timed_out | terminated) if self.final_obs_before_events else np.False_
        for _ in only_when(~postpones_events):
            self.runner.run(world, episode, "events")
        self._observe(world, episode, results, at_reset=False)
        if self.final_obs_before_events:
            for _ in only_when(postpones_events):
                self.runner.run(world, episode, "events")
        results.load_history()

        # A world that is not finite ends its episode, and gives a learner only zeros.
        failed = state.failed[i] | _flag_non_finite(arrays, results.magnitudes())
        # With next-step autoreset, a world whose episode has ended spends this step on its reset.
        is_idle = episode.ended[i] if self.autoreset_mode is AutoresetMode.NEXT_STEP else np.False_
        results.zero_if(failed | is_idle)
        terminated = failed | terminated
        done = (terminated | timed_out) & ~is_idle
        flags = [flag & ~is_idle for flag in (terminated, timed_out & ~terminated, done, failed, *terminations)]
        results.store_observation()
        store_images(self.observation_layout, episode, failed, at_reset=False)
        copy_images(self.observation_layout, episode, outputs.numbers, self.observation_layout.critic_width)

        if self.runner.terms.endings:
            # A world that is not finite would spoil a curriculum for good. One that is not reset ends only once.
            for _ in only_when(done & ~failed & ~episode.ended[i]):
                self.runner.run(self.runner.ended_world(arrays, ~terminated, terminations), episode, "endings")
        episode.ended[i] = done
        episode.restarted[i] = done if self.autoreset_mode is AutoresetMode.SAME_STEP else is_idle
        for _ in only_when(episode.restarted[i]):
            self._begin_episode(arrays)
        flags[FAILED] = flags[FAILED] | state.failed[i]  # The new episode's first observation can fail too.
        outputs.flags[i] = flags
        results.store_outputs()
        if not self.system.physics.sensors:
            self._output_observation(episode, outputs)

    def _score(self, world: World, arrays: EnvArrays, results: StepResults) -> list[Condition]:
        """Trace the rewards, terminations, measures and outcomes. Return the terminations, and collect the rest."""
        runner = self.runner
        episode = arrays.episode
        for agent in runner.team.each():
            rewards = runner.scalars(world, episode, "rewards", agent)
            results.add_rewards(agent, [arrays.weights[k] * reward for k, reward in enumerate(rewards)])
        values = runner.scalars(world, episode, "terminations")
        for agent in runner.team.each():
            measures = runner.scalars(world, episode, "measures", agent)
            results.add_metrics(agent, measures + runner.scalars(world, episode, "outcomes", agent))
        return [_as_termination(name, value) for name, value in zip(runner.terms.terminations, values, strict=True)]

    def _observe(self, world: World, episode: EpisodeState, results: StepResults, at_reset: bool) -> None:
        for agent in self.runner.team.each():
            results.add_observation(agent, self.runner.observe(world, episode, agent, at_reset))

    def finish_resets(self, arrays: EnvArrays, outputs: StepOutputs) -> None:
        """Complete the outputs of `finish`, once the mounted sensors have seen the new episodes."""
        i = K.index()
        self.observe_resets(arrays)
        outputs.flags[i, FAILED] = outputs.flags[i, FAILED] | arrays.state.failed[i]
        self._output_observation(arrays.episode, outputs)

    def _output_observation(self, episode: EpisodeState, outputs: StepOutputs) -> None:
        copy_images(self.observation_layout, episode, outputs.numbers, 0)
        self._new_results(episode, outputs.numbers).copy_observation(0)

    def reset(self, arrays: EnvArrays, chosen: K.Array, stagger: Condition) -> None:
        """Begin an episode in the chosen worlds. With `stagger`, each starts at a random step of its episode."""
        episode = arrays.episode
        i = K.index()
        episode.restarted[i] = chosen[i]
        for _ in only_when(chosen[i]):
            episode.tick[i] += 1
            self._begin_episode(arrays)
            with K.when(stagger):
                episode.step[i] = self.runner.stream(episode, "stagger").integer(self._episode_steps)

    def observe_resets(self, arrays: EnvArrays) -> None:
        """Take the first observation of each new episode, once the mounted sensors have seen it."""
        for _ in only_when(arrays.episode.restarted[K.index()]):
            self._observe_first(arrays)

    def _begin_episode(self, arrays: EnvArrays) -> None:
        physics = self.system.physics
        episode = arrays.episode
        keyframe = {name: values.tolist() for name, values in physics.keyframe(self.system.keyframe).items()}
        reset_world(physics, arrays.state, keyframe | {"time": 0.0})
        for array in (episode.step, episode.action, episode.previous_action):
            per_world(array).store(0)
        for name, field in self.storage.memory_fields.items():
            if name not in self.storage.curriculum:
                _clear_memory(field, episode.memory[name])
        episode.ended[K.index()] = False
        self.runner.run(self.runner.world(arrays), episode, "resets")
        if not physics.sensors:
            self._observe_first(arrays)

    def _observe_first(self, arrays: EnvArrays) -> None:
        episode = arrays.episode
        results = self._new_results(episode, None)
        self._observe(self.runner.world(arrays), episode, results, at_reset=True)
        failed = _flag_non_finite(arrays, results.magnitudes())
        arrays.state.failed[K.index()] = failed
        results.load_history()
        results.zero_if(failed)
        results.store_observation()
        store_images(self.observation_layout, episode, failed, at_reset=True)

    def _new_results(self, episode: EpisodeState, numbers: K.Array | None) -> StepResults:
        return new_results(self.observation_layout, self.runner.team, episode, numbers, len(self.runner.terms.rewards))


def _as_termination(name: str, value: object) -> Condition:
    if isinstance(value, (bool, np.bool_)):
        return np.bool_(value)
    if not isinstance(value, K.Value) or value.dtype is not K.bool_:
        raise AbreastError(f"terminations[{name!r}] must return a bool, such as a comparison.")
    return value


def _clear_memory(field: Field, array: K.Array) -> None:
    """Give this world's part of a memory its initial value. Unlike `Field.clear`, this unrolls a small array."""
    if np.any(field.initial) or math.prod(field.shape) > _MOST_UNROLLED_ZEROS:
        field.clear(array)
    else:
        array[K.index()] = False if array.dtype is K.bool_ else 0


def _flag_non_finite(arrays: EnvArrays, magnitudes: list[Scalar]) -> Condition:
    """Return whether a term is not finite, given each term's magnitude. If so, raise the alarm and note the first."""
    state = arrays.state
    blame = arrays.episode.blame
    i = K.index()
    is_non_finite = K.logical_not(K.isfinite(sum(magnitudes)))
    with K.when(is_non_finite | state.failed[i]):
        blame[i] = 0
        with K.when(~state.failed[i]):  # A failure of the physics has raised the alarm already.
            state.alarms.atomic_add(0, K.count_lanes(True))
            for source, magnitude in reversed(list(enumerate(magnitudes, 1))):
                blame[i] = K.where(K.isfinite(magnitude), blame[i], source)
    return is_non_finite
