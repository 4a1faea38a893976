"""Detecting truncated mesh files, which mesh libraries would read in part without a word."""

import re
from pathlib import Path

from abreast.errors import AbreastError
from abreast.files import read_user_file
from abreast.model.io.mesh.obj import obj_truncation
from abreast.model.io.text import decode

MAX_MESH_BYTES = 512 * 2**20
MAX_TRIANGLES = 5_000_000
STL_HEADER_BYTES = 84
STL_TRIANGLE_BYTES = 50

_PLY_ELEMENT = re.compile(rb"^\s*element\s+\S+\s+(\d{1,18})\s((?:(?!^\s*element).)*)", re.MULTILINE | re.DOTALL)
_PLY_PROPERTY = re.compile(rb"property\s+(?:list\s+(\w+)\s+)?(\w+)\s+(\w+)")


def read_complete_mesh(path: Path) -> bytes:
    """Return a mesh file's content, or raise an error if it holds less than its format says that it must."""
    content = read_user_file(path, MAX_MESH_BYTES, "a mesh")
    if sign := _truncation(path.suffix.lower(), content):
        raise AbreastError(f"{path} cannot be read as a mesh: it is truncated, and {sign}. Copy or export it again.")
    return content


def is_text_stl(content: bytes) -> bool:
    # A binary STL may begin with `solid` too, but the top byte of its triangle count is zero.
    return b"solid" in content[:80].lower() and b"\0" not in content[:STL_HEADER_BYTES]


def stl_triangle_count(content: bytes) -> int:
    """Return the number of triangles that a binary STL's header announces."""
    return int.from_bytes(content[80:STL_HEADER_BYTES], "little")


def is_text_ply(content: bytes) -> bool:
    return re.search(rb"format\s+ascii", content[:1000]) is not None


def _truncation(suffix: str, content: bytes) -> str:
    """Return the sign that a file is truncated, worded to follow "it", or an empty string if there is none."""
    if suffix == ".stl":
        return _stl_truncation(content)
    if suffix == ".obj":
        return obj_truncation(decode(content))
    if suffix == ".glb" and content.startswith(b"glTF"):
        size = max(int.from_bytes(content[8:12], "little"), 12)
        return f"has {len(content):,} of its {size:,} bytes" if len(content) < size else ""
    if suffix == ".dae" and b"<COLLADA" in content and b"</COLLADA" not in content:
        return "does not end with </COLLADA>"
    if suffix == ".ply" and b"ply" in content[:8]:
        return _ply_truncation(content)
    return ""


def _stl_truncation(content: bytes) -> str:
    if is_text_stl(content):
        _, end, rest = content.lower().rpartition(b"endsolid")
        return "" if end and not re.search(rb"[\r\n]\s*(solid|facet)", rest) else "does not end with `endsolid`"
    announced = stl_triangle_count(content)
    present = (len(content) - STL_HEADER_BYTES) // STL_TRIANGLE_BYTES
    return f"has {max(present, 0):,} of its {announced:,} triangles" if present < announced <= MAX_TRIANGLES else ""


def _ply_truncation(content: bytes) -> str:
    header, end, body = content.partition(b"end_header")
    if not end:
        return "ends in its header"
    elements = [(int(count), properties) for count, properties in _PLY_ELEMENT.findall(header) if int(count)]
    if is_text_ply(header):
        return _text_ply_truncation(elements, body)
    needed = sum(count * _min_ply_row_bytes(properties) for count, properties in elements)
    present = len(body.partition(b"\n")[2])
    return f"has {present:,} of the {needed:,} or more bytes that its header counts" if present < needed else ""


def _text_ply_truncation(elements: list[tuple[int, bytes]], body: bytes) -> str:
    """Compare the rows with the header's `elements`, each of which is a count of rows and their properties."""
    rows = [row for row in body.splitlines() if row.strip()]
    announced = sum(count for count, _ in elements)
    if len(rows) < announced:
        return f"has {len(rows):,} of the {announced:,} rows that its header counts"
    if elements and re.match(rb"\s*property\s+list", elements[-1][1]):
        length, *items = rows[announced - 1].split()
        if length.isdigit() and len(items) < int(length):
            return "ends in the middle of a face"
    return ""


def _min_ply_row_bytes(properties: bytes) -> int:
    """Return the least size of a binary row: a face has three or more corners, and any other list may be empty."""
    size = 0
    for length_type, item_type, name in _PLY_PROPERTY.findall(properties):
        size += _ply_type_bytes(length_type or item_type)
        if length_type and name.startswith(b"vertex_ind"):
            size += 3 * _ply_type_bytes(item_type)
    return size


def _ply_type_bytes(type_name: bytes) -> int:
    sizes = {b"char": 1, b"8": 1, b"short": 2, b"16": 2, b"double": 8, b"64": 8}
    return next((size for ending, size in sizes.items() if type_name.endswith(ending)), 4)
