"""An SO-101 learns to push objects of several shapes to a goal. docs/writing-a-task.md builds this task in steps.

abreast train examples/30_push.py --out runs/push           # from the object's pose
abreast train examples/30_push.py:seeing --out runs/seeing  # from a camera
"""

import numpy as np

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task
from abreast.tasks.arms import slide_tool
from abreast.tasks.terms import proximity, with_marker

TOOL = "gripper_frame_link"
HOME = [0.0, -0.56, 1.0, 1.13, 0.0, 0.0]  # The gripper points down, 15 cm in front of the base.
SHAPES = [ab.Box((0.04, 0.04, 0.03)), ab.Box((0.06, 0.03, 0.03)), ab.Cylinder(0.025, 0.03)]

motors = {"actuators": ab.Servo(kp=18.0, kd=0.6), "effort": 2.9, "armature": 0.028, "gravity_compensation": True}
arm = ab.load("so101", floor=True, timestep=0.01, self_collision=False, **motors)
model = arm.with_object_set(SHAPES, "item", ab.Pose([0.23, 0, 0.015]), mass=0.05, friction=0.5, rgba=(0.1, 0.3, 0.9))
model = with_marker(model, "goal", size=(0.02, 0.001))


def offset(world, start, end):
    return (world.pose(end).position - world.pose(start).position)[:2]


def distance(world):
    return offset(world, "item", "goal").norm()


def place_arm_and_item(world):
    world.qpos = [*HOME, *world.qpos[6:]]
    x, y = world.random.uniform(0.22, 0.25), world.random.uniform(-0.04, 0.04)
    yaw = world.random.uniform(-np.pi, np.pi)
    world.move("item", [x, y, 0.015], wxyz=[np.cos(yaw / 2), 0.0, 0.0, np.sin(yaw / 2)])


def place_goal(world, spread):
    bearing = spread * world.random.uniform(-np.pi, np.pi)
    item = world.pose("item").position
    world.move("goal", [item.x + 0.06 * np.cos(bearing), item.y + 0.06 * np.sin(bearing), 0.0])


def vary_item(world):
    world.choose_object("item", world.random.integer(len(SHAPES)))
    world.set_param("geom_friction", ("item", 0), world.random.uniform(0.3, 0.8))


def adjust_level(world):
    change = K.where(distance(world) < 0.02, 0.1, -0.05)
    world.memory["level"] = K.clip(world.memory["level"] + change, 0.2, 1.0)


task = Task(
    name="push",
    model=model,
    substeps=5,
    episode_seconds=4.0,
    action=slide_tool(arm, TOOL, height=0.015),
    action_size=2,
    vary=["geom_friction"],
    resets={
        "start": place_arm_and_item,
        "goal": lambda world: place_goal(world, world.memory["level"][0]),
        "vary": vary_item,
    },
    observations={
        "tool": lambda world: [world.pose(TOOL).position[:2], world.action],
        "goal": lambda world: offset(world, TOOL, "goal"),
        "item": lambda world: [offset(world, TOOL, "item"), offset(world, "item", "goal")],
        "shape": lambda world: [world.pose("item").rotation.x[:2], world.chosen_object("item")],
    },
    rewards={
        "reach": Reward(lambda world: proximity(offset(world, TOOL, "item").norm(), 0.05), weight=0.2),
        "push": Reward(lambda world: proximity(distance(world), 0.05, 0.01)),
    },
    outcomes={"success": lambda world: distance(world) < 0.02, "distance": distance},
    memory={"level": 1},
    curriculum={"level": (0.2, 1.0)},
    endings={"level": adjust_level},
    measures={"level": lambda world: world.memory["level"]},
    ppo={"samples": 1_500_000, "worlds": 512, "hidden": (128, 64), "discount": 0.96, "entropy": 0.0},
)

SIZE, FIELD_OF_VIEW = 20, 0.65
view = ab.Pose.looking_at([0.24, 0.32, 0.2], target=[0.235, 0.0, 0.015])
camera = ab.RayCamera("world", view, width=SIZE, height=SIZE, field_of_view=FIELD_OF_VIEW, colour=True)


def blue_pixels(world):
    """Return the number of blue pixels, and the sums of their rows and of their columns."""
    picture = world.read("eye").array("rgb")
    sums = K.Var([0.0, 0.0, 0.0])
    for row in K.loop(SIZE):
        for column in K.loop(SIZE):
            red, _, blue = picture[row, column]
            with K.when(blue > 2 * red):
                sums.value = list(K.Vector([1, row, column]) + sums.value)
    return sums.value


def seen_item(world):
    count, *sums = blue_pixels(world)
    with K.when(count > 0):  # While the arm hides the item, the last estimate stays.
        up, left = (SIZE - 1 - 2 * K.Vector(sums) / count) / SIZE * np.tan(FIELD_OF_VIEW / 2)
        ray = view.matrix()[:3, :3] @ K.Vector([1.0, left, up])
        world.memory["seen"] = (view.position + ray * (0.015 - view.position[2]) / ray.z)[:2]
    item = world.memory["seen"]
    return [item - world.pose(TOOL).position[:2], world.pose("goal").position[:2] - item, count]


seeing = task.with_arguments(sensors={"eye": camera}).with_terms(
    memory={"seen": 2},
    observations={"item": seen_item, "shape": None},
    privileged={"true_item": task.observations["item"], "shape": task.observations["shape"]},
)

if __name__ == "__main__":
    env = ab.make(task, worlds=19)
    observations, _ = env.reset(seed=0)
    start = env.qpos[:, 6:9].copy()
    for _ in range(18):
        to_item = observations[:, env.observation_layout["item"]][:, :2]
        observations, *_ = env.step(0.5 * to_item / np.linalg.norm(to_item, axis=1, keepdims=True))
    print("How far the tool has pushed each object:", np.linalg.norm(env.qpos[:, 6:9] - start, axis=1))
