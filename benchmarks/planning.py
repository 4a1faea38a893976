"""Times planning on MotionBenchMaker's problems, beside VAMP if its `vamp` package can be imported.

A solver takes a problem, does all that is not timed, and returns a function that plans once. That function returns a
run: (seconds to plan, seconds with simplifying, path length), which is all NaN if the problem was not solved.
"""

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

PASSES = 3
LONG = 0.02  # A search that takes more seconds than this is timed only once.
UNSOLVED = (np.nan,) * 3
FIRST_PLAN = """
import sys, time
start = time.perf_counter()
from problems import *
problem = problems(sys.argv[1], "valid_mesh")[0]
planner = ab.Planner(load(*files(sys.argv[1])), problem["joint_names"])
assert planner.plan(problem["start"], problem["goals"], scene_of(problem)).solved
print(time.perf_counter() - start)
"""


def vamp_scene(vamp, problem):
    """Returns a problem's obstacles as a VAMP environment."""
    shapes = {"problem": problem["scene"], "box": [], "cylinder": [], "sphere": []}
    for obstacle in problem["obstacles"]:
        vamp_fields = {
            "orientation_euler_xyz": Rotation.from_quat(obstacle["quat_xyzw"]).as_euler("xyz").tolist(),
            "half_extents": [edge / 2 for edge in obstacle.get("size", ())],
        }
        shapes[obstacle["type"]].append(obstacle | vamp_fields)
    return vamp.problem_dict_to_vamp(shapes)


def vamp_solver(robot):
    """Returns a solver for VAMP's RRT-Connect, timed by VAMP's clock. A search of over a second is unsolved."""
    import vamp

    module, solve, settings, simplifying = vamp.configure_robot_and_planner_with_kwargs(robot, "rrtc")
    sampler = module.halton()

    def run(problem, scene):
        sampler.reset()
        result = solve(problem["start"], problem["goals"], scene, settings, sampler)
        if not result.solved or result.nanoseconds > 1e9:
            return UNSOLVED
        short = module.simplify(result.path, scene, simplifying, sampler)
        return result.nanoseconds / 1e9, (result.nanoseconds + short.nanoseconds) / 1e9, short.path.cost()

    return lambda problem: functools.partial(run, problem, vamp_scene(vamp, problem))


def planner_for(robot, spheres, threads=1):
    """Returns a compiled planner: for VAMP's spheres at VAMP's resolution, or certified on the robot's meshes."""
    resolution = (1 / 64 if robot == "baxter" else 1 / 32) if spheres else None
    first = problems(robot, "valid" if spheres else "valid_mesh")[0]
    planner = ab.Planner(load(*files(robot, spheres)), first["joint_names"], threads=threads, resolution=resolution)
    planner.plan(*query_of(first, spheres))
    return planner


def query_of(problem, spheres):
    """Returns a problem as the arguments of `Planner.plan`: start, goal and scene."""
    return problem["start"], problem["goals"][0], scene_of(problem, like_vamp=spheres)


def timed(planner, query, **options):
    """Returns the seconds that a plan takes, and the plan."""
    start = time.perf_counter()
    plan = planner.plan(*query, **options)
    return time.perf_counter() - start, plan


def abreast_solvers(planner, spheres):
    """Returns two solvers, timed around the Python call: one without simplifying, and one with it."""

    def run(query, simplify):
        seconds, plan = timed(planner, query, simplify=simplify)
        return (seconds, seconds, plan.length) if plan.solved else UNSOLVED

    def solver(problem, simplify):
        query = query_of(problem, spheres)
        planner.plan(query[0], query[0], query[2])  # The planner makes room for its largest scene once.
        return functools.partial(run, query, simplify)

    return [functools.partial(solver, simplify=simplify) for simplify in (False, True)]


def joined(plain, simplified):
    """Returns runs with the planning times of `plain`, and the total times and lengths of `simplified`."""
    return np.c_[plain[:, 0], simplified[:, 1:]]


