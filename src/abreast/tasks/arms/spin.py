"""The task allegro-spin, in which a hand turns a ball by its joint angles and touch alone."""

import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.storage import Range
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar
from abreast.model.io.load import load
from abreast.model.model import empty_model
from abreast.plan.obstacles import Sphere
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.terms import action_change, random_in_cube

_PPO = {"samples": 3_000_000, "discount": 0.97, "initial_noise": 0.6, "entropy": 0.001, "reward_scale": 0.3}
_PALM_HEIGHT = 0.2  # metres
_T_WORLD_HAND = Pose((0, 0, _PALM_HEIGHT), Quat.from_rpy(0.0, -math.radians(95), 0.0))  # The palm faces up.
_LOOSE_GRIP = (0.0, 0.6, 0.7, 0.8) * 3 + (1.0, 0.6, 0.75, 0.6)  # the joint angles of three fingers and the thumb
_TOUCH_FORCE = 0.05  # newtons, above which a link feels a touch


@dataclass(frozen=True)
class SpinConfig:
    """The settings of allegro-spin."""

    axis: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """The axis to turn the ball about, in the world. The palm faces up, and the fingers point along −x."""
    radius: float = 0.04
    """The ball's radius, in metres."""
    mass: Range = (0.05, 0.15)
    """The range of the ball's mass, in kg."""
    friction: Range = (0.7, 1.3)
    """The range of the ball's coefficient of sliding friction."""
    speed: float = 2.0
    """The rate of turning that earns the full reward, in rad/s. Turning faster earns no more."""
    self_collision: bool = True
    """Whether the hand's links touch each other."""
    history: int = 2
    """How many control steps' observations the policy sees."""

    def __post_init__(self) -> None:
        require(any(self.axis), "axis", self.axis, "a direction")
        require(self.radius > 0, "radius", self.radius, "above zero")
        require(self.speed > 0, "speed", self.speed, "above zero. To turn the other way, reverse the axis")
        for name in ("mass", "friction"):
            low, high = getattr(self, name)
            require(0 < low <= high, name, (low, high), "a range above zero")


def spin(name: str, config: SpinConfig) -> Task:
    """An Allegro hand turns a ball that it cannot see.

    `memory["angle"]` holds how far the ball has turned about the axis, and `memory["orientation"]` its quaternion, both
    as they were one control step ago.
    """
    hand = load("allegro", self_collision=config.self_collision)
    axis = Vec3(*config.axis) / math.hypot(*config.axis)
    rest_position = Vec3(0.0, 0.0, _PALM_HEIGHT + 0.012 + config.radius)  # of the ball, when it lies on the palm
    ball = Sphere(config.radius, Pose(rest_position), "ball")
    model = empty_model(timestep=0.01).with_robot(hand, _T_WORLD_HAND)
    model = model.with_object(ball, mass=0.1, friction=(1.0, 0.005))
    ball_link = len(model.link_names) - 1
    ball_geom = model.source.compiled.ngeom - 1
    joint_limits = [placed.joint.limits for placed in hand.tree.joints]

    def start(world: World) -> None:
        """Open the hand a little wider than its loose grip, and lay the ball on the palm."""
        joints = zip(_LOOSE_GRIP, world.random.uniforms(hand.nq, -0.1, 0.1), joint_limits, strict=True)
        angles = [K.clip(0.6 * grip + noise, low, high) for grip, noise, (low, high) in joints]
        world.ctrl = angles
        ball_position = rest_position + random_in_cube(world, 0.008)._replace(z=0.002)
        world.qpos = [*angles, *ball_position, *Quat()]
        world.set_param("body_mass", ball_link, world.random.uniform(*config.mass))
        world.set_param("geom_friction", (ball_geom, 0), world.random.uniform(*config.friction))

    def targets(world: World) -> list[Scalar]:
        """Return the servos' targets. They follow the action through a low-pass filter, as a real hand needs."""
        joints = zip(world.ctrl, _LOOSE_GRIP, world.action, joint_limits, strict=True)
        return [0.6 * old + 0.4 * K.clip(grip + 0.7 * action, *limits) for old, grip, action, limits in joints]

    def spin_rate(world: World) -> Scalar:
        return world.velocity("ball").angular.dot(axis)

    def step_angle(world: World) -> Scalar:
        """Return the angle turned in this control step. A reward for the final velocity could be gamed by a jolt."""
        rotation = world.orientation("ball") @ Quat(*world.memory["orientation"]).inverse()
        return rotation.normalised().log().dot(axis)

    def total_angle(world: World) -> Scalar:
        return world.memory["angle"][0] + step_angle(world)

    def remember_rotation(world: World) -> None:
        world.memory["angle"] = [total_angle(world)]
        world.memory["orientation"] = world.orientation("ball")

    def displacement(world: World) -> Vec3:
        return world.pose("ball").position - rest_position

    def dropped(world: World) -> Condition:
        return displacement(world).z < -0.06

    return Task(
        name=name,
        model=model,
        config=config,
        action=targets,
        substeps=5,
        episode_seconds=10.0,
        history=config.history,
        vary=("body_mass", "geom_friction"),
        memory={"angle": 1, "orientation": 4},
        resets={"hand": start, "count": remember_rotation},
        events={"count": remember_rotation},
        observations={
            "joint_positions": lambda world: world.qpos[: hand.nq],
            "targets": lambda world: world.ctrl,
            "touch": lambda world: [world.contact_force(link).norm() > _TOUCH_FORCE for link in hand.link_names[1:]],
        },
        privileged={"ball": lambda world: [displacement(world), world.velocity("ball").linear, spin_rate(world)]},
        rewards={
            "turn": Reward(lambda world: K.clip(step_angle(world) / (world.dt * config.speed), -1.0, 1.0), 1.5),
            "stray": Reward(lambda world: displacement(world).norm(), -5.0),
            "action_change": Reward(action_change, -0.1),
            "held": Reward(lambda world: K.where(dropped(world), -40.0, 1.0), 0.4),
        },
        terminations={"drop": dropped},
        outcomes={"turns": lambda world: total_angle(world) / math.tau},
    )


ALLEGRO_SPIN = define_task(spin, SpinConfig(), _PPO)
