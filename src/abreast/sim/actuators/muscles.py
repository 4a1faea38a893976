"""MuJoCo's muscle (its documentation, Modeling: muscles), with the activation dynamics of Millard et al. (2013)."""

from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import TINY
from abreast.kernel import Scalar


class Muscle(NamedTuple):
    """A muscle's force-length and force-velocity curves. Lengths and speeds are in units of its optimal length."""

    force: Scalar
    unit: Scalar
    offset: Scalar  # the scaled length when the transmission's is zero
    shortest: Scalar
    longest: Scalar
    fastest: Scalar
    passive_force: Scalar  # at the longest
    eccentric_force: Scalar

    @staticmethod
    def of(parameters: Sequence[Scalar], lengths: Sequence[float], unit_acceleration: float) -> "Muscle":
        """Read MuJoCo's `gainprm` or `biasprm`, with the actuator's `lengthrange` and `acc0`."""
        low, high, force, scale, *shape = parameters[:9]
        unit = K.clip((lengths[1] - lengths[0]) / K.clip(high - low, TINY), TINY)
        force = K.where(force < 0, scale / max(unit_acceleration, TINY), force)
        return Muscle(force, unit, low - lengths[0] / unit, *shape)

    def gain(self, length: Scalar, velocity: Scalar) -> tuple[Scalar, Scalar]:
        """Return the active force at full activation, and its derivative by the velocity."""
        stretch = length / self.unit + self.offset - 1.0
        out = K.clip(stretch / K.where(stretch < 0, self.shortest - 1.0, self.longest - 1.0), high=1.0)
        peak = -self.force * K.where(out < 0.5, 1.0 - 2.0 * out * out, 2.0 * (1.0 - out) ** 2)
        scale = 1.0 / K.clip(self.unit * self.fastest, TINY)
        extra = K.clip(self.eccentric_force - 1.0, TINY)
        speed = velocity * scale
        left = K.clip(K.where(speed <= 0, speed + 1.0, extra - speed), 0.0)
        factor = K.where(speed <= 0, left * left, self.eccentric_force - left * left / extra)
        return peak * factor, peak * scale * 2.0 * K.where(speed <= 0, left, left / extra)

    def bias(self, length: Scalar) -> Scalar:
        """Return the passive force of a stretched muscle."""
        out = K.clip((length / self.unit + self.offset - 1.0) / K.clip(0.5 * (self.longest - 1.0), TINY), 0.0)
        return -self.force * self.passive_force * K.where(out <= 1.0, 0.5 * out * out, out - 0.5)


def muscle_activation_rate(
    control: Scalar, activation: Scalar, rising: float, falling: float, smoothing: float
) -> Scalar:
    """Return the activation's derivative. `rising` and `falling` are time constants, blended over `smoothing`."""
    excess = K.clip(control, 0.0, 1.0) - activation
    scale = 0.5 + 1.5 * K.clip(activation, 0.0, 1.0)
    if smoothing < TINY:
        share = K.where(excess > 0, 1.0, 0.0)
    else:
        x = K.clip(excess / smoothing + 0.5, 0.0, 1.0)
        share = x**3 * (10.0 + x * (6.0 * x - 15.0))
    return excess / K.clip(share * (rising * scale) + (1.0 - share) * (falling / scale), TINY)
