"""Measures a G1's whole-body inverse kinematics, motions and differential step, beside mink if it can be imported.

The feet stay put, the centre of mass stays over them, and the robot must not touch itself.
"""

import time
import timeit
from importlib.util import find_spec

import numpy as np
import tyro

import abreast as ab

FEET = ["left_ankle_roll_link", "right_ankle_roll_link"]
HANDS = ["left_rubber_hand", "right_rubber_hand"]
BENT = {"hip_pitch": -0.3, "knee": 0.6, "ankle_pitch": -0.3, "elbow": 0.6}


def standing_g1():
    model = ab.load("g1").with_base("floating", feet=FEET)
    stance = ab.Stance(model)
    joints = {f"{side}_{name}_joint": angle for side in ("left", "right") for name, angle in BENT.items()}
    home = stance.standing(joints | {"left_shoulder_roll_joint": 0.3, "right_shoulder_roll_joint": -0.3})
    return model, stance, home


def balanced_postures(model, stance, home, count, seed):
    """Returns postures whose waist and arms are spread over their whole ranges, and whose pelvis is moved at random."""
    rng = np.random.default_rng(seed)
    solver = ab.IK(model, "pelvis")
    limits = {entry.joint.name: entry.joint.limits for entry in model.tree.joints}
    upper = solver.joint_names.index("waist_yaw_joint")
    postures = np.tile(home, (8 * count, 1))
    low, high = np.array([limits[name] for name in solver.joint_names[upper:]]).T
    postures[:, upper:] = rng.uniform(low, high, (len(postures), len(low)))
    postures[:, :6] += rng.uniform([-0.1, -0.1, -0.25, -0.5, -0.2, -0.2], [0.1, 0.1, 0, 0.5, 0.5, 0.2], (8 * count, 6))
    pelvis = ab.Kinematics(model).pose(postures, "pelvis")
    result = solver.solve(pelvis, near=postures, thorough=False, constraints=[stance], start=home)
    found = result.q[result.solved & ab.Planner(model).valid(result.q)]
    assert len(found) >= count
    return found[:count]


def inverse_kinematics(model, stance, home, postures, threads):
    kinematics = ab.Kinematics(model, dtype="float64")
    print("| 100 queries | Solved | Median ms | Mean distance from the posture |\n|---|---|---|---|")
    for hands in (HANDS[1:], HANDS):
        solver = ab.IK(model, hands, threads=threads)
        for thorough in (True, False):
            times, results = [], []
            for batch in postures.reshape(-1, 100, len(home)):
                targets = {hand: kinematics.pose(batch, hand) for hand in hands}

                def solve(solver=solver, targets=targets, thorough=thorough):
                    return solver.solve(targets, ab.Scene(), near=home, constraints=[stance], thorough=thorough)

                results.append(solve())
                times.append(min(timeit.repeat(solve, number=1, repeat=3)))
            q, solved, *_ = map(np.concatenate, zip(*results, strict=True))
            name = ("one hand" if len(hands) == 1 else "both hands") + ("" if thorough else ", thorough=False")
            distance = np.linalg.norm(q[solved] - home, axis=1).mean()
            print(f"| {name} | {solved.mean():.1%} | {1000 * np.median(times):.1f} | {distance:.2f} |", flush=True)


def motions(model, stance, home, postures, threads):
    planner = ab.Planner(model, threads=threads)
    targets = ab.Kinematics(model, dtype="float64").pose(postures, HANDS[1])
    print("\n| To a pose of one hand | Solved | Median ms |\n|---|---|---|")
    for method in (planner.plan, planner.move):
        method(home, {HANDS[1]: targets[0]}, constraints=[stance])
        times, solved = [], []
        for k in range(len(postures)):
            began = time.perf_counter()
            solved.append(method(home, {HANDS[1]: targets[k]}, constraints=[stance]).solved)
            times.append(time.perf_counter() - began)
        print(f"| {method.__name__} | {sum(solved)}/{len(solved)} | {1000 * np.median(times):.0f} |", flush=True)


def circle(centre, steps, dt):
    angles = 2 * dt * np.arange(steps)
    return centre.position + 0.1 * np.c_[1 - np.cos(angles), 0 * angles, np.sin(angles)]


def mink_steps(model, home, start, positions, dt):
    """Returns the seconds of each of mink's steps, with costs on the feet and centre of mass, and no collisions."""
    import mink

    oracle = model.to_mujoco()
    configuration = mink.Configuration(oracle, home)
    hand, *feet = (mink.FrameTask(link, "body", 1.0, 0.3, lm_damping=1.0) for link in (HANDS[1], *FEET))
    tasks = [hand, *feet, mink.ComTask(1.0), mink.PostureTask(oracle, 1e-2)]
    for task in tasks:
        task.set_target_from_configuration(configuration)
    limits = [mink.ConfigurationLimit(oracle)]
    times = []
    for position in positions:
        began = time.perf_counter()
        hand.set_target(mink.SE3(np.r_[start.wxyz, position]))
        configuration.integrate_inplace(mink.solve_ik(configuration, tasks, dt, "daqp", limits=limits), dt)
        times.append(time.perf_counter() - began)
    return times


def differential_steps(model, stance, home, dt=0.01):
    start = ab.Kinematics(model, dtype="float64").pose(home, HANDS[1])
    positions = circle(start, 600, dt)
    servo = ab.DifferentialIK(model, HANDS[1], start=home, constraints=[stance])
    q, times, errors = home, [], []
    for position in positions:
        target = ab.Pose(position, start.wxyz)
        began = time.perf_counter()
        q, _, error = servo.step(q, target, dt, near=home)
        times.append(time.perf_counter() - began)
        errors.append(error[0])
    print(
        f"\nA certified step takes {1000 * np.median(times):.2f} ms, and lags by {1000 * max(errors):.2f} mm at most."
    )
    if find_spec("mink"):
        print(f"mink's step takes {1000 * np.median(mink_steps(model, home, start, positions, dt)):.2f} ms.")


def main(batches: int = 10, moves: int = 30, threads: int = 2, seed: int = 0) -> None:
    """Solve `batches` of 100 poses, plan to `moves` of them, and track a circle."""
    model, stance, home = standing_g1()
    postures = balanced_postures(model, stance, home, 100 * batches, seed)
    inverse_kinematics(model, stance, home, postures, threads)
    if moves:
        motions(model, stance, home, postures[:moves], threads)
    differential_steps(model, stance, home)


if __name__ == "__main__":
    tyro.cli(main)
