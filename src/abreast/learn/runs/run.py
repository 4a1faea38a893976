"""A run folder: settings, checkpoints and logs. docs/training.md describes its format."""

import contextlib
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from abreast.env.adapters.factories import factory_of
from abreast.env.recipe import NetworkFactory
from abreast.env.task import Task
from abreast.errors import AbreastError, AbreastWarning, import_extra
from abreast.files import write_atomically
from abreast.learn.registry import algorithm_names, find_algorithm
from abreast.learn.runs.checkpoints import FORMAT_VERSION, Checkpoint, require_known_version
from abreast.learn.runs.inputs import PolicyInputs
from abreast.learn.runs.interface import recorded_spec, require_same_interface
from abreast.settings import completed, updated
from abreast.tasks import catalogue
from abreast.version import __version__

if TYPE_CHECKING:
    from abreast.learn.networks.policy import Policy

LOCK_FILE = ".lock"
_CHECKPOINTS_KEPT = 3


class PolicyRecord(NamedTuple):
    """What a run records, besides its interface, so that its policy can be rebuilt without its algorithm."""

    hidden: tuple[int, ...]
    memory: int
    distribution: str
    choices: tuple[int, ...]

    @staticmethod
    def of(policy: "Policy") -> "PolicyRecord":
        distribution = policy.distribution_config
        return PolicyRecord(tuple(policy.config.hidden), policy.config.memory, distribution.name, distribution.choices)

    @staticmethod
    def from_run_json(record: dict[str, Any]) -> "PolicyRecord":
        """Read it from the contents of a run.json of any version."""
        if record["format_version"] == 1:
            # Every policy was Gaussian then. In a discrete space, the greatest of its actions chose the option.
            settings = record["settings"]
            distribution = "squashed_gaussian" if record["algo"] == "sac" else "gaussian"
            return PolicyRecord(tuple(settings["hidden"]), settings.get("memory", 0), distribution, ())
        policy = record["policy"]
        return PolicyRecord(tuple(policy["hidden"]), policy["memory"], policy["distribution"], tuple(policy["choices"]))


