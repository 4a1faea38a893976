"""Measures the steps per second of Crazyflies in flight, beside Crazyflow if it can be imported."""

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

HOLD = 10  # steps for each command
CALLS = 20  # commands in an episode


def abreast_rate(worlds, threads, control):
    """Returns the steps per second under random commands near those of a hover."""
    sim = ab.Sim(ab.load("crazyflie"), worlds, threads=threads, control=control)
    rng = np.random.default_rng(0)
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
    """Returns Crazyflow's steps per second under a constant command."""
    import jax

    with contextlib.redirect_stdout(sys.stderr):  # Crazyflow prints which of MJX's back ends are missing.
        from crazyflow.sim import Sim

    sim = Sim(n_worlds=worlds, freq=500, control="rotor_vel" if control == "rotors" else "attitude", device="cpu")
    if control == "rotors":
        command = np.full((worlds, 1, 4), 18_000.0)
        send = sim.rotor_vel_control
    else:
        command = np.tile([0.05, -0.05, 0, 0.35], (worlds, 1, 1))
        send = sim.attitude_control
    command = jax.numpy.asarray(command, "float32")

    def run():
        for _ in range(CALLS):
            send(command)
            sim.step(HOLD)
        jax.block_until_ready(sim.data)

    run()
    return best_rate(worlds, sim.reset, run, 20)


def main(worlds: int = 4096, threads: int = 2) -> None:
    """Time both modes of control. `threads` is for abreast: Crazyflow uses every core that it is allowed."""
    print("| Control | abreast, steps/s | Crazyflow, steps/s | Ratio |\n|---|---|---|---|")
    for control in ("rotors", "attitude"):
        ours = abreast_rate(worlds, threads, control)
        theirs = crazyflow_rate(worlds, control) if importlib.util.find_spec("crazyflow") else np.nan
        print(f"| {control} | {rounded(ours)} | {rounded(theirs)} | {ours / theirs:.1f}× |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
