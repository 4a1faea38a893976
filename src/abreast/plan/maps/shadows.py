"""Finding the voxels that a camera sees past at every corner, and that are still partly hidden from it.

A sheet that is seen edge on, such as the wall of a bin from above, passes between the corners of the voxels that hold
it. Without this test, the view would erase what another had seen.
"""

import math

import numpy as np

import abreast.kernel as K
from abreast.geometry.intervals import intersection, slab_interval
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.plan.maps.range_images import PinholeImage, load_transform, on_device

_TILE_BITS = 3
_TILE = 1 << _TILE_BITS  # pixels along each edge of a tile


def _pixel_range(
    middle: Scalar, half: Scalar, near: Scalar, far: Scalar, focal_length: Scalar, principal: Scalar, count: Integer
) -> tuple[Integer, Integer]:
    """Returns the first pixel, and the one after the last, whose rays may meet a box along one axis of the image."""
    low = K.minimum((middle - half) / near, (middle - half) / far) * focal_length + principal
    high = K.maximum((middle + half) / near, (middle + half) / far) * focal_length + principal
    first, end = (K.astype(K.clip(x + 1.0, 0.0, K.astype(count, K.float32)), K.int32) for x in (low, high))
    return first, end


def _is_stopped(origin: Vec3, direction: Vec3, depth: Scalar) -> Condition:
    """Returns whether a ray would pass through the unit cube around zero, had it not ended at that depth."""
    enters, leaves = intersection(slab_interval(*pair, 0.5) for pair in zip(origin, direction, strict=True))
    return (depth > 0) & (K.maximum(depth, enters) < leaves)


@K.kernel
def _find_shadows(
    image: PinholeImage, tiles: K.Array, T_camera_grid: K.Array, T_grid_camera: K.Array, voxels: K.Array, out: K.Array
) -> None:
    """Each lane takes a voxel, and follows the rays of those tiles around its image that show something nearer."""
    voxel = Vec3(*(voxels[axis, K.index()] + 0.5 for axis in range(3)))
    to_camera, to_grid = load_transform(T_camera_grid), load_transform(T_grid_camera)
    centre = to_camera.apply(voxel)
    half = Vec3(*(0.5 * sum(map(K.absolute, row)) for row in to_camera.rotation.T))
    near, far = K.maximum(centre.z - half.z, 1e-6), centre.z + half.z
    height, width = image.readings.shape
    top, bottom = _pixel_range(centre.y, half.y, near, far, image.fy, image.cy, height)
    left, right = _pixel_range(centre.x, half.x, near, far, image.fx, image.cx, width)
    origin = to_grid.position - voxel
    hidden = K.Var(False)
    for i in K.loop(top >> _TILE_BITS, (bottom + (_TILE - 1)) >> _TILE_BITS):
        for j in K.loop(left >> _TILE_BITS, (right + (_TILE - 1)) >> _TILE_BITS):
            with K.when((tiles[i, j] < far) & ~hidden.value):
                for row in K.loop(K.maximum(i * _TILE, top), K.minimum((i + 1) * _TILE, bottom)):
                    down = (K.astype(row, K.float32) - image.cy) / image.fy
                    for column in K.loop(K.maximum(j * _TILE, left), K.minimum((j + 1) * _TILE, right)):
                        ray = to_grid.rotation.apply(Vec3((K.astype(column, K.float32) - image.cx) / image.fx, down, 1))
                        hidden.value |= _is_stopped(origin, ray, K.absolute(image.readings[row, column]))
    out[K.index()] = K.astype(hidden.value, K.int32)


def _nearest_in_tiles(readings: np.ndarray) -> np.ndarray:
    """Returns the least depth in each tile, of those pixels that have one."""
    height, width = (-(-length // _TILE) for length in readings.shape)
    depths = np.full((height * _TILE, width * _TILE), math.inf, np.float32)
    np.absolute(readings, out=depths[: len(readings), : readings.shape[1]], where=readings != 0)
    columns = depths.reshape(height, _TILE, -1).min(1)
    return np.minimum.reduceat(columns, np.arange(0, width * _TILE, _TILE), axis=1)


def are_partly_hidden(
    image: PinholeImage, T_grid_camera: np.ndarray, voxels: np.ndarray, device: K.Device
) -> np.ndarray:
    """Returns whether any pixel shows something in front of each of the voxels (3, n), which are before the camera."""
    count = voxels.shape[1]
    arrays = _nearest_in_tiles(image.readings), np.linalg.inv(T_grid_camera), T_grid_camera, voxels
    arguments = (device.asarray(np.ascontiguousarray(array, np.float32)) for array in arrays)
    out = device.zeros((count,), K.int32)
    _find_shadows.launch(count, on_device(image, device), *arguments, out, device=device)
    return device.to_numpy(out) != 0
