"""Walking at a commanded velocity, with observations that a real robot has."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3, X, Z
from abreast.kernel import Scalar
from abreast.tasks import transfer
from abreast.tasks.legged.ground import Ground
from abreast.tasks.legged.robot import LeggedRobot
from abreast.tasks.legged.walk_config import WalkConfig

SCAN = [(float(x), 1.1 * y) for x in range(-3, 5) for y in (-1, 0, 1)]  # forward and to the left, in spacings
ROUGH_PPO = {"samples": 8_000_000}
_TOUCHING = 0.01  # the share of the robot's weight on a foot that is down


def _squares(values: Iterable[Scalar]) -> Scalar:
    return sum(value * value for value in values)


class Walker:
    """The terms, for one robot."""

    def __init__(self, robot: LeggedRobot) -> None:
        self.config: Any = robot.config  # Nothing in it is left to derive.
        self.robot, self.model, self.base = robot, robot.model, robot.body
        self.standing_height = robot.standing_height
        self.soles = [f"{foot}/sole" for foot in robot.feet]

    def targets(self, world: World) -> list[Scalar]:
        actions = dict(zip(self.robot.moved, world.action, strict=True))
        return [self.config.pose[k] + self.config.action_scale * actions.get(k, 0.0) for k in self.robot.driven]

    # Resets and events

    def stand(self, world: World) -> None:
        heading = Quat.about(Z, world.random.uniform(-math.pi, math.pi))
        angles = K.Vector(self.config.pose)
        angles[self.robot.driven] += world.random.uniforms(len(self.robot.driven), -0.1, 0.1)
        place = self.robot.ground.place(world) if self.robot.ground else Vec3()
        world.qpos = [
            *(place + Z * (self.robot.root_height + 0.08 * self.standing_height)),
            *heading,
            *self.robot.with_followers(angles.tolist()),
        ]

    def new_command(self, world: World) -> None:
        ranges = self.config.forward, self.config.sideways, self.config.yaw
        world.memory["command"] = [world.random.uniform(*bounds) for bounds in ranges]

    def randomise_friction(self, world: World) -> None:
        friction = world.random.uniform(*self.config.friction)
        for geom in K.loop(len(world.nominal("geom_friction"))):
            world.set_param("geom_friction", (geom, 0), friction)

    def randomise_masses(self, world: World) -> None:
        for link, mass in K.Table(list(enumerate(world.nominal("body_mass")))):
            world.set_param("body_mass", link, mass * world.random.uniform(*self.config.mass_scale))

    def randomise_gains(self, world: World) -> None:
        for servo, share in K.Table(list(enumerate(self.robot.shares))):
            stiffer, damper = (share * own for own in world.random.uniforms(2, *self.config.gain_scale))
            world.set_param("actuator_gainprm", (servo, 0), self.config.kp * stiffer)
            world.set_param("actuator_biasprm", (servo, 1), -self.config.kp * stiffer)
            world.set_param("actuator_biasprm", (servo, 2), -self.config.kd * damper)

    def change_command(self, world: World) -> None:
        with K.when(world.random.uniform() < world.dt / self.config.command_seconds):
            self.new_command(world)

    def push(self, world: World) -> None:
        with K.when(world.random.uniform() < world.dt / self.config.push_seconds):
            (x, y), qvel = world.random.uniforms(2, -self.config.push_speed, self.config.push_speed), world.qvel
            world.qvel = [qvel[0] + x, qvel[1] + y, *qvel[2:]]

    # Observations

    def gyro(self, world: World) -> Vec3:
        return world.velocity(self.base, "local").angular

    def linear_velocity(self, world: World) -> Vec3:
        return world.velocity(self.base, "local").linear

    def gravity(self, world: World) -> Vec3:
        return world.pose(self.base).rotation.apply_transposed(-Z)

    def height(self, world: World) -> Scalar:
        """Above the mean of the ground under the feet."""
        grounds = [world.ground_height(*world.pose(sole).position[:2]) for sole in self.soles]
        return world.pose(self.base).position.z - sum(grounds) / len(grounds)

    def height_scan(self, world: World) -> list[Scalar]:
        """How far the ground is below where it would be for a robot that stands, on a grid that turns with it."""
        position, rotation = world.pose(self.base)
        forward = rotation.x._replace(z=0.0).unit(X) * self.robot.scan_spacing

        def depth(place: tuple[float, float]) -> Scalar:
            point = position + forward * place[0] + Z.cross(forward) * place[1]
            return K.clip(position.z - self.standing_height - world.ground_height(point.x, point.y), -1.0, 1.0)

        return K.looped(depth, SCAN)

    def joint_offsets(self, world: World) -> list[Scalar]:
        qpos = world.qpos
        return [qpos[7 + k] - self.config.pose[k] for k in self.robot.moved]

    def clock(self, world: World, shift: float = 0.0) -> tuple[Scalar, Scalar]:
        return K.sincos(2 * math.pi * (self.config.gait_frequency * world.time + shift))

    def touching(self, world: World) -> list[Scalar]:
        return [world.contact_force(foot).z > _TOUCHING * self.robot.weight for foot in self.robot.touching_links]

    def foot_heights(self, world: World) -> list[Scalar]:
        feet = zip((world.pose(sole).position for sole in self.soles), self.robot.foot_radii, strict=True)
        return [z - radius - world.ground_height(x, y) for (x, y, z), radius in feet]

    # Rewards, endings and measures

    def velocity_error(self, world: World) -> Scalar:
        velocity, (forward, sideways, _) = self.linear_velocity(world), world.memory["command"]
        return K.sqrt(_squares((velocity.x - forward, velocity.y - sideways)))

    def yaw_error(self, world: World) -> Scalar:
        return abs(self.gyro(world).z - world.memory["command"][2])

    def _swings(self, world: World) -> list[Scalar]:
        """For each foot: positive while it should be in the air, and 1 at the top."""
        return [self.clock(world, shift)[0] for shift in self.robot.phase_shifts]

    def gait(self, world: World) -> Scalar:
        """The share of the feet that are on or off the floor as the clock says."""
        feet = zip(self.touching(world), self._swings(world), strict=True)
        return sum(touching ^ (swing > 0) for touching, swing in feet) / len(self.config.feet)

    def swing_error(self, world: World) -> Scalar:
        feet = zip(self.foot_heights(world), self._swings(world), strict=True)
        return _squares(height / self.config.swing_height - K.clip(swing, 0.0) for height, swing in feet) / len(
            self.config.feet
        )

    def foot_lift(self, world: World) -> Scalar:
        """Its mean over a stride is the peak height of a foot that rises and falls as a half sine."""
        return sum(K.clip(height, 0.0) for height in self.foot_heights(world)) * (math.pi / len(self.config.feet))

    def slip(self, world: World) -> Scalar:
        feet = zip(self.soles, self.touching(world), strict=True)
        return sum(K.where(touching, _squares(world.velocity(foot).linear[:2]), 0.0) for foot, touching in feet)

    def fallen(self, world: World) -> Scalar:
        """Tilted by more than 60°, or sunk to half the standing height."""
        return (self.gravity(world).z > -0.5) | (self.height(world) < 0.5 * self.standing_height)


def walk(name: str, config: WalkConfig) -> Task:
    legged = LeggedRobot(config)
    robot, config = Walker(legged), legged.config
    rewards = {
        "track_velocity": lambda world: K.exp(-((robot.velocity_error(world) / 0.35) ** 2)),
        "track_yaw": lambda world: K.exp(-((robot.yaw_error(world) / 0.45) ** 2)),
        "gait": robot.gait,
        "swing_height": robot.swing_error,
        "slip": robot.slip,
        "bounce": lambda world: robot.linear_velocity(world).z ** 2,
        "wobble": lambda world: _squares(robot.gyro(world)[:2]),
        "tilt": lambda world: _squares(robot.gravity(world)[:2]),
        "height": lambda world: (robot.height(world) / robot.standing_height - 1.0) ** 2,
        "posture": lambda world: _squares(robot.joint_offsets(world)),
        "action_rate": lambda world: _squares(a - b for a, b in zip(world.action, world.previous_action, strict=True)),
        "fall": robot.fallen,
    }
    task = Task(
        name=name,
        model=robot.model,
        config=config,
        action=robot.targets,
        action_size=len(legged.moved),
        action_limit=6.0,
        keyframe="standing",
        history=config.history,
        notes=tuple(legged.notes),
        commands={"forward": config.forward, "sideways": config.sideways, "yaw": config.yaw},
        deployment=_deployment(legged),
        substeps=config.substeps,
        episode_seconds=config.episode_seconds,
        vary=(
            "geom_friction",
            "body_mass",
            "actuator_gainprm",
            "actuator_biasprm",
            *["actuator_forcerange"] * config.torque_speed,
        ),
        memory={"command": 3},
        resets={
            "stand": robot.stand,
            "command": robot.new_command,
            "friction": robot.randomise_friction,
            "masses": robot.randomise_masses,
            "gains": robot.randomise_gains,
        },
        events={"command": robot.change_command, "push": robot.push},
        observations={
            "gyro": robot.gyro,
            "gravity": robot.gravity,
            "command": lambda world: world.memory["command"],
            "joint_positions": robot.joint_offsets,
            "joint_velocities": lambda world: [world.qvel[6 + k] for k in legged.moved],
            "last_action": lambda world: world.action,
            "clock": robot.clock,
        },
        privileged={
            "linear_velocity": robot.linear_velocity,
            "height": robot.height,
            "foot_contacts": robot.touching,
            "foot_heights": robot.foot_heights,
        },
        rewards={name: Reward(term, getattr(config.weights, name)) for name, term in rewards.items()},
        terminations={"fall": robot.fallen},
        measures={
            "velocity_error": robot.velocity_error,
            "yaw_error": robot.yaw_error,
            "gait_match": robot.gait,
            "foot_lift": robot.foot_lift,
        },
    )
    return _with_hardware_effects(_on_terrain(task, robot, legged.ground) if legged.ground else task, legged)


def _on_terrain(task: Task, robot: Walker, ground: Ground) -> Task:
    def promote(world: World) -> None:
        ground.promote(world, robot.velocity_error(world), robot.fallen(world), 0.45 * task.episode_seconds)

    task = task.with_terms(
        memory={"level": 1, "tile": 2, "errors": 2},
        events={"promote": promote, "wrap": ground.wrap},
        measures={"level": ground.level},
        **{"observations" if robot.config.height_scan else "privileged": {"height_scan": robot.height_scan}},
    )
    return dataclasses.replace(task, curriculum={"level": (0.0, ground.levels - 1.0)}, ppo=ROUGH_PPO)


def _with_hardware_effects(task: Task, robot: LeggedRobot) -> Task:
    config, joints = robot.config, robot.servos
    if config.action_latency[1]:
        task = transfer.with_action_latency(task, config.action_latency)
    if config.observation_latency[1]:
        sizes = {
            "gyro": 3,
            "gravity": 3,
        } | dict.fromkeys(("joint_positions", "joint_velocities"), len(robot.moved))
        task = transfer.with_observation_latency(task, config.observation_latency, sizes)
    if config.observation_noise:
        amplitudes = {name: config.observation_noise * size for name, size in vars(config.noise).items()}
        task = transfer.with_observation_noise(task, amplitudes)
    if config.torque_speed:
        speeds = [config.no_load_speed or joint.max_velocity for joint in joints]
        for joint, speed in zip(joints, speeds, strict=True):
            if math.isinf(joint.max_effort) or math.isinf(speed):
                remedy = "Give --config.no-load-speed." if math.isinf(speed) else "Give it one in the file."
                lacking = "velocity" if math.isinf(speed) else "effort"
                raise AbreastError(f"torque_speed needs the {lacking} limit of joint {joint.name!r}. {remedy}")
        task = transfer.with_torque_speed_limits(task, speeds, config.stall_torque)
    return task


def _deployment(robot: LeggedRobot) -> dict[str, Any]:
    config, joints = robot.config, robot.servos
    return {
        "base_link": robot.base,
        "joint_names": [joint.name for joint in joints],
        "default_pose": [(config.pose or ())[k] for k in robot.driven],
        "action_scale": config.action_scale,
        "moved_joints": [robot.driven.index(k) for k in robot.moved],
        "kp": [(config.kp or 0.0) * share for share in robot.shares],
        "kd": [(config.kd or 0.0) * share for share in robot.shares],
        "effort_limits": [joint.max_effort if math.isfinite(joint.max_effort) else None for joint in joints],
        "gait_frequency": config.gait_frequency,
        "standing_height": robot.standing_height,
        "scan_points": [[robot.scan_spacing * x for x in own] for own in SCAN] if robot.ground else [],
    }
