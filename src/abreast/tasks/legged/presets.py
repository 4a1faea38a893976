"""The built-in walking tasks: one for any robot, and settings that suit the Unitree Go1 and G1."""

import dataclasses

from abreast.tasks.definition import define_task
from abreast.tasks.legged.walk import walk
from abreast.tasks.legged.walk_config import WalkConfig, WalkWeights

_GO1 = WalkConfig(
    robot="go1",
    feet=("FR_foot", "FL_foot", "RR_foot", "RL_foot"),
    pose=(0.0, 0.9, -1.8) * 4,
    kp=35.0,
    kd=0.5,
    armature=0.005,
    gait_frequency=2.0,
    swing_height=0.07,
    history=1,
)
_GO1_ROUGH = dataclasses.replace(
    _GO1,
    terrain=("slope_up", "slope_down", "steps_up", "steps_down", "rough"),
    self_collision=False,
    pose=(0.0, 0.8, -1.6) * 4,
    swing_height=0.11,
    action_scale=0.3,
    weights=WalkWeights(swing_height=-3.0, bounce=-0.5, tilt=-1.5, posture=-0.05),
)

_G1_LEG = (-0.25, 0.0, 0.0, 0.5, -0.25, 0.0)
_G1_WAIST = (0.0, 0.0, 0.0)
_G1_LEFT_ARM = (0.2, 0.2, 0.0, 0.9, 0.0, 0.0, 0.0)
_G1_RIGHT_ARM = (0.2, -0.2, 0.0, 0.9, 0.0, 0.0, 0.0)
_G1 = WalkConfig(
    robot="g1",
    feet=("left_ankle_roll_link", "right_ankle_roll_link"),
    pose=(*_G1_LEG, *_G1_LEG, *_G1_WAIST, *_G1_LEFT_ARM, *_G1_RIGHT_ARM),
)

GO1_WALK = define_task(
    walk, _GO1, {"samples": 2_500_000}, summary="A Unitree Go1 trots at the commanded velocity on flat ground."
)
WALK = define_task(walk, WalkConfig(), summary="The same for any legged robot: --robot FILE.")
GO1_ROUGH = define_task(walk, _GO1_ROUGH, summary="The Go1 crosses slopes, steps and rough ground.")
G1_WALK = define_task(walk, _G1, summary="A Unitree G1 humanoid walks at the commanded velocity, and takes pushes.")
