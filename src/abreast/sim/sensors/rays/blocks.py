"""Divides a sensor's rays into blocks of neighbouring rays, and bounds each block by a cone that culls geoms.

A block consists of packets, and a packet has one ray in each lane. On the host, a ray is a row of six numbers: its
origin and its unit direction, in the sensor's frame.
"""

import math
from typing import NamedTuple

import numpy as np

from abreast.geometry.bvh.builder import compact_order
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar

_BLOCK_RAYS = 64
_ANGLE_SLACK = 1e-4  # radians, for rounding


class BoundingCone(NamedTuple):
    """A cone that contains a block's rays once it is swept by a ball of radius `spread`."""

    apex: Vec3
    spread: Scalar  # the greatest distance from the apex to a ray's origin
    axis: Vec3
    sine: Scalar  # of the half angle. If that is 90° or more, the sine and cosine are 0, and only range culls.
    cosine: Scalar

    def may_meet_sphere(self, centre: Vec3, radius: Scalar, far: float) -> Condition:
        """Return False only if no ray of the block meets a sphere within the distance `far`."""
        offset = centre - self.apex
        swept_radius = radius + self.spread
        along = offset.dot(self.axis)
        within_side = (offset - self.axis * along).norm() * self.cosine - along * self.sine <= swept_radius
        in_cone = within_side & (along * self.cosine >= -swept_radius)
        return in_cone & (offset.dot(offset) <= (far + swept_radius) ** 2)


class RayBlocks(NamedTuple):
    """The division of a sensor's rays into blocks."""

    packets_per_block: int
    order: np.ndarray  # the indices of the rays, block by block. The last ray is repeated to fill the last block.
    cones: list[BoundingCone]  # by block


def divide_into_blocks(rays: np.ndarray, lanes: int) -> RayBlocks:
    """Order the rays (n, 6) so that those of each packet, and those of each block, lie close together."""
    packets_per_block = math.ceil(min(len(rays), _BLOCK_RAYS) / lanes)
    block_size = lanes * packets_per_block
    # A power of two of packets makes the tree of splits complete, so that each block is one of its subtrees.
    levels = math.ceil(math.log2(max(len(rays) / lanes, 1)))
    packet_bounds = (lanes * np.arange(2**levels + 1)).clip(max=len(rays))
    order = np.pad(compact_order(rays, packet_bounds), (0, -len(rays) % block_size), "edge")
    cones = [_cone_around(block) for block in rays[order].reshape(-1, block_size, 6)]
    return RayBlocks(packets_per_block, order, cones)


def _cone_around(rays: np.ndarray) -> BoundingCone:
    """Return the cone about the mean of some rays that contains them all."""
    origins, directions = np.split(rays, 2, axis=1)
    apex, axis = np.split(rays.mean(0), 2)
    axis = axis / (np.linalg.norm(axis) + 1e-300)
    spread = float(np.linalg.norm(origins - apex, axis=1).max())
    half_angle = math.acos(np.clip((directions @ axis).min(), -1, 1)) + _ANGLE_SLACK
    sine, cosine = (math.sin(half_angle), math.cos(half_angle)) if half_angle < math.pi / 2 else (0.0, 0.0)
    return BoundingCone(Vec3(*apex), spread, Vec3(*axis), sine, cosine)
