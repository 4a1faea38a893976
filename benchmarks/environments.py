"""Steps per second of Gymnasium's tasks under random actions, beside EnvPool's."""

import time

import envpool
import numpy as np
import tyro
from scenes import rounded

import abreast as ab

TASKS = ("half-cheetah", "hopper", "walker2d", "ant", "humanoid")


def rate(env, worlds, limit, width, seconds=1.5):
    actions, steps = np.random.default_rng(0).uniform(-limit, limit, (20, worlds, width)).astype(np.float32), 0
    env.reset()
    for own in actions:  # until the robots are on the ground
        env.step(own)
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        env.step(actions[steps % 20])
        steps += 1
    return steps * worlds / (time.perf_counter() - start)


def main(tasks: tuple[str, ...] = TASKS, worlds: int = 1024, threads: int = 2, peer_worlds: int = 256) -> None:
    """Both hand out new NumPy arrays at each step."""
    print("| Task | abreast, steps/s | EnvPool, steps/s | Ratio |\n|---|---|---|---|")
    for name in tasks:
        env = ab.make(name, worlds, threads=threads)
        pool, shape = (
            envpool.make_gymnasium(env.task.gymnasium, num_envs=peer_worlds, num_threads=threads),
            (env.task.action_limit, env.task.actions),
        )
        ours, theirs = np.max([[rate(env, worlds, *shape), rate(pool, peer_worlds, *shape)] for _ in range(2)], axis=0)
        print(f"| {name} | {rounded(ours)} | {rounded(theirs)} | {ours / theirs:.1f}× |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
