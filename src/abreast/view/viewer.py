"""This module defines `ab.Viewer`, which shows robots in a browser and is the base class of the other viewers."""

import contextlib
import html
import io
import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, whole_number
from abreast.model.model import Model
from abreast.rendering.visual_model import VisualModel, box_around, check_shape_kind
from abreast.sim.sim import Sim
from abreast.view.layers.contacts import ContactOverlay
from abreast.view.layers.floor import Floor
from abreast.view.layers.lighting import add_lights
from abreast.view.layers.links import LinkLayers
from abreast.view.layers.names import LinkNames
from abreast.view.layers.sensors import RaySensorOverlay, ray_sensors
from abreast.view.layout import WorldLayout
from abreast.view.page import aim_camera, set_up_page, set_value
from abreast.view.server import page_url, start_server
from abreast.view.sources import Viewable, model_of, read_mocap_poses, read_object_choices, read_qpos, world_count
from abreast.view.tracking import roams

if TYPE_CHECKING:
    import viser

FRAME_SECONDS = 0.04
_DEFAULT_WORLDS = 16
_FRAMED_ROWS = 12  # The camera is aimed at this many moments of a motion.


class Viewer:
    """A viewer serves a page that shows a `Model` with joint sliders, or the worlds of a `Sim` or an environment.

    Call `update()` after stepping. As the last line of a Jupyter cell, a viewer shows its page inline.

    Args:
        worlds: how many worlds to show side by side, starting from the first. By default, up to 16 are shown.
        shapes: which shapes are shown at first, "visual" or "collision".
        host: the address to listen on. There is no password, so anyone who can reach it can see and steer the robot.
        port: the first port to try. With 0, any free port is taken.
        sliders: False leaves out a model's joint sliders, so that only `update(qpos)` moves it.

    Attributes:
        url: the page's address.
        server: the `viser.ViserServer`, for adding your own shapes and controls.
        lock: is held while a frame is drawn.
    """

    _follows_at_first = False

    def __init__(
        self,
        source: Viewable,
        *,
        worlds: int | None = None,
        shapes: str = "visual",
        host: str = "127.0.0.1",
        port: int = 8080,
        sliders: bool = True,
    ) -> None:
        self._source = source
        self.model = model_of(source)
        check_shape_kind(shapes)
        self._visual_model = VisualModel.of(self.model)
        available = world_count(source)
        self.worlds = whole_number(
            "worlds", min(available, _DEFAULT_WORLDS) if worlds is None else worlds, 1, available
        )
        self._read_source()

        boxes = self._world_boxes()
        bounds = box_around(np.concatenate(boxes))
        self._model_size = max(*map(_diagonal, boxes), 0.05)
        # A task spreads its robots over a terrain, so its worlds can be drawn in one place, on one copy of the terrain.
        shared_terrain = isinstance(source, TaskEnv) and bool(self.model.source.compiled.nhfield)
        self._layout = WorldLayout(self.worlds, bounds, self._model_size, shared_terrain)
        can_follow = not isinstance(source, Model) and roams(self.model)
        if can_follow:
            self._layout.allow_following(self.model, self._finite_qpos())
            if self._follows_at_first or shared_terrain:
                self._layout.followed = self._layout.choices[0]

        # viser calls back from its threads, so the lock guards every change to what is shown.
        self.lock = threading.RLock()
        self._closed = threading.Event()
        self.server = start_server(host, port)
        self.url = page_url(host, self.server.get_port())
        if isinstance(source, Sim):
            source._add_viewer()

        set_up_page(self.server, self.model.name)
        aim_camera(self.server, self._layout.view_bounds())
        page = self.server.scene
        add_lights(page)
        self._floor = (
            None if shared_terrain else Floor(page, self._visual_model.ground_height(bounds), self._model_size)
        )
        self._links = LinkLayers(page, self.model, self._model_size, shared_terrain)
        self._names = LinkNames(self.server, self.model.link_names)
        if can_follow:
            self._add_follow_list()
        self._overlays = self._make_overlays()
        self._checkboxes = self._add_checkboxes(shapes)
        self._joint_sliders: dict[int, viser.GuiSliderHandle[float]] = {}  # by column of qpos
        if isinstance(source, Model) and sliders:
            self._add_joint_sliders()
        self.update()

    def update(self, qpos: ArrayLike | None = None) -> None:
        """Show the worlds as they are now, or at `qpos`, which is one row for all worlds or a row for each."""
        with self.lock:
            if qpos is not None:
                self._set_qpos(finite_array("qpos", qpos))
            elif not isinstance(self._source, Model):
                self._read_source()
            self._draw()

    def wait(self, seconds: float | None = None) -> bool:
        """Keep serving until Ctrl-C, `close()`, or the end of `seconds`. Return whether the viewer is still open."""
        deadline = time.perf_counter() + (math.inf if seconds is None else seconds)
        # On Windows, Ctrl-C does not interrupt a wait for an event, so each wait is short.
        while not self._closed.wait(min(deadline - time.perf_counter(), 0.1)):
            if time.perf_counter() >= deadline:
                return True
        return False

    def close(self) -> None:
        """Stop serving the page."""
        if self._closed.is_set():
            return
        with self.lock:
            self._closed.set()
            if isinstance(self._source, Sim):
                self._source._remove_viewer()
        with contextlib.redirect_stdout(io.StringIO()):
            self.server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer({self.model!r}, url={self.url!r})"

    def _repr_html_(self) -> str:
        return f'<iframe src="{html.escape(self.url)}" width="100%" height="520" style="border: 0"></iframe>'

    def _read_source(self) -> None:
        shown = slice(self.worlds)
        self.qpos: np.ndarray = read_qpos(self._source, shown)
        self._mocap_poses = read_mocap_poses(self._source, shown)
        self._choices = read_object_choices(self._source, shown)

    def _set_qpos(self, qpos: np.ndarray) -> None:
        if qpos.shape not in ((self.model.nq,), self.qpos.shape):
            raise AbreastError(f"qpos needs shape {(self.model.nq,)} or {self.qpos.shape}, not {qpos.shape}.")
        self.qpos = np.broadcast_to(qpos, self.qpos.shape).copy()
        for column, slider in self._joint_sliders.items():
            set_value(slider, round(float(self.qpos[0, column]), 3))

    def _finite_qpos(self) -> np.ndarray:
        """Return `self.qpos` without NaN and infinity, since one diverged world must not stop the viewer."""
        return np.nan_to_num(self.qpos, posinf=0.0, neginf=0.0)

    def _world_boxes(self) -> list[np.ndarray]:
        """Return the corners (2, 3) of a box around each of the first worlds, as they are now."""
        return [
            self._visual_model.bounding_box(qpos, read_mocap_poses(self._source, world))
            for world, qpos in enumerate(self._finite_qpos()[:_DEFAULT_WORLDS])
        ]

    def _swept_box(self, qpos: np.ndarray) -> np.ndarray:
        """Return the corners (2, 3) of a box around the robot along a motion, which is (points, nq)."""
        rows = qpos[np.linspace(0, len(qpos) - 1, _FRAMED_ROWS).astype(int)]
        return box_around(np.concatenate([self._visual_model.bounding_box(row) for row in rows]))

    def _add_follow_list(self) -> None:
        follow = self.server.gui.add_dropdown(
            "Follow", self._layout.choices, initial_value=self._layout.followed, order=-10
        )

        def on_update(_: object) -> None:
            with self.lock:
                self._layout.followed = follow.value
                self._draw()
                aim_camera(self.server, self._layout.view_bounds())

        follow.on_update(on_update)

    def _make_overlays(self) -> dict[str, ContactOverlay | RaySensorOverlay]:
        """Return the overlays that apply to the source, by the key of their checkbox."""
        if isinstance(self._source, Model):
            return {}
        overlays: dict[str, ContactOverlay | RaySensorOverlay] = {
            "contacts": ContactOverlay(self.server.scene, self._source, self.model, self._model_size)
        }
        if ray_sensors(self._source):
            overlays["sensors"] = RaySensorOverlay(self.server, self._source)
        return overlays

    def _add_checkboxes(self, shapes: str) -> "dict[str, viser.GuiCheckboxHandle]":
        """Add a checkbox for each layer and overlay. At first, only `shapes` and the sensors are shown."""
        overlay_labels = {"contacts": "Contacts and forces", "sensors": "Sensors"}
        labels = {
            "visual": "Visual shapes",
            "collision": "Collision shapes",
            "bounds": "Planning bounds",
            **{key: overlay_labels[key] for key in self._overlays},
            "frames": "Frames",
            "names": "Link names",
        }
        gui = self.server.gui
        with gui.add_folder("Show"):
            checkboxes = {key: gui.add_checkbox(label, key in (shapes, "sensors")) for key, label in labels.items()}
        checkboxes["bounds"].hint = "A bound is green if it is tight, and red if it stands 2 cm off its shape."
        for checkbox in checkboxes.values():
            checkbox.on_update(lambda _: self._draw())
        return checkboxes

    def _add_joint_sliders(self) -> None:
        """Add a slider for each hinge and slide joint that does not mimic another."""
        joints = [placed for placed in self.model.tree.joints if placed.joint.nq == 1 and placed.joint.mimic is None]
        if not joints:
            return
        with self.server.gui.add_folder("Joints", order=100):
            for placed in joints:
                joint = placed.joint
                column = placed.positions.start
                value = float(self.qpos[0, column])
                unlimited = (-math.pi, math.pi) if joint.kind == "hinge" else (value - 1.0, value + 1.0)
                low, high = joint.limits if math.isfinite(joint.limits[0]) else unlimited
                # viser needs a range that is not empty and that holds the value. Its ends are rounded out to a step.
                low = math.floor(1000 * min(low, value)) / 1000
                high = math.ceil(1000 * max(high, value) + 1e-6) / 1000
                slider = self.server.gui.add_slider(joint.name, low, high, 0.001, round(value, 3), marks=())
                slider.on_update(self._on_joint_slider)
                self._joint_sliders[column] = slider

    def _on_joint_slider(self, event: "viser.GuiEvent") -> None:
        if event.client is None:  # `update` moved the slider, not a user.
            return
        with self.lock:
            qpos = self.qpos[0].copy()
            qpos[list(self._joint_sliders)] = [slider.value for slider in self._joint_sliders.values()]
            self.qpos = self._visual_model.with_mimic_joints(qpos)[None]
            self._draw()

    def _draw(self) -> None:
        """Send `self.qpos` to the page, in one batch so that all links move together."""
        with self.lock, self.server.atomic():
            poses = self._visual_model.link_poses(self._finite_qpos(), self._mocap_poses)
            self._layout.advance(poses.position, self._floor)
            offsets = self._layout.offsets
            positions = (poses.position + offsets[:, None]).astype(np.float32)
            visible = {key: checkbox.value for key, checkbox in self._checkboxes.items()}
            self._links.draw(visible, positions, np.array(poses.wxyz), self._choices)
            self._names.draw(positions[self._layout.main_world] if visible["names"] else None)
            for key, overlay in self._overlays.items():
                overlay.draw(visible[key], offsets)

    def _animate(self, advance: Callable[[float], None]) -> None:
        """Start a thread that calls `advance` for each frame, until the viewer is closed.

        `advance` runs under the lock, and gets the seconds since the previous frame. If it raises, the viewer closes.
        """

        def run() -> None:
            previous = time.perf_counter()
            try:
                # There is always a pause, or other threads would never get the lock.
                while self.wait(max(0.002, previous + FRAME_SECONDS - time.perf_counter())):
                    now = time.perf_counter()
                    with self.lock:
                        # `close` takes the lock too, so the server cannot stop in the middle of a frame.
                        if not self._closed.is_set():
                            advance(now - previous)
                    previous = now
            finally:
                self.close()

        threading.Thread(target=run, name=f"abreast {type(self).__name__}", daemon=True).start()


def _diagonal(bounds: np.ndarray) -> float:
    return float(np.linalg.norm(bounds[1] - bounds[0]))
