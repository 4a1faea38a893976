"""Times the fusion of a depth image into a map, and plans among points, beside VAMP's CAPT if `vamp` can be imported.

Times are this thread's processor time, on one thread.
"""

import importlib.util
import time

import numpy as np
import tyro
from planning import planner_for
from problems import problems, scene_of

import abreast as ab

RADIUS = 0.0025  # of a point, as in VAMP's examples
THINNING = 0.02  # VAMP keeps points this far apart.
INTRINSICS = (525.0, 525.0, 319.5, 239.5)


def timed(call):
    """Returns the milliseconds that a call takes, and its result."""
    start = time.thread_time()
    result = call()
    return 1e3 * (time.thread_time() - start), result


def surface_points(scene, count, rng):
    """Returns points that are spread evenly over the surfaces of a scene's boxes and cylinders."""
    from trimesh import creation, sample, util

    meshes = [
        creation.box(shape.size, shape.pose.matrix())
        if isinstance(shape, ab.Box)
        else creation.cylinder(shape.radius, shape.length, transform=shape.pose.matrix())
        for shape in scene.values()
    ]
    return sample.sample_surface(util.concatenate(meshes), count, seed=rng)[0].astype(np.float32)


def far_points(count, rng):
    """Returns points all around the robot and out of its reach, as the walls of a room are."""
    directions = rng.normal(size=(count, 3))
    return (directions * (rng.uniform(2, 3, (count, 1)) / np.linalg.norm(directions, axis=1, keepdims=True))).astype(
        np.float32
    )


def abreast_run(planner, problem, points, others, seeds):
    """Returns the milliseconds to set up, and the median over the seeds of those to plan and simplify.

    It returns None if the points make the start or the goal invalid.
    """
    start, goal = problem["start"], problem["goals"][0]

    def set_up():
        scene = ab.Scene([*others, ab.PointCloud(points, RADIUS)])
        planner.plan(start, start, scene)  # This copies the scene into the planner's tables.
        return scene

    (first, _), (second, scene) = timed(set_up), timed(set_up)
    if not planner.valid([start, goal], scene).all():
        return None
    runs = [[timed(lambda: planner.plan(start, goal, scene, seed=seed)) for _ in range(2)] for seed in range(seeds)]
    return min(first, second), np.median([min(a, b) if plan.solved else np.inf for (a, _), (b, plan) in runs])


def vamp_run(robot, problem, points, thinned):
    """Returns the same for VAMP, whose sampler has no seed. It thins and crops a cloud as in its own evaluation."""
    import vamp

    module, solve, settings, simplifying = vamp.configure_robot_and_planner_with_kwargs(robot, "rrtc")
    start, goal = problem["start"], problem["goals"][0]
    points = points.tolist()  # VAMP reads lists several times as quickly as arrays.
    thinning = 0.0
    if thinned:
        origin, reach = np.array(vamp.ROBOT_FIRST_JOINT_LOCATIONS[robot]), vamp.ROBOT_MAX_RADII[robot]
        arguments = THINNING, reach, origin, origin - reach, origin + reach, True
        thinning, (points, _) = timed(lambda: vamp.filter_pointcloud(points, *arguments))
    scene = vamp.Environment()
    building, _ = timed(lambda: scene.add_pointcloud(points, *module.min_max_radii(), RADIUS))
    if not (module.validate(start, scene) and module.validate(goal, scene)):
        return None

    def plan():
        sampler = module.halton()
        result = solve(start, goal, scene, settings, sampler)
        return result.solved and module.simplify(result.path, scene, simplifying, sampler)

    (first, _), (second, solved) = timed(plan), timed(plan)
    return thinning + building, min(first, second) if solved else np.inf


def print_rows(cloud, runs_by_problem):
    """Prints a row for each planner, over the problems whose ends are valid for all of them."""
    valid = [runs for runs in runs_by_problem if all(runs.values())]
    for planner in valid[0]:
        set_up, plan = np.transpose([runs[planner] for runs in valid])
        solved = np.isfinite(plan)
        print(
            f"| {cloud} | {planner} | {solved.sum()}/{len(valid)} | {np.median(plan):.2f} | {plan[solved].mean():.2f} "
            f"| {plan[solved].max():.1f} | {np.median(set_up):,.1f} |",
            flush=True,
        )


