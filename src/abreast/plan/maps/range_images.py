"""Depth images and lidar scans as kernels read them, and the kernel that compares voxels with either.

In both kinds of image, zero stands for no reading. A negative reading clears the space in front of it as a positive one
does, but nothing behind it is taken to be solid.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array, finite_vector, positive_number
from abreast.errors import AbreastError
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.plan.maps.blocks import BLOCK_EDGE, HALF_WIDTH

NO_VOXEL = -1
_IMPLAUSIBLE_DEPTH = 100.0  # Depth cameras see little that is nearer than 100 mm, or further than 100 m.
_CORNERS = BLOCK_EDGE + 1  # along each edge of a block
_BINS_IN_A_TURN = 720
_BIN = 2 * math.pi / _BINS_IN_A_TURN


def load_transform(matrix: K.Array) -> Transform:
    """Loads the upper rows of a 4 × 4 matrix, which may also scale."""
    x, y, z, position = (Vec3(*(matrix[row, column] for row in range(3))) for column in range(4))
    return Transform(position, Mat3(x, y, z))


def _pixel(image: K.Array, row: Scalar, column: Scalar) -> Scalar:
    """Returns the reading in the pixel that contains a position, or zero outside the image."""
    height, width = (K.astype(length, K.float32) for length in image.shape)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    index = tuple(K.astype(K.where(inside, x, 0.0), K.int32) for x in (row, column))
    return K.where(inside, image[index], 0.0)


class PinholeImage(NamedTuple):
    """A pinhole camera's depths along z, with x to the right and y down. Pixels' centres are at whole numbers."""

    readings: Any
    fx: float
    fy: float
    cx: float
    cy: float

    @staticmethod
    def of(depth: ArrayLike, intrinsics: ArrayLike, max_range: float | None) -> "PinholeImage":
        """Checks a user's depth image and intrinsics, and returns a copy."""
        readings = _checked_depth(depth)
        _require_metres(readings, None if max_range is None else positive_number("max_range", max_range))
        return PinholeImage(readings, *_checked_intrinsics(intrinsics))

    def look_at(self, point: Vec3) -> tuple[Scalar, Scalar]:
        """Returns the reading in the direction of a point in the sensor's frame, and what that point would read."""
        inverse = 1.0 / point.z
        row = self.fy * point.y * inverse + (self.cy + 0.5)
        column = self.fx * point.x * inverse + (self.cx + 0.5)
        return K.where(point.z > 0, _pixel(self.readings, row, column), 0.0), point.z

    def _slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns x / z at the left and right edges, and y / z at the top and bottom."""
        height, width = self.readings.shape
        return (np.array([-0.5, width - 0.5]) - self.cx) / self.fx, (np.array([-0.5, height - 0.5]) - self.cy) / self.fy

    def may_see(self, centres: np.ndarray, radius: float) -> np.ndarray:
        """Returns whether spheres (3, n) in the sensor's frame may be in the field of view."""
        (left, right), (top, bottom) = self._slopes()
        inward = np.array([[1, 0, -left], [-1, 0, right], [0, 1, -top], [0, -1, bottom]])
        return (inward / np.linalg.norm(inward, axis=1, keepdims=True) @ centres > -radius).all(0)

    def outline(self, reach: float) -> np.ndarray:
        """Returns points (3, n) in the sensor's frame whose hull contains all that reads up to `reach`."""
        across, down = self._slopes()
        return reach * np.array([(0, 0, 0), *((x, y, 1) for x in across for y in down)]).T


