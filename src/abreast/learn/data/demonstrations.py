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
from gymnasium.vector.utils import batch_space

import abreast.kernel as K
from abreast.arrays import finite_number
from abreast.env.adapters.factories import factory_of
from abreast.env.adapters.factory import EnvFactory
from abreast.env.spec import EnvSpec, LearnerEnv, flatten_batch
from abreast.errors import AbreastError, AbreastWarning, whole_number
from abreast.files import DAMAGED_ARCHIVE_ERRORS, write_user_file
from abreast.settings import as_stored
from abreast.tasks import catalogue

FORMAT_VERSION = 1
_WORLDS_AT_ONCE = 256


class Demonstrations(NamedTuple):
    """The contents of a file of demonstrations."""

    arrays: dict[str, np.ndarray]  # by episode, and then by step
    description: dict[str, Any]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the observations and the flat actions of every step of the episodes that succeeded."""
        arrays = self.arrays
        in_episode = np.arange(arrays["actions"].shape[1]) < arrays["lengths"][:, None]
        used = in_episode & arrays["success"][:, None]
        return arrays["observations"][used], arrays["actions"][used]

    @staticmethod
    def open(file: str | os.PathLike[str], pictures: bool = True) -> "Demonstrations":
        """Read and check a file. Without `pictures`, the cameras' arrays, whose names have a dot, are left out."""
        try:
            with np.load(Path(file).expanduser(), allow_pickle=False) as stored:
                description = json.loads(str(stored["description"]))
                if (version := description["format_version"]) != FORMAT_VERSION:
                    raise AbreastError(
                        f"{file} has format version {version}, and not {FORMAT_VERSION}. Upgrade abreast."
                    )
                names = [name for name in stored if name != "description" and (pictures or "." not in name)]
                demonstrations = Demonstrations({name: stored[name] for name in names}, description)
            demonstrations._check()
        except FileNotFoundError:
            raise AbreastError(f"{file} does not exist. Make it with: abreast demonstrate TASK --out {file}") from None
        except DAMAGED_ARCHIVE_ERRORS as error:
            raise AbreastError(
                f"{file} is not a sound file of demonstrations ({error!r:.120}). Make it again."
            ) from None
        return demonstrations

    def _check(self) -> None:
        if self.arrays["success"].dtype != bool or self.arrays["actions"].ndim != 3:
            raise ValueError("success must be bools, and actions by episode and step")
        for values, size in zip(self.pairs(), ("observation_size", "action_size"), strict=True):
            if values.shape[1:] != (self.description["interface"][size],) or not np.isfinite(values).all():
                raise ValueError(f"its numbers are not finite, or differ from its {size}")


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
        noise: the greatest standard deviation of the noise on the actions that are carried out. For discrete actions,
            it is the greatest probability of a random one. The expert's own actions are what is cloned, so the file
            shows how to recover (Laskey et al. 2017).
        progress: called with the numbers of episodes so far, and of those that succeeded.
    """
    factory = factory_of(catalogue.build(task, config))
    path = Path(out).expanduser()
    episodes = whole_number("episodes", episodes, 1)
    noise = finite_number("noise", noise, 0)
    seed = whole_number("seed", seed, 0)
    if factory.expert is None or factory.env_spec.agents:
        raise AbreastError(
            f"{factory.name!r} has no expert to demonstrate it, or has a team. Give the Task an expert=."
        )
    if path.exists():
        raise AbreastError(f"{path} exists. Give a new file, or remove that one.")
    if path.suffix != ".npz" or not path.absolute().parent.is_dir():
        raise AbreastError(f"{path} must be a new file that ends in .npz, in a folder that exists.")

    env = factory.make(min(episodes, _WORLDS_AT_ONCE), K.get_device(device, threads))
    rng = np.random.default_rng(seed)
    batches: list[dict[str, np.ndarray]] = []
    for first in range(0, episodes, env.num_envs):
        recorded = _record_episodes(factory, env, rng, noise)
        batches.append({name: values[: episodes - first] for name, values in recorded.items()})
        if progress:
            progress(min(first + env.num_envs, episodes), sum(int(batch["success"].sum()) for batch in batches))
    arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    if (share := arrays["success"].mean()) < 0.5:
        message = f"The expert succeeded in {share:.0%} of the episodes, and only those are cloned. Ease the settings."
        warnings.warn(message, AbreastWarning, stacklevel=2)

    description = {
        "format_version": FORMAT_VERSION,
        "task_config": as_stored(factory.config),
        "seed": seed,
        "noise": noise,
        "joint_names": factory.joint_names(),
        "interface": factory.interface(),
    }
    content = io.BytesIO()
    np.savez_compressed(content, description=json.dumps(description), allow_pickle=False, **arrays)
    write_user_file(path, content.getvalue())
    return Demonstrations(arrays, description)


def _record_episodes(
    factory: EnvFactory, env: LearnerEnv, rng: np.random.Generator, noise: float
) -> dict[str, np.ndarray]:
    """Return the file's arrays for one episode in each world."""
    spec = env.env_spec
    to_numpy = env.device.to_numpy
    assert factory.expert is not None and spec.episode_steps is not None
    observations, _ = env.reset(seed=int(rng.integers(2**62)))
    expert = factory.expert(env)
    noise_levels = noise * rng.uniform(size=env.num_envs)
    perturb = _perturbed_discrete if spec.is_discrete else _perturbed_continuous
    running = np.ones(env.num_envs, bool)
    lengths = np.zeros(env.num_envs, np.int32)
    success = np.zeros(env.num_envs, bool)
    columns = defaultdict(list)
    for _ in range(spec.episode_steps):
        actions, executed = perturb(spec, expert(observations), noise_levels, rng)
        record = {"observations": np.array(to_numpy(observations)), **factory.recorded_state(env)}
        observations, rewards, terminated, truncated, info = env.step(executed)
        record["actions"] = flatten_batch(spec.action_space, actions)
        record["executed"] = flatten_batch(spec.action_space, executed)
        record["rewards"] = to_numpy(rewards)
        for name, values in record.items():
            columns[name].append(values * running.reshape(-1, *[1] * (values.ndim - 1)))  # zeros after the end
        ended = running & (to_numpy(terminated) | to_numpy(truncated))
        succeeded = to_numpy(info["outcomes"]["success"]) > 0.5 if "success" in spec.outcomes else ~to_numpy(terminated)
        lengths += running
        success |= ended & succeeded
        running &= ~ended
    arrays = {name: np.stack(steps, axis=1) for name, steps in columns.items()}
    return arrays | {"lengths": lengths, "success": success}


def _perturbed_continuous(
    spec: EnvSpec, given: Any, deviations: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expert's actions, and the same with Gaussian noise. Both are clipped to the limit."""
    actions = np.asarray(given, np.float32)
    shape = (len(deviations), spec.action_size)
    if actions.shape != shape or not np.isfinite(actions).all():
        raise AbreastError(f"The expert must give finite actions of shape {shape}, not {actions.shape}.")
    actions = actions.clip(-spec.action_limit, spec.action_limit)
    noisy = actions + deviations[:, None] * rng.normal(size=shape)
    return actions, noisy.clip(-spec.action_limit, spec.action_limit).astype(np.float32)


def _perturbed_discrete(
    spec: EnvSpec, given: Any, probabilities: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expert's actions, and the same with each world's replaced by a random one with some probability."""
    space = batch_space(spec.action_space, len(probabilities))
    actions = np.asarray(given).astype(space.dtype)
    if not space.contains(actions) or not np.array_equal(actions, given):
        raise AbreastError(f"The expert must give one action of {spec.action_space} for each world.")
    space.seed(int(rng.integers(2**31)))
    replaced = rng.uniform(size=len(actions)) < probabilities
    executed = actions.copy()
    executed[replaced] = space.sample()[replaced]
    return actions, executed
