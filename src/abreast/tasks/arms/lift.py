"""The task panda-lift, in which an arm picks up a cube."""

import functools
import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.storage import Range
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Z
from abreast.kernel import Scalar
from abreast.plan.obstacles import Box
from abreast.settings import require
from abreast.sim.sensors.ray_sensors import RayCamera
from abreast.tasks.arms.arm import ArmConfig, panda, pointing_down
from abreast.tasks.arms.lift_expert import LiftExpert
from abreast.tasks.definition import define_task
from abreast.tasks.terms import clip_norm, indicator, proximity

_PPO = {
    "samples": 2_500_000,
    "hidden": (128, 64),
    "discount": 0.95,
    "initial_noise": 0.5,
    "entropy": 0.001,
    "reward_scale": 0.3,
}
_CUBE_SOLREF = (0.01, 1.0)  # Under softer contacts, the fingers chatter and the cube walks out of them.
_T_WORLD_CAMERA = Pose((1.1, 0.0, 0.55), Quat.from_rpy(0.0, 0.6, math.pi))


@dataclass(frozen=True)
class LiftConfig(ArmConfig):
    """The settings of panda-lift."""

    x: Range = (0.4, 0.6)
    """The range of the cube's x, in metres from the arm's base. The cube may face any way."""
    y: Range = (-0.15, 0.15)
    """The range of the cube's y."""
    edge: float = 0.04
    """The length of the cube's edges, in metres."""
    mass: Range = (0.05, 0.2)
    """The range of the cube's mass, in kg."""
    friction: Range = (0.7, 1.3)
    """The range of the cube's coefficient of sliding friction."""
    height: float = 0.15
    """How far the cube must be raised, in metres."""
    camera: int = 0
    """The width and height of a colour camera that faces the arm, for demonstrations to record. 0 leaves it out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0.01 <= self.edge <= 0.07, "edge", self.edge, "from 0.01 to 0.07 m, to fit the gripper")
        require(min(self.mass[0], self.friction[0], self.height) > 0, "mass, friction and height", self, "above zero")


def _cameras(pixels: int) -> dict[str, RayCamera]:
    """Return a square colour camera that faces the arm, or no camera if `pixels` is zero."""
    if not pixels:
        return {}
    camera = RayCamera("world", _T_WORLD_CAMERA, width=pixels, height=pixels, field_of_view=0.9, colour=True, far=3.0)
    return {"camera": camera}


def lift(name: str, config: LiftConfig) -> Task:
    """A Panda picks up a cube, and holds it in the air."""
    arm = panda()
    half_edge = config.edge / 2
    cube = Box([config.edge] * 3, Pose((0.5, 0, half_edge)), "cube")
    model = arm.model.with_object(cube, mass=0.1, friction=1.0, solref=_CUBE_SOLREF)
    # The cube was added last, so it has the last link, the last geom and the last seven entries of `qpos`.
    cube_link = len(model.link_names) - 1
    cube_geom = model.source.compiled.ngeom - 1

    def place_cube(world: World) -> None:
        x = world.random.uniform(*config.x)
        y = world.random.uniform(*config.y)
        yaw = world.random.uniform(-math.pi, math.pi)
        mass = world.random.uniform(*config.mass)
        friction = world.random.uniform(*config.friction)
        world.qpos = [*world.qpos[:-7], x, y, half_edge, *Quat.about(Z, yaw)]
        world.set_param("body_mass", cube_link, mass)
        world.set_param("geom_friction", (cube_geom, 0), friction)

    def height(world: World) -> Scalar:
        return world.pose("cube").position.z - half_edge

    def distance(world: World) -> Scalar:
        return arm.offset(world, "cube").norm()

    def misalignment(world: World) -> tuple[Scalar, Scalar]:
        """Return the sine and cosine of four times the yaw from the fingers to the cube, whose four sides are alike."""
        x, y, _ = world.pose("cube").rotation.apply_transposed(world.pose(arm.tool).rotation.y)
        return K.sincos(4.0 * K.atan2(y, x))

    def gripped(world: World) -> Scalar:
        """Return 1 if both fingers press on the cube, with over 0.5 N each."""
        closing_axis = world.pose(arm.tool).rotation.y
        left = world.contact_force("panda_leftfinger").dot(closing_axis)
        right = world.contact_force("panda_rightfinger").dot(closing_axis)
        return indicator((left > 0.5) & (right < -0.5) & (distance(world) < config.edge))

    return arm.task(
        config,
        success=lambda world: (height(world) > config.height) & (distance(world) < config.edge),
        dense={
            "near": Reward(lambda world: proximity(distance(world), 0.2, 0.03), 1.0),
            "down": pointing_down(arm),
            "aligned": Reward(lambda world: misalignment(world)[1], 0.05),
            "grip": Reward(gripped, 0.5),
            "raise": Reward(lambda world: gripped(world) * K.clip(height(world) / config.height, 0.0, 1.0), 2.0),
            "overshoot": Reward(lambda world: K.clip(height(world) - 1.6 * config.height, 0.0), -3.0),
        },
        grips=True,
        name=name,
        model=model,
        episode_seconds=3.0,
        vary=("body_mass", "geom_friction"),
        sensors=_cameras(config.camera),
        resets={"cube": place_cube},
        observations={
            "cube": lambda world: [arm.offset(world, "cube"), height(world)],
            "cube_near": lambda world: [clip_norm(arm.offset(world, "cube"), 0.05), K.minimum(distance(world), 0.05)],
            "misalignment": misalignment,
        },
        privileged={"gripped": gripped, "cube_velocity": lambda world: world.qvel[-6:]},
        outcomes={"height": height},
        expert=functools.partial(LiftExpert, arm, config.actions == "tool", config.edge, config.height),
    )


PANDA_LIFT = define_task(lift, LiftConfig(), _PPO)
