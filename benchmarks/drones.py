"""Steps per second of Crazyflies in flight, beside Crazyflow if it can be imported."""

import contextlib
import importlib.util
import os
import sys

os.environ["SCIPY_ARRAY_API"] = "1"  # Crazyflow needs it set before SciPy is imported.

import numpy as np
import tyro
from scenes import rounded
from simulation import best_rate

import abreast as ab

HOLD, CALLS = 10, 20


def abreast_rate(worlds, threads, control):
    sim, rng = ab.Sim(ab.load("crazyflie"), worlds, threads=threads, control=control), np.random.default_rng(0)
    sim.reset("hover")
    shape = (CALLS, *sim.ctrl.shape[::-1])
    commands = sim.ctrl.T * rng.uniform(0.98, 1.02, shape) + rng.uniform(-0.1, 0.1, shape) * (sim.ctrl.T == 0)
    commands = commands.astype(np.float32)

    def run():
        for command in commands:
            sim.ctrl[:] = command.T
            sim.step(HOLD)

    sim.step()
    rate = best_rate(worlds, lambda: sim.reset("hover"), run, 50)
    assert sim.qpos[:, 2].min() > 0.3
    return rate


def crazyflow_rate(worlds, control):
    import jax

    with contextlib.redirect_stdout(sys.stderr):  # It prints which of MJX's back ends are missing.
        from crazyflow.sim import Sim

    sim = Sim(n_worlds=worlds, freq=500, control="rotor_vel" if control == "rotors" else "attitude", device="cpu")
    command = (
        np.full((worlds, 1, 4), 18_000.0) if control == "rotors" else np.tile([0.05, -0.05, 0, 0.35], (worlds, 1, 1))
    )
    command, send = (
        jax.numpy.asarray(command, "float32"),
        sim.rotor_vel_control if control == "rotors" else sim.attitude_control,
    )

    def run():
        for _ in range(CALLS):
            send(command)
            sim.step(HOLD)
        jax.block_until_ready(sim.data)

    run()
    return best_rate(worlds, sim.reset, run, 20)


def main(worlds: int = 4096, threads: int = 2) -> None:
    """Crazyflow uses every core that the process may."""
    print("| Control | abreast, steps/s | Crazyflow, steps/s | Ratio |\n|---|---|---|---|")
    for control in ("rotors", "attitude"):
        ours = abreast_rate(worlds, threads, control)
        theirs = crazyflow_rate(worlds, control) if importlib.util.find_spec("crazyflow") else np.nan
        print(f"| {control} | {rounded(ours)} | {rounded(theirs)} | {ours / theirs:.1f}× |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
