"""Planning on MotionBenchMaker's problems, beside VAMP if its `vamp` package can be imported."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import tyro
from scipy.spatial.transform import Rotation

import abreast as ab

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from problems import ROBOTS, Coal, files, load, problems, scene_of  # noqa: E402

PASSES, LONG, UNSOLVED = 3, 0.02, (np.nan,) * 3  # A search of over LONG seconds is timed once.
FIRST_PLAN = """
import sys, time
start = time.perf_counter()
from problems import *
own = problems(sys.argv[1], "valid_mesh")[0]
assert ab.Planner(load(*files(sys.argv[1])), own["joint_names"]).plan(own["start"], own["goals"], scene_of(own)).solved
print(time.perf_counter() - start)
"""


def vamp_scene(vamp, problem):
    shapes = {"problem": problem["scene"], "box": [], "cylinder": [], "sphere": []}
    for own in problem["obstacles"]:
        turn = {"orientation_euler_xyz": Rotation.from_quat(own["quat_xyzw"]).as_euler("xyz").tolist()}
        shapes[own["type"]].append(own | turn | {"half_extents": [x / 2 for x in own.get("size", ())]})
    return vamp.problem_dict_to_vamp(shapes)


def vamp_solver(robot):
    """From a problem to a call that returns: seconds to plan, seconds with simplifying, and the length; or NaNs."""
    import vamp

    module, solve, settings, simplifying = vamp.configure_robot_and_planner_with_kwargs(robot, "rrtc")
    sampler = module.halton()

    def run(problem, scene):
        sampler.reset()
        found = solve(problem["start"], problem["goals"], scene, settings, sampler)
        if not found.solved or found.nanoseconds > 1e9:
            return UNSOLVED
        short = module.simplify(found.path, scene, simplifying, sampler)
        return found.nanoseconds / 1e9, (found.nanoseconds + short.nanoseconds) / 1e9, short.path.cost()

    return lambda problem: functools.partial(run, problem, vamp_scene(vamp, problem))


def planner_for(robot, spheres, threads=1):
    resolution = (1 / 64 if robot == "baxter" else 1 / 32) if spheres else None
    first = problems(robot, "valid" if spheres else "valid_mesh")[0]
    planner = ab.Planner(load(*files(robot, spheres)), first["joint_names"], threads=threads, resolution=resolution)
    planner.plan(*query_of(first, spheres))
    return planner


def query_of(problem, spheres):
    return problem["start"], problem["goals"][0], scene_of(problem, like_vamp=spheres)


def timed(planner, query, **options):
    start = time.perf_counter()
    plan = planner.plan(*query, **options)
    return time.perf_counter() - start, plan


def abreast_solvers(planner, spheres):
    """The same, timed around the Python call: one without simplifying, and one with."""

    def run(query, simplify):
        seconds, plan = timed(planner, query, simplify=simplify)
        return (seconds, seconds, plan.length) if plan.solved else UNSOLVED

    def solver(problem, simplify):
        query = query_of(problem, spheres)
        planner.plan(query[0], query[0], query[2])  # The planner makes room for its largest scene once.
        return functools.partial(run, query, simplify)

    return [functools.partial(solver, simplify=own) for own in (False, True)]


def joined(plain, simplified):
    return np.c_[plain[:, 0], simplified[:, 1:]]


def best_runs(solvers, chosen):
    """(solvers, problems, 3). The solvers take turns at passes, and each problem's best time counts."""
    calls = [[solver(problem) for problem in chosen] for solver in solvers]
    best = np.array([[call() for call in own] for own in calls])
    for _ in range(PASSES - 1):
        for own, runs in zip(calls, best, strict=True):
            for k in np.flatnonzero(runs[:, 0] < LONG):
                runs[k] = np.fmin(runs[k], own[k]())
    return best


def row(label, runs, peer=None):
    def times(own):
        return np.array([np.nanmedian(own[:, 1]), np.nanmedian(own[:, 0]), np.nanmean(own[:, 0])])

    ratios = [f", {own:.2f}×" for own in times(peer) / times(runs)] if peer is not None else [""] * 3
    cells = " | ".join(f"{1e6 * own:,.0f}{ratio}" for own, ratio in zip(times(runs), ratios, strict=True))
    return f"| {label} | {np.isfinite(runs[:, 0]).sum()}/{len(runs)} | {cells} | {np.nanmean(runs[:, 2]):.2f} |"


def touching(robot, planner, every):
    """How many of the certified paths coal finds to touch something, and how many it checked."""
    coal, verdicts = Coal(files(robot)[0], planner.joint_names, files(robot)[1]), []
    for query in (query_of(own, False) for own in problems(robot, "valid_mesh")[::every]):
        if (plan := planner.plan(*query)).solved:
            coal.set_scene(query[2])
            verdicts.append(coal.touches(plan))
    return f"{sum(verdicts)}/{len(verdicts)}"


