"""The rounded box, which is a box, a cylinder, a capsule or a sphere according to its sizes."""

import math
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar


class RoundedBox(NamedTuple):
    """A box whose edges along z are rounded, and which is then swept by a ball. The part before sweeping is its core.

    One branch-free routine serves all four primitives, so the planner can treat an obstacle's kind as run-time data.
    """

    half: Vec3  # the half edges of the box around the core
    disc: Scalar  # the radius of the edges along z
    ball: Scalar  # the radius of the sweeping ball

    def core_support(self, direction: Vec3) -> Vec3:
        """Returns the core's furthest point along a direction of any length."""
        half, disc, _ = self
        scale = disc / K.sqrt(direction.x * direction.x + direction.y * direction.y + 1e-30)
        x, y = (K.copysign(half[k] - disc, direction[k]) + scale * direction[k] for k in (0, 1))
        return Vec3(x, y, K.copysign(half.z, direction.z))

    def core_vertices(self, sides: int = 64) -> np.ndarray:
        """Returns points (n, 3) whose hull contains the core. A disc becomes the polygon around it. Sizes are plain."""
        half = np.array(self.half, float)
        disc = float(self.disc)
        count = sides if disc else 4
        angles = (np.arange(count) + 0.5) * math.tau / count
        circle = np.c_[np.cos(angles), np.sin(angles)]
        outline = np.sign(circle) * (half[:2] - disc) + circle * disc / math.cos(math.pi / count)
        return np.unique(np.concatenate([np.c_[outline, np.full(count, z)] for z in (-half[2], half[2])]), axis=0)
