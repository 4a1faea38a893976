"""The Wavefront OBJ reader: polygons, and the colour of each material.

Lines may be indented, continued with a backslash or end in a comment, and indices may count back from the last vertex.
No library reads all of these: trimesh and Assimp lose faces, tinyobjloader and PyWavefront refuse a comment after a
face, and ufbx's Python binding can crash the interpreter.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from abreast.errors import AbreastError
from abreast.model.io import xml

_MOST_CORNERS = 2000  # of a concave polygon, whose triangulation takes quadratic time or more
_CONTINUED = ("v", "vt", "vn", "f", "l", "p")  # Other lines hold names, and a Windows folder's ends in a backslash.
_FACES = ("f", "F", "fo")  # The last is an old spelling.
_TAIL = 4096  # characters


def cut_end(text: str) -> str:
    """What shows, in its last lines, that the text was cut short. A last line without an end may be whole."""
    if text.endswith("\0\0"):
        return "ends in zeros"
    tail = text[-_TAIL:]
    statements = list(_statements(tail))[len(text) > _TAIL :]
    if not statements or statements[-1][0] < len(re.split(r"\r\n?|\n", tail)):
        return ""
    _, keyword, words = statements[-1]
    forms = {tuple(map(bool, word.split("/"))) for word in words}
    if keyword in ("vt", "vn") or (keyword == "f" and (len(words) < 3 or len(forms) > 1)):
        return f"ends in the middle of {' '.join([keyword, *words])[:80]!r}"
    return ""


def read_obj(text: str) -> tuple[np.ndarray, dict[str, np.ndarray], list[str]]:
    """The vertices, the triangles of each material, and the names of the material libraries."""
    vertices: list[tuple[float, float, float]] = []
    polygons: dict[tuple[str, int], list[list[int]]] = defaultdict(list)  # by material and number of corners
    material, libraries, owned = "", [], 0  # The vertices up to `owned` come before some face, line or point.
    for number, keyword, words in _statements(text):
        try:
            if keyword in ("v", "V"):
                x, y, z = map(float, words[:3])
                vertices.append((x, y, z))
            elif keyword in _FACES:
                corners = [int(word.partition("/")[0]) for word in words]
                if len(corners) < 3 or 0 in corners or min(corners) < -len(vertices):
                    raise ValueError
                polygons[material, len(corners)].append([k - 1 if k > 0 else k + len(vertices) for k in corners])
        except ValueError:
            line = " ".join([keyword, *words])[:80]
            if number > text.count("\n") + text.count("\r") - text.count("\r\n"):
                raise ValueError(f"it is truncated, in the middle of {line!r}") from None
            needs = "three numbers, with decimal points" if keyword == "v" else "three or more indices of vertices"
            raise ValueError(f"line {number}, {line!r}, needs {needs}") from None
        if keyword in (*_FACES, "l", "p", "curv"):
            owned = len(vertices)
        elif keyword == "usemtl":
            material = " ".join(words)
        elif keyword == "mtllib":
            libraries += [" ".join(words), *words]  # It is one name with spaces, or several names.
        elif keyword == "surf":
            raise ValueError(f"line {number} has a free-form surface, and only polygons are read")
    if vertices and not polygons:
        raise ValueError("it has vertices but no faces, so it is truncated or a point cloud")
    if owned < len(vertices) and all(max(face) < owned for own in polygons.values() for face in own):
        raise ValueError(f"no face uses its last {len(vertices) - owned:,} vertices, so it is truncated or has strays")
    points, triangles = np.array(vertices).reshape(-1, 3), defaultdict(list)
    for (material, _), own in polygons.items():
        faces = np.array(own)
        if faces.max() >= len(points):
            raise ValueError(f"a face uses vertex {faces.max() + 1:,} of {len(points):,}, so it may be truncated")
        triangles[material].append(_triangulated(points, faces))
    return points, {material: np.concatenate(own) for material, own in triangles.items()}, libraries


def read_materials(folder: Path, libraries: list[str]) -> dict[str, tuple[tuple[float, ...], Path | None]]:
    """Each material's diffuse colour, and its texture. A library that is missing or damaged costs only colours."""
    materials: dict[str, tuple[tuple[float, ...], Path | None]] = {}
    for library in dict.fromkeys(libraries):
        with contextlib.suppress(AbreastError, ValueError):
            path, name, colour, texture = folder / library.replace("\\", "/"), "", (0.4, 0.4, 0.4, 1.0), None
            for _, keyword, words in _statements(xml.read_text(path)):
                if keyword == "newmtl":
                    name, colour, texture = " ".join(words), (0.4, 0.4, 0.4, 1.0), None
                elif keyword == "Kd":
                    red, green, blue = np.clip(np.array((3 * words)[:3], float), 0, 1).tolist()
                    colour = red, green, blue, 1.0
                elif keyword == "map_Kd" and words:
                    texture = path.parent / (words[-1] if words[0][0] == "-" else " ".join(words)).replace("\\", "/")
                materials[name] = colour, texture
    return materials


def _statements(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each one's last line, its keyword, and its other words."""
    words: list[str] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = line.lstrip("\ufeff").partition("#")[0].strip()  # Joined files have a byte order mark each.
        words += line.removesuffix("\\").split()
        if words and not (line.endswith("\\") and words[0].lower() in _CONTINUED):
            yield number, words[0], words[1:]
            words = []
    if words:
        yield number, words[0], words[1:]


def _triangulated(points: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """Of polygons with equally many corners. A fan serves unless one of its triangles faces backward."""
    fans = np.stack(np.broadcast_arrays(polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:]), axis=-1)
    if polygons.shape[1] == 3 or not (abs(points) < 1e12).all():
        return fans.reshape(-1, 3)
    areas = np.cross(points[fans[..., 1]] - points[fans[..., 0]], points[fans[..., 2]] - points[fans[..., 0]])
    normals = areas.sum(1, keepdims=True)
    for k in np.flatnonzero(((areas * normals).sum(2) < -1e-9 * (normals**2).sum(2)).any(1)):
        fans[k] = _ears(points, polygons[k], normals[k, 0])
    return fans.reshape(-1, 3)


def _ears(points: np.ndarray, polygon: np.ndarray, normal: np.ndarray) -> list[np.ndarray]:
    """Cut off one convex corner after another, each with no other corner inside it."""
    if len(polygon) > _MOST_CORNERS:
        raise ValueError(f"a concave face has {len(polygon):,} corners, and the limit is {_MOST_CORNERS:,}")
    triangles, k = [], 0
    while len(polygon) > 3:
        corners = points[polygon]
        # A polygon that crosses itself may have no such corner. Then the last one tried is cut.
        for k in np.roll(np.arange(len(polygon)), -k).tolist():  # noqa: B020
            ear = np.take(corners, [k - 1, k, k + 1], axis=0, mode="wrap")
            inward = np.cross(normal, np.roll(ear, -1, axis=0) - ear)
            others = corners[(corners[:, None] != ear).any(2).all(1)]
            inside = (((others[:, None] - ear) * inward).sum(2) >= 0).all(1)
            if (ear[2] - ear[0]) @ inward[0] > 0 and not inside.any():
                break
        triangles.append(np.take(polygon, [k - 1, k, k + 1], mode="wrap"))
        polygon = np.delete(polygon, k)
    return [*triangles, polygon]
