"""Ray sensors in the viewer: a dot where each ray ends, and the first world's camera images."""

from typing import Any

import numpy as np

from abreast.sim.sensors.settings import RayCamera, RaySensor

_NEAR, _FAR, _MISSED = (255, 70, 30), (40, 90, 255), (235, 235, 235)
_MOST_POINTS, _IMAGE_WIDTH = 100_000, 256


def ray_sensors(source: Any) -> dict[str, RaySensor]:
    return {name: own for name, own in getattr(source, "sensors", {}).items() if isinstance(own, RaySensor)}


class SensorMarks:
    """Dots and depth images go from red, when near, to blue at the sensor's `far`."""

    def __init__(self, server: Any, source: Any) -> None:
        self._server, self._source, self._sensors = server, source, ray_sensors(source)
        self._patterns = {name: sensor.pattern() for name, sensor in self._sensors.items()}
        self._clouds: dict[str, Any] = {}
        self.images: dict[str, Any] = {}
        self.points: dict[str, np.ndarray] = {}

    def draw(self, on: bool, offsets: np.ndarray) -> None:
        """Of as many worlds as there are offsets."""
        for name in self._sensors if on else ():
            self._draw(name, offsets)
        for handle in (*self._clouds.values(), *self.images.values()):
            handle.visible = on

    def _draw(self, name: str, offsets: np.ndarray) -> None:
        sensor, (starts, directions) = self._sensors[name], self._patterns[name]
        offsets = offsets[: max(1, 3 * _MOST_POINTS // starts.size)]
        arrays = vars(self._source.read(name)).items()
        reading = {part: self._source.device.to_numpy(array[: len(offsets)]) for part, array in arrays}
        distance, met = np.nan_to_num(reading["distance"])[..., None], reading["geom"] >= 0
        local, frames = (starts + directions * distance).reshape(len(offsets), -1, 3), np.nan_to_num(reading["frame"])
        points = local @ frames[..., :3].transpose(0, 2, 1) + (frames[..., 3] + offsets)[:, None]
        share = np.sqrt(distance.clip(0) / sensor.far).clip(max=1)
        colours = np.where(met[..., None], (1 - share) * _NEAR + share * _FAR, _MISSED).astype(np.uint8)
        self.points[name] = points.reshape(*met.shape, 3)[met]
        self._clouds[name] = self._server.scene.add_point_cloud(
            f"/sensors/{name}",
            self.points[name],
            colours[met],
            point_size=0.01 * float(np.median(distance[met])) + 0.01 if met.any() else 0.01,
            point_shape="circle",
            precision="float32",
        )
        if isinstance(sensor, RayCamera):
            self._show(f"{name}: depth", colours[0])
            if sensor.colour:
                self._show(f"{name}: colour", (255 * reading["rgb"][0].clip(0, 1)).astype(np.uint8))

    def _show(self, label: str, image: np.ndarray) -> None:
        scale = max(1, _IMAGE_WIDTH // image.shape[1])  # A browser would blur the pixels.
        image = image.repeat(scale, 0).repeat(scale, 1)
        if label in self.images:
            self.images[label].image = image
        else:
            self.images[label] = self._server.gui.add_image(image, label=label, format="png", order=50)
