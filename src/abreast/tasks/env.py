"""A task as a Gymnasium vector environment."""

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from abreast import kernel as K
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.sim.mechanism import Mechanism
from abreast.sim.readings import ContactLister
from abreast.sim.state import State, allocate, parameter_not_varied
from abreast.sim.views import FailureWatch, StateView, Views, assign, assign_mask, shape_of
from abreast.tasks.control_step import Arrays, ControlStep, Outputs
from abreast.tasks.mujoco_engine import MujocoEngine
from abreast.tasks.task import Task
from abreast.tasks.world import Episode

ENGINES = ("abreast", "mujoco")


class Weights(Mapping[str, float]):
    """The rewards' weights. Assigning one takes effect at the next step, with no compilation."""

    def __init__(self, task: Task, device: K.Device) -> None:
        self._values = {name: float(reward.weight) for name, reward in task.rewards.items()}
        self.array = device.asarray(np.array(list(self._values.values()), np.float32))

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            raise unknown_name("reward", name, self._values)
        return self._values[name]

    def __setitem__(self, name: str, weight: float) -> None:
        if name not in self._values:
            raise unknown_name("reward", name, self._values)
        if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
            raise AbreastError(f"The weight of {name!r} must be a finite number, not {weight!r}.")
        self.array[list(self._values).index(name)] = self._values[name] = float(weight)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _new_episode(task: Task, worlds: int, device: K.Device) -> Episode:
    def batch(*shape: int, dtype: K.DType = K.float32) -> K.Batch:
        return K.Batch(worlds, shape, dtype, device)

    return Episode(
        seed=batch(dtype=K.uint32),
        tick=batch(dtype=K.uint32),
        step=batch(dtype=K.int32),
        action=batch(task.actions),
        previous_action=batch(task.actions),
        memory={name: batch(length) for name, length in task.memory.items()},
    )


def observation_layouts(task: Task) -> tuple[dict[str, slice], dict[str, slice]]:
    """Each term's columns, for the policy and for the critic. The sizes are found by tracing the terms."""
    if shared := set(task.observations) & set(task.privileged):
        raise AbreastError(f"{sorted(shared)} are both observations and privileged. The critic sees both: keep one.")
    mechanism, cpu, sizes = Mechanism(task.model, task.contact, task.max_contacts), K.Cpu(), []
    control = ControlStep(task, mechanism)

    def measure(state: State, episode: Episode) -> None:
        seen, privileged = control.observe(control.world(state, episode), episode)
        sizes.extend([*(task.history * len(term) for term in seen), *map(len, privileged)])

    K.Kernel(measure).trace(1, allocate(mechanism, 1, K.float32, cpu, task.vary), _new_episode(task, 1, cpu))
    columns = zip([*task.observations, *task.privileged], sizes, np.cumsum(sizes).tolist(), strict=True)
    whole = {name: slice(end - size, end) for name, size, end in columns}
    return {name: whole[name] for name in task.observations}, whole


