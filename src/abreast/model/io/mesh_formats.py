"""Reading mesh files: whole, or not at all."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.files import read_for_user
from abreast.model.io import xml
from abreast.model.io.obj import cut_end, read_materials, read_obj

MAX_MESH_BYTES = 512 * 2**20
MAX_TRIANGLES = 5_000_000
READERS_VERSION = 3  # Raise it when some file reads differently, since what is made from meshes is cached.
_FORMATS = ("stl", "obj", "dae", "ply", "glb")
# pycollada refuses a file, or drops a part, for a fault in any of these. Shapes are read without them.
_DAE_LOOKS = re.compile(
    r"<(bind_material|(?:library|instance)_(?:image|effect|material|light|camera|animation)s?)\b[^<>]*?"
    r"(?:/>|>.*?(?:</\1\s*>|\Z))",
    re.DOTALL,
)

Colour = tuple[float, ...]  # red, green, blue and alpha, from 0 to 1
Piece = tuple[np.ndarray, np.ndarray, Colour | None]  # vertices, triangles, and the colour that the mesh gives them


def read_pieces(path: Path, coloured: bool) -> list[Piece]:
    kind = path.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise AbreastError(f"{path} is not in a known mesh format. Convert it to one of {', '.join(_FORMATS)}.")
    content = check_whole(path)
    try:
        if kind == "stl":
            found = _stl_pieces(content)
        elif kind == "obj":
            found = _obj_pieces(path, content, coloured)
        else:
            found = _trimesh_pieces(path, kind, content, coloured)
        _check_triangles(sum(len(faces) for _, faces, _ in found))
        pieces = []
        for vertices, faces, colour in found:
            if faces.min() < 0 or faces.max() >= len(vertices):
                raise ValueError(f"a face uses a vertex that is not among its {len(vertices):,}")
            used, faces = np.unique(faces, return_inverse=True)
            if not (abs(vertices[used]) < 1e12).all():
                raise ValueError("a vertex is not finite")
            pieces.append((vertices[used], faces.reshape(-1, 3).astype(np.int32), colour))
    except Exception as error:  # The mesh libraries raise every kind for a damaged file.
        raise AbreastError(f"{path} cannot be read as a mesh: {error}. Export it again.") from None
    return pieces


def check_whole(path: Path) -> bytes:
    """The file's content, unless it is a Git LFS pointer or has less than its format says that it must."""
    content = read_for_user(path, MAX_MESH_BYTES, "a mesh")
    if lack := _what_it_lacks(path.suffix.lower(), content):
        raise AbreastError(f"{path} cannot be read as a mesh: it is truncated, and {lack}. Copy or export it again.")
    return content


def _what_it_lacks(suffix: str, content: bytes) -> str:
    if suffix == ".stl" and _is_text(content):
        _, end, rest = content.lower().rpartition(b"endsolid")
        return "" if end and not re.search(rb"[\r\n]\s*(solid|facet)", rest) else "does not end with `endsolid`"
    if suffix == ".stl":
        count, held = _announced_triangles(content), (len(content) - 84) // 50
        return f"has {max(held, 0):,} of its {count:,} triangles" if held < count <= MAX_TRIANGLES else ""
    if suffix == ".obj":
        return cut_end(xml.decoded(content))
    if suffix == ".glb" and content.startswith(b"glTF"):
        size = max(int.from_bytes(content[8:12], "little"), 12)
        return f"has {len(content):,} of its {size:,} bytes" if len(content) < size else ""
    if suffix == ".dae" and b"<COLLADA" in content:
        return "" if b"</COLLADA" in content else "does not end with </COLLADA>"
    return _what_a_ply_lacks(content) if suffix == ".ply" and b"ply" in content[:8] else ""


def _what_a_ply_lacks(content: bytes) -> str:
    header, end, body = content.partition(b"end_header")
    if not end:
        return "ends in its header"
    elements = re.findall(rb"^\s*element\s+\S+\s+(\d{1,18})\s((?:(?!^\s*element).)*)", header, re.MULTILINE | re.DOTALL)
    if _is_text_ply(header):
        rows, count = [row for row in body.splitlines() if row.strip()], sum(int(count) for count, _ in elements)
        if len(rows) < count:
            return f"has {len(rows):,} of the {count:,} rows that its header counts"
        # A row of a list starts with the list's length.
        last = rows[count - 1].split() if count else [b""]
        is_list = count and re.match(rb"\s*property\s+list", [own for n, own in elements if int(n)][-1])
        return "ends in the middle of a face" if is_list and last[0].isdigit() and len(last) <= int(last[0]) else ""
    least = 0
    for count, properties in elements:
        for length, kind, name in re.findall(rb"property\s+(?:list\s+(\w+)\s+)?(\w+)\s+(\w+)", properties):
            corners = 3 if name.startswith(b"vertex_ind") else 0
            least += int(count) * (_ply_bytes(length) + corners * _ply_bytes(kind) if length else _ply_bytes(kind))
    held = len(body.partition(b"\n")[2])
    return f"has {held:,} of the {least:,} or more bytes that its header counts" if held < least else ""


