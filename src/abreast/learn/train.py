"""`ab.train`: the loop around a learner, which logs its progress and saves it in a run folder."""

import contextlib
import dataclasses
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import abreast.kernel as K
from abreast.env.adapters.factory import EnvFactory
from abreast.errors import AbreastError, import_extra
from abreast.kernel.compiler.compiling import in_background
from abreast.learn.config import BCConfig, DistilConfig, LearnerConfig, PPOConfig, SACConfig
from abreast.learn.monitors.monitor import Monitor, MonitorSettings, Recorder, is_due
from abreast.learn.registry import find_algorithm
from abreast.learn.runs.checkpoints import Checkpoint, History
from abreast.learn.runs.columns import find_columns, policy_frames
from abreast.learn.runs.run import PolicyRecord, Run
from abreast.learn.runs.starting import TrainRequest, check_shares, new_run, refuse_existing, restart_mark, resumed_run

if TYPE_CHECKING:
    from abreast.learn.algorithms.learner import Learner

Progress = Callable[[dict[str, float], int], None]  # It gets an iteration's record, and the number of iterations.

# Windows sends no SIGTERM. There, one process asks another to stop with Ctrl-Break.
if sys.platform == "win32":
    _STOP_SIGNALS = signal.SIGINT, signal.SIGBREAK
else:
    _STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_SAVE_SECONDS = 20.0


class Saved(KeyboardInterrupt):
    """Training was interrupted, and its latest iteration is saved."""


def train(
    task: Any,
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    algo: str | None = None,
    resume: bool = False,
    config: Any = None,
    ppo: PPOConfig | dict[str, Any] | None = None,
    sac: SACConfig | dict[str, Any] | None = None,
    bc: BCConfig | dict[str, Any] | None = None,
    distil: DistilConfig | dict[str, Any] | None = None,
    settings: LearnerConfig | dict[str, Any] | None = None,
    start: Run | str | os.PathLike[str] | None = None,
    history: int | None = None,
    privileged: bool = False,
    device: str = "cpu",
    learner_device: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    evaluations: int = 0,
    videos: int = 0,
    record: Recorder | None = None,
    wandb: str | None = None,
) -> Run:
    """Train a policy, and keep it in the folder `out`. Ctrl-C saves, then raises `KeyboardInterrupt`.

    Under `torchrun`, every rank calls this, and they share the worlds out.

    Args:
        task: a name, a `Task` of your own, or the Python file that defines one. It may also be one of Gymnasium's
            environments: "gymnasium:ID", or a vector environment.
        seed: 0 by default.
        algo: "ppo", which is the default, "appo", "grpo", "sac", "bc", "distil", or one that you have registered.
        resume: continue the run in `out`, with its settings. Only the number of samples may change.
        config: the task's settings, or a dict of those to change.
        ppo, sac, bc, distil: the learner's settings, or a dict of those to change. "appo" and "grpo" take `ppo`.
        settings: the same, for whichever algorithm is used.
        start: a run whose policy to begin with, such as a clone. Its settings become the defaults. The task may have
            more observation terms or more history than it had.
        history: how many steps of each observation the policy sees, in place of the task's number.
        privileged: train a teacher, which sees the present value of every term, even a privileged one, and no images.
        device: where the physics runs: "cpu" or "cuda".
        learner_device: any PyTorch device. By default, the same as the physics.
        progress: called after each iteration with its statistics and the number of iterations in all.
        evaluations: how many times to score the policy during the run. The scores then choose the one in `out`/best.
        videos: how many videos to write into `out`/videos during the run.
        record: writes each of them, given the run and a path: `ab.record`, or a `functools.partial` of it.
        wandb: also log to this project of Weights & Biases, as PROJECT or ENTITY/PROJECT.
    """
    first_rank = int(os.environ.get("RANK", 0)) == 0
    groups = {"ppo": ppo, "sac": sac, "bc": bc, "distil": distil}
    request = TrainRequest(task, Path(out), seed, algo, config, groups, settings, start, history, privileged)
    watching = MonitorSettings(evaluations, videos, record, wandb)
    mark = restart_mark(request.out)
    resume = resume or (mark is not None and mark.exists())
    if not resume:
        refuse_existing(request.out)
    run, factory = resumed_run(request) if resume else new_run(request)
    watching.check(factory)
    if first_rank:
        for note in factory.notes:
            logging.getLogger("abreast").info(note)

    with _learner_for(run, factory, device, learner_device, threads) as learner:
        run = dataclasses.replace(run, policy_record=PolicyRecord.of(learner.policy))
        with run.locked() if first_rank else contextlib.nullcontext(), _deferred_stop() as stop:
            if not resume:
                refuse_existing(run.folder)  # This is checked again, now that no other trainer can be starting.
            records = _restore(run, factory, learner)
            if mark is not None:
                mark.touch()
            learner.ranks.barrier()  # No rank writes until all have read.
            learner.check_budget(run.settings.iterations - len(records))
            watcher = Monitor(run, factory, watching, records, learner) if first_rank else contextlib.nullcontext()
            with watcher as monitor:
                stopped = _iterate(learner, records, stop, monitor, videos, progress)
            learner.ranks.barrier()  # So the run is whole when any rank returns.
            if stopped:
                raise Saved
    return run


