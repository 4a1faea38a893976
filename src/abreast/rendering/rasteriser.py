"""Kernels that draw triangles: a depth buffer, a shadow map from the sun, and a floor.

Positions are measured from the camera's target, so that float32 draws as well far from the origin as beside it.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Mat3, Vec3, Z, choose
from abreast.kernel import Scalar

FAR = 2**31 - 1  # in a depth buffer: nothing is there
_DEPTH_STEPS = 2.0**26  # for each doubling of the distance
_SKY, _HORIZON, _TILES = Vec3(0.72, 0.82, 0.94), Vec3(0.93, 0.95, 0.97), (Vec3(0.74, 0.77, 0.8), Vec3(0.82, 0.84, 0.87))


class View(NamedTuple):
    """A pinhole camera."""

    position: Vec3
    axes: Mat3  # right, down and forward
    focal: Any  # in pixels
    depths: Any  # (height, width)

    def ray(self, row: Scalar, column: Scalar) -> Vec3:
        """In the camera's axes, with a z of 1."""
        height, width = self.depths.shape
        return Vec3((column + 0.5 - 0.5 * width) / self.focal, (row + 0.5 - 0.5 * height) / self.focal, 1.0)

    def seen(self, point: Vec3) -> Vec3:
        return self.axes.apply_transposed(point - self.position)

    def pixel(self, seen: Vec3) -> tuple[Scalar, Scalar]:
        (height, width), scale = self.depths.shape, self.focal / seen.z
        return seen.y * scale + 0.5 * height - 0.5, seen.x * scale + 0.5 * width - 0.5


class Triangles(NamedTuple):
    corners: Any  # (n, 9), in their links' frames
    normals: Any  # (n, 9)
    colours: Any  # (n, 3)
    links: Any  # (n,)
    poses: Any  # (links, 4, 4)

    def pose(self, k: Scalar) -> Transform:
        link = self.links[k]
        x, y, z, position = (Vec3(*(self.poses[link, row, column] for row in range(3))) for column in range(4))
        return Transform(position, Mat3(x, y, z))

    @staticmethod
    def vectors(array: Any, k: Scalar) -> list[Vec3]:
        return [Vec3(*(array[k, start + axis] for axis in range(3))) for start in (0, 3, 6)]


class _Facet:
    """A triangle as a camera sees it. Working on rays, not on projected corners, needs no clipping."""

    def __init__(self, triangles: Triangles, k: Scalar, view: View) -> None:
        self._view, self.pose = view, triangles.pose(k)
        self._corners = a, b, c = [view.seen(self.pose.apply(p)) for p in Triangles.vectors(triangles.corners, k)]
        # Crossed with an edge instead of a second corner, so that a small, far triangle keeps its digits.
        self._sides = b.cross(c - b), c.cross(a - c), a.cross(b - a)
        self._volume = a.dot((b - a).cross(c - a))

    def weights(self, ray: Vec3) -> tuple[list[Scalar], Scalar]:
        """Of the corners, where the ray meets the triangle's plane, and the depth there."""
        weights = [side.dot(ray) for side in self._sides]
        scale = 1.0 / sum(weights)
        return [weight * scale for weight in weights], self._volume * scale

    def _may_be_seen(self) -> Scalar:
        """False if it is wholly behind the camera, or beyond one edge of the picture.

        A triangle that passes behind the camera has no bounds in the picture, so it is tried at every pixel.
        A terrain has a whole line of those.
        """
        (height, width), focal = self._view.depths.shape, self._view.focal
        inward = [Z, *(Vec3(x * focal, 0.0, 0.5 * width) for x in (-1.0, 1.0))]
        inward += [Vec3(0.0, y * focal, 0.5 * height) for y in (-1.0, 1.0)]
        a, b, c = self._corners
        return functools.reduce(operator.and_, ((n.dot(a) > 0) | (n.dot(b) > 0) | (n.dot(c) > 0) for n in inward))

    def pixels(self) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        """A traced loop over the row, the column and the depth code of each pixel that it covers."""
        view, depths = self._view, [corner.z for corner in self._corners]
        nearest = K.minimum(K.minimum(*depths[:2]), depths[2])
        spans = []
        for (a, b, c), length in zip(zip(*map(view.pixel, self._corners), strict=True), view.depths.shape, strict=True):
            low = K.where(nearest > 0, -K.floor(0.01 - K.minimum(K.minimum(a, b), c)), 0.0)
            high = K.where(nearest > 0, K.floor(0.01 + K.maximum(K.maximum(a, b), c)) + 1.0, length)
            spans.append([K.where(x > 0, K.where(x < length, x, length), 0.0).astype(K.int32) for x in (low, high)])
        (top, bottom), (left, right) = spans
        for row in K.loop(top, K.where(self._may_be_seen() & (right > left), bottom, top)):
            for column in K.loop(left, right):
                (u, v, w), depth = self.weights(view.ray(row, column))
                with K.when((u > -1e-4) & (v > -1e-4) & (w > -1e-4) & (depth > 1e-4)):
                    yield row, column, _depth_code(depth)


