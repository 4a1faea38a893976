"""The task drone-payload, in which a drone carries a load on a rod."""

from dataclasses import dataclass

import mujoco

from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.robots.vehicle import add_shape, set_inertia
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.drones.multirotors import DroneConfig, Drones, load_multirotor
from abreast.tasks.terms import SMALL_PPO, proximity, random_in_cube, with_marker

_PPO = SMALL_PPO | {"samples": 4_000_000, "discount": 0.985, "gae_lambda": 0.95}
_TARGET = Vec3(0.0, 0.0, 3.0)


@dataclass(frozen=True)
class PayloadConfig(DroneConfig):
    """The settings of drone-payload."""

    robot: str = "hexarotor"
    """A multirotor's name, or the file that its save() wrote."""
    load: float = 0.25
    """The payload's mass, as a fraction of the drone's."""
    length: float = 0.8
    """The length of the rod that the payload swings on, in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("load", "length"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above zero")


def _pendulum_model(mass: float, length: float) -> Model:
    """Return a solid ball on a massless rod, which hangs from a ball joint at the origin."""
    radius = 0.06 * length
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body(name="payload", pos=[0, 0, -length])
    body.add_joint(name="swing", type=mujoco.mjtJoint.mjJNT_BALL, pos=[0, 0, length])
    set_inertia(body, mass, [0.4 * mass * radius**2] * 3)
    add_shape(body, "sphere", [radius])  # This shape collides, and the coloured ones are only drawn.
    add_shape(body, "sphere", [radius], (0.8, 0.25, 0.2, 1))
    add_shape(body, "capsule", [radius / 10, length / 2], (0.2, 0.2, 0.2, 1), pos=[0, 0, length / 2])
    return load(spec)


def payload(name: str, config: PayloadConfig) -> Task:
    """A drone brings a swinging load to rest at a point."""
    drone = load_multirotor(config.robot)
    drone_mass = float(drone.source.compiled.body_mass.sum())
    model = drone.attach(_pendulum_model(config.load * drone_mass, config.length), "base")
    drones = Drones(with_marker(model, "target", [0.03]), config)

    def start(world: World) -> None:
        world.move("target", _TARGET)
        world.qpos = [*world.qpos[:7], *Quat.exp(random_in_cube(world, 0.5))]  # The rod's ball joint comes last.
        position = _TARGET + Vec3(z=config.length) + random_in_cube(world, 1.0)
        velocity = random_in_cube(world, 0.5)
        drones.spawn(world, 0, position, velocity, disturbance=0.2)

    def to_target(world: World) -> Vec3:
        """Return the vector from the payload to the target, in the world's axes."""
        return world.pose("target").position - world.pose("payload").position

    def observe_target(world: World) -> list[Vec3]:
        return [drones.in_body_axes(world, to_target(world), max_norm) for max_norm in (1.0, 0.2)]

    def swing(world: World) -> list[Vec3]:
        """Return the rod's upward direction and the payload's velocity less the drone's, in the drone's axes."""
        relative_velocity = world.velocity("payload").linear - world.velocity("base").linear
        rod_direction = world.pose("payload").rotation.z
        return [drones.in_body_axes(world, rod_direction), drones.in_body_axes(world, relative_velocity)]

    def swing_speed(world: World) -> Scalar:
        _, relative_velocity = swing(world)
        return relative_velocity.norm()

    return drones.task(
        name,
        episode_seconds=8.0,
        resets={"start": start},
        observations={"target": observe_target, "swing": swing},
        rewards={
            "near": Reward(lambda world: proximity(to_target(world).norm(), 1.0, 0.2)),
            "spin": Reward(drones.angular_speed, -0.02),
            "swing": Reward(swing_speed, -0.15),
        },
        terminations={"strayed": lambda world: to_target(world).norm() > 2.8},
        outcomes={
            "final_distance": lambda world: to_target(world).norm(),
            "final_speed": lambda world: world.velocity("payload").linear.norm(),
        },
    )


DRONE_PAYLOAD = define_task(payload, PayloadConfig(), _PPO)
