"""Planes, balls and boxes, with their distances, depth images and lidar scans in closed form."""

import numpy as np

import abreast as ab

INTRINSICS = (150.0, 155.0, 81.3, 58.6)
SHAPE = (120, 163)  # The last group of lanes in a row is partly filled.
CAMERA = ab.Pose([-0.7, 0.03, 0.9], [0.27, -0.65, 0.66, -0.28])  # It looks along x and down, at about the origin.


class Plane:
    """The half-space below normal · x = offset."""

    def __init__(self, normal, offset):
        self.normal = np.divide(normal, np.linalg.norm(normal))
        self.offset = offset

    def distance(self, points):
        return points @ self.normal - self.offset

    def hit(self, origin, rays):
        with np.errstate(divide="ignore"):
            along = -self.distance(origin) / (rays @ self.normal)
        return np.where(along > 0, along, np.inf)


class Ball:
    def __init__(self, centre, radius):
        self.centre = np.array(centre, float)
        self.radius = radius

    def distance(self, points):
        return np.linalg.norm(points - self.centre, axis=-1) - self.radius

    def hit(self, origin, rays):
        offset = self.centre - origin
        square, toward = (rays * rays).sum(-1), rays @ offset
        discriminant = toward**2 - square * (offset @ offset - self.radius**2)
        return np.where((discriminant > 0) & (toward > 0), (toward - np.sqrt(abs(discriminant))) / square, np.inf)


class Slab:
    """A box along the world's axes."""

    def __init__(self, low, high):
        self.corners = np.array([low, high], float)

    def hit(self, origin, rays):
        with np.errstate(divide="ignore"):
            crossings = [(corner - origin) / rays for corner in self.corners]
        enters, leaves = np.minimum(*crossings).max(-1), np.maximum(*crossings).min(-1)
        return np.where((enters > 0) & (enters < leaves), enters, np.inf)


def first_hits(shapes, pose, rays):
    """Returns the multiple of each ray, in the frame of `pose`, at which it first meets a shape."""
    in_world = rays @ pose.matrix()[:3, :3].T
    return np.min([np.full(rays.shape[:-1], np.inf), *(shape.hit(pose.position, in_world) for shape in shapes)], 0)


def depth_image(shapes, pose=CAMERA):
    fx, fy, cx, cy = INTRINSICS
    row, column = np.indices(SHAPE)
    return first_hits(shapes, pose, np.stack([(column - cx) / fx, (row - cy) / fy, np.ones(SHAPE)], axis=-1))


def lidar_scan(shapes, pose, elevations):
    """Returns points in the lidar's frame. A beam that meets nothing ends 50 m away."""
    azimuth, elevation = (angles.ravel() for angles in np.meshgrid(np.radians(np.arange(0, 360, 0.4)), elevations))
    rays = np.c_[np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    return rays * first_hits(shapes, pose, rays).clip(None, 50)[:, None]
