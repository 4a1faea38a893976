"""Write a task and train it: balance Gymnasium's inverted pendulum."""

import tempfile

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task, World


def tip_over(world: World) -> None:
    world.qpos = [0.0, world.random.uniform(-0.2, 0.2)]


task = Task(
    name="balance",
    model=ab.load("inverted_pendulum"),
    action_limit=3.0,
    episode_seconds=5.0,
    resets={"tip": tip_over},
    observations={"state": lambda world: (world.qpos, world.qvel)},
    rewards={
        "upright": Reward(lambda world: K.cos(world.qpos[1])),
        "centred": Reward(lambda world: world.qpos[0] ** 2, -0.5),
    },
    terminations={"fall": lambda world: abs(world.qpos[1]) > 0.6},
)

with tempfile.TemporaryDirectory() as folder:
    run = ab.train(task, out=folder, ppo={"samples": 400_000, "worlds": 256, "hidden": (32, 32), "minibatches": 2})
    print(ab.evaluate(run))
