"""A quadrotor finds thrusts and torques that take it through a building. Pass --view to watch."""

import sys

import numpy as np
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.plan.kinodynamic import course, quadrotor

scene, room, start, goal = course("building")
planner = ab.KinodynamicPlanner(quadrotor(room, "racing_quadrotor"))
plan = planner.plan([*start, *np.zeros(9)], goal, scene, tolerance=0.5)
print(f"{len(plan.controls)} controls over {plan.t[-1]:.1f} s" if plan.solved else plan.reason)

if "--view" in sys.argv:
    qpos = np.c_[plan.states[:, :3], Rotation.from_euler("xyz", plan.states[:, 3:6]).as_quat(scalar_first=True)]
    with ab.Replay(ab.load("racing_quadrotor"), (plan.t, qpos), scene, trace="base") as viewer:
        print(viewer.url)
        viewer.wait()
