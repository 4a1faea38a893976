"""drone-track"""

import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.task import Range, Reward, Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.settings import require
from abreast.tasks.drones.flying import DroneConfig, Drones, airframe
from abreast.tasks.terms import SMALL_PPO, in_box, nearness, with_marker

PPO = SMALL_PPO | {"samples": 3_000_000}
_HEIGHT, _LOOKS_AHEAD = 2.5, (0.0, 0.2, 0.4, 0.6)  # metres, seconds


@dataclass(frozen=True)
class TrackConfig(DroneConfig):
    size: Range = (0.8, 1.5)
    """The range of the figure's half length, in metres."""
    period: Range = (5.0, 8.0)
    """The range of the time to go round it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("size", "period"):
            low, high = getattr(self, name)
            require(0 < low <= high, name, (low, high), "a range above zero")


def track(name: str, config: TrackConfig) -> Task:
    """A drone follows a point round a figure of eight."""
    drones = Drones(with_marker(airframe(config.robot), "target", [0.02]), config)

    def target(world: World, later: float = 0.0) -> Vec3:
        size, period, phase, rise = world.memory["figure"]
        sine, cosine = K.sincos(phase + math.tau * (world.time + later) / period)
        return Vec3(size * sine, size * sine * cosine, _HEIGHT + rise * cosine)

    def show(world: World) -> None:
        world.move("target", target(world))

    def start(world: World) -> None:
        world.memory["figure"] = [
            world.random.uniform(*own) for own in (config.size, config.period, (0, math.tau), (-0.4, 0.4))
        ]
        show(world)
        velocity = (target(world, 0.01) - target(world)) * 100.0
        drones.launch(world, 0, target(world) + in_box(world, 0.2), velocity + in_box(world, 0.3), 0.2)

    def error(world: World) -> Scalar:
        return (target(world) - drones.position(world)).norm()

    def path(world: World) -> list[Vec3]:
        return [drones.felt(world, target(world, later) - drones.position(world)) for later in _LOOKS_AHEAD]

    return drones.task(
        name,
        episode_seconds=10.0,
        memory={"figure": 4},
        resets={"start": start},
        events={"show": show},
        observations={"path": path},
        rewards={"near": Reward(lambda world: nearness(error(world), 0.7, 0.15)), "spin": Reward(drones.spin, -0.01)},
        terminations={"strayed": lambda world: error(world) > 1.5},
        measures={"distance": error},
    )
