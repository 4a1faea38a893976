"""The traced geometry of boxes that stand upright, and only move in the plane and turn about z."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Mat3, Vec3, Z
from abreast.kernel import Scalar


class UprightBox(NamedTuple):
    """A box in the world."""

    centre: Vec3
    axis: Vec3  # its x axis, which is level
    half: Vec3  # half of its edge lengths

    def point(self, x: Scalar, y: Scalar) -> Vec3:
        """Returns a point at mid-height, from coordinates that run from −1 to 1 across the box."""
        return self.centre + self.axis * (x * self.half.x) + Z.cross(self.axis) * (y * self.half.y)

    def extent(self, direction: Vec3) -> Scalar:
        """Returns how far the box reaches from its centre, along a level direction."""
        return self.half.x * K.absolute(direction.dot(self.axis)) + self.half.y * K.absolute(
            direction.dot(Z.cross(self.axis))
        )

    def perturbed(self, pivot: Vec3, change: Sequence[Scalar]) -> "UprightBox":
        """Moves the box by (x, y, yaw about the pivot) to first order, so that derivatives need no sines."""
        shift = Vec3(change[0], change[1]) + Z.cross(self.centre - pivot) * change[2]
        return UprightBox(self.centre + shift, self.axis + Z.cross(self.axis) * change[2], self.half)


def separation(a: UprightBox, b: UprightBox) -> Scalar:
    """Returns the gap between two boxes, seen from above, along their best separating axis. Overlap is negative."""
    offset = b.centre - a.centre

    def gaps() -> Iterator[Scalar]:
        for box, other in ((a, b), (b, a)):
            for normal, half in ((box.axis, box.half.x), (Z.cross(box.axis), box.half.y)):
                yield K.absolute(offset.dot(normal)) - half - other.extent(normal)

    return functools.reduce(lambda best, gap: K.where(gap > best, gap, best), gaps())


def rotation_about_z(sine: Scalar, cosine: Scalar) -> Mat3:
    return Mat3(Vec3(cosine, sine), Vec3(-sine, cosine), Z)


def planar_wrench(force: Vec3, lever: Vec3) -> tuple[Scalar, Scalar, Scalar]:
    """Returns the part of a force that moves an item on a level surface: its x and y, and its moment about z."""
    return force.x, force.y, lever.cross(force).z
