"""`ab.DepthFrame`: a depth camera's picture, and the obstacles that it shows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import positive_number
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.plan.maps.range_images import PinholeImage
from abreast.plan.maps.robot_mask import RobotMask
from abreast.plan.maps.voxel_map import VoxelMap
from abreast.plan.obstacles import PointCloud
from abreast.sim.sensors.ray_sensors import RayCamera
from abreast.sim.sim import Sim

# The columns are the optical frame's axes (right, down, forward) in a ray sensor's frame (forward, left, up).
_R_SENSOR_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


class DepthFrame(NamedTuple):
    """A picture from a pinhole depth camera, real or simulated."""

    depth: np.ndarray  # (height, width), in metres along the optical axis. Zero and NaN mean no reading.
    intrinsics: ArrayLike  # fx, fy, cx, cy in pixels, or the camera matrix. The top left pixel's centre is at (0, 0).
    pose: Pose  # of the optical frame in the world: z is forward, and y is down
    max_range: float | None = None  # in metres. A depth of infinity means that nothing is nearer than this.

    def points(self) -> np.ndarray:
        """Returns each pixel's point in the world, with shape (height, width, 3). A pixel with no return has NaN."""
        depth, fx, fy, cx, cy = PinholeImage.of(self.depth, self.intrinsics, self.max_range)
        right, down, forward, origin = Pose.single("A depth image's pose", self.pose).matrix()[:3].T
        height, width = depth.shape
        by_column = np.outer((np.arange(width) - cx) / fx, right) + forward
        by_row = np.outer((np.arange(height) - cy) / fy, down)
        rays = by_row[:, None].astype(np.float32) + by_column.astype(np.float32)
        max_range = np.inf if self.max_range is None else positive_number("max_range", self.max_range)
        depth = np.where((depth > 0) & (depth < max_range), depth, np.nan)
        return rays * depth[..., None] + origin.astype(np.float32)

    def cloud(self, radius: float = 0.005, name: str | None = None) -> PointCloud:
        """Returns the picture as an obstacle, with a ball of that radius at each point."""
        return PointCloud(self.points(), radius, name=name)

    def map(self, grid: VoxelMap | float = 0.02, robot: RobotMask | None = None) -> VoxelMap:
        """Fuses the picture into a map, or into a new map of that resolution, and returns the map.

        Args:
            robot: keeps the robot out of the map.
        """
        grid = grid if isinstance(grid, VoxelMap) else VoxelMap(grid)
        grid.integrate(self.depth, self.intrinsics, self.pose, robot=robot, max_range=self.max_range)
        return grid


def depth_frames(sim: Sim, camera: str) -> list[DepthFrame]:
    """Reads a `RayCamera` that is mounted in a simulation, and returns each world's picture."""
    from scipy.spatial.transform import Rotation

    if not isinstance(sim, Sim):
        raise AbreastError(f"depth_frames() takes an ab.Sim and a camera's name, not {type(sim).__name__}.")
    reading = sim.read(camera)
    sensor = sim.sensors[camera]
    if not isinstance(sensor, RayCamera):
        raise AbreastError(f"{camera!r} is a {type(sensor).__name__}. A depth image needs an ab.RayCamera.")
    depth, geom, frame = (sim.device.to_numpy(array) for array in (reading.depth, reading.geom, reading.frame))
    focal_length = sensor.width / 2 / math.tan(sensor.field_of_view / 2)
    cx, cy = (sensor.width - 1) / 2, (sensor.height - 1) / 2
    poses = Pose(frame[:, :, 3], Rotation.from_matrix(frame[:, :, :3] @ _R_SENSOR_OPTICAL).as_quat()[:, [3, 0, 1, 2]])
    # The camera's range is along each ray, so a ray towards the picture's edge ends at a lesser depth.
    rows, columns = np.ogrid[: sensor.height, : sensor.width]
    reach = sensor.far / np.sqrt(1 + ((columns - cx) ** 2 + (rows - cy) ** 2) / focal_length**2)
    frames = []
    for k, (image, is_hit) in enumerate(zip(depth, geom >= 0, strict=True)):
        max_range = max(float(reach.min()), 1.001 * float(image.max(where=is_hit, initial=0.0)))
        # A miss shows empty space only if its ray came as far as `max_range`. A ray that drops out reports zero.
        image = np.where(is_hit, image, np.where((image > 0) & (reach >= max_range), np.inf, 0.0)).astype(depth.dtype)
        frames.append(DepthFrame(image, (focal_length, focal_length, cx, cy), poses[k], max_range))
    return frames
