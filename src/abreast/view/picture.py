"""`ab.render`: a picture of one world."""

import math
import weakref
from typing import Any

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError, whole_number
from abreast.geometry.vector import Mat3, Vec3
from abreast.rendering import rasteriser
from abreast.rendering.camera import Camera
from abreast.rendering.figure import Figure, Part, held_of, model_of, qpos_of

_SAMPLES = 2  # along each side of a pixel
_SHADOW_PIXELS = 1024
_SUN = Camera(azimuth=-0.4, elevation=1.0, vertical_field_of_view=0.2)
_CREASE = math.cos(math.radians(35))  # Faces that meet more sharply than this are not shaded as one surface.

_triangles: weakref.WeakKeyDictionary[Figure, dict[str, rasteriser.Triangles]] = weakref.WeakKeyDictionary()


def render(
    source: Any,
    world: int = 0,
    *,
    width: int = 640,
    height: int = 480,
    camera: Camera | None = None,
    shapes: str = "visual",
    qpos: Any = None,
) -> np.ndarray:
    """A picture as (height, width, 3) RGB bytes, drawn on the CPU.

    Args:
        source: a `Sim`, an environment, or a `Model`, which is shown in its first keyframe.
        shapes: "visual" or "collision".
        qpos: draw the robot in this state instead.
    """
    model = model_of(source)
    figure, worlds = Figure.of(model), len(getattr(source, "qpos", [0]))
    world = whole_number("world", world, 0, worlds - 1)
    width, height = whole_number("width", width, 1, 4096), whole_number("height", height, 1, 4096)
    qpos = finite_array("The world's qpos", qpos_of(source, slice(world, world + 1))[0] if qpos is None else qpos)
    if qpos.shape != (model.nq,):
        raise AbreastError(f"qpos needs {model.nq} numbers, but has shape {qpos.shape}.")
    if not isinstance(camera or Camera(), Camera):
        raise AbreastError(f"camera= takes an ab.Camera, not {type(camera).__name__}.")
    if shapes not in _triangles.setdefault(figure, {}):
        _triangles[figure][shapes] = _as_triangles(figure.parts(shapes))
    bounds, poses = figure.bounds(qpos), figure.poses(qpos, held_of(source, world)).matrix()
    camera, sun = (camera or Camera()).framing(bounds, width / height), _SUN.framing(bounds)
    origin = np.asarray(camera.target, float)
    poses[:, :3, 3] -= origin
    triangles = _triangles[figure][shapes]._replace(poses=poses.astype(np.float32))
    view = _view(camera, origin, _SAMPLES * height, _SAMPLES * width)
    light, owners = _view(sun, origin, _SHADOW_PIXELS, _SHADOW_PIXELS), np.full(view.depths.shape, -1, np.int32)
    count, picture = len(triangles.links), np.empty((3, *owners.shape), np.float32)
    rasteriser.draw_depths.launch(count, triangles, view)
    rasteriser.draw_depths.launch(count, triangles, light)
    rasteriser.draw_owners.launch(count, triangles, view, owners)
    level = min(bounds[0, 2], 0.0) if figure.floor is None else figure.floor
    if figure.floor is None:  # The backdrop must not hide a hollow in a terrain.
        level = min([level, *(part.vertices[:, 2].min() - 0.01 for part in figure.parts(shapes) if not part.link)])
    if figure.floor is None and source is not model and not model.source.compiled.opt.gravity.any():
        level -= 20.0  # In space it is only a backdrop.
    floor = Vec3(-origin[0] % 1.0, -origin[1] % 1.0, level - origin[2])
    rasteriser.shade.launch(owners.size, triangles, view, light, owners, floor, picture)
    total: Any = sum(picture[:, i::_SAMPLES, j::_SAMPLES] for i in range(_SAMPLES) for j in range(_SAMPLES))
    return np.ascontiguousarray(np.moveaxis(total * (255 / _SAMPLES**2) + 0.5, 0, -1), np.uint8)


def _view(camera: Camera, origin: np.ndarray, height: int, width: int) -> rasteriser.View:
    axes, focal = (
        Mat3(*(Vec3(*axis) for axis in camera.axes().tolist())),
        height / 2 / math.tan(camera.vertical_field_of_view / 2),
    )
    depths = np.full((height, width), rasteriser.FAR, np.int32)
    return rasteriser.View(Vec3(*(camera.position() - origin).tolist()), axes, focal, depths)


def _as_triangles(parts: list[Part]) -> rasteriser.Triangles:
    parts = parts or [Part(0, np.zeros((1, 3)), np.zeros((1, 3), int), (0.0,) * 4)]
    corners = [part.vertices[part.faces] for part in parts]
    counts = [len(part.faces) for part in parts]
    arrays = (np.concatenate(own).reshape(-1, 9) for own in (corners, list(map(_corner_normals, corners))))
    colours = np.repeat([part.colour[:3] for part in parts], counts, axis=0)
    floats = (np.asfortranarray(array, np.float32) for array in (*arrays, colours))
    return rasteriser.Triangles(*floats, np.repeat([part.link for part in parts], counts).astype(np.int32), None)  # type: ignore[call-arg]


def _corner_normals(corners: np.ndarray) -> np.ndarray:
    """Smooth across gentle edges. Corners are matched by position, since an STL shares none."""
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    flat = np.repeat(areas / np.linalg.norm(areas, axis=1, keepdims=True).clip(1e-30), 3, axis=0)
    places = np.unique(corners.reshape(-1, 3).round(6) @ [1.0, math.pi * 1e2, math.e * 1e4], return_inverse=True)[1]
    smooth = np.stack([np.bincount(places, column) for column in flat.T], axis=1)[places]
    smooth = smooth / np.linalg.norm(smooth, axis=1, keepdims=True).clip(1e-30)
    return np.where((smooth * flat).sum(1, keepdims=True) > _CREASE, smooth, flat)
