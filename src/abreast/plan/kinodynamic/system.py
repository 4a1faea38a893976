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
    """Attributes:
    dynamics: a traced function from a state and a control, each a list, to the state's rate of change.
    state_limits, control_limits: a row of the least and the greatest for each. A state's may be infinite.
    radius: of the ball around its position that must touch nothing.
    position: the places of x, y and z in the state. With two, z is 0.
    angles: the places of those that wrap around.
    timestep: of the search's RK4. A control is held for up to `steps` of them.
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
            if np.ndim(places := getattr(self, name)) != 1:
                raise AbreastError(f"{name} is a list of places in the state, not {places!r}.")
            object.__setattr__(self, name, tuple(whole_number(f"Each of {name}", k, 0, self.size - 1) for k in places))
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
        return Vec3(*(state[k] for k in self.position))

    def wrapped(self, state: Sequence[Scalar]) -> list[Scalar]:
        return [x - math.tau * K.rint(x / math.tau) if k in self.angles else x for k, x in enumerate(state)]

    def stepped(self, state: Sequence[Scalar], control: Sequence[Scalar], seconds: float) -> list[Scalar]:
        """By the classical Runge-Kutta method, as a loop, so that the dynamics are traced once."""
        rates, mean = K.Var([0.0] * self.size), K.Var([0.0] * self.size)
        for ahead, share in K.Table([(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]):
            found = self.dynamics(
                [x + ahead * seconds * rate for x, rate in zip(state, rates.value, strict=True)], list(control)
            )
            if len(found := leaves(found.tolist() if isinstance(found, np.ndarray) else found)) != self.size:
                raise AbreastError(f"dynamics returns {len(found)} numbers, but state_limits has {self.size} rows.")
            rates.value, mean.value = found, [own + share * rate for own, rate in zip(mean.value, found, strict=True)]
        return [x + seconds * rate for x, rate in zip(state, mean.value, strict=True)]


def _ranges(name: str, given: Any) -> np.ndarray:
    try:
        rows = np.array(given, float)
    except (TypeError, ValueError):
        rows = np.zeros(0)
    if rows.shape[1:] != (2,) or not len(rows) or not (rows[:, 0] <= rows[:, 1]).all():
        raise AbreastError(f"{name} takes rows of (least, greatest), not {str(given)[:80]}.")
    rows.flags.writeable = False
    return rows
