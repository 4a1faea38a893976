"""The planner's bounds on a robot, as triangles."""

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.description import Shape
from abreast.model.io.meshes import joined
from abreast.model.model import Model
from abreast.model.tessellation import pieces_of
from abreast.plan.collision.bounds.tightness import root_points, tightness
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.tables import NODE
from abreast.rendering.figure import Part

_FULL_RED = 0.02  # metres of slack


def bound_parts(model: Model) -> list[Part]:
    """Each part's first convex bound: green where it is tight, and red where it stands off by 2 cm or more."""
    from scipy.spatial import ConvexHull

    ball, drawn = pieces_of(Shape("sphere", (1.0,), Pose()))[0], []
    for part in parts_of(model):
        root, looseness = part.bounds.nodes[0], min(tightness(part).slack / _FULL_RED, 1.0)
        if part.exact:
            vertices, faces = joined(
                [(ball[0] * radius + centre, ball[1]) for *centre, radius in part.bounds.inner_spheres]
            )
        else:
            corners = root_points(part) if root[NODE.vertex_rows] else _box_points(root)
            vertices = (corners[:, None] + ball[0] * root[NODE.ball]).reshape(-1, 3)
            faces = ConvexHull(vertices, qhull_options="QJ").simplices
        drawn.append(
            Part(model.tree.carriers[part.link], vertices, faces, (looseness, 0.8 - 0.7 * looseness, 0.2, 0.45))
        )
    return drawn


def _box_points(node: np.ndarray) -> np.ndarray:
    turns, disc = np.linspace(0, 2 * np.pi, 24), node[NODE.disc]
    corners = (np.array(list(np.ndindex(2, 2, 2))) * 2 - 1) * (node[NODE.half] - [disc, disc, 0])
    points = corners[:, None] + disc * np.c_[np.cos(turns), np.sin(turns), 0 * turns]
    return points.reshape(-1, 3) @ node[NODE.axes].reshape(3, 3) + node[NODE.centre]