def _is_text_ply(content: bytes) -> bool:
    return re.search(rb"format\s+ascii", content[:1000]) is not None


def _ply_bytes(kind: bytes) -> int:
    sizes = {b"char": 1, b"8": 1, b"short": 2, b"16": 2, b"double": 8, b"64": 8}
    return next((size for ending, size in sizes.items() if kind.endswith(ending)), 4)


def _announced_triangles(stl: bytes) -> int:
    return int.from_bytes(stl[80:84], "little")


def _is_text(stl: bytes) -> bool:
    """A binary STL may begin with `solid` too, but the top byte of its count of triangles is zero."""
    return b"solid" in stl[:80].lower() and b"\0" not in stl[:84]


def _check_triangles(count: int) -> None:
    if not 0 < count <= MAX_TRIANGLES:
        raise ValueError(f"it has {count:,} triangles, and needs from 1 to {MAX_TRIANGLES:,}")


def _stl_pieces(content: bytes) -> list[Piece]:
    if _is_text(content):
        vertices = np.array(re.findall(rb"(?i)[\r\n][ \t]*vertex\s+(\S+)\s+(\S+)\s+(\S+)", content), float)
        if len(vertices) != 3 * content.lower().count(b"endfacet"):
            raise ValueError("a facet does not have three vertices")
    elif len(content) == 84 + 50 * _announced_triangles(content):
        _check_triangles(_announced_triangles(content))
        vertices = np.frombuffer(content, "(3,)<f4, (3,3)<f4, <u2", offset=84)["f1"].astype(float)
    else:
        raise ValueError("it is neither a text STL, nor as long as a binary one with its header would be")
    return [(vertices.reshape(-1, 3), np.arange(vertices.size // 3).reshape(-1, 3), None)]


def _obj_pieces(path: Path, content: bytes, coloured: bool) -> list[Piece]:
    vertices, triangles, libraries = read_obj(xml.decoded(content))
    colours = {}
    for name, (colour, texture) in read_materials(path.parent, libraries if coloured else []).items():
        colours[name] = colour
        if texture and name in triangles and texture.is_file():
            with contextlib.suppress(ImportError, OSError):
                from PIL import Image

                with Image.open(texture) as image:
                    colours[name] = _mean_colour(image)
    return [(vertices, faces, colours.get(name)) for name, faces in triangles.items()]


def _trimesh_pieces(path: Path, kind: str, content: bytes, coloured: bool) -> list[Piece]:
    import trimesh  # It takes most of a second to import.

    source = content
    if kind == "dae":
        text = xml.well_formed(xml.decoded(content))
        source = (text if coloured else _DAE_LOOKS.sub("", text)).encode()
    elif kind == "ply" and _is_text_ply(content):
        source = "\n".join(filter(str.strip, xml.decoded(content).splitlines())).encode()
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
        if len(getattr(mesh := scene.geometry[name], "faces", ())):
            metres = trimesh.units.unit_conversion(mesh.units or "meters", "meters") if kind == "dae" else 1.0
            vertices = (np.asarray(mesh.vertices, float) @ matrix[:3, :3].T + matrix[:3, 3]) * metres
            faces = np.asarray(mesh.faces)[:, :: -1 if np.linalg.det(matrix) < 0 else 1]
            pieces.append((vertices, faces, _colour(mesh.visual) if coloured else None))
    return pieces


def _colour(visual: Any) -> Colour | None:
    material = getattr(visual, "material", None)
    if material is None:
        return tuple((visual.main_color / 255).tolist()) if visual is not None and visual.defined else None
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is not None and min(image.size) > 2:  # trimesh stands a 2×2 image in for a missing one.
        return _mean_colour(image)
    return (*(material.main_color[:3] / 255).tolist(), 1.0)


def _mean_colour(texture: Any) -> Colour:
    return (*(np.asarray(texture.convert("RGB").resize((16, 16))).mean((0, 1)) / 255).tolist(), 1.0)
