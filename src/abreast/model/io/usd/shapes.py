"""USD's geometric prims as shapes in their links' frames, and the colours of those that are seen."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from pxr import Gf, Usd, UsdGeom, UsdShade

from abreast.geometry.pose import Pose
from abreast.model.description import LinkShape
from abreast.model.io.mesh.mesh_integrity import MAX_TRIANGLES
from abreast.model.io.mesh.meshes import MeshData
from abreast.model.io.mesh.obj import triangulate
from abreast.model.io.usd.stage import Prim

SHAPE_TYPES = ("Mesh", "Cube", "Sphere", "Cylinder", "Cylinder_1", "Capsule", "Capsule_1", "Cone", "Plane")

# These rotations turn z, which is the axis of abreast's shapes, onto each axis of a prim.
_Z_ONTO = {"X": Pose(wxyz=(1, 0, 1, 0)), "Y": Pose(wxyz=(1, -1, 0, 0)), "Z": Pose()}
_TOLERANCE = 1e-4  # Scales that differ by less than this share count as equal.
_COLOUR_INPUTS = ("diffuseColor", "diffuse_color_constant", "base_color", "diffuse_reflection_color")


def read_shape(prim: Prim) -> LinkShape | None:
    """Return a prim's shape in the frame of its body, or None if it has no size.

    A primitive becomes a mesh if abreast has no such shape, as with a cone or a cylinder that is scaled to an ellipse.
    """
    has_axis = prim.type not in ("Mesh", "Cube", "Sphere")
    turn = _Z_ONTO[prim.token("axis", _Z_ONTO, "Z") if has_axis else "Z"]
    pose = prim.pose_in_body() @ turn
    stretch = _stretch(prim, turn)
    scale = np.linalg.norm(stretch, axis=0)
    if prim.type == "Plane":
        if any("PhysicsCollisionAPI" in each.schemas for each in prim.lineage()):
            return LinkShape("plane", (), pose)  # Only a plane that collides is endless.
        sides = [prim.number(name, 2.0, 0) for name in ("width", "length")]
        return LinkShape("box", tuple((scale * [*sides, 1e-4 * max(sides)]).tolist()), pose)
    if prim.type == "Mesh":
        points, faces, _ = _triangles(prim)
        return _mesh_shape(pose, points, faces, stretch) if len(faces) and scale.all() else None

    is_sheared = abs(abs(stretch) - np.diag(scale)).max() > _TOLERANCE * scale.max()
    is_round = math.isclose(scale[0], scale[1], rel_tol=_TOLERANCE)
    if prim.type == "Cube":
        kind, size = "box", np.full(3, prim.number("size", 2.0, 0))
    elif prim.type == "Sphere":
        kind, size = "ellipsoid", np.full(3, prim.number("radius", 1.0, 0))
    else:
        return _axial_shape(prim, pose, stretch, is_round, is_sheared)
    if not (size * scale).all():
        return None
    if is_sheared:
        return _mesh_shape(pose, *LinkShape(kind, tuple(size), pose).primitive().triangles(), stretch)
    if kind == "ellipsoid" and is_round and math.isclose(scale[0], scale[2], rel_tol=_TOLERANCE):
        return LinkShape("sphere", (float(size[0] * scale[0]),), pose)
    return LinkShape(kind, tuple((size * scale).tolist()), pose)


def _stretch(prim: Prim, turn: Pose) -> np.ndarray:
    """Return the scale and shear (3, 3) that remain of a prim's transform once its pose is taken out."""
    return (prim.pose @ turn).matrix()[:3, :3].T @ prim.matrix[:3, :3] @ turn.matrix()[:3, :3]


def _axial_shape(prim: Prim, pose: Pose, stretch: np.ndarray, is_round: bool, is_sheared: bool) -> LinkShape | None:
    """Return a capsule, a cylinder or a cone. As in PhysX, a capsule keeps its round ends, however it is scaled."""
    kind = prim.type.removesuffix("_1").lower()
    default_radius = 0.5 if kind == "capsule" else 1.0
    bottom = prim.number("radiusBottom radius", default_radius, 0)
    top = 0.0 if kind == "cone" else prim.number("radiusTop radius", default_radius, 0)
    height = prim.number("height", 2 * default_radius, 0)
    scale = np.linalg.norm(stretch, axis=0).tolist()
    if not (max(bottom, top) and all(scale) and (height or kind == "capsule")):
        return None
    if bottom == top and not is_sheared and (is_round or kind == "capsule"):
        radius = bottom * max(scale[:2])
        return LinkShape(kind, (radius, height * scale[2]), pose) if height else LinkShape("sphere", (radius,), pose)
    if kind == "capsule":
        end = LinkShape("sphere", (1.0,), pose).primitive().triangles()[0]
    else:
        angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        end = np.c_[np.cos(angles), np.sin(angles), np.zeros(32)]
    offset = np.array([0, 0, height / 2])
    return _mesh_shape(pose, *convex_hull(np.r_[bottom * end - offset, top * end + offset]).read(), stretch)


