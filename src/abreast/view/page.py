"""This module sets up what every viewer's page has: the control panel's place, and the camera."""

import math
from typing import TYPE_CHECKING

import numpy as np

from abreast.rendering.camera import Camera

if TYPE_CHECKING:
    import viser

_FIELD_OF_VIEW = 0.8  # in radians, across the shorter side of the view
MOTION_AZIMUTH = 0.5  # An arm works along x, so its motions are seen from the front.
_PANEL_WIDTH = 340  # CSS pixels
_MAX_FIELD_OF_VIEW = 2.0
# In a narrow window, viser lays the panel over the lower 60% of the view. So the view shrinks while the panel is open.
_NARROW_WINDOW_STYLE = """<style id="in-panel">@media (max-width: 36em) {
    body:not(:has([aria-hidden="true"] #in-panel)) div:has(> div > canvas[data-engine]) { height: 40% !important }
}</style>"""


def set_up_page(server: "viser.ViserServer", title: str) -> None:
    """Dock the control panel beside the view, where it covers nothing, and fit the camera to the space that is left."""
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.set_panel_label(title)
    server.gui.main_panel.dock_right()
    server.gui.main_panel.set_width(_PANEL_WIDTH)
    server.gui.add_html(_NARROW_WINDOW_STYLE)
    server.initial_camera.fov = _FIELD_OF_VIEW
    server.on_client_connect(_widen_narrow_views)


def aim_camera(server: "viser.ViserServer", bounds: np.ndarray, azimuth: float = Camera.azimuth) -> None:
    """Frame a box, whose corners are (2, 3), in the browsers that are open and in those that connect later."""
    camera = Camera(azimuth, elevation=0.45, vertical_field_of_view=_FIELD_OF_VIEW).framing(bounds)
    views: list[viser.InitialCameraConfig | viser.CameraHandle] = [server.initial_camera]
    views += [client.camera for client in server.get_clients().values()]
    for view in views:
        view.position = camera.position()
        view.look_at = np.array(camera.target)


def _widen_narrow_views(client: "viser.ClientHandle") -> None:
    """A browser's field of view is vertical, so a view that is taller than it is wide would cut off the sides."""
    fitted_aspect = 1.0

    def fit(camera: "viser.CameraHandle") -> None:
        nonlocal fitted_aspect
        aspect = min(max(camera.image_width, 1) / max(camera.image_height, 1), 1.0)
        if abs(aspect - fitted_aspect) > 0.01:
            fitted_aspect = aspect
            camera.fov = min(2 * math.atan(math.tan(_FIELD_OF_VIEW / 2) / aspect), _MAX_FIELD_OF_VIEW)

    client.camera.on_update(fit)
    fit(client.camera)


def set_value(control: "viser.GuiInputHandle", value: float | str) -> None:
    """Change what a control of the page shows."""
    control.value = value  # type: ignore[misc]  # viser defines the setter in a way that mypy cannot follow.
