"""Measures the steps per second of Gymnasium's tasks under random actions, beside EnvPool."""

import time

import envpool
import numpy as np
import tyro
from scenes import rounded

import abreast as ab

TASKS = ("half-cheetah", "hopper", "walker2d", "ant", "humanoid")


def rate(env, worlds, task, seconds=1.5):
    """Returns the steps per second, summed over the worlds, under uniform random actions."""
    limit = task.action_limit
    actions = np.random.default_rng(0).uniform(-limit, limit, (20, worlds, task.actions)).astype(np.float32)
    env.reset()
    for action in actions:  # The timing starts once the robots are on the ground.
        env.step(action)
    steps = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        env.step(actions[steps % 20])
        steps += 1
    return steps * worlds / (time.perf_counter() - start)


def main(tasks: tuple[str, ...] = TASKS, worlds: int = 1024, threads: int = 2, peer_worlds: int = 256) -> None:
    """Print the better of two runs of each library. Both return new NumPy arrays at each step."""
    print("| Task | abreast, steps/s | EnvPool, steps/s | Ratio |\n|---|---|---|---|")
    for name in tasks:
        env = ab.make(name, worlds, threads=threads)
        pool = envpool.make_gymnasium(env.task.gymnasium, num_envs=peer_worlds, num_threads=threads)
        rates = [[rate(env, worlds, env.task), rate(pool, peer_worlds, env.task)] for _ in range(2)]
        ours, theirs = np.max(rates, axis=0)
        print(f"| {name} | {rounded(ours)} | {rounded(theirs)} | {ours / theirs:.1f}× |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
