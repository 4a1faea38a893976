"""`ab.System`: a ball that moves by a differential equation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_number, positive_number
from abreast.errors import AbreastError, whole_number
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves


@dataclass(frozen=True, eq=False)
class System:
    """A dynamical system for `KinodynamicPlanner`, whose body is a ball.

    Attributes:
        dynamics: a traced function from a state and a control, each a list, to the state's rate of change.
        state_limits, control_limits: a row of (least, greatest) for each coordinate. A state's may be infinite.
        radius: of the ball around the position that must touch nothing, in metres.
        position: the indices of x, y and z in the state. With two, z is 0.
        angles: the indices of the coordinates that wrap around.
        timestep: the seconds of one RK4 step of the search. A control is held for up to `steps` of them.
    """

    dynamics: Callable[[list[Scalar], list[Scalar]], Any]
    state_limits: Any
    control_limits: Any
    radius: float
    position: Sequence[int] = (0, 1, 2)
    angles: Sequence[int] = ()
    timestep: float = 0.1
    steps: int = 10

    def __post_init__(self) -> None:
        if not callable(self.dynamics):
            raise AbreastError(f"dynamics must be a function of a state and a control, not {self.dynamics!r}.")
        for name in ("state_limits", "control_limits"):
            object.__setattr__(self, name, _ranges(name, getattr(self, name)))
        for name in ("position", "angles"):
            if np.ndim(indices := getattr(self, name)) != 1:
                raise AbreastError(f"{name} is a list of places in the state, not {indices!r}.")
            object.__setattr__(self, name, tuple(whole_number(f"Each of {name}", k, 0, self.size - 1) for k in indices))
        limits = self.state_limits.copy()
        limits[[k for k in self.angles if np.ptp(limits[k]) > 6.28]] = -np.inf, np.inf  # A whole turn is no limit.
        object.__setattr__(self, "state_limits", limits)
        if not 2 <= len(set(self.position)) == len(self.position) <= 3:
            raise AbreastError(f"position is two or three different places in the state, not {self.position}.")
        widths = np.ptp(self.state_limits[list(self.position)], axis=1)
        if not (np.isfinite(self.control_limits).all() and np.isfinite(widths).all() and widths.all()):
            raise AbreastError("The controls and the position need finite limits, and the position some room.")
        finite_number("radius", self.radius, 0)
        positive_number("timestep", self.timestep)
        whole_number("steps", self.steps, 1, 256)

    @property
    def size(self) -> int:
        return len(self.state_limits)

    def point(self, state: Sequence[Scalar]) -> Vec3:
        """Returns the position in a state."""
        return Vec3(*(state[k] for k in self.position))

    def wrapped(self, state: Sequence[Scalar]) -> list[Scalar]:
        """Returns a state, or a difference of states, with its angles between −π and π."""
        return [x - math.tau * K.rint(x / math.tau) if k in self.angles else x for k, x in enumerate(state)]

    def stepped(self, state: Sequence[Scalar], control: Sequence[Scalar], seconds: float) -> list[Scalar]:
        """Traces one step of the classical Runge-Kutta method. It is a loop, so that the dynamics are traced once."""
        rates = K.Var[list[Scalar]]([0.0] * self.size)
        mean = K.Var[list[Scalar]]([0.0] * self.size)
        for ahead, weight in K.Table([(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]):
            stage = [x + ahead * seconds * rate for x, rate in zip(state, rates.value, strict=True)]
            result = self.dynamics(stage, list(control))
            new_rates = leaves(result.tolist() if isinstance(result, np.ndarray) else result)
            if len(new_rates) != self.size:
                raise AbreastError(f"dynamics returns {len(new_rates)} numbers, but state_limits has {self.size} rows.")
            new_mean = [total + weight * rate for total, rate in zip(mean.value, new_rates, strict=True)]
            rates.value = new_rates
            mean.value = new_mean
        return [x + seconds * rate for x, rate in zip(state, mean.value, strict=True)]


def _ranges(name: str, given: object) -> np.ndarray:
    """Returns an argument as a read-only array with rows of (least, greatest)."""
    try:
        rows = np.array(given, float)
    except (TypeError, ValueError):
        rows = np.zeros(0)
    if rows.shape[1:] != (2,) or not len(rows) or not (rows[:, 0] <= rows[:, 1]).all():
        raise AbreastError(f"{name} takes rows of (least, greatest), not {str(given)[:80]}.")
    rows.flags.writeable = False
    return rows
