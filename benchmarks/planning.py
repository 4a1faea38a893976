"""Planning on MotionBenchMaker's problems, beside VAMP if its `vamp` package can be imported."""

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
from scenes import machine
from scipy.spatial.transform import Rotation

import abreast as ab

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from problems import ROBOTS, Coal, files, load, problems, scene_of  # noqa: E402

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


def vamp_runs(robot):
    """For each problem: seconds to plan, seconds with simplifying, and the length; NaN if it is not solved."""
    import vamp

    module, solve, settings, simplifying = vamp.configure_robot_and_planner_with_kwargs(robot, "rrtc")
    sampler, runs = module.halton(), []
    for own in problems(robot, "valid"):
        scene = vamp_scene(vamp, own)
        sampler.reset()
        found = solve(own["start"], own["goals"], scene, settings, sampler)
        short = module.simplify(found.path, scene, simplifying, sampler) if found.solved else None
        times = [found.nanoseconds / 1e9, (found.nanoseconds + short.nanoseconds) / 1e9] if short else []
        runs.append([*times, short.path.cost()] if short and times[0] < 1 else [np.nan] * 3)
    return np.array(runs)


def abreast_runs(robot, spheres, threads, seed=0, check=False):
    """The same, timed around the Python call. Also the number of paths that coal finds to touch something."""
    chosen, resolution = problems(robot, "valid" if spheres else "valid_mesh"), 1 / 64 if robot == "baxter" else 1 / 32
    names, runs, plans = chosen[0]["joint_names"], [], []
    planner = ab.Planner(
        load(*files(robot, spheres)), names, threads=threads, resolution=resolution if spheres else None
    )
    queries = [(own["start"], own["goals"][0], scene_of(own, like_vamp=spheres)) for own in chosen]
    planner.plan(*queries[0])
    for simplify in (False, True):
        for query in queries:
            start = time.perf_counter()
            plan = planner.plan(*query, simplify=simplify, seed=seed)
            runs.append(time.perf_counter() - start if plan.solved else np.nan)
            plans += [plan] * simplify
    touching, coal = 0, Coal(files(robot)[0], names, files(robot)[1]) if check else None
    for (*_, scene), plan in zip(queries, plans, strict=True) if check else ():
        coal.set_scene(scene)
        touching += plan.solved and coal.touches(plan)
    return np.c_[np.reshape(runs, (2, -1)).T, [plan.length if plan.solved else np.nan for plan in plans]], touching


def row(label, runs):
    planning, whole, lengths = runs.T
    solved = f"{np.isfinite(planning).sum()}/{len(runs)}"
    times = " | ".join(f"{1e6 * t:,.0f}" for t in (np.nanmedian(planning), np.nanmean(planning), np.nanmedian(whole)))
    return f"| {label} | {solved} | {times} | {np.nanmean(lengths):.2f} |"


def first_plan_seconds(robot):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"ABREAST_CACHE": cache, "PYTHONPATH": str(TESTS)}
        command = [sys.executable, "-W", "ignore", "-c", FIRST_PLAN, robot]
        cold, *cached = (float(subprocess.check_output(command, env=environment)) for _ in range(3))
    return cold, min(cached)


def scene_costs():
    problem = max(problems("panda", "valid"), key=lambda own: len(own["obstacles"]))
    seconds = min(timeit.repeat(lambda: scene_of(problem), number=20, repeat=20)) / 20
    print(f"\nA scene of {len(problem['obstacles'])} obstacles, from lists of numbers: {1e3 * seconds:.2f} ms")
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
    print(f"A cloud of {len(points):,} points, cropped, cleared of the robot and ready: {1e3 * seconds:.0f} ms")
    planner.plan(problem["start"], problem["goals"], scene)
    times = [
        timeit.timeit(lambda: planner.plan(problem["start"], problem["goals"], scene, seed=k), number=1)
        for k in range(21)
    ]
    print(f"The median plan in it: {1e3 * np.median(times):.1f} ms")


def main(robots: tuple[str, ...] = ROBOTS, check: bool = True, seed: int = 0) -> None:
    """Checking every path with coal takes most of the time."""
    print(
        f"{machine()}\n\n| Planner | Solved | Median, µs | Mean, µs | Median with simplifying, µs | Length |\n"
        + "|---" * 6
        + "|"
    )
    for robot in robots:
        if importlib.util.find_spec("vamp"):
            print(row(f"{robot}, VAMP", vamp_runs(robot)), flush=True)
        for label, threads in (("spheres", 1), ("spheres, two threads", 2)):
            print(row(f"{robot}, {label}", abreast_runs(robot, True, threads, seed)[0]), flush=True)
        runs, touching = abreast_runs(robot, False, 1, seed, check)
        print(row(f"{robot}, meshes, certified", runs), f"{touching} paths touch" * check, flush=True)
    print("\n| First plan | Cold | Cached |\n|---|---|---|")
    for robot in robots:
        print("| {} | {:.1f} s | {:.1f} s |".format(robot, *first_plan_seconds(robot)), flush=True)
    scene_costs()


if __name__ == "__main__":
    tyro.cli(main)
