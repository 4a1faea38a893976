"""The task drone-navigate, in which a drone flies through clutter by a depth camera."""

from dataclasses import dataclass

from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar
from abreast.model.model import Model
from abreast.model.scenes import objects
from abreast.model.scenes.obstacle_field import Obstacles
from abreast.settings import require
from abreast.sim.sensors.ray_sensors import RayCamera
from abreast.tasks.definition import define_task
from abreast.tasks.drones.multirotors import DroneConfig, Drones, load_multirotor
from abreast.tasks.terms import SMALL_PPO, indicator, progress, with_crashes, with_marker

_PPO = SMALL_PPO | {"samples": 3_000_000, "hidden": (128, 64), "discount": 0.97, "initial_noise": 0.5, "entropy": 0.002}

# The hall runs along x from the origin. All of these are in metres.
_HALL_LENGTH = 14.0
_HALL_HALF_WIDTH = 3.0
_HALL_HEIGHT = 3.0
_CLEAR_LENGTH = 1.8  # This much of each end is kept free of obstacles.
_CAMERA_RANGE = 5.0
_GOAL_RADIUS = 0.6


@dataclass(frozen=True)
class NavigateConfig(DroneConfig):
    """The settings of drone-navigate."""

    robot: str = "racing_quadrotor"
    """A multirotor's name, or the file that its save() wrote."""
    control: str = "velocity"
    """What the actions set: rotors, rates, attitude or velocity."""
    pillars: int = 16
    """The number of cylinders and boxes that reach from the floor to the ceiling."""
    floaters: int = 12
    """The number of obstacles of every shape that hang in mid-air."""
    image: tuple[int, int] = (24, 6)
    """The depth camera's width and height, in pixels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("pillars", "floaters"):
            require(0 <= getattr(self, name) <= 100, name, getattr(self, name), "from 0 to 100")


def _obstacle_fields(config: NavigateConfig) -> list[Obstacles]:
    """Return the pillars and the floaters, each with the box that their centres are drawn from."""

    def corners(low: float, high: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (_CLEAR_LENGTH, -_HALL_HALF_WIDTH, low), (_HALL_LENGTH - _CLEAR_LENGTH, _HALL_HALF_WIDTH, high)

    fields = []
    if config.pillars:
        low, high = corners(_HALL_HEIGHT / 2, _HALL_HEIGHT / 2)
        height = (_HALL_HEIGHT, _HALL_HEIGHT)
        fields.append(Obstacles(config.pillars, low, high, ("cylinder", "box"), height=height, name="pillar"))
    if config.floaters:
        low, high = corners(0.4, _HALL_HEIGHT - 0.4)
        fields.append(Obstacles(config.floaters, low, high, width=(0.4, 0.8), name="floater"))
    return fields


def _hall_model(robot: str, fields: list[Obstacles]) -> Model:
    """Return a model of the drone, the goal's marker, the floor, two walls, the ceiling and the obstacles."""
    model = with_marker(load_multirotor(robot, timestep=0.01), "goal", [0.15])
    walls = [((0, y, 0), (0, -y, 0)) for y in (-_HALL_HALF_WIDTH, _HALL_HALF_WIDTH)]  # a point and an inward normal
    ceiling = ((0, 0, _HALL_HEIGHT), (0, 0, -1))
    model = model.with_robot(Model(objects.walls([*walls, ceiling])))
    for field in fields:
        model = model.with_robot(field.model())
    return model


def navigate(name: str, config: NavigateConfig) -> Task:
    """A drone crosses a hall of new clutter each time, which it knows only from a depth camera."""
    fields = _obstacle_fields(config)
    drones = Drones(_hall_model(config.robot, fields), config)
    width, height = config.image
    camera = RayCamera(
        "base", width=width, height=height, field_of_view=1.9, far=_CAMERA_RANGE, groups=(0,), relative_noise=0.01
    )

    def to_goal(world: World) -> Vec3:
        return world.pose("goal").position - drones.position(world)

    def distance(world: World) -> Scalar:
        return to_goal(world).norm()

    def arrived(world: World) -> Condition:
        return distance(world) < _GOAL_RADIUS

    def remember_distance(world: World) -> None:
        world.memory["distance"] = [distance(world)]

    def random_point(world: World, x: float) -> Vec3:
        """Return a point in the hall's cross-section at `x`, at least 1 m from the walls, floor and ceiling."""
        y = world.random.uniform(1 - _HALL_HALF_WIDTH, _HALL_HALF_WIDTH - 1)
        z = world.random.uniform(1, _HALL_HEIGHT - 1)
        return Vec3(x, y, z)

    def start(world: World) -> None:
        for field in fields:
            for obstacle in field.names:
                world.move(obstacle, *field.draw(world.random))
        position = random_point(world, 0)
        world.move("goal", random_point(world, _HALL_LENGTH))
        drones.spawn(world, 0, position, Vec3(), disturbance=0.1, yaw=world.random.uniform(-0.5, 0.5))
        remember_distance(world)

    def inverse_depths(world: World) -> list[Scalar]:
        return [1.0 / (0.5 + depth) for depth in world.read("camera").depth]

    task = drones.task(
        name,
        dt=0.1,
        episode_seconds=25.0,
        sensors={"camera": camera},
        memory={"distance": 1},
        resets={"start": start},
        events={"remember": remember_distance},
        observations={
            "goal": lambda world: drones.in_body_axes(world, to_goal(world), 3.0),
            "height": lambda world: drones.position(world).z,
            "depth": inverse_depths,
        },
        privileged={"distance": distance},
        rewards={
            "progress": Reward(lambda world: progress(world, "distance", distance(world))),
            "arrival": Reward(lambda world: indicator(arrived(world)), 3.0),
        },
        terminations={"arrival": arrived},
        measures={"speed": drones.linear_speed},
    )
    return with_crashes(task, drones.links, penalty=6.0)


DRONE_NAVIGATE = define_task(navigate, NavigateConfig(), _PPO)