@dataclasses.dataclass(frozen=True)
class Run:
    """A folder that holds a trained policy. `ab.train` returns one, and `ab.Run.open(folder)` gets it back later."""

    folder: Path
    task_name: str
    task_config: dict[str, Any] | None
    seed: int
    algo: str
    settings: Any  # the algorithm's, such as a `PPOConfig`; or a dict, if that algorithm is not registered
    task_origin: str = "abreast"  # or "object", or the Python file that the task came from
    robot_digest: str = ""
    interface: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    given_task: Any = dataclasses.field(default=None, repr=False, compare=False)  # the user's object or file
    start: str | None = None  # the folder of the run whose policy this one began with
    policy_record: PolicyRecord | None = None  # A new run has none until its learner has been made.
    inputs: PolicyInputs = dataclasses.field(default_factory=PolicyInputs)

    @staticmethod
    def given(run: "Run | str | os.PathLike[str]", task: Task | str | None) -> "Run":
        """Return the run that a caller gave as an object or a folder, with the task that the caller gave."""
        if not isinstance(run, Run):
            return Run.open(run, task)
        return run if task is None else dataclasses.replace(run, given_task=task)

    @staticmethod
    def open(folder: str | os.PathLike[str], task: Task | str | None = None) -> "Run":
        """Open a run. It holds no code, so one on your own task needs that `task` again, as an object or a file."""
        path = Path(folder) / "run.json"
        if not os.path.exists(path):
            raise AbreastError(f"{folder} is not a run: it has no run.json. Give the folder that was passed to --out.")
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            require_known_version(path, record["format_version"])
            settings: Any = dict(record["settings"])
            if record["algo"] in algorithm_names():
                settings = updated(find_algorithm(record["algo"]).settings_class(), settings)
            return Run(
                folder=Path(folder),
                task_name=str(record["task"]),
                task_config=record["task_config"],
                seed=int(record["seed"]),
                algo=str(record["algo"]),
                settings=settings,
                task_origin=str(record["task_origin"]),
                robot_digest=str(record["robot_digest"]),
                interface=dict(record["interface"]),
                given_task=task,
                start=str(record["start"]) if record.get("start") else None,
                policy_record=PolicyRecord.from_run_json(record),
                inputs=PolicyInputs(**record.get("inputs", {})),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise AbreastError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def write_settings(self) -> None:
        """Write run.json."""
        assert self.policy_record is not None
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
            "policy": self.policy_record._asdict(),
            "inputs": self.inputs._asdict(),
        }
        self.write("run.json", json.dumps(record, indent=2).encode() + b"\n")

    def remove_partial_files(self) -> None:
        """Remove the half-written files that a killed trainer leaves."""
        for path in (*self.folder.glob(".*.partial"), *self.folder.glob("checkpoints/.*.partial")):
            path.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        """Replace a file in the folder atomically."""
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise AbreastError(
                f"{path} cannot be written: {error.strerror}. What was saved before is intact."
            ) from None

    def task(self, config: Any = None) -> Any:
        """Build the task that the run was trained on. `config` is a dict of its settings to change."""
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
        source = given or self.task_name
        stored = self.task_config if isinstance(source, str) else None
        if isinstance(stored, dict) and (defaults := catalogue.entry(source).config):
            stored = completed(defaults, stored)
        task = self.inputs.applied_to(catalogue.build_any(source, stored))
        factory = factory_of(task)
        if config is not None:
            task = catalogue.build_any(source, updated(factory.config, config) if factory.config else config)
            task = self.inputs.applied_to(task)
            require_same_interface(factory_of(task), self.interface, self.task_config, f"The policy in {self.folder}")
        elif factory.robot_digest() not in ("", self.robot_digest):
            message = f"The robot of {factory.name!r} has changed since {self.folder} was trained on it."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        return task

    def checkpoint_files(self) -> list[Path]:
        """Return the paths of the checkpoints, with the newest first."""
        files = (path for path in self.folder.glob("checkpoints/*.safetensors") if re.fullmatch(r"[0-9]+", path.stem))
        return sorted(files, key=lambda path: -int(path.stem))

    def save(self, checkpoint: Checkpoint, alone: bool = False) -> None:
        """Write a checkpoint, and remove all but the latest few before it, or with `alone` all the others."""
        iteration = len(checkpoint.history)
        self.write(f"checkpoints/{iteration:06}.safetensors", checkpoint.to_bytes())
        others = [path for path in self.checkpoint_files() if int(path.stem) != iteration]
        earlier = [path for path in others if int(path.stem) < iteration]
        for path in others if alone else earlier[_CHECKPOINTS_KEPT - 1 :]:
            with contextlib.suppress(OSError):  # Windows removes no file that is being read. A later save will.
                path.unlink()

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is not damaged, or None if none was ever written."""
        import_extra("torch", "learn")
        files = self.checkpoint_files()
        for path in files:
            try:
                return Checkpoint.read(path)
            except (OSError, KeyError, ValueError) as error:
                warnings.warn(f"{path} is damaged ({error}), so it is passed over.", AbreastWarning, stacklevel=2)
        if files:
            raise AbreastError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a copy, or train again."
            )
        return None

    def policy(self) -> Callable[..., np.ndarray]:
        """Return the latest policy, without exploration, as a function from observations (..., n) to actions.

        A recurrent one remembers from call to call. Its second argument says which worlds have begun a new episode.
        For one of Gymnasium's environments, it takes and gives that environment's own batches.
        """
        network = self.network()
        from abreast.learn.networks.numpy_policy import NumpyPolicy  # `network` has checked that PyTorch is installed.

        return NumpyPolicy(network, recorded_spec(self.interface) or factory_of(self.task()).env_spec)

    def network(self, custom: NetworkFactory | None = None) -> "Policy":
        """Return the latest policy as a PyTorch module. Giving the task's `custom` network saves building it."""
        checkpoint = self.latest()
        if checkpoint is None or self.policy_record is None:
            raise AbreastError(f"{self.folder} has no checkpoint yet. Continue its training with --resume.")
        import torch

        from abreast.learn.networks.network import NetworkConfig
        from abreast.learn.networks.policy import DistributionConfig, Policy
        from abreast.learn.tensors import with_prefix_removed

        record = self.policy_record
        try:
            config = NetworkConfig(
                inputs=self.interface["observation_size"],
                outputs=self.interface["action_size"],
                hidden=record.hidden,
                image_shape=self.interface["image_shape"],
                memory=record.memory,
                custom=(custom or factory_of(self.task()).recipe.network) if self.interface["own_network"] else None,
            )
            distribution = DistributionConfig(record.distribution, record.choices, self.interface["action_limit"])
            policy = Policy(config, torch.Generator(), distribution)
            policy.load_state_dict(with_prefix_removed(checkpoint.tensors, "policy."))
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
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.folder / LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise AbreastError(
                    f"Another process is training in {self.folder}. Stop it, or choose another folder."
                ) from None
            except OSError:
                pass  # Some network file systems have no locks.
            yield
