"""A Panda packs five tetrominoes into a tight tray. Pass --view to watch, and --blocked for another problem."""

import sys

import abreast as ab
from abreast.plan.tamp import tabletop

model = ab.load("panda")
gripper = ab.Gripper(tool="panda_hand_tcp", joint="panda_finger_joint1", opening=0.08)
planner = ab.TaskPlanner(ab.Planner(model, joints="arm"), gripper)

items, surfaces, goal, scene = tabletop("blocked" if "--blocked" in sys.argv else "pack-5")
schedule = planner.solve(
    [0, -0.4, 0, -2.2, 0, 1.8, 0.8], items, surfaces, goal, scene, max_acceleration=6.0, max_jerk=100.0
)
for step in schedule.steps:
    print(f"{step.move.duration:.2f} s, then {step.action} {step.item or ''}")
print("Done." if schedule.solved else schedule.reason)

if "--view" in sys.argv:
    with ab.Replay(model, schedule) as viewer:
        print(viewer.url)
        viewer.wait()