class LidarImage(NamedTuple):
    """A scan's ranges in bins of elevation and azimuth. Each bin has the least range of the beams around it.

    Attributes:
        lowest: the elevation at which the first row begins.
        slab: for a planar scan, how far from its plane a point counts as being in it. Otherwise it is negative.
    """

    readings: Any
    lowest: float
    slab: float

    @staticmethod
    def of(points: np.ndarray, ranges: np.ndarray, beam_gap: float, slab: float) -> "LidarImage":
        """Bins points (3, n), whose beams are at most `beam_gap` apart. `slab` is used only if they lie in z = 0."""
        elevations = np.arctan2(points[2], np.hypot(points[0], points[1]))
        is_planar = abs(elevations).max() < _BIN / 4
        lowest = -_BIN / 2 if is_planar else float(elevations.min())
        rows = ((elevations - lowest) / _BIN).astype(int)
        columns = ((np.arctan2(points[1], points[0]) + math.pi) / _BIN).astype(int) % _BINS_IN_A_TURN
        image = np.full((rows.max() + 1, _BINS_IN_A_TURN), np.inf, np.float32)
        np.minimum.at(image.reshape(-1), rows * _BINS_IN_A_TURN + columns, ranges.astype(np.float32))
        gap = math.ceil(beam_gap / _BIN)
        image = _bracketed(np.pad(image, ((0, 0), (gap, gap)), "wrap").T, gap)[gap:-gap].T
        if not is_planar:
            image = _bracketed(image, gap)
        readings = np.where(np.isfinite(image), -image, 0).astype(np.float32, order="C")
        return LidarImage(readings, lowest, slab if is_planar else -1.0)

    def look_at(self, point: Vec3) -> tuple[Scalar, Scalar]:
        """Returns the reading in the direction of a point in the sensor's frame, and what that point would read."""
        row = (K.atan2(point.z, K.sqrt(point.x * point.x + point.y * point.y)) - self.lowest) / _BIN
        column = K.clip((K.atan2(point.y, point.x) + math.pi) / _BIN, 0.0, _BINS_IN_A_TURN - 0.5)
        return _pixel(self.readings, K.where(K.absolute(point.z) <= self.slab, 0.0, row), column), point.norm()

    def may_see(self, centres: np.ndarray, radius: float) -> np.ndarray:
        """Returns whether spheres (3, n) in the sensor's frame may be in range."""
        return np.linalg.norm(centres, axis=0) < radius - self.readings.min()

    def outline(self, reach: float) -> np.ndarray:
        """Returns points (3, n) in the sensor's frame whose hull contains all that reads up to `reach`."""
        elevations = np.clip([self.lowest, self.lowest + _BIN * len(self.readings)], -math.pi / 2, math.pi / 2)
        heights = [0.0, *np.sin(elevations)]
        return reach * np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in heights]).T


def _bracketed(image: np.ndarray, gap: int) -> np.ndarray:
    """Gives each bin the least of its own range and of the nearest ranges before and after it along the first axis.

    An empty bin is infinite. A bin becomes empty unless there is a range within `gap` bins on both sides, since the
    beams on one side of a point do not show that no surface lies between it and the sensor.
    """
    sides = []
    for ordered in (image, image[::-1]):
        nearest = np.full(image.shape, np.inf, np.float32)
        for step in range(min(gap, len(image) - 1), 0, -1):
            np.copyto(nearest[step:], ordered[:-step], where=np.isfinite(ordered[:-step]))
        sides.append(nearest)
    before, after = sides[0], sides[1][::-1]
    return np.where(np.isfinite(before + after), np.minimum(image, np.minimum(before, after)), np.inf)


RangeImage = PinholeImage | LidarImage


@K.kernel(groups=True)
def _voxels_of_pixels(
    image: PinholeImage, T_grid_camera: K.Array, max_range: Scalar, x_keys: K.Array, yz_keys: K.Array
) -> None:
    """Each group takes a row of the image, and writes the two halves of the key of the voxel that each pixel shows."""
    row = K.group()
    pose = load_transform(T_grid_camera)
    down = (K.astype(row, K.float32) - image.cy) / image.fy
    for start in K.loop(0, image.readings.shape[1], K.lanes()):
        column = start + K.lane()
        depth = image.readings[row, column]
        point = pose.apply(Vec3((K.astype(column, K.float32) - image.cx) / image.fx, down, 1.0) * depth)
        valid = (depth > 0) & (depth < max_range)
        for coordinate in point:
            valid &= K.absolute(coordinate) < HALF_WIDTH
        x, y, z = (K.astype(K.floor(K.where(valid, coordinate, 0.0)), K.int32) + HALF_WIDTH for coordinate in point)
        x_keys[row, column] = K.where(valid, x, NO_VOXEL)
        yz_keys[row, column] = (y << 16) | z


