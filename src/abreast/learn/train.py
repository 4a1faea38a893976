"""`ab.train`: the loop around a learner, with its run folder."""

import contextlib
import dataclasses
import json
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from abreast import kernel as K
from abreast.errors import AbreastError, import_extra, unknown_name, whole_number
from abreast.learn.config import PPOConfig
from abreast.learn.logs import Logs
from abreast.learn.run import Checkpoint, Run, digest_of, interface_of
from abreast.settings import updated
from abreast.tasks import registry
from abreast.tasks.registry import build, make
from abreast.tasks.task import Task

Progress = Callable[[dict[str, float], int], None]  # an iteration's record, and the number of iterations in all

_SAVE_SECONDS = 20.0


def train(
    task: str | Task,
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    algo: str = "ppo",
    resume: bool = False,
    config: Any = None,
    ppo: PPOConfig | dict[str, Any] | None = None,
    device: str = "cpu",
    learner_device: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Train a policy, and keep it in the folder `out`. Ctrl-C saves, then raises `KeyboardInterrupt`.

    Args:
        task: a name, a `Task` of your own, or the Python file that defines one.
        seed: 0 by default.
        resume: continue the run in `out`, with its settings. Only `ppo["samples"]` may change.
        config: the task's settings, or a dict of those to change.
        ppo: the learner's settings, or a dict of those to change.
        device: where the physics runs: "cpu" or "cuda".
        learner_device: any PyTorch device. By default, the same as the physics.
        progress: called after each iteration with its statistics and the number of iterations in all.
    """
    if algo != "ppo":
        raise unknown_name("algorithm", algo, ["ppo"])
    run, built = _resumed(task, Path(out), seed, config, ppo) if resume else _new(task, Path(out), seed, config, ppo)
    for note in built.notes:
        logging.getLogger("abreast").info(note)
    cpu = K.Cpu(threads)
    physics = cpu if device == "cpu" else K.get_device(device)
    with ThreadPoolExecutor(1) as executor:  # LLVM compiles while Python imports.
        making = executor.submit(make, built, run.ppo.worlds, physics, copy=False)
        for module in ("torch", "safetensors", "tensorboard", "matplotlib.figure"):
            import_extra(module, "learn")
        from abreast.learn.devices import torch_device
        from abreast.learn.ppo import PPO
        from abreast.learn.team import SharedTeam

        learning = torch_device(learner_device or physics.name)
    env = making.result()

    with run.locked(), _one_torch_thread(), _deferred_stop() as stop:
        if not resume:
            _refuse_existing(run.folder)  # Again, now that no other trainer can be starting.
        learner, history = PPO(SharedTeam(env, learning) if built.agents else env, run.ppo, run.seed, learning, cpu), []
        if (checkpoint := run.latest()) is not None:
            history = checkpoint.history
            if len(history) > run.ppo.iterations:
                raise AbreastError(f"The run in {out} already has {history[-1]['samples']:,} samples. Ask for more.")
            try:
                learner.set_state(checkpoint.tensors)
            except (AbreastError, KeyError, RuntimeError) as error:
                raise AbreastError(f"The checkpoint in {out} does not fit this task: {error}") from None
        run.write_settings()

        total, each = run.ppo.iterations, run.ppo.worlds * run.ppo.steps
        saved_at = time.perf_counter()
        with contextlib.closing(Logs(run, history)) as logs:
            while len(history) < total and not stop.is_set():
                start = time.perf_counter()
                statistics = learner.iterate(len(history) / total)
                now, iteration = time.perf_counter(), len(history) + 1
                seconds = now - start + (history[-1]["seconds"] if history else 0.0)
                record = {
                    "iteration": iteration,
                    "samples": iteration * each,
                    "seconds": seconds,
                    "samples_per_second": each / (now - start),
                }
                history.append(record | statistics)
                logs.add(history[-1])
                if progress:
                    progress(history[-1], total)
                if iteration == total or now - saved_at > _SAVE_SECONDS:
                    run.save(Checkpoint(learner.get_state(), history))
                    saved_at = now
            if stop.is_set() and history:
                run.save(Checkpoint(learner.get_state(), history))
    if stop.is_set():
        raise KeyboardInterrupt
    return run


def _new(task: str | Task, out: Path, seed: int | None, config: Any, ppo: Any) -> tuple[Run, Task]:
    _refuse_existing(out)
    built, seed = build(task, config), whole_number("seed", 0 if seed is None else seed, 0)
    given = None if task in registry.names() else task
    origin = "abreast" if given is None else "object" if isinstance(task, Task) else os.path.abspath(task)
    stored = _stored(built.config) if isinstance(task, str) and registry.entry(task).config is not None else None
    return Run(
        out,
        built.name,
        stored,
        seed,
        updated(updated(PPOConfig(), built.ppo, "ppo."), ppo, "ppo."),
        origin,
        digest_of(built.model),
        interface_of(built),
        given,
    ), built


def _resumed(task: str | Task, out: Path, seed: int | None, config: Any, ppo: Any) -> tuple[Run, Task]:
    run = Run.open(out, None if task in registry.names() else task)
    if run.given_task is not None and run.task_origin == "abreast":
        raise AbreastError(f"The run in {out} was started on the task {run.task_name!r}. Give that name to resume it.")
    built, wanted = run.task(), updated(run.ppo, ppo, "ppo.")
    same = {
        "task": (task if run.given_task is None else built.name) == run.task_name,
        "seed": seed in (None, run.seed),
        "task settings": config is None or _same_settings(task, built, config),
        "learner settings": dataclasses.replace(wanted, samples=run.ppo.samples) == run.ppo,
    }
    if differing := [name for name, agrees in same.items() if not agrees]:
        raise AbreastError(
            f"The run in {out} was started with other {' and '.join(differing)} (see its run.json). "
            "On resuming, only the number of samples may change. For anything else, start a new run."
        )
    return dataclasses.replace(run, ppo=wanted), built


def _same_settings(task: str | Task, built: Task, config: Any) -> bool:
    if isinstance(task, Task) or built.config is None:
        return False
    # Building fills in what is derived, and makes paths absolute.
    return (wanted := updated(built.config, config)) == built.config or build(task, wanted).config == built.config


def _stored(config: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(config)))


def _refuse_existing(out: Path) -> None:
    if (out / "run.json").exists():
        raise AbreastError(
            f"{out} already holds a run. Continue it with --resume (resume=True), or choose another folder."
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise AbreastError(f"{out} exists and is not an empty folder. Choose another.")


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
    """Turn Ctrl-C and SIGTERM into a flag, so that training stops between iterations, where it can be saved."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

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
