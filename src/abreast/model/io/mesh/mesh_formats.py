"""Reading the triangles and colours of STL, OBJ, COLLADA, PLY and GLB files."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.model.io.mesh.mesh_integrity import (
    MAX_TRIANGLES,
    STL_HEADER_BYTES,
    STL_TRIANGLE_BYTES,
    is_text_ply,
    is_text_stl,
    read_complete_mesh,
    stl_triangle_count,
)
from abreast.model.io.mesh.obj import read_materials, read_obj
from abreast.model.io.text import decode
from abreast.model.io.tinyxml import decode_xml, to_standard_xml

READERS_VERSION = 3  # Raise it when some file reads differently, since what is made from meshes is cached.
_FORMATS = ("stl", "obj", "dae", "ply", "glb")
# pycollada refuses a file, or drops a part, for a fault in any of these. Shapes are read without them.
_COLLADA_APPEARANCE = re.compile(
    r"<(bind_material|(?:library|instance)_(?:image|effect|material|light|camera|animation)s?)\b[^<>]*?"
    r"(?:/>|>.*?(?:</\1\s*>|\Z))",
    re.DOTALL,
)

Colour = tuple[float, ...]  # It is red, green, blue and alpha, each from 0 to 1.
MeshPiece = tuple[np.ndarray, np.ndarray, Colour | None]  # It is vertices (n, 3), triangles (m, 3) and their colour.


def read_pieces(path: Path, coloured: bool) -> list[MeshPiece]:
    """Return a file's triangles, grouped by colour. Unless `coloured`, no materials or textures are read."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise AbreastError(f"{path} is not in a known mesh format. Convert it to one of {', '.join(_FORMATS)}.")
    content = read_complete_mesh(path)
    try:
        if kind == "stl":
            pieces = _stl_pieces(content)
        elif kind == "obj":
            pieces = _obj_pieces(path, content, coloured)
        else:
            pieces = _trimesh_pieces(path, kind, content, coloured)
        _check_triangle_count(sum(len(faces) for _, faces, _ in pieces))
        return [_checked_and_compacted(*piece) for piece in pieces]
    except Exception as error:  # The mesh libraries raise every kind of exception for a damaged file.
        raise AbreastError(f"{path} cannot be read as a mesh: {error}. Export it again.") from None


def _checked_and_compacted(vertices: np.ndarray, faces: np.ndarray, colour: Colour | None) -> MeshPiece:
    """Return the piece without unused vertices, after checking its indices and coordinates."""
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(f"a face uses a vertex that is not among its {len(vertices):,}")
    used, faces = np.unique(faces, return_inverse=True)
    if not (abs(vertices[used]) < 1e12).all():
        raise ValueError("a vertex is not finite")
    return vertices[used], faces.reshape(-1, 3).astype(np.int32), colour


def _check_triangle_count(count: int) -> None:
    if not 0 < count <= MAX_TRIANGLES:
        raise ValueError(f"it has {count:,} triangles, and needs from 1 to {MAX_TRIANGLES:,}")


def _stl_pieces(content: bytes) -> list[MeshPiece]:
    if is_text_stl(content):
        vertices = np.array(re.findall(rb"(?i)[\r\n][ \t]*vertex\s+(\S+)\s+(\S+)\s+(\S+)", content), float)
        if len(vertices) != 3 * content.lower().count(b"endfacet"):
            raise ValueError("a facet does not have three vertices")
    elif len(content) == STL_HEADER_BYTES + STL_TRIANGLE_BYTES * stl_triangle_count(content):
        _check_triangle_count(stl_triangle_count(content))
        vertices = np.frombuffer(content, "(3,)<f4, (3,3)<f4, <u2", offset=STL_HEADER_BYTES)["f1"].astype(float)
    else:
        raise ValueError("it is neither a text STL, nor as long as a binary one with its header would be")
    return [(vertices.reshape(-1, 3), np.arange(vertices.size // 3).reshape(-1, 3), None)]


def _obj_pieces(path: Path, content: bytes, coloured: bool) -> list[MeshPiece]:
    """Return a piece for each material. A material with a texture takes the texture's mean colour."""
    vertices, triangles, libraries = read_obj(decode(content))
    colours = {}
    for name, (colour, texture) in read_materials(path.parent, libraries if coloured else []).items():
        colours[name] = colour
        if texture and name in triangles and texture.is_file():
            with contextlib.suppress(ImportError, OSError):
                from PIL import Image

                with Image.open(texture) as image:
                    colours[name] = _mean_colour(image)
    return [(vertices, faces, colours.get(name)) for name, faces in triangles.items()]


def _trimesh_pieces(path: Path, kind: str, content: bytes, coloured: bool) -> list[MeshPiece]:
    """Return a piece for each node of a COLLADA, PLY or GLB file, with the node's transform and units applied."""
    import trimesh  # It takes most of a second to import.

    source = content
    if kind == "dae":
        text = to_standard_xml(decode_xml(content))
        source = (text if coloured else _COLLADA_APPEARANCE.sub("", text)).encode()
    elif kind == "ply" and is_text_ply(content):
        source = "\n".join(filter(str.strip, decode(content).splitlines())).encode()
    resolver = trimesh.resolvers.FilePathResolver(str(path))
    options = {"process": False, "skip_materials": not coloured, "ignore_broken": False}
    try:
        scene = trimesh.load_scene(io.BytesIO(source), kind, resolver, **options)
    except Exception:
        if coloured:  # A broken material costs only the colours.
            return _trimesh_pieces(path, kind, content, coloured=False)
        raise
    pieces = []
    for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry):
        mesh = scene.geometry[name]
        if len(getattr(mesh, "faces", ())):  # A scene may hold lines and points too.
            metres_per_unit = trimesh.units.unit_conversion(mesh.units or "meters", "meters") if kind == "dae" else 1.0
            vertices = (np.asarray(mesh.vertices, float) @ matrix[:3, :3].T + matrix[:3, 3]) * metres_per_unit
            faces = np.asarray(mesh.faces)
            if np.linalg.det(matrix) < 0:  # A reflection reverses the winding.
                faces = faces[:, ::-1]
            pieces.append((vertices, faces, _colour(mesh.visual) if coloured else None))
    return pieces


def _colour(visual: Any) -> Colour | None:
    """Return one colour for a trimesh visual, from its texture, its material or its vertices."""
    material = getattr(visual, "material", None)
    if material is None:
        return tuple((visual.main_color / 255).tolist()) if visual is not None and visual.defined else None
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is not None and min(image.size) > 2:  # trimesh puts a 2×2 image in place of a missing one.
        return _mean_colour(image)
    return (*(material.main_color[:3] / 255).tolist(), 1.0)


def _mean_colour(texture: Any) -> Colour:
    return (*(np.asarray(texture.convert("RGB").resize((16, 16))).mean((0, 1)) / 255).tolist(), 1.0)
