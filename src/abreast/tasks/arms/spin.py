"""Turning a ball in the hand, blind: from the joints and touch alone."""

import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.task import Range, Reward, Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.io.load import load
from abreast.model.model import empty_model
from abreast.plan.obstacles import Sphere
from abreast.settings import require
from abreast.tasks.terms import action_change, in_box

PPO = {"samples": 3_000_000, "discount": 0.97, "initial_noise": 0.6, "entropy": 0.001, "reward_scale": 0.3}
_HEIGHT, _GRIP = 0.2, (0.0, 0.6, 0.7, 0.8) * 3 + (1.0, 0.6, 0.75, 0.6)
_PALM_UP = Pose((0, 0, _HEIGHT), Quat.from_rpy(0.0, -math.radians(95), 0.0))
_TOUCH = 0.05  # newtons


@dataclass(frozen=True)
class SpinConfig:
    axis: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """To turn the ball about. The palm faces up, and the fingers point along −x."""
    radius: float = 0.04
    mass: Range = (0.05, 0.15)
    friction: Range = (0.7, 1.3)
    speed: float = 2.0
    """In rad/s. Turning faster earns no more."""
    self_collision: bool = True
    history: int = 2

    def __post_init__(self) -> None:
        require(any(self.axis), "axis", self.axis, "a direction")
        require(self.radius > 0, "radius", self.radius, "above zero")
        require(self.speed > 0, "speed", self.speed, "above zero. To turn the other way, reverse the axis")
        for name in ("mass", "friction"):
            low, high = getattr(self, name)
            require(0 < low <= high, name, (low, high), "a range above zero")


def spin(name: str, config: SpinConfig) -> Task:
    """An Allegro hand turns a ball that it cannot see."""
    hand, axis = load("allegro", self_collision=config.self_collision), Vec3(*config.axis) / math.hypot(*config.axis)
    cradle = Vec3(0.0, 0.0, _HEIGHT + 0.012 + config.radius)
    ball = Sphere(config.radius, Pose(cradle), "ball")
    model = empty_model(timestep=0.01).with_robot(hand, _PALM_UP).with_object(ball, mass=0.1, friction=(1.0, 0.005))
    limits, pads = [placed.joint.limits for placed in hand.tree.joints], hand.link_names[1:]

    def start(world: World) -> None:
        offsets = world.random.uniforms(hand.nq, -0.1, 0.1)
        world.ctrl = angles = [
            K.clip(0.6 * x + offset, *own) for x, offset, own in zip(_GRIP, offsets, limits, strict=True)
        ]
        world.qpos = [*angles, *(cradle + in_box(world, 0.008)._replace(z=0.002)), *Quat()]
        world.set_param("body_mass", len(model.link_names) - 1, world.random.uniform(*config.mass))
        world.set_param("geom_friction", (model.source.compiled.ngeom - 1, 0), world.random.uniform(*config.friction))

    def targets(world: World) -> list[Scalar]:
        """They follow the action smoothly, as a real hand needs."""
        parts = zip(world.ctrl, _GRIP, world.action, limits, strict=True)
        return [0.6 * old + 0.4 * K.clip(x + 0.7 * a, *own) for old, x, a, own in parts]

    def rate(world: World) -> Scalar:
        return world.velocity("ball").angular.dot(axis)

    def turned(world: World) -> Scalar:
        """In this step. The velocity at its end alone could be gamed by a jolt."""
        return (world.orientation("ball") @ Quat(*world.memory["orientation"]).inverse()).normalised().log().dot(axis)

    def count(world: World) -> None:
        world.memory["angle"] = [world.memory["angle"][0] + turned(world)]
        world.memory["orientation"] = world.orientation("ball")

    def stray(world: World) -> Vec3:
        return world.pose("ball").position - cradle

    def dropped(world: World) -> Scalar:
        return stray(world).z < -0.06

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
        resets={"hand": start, "count": count},
        events={"count": count},
        observations={
            "joint_positions": lambda world: world.qpos[: hand.nq],
            "targets": lambda world: world.ctrl,
            "touch": lambda world: [world.contact_force(pad).norm() > _TOUCH for pad in pads],
        },
        privileged={"ball": lambda world: [stray(world), world.velocity("ball").linear, rate(world)]},
        rewards={
            "turn": Reward(lambda world: K.clip(turned(world) / (world.dt * config.speed), -1.0, 1.0), 1.5),
            "stray": Reward(lambda world: stray(world).norm(), -5.0),
            "action_change": Reward(action_change, -0.1),
            "held": Reward(lambda world: K.where(dropped(world), -40.0, 1.0), 0.4),
        },
        terminations={"drop": dropped},
        outcomes={"turns": lambda world: (world.memory["angle"][0] + turned(world)) / math.tau},
    )
