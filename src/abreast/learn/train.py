"""`ab.train`: the loop around a learner, with its run folder."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import abreast.kernel as K
from abreast.errors import AbreastError, AbreastWarning, import_extra
from abreast.kernel.compiler.compiling import in_background
from abreast.learn.config import BCConfig, PPOConfig, SACConfig
from abreast.learn.environments import worlds_of
from abreast.learn.runs.logs import Logs
from abreast.learn.runs.run import Checkpoint, Run
from abreast.learn.runs.starting import check_shares, new_run, refuse_existing, restart_mark, resumed_run

if TYPE_CHECKING:
    from abreast.learn.algorithms.learner import Learner

Progress = Callable[[dict[str, float], int], None]  # an iteration's record, and the number of iterations in all

# Windows sends no SIGTERM. There, one process asks another to stop with Ctrl-Break.
if sys.platform == "win32":
    _STOP_SIGNALS = signal.SIGINT, signal.SIGBREAK
else:
    _STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_SAVE_SECONDS = 20.0


class Saved(KeyboardInterrupt):
    """Training was stopped, and nothing is lost."""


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
    start: Run | str | os.PathLike[str] | None = None,
    device: str = "cpu",
    learner_device: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Train a policy, and keep it in the folder `out`. Ctrl-C saves, then raises `KeyboardInterrupt`.

    Under `torchrun`, every rank calls this, and they share the worlds out.

    Args:
        task: a name, a `Task` of your own, or the Python file that defines one. Or one of Gymnasium's:
            "gymnasium:ID", or a vector environment.
        seed: 0 by default.
        algo: "ppo", which is the default, "appo", "grpo", "sac" or "bc".
        resume: continue the run in `out`, with its settings. Only the number of samples may change.
        config: the task's settings, or a dict of those to change.
        ppo, sac, bc: the learner's settings, or a dict of those to change. "appo" and "grpo" take `ppo`.
        start: a run whose policy to begin with, such as a clone.
        device: where the physics runs: "cpu" or "cuda".
        learner_device: any PyTorch device. By default, the same as the physics.
        progress: called after each iteration with its statistics and the number of iterations in all.
    """
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    mark = restart_mark(Path(out))
    resume = resume or (mark is not None and mark.exists())
    run, built = (resumed_run if resume else new_run)(
        task, Path(out), seed, algo, config, {"ppo": ppo, "sac": sac, "bc": bc}, start
    )
    check_shares(run.settings, ranks, run.algo)
    for note in built.notes if rank == 0 else ():
        logging.getLogger("abreast").info(note)
    cpu = K.Cpu(max(1, K.Cpu().threads // int(os.environ.get("LOCAL_WORLD_SIZE", 1))) if threads is None else threads)
    physics = cpu if device == "cpu" else K.get_device(_on_this_rank(device))
    # LLVM compiles while Python imports.
    with in_background(lambda: worlds_of(built, run.settings.worlds // ranks, physics)) as making:
        for module in ("torch", "safetensors", "tensorboard", "matplotlib.figure"):
            import_extra(module, "learn")
        from abreast.learn.algorithms.appo import AsynchronousPPO
        from abreast.learn.algorithms.bc import Cloning
        from abreast.learn.algorithms.grpo import GRPO
        from abreast.learn.algorithms.ppo import PPO
        from abreast.learn.algorithms.sac import SAC
        from abreast.learn.devices import torch_device
        from abreast.learn.ranks import joined
        from abreast.learn.team import SharedTeam

        learning = torch_device(_on_this_rank(learner_device or physics.name))
    env, together = SharedTeam(making.result(), learning) if built.agents else making.result(), joined(learning)

    with _one_torch_thread():
        kind: Any = {"ppo": PPO, "appo": AsynchronousPPO, "grpo": GRPO, "sac": SAC, "bc": Cloning}[run.algo]
        learner = kind(env, run.settings, run.seed, learning, cpu, together)
        with run.locked() if rank == 0 else contextlib.nullcontext(), _deferred_stop() as stop:
            if not resume:
                refuse_existing(run.folder)  # Again, now that no other trainer can be starting.
            history = _restore(run, learner)
            if mark is not None:
                mark.touch()
            together.any(False)  # No rank writes until all have read.
            if _iterate(run, learner, history, stop, progress if rank == 0 else None):
                raise Saved
    return run


def _on_this_rank(device: str) -> str:
    return f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" and "LOCAL_RANK" in os.environ else device


def _restore(run: Run, learner: "Learner") -> list[dict[str, float]]:
    checkpoint = run.latest()
    if run.start:
        learner.start_from(None if checkpoint else Run.open(run.start, run.given_task).network())  # type: ignore[attr-defined]
    if checkpoint is None:
        return []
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
    run: Run, learner: "Learner", history: list[dict[str, float]], stop: threading.Event, progress: Progress | None
) -> bool:
    """Returns whether it was stopped. Only the first rank writes."""
    total, each, saved_at = run.settings.iterations, run.settings.each, time.perf_counter()
    writes, stopping = learner.ranks.number == 0, False
    if 0 < total - len(history) <= getattr(run.settings, "warm_up", 0):
        message = "All of these iterations are SAC's warm-up, so nothing will be learnt. Ask for more samples."
        warnings.warn(message, AbreastWarning, stacklevel=3)
    if writes:
        run.remove_litter()
        run.write_settings()
    with Logs(run, history) if writes else contextlib.nullcontext() as logs:
        while len(history) < total and not stopping:
            start = time.perf_counter()
            statistics = learner.iterate(len(history) / total)
            now, iteration = time.perf_counter(), len(history) + 1
            seconds = now - start + (history[-1]["seconds"] if history else 0.0)
            record = {"iteration": iteration, "samples": iteration * each, "seconds": seconds}
            history.append(record | {"samples_per_second": each / (now - start)} | statistics)
            if logs:
                logs.add(history[-1])
            if progress:
                progress(history[-1], total)
            stopping, due = learner.ranks.any(stop.is_set(), now - saved_at > _SAVE_SECONDS)
            if stopping or due or iteration == total:
                state, saved_at = learner.get_state(), now
                if writes:
                    run.save(Checkpoint(state, history))
    learner.ranks.any(False)  # The run is whole when any rank returns.
    return stopping


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The heavy work is in abreast's kernels. PyTorch's idle threads would spin, and take the cores from them."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turn Ctrl-C and its kin into a flag, so that training stops between iterations, where it can be saved."""
    stop = threading.Event()
    signals = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()

    def ask_to_stop(*_: object) -> None:
        if stop.is_set():  # The second time, stop at once. The last checkpoint stands.
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, ask_to_stop) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
