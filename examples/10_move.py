"""Plan a timed trajectory on which a Panda lifts a cup and carries it upright past a post. Pass --view to watch."""

import sys

import abreast as ab

TOOL = "panda_hand_tcp"
POINTING_DOWN = [0, 1, 0, 0]

model = ab.load("panda")
planner = ab.Planner(model, joints="arm")
hold = {"panda_finger_joint1": 0.03}  # The fingers are not planned, and stay closed on the cup.

table = ab.Box((0.6, 1.2, 0.04), ab.Pose([0.6, 0, 0.1]), name="table")
post = ab.Cylinder(0.04, 0.5, ab.Pose([0.5, 0, 0.37]), name="post")
scene = ab.Scene([table, post])
cup = ab.Cylinder(0.029, 0.08, ab.Pose([0, 0, 0.02]), name="cup")
scene.attach(cup, TOOL, touching=["panda_leftfinger", "panda_rightfinger"])

pick = ab.Pose([0.45, 0.35, 0.185], POINTING_DOWN)
place = ab.Pose([0.45, -0.35, 0.185], POINTING_DOWN)
start = ab.IK(model, TOOL, "arm").solve(pick, scene, hold=hold, near=[0.6, 0, 0, -2, 0, 2, 0.8]).q

move = planner.move(
    start,
    {TOOL: place},
    scene,
    hold,
    timeout=10.0,
    upright=0.05,  # The tool tilts by at most this many radians.
    retreat=0.08,  # It starts by rising 8 cm along its axis.
    approach=0.08,  # It ends by descending 8 cm along its axis.
    max_acceleration=8.0,
    max_jerk=300.0,
    max_torque=True,  # The torque limits come from the robot's file.
)
print(f"{move.duration:.2f} s, in {len(move.t)} points" if move.solved else move.reason)
move.save("move.yaml")  # The file holds a JointTrajectory of ROS.

if "--view" in sys.argv:
    with ab.Replay(model, move, scene, hold, trace=TOOL) as viewer:
        print(viewer.url)
        viewer.wait()