class TaskEnv(VectorEnv):
    """Made by `ab.make`. One launch does a whole step, and a world whose episode ends is reset in that same step.

    Attributes:
        qpos, qvel, params, memory: writable views of the worlds' state.
        observation_layout, critic_layout: each term's columns.
        contacts, geom_names, mocap_names: as in `Sim`.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}  # noqa: RUF012
    qpos = StateView("(worlds, nq)")
    qvel = StateView("(worlds, nv)")
    mocap_pos = StateView("(worlds, nmocap, 3)")
    mocap_quat = StateView("(worlds, nmocap, 4)")

    def __init__(self, task: Task, worlds: int, device: K.Device, engine: str = "abreast", copy: bool = True) -> None:
        if engine not in ENGINES:
            raise unknown_name("engine", engine, ENGINES)
        if engine == "mujoco" and device.name != "cpu":
            raise AbreastError('engine="mujoco" runs on the CPU. Leave device= out.')
        self.task, self.device, self._copy = task, device, copy
        self.num_envs = whole_number("worlds", worlds, 1, 2**30)
        mechanism = Mechanism(task.model, task.contact, task.max_contacts)
        control = ControlStep(task, mechanism)
        self._state = state = allocate(mechanism, worlds, K.float32, device, task.vary)
        self.geom_names, self.mocap_names = mechanism.geom_names, mechanism.mocap_names
        self.contacts = ContactLister(mechanism, state).list
        episode = _new_episode(task, worlds, device)
        self._describe_spaces()
        episode = episode._replace(observation=self._batch(*self.single_critic_space.shape))
        self.weights = Weights(task, device)
        self._arrays = arrays = Arrays(state, episode, self.weights.array)
        self.params, self.memory = (
            Views(state.params, parameter_not_varied),
            Views(episode.memory, lambda name: unknown_name("memory", name, task.memory)),
        )
        advice = "They get zeros for reward and observation. Check the actions, and terms that can divide by zero."
        self._failures = FailureWatch(state, device, advice)

        self._actions, self._outputs = device.zeros((worlds, task.actions), K.float32), self._new_outputs()
        self._chosen, self._started = self._batch(dtype=K.bool_), False
        self._reset = K.Kernel(control.reset).bind(worlds, arrays, self._chosen, False, device=device)
        self._step: Callable[[Any, Outputs], None]
        if engine == "abreast":
            self._step = K.Kernel(control.whole).bind(worlds, arrays, self._actions, self._outputs, device=device)
        else:
            physics = MujocoEngine(mechanism, state)
            act = K.Kernel(control.act).bind(worlds, arrays, self._actions, device=device)
            drive = K.Kernel(control.drive).bind(worlds, arrays, 0, device=device)
            conclude = K.Kernel(control.conclude_other_physics).bind(worlds, arrays, self._outputs, device=device)

            def step_in_mujoco(actions: Any, outputs: Outputs) -> None:
                act(actions)
                for substep in range(task.substeps if task.drives else 1):
                    drive(substep)
                    physics.advance(1 if task.drives else task.substeps)
                conclude(outputs)

            self._step = step_in_mujoco

    def _batch(self, *shape: int, dtype: K.DType = K.float32) -> K.Batch:
        return K.Batch(self.num_envs, shape, dtype, self.device)

    def _new_outputs(self) -> Outputs:
        task, (observed,) = self.task, self.single_critic_space.shape
        columns = {
            K.float32: 2 * observed + 1 + len(task.rewards) + len(task.measures),
            K.bool_: 4 + len(task.terminations),
        }
        return Outputs(
            *(K.Batch(self.num_envs, (n,), dtype, self.device, zeroed=False) for dtype, n in columns.items())
        )

    def _describe_spaces(self) -> None:
        task = self.task
        self.observation_layout, self.critic_layout = observation_layouts(task)
        self._policy_columns = max(columns.stop for columns in self.observation_layout.values())
        self.single_observation_space = Box(-np.inf, np.inf, (self._policy_columns,))
        self.single_critic_space = Box(-np.inf, np.inf, (max(columns.stop for columns in self.critic_layout.values()),))
        self.single_action_space = Box(-task.action_limit, task.action_limit, (task.actions,))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. The options are "reset_mask", a bool for each world, and "stagger", which cuts each
        first episode short at random so that the worlds do not all time out together."""
        options = dict(options or {})
        mask, staggered = options.pop("reset_mask", None), bool(options.pop("stagger", False))
        if options:
            raise unknown_name("reset option", next(iter(options)), ["reset_mask", "stagger"])
        if mask is not None and (seed is not None or not self._started):
            raise AbreastError("reset_mask goes without a seed, and after one reset() of all the worlds.")
        assign_mask("reset_mask", self._chosen, mask)
        if seed is not None or not self._started:
            super().reset(seed=None if seed is None else whole_number("seed", seed, 0, 2**64 - 1))
            episode = self._arrays.episode
            episode.seed.array[...], episode.tick.array[...] = self.np_random.integers(2**32, dtype=np.uint32), 0
        self._started = True
        self._reset(staggered)
        self._failures.report(self._state.failed.array)
        observation = self._arrays.episode.observation.array.copy()
        return observation[:, : self._policy_columns], {"critic_obs": observation}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise AbreastError("Call env.reset() before env.step().")
        shape = shape_of(actions)
        if shape != self.action_space.shape:
            raise AbreastError(f"step() takes actions of shape {self.action_space.shape}, not {shape}.")
        outputs = self._new_outputs() if self._copy else self._outputs
        self._step(self._readable(actions), outputs)
        observation, reward, terminated, truncated, info = (
            self._views_of(outputs) if self._copy else self._lasting_views
        )
        self._failures.report(info["failed"])
        info = {key: dict(value) if isinstance(value, dict) else value for key, value in info.items()}
        return observation, reward, terminated, truncated, info

    @functools.cached_property
    def _lasting_views(self) -> tuple[Any, ...]:
        return self._views_of(self._outputs)

    def _views_of(self, outputs: Outputs) -> tuple[Any, ...]:
        task, numbers, flags = self.task, outputs.numbers.array, outputs.flags.array
        seen, (observed,) = self._policy_columns, self.single_critic_space.shape
        observation, final, terms = numbers[:, :observed], numbers[:, observed : 2 * observed], 2 * observed + 1
        info = {
            "critic_obs": observation,
            "final_obs": final[:, :seen],
            "_final_obs": flags[:, 2],
            "final_critic_obs": final,
            "failed": flags[:, 3],
            "reward_terms": {name: numbers[:, k] for k, name in enumerate(task.rewards, terms)},
            "measures": {name: numbers[:, k] for k, name in enumerate(task.measures, terms + len(task.rewards))},
            "terminations": {name: flags[:, k] for k, name in enumerate(task.terminations, 4)},
        }
        return observation[:, :seen], numbers[:, 2 * observed], flags[:, 0], flags[:, 1], info

    def _readable(self, actions: Any) -> Any:
        """The actions themselves if the kernel can read them where they are, and otherwise a copy."""
        here = self.device.holds(actions) and str(actions.dtype).removeprefix("torch.") == "float32"
        if here and self.device.memory(actions).strides[-1] == 1:
            return actions
        assign("step()", self._actions, actions)
        return self._actions

    def _lasting(self) -> dict[str, K.Batch]:
        """The arrays that decide what happens next."""
        state, episode = self._arrays.state, self._arrays.episode
        found: dict[str, K.Batch] = {}
        for name, value in (state._asdict() | episode._asdict()).items():
            if isinstance(value, dict):
                found |= {f"{name}.{inner}": batch for inner, batch in value.items()}
            elif isinstance(value, K.Batch):
                found[name] = value
        return found

    def get_state(self) -> dict[str, np.ndarray]:
        """A copy of every world, from which `set_state` continues with the same bits."""
        return {name: np.array(batch.numpy(), order="C") for name, batch in self._lasting().items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        lasting = self._lasting()
        if {name: np.shape(array) for name, array in state.items()} != {
            name: batch.array.shape for name, batch in lasting.items()
        }:
            raise AbreastError("This state comes from another task, or from another number of worlds.")
        for name, batch in lasting.items():
            assign(name, batch.array, state[name])
        self._started = True
