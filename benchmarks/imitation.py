"""Times imitation: the planner demonstrates, a policy clones it, and RL extends the clone to new cube positions."""

import tempfile
import time
from pathlib import Path

import tyro

import abreast as ab

ELSEWHERE = {"x": (0.0, 0.25), "y": (0.4, 0.6), "reward": "success"}
DEMONSTRATED = {"x": (0.4, 0.6), "y": (-0.15, 0.15)}


def timed(function, *arguments, **options):
    """Returns a call's result, and its whole seconds as text."""
    began = time.perf_counter()
    return function(*arguments, **options), f"{time.perf_counter() - began:.0f}"


def main(seed: int = 0) -> None:
    """Score each stage on cubes where they were demonstrated, and on cubes elsewhere."""
    print("| Stage | Seconds | Success | Success elsewhere |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        demonstrations, seconds = timed(ab.demonstrate, "panda-lift", folder / "lift.npz", seed=seed)
        success = demonstrations.arrays["success"].mean()
        print(f"| The planner, with noise | {seconds} | {success:.0%} | |", flush=True)
        fine_tuning = {"start": folder / "bc", "config": ELSEWHERE}
        stages = {"bc": {"bc": {"demonstrations": folder / "lift.npz"}}, "grpo": fine_tuning, "ppo": fine_tuning}
        for algo, options in stages.items():
            run, seconds = timed(ab.train, "panda-lift", folder / algo, algo=algo, seed=seed, **options)
            scores = [ab.evaluate(run, episodes=1000, config=config)["success"] for config in (DEMONSTRATED, ELSEWHERE)]
            print(f"| `{algo}` | {seconds} | {' | '.join(f'{score:.1%}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
