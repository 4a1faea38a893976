"""From the planner's demonstrations to a clone, and from that to cubes where the demonstrations had none."""

import tempfile
import time
from pathlib import Path

import tyro

import abreast as ab

ELSEWHERE = {"x": (0.0, 0.25), "y": (0.4, 0.6), "reward": "success"}
DEMONSTRATED = {"x": (0.4, 0.6), "y": (-0.15, 0.15)}


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), f"{time.perf_counter() - began:.0f}"


def main(seed: int = 0) -> None:
    print("| Stage | Seconds | Success | Success elsewhere |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        found, seconds = timed(ab.demonstrate, "panda-lift", folder / "lift.npz", seed=seed)
        print(f"| The planner, with noise | {seconds} | {found.arrays['success'].mean():.0%} | |", flush=True)
        later = {"start": folder / "bc", "config": ELSEWHERE}
        for algo, options in {
            "bc": {"bc": {"demonstrations": folder / "lift.npz"}},
            "grpo": later,
            "ppo": later,
        }.items():
            run, seconds = timed(ab.train, "panda-lift", folder / algo, algo=algo, seed=seed, **options)
            scores = (ab.evaluate(run, episodes=1000, config=own)["success"] for own in (DEMONSTRATED, ELSEWHERE))
            print(f"| `{algo}` | {seconds} | {' | '.join(f'{own:.1%}' for own in scores)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
