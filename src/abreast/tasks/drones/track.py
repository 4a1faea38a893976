"""The task drone-track, in which a drone follows a moving point."""

import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.storage import Range
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.drones.multirotors import DroneConfig, Drones, load_multirotor
from abreast.tasks.terms import SMALL_PPO, proximity, random_in_cube, with_marker

_PPO = SMALL_PPO | {"samples": 3_000_000}
_MEAN_HEIGHT = 2.5  # metres
_RISE = (-0.4, 0.4)  # the range of the figure's vertical amplitude, in metres
_PREVIEW_SECONDS = (0.0, 0.2, 0.4, 0.6)  # The policy sees where the target will be after each of these times.


@dataclass(frozen=True)
class TrackConfig(DroneConfig):
    """The settings of drone-track."""

    size: Range = (0.8, 1.5)
    """The range of the figure's half length, in metres."""
    period: Range = (5.0, 8.0)
    """The range of the time for one round of the figure, in seconds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("size", "period"):
            low, high = getattr(self, name)
            require(0 < low <= high, name, (low, high), "a range above zero")


def track(name: str, config: TrackConfig) -> Task:
    """A drone follows a point round a figure of eight.

    `memory["figure"]` holds the episode's size, period, phase and rise.
    """
    drones = Drones(with_marker(load_multirotor(config.robot), "target", [0.02]), config)

    def target(world: World, seconds_ahead: float = 0.0) -> Vec3:
        """Return the target's position in the world. Seen from above, it draws a lemniscate of Gerono."""
        size, period, phase, rise = world.memory["figure"]
        sine, cosine = K.sincos(phase + math.tau * (world.time + seconds_ahead) / period)
        return Vec3(size * sine, size * sine * cosine, _MEAN_HEIGHT + rise * cosine)

    def move_marker(world: World) -> None:
        world.move("target", target(world))

    def start(world: World) -> None:
        ranges = (config.size, config.period, (0, math.tau), _RISE)
        world.memory["figure"] = [world.random.uniform(*bounds) for bounds in ranges]
        move_marker(world)
        target_velocity = (target(world, 0.01) - target(world)) * 100.0  # by a forward difference
        position = target(world) + random_in_cube(world, 0.2)
        velocity = target_velocity + random_in_cube(world, 0.3)
        drones.spawn(world, 0, position, velocity, disturbance=0.2)

    def distance(world: World) -> Scalar:
        return (target(world) - drones.position(world)).norm()

    def observe_path(world: World) -> list[Vec3]:
        return [
            drones.in_body_axes(world, target(world, seconds) - drones.position(world)) for seconds in _PREVIEW_SECONDS
        ]

    return drones.task(
        name,
        episode_seconds=10.0,
        memory={"figure": 4},
        resets={"start": start},
        events={"show": move_marker},
        observations={"path": observe_path},
        rewards={
            "near": Reward(lambda world: proximity(distance(world), 0.7, 0.15)),
            "spin": Reward(drones.angular_speed, -0.01),
        },
        terminations={"strayed": lambda world: distance(world) > 1.5},
        measures={"distance": distance},
    )


DRONE_TRACK = define_task(track, TrackConfig(), _PPO)
