"""The viewer writes each link's name near the link, in a place where it covers no other name."""

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

if TYPE_CHECKING:
    import viser

# The layout's unit is the height of a row of text, and its origin is the centre of the view.
_ROWS = 36  # in the height of the view
_FONT_SIZE = 0.72
_CHARACTER_WIDTH = 0.62 * _FONT_SIZE  # a little more than the mean, so that names with wide letters fit too
_GAP = 1.0  # between a link and its name, and between names in a row
_SIDE_COSTS = np.array([[0.0], [1.0]])  # A name prefers the side that faces away from the robot.
_LEADER_COLOUR = (70, 70, 70)


class LinkNames:
    """This layer lays the names out for each browser's own camera, and again whenever that camera moves."""

    def __init__(self, server: "viser.ViserServer", names: Sequence[str]) -> None:
        self._server = server
        self._names = names
        self._origins: np.ndarray | None = None
        self._nodes: dict[int, tuple[list[viser.LabelHandle], viser.LineSegmentsHandle]] = {}  # by client
        self._lock = threading.Lock()
        server.on_client_connect(self._on_connect)
        server.on_client_disconnect(self._on_disconnect)

    def draw(self, origins: np.ndarray | None) -> None:
        """Name the links whose origins are at `origins`, which is (links, 3). None hides the names."""
        self._origins = origins
        for client in self._server.get_clients().values():
            self._draw_for(client)

    def _on_connect(self, client: "viser.ClientHandle") -> None:
        client.camera.on_update(lambda _: self._draw_for(client))
        self._draw_for(client)

    def _on_disconnect(self, client: "viser.ClientHandle") -> None:
        with self._lock:
            self._nodes.pop(client.client_id, None)

    def _draw_for(self, client: "viser.ClientHandle") -> None:
        with self._lock, client.atomic():
            origins = self._origins
            if origins is None:
                if client.client_id in self._nodes:
                    del self._nodes[client.client_id]
                    client.scene.remove_by_name("/names")
                return
            if client.client_id not in self._nodes:
                self._nodes[client.client_id] = self._add_nodes(client.scene)
            self._place(client.camera, origins, *self._nodes[client.client_id])

    def _add_nodes(self, scene: "viser.SceneApi") -> "tuple[list[viser.LabelHandle], viser.LineSegmentsHandle]":
        # The text is sized in the scene, because a browser does not report the size of its CSS pixels.
        labels = [
            scene.add_label(f"/names/{link}", name, font_size_mode="scene", anchor="center-center", visible=False)
            for link, name in enumerate(self._names)
        ]
        leaders = scene.add_line_segments(
            "/names/leaders", np.zeros((1, 2, 3)), _LEADER_COLOUR, thickness=1.0, thickness_units="screen"
        )
        return labels, leaders

    def _place(
        self,
        camera: "viser.CameraHandle",
        origins: np.ndarray,
        labels: "list[viser.LabelHandle]",
        leaders: "viser.LineSegmentsHandle",
    ) -> None:
        R_world_camera = Rotation.from_quat(np.roll(camera.wxyz, -1)).as_matrix()
        p_camera = (origins - camera.position) @ R_world_camera
        focal_length = _ROWS / 2 / math.tan(camera.fov / 2)
        is_ahead = p_camera[:, 2] > camera.near
        points = focal_length * p_camera[:, :2] / np.where(is_ahead, p_camera[:, 2], np.nan)[:, None]
        widths = np.array([_CHARACTER_WIDTH * len(name) for name in self._names])
        centres = lay_out(points, widths, _ROWS * camera.image_width / max(camera.image_height, 1))
        is_placed = np.isfinite(centres[:, 0])

        # All names lie in one plane that faces the camera, so that they have one size.
        depth = float(np.linalg.norm(camera.look_at - camera.position))

        def in_world(layout_points: np.ndarray) -> np.ndarray:
            rays = np.c_[layout_points / focal_length, np.ones(len(layout_points))]
            return camera.position + depth * rays @ R_world_camera.T

        for label, position, visible in zip(labels, in_world(centres), is_placed.tolist(), strict=True):
            label.visible = visible
            if visible:
                label.position = position
                label.font_scene_height = float(f"{_FONT_SIZE * depth / focal_length:.3g}")
        leaders.visible = bool(is_placed.any())
        if leaders.visible:
            near_ends = centres.copy()
            near_ends[:, 0] -= np.sign(centres[:, 0] - points[:, 0]) * widths / 2
            leaders.points = np.stack([origins, in_world(near_ends)], axis=1)[is_placed].astype(np.float32)


def lay_out(points: np.ndarray, widths: np.ndarray, view_width: float) -> np.ndarray:
    """Return (n, 2), the centres of names of `widths` for `points`. It is NaN for a name that is left out.

    Each name takes the nearest free row, to the left or the right of its point. It is left out if its point is not in
    view, or if no row has room.
    """
    centres = np.full((len(points), 2), np.nan)
    in_view = (abs(points) < [view_width / 2, _ROWS / 2]).all(axis=1)
    if not in_view.any():
        return centres
    middle = points[in_view, 0].mean()
    rows = np.arange(_ROWS) - (_ROWS - 1) / 2
    for index in np.flatnonzero(in_view):
        x, y = points[index]
        width = widths[index]
        outward = 1.0 if x >= middle else -1.0
        columns = x + np.array([outward, -outward]) * (width / 2 + _GAP)
        # `overlaps` is (sides, names), and `in_row` is (names, rows). Comparisons with NaN are false.
        overlaps = abs(columns[:, None] - centres[:, 0]) < (width + widths) / 2 + _GAP
        in_row = centres[:, 1, None] == rows
        is_blocked = (overlaps @ in_row) | (abs(columns) + width / 2 > view_width / 2)[:, None]
        costs = np.where(is_blocked, np.inf, abs(rows - y) + _SIDE_COSTS)
        side, row = np.unravel_index(costs.argmin(), costs.shape)
        if not is_blocked[side, row]:
            centres[index] = columns[side], rows[row]
    return centres
