"""These kernels rasterise triangles, and shade them with a shadow map from the sun, a tiled floor and a sky.

A picture takes three passes. `draw_depths` fills a depth buffer, once for the camera and once for the sun.
`draw_triangle_ids` then records which triangle won each pixel, and `shade` colours each pixel once. The first two
have a triangle in each lane and combine the lanes with atomics, so the result does not depend on their order.

Positions are in the scene frame, which has the world's axes and its origin at the camera's target. So float32 draws
as well far from the world's origin as beside it.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Mat3, Vec3, Z, choose
from abreast.kernel import Condition, Scalar

EMPTY_DEPTH = 2**31 - 1  # A depth buffer holds this code where nothing has been drawn.
_CODES_PER_DOUBLING = 2.0**26
_EDGE_TOLERANCE = 1e-4  # Triangles overlap by this much in barycentric coordinates, so that no cracks open.
_NEAR_PLANE = 1e-4  # metres

# An albedo is lightened, because a black surface would show no shape.
ALBEDO_SCALE = 0.88
ALBEDO_FLOOR = 0.1
_SKY = Vec3(0.72, 0.82, 0.94)
_HORIZON = Vec3(0.93, 0.95, 0.97)
_DARK_TILE = Vec3(0.74, 0.77, 0.8)
_LIGHT_TILE = Vec3(0.82, 0.84, 0.87)

_Buffer = Any  # A field of this type holds a NumPy array on the host, and arrives in the kernel as a `K.Array`.


class Viewport(NamedTuple):
    """This is a pinhole camera with its depth buffer. The camera's x is right, its y is down and its z is forward."""

    position: Vec3  # in the scene frame
    axes: Mat3  # the rotation from the camera's frame to the scene frame
    focal_length: Scalar  # in pixels
    depths: _Buffer  # (height, width), depth codes

    def ray(self, row: Scalar, column: Scalar) -> Vec3:
        """Return the direction through a pixel's centre, in the camera's frame and scaled to a z of 1."""
        height, width = self.depths.shape
        x = (column + 0.5 - 0.5 * width) / self.focal_length
        y = (row + 0.5 - 0.5 * height) / self.focal_length
        return Vec3(x, y, 1.0)

    def to_camera_frame(self, p_scene: Vec3) -> Vec3:
        return self.axes.apply_transposed(p_scene - self.position)

    def project(self, p_camera: Vec3) -> tuple[Scalar, Scalar]:
        """Return the row and column of a point in the camera's frame. Pixels' centres are at whole numbers."""
        height, width = self.depths.shape
        scale = self.focal_length / p_camera.z
        return p_camera.y * scale + 0.5 * height - 0.5, p_camera.x * scale + 0.5 * width - 0.5


class TriangleSoup(NamedTuple):
    """These arrays hold all of a model's triangles, and the poses of the links that carry them."""

    corners: _Buffer  # (n, 9), three positions in the link's frame
    normals: _Buffer  # (n, 9), a unit normal at each corner, in the link's frame
    colours: _Buffer  # (n, 3), RGB from 0 to 1
    links: _Buffer  # (n,), indices into `link_poses`
    link_poses: _Buffer  # (links, 4, 4), from each link's frame to the scene frame

    def link_pose(self, triangle: K.Value) -> Transform:
        """Return the pose of the link that carries a triangle."""
        link = self.links[triangle]
        x, y, z, position = (Vec3(*(self.link_poses[link, row, column] for row in range(3))) for column in range(4))
        return Transform(position, Mat3(x, y, z))


def _corner_vectors(array: K.Array, triangle: K.Value) -> list[Vec3]:
    """Read a triangle's row of an (n, 9) array as three vectors."""
    return [Vec3(*(array[triangle, start + axis] for axis in range(3))) for start in (0, 3, 6)]


