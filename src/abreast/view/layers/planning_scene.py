"""This module draws a planning scene's obstacles, and the paths of a robot's tools, in the browser."""

import contextlib
import copy
import itertools
import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.io.mesh.meshes import concatenate_meshes
from abreast.model.model import Model
from abreast.model.tessellation import tessellate
from abreast.plan.maps.voxel_map import VoxelMap
from abreast.plan.obstacles import Obstacle, PointCloud
from abreast.plan.scene import Scene
from abreast.rendering.visual_model import box_around
from abreast.view.layers.lighting import mesh_colour

if TYPE_CHECKING:
    import viser

Rgba = tuple[float, float, float, float]

OBSTACLE_COLOUR = (0.47, 0.59, 0.75)
_TRACE_COLOUR = (30, 160, 90)
_LOW_POINT_COLOUR = (40, 70, 150)
_HIGH_POINT_COLOUR = (110, 210, 220)
_MIN_POINT_SIZE = 0.003  # metres
_MAX_CHANGE_SECONDS = 5.0


class DrawnObstacle(NamedTuple):
    """This is an obstacle as it was when it was sent to the page."""

    obstacle: Obstacle
    revision: int
    colour: Rgba
    node: "viser.MeshHandle | viser.PointCloudHandle | None"  # An empty map or cloud has none.
    bounds: np.ndarray  # (2, 3), in the obstacle's frame


class ObstacleLayer:
    """This layer keeps the page's obstacles the same as a scene's. It sends a shape again only if that has changed.

    Args:
        colour_of: gives an obstacle's colour, from its name and from whether it is attached.
        clickable: whether obstacles take clicks. Maps and clouds never do, because a click is slow to test on them.

    Attributes:
        drawn: the obstacles on the page, by name.
        clicked: the name of the obstacle that was clicked last.
    """

    def __init__(
        self,
        page: "viser.SceneApi",
        model: Model,
        colour_of: Callable[[str, bool], Rgba],
        clickable: bool = False,
    ) -> None:
        self._page = page
        self._tree = model.tree
        self._colour_of = colour_of
        self._clickable = clickable
        self.clicked: str | None = None
        self._paths = (f"/obstacles/{number}" for number in itertools.count())  # A name may be any text.
        self.drawn: dict[str, DrawnObstacle] = {}

    def draw(self, scene: Scene, T_world_links: Pose) -> None:
        """Show a scene, with its attached objects on links whose poses are `T_world_links`."""
        attached = scene.attached
        for name in self.drawn.keys() - scene.keys():
            self._remove(name)
        for name, obstacle in scene.items():
            colour = self._colour_of(name, name in attached)
            drawn = self.drawn.get(name)
            if not (
                drawn
                and drawn.obstacle.shares_geometry(obstacle)
                and (drawn.revision, drawn.colour) == (obstacle.geometry_revision, colour)
            ):
                drawn = self._replace(name, obstacle, colour)
            pose = obstacle.pose
            if name in attached:  # Its pose is relative to the frame that it is attached to.
                frame = self._tree.frame(attached[name])
                pose = T_world_links[frame.link] @ frame.pose @ pose
            if drawn.node is not None:
                set_pose(drawn.node, pose)

    def corners(self, name: str, pose: Pose) -> np.ndarray:
        """Return (8, 3), the corners of the box around an obstacle that has been drawn, when it is at `pose`."""
        corners = np.array(list(itertools.product(*self.drawn[name].bounds.T)))
        matrix = pose.matrix()
        return corners @ matrix[:3, :3].T + matrix[:3, 3]

    def centres(self, scene: Scene) -> list[np.ndarray]:
        """Return the middle in the world of each obstacle that is drawn and is not attached."""
        return [
            self.corners(name, obstacle.pose).mean(axis=0)
            for name, obstacle in scene.items()
            if name not in scene.attached and name in self.drawn and self.drawn[name].node is not None
        ]

    def _remove(self, name: str) -> None:
        drawn = self.drawn.pop(name, None)
        if drawn is not None and drawn.node is not None:
            drawn.node.remove()

    def _replace(self, name: str, obstacle: Obstacle, colour: Rgba) -> DrawnObstacle:
        revision = obstacle.geometry_revision
        node: viser.MeshHandle | viser.PointCloudHandle | None = None
        if isinstance(obstacle, PointCloud):
            points = obstacle.points
            if len(points):
                node = self._add_cloud(obstacle)
        else:
            points, faces = obstacle_triangles(obstacle)
            if len(points):
                is_map = isinstance(obstacle, VoxelMap)
                # Through a translucent map, the faces between its voxels would show.
                opacity = None if is_map or colour[3] == 1 else colour[3]
                node = self._page.add_mesh_simple(
                    next(self._paths),
                    points,
                    faces,
                    color=mesh_colour(colour[:3]),
                    flat_shading=True,
                    opacity=opacity,
                    receive_shadow=False,
                )
                if self._clickable and not is_map:
                    self._record_clicks(node, name)
        self._remove(name)
        bounds = box_around(points) if len(points) else np.zeros((2, 3))
        self.drawn[name] = DrawnObstacle(obstacle, revision, colour, node, bounds)
        return self.drawn[name]

    def _record_clicks(self, node: "viser.MeshHandle", name: str) -> None:
        async def on_click(_: object) -> None:  # viser runs coroutines in the order of their events.
            self.clicked = name

        node.on_click(on_click)

    def _add_cloud(self, cloud: PointCloud) -> "viser.PointCloudHandle":
        # Points are not lit, so they are coloured by height to show their shape.
        heights = cloud.in_world()[:, 2:]
        share = (heights - heights.min()) / (np.ptp(heights) or 1.0)
        colours = ((1 - share) * _LOW_POINT_COLOUR + share * _HIGH_POINT_COLOUR).astype(np.uint8)
        size = max(2 * cloud.radius, _MIN_POINT_SIZE)
        return self._page.add_point_cloud(
            next(self._paths), cloud.points, colours, point_size=size, point_shape="circle", precision="float32"
        )


