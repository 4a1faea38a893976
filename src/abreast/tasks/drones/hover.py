"""drone-hover"""

from dataclasses import dataclass

from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.tasks.drones.flying import DroneConfig, Drones, airframe
from abreast.tasks.terms import SMALL_PPO, in_box, nearness, with_marker

PPO = SMALL_PPO | {"samples": 2_000_000, "epochs": 3, "entropy": 0.002, "gae_lambda": 0.95}
_TARGET = Vec3(0.0, 0.0, 2.5)


@dataclass(frozen=True)
class HoverConfig(DroneConfig):
    control: str = "rotors"
    """What the actions set: rotors, rates, attitude or velocity."""


def hover(name: str, config: HoverConfig) -> Task:
    """A drone recovers from a toss and holds a point, by its rotors' commands."""
    drones = Drones(with_marker(airframe(config.robot), "target", [0.02]), config)

    def start(world: World) -> None:
        world.move("target", _TARGET)
        drones.launch(world, 0, _TARGET + in_box(world, 0.8), in_box(world, 0.5), 0.4)

    def offset(world: World) -> Vec3:
        return world.pose("target").position - drones.position(world)

    return drones.task(
        name,
        episode_seconds=5.0,
        resets={"start": start},
        observations={"target": lambda world: [drones.felt(world, offset(world), most) for most in (1.0, 0.2)]},
        rewards={
            "near": Reward(lambda world: nearness(offset(world).norm(), 1.0, 0.15)),
            "spin": Reward(drones.spin, -0.02),
            "tilt": Reward(drones.tilt, -0.5),
        },
        terminations={"strayed": lambda world: offset(world).norm() > 2.3},
        outcomes={"final_distance": lambda world: offset(world).norm()},
    )
