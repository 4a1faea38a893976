"""Picking up a cube."""

import functools
import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.task import Range, Reward, Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Z
from abreast.kernel import Scalar
from abreast.plan.obstacles import Box
from abreast.settings import require
from abreast.sim.sensors.settings import RayCamera
from abreast.tasks.arms.arm import ArmConfig, panda
from abreast.tasks.arms.lifter import Lifter
from abreast.tasks.terms import nearness, shortened

PPO = {
    "samples": 2_500_000,
    "hidden": (128, 64),
    "discount": 0.95,
    "initial_noise": 0.5,
    "entropy": 0.001,
    "reward_scale": 0.3,
}
_FIRM = (0.01, 1.0)  # Under softer contacts, the fingers chatter and the cube walks out of them.
_LOOKING_BACK = Pose((1.1, 0.0, 0.55), Quat.from_rpy(0.0, 0.6, math.pi))


@dataclass(frozen=True)
class LiftConfig(ArmConfig):
    x: Range = (0.4, 0.6)
    """Where the cube may be, in metres. It may face any way."""
    y: Range = (-0.15, 0.15)
    edge: float = 0.04
    mass: Range = (0.05, 0.2)
    friction: Range = (0.7, 1.3)
    height: float = 0.15
    """By how much it must be raised."""
    camera: int = 0
    """The width and height of a colour camera that faces the arm, for demonstrations to record. 0 leaves it out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0.01 <= self.edge <= 0.07, "edge", self.edge, "from 0.01 to 0.07 m, to fit the gripper")
        require(min(self.mass[0], self.friction[0], self.height) > 0, "mass, friction and height", self, "above zero")


def lift(name: str, config: LiftConfig) -> Task:
    """A Panda picks up a cube, and holds it in the air."""
    arm, half = panda(), config.edge / 2
    model = arm.model.with_object(
        Box([config.edge] * 3, Pose((0.5, 0, half)), "cube"), mass=0.1, friction=1.0, solref=_FIRM
    )
    link, geom = len(model.link_names) - 1, model.source.compiled.ngeom - 1

    def place(world: World) -> None:
        x, y, yaw, mass, friction = (
            world.random.uniform(*own)
            for own in (config.x, config.y, (-math.pi, math.pi), config.mass, config.friction)
        )
        world.qpos = [*world.qpos[:-7], x, y, half, *Quat.about(Z, yaw)]
        world.set_param("body_mass", link, mass)
        world.set_param("geom_friction", (geom, 0), friction)

    def raised(world: World) -> Scalar:
        return world.pose("cube").position.z - half

    def distance(world: World) -> Scalar:
        return arm.offset(world, "cube").norm()

    def misalignment(world: World) -> tuple[Scalar, Scalar]:
        """The sine and cosine of four times the turn from the fingers to the cube, whose sides are alike."""
        x, y, _ = world.pose("cube").rotation.apply_transposed(world.pose(arm.tool).rotation.y)
        return K.sincos(4.0 * K.atan2(y, x))

    def gripped(world: World) -> Scalar:
        """Both fingers press on it."""
        across = world.pose(arm.tool).rotation.y
        left, right = (world.contact_force(f"panda_{side}finger").dot(across) for side in ("left", "right"))
        return K.where((left > 0.5) & (right < -0.5) & (distance(world) < config.edge), 1.0, 0.0)

    eye = (
        {
            "camera": RayCamera(
                "world",
                _LOOKING_BACK,
                width=config.camera,
                height=config.camera,
                field_of_view=0.9,
                colour=True,
                far=3.0,
            )
        }
        if config.camera
        else {}
    )
    return arm.task(
        config,
        success=lambda world: (raised(world) > config.height) & (distance(world) < config.edge),
        dense={
            "near": Reward(lambda world: nearness(distance(world), 0.2, 0.03), 1.0),
            "down": Reward(lambda world: -world.pose(arm.tool).rotation.z.z - 1.0, 0.5),
            "aligned": Reward(lambda world: misalignment(world)[1], 0.05),
            "grip": Reward(gripped, 0.5),
            "raise": Reward(lambda world: gripped(world) * K.clip(raised(world) / config.height, 0.0, 1.0), 2.0),
            "overshoot": Reward(lambda world: K.clip(raised(world) - 1.6 * config.height, 0.0), -3.0),
        },
        grips=True,
        name=name,
        model=model,
        episode_seconds=3.0,
        vary=("body_mass", "geom_friction"),
        sensors=eye,
        resets={"cube": place},
        observations={
            "cube": lambda world: [arm.offset(world, "cube"), raised(world)],
            "cube_near": lambda world: [shortened(arm.offset(world, "cube"), 0.05), K.minimum(distance(world), 0.05)],
            "misalignment": misalignment,
        },
        privileged={"gripped": gripped, "cube_velocity": lambda world: world.qvel[-6:]},
        outcomes={"height": raised},
        expert=functools.partial(Lifter, arm, config.actions == "tool", config.edge, config.height),
    )
