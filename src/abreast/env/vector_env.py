"""A task as a Gymnasium vector environment."""

import functools
import itertools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import abreast.kernel as K
from abreast.env.control_step import Arrays, ControlStep, Outputs
from abreast.env.layout import env_spec_of, new_worlds, observation_layouts
from abreast.env.mujoco_engine import MujocoEngine
from abreast.env.task import Task
from abreast.env.weights import Weights
from abreast.errors import AbreastError, is_misspelt, unknown_name, whole_number
from abreast.sim.sensors.mounted import Reading
from abreast.sim.snapshot import Snapshot
from abreast.sim.views import NamedArrays, assign, assign_mask, shape_of

ENGINES = ("abreast", "mujoco")
_INSTEAD = 'Leave engine="mujoco" out.', "To score it in MuJoCo, use eval --engine gymnasium."


class TaskEnv(VectorEnv):
    """Made by `ab.make`. One launch does a whole step, resets included.

    The physics's fields and queries, such as `qpos` and `contacts`, are attributes, as they are of a `Sim`.
    With a team, observations, actions and rewards have an axis for the agents, after the worlds'.

    Attributes:
        arrays, params, memory: writable views of the worlds' state.
        weights: each reward term's, which may be changed between steps.
        observation_layout, critic_layout: each term's columns.
        sensors: as in `Sim`.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        task: Task,
        worlds: int,
        device: K.Device,
        engine: str = "abreast",
        copy: bool = True,
        autoreset_mode: Any = "SameStep",
    ) -> None:
        if getattr(autoreset_mode, "value", autoreset_mode) not in (modes := [mode.value for mode in AutoresetMode]):
            raise unknown_name("autoreset mode", autoreset_mode, modes)
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        if engine == "mujoco" and task.probes:
            raise AbreastError(f"The task's probes run inside abreast's step. {_INSTEAD[bool(task.gymnasium)]}")
        if engine not in ENGINES:
            raise unknown_name("engine", engine, ENGINES)
        if engine == "mujoco" and device.name != "cpu":
            raise AbreastError('engine="mujoco" runs on the CPU. Leave device= out.')
        self.task, self.device, self._copy = task, device, copy
        self.num_envs = whole_number("worlds", worlds, 1, 2**30)
        if task.probes and not task.physics.supports_probes:
            raise AbreastError(f"{task.physics!r} runs no probes. Use events in their place.")
        self._worlds, episode = new_worlds(task, worlds, device)
        self._state = state = self._worlds.state
        self._mounted = self._worlds.sensors
        self.sensors = MappingProxyType(dict(task.physics.sensors))
        self._describe_spaces()
        episode = episode._replace(observation=self._batch(task.team_size, self.single_critic_space.shape[-1]))
        self.weights = Weights(task, device)
        self._arrays = Arrays(state, episode, self.weights.array)
        self.arrays = self._worlds.arrays
        self.params = self._worlds.params
        self.memory = NamedArrays(episode.memory, lambda name: unknown_name("memory", name, task.memory))
        self._failures = self._worlds.alarms
        self._worlds.attach({name: array for name, array in episode._asdict().items() if isinstance(array, K.Batch)})
        self._worlds.attach({f"memory/{name}": array for name, array in episode.memory.items()})

        self._actions, self._outputs = (
            device.zeros(self.action_space.shape or (), K.float32),
            self._new_outputs(),
        )
        self._chosen, self._started = self._batch(dtype=K.bool_), False
        control = ControlStep(task, self.metadata["autoreset_mode"])
        self._cause = lambda world: control.suspects[int(episode.blame.array[world])]
        self._reset = self._bind(control.reset, self._chosen, False)
        self._observe_resets = self._bind(control.observe_resets) if self.sensors else None
        self._engine = MujocoEngine(task.physics, state) if engine == "mujoco" else None
        self._step = self._compiled_step(control)
        vars(self).update(self._worlds.members(taken=dir(self)))
        self._guard = self._worlds.guard  # It is set last: from here on, __setattr__ refuses some names.

    if TYPE_CHECKING:  # The physics's fields and queries are put in the instance's dict, where mypy cannot see them.

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        """Other libraries add attributes of their own, so only names that seem meant for the worlds are refused."""
        if "_guard" in vars(self) and not name.startswith("_") and not hasattr(type(self), name):
            if name == "ctrl":
                raise AbreastError("Each step sets env.ctrl from the actions. Pass them to env.step().")
            if name in self.arrays:
                return assign(name, self.arrays[name], value)
            if name in ("weights", "params", "memory") and value is not vars(self)[name]:
                raise AbreastError(f"env.{name} cannot be replaced. Assign to one of them: env.{name}[name] = values.")
            if name in self.task.physics.parameters:
                raise AbreastError(f"Put {name!r} in the task's `vary`, and assign to env.params[{name!r}].")
            if name not in vars(self) and is_misspelt(name, self.task.physics.initial_conditions[1:], 0.75):
                raise unknown_name("state array", name, self.arrays)
        super().__setattr__(name, value)

    def take_final_obs_before_events(self) -> None:
        """From now on, a world whose episode ends is observed before that step's events, as rsl_rl requires."""
        if self.task.events:
            mode = self.metadata["autoreset_mode"]
            self._step = self._compiled_step(ControlStep(self.task, mode, final_obs_before_events=True))

    def _compiled_step(self, control: ControlStep) -> Callable[[Any, Outputs], None]:
        if self._engine or self.sensors:
            return self._step_in_parts(control, self._engine)
        return self._bind(control.whole, self._actions, self._outputs)

    def _bind(self, kernel: Callable[..., None], *arguments: Any) -> K.Launch:
        return K.Kernel(kernel).bind(self.num_envs, self._arrays, *arguments, device=self.device)

    def _step_in_parts(self, control: ControlStep, physics: MujocoEngine | None) -> Callable[[Any, Outputs], None]:
        task, drive = self.task, self._bind(control.drive, 0) if physics else None
        begin = self._bind(control.act if physics else control.simulate, self._actions)
        conclude = self._bind(control.conclude_other_physics if physics else control.conclude, self._outputs)
        conclude_resets = self._bind(control.conclude_resets, self._outputs) if self.sensors else None

        def step(actions: Any, outputs: Outputs) -> None:
            begin(actions)
            if physics and drive:
                for substep in range(task.substeps if task.drives else 1):
                    drive(substep)
                    physics.advance(1 if task.drives else task.substeps)
            self._sense()
            conclude(outputs)
            if conclude_resets:
                self._sense()
                conclude_resets(outputs)

        return step

    def _sense(self) -> None:
        for name in self.sensors:
            self._mounted.refresh(name)

    def read(self, name: str) -> Reading:
        """The reading that the latest observation was made from."""
        return self._mounted.latest(name)

    def _batch(self, *shape: int, dtype: K.DType = K.float32) -> K.Batch:
        return K.Batch(self.num_envs, shape, dtype, self.device)

    def _new_outputs(self) -> Outputs:
        task, observed = self.task, self.single_critic_space.shape[-1]
        columns = 2 * observed + 1 + len(task.rewards) + len(task.measures) + len(task.outcomes)
        shapes = {K.float32: (task.team_size, columns), K.bool_: (4 + len(task.terminations),)}
        return Outputs(
            *(K.Batch(self.num_envs, own, dtype, self.device, zeroed=False) for dtype, own in shapes.items())
        )

    def _by_agent(self, batch: K.Batch) -> Any:
        """Without a team, there is no axis for it."""
        return batch.array if self.task.agents else batch.array[:, 0]

    def _describe_spaces(self) -> None:
        task, team = self.task, (self.task.team_size,) * bool(self.task.agents)
        self.observation_layout, self.critic_layout = observation_layouts(task)
        self.env_spec = env_spec_of(task, self.observation_layout, self.critic_layout)
        self._policy_columns = max(columns.stop for columns in self.observation_layout.values())
        self.single_observation_space = Box(-np.inf, np.inf, (*team, self._policy_columns))
        self.single_critic_space = Box(
            -np.inf, np.inf, (*team, max(columns.stop for columns in self.critic_layout.values()))
        )
        self.single_action_space = Box(-task.action_limit, task.action_limit, (*team, task.actions))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. `seed` is one for all the worlds, or a list with a seed or None for each.

        The options are "reset_mask", a bool for each world; "stagger", which cuts each first episode short at random
        so that the worlds do not all time out together; and "curriculum", which starts the task's from its beginning
        if it is True, and leaves it where it is if it is "keep".
        """
        with self._guard:
            return self._reset_worlds(seed, dict(options or {}))

    def _reset_worlds(self, seed: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask, staggered = options.pop("reset_mask", None), bool(options.pop("stagger", False))
        curriculum = options.pop("curriculum", False)
        if options:
            raise unknown_name("reset option", next(iter(options)), ["reset_mask", "stagger", "curriculum"])
        if curriculum not in (True, False, None, "keep"):
            raise AbreastError(f'The option "curriculum" is True, False or "keep", not {curriculum!r}.')
        if mask is not None and not self._started:
            raise AbreastError("reset_mask goes after one reset() of all the worlds.")
        assign_mask("reset_mask", self._chosen, mask)
        seeded = self._seed(seed) if seed is not None or not self._started else None
        for name, (in_training, in_evaluation) in self.task.curriculum.items():
            if curriculum and not (curriculum == "keep" and self._started):
                self._assign_chosen(self.memory[name], in_training, True)
            elif not curriculum and seeded is not None:
                self._assign_chosen(self.memory[name], in_evaluation, seeded)
        self._started = True
        self._reset(staggered)
        if self._observe_resets:
            self._sense()
            self._observe_resets()
        self._failures.report(self._state.failed.array, self._cause)
        return self.observe()

    def _seed(self, seed: Any) -> np.ndarray:
        """Restart the random numbers of the chosen worlds that get a seed, and return which those are."""
        episode, listed = self._arrays.episode, isinstance(seed, (list, tuple, range)) or np.ndim(seed) == 1
        if listed and len(seed) != self.num_envs:
            raise AbreastError(f"A list of seeds needs one for each of the {self.num_envs} worlds, not {len(seed)}.")
        seeds = [
            None if own is None else whole_number("seed", own, 0, 2**64 - 1) for own in (seed if listed else [seed])
        ]
        super().reset(seed=seeds[0])
        keys = [np.random.default_rng(own).integers(2**32, dtype=np.uint32) for own in seeds]
        seeded = np.broadcast_to([own is not None or not self._started for own in seeds], self.num_envs)
        self._assign_chosen(episode.seed.array, np.array(keys), seeded)
        self._assign_chosen(episode.own_seed.array, listed, seeded)
        streams = 0 if listed else np.arange(self.num_envs)
        self._worlds.seed_physics(keys, streams, self.device.to_numpy(self._chosen.array) & seeded)
        for counter in (episode.tick, *(own["count"] for own in self._mounted.arrays.values())):
            self._assign_chosen(counter.array, 0, seeded)
        return seeded

    def _assign_chosen(self, array: Any, values: Any, among: Any) -> None:
        """In the worlds that are being reset."""
        chosen, old = self.device.to_numpy(self._chosen.array) & among, self.device.to_numpy(array)
        array[...] = np.where(chosen, values, old.T).T.astype(old.dtype)

    def observe(self) -> tuple[Any, dict[str, Any]]:
        """The latest observations again, as `reset` returns them."""
        observation = self._by_agent(self._arrays.episode.observation).copy()
        return observation[..., : self._policy_columns], {"critic_obs": observation}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise AbreastError("Call env.reset() before env.step().")
        shape = shape_of(actions)
        if shape != self.action_space.shape:
            raise AbreastError(f"step() takes actions of shape {self.action_space.shape}, not {shape}.")
        outputs = self._new_outputs() if self._copy else self._outputs
        with self._guard:
            self._step(self._readable(actions), outputs)
        observation, reward, terminated, truncated, info = self._views_of(outputs) if self._copy else self._reused_views
        self._failures.report(info["failed"], self._cause)
        return observation, reward, terminated, truncated, info if self._copy else _copied(info)

    @property
    def episode_steps(self) -> Any:
        """(worlds,): how many steps each episode has lasted. It is a writable view."""
        return self._arrays.episode.step.array

    @functools.cached_property
    def _reused_views(self) -> tuple[Any, ...]:
        return self._views_of(self._outputs)

    def _views_of(self, outputs: Outputs) -> tuple[Any, ...]:
        task, numbers, flags = self.task, self._by_agent(outputs.numbers), outputs.flags.array
        seen, observed = self._policy_columns, self.single_critic_space.shape[-1]
        observation, final = numbers[..., :observed], numbers[..., observed : 2 * observed]
        columns = itertools.count(2 * observed + 1)
        sections = {"reward_terms": task.rewards, "measures": task.measures, "outcomes": task.outcomes}
        of_step = {
            "failed": flags[:, 3],
            **{key: {name: numbers[..., next(columns)] for name in terms} for key, terms in sections.items()},
            "terminations": {name: flags[:, k] for k, name in enumerate(task.terminations, 4)},
        }
        info = {"critic_obs": observation, **of_step}
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            ended, last = flags[:, 2], {"critic_obs": final, **_copied(of_step)}
            info |= {"final_obs": final[..., :seen], "_final_obs": ended, "final_critic_obs": final}
            info |= {"final_info": last | {f"_{key}": ended for key in last}, "_final_info": ended}
        return observation[..., :seen], numbers[..., 2 * observed], flags[:, 0], flags[:, 1], info

    def _readable(self, actions: Any) -> Any:
        """The actions themselves if the kernel can read them where they are, and otherwise a copy."""
        here = self.device.holds(actions) and str(actions.dtype).removeprefix("torch.") == "float32"
        if here and self.device.memory(actions).strides[-1] == 1:
            return actions
        assign("step()", self._actions, actions)
        return self._actions

    def snapshot(self) -> Snapshot:
        """Return a copy of every world and its episode, from which `restore` continues with the same bits."""
        return self._worlds.snapshot()

    def restore(self, snapshot: Snapshot, mask: Any = None, params: bool = True) -> None:
        """Copy a snapshot of this task's environment into the worlds, as `Sim.restore` does."""
        self._worlds.restore(snapshot, mask, params)
        self._started |= mask is None

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays of `snapshot()`, from which `set_state` continues with the same bits."""
        return self.snapshot().arrays

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore every world from what `get_state` returned."""
        if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
            raise AbreastError(f"set_state() takes what get_state() returned, not {type(state).__name__}.")
        if shape_of(state.get("time")) != (self.num_envs,):
            raise AbreastError("This state comes from another task, or from another number of worlds.")
        self.restore(Snapshot(state))


def _copied(info: dict[str, Any]) -> dict[str, Any]:
    """New dicts of the same arrays, since wrappers change the dicts that they are given."""
    return {key: _copied(value) if type(value) is dict else value for key, value in info.items()}
