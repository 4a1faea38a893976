"""Make an Allegro hand turn a cube to one goal after another, with predictive sampling. Pass --view to watch."""

import sys
import time

import numpy as np
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast import kernel as K

PERIOD = 0.04  # seconds between plans
TOLERANCE = 0.4  # radians from the goal that count as reaching it
CUBE_HOME = [0.0, 0.0, 0.045]  # The cube should stay here, on the palm.
GRIP = [0.0, 0.58, 0.7, 0.8] * 3 + [1.0, 0.6, 0.75, 0.6]  # the angles of three fingers and the thumb

# qpos holds the hand's 16 angles, and then the cube's position and quaternion.
HAND = slice(0, 16)
CUBE_HEIGHT = 18
CUBE_WXYZ = slice(19, 23)


def hand_with_cube(timestep):
    palm_up = ab.Pose(wxyz=Rotation.from_euler("y", -80, degrees=True).as_quat(scalar_first=True))
    model = ab.empty_model(floor=False, timestep=timestep).with_robot(ab.load("allegro", self_collision=False), palm_up)
    return model.with_object(ab.Box((0.06, 0.06, 0.06), ab.Pose(CUBE_HOME), name="cube"), mass=0.1, friction=0.7)


def cost(world):
    """Return the cost of one step of one rollout. This function is traced into the rollout's kernel."""
    angle_to_goal = (world.orientation("cube") @ ab.Quat(*world.inputs["goal"]).inverse()).log().norm()
    displacement = K.clip((world.pose("cube").position - ab.Vec3(*CUBE_HOME)).norm() - 0.015, 0.0)
    posture_error = sum((angle - grip) ** 2 for angle, grip in zip(world.qpos[HAND], GRIP, strict=True))
    return angle_to_goal + 15.0 * displacement + 0.02 * posture_error


def quarter_turn(rng):
    """Return a rotation by 90° about a random axis."""
    axis = rng.normal(size=3)
    return Rotation.from_rotvec(axis / np.linalg.norm(axis) * np.pi / 2)


def put_cube_in_hand(sim, mpc):
    sim.reset()
    sim.qpos[0, HAND] = np.multiply(GRIP, 0.5)  # The fingers start half open, clear of the cube.
    sim.ctrl[0] = GRIP
    mpc.reset()


def turn(seconds, seed=0, contact="soft", sim_contact="soft"):
    """Turn the cube to goals that are each a quarter turn from the last. A dropped cube starts anew.

    `contact` is the contact model of the controller's rollouts, and `sim_contact` is that of the hand it controls.
    Return the model, qpos after each plan, the last goal, the counts of goals and drops, and the seconds per plan.
    """
    rng = np.random.default_rng(seed)
    sim = ab.Sim(hand_with_cube(0.004), contact=sim_contact)
    mpc = ab.MPC(
        hand_with_cube(0.01),
        cost,
        horizon=0.5,
        knots=4,
        samples=192,
        substeps=2,
        method="predictive",
        noise=0.7,
        inputs={"goal": [1, 0, 0, 0]},
        contact=contact,
        seed=seed,
    )
    put_cube_in_hand(sim, mpc)
    goal = quarter_turn(rng)

    qpos = []
    goals_reached = drops = 0
    planning_seconds = 0.0
    for _ in range(round(seconds / PERIOD)):
        if sim.qpos[0, CUBE_HEIGHT] < -0.1:
            drops += 1
            put_cube_in_hand(sim, mpc)
            goal = quarter_turn(rng)  # The reset also restarts the noise, so the same goal could repeat the same drop.
        cube = Rotation.from_quat(sim.qpos[0, CUBE_WXYZ], scalar_first=True)
        if (cube * goal.inv()).magnitude() < TOLERANCE:
            goals_reached += 1
            goal = quarter_turn(rng) * goal

        mpc.inputs["goal"] = goal.as_quat(scalar_first=True)
        began = time.perf_counter()
        mpc.act(sim)
        planning_seconds += time.perf_counter() - began
        for _ in range(round(PERIOD / sim.model.timestep)):
            sim.ctrl[0] = mpc.at(sim.time[0])
            sim.step()
        qpos.append(sim.qpos[0].copy())
    return sim.model, np.array(qpos), goal, goals_reached, drops, planning_seconds / len(qpos)


if __name__ == "__main__":
    seconds = 20.0 if "--view" in sys.argv else 1.0
    model, qpos, goal, goals_reached, drops, seconds_per_plan = turn(seconds)
    print(f"{goals_reached} goals and {drops} drops in {seconds:.0f} s. A plan takes {1000 * seconds_per_plan:.0f} ms.")
    if "--view" in sys.argv:
        with ab.Replay(model, (PERIOD * np.arange(len(qpos)), qpos)) as viewer:
            print(viewer.url)
            viewer.wait()
