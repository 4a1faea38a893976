"""Three-vectors and 3×3 matrices, whose entries are plain numbers, traced values or arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

import abreast.kernel as K
from abreast.kernel import Condition, Scalar
from abreast.kernel.lang.numpy_functions import with_numpy_functions
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.lang.vector import each

Nest = TypeVar("Nest")

TINY = 1e-15  # Lengths below this count as zero, as in MuJoCo.


def dot(a: Iterable[Scalar], b: Iterable[Scalar], start: Scalar = 0.0) -> Scalar:
    """Returns start + a·b. Adding to `start` term by term makes every product a fused multiply-add."""
    for x, y in zip(a, b, strict=True):
        start = start + x * y
    return start


def tidy(number: Scalar) -> float:
    """Rounds a number that is within rounding of 0 or ±1, as cos 90° is, so that the compiler can fold it."""
    number = float(number)
    nearest = round(number)
    return float(nearest) if abs(nearest) <= 1 and abs(number - nearest) < 1e-11 else number


@with_numpy_functions
class Vec3(NamedTuple):
    """A vector of traced or plain numbers, with +, − and scaling."""

    x: Scalar = 0.0
    y: Scalar = 0.0
    z: Scalar = 0.0

    def __add__(self, other: Vec3) -> Vec3:  # type: ignore[override]
        other = other if type(other) is Vec3 else _broadcast(other)
        return Vec3(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Vec3) -> Vec3:
        other = other if type(other) is Vec3 else _broadcast(other)
        return Vec3(self.x - other.x, self.y - other.y, self.z - other.z)

    def __neg__(self) -> Vec3:
        return Vec3(-self.x, -self.y, -self.z)

    def __mul__(self, scale: Scalar | tuple[Scalar, ...] | list[Scalar] | np.ndarray) -> Vec3:  # type: ignore[override]
        if isinstance(scale, (tuple, list, np.ndarray)):
            return self.times(_broadcast(scale))
        return self.scaled(scale)

    def scaled(self, scale: Scalar) -> Vec3:
        """Multiplies each component by `scale`. Unlike `*`, this also works when the components are arrays."""
        return Vec3(self.x * scale, self.y * scale, self.z * scale)

    def times(self, other: Vec3) -> Vec3:
        """Returns the product of the two vectors, component by component."""
        return Vec3(self.x * other.x, self.y * other.y, self.z * other.z)

    def __rmul__(self, scale: Scalar) -> Vec3:  # type: ignore[override]
        return self * scale

    def __truediv__(self, divisor: Scalar) -> Vec3:
        return self * (1.0 / (K.Vector(divisor) if isinstance(divisor, (tuple, list)) else divisor))

    def dot(self, other: Vec3) -> Scalar:
        return dot(self, other)

    def cross(self, other: Vec3) -> Vec3:
        return Vec3().plus_cross(self, other)

    def plus_cross(self, a: Vec3, b: Vec3) -> Vec3:
        """Returns self + a × b, in six fused operations."""
        return Vec3(self.x + a.y * b.z - a.z * b.y, self.y + a.z * b.x - a.x * b.z, self.z + a.x * b.y - a.y * b.x)

    def norm(self) -> Scalar:
        return K.sqrt(self.dot(self))

    def unit(self, fallback: Vec3, least: float = TINY) -> Vec3:
        """Returns the unit vector in this direction, or `fallback` if the length is below `least`."""
        length = self.norm()
        return choose(length < least, fallback, self / K.clip(length, least))


def _broadcast(other: Any) -> Vec3:
    """Makes a vector of one number or three, as NumPy broadcasts them."""
    return Vec3._make(each(lambda component, _: component, other, Vec3()))


X = Vec3(1.0, 0.0, 0.0)
Y = Vec3(0.0, 1.0, 0.0)
Z = Vec3(0.0, 0.0, 1.0)


def choose(condition: Condition, a: Vec3, b: Vec3) -> Vec3:
    """Returns `a` in the lanes where the condition holds, and `b` in the others."""
    return Vec3(*(K.where(condition, x, y) for x, y in zip(a, b, strict=True)))


def chosen(condition: Condition, a: Nest, b: Nest) -> Nest:
    """Does what `choose` does, for any two nests of tuples and lists that have the same structure."""
    return rebuild(a, (K.where(condition, x, y) for x, y in zip(leaves(a), leaves(b), strict=True)))


class Mat3(NamedTuple):
    """A 3×3 matrix, stored by columns. The columns of a rotation are the axes of the rotated frame."""

    x: Vec3 = X
    y: Vec3 = Y
    z: Vec3 = Z

    def __add__(self, other: Mat3) -> Mat3:  # type: ignore[override]
        return Mat3(self.x + other.x, self.y + other.y, self.z + other.z)

    def __mul__(self, scale: Scalar) -> Mat3:  # type: ignore[override]
        return Mat3(self.x * scale, self.y * scale, self.z * scale)

    def __rmul__(self, scale: Scalar) -> Mat3:  # type: ignore[override]
        return self * scale

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Mat3):
            return self.apply(Vec3(*other))
        return Mat3(self.apply(other.x), self.apply(other.y), self.apply(other.z))

    def __rmatmul__(self, row: Any) -> Vec3:
        return self.apply_transposed(Vec3(*row))

    def apply(self, v: Vec3, start: Vec3 = Vec3()) -> Vec3:  # noqa: B008
        """Returns start + self·v."""
        return start + self.x.scaled(v.x) + self.y.scaled(v.y) + self.z.scaled(v.z)

    def apply_transposed(self, v: Vec3) -> Vec3:
        """Returns selfᵀ·v. For a rotation, that is `v` in the rotated frame."""
        return Vec3(self.x.dot(v), self.y.dot(v), self.z.dot(v))

    @property
    def T(self) -> Mat3:
        return Mat3(*(Vec3(*row) for row in zip(*self, strict=True)))

    def tidied(self) -> Mat3:
        """Applies `tidy` to every entry of a constant matrix."""
        return Mat3(*(Vec3(*map(tidy, column)) for column in self))


def symmetric(xx: Scalar, yy: Scalar, zz: Scalar, xy: Scalar = 0.0, xz: Scalar = 0.0, yz: Scalar = 0.0) -> Mat3:
    """Makes a symmetric matrix. Mirrored entries are one traced value, so a sum of two takes six additions."""
    return Mat3(Vec3(xx, xy, xz), Vec3(xy, yy, yz), Vec3(xz, yz, zz))
