"""Rotations, as unit quaternions (wxyz) and as matrices. Angles are in radians."""

from __future__ import annotations

import math
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import TINY, Mat3, Vec3, X, Y, Z, dot
from abreast.kernel import Scalar
from abreast.kernel.lang.numpy_functions import with_numpy_functions


@with_numpy_functions
class Quat(NamedTuple):
    """A rotation of traced or plain numbers. `a @ b` rotates by b, and then by a."""

    w: Scalar = 1.0
    x: Scalar = 0.0
    y: Scalar = 0.0
    z: Scalar = 0.0

    @staticmethod
    def about(axis: Vec3, angle: Scalar) -> Quat:
        """Returns the rotation by `angle` about a unit axis."""
        sine, cosine = K.sincos(0.5 * angle)
        return Quat(cosine, *(axis * sine))

    @staticmethod
    def exp(turn: Vec3) -> Quat:
        """Returns the rotation about a rotation vector, by the vector's length."""
        angle = K.clip(turn.norm(), TINY)
        return Quat.about(turn / angle, angle)

    @staticmethod
    def from_rpy(roll: Scalar, pitch: Scalar, yaw: Scalar) -> Quat:
        """Returns the rotation about the fixed x, y and z axes, in that order, as in URDF."""
        return Quat.about(Z, yaw) @ Quat.about(Y, pitch) @ Quat.about(X, roll)

    @staticmethod
    def uniform(share: Scalar, first: Scalar, second: Scalar) -> Quat:
        """Returns a uniformly random rotation, from three uniform draws between 0 and 1 (Shoemake 1992)."""
        circles = (K.sqrt(1.0 - share), first), (K.sqrt(share), second)
        return Quat(*(radius * component for radius, turn in circles for component in K.sincos(math.tau * turn)))

    def __matmul__(self, other: Quat) -> Quat:
        vector = (self.vector.scaled(other.w) + other.vector.scaled(self.w)).plus_cross(self.vector, other.vector)
        return Quat(self.w * other.w - self.vector.dot(other.vector), *vector)

    @property
    def vector(self) -> Vec3:
        """The imaginary part."""
        return Vec3(self.x, self.y, self.z)

    def inverse(self) -> Quat:
        return Quat(self.w, -self.x, -self.y, -self.z)

    def normalised(self) -> Quat:
        """Returns the quaternion scaled to unit length. As in MuJoCo, all zeros give the identity."""
        length = K.sqrt(dot(self, self))
        scale = 1.0 / K.clip(length, TINY)
        return Quat(K.where(length < TINY, 1.0, self.w * scale), *(self.vector * scale))

    def log(self) -> Vec3:
        """Returns the rotation vector: the axis times the angle, which is at most π."""
        sine = K.clip(self.vector.norm(), TINY)
        return self.vector * (K.copysign(2.0 * K.atan2(sine, K.absolute(self.w)), self.w) / sine)

    def matrix(self) -> Mat3:
        """Returns the rotation matrix of a unit quaternion."""
        x, y, z = matrix_columns(*self)
        return Mat3(Vec3(*x), Vec3(*y), Vec3(*z))


def matrix_columns(w: Scalar, x: Scalar, y: Scalar, z: Scalar) -> tuple[tuple[Scalar, Scalar, Scalar], ...]:
    """Returns the columns of a unit quaternion's matrix as plain tuples, which are quicker to make than a `Mat3`."""
    x2, y2, z2 = x + x, y + y, z + z
    return (
        (1.0 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2),
        (x * y2 - w * z2, 1.0 - x * x2 - z * z2, y * z2 + w * x2),
        (x * z2 + w * y2, y * z2 - w * x2, 1.0 - x * x2 - y * y2),
    )


def rotation_about(axis: Vec3, angle: Scalar) -> Mat3:
    """Returns the matrix of a rotation about a unit axis, by Rodrigues' formula.

    The terms are arranged so that a constant axis along x, y or z leaves only a sine and a cosine.
    """
    sine, cosine = K.sincos(angle)
    along = [axis * component for component in axis]
    return Mat3(*(a + (e - a) * cosine + axis.cross(e) * sine for a, e in zip(along, (X, Y, Z), strict=True)))
