"""Walking at a commanded velocity, with observations that a real robot has."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from abreast import kernel as K
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar
from abreast.model.frames import Frames
from abreast.model.load import load
from abreast.model.options import Servo
from abreast.settings import require
from abreast.sim.mechanism import Mechanism
from abreast.tasks.task import Reward, Task
from abreast.tasks.world import World

Range = tuple[float, float]


@dataclass(frozen=True)
class WalkWeights:
    """The weight of each reward term."""

    track_velocity: float = 1.5
    track_yaw: float = 0.8
    gait: float = 1.0
    swing_height: float = -2.0
    slip: float = -0.1
    bounce: float = -1.0
    wobble: float = -0.03
    tilt: float = -4.0
    height: float = -20.0
    posture: float = -0.1
    action_rate: float = -0.02
    fall: float = -10.0


@dataclass(frozen=True)
class WalkConfig:
    """Ranges are drawn from uniformly."""

    robot: str = "go1"
    """A robot's name, or a URDF file."""
    feet: tuple[str, ...] = ("FR_foot", "FL_foot", "RR_foot", "RL_foot")
    """The links that stand on the floor."""
    pose: tuple[float, ...] = (0.0, 0.9, -1.8) * 4
    """Standing joint angles, which a zero action holds."""
    kp: float = 35.0
    """The servos' stiffness, in N m/rad."""
    kd: float = 0.5
    """The servos' damping, in N m s/rad."""
    action_scale: float = 0.25
    """Radians of target for a unit of action."""
    timestep: float = 0.005
    """Of the physics, in seconds."""
    substeps: int = 4
    """Physics steps for each action."""
    episode_seconds: float = 20.0
    forward: Range = (-0.6, 1.0)
    """Commands, in m/s."""
    sideways: Range = (-0.4, 0.4)
    """Commands, in m/s."""
    yaw: Range = (-0.8, 0.8)
    """Commands, in rad/s."""
    command_seconds: float = 5.0
    """The mean time between new commands."""
    gait_frequency: float = 2.0
    """Strides a second."""
    swing_height: float = 0.07
    """How high a foot should lift, in metres."""
    friction: Range = (0.5, 1.25)
    """Of the floor, for each episode."""
    mass_scale: Range = (0.85, 1.15)
    """Of each link, for each episode."""
    gain_scale: Range = (0.85, 1.15)
    """Of each servo's kp and kd, for each episode."""
    push_seconds: float = 5.0
    """The mean time between pushes."""
    push_speed: float = 0.4
    """The most that a push adds to the velocity along x and along y, in m/s."""
    weights: WalkWeights = field(default_factory=WalkWeights)

    def __post_init__(self) -> None:
        for name in ("command_seconds", "push_seconds", "gait_frequency", "swing_height", "action_scale"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above zero")
        for name in ("forward", "sideways", "yaw", "friction", "mass_scale", "gain_scale"):
            low, high = getattr(self, name)
            require(low <= high, name, (low, high), "a range with its lower end first")
            require(low > 0 or name in ("forward", "sideways", "yaw"), name, (low, high), "above zero")
        require(len(self.feet) >= 2, "feet", self.feet, "two links or more")


def _squares(values: Iterable[Scalar]) -> Scalar:
    return sum(value * value for value in values)


class Walker:
    """The terms, for one robot."""

    def __init__(self, config: WalkConfig) -> None:
        self.config = config
        servo = Servo(config.kp, config.kd)
        # Not all of a robot's shapes can collide with each other in `Sim`.
        self.model = load(
            config.robot, floating=True, floor=True, actuators=servo, timestep=config.timestep, self_collision=False
        )
        if not len(config.pose) == self.model.nu == self.model.nq - 7:
            raise AbreastError(f"The setting pose needs an angle for each of {', '.join(self.model.joint_names[1:])}.")
        mechanism = Mechanism(self.model)
        self.base = self.model.link_names[self.model.tree.joints[0].link]
        frames = Frames(mechanism.tree, [0.0, 0.0, 0.0, *Quat(), *config.pose])
        links = [mechanism.find(foot, "link")[1] for foot in config.feet]
        feet = [frames.poses[link].position for link in links]
        mj = mechanism.mujoco
        self.foot_radius = float(mj.geom_size[mj.geom_bodyid == links[0], 0].max(initial=0.0))
        self.standing_height = self.foot_radius - min(foot.z for foot in feet)
        # Diagonal feet step together: a trot.
        middle = sum(feet, Vec3()) / len(feet)
        self.phase_shifts = [0.5 * ((foot.x > middle.x) == (foot.y > middle.y)) for foot in feet]

    def targets(self, world: World) -> list[Scalar]:
        return [angle + self.config.action_scale * a for angle, a in zip(self.config.pose, world.action, strict=True)]

    # Resets and events

    def stand(self, world: World) -> None:
        heading = Quat.about(Z, world.random.uniform(-math.pi, math.pi))
        offsets = world.random.uniforms(len(self.config.pose), -0.1, 0.1)
        angles = [angle + offset for angle, offset in zip(self.config.pose, offsets, strict=True)]
        world.qpos = [0.0, 0.0, self.standing_height * 1.08, *heading, *angles]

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
        for servo in K.loop(self.model.nu):
            stiffer, damper = world.random.uniforms(2, *self.config.gain_scale)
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

    def joint_offsets(self, world: World) -> list[Scalar]:
        return [angle - standing for angle, standing in zip(world.qpos[7:], self.config.pose, strict=True)]

    def clock(self, world: World, shift: float = 0.0) -> tuple[Scalar, Scalar]:
        return K.sincos(2 * math.pi * (self.config.gait_frequency * world.time + shift))

    def touching(self, world: World) -> list[Scalar]:
        return [world.contact_force(foot).z > 1.0 for foot in self.config.feet]

    def foot_heights(self, world: World) -> list[Scalar]:
        return [world.pose(foot).position.z - self.foot_radius for foot in self.config.feet]

    # Rewards, endings and measures

    def velocity_error(self, world: World) -> Scalar:
        velocity, (forward, sideways, _) = self.linear_velocity(world), world.memory["command"]
        return K.sqrt(_squares((velocity.x - forward, velocity.y - sideways)))

    def yaw_error(self, world: World) -> Scalar:
        return abs(self.gyro(world).z - world.memory["command"][2])

    def _swings(self, world: World) -> list[Scalar]:
        """For each foot: positive while it should be in the air, and 1 at the top."""
        return [self.clock(world, shift)[0] for shift in self.phase_shifts]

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
        feet = zip(self.config.feet, self.touching(world), strict=True)
        return sum(K.where(touching, _squares(world.velocity(foot).linear[:2]), 0.0) for foot, touching in feet)

    def fallen(self, world: World) -> Scalar:
        """Tilted by more than 60°, or sunk to half the standing height."""
        return (self.gravity(world).z > -0.5) | (world.qpos[2] < 0.5 * self.standing_height)


def walk(name: str, config: WalkConfig) -> Task:
    robot = Walker(config)
    rewards = {
        "track_velocity": lambda world: K.exp(-((robot.velocity_error(world) / 0.35) ** 2)),
        "track_yaw": lambda world: K.exp(-((robot.yaw_error(world) / 0.45) ** 2)),
        "gait": robot.gait,
        "swing_height": robot.swing_error,
        "slip": robot.slip,
        "bounce": lambda world: robot.linear_velocity(world).z ** 2,
        "wobble": lambda world: _squares(robot.gyro(world)[:2]),
        "tilt": lambda world: _squares(robot.gravity(world)[:2]),
        "height": lambda world: (world.qpos[2] - robot.standing_height) ** 2,
        "posture": lambda world: _squares(robot.joint_offsets(world)),
        "action_rate": lambda world: _squares(a - b for a, b in zip(world.action, world.previous_action, strict=True)),
        "fall": robot.fallen,
    }
    return Task(
        name=name,
        model=robot.model,
        config=config,
        action=robot.targets,
        action_limit=6.0,
        substeps=config.substeps,
        episode_seconds=config.episode_seconds,
        vary=("geom_friction", "body_mass", "actuator_gainprm", "actuator_biasprm"),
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
            "joint_velocities": lambda world: world.qvel[6:],
            "last_action": lambda world: world.action,
            "clock": robot.clock,
        },
        privileged={
            "linear_velocity": robot.linear_velocity,
            "height": lambda world: world.qpos[2],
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
