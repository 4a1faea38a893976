"""Predictive sampling has an Allegro hand turn a cube to one goal after another. Pass --view to watch."""

import sys
import time

import numpy as np
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast import kernel as K

PERIOD, NEAR_ENOUGH = 0.04, 0.4  # seconds, and radians
CRADLE = [0.0, 0.0, 0.045]  # where the cube should stay
GRIP = [0.0, 0.58, 0.7, 0.8] * 3 + [1.0, 0.6, 0.75, 0.6]


def hand_with_cube(timestep):
    palm_up = ab.Pose(wxyz=Rotation.from_euler("y", -80, degrees=True).as_quat(scalar_first=True))
    model = ab.empty_model(floor=False, timestep=timestep).with_robot(ab.load("allegro", self_collision=False), palm_up)
    return model.with_object(ab.Box((0.06, 0.06, 0.06), ab.Pose(CRADLE), name="cube"), mass=0.1, friction=0.7)


def cost(world):
    angle = (world.orientation("cube") @ ab.Quat(*world.inputs["goal"]).inverse()).log().norm()
    stray = K.clip((world.pose("cube").position - ab.Vec3(*CRADLE)).norm() - 0.015, 0.0)
    slouch = sum((x - own) ** 2 for x, own in zip(world.qpos, GRIP, strict=False))
    return angle + 15.0 * stray + 0.02 * slouch


def turn(seconds, seed=0, contact="soft"):
    """Each goal is a quarter turn from the last, about any axis. A dropped cube is put back."""
    rng, sim = np.random.default_rng(seed), ab.Sim(hand_with_cube(0.004))
    inputs = {"goal": [1, 0, 0, 0]}
    mpc = ab.MPC(
        hand_with_cube(0.01),
        cost,
        0.5,
        4,
        192,
        substeps=2,
        method="predictive",
        noise=0.7,
        inputs=inputs,
        contact=contact,
        seed=seed,
    )
    qpos, goal, goals, drops, thinking = [], Rotation.identity(), -1, -1, 0.0
    for _ in range(round(seconds / PERIOD)):
        if not qpos or sim.qpos[0, 18] < -0.1:
            sim.reset()
            sim.qpos[0, :16], sim.ctrl[0], drops = np.multiply(GRIP, 0.5), GRIP, drops + 1
            mpc.reset()
        if (Rotation.from_quat(sim.qpos[0, 19:], scalar_first=True) * goal.inv()).magnitude() < NEAR_ENOUGH:
            axis = rng.normal(size=3)
            goal, goals = Rotation.from_rotvec(axis / np.linalg.norm(axis) * np.pi / 2) * goal, goals + 1
        mpc.inputs["goal"], began = goal.as_quat(scalar_first=True), time.perf_counter()
        mpc.act(sim)
        thinking += time.perf_counter() - began
        for _ in range(round(PERIOD / sim.model.timestep)):
            sim.ctrl[0] = mpc.at(sim.time[0])
            sim.step()
        qpos.append(sim.qpos[0].copy())
    return sim.model, np.array(qpos), goals, drops, thinking / len(qpos)


if __name__ == "__main__":
    model, qpos, goals, drops, seconds = turn(20.0 if "--view" in sys.argv else 1.0)
    print(f"{goals} goals and {drops} drops in {PERIOD * len(qpos):.0f} s. A plan takes {1000 * seconds:.0f} ms.")
    if "--view" in sys.argv:
        with ab.Replay(model, (PERIOD * np.arange(len(qpos)), qpos)) as viewer:
            print(viewer.url)
            viewer.wait()
