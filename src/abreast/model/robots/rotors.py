"""Thrust curves, and what a set of rotors can do to a body."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar


class ThrustCurve(NamedTuple):
    """linear·Ω + quadratic·Ω|Ω|."""

    linear: Scalar
    quadratic: Scalar

    def __call__(self, speed: Scalar) -> Scalar:
        return (self.linear + self.quadratic * abs(speed)) * speed

    def inverse(self, value: Scalar) -> Scalar:
        if not self.linear:
            return K.copysign(K.sqrt(abs(value) * (1.0 / self.quadratic)), value)
        return 2.0 * value / (self.linear + K.sqrt(self.linear**2 + 4.0 * self.quadratic * abs(value)))


def rotor_wrenches(rotors: Sequence[Any], speeds: Sequence[float]) -> list[Spatial]:
    """For a newton of each one's thrust, near those speeds."""
    wrenches = []
    for rotor, speed in zip(rotors, speeds, strict=True):
        axis, reaction = Vec3(*rotor.axis), -rotor.spin * rotor.torque(speed) / rotor.thrust(speed)
        wrenches.append(Spatial.along(axis, Vec3(*rotor.position)) + Spatial(axis * reaction))
    return wrenches


def wrench_matrix(wrenches: Sequence[Spatial]) -> np.ndarray:
    """Rows of torque, then of force."""
    return np.array([wrench.flat for wrench in wrenches]).T
