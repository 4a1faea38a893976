"""An arm with a parallel gripper: its actions, and the terms that its tasks share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Condition, Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.options import Servo
from abreast.settings import require
from abreast.tasks.terms import action_change, indicator


@dataclass(frozen=True)
class ArmConfig:
    """The settings that every arm's task has. A setting that is a tuple is a range to draw from uniformly."""

    actions: str = "joint"
    """joint: each joint's change. tool: the tool's shift and its turn about the vertical, while it points down."""
    reward: str = "dense"
    """dense, or success: 1 for each step that meets the goal, and nothing else."""

    def __post_init__(self) -> None:
        require(self.actions in ("joint", "tool"), "actions", self.actions, '"joint" or "tool"')
        require(self.reward in ("dense", "success"), "reward", self.reward, '"dense" or "success"')
        for name, value in vars(self).items():
            if isinstance(value, tuple):
                require(value[0] <= value[1], name, value, "a range with its lower end first")


@dataclass(frozen=True)
class Arm:
    """An arm with a parallel gripper, and a position servo on each joint.

    The arm's joints come first in the model, and then the fingers'. An action sets the servos' targets relative to
    where the arm now is.

    Attributes:
        tool: the name of the frame between the fingertips, whose z axis points out of the hand.
        home: the arm's joint angles at the start of an episode, with the tool pointing down.
        open: each finger's position when the gripper is wide open.
        joint_step: the change in a joint's angle that an action of 1 asks for, in radians.
        tool_step: the same for the tool's position, in metres.
        turn_step: the same for the tool's rotation about the vertical, in radians.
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
        """The number of the arm's joints, without the fingers'."""
        return len(self.home)

    def start(self, world: World) -> None:
        """Reset each joint to within 0.1 rad of `home`, and open the gripper."""
        noise = world.random.uniforms(self.size, -0.1, 0.1)
        objects = world.qpos[self.model.nq :]
        joints = [angle + error for angle, error in zip(self.home, noise, strict=True)]
        fingers = [self.open] * (self.model.nq - self.size)
        world.qpos = [*joints, *fingers, *objects]

    def offset(self, world: World, name: str) -> Vec3:
        """Return the vector from the tool to the named link, site or geom, in the world's axes."""
        return world.pose(name).position - world.pose(self.tool).position

    def task(
        self,
        config: ArmConfig,
        success: Callable[[World], Condition],
        dense: dict[str, Reward],
        grips: bool,
        **fields: Any,
    ) -> Task:
        """Return a task with the arm's actions, observations and reset, and a reward and an outcome for success.

        Args:
            success: returns whether the goal is met.
            dense: the shaping rewards, which are left out if `config.reward` is "success".
            grips: whether a last action opens and closes the gripper. Otherwise it stays open.
            fields: other fields of `Task`. Their resets, observations and outcomes follow the arm's.
        """
        by_tool = config.actions == "tool"
        gripper_size = 1 if grips else 0

        def act(world: World) -> list[Scalar]:
            if by_tool:
                changes = self._joint_changes_for_tool_action(world)
            else:
                changes = [self.joint_step * action for action in world.action[: self.size]]
            targets = self._joint_targets(world, changes)
            opening = K.clip(0.5 + world.action[-1], 0.0, 1.0) if grips else 1.0
            return [*targets, self.open * opening]

        def succeeded(world: World) -> Scalar:
            return indicator(success(world))

        rewards = {"success": Reward(succeeded)}
        if config.reward == "dense":
            rewards |= dense | {"action_change": Reward(action_change, -0.05)}
        return Task(
            action=act,
            action_size=(4 if by_tool else self.size) + gripper_size,
            substeps=10,
            config=config,
            resets={"arm": self.start, **fields.pop("resets", {})},
            observations={
                "joint_positions": lambda world: world.qpos[: self.size + gripper_size],
                "joint_velocities": lambda world: world.qvel[: self.size],
                "tool_position": lambda world: world.pose(self.tool).position,
                "tool_axis": lambda world: world.pose(self.tool).rotation.z,
                **fields.pop("observations", {}),
            },
            rewards=rewards,
            outcomes={"success": succeeded, **fields.pop("outcomes", {})},
            **fields,
        )

    def _joint_targets(self, world: World, changes: Sequence[Scalar]) -> list[Scalar]:
        """Return the arm's joint angles plus `changes`, within the joints' limits."""
        limits = [placed.joint.limits for placed in self.model.tree.joints]
        joints = zip(changes, world.qpos, limits, strict=False)
        return [K.clip(angle + change, low, high) for change, angle, (low, high) in joints]

    def _joint_changes_for_tool_action(self, world: World) -> list[Scalar]:
        """Return a step of damped least squares that moves the tool as the action asks, and keeps it pointing down.

        In the Jacobian's null space, the joints drift toward `home`.
        """
        jacobian = [row[: self.size] for row in world.jacobian(self.tool)]
        rotation = world.pose(self.tool).rotation.z.cross(-Z) * 0.5 + Z * (self.turn_step * world.action[3])
        translation = [self.tool_step * action for action in world.action[:3]]
        toward_home = [0.05 * (home - angle) for home, angle in zip(self.home, world.qpos, strict=False)]
        return damped_step(jacobian, [*translation, *rotation], 1e-3, toward_home)


def pointing_down(arm: Arm) -> Reward:
    """Return a penalty that is zero while the tool points straight down."""
    return Reward(lambda world: -world.pose(arm.tool).rotation.z.z - 1.0, 0.5)


def panda() -> Arm:
    """Return a Franka Panda on the floor. Its controller compensates for gravity, as the real one's does."""
    model = load(
        "panda",
        actuators=Servo({"*finger*": 500.0, "*": 600.0}, {"*finger*": 40.0, "*": 35.0}),
        armature=0.1,
        timestep=0.005,
        gravity_compensation=True,
        self_collision=False,
        floor=True,
    )
    return Arm(model, "panda_hand_tcp", home=(0.0, 0.0, 0.0, -2.1, 0.0, 2.1, 0.785), open=0.04)
