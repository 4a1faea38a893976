"""`ab.Viewer`: robots in a browser."""

import contextlib
import html
import io
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays import finite_array
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.model.model import Model
from abreast.rendering.camera import Camera
from abreast.rendering.figure import SHAPES, Figure, held_of, model_of, qpos_of
from abreast.sim.sim import Sim
from abreast.view.bounds import bound_parts
from abreast.view.contacts import ContactMarks
from abreast.view.sensors import SensorMarks, ray_sensors
from abreast.view.server import start_server

FRAME_SECONDS = 0.04
_AT_ONCE = 16  # worlds shown by default


class Viewer:
    """Serves a page that shows a `Model` with joint sliders, or a field of the worlds of a `Sim` or an environment.

    Call `update()` after stepping. As the last line of a Jupyter cell, it shows the page inline.

    Args:
        worlds: how many to show, from the first.
        host: the address to listen on. Whoever can reach it can see and steer the robot: there is no password.
        port: the first to try. 0 takes any free one.
        sliders: False leaves out a model's, where only `update(qpos)` should move it.

    Attributes:
        url: the page's address.
        server: the `viser.ViserServer`, for adding your own shapes and controls.
    """

    def __init__(
        self,
        source: Any,
        *,
        worlds: int | None = None,
        shapes: str = "visual",
        host: str = "127.0.0.1",
        port: int = 8080,
        sliders: bool = True,
    ) -> None:
        self._source, self.model = source, model_of(source)
        if shapes not in SHAPES:
            raise unknown_name("kind of shapes", shapes, SHAPES)
        self.figure, most = Figure.of(self.model), len(getattr(source, "qpos", [0]))
        self.worlds = min(most, _AT_ONCE) if worlds is None else whole_number("worlds", worlds, 1, most)
        self.qpos, self._held = qpos_of(source, slice(self.worlds)), held_of(source, slice(self.worlds))
        bounds = self.figure.bounds(self.figure.first_qpos)
        if isinstance(source, TaskEnv):  # Its resets may put things far from where the model has them.
            own = [self.figure.bounds(qpos, held_of(source, k)) for k, qpos in enumerate(np.nan_to_num(self.qpos))]
            bounds = np.quantile(np.concatenate(own), [0, 1], axis=0)
        self._size = max(float(np.linalg.norm(bounds[1] - bounds[0])), 0.05)
        # A task puts its robots in their places on a terrain, which they can share.
        self._on_terrain = isinstance(source, TaskEnv) and bool(self.model.source.compiled.nhfield)
        self._offsets = _grid(self.worlds, 1.6 * self._size * (not self._on_terrain))
        self.lock, self._closed = threading.RLock(), threading.Event()
        self._meshes: dict[str, list[tuple[int, Any]]] = {}
        self._labels: list[Any] = []
        self._sliders: dict[int, Any] = {}
        self.server = start_server(host, port)
        if isinstance(source, Sim):
            source._guard.viewers += 1
        address = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{address}:{self.server.get_port()}"
        self._set_stage(bounds)
        if self._on_terrain:
            self._floor.visible = False
            self._size = self.frame(self.qpos[0, :3] + np.array([[-1.0, -1.0, -0.5], [1.0, 1.0, 0.5]])) / 3
        self._marks = ContactMarks(self.server.scene, self.model, self._size)
        self._sensed = SensorMarks(self.server, source)
        self._add_switches(shapes)
        if isinstance(source, Model) and sliders:
            self._add_sliders()
        self.update()

    def _set_stage(self, bounds: np.ndarray) -> None:
        server, field = self.server, bounds + np.quantile(self._offsets, [0, 1], axis=0)
        camera = Camera(elevation=0.45, vertical_field_of_view=0.8).framing(field)
        server.gui.configure_theme(show_logo=False, show_share_button=False, control_width="large")
        server.gui.set_panel_label(self.model.name)
        server.initial_camera.position, server.initial_camera.look_at = camera.position(), np.array(camera.target)
        server.initial_camera.fov = camera.vertical_field_of_view
        level = min(bounds[0, 2], 0.0) if self.figure.floor is None else self.figure.floor
        self._floor = server.scene.add_grid(
            "/floor", infinite_grid=True, fade_distance=60 * self._size, position=(0, 0, level)
        )
        self._frames = server.scene.add_batched_axes(
            "/frames", np.eye(4)[:1], np.zeros((1, 3)), axes_length=self._size / 10, axes_radius=self._size / 300
        )

    def frame(self, points: np.ndarray) -> float:
        """Aim the first view at those points. Returns the size of the box around them."""
        bounds = np.quantile(points, [0, 1], axis=0)
        camera = Camera(azimuth=0.5, elevation=0.45, vertical_field_of_view=0.8).framing(bounds)
        target, view = np.array(camera.target), self.server.initial_camera
        aside = 0.3 * np.cross([0, 0, 1], camera.position() - target)  # The panel covers the right of the page.
        view.position, view.look_at = target + 1.3 * (camera.position() - target) + aside, target + aside
        return float(np.linalg.norm(bounds[1] - bounds[0]))

    def _add_switches(self, shapes: str) -> None:
        with self.server.gui.add_folder("Show"):
            labels = {
                "visual": "Visual shapes",
                "collision": "Collision shapes",
                "bounds": "Planning bounds",
                **({} if isinstance(self._source, Model) else {"contacts": "Contacts and forces"}),
                **({"sensors": "Sensors"} if ray_sensors(self._source) else {}),
                "frames": "Frames",
                "names": "Link names",
            }
            self._switches = {
                key: self.server.gui.add_checkbox(label, key in (shapes, "sensors")) for key, label in labels.items()
            }
        self._switches["bounds"].hint = "Green where the first bound is tight, and red where it stands off by 2 cm."
        for switch in self._switches.values():
            switch.on_update(lambda _: self._draw())

    def _add_sliders(self) -> None:
        with self.server.gui.add_folder("Joints", order=100):
            for placed in self.model.tree.joints:
                joint, column = placed.joint, placed.positions.start
                if joint.nq == 1 and joint.mimic is None:
                    reach, value = math.pi if joint.kind == "hinge" else 1.0, float(self.qpos[0, column])
                    low, high = joint.limits if math.isfinite(joint.limits[0]) else (-reach, reach)
                    ends = math.floor(1000 * min(low, value)) / 1000, math.ceil(1000 * max(high, value) + 1e-6) / 1000
                    self._sliders[column] = self.server.gui.add_slider(
                        joint.name, *ends, 0.001, round(value, 3), marks=()
                    )
                    self._sliders[column].on_update(self._slid)

    def _slid(self, event: Any) -> None:
        if event.client is not None:  # Otherwise `update` moved the slider.
            with self.lock:
                qpos = self.qpos[0].copy()
                qpos[list(self._sliders)] = [slider.value for slider in self._sliders.values()]
                self.qpos = self.figure.with_followers(qpos)[None]
                self._draw()

    def update(self, qpos: Any = None) -> None:
        """Show the worlds as they are now, or at `qpos`: one row, or one for each world shown."""
        with self.lock:
            if qpos is not None:
                qpos = finite_array("qpos", qpos)
                if qpos.shape not in ((self.model.nq,), self.qpos.shape):
                    raise AbreastError(f"qpos needs shape {(self.model.nq,)} or {self.qpos.shape}, not {qpos.shape}.")
                self.qpos = np.broadcast_to(qpos, self.qpos.shape).copy()
                for column, slider in self._sliders.items():
                    slider.value = round(float(self.qpos[0, column]), 3)
            elif not isinstance(self._source, Model):
                shown = slice(self.worlds)
                self.qpos, self._held = qpos_of(self._source, shown), held_of(self._source, shown)
            self._draw()

    def _draw(self) -> None:
        with self.lock, self.server.atomic():
            poses = self.figure.poses(np.nan_to_num(self.qpos, posinf=0.0, neginf=0.0), self._held)
            positions, wxyzs = (poses.position + self._offsets[:, None]).astype(np.float32), np.array(poses.wxyz)
            on = {key: switch.value for key, switch in self._switches.items()}
            for shapes in (*SHAPES, "bounds"):
                if on[shapes] and shapes not in self._meshes:
                    self._meshes[shapes] = self._add_meshes(shapes, positions, wxyzs)
                for link, mesh in self._meshes.get(shapes, ()):
                    mesh.visible = on[shapes]
                    if on[shapes]:
                        mesh.batched_positions, mesh.batched_wxyzs = (
                            positions[self._copies(link)],
                            wxyzs[self._copies(link)],
                        )
            self._marks.draw(self._source if on.get("contacts") else None, self._offsets)
            self._sensed.draw(on.get("sensors", False), self._offsets)
            self._frames.visible = on["frames"]
            if on["frames"]:
                self._frames.batched_positions, self._frames.batched_wxyzs = (
                    positions.reshape(-1, 3),
                    wxyzs.reshape(-1, 4),
                )
            if on["names"] and not self._labels:
                self._labels = [
                    self.server.scene.add_label(f"/names/{k}", name) for k, name in enumerate(self.model.link_names)
                ]
            for label, position in zip(self._labels, positions[0], strict=False):
                label.position, label.visible = position, on["names"]

    def _copies(self, link: int) -> tuple[slice, int]:
        return slice(1 if self._on_terrain and not link else None), link

    def _add_meshes(self, shapes: str, positions: np.ndarray, wxyzs: np.ndarray) -> list[tuple[int, Any]]:
        # A node's path is a number, so that no name from a file is read as anything but text.
        return [
            (
                part.link,
                self.server.scene.add_batched_meshes_simple(
                    f"/{shapes}/{k}",
                    part.vertices,
                    part.faces,
                    wxyzs[self._copies(part.link)],
                    positions[self._copies(part.link)],
                    batched_colors=tuple(int(255 * min(max(x, 0.0), 1.0)) for x in part.colour[:3]),
                    opacity=0.6 if shapes == "collision" else part.colour[3] if part.colour[3] < 1 else None,
                    flat_shading=True,
                    side="double",
                    lod="auto" if len(positions[self._copies(part.link)]) > 1 else "off",
                ),
            )
            for k, part in enumerate(bound_parts(self.model) if shapes == "bounds" else self.figure.parts(shapes))
        ]

    def _animate(self, show: Callable[[float], None]) -> None:
        """Until the viewer is closed, call `show` for each frame, under the lock, with the seconds since the last."""

        def run() -> None:
            last = time.perf_counter()
            try:
                # There is always a pause, or other threads would never get the lock.
                while self.wait(max(0.002, last + FRAME_SECONDS - time.perf_counter())):
                    before, last = last, time.perf_counter()
                    with self.lock:
                        if self.wait(0):  # `close` takes the lock too, so the server cannot stop within a frame.
                            show(last - before)
            finally:
                self.close()

        threading.Thread(target=run, name=f"abreast {type(self).__name__}", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Keep serving until Ctrl-C, `close()`, or that many seconds. Returns whether the viewer is still open."""
        deadline = time.perf_counter() + (math.inf if seconds is None else seconds)
        # On Windows, Ctrl-C does not interrupt a wait for an event, so each wait is short.
        while not self._closed.wait(min(deadline - time.perf_counter(), 0.1)):
            if time.perf_counter() >= deadline:
                return True
        return False

    def close(self) -> None:
        if not self._closed.is_set():
            with self.lock:
                self._closed.set()
                if isinstance(self._source, Sim):
                    self._source._guard.viewers -= 1
            with contextlib.redirect_stdout(io.StringIO()):
                self.server.stop()

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer({self.model!r}, url={self.url!r})"

    def _repr_html_(self) -> str:
        return f'<iframe src="{html.escape(self.url)}" width="100%" height="520" style="border: 0"></iframe>'


def _grid(count: int, spacing: float) -> np.ndarray:
    rows, columns = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return spacing * np.c_[rows - rows.mean(), columns - columns.mean(), np.zeros(count)]
