"""A task as a Gymnasium vector environment."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from copy import deepcopy
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import abreast.kernel as K
from abreast.env.episode import DONE, FAILED, FIRST_TERMINATION, TERMINATED, TRUNCATED, StepOutputs
from abreast.env.mujoco_engine import MujocoEngine
from abreast.env.step.control_step import ControlStep
from abreast.env.step.launches import EnvLaunches
from abreast.env.task import Task
from abreast.env.task_worlds import TaskWorlds
from abreast.errors import AbreastError, is_misspelt, unknown_name, whole_number
from abreast.sim.sensors.mounted import Reading
from abreast.sim.snapshot import Snapshot
from abreast.sim.views import NamedArrays, assign, assign_mask, shape_of

ENGINES = ("abreast", "mujoco")
_MOST_DEBUGGED_WORLDS = 64
_INT32_RANGE = (-(2.0**31), 2.0**31 - 1)


class TaskEnv(VectorEnv):
    """The environment that `ab.make` returns. One launch does a whole step, resets included.

    The physics's fields and queries, such as `qpos` and `contacts`, are attributes, as they are of a `Sim`.
    With a team, observations, actions and rewards have an axis for the agents, after the worlds'.

    Attributes:
        arrays, params, memory: writable views of the worlds' state, by name.
        weights: each reward term's weight, which may be changed between steps.
        data: the arrays that all worlds share, which may be replaced between steps.
        observation_layout, critic_layout: each term's columns.
        sensors: as in `Sim`.
        env_spec: what a learner knows of this environment.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        task: Task,
        worlds: int,
        device: K.Device,
        engine: str = "abreast",
        copy: bool = True,
        autoreset_mode: AutoresetMode | str = "SameStep",
        debug: bool = False,
    ) -> None:
        mode = _checked_mode(autoreset_mode)
        _check_engine(engine, task, device)
        self.metadata = self.metadata | {"autoreset_mode": mode}
        self.task = task
        self.device = device
        self.num_envs = whole_number("worlds", worlds, 1, 2**30)
        self._copy = copy
        self._started = False
        if debug and (device.name != "cpu" or self.num_envs > _MOST_DEBUGGED_WORLDS):
            raise AbreastError(
                f"debug=True runs the terms in Python, on the CPU, for up to {_MOST_DEBUGGED_WORLDS} worlds in turn. "
                "Pass worlds=1, and leave device= out."
            )

        allocated = TaskWorlds(task, self.num_envs, device, debug)
        self._worlds = allocated.batch
        self._episode = allocated.arrays.episode
        self._layout = allocated.layout
        self.env_spec = allocated.spec
        self.weights = allocated.weights
        self.data = allocated.data
        self.arrays = self._worlds.arrays
        self.params = self._worlds.params
        self.memory = NamedArrays(self._episode.memory, lambda name: unknown_name("memory", name, task.storage.memory))
        self.sensors = MappingProxyType(dict(task.physics.sensors))
        self._describe_spaces()

        self._actions = device.zeros(self.action_space.shape or (), task.action_layout.dtype)
        self._outputs = self._new_outputs()
        self._chosen = self._worlds.new_array((), K.bool_)
        control = ControlStep(
            task.system, task.timing, task.storage, allocated.runner, task.action_layout, self._layout, mode
        )
        mujoco_engine = MujocoEngine(task.physics, self._worlds.state) if engine == "mujoco" else None
        self._launches = EnvLaunches(
            control, self._worlds, allocated.arrays, self._actions, self._outputs, self._chosen, mujoco_engine, debug
        )
        self.data.on_replace = self._launches.bind
        vars(self).update(self._worlds.members(taken=dir(self)))
        self._guard = self._worlds.guard  # It is set last: from here on, __setattr__ refuses some names.

    def _describe_spaces(self) -> None:
        team = self.task.team
        self.observation_layout = self._layout.policy_columns
        self.critic_layout = dict(self._layout.critic_columns)
        self.single_observation_space = Box(-np.inf, np.inf, (*team.axes, self._layout.policy_width))
        self.single_critic_space = Box(-np.inf, np.inf, (*team.axes, self._layout.critic_width))
        # A space has a random state, which the environments of one task must not share.
        self.single_action_space = deepcopy(self.task.action_layout.team_space(team))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    if TYPE_CHECKING:  # The physics's fields and queries are put in the instance's dict, where mypy cannot see them.

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        """Other libraries add attributes of their own, so only names that seem meant for the worlds are refused."""
        if "_guard" in vars(self) and not name.startswith("_") and not hasattr(type(self), name):
            if name == "ctrl":
                raise AbreastError("Each step sets env.ctrl from the actions. Pass them to env.step().")
            if name in self.arrays:
                return assign(name, self.arrays[name], value)
            if name in ("weights", "params", "memory", "data") and value is not vars(self)[name]:
                raise AbreastError(f"env.{name} cannot be replaced. Assign to one of them: env.{name}[name] = values.")
            if name in self.task.physics.parameters:
                raise AbreastError(f"Put {name!r} in the task's `vary`, and assign to env.params[{name!r}].")
            if name not in vars(self) and is_misspelt(name, self.task.physics.initial_conditions[1:], 0.75):
                raise unknown_name("state array", name, self.arrays)
        super().__setattr__(name, value)

    def take_final_obs_before_events(self) -> None:
        """From now on, observe a world whose episode ends before that step's events, as rsl_rl requires."""
        if self.task.terms.events:
            self._launches.control = dataclasses.replace(self._launches.control, final_obs_before_events=True)
            self._launches.bind()

    def read(self, name: str) -> Reading:
        """Return the reading of a mounted sensor that the latest observation was made from."""
        return self._worlds.sensors.latest(name)

    @property
    def episode_steps(self) -> Any:
        """How many steps each episode has lasted, as a writable view of shape (worlds,)."""
        return self._episode.step.array

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. `seed` is one for all the worlds, or a list with a seed or None for each.

        The options are "reset_mask", a bool for each world; "stagger", which cuts each first episode short at random
        so that the worlds do not all time out together; and "curriculum", which starts the task's from its beginning
        if it is True, and leaves it where it is if it is "keep".
        """
        mask, stagger, curriculum = _checked_reset_options(options or {})
        if mask is not None and not self._started:
            raise AbreastError("reset_mask goes after one reset() of all the worlds.")
        with self._guard:
            assign_mask("reset_mask", self._chosen, mask)
            seeded = self._seed(seed) if seed is not None or not self._started else None
            for name, (in_training, in_evaluation) in self.task.storage.curriculum.items():
                if curriculum and not (curriculum == "keep" and self._started):
                    self._assign_chosen(self.memory[name], in_training, among=True)
                elif not curriculum and seeded is not None:
                    self._assign_chosen(self.memory[name], in_evaluation, among=seeded)
            self._started = True
            self._launches.reset(stagger)
            self._worlds.alarms.report(self.arrays["failed"], self._failure_source)
            return self.observe()

    def _seed(self, seed: Any) -> np.ndarray:
        """Restart the random numbers of the chosen worlds that get a seed, and return which worlds get one."""
        is_list = isinstance(seed, (list, tuple, range)) or np.ndim(seed) == 1
        if is_list and len(seed) != self.num_envs:
            raise AbreastError(f"A list of seeds needs one for each of the {self.num_envs} worlds, not {len(seed)}.")
        given = seed if is_list else [seed]
        seeds = [None if number is None else whole_number("seed", number, 0, 2**64 - 1) for number in given]
        super().reset(seed=seeds[0])
        keys = np.array([np.random.default_rng(number).integers(2**32, dtype=np.uint32) for number in seeds])
        seeded = np.broadcast_to([number is not None or not self._started for number in seeds], self.num_envs)
        self._assign_chosen(self._episode.seed.array, keys, seeded)
        self._assign_chosen(self._episode.own_seed.array, is_list, seeded)
        streams = 0 if is_list else np.arange(self.num_envs)
        self._worlds.seed_physics(keys, streams, self._chosen.numpy() & seeded)
        reading_counts = [reading["count"] for reading in self._episode.readings.values()]
        for counter in (self._episode.tick, *reading_counts):
            self._assign_chosen(counter.array, 0, seeded)
        return seeded

    def _assign_chosen(self, array: Any, values: Any, among: np.ndarray | bool) -> None:
        """Assign to the rows of the worlds that are being reset and that the mask `among` picks."""
        old = self.device.to_numpy(array)
        array[...] = np.where(self._chosen.numpy() & among, values, old.T).T.astype(old.dtype)

    def _failure_source(self, world: int) -> str:
        return self._launches.control.failure_sources[int(self._episode.blame.array[world])]

    def observe(self) -> tuple[Any, dict[str, Any]]:
        """Return the latest observations again, as `reset` does."""
        observation = self._by_agent(self._episode.observation).copy()
        return observation[..., : self._layout.policy_width], {"critic_obs": observation}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Take one control step. Return the observations, the rewards, `terminated`, `truncated` and an info."""
        if not self._started:
            raise AbreastError("Call env.reset() before env.step().")
        shape = shape_of(actions)
        if shape != self.action_space.shape:
            raise AbreastError(f"step() takes actions of shape {self.action_space.shape}, not {shape}.")
        outputs = StepOutputs(*(batch.empty_like() for batch in self._outputs)) if self._copy else self._outputs
        with self._guard:
            self._launches.step(self._kernel_actions(actions), outputs)
        observation, reward, terminated, truncated, info = self._views_of(outputs) if self._copy else self._reused_views
        self._worlds.alarms.report(info["failed"], self._failure_source)
        return observation, reward, terminated, truncated, info if self._copy else _copy_dicts(info)

    def _kernel_actions(self, actions: Any) -> Any:
        """Return the actions themselves if the kernel can read them where they are, and otherwise a copy."""
        if self.env_spec.is_discrete:
            actions = _as_int32(actions)
        elif self._is_readable_in_place(actions):
            return actions
        assign("step()", self._actions, actions)
        return self._actions

    def _is_readable_in_place(self, actions: Any) -> bool:
        is_float32_on_device = self.device.holds(actions) and _dtype_name(actions.dtype) == "float32"
        return is_float32_on_device and self.device.memory(actions).strides[-1] == 1

    def _new_outputs(self) -> StepOutputs:
        terms = self.task.terms
        columns = 2 * self._layout.critic_width + 1 + len(terms.rewards) + len(terms.measures) + len(terms.outcomes)
        flag_count = FIRST_TERMINATION + len(terms.terminations)
        return StepOutputs(
            K.Batch(self.num_envs, (self.task.team.size, columns), K.float32, self.device, zeroed=False),
            K.Batch(self.num_envs, (flag_count,), K.bool_, self.device, zeroed=False),
        )

    def _by_agent(self, batch: K.Batch) -> Any:
        """Return the view of a batch whose second axis is the agents'. Without a team, that axis is dropped."""
        return batch.array if self.task.team.names else batch.array[:, 0]

    @functools.cached_property
    def _reused_views(self) -> tuple[Any, ...]:
        return self._views_of(self._outputs)

    def _views_of(self, outputs: StepOutputs) -> tuple[Any, ...]:
        """Return what `step` returns, as views of the outputs."""
        terms = self.task.terms
        numbers = self._by_agent(outputs.numbers)
        flags = outputs.flags.array
        policy_width = self._layout.policy_width
        critic_width = self._layout.critic_width
        critic_obs = numbers[..., :critic_width]
        columns = itertools.count(2 * critic_width)
        reward = numbers[..., next(columns)]
        sections = {"reward_terms": terms.rewards, "measures": terms.measures, "outcomes": terms.outcomes}
        step_info = {
            "failed": flags[:, FAILED],
            **{key: {name: numbers[..., next(columns)] for name in names} for key, names in sections.items()},
            "terminations": {name: flags[:, k] for k, name in enumerate(terms.terminations, FIRST_TERMINATION)},
        }
        info = {"critic_obs": critic_obs, **step_info}
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            done = flags[:, DONE]
            final_critic_obs = numbers[..., critic_width : 2 * critic_width]
            final_info = {"critic_obs": final_critic_obs, **_copy_dicts(step_info)}
            info |= {
                "final_obs": final_critic_obs[..., :policy_width],
                "_final_obs": done,
                "final_critic_obs": final_critic_obs,
                "final_info": final_info | {f"_{key}": done for key in final_info},
                "_final_info": done,
            }
        return critic_obs[..., :policy_width], reward, flags[:, TERMINATED], flags[:, TRUNCATED], info

    def snapshot(self) -> Snapshot:
        """Return a copy of every world and its episode, from which `restore` continues with the same bits.

        It holds neither `weights` nor `data`, which belong to no one world.
        """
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


