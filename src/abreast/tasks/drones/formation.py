"""drone-formation"""

import functools
import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.model import empty_model
from abreast.settings import require
from abreast.tasks.drones.flying import DroneConfig, Drones, airframe
from abreast.tasks.terms import SMALL_PPO, in_box, nearness, with_crashes, with_marker

PPO = SMALL_PPO | {"samples": 3_000_000, "worlds": 256, "gae_lambda": 0.95}
_CENTRE = Vec3(0.0, 0.0, 3.0)


@dataclass(frozen=True)
class FormationConfig(DroneConfig):
    agents: int = 4
    radius: float = 0.5
    """Of the ring that they form, in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.agents <= 8, "agents", self.agents, "from 2 to 8")
        require(self.radius > 0, "radius", self.radius, "above zero")


def formation(name: str, config: FormationConfig) -> Task:
    """Drones cross to their places in a drifting ring, through each other's downwash and without touching."""
    agents, model, drone = (
        tuple(f"drone{k}" for k in range(config.agents)),
        empty_model(),
        airframe(config.robot, floor=False),
    )

    def on_ring(number: int, turn: Scalar = 0.0) -> Vec3:
        sine, cosine = K.sincos(turn + math.tau * number / len(agents))
        return Vec3(cosine, sine) * config.radius

    for k, agent in enumerate(agents):
        model = model.with_robot(drone, Pose(on_ring(k) + _CENTRE), f"{agent}/")
        model = with_marker(model, f"{agent}/place", [0.02], k / len(agents))
    drones = Drones(model, config)

    def drift(world: World) -> Vec3:
        return Vec3(*world.memory["drift"])

    def show(world: World) -> None:
        for k, agent in enumerate(agents):
            world.move(f"{agent}/place", _CENTRE + on_ring(k) + drift(world) * world.time)

    def start(world: World) -> None:
        world.memory["drift"], turn = world.random.uniforms(2, -0.3, 0.3), world.random.uniform(0, math.tau)
        show(world)
        for k in range(len(agents)):
            place = _CENTRE + on_ring(k, turn) * 1.5 + in_box(world, 0.1) + Vec3(z=world.random.uniform(-0.4, 0.4))
            drones.launch(world, k, place, Vec3(), 0.2)

    def offset(world: World, number: int) -> Vec3:
        return _CENTRE + on_ring(number) + drift(world) * world.time - world.pose(drones.links[number]).position

    def other_links(world: World) -> list[str]:
        """From the next round the ring."""
        return drones.links[world.agent + 1 :] + drones.links[: world.agent]

    def others(world: World) -> list[Vec3]:
        return [world.pose(link).position - drones.position(world) for link in other_links(world)]

    def neighbours(world: World) -> list[Vec3]:
        """Where each is and how it moves. The nearer it is, the longer its vectors."""
        own = world.velocity(drones.link(world)).linear
        pairs = zip(others(world), (world.velocity(link).linear - own for link in other_links(world)), strict=True)
        return [drones.felt(world, x) / (apart.dot(apart) + 0.05) for apart, speed in pairs for x in (apart, speed)]

    def crowding(world: World) -> Scalar:
        return sum(K.clip(1.0 - apart.norm() / (0.75 * config.radius), 0.0) for apart in others(world))

    def strayed(world: World) -> Scalar:
        return (
            functools.reduce(K.maximum, [offset(world, k).norm() for k in range(len(agents))])
            > 1.5 + 2.5 * config.radius
        )

    task = drones.task(
        name,
        agents=agents,
        episode_seconds=5.0,
        memory={"drift": 2},
        resets={"start": start},
        events={"show": show},
        observations={
            "place": lambda world: [drones.felt(world, own, 1.0) for own in (offset(world, world.agent), drift(world))],
            "others": neighbours,
        },
        rewards={
            "near": Reward(lambda world: nearness(offset(world, world.agent).norm(), 1.0, 0.2), 1.5),
            "crowding": Reward(crowding, -2.0),
            "spin": Reward(drones.spin, -0.02),
            "tilt": Reward(drones.tilt, -1.0),
        },
        terminations={"strayed": strayed},
        outcomes={"final_distance": lambda world: offset(world, world.agent).norm()},
    )
    return with_crashes(task, drones.links, penalty=10.0)
