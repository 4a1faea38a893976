"""Measures resident memory while the same work is repeated. It reads /proc, so it needs Linux."""

import gc
import re
from pathlib import Path

import numpy as np
import tyro

import abreast as ab

START = [0.9, 0.1, 0, -2.0, 0, 2.1, 0.8]
GOAL = [-0.9, 0.1, 0, -2.0, 0, 2.1, 0.8]


def megabytes():
    """Returns the process's anonymous and swapped memory. Libraries' pages come and go, so they are left out."""
    gc.collect()
    return sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s*(\d+)", Path("/proc/self/status").read_text()))) / 1024


def report(name, count, work):
    """Calls `work(k)` `count` times, and prints the memory after a tenth, half and all of the calls."""
    sizes = []
    for first, last in ((0, count // 10), (count // 10, count // 2), (count // 2, count)):
        for k in range(first, last):
            work(k)
        sizes.append(f"{megabytes():.1f}")
    print(f"| {name} | {count:,} | {' | '.join(sizes)} |", flush=True)


def main(steps: int = 1_000_000, plans: int = 100_000) -> None:
    """Repeat steps, plans and the creation of simulations. A leak shows as memory that keeps growing."""
    print("| Work | Times | MB after a tenth | After half | At the end |\n|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    robot = ab.load("go1", self_collision=False)
    sim = ab.Sim(robot, 8)
    env = ab.make("cartpole", 16)
    planner = ab.Planner(ab.load("panda"), joints="arm")
    env.reset(seed=0)

    def step(k):
        if k % 1000 == 0:
            sim.reset(keyframe=0)
        sim.step()

    def plan(k):
        posts = [
            ab.Cylinder(rng.uniform(0.02, 0.05), 0.5, ab.Pose([rng.uniform(0.4, 0.7), rng.uniform(-0.1, 0.1), 0.25]))
            for _ in range(1 + k % 3)
        ]
        assert planner.plan(START, GOAL, ab.Scene(posts), seed=k).solved

    report("A Go1's step", steps, step)
    report("A task's step", steps, lambda k: env.step(np.zeros((16, 1), np.float32)))
    report("A Panda's plan, in a new scene", plans, plan)
    report("A new `Sim`, stepped and dropped", steps // 10_000, lambda k: ab.Sim(robot, 1024).step())


if __name__ == "__main__":
    tyro.cli(main)