def convex_hull(points: np.ndarray) -> MeshData:
    """Return the hull of points that span a volume, with its faces outward."""
    from trimesh.convex import convex_hull

    size = np.ptp(points, axis=0).max()  # trimesh merges vertices within an absolute distance.
    hull = convex_hull(points / size)
    return MeshData(np.array(hull.vertices) * size, np.array(hull.faces, np.int32))


def _mesh_shape(pose: Pose, points: np.ndarray, faces: np.ndarray, stretch: np.ndarray) -> LinkShape:
    """Return the stretched mesh, without the points that no face uses."""
    used, renumbered = np.unique(faces, return_inverse=True)
    faces = renumbered.reshape(-1, 3)[:, :: -1 if np.linalg.det(stretch) < 0 else 1]
    return LinkShape("mesh", (), pose, MeshData(points[used] @ stretch.T, faces.astype(np.int32)))


def _triangles(prim: Prim) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a mesh's points (n, 3), its triangles (m, 3), and the index of the polygon that each comes from."""
    points = prim.numbers("points", np.zeros((0, 3)))
    counts = prim.numbers("faceVertexCounts", ()).astype(int).ravel()
    indices = prim.numbers("faceVertexIndices", ()).astype(int).ravel()
    in_range = not len(indices) or (points.shape[1:] == (3,) and 0 <= indices.min() <= indices.max() < len(points))
    if counts.sum() != len(indices) or (counts < 0).any() or not in_range:
        raise prim.error("its points, faceVertexCounts and faceVertexIndices do not fit each other.")
    if (counts - 2).sum() > MAX_TRIANGLES:
        raise prim.error(f"it has {(counts - 2).sum():,} triangles, and the limit is {MAX_TRIANGLES:,}.")
    starts = np.cumsum(counts) - counts
    faces = [np.zeros((0, 3), int)]
    sources = [np.zeros(0, int)]
    for count in np.unique(counts[counts > 2]):
        polygons = np.flatnonzero(counts == count)
        try:
            faces.append(triangulate(points, indices[starts[polygons, None] + np.arange(count)]))
        except ValueError as error:
            raise prim.error(f"{error}.") from None
        sources.append(polygons.repeat(count - 2))
    winding = -1 if prim.get("orientation") == "leftHanded" else 1
    return points, np.concatenate(faces)[:, ::winding], np.concatenate(sources)


def visual_shapes(prim: Prim) -> Iterator[LinkShape]:
    """Yield a prim's shape with its colour if it is seen. A mesh gives a shape for each material that it has."""
    imageable = UsdGeom.Imageable(prim.usd)
    if imageable.ComputePurpose() in ("guide", "proxy") or imageable.ComputeVisibility() == "invisible":
        return
    subsets = UsdShade.MaterialBindingAPI(prim.usd).GetMaterialBindSubsets() if prim.type == "Mesh" else []
    if not subsets:
        if shape := read_shape(prim):
            yield dataclasses.replace(shape, rgba=_material_colour(prim.usd) or _display_colour(prim))
        return
    points, faces, polygons = _triangles(prim)
    owners = np.zeros(len(faces), int)
    for number, subset in enumerate(subsets, 1):
        owners[np.isin(polygons, np.array(subset.GetIndicesAttr().Get() or ()))] = number
    for number in np.unique(owners):
        shape = _mesh_shape(prim.pose_in_body(), points, faces[owners == number], _stretch(prim, Pose()))
        painted = subsets[number - 1].GetPrim() if number else prim.usd
        yield dataclasses.replace(shape, rgba=_material_colour(painted) or _display_colour(prim))


def _material_colour(usd: Usd.Prim) -> tuple[float, ...] | None:
    """Return the constant colour of the bound material, whose shader may be USD's preview surface or an MDL one."""
    material = UsdShade.MaterialBindingAPI(usd).ComputeBoundMaterial()[0]
    for part in Usd.PrimRange(material.GetPrim(), Usd.TraverseInstanceProxies()) if material else ():
        for name in _COLOUR_INPUTS:
            if isinstance(colour := _input_value(part, name), (Gf.Vec3f, Gf.Vec3d)):
                opacity = _input_value(part, "opacity")
                return (*np.clip(colour, 0, 1).tolist(), opacity if isinstance(opacity, float) else 1.0)
    return None


def _input_value(usd: Usd.Prim, name: str) -> object:
    shader_input = UsdShade.ConnectableAPI(usd).GetInput(name)
    sources = shader_input.GetValueProducingAttributes() if shader_input else []
    return sources[0].Get() if sources else None


def _display_colour(prim: Prim) -> tuple[float, ...] | None:
    def mean(name: str) -> np.ndarray | None:
        values = UsdGeom.PrimvarsAPI(prim.usd).FindPrimvarWithInheritance(name).Get()
        return None if values is None or not np.size(values) else np.atleast_1d(values).mean(0).clip(0, 1)

    colour = mean("displayColor")
    opacity = mean("displayOpacity")
    if colour is None or colour.shape != (3,):
        return None
    return (*colour.tolist(), 1.0 if opacity is None else float(opacity.mean()))