def _depth_code(depth: Scalar) -> Scalar:
    """An integer that grows with the depth, for atomic_min."""
    return (K.clip(K.log(depth) * (1 / math.log(2)), -30.0, 30.0) * _DEPTH_STEPS).astype(K.int32)


@K.kernel
def draw_depths(triangles: Triangles, view: View) -> None:
    for row, column, code in _Facet(triangles, K.index(), view).pixels():
        with K.when(code < view.depths[row, column]):
            view.depths.atomic_min((row, column), code)


@K.kernel
def draw_owners(triangles: Triangles, view: View, owners: K.Array) -> None:
    """Which triangle is nearest at each pixel. Of equals, the last."""
    for row, column, code in _Facet(triangles, K.index(), view).pixels():
        with K.when(code == view.depths[row, column]):
            owners.atomic_max((row, column), K.index())


def _sunlight(sun: View, point: Vec3) -> Scalar:
    """The share of it that reaches the point, from nine places in the shadow map."""
    seen = sun.seen(point)
    (row, column), code, (height, width) = sun.pixel(seen), _depth_code(seen.z), sun.depths.shape
    inside = (seen.z > 0) & (row > 1) & (row < height - 2) & (column > 1) & (column < width - 2)
    lit = K.Var(1.0)
    with K.when(inside):
        row, column = K.rint(row).astype(K.int32), K.rint(column).astype(K.int32)
        lit.value = sum(sun.depths[row + i, column + j] >= code for i in (-1, 0, 1) for j in (-1, 0, 1)) / 9.0
    return lit.value


@K.kernel
def shade(triangles: Triangles, view: View, sun: View, owners: K.Array, floor: Vec3, picture: K.Array) -> None:
    """`floor` is a corner of one of its tiles. One lane does one pixel."""
    width = view.depths.shape[1]
    row, column = K.index() // width, K.index() % width
    ray = view.ray(row, column)
    direction, owner = view.axes.apply(ray), owners[row, column]
    to_floor = (floor.z - view.position.z) / direction.z
    to_floor = K.where((to_floor > 0) & (direction.z < 0), to_floor, math.inf)
    depth, normal = K.Var(K.clip(to_floor, high=1e4)), K.Var(Z)
    tile = view.position + direction * depth.value - floor
    paint = K.Var(choose((K.floor(2 * tile.x) + K.floor(2 * tile.y)) % 2.0 == 0, *_TILES))
    haze = K.Var(1.0 - K.exp(-((0.1 * depth.value / view.position.norm()) ** 2)))
    with K.when(owner >= 0):
        facet = _Facet(triangles, owner, view)
        weights, own_depth = facet.weights(ray)
        with K.when(own_depth < to_floor):
            corners = zip(Triangles.vectors(triangles.normals, owner), weights, strict=True)
            outward = facet.pose.rotation.apply(sum((own * weight for own, weight in corners), Vec3())).unit(Z)
            normal.value, depth.value, haze.value = (
                choose(outward.dot(direction) > 0, -outward, outward),
                own_depth,
                0.0,
            )
            paint.value = Vec3(*(triangles.colours[owner, k] for k in range(3)))
    n, point, to_sun = normal.value, view.position + direction * depth.value, -sun.axes.z
    to_eye = -direction.unit(Z)
    lit = _sunlight(sun, point + n * (2.5 * sun.position.norm() / sun.focal))
    light = 0.42 + 0.1 * n.z + 0.2 * K.clip(n.dot(to_eye), 0.0) + 0.48 * lit * K.clip(n.dot(to_sun), 0.0)
    glint = 0.16 * lit * K.clip(n.dot((to_sun + to_eye).unit(Z)), 0.0) ** 16
    # Near-black paint would hide its shape.
    colour = (paint.value * 0.88 + Vec3(0.1, 0.1, 0.1)) * light + Vec3(glint, glint, glint)
    sky = _HORIZON + (_SKY - _HORIZON) * K.clip(-3.0 * to_eye.z, 0.0, 1.0)
    for k, channel in enumerate(colour + (sky - colour) * haze.value):
        picture[k, row, column] = K.clip(channel, 0.0, 1.0)
