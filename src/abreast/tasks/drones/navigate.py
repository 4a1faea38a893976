"""drone-navigate"""

from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.model import Model
from abreast.model.scenes import objects
from abreast.model.scenes.obstacle_field import Obstacles
from abreast.settings import require
from abreast.sim.sensors.settings import RayCamera
from abreast.tasks.drones.flying import DroneConfig, Drones, airframe
from abreast.tasks.terms import SMALL_PPO, progress, with_crashes, with_marker

PPO = SMALL_PPO | {"samples": 3_000_000, "hidden": (128, 64), "discount": 0.97, "initial_noise": 0.5, "entropy": 0.002}
_LENGTH, _HALF_WIDTH, _HEIGHT, _CLEAR = 14.0, 3.0, 3.0, 1.8  # the hall's, and what is kept empty at either end
_SIGHT, _ARRIVED = 5.0, 0.6


@dataclass(frozen=True)
class NavigateConfig(DroneConfig):
    robot: str = "racing_quadrotor"
    """A multirotor's name, or the file that its save() wrote."""
    control: str = "velocity"
    """What the actions set: rotors, rates, attitude or velocity."""
    pillars: int = 16
    floaters: int = 12
    """Obstacles of every shape, in mid-air."""
    image: tuple[int, int] = (24, 6)
    """The depth camera's width and height."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("pillars", "floaters"):
            require(0 <= getattr(self, name) <= 100, name, getattr(self, name), "from 0 to 100")


def navigate(name: str, config: NavigateConfig) -> Task:
    """A drone crosses a hall of new clutter each time, which it knows only from a depth camera."""
    near, far, half = _CLEAR, _LENGTH - _CLEAR, _HALF_WIDTH
    fields, middle = [], _HEIGHT / 2
    if config.pillars:
        corners = (near, -half, middle), (far, half, middle)
        fields.append(
            Obstacles(config.pillars, *corners, ("cylinder", "box"), height=(_HEIGHT, _HEIGHT), name="pillar")
        )
    if config.floaters:
        corners = (near, -half, 0.4), (far, half, _HEIGHT - 0.4)
        fields.append(Obstacles(config.floaters, *corners, width=(0.4, 0.8), name="floater"))
    model = with_marker(airframe(config.robot, timestep=0.01), "goal", [0.15])
    walls = [((0, side, 0), (0, -side, 0)) for side in (-half, half)] + [((0, 0, _HEIGHT), (0, 0, -1))]
    for part in (Model(objects.walls(walls)), *(field.model() for field in fields)):
        model = model.with_robot(part)
    drones = Drones(model, config)

    def offset(world: World) -> Vec3:
        return world.pose("goal").position - drones.position(world)

    def remember(world: World) -> None:
        world.memory["distance"] = [offset(world).norm()]

    def start(world: World) -> None:
        for field in fields:
            for obstacle in field.names:
                world.move(obstacle, *field.draw(world.random))
        first, last = (
            Vec3(x, world.random.uniform(1 - half, half - 1), world.random.uniform(1, 2)) for x in (0, _LENGTH)
        )
        world.move("goal", last)
        drones.launch(world, 0, first, Vec3(), 0.1, world.random.uniform(-0.5, 0.5))
        remember(world)

    def arrived(world: World) -> Scalar:
        return offset(world).norm() < _ARRIVED

    def closeness(world: World) -> list[Scalar]:
        return [1.0 / (0.5 + depth) for depth in world.read("camera").depth]

    camera = RayCamera(
        "base",
        width=config.image[0],
        height=config.image[1],
        field_of_view=1.9,
        far=_SIGHT,
        groups=(0,),
        relative_noise=0.01,
    )
    task = drones.task(
        name,
        dt=0.1,
        episode_seconds=25.0,
        sensors={"camera": camera},
        memory={"distance": 1},
        resets={"start": start},
        events={"remember": remember},
        observations={
            "goal": lambda world: drones.felt(world, offset(world), 3.0),
            "height": lambda world: drones.position(world).z,
            "depth": closeness,
        },
        privileged={"distance": lambda world: offset(world).norm()},
        rewards={
            "progress": Reward(lambda world: progress(world, "distance", offset(world).norm())),
            "arrival": Reward(lambda world: K.where(arrived(world), 1.0, 0.0), 3.0),
        },
        terminations={"arrival": arrived},
        measures={"speed": lambda world: world.velocity("base").linear.norm()},
    )
    return with_crashes(task, drones.links, penalty=6.0)
