"""What the wheeled teams' tasks share: robots in an arena, behind the safety filter."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.control.driving import Driving
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.io.load import load
from abreast.model.model import Model, empty_model
from abreast.model.robots.named_vehicles import vehicle
from abreast.settings import require

HALF_LENGTH, HALF_WIDTH = 1.6, 1.0  # the Robotarium's
_TURN_RATE, _INSET = 2.5, 0.15


@dataclass(frozen=True)
class TeamConfig:
    agents: int = 4

    def __post_init__(self) -> None:
        require(2 <= self.agents <= 8, "agents", self.agents, "from 2 to 8")


class Arena:
    """A team, and perhaps a rival of another top speed, which is the last robot."""

    def __init__(self, config: TeamConfig, rival_speed: float | None = None) -> None:
        robot: Any = vehicle("wheeled")
        self.config, self.agents = config, tuple(f"robot{k}" for k in range(config.agents))
        kinds = dict.fromkeys(self.agents, robot)
        if rival_speed is not None:
            kinds["prey"] = dataclasses.replace(robot, max_speed=rival_speed, rgba=(0.9, 0.3, 0.2, 1))
        self.links, self._speeds = [f"{name}/base" for name in kinds], [own.max_speed for own in kinds.values()]
        # All are attached at the origin, so that `qpos` is each one's place in the arena.
        self.model: Model = empty_model(timestep=0.02)
        for name, own in kinds.items():
            self.model = self.model.with_robot(load(own, floor=False), Pose(), f"{name}/")

    def position(self, world: World, number: int) -> Vec3:
        return world.pose(self.links[number]).position

    def seen(self, world: World, number: int, point: Vec3) -> Sequence[Scalar]:
        """The direction to a point, ahead and to the left, and the distance."""
        position, axes = world.pose(self.links[number])
        offset = axes.apply_transposed(point - position)._replace(z=0.0)
        return (*(offset / (offset.norm() + 1e-6))[:2], offset.norm())

    @staticmethod
    def anywhere(world: World) -> Vec3:
        x, y = world.random.uniforms(2, -1.0, 1.0)
        return Vec3(x * (HALF_LENGTH - _INSET), y * (HALF_WIDTH - _INSET))

    def task(
        self, name: str, model: Model, rival: Callable[[World], Sequence[Scalar]] | None = None, **fields: Any
    ) -> Task:
        def commands(world: World) -> list[Scalar]:
            actions = [*world.action, *(rival(world) if rival else ())]
            return [
                x * most
                for x, most in zip(actions, [x for top in self._speeds for x in (top, _TURN_RATE)], strict=True)
            ]

        own = {"resets": {"robots": self._scatter}, "observations": {"others": self._others, "walls": self._walls}}
        return Task(
            name=name,
            model=model,
            config=self.config,
            agents=self.agents,
            control=Driving(arena=(-HALF_LENGTH, -HALF_WIDTH, HALF_LENGTH, HALF_WIDTH)),
            action=commands,
            action_size=2,
            deployment={"action_scaling": [(0.0, self._speeds[0]), (0.0, _TURN_RATE)]},
            substeps=15,
            episode_seconds=60.0,
            scripted=_drive_at_target,
            **fields | {section: terms | fields.get(section, {}) for section, terms in own.items()},
        )

    def _scatter(self, world: World) -> None:
        """Each in a strip of its own, so that none overlap."""
        count, qpos = len(self.links), []
        first, width = world.random.integer(count), 2 * HALF_LENGTH / count
        for k in range(count):
            along = world.random.uniform(_INSET, width - _INSET) + width * ((first + k) % count).astype(K.real())
            qpos += [along - HALF_LENGTH, self.anywhere(world).y, world.random.uniform(-math.pi, math.pi)]
        world.qpos = qpos

    def _others(self, world: World) -> list[list[Scalar]]:
        """The nearest first. The nearer a teammate, the longer its vector."""
        points = [self.position(world, k) for k in range(len(self.agents)) if k != world.agent]
        return [
            [x / (distance + 0.1) for x in way]
            for *way, distance in by_distance([self.seen(world, world.agent, own) for own in points])
        ]

    def _walls(self, world: World) -> list[Scalar]:
        position, axes = world.pose(self.links[world.agent])
        return list(axes.apply_transposed(from_walls(position))[:2])


def from_walls(point: Vec3) -> Vec3:
    """Inward, and stronger near a wall."""
    halves = zip(point, (HALF_LENGTH, HALF_WIDTH), strict=False)
    return Vec3(*(1.0 / K.clip(half + x, 0.05) - 1.0 / K.clip(half - x, 0.05) for x, half in halves))


def by_distance(rows: list[Sequence[Scalar]]) -> list[Sequence[Scalar]]:
    """Sorted by their last entries."""
    rows = list(rows)
    for end in range(len(rows) - 1, 0, -1):
        for k in range(end):
            swap, pair = rows[k][-1] > rows[k + 1][-1], (rows[k], rows[k + 1])
            rows[k : k + 2] = [[K.where(swap, b, a) for a, b in zip(*own, strict=True)] for own in (pair, pair[::-1])]
    return rows


def steering(ahead: Any, left: Any) -> tuple[Any, Any]:
    """The speed and the turn that lead along a direction, for traced values and arrays alike."""
    return 0.5 * (ahead + abs(ahead)), left / (abs(left) + 0.5 * (ahead + abs(ahead)) * 0.6 + 1e-3)


def _drive_at_target(observations: Any) -> np.ndarray:
    return np.stack(steering(observations["target"][..., 0], observations["target"][..., 1]), axis=-1)
