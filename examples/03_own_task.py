"""Write a task of your own, in which a two-link arm brings its fingertip to a target. Train and watch it with:

abreast train examples/03_own_task.py --out runs/reach --ppo.samples 1000000
abreast play runs/reach --task examples/03_own_task.py
"""

from dataclasses import dataclass

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task, World


@dataclass(frozen=True)
class Settings:
    reach: float = 0.14
    """The target is at most this many metres from the base, along each of x and y."""


def task(config: Settings) -> Task:
    def place_target(world: World) -> None:
        # The first two coordinates are the arm's angles, and the last two are the target's x and y.
        world.qpos = [*world.random.uniforms(2, -2.0, 2.0), *world.random.uniforms(2, -config.reach, config.reach)]

    def offset(world: World) -> ab.Vec3:
        return world.pose("target").position - world.pose("fingertip").position

    return Task(
        name="reach",
        model=ab.load("reacher"),  # or your own file
        substeps=2,
        episode_seconds=1.5,
        resets={"target": place_target},
        observations={
            "angles": lambda world: [K.sincos(angle) for angle in world.qpos[:2]],
            "speeds": lambda world: world.qvel[:2],
            "offset": offset,
        },
        rewards={
            "near": Reward(lambda world: offset(world).norm(), -10.0),
            "effort": Reward(lambda world: world.action @ world.action, -0.1),
        },
        measures={"distance": lambda world: offset(world).norm()},
    )


if __name__ == "__main__":
    env = ab.make(task(Settings()), worlds=4)
    observations, _ = env.reset(seed=0)
    print(observations)
