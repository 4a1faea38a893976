"""The trees of bounds of a primitive, which is one leaf, and of a set of spheres."""

import math

import numpy as np

from abreast.geometry.shapes.rounded_box import RoundedBox
from abreast.plan.collision.bounds.tree import NO_VERTICES, UNKNOWN_SLACK, BoundsTree, enclosing_sphere
from abreast.plan.collision.tables import NODE

_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
_MAX_INNER_SPHERES = 5


def primitive_node(box: RoundedBox) -> tuple[float, ...]:
    """Returns the row of NODE for a leaf at the origin. It is a plain tuple, which keeps small scenes quick to make."""
    half: tuple[float, ...]
    disc: float
    ball: float
    half, disc, ball = box  # type: ignore[assignment]  # On the host, sizes are plain.
    reach = math.hypot(disc, half[2]) if disc else math.hypot(*half)
    return 0.0, 0.0, 0.0, *_IDENTITY, *half, disc, ball, reach, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0


def primitive_bounds(box: RoundedBox) -> BoundsTree:
    """Returns one leaf, with a row of inner spheres along the longest axis."""
    half = np.array(box.half, float)
    ball = float(box.ball)
    radius = half.min() + ball
    longest = int(half.argmax())
    spheres = np.zeros((min(_MAX_INNER_SPHERES, math.ceil((half[longest] + ball) / max(radius, 1e-9))), 4))
    if len(spheres) > 1:
        spheres[:, longest] = np.linspace(-1, 1, len(spheres)) * (half[longest] - half.min())
    spheres[:, 3] = radius
    return BoundsTree(np.array([primitive_node(box)], np.float32), NO_VERTICES, spheres)


def sphere_bounds(spheres: np.ndarray) -> BoundsTree:
    """Returns a leaf for each of the spheres (n, 4), under one bounding sphere."""
    leaves = NODE.rows(len(spheres), centre=spheres[:, :3], axes=_IDENTITY, ball=spheres[:, 3])
    if len(spheres) == 1:
        return BoundsTree(leaves, NO_VERTICES, spheres)
    *centre, radius = enclosing_sphere(spheres)
    root = NODE.rows(1, centre=centre, axes=_IDENTITY, ball=radius, slack=UNKNOWN_SLACK, child=1, children=len(spheres))
    return BoundsTree(np.r_[root, leaves], NO_VERTICES, spheres)
