"""A Panda lifts a cup, carries it upright past a post, and sets it down. Pass --view to watch."""

import sys

import abreast as ab

model = ab.load("panda")
planner, hold = ab.Planner(model, joints="arm"), {"panda_finger_joint1": 0.03}
table = ab.Box((0.6, 1.2, 0.04), ab.Pose([0.6, 0, 0.1]), name="table")
scene = ab.Scene([table, ab.Cylinder(0.04, 0.5, ab.Pose([0.5, 0, 0.37]), name="post")])
cup = ab.Cylinder(0.029, 0.08, ab.Pose([0, 0, 0.02]), name="cup")
scene.attach(cup, "panda_hand_tcp", touching=["panda_leftfinger", "panda_rightfinger"])

here, there = (ab.Pose([0.45, y, 0.185], [0, 1, 0, 0]) for y in (0.35, -0.35))
start = ab.IK(model, "panda_hand_tcp", "arm").solve(here, scene, hold=hold, near=[0.6, 0, 0, -2, 0, 2, 0.8]).q
limits = {"max_acceleration": 8.0, "max_jerk": 300.0, "max_torque": True}
move = planner.move(start, {"panda_hand_tcp": there}, scene, hold, upright=0.05, retreat=0.08, approach=0.08, **limits)
print(f"{move.duration:.2f} s, in {len(move.t)} points" if move.solved else move.reason)
move.save("move.yaml")  # a JointTrajectory of ROS

if "--view" in sys.argv:
    with ab.Replay(model, move, scene, hold, trace="panda_hand_tcp") as viewer:
        print(viewer.url)
        viewer.wait()
