"""A run folder: settings, checkpoints and logs. docs/training.md describes its format."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from abreast.version import __version__
from abreast.errors import AbreastError, AbreastWarning, import_extra
from abreast.files import write_atomically
from abreast.learn.config import ALGORITHMS, SETTINGS
from abreast.learn.runs.interface import digest_of, require_same_interface
from abreast.settings import updated
from abreast.tasks import catalogue
from abreast.env.task import Task

if TYPE_CHECKING:
    from abreast.learn.networks.modules import Policy

FORMAT_VERSION = 1
LOCK_FILE = ".lock"
_CHECKPOINTS_KEPT = 3


class Checkpoint(NamedTuple):
    tensors: dict[str, Any]
    history: list[dict[str, float]]  # one record for each iteration so far


@dataclasses.dataclass(frozen=True)
class Run:
    """What `ab.train` returns. `ab.Run.open(folder)` gets it back later."""

    folder: Path
    task_name: str
    task_config: dict[str, Any] | None
    seed: int
    algo: str
    settings: Any  # the learner's: a `PPOConfig`, an `SACConfig` or a `BCConfig`
    task_origin: str = "abreast"  # or "object", or the Python file that the task came from
    robot_digest: str = ""
    interface: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    given_task: Any = dataclasses.field(default=None, repr=False, compare=False)
    start: str | None = None  # the run whose policy this one began with

    @staticmethod
    def given(run: "Run | str | os.PathLike[str]", task: Task | str | None) -> "Run":
        if not isinstance(run, Run):
            return Run.open(run, task)
        return run if task is None else dataclasses.replace(run, given_task=task)

    @staticmethod
    def open(folder: str | os.PathLike[str], task: Task | str | None = None) -> "Run":
        """A folder holds no code, so a run on your own task needs that `task` again: the object, or its Python file."""
        path = Path(folder) / "run.json"
        if not os.path.exists(path):
            raise AbreastError(f"{folder} is not a run: it has no run.json. Give the folder that was passed to --out.")
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            _check_version(path, record["format_version"])
            name, config, seed = str(record["task"]), record["task_config"], int(record["seed"])
            origin, digest = str(record["task_origin"]), str(record["robot_digest"])
            return Run(
                Path(folder),
                name,
                config,
                seed,
                record["algo"],
                updated(SETTINGS[ALGORITHMS[record["algo"]]](), record["settings"]),
                origin,
                digest,
                dict(record["interface"]),
                task,
                record.get("start") and str(record["start"]),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise AbreastError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def write_settings(self) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "abreast_version": __version__,
            "task": self.task_name,
            "task_config": self.task_config,
            "task_origin": self.task_origin,
            "robot_digest": self.robot_digest,
            "interface": self.interface,
            "algo": self.algo,
            "seed": self.seed,
            "start": self.start,
            "settings": dataclasses.asdict(self.settings),
        }
        self.write("run.json", json.dumps(record, indent=2).encode() + b"\n")

    def remove_litter(self) -> None:
        """Halves of files, which a kill leaves."""
        for path in (*self.folder.glob(".*.partial"), *self.folder.glob("checkpoints/.*.partial")):
            path.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise AbreastError(
                f"{path} cannot be written: {error.strerror}. What was saved before is intact."
            ) from None

    def task(self, config: Any = None) -> Any:
        """`config` changes its settings."""
        given = self.given_task
        if given is None and (self.task_origin != "abreast" or not catalogue.is_known(self.task_name)):
            remedy = "pass that object as task=" if self.task_origin == "object" else f"add --task {self.task_origin}"
            raise AbreastError(
                f"{self.folder} was trained on a task of your own, {self.task_name!r}. "
                f"A run holds no code, and opening one runs none: {remedy}."
            )
        robot = self.task_config.get("robot") if isinstance(self.task_config, dict) and given is None else None
        if isinstance(robot, str) and os.path.isabs(robot) and not os.path.exists(robot):
            raise AbreastError(
                f'The robot of this run was at {robot}. Put it back, or correct "robot" in {self.folder / "run.json"}.'
            )
        task = catalogue.build_any(given or self.task_name, self.task_config if isinstance(given or "", str) else None)
        if config is not None:
            task = catalogue.build_any(given or self.task_name, updated(task.config, config) if task.config else config)
            require_same_interface(task, self.interface, self.task_config, f"The policy in {self.folder}")
        elif isinstance(task, Task) and digest_of(task) != self.robot_digest:
            message = f"The robot {task.model.name!r} has changed since {self.folder} was trained on it."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        return task

    def checkpoint_files(self) -> list[Path]:
        """The newest first."""
        files = (path for path in self.folder.glob("checkpoints/*.safetensors") if re.fullmatch(r"[0-9]+", path.stem))
        return sorted(files, key=lambda path: -int(path.stem))

    def save(self, checkpoint: Checkpoint) -> None:
        tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in checkpoint.tensors.items()}
        history = json.dumps(checkpoint.history)
        metadata = {"format_version": str(FORMAT_VERSION), "history": history, "sha256": _digest(tensors, history)}
        iteration = len(checkpoint.history)
        self.write(
            f"checkpoints/{iteration:06}.safetensors",
            import_extra("safetensors.torch", "learn").save(tensors, metadata),
        )
        for old in [path for path in self.checkpoint_files() if int(path.stem) <= iteration][_CHECKPOINTS_KEPT:]:
            with contextlib.suppress(OSError):  # Windows removes no file that is being read. A later save will.
                old.unlink()

    def latest(self) -> Checkpoint | None:
        """The newest sound checkpoint, or None if none was ever written."""
        import_extra("torch", "learn")
        safetensors, files = import_extra("safetensors", "learn"), self.checkpoint_files()
        for path in files:
            try:
                with safetensors.safe_open(path, "pt") as file:
                    metadata = file.metadata() or {}
                    _check_version(path, int(metadata["format_version"]))
                    tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                if metadata["sha256"] != _digest(tensors, metadata["history"]):
                    raise ValueError("its checksum is wrong")
                return Checkpoint(tensors, json.loads(metadata["history"]))
            except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
                warnings.warn(f"{path} is damaged ({error}), so it is passed over.", AbreastWarning, stacklevel=2)
        if files:
            raise AbreastError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a copy, or train again."
            )
        return None

    def policy(self) -> Callable[..., np.ndarray]:
        """The latest policy, without exploration noise: from observations (..., n) to actions.

        A recurrent one remembers from call to call. Its second argument says which worlds have begun a new episode.
        For one of Gymnasium's environments, it takes and gives that one's own batches.
        """
        from abreast.learn.networks.modules import Actor

        actor = Actor(self.network())
        if "observations" in self.interface:
            return actor
        task = self.task()
        return lambda observations, restarted=False: task.decoded(actor(task.encoded(observations), restarted))

    def network(self) -> "Policy":
        checkpoint, interface = self.latest(), self.interface
        if checkpoint is None:
            raise AbreastError(f"{self.folder} has no checkpoint yet. Continue its training with --resume.")
        import torch

        from abreast.learn.networks.modules import Design, Policy, section

        try:
            own, memory = self.task().network if interface["own_network"] else None, getattr(self.settings, "memory", 0)
            sizes = (
                interface["observation_size"],
                interface["action_size"],
                self.settings.hidden,
                interface["image_shape"],
            )
            policy = Policy(
                Design(*sizes, memory, own), torch.Generator(), limit=interface["action_limit"] * (self.algo == "sac")
            )
            policy.load_state_dict(section(checkpoint.tensors, "policy"))
        except (KeyError, RuntimeError, TypeError) as error:
            reason = " ".join(str(error).split())[:200]
            raise AbreastError(
                f"The checkpoint in {self.folder} does not fit its run.json, or this network: {reason}"
            ) from None
        return policy

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second trainer out of the folder."""
        import filelock

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AbreastError(f"The folder {self.folder} cannot be made: {error.strerror}. Choose another.") from None
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(filelock.FileLock(self.folder / LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise AbreastError(
                    f"Another process is training in {self.folder}. Stop it, or choose another folder."
                ) from None
            except OSError:
                pass  # Some network file systems have no locks.
            yield


def _check_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise AbreastError(
            f"{path} has format version {version}, but this abreast reads {FORMAT_VERSION}. Upgrade abreast."
        )


def _digest(tensors: dict[str, Any], history: str) -> str:
    digest = hashlib.sha256(history.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()