def _checked_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise unknown_name("autoreset mode", mode, [known.value for known in AutoresetMode]) from None


def _check_engine(engine: str, task: Task, device: K.Device) -> None:
    """Raise an error unless that engine can simulate the task on that device."""
    if engine not in ENGINES:
        raise unknown_name("engine", engine, ENGINES)
    if engine == "mujoco" and task.terms.probes:
        has_original = task.metadata.gymnasium is not None
        remedy = "To score it in MuJoCo, use eval --engine gymnasium." if has_original else 'Leave engine="mujoco" out.'
        raise AbreastError(f"The task's probes run inside abreast's step. {remedy}")
    if engine == "mujoco" and device.name != "cpu":
        raise AbreastError('engine="mujoco" runs on the CPU. Leave device= out.')
    if task.terms.probes and not task.physics.supports_probes:
        raise AbreastError(f"{task.physics!r} runs no probes. Use events in their place.")


def _checked_reset_options(options: Mapping[str, Any]) -> tuple[Any, bool, Any]:
    """Return the options "reset_mask", "stagger" and "curriculum"."""
    known = ["reset_mask", "stagger", "curriculum"]
    for name in options:
        if name not in known:
            raise unknown_name("reset option", name, known)
    curriculum = options.get("curriculum", False)
    if curriculum not in (True, False, None, "keep"):
        raise AbreastError(f'The option "curriculum" is True, False or "keep", not {curriculum!r}.')
    return options.get("reset_mask"), bool(options.get("stagger", False)), curriculum


@functools.cache  # NumPy takes microseconds to print a type.
def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _as_int32(actions: Any) -> Any:
    """Return discrete actions as int32, on the device that has them. Larger integers saturate instead of wrapping."""
    actions = actions if hasattr(actions, "dtype") else np.asarray(actions)
    name = _dtype_name(actions.dtype)
    if not name.startswith(("int", "uint", "bool")):
        raise AbreastError(f"This task's actions are discrete, so step() takes integers, not {name}.")
    if isinstance(actions, np.ndarray):
        return np.clip(actions.astype(np.float64), *_INT32_RANGE).astype(np.int32)
    if str(actions.dtype).startswith("torch."):
        return actions.long().clamp(*map(int, _INT32_RANGE)).int()
    return actions


def _copy_dicts(info: dict[str, Any]) -> dict[str, Any]:
    """Return new dicts of the same arrays, since wrappers change the dicts that they are given."""
    return {key: _copy_dicts(value) if type(value) is dict else value for key, value in info.items()}
