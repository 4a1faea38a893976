"""Measures `Planner.move` on MotionBenchMaker's problems, beside Ruckig stopping at each waypoint of the path.

Durations are given as ratios to Ruckig's along the simplified path. The bound is Ruckig's straight to the goal.
"""

import sys
import time
from pathlib import Path

import numpy as np
import tyro

import abreast as ab

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from problems import Coal, files, load, problems, scene_of
from timing import as_path, ruckig_seconds, shares_of_limits

ACCELERATION = 8.0  # rad/s²
JERK = 300.0  # rad/s³


def row(robot, velocity, every, check, threads):
    """Returns the table's row for one problem in `every`. With `check`, coal tests each trajectory for collisions."""
    chosen = problems(robot, "valid_mesh")[::every]
    planner = ab.Planner(load(*files(robot)), chosen[0]["joint_names"], threads=threads)
    speeds = {entry.joint.name: entry.joint.max_velocity for entry in planner.model.tree.joints}
    limits = velocity or [speeds[name] for name in planner.joint_names], ACCELERATION, JERK
    options = dict(zip(("max_velocity", "max_acceleration", "max_jerk"), limits, strict=True))
    queries = [(problem["start"], problem["goals"][0], scene_of(problem)) for problem in chosen]
    planner.move(*queries[0])  # The first move compiles.
    runs = []
    for query in queries:
        began = time.perf_counter()
        runs.append((planner.move(*query, **options), time.perf_counter() - began, query))
    solved = [(move, query) for move, _, query in runs if move.solved]
    stopping = np.array([ruckig_seconds(planner.plan(*query, timeout=10.0).path, *limits) for _, query in solved])
    ratio = np.median([move.duration for move, _ in solved] / stopping)
    bound = np.median([ruckig_seconds(query[:2], *limits) for _, query in solved] / stopping)
    share = max(max(shares_of_limits(move, *limits)) for move, _ in solved)
    urdf, srdf = files(robot)
    coal = Coal(urdf, planner.joint_names, srdf)
    colliding = 0
    if check:
        for move, query in solved:
            coal.set_scene(query[2])
            colliding += coal.touches(as_path(move), 0.005)
    quantiles = np.quantile([seconds for _, seconds, _ in runs], [0.5, 0.95])
    times = " | ".join(f"{1000 * quantile:.1f}" for quantile in quantiles)
    counts = f"{len(solved)}/{len(runs)} | {sum(move.optimised for move, _ in solved)}"
    name = f"{robot}, at {velocity} rad/s" if velocity else robot
    return f"| {name} | {counts} | {times} | {ratio:.2f} | {bound:.2f} | {share:.6f} | {colliding if check else ''} |"


def main(
    robots: tuple[str, ...] = ("panda", "ur5", "ur5:3.15"),
    every: int = 1,
    check: bool = True,
    threads: int | None = None,
) -> None:
    """Measure each robot. NAME:VELOCITY replaces the file's velocity limits with one in rad/s."""
    print("| Robot | Solved | Optimised | Median, ms | 95%, ms | Duration | Bound | Share of limits | Touch |")
    print("|---" * 9 + "|")
    for name, _, velocity in (robot.partition(":") for robot in robots):
        print(row(name, float(velocity or 0), every, check, threads), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
