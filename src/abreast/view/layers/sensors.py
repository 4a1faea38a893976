"""The viewer draws a dot where each ray of a sensor ends, and shows the first world's camera images."""

from typing import TYPE_CHECKING

import numpy as np

from abreast.sim.sensors.ray_sensors import RayCamera, RaySensor
from abreast.view.sources import Simulation

if TYPE_CHECKING:
    import viser

_NEAR_COLOUR = (255, 70, 30)
_FAR_COLOUR = (40, 90, 255)
_MISS_COLOUR = (235, 235, 235)
_MAX_POINTS = 100_000  # for each sensor
_IMAGE_WIDTH = 256  # pixels


def ray_sensors(simulation: Simulation) -> dict[str, RaySensor]:
    """Return the simulation's cameras, lidars and other sensors that cast rays, by name."""
    return {name: sensor for name, sensor in simulation.sensors.items() if isinstance(sensor, RaySensor)}


class RaySensorOverlay:
    """This overlay shows what ray sensors see. Dots and depth images go from red, when near, to blue at `far`.

    Attributes:
        points: for each sensor, (hits, 3), the dots that are shown.
    """

    def __init__(self, server: "viser.ViserServer", simulation: Simulation) -> None:
        self._server = server
        self._simulation = simulation
        self._sensors = ray_sensors(simulation)
        self._patterns = {name: sensor.pattern() for name, sensor in self._sensors.items()}
        self._clouds: dict[str, viser.PointCloudHandle] = {}
        self._images: dict[str, viser.GuiImageHandle] = {}
        self.points: dict[str, np.ndarray] = {}

    def draw(self, visible: bool, offsets: np.ndarray) -> None:
        """Show or hide the readings of the first worlds. `offsets` is (worlds, 3), where each world is drawn."""
        if visible:
            for name in self._sensors:
                self._draw_sensor(name, offsets)
        for cloud in self._clouds.values():
            cloud.visible = visible
        for image in self._images.values():
            image.visible = visible

    def _draw_sensor(self, name: str, offsets: np.ndarray) -> None:
        sensor = self._sensors[name]
        starts, directions = self._patterns[name]
        rays_per_world = starts.size // 3
        worlds = min(len(offsets), max(1, _MAX_POINTS // rays_per_world))
        reading = {
            field: self._simulation.device.to_numpy(array[:worlds])
            for field, array in vars(self._simulation.read(name)).items()
        }
        distance = np.nan_to_num(reading["distance"])[..., None]
        is_hit = reading["geom"] >= 0

        T_world_sensor = np.nan_to_num(reading["frame"])  # (worlds, 3, 4)
        p_sensor = (starts + directions * distance).reshape(worlds, -1, 3)
        origins = T_world_sensor[..., 3] + offsets[:worlds]
        p_world = p_sensor @ T_world_sensor[..., :3].transpose(0, 2, 1) + origins[:, None]
        self.points[name] = p_world.reshape(*is_hit.shape, 3)[is_hit]

        # The square root spends more of the colours on what is near.
        farness = np.sqrt(distance.clip(0) / sensor.far).clip(max=1)
        hit_colours = (1 - farness) * _NEAR_COLOUR + farness * _FAR_COLOUR
        colours = np.where(is_hit[..., None], hit_colours, _MISS_COLOUR).astype(np.uint8)
        typical_distance = float(np.median(distance[is_hit])) if is_hit.any() else 0.0
        self._clouds[name] = self._server.scene.add_point_cloud(
            f"/sensors/{name}",
            self.points[name],
            colours[is_hit],
            point_size=0.01 * typical_distance + 0.01,
            point_shape="circle",
            precision="float32",
        )
        if isinstance(sensor, RayCamera):
            self._show_image(f"{name}: depth", colours[0])
            if sensor.colour:
                self._show_image(f"{name}: colour", (255 * reading["rgb"][0].clip(0, 1)).astype(np.uint8))

    def _show_image(self, label: str, image: np.ndarray) -> None:
        # The image is enlarged here, because a browser would blur its pixels.
        scale = max(1, _IMAGE_WIDTH // image.shape[1])
        image = image.repeat(scale, axis=0).repeat(scale, axis=1)
        if label in self._images:
            self._images[label].image = image
        else:
            self._images[label] = self._server.gui.add_image(image, label=label, format="png", order=50)
