"""The `EnvFactory` of each kind of task. Nothing above this file asks which kind a task is."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.env.adapters.factory import BatchPolicy, EnvFactory
from abreast.env.adapters.gymnasium_task import GymnasiumTask, gymnasium_env
from abreast.env.adapters.gymnasium_worlds import GymnasiumWorlds
from abreast.env.spec import EnvSpec, LearnerEnv, describe_discrete
from abreast.env.task import Task
from abreast.env.task_worlds import TaskWorlds
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError

# The fields of MuJoCo's model that tell one robot from another: its geometry, masses and limits.
_ROBOT_FIELDS = (
    "body_pos",
    "body_quat",
    "body_mass",
    "body_ipos",
    "body_inertia",
    "jnt_axis",
    "jnt_range",
    "geom_size",
    "actuator_forcerange",
)


def factory_of(task: Task | GymnasiumTask) -> EnvFactory:
    """Return the factory of a task that is built."""
    return TaskFactory(task) if isinstance(task, Task) else GymnasiumFactory(task)


class GymnasiumFactory(EnvFactory):
    """The factory of one of Gymnasium's environments."""

    def __init__(self, task: GymnasiumTask) -> None:
        self._task = task
        self.name = task.name
        self.recipe = task.recipe
        self.fixed_worlds = None if isinstance(task.source, str) else task.source.num_envs

    @property
    def env_spec(self) -> EnvSpec:
        return self._task.env_spec

    def make(self, worlds: int, device: K.Device, engine: str = "abreast") -> LearnerEnv:
        if device.name != "cpu" or engine == "mujoco":
            raise AbreastError(f"{self.name} does its own physics. Leave the device and the engine out.")
        source = self._task.source
        env = gymnasium_env(source, worlds) if isinstance(source, str) else source
        if env.num_envs != worlds:
            raise AbreastError(f"The environment has {env.num_envs} worlds, not {worlds}. Leave that setting out.")
        return GymnasiumWorlds(env, self.env_spec)


class TaskFactory(EnvFactory):
    """The factory of one of abreast's tasks."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.name = task.name
        self.recipe = task.recipe
        self.config = task.config
        self.notes = task.notes
        self.expert = task.expert
        self.symmetry = task.symmetry

    @functools.cached_property
    def _one_world(self) -> TaskWorlds:
        """The arrays of one world, whose making finds the observation's layout."""
        return TaskWorlds(self._task, 1, K.Cpu())

    @property
    def env_spec(self) -> EnvSpec:
        return self._one_world.spec

    def make(self, worlds: int, device: K.Device, engine: str = "abreast") -> LearnerEnv:
        if engine != "gymnasium":
            return TaskEnv(self._task, worlds, device, engine, copy=False)
        original = self._task.gymnasium
        if original is None:
            raise AbreastError(f'{self.name!r} is none of Gymnasium\'s environments. Try engine="mujoco".')
        spec = dataclasses.replace(GymnasiumTask(original).env_spec, action_limit=self._task.action_limit)
        return GymnasiumWorlds(gymnasium_env(original, worlds), spec)

    def interface(self) -> dict[str, Any]:
        task = self._task
        model = task.system.rigid_model
        terms = [
            {"name": name, "start": columns.start, "size": (columns.stop - columns.start) // task.history}
            for name, columns in self._one_world.layout.policy_columns.items()
        ]
        interface = super().interface() | {
            "rate_hz": 1 / task.dt,
            "physics_timestep": task.system.model.timestep,
            "history": task.history,
            "observations": terms,
            "actuator_names": () if model is None else model.actuator_names,
            "ctrl_names": task.ctrl_names,
            "agents": task.agents,
            "sensors": {name: sensor.described() for name, sensor in task.system.mounted_sensors.items()},
            "commands": dict(task.commands),
        }
        if self.env_spec.is_discrete:
            interface["action_space"] = describe_discrete(self.env_spec.action_space)
        # Tuples become lists, so that the result compares equal to one that was read from a file.
        return json.loads(json.dumps(interface | dict(task.deployment)))

    def privileged_columns(self) -> dict[str, slice]:
        layout = self._one_world.layout
        return {name: layout.critic_columns[name] for name in layout.privileged_sizes}

    def difficulty(self, env: LearnerEnv) -> float | None:
        assert isinstance(env, TaskEnv)
        shares = [
            (env.device.to_numpy(env.memory[name]).mean() - first) / (last - first)
            for name, (first, last) in self._task.storage.curriculum.items()
            if first != last
        ]
        return float(np.mean(shares)) if shares else None

    def scripted_policy(self) -> BatchPolicy | None:
        script = self._task.scripted
        if script is None:
            return None
        layout = self._one_world.layout.policy_columns
        return lambda observations: script({name: observations[..., columns] for name, columns in layout.items()})

    def robot_digest(self) -> str:
        model = self._task.system.rigid_model
        if model is None:
            fingerprint = self._task.physics.fingerprint()
            return _digest(list(fingerprint), fingerprint.values())
        return _digest(model.joint_names, (getattr(model.source.compiled, name) for name in _ROBOT_FIELDS))

    def joint_names(self) -> list[str]:
        model = self._task.system.rigid_model
        return [] if model is None else list(model.joint_names)

    def export_files(self) -> dict[str, bytes]:
        if self._task.system.rigid_model is None:
            return {}
        model = self._task.system.rigid_model.to_mujoco()
        scene = np.empty(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, scene)
        return {"scene.mjb": scene.tobytes()}

    def recorded_state(self, env: LearnerEnv) -> dict[str, np.ndarray]:
        """Return the physics's state, and each camera's colours as bytes and depths as float16 metres."""
        assert isinstance(env, TaskEnv)
        to_numpy = env.device.to_numpy
        fields = self._task.physics.recorded if self._task.system.rigid_model is None else ("qpos", "qvel")
        state = {name: np.array(to_numpy(env.arrays[name])) for name in fields}
        for name, sensor in env.sensors.items():
            pictures = getattr(sensor, "pictures", ())
            if "rgb" in pictures:
                state[f"{name}.rgb"] = (255 * to_numpy(env.read(name).rgb).clip(0, 1)).round().astype(np.uint8)
            if "depth" in pictures:
                state[f"{name}.depth"] = to_numpy(env.read(name).depth).astype(np.float16)
        return state


def _digest(names: Sequence[str], arrays: Iterable[np.ndarray | float]) -> str:
    """Return a short hash of some names and arrays."""
    # The numbers are rounded so that every processor agrees on them. Adding 0.0 turns -0.0 into 0.0.
    numbers = [(np.round(array + 1e-9, 4) + 0.0).tolist() for array in arrays]
    return hashlib.sha256(json.dumps([names, numbers]).encode()).hexdigest()[:16]
