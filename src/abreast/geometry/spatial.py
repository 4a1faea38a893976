"""Spatial algebra (Featherstone 2008): transforms, motions, forces and inertias."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from abreast.geometry.vector import Mat3, Vec3, dot, symmetric
from abreast.kernel import Scalar, Value

_ZERO = Vec3()


class Transform(NamedTuple):
    """`T_a_b` takes points in frame b to frame a."""

    position: Vec3 = _ZERO
    rotation: Mat3 = Mat3()

    def __matmul__(self, other: Transform) -> Transform:
        return Transform(self.apply(other.position), self.rotation @ other.rotation)

    def apply(self, point: Vec3) -> Vec3:
        return self.rotation.apply(point, self.position)

    def wrench(self, wrench: Spatial) -> Spatial:
        """From frame b's axes and origin to frame a's."""
        force = self.rotation.apply(wrench.linear)
        return Spatial(self.rotation.apply(wrench.angular).plus_cross(self.position, force), force)

    def inverse(self) -> Transform:
        return Transform(-self.rotation.apply_transposed(self.position), self.rotation.T)


class Spatial(NamedTuple):
    """A motion (angular velocity, and that of the point at the origin) or a force (moment about it, and force)."""

    angular: Vec3 = _ZERO
    linear: Vec3 = _ZERO

    @staticmethod
    def along(direction: Vec3, point: Vec3) -> Spatial:
        """The force `direction` acting at `point`."""
        return Spatial(point.cross(direction), direction)

    @staticmethod
    def of(six: list[Scalar]) -> Spatial:
        return Spatial(Vec3(*six[:3]), Vec3(*six[3:]))

    @property
    def flat(self) -> list[Scalar]:
        return [*self.angular, *self.linear]

    def __add__(self, other: Spatial) -> Spatial:  # type: ignore[override]
        return Spatial(self.angular + other.angular, self.linear + other.linear)

    def __mul__(self, scale: Scalar) -> Spatial:
        return Spatial(self.angular * scale, self.linear * scale)

    def dot(self, other: Spatial, start: Scalar = 0.0) -> Scalar:
        return dot(self.flat, other.flat, start)

    def at(self, point: Vec3) -> Vec3:
        """A motion's linear part at `point`."""
        return self.linear.plus_cross(self.angular, point)

    def plus_motion_cross(self, v: Spatial, motion: Spatial) -> Spatial:
        """self + v × motion."""
        linear = self.linear.plus_cross(v.angular, motion.linear).plus_cross(v.linear, motion.angular)
        return Spatial(self.angular.plus_cross(v.angular, motion.angular), linear)


class Inertia(NamedTuple):
    """A rigid body's inertia about the origin."""

    mass: Scalar = 0.0
    moment: Vec3 = _ZERO  # mass × centre of mass
    rotational: Mat3 = symmetric(0.0, 0.0, 0.0)

    def __add__(self, other: Inertia) -> Inertia:  # type: ignore[override]
        return Inertia(self.mass + other.mass, self.moment + other.moment, self.rotational + other.rotational)

    def apply(self, motion: Spatial, start: Spatial = Spatial()) -> Spatial:  # noqa: B008
        """start + the momentum of `motion`."""
        angular = self.rotational.apply(motion.angular, start.angular).plus_cross(self.moment, motion.linear)
        return Spatial(angular, (start.linear + motion.linear * self.mass).plus_cross(motion.angular, self.moment))

    def wrench(self, velocity: Spatial, acceleration: Spatial) -> Spatial:
        """What it needs to move so: I·a + v ×* I·v, by way of the true acceleration of its point at the origin."""
        spin = velocity.angular
        torque, force = self.apply(Spatial(acceleration.angular, acceleration.linear.plus_cross(spin, velocity.linear)))
        return Spatial(
            torque.plus_cross(spin, self.rotational.apply(spin)), force.plus_cross(spin, spin.cross(self.moment))
        )


class MassProperties(NamedTuple):
    """A rigid body's mass, its centre, and its rotational inertia about that centre."""

    mass: Scalar = 0.0
    centre: Vec3 = _ZERO
    rotational: Mat3 = symmetric(0.0, 0.0, 0.0)

    def moved(self, T_new_old: Transform) -> MassProperties:
        return MassProperties(self.mass, T_new_old.apply(self.centre), _turned(self.rotational, T_new_old.rotation))

    def about_origin(self) -> Inertia:
        moment = self.centre * self.mass
        return Inertia(self.mass, moment, _shifted(self.rotational, moment, self.centre))

    @staticmethod
    def joined(parts: list[MassProperties]) -> MassProperties:
        """Several bodies, given in one frame, as one."""
        massive = [part for part in parts if part.has_inertia]
        if len(massive) <= 1:
            return massive[0] if massive else MassProperties()
        whole = sum((part.about_origin() for part in massive), Inertia())
        centre = _ZERO if isinstance(whole.mass, float) and whole.mass == 0.0 else whole.moment / whole.mass
        return MassProperties(whole.mass, centre, _shifted(whole.rotational, -whole.moment, centre))

    @property
    def has_inertia(self) -> bool:
        """False only if it is known, while tracing, to have none."""
        entries = (self.mass, *(entry for column in self.rotational for entry in column))
        return not all(isinstance(entry, float) and entry == 0.0 for entry in entries)


def _turned(rotational: Mat3, rotation: Mat3) -> Mat3:
    """R·I·Rᵀ. A multiple of the identity does not turn, and setting one aside saves operations."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = rotational
    constant = all(isinstance(entry, float) for entry in (xx, xy, xz, yy, yz, zz))
    if constant and xy and xz and yz and any(isinstance(entry, Value) for entry in (*rotation.x, *rotation.y)):
        # Less its least moment, it is u·uᵀ + v·vᵀ, and v can be given a zero.
        moments, axes = np.linalg.eigh(rotational)
        round_part = float(moments[0])
        u, v = np.linalg.qr((axes[:, 1:] * np.sqrt(moments[1:] - round_part)).T).R.tolist()
        left = right = list(zip(rotation.apply(Vec3(*u)), rotation.apply(Vec3(*v)), strict=True))
    else:
        round_part, right = zz, [*rotation.T]
        left = [*(rotation @ symmetric(xx - zz, yy - zz, 0.0, xy, xz, yz)).T]
    diagonal = (dot(left[k], right[k], round_part) for k in range(3))
    return symmetric(*diagonal, *(dot(left[i], right[j]) for i, j in ((0, 1), (0, 2), (1, 2))))


def _shifted(rotational: Mat3, h: Vec3, c: Vec3) -> Mat3:
    """The parallel-axis theorem, for a mass at `c` with first moment `h`."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = rotational
    diagonal = xx + h.y * c.y + h.z * c.z, yy + h.x * c.x + h.z * c.z, zz + h.x * c.x + h.y * c.y
    return symmetric(*diagonal, xy - h.x * c.y, xz - h.x * c.z, yz - h.y * c.z)
