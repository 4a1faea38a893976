"""An SO-101 learns to push objects of several shapes to a goal. docs/writing-a-task.md builds this task in steps.

abreast train examples/30_push.py --out runs/push           # from the object's pose
abreast train examples/30_push.py:seeing --out runs/seeing  # from a depth camera
"""

import numpy as np

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task, World
from abreast.tasks.arms import slide_tool
from abreast.tasks.terms import proximity, with_marker

TOOL = "gripper_frame_link"
HOME = [0.0, -0.56, 1.0, 1.13, 0.0, 0.0]  # The closed gripper points down, 15 cm in front of the base.
SHAPES = [ab.Box((0.04, 0.04, 0.03)), ab.Box((0.06, 0.03, 0.03)), ab.Cylinder(0.025, 0.03)]

motors = {"actuators": ab.Servo(kp=18.0, kd=0.6), "effort": 2.9, "armature": 0.028, "gravity_compensation": True}
arm = ab.load("so101", floor=True, timestep=0.01, self_collision=False, **motors)
model = arm.with_object_set(SHAPES, "item", ab.Pose([0.23, 0.0, 0.015]), mass=0.05, friction=0.5)
model = with_marker(model, "goal", size=(0.02, 0.001))


def offset(world: World, start: str, end: str) -> K.Vector:
    return (world.pose(end).position - world.pose(start).position)[:2]


def distance(world: World) -> K.Scalar:
    return offset(world, "item", "goal").norm()


def start(world: World) -> None:
    world.qpos = [*HOME, *world.qpos[6:]]
    world.choose_object("item", world.random.integer(len(SHAPES)))
    x, y, half_yaw = world.random.uniforms(3, np.array([0.22, -0.04, 0.0]), np.array([0.25, 0.04, np.pi]))
    world.move("item", [x, y, 0.015], wxyz=[np.cos(half_yaw), 0.0, 0.0, np.sin(half_yaw)])
    bearing = world.memory["level"][0] * world.random.uniform(-np.pi, np.pi)
    world.move("goal", [x + 0.06 * np.cos(bearing), y + 0.06 * np.sin(bearing), 0.0])


def adjust_level(world: World) -> None:
    change = K.where(distance(world) < 0.02, 0.1, -0.05)
    world.memory["level"] = K.clip(world.memory["level"] + change, 0.2, 1.0)


task = Task(
    name="push",
    model=model,
    substeps=5,
    episode_seconds=4.0,
    action=slide_tool(arm, TOOL, height=0.015),
    action_size=2,
    resets={"start": start},
    observations={
        "tool": lambda world: [world.pose(TOOL).position[:2], world.action],
        "goal": lambda world: offset(world, TOOL, "goal"),
        "item": lambda world: [offset(world, TOOL, "item"), offset(world, "item", "goal")],
        "shape": lambda world: [world.pose("item").rotation.x[:2], world.chosen_object("item")],
    },
    rewards={
        "reach": Reward(lambda world: proximity(offset(world, TOOL, "item").norm(), 0.05), 0.2),
        "push": Reward(lambda world: proximity(distance(world), 0.05, 0.01)),
    },
    outcomes={"success": lambda world: distance(world) < 0.02, "distance": distance},
    memory={"level": 1},
    curriculum={"level": (0.2, 1.0)},
    endings={"level": adjust_level},
    measures={"level": lambda world: world.memory["level"]},
    ppo={"samples": 3_000_000, "worlds": 512, "hidden": (128, 64), "discount": 0.96, "entropy": 0.0},
)

view = ab.Pose.looking_at([0.42, 0.0, 0.3], target=[0.24, 0.0, 0.0])
camera = ab.RayCamera("world", view, width=16, height=16, field_of_view=0.6, far=1.0)
seeing = task.with_arguments(sensors={"eye": camera}).with_terms(
    observations={"item": None, "shape": None, "depth": lambda world: world.read("eye").array("depth")},
    privileged={"item": task.observations["item"], "shape": task.observations["shape"]},
)

if __name__ == "__main__":
    env = ab.make(seeing, worlds=16)
    env.reset(seed=0)
    for _ in range(10):
        observations, *_ = env.step(np.tile([0.8, 0.0], (16, 1)))  # straight ahead
    print("How far each object is from its goal:", np.linalg.norm(env.qpos[:, 6:8] - env.mocap_pos[:, 0, :2], axis=1))
