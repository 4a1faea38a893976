"""Measures the relative error of one step's change in velocity against MuJoCo, at states along MuJoCo's rollouts."""

import sys
from pathlib import Path

import numpy as np
import tyro
from scenes import available

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from oracle import converged, mujoco_steps, sim_at, velocity_errors, visited_states


def errors(model, states, **options):
    """Returns the relative error at each state. `options` go to `Sim`."""
    sim = sim_at(model, states, **options)
    sim.step()
    return velocity_errors(sim, mujoco_steps(model, states), states)


def main(scenes: tuple[str, ...] = (), count: int = 1001, device: str = "cpu") -> None:
    """Compare `count` states of each scene. Both solvers run to convergence, except in the last column."""
    print("| Scene | float64, worst | float32, median | 99th percentile | File's options, median |")
    print("|---" * 5 + "|")
    for name, model in available(scenes):
        mj = model.to_mujoco()
        states = visited_states(mj, np.random.default_rng(0), count)
        double = errors(converged(mj), states, dtype="float64", device=device)
        single = errors(converged(mj), states, dtype="float32", device=device)
        as_in_file = errors(mj, states, device=device)
        figures = [double.max(), *np.quantile(single, [0.5, 0.99]), np.median(as_in_file)]
        print(f"| {name} | {' | '.join(f'{figure:.0e}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
