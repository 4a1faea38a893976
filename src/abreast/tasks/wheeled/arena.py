"""What the wheeled teams' tasks share: differential-drive robots in a rectangular arena, behind a safety filter."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.control.driving import Driving
from abreast.env.parts.terms import Term
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Integer, Scalar
from abreast.model.io.load import load
from abreast.model.model import Model, empty_model
from abreast.model.robots.differential_drive import DifferentialDrive
from abreast.model.robots.named_vehicles import vehicle
from abreast.settings import require
from abreast.tasks.terms import SMALL_PPO, for_agent
from abreast.tasks.wheeled.bearings import Bearing, bearing_to, nearest_first, steer

TEAM_PPO = SMALL_PPO | {"samples": 1_000_000, "worlds": 256, "discount": 0.96, "initial_noise": 0.6}

# The arena is centred on the origin, and is the size of the Robotarium's. Lengths are in metres.
_HALF_LENGTH = 1.6
_HALF_WIDTH = 1.0
_WALL_MARGIN = 0.15  # Robots, goals and food appear at least this far from a wall.
_MAX_TURN_RATE = 2.5  # rad/s


@dataclass(frozen=True)
class TeamConfig:
    """The settings that every wheeled team's task has."""

    agents: int = 4
    """The number of robots in the team."""

    def __post_init__(self) -> None:
        require(2 <= self.agents <= 8, "agents", self.agents, "from 2 to 8")


class WheeledArena:
    """A team of robots, and optionally a prey with another top speed, which is no agent and comes last.

    A method that takes a robot's number accepts a traced integer too.

    Attributes:
        agents: the names of the team's robots.
        links: the name of each robot's base link, including the prey's.
        model: a model of all the robots, whose `qpos` is each one's x, y and heading in the arena.
    """

    def __init__(self, config: TeamConfig, prey_speed: float | None = None) -> None:
        self.config = config
        self.agents = tuple(f"robot{k}" for k in range(config.agents))
        teammate = vehicle("wheeled")
        assert isinstance(teammate, DifferentialDrive)
        robots = dict.fromkeys(self.agents, teammate)
        if prey_speed is not None:
            robots["prey"] = dataclasses.replace(teammate, max_speed=prey_speed, rgba=(0.9, 0.3, 0.2, 1))
        self.links = [f"{name}/base" for name in robots]
        self._max_speeds = [robot.max_speed for robot in robots.values()]
        self.model = empty_model(timestep=0.02)
        for name, robot in robots.items():
            self.model = self.model.with_robot(load(robot, floor=False), Pose(), f"{name}/")

    def pose(self, world: World, robot: Integer) -> Transform:
        return for_agent(robot, world.pose, self.links)

    def bearing(self, world: World, robot: Integer, point_world: Vec3) -> Bearing:
        return bearing_to(self.pose(world, robot), point_world)

    def task(
        self,
        name: str,
        model: Model,
        *,
        observations: Mapping[str, Term],
        resets: Mapping[str, Term] | None = None,
        prey_action: Callable[[World], Sequence[Scalar]] | None = None,
        **fields: Any,
    ) -> Task:
        """Return a task with the team's actions and shared terms, followed by the terms given here.

        Args:
            model: the arena's model, with any markers added.
            observations: these must include "target", the `Bearing` that the scripted policy drives along.
            prey_action: returns the prey's speed and turn rate, each within ±1.
            fields: any other fields of `Task`.
        """
        scales = [scale for max_speed in self._max_speeds for scale in (max_speed, _MAX_TURN_RATE)]

        def controls(world: World) -> list[Scalar]:
            actions = list(world.action)
            if prey_action is not None:
                actions += prey_action(world)
            return [action * scale for action, scale in zip(actions, scales, strict=True)]

        return Task(
            name=name,
            model=model,
            config=self.config,
            agents=self.agents,
            control=Driving(arena=(-_HALF_LENGTH, -_HALF_WIDTH, _HALF_LENGTH, _HALF_WIDTH)),
            action=controls,
            action_size=2,
            substeps=15,
            episode_seconds=60.0,
            resets={"robots": self._scatter_robots, **(resets or {})},
            observations={"others": self._observe_teammates, "walls": self._observe_walls, **observations},
            scripted=_drive_at_target,
            deployment={"action_scaling": [(0.0, self._max_speeds[0]), (0.0, _MAX_TURN_RATE)]},
            **fields,
        )

    def _scatter_robots(self, world: World) -> None:
        """Cut the arena into a strip for each robot, so that none overlap, and put each anywhere in its strip."""
        count = len(self.links)
        strip_length = 2 * _HALF_LENGTH / count
        first_strip = world.random.integer(count)
        qpos = []
        for k in range(count):
            along_strip = world.random.uniform(_WALL_MARGIN, strip_length - _WALL_MARGIN)
            x = along_strip + strip_length * ((first_strip + k) % count).astype(K.real()) - _HALF_LENGTH
            y = random_point(world).y
            heading = world.random.uniform(-math.pi, math.pi)
            qpos += [x, y, heading]
        world.qpos = qpos

    def _observe_teammates(self, world: World) -> list[tuple[Scalar, Scalar]]:
        """Return the direction to each teammate, nearest first, divided by 0.1 m more than its distance."""
        pose = self.pose(world, world.agent)
        positions = K.Table([world.pose(link).position for link in self.links[: len(self.agents)]])

        def bearing_to_teammate(k: Integer) -> Bearing:
            return bearing_to(pose, positions[K.where(k < world.agent, k, k + 1)])  # This skips the agent itself.

        bearings = nearest_first(K.looped(bearing_to_teammate, range(len(self.agents) - 1)))
        return [(ahead / (distance + 0.1), left / (distance + 0.1)) for ahead, left, distance in bearings]

    def _observe_walls(self, world: World) -> Sequence[Scalar]:
        position, rotation = self.pose(world, world.agent)
        return rotation.apply_transposed(wall_repulsion(position))[:2]


def random_point(world: World) -> Vec3:
    """Return a point on the floor that is uniform over the arena, apart from a margin along the walls."""
    x, y = world.random.uniforms(2, -1.0, 1.0)
    return Vec3(x * (_HALF_LENGTH - _WALL_MARGIN), y * (_HALF_WIDTH - _WALL_MARGIN))


def wall_repulsion(point: Vec3) -> Vec3:
    """Return the sum of the walls' inward normals, each divided by the point's distance from that wall."""

    def along_axis(x: Scalar, half_size: float) -> Scalar:
        return 1.0 / K.clip(half_size + x, 0.05) - 1.0 / K.clip(half_size - x, 0.05)

    return Vec3(along_axis(point.x, _HALF_LENGTH), along_axis(point.y, _HALF_WIDTH))


def team_score(world: World) -> Scalar:
    """Return the episode's score so far, which each task keeps in `memory["score"]`."""
    return world.memory["score"][0]


def _drive_at_target(observations: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the scripted policy's actions: each robot turns toward its target and drives at it."""
    target = observations["target"]
    return np.stack(steer(target[..., 0], target[..., 1]), axis=-1)
