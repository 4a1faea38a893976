"""`Planner.move` on MotionBenchMaker's problems, beside Ruckig stopping at each waypoint of the simplified path."""

import sys
import time
from pathlib import Path

import numpy as np
import tyro

import abreast as ab

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from problems import Coal, files, load, problems, scene_of
from timing import as_path, ruckig_seconds, shares_of_limits

ACCELERATION, JERK = 8.0, 300.0


def row(robot, velocity, every, check):
    chosen = problems(robot, "valid_mesh")[::every]
    planner, runs = ab.Planner(load(*files(robot)), chosen[0]["joint_names"]), []
    speeds = {placed.joint.name: placed.joint.max_velocity for placed in planner.model.tree.joints}
    limits = velocity or [speeds[name] for name in planner.joint_names], ACCELERATION, JERK
    options = dict(zip(("max_velocity", "max_acceleration", "max_jerk"), limits, strict=True))
    queries = [(own["start"], own["goals"][0], scene_of(own)) for own in chosen]
    planner.move(*queries[0])
    for query in queries:
        began = time.perf_counter()
        runs.append((planner.move(*query, **options), time.perf_counter() - began, query))
    solved = [(move, query) for move, _, query in runs if move.solved]
    stopping = np.array([ruckig_seconds(planner.plan(*query, timeout=10.0).path, *limits) for _, query in solved])
    ratio = np.median([move.duration for move, _ in solved] / stopping)
    bound = np.median([ruckig_seconds(query[:2], *limits) for _, query in solved] / stopping)
    share = max(max(shares_of_limits(move, *limits)) for move, _ in solved)
    coal, touching = Coal(files(robot)[0], planner.joint_names, files(robot)[1]), 0
    for move, query in solved if check else ():
        coal.set_scene(query[2])
        touching += coal.touches(as_path(move), 0.005)
    times = " | ".join(f"{1000 * own:.0f}" for own in np.quantile([seconds for _, seconds, _ in runs], [0.5, 0.95]))
    counts = f"{len(solved)}/{len(runs)} | {sum(move.optimised for move, _ in solved)}"
    name = robot + f", at {velocity} rad/s" * bool(velocity)
    return f"| {name} | {counts} | {times} | {ratio:.2f} | {bound:.2f} | {share:.6f} | {touching if check else ''} |"


def main(robots: tuple[str, ...] = ("panda", "ur5", "ur5:3.15"), every: int = 1, check: bool = True) -> None:
    """A robot may be NAME:VELOCITY, in place of its file's. The bound is Ruckig straight to the goal."""
    print("| Robot | Solved | Optimised | Median, ms | 95%, ms | Duration | Bound | Share of limits | Touch |")
    print("|---" * 9 + "|")
    for name, _, velocity in (robot.partition(":") for robot in robots):
        print(row(name, float(velocity or 0), every, check), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
