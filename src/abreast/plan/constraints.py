"""Constraints: what must hold on the way to a goal. A planner either honours a constraint or refuses it by name."""

import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import at_most_pi, finite_array, finite_number, finite_vector, positive_number
from abreast.errors import AbreastError
from abreast.geometry.spatial import Transform
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet


class ConstraintParameters(Protocol):
    """The numbers that were given to a constraint at run time."""

    def __getitem__(self, k: int, /) -> K.Scalar: ...


class TracedConfiguration:
    """The robot in one configuration, as the function of a `StateConstraint` sees it.

    Attributes:
        q: the positions of the planned joints.
        parameters: the constraint's own, which are read by index.
    """

    def __init__(
        self, joints: JointSet, held: Sequence[K.Scalar], q: Sequence[K.Scalar], parameters: ConstraintParameters = ()
    ) -> None:
        self.parameters = parameters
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
    """The base class of `StateConstraint`, `Upright`, `Approach`, `Retreat` and the constraints on a tool's pose."""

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
        tolerance: by how much a value may pass a bound, in the function's units. It too may be one for each value.
        name: what messages call the constraint. By default it is the function's name.
        parameters: numbers that the function reads as `robot.parameters[k]`. They too are run-time data.
    """

    function: ConstraintFunction
    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    tolerance: ArrayLike = 1e-3
    name: str | None = None
    parameters: ArrayLike = ()

    def __post_init__(self) -> None:
        if not callable(self.function) or not isinstance(self.function, Hashable):
            raise AbreastError(f"A StateConstraint takes a function of the robot, not {self.function!r}.")
        tolerance = finite_array("tolerance", self.tolerance)
        if tolerance.ndim > 1 or not (tolerance > 0).all():
            raise AbreastError(f"tolerance must be a number above zero, or a list of them, not {self.tolerance!r}.")
        finite_array("parameters", self.parameters)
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
        at_most_pi("upright", positive_number("upright", self.max_tilt))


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
            "constraints= takes a list of ab.StateConstraint and other kinds of ab.Constraint, "
            f"not {str(constraints)[:80]}."
        )
    for constraint in constraints:
        if not isinstance(constraint, kinds):
            raise AbreastError(f"{planner} cannot honour the constraint {constraint}. {remedy}")
    return tuple(constraints)


@dataclass(frozen=True)
class JointPositions:
    """The function of a constraint on the planned joints themselves, which are given by their indices in `q`."""

    indices: tuple[int, ...]

    def __call__(self, robot: TracedConfiguration) -> list[K.Scalar]:
        return [robot.q[k] for k in self.indices]


def state_constraints(constraints: Sequence[Constraint]) -> tuple[StateConstraint, ...]:
    """Returns those of the constraints that are functions of the configuration."""
    return tuple(constraint for constraint in constraints if isinstance(constraint, StateConstraint))
