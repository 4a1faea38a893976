"""`Monitor` does all that the first rank does between iterations: it evaluates, logs, saves and records videos."""

import contextlib
import copy
import dataclasses
import logging
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from abreast.env.adapters.factory import EnvFactory
from abreast.errors import AbreastError, AbreastWarning, import_extra, whole_number
from abreast.learn.evaluate import score
from abreast.learn.monitors.best import BestPolicy
from abreast.learn.monitors.wandb_logger import WandbLogger
from abreast.learn.runs.checkpoints import Checkpoint, History
from abreast.learn.runs.logs import RunLogger
from abreast.learn.runs.run import Run

if TYPE_CHECKING:
    from abreast.learn.algorithms.learner import Learner

Recorder = Callable[[Run, Path], None]  # It writes a video of a run's latest policy.

_EVALUATION_EPISODES = 64
_EVALUATION_SEED = 2_000_000  # It is not `ab.evaluate`'s, whose score of the best policy would then be flattered.


@dataclasses.dataclass(frozen=True)
class MonitorSettings:
    """The arguments of `ab.train` that watch a run, and do not change what it learns."""

    evaluations: int = 0
    videos: int = 0
    record: Recorder | None = None
    wandb: str | None = None

    def check(self, factory: EnvFactory) -> None:
        """Refuse now what would otherwise fail only after some training."""
        if whole_number("evaluations", self.evaluations, 0) and factory.fixed_worlds:
            raise AbreastError('Evaluations need worlds of their own. Give the environment by name: "gymnasium:ID".')
        if whole_number("videos", self.videos, 0):
            if not callable(self.record):
                raise AbreastError("videos= needs the function that makes one. Pass record=ab.record.")
            if not factory.joint_names():
                raise AbreastError(f"{factory.name} has no model to draw. Leave --videos out.")
            import_extra("imageio_ffmpeg", "view")
        if self.wandb is not None:
            if not isinstance(self.wandb, str) or not all(self.wandb.split("/")) or self.wandb.count("/") > 1:
                raise AbreastError(f"--wandb takes PROJECT or ENTITY/PROJECT, not {self.wandb!r}.")
            import_extra("wandb", "wandb")


def is_due(count: int, iteration: int, iterations: int) -> bool:
    """Return whether one of `count` evenly spaced events follows this iteration. The last follows the last one."""
    return iteration * count // iterations > (iteration - 1) * count // iterations


class Monitor:
    """A context manager for one sitting of a run. `history` is the list to which the trainer appends."""

    def __init__(
        self, run: Run, factory: EnvFactory, settings: MonitorSettings, history: History, learner: "Learner"
    ) -> None:
        self._run = run
        self._settings = settings
        self._history = history
        self._policy = learner.policy
        run.remove_partial_files()
        run.write_settings()
        settling = math.ceil((factory.env_spec.episode_steps or 0) / run.settings.steps)
        self._best = BestPolicy(run, learner.policy, settling, evaluated=settings.evaluations > 0)
        self._evaluation_env = factory.make(_EVALUATION_EPISODES, learner.cpu) if settings.evaluations else None
        self._wandb = None if settings.wandb is None else WandbLogger(run, settings.wandb)
        self._logger = RunLogger(run, history)

    def after_iteration(self) -> None:
        """Add an evaluation to the latest record if one is due, and log the record."""
        record = self._history[-1]
        if self._evaluation_env is not None and self._is_due(self._settings.evaluations):
            from abreast.learn.networks.numpy_policy import NumpyPolicy  # It imports PyTorch.

            policy = self._policy
            on_cpu = policy if policy.normaliser.mean.is_cpu else copy.deepcopy(policy).cpu()
            env = self._evaluation_env
            scores = score(env, NumpyPolicy(on_cpu, env.env_spec), _EVALUATION_SEED)
            record |= {f"eval/{name}": value for name, value in scores.items()}
        self._best.consider(self._history)
        self._logger.add(record)
        if self._wandb:
            self._wandb.add(record)

    def save(self, checkpoint: Checkpoint) -> None:
        """Write the checkpoint and the best policy, and then a video if one is due."""
        self._run.save(checkpoint)
        self._best.save()
        if self._is_due(self._settings.videos):
            self._write_video()

    def _is_due(self, count: int) -> bool:
        return is_due(count, len(self._history), self._run.settings.iterations)

    def _write_video(self) -> None:
        assert self._settings.record
        samples = self._history[-1]["samples"]
        path = self._run.folder / "videos" / f"{samples:011}.mp4"
        logging.getLogger("abreast").info(f"Recording {path}")
        try:
            path.parent.mkdir(exist_ok=True)
            self._settings.record(self._run, path)
        except (AbreastError, OSError) as error:  # A video is not worth the rest of the training.
            warnings.warn(f"Training goes on without the video {path}: {error}", AbreastWarning, stacklevel=2)
            return
        if self._wandb:
            self._wandb.add_video(path, samples)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with contextlib.suppress(AbreastError):  # Something is unsaved only after an error, which is the one to report.
            self._best.save()
        try:
            self._logger.__exit__(failure)
        finally:
            if self._wandb:
                self._wandb.close(failed=failure is not None)