def pixel_runs(
    image: PinholeImage, T_grid_camera: np.ndarray, max_range: float, device: K.Device
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first pixel of each run of pixels that show one voxel, and its key, which is negative for none."""
    halves = [device.zeros(image.readings.shape, K.int32) for _ in range(2)]
    arguments = on_device(image, device), device.asarray(T_grid_camera.astype(np.float32)), max_range
    _voxels_of_pixels.launch(len(image.readings), *arguments, *halves, device=device)
    x, yz = (device.to_numpy(half).ravel() for half in halves)
    starts = np.flatnonzero(np.r_[True, (x[1:] != x[:-1]) | (yz[1:] != yz[:-1])])
    return starts, (x[starts].astype(np.int64) << 32) | yz[starts].view(np.uint32)


@K.kernel
def _compare_corners(
    image: RangeImage, T_sensor_grid: K.Array, max_range: Scalar, thickness: Scalar, blocks: K.Array, out: K.Array
) -> None:
    """Each lane takes a block, and writes a word for each of its columns of corners.

    Bit k of a word says that the sensor sees past corner k. Bit 16 + k says that the corner is just behind a surface.
    """
    block = K.index()
    pose = load_transform(T_sensor_grid)
    lowest = pose.apply(Vec3(*(blocks[axis, block] * BLOCK_EDGE for axis in range(3))))
    x_step, y_step, z_step = pose.rotation
    for x in K.loop(_CORNERS):
        for y in K.loop(_CORNERS):
            bottom = lowest + x_step * K.astype(x, K.float32) + y_step * K.astype(y, K.float32)
            word: K.Var[K.Integer] = K.Var(0)
            for z in K.loop(_CORNERS):
                reading, distance = image.look_at(bottom + z_step * K.astype(z, K.float32))
                seen_past = (distance > 0) & (distance < K.minimum(K.absolute(reading), max_range))
                is_surface = (reading > 0) & (reading < max_range)
                behind = is_surface & (distance >= reading) & (distance < reading + thickness)
                word.value |= (K.where(seen_past, 1, 0) | K.where(behind, 1 << 16, 0)) << z
            out[x, y, block] = word.value


def compare_blocks(
    image: RangeImage,
    T_sensor_grid: np.ndarray,
    max_range: float,
    thickness: float,
    blocks: np.ndarray,
    device: K.Device,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns two sets of bits for the blocks (3, n).

    The first has the voxels that the sensor sees past at all eight corners. The second has those with any corner that
    is less than `thickness` behind a surface.
    """
    count = blocks.shape[1]
    out = device.zeros((_CORNERS, _CORNERS, count), K.int32)
    pose, cells = (device.asarray(np.ascontiguousarray(array, np.float32)) for array in (T_sensor_grid, blocks))
    _compare_corners.launch(count, on_device(image, device), pose, max_range, thickness, cells, out, device=device)
    words = device.to_numpy(out) ^ (0x1FF << 16)  # With the upper bits negated, one AND serves for both sets.
    words &= words >> 1
    words = words[1:] & words[:-1]
    words = (words[:, 1:] & words[:, :-1]).transpose(2, 0, 1)
    return words.astype(np.uint8, order="C"), ~(words >> 16).astype(np.uint8, order="C")


def on_device(image: RangeImage, device: K.Device) -> RangeImage:
    """Returns the image as an argument of a kernel."""
    return image._replace(readings=device.asarray(image.readings))


def _checked_depth(depth: Any) -> np.ndarray:
    """Returns a float32 copy of a depth image, with zero wherever there is no reading."""
    try:
        array = np.asarray(depth)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise AbreastError(f"depth is an image of numbers with shape (height, width), not {array.dtype} {array.shape}.")
    if array.dtype.kind != "f":
        raise AbreastError(
            f"depth is in metres, but this image holds {array.dtype}, as cameras give millimetres. Pass depth * 0.001."
        )
    with np.errstate(over="ignore"):
        return np.fmax(array, 0, dtype=np.float32, order="C")


def _require_metres(depths: np.ndarray, max_range: float | None) -> None:
    """Refuses an image in millimetres, which would show nothing but free space."""
    if ((depths > 0) & (depths < max(_IMPLAUSIBLE_DEPTH, max_range or 0.0))).any():
        return
    readings = depths[(depths > 0) & np.isfinite(depths)]
    # A simulated camera that sees nothing may give the depth of its far plane in every pixel.
    if readings.size and not (max_range and np.ptp(readings) == 0):
        raise AbreastError(
            f"depth is in metres, but the nearest reading is {readings.min():g}. If these are millimetres, pass "
            "depth * 0.001. If the camera sees that far, give its max_range."
        )


def _checked_intrinsics(intrinsics: Any) -> tuple[float, ...]:
    array = finite_array("intrinsics", intrinsics)
    if array.shape in ((3, 3), (9,)) and not array.flat[[1, 3, 6, 7]].any():  # ROS gives the matrix as a flat list.
        array = array.flat[[0, 4, 2, 5]]
    fx, fy, cx, cy = finite_vector("intrinsics (fx, fy, cx, cy)", array, 4)
    return positive_number("fx", fx), positive_number("fy", fy), cx, cy
