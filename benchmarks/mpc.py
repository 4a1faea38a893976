"""Runs the three examples of sampling MPC, and measures how long a control takes and how well the robot does."""

import runpy
from pathlib import Path

import numpy as np
import tyro

EXAMPLES = Path(__file__).parents[1] / "examples"
HAND_SECONDS = 20.0  # for each seed


def main(seeds: int = 10, hand_seeds: int = 3) -> None:
    """Fly the drone through `seeds` forests, follow a target with the arm, and turn a cube with `hand_seeds`."""
    drone, arm, hand = (runpy.run_path(str(path)) for path in sorted(EXAMPLES.glob("*_mpc_*.py")))
    print("| Example | Period, ms | A control, ms | Result |\n|---|---|---|---|")
    reached = 0
    nearest = np.inf
    times = []
    for _, scene, goal, qpos, seconds in map(drone["fly"], range(seeds)):
        gaps = [
            np.linalg.norm(qpos[:, :2] - tree.pose.position[:2], axis=1).min() - tree.radius for tree in scene.values()
        ]
        reached += np.linalg.norm(qpos[-1, :3] - goal) < 0.2
        nearest = min(nearest, *gaps)
        times.append(seconds)
    result = f"{reached} of {seeds} forests crossed, at least {100 * (nearest - drone['RADIUS']):.0f} cm from any tree"
    print(f"| Drone | {1000 * drone['PERIOD']:.0f} | {1000 * np.mean(times):.1f} | {result} |")
    error, seconds = arm["follow"](20.0)
    print(f"| Arm | {1000 * arm['PERIOD']:.0f} | {1000 * seconds:.1f} | {1000 * error:.1f} mm from the target |")
    for contact, sim_contact in (("soft", "soft"), ("closed_form", "closed_form"), ("closed_form", "soft")):
        runs = [hand["turn"](HAND_SECONDS, seed, contact, sim_contact)[3:] for seed in range(hand_seeds)]
        goals, drops, seconds = zip(*runs, strict=True)
        name = f"Hand, planned in `{contact}` and simulated in `{sim_contact}`"
        result = f"In {hand_seeds} runs of {HAND_SECONDS:g} s, goals: {sum(goals)}, drops: {sum(drops)}"
        print(f"| {name} | {1000 * hand['PERIOD']:.0f} | {1000 * np.mean(seconds):.1f} | {result} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
