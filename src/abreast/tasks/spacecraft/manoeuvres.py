"""The tasks spacecraft-pose and spacecraft-dock. In both, the target pose is the world's own frame."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.robots.named_vehicles import vehicle
from abreast.model.robots.spacecraft import Spacecraft
from abreast.model.scenes import objects
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.terms import SMALL_PPO, clip_norm, indicator, proximity, random_in_cube, with_crashes, with_marker

_POSE_PPO = SMALL_PPO | {"samples": 4_000_000, "discount": 0.975, "initial_noise": 0.5}
_DOCK_PPO = _POSE_PPO | {"samples": 6_000_000}
_TIMESTEP = 0.05  # seconds
_POSITION_TOLERANCE = 0.05  # metres
_ATTITUDE_TOLERANCE = math.radians(5)
_DOCKING_GAP = 0.1  # metres between a docked hull and the station's face


@dataclass(frozen=True)
class PoseConfig:
    """The settings of spacecraft-pose."""

    robot: str = "spacecraft"
    """The vehicle's name: spacecraft or planar_spacecraft."""


@dataclass(frozen=True)
class DockConfig(PoseConfig):
    """The settings of spacecraft-dock."""

    altitude: float = 400e3
    """The altitude of the station's circular orbit, in metres."""

    def __post_init__(self) -> None:
        require(self.altitude >= 0, "altitude", self.altitude, "zero or more")


class ThrusterAction(NamedTuple):
    """The action that fires a thruster, and the sign that the action must have to do so."""

    action: int
    sign: float


def pose(name: str, config: PoseConfig) -> Task:
    """A tumbling spacecraft comes to rest at a position and an attitude."""
    craft = _named_spacecraft(config.robot)
    model = load(craft, timestep=_TIMESTEP)
    return _manoeuvre(name, config, craft, model, start_centre=Vec3(), episode_seconds=20.0)


def dock(name: str, config: DockConfig) -> Task:
    """A spacecraft in orbit comes to rest facing a station's port, a hand's width from it, and must not touch it."""
    mean_motion = Spacecraft.mean_motion_at(config.altitude)
    craft = dataclasses.replace(_named_spacecraft(config.robot), mean_motion=mean_motion)
    face = ((craft.size[0] / 2 + _DOCKING_GAP, 0, 0), (-1, 0, 0))  # a point and an outward normal
    station = Model(objects.walls([face], half=(1.0, 1.0, 1.0)))
    model = load(craft, timestep=_TIMESTEP).with_robot(station)
    task = _manoeuvre(name, config, craft, model, start_centre=Vec3(-3.5), episode_seconds=30.0)

    def closing(world: World) -> Scalar:
        """Return a reward for being near and aligned at once.

        Early crashes teach a policy to stand off, and this draws it back in. It must align first, because there is no
        room to turn beside the station.
        """
        return proximity(_distance(world), 0.6) * proximity(_angle(world), 0.3)

    return with_crashes(task.with_terms(rewards={"closing": Reward(closing)}), ["base"], penalty=2.0)


def _named_spacecraft(name: str) -> Spacecraft:
    craft = vehicle(name)
    if not isinstance(craft, Spacecraft):
        raise AbreastError(f"This task needs a spacecraft, and {name!r} is not one.")
    return craft


def _thruster_actions(craft: Spacecraft) -> list[ThrusterAction]:
    """Return each thruster's action. Two thrusters with opposite wrenches share one, so that they never both burn."""
    wrenches: list[np.ndarray] = []  # for each action, when it is positive
    actions = []
    for thruster in craft.thrusters:
        wrench = np.r_[thruster.direction, np.cross(thruster.position, thruster.direction)]
        opposite = next((k for k, other in enumerate(wrenches) if np.allclose(other, -wrench)), None)
        if opposite is None:
            actions.append(ThrusterAction(len(wrenches), 1.0))
            wrenches.append(wrench)
        else:
            actions.append(ThrusterAction(opposite, -1.0))
    return actions


def _distance(world: World) -> Scalar:
    return world.pose("base").position.norm()


