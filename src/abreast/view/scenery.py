"""A planning scene's obstacles, and a path, in the browser."""

from typing import Any

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.io.meshes import joined
from abreast.model.tessellation import pieces_of
from abreast.plan.obstacles import Obstacle, PointCloud

OBSTACLE, HELD, _TRACE = (120, 150, 190), (240, 170, 60), (30, 160, 90)


def draw_obstacle(stage: Any, path: str, shape: Obstacle, colour: Any = OBSTACLE, opacity: float | None = 0.8) -> Any:
    place = {"position": shape.pose.position, "wxyz": shape.pose.wxyz}
    if isinstance(shape, PointCloud):
        size = max(2 * shape.radius, 0.003)
        return stage.add_point_cloud(path, shape.points, colour, point_size=size, precision="float32", **place)
    vertices, faces = joined(pieces_of(shape.link_shape(Pose()), coloured=False))
    return stage.add_mesh_simple(path, vertices, faces, color=colour, flat_shading=True, opacity=opacity, **place)


def draw_traces(stage: Any, traces: np.ndarray, thickness: float = 0.006) -> None:
    """`traces` is (points, traces, 3)."""
    segments = np.stack([traces[:-1], traces[1:]], axis=2).reshape(-1, 2, 3)
    stage.add_line_segments("/trace", segments, _TRACE, thickness=thickness)