def best_runs(solvers, chosen, long=LONG):
    """Returns each problem's best run, as (solvers, problems, 3). The solvers take turns at passes over them all."""
    calls = [[solver(problem) for problem in chosen] for solver in solvers]
    best = np.array([[call() for call in solver_calls] for solver_calls in calls])
    for _ in range(PASSES - 1):
        for solver_calls, runs in zip(calls, best, strict=True):
            for k in np.flatnonzero(runs[:, 0] < long):
                runs[k] = np.fmin(runs[k], solver_calls[k]())
    return best


def summary(runs):
    """Returns the median seconds with simplifying, the median without it, and the mean without it."""
    return np.array([np.nanmedian(runs[:, 1]), np.nanmedian(runs[:, 0]), np.nanmean(runs[:, 0])])


def row(label, runs, peer=None):
    """Returns a row without its last cell. Given the peer's runs, each time is followed by the speed ratio."""
    ratios = [f", {ratio:.2f}×" for ratio in summary(peer) / summary(runs)] if peer is not None else [""] * 3
    cells = " | ".join(f"{1e6 * seconds:,.0f}{ratio}" for seconds, ratio in zip(summary(runs), ratios, strict=True))
    return f"| {label} | {np.isfinite(runs[:, 0]).sum()}/{len(runs)} | {cells} | {np.nanmean(runs[:, 2]):.2f} |"


def scene_rows(robots):
    """Prints, for each kind of scene, the time of a certified plan as a share of VAMP's. Both simplify their paths."""
    print("\n| Robot | Scene | Problems | Certified, median µs | VAMP | Ratio of medians | Of means | Of lengths |")
    print("|---" * 8 + "|")
    for robot in robots:
        chosen = [problem for problem in problems(robot, "valid_mesh") if problem["valid"]]
        _, certified = abreast_solvers(planner_for(robot, False), False)
        runs = best_runs([certified, vamp_solver(robot)], chosen, long=np.inf)
        scenes = np.array([problem["scene"] for problem in chosen])
        for scene in (*dict.fromkeys(scenes), "all"):
            solved = runs[:, np.isfinite(runs).all((0, 2)) & ((scenes == scene) | (scene == "all"))]
            ours, theirs = 1e6 * np.median(solved[..., 1], axis=1)
            _, mean, length = np.divide(*solved.mean(1))
            ratios = f"{ours / theirs:.2f} | {mean:.2f} | {length:.3f}"
            print(f"| {robot} | {scene} | {solved.shape[1]} | {ours:,.0f} | {theirs:,.0f} | {ratios} |", flush=True)


def colliding_paths(robot, planner, every):
    """Checks one certified path in `every` with coal, and returns "colliding/checked"."""
    urdf, srdf = files(robot)
    coal = Coal(urdf, planner.joint_names, srdf)
    collides = []
    for problem in problems(robot, "valid_mesh")[::every]:
        start, goal, scene = query_of(problem, False)
        plan = planner.plan(start, goal, scene)
        if plan.solved:
            coal.set_scene(scene)
            collides.append(coal.touches(plan))
    return f"{sum(collides)}/{len(collides)}"


def second_thread(robot, seeds):
    """Returns the mean seconds on one thread and on two. A search that times out counts with its timeout."""
    planners = [planner_for(robot, True, threads) for threads in (1, 2)]
    queries = [query_of(problem, True) for problem in problems(robot, "valid")]
    times = [
        [np.mean([timed(planner, query, simplify=False, seed=seed)[0] for query in queries]) for planner in planners]
        for seed in range(seeds)
    ]
    return np.mean(times, axis=0)


