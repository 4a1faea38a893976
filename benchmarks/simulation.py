"""Measures physics steps per second, beside the faster of MuJoCo's two batch steppers."""

import time

import mujoco
import mujoco.batch
import mujoco.rollout
import numpy as np
import tyro
from scenes import STEPS, available, rounded, workload

import abreast as ab


def best_rate(worlds, prepare, run, repeats):
    """Returns the steps per second of the fastest of `repeats` episodes. `prepare` is not timed."""
    times = []
    for _ in range(repeats):
        prepare()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return worlds * STEPS / min(times)


def abreast_episode(model, worlds, device):
    """Compiles the step, and returns two functions: one prepares an episode, and one runs it."""
    mj = model.to_mujoco()
    sim = ab.Sim(model, worlds, device)
    controls, hold = workload(mj, worlds)
    # Each engine gets its controls in the type and layout that it uses, so that no conversion is timed.
    controls = [sim.device.asarray(np.ascontiguousarray(ctrl.T, np.float32)).transpose(1, 0) for ctrl in controls]

    def run():
        for ctrl in controls:
            sim.ctrl[:] = ctrl
            sim.step(hold)
        assert not sim.device.to_numpy(sim.failed).any()

    def prepare():
        sim.reset(0 if mj.nkey else None)
        sim.device.synchronize()

    sim.step()
    return prepare, run


def abreast_rate(model, worlds, device, repeats=10):
    return best_rate(worlds, *abreast_episode(model, worlds, device), repeats)


def mujoco_rate(model, worlds, threads, repeats=2):
    """Returns the steps per second of `mujoco.batch` or `mujoco.rollout`, whichever is faster."""
    mj = model.to_mujoco()
    controls, hold = workload(mj, worlds)
    data = mujoco.MjData(mj)
    mujoco.mj_resetDataKeyframe(mj, data, 0 if mj.nkey else -1)

    batch = mujoco.batch.Batch(mj, worlds, threads)
    ctrl = batch.bind("ctrl")
    qpos = batch.bind("qpos")

    def reset():
        batch.reset()
        qpos[:] = data.qpos

    def run_batch():
        for values in controls:
            ctrl[:] = values
            batch.step(nstep=hold)

    start = np.empty(mujoco.mj_stateSize(mj, mujoco.mjtState.mjSTATE_FULLPHYSICS))
    mujoco.mj_getState(mj, data, start, mujoco.mjtState.mjSTATE_FULLPHYSICS)
    sequences = np.ascontiguousarray(controls.repeat(hold, axis=0).transpose(1, 0, 2))
    states = np.empty((worlds, STEPS, len(start)))
    sensors = np.empty((worlds, STEPS, mj.nsensordata))
    datas = [mujoco.MjData(mj) for _ in range(threads)]
    with mujoco.rollout.Rollout(nthread=threads) as pool:

        def run_rollout():
            pool.rollout(mj, datas, start, sequences, state=states, sensordata=sensors)

        return max(best_rate(worlds, reset, run_batch, repeats), best_rate(worlds, lambda: None, run_rollout, repeats))


def main(scenes: tuple[str, ...] = (), worlds: int = 4096, threads: int = 2, peer_worlds: int = 256) -> None:
    """Time each scene. MuJoCo's rate does not depend on the number of worlds, so it gets only `peer_worlds`."""
    print("| Scene | abreast, steps/s | MuJoCo, steps/s | Ratio | Gain over one thread |\n|---|---|---|---|---|")
    devices = ab.kernel.Cpu(1), ab.kernel.Cpu(threads)
    for name, model in available(scenes):
        rates = [
            [*(abreast_rate(model, worlds, cpu, 2) for cpu in devices), mujoco_rate(model, peer_worlds, threads, 1)]
            for _ in range(3)  # The engines take turns, so that each meets the machine at its best.
        ]
        one_thread, ours, theirs = np.max(rates, axis=0)
        print(
            f"| {name} | {rounded(ours)} | {rounded(theirs)} | {ours / theirs:.1f}× | {ours / one_thread:.2f}× |",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
