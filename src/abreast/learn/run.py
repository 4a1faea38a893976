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
from typing import Any, NamedTuple

import numpy as np

from abreast import __version__
from abreast.errors import AbreastError, AbreastWarning, import_extra
from abreast.files import write_atomically
from abreast.learn.config import PPOConfig
from abreast.settings import updated
from abreast.tasks.registry import build
from abreast.tasks.task import Task

FORMAT_VERSION = 1
_CHECKPOINTS_KEPT = 3


class Checkpoint(NamedTuple):
    tensors: dict[str, Any]
    history: list[dict[str, float]]  # one record for each iteration so far


@dataclasses.dataclass(frozen=True)
class Run:
    """What `ab.train` returns. `Run.open(folder)` gets it back later."""

    folder: Path
    task_name: str
    task_config: dict[str, Any] | None  # None if the task was the user's own object
    seed: int
    ppo: PPOConfig
    own_task: Task | None = dataclasses.field(default=None, repr=False, compare=False)

    @staticmethod
    def open(folder: str | os.PathLike[str], task: Task | None = None) -> "Run":
        """`task` is needed if the run was trained on a `Task` object, since a folder holds no code."""
        path = Path(folder) / "run.json"
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            _check_version(path, record["format_version"])
            name, config, seed = str(record["task"]), record["task_config"], int(record["seed"])
            return Run(Path(folder), name, config, seed, updated(PPOConfig(), record["ppo"], "ppo."), task)
        except (FileNotFoundError, NotADirectoryError):
            raise AbreastError(
                f"{folder} is not a run: it has no run.json. Give the folder that was passed to --out."
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise AbreastError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def write_settings(self) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "abreast_version": __version__,
            "task": self.task_name,
            "task_config": self.task_config,
            "algo": "ppo",
            "seed": self.seed,
            "ppo": dataclasses.asdict(self.ppo),
        }
        self.write("run.json", json.dumps(record, indent=2).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise AbreastError(
                f"{path} cannot be written: {error.strerror}. What was saved before is intact."
            ) from None

    def task(self) -> Task:
        if self.own_task is not None:
            return self.own_task
        if self.task_config is None:
            raise AbreastError(
                f"{self.folder} was trained on a Task object, {self.task_name!r}, and a run holds no code. "
                "In Python, pass that object as task=."
            )
        return build(self.task_name, self.task_config)

    def checkpoint_files(self) -> list[Path]:
        """The newest first."""
        files = (path for path in self.folder.glob("checkpoints/*.safetensors") if re.fullmatch(r"[0-9]+", path.stem))
        return sorted(files, key=lambda path: -int(path.stem))

    def save(self, checkpoint: Checkpoint) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in checkpoint.tensors.items()}
        history = json.dumps(checkpoint.history)
        metadata = {"format_version": str(FORMAT_VERSION), "history": history, "sha256": _digest(tensors, history)}
        iteration = len(checkpoint.history)
        self.write(
            f"checkpoints/{iteration:06}.safetensors",
            import_extra("safetensors.torch", "learn").save(tensors, metadata),
        )
        for old in [path for path in self.checkpoint_files() if int(path.stem) <= iteration][_CHECKPOINTS_KEPT:]:
            old.unlink(missing_ok=True)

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

    def policy(self) -> Callable[[Any], np.ndarray]:
        """The latest policy, without exploration noise: from observations (..., n) to actions."""
        checkpoint = self.latest()
        if checkpoint is None:
            raise AbreastError(f"{self.folder} has no checkpoint yet. Continue its training with --resume.")
        from abreast.learn.networks import Policy

        return Policy.restored(checkpoint.tensors).act

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second trainer out of the folder."""
        import fcntl

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            handle = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise AbreastError(f"The folder {self.folder} cannot be made: {error.strerror}. Choose another.") from None
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AbreastError(
                    f"Another process is training in {self.folder}. Stop it, or choose another folder."
                ) from None
            except OSError:
                pass  # Some network file systems have no locks.
            yield
        finally:
            os.close(handle)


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
