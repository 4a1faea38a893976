"""Bringing a tool to a point."""

from dataclasses import dataclass

from abreast.env.task import Range, Reward, Task
from abreast.env.world import World
from abreast.kernel import Scalar
from abreast.settings import require
from abreast.tasks.arms.arm import ArmConfig, panda
from abreast.tasks.terms import SMALL_PPO, nearness, shortened, with_marker

PPO = SMALL_PPO | {"samples": 1_000_000, "discount": 0.9, "epochs": 4}


@dataclass(frozen=True)
class ReachConfig(ArmConfig):
    x: Range = (0.3, 0.65)
    """Where the target may be, in metres."""
    y: Range = (-0.35, 0.35)
    z: Range = (0.1, 0.55)
    tolerance: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.tolerance > 0, "tolerance", self.tolerance, "above zero")


def reach(name: str, config: ReachConfig) -> Task:
    """A Panda brings its fingertips to a point, with its hand facing down."""
    arm = panda()

    def place(world: World) -> None:
        world.move("target", [world.random.uniform(*own) for own in (config.x, config.y, config.z)])

    def distance(world: World) -> Scalar:
        return arm.offset(world, "target").norm()

    return arm.task(
        config,
        success=lambda world: distance(world) < config.tolerance,
        dense={
            "near": Reward(lambda world: nearness(distance(world), 0.3, 0.03), 2.0),
            "down": Reward(lambda world: -world.pose(arm.tool).rotation.z.z - 1.0, 0.5),
        },
        grips=False,
        name=name,
        model=with_marker(arm.model, "target", [config.tolerance]),
        episode_seconds=2.5,
        resets={"target": place},
        observations={
            "target": lambda world: arm.offset(world, "target"),
            "target_near": lambda world: shortened(arm.offset(world, "target"), 0.05),
        },
        outcomes={"distance": distance},
    )
