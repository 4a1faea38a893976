"""Thrust curves, and the wrenches that a set of rotors can put on a body."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar


class ThrustCurve(NamedTuple):
    """A rotor's thrust or torque as a function of its speed Ω in rad/s: linear·Ω + quadratic·Ω|Ω|."""

    linear: Scalar
    quadratic: Scalar

    def __call__(self, speed: Scalar) -> Scalar:
        return (self.linear + self.quadratic * K.absolute(speed)) * speed

    def inverse(self, value: Scalar) -> Scalar:
        """Return the speed at which the curve has that value."""
        if not self.linear:
            return K.copysign(K.sqrt(K.absolute(value) * (1.0 / self.quadratic)), value)
        return 2.0 * value / (self.linear + K.sqrt(self.linear**2 + 4.0 * self.quadratic * K.absolute(value)))


def rotor_wrenches(rotors: Sequence[Any], speeds: Sequence[float]) -> list[Spatial]:
    """Return each rotor's wrench on the body for one newton of thrust, near those speeds, in the body's frame."""
    wrenches = []
    for rotor, speed in zip(rotors, speeds, strict=True):
        axis, reaction = Vec3(*rotor.axis), -rotor.spin * rotor.torque(speed) / rotor.thrust(speed)
        wrenches.append(Spatial.along(axis, Vec3(*rotor.position)) + Spatial(axis * reaction))
    return wrenches


def wrench_matrix(wrenches: Sequence[Spatial]) -> np.ndarray:
    """Return the wrenches as the columns of a matrix, with three rows of torque and then three of force."""
    return np.array([wrench.flat for wrench in wrenches]).T
