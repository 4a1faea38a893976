"""The task panda-reach, in which an arm brings its tool to a point."""

from dataclasses import dataclass

from abreast.env.parts.storage import Range
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.kernel import Scalar
from abreast.settings import require
from abreast.tasks.arms.arm import ArmConfig, panda, pointing_down
from abreast.tasks.definition import define_task
from abreast.tasks.terms import SMALL_PPO, clip_norm, proximity, with_marker

_PPO = SMALL_PPO | {"samples": 1_000_000, "discount": 0.9, "epochs": 4}


@dataclass(frozen=True)
class ReachConfig(ArmConfig):
    """The settings of panda-reach."""

    x: Range = (0.3, 0.65)
    """The range of the target's x, in metres from the arm's base."""
    y: Range = (-0.35, 0.35)
    """The range of the target's y."""
    z: Range = (0.1, 0.55)
    """The range of the target's z."""
    tolerance: float = 0.02
    """The distance from the target that counts as a success, in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.tolerance > 0, "tolerance", self.tolerance, "above zero")


def reach(name: str, config: ReachConfig) -> Task:
    """A Panda brings its fingertips to a point, with its hand facing down."""
    arm = panda()

    def place_target(world: World) -> None:
        world.move("target", [world.random.uniform(*bounds) for bounds in (config.x, config.y, config.z)])

    def distance(world: World) -> Scalar:
        return arm.offset(world, "target").norm()

    return arm.task(
        config,
        success=lambda world: distance(world) < config.tolerance,
        dense={
            "near": Reward(lambda world: proximity(distance(world), 0.3, 0.03), 2.0),
            "down": pointing_down(arm),
        },
        grips=False,
        name=name,
        model=with_marker(arm.model, "target", [config.tolerance]),
        episode_seconds=2.5,
        resets={"target": place_target},
        observations={
            "target": lambda world: arm.offset(world, "target"),
            "target_near": lambda world: clip_norm(arm.offset(world, "target"), 0.05),
        },
        outcomes={"distance": distance},
    )


PANDA_REACH = define_task(reach, ReachConfig(), _PPO)
