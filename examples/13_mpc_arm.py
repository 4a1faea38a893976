"""MPPI makes a Panda's fingertips follow a moving target, pointing down. Pass --view to watch it live."""

import sys
import time

import numpy as np

import abreast as ab
from abreast.tasks.terms import with_marker

PERIOD = 0.02


def panda(timestep):
    arm = ab.load("panda", actuators="servo", gravity_compensation=True, self_collision=False, timestep=timestep)
    return with_marker(arm, "target", [0.02])


def target_at(t):
    return np.array([0.45 + 0.1 * np.cos(1.4 * t), 0.3 * np.sin(0.7 * t), 0.35 + 0.1 * np.sin(1.4 * t)])


def cost(world):
    tool = world.pose("panda_hand_tcp")
    expected = world.pose("target").position + ab.Vec3(*world.inputs["velocity"]) * world.ahead
    return (tool.position - expected).norm() + 0.3 * (1.0 + tool.rotation.z.z) + 0.003 * sum(x * x for x in world.qvel)


def follow(seconds, viewer=None, sim=None):
    sim = sim or ab.Sim(panda(0.002))
    sim.reset(keyframe=0)
    mpc = ab.MPC(panda(0.01), cost, 0.3, 3, 256, substeps=2, noise=[0.05] * 7 + [0], inputs={"velocity": [0, 0, 0]})
    errors, thinking = [], 0.0
    for t in np.arange(0, seconds, PERIOD):
        began = time.perf_counter()
        sim.mocap_pos[0, 0], mpc.inputs["velocity"] = target_at(t), (target_at(t) - target_at(t - PERIOD)) / PERIOD
        errors.append(np.linalg.norm(sim.pose("panda_hand_tcp").position[0] - target_at(t)))
        mpc.act(sim)
        thinking += time.perf_counter() - began
        sim.ctrl[0] = mpc.at(t + PERIOD / 2)
        sim.step(round(PERIOD / sim.model.timestep))
        if viewer:
            viewer.update()
            viewer.wait(max(began + PERIOD - time.perf_counter(), 0))
    return np.mean(errors[len(errors) // 2 :]), thinking / len(errors)


if __name__ == "__main__":
    error, seconds = follow(4.0)
    print(f"It keeps within {1000 * error:.0f} mm on average. A control takes {1000 * seconds:.1f} ms.")
    if "--view" in sys.argv:
        with ab.Viewer(sim := ab.Sim(panda(0.002))) as viewer:
            print(viewer.url)
            follow(600.0, viewer, sim)
