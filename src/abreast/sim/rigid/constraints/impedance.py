"""How a constraint yields: MuJoCo's `solref` and `solimp` (its documentation, Modeling: solver parameters)."""

from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import TINY
from abreast.kernel import Scalar
from abreast.sim.rigid.tree_matrix import rounding

_LEAST_IMPEDANCE, _GREATEST_IMPEDANCE = 0.0001, 0.9999
_DEFAULT_SOLREF = (0.02, 1.0)


def stiffest() -> float:
    """The most that a row's weight may be, times the inverse inertia that it acts on.

    Beside a stiffer one, rounding would wipe the inertia out of the Hessian. Such a row is rigid already: in float32
    the bound changes its force by about one part in 8,000.
    """
    return 1.0 / (1024 * rounding())


class Softness(NamedTuple):
    spring: Scalar
    damper: Scalar
    # The impedance rises by `rise` from `least`, along two power curves that meet at `midpoint`.
    least: Scalar
    rise: Scalar
    inverse_width: Scalar
    midpoint: Scalar
    power: Scalar
    below_scale: Scalar
    above_scale: Scalar

    @staticmethod
    def of(solref: Sequence[float], solimp: Sequence[float], shortest_time: float) -> "Softness":
        least, greatest, midpoint = (
            min(max(float(solimp[k]), _LEAST_IMPEDANCE), _GREATEST_IMPEDANCE) for k in (0, 1, 3)
        )
        width, power = float(solimp[2]), max(float(solimp[4]), 1.0)
        time, ratio = map(float, solref if (solref[0] > 0) == (solref[1] > 0) else _DEFAULT_SOLREF)
        if time > 0:
            time = max(time, shortest_time)
            spring, damper = 1 / (greatest * time * ratio) ** 2, 2 / (greatest * time)
        else:
            spring, damper = -time / greatest**2, -ratio / greatest
        if width <= TINY:
            least = greatest = (least + greatest) / 2
            width = 1.0
        scales = midpoint ** (1 - power), (1 - midpoint) ** (1 - power)
        return Softness(spring, damper, least, greatest - least, 1 / width, midpoint, power, *scales)

    def impedance(self, violation: Scalar) -> Scalar:
        x = K.clip(abs(violation) * self.inverse_width, high=1.0)
        below = x <= self.midpoint
        curve = K.power(K.where(below, x, 1.0 - x), self.power)
        return self.least + self.rise * K.where(below, self.below_scale * curve, 1.0 - self.above_scale * curve)

    def response(
        self, violation: Scalar, inverse_inertia: Scalar, scale: Scalar = 1.0, size: Scalar | None = None
    ) -> tuple[Scalar, Scalar]:
        """The weight D of a row with that violation, and its reference acceleration when at rest.

        `size` is the violation of all the rows that share its impedance.
        """
        impedance = self.impedance(violation if size is None else size)
        compliance = K.maximum((1.0 - impedance) * scale, impedance * (1.0 / stiffest()))
        return impedance / K.clip(compliance * inverse_inertia, TINY), -(self.spring * impedance * violation)