class _CameraTriangle:
    """This is one triangle in a camera's frame.

    Coverage is tested by intersecting each pixel's ray with the triangle, not by projecting its corners. So a triangle
    that passes behind the camera needs no clipping.
    """

    def __init__(self, triangles: TriangleSoup, index: K.Value, viewport: Viewport) -> None:
        self._viewport = viewport
        self.T_scene_link = triangles.link_pose(index)
        self._corners = [
            viewport.to_camera_frame(self.T_scene_link.apply(p_link))
            for p_link in _corner_vectors(triangles.corners, index)
        ]
        a, b, c = self._corners
        # These are the normals of the planes through the camera and each edge. b × (c − b) equals b × c, but keeps
        # its digits for a small, distant triangle.
        self._edge_normals = b.cross(c - b), c.cross(a - c), a.cross(b - a)
        self._determinant = a.dot((b - a).cross(c - a))

    def intersect(self, ray: Vec3) -> tuple[list[Scalar], Scalar]:
        """Return the barycentric coordinates and the depth of the point where a ray meets the triangle's plane."""
        weights = [normal.dot(ray) for normal in self._edge_normals]
        scale = 1.0 / sum(weights)
        return [weight * scale for weight in weights], self._determinant * scale

    def fragments(self) -> Iterator[tuple[K.Value, K.Value, K.Value]]:
        """Run a traced loop over the pixels that the triangle covers, and yield the row, column and depth code."""
        (top, bottom), (left, right) = self._pixel_bounds()
        for row in K.loop(top, K.where(self._may_be_in_frustum() & (right > left), bottom, top)):
            for column in K.loop(left, right):
                (u, v, w), depth = self.intersect(self._viewport.ray(row, column))
                is_inside = (u > -_EDGE_TOLERANCE) & (v > -_EDGE_TOLERANCE) & (w > -_EDGE_TOLERANCE)
                with K.when(is_inside & (depth > _NEAR_PLANE)):
                    yield row, column, _depth_code(depth)

    def _pixel_bounds(self) -> list[list[K.Value]]:
        """Return the half-open ranges of the rows and the columns that the triangle may cover.

        If a corner is behind the camera, the triangle's projection is unbounded and the ranges are the whole picture.
        """
        a, b, c = self._corners
        nearest_depth = K.minimum(K.minimum(a.z, b.z), c.z)
        rows_and_columns = zip(*map(self._viewport.project, self._corners), strict=True)
        ranges = []
        for (p, q, r), size in zip(rows_and_columns, self._viewport.depths.shape, strict=True):
            # −floor(−x) rounds up. The margin of 0.01 pixels covers the rounding of the projection.
            start = K.where(nearest_depth > 0, -K.floor(0.01 - K.minimum(K.minimum(p, q), r)), 0.0)
            stop = K.where(nearest_depth > 0, K.floor(0.01 + K.maximum(K.maximum(p, q), r)) + 1.0, size)
            ranges.append([_clamp_to_index(start, size), _clamp_to_index(stop, size)])
        return ranges

    def _may_be_in_frustum(self) -> Condition:
        """Return False if the whole triangle is behind the camera, or beyond one edge of the picture.

        A terrain has a whole line of triangles that pass behind the camera. Without this test, each of them would be
        tried at every pixel.
        """
        height, width = self._viewport.depths.shape
        focal_length = self._viewport.focal_length
        inward_normals = [
            Z,
            *(Vec3(sign * focal_length, 0.0, 0.5 * width) for sign in (-1.0, 1.0)),
            *(Vec3(0.0, sign * focal_length, 0.5 * height) for sign in (-1.0, 1.0)),
        ]
        a, b, c = self._corners
        has_corner_inside = ((n.dot(a) > 0) | (n.dot(b) > 0) | (n.dot(c) > 0) for n in inward_normals)
        return functools.reduce(operator.and_, has_corner_inside)


def _clamp_to_index(x: Scalar, size: Scalar) -> K.Value:
    """Return `x` as an integer from 0 to `size`. Unlike `K.clip`, this turns NaN into 0."""
    return _to_int32(K.where(x > 0, K.where(x < size, x, size), 0.0))


def _depth_code(depth: Scalar) -> K.Value:
    """Return log₂(depth) in fixed point, because `atomic_min` takes only integers."""
    return _to_int32(K.clip(K.log(depth) * (1 / math.log(2)), -30.0, 30.0) * _CODES_PER_DOUBLING)


def _to_int32(x: Scalar) -> K.Value:
    assert isinstance(x, K.Value), "Every depth and pixel coordinate comes from a kernel's arguments."
    return x.astype(K.int32)


@K.kernel
def draw_depths(triangles: TriangleSoup, viewport: Viewport) -> None:
    """Lower each pixel of the depth buffer to the code of the nearest triangle. Each lane draws one triangle."""
    for row, column, code in _CameraTriangle(triangles, K.index(), viewport).fragments():
        with K.when(code < viewport.depths[row, column]):  # A plain load spares most of the atomics.
            viewport.depths.atomic_min((row, column), code)


@K.kernel
def draw_triangle_ids(triangles: TriangleSoup, viewport: Viewport, triangle_ids: K.Array) -> None:
    """Write the index of the nearest triangle at each pixel, given a full depth buffer. The highest index wins ties."""
    for row, column, code in _CameraTriangle(triangles, K.index(), viewport).fragments():
        with K.when(code == viewport.depths[row, column]):
            triangle_ids.atomic_max((row, column), K.index())


