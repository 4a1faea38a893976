"""An arm with a parallel gripper: its actions, and the terms that its tasks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.options import Servo
from abreast.settings import require
from abreast.tasks.terms import action_change


@dataclass(frozen=True)
class ArmConfig:
    actions: str = "joint"
    """joint: each joint's change. tool: the tool's shift and its turn about the vertical, while it points down."""
    reward: str = "dense"
    """dense, or success: 1 for each step that meets the goal, and nothing else."""

    def __post_init__(self) -> None:
        require(self.actions in ("joint", "tool"), "actions", self.actions, '"joint" or "tool"')
        require(self.reward in ("dense", "success"), "reward", self.reward, '"dense" or "success"')
        for name, value in vars(self).items():
            require(
                not isinstance(value, tuple) or value[0] <= value[1], name, value, "a range with its lower end first"
            )


@dataclass(frozen=True)
class Arm:
    """Its joints come first in the model, then the fingers'. The last action opens and closes those.

    Attributes:
        home: the joints at the start, with the tool pointing down.
        joint_step, tool_step, turn_step: how far ahead of the present a whole action puts the servos' targets.
    """

    model: Model
    tool: str
    home: Sequence[float]
    open: float
    joint_step: float = 0.08
    tool_step: float = 0.03
    turn_step: float = 0.12

    @property
    def size(self) -> int:
        return len(self.home)

    def start(self, world: World) -> None:
        offsets, qpos = world.random.uniforms(self.size, -0.1, 0.1), world.qpos
        fingers = [self.open] * (self.model.nq - self.size)
        world.qpos = [
            *(x + offset for x, offset in zip(self.home, offsets, strict=True)),
            *fingers,
            *qpos[self.model.nq :],
        ]

    def _targets(self, world: World, changes: Sequence[Scalar], grips: bool) -> list[Scalar]:
        limits = (placed.joint.limits for placed in self.model.tree.joints)
        targets = [K.clip(x + change, *own) for change, x, own in zip(changes, world.qpos, limits, strict=False)]
        return [*targets, self.open * K.clip(0.5 + world.action[-1], 0.0, 1.0) if grips else self.open]

    def _by_tool(self, world: World) -> list[Scalar]:
        """Damped least squares, drifting toward home where the tool leaves room."""
        rows = [row[: self.size] for row in world.jacobian(self.tool)]
        turn = world.pose(self.tool).rotation.z.cross(-Z) * 0.5 + Z * (self.turn_step * world.action[3])
        errors = [*(self.tool_step * a for a in world.action[:3]), *turn]
        drift = [0.05 * (x - now) for x, now in zip(self.home, world.qpos, strict=False)]
        return damped_step(rows, errors, 1e-3, drift)

    def task(self, config: ArmConfig, success: Any, dense: dict[str, Reward], grips: bool, **fields: Any) -> Task:
        """`fields` are those of `Task`. Their resets and observations follow the arm's own."""

        def act(world: World) -> list[Scalar]:
            own = [self.joint_step * a for a in world.action[: self.size]]
            return self._targets(world, self._by_tool(world) if config.actions == "tool" else own, grips)

        def succeeds(world: World) -> Scalar:
            return K.where(success(world), 1.0, 0.0)

        shaping = dense | {"action_change": Reward(action_change, -0.05)} if config.reward == "dense" else {}
        observations = {
            "joint_positions": lambda world: world.qpos[: self.size + grips],
            "joint_velocities": lambda world: world.qvel[: self.size],
            "tool_position": lambda world: world.pose(self.tool).position,
            "tool_axis": lambda world: world.pose(self.tool).rotation.z,
        }
        return Task(
            action=act,
            action_size=(4 if config.actions == "tool" else self.size) + grips,
            substeps=10,
            config=config,
            resets={"arm": self.start, **fields.pop("resets")},
            observations=observations | fields.pop("observations"),
            rewards={"success": Reward(succeeds), **shaping},
            outcomes={"success": succeeds, **fields.pop("outcomes")},
            **fields,
        )

    def offset(self, world: World, name: str) -> Vec3:
        return world.pose(name).position - world.pose(self.tool).position


def panda() -> Arm:
    """Its controller bears its weight, as the real one's does."""
    servo = Servo({"*finger*": 500.0, "*": 600.0}, {"*finger*": 40.0, "*": 35.0})
    options = {"gravity_compensation": True, "self_collision": False, "floor": True}
    model = load("panda", actuators=servo, armature=0.1, timestep=0.005, **options)  # type: ignore[arg-type]
    return Arm(model, "panda_hand_tcp", (0.0, 0.0, 0.0, -2.1, 0.0, 2.1, 0.785), 0.04)
