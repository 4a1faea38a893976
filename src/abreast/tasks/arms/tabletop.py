"""An action that slides any arm's tool over a table, as for pushing."""

import abreast.kernel as K
from abreast.arrays import finite_vector, positive_number
from abreast.env.parts.terms import Term
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Z
from abreast.kernel import Scalar
from abreast.kernel.lang.value import same
from abreast.model.model import Model
from abreast.sim.actuators.servo_joints import servo_joints

_TILT_WEIGHT = 0.05  # metres for each radian, so that the position wins where the arm cannot have both
_DAMPING = 1e-4  # in square metres


def slide_tool(model: Model, tool: str, height: float, step: float = 0.02) -> Term:
    """Return an action term for two actions, which shift the tool along the world's x and y.

    Each step sets the servos' targets by damped least squares, from where the arm now is. The tool stays at `height`,
    with its z axis pointing down. Servos that do not move the tool, such as a gripper's, keep their targets.

    Args:
        model: has a position servo on each joint of the arm.
        tool: the name of a link, site or geom.
        step: the shift that an action of 1 asks for, in metres.
    """
    finite_vector("height", [height], 1)
    positive_number("step", step)
    joints = servo_joints(model, model.actuator_names, "slide_tool")

    def act(world: World) -> list[Scalar]:
        if len(world.action) != 2:
            raise AbreastError(f"slide_tool takes 2 actions, not {len(world.action)}. Give the task action_size=2.")
        pose = world.pose(tool)
        jacobian = world.jacobian(tool)[:5, [joint.dof for joint in joints]]  # The turn about the vertical is free.
        weights = [1.0, 1.0, 1.0, _TILT_WEIGHT, _TILT_WEIGHT]
        errors = [*(step * world.action), height - pose.position.z, *pose.rotation.z.cross(-Z)[:2]]
        changes = damped_step(
            [row * weight for row, weight in zip(jacobian, weights, strict=True)],
            [error * weight for error, weight in zip(errors, weights, strict=True)],
            _DAMPING,
            [0.0] * len(joints),
        )
        targets = world.ctrl.tolist()
        for joint, change, column in zip(joints, changes, jacobian.T, strict=True):
            if not all(same(entry, 0.0) for entry in column):
                targets[joint.ctrl] = joint.gear * K.clip(world.qpos[joint.position] + change, *joint.limits)
        return targets

    return act
