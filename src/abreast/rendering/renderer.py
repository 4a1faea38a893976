"""This module is the host side of drawing a picture: it packs a model's triangles and launches the rasteriser."""

import math
import weakref
from collections.abc import Mapping

import numpy as np

from abreast.geometry.pose import Pose
from abreast.geometry.vector import Mat3, Vec3
from abreast.rendering import rasteriser
from abreast.rendering.camera import Camera
from abreast.rendering.rasteriser import TriangleSoup, Viewport
from abreast.rendering.visual_model import LinkMesh, VisualModel

_SUPERSAMPLING = 2  # samples along each side of a pixel
_SHADOW_MAP_SIZE = 1024  # pixels along each side
SUN = Camera(azimuth=-0.4, elevation=1.0, vertical_field_of_view=0.2)
_COS_CREASE_ANGLE = math.cos(math.radians(35))  # Faces that meet more sharply are not shaded as one surface.
_BACKDROP_DEPTH_IN_SPACE = 20.0  # metres

# Each model's triangles are packed once for each kind of shapes, and again when other objects are chosen.
_PackedChoice = tuple[Mapping[int, int], TriangleSoup]
_triangle_soups: weakref.WeakKeyDictionary[VisualModel, dict[str, _PackedChoice]] = weakref.WeakKeyDictionary()


def draw_picture(
    visual_model: VisualModel,
    qpos: np.ndarray,
    mocap_poses: Mapping[str, Pose],
    *,
    camera: Camera,
    width: int,
    height: int,
    shapes: str,
    in_space: bool,
    choices: Mapping[int, int],
) -> np.ndarray:
    """Return (height, width, 3) RGB bytes that show the model's "visual" or "collision" shapes at `qpos`.

    A model without a floor gets one as a backdrop. With `in_space`, that backdrop is far below the model. `choices`
    has the index of the object to draw for each link that is a set of objects.
    """
    meshes = [mesh for mesh in visual_model.meshes(shapes) if mesh.option in (None, choices.get(mesh.link, 0))]
    soups = _triangle_soups.setdefault(visual_model, {})
    if shapes not in soups or soups[shapes][0] != choices:
        soups[shapes] = choices, _pack_triangles(meshes)

    bounds = visual_model.bounding_box(qpos)
    camera = camera.framing(bounds, width / height)
    origin = np.asarray(camera.target, float)  # of the rasteriser's scene frame
    T_scene_links = visual_model.link_poses(qpos, mocap_poses).matrix()
    T_scene_links[:, :3, 3] -= origin
    triangles = soups[shapes][1]._replace(link_poses=T_scene_links.astype(np.float32))
    viewport = _empty_viewport(camera, origin, _SUPERSAMPLING * height, _SUPERSAMPLING * width)
    sun = _empty_viewport(SUN.framing(bounds), origin, _SHADOW_MAP_SIZE, _SHADOW_MAP_SIZE)

    ground_height = visual_model.ground_height(bounds)
    if visual_model.floor_height is None:
        # The backdrop must not hide a hollow in a terrain.
        terrain_bottoms = [mesh.vertices[:, 2].min() - 0.01 for mesh in meshes if mesh.link == 0]
        ground_height = min([ground_height, *terrain_bottoms])
        if in_space:
            ground_height -= _BACKDROP_DEPTH_IN_SPACE
    # The tiles repeat every metre, so they stay fixed in the world while the camera moves.
    tile_corner = Vec3(-origin[0] % 1.0, -origin[1] % 1.0, ground_height - origin[2])

    count = len(triangles.links)
    triangle_ids = np.full(viewport.depths.shape, -1, np.int32)
    samples = np.empty((3, *triangle_ids.shape), np.float32)
    rasteriser.draw_depths.launch(count, triangles, viewport)
    rasteriser.draw_depths.launch(count, triangles, sun)
    rasteriser.draw_triangle_ids.launch(count, triangles, viewport, triangle_ids)
    rasteriser.shade.launch(triangle_ids.size, triangles, viewport, sun, triangle_ids, tile_corner, samples)
    return _resolve(samples)


def _resolve(samples: np.ndarray) -> np.ndarray:
    """Average the samples of each pixel, and turn (3, rows, columns) floats into (height, width, 3) bytes."""
    step = _SUPERSAMPLING
    # Strided views are added, because NumPy reduces slowly over short axes.
    first, *others = (samples[:, i::step, j::step] for i, j in np.ndindex(step, step))
    total = sum(others, start=first)
    return np.ascontiguousarray(np.moveaxis(total * (255 / step**2) + 0.5, 0, -1), np.uint8)


def _empty_viewport(camera: Camera, origin: np.ndarray, height: int, width: int) -> Viewport:
    """Return the camera relative to `origin`, with a depth buffer in which nothing has been drawn."""
    return Viewport(
        position=Vec3(*(camera.position() - origin).tolist()),
        axes=Mat3(*(Vec3(*axis) for axis in camera.axes().tolist())),
        focal_length=height / 2 / math.tan(camera.vertical_field_of_view / 2),
        depths=np.full((height, width), rasteriser.EMPTY_DEPTH, np.int32),
    )


def _pack_triangles(meshes: list[LinkMesh]) -> TriangleSoup:
    """Return the meshes' triangles as the rasteriser's arrays. The links' poses are filled in for each picture."""
    if not meshes:  # One triangle of no area stands in, so that no array is empty.
        meshes = [LinkMesh(0, np.zeros((1, 3)), np.zeros((1, 3), int), (0.0,) * 4)]
    corners = [mesh.vertices[mesh.faces] for mesh in meshes]
    normals = [_corner_normals(mesh_corners) for mesh_corners in corners]
    counts = [len(mesh.faces) for mesh in meshes]
    # In column-major order, the triangles of neighbouring lanes are adjacent in memory.
    return TriangleSoup(
        corners=np.asfortranarray(np.concatenate(corners).reshape(-1, 9), np.float32),
        normals=np.asfortranarray(np.concatenate(normals).reshape(-1, 9), np.float32),
        colours=np.asfortranarray(np.repeat([mesh.colour[:3] for mesh in meshes], counts, axis=0), np.float32),
        links=np.repeat([mesh.link for mesh in meshes], counts).astype(np.int32),
        link_poses=None,
    )


def _corner_normals(corners: np.ndarray) -> np.ndarray:
    """Return (3 n, 3), a unit normal at each corner of the triangles `corners`, which is (n, 3, 3).

    A corner takes the mean normal of the faces that meet there, unless its face's normal is beyond the crease angle
    from that mean.
    """
    face_normals = _normalise(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    flat = np.repeat(face_normals, 3, axis=0)
    # An STL file shares no vertices, so corners are matched by position. Irrational weights hash it to one number.
    hashes = corners.reshape(-1, 3).round(6) @ [1.0, math.pi * 1e2, math.e * 1e4]
    _, vertex_ids = np.unique(hashes, return_inverse=True)
    vertex_sums = np.stack([np.bincount(vertex_ids, component) for component in flat.T], axis=1)
    smooth = _normalise(vertex_sums[vertex_ids])
    return np.where((smooth * flat).sum(1, keepdims=True) > _COS_CREASE_ANGLE, smooth, flat)


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
