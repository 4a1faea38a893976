"""This module tessellates the bounding volumes that the planner puts around a robot's collision shapes."""

import numpy as np
from scipy.spatial import ConvexHull

from abreast.geometry.shapes.primitives import SphereShape
from abreast.geometry.shapes.rounded_box import RoundedBox
from abreast.geometry.vector import Vec3
from abreast.model.io.mesh.meshes import concatenate_meshes
from abreast.model.model import Model
from abreast.plan.collision.bounds.tightness import root_points, tightness
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.tables import NODE
from abreast.rendering.visual_model import LinkMesh

_SLACK_OF_FULL_RED = 0.02  # metres
_DISC_SIDES = 24


def planning_bound_meshes(model: Model) -> list[LinkMesh]:
    """Return each shape's outermost convex bound, coloured from green if it is tight to red if it has 2 cm of slack."""
    sphere_vertices, sphere_faces = SphereShape(Vec3(1.0)).triangles()
    meshes = []
    for part in parts_of(model):
        root = part.bounds.nodes[0]
        if part.exact:  # The shape consists of spheres, which need no other bound.
            spheres = [
                (sphere_vertices * radius + centre, sphere_faces) for *centre, radius in part.bounds.inner_spheres
            ]
            vertices, faces = concatenate_meshes(spheres)
        else:
            # The bound is the Minkowski sum of a convex core and a sphere.
            core = root_points(part) if root[NODE.vertex_rows] else _rounded_box_points(root)
            vertices = (core[:, None] + sphere_vertices * root[NODE.ball]).reshape(-1, 3)
            faces = ConvexHull(vertices, qhull_options="QJ").simplices
        redness = min(tightness(part).slack / _SLACK_OF_FULL_RED, 1.0)
        colour = (redness, 0.8 - 0.7 * redness, 0.2, 0.45)
        meshes.append(LinkMesh(model.tree.weld_roots[part.link], vertices, faces, colour))
    return meshes


def _rounded_box_points(node: np.ndarray) -> np.ndarray:
    """Return points whose hull is a node's box, with its edges along z rounded to the radius of the node's disc."""
    points = RoundedBox(Vec3(*node[NODE.half]), node[NODE.disc], 0.0).core_vertices(_DISC_SIDES)
    return points @ node[NODE.axes].reshape(3, 3) + node[NODE.centre]
