"""The walking task's symmetry between left and right."""

import numpy as np

from abreast.env.symmetry import Mirror, Symmetry
from abreast.env.task import Task
from abreast.errors import AbreastError
from abreast.tasks.legged.robot import LeggedRobot
from abreast.tasks.legged.walk_terms import SCAN_GRID
from abreast.tasks.robot_mirror import RobotMirror

_GAIN_TOLERANCE = 0.15  # Derived gains are rounded to two digits, so those of a pair may differ.


def with_symmetry(task: Task, robot: LeggedRobot) -> Task:
    """Return the walking task with its symmetry, or with a note that says why it has none."""
    try:
        return task.with_arguments(symmetry=_symmetry(robot))
    except AbreastError as error:
        return task.with_arguments(notes=(*task.notes, f"The robot is not symmetric as it stands. {error}"))


def _symmetry(robot: LeggedRobot) -> Symmetry:
    mirror = RobotMirror(robot.original, robot.qpos)
    names = [robot.joints[k].name for k in robot.moved]
    joints = mirror.joints(names)
    feet = mirror.links(robot.feet)

    stiffnesses = np.array([robot.servos[robot.driven.index(k)].kp for k in robot.moved])
    for name, own, partners in zip(names, stiffnesses, stiffnesses[joints.order], strict=True):
        if own < (1 - _GAIN_TOLERANCE) * partners:
            raise AbreastError(f"The servo of {name!r} is softer than that of {mirror.partners[name]!r}.")
    # In the mirror each foot does its partner's part, which comes half a stride later. That negates the clock.
    shifts = np.array(robot.phase_shifts)
    if (abs(shifts - feet(shifts)) != 0.5).any():
        raise AbreastError("A foot does not alternate with its mirror image.")

    terms = {
        "gyro": mirror.axial_vector,
        "gravity": mirror.vector,
        "command": Mirror([1, -1, -1]),
        "joint_positions": joints,
        "joint_velocities": joints,
        "last_action": joints,
        "clock": Mirror([-1, -1]),
        "linear_velocity": mirror.vector,
        "height": Mirror([1]),
        "foot_contacts": feet,
        "foot_heights": feet,
        "height_scan": Mirror(order=[SCAN_GRID.index((x, -y)) for x, y in SCAN_GRID]),
    }
    return Symmetry(joints, terms)
