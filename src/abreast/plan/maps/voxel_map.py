"""`ab.VoxelMap`: an obstacle that is fused from depth images and lidar scans."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.shapes.convex_pieces import ConvexPieces
from abreast.geometry.shapes.primitives import Triangles
from abreast.plan.maps.blocks import (
    BLOCK_EDGE,
    BLOCK_LEVEL,
    HALF_WIDTH,
    OCTANTS,
    TOP_LEVEL,
    VoxelBlocks,
    bits_where,
    cell_keys,
    cells_between,
    distinct_keys,
    key_cells,
    merged_cubes,
    places_among,
    set_bits,
)
from abreast.plan.maps.distances import PointDistances
from abreast.plan.maps.range_images import LidarImage, PinholeImage, RangeImage, compare_blocks, pixel_runs
from abreast.plan.maps.regions import HALF_DIAGONAL, GridRegion
from abreast.plan.maps.robot_mask import RobotMask
from abreast.plan.maps.shadows import are_partly_hidden
from abreast.plan.obstacles import (
    Obstacle,
    ObstacleBounds,
    PrimitiveObstacle,
    bounds_of_cubes,
    checked_points,
    point_rows,
)

_UNSEEN_REACH = 100.0  # metres. Without bounds, unseen space is an obstacle at least this far from the map's origin.
_LONGEST_ROBOT = 35.0  # metres. The planner makes a plane a slab of 40 m, which is too many voxels to test.
_MAX_THICKNESS = BLOCK_EDGE - 2  # in voxels. What is behind a surface then lies in its block or in a neighbour.
_NEIGHBOURS = cell_keys(np.indices((3, 3, 3)).reshape(3, -1) - 1) - cell_keys(np.zeros((3, 1)))


class VoxelMap(Obstacle):
    """A map of voxels, each of which is occupied, free or unseen. A scene that holds it follows its changes.

    Args:
        resolution: the edge of a voxel, in metres.
        unseen: "free", or "occupied" to keep the robot out of all space that no sensor has seen.
        bounds: the lower and upper corners of the box to map, in the frame of `pose`. All beyond them is free.
        thickness: how far behind a surface unseen space is taken to be solid. The default is two voxels.
        device, threads: where its kernels run.
    """

    kind = "map"
    attachable = False

    def __init__(
        self,
        resolution: float = 0.02,
        pose: Pose | None = None,
        name: str | None = None,
        *,
        unseen: str = "free",
        bounds: ArrayLike | None = None,
        thickness: float | None = None,
        device: str | K.Device = "cpu",
        threads: int | None = None,
    ) -> None:
        super().__init__(pose, name)
        self._resolution = positive_number("resolution", resolution)
        if not 1e-4 <= resolution <= 10:
            raise AbreastError(f"resolution is in metres, from 0.0001 to 10, not {resolution!r}.")
        if not isinstance(unseen, str) or unseen not in ("free", "occupied"):
            raise AbreastError(f'unseen is "free" or "occupied", not {unseen!r}.')
        self._unseen = unseen
        self._thickness = 2 * resolution if thickness is None else finite_number("thickness", thickness, 0)
        if self._thickness > _MAX_THICKNESS * resolution * (1 + 1e-9):
            raise AbreastError(
                f"thickness is at most {_MAX_THICKNESS} voxels, not {thickness!r} m. "
                'To avoid all that is hidden, pass unseen="occupied".'
            )
        K.get_device(device, threads)
        self._device_arguments = device, threads
        self._blocks = VoxelBlocks()
        self._is_bounded = bounds is not None
        self._low, self._high = self._voxel_range(bounds)
        self._distances = PointDistances()
        if self._is_bounded and unseen == "occupied":
            self._blocks.allocate(cell_keys(cells_between(self._low >> BLOCK_LEVEL, self._high >> BLOCK_LEVEL)))

    def __repr__(self) -> str:
        count = np.bitwise_count(self._blocks.occupied).sum()
        return (
            f"VoxelMap({count:,} occupied voxels of {self.resolution:g} m, unseen={self.unseen!r}, name={self.name!r})"
        )

    @property
    def resolution(self) -> float:
        """The edge of a voxel, in metres."""
        return self._resolution

    @property
    def unseen(self) -> str:
        """Whether space that no sensor has seen counts as "free" or as "occupied"."""
        return self._unseen

    def integrate(
        self,
        depth: ArrayLike,
        intrinsics: ArrayLike,
        pose: Pose,
        *,
        robot: RobotMask | None = None,
        max_range: float | None = None,
    ) -> None:
        """Fuses a depth image. It occupies every voxel that a pixel shows, and frees those that the camera sees past.

        Args:
            depth: (height, width), in metres along z. Zero and NaN mean no reading, and infinity means empty space.
            intrinsics: (fx, fy, cx, cy) in pixels, or the 3 × 3 camera matrix.
            pose: of the camera in the world, with z forward, x to the right and y down.
            robot: keeps the robot, and what it holds, out of the map.
            max_range: a depth of this or more only clears the space up to it.
        """
        image = PinholeImage.of(depth, intrinsics, max_range)
        T_grid_camera, max_range = self._checked_view(pose, robot, max_range)
        starts, keys = pixel_runs(image, T_grid_camera, max_range, self._device)
        hits = distinct_keys(keys.compress(keys >= 0))
        if robot:
            on_robot = self._region(robot.touches).voxels(key_cells(hits))
            is_masked = np.zeros(len(keys), bool)
            is_masked[places_among(keys, hits[on_robot])] = True
            pixels = image.readings.reshape(-1)
            np.negative(pixels, out=pixels, where=is_masked.repeat(np.diff(starts, append=len(pixels))))
            hits = hits[~on_robot]
        self._fuse(image, T_grid_camera, max_range, key_cells(hits), robot)

    def integrate_points(
        self,
        points: ArrayLike,
        pose: Pose,
        *,
        robot: RobotMask | None = None,
        max_range: float | None = None,
        beam_gap: float = 0.06,
    ) -> None:
        """Fuses a lidar's scan, or any points (..., 3) that were seen from the origin of their frame, `pose`.

        `robot` and `max_range` are as in `integrate`. Give a beam that hit nothing as a point beyond `max_range`.

        Args:
            beam_gap: the widest angle between neighbouring beams, in radians. Space in a wider gap is not cleared.
        """
        T_grid_lidar, max_range = self._checked_view(pose, robot, max_range)
        if positive_number("beam_gap", beam_gap) > 0.5:
            raise AbreastError(f"beam_gap is in radians, and at most 0.5, not {beam_gap!r}.")
        columns = checked_points("integrate_points()", points).T.astype(float)
        ranges = np.linalg.norm(columns, axis=0)
        columns, ranges = columns[:, ranges > 0], ranges[ranges > 0]  # Drivers write zeros for a missing return.
        if not len(ranges):
            return
        slab = self.resolution**2 * float(abs(T_grid_lidar[:3, 2]).sum())  # the width of a voxel along the lidar's z
        image = LidarImage.of(columns, ranges, beam_gap, slab)
        ends = T_grid_lidar[:3, :3] @ columns + T_grid_lidar[:3, 3:]
        is_hit = (ranges < max_range) & (abs(ends) < HALF_WIDTH - BLOCK_EDGE).all(0)
        ends = ends[:, is_hit]
        directions = (ends - T_grid_lidar[:3, 3:]) * (self.resolution / ranges[is_hit])
        keys = cell_keys(np.floor(ends))
        hits = distinct_keys(keys)
        if robot:
            hits = hits[~self._region(robot.touches).voxels(key_cells(hits))]
            kept = places_among(keys, hits)
            ends, directions = ends[:, kept], directions[:, kept]
        # The image is too coarse to say what is just behind a surface, so each beam is followed on instead.
        depths = np.linspace(0, self._thickness / self.resolution, math.ceil(self._thickness / self.resolution) + 1)
        behind = np.floor(ends[:, None] + directions[:, None] * depths[1:, None]).reshape(3, -1)
        self._fuse(image, T_grid_lidar, max_range, key_cells(hits), robot, behind)

    def occupy(self, points: ArrayLike) -> None:
        """Occupies the voxels that contain points (..., 3) in the world, and clears nothing. NaN is skipped."""
        columns = point_rows("occupy()", points, float).T
        T_grid_world = self._T_grid_world
        voxels = np.floor(T_grid_world[:3, :3] @ columns[:, np.isfinite(columns).all(0)] + T_grid_world[:3, 3:])
        if not self._is_bounded and abs(voxels + 0.5).max(initial=0) > HALF_WIDTH:
            raise self._beyond_reach("A point")
        self.set_cells(self._within_bounds(voxels).astype(np.int64), 0, occupied=True)

    def set_cells(self, cells: np.ndarray, level: int, occupied: bool) -> None:
        """Occupies or frees cells of an octree, with edges of 2 ** level voxels and integer coordinates (3, n)."""
        is_array = isinstance(cells, np.ndarray) and cells.dtype.kind == "i" and cells.ndim == 2 and len(cells) == 3
        if not (is_array and isinstance(level, int) and 0 <= level <= TOP_LEVEL):
            raise AbreastError(f"set_cells() takes an array of integers (3, n), and a level from 0 to {TOP_LEVEL}.")
        if abs(cells + 0.5).max(initial=0) > HALF_WIDTH >> level:
            raise self._beyond_reach("A cell")
        self._blocks.fill(cells.astype(np.int64), level, occupied)
        self.changed()

    def clear(self, region: Obstacle | RobotMask | None = None) -> None:
        """Frees the voxels that may touch a shape in the world, or a robot. With no region, it forgets everything."""
        blocks = self._blocks
        if region is None:
            blocks.occupied[:] = 0
            blocks.free[:] = 0
        elif isinstance(region, RobotMask):
            self._free(self._robot_region(region))
        elif isinstance(region, Obstacle):
            self._free_shape(region)
        else:
            raise AbreastError(f"clear() takes a shape such as an ab.Box, or an ab.RobotMask, not {region!r:.60}.")
        self.changed()

    def distance(self, points: ArrayLike, limit: float | None = None) -> np.ndarray:
        """Returns the signed distance in metres from each of points (..., 3) in the world to the map's obstacles.

        It is exact for the voxels, and negative inside them. It is cut to `limit`, and is infinite in an empty map.
        """
        array = finite_array("points", points)
        if array.shape[-1:] != (3,):
            raise AbreastError(f"distance() takes points of shape (..., 3), not {array.shape}.")
        limit = math.inf if limit is None else positive_number("limit", limit)
        return self._distances.to(self, array.reshape(-1, 3), limit, self._device).reshape(array.shape[:-1])

    def voxels(self) -> np.ndarray:
        """Returns the centres (n, 3) of the occupied voxels, in the world. Unseen voxels are not among them."""
        matrix = self.pose.matrix()
        centres = (set_bits(self._blocks.cells, self._blocks.occupied) + 0.5) * self.resolution
        return (matrix[:3, :3] @ centres + matrix[:3, 3:]).T

    def changed(self) -> None:
        """Tells every scene that holds this map that it has changed. The map's own methods call it."""
        Obstacle.changed(self._geometry_owner)  # Moved copies share the voxels.

    def convex_pieces(self) -> ConvexPieces:
        """Returns the cubes that plans keep clear of."""
        return _pieces(self._cubes(inside=True))

    def triangles(self) -> Triangles:
        """Returns the occupied voxels for drawing. Unseen space would hide them, so it is left out."""
        cubes = merged_cubes(self._blocks.cells, self._blocks.occupied, False, self._top_level)
        return _pieces(cubes * self.resolution).triangles()

    def _build_bounds(self) -> ObstacleBounds | None:
        cubes = self._cubes(inside=True)
        return bounds_of_cubes(cubes, 0.0, self._cubes(inside=False)) if cubes.size else None

    def _cubes(self, inside: bool) -> np.ndarray:
        """Returns the cubes (4, n) that make up the obstacle, or else the space around it, in the frame of `pose`."""
        blocks = self._blocks
        solid = self._solid_bits
        top_level = self._top_level
        cubes = merged_cubes(blocks.cells, solid if inside else ~solid, self._is_solid_elsewhere == inside, top_level)
        if not inside and not cubes.size:  # Nothing has been seen yet. Any depth will do, if it is far inside.
            cubes = np.array([[0], [0], [2 << top_level], [1 << top_level]], np.float32)
        cubes *= self.resolution
        return cubes

    @property
    def _solid_bits(self) -> np.ndarray:
        """The voxels of each block that are obstacles."""
        blocks = self._blocks
        solid = blocks.occupied if self.unseen == "free" else ~blocks.free
        return solid & self._bits_within_bounds(blocks.cells) if self._is_bounded else solid

    @property
    def _is_solid_elsewhere(self) -> bool:
        """Whether the space that no block covers is an obstacle."""
        return self.unseen == "occupied" and not self._is_bounded

    @property
    def _top_level(self) -> int:
        """The level of the eight cells around the origin that hold all blocks, with space to spare around them."""
        reach = (int(abs(self._blocks.cells).max(initial=0)) + 2) * BLOCK_EDGE
        if self._is_solid_elsewhere:
            reach = max(reach, math.ceil(_UNSEEN_REACH / self.resolution))
        return min((reach - 1).bit_length(), TOP_LEVEL)

    @property
    def _device(self) -> K.Device:
        return K.get_device(*self._device_arguments)

    @property
    def _T_grid_world(self) -> np.ndarray:
        """The 4 × 4 matrix from the world to the grid, which is the map's frame with voxels as the unit of length."""
        matrix = self.pose.inverse().matrix()
        matrix[:3] /= self.resolution
        return matrix

    def _voxel_range(self, bounds: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the lowest and the highest voxel that the map may hold."""
        if bounds is None:
            return np.full(3, -HALF_WIDTH), np.full(3, HALF_WIDTH - 1)
        corners = finite_array("bounds", bounds) / self.resolution
        if corners.shape != (2, 3) or not (corners[0] < corners[1]).all():
            raise AbreastError(
                f"bounds are two corners of three numbers each, the lower one first, not {bounds!r:.80}."
            )
        if abs(corners).max() > HALF_WIDTH:
            raise self._beyond_reach("A corner of bounds")
        return np.floor(corners[0] + 1e-6).astype(np.int64), np.ceil(corners[1] - 1e-6).astype(np.int64) - 1

    def _beyond_reach(self, what: str) -> AbreastError:
        return AbreastError(
            f"{what} is beyond the map's reach, which is {HALF_WIDTH * self.resolution:g} m from its origin. "
            "Check the units, move the origin nearer, or use a coarser resolution=."
        )

    def _within_bounds(self, voxels: np.ndarray) -> np.ndarray:
        return voxels[:, ((voxels >= self._low[:, None]) & (voxels <= self._high[:, None])).all(0)]

    def _bits_within_bounds(self, blocks: np.ndarray) -> np.ndarray:
        voxels = (blocks << BLOCK_LEVEL)[:, :, None] + np.arange(BLOCK_EDGE)
        x, y, z = (voxels >= self._low[:, None, None]) & (voxels <= self._high[:, None, None])
        return (x[:, :, None] & y[:, None, :]) * np.packbits(z, axis=1, bitorder="little")[:, :, None]

    def _checked_view(self, pose: Pose, robot: RobotMask | None, max_range: float | None) -> tuple[np.ndarray, float]:
        """Returns the 4 × 4 matrix from a sensor's frame to the grid, and the range."""
        if not isinstance(robot, RobotMask | None):
            raise AbreastError(f"robot= takes ab.RobotMask(planner, q), not {type(robot).__name__}.")
        T_grid_sensor = self._T_grid_world @ Pose.single("The sensor's pose", pose).matrix()
        if abs(T_grid_sensor[:3, 3]).max() >= HALF_WIDTH:
            raise self._beyond_reach("The sensor")
        return T_grid_sensor, math.inf if max_range is None else positive_number("max_range", max_range)

    def _region(self, touches: Callable[[np.ndarray, float], np.ndarray]) -> GridRegion:
        return GridRegion(touches, np.linalg.inv(self._T_grid_world), self.resolution)

    def _robot_region(self, robot: RobotMask) -> GridRegion:
        """Returns the region of a robot, and adds its blocks if they are obstacles for as long as they are missing."""
        region = self._region(robot.touches)
        if self._is_solid_elsewhere:
            cells = region.blocks(self._top_level)
            if cells.size and np.ptp(cells, axis=1).max() * BLOCK_EDGE * self.resolution > _LONGEST_ROBOT:
                raise AbreastError(
                    f"The robot's mask is over {_LONGEST_ROBOT:g} m long, as it is if the robot's file has a floor. "
                    "Give the map bounds=, or load the robot without the floor."
                )
            self._blocks.allocate(cell_keys(cells))
        return region

    def _free(self, region: GridRegion) -> None:
        self._blocks.mark(slice(None), region.bits(self._blocks.cells, self._solid_bits), occupied=False)

    def _free_shape(self, shape: Obstacle) -> None:
        distances = PointDistances()

        def distance(centres: np.ndarray, radius: float) -> np.ndarray:
            return distances.to(shape, centres, 2 * radius, self._device)

        region = self._region(lambda centres, radius: distance(centres, radius) <= radius)
        if self._is_solid_elsewhere:
            self._blocks.allocate(cell_keys(region.blocks(self._top_level)))
        if isinstance(shape, PrimitiveObstacle):  # Its depths are exact, so whole blocks of a room can go at once.
            interior = self._region(lambda centres, radius: distance(centres, radius) <= -radius)
            self._blocks.mark(interior.cells(self._blocks.cells, BLOCK_LEVEL), np.uint8(0xFF), occupied=False)
        self._free(region)

    def _fuse(
        self,
        image: RangeImage,
        T_grid_sensor: np.ndarray,
        max_range: float,
        hits: np.ndarray,
        robot: RobotMask | None,
        behind_hits: np.ndarray | None = None,
    ) -> None:
        """Updates the voxels, given an image, the voxels that it shows, and any that are known to be behind those."""
        blocks = self._blocks
        T_sensor_grid = np.linalg.inv(T_grid_sensor)

        def in_view(cells: np.ndarray) -> np.ndarray:
            centres = T_sensor_grid[:3, :3] @ ((cells + 0.5) * BLOCK_EDGE) + T_sensor_grid[:3, 3:]
            return image.may_see(centres, HALF_DIAGONAL * BLOCK_EDGE * self.resolution)

        try:
            if self._is_solid_elsewhere:  # Only then does free space far from any surface need storing.
                cells = self._blocks_in_range(image, T_grid_sensor, max_range)
                blocks.allocate(cell_keys(cells[:, in_view(cells)]))
            hit_slots, hit_bits = blocks.bits_of(self._within_bounds(hits))
            around = key_cells(distinct_keys((cell_keys(blocks.cells[:, hit_slots])[:, None] + _NEIGHBOURS).ravel()))
            low, high = self._low[:, None] >> BLOCK_LEVEL, self._high[:, None] >> BLOCK_LEVEL
            blocks.allocate(cell_keys(around[:, ((around >= low) & (around <= high)).all(0)]))

            slots = np.flatnonzero(in_view(blocks.cells))
            cells = blocks.cells[:, slots]
            seen_past, behind = compare_blocks(image, T_sensor_grid, max_range, self._thickness, cells, self._device)
            if isinstance(image, PinholeImage):  # A lidar's image has the least range around each bin already.
                is_hidden = functools.partial(are_partly_hidden, image, T_grid_sensor, device=self._device)
                seen_past &= ~bits_where(is_hidden, cells, seen_past & self._solid_bits[slots])
            blocks.mark(slots, seen_past, occupied=False)
            blocks.mark(hit_slots, hit_bits, occupied=True)
            if behind_hits is not None:
                slots, behind = blocks.bits_of(self._within_bounds(behind_hits.astype(np.int64)))
            self._fill_unseen(slots, behind, robot)
        finally:
            self.changed()

    def _blocks_in_range(self, image: RangeImage, T_grid_sensor: np.ndarray, max_range: float) -> np.ndarray:
        """Returns the blocks in a box around the view. With no `max_range`, it ends at the furthest finite reading."""
        readings = abs(image.readings)
        reach = min(readings.max(), max_range)
        if math.isinf(reach):
            reach = readings.max(where=np.isfinite(readings), initial=0.0)
        outline = T_grid_sensor[:3, :3] @ image.outline(float(reach)) + T_grid_sensor[:3, 3:]
        low, high = (np.floor(x).clip(self._low, self._high).astype(np.int64) for x in (outline.min(1), outline.max(1)))
        return cells_between(low >> BLOCK_LEVEL, high >> BLOCK_LEVEL)

    def _fill_unseen(self, slots: np.ndarray, behind: np.ndarray, robot: RobotMask | None) -> None:
        """Frees the unseen voxels that the robot fills, and occupies the others that are just behind a surface."""
        blocks = self._blocks
        if self._is_bounded:
            behind = behind & self._bits_within_bounds(blocks.cells[:, slots])
        if robot:
            region = self._robot_region(robot)
            # If unseen space is free anyway, only the voxels that are about to be occupied need a test.
            doubtful = np.full_like(blocks.free, 0xFF if self.unseen == "occupied" else 0)
            doubtful[slots] |= behind
            blocks.mark(slice(None), region.bits(blocks.cells, doubtful & blocks.unseen), occupied=False)
        blocks.mark(slots, behind & blocks.unseen[slots], occupied=True)


def _pieces(cubes: np.ndarray) -> ConvexPieces:
    corners = cubes[:3].T[:, None] + cubes[3][:, None, None] * (2.0 * OCTANTS.T - 1)
    return ConvexPieces(corners)
