"""Measures inverse kinematics for reachable poses of the Panda's hand, beside mink if it can be imported."""

import time
import timeit
from importlib.util import find_spec

import numpy as np
import tyro
from scenes import rounded

import abreast as ab

# A pose counts as solved within both of these tolerances.
METRES = 1e-3
RADIANS = 1e-2


def mink_rate(model, poses, iterations=100):
    """Returns mink's solutions per second and the share that it solves, starting from the middle of the limits."""
    import mink

    oracle = model.to_mujoco()
    oracle.eq_active0[:] = False
    configuration = mink.Configuration(oracle)
    limits = [mink.ConfigurationLimit(oracle)]
    task = mink.FrameTask("panda_hand", "body", 1.0, 1.0, lm_damping=1e-3)
    solved = 0
    start = time.perf_counter()
    for position, wxyz in zip(poses.position, poses.wxyz, strict=True):
        configuration.update(oracle.jnt_range.mean(axis=1))
        task.set_target(mink.SE3(np.r_[wxyz, position].astype(float)))
        for _ in range(iterations):
            configuration.integrate_inplace(mink.solve_ik(configuration, [task], 1.0, "daqp", 1e-4, limits=limits), 1.0)
            error = task.compute_error(configuration)
            if np.linalg.norm(error[:3]) < METRES and np.linalg.norm(error[3:]) < RADIANS:
                solved += 1
                break
    return solved / (time.perf_counter() - start), solved / len(poses.position)


def main(count: int = 10_000) -> None:
    """Solve `count` poses on one thread. Each solution is checked by forward kinematics in float64."""
    model = ab.load("panda")
    solver = ab.IK(model, "panda_hand", "arm", threads=1)
    kinematics = ab.Kinematics(model, "arm", dtype="float64")
    limits = {entry.joint.name: entry.joint.limits for entry in model.tree.joints}
    low, high = np.array([limits[name] for name in solver.joint_names]).T
    q = np.random.default_rng(0).uniform(low, high, (count, 7))
    poses = kinematics.pose(q, "panda_hand")
    error = kinematics.pose(solver.solve(poses).q, "panda_hand").inverse() @ poses
    angles = 2 * np.arcsin(np.linalg.norm(error.wxyz[:, 1:], axis=1).clip(0, 1))
    share = np.mean((np.linalg.norm(error.position, axis=1) < METRES) & (angles < RADIANS))
    ours = share * count / min(timeit.repeat(lambda: solver.solve(poses), number=1, repeat=10))
    theirs, their_share = max(mink_rate(model, poses[:300]) for _ in range(3)) if find_spec("mink") else (0, 0)
    print("| Solver | Solved | Solutions/s | Ratio |\n|---|---|---|---|")
    print(f"| abreast | {share:.2%} | {rounded(ours)} | {f'{rounded(ours / theirs)}×' if theirs else ''} |")
    if theirs:
        print(f"| mink | {their_share:.0%} | {rounded(theirs)} | |")


if __name__ == "__main__":
    tyro.cli(main)
