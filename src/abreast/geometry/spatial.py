"""Spatial algebra (Featherstone 2008): transforms, motions, forces and inertias."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from abreast.geometry.vector import Mat3, Vec3, dot, symmetric
from abreast.kernel import Scalar, Value

_ZERO = Vec3()


class Transform(NamedTuple):
    """A rigid transform. `T_a_b` takes points in frame b to frame a, and `T_a_b @ T_b_c` is `T_a_c`."""

    position: Vec3 = _ZERO
    rotation: Mat3 = Mat3()

    def __matmul__(self, other: Transform) -> Transform:
        return Transform(self.apply(other.position), self.rotation @ other.rotation)

    def apply(self, point: Vec3) -> Vec3:
        return self.rotation.apply(point, self.position)

    def wrench(self, wrench: Spatial) -> Spatial:
        """Converts a wrench from frame b's axes and origin to frame a's."""
        force = self.rotation.apply(wrench.linear)
        return Spatial(self.rotation.apply(wrench.angular).plus_cross(self.position, force), force)

    def inverse(self) -> Transform:
        return Transform(-self.rotation.apply_transposed(self.position), self.rotation.T)


class Spatial(NamedTuple):
    """A spatial vector.

    A motion is an angular velocity and the velocity of the point at the origin. A force is a moment about the origin
    and a linear force.
    """

    angular: Vec3 = _ZERO
    linear: Vec3 = _ZERO

    @staticmethod
    def along(direction: Vec3, point: Vec3) -> Spatial:
        """Returns the wrench of the force `direction` acting at `point`."""
        return Spatial(point.cross(direction), direction)

    @staticmethod
    def of(six: list[Scalar]) -> Spatial:
        """Makes a spatial vector from its three angular and three linear components."""
        return Spatial(Vec3(*six[:3]), Vec3(*six[3:]))

    @property
    def flat(self) -> list[Scalar]:
        return [*self.angular, *self.linear]

    def __add__(self, other: Spatial) -> Spatial:  # type: ignore[override]
        return Spatial(self.angular + other.angular, self.linear + other.linear)

    def __mul__(self, scale: Scalar) -> Spatial:  # type: ignore[override]
        return Spatial(self.angular * scale, self.linear * scale)

    def dot(self, other: Spatial, start: Scalar = 0.0) -> Scalar:
        """Returns start + self·other, which for a motion and a force adds their power."""
        return dot(self.flat, other.flat, start)

    def at(self, point: Vec3) -> Vec3:
        """Returns the velocity that a motion gives to `point`."""
        return self.linear.plus_cross(self.angular, point)

    def plus_motion_cross(self, v: Spatial, motion: Spatial) -> Spatial:
        """Returns self + v × motion, with the cross product of two motions."""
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
        """Returns start + I·motion, where the second term is the momentum."""
        angular = self.rotational.apply(motion.angular, start.angular).plus_cross(self.moment, motion.linear)
        return Spatial(angular, (start.linear + motion.linear * self.mass).plus_cross(motion.angular, self.moment))

    def wrench(self, velocity: Spatial, acceleration: Spatial) -> Spatial:
        """Returns the wrench I·a + v ×* I·v that causes this motion.

        Going by way of the classical acceleration of the point at the origin takes fewer operations.
        """
        omega = velocity.angular
        torque, force = self.apply(
            Spatial(acceleration.angular, acceleration.linear.plus_cross(omega, velocity.linear))
        )
        return Spatial(
            torque.plus_cross(omega, self.rotational.apply(omega)), force.plus_cross(omega, omega.cross(self.moment))
        )


class MassProperties(NamedTuple):
    """A rigid body's mass, its centre of mass, and its rotational inertia about that centre."""

    mass: Scalar = 0.0
    centre: Vec3 = _ZERO
    rotational: Mat3 = symmetric(0.0, 0.0, 0.0)

    def moved(self, T_new_old: Transform) -> MassProperties:
        """Returns the same body, described in another frame."""
        return MassProperties(self.mass, T_new_old.apply(self.centre), _rotated(self.rotational, T_new_old.rotation))

    def about_origin(self) -> Inertia:
        """Returns the spatial inertia about the frame's origin."""
        moment = self.centre * self.mass
        return Inertia(self.mass, moment, _shifted(self.rotational, moment, self.centre))

    @staticmethod
    def joined(parts: list[MassProperties]) -> MassProperties:
        """Returns the one body that several make up, all given in the same frame."""
        massive = [part for part in parts if part.has_inertia]
        if len(massive) <= 1:
            return massive[0] if massive else MassProperties()
        whole = sum((part.about_origin() for part in massive), Inertia())
        centre = _ZERO if isinstance(whole.mass, float) and whole.mass == 0.0 else whole.moment / whole.mass
        return MassProperties(whole.mass, centre, _shifted(whole.rotational, -whole.moment, centre))

    @property
    def has_inertia(self) -> bool:
        """Is False only if the body is known, while tracing, to have neither mass nor rotational inertia."""
        entries = (self.mass, *(entry for column in self.rotational for entry in column))
        return not all(isinstance(entry, float) and entry == 0.0 for entry in entries)


def _rotated(rotational: Mat3, rotation: Mat3) -> Mat3:
    """Returns R·I·Rᵀ. A multiple of the identity is unchanged by rotation, so setting one aside saves operations."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = rotational
    isotropic: Scalar
    left: list[tuple[Scalar, ...]]
    right: list[tuple[Scalar, ...]]
    constant = all(isinstance(entry, float) for entry in (xx, xy, xz, yy, yz, zz))
    if constant and xy and xz and yz and any(isinstance(entry, Value) for entry in (*rotation.x, *rotation.y)):
        # Without its least principal moment, the inertia is u·uᵀ + v·vᵀ, and QR gives v a zero component.
        moments, axes = np.linalg.eigh(np.array(rotational))
        isotropic = float(moments[0])
        u, v = np.linalg.qr((axes[:, 1:] * np.sqrt(moments[1:] - isotropic)).T).R.tolist()
        left = right = list(zip(rotation.apply(Vec3(*u)), rotation.apply(Vec3(*v)), strict=True))
    else:
        isotropic = zz
        right = [*rotation.T]
        left = [*(rotation @ symmetric(xx - zz, yy - zz, 0.0, xy, xz, yz)).T]
    diagonal = (dot(left[k], right[k], isotropic) for k in range(3))
    return symmetric(*diagonal, *(dot(left[i], right[j]) for i, j in ((0, 1), (0, 2), (1, 2))))


def _shifted(rotational: Mat3, h: Vec3, c: Vec3) -> Mat3:
    """Applies the parallel-axis theorem, for a mass at `c` whose first moment is `h`."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = rotational
    diagonal = xx + h.y * c.y + h.z * c.z, yy + h.x * c.x + h.z * c.z, zz + h.x * c.x + h.y * c.y
    return symmetric(*diagonal, xy - h.x * c.y, xz - h.x * c.z, yz - h.y * c.z)