def clouds(robot, every, seeds, counts, most_for_capt):
    """Prints the times for MotionBenchMaker's problems, with points in place of the obstacles, or far around them."""
    print("| Points | Planner | Solved | Median plan, ms | Mean | Slowest | Set-up, ms |\n" + "|---" * 7 + "|")
    meshes, spheres = (planner_for(robot, spheres) for spheres in (False, True))
    chosen = problems(robot, "valid_mesh")[::every]
    rng = np.random.default_rng(0)

    def among_points(problem, count):
        points = surface_points(scene_of(problem), count, rng)
        runs = {
            "meshes": abreast_run(meshes, problem, points, [], seeds),
            "spheres": abreast_run(spheres, problem, points, [], seeds),
        }
        if importlib.util.find_spec("vamp"):
            runs["VAMP, thinned"] = vamp_run(robot, problem, points, thinned=True)
            if count <= most_for_capt:
                runs["VAMP, all points"] = vamp_run(robot, problem, points, thinned=False)
        return runs

    def far_from_points(problem, count):
        return {"meshes": abreast_run(meshes, problem, far_points(count, rng), scene_of(problem).values(), seeds)}

    for count in counts:
        print_rows(f"{count:,}", [among_points(problem, count) for problem in chosen])
        print_rows(f"{count:,} far away", [far_from_points(problem, count) for problem in chosen])


def depth_image(scene, pose, shape=(480, 640)):
    """Returns the depths of a scene of boxes, as a camera at `pose` sees them."""
    fx, fy, cx, cy = INTRINSICS
    down, across = np.indices(shape)
    rays = np.stack([(across - cx) / fx, (down - cy) / fy, np.ones(shape)], axis=-1)
    depth = np.full(shape, np.inf)
    for box in scene:
        matrix = (box.pose.inverse() @ pose).matrix()
        with np.errstate(divide="ignore"):
            crossings = [
                (sign * np.array(box.size) / 2 - matrix[:3, 3]) / (rays @ matrix[:3, :3].T) for sign in (-1, 1)
            ]
        enters, leaves = np.minimum(*crossings).max(-1), np.maximum(*crossings).min(-1)
        depth = np.where((enters > 0) & (enters < leaves), np.minimum(enters, depth), depth)
    return depth.astype(np.float32)


def fusion(frames):
    """Prints the times to fuse noisy frames of a 2 m cell, in which boxes move, and to have its distances ready."""
    rng = np.random.default_rng(0)
    cell = [
        ab.Box((2, 2, 0.1), ab.Pose([0, 0, -0.05])),
        ab.Box((0.1, 2, 2), ab.Pose([1.05, 0, 1])),
        *(ab.Box((2, 0.1, 2), ab.Pose([0, y, 1])) for y in (-1.05, 1.05)),
    ]
    camera = ab.Pose([-1, 0, 1.3], [0.32, -0.63, 0.63, -0.32])
    images = []
    for _ in range(4):
        poses = [ab.Pose(rng.uniform([0.4, -0.8, 0], [0.9, 0.8, 0.6]), rng.normal(size=4)) for _ in range(12)]
        depth = depth_image(cell + [ab.Box(rng.uniform(0.05, 0.3, 3), pose) for pose in poses], camera)
        images.append(depth + rng.normal(0, 0.002, depth.shape).astype(np.float32))
    points = rng.uniform([-1, -1, 0], [1, 1, 2], (100_000, 3))
    robot = ab.RobotMask(ab.Planner(ab.load("panda"), "arm", threads=1), [0, -0.8, 0, -2.4, 0, 1.6, 0.8])
    print("\n| 640 × 480 into 2 cm voxels | First frame, ms | Later frames | 100,000 distances |\n" + "|---" * 4 + "|")
    for unseen, mask in (("free", None), ("occupied", None), ("free", robot), ("occupied", robot)):

        def frame(grid, k):
            grid.integrate(images[k % len(images)], INTRINSICS, camera, robot=mask)
            return grid.distance(points[:1000])

        first = min(timed(lambda: frame(ab.VoxelMap(0.02, unseen=unseen, threads=1), 0))[0] for _ in range(5))
        grid = ab.VoxelMap(0.02, unseen=unseen, threads=1)
        later = np.median([timed(lambda: frame(grid, k))[0] for k in range(frames)])
        queries = min(timed(lambda: grid.distance(points))[0] for _ in range(3))
        label = f"unseen is {unseen}{', robot masked' if mask else ''}"
        print(f"| {label} | {first:.1f} | {later:.1f} | {queries:.1f} |", flush=True)


def main(
    robot: str = "panda",
    every: int = 12,
    seeds: int = 3,
    counts: tuple[int, ...] = (10_000, 100_000, 1_000_000),
    most_for_capt: int = 10_000,
    frames: int = 20,
) -> None:
    """Plan one problem in `every`. A frame's time includes the distances of 1,000 points.

    VAMP also gets a cloud unthinned if that has at most `most_for_capt` points. Its memory grows with their square.
    """
    if counts:
        clouds(robot, every, seeds, counts, most_for_capt)
    if frames:
        fusion(frames)


if __name__ == "__main__":
    tyro.cli(main)
