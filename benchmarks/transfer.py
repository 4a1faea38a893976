"""Trains `walk` with no flag but --robot, and scores each export in plain MuJoCo on Menagerie's own file.

The variable MENAGERIE names a copy of MuJoCo Menagerie. Actions are 20 ms late, and the sensors are noisy.
"""

import functools
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tyro
from scenes import command_seconds

import abreast as ab

QUADRUPEDS = ("unitree_go1", "unitree_go2", "anybotics_anymal_c", "boston_dynamics_spot")
BIPEDS = ("unitree_g1", "unitree_h1", "booster_t1", "agility_cassie")


def row(case, episodes, threads, keep):
    """Trains one robot with one seed, and returns its line of the table."""
    robot, seed = case
    file = Path(os.environ["MENAGERIE"], robot, "scene.xml")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(keep or folder, f"{robot}-{seed}")
        arguments = ["train", "walk", f"--robot={file}", f"--seed={seed}", f"--threads={threads}", f"--out={out}"]
        seconds = command_seconds(arguments, f"{folder}/cache")
        late = {"action_latency": (0.02, 0.02)}
        scores = ab.evaluate(out, on=file, episodes=episodes, config=late, threads=threads)
    errors = f"{scores['velocity_error']:.3f} | {scores['yaw_error']:.3f}"
    return f"| {robot} | {seed} | {seconds:.0f} | {scores['fall_rate']:.1%} | {errors} |"


def main(
    robots: tuple[str, ...] = QUADRUPEDS + BIPEDS,
    seeds: tuple[int, ...] = (0, 1, 2),
    episodes: int = 64,
    threads: int = 2,
    jobs: int = 1,
    keep: Path | None = None,
) -> None:
    """Run `jobs` trainings at once. Seconds are those of the whole command, from an empty kernel cache."""
    print("| Robot | Seed | Seconds | Falls | m/s error | rad/s error |\n|---|---|---|---|---|---|")
    cases = [(robot, seed) for robot in robots for seed in seeds]
    with ProcessPoolExecutor(jobs) as pool:
        for line in pool.map(functools.partial(row, episodes=episodes, threads=threads, keep=keep), cases):
            print(line, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
