"""Fly a quadrotor through a forest with MPPI, which chooses its thrust and attitude. Pass --view to watch."""

import sys
import time

import numpy as np

import abreast as ab
from abreast import kernel as K
from abreast.plan.kinodynamic import course

PERIOD = 0.02  # seconds between controls
RADIUS = 0.19  # metres, of a sphere around the drone
WEIGHT = 0.75 * 9.81  # newtons


def cost(world):
    """Return the cost of one step of one rollout. This function is traced into the rollout's kernel."""
    pose = world.pose("base")
    velocity = world.velocity("base")
    to_goal = ab.Vec3(*world.inputs["goal"]) - pose.position
    desired_velocity = to_goal * (2.0 / K.maximum(to_goal.norm(), 1.0))  # It is 2 m/s, and less in the last metre.
    intrusion = K.clip(RADIUS + 0.1 - world.clearance(pose.position, limit=0.5), 0.0)  # into a margin of 10 cm
    tilt_and_spin = 2.0 * (1.0 - pose.rotation.z.z) + 0.02 * velocity.angular.dot(velocity.angular)
    progress = to_goal.norm() + 0.5 * (velocity.linear - desired_velocity).norm()
    return progress + 2000.0 * intrusion * intrusion + tilt_and_spin


def fly(seed=2, seconds=10.0):
    """Cross a forest. Return the model, the scene, the goal, qpos at each control, and the seconds per control."""
    forest = course("forest", seed)
    sim = ab.Sim(ab.load("racing_quadrotor"), control="attitude")
    sim.reset("hover")
    sim.qpos[0, :3] = forest.start

    # The controller predicts with a longer time step than the simulation's, which makes its rollouts cheaper.
    coarse_model = ab.load("racing_quadrotor", floor=False, timestep=0.01)
    lowest_control = [0.5 * WEIGHT, -0.6, -0.6, 0]  # thrust, roll, pitch and yaw
    highest_control = [1.5 * WEIGHT, 0.6, 0.6, 0]
    mpc = ab.MPC(
        coarse_model,
        cost,
        horizon=1.5,
        knots=6,
        samples=1024,
        substeps=3,
        control="attitude",
        limits=(lowest_control, highest_control),
        inputs={"goal": forest.goal},
        scene=forest.scene,
    )

    qpos = []
    planning_seconds = 0.0
    for _ in range(round(seconds / PERIOD)):
        began = time.perf_counter()
        sim.ctrl[0] = mpc.act(sim)
        planning_seconds += time.perf_counter() - began
        sim.step(round(PERIOD / sim.model.timestep))
        qpos.append(sim.qpos[0].copy())
    return sim.model, forest.scene, forest.goal, np.array(qpos), planning_seconds / len(qpos)


if __name__ == "__main__":
    model, scene, goal, qpos, seconds_per_control = fly()
    distance = np.linalg.norm(qpos[-1, :3] - goal)
    print(f"The drone ends {distance:.2f} m from the goal. A control takes {1000 * seconds_per_control:.1f} ms.")
    if "--view" in sys.argv:
        with ab.Replay(model, (PERIOD * np.arange(len(qpos)), qpos), scene, trace="base") as viewer:
            print(viewer.url)
            viewer.wait()
