"""Times task and motion planning on the tabletop problems, beside sampling the same candidates unoptimised."""

import sys
import time
from pathlib import Path

import numpy as np
import tyro

from abreast.plan.tamp import tabletop
from abreast.plan.tamp.tabletop_problems import PROBLEMS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from tabletops import START, faults, panda_planner


def main(problems: tuple[str, ...] = tuple(PROBLEMS), seeds: int = 20, sampled: int = 3, limit: float = 20.0) -> None:
    """Time each solution with all its moves. Sampling gets the first `sampled` seeds, and `limit` seconds for each."""
    planner = panda_planner()
    planner.solve(START, *tabletop("pack-1"))

    def seconds(name, seed, **options):
        began = time.perf_counter()
        schedule = planner.solve(START, *tabletop(name, seed), timeout=limit, seed=seed, **options)
        return time.perf_counter() - began if schedule.solved else np.inf, schedule

    print("| Problem | Solved | Faults | Median, s | Slowest, s | Sampling solved | Sampling, s |")
    print("|---" * 7 + "|")
    for name in problems:
        times, schedules = zip(*(seconds(name, seed) for seed in range(seeds)), strict=True)
        violations = [
            fault
            for seed, schedule in enumerate(schedules)
            if schedule
            for fault in faults(planner, tabletop(name, seed), schedule)
        ]
        sampling = [seconds(name, seed, steps=0)[0] for seed in range(sampled)]
        median = f"{np.median(sampling):.2f}".replace("inf", f"over {limit:g}")
        ours = f"{np.isfinite(times).sum()}/{seeds} | {violations or 0} | {np.median(times):.2f} | {max(times):.2f}"
        print(f"| `{name}` | {ours} | {np.isfinite(sampling).sum()}/{sampled} | {median} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
