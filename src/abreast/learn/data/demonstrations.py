"""`ab.demonstrate`, and the file that it writes. docs/demonstrations.md describes the format."""

import io
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_number
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, AbreastWarning, whole_number
from abreast.files import DAMAGED_ARCHIVE_ERRORS, write_for_user
from abreast.learn.runs.interface import interface_of
from abreast.settings import as_stored
from abreast.tasks import catalogue

FORMAT_VERSION = 1
_WORLDS_AT_ONCE = 256


class Demonstrations(NamedTuple):
    arrays: dict[str, np.ndarray]  # by episode, and then by step
    description: dict[str, Any]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations and actions of every step of the episodes that succeeded."""
        own = self.arrays
        used = (np.arange(own["actions"].shape[1]) < own["lengths"][:, None]) & own["success"][:, None]
        return own["observations"][used], own["actions"][used]

    @staticmethod
    def open(file: str | os.PathLike[str], pictures: bool = True) -> "Demonstrations":
        try:
            with np.load(Path(file).expanduser(), allow_pickle=False) as stored:
                description = json.loads(str(stored["description"]))
                if (version := description["format_version"]) != FORMAT_VERSION:
                    raise AbreastError(
                        f"{file} has format version {version}, and not {FORMAT_VERSION}. Upgrade abreast."
                    )
                arrays = {
                    name: stored[name] for name in stored if name != "description" and (pictures or "." not in name)
                }
            found, interface = Demonstrations(arrays, description), description["interface"]
            if arrays["success"].dtype != bool or arrays["actions"].ndim != 3:
                raise ValueError("success must be bools, and actions by episode and step")
            for own, size in zip(found.pairs(), ("observation_size", "action_size"), strict=True):
                if own.shape[1:] != (interface[size],) or not np.isfinite(own).all():
                    raise ValueError(f"its numbers are not finite, or differ from its {size}")
        except FileNotFoundError:
            raise AbreastError(f"{file} does not exist. Make it with: abreast demonstrate TASK --out {file}") from None
        except DAMAGED_ARCHIVE_ERRORS as error:
            raise AbreastError(
                f"{file} is not a sound file of demonstrations ({error!r:.120}). Make it again."
            ) from None
        return found


def demonstrate(
    task: Any,
    out: str | os.PathLike[str],
    episodes: int = 2048,
    *,
    config: Any = None,
    noise: float = 0.3,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Demonstrations:
    """Run a task's expert, each episode in a world of its own, and write all that happens to a .npz file.

    Args:
        noise: the most that is added to the actions that are carried out, as a standard deviation. The expert's own
            are recorded, so the file shows how it recovers (Laskey and others 2017).
        progress: called with the numbers of episodes so far, and of those that succeeded.
    """
    built, path = catalogue.build(task, config), Path(out).expanduser()
    episodes, noise, seed = (
        whole_number("episodes", episodes, 1),
        finite_number("noise", noise, 0),
        whole_number("seed", seed, 0),
    )
    if getattr(built, "expert", None) is None or built.agents:
        raise AbreastError(f"{built.name!r} has no expert to demonstrate it, or has a team. Give the Task an expert=.")
    if path.exists():
        raise AbreastError(f"{path} exists. Give a new file, or remove that one.")
    if path.suffix != ".npz" or not path.absolute().parent.is_dir():
        raise AbreastError(f"{path} must be a new file that ends in .npz, in a folder that exists.")
    env, rng = (
        TaskEnv(built, min(episodes, _WORLDS_AT_ONCE), K.get_device(device, threads)),
        np.random.default_rng(seed),
    )
    batches: list[dict[str, np.ndarray]] = []
    for first in range(0, episodes, env.num_envs):
        batches.append({name: own[: episodes - first] for name, own in _episodes(env, rng, noise).items()})
        if progress:
            progress(min(first + env.num_envs, episodes), sum(int(own["success"].sum()) for own in batches))
    arrays = {name: np.concatenate([own[name] for own in batches]) for name in batches[0]}
    if (share := arrays["success"].mean()) < 0.5:
        message = f"The expert succeeded in {share:.0%} of the episodes, and only those are cloned. Ease the settings."
        warnings.warn(message, AbreastWarning, stacklevel=2)
    description = {
        "format_version": FORMAT_VERSION,
        "task_config": as_stored(built.config),
        "seed": seed,
        "noise": noise,
    }
    text = json.dumps(description | {"joint_names": built.model.joint_names, "interface": interface_of(built)})
    np.savez_compressed(content := io.BytesIO(), description=text, allow_pickle=False, **arrays)
    write_for_user(path, content.getvalue())
    return Demonstrations(arrays, json.loads(text))


def _episodes(env: TaskEnv, rng: np.random.Generator, noise: float) -> dict[str, np.ndarray]:
    task, worlds, host = env.task, env.num_envs, env.device.to_numpy
    observations, _ = env.reset(seed=int(rng.integers(2**62)))
    assert task.expert is not None
    expert, spreads, steps = task.expert(env), noise * rng.uniform(size=(worlds, 1)), defaultdict(list)
    running, lengths, success = np.ones(worlds, bool), np.zeros(worlds, np.int32), np.zeros(worlds, bool)
    for _ in range(task.episode_steps):
        actions = np.asarray(expert(observations), np.float32)
        if actions.shape != env.action_space.shape or not np.isfinite(actions).all():
            raise AbreastError(
                f"The expert must give finite actions of shape {env.action_space.shape}, not {actions.shape}."
            )
        actions = actions.clip(-task.action_limit, task.action_limit)
        executed = (
            (actions + spreads * rng.normal(size=actions.shape))
            .clip(-task.action_limit, task.action_limit)
            .astype(np.float32)
        )
        seen = {"observations": observations, "qpos": env.qpos, "qvel": env.qvel}
        now = {name: np.array(host(own)) for name, own in seen.items()} | _pictures(env)
        observations, rewards, terminated, truncated, info = env.step(executed)
        for name, values in (now | {"actions": actions, "executed": executed, "rewards": host(rewards)}).items():
            steps[name].append(values * running.reshape(-1, *[1] * (values.ndim - 1)))
        ended = running & (host(terminated) | host(truncated))
        good = host(info["outcomes"]["success"]) > 0.5 if "success" in task.outcomes else ~host(terminated)
        lengths, success, running = lengths + running, success | (ended & good), running & ~ended
    return {name: np.stack(own, axis=1) for name, own in steps.items()} | {"lengths": lengths, "success": success}


def _pictures(env: TaskEnv) -> dict[str, np.ndarray]:
    found = {}
    for name, sensor in env.sensors.items():
        for part in {"rgb", "depth"} & set(getattr(sensor, "pictures", ())):
            values = env.device.to_numpy(getattr(env.read(name), part))
            found[f"{name}.{part}"] = (
                (255 * values.clip(0, 1)).round().astype(np.uint8) if part == "rgb" else values.astype(np.float16)
            )
    return found