def second_thread(robot, seeds):
    """Mean seconds on one thread and on two. A search that runs out of time counts with that time."""
    planners = [planner_for(robot, True, threads) for threads in (1, 2)]
    queries = [query_of(own, True) for own in problems(robot, "valid")]
    times = [
        [np.mean([timed(planner, own, simplify=False, seed=seed)[0] for own in queries]) for planner in planners]
        for seed in range(seeds)
    ]
    return np.mean(times, axis=0)


def first_plan_seconds(robot):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"ABREAST_CACHE": cache, "PYTHONPATH": str(TESTS)}
        command = [sys.executable, "-W", "ignore", "-c", FIRST_PLAN, robot]
        cold, *cached = (float(subprocess.check_output(command, env=environment)) for _ in range(3))
    return cold, min(cached)


def scene_costs():
    problem = max(problems("panda", "valid"), key=lambda own: len(own["obstacles"]))
    seconds = min(timeit.repeat(lambda: scene_of(problem), number=20, repeat=20)) / 20
    print(f"\n- A scene of {len(problem['obstacles'])} obstacles is built from lists in {1e3 * seconds:.2f} ms.")
    planner, rng = ab.Planner(load(*files("panda")), problem["joint_names"], threads=1), np.random.default_rng(0)
    boxes = [shape for shape in scene_of(problem).values() if isinstance(shape, ab.Box)]
    faces = rng.uniform(-0.5, 0.5, (len(boxes), 95_000 // len(boxes), 3))
    np.put_along_axis(
        faces, rng.integers(3, size=(*faces.shape[:2], 1)), rng.choice([-0.5, 0.5], (*faces.shape[:2], 1)), 2
    )
    surfaces = [(box.pose @ ab.Pose(own * box.size)).position for box, own in zip(boxes, faces, strict=True)]
    points = np.concatenate(
        [*surfaces, rng.normal([0, 0, 0.3], 0.02, (4000, 3)), np.full((1000, 3), np.nan)], dtype="f4"
    )

    def frame():
        cloud = ab.PointCloud(points, 0.002).cropped([-1.2, -1.2, -0.5], [1.2, 1.2, 1.5])
        scene = ab.Scene([planner.without_robot(cloud, problem["start"], padding=0.05)])
        assert planner.valid(problem["start"], scene)
        return scene

    seconds, scene = min(timeit.repeat(frame, number=1, repeat=10)), frame()
    print(f"- A cloud of {len(points):,} points is cropped, cleared of the robot and ready in {1e3 * seconds:.0f} ms.")
    planner.plan(problem["start"], problem["goals"], scene)
    times = [
        timeit.timeit(lambda: planner.plan(problem["start"], problem["goals"], scene, seed=k), number=1)
        for k in range(21)
    ]
    print(f"- The median plan in that cloud takes {1e3 * np.median(times):.0f} ms.")


def main(robots: tuple[str, ...] = ROBOTS, check_every: int = 10, seeds: int = 4) -> None:
    """coal checks one certified path in `check_every`. Checking them all takes most of an hour."""
    print("| Robot | Planner | Solved | Median with simplifying, µs | Median without | Mean without | Length | Touch |")
    print("|---" * 8 + "|")
    for robot in robots:
        peers = [vamp_solver(robot)] if importlib.util.find_spec("vamp") else []
        runs = best_runs([*abreast_solvers(planner_for(robot, True), True), *peers], problems(robot, "valid"))
        ours, theirs = joined(*runs[:2]), runs[2:]
        for own in theirs:
            print(row(f"{robot} | VAMP", own), "|")
        print(row(f"{robot} | spheres", ours, *theirs), "|")
        planner = planner_for(robot, False)
        certified = joined(*best_runs(abreast_solvers(planner, False), problems(robot, "valid_mesh")))
        print(row(f"{robot} | meshes", certified, *theirs), touching(robot, planner, check_every), "|")
    print("\n| Robot | Mean, µs | On two threads | Gain | First plan, empty cache | Full cache |\n" + "|---" * 6 + "|")
    for robot in robots:
        (one, two), (cold, cached) = second_thread(robot, seeds), first_plan_seconds(robot)
        print(f"| {robot} | {1e6 * one:,.0f} | {1e6 * two:,.0f} | {one / two:.2f}× | {cold:.1f} s | {cached:.1f} s |")
    scene_costs()


if __name__ == "__main__":
    tyro.cli(main)
