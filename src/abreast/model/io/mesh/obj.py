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
from abreast.model.io.text import read_text

_MAX_CONCAVE_CORNERS = 2000  # Triangulating a concave polygon takes quadratic time or more.
# Only these statements may be continued. Others hold names, and a Windows folder's name ends in a backslash.
_CONTINUABLE_KEYWORDS = ("v", "vt", "vn", "f", "l", "p")
_FACE_KEYWORDS = ("f", "F", "fo")  # The last is an old spelling.
_TAIL_CHARACTERS = 4096
_DEFAULT_COLOUR = (0.4, 0.4, 0.4, 1.0)
_LINE_BREAK = re.compile(r"\r\n?|\n")


def obj_truncation(text: str) -> str:
    """Return the sign in the last lines that the text was cut short, or an empty string if there is none.

    A last line without a line break is not such a sign by itself.
    """
    if text.endswith("\0\0"):
        return "ends in zeros"
    tail = text[-_TAIL_CHARACTERS:]
    statements = list(_statements(tail))
    if len(text) > _TAIL_CHARACTERS:
        statements = statements[1:]  # The tail may start in the middle of a statement.
    if not statements or statements[-1][0] < len(_LINE_BREAK.split(tail)):
        return ""
    _, keyword, words = statements[-1]
    # A corner is v, v/vt, v//vn or v/vt/vn, and all the corners of a whole face have the same form.
    forms = {tuple(map(bool, word.split("/"))) for word in words}
    if keyword in ("vt", "vn") or (keyword == "f" and (len(words) < 3 or len(forms) > 1)):
        return f"ends in the middle of {' '.join([keyword, *words])[:80]!r}"
    return ""


def read_obj(text: str) -> tuple[np.ndarray, dict[str, np.ndarray], list[str]]:
    """Return the vertices (n, 3), the triangles (m, 3) of each material, and the names of the material libraries."""
    vertices: list[tuple[float, float, float]] = []
    polygons: dict[tuple[str, int], list[list[int]]] = defaultdict(list)  # The key is a material and a corner count.
    material = ""
    libraries: list[str] = []
    usable_count = 0  # This many vertices come before the last face, line or point.
    for number, keyword, words in _statements(text):
        try:
            if keyword in ("v", "V"):
                x, y, z = map(float, words[:3])
                vertices.append((x, y, z))
            elif keyword in _FACE_KEYWORDS:
                corners = [int(word.partition("/")[0]) for word in words]
                if len(corners) < 3 or 0 in corners or min(corners) < -len(vertices):
                    raise ValueError
                polygons[material, len(corners)].append([k - 1 if k > 0 else k + len(vertices) for k in corners])
        except ValueError:
            raise _statement_error(text, number, keyword, words) from None
        if keyword in (*_FACE_KEYWORDS, "l", "p", "curv"):
            usable_count = len(vertices)
        elif keyword == "usemtl":
            material = " ".join(words)
        elif keyword == "mtllib":
            libraries += [" ".join(words), *words]  # It is one name with spaces, or several names.
        elif keyword == "surf":
            raise ValueError(f"line {number} has a free-form surface, and only polygons are read")
    if vertices and not polygons:
        raise ValueError("it has vertices but no faces, so it is truncated or a point cloud")
    faces = (face for group in polygons.values() for face in group)
    if usable_count < len(vertices) and all(max(face) < usable_count for face in faces):
        raise ValueError(
            f"no face uses its last {len(vertices) - usable_count:,} vertices, so it is truncated or has strays"
        )
    points = np.array(vertices).reshape(-1, 3)
    return points, _triangles_by_material(points, polygons), libraries


def _statement_error(text: str, line_number: int, keyword: str, words: list[str]) -> ValueError:
    line = " ".join([keyword, *words])[:80]
    if line_number == len(_LINE_BREAK.split(text)):
        return ValueError(f"it is truncated, in the middle of {line!r}")
    needs = "three numbers, with decimal points" if keyword == "v" else "three or more indices of vertices"
    return ValueError(f"line {line_number}, {line!r}, needs {needs}")


def _triangles_by_material(
    points: np.ndarray, polygons: dict[tuple[str, int], list[list[int]]]
) -> dict[str, np.ndarray]:
    triangles = defaultdict(list)
    for (material, _), group in polygons.items():
        faces = np.array(group)
        if faces.max() >= len(points):
            raise ValueError(f"a face uses vertex {faces.max() + 1:,} of {len(points):,}, so it may be truncated")
        triangles[material].append(triangulate(points, faces))
    return {material: np.concatenate(groups) for material, groups in triangles.items()}


def read_materials(folder: Path, libraries: list[str]) -> dict[str, tuple[tuple[float, ...], Path | None]]:
    """Return each material's diffuse colour and texture file. A library that is missing or damaged is skipped."""
    materials: dict[str, tuple[tuple[float, ...], Path | None]] = {}
    for library in dict.fromkeys(libraries):
        with contextlib.suppress(AbreastError, ValueError):
            path = folder / library.replace("\\", "/")
            name = ""
            colour = _DEFAULT_COLOUR
            texture = None
            for _, keyword, words in _statements(read_text(path)):
                if keyword == "newmtl":
                    name = " ".join(words)
                    colour = _DEFAULT_COLOUR
                    texture = None
                elif keyword == "Kd":
                    # One number stands for a grey.
                    red, green, blue = np.clip(np.array((3 * words)[:3], float), 0, 1).tolist()
                    colour = red, green, blue, 1.0
                elif keyword == "map_Kd" and words:
                    # After options such as `-s 1 1 1`, the name is the last word. Otherwise it may hold spaces.
                    file_name = words[-1] if words[0].startswith("-") else " ".join(words)
                    texture = path.parent / file_name.replace("\\", "/")
                materials[name] = colour, texture
    return materials


def _statements(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number of each statement's last line, its keyword, and its other words."""
    words: list[str] = []
    for number, line in enumerate(_LINE_BREAK.split(text), 1):
        line = line.lstrip("\ufeff").partition("#")[0].strip()  # Joined files have a byte order mark each.
        words += line.removesuffix("\\").split()
        if words and not (line.endswith("\\") and words[0].lower() in _CONTINUABLE_KEYWORDS):
            yield number, words[0], words[1:]
            words = []
    if words:
        yield number, words[0], words[1:]


def triangulate(points: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """Return the triangles of polygons with equally many corners: a fan for each, or ears if a fan folds over."""
    fans = np.stack(np.broadcast_arrays(polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:]), axis=-1)
    if polygons.shape[1] == 3 or not (abs(points) < 1e12).all():
        return fans.reshape(-1, 3)
    areas = np.cross(points[fans[..., 1]] - points[fans[..., 0]], points[fans[..., 2]] - points[fans[..., 0]])
    normals = areas.sum(1, keepdims=True)
    is_concave = ((areas * normals).sum(2) < -1e-9 * (normals**2).sum(2)).any(1)
    for k in np.flatnonzero(is_concave):
        fans[k] = _clip_ears(points, polygons[k], normals[k, 0])
    return fans.reshape(-1, 3)


def _clip_ears(points: np.ndarray, polygon: np.ndarray, normal: np.ndarray) -> list[np.ndarray]:
    """Triangulate a concave polygon by ear clipping: cut off one convex corner with no other inside it, and repeat."""
    if len(polygon) > _MAX_CONCAVE_CORNERS:
        raise ValueError(f"a concave face has {len(polygon):,} corners, and the limit is {_MAX_CONCAVE_CORNERS:,}")
    triangles = []
    k = 0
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
