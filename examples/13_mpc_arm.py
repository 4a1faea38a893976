"""Make a Panda's fingertips follow a moving target with MPPI, while they point down. Pass --view to watch it live."""

import sys
import time

import numpy as np

import abreast as ab
from abreast.tasks.terms import with_marker

PERIOD = 0.02  # seconds between controls
TOOL = "panda_hand_tcp"


def panda(timestep):
    """Return the arm with position servos, and a mocap body that marks the target."""
    arm = ab.load("panda", actuators="servo", gravity_compensation=True, self_collision=False, timestep=timestep)
    return with_marker(arm, "target", [0.02])


def target_at(t):
    """Return the target's position after `t` seconds."""
    return np.array([0.45 + 0.1 * np.cos(1.4 * t), 0.3 * np.sin(0.7 * t), 0.35 + 0.1 * np.sin(1.4 * t)])


def cost(world):
    """Return the cost of one step of one rollout. The target is assumed to keep its present velocity."""
    tool = world.pose(TOOL)
    predicted_target = world.pose("target").position + ab.Vec3(*world.inputs["velocity"]) * world.ahead
    distance = (tool.position - predicted_target).norm()
    tilt = 1.0 + tool.rotation.z.z  # It is zero when the tool's z axis points straight down.
    return distance + 0.3 * tilt + 0.003 * sum(speed * speed for speed in world.qvel)


def follow(seconds, sim=None, viewer=None):
    """Follow the target. Return the mean error in metres over the second half, and the seconds per control."""
    sim = sim or ab.Sim(panda(0.002))
    sim.reset(keyframe=0)
    noise = [0.05] * 7 + [0]  # The last actuator drives the fingers, which stay as they are.
    mpc = ab.MPC(
        panda(0.01), cost, horizon=0.3, knots=3, samples=256, substeps=2, noise=noise, inputs={"velocity": [0, 0, 0]}
    )
    errors = []
    planning_seconds = 0.0
    for t in np.arange(0, seconds, PERIOD):
        began = time.perf_counter()
        sim.mocap_pos[0, 0] = target_at(t)
        mpc.inputs["velocity"] = (target_at(t) - target_at(t - PERIOD)) / PERIOD
        errors.append(np.linalg.norm(sim.pose(TOOL).position[0] - target_at(t)))
        mpc.act(sim)
        planning_seconds += time.perf_counter() - began

        sim.ctrl[0] = mpc.at(t + PERIOD / 2)  # The control is held for a period, so it is taken from the middle.
        sim.step(round(PERIOD / sim.model.timestep))
        if viewer:
            viewer.update()
            viewer.wait(max(began + PERIOD - time.perf_counter(), 0))
    return np.mean(errors[len(errors) // 2 :]), planning_seconds / len(errors)


if __name__ == "__main__":
    sim = ab.Sim(panda(0.002))
    mean_error, seconds_per_control = follow(4.0, sim)
    print(f"The mean error is {1000 * mean_error:.0f} mm. A control takes {1000 * seconds_per_control:.1f} ms.")
    if "--view" in sys.argv:
        with ab.Viewer(sim) as viewer:
            print(viewer.url)
            follow(600.0, sim, viewer)
