"""MPPI flies a quadrotor through a forest, by its thrust and attitude. Pass --view to watch."""

import sys
import time

import numpy as np

import abreast as ab
from abreast import kernel as K
from abreast.plan.kinodynamic import course

PERIOD, RADIUS, WEIGHT = 0.02, 0.19, 0.75 * 9.81


def cost(world):
    pose, velocity = world.pose("base"), world.velocity("base")
    way = ab.Vec3(*world.inputs["goal"]) - pose.position
    wanted = way * (2.0 / K.maximum(way.norm(), 1.0))
    crowding = K.clip(RADIUS + 0.1 - world.clearance(pose.position, limit=0.5), 0.0)
    steadiness = 2.0 * (1.0 - pose.rotation.z.z) + 0.02 * velocity.angular.dot(velocity.angular)
    return way.norm() + 0.5 * (velocity.linear - wanted).norm() + 2000.0 * crowding * crowding + steadiness


def fly(seed=2, seconds=10.0):
    scene, _, start, goal = course("forest", seed)
    sim = ab.Sim(ab.load("racing_quadrotor"), control="attitude")
    sim.reset("hover")
    sim.qpos[0, :3] = start
    coarse = ab.load("racing_quadrotor", floor=False, timestep=0.01)  # Its model need not be as fine as the world.
    limits = [0.5 * WEIGHT, -0.6, -0.6, 0], [1.5 * WEIGHT, 0.6, 0.6, 0]
    mpc = ab.MPC(
        coarse, cost, 1.5, 6, 1024, substeps=3, control="attitude", limits=limits, inputs={"goal": goal}, scene=scene
    )
    qpos, thinking = [], 0.0
    for _ in range(round(seconds / PERIOD)):
        began = time.perf_counter()
        sim.ctrl[0] = mpc.act(sim)
        thinking += time.perf_counter() - began
        sim.step(round(PERIOD / sim.model.timestep))
        qpos.append(sim.qpos[0].copy())
    return sim.model, scene, goal, np.array(qpos), thinking / len(qpos)


if __name__ == "__main__":
    model, scene, goal, qpos, seconds = fly()
    print(
        f"It ends {np.linalg.norm(qpos[-1, :3] - goal):.2f} m from the goal. A control takes {1000 * seconds:.1f} ms."
    )
    if "--view" in sys.argv:
        with ab.Replay(model, (PERIOD * np.arange(len(qpos)), qpos), scene, trace="base") as viewer:
            print(viewer.url)
            viewer.wait()
