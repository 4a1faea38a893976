"""Constraints: what must hold on the way to a goal. A planner either honours a constraint or refuses it by name."""

import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_number, finite_vector, positive_number
from abreast.errors import AbreastError
from abreast.geometry.spatial import Transform
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet


class TracedConfiguration:
    """The robot in one configuration, as the function of a `StateConstraint` sees it.

    Attributes:
        q: the positions of the planned joints.
    """

    def __init__(self, joints: JointSet, held: Sequence[K.Scalar], q: Sequence[K.Scalar]) -> None:
        self.q = K.Vector(q)
        self._frames = Frames(joints.tree, joints.qpos(q, held))

    def pose(self, name: str) -> Transform:
        """Returns the `position` and `rotation` of a link or site in the world."""
        frames = self._frames
        site = frames.tree.frame(name)
        position = frames.position(site.link, site.pose)
        return Transform(position, (frames.poses[site.link] @ site.pose.transform()).rotation)


ConstraintFunction = Callable[[TracedConfiguration], K.Scalar | Sequence[K.Scalar] | K.Vector]


class Constraint:
    """The base class of `StateConstraint`, `Upright`, `Approach` and `Retreat`."""

    def __str__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class StateConstraint(Constraint):
    """Keeps `low <= function(robot) <= high` in every configuration, to within `tolerance`.

    Attributes:
        function: a traced, differentiable function that returns a number or a list of them. Its argument has the
            joint positions `q`, and `pose(link)`. Each new function object is compiled once.
        low, high: one bound for all of the function's values, or one for each. Equal bounds make an equality.
            The bounds are run-time data, so new ones compile nothing.
        tolerance: by how much a value may pass a bound, in the function's units.
        name: what messages call the constraint. By default it is the function's name.
    """

    function: ConstraintFunction
    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    tolerance: float = 1e-3
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or not isinstance(self.function, Hashable):
            raise AbreastError(f"A StateConstraint takes a function of the robot, not {self.function!r}.")
        positive_number("tolerance", self.tolerance)
        try:
            low, high = np.broadcast_arrays(np.asarray(self.low, float), np.asarray(self.high, float))
        except (TypeError, ValueError):
            raise AbreastError(f"low and high of {self} must be numbers, or lists of equal length.") from None
        if low.ndim > 1 or not ((low <= high) & (low < math.inf) & (high > -math.inf)).all():
            raise AbreastError(f"{self} needs low <= high, each a number or a list, not {self.low} and {self.high}.")
        if not np.isfinite([low, high]).any():
            raise AbreastError(f"{self} has no bound. Give it low=, high= or both.")

    def __str__(self) -> str:
        return repr(self.name or getattr(self.function, "__name__", type(self.function).__name__))


@dataclass(frozen=True, eq=False)
class Upright(Constraint):
    """Keeps a tool from tilting away from how it starts. The tool may still turn about the vertical.

    Attributes:
        max_tilt: in radians.
        tool: a link or site. By default it is the `tool` of the move, or else the link of its goal.
    """

    max_tilt: float
    tool: str | None = None

    def __post_init__(self) -> None:
        positive_number("upright", self.max_tilt)


@dataclass(frozen=True, eq=False)
class StrokeConstraint(Constraint):
    """The base class of `Approach` and `Retreat`. A stroke is a straight motion of a tool, without turning."""

    stroke: float | Sequence[float] | np.ndarray
    tool: str | None = None

    def __post_init__(self) -> None:
        name = type(self).__name__.lower()
        if isinstance(self.stroke, numbers.Real):
            object.__setattr__(self, "stroke", finite_number(name, self.stroke))
        else:
            object.__setattr__(self, "stroke", finite_vector(name, self.stroke, 3))


class Approach(StrokeConstraint):
    """Ends a motion with a straight stroke of a tool, which does not turn meanwhile.

    Attributes:
        stroke: in metres, a length forward along the tool's z axis, or a displacement in the world.
        tool: a link or site. By default it is the `tool` of the move, or else the link of its goal.
    """


class Retreat(StrokeConstraint):
    """Starts a motion from rest with a straight stroke of a tool, which does not turn meanwhile.

    Attributes:
        stroke: in metres, a length backward along the tool's z axis, or a displacement in the world.
        tool: a link or site. By default it is the `tool` of the move, or else the link of its goal.
    """


def require_honoured(
    constraints: Sequence[Constraint], kinds: tuple[type[Constraint], ...], planner: str, remedy: str
) -> tuple[Constraint, ...]:
    """Returns the constraints as a tuple, and refuses by name any that is not of a kind that `planner` honours."""
    if not isinstance(constraints, (list, tuple)) or not all(isinstance(each, Constraint) for each in constraints):
        raise AbreastError(
            "constraints= takes a list of ab.StateConstraint, ab.Upright, ab.Approach and ab.Retreat, "
            f"not {str(constraints)[:80]}."
        )
    for constraint in constraints:
        if not isinstance(constraint, kinds):
            raise AbreastError(f"{planner} cannot honour the constraint {constraint}. {remedy}")
    return tuple(constraints)


def state_constraints(constraints: Sequence[Constraint]) -> tuple[StateConstraint, ...]:
    """Returns those of the constraints that are functions of the configuration."""
    return tuple(constraint for constraint in constraints if isinstance(constraint, StateConstraint))
