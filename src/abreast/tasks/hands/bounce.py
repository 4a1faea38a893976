"""The task hand-bounce, from the Robot Tactile Olympiad (roto; Miller et al. 2025)."""

from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.rotation import Quat
from abreast.kernel import Condition, Scalar
from abreast.plan.obstacles import Sphere
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.hands.hand import KNUCKLES, Hand, HandConfig
from abreast.tasks.terms import action_change, indicator, random_in_cube

_PPO = {"samples": 6_000_000, "discount": 0.98, "initial_noise": 0.8, "entropy": 0.002, "reward_scale": 0.3}


@dataclass(frozen=True)
class BounceConfig(HandConfig):
    """The settings of hand-bounce. The ball and the rule for a bounce are roto's."""

    radius: float = 0.035
    """The ball's radius, in metres."""
    mass: float = 0.03
    """The ball's mass, in kg."""
    flight: float = 5 / 60
    """The seconds for which the ball must touch nothing, so that its landing counts as a bounce."""
    tilt: float = 0.25
    grip: float = 0.2
    smoothing: float = 0.0
    substeps: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("radius", "mass", "flight"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above zero")


def bounce(name: str, config: BounceConfig) -> Task:
    """Any hand bounces a ball that it cannot see, as often as it can.

    `memory["flight"]` holds the seconds since the ball last touched the hand, `memory["bounces"]` the count, and
    `memory["counted"]` that count one control step ago. The ball has no bounce of its own, so the hand must throw it.
    """
    hand = Hand(config)
    ball = Sphere(config.radius, name="ball")
    start_position = hand.laid_on(ball, 0.4 * hand.span, 0.0)
    model = hand.model.with_object(ball, mass=config.mass, friction=config.friction)

    def start(world: World) -> None:
        hand.start(world, [*(start_position + random_in_cube(world, 0.005)._replace(z=0.002)), *Quat()])

    def follow_flight(world: World) -> None:
        """Runs for each physics step, since a touch may be shorter than a control step."""
        (flight,), (bounces,) = world.memory["flight"], world.memory["bounces"]
        is_touching = world.contact_force("ball").norm() > 0
        world.memory["bounces"] = [bounces + indicator(is_touching & (flight > config.flight - config.timestep / 2))]
        world.memory["flight"] = [K.where(is_touching, 0.0, flight + config.timestep)]

    def remember_count(world: World) -> None:
        world.memory["counted"] = world.memory["bounces"]

    def rising_flight(world: World) -> Scalar:
        """Return the share of a bounce's flight that has passed, or zero after it. This leads a learner to throw."""
        (flight,) = world.memory["flight"]
        return K.where(flight <= config.flight, flight / config.flight, 0.0)

    def stray(world: World) -> Scalar:
        """Return how far the ball is from where it started, and how fast it drifts. It warns of a drop."""
        offset = world.pose("ball").position - start_position
        return (offset + world.velocity("ball").linear * 0.1)._replace(z=0.0).norm() / hand.span

    def dropped(world: World) -> Condition:
        return hand.has_dropped(world, "ball")

    return hand.task(
        name,
        model,
        memory={"flight": 1, "bounces": 1, "counted": 1},
        resets={"hand": start},
        drives={"flight": follow_flight},
        events={"count": remember_count},
        privileged={
            "ball": lambda world: [world.pose("ball").position - KNUCKLES, world.velocity("ball").linear],
            "flight": lambda world: world.memory["flight"],
        },
        rewards={
            "bounce": Reward(lambda world: world.memory["bounces"][0] - world.memory["counted"][0], 5.0),
            "flight": Reward(rising_flight, 0.5),
            "stray": Reward(stray, -0.5),
            "action_change": Reward(action_change, -0.01),
            "held": Reward(lambda world: K.where(dropped(world), -30.0, 1.0), 0.4),
        },
        terminations={"drop": dropped},
        outcomes={"bounces": lambda world: world.memory["bounces"][0]},
    )


HAND_BOUNCE = define_task(bounce, BounceConfig(), _PPO)
