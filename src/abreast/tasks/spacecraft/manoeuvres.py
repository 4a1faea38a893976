"""spacecraft-pose and spacecraft-dock"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.robots.named_vehicles import vehicle
from abreast.model.robots.spacecraft import Spacecraft
from abreast.model.scenes import objects
from abreast.settings import require
from abreast.tasks.terms import SMALL_PPO, in_box, nearness, shortened, with_crashes, with_marker

PPO = SMALL_PPO | {"samples": 4_000_000, "discount": 0.975, "initial_noise": 0.5}
DOCK_PPO = PPO | {"samples": 6_000_000}
_NEAR, _ALIGNED, _GAP = 0.05, math.radians(5), 0.1  # the last is between a docked hull and the station's face


@dataclass(frozen=True)
class PoseConfig:
    robot: str = "spacecraft"
    """spacecraft or planar_spacecraft."""


@dataclass(frozen=True)
class DockConfig(PoseConfig):
    altitude: float = 400e3
    """Of the station's circular orbit, in metres."""

    def __post_init__(self) -> None:
        require(self.altitude >= 0, "altitude", self.altitude, "zero or more")


def pose(name: str, config: PoseConfig) -> Task:
    """A tumbling spacecraft comes to rest at a position and an attitude."""
    craft = _craft(config.robot)
    return _task(name, config, craft, load(craft, timestep=0.05), Vec3(), 20.0)


def dock(name: str, config: DockConfig) -> Task:
    """A spacecraft in orbit comes to rest facing a station's port, a hand's width from it, and must not touch it."""
    craft = dataclasses.replace(_craft(config.robot), mean_motion=Spacecraft.mean_motion_at(config.altitude))
    station = Model(objects.walls([((craft.size[0] / 2 + _GAP, 0, 0), (-1, 0, 0))], half=(1.0, 1.0, 1.0)))
    task = _task(name, config, craft, load(craft, timestep=0.05).with_robot(station), Vec3(-3.5), 30.0)

    def closing(world: World) -> Scalar:
        """Early crashes teach it to stand off, which this undoes. It must align first: there is no room to, later."""
        return nearness(world.pose("base").position.norm(), 0.6) * nearness(world.orientation("base").log().norm(), 0.3)

    return with_crashes(task.with_terms(rewards={"closing": Reward(closing)}), ["base"], penalty=2.0)


def _craft(robot: Any) -> Spacecraft:
    craft = vehicle(robot)
    if not isinstance(craft, Spacecraft):
        raise AbreastError(f"This task needs a spacecraft, and {robot!r} is not one.")
    return craft


def _opposed_pairs(craft: Spacecraft) -> list[tuple[int, float]]:
    """For each thruster, an action and a sign. Two that undo each other share one, so that they never both burn."""
    wrenches = np.array([[*own.direction, *np.cross(own.position, own.direction)] for own in craft.thrusters])
    firsts = [int(np.isclose(wrenches[: k + 1], -own).all(1).argmax()) for k, own in enumerate(wrenches)]
    leaders = [first if np.allclose(wrenches[first], -wrenches[k]) else k for k, first in enumerate(firsts)]
    return [(sorted(set(leaders)).index(leader), 1.0 if leader == k else -1.0) for k, leader in enumerate(leaders)]


def _task(name: str, config: PoseConfig, craft: Spacecraft, model: Model, far: Vec3, seconds: float) -> Task:
    """The target is the world's own frame, and the start is around `far`."""
    pairs, wheels = _opposed_pairs(craft), craft.wheels

    def command(world: World) -> list[Scalar]:
        torques = (own.max_torque * x for own, x in zip(wheels, world.action[-len(wheels) :], strict=True))
        return [*(K.clip(sign * world.action[k], 0.0) for k, sign in pairs), *torques]

    def start(world: World) -> None:
        place, velocity, spin, idle = (
            far + in_box(world, 1.5),
            in_box(world, 0.1),
            in_box(world, 0.3),
            [0.0] * len(wheels),
        )
        turn = [world.random.uniform(-math.pi, math.pi)] if craft.planar else Quat.uniform(*world.random.uniforms(3))
        size = 2 if craft.planar else 3
        world.qpos, world.qvel = [*place[:size], *turn, *idle], [*velocity[:size], *spin[: 2 * size - 3], *idle]

    def distance(world: World) -> Scalar:
        return world.pose("base").position.norm()

    def angle(world: World) -> Scalar:
        return world.orientation("base").log().norm()

    def target(world: World) -> list[Vec3]:
        (position, axes), turn = world.pose("base"), world.orientation("base").log()
        offset = axes.apply_transposed(-position)
        return [shortened(offset, 3.0), shortened(offset, 0.2), turn, shortened(turn, 0.3)]

    def wheel_speeds(world: World) -> list[Scalar]:
        return [x / own.max_speed for own, x in zip(wheels, world.qvel[-len(wheels) :], strict=True)]

    return Task(
        name=name,
        model=with_marker(model, "target", [0.55 * edge for edge in craft.size]),
        config=config,
        substeps=4,
        episode_seconds=seconds,
        action=command,
        deployment={"thruster_actions": pairs, "wheel_torques": [own.max_torque for own in wheels]},
        action_size=1 + max(k for k, _ in pairs) + len(wheels),
        resets={"start": start},
        observations={
            "target": target,
            "velocity": lambda world: world.velocity("base", "local"),
            "wheels": wheel_speeds,
        },
        rewards={
            "near": Reward(lambda world: nearness(distance(world), 1.5, 0.15), 0.5),
            "aligned": Reward(lambda world: nearness(angle(world), 1.5, 0.2), 0.3),
            "fuel": Reward(lambda world: sum(world.ctrl[: len(pairs)]), -0.005),
        },
        terminations={"strayed": lambda world: (distance(world) > 9.0) | (world.velocity("base").angular.norm() > 4.0)},
        outcomes={
            "success": lambda world: K.where((distance(world) < _NEAR) & (angle(world) < _ALIGNED), 1.0, 0.0),
            "final_distance": distance,
            "final_degrees": lambda world: angle(world) * (180 / math.pi),
            "final_speed": lambda world: world.velocity("base").linear.norm(),
        },
    )