@contextlib.contextmanager
def _learner_for(
    run: Run, factory: EnvFactory, device: str, learner_device: str | None, threads: int | None
) -> Iterator["Learner"]:
    """Make this rank's environment and learner, and hold PyTorch to one thread while they are in use."""
    rank_count = int(os.environ.get("WORLD_SIZE", 1))
    check_shares(run, rank_count)
    if threads is None:
        threads = max(1, K.Cpu().threads // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    cpu = K.Cpu(threads)
    physics = cpu if device == "cpu" else K.get_device(_on_this_rank(device))

    # LLVM compiles the environment while Python imports PyTorch.
    with in_background(lambda: factory.make(run.settings.worlds // rank_count, physics)) as making:
        for module in ("torch", "safetensors", "tensorboard", "matplotlib.figure"):
            import_extra(module, "learn")
        import torch

        from abreast.learn.algorithms.learner import LearnerSetup
        from abreast.learn.ranks import join_ranks
        from abreast.learn.team import SharedTeam
        from abreast.learn.tensors import torch_device

        learner_class = find_algorithm(run.algo).load_learner()
        tensor_device = torch_device(_on_this_rank(learner_device or physics.name))
    env = making.result()
    if not isinstance(env.env_spec.action_space, learner_class.action_spaces):
        accepted = " or ".join(space.__name__ for space in learner_class.action_spaces)
        raise AbreastError(f"{run.algo} cannot act in {env.env_spec.action_space}. It takes {accepted}. Use ppo.")
    setup = LearnerSetup(
        env=SharedTeam(env, tensor_device) if env.env_spec.agents else env,
        config=run.settings,
        seed=run.seed,
        device=tensor_device,
        cpu=cpu,
        ranks=join_ranks(tensor_device),
        factory=factory,
        distribution=run.policy_record.distribution if run.policy_record else None,
    )

    # The heavy work is in abreast's kernels. PyTorch's idle threads would spin, and take the cores from them.
    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        learner = learner_class(setup)
        learner.check_complete()
        yield learner
    finally:
        torch.set_num_threads(torch_threads)


def _on_this_rank(device: str) -> str:
    """Under torchrun, "cuda" is the GPU of this process's local rank."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" and "LOCAL_RANK" in os.environ else device


def _restore(run: Run, factory: EnvFactory, learner: "Learner") -> History:
    """Load the run's latest checkpoint, or else the policy that it starts from. Return the iterations so far."""
    checkpoint = run.latest()
    if checkpoint is None:
        if run.start:
            start = Run.open(run.start, run.given_task)
            columns = find_columns(policy_frames(start.interface), policy_frames(run.interface), run.start)
            learner.start_from(start.network(factory.recipe.network), columns)
        return []
    if all(name.startswith("policy.") for name in checkpoint.tensors):
        raise AbreastError(f"{run.folder} holds only a policy. Resume the run above it, or --start from it.")
    if run.start:
        learner.start_from(None)
    if len(checkpoint.history) > run.settings.iterations:
        raise AbreastError(
            f"The run in {run.folder} already has {checkpoint.history[-1]['samples']:,} samples. Ask for more."
        )
    try:
        learner.set_state(checkpoint.tensors)
    except (AbreastError, KeyError, RuntimeError, ValueError, ZeroDivisionError) as error:
        raise AbreastError(f"The checkpoint in {run.folder} does not fit this task: {error}") from None
    return checkpoint.history


def _iterate(
    learner: "Learner",
    history: History,
    stop: threading.Event,
    monitor: Monitor | None,
    videos: int,
    progress: Progress | None,
) -> bool:
    """Run the remaining iterations, and return whether `stop` cut them short. Only the first rank has a monitor."""
    total = learner.config.iterations
    saved_at = time.perf_counter()
    stopping = False
    while len(history) < total and not stopping:
        history.append(_timed_iteration(learner, history))
        if monitor:
            monitor.after_iteration()
        if monitor and progress:
            progress(history[-1], total)
        now = time.perf_counter()
        stopping, save_is_due = learner.ranks.any(stop.is_set(), now - saved_at > _SAVE_SECONDS)
        if stopping or save_is_due or len(history) == total or is_due(videos, len(history), total):
            state = learner.get_state()  # Every rank takes part.
            if monitor:
                monitor.save(Checkpoint(state, history))
            saved_at = time.perf_counter()
    return stopping


def _timed_iteration(learner: "Learner", history: History) -> dict[str, float]:
    """Run one iteration, and return its record for the history."""
    started_at = time.perf_counter()
    statistics = learner.iterate(len(history) / learner.config.iterations)
    seconds = time.perf_counter() - started_at
    if not isinstance(statistics, Mapping):
        owner = type(learner).__name__
        raise AbreastError(f"{owner}.iterate must return a dict of numbers to log, or {{}}, not {statistics!r:.80}.")
    iteration = len(history) + 1
    samples = learner.config.samples_per_iteration
    return {
        "iteration": iteration,
        "samples": iteration * samples,
        "seconds": seconds + (history[-1]["seconds"] if history else 0.0),
        "samples_per_second": samples / seconds,
        **learner.episode_statistics(),
        **{name: float(value) for name, value in statistics.items()},
    }


@contextlib.contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that training stops between iterations, where it can be saved."""
    stop = threading.Event()
    signals = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()

    def ask_to_stop(*_: object) -> None:
        if stop.is_set():  # The second signal stops training at once, and the last checkpoint stands.
            raise KeyboardInterrupt
        stop.set()

    previous_handlers = {number: signal.signal(number, ask_to_stop) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
