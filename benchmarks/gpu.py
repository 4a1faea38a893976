"""Physics steps per second on a GPU, beside MJX and MuJoCo Warp on the same one."""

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

_SECONDS, _REPEATS = 1.5, 10  # Episodes are repeated until either is reached.
_episode = None  # of a worker: its functions that prepare and run one


def first_state(mj):
    data = mujoco.MjData(mj)
    mujoco.mj_resetDataKeyframe(mj, data, 0 if mj.nkey else -1)
    return data


def mjx_episode(model, worlds, device):
    import jax
    from mujoco import mjx

    mj, place = model.to_mujoco(), jax.devices("cpu" if device == "cpu" else "gpu")[0]
    controls, hold = workload(mj, worlds)
    mx, start = mjx.put_model(mj, place, impl="jax"), mjx.put_data(mj, first_state(mj), place, impl="jax")

    def period(state, ctrl):
        return jax.lax.fori_loop(0, hold, lambda _, own: mjx.step(mx, own), state.replace(ctrl=ctrl)), None

    def episode(own_controls):
        last = jax.lax.scan(period, start, own_controls)[0]
        return last.qpos, last.sensordata

    controls = jax.device_put(controls.astype("float32"), place)
    run = jax.jit(jax.vmap(episode, in_axes=1)).lower(controls).compile()
    return lambda: None, lambda: jax.block_until_ready(run(controls))


def most_contacts_and_rows(mj):
    """In MuJoCo's own run of some of the worlds. MuJoCo Warp is fastest with no more room than it needs."""
    (controls, hold), most = workload(mj, 64), np.ones(2, int)
    for own in controls.transpose(1, 0, 2):
        data = first_state(mj)
        for data.ctrl in own.repeat(hold, axis=0):
            mujoco.mj_step(mj, data)
            most = np.maximum(most, [data.ncon, data.nefc])
    return most.tolist()


def warp_episode(model, worlds, device):
    import mujoco_warp as mjw
    import warp as wp

    wp.config.log_level = wp.LOG_WARNING
    wp.set_device(device)
    mj = model.to_mujoco()
    (controls, hold), (contacts, rows), start = workload(mj, worlds), most_contacts_and_rows(mj), first_state(mj)
    m, d = mjw.put_model(mj), mjw.put_data(mj, start, nworld=worlds, nconmax=contacts, njmax=-(-rows // 16) * 16)
    m.opt.warn_overflow = False  # The files allow the solver few iterations on purpose.
    controls, qpos = [wp.array(own, wp.float32) for own in controls], wp.clone(d.qpos)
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
                mjw.step(m, d) if device == "cpu" else wp.capture_launch(capture.graph)
        wp.synchronize()

    prepare()  # It compiles too.
    return prepare, run


# Each with the module and the package that it needs.
ENGINES = {
    "abreast": (abreast_episode, "abreast", "llvmlite"),
    "MJX": (mjx_episode, "mujoco.mjx", "jax"),
    "Warp": (warp_episode, "warp", "warp-lang"),
}


def compile_episode(engine, scene, worlds, device):
    global _episode
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The peers' greetings would land in the table.
    _episode = ENGINES[engine][0](dict(available([scene]))[scene], worlds, device)


def best_seconds():
    (prepare, run), times = _episode, []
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
    """Each engine and size has its own process. All compile at once, and are then timed one after another.

    `--device cpu` runs all on the CPU. A peer that is not installed is left out.
    """
    try:
        ours = ab.kernel.get_device(device)
    except ab.AbreastError:
        return print(NO_GPU)
    engines = [name for name in engines if importlib.util.find_spec(ENGINES[name][1])]
    cases = list(itertools.product([name for name, _ in available(scenes)], worlds))
    packages = ["mujoco-core", *(ENGINES[name][2] for name in engines)]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{'CPU' if device == 'cpu' else ours.gpu.name}; {versions}.\n")
    columns = [f"{name}, steps/s" for name in engines] + [f"{engines[0]} ÷ {name}" for name in engines[1:]]
    print(f"| Scene | Worlds | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|")
    with contextlib.ExitStack() as stack:
        workers, compiling = {}, {}
        for job in itertools.product(engines, cases):
            workers[job] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            compiling[job] = workers[job].submit(compile_episode, job[0], *job[1], device)
        errors = {job: error for job, own in compiling.items() if (error := own.exception())}
        for case in cases:
            jobs = [(name, case) for name in engines]
            seconds = [np.nan if job in errors else workers[job].submit(best_seconds).result() for job in jobs]
            cells = [rounded(case[1] * STEPS / own) for own in seconds]
            cells += [f"{own / seconds[0]:.1f}×" for own in seconds[1:]]
            print(f"| {case[0]} | {case[1]:,} | {' | '.join(cells)} |", flush=True)
    if errors:
        raise ExceptionGroup(f"These did not compile: {list(errors)}", list(errors.values()))


if __name__ == "__main__":
    tyro.cli(main)