@K.kernel
def shade(
    triangles: TriangleSoup, viewport: Viewport, sun: Viewport, triangle_ids: K.Array, floor: Vec3, picture: K.Array
) -> None:
    """Write `picture`, which is (3, height, width) RGB from 0 to 1. Each lane shades one pixel.

    `floor` is a corner of one of the floor's tiles, and `triangle_ids` is negative where no triangle was drawn.
    """
    width = viewport.depths.shape[1]
    row, column = K.index() // width, K.index() % width
    ray = viewport.ray(row, column)
    direction = viewport.axes.apply(ray)
    triangle_id = triangle_ids[row, column]

    # The pixel starts as the floor, which fades into the sky with distance. A ray that misses the floor is all haze.
    floor_depth = (floor.z - viewport.position.z) / direction.z
    floor_depth = K.where((floor_depth > 0) & (direction.z < 0), floor_depth, math.inf)
    depth = K.Var(K.clip(floor_depth, high=1e4))
    normal = K.Var(Z)
    albedo = K.Var(_tile_colour(viewport.position + direction * depth.value - floor))
    haze = K.Var(1.0 - K.exp(-((0.1 * depth.value / viewport.position.norm()) ** 2)))

    with K.when(triangle_id >= 0):
        triangle = _CameraTriangle(triangles, triangle_id, viewport)
        weights, triangle_depth = triangle.intersect(ray)
        with K.when(triangle_depth < floor_depth):
            corners = zip(_corner_vectors(triangles.normals, triangle_id), weights, strict=True)
            n_link = sum((corner_normal * weight for corner_normal, weight in corners), Vec3())
            n_scene = triangle.T_scene_link.rotation.apply(n_link).unit(Z)
            normal.value = choose(n_scene.dot(direction) > 0, -n_scene, n_scene)  # Both sides of a triangle are lit.
            depth.value = triangle_depth
            haze.value = 0.0
            albedo.value = Vec3(*(triangles.colours[triangle_id, channel] for channel in range(3)))

    # The lighting is Blinn-Phong: ambient light, light from the sky, a headlight, and the sun with its highlight.
    n = normal.value
    point = viewport.position + direction * depth.value
    to_sun = -sun.axes.z
    to_camera = -direction.unit(Z)
    # The point is lifted by 2.5 pixels of the shadow map, so that a surface does not shadow itself.
    sunlight = _sun_visibility(sun, point + n * (2.5 * sun.position.norm() / sun.focal_length))
    diffuse = 0.42 + 0.1 * n.z + 0.2 * K.clip(n.dot(to_camera), 0.0) + 0.48 * sunlight * K.clip(n.dot(to_sun), 0.0)
    specular = 0.16 * sunlight * K.clip(n.dot((to_sun + to_camera).unit(Z)), 0.0) ** 16
    lightened = albedo.value * ALBEDO_SCALE + Vec3(ALBEDO_FLOOR, ALBEDO_FLOOR, ALBEDO_FLOOR)
    colour = lightened * diffuse + Vec3(specular, specular, specular)
    sky = _HORIZON + (_SKY - _HORIZON) * K.clip(-3.0 * to_camera.z, 0.0, 1.0)
    for channel, intensity in enumerate(colour + (sky - colour) * haze.value):
        picture[channel, row, column] = K.clip(intensity, 0.0, 1.0)


def _tile_colour(offset: Vec3) -> Vec3:
    """Return the colour of a chequerboard of 0.5 m tiles, at an offset from a tile's corner."""
    return choose((K.floor(2 * offset.x) + K.floor(2 * offset.y)) % 2.0 == 0, _DARK_TILE, _LIGHT_TILE)


def _sun_visibility(sun: Viewport, p_scene: Vec3) -> Scalar:
    """Return the share of sunlight that reaches a point, by 3 × 3 percentage-closer filtering of the shadow map."""
    p_sun = sun.to_camera_frame(p_scene)
    row, column = sun.project(p_sun)
    code = _depth_code(p_sun.z)
    height, width = sun.depths.shape
    is_in_map = (p_sun.z > 0) & (row > 1) & (row < height - 2) & (column > 1) & (column < width - 2)
    visibility = K.Var(1.0)
    with K.when(is_in_map):
        i = K.astype(K.rint(row), K.int32)
        j = K.astype(K.rint(column), K.int32)
        visibility.value = sum(sun.depths[i + di, j + dj] >= code for di in (-1, 0, 1) for dj in (-1, 0, 1)) / 9.0
    return visibility.value