def first_plan_seconds(robot):
    """Returns the seconds from `import` to a new process's first plan, with an empty and a full cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"ABREAST_CACHE": cache, "PYTHONPATH": str(TESTS)}
        command = [sys.executable, "-W", "ignore", "-c", FIRST_PLAN, robot]
        cold, *cached = (float(subprocess.check_output(command, env=environment)) for _ in range(3))
    return cold, min(cached)


def cloud_points(problem):
    """Returns about 100,000 points, as from a depth camera: most on the boxes, some on the robot, and some NaN."""
    rng = np.random.default_rng(0)
    boxes = [shape for shape in scene_of(problem).values() if isinstance(shape, ab.Box)]
    on_unit_cube = rng.uniform(-0.5, 0.5, (len(boxes), 95_000 // len(boxes), 3))
    face_axes = rng.integers(3, size=(*on_unit_cube.shape[:2], 1))
    np.put_along_axis(on_unit_cube, face_axes, rng.choice([-0.5, 0.5], face_axes.shape), 2)
    on_boxes = [(box.pose @ ab.Pose(unit * box.size)).position for box, unit in zip(boxes, on_unit_cube, strict=True)]
    on_robot = rng.normal([0, 0, 0.3], 0.02, (4000, 3))
    return np.concatenate([*on_boxes, on_robot, np.full((1000, 3), np.nan)], dtype=np.float32)


def scene_costs():
    """Prints the time to build the Panda's largest scene, and to prepare a point cloud of it."""
    problem = max(problems("panda", "valid"), key=lambda problem: len(problem["obstacles"]))
    seconds = min(timeit.repeat(lambda: scene_of(problem), number=20, repeat=20)) / 20
    print(f"\n- A scene of {len(problem['obstacles'])} obstacles is built from lists in {1e3 * seconds:.2f} ms.")
    planner = ab.Planner(load(*files("panda")), problem["joint_names"], threads=1)
    points = cloud_points(problem)

    def cloud_scene():
        cloud = ab.PointCloud(points, 0.002).cropped([-1.2, -1.2, -0.5], [1.2, 1.2, 1.5])
        scene = ab.Scene([planner.without_robot(cloud, problem["start"], padding=0.05)])
        assert planner.valid(problem["start"], scene)
        return scene

    seconds = min(timeit.repeat(cloud_scene, number=1, repeat=10))
    print(f"- A cloud of {len(points):,} points is cropped, cleared of the robot and ready in {1e3 * seconds:.0f} ms.")


def main(robots: tuple[str, ...] = ROBOTS, check_every: int = 10, seeds: int = 4, by_scene: bool = False) -> None:
    """Time each robot. coal checks one certified path in `check_every`, since all of them take most of an hour.

    `by_scene` only compares certified plans with VAMP's, in each kind of scene.
    """
    if by_scene:
        scene_rows(robots)
        return
    print("| Robot | Planner | Solved | Median with simplifying, µs | Median without | Mean without | Length | Touch |")
    print("|---" * 8 + "|")
    for robot in robots:
        peers = [vamp_solver(robot)] if importlib.util.find_spec("vamp") else []
        runs = best_runs([*abreast_solvers(planner_for(robot, True), True), *peers], problems(robot, "valid"))
        ours = joined(*runs[:2])
        theirs = runs[2:]  # This is empty without VAMP.
        for vamp_runs in theirs:
            print(row(f"{robot} | VAMP", vamp_runs), "|")
        print(row(f"{robot} | spheres", ours, *theirs), "|")
        planner = planner_for(robot, False)
        certified = joined(*best_runs(abreast_solvers(planner, False), problems(robot, "valid_mesh")))
        print(row(f"{robot} | meshes", certified, *theirs), colliding_paths(robot, planner, check_every), "|")
    print("\n| Robot | Mean, µs | On two threads | Gain | First plan, empty cache | Full cache |\n" + "|---" * 6 + "|")
    for robot in robots:
        one, two = second_thread(robot, seeds)
        cold, cached = first_plan_seconds(robot)
        print(f"| {robot} | {1e6 * one:,.0f} | {1e6 * two:,.0f} | {one / two:.2f}× | {cold:.1f} s | {cached:.1f} s |")
    scene_costs()


if __name__ == "__main__":
    tyro.cli(main)
