"""Measures physics steps per second on a GPU, beside MJX and MuJoCo Warp on the same GPU.

Each engine has a function that compiles the workload and returns two more: one prepares an episode, and one runs it.
"""

import contextlib
import importlib.metadata
import importlib.util
import itertools
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

# JAX would otherwise take most of the card's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import mujoco
import numpy as np
import tyro
from scenes import NO_GPU, STEPS, available, rounded, workload
from simulation import abreast_episode

import abreast as ab

# Episodes are repeated until either of these two limits is reached.
_SECONDS = 1.5
_REPEATS = 10
_episode = None  # In a worker process, this holds the functions that prepare and run an episode.


def first_state(mj):
    """Returns an MjData at the model's first keyframe, or at its default state if it has none."""
    data = mujoco.MjData(mj)
    mujoco.mj_resetDataKeyframe(mj, data, 0 if mj.nkey else -1)
    return data


def mjx_episode(model, worlds, device):
    """Compiles the whole episode as one JAX function, mapped over the worlds."""
    import jax
    from mujoco import mjx

    mj = model.to_mujoco()
    place = jax.devices("cpu" if device == "cpu" else "gpu")[0]
    controls, hold = workload(mj, worlds)
    mx = mjx.put_model(mj, place, impl="jax")
    start = mjx.put_data(mj, first_state(mj), place, impl="jax")

    def period(state, ctrl):
        return jax.lax.fori_loop(0, hold, lambda _, data: mjx.step(mx, data), state.replace(ctrl=ctrl)), None

    def episode(world_controls):
        last = jax.lax.scan(period, start, world_controls)[0]
        return last.qpos, last.sensordata

    controls = jax.device_put(controls.astype("float32"), place)
    run = jax.jit(jax.vmap(episode, in_axes=1)).lower(controls).compile()
    return lambda: None, lambda: jax.block_until_ready(run(controls))


def most_contacts_and_rows(mj):
    """Returns the most contacts and constraint rows that MuJoCo needs in 64 worlds of the workload."""
    controls, hold = workload(mj, 64)
    most = np.ones(2, int)
    for world_controls in controls.transpose(1, 0, 2):
        data = first_state(mj)
        for ctrl in world_controls.repeat(hold, axis=0):
            data.ctrl = ctrl
            mujoco.mj_step(mj, data)
            most = np.maximum(most, [data.ncon, data.nefc])
    return most.tolist()


def warp_episode(model, worlds, device):
    """Compiles MuJoCo Warp's step. On a GPU, the step is replayed as a CUDA graph."""
    import mujoco_warp as mjw
    import warp as wp

    wp.config.log_level = wp.LOG_WARNING
    wp.set_device(device)
    mj = model.to_mujoco()
    controls, hold = workload(mj, worlds)
    contacts, rows = most_contacts_and_rows(mj)  # MuJoCo Warp is fastest with no more room than it needs.
    m = mjw.put_model(mj)
    d = mjw.put_data(mj, first_state(mj), nworld=worlds, nconmax=contacts, njmax=-(-rows // 16) * 16)
    m.opt.warn_overflow = False  # The files allow the solver few iterations on purpose.
    controls = [wp.array(ctrl, wp.float32) for ctrl in controls]
    qpos = wp.clone(d.qpos)
    mjw.step(m, d)
    if device != "cpu":
        with wp.ScopedCapture() as capture:
            mjw.step(m, d)

    def prepare():
        mjw.reset_data(m, d)
        wp.copy(d.qpos, qpos)
        wp.synchronize()

    def run():
        for ctrl in controls:
            wp.copy(d.ctrl, ctrl)
            for _ in range(hold):
                if device == "cpu":
                    mjw.step(m, d)
                else:
                    wp.capture_launch(capture.graph)
        wp.synchronize()

    prepare()  # The first reset compiles kernels too.
    return prepare, run


# Each engine is (episode function, module that it needs, package whose version is printed).
ENGINES = {
    "abreast": (abreast_episode, "abreast", "llvmlite"),
    "MJX": (mjx_episode, "mujoco.mjx", "jax"),
    "Warp": (warp_episode, "warp", "warp-lang"),
}


def compile_episode(engine, scene, worlds, device):
    """Compiles an engine's episode in a worker process, and keeps it for `best_seconds`."""
    global _episode
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The peers' greetings would land in the table.
    _episode = ENGINES[engine][0](dict(available([scene]))[scene], worlds, device)


def best_seconds():
    """Returns the shortest time of this worker's episode."""
    prepare, run = _episode
    times = []
    while sum(times) < _SECONDS and len(times) < _REPEATS:
        prepare()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main(
    scenes: tuple[str, ...] = ("feet",),
    worlds: tuple[int, ...] = (4096, 32_768),
    engines: tuple[str, ...] = tuple(ENGINES),
    device: str = "cuda",
) -> None:
    """Give each engine, scene and size a process. All compile at once, and are then timed one after another.

    `--device cpu` runs every engine on the CPU. A peer that is not installed is left out.
    """
    try:
        ours = ab.kernel.get_device(device)
    except ab.AbreastError:
        print(NO_GPU)
        return
    engines = [name for name in engines if importlib.util.find_spec(ENGINES[name][1])]
    cases = list(itertools.product([name for name, _ in available(scenes)], worlds))
    packages = ["mujoco-core", *(ENGINES[name][2] for name in engines)]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{'CPU' if device == 'cpu' else ours.gpu.name}; {versions}.\n")
    columns = [f"{name}, steps/s" for name in engines] + [f"{engines[0]} ÷ {name}" for name in engines[1:]]
    print(f"| Scene | Worlds | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|")
    with contextlib.ExitStack() as stack:
        workers = {}
        compiling = {}
        for job in itertools.product(engines, cases):
            workers[job] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            compiling[job] = workers[job].submit(compile_episode, job[0], *job[1], device)
        errors = {job: error for job, future in compiling.items() if (error := future.exception())}
        for case in cases:
            jobs = [(name, case) for name in engines]
            seconds = [np.nan if job in errors else workers[job].submit(best_seconds).result() for job in jobs]
            cells = [rounded(case[1] * STEPS / duration) for duration in seconds]
            cells += [f"{duration / seconds[0]:.1f}×" for duration in seconds[1:]]
            print(f"| {case[0]} | {case[1]:,} | {' | '.join(cells)} |", flush=True)
    if errors:
        raise ExceptionGroup(f"These did not compile: {list(errors)}", list(errors.values()))


if __name__ == "__main__":
    tyro.cli(main)
