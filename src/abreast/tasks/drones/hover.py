"""The task drone-hover, in which a drone holds a fixed point."""

from dataclasses import dataclass

from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.tasks.definition import define_task
from abreast.tasks.drones.multirotors import DroneConfig, Drones, load_multirotor
from abreast.tasks.terms import SMALL_PPO, proximity, random_in_cube, with_marker

_PPO = SMALL_PPO | {"samples": 2_000_000, "epochs": 3, "entropy": 0.002, "gae_lambda": 0.95}
_TARGET = Vec3(0.0, 0.0, 2.5)


@dataclass(frozen=True)
class HoverConfig(DroneConfig):
    """The settings of drone-hover."""

    control: str = "rotors"
    """What the actions set: rotors, rates, attitude or velocity."""


def hover(name: str, config: HoverConfig) -> Task:
    """A drone recovers from a toss and holds a point, by its rotors' commands."""
    drones = Drones(with_marker(load_multirotor(config.robot), "target", [0.02]), config)

    def start(world: World) -> None:
        world.move("target", _TARGET)
        position = _TARGET + random_in_cube(world, 0.8)
        velocity = random_in_cube(world, 0.5)
        drones.spawn(world, 0, position, velocity, disturbance=0.4)

    def to_target(world: World) -> Vec3:
        return world.pose("target").position - drones.position(world)

    def observe_target(world: World) -> list[Vec3]:
        """Return the vector to the target at two scales. Once normalised, the second resolves small errors."""
        return [drones.in_body_axes(world, to_target(world), max_norm) for max_norm in (1.0, 0.2)]

    return drones.task(
        name,
        episode_seconds=5.0,
        resets={"start": start},
        observations={"target": observe_target},
        rewards={
            "near": Reward(lambda world: proximity(to_target(world).norm(), 1.0, 0.15)),
            "spin": Reward(drones.angular_speed, -0.02),
            "tilt": Reward(drones.tilt, -0.5),
        },
        terminations={"strayed": lambda world: to_target(world).norm() > 2.3},
        outcomes={"final_distance": lambda world: to_target(world).norm()},
    )


DRONE_HOVER = define_task(hover, HoverConfig(), _PPO)
