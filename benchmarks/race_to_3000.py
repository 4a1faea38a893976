"""Measures the wall time until HalfCheetah's last 20 or more training episodes average a return of 3,000.

The peer is Stable-Baselines3's PPO.
"""

import os
import tempfile
import time

import numpy as np
import tyro

GOAL = 3000


class Reached(Exception):
    """Stops training at the goal. Its argument is the number of samples so far."""


def abreast_seconds(seed):
    """Returns the seconds, the samples and the return at the goal. The seconds are infinite if it is missed."""
    import abreast as ab

    start = time.perf_counter()
    returns = []

    def watch(record, _):
        if record.get("episode/length") == 1000:
            returns.append(record["episode/return"])
        if len(returns) >= 2 and np.mean(returns[-2:]) >= GOAL:  # About 16 episodes end in each iteration.
            raise Reached(record["samples"])

    with tempfile.TemporaryDirectory() as folder:
        os.environ["ABREAST_CACHE"] = f"{folder}/cache"
        try:
            ab.train("half-cheetah", f"{folder}/run", seed=seed, progress=watch)
        except Reached as reached:
            return time.perf_counter() - start, reached.args[0], np.mean(returns[-2:])
    return np.inf, np.nan, np.mean(returns[-2:])


def sb3_seconds(seed, limit):
    """Returns Stable-Baselines3's seconds, samples and return, at the goal or after `limit` seconds."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)  # With two, it is slower.
    start = time.perf_counter()
    # Many environments, large minibatches and normalised inputs and rewards make it fastest on a CPU.
    env = VecNormalize(make_vec_env("HalfCheetah-v5", 32, seed), gamma=0.98)
    network = {"net_arch": [64, 64], "log_std_init": -0.5}
    model = PPO(
        "MlpPolicy",
        env,
        1e-3,
        n_steps=128,
        batch_size=512,
        n_epochs=5,
        gamma=0.98,
        gae_lambda=0.92,
        policy_kwargs=network,
        seed=seed,
        stats_window_size=32,
    )
    score = -np.inf
    while score < GOAL and time.perf_counter() - start < limit:
        model.learn(4096, reset_num_timesteps=False)
        score = np.mean([episode["r"] for episode in model.ep_info_buffer] or [-np.inf])
    return time.perf_counter() - start, model.num_timesteps, score


def main(seeds: tuple[int, ...] = (0,), limit: float = 600.0) -> None:
    """Race from each seed. abreast's time includes compiling and importing PyTorch. The peer stops at `limit`."""
    print("| Learner | Seed | Seconds | Samples | Return | Ratio |\n" + "|---" * 6 + "|")
    for seed in seeds:
        ours = abreast_seconds(seed)
        theirs = sb3_seconds(seed, limit)
        for name, run, ratio in (("abreast", ours, f"{theirs[0] / ours[0]:.1f}×"), ("Stable-Baselines3", theirs, "")):
            print("| {} | {} | {:.0f} | {:,} | {:,.0f} | {} |".format(name, seed, *run, ratio), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
