"""The task drone-formation, in which a team of drones forms a ring."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.model import empty_model
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.drones.multirotors import DroneConfig, Drones, load_multirotor
from abreast.tasks.terms import SMALL_PPO, for_agent, proximity, random_in_cube, with_crashes, with_marker

T = TypeVar("T")

_PPO = SMALL_PPO | {"samples": 3_000_000, "worlds": 256, "gae_lambda": 0.95}
_CENTRE = Vec3(0.0, 0.0, 3.0)  # of the ring, at the start of an episode


@dataclass(frozen=True)
class FormationConfig(DroneConfig):
    """The settings of drone-formation."""

    agents: int = 4
    """The number of drones."""
    radius: float = 0.5
    """The radius of the ring, in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.agents <= 8, "agents", self.agents, "from 2 to 8")
        require(self.radius > 0, "radius", self.radius, "above zero")


class RingFormation:
    """The terms of drone-formation. Each drone has a slot on a ring, which moves at the velocity `memory["drift"]`."""

    def __init__(self, config: FormationConfig) -> None:
        self.agents = tuple(f"drone{k}" for k in range(config.agents))
        self._radius = config.radius
        drone = load_multirotor(config.robot, floor=False)
        model = empty_model()
        for k, agent in enumerate(self.agents):
            model = model.with_robot(drone, Pose(self._on_ring(k) + _CENTRE), f"{agent}/")
            model = with_marker(model, f"{agent}/place", [0.02], hue=k / len(self.agents))
        self.drones = Drones(model, config)

    def start(self, world: World) -> None:
        """Draw the drift, and start the drones on a wider ring that is turned by a random angle."""
        world.memory["drift"] = world.random.uniforms(2, -0.3, 0.3)
        angle = world.random.uniform(0, math.tau)
        self.move_markers(world)
        for k in range(len(self.agents)):
            position = _CENTRE + self._on_ring(k, angle) * 1.5 + random_in_cube(world, 0.1)
            position += Vec3(z=world.random.uniform(-0.4, 0.4))
            self.drones.spawn(world, k, position, Vec3(), disturbance=0.2)

    def move_markers(self, world: World) -> None:
        for k, agent in enumerate(self.agents):
            world.move(f"{agent}/place", self._slot(world, k))

    def distance(self, world: World) -> Scalar:
        """Return the distance from this agent's drone to its slot."""
        return self._to_slot(world, world.agent).norm()

    def observe_slot(self, world: World) -> list[Vec3]:
        """Return the vector to the slot and the slot's velocity, in the drone's axes."""
        vectors = (self._to_slot(world, world.agent), self._drift(world))
        return [self.drones.in_body_axes(world, vector, max_norm=1.0) for vector in vectors]

    def observe_teammates(self, world: World) -> list[list[Vec3]]:
        """Return each teammate's relative position and velocity in the drone's axes, scaled up for the nearer ones."""
        rotation = self.drones.pose(world).rotation

        def observe(offset: Vec3, velocity: Vec3) -> list[Vec3]:
            return [rotation.apply_transposed(vector) / (offset.dot(offset) + 0.05) for vector in (offset, velocity)]

        return self._map_teammates(world, observe)

    def crowding(self, world: World) -> Scalar:
        """Return a penalty that grows from 0 to 1 for each teammate, as it closes in from 0.75 of the ring's radius."""

        def penalty(offset: Vec3, _velocity: Vec3) -> Scalar:
            return K.clip(1.0 - offset.norm() / (0.75 * self._radius), 0.0)

        return sum(self._map_teammates(world, penalty))

    def strayed(self, world: World) -> Condition:
        """Return whether any drone is much farther from its slot than it can have started."""
        distances = [self._to_slot(world, k).norm() for k in range(len(self.agents))]
        return functools.reduce(K.maximum, distances) > 1.5 + 2.5 * self._radius

    def _on_ring(self, drone: int, angle: Scalar = 0.0) -> Vec3:
        """Return a drone's offset from the centre of a ring that is turned by `angle`."""
        sine, cosine = K.sincos(angle + math.tau * drone / len(self.agents))
        return Vec3(cosine, sine) * self._radius

    def _drift(self, world: World) -> Vec3:
        return Vec3(*world.memory["drift"])

    def _slot(self, world: World, drone: Integer) -> Vec3:
        initial = for_agent(drone, lambda k: _CENTRE + self._on_ring(k), range(len(self.agents)))
        return initial + self._drift(world) * world.time

    def _to_slot(self, world: World, drone: Integer) -> Vec3:
        return self._slot(world, drone) - for_agent(drone, world.pose, self.drones.links).position

    def _map_teammates(self, world: World, function: Callable[[Vec3, Vec3], T]) -> list[T]:
        """Apply a function to each teammate's relative position and velocity, in the world's axes, in a traced loop.

        The teammates come in order round the ring, from the one after this agent.
        """
        team = K.Table([(world.pose(link).position, world.velocity(link).linear) for link in self.drones.links])
        position, velocity = team[world.agent]

        def apply(steps_round: Integer) -> T:
            other_position, other_velocity = team[(world.agent + steps_round) % len(team)]
            return function(other_position - position, other_velocity - velocity)

        return K.looped(apply, range(1, len(team)))


def formation(name: str, config: FormationConfig) -> Task:
    """Drones cross to their places in a drifting ring, through each other's downwash and without touching."""
    ring = RingFormation(config)
    drones = ring.drones
    task = drones.task(
        name,
        agents=ring.agents,
        episode_seconds=5.0,
        memory={"drift": 2},
        resets={"start": ring.start},
        events={"show": ring.move_markers},
        observations={"place": ring.observe_slot, "others": ring.observe_teammates},
        rewards={
            "near": Reward(lambda world: proximity(ring.distance(world), 1.0, 0.2), 1.5),
            "crowding": Reward(ring.crowding, -2.0),
            "spin": Reward(drones.angular_speed, -0.02),
            "tilt": Reward(drones.tilt, -1.0),
        },
        terminations={"strayed": ring.strayed},
        outcomes={"final_distance": ring.distance},
    )
    return with_crashes(task, drones.links, penalty=10.0)


DRONE_FORMATION = define_task(formation, FormationConfig(), _PPO)