def obstacle_triangles(obstacle: Obstacle) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces that show an obstacle, in its own frame."""
    return concatenate_meshes(tessellate(obstacle.link_shape(Pose()), coloured=False))


def snapshot(scene: Scene) -> Scene:
    """Return a copy of a scene that another thread may be changing. The copy shares the obstacles."""
    copied = copy.copy(scene)
    # `Scene.remove` forgets an attached object before it forgets the link that held it.
    return copied if copied.attached.keys() <= copied.keys() else copy.copy(scene)


@contextlib.contextmanager
def tolerating_changes(scene: Scene) -> Iterator[None]:
    """Ignore the error of reading a map's arrays while another thread resizes them. The next frame reads them again."""
    fingerprint = scene.fingerprint
    try:
        yield
    except (IndexError, ValueError):
        deadline = time.perf_counter() + _MAX_CHANGE_SECONDS
        while scene.fingerprint == fingerprint:  # A map announces a change when it has finished it.
            if time.perf_counter() > deadline:
                raise
            time.sleep(0.01)


def object_name(obstacle_name: str) -> str:
    """Return the object that an obstacle is part of. The shapes of the object "shelf" are "shelf/0", "shelf/1", ..."""
    return re.sub(r"(?<=.)/\d+$", "", obstacle_name)


def draw_traces(page: "viser.SceneApi", traces: np.ndarray) -> None:
    """Draw polylines in place of any earlier ones. `traces` is (points, polylines, 3), in the world's frame."""
    segments = np.stack([traces[:-1], traces[1:]], axis=2).reshape(-1, 2, 3)
    page.add_line_segments("/trace", segments, _TRACE_COLOUR, thickness=3.0, thickness_units="screen")


def set_pose(node: "viser.SceneNodeHandle", pose: Pose) -> None:
    """Move a node of the page to a pose in the world's frame."""
    node.position = pose.position
    node.wxyz = pose.wxyz
