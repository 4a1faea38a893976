"""These functions draw a planning scene's obstacles, and the paths of a robot's tools, in the browser."""

from typing import TYPE_CHECKING

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.io.mesh.meshes import concatenate_meshes
from abreast.model.tessellation import tessellate
from abreast.plan.obstacles import Obstacle, PointCloud

if TYPE_CHECKING:
    import viser

OBSTACLE_COLOUR = (120, 150, 190)
ATTACHED_COLOUR = (240, 170, 60)
_TRACE_COLOUR = (30, 160, 90)


def draw_obstacle(
    scene: "viser.SceneApi", index: int, obstacle: Obstacle, colour: tuple[float, float, float], opacity: float | None
) -> "viser.MeshHandle | viser.PointCloudHandle":
    """Add an obstacle to the page at its pose. Its node is named by `index`, because its name may be any text."""
    path = f"/obstacles/{index}"
    position, wxyz = obstacle.pose.position, obstacle.pose.wxyz
    if isinstance(obstacle, PointCloud):
        diameter = max(2 * obstacle.radius, 0.003)
        return scene.add_point_cloud(
            path, obstacle.points, colour, point_size=diameter, precision="float32", position=position, wxyz=wxyz
        )
    vertices, faces = concatenate_meshes(tessellate(obstacle.link_shape(Pose()), coloured=False))
    return scene.add_mesh_simple(
        path, vertices, faces, color=colour, flat_shading=True, opacity=opacity, position=position, wxyz=wxyz
    )


def draw_traces(scene: "viser.SceneApi", traces: np.ndarray, thickness: float = 0.006) -> None:
    """Draw polylines in place of any earlier ones. `traces` is (points, polylines, 3), in the world's frame."""
    segments = np.stack([traces[:-1], traces[1:]], axis=2).reshape(-1, 2, 3)
    scene.add_line_segments("/trace", segments, _TRACE_COLOUR, thickness=thickness)


def set_pose(node: "viser.SceneNodeHandle", pose: Pose) -> None:
    """Move a node of the page to a pose in the world's frame."""
    node.position = pose.position
    node.wxyz = pose.wxyz
