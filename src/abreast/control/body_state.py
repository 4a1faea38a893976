"""What a controller measures of its vehicle."""

from typing import NamedTuple

from abreast.geometry.vector import Mat3, Vec3


class BodyState(NamedTuple):
    """The pose and the velocity of a vehicle's frame. The numbers may be traced."""

    position: Vec3  # in the world
    axes: Mat3  # the body's axes, in the world
    velocity: Vec3  # of the frame's origin, in the world's axes
    angular_velocity: Vec3  # in the body's axes