def _angle(world: World) -> Scalar:
    """Return the angle of the rotation between the craft's attitude and the target's, in radians."""
    return world.orientation("base").log().norm()


def _observe_target(world: World) -> list[Vec3]:
    """Return the vector to the target and the attitude's rotation vector, in the craft's axes, each at two scales."""
    position, rotation = world.pose("base")
    rotation_vector = world.orientation("base").log()
    to_target = rotation.apply_transposed(-position)
    return [clip_norm(to_target, 3.0), clip_norm(to_target, 0.2), rotation_vector, clip_norm(rotation_vector, 0.3)]


def _strayed(world: World) -> Condition:
    return (_distance(world) > 9.0) | (world.velocity("base").angular.norm() > 4.0)


def _success(world: World) -> Scalar:
    return indicator((_distance(world) < _POSITION_TOLERANCE) & (_angle(world) < _ATTITUDE_TOLERANCE))


def _manoeuvre(
    name: str, config: PoseConfig, craft: Spacecraft, model: Model, start_centre: Vec3, episode_seconds: float
) -> Task:
    """Return the task of coming to rest at the world's frame, from a random state around `start_centre`.

    The thrusters come first in the actions and in `ctrl`. The reaction wheels come last there, and in the state.
    """
    thruster_actions = _thruster_actions(craft)
    first_wheel_action = 1 + max(thruster.action for thruster in thruster_actions)
    wheels = craft.wheels

    def controls(world: World) -> list[Scalar]:
        wheel_actions = world.action[first_wheel_action:]
        throttles = [K.clip(sign * world.action[k], 0.0) for k, sign in thruster_actions]
        torques = [wheel.max_torque * action for wheel, action in zip(wheels, wheel_actions, strict=True)]
        return throttles + torques

    def start(world: World) -> None:
        position = start_centre + random_in_cube(world, 1.5)
        velocity = random_in_cube(world, 0.1)
        angular_velocity = random_in_cube(world, 0.3)
        wheels_at_rest = [0.0] * len(wheels)
        if craft.planar:
            world.qpos = [*position[:2], world.random.uniform(-math.pi, math.pi), *wheels_at_rest]
            world.qvel = [*velocity[:2], angular_velocity[0], *wheels_at_rest]
        else:
            world.qpos = [*position, *Quat.uniform(*world.random.uniforms(3)), *wheels_at_rest]
            world.qvel = [*velocity, *angular_velocity, *wheels_at_rest]

    def wheel_speeds(world: World) -> list[Scalar]:
        """Return each wheel's speed as a fraction of its top speed."""
        speeds = world.qvel[model.nv - len(wheels) :]
        return [speed / wheel.max_speed for wheel, speed in zip(wheels, speeds, strict=True)]

    return Task(
        name=name,
        model=with_marker(model, "target", [0.55 * edge for edge in craft.size]),
        config=config,
        substeps=4,
        episode_seconds=episode_seconds,
        action=controls,
        action_size=first_wheel_action + len(wheels),
        resets={"start": start},
        observations={
            "target": _observe_target,
            "velocity": lambda world: world.velocity("base", "local"),
            "wheels": wheel_speeds,
        },
        rewards={
            "near": Reward(lambda world: proximity(_distance(world), 1.5, 0.15), 0.5),
            "aligned": Reward(lambda world: proximity(_angle(world), 1.5, 0.2), 0.3),
            "fuel": Reward(lambda world: sum(world.ctrl[: len(craft.thrusters)]), -0.005),
        },
        terminations={"strayed": _strayed},
        outcomes={
            "success": _success,
            "final_distance": _distance,
            "final_degrees": lambda world: _angle(world) * (180 / math.pi),
            "final_speed": lambda world: world.velocity("base").linear.norm(),
        },
        deployment={"thruster_actions": thruster_actions, "wheel_torques": [wheel.max_torque for wheel in wheels]},
    )


SPACECRAFT_POSE = define_task(pose, PoseConfig(), _POSE_PPO)
SPACECRAFT_DOCK = define_task(dock, DockConfig(), _DOCK_PPO)
