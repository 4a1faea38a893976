"""The task hand-baoding, from the Robot Tactile Olympiad (roto; Miller et al. 2025)."""

import dataclasses
import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar
from abreast.plan.obstacles import Sphere
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.hands.hand import KNUCKLES, Hand, HandConfig
from abreast.tasks.terms import action_change, random_in_cube

_PPO = {"samples": 8_000_000, "discount": 0.97, "initial_noise": 0.6, "entropy": 0.002, "reward_scale": 0.3}
_BALLS = ("first_ball", "second_ball")
_RADIUS_PER_SPAN = 0.019 / 0.066  # roto's balls of 1.5 inches, in a Shadow hand


@dataclass(frozen=True)
class BaodingConfig(HandConfig):
    """The settings of hand-baoding."""

    radius: float | None = None
    """Each ball's radius, in metres. It is 19 mm for a Shadow hand, as in roto, and in proportion for others."""
    mass: float = 0.055
    """Each ball's mass, in kg."""
    clockwise: bool = False
    """The way to turn, seen from above."""
    speed: float = 10.0
    """The rate of turning that earns the full reward, in rad/s. Turning faster earns no more."""
    tilt: float = 0.3
    action_scale: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("radius", "mass", "speed"):
            require(getattr(self, name) is None or getattr(self, name) > 0, name, getattr(self, name), "above zero")


def baoding(name: str, config: BaodingConfig) -> Task:
    """Any hand turns two balls around each other, without seeing them.

    `memory["angle"]` holds how far the line between the balls has turned about the vertical, and `memory["line"]` that
    line, both as they were one control step ago.
    """
    hand = Hand(config)
    radius = config.radius or round(_RADIUS_PER_SPAN * hand.span, 3)
    hand.config = dataclasses.replace(config, radius=radius)
    model, start_positions = hand.model, []
    for ball_name, side, rgba in zip(_BALLS, (-1, 1), ((0.9, 0.55, 0.2), (0.2, 0.5, 0.9)), strict=True):
        ball = Sphere(radius, name=ball_name)
        start_positions.append(hand.laid_on(ball, 0.0, 1.15 * side * radius))
        model = model.with_object(ball, mass=config.mass, friction=config.friction, rgba=rgba)

    def start(world: World) -> None:
        positions = [position + random_in_cube(world, 0.1 * radius)._replace(z=0.002) for position in start_positions]
        hand.start(world, [x for position in positions for x in (*position, *Quat())])

    def line(world: World) -> Vec3:
        first, second = (world.pose(ball).position for ball in _BALLS)
        return (second - first)._replace(z=0.0)

    def step_angle(world: World) -> Scalar:
        """Return the angle turned in this control step. It counts for nothing while one ball is on top of the other."""
        before, now = Vec3(*world.memory["line"]), line(world)
        angle = K.atan2(before.cross(now).z, before.dot(now)) * (-1.0 if config.clockwise else 1.0)
        return K.where(now.norm() > radius, angle, K.minimum(angle, 0.0))

    def total_angle(world: World) -> Scalar:
        return world.memory["angle"][0] + step_angle(world)

    def remember_line(world: World) -> None:
        world.memory["line"] = line(world)

    def count(world: World) -> None:
        world.memory["angle"] = [total_angle(world)]
        remember_line(world)

    def stray(world: World) -> Scalar:
        """Return how far the balls are from each other and from the knuckles, in radii. It warns of a drop."""
        first, second = (world.pose(ball).position for ball in _BALLS)
        middle = ((first + second) * 0.5 - KNUCKLES)._replace(z=0.0)
        return ((second - first).norm() - 2 * radius + K.clip(middle.norm() - 0.5 * radius, 0.0)) / radius

    def dropped(world: World) -> Condition:
        return hand.has_dropped(world, _BALLS[0]) | hand.has_dropped(world, _BALLS[1])

    def balls(world: World) -> list[Vec3]:
        """Return what the critic sees. The balls are alike, so it gets terms that stay the same if they swap."""
        first, second = (world.pose(ball).position for ball in _BALLS)
        first_velocity, second_velocity = (world.velocity(ball).linear for ball in _BALLS)
        gap, parting = second - first, second_velocity - first_velocity
        return [first + second, first_velocity + second_velocity, gap * gap.x, gap * gap.y, gap.cross(parting)]

    return hand.task(
        name,
        model,
        memory={"angle": 1, "line": 3},
        resets={"hand": start, "line": remember_line},
        events={"count": count},
        privileged={"balls": balls},
        rewards={
            "turn": Reward(lambda world: K.clip(step_angle(world) / (world.dt * config.speed), -1.0, 1.0), 4.0),
            "stray": Reward(stray, -0.15),
            "action_change": Reward(action_change, -0.02),
            "held": Reward(lambda world: K.where(dropped(world), -75.0, 1.0), 0.2),
        },
        terminations={"drop": dropped},
        outcomes={"turns": lambda world: total_angle(world) / math.tau},
    )


HAND_BAODING = define_task(baoding, BaodingConfig(), _PPO)
