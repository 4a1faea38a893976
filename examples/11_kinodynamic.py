"""Plan the thrusts and torques that take a quadrotor through a building. Pass --view to watch."""

import sys

import numpy as np
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.plan.kinodynamic import course, quadrotor

building = course("building")
system = quadrotor(building.room, "racing_quadrotor")

# A state is the position, then roll, pitch and yaw, the velocity, and the body rates. The drone starts level, at rest.
start = [*building.start, *np.zeros(9)]
plan = ab.KinodynamicPlanner(system).plan(start, building.goal, building.scene, tolerance=0.5, timeout=60.0)
print(f"{len(plan.controls)} controls over {plan.t[-1]:.1f} s" if plan.solved else plan.reason)

if "--view" in sys.argv:
    wxyz = Rotation.from_euler("xyz", plan.states[:, 3:6]).as_quat(scalar_first=True)
    qpos = np.hstack([plan.states[:, :3], wxyz])
    with ab.Replay(ab.load("racing_quadrotor"), (plan.t, qpos), building.scene, trace="base") as viewer:
        print(viewer.url)
        viewer.wait()
