"""The task hand-reorient, in which a hand turns a cube to one goal after another (Andrychowicz et al. 2020)."""

from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar
from abreast.plan.obstacles import Box
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.hands.hand import HAND_PPO, KNUCKLES, Hand, HandConfig
from abreast.tasks.terms import action_change, indicator, random_in_cube, with_marker

_PPO = HAND_PPO | {"samples": 12_000_000, "hidden": (128, 128), "discount": 0.98, "initial_noise": 0.6}


@dataclass(frozen=True)
class ReorientConfig(HandConfig):
    """The settings of hand-reorient. The cube is the one that MuJoCo Playground gives the LEAP hand."""

    edge: float = 0.07
    """The length of the cube's edge, in metres."""
    mass: float = 0.108
    """The cube's mass, in kg."""
    tolerance: float = 0.4
    """The angle from the goal within which the cube has reached it, in radians."""
    tilt: float = 0.2
    timestep: float = 0.01
    substeps: int = 5
    episode_seconds: float = 20.0
    history: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("edge", "mass", "tolerance"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above zero")


def reorient(name: str, config: ReorientConfig) -> Task:
    """Any hand turns a cube, whose pose it knows, to one random orientation after another.

    `memory["goal"]` holds the goal's quaternion, `memory["goals"]` the number that have been reached, and
    `memory["angle"]` the angle to the goal one control step ago.
    """
    hand = Hand(config)
    cube = Box((config.edge,) * 3, name="cube")
    start_position = hand.laid_on(cube, -0.2 * hand.span, 0.0)
    model = hand.model.with_object(cube, mass=config.mass, friction=config.friction)
    model = with_marker(model, "goal", [config.edge / 2] * 3)

    def start(world: World) -> None:
        hand.start(world, [*(start_position + random_in_cube(world, 0.005)._replace(z=0.002)), *Quat()])

    def rotation_to_goal(world: World) -> Quat:
        return (Quat(*world.memory["goal"]) @ world.orientation("cube").inverse()).normalised()

    def angle_to_goal(world: World) -> Scalar:
        return rotation_to_goal(world).log().norm()

    def new_goal(world: World) -> None:
        goal = Quat(*(world.random.normal() for _ in range(4))).normalised()  # It is uniform over all rotations.
        world.memory["goal"] = goal
        world.move("goal", KNUCKLES + Vec3(0.0, 2 * hand.span, config.edge), goal)

    def is_reached(world: World) -> Condition:
        return angle_to_goal(world) < config.tolerance

    def goals(world: World) -> Scalar:
        return world.memory["goals"][0] + indicator(is_reached(world))

    def remember_angle(world: World) -> None:
        world.memory["angle"] = [angle_to_goal(world)]

    def next_goal(world: World) -> None:
        with K.when(is_reached(world)):
            world.memory["goals"] = [goals(world)]
            new_goal(world)

    def dropped(world: World) -> Condition:
        return hand.has_dropped(world, "cube")

    def cube_axes(world: World) -> list[Scalar]:
        """Return the fourth moments of the cube's axes, which are the same whichever of its like faces is up."""
        axes = world.pose("cube").rotation
        powers = [(i, j, 4 - i - j) for i in range(5) for j in range(5 - i)]
        return [sum(x**i * y**j * z**k for x, y, z in axes) for i, j, k in powers]

    return hand.task(
        name,
        model,
        memory={"goal": 4, "goals": 1, "angle": 1},
        resets={"hand": start, "goal": new_goal, "angle": remember_angle},
        events={"goal": next_goal, "angle": remember_angle},
        observations={
            "cube_position": lambda world: world.pose("cube").position - KNUCKLES,
            "cube_axes": cube_axes,
            "cube_velocity": lambda world: world.velocity("cube"),
            "to_goal": lambda world: rotation_to_goal(world).log(),
        },
        rewards={
            "progress": Reward(lambda world: world.memory["angle"][0] - angle_to_goal(world), 5.0),
            "goal": Reward(lambda world: indicator(is_reached(world)), 5.0),
            "action_change": Reward(action_change, -0.02),
            "held": Reward(lambda world: K.where(dropped(world), -100.0, 1.0), 0.05),
        },
        terminations={"drop": dropped},
        outcomes={"goals": goals},
    )


HAND_REORIENT = define_task(reorient, ReorientConfig(), _PPO)
