"""A Panda carries a cube past a post. Pass --view to drag the goal and the obstacles in a browser."""

import sys

import abreast as ab

planner = ab.Planner(ab.load("panda"), joints="arm")
table = ab.Box((0.6, 1.2, 0.04), ab.Pose([0.6, 0, 0.1]), name="table")
scene = ab.Scene([table, ab.Cylinder(0.04, 0.5, ab.Pose([0.5, 0, 0.37]), name="post")], margin=0.01)
cube = ab.Box((0.04, 0.04, 0.04), ab.Pose([0, 0, 0.1]), name="cube")
scene.attach(cube, "panda_hand", touching=["panda_leftfinger", "panda_rightfinger"])

start, goal = [0.9, 0.1, 0, -2.0, 0, 2.1, 0.8], {"panda_hand": ab.Pose([0.45, -0.35, 0.3], [0, 1, 0, 0])}
query = start, goal, scene, {"panda_finger_joint1": 0.02}
plan = planner.plan(*query)
print(plan.path.round(3) if plan.solved else plan.reason)

if "--view" in sys.argv:
    with ab.PlanViewer(planner, *query) as viewer:
        print(viewer.url)
        viewer.wait()
