"""Plan a path on which a Panda carries a cube past a post. With --view, drag the goal and obstacles in a browser."""

import sys

import abreast as ab

planner = ab.Planner(ab.load("panda"), joints="arm")

table = ab.Box((0.6, 1.2, 0.04), ab.Pose([0.6, 0, 0.1]), name="table")
post = ab.Cylinder(0.04, 0.5, ab.Pose([0.5, 0, 0.37]), name="post")
scene = ab.Scene([table, post], margin=0.01)
# An attached object moves with a link, and its pose is in that link's frame.
cube = ab.Box((0.04, 0.04, 0.04), ab.Pose([0, 0, 0.1]), name="cube")
scene.attach(cube, "panda_hand", touching=["panda_leftfinger", "panda_rightfinger"])

start = [0.9, 0.1, 0, -2.0, 0, 2.1, 0.8]
goal = {"panda_hand": ab.Pose([0.45, -0.35, 0.3], [0, 1, 0, 0])}  # The hand points down.
hold = {"panda_finger_joint1": 0.02}  # The fingers are not planned, and stay closed on the cube.
plan = planner.plan(start, goal, scene, hold, timeout=10.0)
print(plan.path.round(3) if plan.solved else plan.reason)

if "--view" in sys.argv:
    with ab.PlanViewer(planner, start, goal, scene, hold) as viewer:
        print(viewer.url)
        viewer.wait()
