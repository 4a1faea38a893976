"""drone-payload"""

from dataclasses import dataclass

import mujoco

from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.robots.vehicle import add_shape, set_inertia
from abreast.settings import require
from abreast.tasks.drones.flying import DroneConfig, Drones, airframe
from abreast.tasks.terms import SMALL_PPO, in_box, nearness, with_marker

PPO = SMALL_PPO | {"samples": 4_000_000, "discount": 0.985, "gae_lambda": 0.95}
_TARGET = Vec3(0.0, 0.0, 3.0)


@dataclass(frozen=True)
class PayloadConfig(DroneConfig):
    robot: str = "hexarotor"
    """A multirotor's name, or the file that its save() wrote."""
    load: float = 0.25
    """The payload's mass, as a share of the drone's."""
    length: float = 0.8
    """Of the rod that it swings on, in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("load", "length"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above zero")


def _pendulum(mass: float, length: float) -> Model:
    spec, radius = mujoco.MjSpec(), 0.06 * length
    body = spec.worldbody.add_body(name="payload", pos=[0, 0, -length])
    body.add_joint(name="swing", type=mujoco.mjtJoint.mjJNT_BALL, pos=[0, 0, length])
    set_inertia(body, mass, [0.4 * mass * radius**2] * 3)
    add_shape(body, "sphere", [radius])
    add_shape(body, "sphere", [radius], (0.8, 0.25, 0.2, 1))
    add_shape(body, "capsule", [radius / 10, length / 2], (0.2, 0.2, 0.2, 1), pos=[0, 0, length / 2])
    return load(spec)


def payload(name: str, config: PayloadConfig) -> Task:
    """A drone brings a swinging load to rest at a point."""
    model = airframe(config.robot)
    model = model.attach(_pendulum(config.load * float(model.source.compiled.body_mass.sum()), config.length), "base")
    drones = Drones(with_marker(model, "target", [0.03]), config)

    def start(world: World) -> None:
        world.move("target", _TARGET)
        world.qpos = [*world.qpos[:7], *Quat.exp(in_box(world, 0.5))]
        drones.launch(world, 0, _TARGET + Vec3(z=config.length) + in_box(world, 1.0), in_box(world, 0.5), 0.2)

    def offset(world: World) -> Vec3:
        return world.pose("target").position - world.pose("payload").position

    def swing(world: World) -> list[Vec3]:
        speed = world.velocity("payload").linear - world.velocity("base").linear
        return [drones.felt(world, own) for own in (world.pose("payload").rotation.z, speed)]

    return drones.task(
        name,
        episode_seconds=8.0,
        resets={"start": start},
        observations={
            "target": lambda world: [drones.felt(world, offset(world), most) for most in (1.0, 0.2)],
            "swing": swing,
        },
        rewards={
            "near": Reward(lambda world: nearness(offset(world).norm(), 1.0, 0.2)),
            "spin": Reward(drones.spin, -0.02),
            "swing": Reward(lambda world: swing(world)[1].norm(), -0.15),
        },
        terminations={"strayed": lambda world: offset(world).norm() > 2.8},
        outcomes={
            "final_distance": lambda world: offset(world).norm(),
            "final_speed": lambda world: world.velocity("payload").linear.norm(),
        },
    )
