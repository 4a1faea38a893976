"""Plan the picks and places with which a Panda packs five tetrominoes into a tight tray.

Pass --view to watch. With --blocked, the robot must instead move a block aside before it can reach a cube.
"""

import sys

import abreast as ab
from abreast.plan.tamp import tabletop

model = ab.load("panda")
gripper = ab.Gripper(tool="panda_hand_tcp", joint="panda_finger_joint1", opening=0.08)
planner = ab.TaskPlanner(ab.Planner(model, joints="arm"), gripper)

# The problem's goal says which surface each item must end on. The planner chooses the order, grasps and placements.
problem = tabletop("blocked" if "--blocked" in sys.argv else "pack-5")
start = [0, -0.4, 0, -2.2, 0, 1.8, 0.8]
schedule = planner.solve(
    start, problem.items, problem.surfaces, problem.goal, problem.scene, max_acceleration=6.0, max_jerk=100.0
)
for step in schedule.steps:
    print(f"{step.move.duration:.2f} s, then {step.action} {step.item or ''}")
print("Done." if schedule.solved else schedule.reason)

if "--view" in sys.argv:
    with ab.Replay(model, schedule) as viewer:
        print(viewer.url)
        viewer.wait()
